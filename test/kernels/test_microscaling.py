"""fp4, e8m0, dots with block scales, and the formats that are made of them."""

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilewright as tw
from tilewright.kernels import Quantized, dequantize, quantize, quantized_matmul, scaled_matmul

E2M1, E4M3, E8M0 = ml_dtypes.float4_e2m1fn, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e8m0fnu


def packed(values):
    codes = values.astype(E2M1).view(np.uint8)
    return codes[..., ::2] | codes[..., 1::2] << 4


def interleaved(scales):
    rows, blocks = scales.shape
    padded = np.full((rows + -rows % 128, blocks + -blocks % 4), 0xFF, np.uint8)
    padded[:rows, :blocks] = scales.view(np.uint8)
    return padded.reshape(-1, 4, 32, padded.shape[1] // 4, 4).transpose(0, 3, 2, 1, 4).ravel().view(scales.dtype)


def test_conversions_round_to_nearest_even_and_saturate(device):
    @tw.jit
    def convert(x, nibbles, back, codes, powers, scales):
        narrow = x.load(0, 256).to(tw.float4_e2m1fn).view(tw.uint8)
        nibbles.store(0, narrow)
        back.store(0, narrow.view(tw.float4_e2m1fn))
        powers.store(0, codes.load(0, 256))
        scales.store(0, x.load(0, 256))

    x, codes = np.arange(-128, 128, dtype=np.float32) / 16, np.arange(256, dtype=np.uint8).view(E8M0)
    nibbles, back, powers, scales = np.empty(128, np.uint8), x.copy(), x.copy(), codes.copy()
    convert(x, nibbles, back, codes, powers, scales)
    assert_array_equal(nibbles, packed(x))
    assert_array_equal(back, x.astype(E2M1).astype(np.float32))
    assert_array_equal(powers, codes.astype(np.float32))
    assert_array_equal(scales.view(np.uint8), np.maximum(abs(x), 2.0**-127).astype(E8M0).view(np.uint8))


@pytest.mark.parametrize(
    ("is_fp4", "scale_dtype", "block", "is_interleaved"),
    [(False, E8M0, 32, False), (True, E8M0, 32, True), (True, E4M3, 16, True)],
    ids=["mxfp8", "mxfp4", "nvfp4"],
)
def test_block_scaled_products_are_exact(device, is_fp4, scale_dtype, block, is_interleaved):
    random = np.random.default_rng(0)
    values = [random.integers(-4, 5, (rows, 160)).astype(float) for rows in (130, 40)]
    scales = [(2.0 ** random.integers(-2, 3, (len(each), 160 // block))).astype(scale_dtype) for each in values]
    a, w = (packed(each) if is_fp4 else each.astype(E4M3) for each in values)
    given = map(interleaved, scales) if is_interleaved else (scales[0], scales[1].T)
    got = scaled_matmul(a, w.T, *given, 3.0, epilogue=lambda acc, whole: acc * whole, out_dtype=tw.float32)
    left, right = (each * own.astype(float).repeat(block, 1) for each, own in zip(values, scales, strict=True))
    assert_array_equal(got, 3 * left @ right.T)


@pytest.mark.parametrize(
    ("depth", "scales", "dtype", "message"),
    [
        (64, (16, 4), tw.float8_e8m0fnu, r"a_scale must have the shape \(16, 2\)"),
        (48, (16, 1), tw.float8_e8m0fnu, "K is 48, and float8_e8m0fnu scales need a multiple of 32"),
        (64, (16, 2), tw.float32, "a_scale must be float8_e8m0fnu, for blocks of 32"),
    ],
)
def test_wrong_scales_are_refused_with_what_is_needed(depth, scales, dtype, message):
    @tw.jit
    def product(x):
        a = x.load((0, 0), (16, depth))
        x.store((0, 0), tw.dot(a, a.T, a_scale=tw.ones(scales, dtype)))

    with pytest.raises(tw.CompileError, match=message):
        product.compile(tw.spec(tw.float8_e4m3fn, 2))


def test_scaled_matmul_names_both_shapes_that_scales_may_have():
    a, scales = np.zeros((8, 64), E4M3), np.zeros((8, 2), E8M0)
    with pytest.raises(ValueError, match=r"scale_b has the shape \(8, 2\), and must have \(2, 8\), or \(512,\)"):
        scaled_matmul(a, a.T, scales, scales)


def weights():
    x = np.random.default_rng(0).standard_normal((20, 96), np.float32) * np.geomspace(1e-3, 50, 20, dtype="f4")[:, None]
    x[3, :32] = 0
    return x


def test_mxfp4_has_the_bytes_and_the_values_of_gguf(device):
    gguf = pytest.importorskip("gguf")
    kind, x = gguf.GGMLQuantizationType.MXFP4, weights().astype(ml_dtypes.bfloat16).astype(np.float32)
    assert quantize(x, "mxfp4").to_bytes() == gguf.quants.quantize(x, kind).tobytes()
    data = np.random.default_rng(1).integers(0, 256, (256, 17), np.uint8)
    data[:, 0] = np.arange(256)
    with np.errstate(over="ignore"):
        expected = gguf.quants.dequantize(data, kind)
    assert_array_equal(dequantize(Quantized.from_bytes(data, "mxfp4", (256, 32))), expected)


def by_recipe(x, format):
    blocks = x.reshape(len(x), -1, 16 if format == "nvfp4" else 32)
    peaks = abs(blocks).max(2, keepdims=True)
    if format == "mxfp8":
        scales = 2 ** (np.floor(np.log2(np.maximum(peaks, 2.0**-119))) - 8)
        return (np.clip(blocks / scales, -448, 448).astype(E4M3).astype("f4") * scales).reshape(x.shape)
    whole = abs(x).max() / np.float32(2688)
    scales = np.clip(peaks / 6 / whole, 2**-6, 448).astype(E4M3).astype("f4")
    return ((blocks / (scales * whole)).astype(E2M1).astype("f4") * scales * whole).reshape(x.shape)


@pytest.mark.parametrize("format", ["mxfp8", "nvfp4"])
def test_formats_follow_their_recipes_and_survive_their_bytes(device, format):
    q = quantize(x := weights(), format)
    assert_array_equal(dequantize(q), by_recipe(x, format))
    assert_array_equal(dequantize(Quantized.from_bytes(q.to_bytes(), format, x.shape)[5]), by_recipe(x, format)[5])


@pytest.mark.parametrize("format", ["mxfp4", "mxfp8", "nvfp4"])
def test_formats_multiply_without_a_copy(device, format):
    q = quantize(weights(), format)
    picked = quantized_matmul(np.eye(96, dtype=ml_dtypes.bfloat16)[::7].copy(), q)
    assert_array_equal(picked, dequantize(q, tw.bfloat16).T[::7])


def test_a_block_that_is_not_finite_becomes_nan_alone(device):
    x = np.ones((1, 64), np.float32)
    x[0, 5] = np.inf
    assert_array_equal(dequantize(quantize(x, "mxfp8"))[0], [np.nan] * 32 + [1] * 32)
