import functools
import itertools
import random

import pytest

from tilewright.pipelines.planning.tmem import Place, Plan, Tensor, plan

SIZES = (32, 64, 128, 256, 512)


def together(a, b):
    return a.first <= b.last and b.first <= a.last


def checked_regions(tensors, capacity=512):
    found = plan(tensors, capacity)
    if found is None:
        return None
    assert list(found.regions) == sorted(found.regions, reverse=True)
    assert set(found.regions) <= set(SIZES) and sum(found.regions) <= capacity
    assert {place.region for place in found.places} == set(range(len(found.regions)))
    cells = []
    for tensor, place in zip(tensors, found.places, strict=True):
        assert 0 <= place.column <= found.regions[place.region] - tensor.columns
        assert place.column % tensor.alignment == 0
        assert place.lane in ((0, 16) if tensor.half and not tensor.lower_only else (0,))
        columns = range(place.column, place.column + tensor.columns)
        cells.append(set(itertools.product([place.region], [place.lane] if tensor.half else [0, 16], columns)))
    for i, j in itertools.combinations(range(len(tensors)), 2):
        assert not together(tensors[i], tensors[j]) or cells[i].isdisjoint(cells[j])
    return found.regions


def fits_one_region(tensors, size):
    """Tries every choice of lanes, and for each pair that collides, both orders."""

    def settle(pairs, below):
        starts, moved = [0] * len(tensors), True
        while moved:
            if any(start + tensor.columns > size for start, tensor in zip(starts, tensors, strict=True)):
                return False
            moved = False
            for i, j in below:
                if starts[j] < (end := starts[i] + tensors[i].columns):
                    starts[j], moved = end + -end % tensors[j].alignment, True
        for i, j in pairs:
            if starts[i] < starts[j] + tensors[j].columns and starts[j] < starts[i] + tensors[i].columns:
                return settle(pairs, [*below, (i, j)]) or settle(pairs, [*below, (j, i)])
        return True

    choices = [[{0, 16}] if not t.half else [{0}] if t.lower_only else [{0}, {16}] for t in tensors]
    for lanes in itertools.product(*choices):
        loads = (
            sum(t.columns for t, held in zip(tensors, lanes, strict=True) if lane in held and t.first <= step <= t.last)
            for lane in (0, 16)
            for step in {t.first for t in tensors}
        )
        pairs = itertools.combinations(range(len(tensors)), 2)
        rivals = [(i, j) for i, j in pairs if together(tensors[i], tensors[j]) and lanes[i] & lanes[j]]
        if max(loads) <= size and settle(rivals, []):
            return True
    return False


def brute_force(tensors):
    """The fewest (columns, regions) over every way to divide the tensors among regions."""

    @functools.cache
    def best(left):
        if not left:
            return 0, 0
        costs = []
        for count in range(len(left)):
            for others in itertools.combinations(left[1:], count):
                columns, regions = best(tuple(i for i in left[1:] if i not in others))
                costs.append((columns + smallest_region((left[0], *others)), regions + 1))
        return min(costs)

    @functools.cache
    def smallest_region(group):
        return next((size for size in SIZES if fits_one_region([tensors[i] for i in group], size)), 1024)

    return best(tuple(range(len(tensors))))


def random_tensors(rng, count, steps, longest, widest):
    firsts = [rng.randrange(steps) for _ in range(count)]
    return [
        Tensor(
            rng.randint(1, widest),
            first,
            first + rng.randrange(longest),
            half=rng.random() < 0.35,
            alignment=rng.choice([1, 1, 1, 4, 32]),
            lower_only=rng.random() < 0.25,
        )
        for first in firsts
    ]


@pytest.mark.parametrize("count", range(1, 9))
def test_random_problems_match_brute_force(count):
    for seed in range(40):
        rng = random.Random(seed)
        tensors = random_tensors(rng, count, rng.randint(1, 8), rng.randint(2, 6), rng.choice([40, 100, 160, 280]))
        regions, optimum = checked_regions(tensors), brute_force(tensors)
        assert (regions and (sum(regions), len(regions))) == (optimum if optimum[0] <= 512 else None), tensors


@pytest.mark.parametrize(
    ("columns", "regions"),
    [
        ([32], (32,)),
        ([33], (64,)),
        ([65], (128,)),
        ([257], (512,)),
        ([31, 33], (64,)),
        ([256, 20], (256, 32)),
        ([384, 4, 4, 4], (512,)),
        ([384, 144], None),
        ([513], None),
        ([100, 100, 60], (256, 64)),
        ([40, 40], (128,)),
    ],
)
def test_tensors_live_together(columns, regions):
    assert checked_regions([Tensor(count, 0, 1) for count in columns]) == regions


def test_tensors_used_one_after_another_share_columns():
    assert checked_regions([Tensor(256, 2 * i, 2 * i + 1) for i in range(3)]) == (256,)


def test_half_tensors_share_columns_by_lane():
    free, pinned = Tensor(256, 0, 1, half=True), Tensor(256, 0, 1, half=True, lower_only=True)
    assert checked_regions([free, free]) == (256,)
    assert plan([free, pinned]) == Plan((256,), (Place(0, 16, 0), Place(0, 0, 0)))
    assert checked_regions([pinned, pinned]) == (512,)


def test_alignment_can_cost_columns():
    assert checked_regions([Tensor(8, 0, 0, alignment=32)] * 3) == (64, 32)


def test_capacity_bounds_the_sum_of_regions():
    tensors = [Tensor(256, 0, 1), Tensor(20, 0, 1)]
    assert checked_regions(tensors, 288) == (256, 32)
    assert checked_regions(tensors, 287) is None
    assert checked_regions([Tensor(384, 0, 1), Tensor(144, 0, 1)], 1024) == (512, 256)


def test_no_tensors_take_no_regions():
    assert plan([]) == Plan((), ())


def cut_up(rng, pieces):
    """All of tensor memory over 64 steps, cut into tensors: a problem that fits with not a cell to spare."""
    tensors = [Tensor(512, 0, 63)]
    while len(tensors) < pieces:
        whole = tensors.pop(rng.randrange(len(tensors)))
        if rng.random() < 0.5 and whole.last > whole.first:
            step = rng.randrange(whole.first, whole.last)
            tensors += [Tensor(whole.columns, whole.first, step), Tensor(whole.columns, step + 1, whole.last)]
        elif whole.columns > 1:
            columns = rng.randrange(1, whole.columns)
            tensors += [Tensor(part, whole.first, whole.last) for part in (columns, whole.columns - columns)]
        else:
            tensors.append(whole)
    return tensors


@pytest.mark.parametrize("pieces", [8, 12, 16, 24])
def test_a_perfect_fit_is_found(pieces):
    for seed in range(20):
        assert checked_regions(cut_up(random.Random(seed), pieces)) == (512,), seed


def test_two_hundred_tensors_come_close_to_their_peak():
    tensors = random_tensors(random.Random(0), 200, steps=200, longest=10, widest=64)
    peak = max(sum(t.columns / (1 + t.half) for t in tensors if t.first <= step <= t.last) for step in range(200))
    assert sum(checked_regions(tensors)) <= 1.25 * peak


@pytest.mark.parametrize(
    "fields", [(0, 0, 0), (8, 1, 0), (8, 0, 0, False, 0), (8, 0, 0, False, 3), (8, 0, 0, False, 64)]
)
def test_a_malformed_tensor_is_refused(fields):
    with pytest.raises(ValueError, match="Tensor"):
        Tensor(*fields)
