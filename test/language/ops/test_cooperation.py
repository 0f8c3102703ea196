"""Programs that hand work to one another: phases, last arrivals, locks, and tiles taken at run time."""

import re

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilewright as tw
from support import needs
from tilewright.simulator import run_ptx
from tilewright.simulator.mutation import mutants


def numbers(shape, dtype=np.float32, seed=0):
    return np.random.default_rng(seed).integers(-2, 3, shape).astype(dtype)


@tw.jit
def reversed_twice(x, middle, out):
    for (n,) in tw.tiles(x.shape, (64,)):
        middle.store(n, x.load(n, 64) + 1)
    for (n,) in tw.tiles(x.shape, (32,)):
        out.store(n, middle.load(x.shape[0] - 32 - n, 32)[::-1] * 2)
    for (n,) in tw.tiles(x.shape, (128,)):
        middle.store(n, out.load(x.shape[0] - 128 - n, 128)[::-1])


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("grid", [None, 1, 3, 10**6])
def test_each_loop_sees_what_the_one_before_wrote(device, grid, dynamic):
    x, kernel = numbers(500), reversed_twice.options(dynamic=dynamic)
    (kernel[grid] if grid else kernel)(x, middle := np.zeros_like(x), out := np.zeros_like(x))
    assert_array_equal(out, 2 * (x[::-1] + 1))
    assert_array_equal(middle, 2 * (x + 1))


def test_independent_loops_do_not_wait(device):
    @tw.jit
    def both(x, first, second):
        for (n,) in tw.tiles(x.shape, (64,)):
            first.store(n, x.load(n, 64) + 1)
        for (n,) in tw.tiles(x.shape, (32,)):
            second.store(n, x.load(n, 32) + 2)

    both(x := numbers(200), first := np.zeros_like(x), second := np.zeros_like(x))
    assert_array_equal([first, second], [x + 1, x + 2])
    assert "ld.acquire" not in device.launches[-1].ptx
    # With one array for both results, the order matters.
    both(x, first, first)
    assert_array_equal(first, x + 2)


@tw.jit
def two_layers(x, w1, hidden, w2, out):
    for a, b, c in (x, w1, hidden), (hidden, w2, out):
        for m, n in tw.tiles(c.shape, (128, 64)):
            acc = tw.zeros((128, 64), tw.float32)
            for k in range(0, a.shape[1], 64):
                acc = tw.dot(a.load((m, k), (128, 64)), b.load((k, n), (64, 64)), acc)
            c.store((m, n), acc)


def layers():
    shapes = (200, 64), (64, 128), (200, 128), (128, 72)
    return *(numbers(shape, np.float16, seed) for seed, shape in enumerate(shapes)), np.zeros((200, 72), np.float32)


@pytest.mark.parametrize("dynamic", [False, True])
@needs.tma
def test_tma_loads_see_what_tma_stored_in_the_loop_before(device, dynamic):
    x, w1, _, w2, out = arguments = layers()
    two_layers.options(dynamic=dynamic)[3](*arguments)
    assert_array_equal(out, x.astype(np.float32) @ w1 @ w2)
    assert "cp.async.bulk.tensor.2d.global.shared" in device.launches[-1].ptx


def test_a_value_read_between_two_loops_is_the_whole_sum(device):
    @tw.jit
    def centred(x, total, out):
        for (n,) in tw.tiles(x.shape, (50,)):
            total.atomic_add(0, tw.sum(x.load(n, 50)))
        whole = total[0]
        for (n,) in tw.tiles(x.shape, (100,)):
            out.store(n, x.load(n, 100) - whole)

    centred(x := numbers(333), np.zeros(1, np.float32), out := np.zeros_like(x))
    assert_array_equal(out, x - x.sum())


@tw.jit
def split_product(a, b, parts, counters, out):
    for split, m in tw.tiles(parts.shape[:2], (1, 128)):
        acc = tw.zeros((128, 64), tw.float32)
        for k in range(split * 64, a.shape[1], parts.shape[0] * 64):
            acc = tw.dot(a.load((m, k), (128, 64)), b.load((k, 0), (64, 64)), acc)
        parts[split].store((m, 0), acc)
        if tw.last_arrival(counters, m // 128, parts.shape[0]):
            total = tw.zeros((128, 64), tw.float32)
            for each in range(parts.shape[0]):
                total += parts[each].load((m, 0), (128, 64))
            out.store((m, 0), total)


def split_operands():
    a, b = numbers((150, 256), np.float16), numbers((256, 64), np.float16, seed=1)
    return a, b, np.zeros((3, 150, 64), np.float32), np.zeros(2, np.int32), np.zeros((150, 64), np.float32)


@pytest.mark.parametrize("dynamic", [False, True])
def test_the_last_arrival_sees_every_part(device, dynamic):
    a, b, _, counters, out = arguments = split_operands()
    split_product.options(dynamic=dynamic)[4](*arguments)
    assert_array_equal(out, a.astype(np.float32) @ b)
    assert not counters.any()


@tw.jit
def under_lock(x, lock, total):
    for (m,) in tw.tiles(x.shape[:1], (1,)):
        while lock.compare_and_swap((0,), 0, 1, order="acquire") != 0:
            pass
        total.store(0, total.load(0, 200) + x[m].load(0, 200))
        lock.atomic("exchange", (0,), 0, order="release")


def test_a_lock_keeps_programs_apart(device):
    under_lock(x := numbers((6, 200)), lock := np.zeros(1, np.int32), total := np.zeros(200, np.float32))
    assert_array_equal(total, x.sum(0))
    assert not lock.any()


def test_a_ticket_reaches_the_warp_that_loads(device):
    @tw.jit
    def queued(a, b, counter, out):
        m = counter.atomic("add", (0,), 128)
        while m < a.shape[0]:
            acc = tw.zeros((128, 64), tw.float32)
            for k in range(0, a.shape[1], 64):
                acc = tw.dot(a.load((m, k), (128, 64)), b.load((k, 0), (64, 64)), acc)
            out.store((m, 0), acc)
            m = counter.atomic("add", (0,), 128)

    a, b = numbers((600, 128), np.float16), numbers((128, 64), np.float16, seed=1)
    queued[2](a, b, counter := np.zeros(1, np.int32), out := np.zeros((600, 64), np.float32))
    assert_array_equal(out, a.astype(np.float32) @ b)
    assert counter[0] == (5 + 2) * 128
    assert device.early_load in device.launches[-1].mlir("async")


def test_tiles_of_groups_are_each_taken_once(device):
    @tw.jit(dynamic=True)
    def counted(lengths, out):
        for group, n in tw.tiles(lambda group: (lengths[group],), (8,), groups=lengths.shape[0]):
            out[group].atomic_add(n, tw.arange(8) + n < lengths[group])

    lengths = np.array([20, 0, 3, 64, 0, 0, 9], np.int32)
    counted[3](lengths, out := np.zeros((7, 64), np.int32))
    assert_array_equal(out, np.arange(64) < lengths[:, None])


def test_gathers_land_before_their_warps_wait_for_the_grid(device):
    @tw.jit
    def twice(x, rows, w, middle, out):
        for (m,) in tw.tiles(rows.shape, (64,)):
            acc = tw.zeros((64, 64), tw.float32)
            for k in range(0, x.shape[1], 32):
                acc = tw.dot(x.gather(rows.load(m, 64), k, (64, 32)), w.load((k, 0), (32, 64)), acc)
            middle.store((m, 0), acc)
        for (m,) in tw.tiles(rows.shape, (64,)):
            out.store((m, 0), tw.dot(middle.load((64 - m, 0), (64, 64)), w.load((0, 0), (64, 64))))

    x, w, rows = numbers((9, 64), np.float16), numbers((64, 64), np.float16, seed=1), np.arange(128) % 9
    twice(x, rows, w, np.zeros((128, 64), np.float16), out := np.zeros((128, 64), np.float32))
    assert_array_equal(out, np.roll(x[rows].astype(np.float32) @ w @ w, 64, 0))


@tw.jit
def through_tma(a, b, by_threads, by_tma, out):
    for (m,) in tw.tiles(a.shape[:1], (64,)):
        by_threads.store((m, 0), a.load((m, 0), (64, 64)) + 1)
        by_tma.atomic_add((m, 0), tw.ones((64, 64)))
    for (m,) in tw.tiles(a.shape[:1], (64,)):
        acc = by_tma.load((64 - m, 0), (64, 64), fill=1)
        out.store((m, 0), tw.dot(by_threads.load((64 - m, 0), (64, 64)), b.load((0, 0), (64, 64)), acc))


def zeros(dtype, *shapes):
    return [np.zeros(shape, dtype) for shape in shapes]


# Each launch, and the deletions that leave it right.
HAND_OFFS = {
    "loops": (lambda: reversed_twice[3](numbers(500), *zeros(np.float32, 500, 500)), []),
    "last arrival": (lambda: split_product[4](*split_operands()), []),
    # One barrier is for a second try at the lock. The other parts a load from the same thread's store.
    "lock": (lambda: under_lock[2](numbers((4, 200)), *zeros(np.int32, 1), *zeros(np.float32, 200)), ["bar.sync"] * 2),
    # These are for a second tile, for stores at a ragged edge, and for TMA stores to what another program has written.
    "TMA": (
        lambda: through_tma[2](
            *(numbers((rows, 64), np.float16) for rows in (128, 64, 128)), *zeros(np.float32, (128, 64), (128, 64))
        ),
        ["bar.sync", "bar.sync", "fence.proxy.async.global"],
    ),
}


def weakenings(ptx):
    """The PTX without one fence, barrier or wait for a store, or with one acquire or release made relaxed."""
    for found in re.finditer(r"\.(acquire|release|acq_rel)\.gpu", ptx):
        yield found[0], ptx[: found.start()] + ".relaxed.gpu" + ptx[found.end() :]
    for mutant in mutants(ptx):
        if mutant.opcode in ("bar.sync", "fence.proxy.async.global", "cp.async.bulk.wait_group"):
            yield mutant.opcode, mutant.ptx


@pytest.mark.parametrize("name", HAND_OFFS)
def test_the_simulator_catches_a_hand_off_that_lacks_a_fence(name, monkeypatch):
    def is_caught(ptx, arrays, options):
        for array, first in arrays:
            array[...] = first
        try:
            run_ptx(ptx, **options)
        except tw.HazardError:
            return True
        return False

    def mutate(ptx, **options):
        given = (each for each in (*options["args"], *options["reachable"]) if isinstance(each, np.ndarray))
        arrays = [(each, each.copy()) for each in given if each.flags.writeable]
        verdicts.extend((what, is_caught(text, arrays, options)) for what, text in weakenings(ptx))
        assert not is_caught(ptx, arrays, options)

    (launch, redundant), verdicts = HAND_OFFS[name], []
    monkeypatch.setattr("tilewright.runtime.launch.simulated.run_ptx", mutate)
    with tw.simulate("sm_90a"):
        launch()
    assert len(verdicts) >= 4
    assert [what for what, caught in verdicts if not caught] == redundant
