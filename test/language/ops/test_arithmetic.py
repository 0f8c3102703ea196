"""Operators, conversions and functions, against NumPy and exact arithmetic."""

import math
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest

import tilewright as tw

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@tw.jit
def each(inputs, outs, functions: tw.constexpr):
    for (i,) in tw.tiles(outs[0].shape, (128,)):
        tiles = [x.load(i, 128) for x in inputs]
        for out, function in zip(outs, functions, strict=True):
            out.store(i, function(*tiles))


def computed(functions, dtypes, *inputs):
    outs = tuple(np.empty(len(inputs[0]), dtype) for dtype in dtypes)
    each(inputs, outs, tuple(functions))
    return outs


def all_pairs(values, dtype):
    return [grid.ravel() for grid in np.meshgrid(np.array(values, dtype), np.array(values, dtype))]


def assert_same(actual, expected, what=""):
    """Equal with the same signs of zero. NaN equals NaN."""
    actual, expected = (np.asarray(x) if x.dtype.kind in "iub" else x.astype(np.float64) for x in (actual, expected))
    np.testing.assert_array_equal(actual, expected, err_msg=what)
    if expected.dtype.kind == "f":
        np.testing.assert_array_equal(np.signbit(actual[actual == 0]), np.signbit(expected[expected == 0]), what)


def agree_with_numpy(functions, *inputs):
    expected = [function(*inputs) for function in functions]
    results = computed(functions, [values.dtype for values in expected], *inputs)
    for function, actual, wanted in zip(functions, results, expected, strict=True):
        assert_same(actual, wanted, f"line {function.__code__.co_firstlineno}")


@pytest.mark.parametrize("dtype", [np.int8, np.uint32, np.int64])
def test_integer_operators(device, dtype):
    info = np.iinfo(dtype)
    values = [v for v in (info.min, -7, -1, 0, 1, 3, 7, info.bits - 1, info.bits, 100, info.max) if v >= info.min]
    functions = [
        lambda a, b: a * b - a + 3,
        lambda a, b: a // b,
        lambda a, b: a % b,
        lambda a, b: a // 8 + a % 8,
        lambda a, b: a // 7 * (a % 7),
        lambda a, b: a << b,
        lambda a, b: a >> b,
        lambda a, b: ~a & b | a ^ 5,
        lambda a, b: abs(a) + a**3,
        lambda a, b: (a < b) ^ (a >= -1) ^ (b < 2**40),
    ]
    agree_with_numpy(functions, *all_pairs(values, dtype))


def test_mixed_signedness_compares_by_value(device):
    signed, unsigned = np.array([-1, 5, 0], np.int64), np.array([2**63 + 5, 5, 0], np.uint64)
    agree_with_numpy([lambda a, b: a < b, lambda a, b: b == a, lambda a, b: b > -1], signed, unsigned)


def test_float_operators(device):
    a, b = all_pairs([-np.inf, -7.5, -1, -0.0, 0.0, 0.1, 1, 3, 1e6, np.inf, np.nan], np.float32)
    agree_with_numpy([lambda a, b: a / b, lambda a, b: a % b, lambda a, b: a != b, lambda a, b: -a <= b], a, b)
    floored, larger = computed([lambda a, b: a // b, tw.maximum], [np.float32] * 2, a, b)
    np.testing.assert_array_equal(floored, a // b)
    np.testing.assert_array_equal(larger, np.maximum(a, b))


@tw.jit
def divide_rows(x, divisors, by_row, by_constant):
    for (m,) in tw.tiles(divisors.shape, (32,)):
        tile = x.load((m, 0), (32, 64))
        by_row.store((m, 0), tile / divisors.load(m, 32)[:, None])
        by_constant.store((m, 0), tile / 30.0)


def test_tanh_is_within_two_ulps_whatever_its_neighbours_are(device):
    @tw.jit
    def apply(x, out):
        out.store(0, tw.tanh(x.load(0, 8192)))

    x = np.concatenate([np.linspace(-0.599, 0.599, 4096), np.geomspace(1e-40, 100, 1024), np.linspace(-4, 4, 3072)])
    x[-5:], order = (-0.0, 0.0, np.inf, -np.inf, np.nan), np.random.default_rng(0).permutation(8192)
    x, (got, shuffled) = x.astype(np.float32), np.empty((2, 8192), np.float32)
    apply(x, got)
    apply(x[order], shuffled)
    np.testing.assert_array_max_ulp(got, np.tanh(x.astype(np.float64)).astype(np.float32), 2)
    np.testing.assert_array_equal(shuffled, got[order])
    assert np.signbit(got[-5:-3]).tolist() == [True, False]


def test_a_shared_divisor_gives_correctly_rounded_quotients(device):
    random = np.random.default_rng(0)
    x, divisors = random.standard_normal((96, 64), np.float32), random.uniform(1, 2, 96).astype(np.float32)
    x[32:] = np.ldexp(x[32:], random.integers(-150, 126, (64, 1)))
    divisors[48:] = np.ldexp(divisors[48:], random.integers(-30, 30, 48))
    x[:8, :8], divisors[8:16] = [0.0, -0.0] * 4, [-3, 0, -0.0, np.inf, np.nan, 1e-40, 3e38, 2 - 2**-23]
    x[1, 9], x[2, 9], x[3, 9], x[4, 9], x[8, :2] = np.inf, np.nan, 3e38, 1e-44, (0.0, -0.0)
    divide_rows(x, divisors, by_row := np.empty_like(x), by_constant := np.empty_like(x))
    assert_same(by_row, x / divisors[:, None])
    assert_same(by_constant, x / np.float32(30))
    assert "fma.rn.f32" in device.launches[0].ptx


def test_mul_rn_is_not_fused(device):
    a = np.array([1 + 2.0**-12], np.float32)
    functions = [lambda a: tw.mul_rn(a, a) - 1, lambda a: tw.fma(a, a, -1)]
    assert np.concatenate(computed(functions, [np.float32] * 2, a)).tolist() == [2.0**-11, 2.0**-11 + 2.0**-24]


def rounded_once(value, dtype):
    unit = Fraction(2) ** (math.frexp(value)[1] - 1 - ml_dtypes.finfo(dtype).nmant)
    return float(round(Fraction(value) / unit) * unit)


def test_conversions_round_once(device):
    # Each is just beside a tie of the narrow type, and on it after a first rounding to f32.
    nudges = [(sign, nudge, odd) for sign in (1, -1) for nudge in (1, 0, -1) for odd in (0, 2)]
    int32 = np.array([s * (2**30 + (1 + o) * 2**22 + n) for s, n, o in nudges] * 3, np.int32)
    int64 = np.array([s * (2**e + (1 + o) * 2 ** (e - 8) + n) for e in (26, 45, 61) for s, n, o in nudges])
    double = np.array([s * (1 + (1 + o) * 2.0**-e + n * 2.0**-40) for e in (4, 8, 11) for s, n, o in nudges])
    cases = [(0, tw.bfloat16), (1, tw.bfloat16), (2, tw.bfloat16), (2, tw.float16), (2, tw.float8_e4m3fn)]
    functions = [lambda *xs, at=at, dtype=dtype: xs[at].to(dtype) for at, dtype in cases]
    inputs = int32, int64, double
    for (at, dtype), actual in zip(cases, computed(functions, [d.numpy for _, d in cases], *inputs), strict=True):
        assert actual.astype(np.float64).tolist() == [rounded_once(x, dtype.numpy) for x in inputs[at].tolist()]


def test_conversions_saturate(device):
    x = np.array([-np.inf, -1e10, -1.9, 0.9, 200.5, 1e10, np.nan], np.float32)
    dtypes = [np.int8, np.uint8, np.int32, np.bool_, ml_dtypes.float8_e4m3fn]
    int8, uint8, int32, truth, fp8 = computed([lambda x: x] * 5, dtypes, x)
    assert int8.tolist() == [-128, -128, -1, 0, 127, 127, 0]
    assert uint8.tolist() == [0, 0, 0, 0, 200, 255, 0]
    assert int32.tolist() == [-(2**31), -(2**31), -1, 0, 200, 2**31 - 1, 0]
    assert truth.all()
    assert_same(fp8, np.array([-448, -448, -1.875, 0.875, 208, 448, np.nan]))


def test_small_integers_and_bools_convert_to_every_float(device):
    x = np.arange(-20, 20, dtype=np.int8)
    dtypes = [np.float16, ml_dtypes.bfloat16, ml_dtypes.float8_e5m2, np.float64]
    results = computed([lambda x: x] * 4 + [lambda x: x > 0] * 4, dtypes * 2, x)
    for actual, source in zip(results, [x] * 4 + [x > 0] * 4, strict=True):
        assert_same(actual, source.astype(np.float32).astype(actual.dtype))


@pytest.mark.parametrize(("source", "block"), [(np.int8, 512), (np.uint8, 256), (np.int16, 128), (np.int32, 256)])
def test_integers_of_every_known_range_convert_exactly(device, source, block):
    """How a conversion is lowered depends on the range that can be proved, and on how many bytes a thread holds."""
    limits = np.iinfo(source)
    x = np.random.default_rng(0).integers(limits.min, limits.max, 1024, source, endpoint=True)
    x[:256] = np.arange(256) + limits.min
    x[256:512] = limits.max - np.arange(256)
    ranges = [
        lambda x: x,
        lambda x: x & 15,
        lambda x: (x & 15) - 8,
        lambda x: (x & 127) + 1,
        lambda x: x >> 7,
        lambda x: (x >> 1) + (x >> 2) * 3,
        lambda x: (x & 63) - 100,
    ]

    @tw.jit
    def converted(x, outs):
        for (i,) in tw.tiles(x.shape, (block,)):
            for row, function in enumerate(ranges):
                for out in outs:
                    out[row].store(i, function(x.load(i, block)))

    outs = tuple(np.empty((len(ranges), 1024), dtype) for dtype in (np.float16, ml_dtypes.bfloat16, np.float32))
    converted(x, outs)
    for out in outs:
        # f64 holds them all, and NumPy rounds it to f16 and f32 once.
        exact = np.array([function(x) for function in ranges], np.float64)
        is_brain = out.dtype == ml_dtypes.bfloat16
        assert_same(out, np.vectorize(rounded_once)(exact, out.dtype) if is_brain else exact.astype(out.dtype))


def test_gelu_has_f32_accuracy(device):
    x = np.concatenate([np.linspace(-20, 20, 2001), np.geomspace(1e-30, 1e30, 61), -np.geomspace(1e-30, 1e30, 61)])
    x = np.append(x, [np.inf, -np.inf, np.nan]).astype(np.float32)
    exact, by_tanh = computed([tw.gelu, lambda x: tw.gelu(x, approximate="tanh")], [np.float32] * 2, x)
    assert exact[-3:-1].tolist() == [np.inf, 0] and np.isnan(exact[-1])
    x = x[:-3].astype(np.float64)
    wanted = x * np.vectorize(math.erfc)(-x / math.sqrt(2)) / 2
    assert np.all(np.abs(exact[:-3] - wanted) <= 2.0**-22 * np.abs(x))
    assert np.all(exact[:-3][x < -16] == 0)
    wanted = x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2
    assert np.all(np.abs(by_tanh[:-3] - wanted) <= 2.0**-11 * np.abs(x))


def test_functions(device):
    references = {
        tw.exp: np.exp,
        tw.exp2: np.exp2,
        tw.sin: np.sin,
        tw.cos: np.cos,
        tw.tanh: np.tanh,
        tw.expm1: np.expm1,
        tw.erf: np.vectorize(math.erf),
        tw.log: np.log,
        tw.log2: np.log2,
        tw.log1p: np.log1p,
        tw.sqrt: np.sqrt,
        tw.rsqrt: lambda x: 1 / np.sqrt(x),
        tw.sigmoid: lambda x: 1 / (1 + np.exp(-x)),
        tw.silu: lambda x: x / (1 + np.exp(-x)),
        tw.floor: np.floor,
        tw.ceil: np.ceil,
        tw.trunc: np.trunc,
        tw.round: np.round,
        tw.sign: np.sign,
        tw.isfinite: np.isfinite,
        (lambda x: tw.round(x, ties="away")): lambda x: np.trunc(x + np.copysign(0.5, x)),
        (lambda x: tw.clip(x, -1, 2.5)): lambda x: np.clip(x, -1, 2.5),
        (lambda x: x**1.5 + x**-2): lambda x: x**1.5 + x**-2,
    }
    x = np.append(np.arange(-8, 8, 0.25), np.nan).astype(np.float32)
    results = computed(references, [np.float32] * len(references), x)
    for (function, reference), actual in zip(references.items(), results, strict=True):
        np.testing.assert_allclose(actual, reference(x.astype(np.float64)), rtol=2e-6, err_msg=function.__name__)


def test_bytes_and_nibbles(device):
    def swapped_nibbles(words):
        low, high = tw.unpack_int4(words.view(tw.uint8))
        return tw.pack_int4(high, low).view(tw.uint32)

    functions = [
        swapped_nibbles,
        lambda words: words.view(tw.int8)[1::4],
        lambda words: tw.unpack_int4(words.to(tw.uint8), signed=True)[0],
        lambda words: (words >> 2).view(tw.float32),
        lambda words: tw.inline_ptx("popc.b32 $0, $1;", words, dtype=tw.int32),
    ]
    x = np.random.default_rng(0).integers(0, 2**32, 150, np.uint32)
    swapped, second, nibble, floats, ones = computed(functions, [np.uint32, np.int8, np.int8, np.float32, np.int32], x)
    assert_same(swapped, (x & 0x0F0F0F0F) << 4 | (x >> 4) & 0x0F0F0F0F)
    assert_same(second, x.view(np.int8)[1::4])
    assert_same(nibble, ((x & 15) ^ 8).astype(np.int8) - 8)
    assert_same(floats, (x >> 2).view(np.float32))
    assert_same(ones, np.bitwise_count(x))
