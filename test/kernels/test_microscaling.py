"""fp4, e8m0, dots with block scales, and the formats that are made of them."""

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilewright as tw
from tilewright.kernels import Quantized, dequantize, grouped_matmul, quantize, quantized_matmul, scaled_matmul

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


def operand(seed, shape, format):
    """Stored values, plain scales, and the numbers that they stand for. Sums of their products are exact in f32."""
    random, block = np.random.default_rng(seed), 16 if format == "nvfp4" else 32
    values = random.integers(-4, 5, shape).astype(float)
    scales = (2.0 ** random.integers(-2, 3, (*shape[:-1], shape[-1] // block))).astype(E4M3 if block == 16 else E8M0)
    return (
        values.astype(E4M3) if format == "mxfp8" else packed(values),
        scales,
        values * scales.astype(float).repeat(block, -1),
    )


@pytest.mark.parametrize(
    ("target", "formats", "shape", "is_interleaved"),
    [
        ("sm_100a", ("nvfp4", "nvfp4"), (600, 300, 384), True),
        ("sm_103a", ("mxfp4", "mxfp4"), (130, 40, 160), True),
        ("sm_100a", ("mxfp8", "mxfp4"), (70, 136, 160), False),
        ("sm_120a", ("nvfp4", "nvfp4"), (130, 40, 160), True),
        ("sm_121a", ("mxfp8", "mxfp8"), (130, 40, 160), False),
        ("sm_90a", ("mxfp4", "mxfp4"), (130, 40, 160), True),
        ("sm_80", ("nvfp4", "nvfp4"), (130, 40, 160), False),
    ],
)
def test_block_scaled_products_are_exact(target, formats, shape, is_interleaved):
    with tw.simulate(target, sms=2) as run:
        multiply_exactly(formats, shape, is_interleaved)
    (compiled,) = run.launches
    assert ("block_scale" in compiled.ptx) == (target not in ("sm_90a", "sm_80"))


@pytest.mark.gpu
@pytest.mark.parametrize("format", ["mxfp8", "mxfp4", "nvfp4"])
@pytest.mark.parametrize("is_interleaved", [False, True])
def test_block_scaled_products_are_exact_on_the_gpu(format, is_interleaved):
    multiply_exactly((format, format), (600, 300, 384), is_interleaved)


def multiply_exactly(formats, shape, is_interleaved):
    (a, scale_a, x), (w, scale_w, y) = (operand(at, (shape[at], shape[2]), formats[at]) for at in range(2))
    given = map(interleaved, (scale_a, scale_w)) if is_interleaved else (scale_a, scale_w.T)
    got = scaled_matmul(a, w.T, *given, 3.0, epilogue=lambda acc, whole: acc * whole, out_dtype=tw.float32)
    assert_array_equal(got, 3 * x @ y.T)


def as_quantized(x, format):
    """The values and plain scales of a result, by the published recipes."""
    blocks = x.astype("f4").reshape(len(x), -1, 16 if format == "nvfp4" else 32)
    peaks = abs(blocks).max(2, keepdims=True)
    if format == "nvfp4":
        scales = np.clip(peaks / 6, 2**-6, 448).astype(E4M3)
    else:
        scales = (2 ** (np.floor(np.log2(np.maximum(peaks, 2.0**-125))) - 2)).astype(E8M0)
    return packed((blocks / scales.astype("f4")).reshape(x.shape)), scales[..., 0]


def test_an_epilogue_quantizes_its_result_for_the_next_product(device):
    (a, scale_a, x), (w, scale_w, y) = (operand(at, (rows, 128), "nvfp4") for at, rows in enumerate((130, 160)))
    values, scales = scaled_matmul(a, w.T, scale_a, scale_w.T, epilogue=lambda acc: acc / 4, out_format="nvfp4")
    wanted_values, wanted_scales = as_quantized(x @ y.T / 4, "nvfp4")
    assert_array_equal(values, wanted_values)
    is_real = interleaved(np.zeros_like(wanted_scales)).view(np.uint8) == 0
    assert_array_equal(scales[is_real], interleaved(wanted_scales)[is_real])


def test_groups_take_block_scales_and_quantize_their_result(device):
    (a, scale_a, x), (w, scale_w, y) = operand(0, (150, 128), "mxfp4"), operand(1, (3, 64, 128), "mxfp4")
    scales = {"scale_a": scale_a, "scale_b": np.stack([interleaved(each) for each in scale_w])}
    got = grouped_matmul(a, w.transpose(0, 2, 1), [5, 5, 140], **scales, out_format="mxfp4")
    wanted = as_quantized(np.concatenate([x[:5] @ y[0].T, x[5:140] @ y[2].T, np.zeros((10, 64))]), "mxfp4")
    assert_array_equal(got[0], wanted[0])
    assert_array_equal(got[1].view(np.uint8), wanted[1].view(np.uint8))


def test_groups_take_quantized_experts(device):
    random = np.random.default_rng(0)
    gate, up = (quantize(random.standard_normal((3, 40, 96), "f4"), format) for format in ("q4_0", "mxfp4"))
    x = np.eye(96, dtype=ml_dtypes.bfloat16)[:30]
    got = grouped_matmul(x, (gate, up), [5, 5, 27], epilogue=lambda one, other: one * other, out_dtype=tw.float32)
    product = np.prod([dequantize(each, tw.bfloat16).astype("f4") for each in (gate, up)], axis=0)
    assert_array_equal(got, np.concatenate([product[0].T[:5], product[2].T[5:27], np.zeros((3, 40))]))


def test_quantized_experts_say_that_they_give_no_gradient():
    torch = pytest.importorskip("torch")
    x = torch.ones(8, 32, dtype=torch.bfloat16, requires_grad=True)
    with tw.simulate(), pytest.raises(ValueError, match="grouped_matmul has none with quantized experts"):
        grouped_matmul(x, quantize(torch.ones(2, 16, 32), "q4_0"), [3, 8])


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"out_format": "q4_0"}, ValueError, "out_format must be one of 'mxfp8', 'mxfp4', 'nvfp4', not 'q4_0'"),
        ({"out_format": "mxfp8"}, ValueError, "N is 8, and mxfp8 needs a multiple of 32"),
        ({"out_format": "mxfp8", "out_dtype": tw.float32}, TypeError, "cannot go with out or out_dtype"),
        ({"out_format": "mxfp8", "epilogue": lambda acc: (acc, acc)}, TypeError, "must have one result"),
    ],
)
def test_a_result_that_cannot_be_quantized_is_refused(options, error, message):
    a, scales = np.zeros((8, 64), E4M3), np.zeros((8, 2), E8M0)
    with pytest.raises(error, match=message):
        scaled_matmul(a, a.T, scales, scales.T, **options)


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
