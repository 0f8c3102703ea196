"""Floating-point formats, and rounding into them as the hardware does."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import Any

import ml_dtypes
import numpy as np

from tilewright.simulator.operands import Array

ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "rn": np.rint,
    "rz": np.trunc,
    "rm": np.floor,
    "rp": np.ceil,
    "rna": lambda x: np.trunc(x + np.copysign(0.5, x)),
}


@dataclass(frozen=True)
class Format:
    """Values narrower than f32 travel as unsigned integers (their *bits*); f32 and f64 travel as themselves."""

    dtype: Any
    mantissa: int
    min_exponent: int
    largest: float
    nan: int  # the one NaN that conversions give

    @cached_property
    def carrier(self) -> np.dtype[Any]:
        dtype = np.dtype(self.dtype)
        return dtype if dtype.itemsize >= 4 else np.dtype(f"u{dtype.itemsize}")

    @cached_property
    def _table(self) -> Array:
        every: Array = np.arange(256**self.carrier.itemsize).astype(self.carrier).view(self.dtype)
        with np.errstate(all="ignore"):
            return every.astype(np.float32)

    def decode(self, bits: Array) -> Array:
        return bits if self.carrier.kind == "f" else self._table.take(bits)

    def flush(self, values: Array) -> Array:
        return np.where(np.abs(values) < 2.0**self.min_exponent, values * 0, values)

    def encode(self, values: Array, rounding: str = "rn", saturate: bool = False) -> Array:
        """Rounds once. An inexact input has to be rounded to odd, as `odd_sum` gives it."""
        if saturate:
            values = np.clip(values, -self.largest, self.largest)
        # NumPy's casts round to nearest even, but those of ml_dtypes take an f64 through f32.
        native = self.mantissa == ml_dtypes.finfo(self.dtype).nmant and rounding == "rn"
        if not (native and (values.dtype == np.float32 or self.dtype in (np.float16, np.float32, np.float64))):
            values = self._quantise(values.astype(np.float64), rounding)
        bits = values.astype(self.dtype).view(self.carrier)
        if (nan := np.isnan(values)).any():
            bits.view(f"u{bits.itemsize}")[nan] = self.nan
        return bits

    def _quantise(self, values: Array, rounding: str) -> Array:
        step = np.ldexp(1.0, np.maximum(np.frexp(values)[1] - 1, self.min_exponent) - self.mantissa)
        rounded = ROUNDINGS[rounding](values / step) * step
        low = -self.largest if rounding in ("rz", "rp") else -np.inf
        high = self.largest if rounding in ("rz", "rm") else np.inf
        return np.where(np.isinf(values), values, np.clip(rounded, low, high))


FORMATS = {
    "f64": Format(np.float64, 52, -1022, float(np.finfo(np.float64).max), 0xFFF8 << 48),
    "f32": Format(np.float32, 23, -126, (2 - 2**-23) * 2.0**127, 0x7FFFFFFF),
    "tf32": Format(np.float32, 10, -126, (2 - 2**-10) * 2.0**127, 0x7FFFE000),
    "f16": Format(np.float16, 10, -14, 65504.0, 0x7FFF),
    "bf16": Format(ml_dtypes.bfloat16, 7, -126, (2 - 2**-7) * 2.0**127, 0x7FFF),
    "e4m3": Format(ml_dtypes.float8_e4m3fn, 3, -6, 448.0, 0x7F),
    "e5m2": Format(ml_dtypes.float8_e5m2, 2, -14, 57344.0, 0x7F),
    "e2m3": Format(ml_dtypes.float6_e2m3fn, 3, 0, 7.5, 0x1F),
    "e3m2": Format(ml_dtypes.float6_e3m2fn, 2, -2, 28.0, 0x1F),
    "e2m1": Format(ml_dtypes.float4_e2m1fn, 1, 0, 6.0, 0x7),
    "ue8m0": Format(ml_dtypes.float8_e8m0fnu, 0, -127, 2.0**127, 0xFF),
}


def clamped(values: Array, saturates: bool, relu: bool) -> Array:
    """Applies `.sat`, which turns a NaN into zero, and `.relu`, which keeps it."""
    if saturates:
        values = np.where(values > 0, np.minimum(values, 1), 0)
    return np.where(values <= 0, 0, values) if relu else values


def to_odd(nearest: Array, error: Array) -> Array:
    """Rounds `nearest + error` to the f64 with an odd last bit, so that a later, coarser rounding is right."""
    move = (np.abs(error) > 0) & (nearest.view(np.int64) & 1 == 0)
    return np.where(move, np.nextafter(nearest, np.copysign(np.inf, error)), nearest) if move.any() else nearest


def _two_sum(a: Array, b: Array) -> tuple[Array, Array]:
    total = a + b
    part = total - a
    return total, (a - (total - part)) + (b - part)


def odd_sum(a: Array, b: Array, rounding: str) -> Array:
    """The sum of two f64 arrays, rounded to odd."""
    total, error = _two_sum(a, b)
    return to_odd(-(-a - b) if rounding == "rm" else total, error)  # an exact zero is negative when rounding down


def _halves(a: Array) -> tuple[Array, Array]:
    scaled = a * (2.0**27 + 1)
    high = scaled - (scaled - a)
    return high, a - high


def fma_f64(a: Array, b: Array, c: Array) -> Array:
    """Rounds to nearest, from the exact product and sum as pairs of f64. Extreme exponents take the slow way."""
    product, (a_high, a_low), (b_high, b_low) = a * b, _halves(a), _halves(b)
    product_error = a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low
    total, error = _two_sum(c, product)
    rest = odd_sum(error, product_error, "rn")
    result = np.where(rest == 0, total, total + rest)
    extreme = ((np.abs(np.frexp([a, b, c])[1]) > 400) | ~np.isfinite([a, b, c])).any(0)
    if extreme.any():
        inputs = a[extreme], b[extreme], c[extreme]
        result[extreme] = round_exactly(lambda a, b, c: a * b + c, fma_estimate(*inputs), inputs, "rn")
    return result


def fma_estimate(a: Array, b: Array, c: Array) -> Array:
    """Right for zeros, infinities and NaNs, even where the product alone would overflow."""
    return np.where(np.isinf(c) & np.isfinite(a) & np.isfinite(b), c, a * b + c)


def round_exactly(exact: Callable[..., Any], estimate: Array, inputs: tuple[Array, ...], rounding: str) -> Array:
    """An f64 operation with no wider type to lean on. `estimate` is trusted for zeros, infinities and NaNs."""
    result = estimate.copy()
    for i in np.flatnonzero(np.isfinite(inputs).all(0)):
        try:
            value = exact(*(Fraction(float(operand[i])) for operand in inputs))
        except (ZeroDivisionError, ValueError):
            continue
        if value:
            result[i] = _round_fraction(value, rounding)
    return result


def _round_fraction(value: Fraction, rounding: str) -> float:
    try:
        nearest = float(value)
    except OverflowError:
        nearest = math.inf if value > 0 else -math.inf
    if rounding == "rz":
        rounding = "rm" if value > 0 else "rp"
    if rounding == "rm" and nearest > value:
        return math.nextafter(nearest, -math.inf)
    return math.nextafter(nearest, math.inf) if rounding == "rp" and nearest < value else nearest
