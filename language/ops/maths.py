"""Elementwise functions. 16-bit floats compute in f32 and round back; integers and fp8 give f32."""

import builtins
import math
from collections.abc import Callable

from tilewright.core.dtypes import float32, float64
from tilewright.core.normal_tail import TAIL_END, log2_tail
from tilewright.language.builder import fail
from tilewright.language.ops import arithmetic, casts, division
from tilewright.language.values.promotion import arithmetic_dtype, at_least_32_bits
from tilewright.language.values.tile import Operand, Tile, apply, describe, operand

_LOG2_E = math.log2(math.e)
_MOST_MULTIPLIED_POWER = 64


def _in_float(compute: Callable[..., Tile], *values: Operand) -> Tile:
    dtype = arithmetic_dtype(arithmetic.result_dtype(*values))
    dtype = dtype if dtype.is_float else float32
    return compute(*arithmetic.aligned(at_least_32_bits(dtype), *values)).to(dtype)


def _math(name: str, *values: Operand, approximate: bool = False) -> Tile:
    def compute(*tiles: Tile) -> Tile:
        flags = arithmetic.fastmath("afn", tiles[0].dtype) if approximate else {}
        return apply(f"math.{name}", *tiles, dtype=tiles[0].dtype, **flags)

    return _in_float(compute, *values)


def _rounded(name: str, x: Operand) -> Tile:
    tile = casts.as_tile(x)
    return _math(name, tile) if tile.dtype.is_float else tile


def exp(x: Operand) -> Tile:
    """e to the `x`, by the hardware's approximation."""
    return _math("exp", x, approximate=True)


def exp2(x: Operand) -> Tile:
    """2 to the `x`, by the hardware's approximation."""
    return _math("exp2", x, approximate=True)


def expm1(x: Operand) -> Tile:
    return _math("expm1", x)


def log(x: Operand) -> Tile:
    return _math("log", x)


def log2(x: Operand, approximate: bool = False) -> Tile:
    return _math("log2", x, approximate=approximate)


def log1p(x: Operand) -> Tile:
    return _math("log1p", x)


def sqrt(x: Operand) -> Tile:
    return _math("sqrt", x)


def rsqrt(x: Operand, approximate: bool = False) -> Tile:
    return _math("rsqrt", x, approximate=approximate)


def sin(x: Operand) -> Tile:
    return _math("sin", x)


def cos(x: Operand) -> Tile:
    return _math("cos", x)


def tanh(x: Operand, approximate: bool = False) -> Tile:
    return _math("tanh", x, approximate=approximate)


def erf(x: Operand) -> Tile:
    return _math("erf", x)


def fma(a: Operand, b: Operand, c: Operand) -> Tile:
    """`a * b + c` with one rounding."""
    dtype = arithmetic_dtype(arithmetic.result_dtype(a, b, c))
    return apply("math.fma", *arithmetic.aligned(dtype if dtype.is_float else float32, a, b, c))


def copysign(magnitude: Operand, sign: Operand) -> Tile:
    return _math("copysign", magnitude, sign)


def floor(x: Operand) -> Tile:
    return _rounded("floor", x)


def ceil(x: Operand) -> Tile:
    return _rounded("ceil", x)


def trunc(x: Operand) -> Tile:
    return _rounded("trunc", x)


def round(x: Operand, *, ties: str = "even") -> Tile:
    """The nearest whole number. Ties go to the `"even"` one, as in NumPy, or `"away"` from zero, as in C."""
    if ties not in ("even", "away"):
        fail(f'ties must be "even" or "away", not {describe(ties)}')
    return _rounded("roundeven" if ties == "even" else "round", x)


def abs(x: Operand) -> Tile:
    tile = casts.as_tile(x)
    if tile.dtype.is_float:
        return _math("absf", tile)
    return arithmetic.maximum(tile, -tile) if tile.dtype.kind == "int" else tile


def sign(x: Operand) -> Tile:
    """-1, 0 or 1, and NaN for NaN."""
    tile = casts.as_tile(x)
    if tile.dtype.is_float:
        return arithmetic.where(tile > 0, 1, arithmetic.where(tile < 0, -1, tile))
    return arithmetic.clip(tile, -1 if tile.dtype.kind == "int" else None, 1)


def isnan(x: Operand) -> Tile:
    tile = casts.as_tile(x)
    return tile != tile


def isinf(x: Operand) -> Tile:
    return abs(x) == math.inf


def isfinite(x: Operand) -> Tile:
    return abs(x) < math.inf


def pow(base: Operand, exponent: Operand) -> Tile:
    """`base ** exponent`. A small constant whole exponent becomes multiplications."""
    base, exponent = operand(base), operand(exponent)
    dtype = arithmetic_dtype(arithmetic.result_dtype(base, exponent))
    if not isinstance(exponent, Tile):
        if dtype.is_float and builtins.abs(exponent) <= _MOST_MULTIPLIED_POWER and exponent == int(exponent):
            count = int(exponent)
            return _in_float(lambda x: _power(x, count) if count >= 0 else _power(1 / x, -count), base)
        if not dtype.is_float and exponent >= 0:
            return _power(casts.as_tile(base).to(dtype), int(exponent))
    if dtype.is_float:
        return _math("powf", base, exponent)
    if not isinstance(base, Tile) and base == 2:
        return arithmetic.shift("<<", 1, exponent)
    fail("an integer's exponent must be a constant, and not negative", help="convert with `.to(tw.float32)`")


def _power(x: Tile, count: int) -> Tile:
    if count < 2:
        return x if count else casts.constant(1, x.dtype, x.shape)
    half = _power(x, count // 2)
    return half * half * x if count % 2 else half * half


def relu(x: Operand) -> Tile:
    return arithmetic.maximum(x, 0)


def sigmoid(x: Operand) -> Tile:
    return _in_float(_sigmoid, x)


def silu(x: Operand) -> Tile:
    """`x * sigmoid(x)`."""
    return _in_float(lambda wide: wide * _sigmoid(wide), x)


def _sigmoid(x: Tile) -> Tile:
    return division.divide(1.0, 1.0 + exp2(x * -_LOG2_E), approximate=True)


def gelu(x: Operand, approximate: str | bool = "none") -> Tile:
    """`x * P(X < x)` for a standard normal X, or with `approximate="tanh"`, the usual approximation of it."""
    if not isinstance(approximate, str | bool) or approximate not in ("none", "tanh", False, True):
        fail(f'approximate must be "none" or "tanh", not {describe(approximate)}')
    return _in_float(_gelu_by_tanh if approximate in ("tanh", True) else _gelu, x)


def _gelu(x: Tile) -> Tile:
    if x.dtype == float64:
        return 0.5 * x * _math("erfc", x * -math.sqrt(0.5))
    # By symmetry gelu(x) = relu(x) - |x| * P(X > |x|), which needs one polynomial and no branch.
    distance = arithmetic.minimum(abs(x), TAIL_END)
    log2_of_tail = log2_tail(distance)
    return relu(x) - distance * exp2(log2_of_tail)


def _gelu_by_tanh(x: Tile) -> Tile:
    scale, half = math.sqrt(2 / math.pi), 0.5 * x
    return half * tanh(x * (x * x * (0.044715 * scale) + scale), approximate=True) + half
