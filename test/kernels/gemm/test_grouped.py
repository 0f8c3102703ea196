import itertools

import ml_dtypes
import numpy as np
import pytest

import tilewright as tw
from support import needs
from tilewright.kernels import grouped_matmul
from tilewright.kernels.gemm import grouped_schedule
from tilewright.kernels.gemm.tilings import Schedule

_seeds = itertools.count()
# For behaviour that the host decides, one target is enough.
one_target = pytest.mark.parametrize("device", ["sm_90a", pytest.param("gpu", marks=pytest.mark.gpu)], indirect=True)


def whole(*shape, dtype=np.float16):
    """Small whole numbers, whose products are exact in any order of summation."""
    return np.random.default_rng((next(_seeds), *shape)).integers(-3, 4, shape).astype(dtype)


def runs(ends):
    return [slice(start, stop) for start, stop in itertools.pairwise([0, *ends])]


def by_loop(a, b, ends, finish=lambda product, g, rows: product):
    a, b = a.astype(float), b.astype(float)
    if b.ndim == 2:
        products = [finish(a[:, run] @ b[run], g, slice(None)) for g, run in enumerate(runs(ends))]
        return np.reshape(products, (len(ends), len(a), b.shape[1]))
    out = np.zeros((len(a), b.shape[2]))
    for g, run in enumerate(runs(ends)):
        out[run] = finish(a[run] @ b[g], g, run)
    return out


def assert_equal(actual, expected):
    np.testing.assert_array_equal(actual.astype(float), expected.astype(actual.dtype).astype(float), strict=True)


def assert_right(a, b, ends):
    expected = by_loop(a, b, ends)
    out = np.full(expected.shape, np.nan, a.dtype)
    assert grouped_matmul(a, b, np.array(ends, np.int32), out=out) is out
    assert_equal(out, expected)


def random_ends(seed):
    return np.random.default_rng(seed).choice([0, 0, 1, 7, 64, 65, 130], 5).cumsum().tolist()


@pytest.mark.parametrize("seed", range(3))
def test_random_groups_of_rows(device, seed):
    ends = random_ends(seed)
    assert_right(whole(ends[-1] + 35 * seed, 72), whole(len(ends), 40, 72).mT, ends)
    assert len(device.launches) == 1


@pytest.mark.parametrize("ends", [random_ends(0), random_ends(1), [16, 16, 32]], ids=str)
def test_groups_along_k(device, ends):
    depth = ends[-1] + 3
    assert_right(whole(depth, 72).T, whole(depth, 40), ends)


OPERANDS = {
    "odd extents": lambda: (whole(37, 29), whole(3, 29, 53), [1, 20, 36]),
    "b row-major": lambda: (whole(40, 64), whole(2, 64, 72), [9, 40]),
    "k dense and ragged": lambda: (whole(24, 88), whole(40, 88).T, [3, 70, 85]),
    "f32": lambda: (whole(20, 24, dtype=np.float32), whole(2, 24, 8, dtype=np.float32), [7, 19]),
    "no groups": lambda: (whole(24, 32), whole(0, 32, 40), []),
    "no groups along k": lambda: (whole(24, 32), whole(32, 40), []),
    "no rows": lambda: (whole(0, 32), whole(2, 32, 40), [0, 0]),
    "no depth": lambda: (whole(24, 0), whole(2, 0, 40), [3, 24]),
    "thousands of groups": lambda: (whole(4, 16), whole(2000, 16, 8), np.arange(2000) // 500),
}


@pytest.mark.parametrize("case", OPERANDS)
def test_operands(device, case):
    assert_right(*OPERANDS[case]())


@pytest.mark.parametrize(("dtype", "result"), [(ml_dtypes.float8_e4m3fn, ml_dtypes.bfloat16), (np.int8, np.int32)])
def test_byte_operands(device, dtype, result):
    a, b = whole(40, 160, dtype=dtype), whole(2, 48, 160, dtype=dtype).mT
    out = grouped_matmul(a, b, [9, 37])
    assert out.dtype == result
    assert_equal(out, by_loop(a, b, [9, 37]))


@pytest.mark.parametrize("transposed", [False, True])
@needs.pairs
def test_a_cluster_stays_in_step_across_groups_with_odd_tile_counts(device, monkeypatch, transposed):
    schedule = Schedule(128, 128, 64, swapped=transposed, cluster=2)
    monkeypatch.setattr(grouped_schedule, "choose", lambda *_: schedule)
    assert_right(whole(290, 64), whole(3, 264, 64).mT, [5, 5, 270])
    assert "blocks work in pairs" in device.launches[0].explain()


@pytest.mark.parametrize("target", ["sm_90a", "sm_100a"])
@pytest.mark.parametrize("sms", [1, 3])
def test_ragged_views_use_tma_whatever_the_grid(target, sms):
    with tw.simulate(target, sms=sms) as run:
        assert_right(whole(200, 72), whole(4, 40, 72).mT, [70, 70, 71, 190])
        assert_right(whole(200, 72).T, whole(200, 40), [70, 70, 71, 190])
    for launch in run.launches:
        assert "cp.async.bulk.tensor" in launch.ptx and "does not use TMA" not in launch.explain()


@one_target
def test_new_sizes_compile_nothing(device):
    a, b = whole(100, 72), whole(3, 40, 72).mT
    for ends in ([1, 2, 3], [50, 50, 100]):
        assert_right(a, b, ends)
    assert device.launches[0] is device.launches[1]


def test_epilogue_with_a_bias_for_each_group(device):
    a, b, ends = whole(100, 72), whole(3, 40, 72).mT, [70, 70, 91]
    bias, weights, residual = whole(3, 40), whole(100, 1), whole(100, 40)
    expected = by_loop(a, b, ends, lambda product, g, rows: (product + bias[g]) * weights[rows] + residual[rows] + 2)
    extras = tw.per_group(bias), weights, residual, 2.0
    grouped_matmul(a, b, ends, *extras, epilogue=lambda acc, b, w, r, c: (acc + b) * w + r + c, out=residual)
    assert_equal(residual, expected)


@one_target
def test_without_groups_no_row_reaches_the_epilogue(device):
    bias = tw.per_group(whole(0, 40))
    out = grouped_matmul(whole(24, 32), whole(0, 32, 40), [], bias, epilogue=lambda acc, bias: acc + bias + 1)
    assert_equal(out, np.zeros((24, 40)))


@one_target
def test_two_accumulators_and_extras_along_k(device):
    a, b, c, ends = whole(90, 24).T, whole(90, 40), whole(90, 40), [70, 70, 90]
    scales, bias, earlier = whole(3), whole(40), whole(3, 24, 40, dtype=np.float32)
    expected = by_loop(a, b - c, ends, lambda product, g, _: product * scales[g] + bias + earlier[g])
    extras = tw.per_group(scales), bias, earlier
    grouped_matmul(a, (b, c), ends, *extras, epilogue=lambda x, y, s, b, e: (x - y) * s + b + e, out=earlier)
    assert_equal(earlier, expected)


@pytest.mark.parametrize(
    ("ends", "clamped"),
    [
        (np.array([-5, 30, 10, 2**31 - 1], np.int32), [0, 30, 30, 50]),
        (np.array([20, -(2**40), 35, 3]), [20, 20, 35, 35]),
    ],
)
def test_ends_on_the_device_are_clamped(device, ends, clamped):
    for a, b in [(whole(50, 72), whole(4, 40, 72).mT), (whole(50, 72).T, whole(50, 40))]:
        assert_equal(grouped_matmul(a, b, tw.to_device(ends)), by_loop(a, b, clamped))


A, B = whole(20, 16), whole(2, 16, 8)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ((A, B, [9, 8]), ValueError, r"ends\[1\] is 8, but group 1 starts at 9"),
        ((A, B, [-1, 8]), ValueError, r"ends\[0\] is -1"),
        ((A, B, np.array([9, 21])), ValueError, r"ends\[1\] is 21, but a has only 20 rows"),
        ((A, B[0], [17]), ValueError, "a has only 16 columns"),
        ((A, B, [9]), ValueError, "one entry for each of b's 2 groups"),
        ((A, B, [9.0, 10.0]), TypeError, "ends must hold integers"),
        ((A, B.mT, [9, 10]), ValueError, "inner extents, 16 and 8"),
        ((B, B, [9, 10]), ValueError, r"a must be \(M, K\)"),
        ((A, (B, B[:1]), [9, 10]), ValueError, r"b\[1\] has \(1, 16, 8\)"),
        ((A, B, [9, 10], tw.per_group(whole(3, 8))), ValueError, r"extra\[0\] .* first axis of 2"),
        ((A, B, [9, 10], whole(2, 8)), ValueError, r"extra\[0\] .* does not broadcast"),
    ],
)
def test_refusals(arguments, error, message):
    with pytest.raises(error, match=message):
        grouped_matmul(*arguments)


@pytest.mark.gpu
def test_a_captured_graph_follows_the_ends():
    torch = pytest.importorskip("torch")
    a, b, bias = whole(300, 72), whole(3, 72, 40), whole(3, 40)
    x, w, c, ends = (torch.from_numpy(each).cuda() for each in (a, b, bias, np.array([1, 2, 3], np.int32)))

    def call():
        return grouped_matmul(x, w, ends, tw.per_group(c), epilogue=lambda acc, bias: acc + bias)

    call()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        out = call()
    for sizes in ([200, 200, 300], [0, 129, 140]):
        ends.copy_(torch.tensor(sizes))
        graph.replay()
        assert_equal(out.cpu().numpy(), by_loop(a, b, sizes, lambda product, g, _: product + bias[g]))
