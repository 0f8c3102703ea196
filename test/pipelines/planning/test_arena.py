import itertools
import random
import statistics

import pytest

from tilewright.pipelines.planning.arena import Request, peak_bytes, place, total_bytes


def random_requests(rng, count, steps, longest):
    requests = []
    for _ in range(count):
        alignment, first = rng.choice([8, 16, 128, 1024]), rng.randrange(steps)
        size = alignment * rng.randint(1, 16384 // alignment)
        requests.append(Request(size, alignment, first, first + rng.randrange(longest)))
    return requests


def checked_total(requests):
    offsets = place(requests)
    placed = list(zip(requests, offsets, strict=True))
    assert all(offset >= 0 and offset % request.alignment == 0 for request, offset in placed)
    for (a, at_a), (b, at_b) in itertools.combinations(placed, 2):
        if a.first <= b.last and b.first <= a.last:
            assert max(at_a, at_b) >= min(at_a + a.size, at_b + b.size), (a, b)
    return max((offset + request.size for request, offset in placed), default=0)


def peak(requests):
    return max(sum(r.size for r in requests if r.first <= step <= r.last) for step in {r.first for r in requests})


@pytest.mark.parametrize(
    ("count", "steps", "longest", "problems"),
    [(10, 20, 10, 200), (30, 60, 20, 40), (100, 200, 30, 10), (1000, 1000, 20, 1), (1000, 100, 100, 2)],
)
def test_random_sets_average_within_five_percent_of_the_peak(count, steps, longest, problems):
    sets = [random_requests(random.Random(seed), count, steps, longest) for seed in range(problems)]
    assert statistics.mean(checked_total(requests) / peak(requests) for requests in sets) <= 1.05


@pytest.mark.parametrize("count", [12, 600])
def test_sizes_and_alignments_need_not_be_round(count):
    for seed in range(5):
        rng = random.Random(seed)
        firsts = [rng.randrange(8) for _ in range(count)]
        requests = [Request(rng.randrange(50), rng.randint(1, 24), at, at + rng.randrange(8)) for at in firsts]
        assert checked_total(requests) >= peak(requests) == peak_bytes(requests)


def test_lifetimes_include_both_ends():
    assert checked_total([Request(64, 16, 0, 3), Request(64, 16, 3, 5)]) == 128
    assert checked_total([Request(64, 16, 0, 3), Request(64, 16, 4, 5)]) == 64


def test_small_buffers_do_not_push_aligned_ones_up():
    ring = [Request(64, 8, 0, 99), Request(65536, 1024, 1, 50), Request(16, 16, 0, 99), Request(1024, 1024, 40, 41)]
    assert checked_total(ring) == peak(ring)


def test_ten_scratch_buffers_in_a_row_take_no_more_than_two():
    def total(count):
        return checked_total([Request(4096, 16, 0, 99), *(Request(128, 16, 2 * i, 2 * i + 1) for i in range(count))])

    assert total(10) == total(2) == 4096 + 128


def test_spare_bytes_keep_a_buffer_off_the_one_that_died_last():
    requests = [*(Request(128, 16, 2 * i, 2 * i + 1) for i in range(10)), Request(256, 16, 30, 31)]
    offsets = place(requests)
    assert total_bytes(requests, offsets) == 256
    assert all(abs(a - b) == 128 for a, b in itertools.pairwise(offsets[:10]))


def test_spare_bytes_keep_a_buffer_off_all_that_died_around_then():
    requests = [Request(384, 16, 0, 0), Request(128, 16, 1, 3), Request(128, 16, 2, 4), Request(128, 16, 5, 6)]
    assert sorted(place(requests)[1:]) == [0, 128, 256]


def test_nothing_takes_no_bytes():
    assert place([]) == []
    assert place([Request(0, 1024, 0, 1), Request(8, 8, 0, 1)]) == [0, 0]


@pytest.mark.parametrize("fields", [(-1, 8, 0, 0), (8, 0, 0, 0), (8, 8, 1, 0)])
def test_a_malformed_request_is_refused(fields):
    with pytest.raises(ValueError, match="Request"):
        Request(*fields)
