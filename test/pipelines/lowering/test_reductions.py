"""One mechanism reduces within a thread, a warp, a block and a cluster."""

import numpy as np
import pytest

import tilewright as tw


@tw.jit
def statistics(x, sums, extremes, positions, shape: tw.constexpr, axis: tw.constexpr):
    origin = (0,) * x.ndim
    tile = x.load(origin, shape)
    sums.store(origin, tw.sum(tile, axis, keepdims=True))
    extremes[0].store(origin, tw.min(tile, axis, keepdims=True))
    extremes[1].store(origin, tw.max(tile, axis, keepdims=True))
    positions.store(origin, tw.argmax(tile, axis, keepdims=True))


@tw.jit
def max_then_sum(x, out, shape: tw.constexpr):
    for (m,) in tw.tiles(x.shape[:1], shape[:1]):
        rows = x.load((m, 0), shape)
        out.store((m,), tw.sum(tw.exp(rows - tw.max(rows, 1, keepdims=True)), 1))


@pytest.mark.parametrize(
    ("shape", "axis", "warps", "cluster"),
    [
        ((7, 100), 1, 1, 1),
        ((100, 7), 0, 2, 1),
        ((2, 1000), 1, 3, 1),
        ((33, 65), 0, 5, 1),
        ((5, 19, 12), 1, 7, 1),
        ((3000,), 0, 32, 1),
        ((2, 5001), 1, 4, 2),
        ((2100, 4), 0, 2, 8),
    ],
    ids=str,
)
def test_any_axis_with_any_warps(device, shape, axis, warps, cluster):
    # Small integers give exact sums and many ties. All are negative, so padding that leaked in would show.
    x = np.random.default_rng(0).integers(-20, 0, shape).astype(np.float32)
    sums = np.zeros_like(x.sum(axis, keepdims=True))
    extremes, positions = np.stack([sums, sums]), sums.astype(np.int32)
    statistics.options(warps=warps, cluster=cluster)(x, sums, extremes, positions, shape, axis)
    np.testing.assert_array_equal(sums, x.sum(axis, keepdims=True))
    np.testing.assert_array_equal(extremes, [x.min(axis, keepdims=True), x.max(axis, keepdims=True)])
    np.testing.assert_array_equal(positions, x.argmax(axis, keepdims=True))

    x.flat[[x.size // 3, -1]] = np.nan
    statistics.options(warps=warps, cluster=cluster)(x, sums, extremes, positions, shape, axis)
    np.testing.assert_array_equal(extremes, [x.min(axis, keepdims=True), x.max(axis, keepdims=True)])
    np.testing.assert_array_equal(positions, x.argmax(axis, keepdims=True))


@pytest.mark.parametrize(("warps", "cluster"), [(6, 1), (2, 4)])
def test_a_combining_function_on_tuples_of_mixed_dtypes(device, warps, cluster):
    def merge(a, b):
        top = tw.maximum(a[0], b[0])
        return top, a[1] * tw.exp(a[0] - top) + b[1] * tw.exp(b[0] - top), a[2] + b[2], a[3] | b[3]

    @tw.jit
    def summarise(x, out):
        row = x.load((0,), (5000,))
        top, total, count, found = tw.reduce((row, tw.ones(row.shape), (row > 0).to(tw.int64), row > 9), 0, merge)
        out[0], out[1], out[2] = top + tw.log(total), count, found

    x, out = np.random.default_rng(0).standard_normal(5000, np.float32), np.zeros(3, np.float32)
    x[4321] = 10
    summarise.options(warps=warps, cluster=cluster)(x, out)
    np.testing.assert_allclose(out, [np.log(np.exp(x.astype(float)).sum()), (x > 0).sum(), 1], rtol=1e-6)


@pytest.mark.parametrize("target", ["sm_90a", "sm_100a"])
@pytest.mark.parametrize(("shape", "warps", "cluster"), [((4, 1024), 8, 1), ((1, 4096), 2, 2)], ids=str)
def test_two_reductions_in_a_row_give_the_same_bits_under_every_seed(target, shape, warps, cluster):
    x = np.random.default_rng(0).standard_normal((5 * shape[0], shape[1]), np.float32)
    results = set()
    for seed in range(5):
        out = np.zeros(len(x), np.float32)
        with tw.simulate(target, seed=seed, sms=1 + seed % 3):
            max_then_sum.options(warps=warps, cluster=cluster, persistent=True)(x, out, shape)
        results.add(out.tobytes())
    assert len(results) == 1
    np.testing.assert_allclose(out, np.exp(x - x.max(1, keepdims=True).astype(float)).sum(1), rtol=1e-5)


@pytest.mark.gpu
@pytest.mark.parametrize("shape", [(4, 1024), (1, 65536)], ids=str)
def test_results_repeat_bit_for_bit_on_the_gpu(shape):
    x = tw.to_device(np.random.default_rng(0).standard_normal((2**24 // shape[1], shape[1]), np.float32))
    results = set()
    for _ in range(10):
        out = tw.empty(x.shape[:1], tw.float32, like=x)
        max_then_sum.options(warps=8, persistent=True)(x, out, shape)
        results.add(out.numpy().tobytes())
    assert len(results) == 1


def test_a_row_that_outgrows_a_block_is_spread_unasked():
    compiled = max_then_sum.compile(tw.spec(tw.float32, 2), tw.spec(tw.float32, 1), (1, 65536))
    assert "cluster of 4 blocks" in compiled.explain()


@pytest.mark.parametrize(("rows", "axis"), [(128, 1), (64, 1), (128, 0)])
def test_a_product_can_end_in_a_softmax(device, rows, axis):
    @tw.jit
    def softmax_of_product(a, b, out):
        for m, n in tw.tiles(out.shape, (rows, 64)):
            acc = tw.zeros((rows, 64), tw.float32)
            for k in range(0, a.shape[1], 32):
                acc = tw.dot(a.load((m, k), (rows, 32)), b.load((k, n), (32, 64)), acc)
            weights = tw.exp(acc - tw.max(acc, axis, keepdims=True))
            out.store((m, n), weights / tw.sum(weights, axis, keepdims=True))

    def reference(a, b, out):
        weights = np.exp(a @ b)
        return weights / weights.sum(axis, keepdims=True)

    random, (m, n) = np.random.default_rng(0), (384, 64) if axis else (128, 320)
    a, b = (random.uniform(-1, 1, shape).astype(np.float16) for shape in [(m, 64), (64, n)])
    tw.check(softmax_of_product, a, b, np.zeros((m, n), np.float32), reference=reference)
    assert {"wgmma": "wgmma", "tcgen05": "tcgen05.mma", "mma_sync": "mma.sync"}[device.mma] in device.launches[0].ptx
