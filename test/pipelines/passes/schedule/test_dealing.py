"""The orders in which tiles, and their steps, are dealt out: each must be done exactly once."""

import numpy as np
import pytest

import tilewright as tw
from support import needs

RANDOM = np.random.default_rng(0)


@tw.jit
def note_order(x, visits, shrinks: tw.constexpr):
    for b, m, h in tw.tiles(visits.shape, (1, 1, 1)):
        acc = tw.zeros((8, 8), tw.float32)
        for _ in range(m, 1) if shrinks else range(0, m - 1000):
            acc = tw.dot(x.load((0, 0), (8, 8)), x.load((0, 0), (8, 8)), acc)
        visits.atomic("add", (b, m, h), 1 + tw.sum(acc).to(tw.int32))


@pytest.mark.parametrize("shrinks", [False, True])
@pytest.mark.parametrize(("shape", "programs"), [((1, 1, 1), 1), ((2, 5, 3), 4), ((1, 13, 2), 3), ((3, 2, 1), 7)])
def test_uneven_tiles_are_each_taken_once(device, shape, programs, shrinks):
    visits = np.zeros(shape, np.int32)
    note_order[programs](np.zeros((8, 8), np.float32), visits, shrinks)
    assert (visits == 1).all()
    assert "longest first" in device.launches[0].explain()


@tw.jit(stream_k=True)
def gated(x, w, v, start, out):
    for m, n in tw.tiles(out.shape, (64, 32)):
        gate, up = start.load((m, n), (64, 32)), tw.zeros((64, 32), tw.float32)
        for k in range(0, x.shape[1], 16):
            rows = x.load((m, k), (64, 16))
            gate += rows @ w.load((n, k), (32, 16)).T
            up = tw.dot(rows, v.load((n, k), (32, 16)).T, up)
        out.store((m, n), tw.maximum(gate, up))


def operands(m, n, k, draw):
    return *(draw((rows, k)).astype(np.float16) for rows in (m, n, n)), draw((m, n)).astype(np.float32)


@pytest.mark.parametrize(
    ("m", "n", "k", "programs"),
    [(64, 32, 160, 4), (70, 72, 120, 4), (64, 96, 200, 4), (64, 64, 0, 4), (64, 128, 48, 4), (64, 32, 80, 4)],
)
def test_stream_k_sums_every_step_once_and_runs_the_epilogue_on_the_total(device, m, n, k, programs):
    x, w, v, start = operands(m, n, k, lambda shape: RANDOM.integers(-3, 4, shape))
    out = np.full((m, n), np.nan, np.float32)
    gated[programs](x, w, v, start, out)
    assert (out == np.maximum(start + x.astype("f") @ w.T, x.astype("f") @ v.T)).all()
    assert "bar.red.or" in device.launches[0].ptx


# Larger clusters' parts do not fit in the 99 KiB of some targets.
@pytest.mark.parametrize(
    ("m", "n", "k", "blocks", "programs"),
    [(64, 32, 160, 2, 1), (70, 72, 120, 3, 2), (64, 128, 16, 4, 1), (64, 64, 0, 2, 2), (40, 32, 200, 5, 1)],
)
def test_the_blocks_of_a_cluster_share_the_steps_of_each_tile(device, m, n, k, blocks, programs):
    x, w, v, start = operands(m, n, k, lambda shape: RANDOM.integers(-3, 4, shape))
    out = np.full((m, n), np.nan, np.float32)
    gated.options(cluster=blocks)[programs](x, w, v, start, out)
    assert (out == np.maximum(start + x.astype("f") @ w.T, x.astype("f") @ v.T)).all()
    has_clusters = tw.device_of(out).cluster_blocks > 1
    assert ("st.async" if has_clusters else "bar.red.or") in device.launches[0].ptx


@pytest.mark.parametrize("cluster", [1, 5])
def test_stream_k_gives_the_same_bits_whichever_program_finishes_last(cluster):
    inputs, results = operands(64, 32, 256, RANDOM.standard_normal), set()
    for seed in range(5):
        with tw.simulate("sm_90a", seed=seed, sms=5):
            gated.options(cluster=cluster)(*inputs, out := np.empty((64, 32), np.float32))
        results.add(out.tobytes())
    assert len(results) == 1


def test_stream_k_says_why_it_does_not_apply():
    @tw.jit(stream_k=True)
    def triangle(x, out):
        for m, n in tw.tiles(out.shape, (64, 64)):
            acc = tw.zeros((64, 64), tw.float32)
            for k in range(0, m, 64):
                acc = tw.dot(x.load((m, k), (64, 64)), x.load((k, n), (64, 64)), acc)
            out.store((m, n), acc)

    matrix = tw.spec(tw.float16, 2)
    assert "may take different numbers of steps" in triangle.compile(matrix, matrix, target="sm_90a").explain()


@tw.jit
def masked_sum(x, out, offset, limit, hides_where_true: tw.constexpr):
    acc = tw.zeros((64, 64), tw.float32)
    for n in range(0, 192, 64):
        gap = (n + offset + tw.arange(64))[None, :] - tw.arange(64)[:, None]
        product = tw.dot(x.load((0, 0), (64, 16)), x.load((0, 0), (64, 16)).T)
        hidden = (gap > limit) | (gap < 0)
        acc += (
            tw.where(hidden, 0.0, product) if hides_where_true else tw.where((gap <= limit) & (gap >= 0), product, 0.0)
        )
    out.store((0, 0), acc)


@pytest.mark.parametrize("hides_where_true", [False, True])
@pytest.mark.parametrize(("offset", "limit"), [(63, 190), (62, 189), (0, 127), (2**31 - 100, 2**31 - 1)])
def test_a_mask_is_skipped_only_where_it_hides_nothing(device, offset, limit, hides_where_true):
    out = np.zeros((64, 64), np.float32)
    masked_sum(np.ones((64, 16), np.float16), out, offset, limit, hides_where_true)
    gaps = (np.arange(192) + offset - np.arange(64)[:, None]).astype(np.int32).reshape(64, 3, 64)
    assert (out == 16 * ((gaps >= 0) & (gaps <= limit)).sum(axis=1)).all()
    assert "scf.if" in device.launches[0].mlir("async")


@tw.jit
def product(x, w, out):
    for m, n in tw.tiles(out.shape, (64, 32)):
        acc = tw.zeros((64, 32), tw.float32)
        for k in range(0, x.shape[1], 32):
            acc += x.load((m, k), (64, 32)) @ w.load((n, k), (32, 32)).T
        out.atomic_add((m, n), acc)


@pytest.mark.parametrize("programs", [None, 5, 40])
def test_cancelled_programs_have_their_tiles_done_once(programs):
    x, w, _, out = operands(190, 128, 64, lambda shape: RANDOM.integers(-3, 4, shape))
    wanted, kernel = out + x.astype("f") @ w.T, product.options(dynamic=True)
    with tw.simulate("sm_100a", sms=1) as run:
        (kernel[programs] if programs else kernel)(x, w, out)
    assert (out == wanted).all()
    assert "try_cancel" in run.launches[0].ptx
    assert "atom." not in run.launches[0].ptx


@needs.tma
def test_a_dependent_kernel_prefetches_before_its_wait_and_loads_after_it(device):
    x, w, _, out = operands(190, 128, 256, lambda shape: RANDOM.integers(-3, 4, shape))
    wanted = out + x.astype("f") @ w.T
    product.options(dependent=True, prefetch=True)(x, w, out)
    assert (out == wanted).all()
    *_, load_role = device.launches[0].ptx.partition("cp.async.bulk.prefetch")
    assert 0 < load_role.index("griddepcontrol.wait") < load_role.index("cp.async.bulk.tensor")


@tw.jit
def add_each_step(x, out):
    for (m,) in tw.tiles(x.shape[:1], (64,)):
        for n in range(0, x.shape[0], 64):
            out.atomic_add((n, 0), tw.dot(x.load((n, 0), (64, 64)), x.load((m, 0), (64, 64))))


def test_tiles_that_add_at_each_step_come_from_a_counter_on_hopper(device):
    x, out = RANDOM.integers(-2, 3, (192, 64)).astype(np.float16), np.zeros((192, 64), np.float32)
    add_each_step[2](x, out)
    np.testing.assert_array_equal(out, x @ x.reshape(3, 64, 64).sum(0))
    assert ("atom.relaxed.gpu.global.add" in device.launches[0].ptx) == (device.mma == "wgmma")
    assert "atom.relaxed" not in add_each_step.options(dynamic=False).compile(x, out).ptx


@tw.jit
def decayed(x, w, out):
    for (m,) in tw.tiles(out.shape[:1], (64,)):
        state, peak = tw.zeros((64, 16)), tw.zeros((64, 1))
        for k in range(16, 112, 32):
            part = tw.dot(x.load((m, k), (64, 32)), w.load((0, k), (16, 32)).T)
            state, peak = state * 0.5 + part * k, tw.maximum(peak * 0.5, tw.max(part, 1, keepdims=True))
        out.store((m, 0), state - peak)


def test_a_cluster_takes_the_steps_of_any_fold_at_once_and_combines_them_in_order(device):
    x, w = (RANDOM.integers(-3, 4, (rows, 128)).astype(np.float16) for rows in (200, 16))
    alone, shared = np.empty((2, 200, 16), np.float32)
    decayed(x, w, alone)
    decayed.options(stream_k=True, cluster=3)[1](x, w, shared)
    assert alone.tobytes() == shared.tobytes()
    assert ("st.async" in device.launches[1].ptx) == (tw.device_of(x).cluster_blocks > 1)


def test_a_fold_with_more_steps_than_blocks_is_left_whole():
    matrices = [tw.spec(dtype, 2) for dtype in (tw.float16, tw.float16, tw.float32)]
    compiled = decayed.options(stream_k=True, cluster=2).compile(*matrices, target="sm_90a")
    assert "each program takes whole tiles" in compiled.explain()


def test_rings_give_up_spare_stages_only_where_that_reaches_the_occupancy():
    def shared_bytes(occupancy):
        matrices = [tw.spec(dtype, 2) for dtype in [tw.float16] * 3 + [tw.float32] * 2]
        return gated.options(occupancy=occupancy).compile(*matrices, target="sm_90a")._binary.launch.shared_bytes

    assert shared_bytes(5) <= 228 * 1024 // 5 - 1024 < shared_bytes(None) == shared_bytes(16)
