"""Constants, conversions between dtypes, and reinterpreted bytes."""

import math

from mlir import ir

from tilewright.core.dtypes import DType, bool_, float4_e2m1fn, float32, float64, int8, int32, int64, uint8
from tilewright.dialect import ops as tw
from tilewright.language.builder import Shape, build, builder, create, fail, refuse_if_elementwise
from tilewright.language.ops import maths, microscaling, shapes
from tilewright.language.values.promotion import Number, as_signed, integer_range, natural_dtype
from tilewright.language.values.tile import Operand, Tile, apply, operand, tile_shape

_SATURATES_AT = {"float8_e4m3fn": 448.0, "float8_e5m2": 57344.0}


def representable(number: Number, dtype: DType) -> Number:
    """A Python number as `dtype` holds it, but for a float's rounding. Integers come back as signed bit patterns."""
    if dtype.kind == "bool":
        return int(bool(number))
    if dtype.is_float:
        largest = _SATURATES_AT.get(dtype.name, math.inf)
        is_held = abs(number) == math.inf and dtype.name == "float8_e5m2"
        return math.copysign(largest, number) if abs(number) > largest and not is_held else float(number)
    if not (isinstance(number, int) or math.isfinite(number)) or not -(2 ** (dtype.bits - 1)) <= number < 2**dtype.bits:
        fail(f"{number} does not fit in {dtype}", help="convert to a wider dtype with `.to`")
    return as_signed(int(number), dtype.bits)


def constant(number: Number, dtype: DType, shape: Shape = ()) -> Tile:
    if dtype in microscaling.CODED:
        return convert(constant(number, float32, shape), dtype)
    element, whole = builder().type_of(dtype), builder().type_of(dtype, shape)
    value = build((ir.FloatAttr if dtype.is_float else ir.IntegerAttr).get, element, representable(number, dtype))
    attribute = ir.DenseElementsAttr.get_splat(whole, value) if shape else value
    return Tile(create("arith.constant", [whole], [], value=attribute).result, dtype, shape)


def as_tile(value: object) -> Tile:
    """A tile or a run-time scalar as it is, and a Python number as a scalar of its natural dtype."""
    given = operand(value)
    return given if isinstance(given, Tile) else constant(given, natural_dtype(given))


def coerce(value: Operand, dtype: DType, shape: Shape = ()) -> Tile:
    """The value converted to `dtype` and broadcast to `shape`."""
    if isinstance(value, Tile):
        return shapes.broadcast(convert(value, dtype), shape)
    return constant(value, dtype, shape)


def convert(x: Tile, dtype: DType) -> Tile:
    if x.dtype == dtype:
        return x
    if x.dtype in microscaling.CODED:
        return convert(microscaling.decoded(x), dtype)
    if dtype in microscaling.CODED:
        return microscaling.encoded(_f32_rounded_to_odd(x) if x.dtype == float64 else convert(x, float32), dtype)
    if dtype.kind == "bool":
        return x != 0
    if x.dtype.kind == "bool" and dtype.is_float:
        return apply("arith.select", x, constant(1, dtype, x.shape), constant(0, dtype, x.shape))
    if x.dtype.is_float:
        return _float_to_float(x, dtype) if dtype.is_float else _float_to_integer(x, dtype)
    return _integer_to_float(x, dtype) if dtype.is_float else _integer_to_integer(x, dtype)


def _integer_to_integer(x: Tile, dtype: DType) -> Tile:
    if x.dtype.kind == "bool" or x.dtype.bits < dtype.bits:
        return apply("arith.extsi" if x.dtype.kind == "int" else "arith.extui", x, dtype=dtype)
    return apply("arith.trunci", x, dtype=dtype) if x.dtype.bits > dtype.bits else Tile(x.ir_value, dtype, x.shape)


def _float_to_integer(x: Tile, dtype: DType) -> Tile:
    wide = x if x.dtype == float64 else convert(x, float32)
    return apply("arith.fptosi" if dtype.kind == "int" else "arith.fptoui", wide, dtype=dtype)


def _integer_to_float(x: Tile, dtype: DType) -> Tile:
    if dtype.bits >= 16:
        return apply("arith.sitofp" if x.dtype.kind == "int" else "arith.uitofp", x, dtype=dtype)
    # The narrower floats saturate before f32 stops being exact.
    return convert(convert(x, float32), dtype)


def _float_to_float(x: Tile, dtype: DType) -> Tile:
    narrow, wide = sorted((x.dtype.bits, dtype.bits))
    if x.dtype == float64 and narrow < 32:
        return convert(_f32_rounded_to_odd(x), dtype)
    if narrow == wide or (narrow, wide) == (8, 64):
        return convert(convert(x, float32), dtype)
    return apply("arith.extf" if dtype.bits == wide else "arith.truncf", x, dtype=dtype)


def _f32_rounded_to_odd(x: Tile) -> Tile:
    """The last bit says whether something was lost, so that a second rounding gives what one rounding would have."""
    nearest = convert(x, float32)
    kept, exact = maths.abs(convert(nearest, float64)), maths.abs(x)
    towards_zero = view(nearest, int32) - (kept > exact)
    return view(towards_zero | ((kept > exact) | (kept < exact)), float32)


def view(x: Tile, dtype: DType) -> Tile:
    if x.dtype == dtype:
        return x
    if x.dtype.kind == "bool":
        return view(convert(x, uint8), dtype)
    if dtype.kind == "bool":
        return convert(view(x, uint8), bool_)
    if float4_e2m1fn in (x.dtype, dtype):
        refuse_if_elementwise("a view at another width")
        return microscaling.unpacked(view(x, uint8)) if dtype == float4_e2m1fn else view(microscaling.packed(x), dtype)
    if x.dtype.bits == dtype.bits:
        same = x.dtype.mlir == dtype.mlir
        return Tile(x.ir_value, dtype, x.shape) if same else apply("arith.bitcast", x, dtype=dtype)
    refuse_if_elementwise("a view at another width")
    row = shapes.broadcast(x, x.shape or (1,))
    count, spare = divmod(row.shape[-1] * x.dtype.itemsize, dtype.itemsize)
    if spare:
        fail(f"cannot view {x!r} as {dtype}: a row's bytes are not a multiple of {dtype.itemsize}")
    shape = tile_shape((*row.shape[:-1], count))
    return Tile(build(tw.Repack, row.ir_value, builder().type_of(dtype, shape)).tile, dtype, shape)


def stored_dtype(dtype: DType) -> DType:
    """A bool takes a byte in memory."""
    return uint8 if dtype.kind == "bool" else dtype


def index_operand(value: object, what: str) -> Tile | int:
    """An integer scalar."""
    given = operand(value)
    if isinstance(given, float) or (isinstance(given, Tile) and (given.shape or given.dtype.is_float)):
        fail(f"{what} must be an integer scalar, not {given!r}")
    return given if isinstance(given, Tile) else int(given)


def index_dtype(*values: Tile | int) -> DType:
    """int32 if it holds all of the values, else int64."""

    def is_narrow(value: Tile | int) -> bool:
        return (integer_range(value.dtype)[-1] if isinstance(value, Tile) else abs(value)) in integer_range(int32)

    for value in values:
        if not isinstance(value, Tile) and value not in integer_range(int64):
            fail(f"{value} does not fit in int64")
    return int32 if all(map(is_narrow, values)) else int64


def indices(values: tuple[object, ...], what: str) -> list[ir.Value]:
    """Integer scalars as values of one type."""
    checked = [index_operand(value, what) for value in values]
    dtype = index_dtype(*checked)
    return [coerce(value, dtype).ir_value for value in checked]


def unpack_int4(packed: Tile, signed: bool = False) -> tuple[Tile, Tile]:
    """The low and the high four bits of each byte: uint8 from 0 to 15, or if `signed`, int8 from -8 to 7."""
    x = as_tile(packed)
    if x.dtype not in (int8, uint8):
        fail(f"unpack_int4 takes int8 or uint8, not {x!r}", help="get at the bytes with `.view(tw.uint8)`")
    x = view(x, int8 if signed else uint8)
    return (x << 4) >> 4 if signed else x & 15, x >> 4


def pack_int4(low: Operand, high: Operand) -> Tile:
    """uint8 whose halves are the low four bits of the integers `low` and `high`."""
    first, second = as_tile(low), as_tile(high)
    if first.dtype.is_float or second.dtype.is_float:
        fail("pack_int4 takes integers", help="round, and then convert with `.to(tw.int8)`")
    return (convert(first, uint8) & 15) | (convert(second, uint8) << 4)
