"""Which dtype an operation on mixed operands has."""

import functools
from collections.abc import Iterable

from tilewright.core.dtypes import DTYPES, DType, bool_, float32, int32, int64, uint64

Number = bool | int | float


def integer_range(dtype: DType) -> range:
    if dtype.kind == "bool":
        return range(2)
    return range(2**dtype.bits) if dtype.kind == "uint" else range(-(2 ** (dtype.bits - 1)), 2 ** (dtype.bits - 1))


def as_signed(value: int, bits: int) -> int:
    """The signed integer with the same low bits."""
    half = 1 << (bits - 1)
    return (value + half) % (2 * half) - half


def natural_dtype(number: Number) -> DType:
    """The dtype of a Python scalar that meets no tile."""
    if isinstance(number, bool):
        return bool_
    if isinstance(number, float):
        return float32
    return next((dtype for dtype in (int32, int64) if number in integer_range(dtype)), uint64)


def promote(a: DType, b: DType) -> DType:
    if a == b or b.kind == "bool":
        return a
    if a.kind == "bool":
        return b
    if a.is_float and b.is_float:
        return max(float32, a, b, key=lambda dtype: dtype.bits)
    if a.is_float or b.is_float:
        return a if a.is_float else b
    if a.kind == b.kind:
        return a if a.bits > b.bits else b
    signed, unsigned = (a, b) if a.kind == "int" else (b, a)
    return uint64 if unsigned == uint64 else DTYPES[f"int{max(signed.bits, 2 * unsigned.bits)}"]


def common_dtype(dtypes: Iterable[DType], numbers: Iterable[Number], *, wraps: bool = False) -> DType:
    """Python scalars take the others' dtype. An integer that does not fit widens it, unless the operation `wraps`."""
    dtype = functools.reduce(promote, dtypes, bool_)
    for number in numbers:
        fits = isinstance(number, int) and dtype.kind != "bool" and (wraps or int(number) in integer_range(dtype))
        if not (dtype.is_float or fits):
            dtype = promote(dtype, natural_dtype(number))
    return dtype


def arithmetic_dtype(dtype: DType) -> DType:
    """Bools count as int32, and fp8 has no arithmetic of its own."""
    if dtype.kind == "bool":
        return int32
    return float32 if dtype.is_float and dtype.bits <= 8 else dtype


def at_least_32_bits(dtype: DType) -> DType:
    if dtype.bits >= 32:
        return dtype
    return float32 if dtype.is_float else int32
