import ml_dtypes
import numpy as np
import pytest

import tilewright as tw
from tilewright.kernels import scaled_matmul
from tilewright.kernels.gemm import schedule as matmul_schedule

e4m3, e5m2 = ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2
M, N, K = 150, 144, 272


def whole(*shape, dtype):
    return np.random.default_rng(shape).integers(-3, 4, shape).astype(dtype)


def scales(*shape):
    return np.exp2(np.random.default_rng([7, *shape]).integers(-2, 3, shape)).astype(np.float32)


def spread(scale, shape):
    """One scale for each element."""
    scale = np.atleast_2d(scale)
    for axis, (count, extent) in enumerate(zip(scale.shape, shape, strict=True)):
        scale = scale.repeat(1 if count == extent else extent if count == 1 else 128, axis).take(range(extent), axis)
    return scale


@pytest.mark.parametrize(
    ("of_a", "of_b"),
    [((1,), (1, 1)), ((M, 1), (1, N)), ((M, 3), (3, 2)), ((2, 3), (1, N))],
    ids=["tensor", "row", "block", "mixed"],
)
def test_each_kind_of_scale(device, of_a, of_b):
    a, b, bias = whole(M, K, dtype=e4m3), whole(N, K, dtype=e5m2).T, whole(N, dtype=np.float32)
    scale_a, scale_b = scales(*of_a), scales(*of_b)
    out = scaled_matmul(a, b, scale_a, scale_b, bias, epilogue=lambda acc, bias: acc + bias, out_dtype=np.float32)
    expected = (a.astype(float) * spread(scale_a, a.shape)) @ (b.astype(float) * spread(scale_b, b.shape)) + bias
    np.testing.assert_array_equal(out, expected)


def test_a_large_product_is_promoted_by_three_warpgroups(device, monkeypatch):
    product = matmul_schedule.Product(tw.float8_e4m3fn, 1, False, tw.Device("sm_90a", 132))
    chosen = matmul_schedule.plan(1, 8192, 8192, 8192, product)
    assert chosen[0].promote and chosen[0].rows == 192
    monkeypatch.setattr(matmul_schedule, "plan", lambda *problem: chosen)
    a, b, one = whole(201, K, dtype=e4m3), whole(N, K, dtype=e4m3).T, np.ones(1, np.float32)
    out = scaled_matmul(a, b, one, one, out_dtype=np.float32)
    np.testing.assert_array_equal(out, a.astype(float) @ b.astype(float))


@pytest.mark.gpu
def test_a_long_sum_keeps_its_small_terms():
    """Hopper's tensor cores alone would drop the ones once the sum passed 2^14."""
    a, b, one = np.ones((128, 65536), e4m3), np.ones((128, 65536), e4m3), np.ones((1, 1), np.float32)
    a[:, :128] = 256
    np.testing.assert_array_equal(scaled_matmul(a, b.T, one, one, out_dtype=np.float32), 128 * 256 + 65536 - 128)


@pytest.mark.parametrize(
    ("change", "error", "words"),
    [
        ({"a": whole(M, K, dtype=np.float16)}, TypeError, "a must be an fp8 matrix"),
        ({"b": whole(N, 16, dtype=e4m3).T}, ValueError, "inner extents"),
        ({"scale_a": scales(M, 2)}, ValueError, "axis 1 must have 1 or 3 elements"),
        ({"scale_b": scales(N)}, ValueError, "one element or two axes"),
        ({"scale_b": np.ones(1)}, TypeError, "scale_b must be float32"),
    ],
)
def test_bad_calls_are_refused_by_name(change, error, words):
    arguments = {
        "a": whole(M, K, dtype=e4m3),
        "b": whole(N, K, dtype=e4m3).T,
        "scale_a": scales(1),
        "scale_b": scales(1),
    }
    with tw.simulate() as run, pytest.raises(error, match=words):
        scaled_matmul(**arguments | change)
    assert not run.launches
