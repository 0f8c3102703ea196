"""Conversions to and from fp8 in integer arithmetic, for targets without them. They give the hardware's bits."""

from mlir import ir
from mlir.dialects import arith

from tilewright.dialect.types import int_type
from tilewright.pipelines.ir.integer import Int, choose, equal, less, minimum, value_of
from tilewright.pipelines.ir.rewrite import constant
from tilewright.pipelines.lowering.registers import bitcast

# The bits of the mantissa, the exponent's bias, and the largest finite byte.
_FORMATS = {"f8E4M3FN": (3, 7, 0x7E), "f8E5M2": (2, 15, 0x7B)}
_NAN = 0x7F


def widened(byte: ir.Value, kind: ir.Type) -> ir.Value:
    """As f16, which e5m2 is the upper half of."""
    bits, half = Int(arith.extui(int_type(), byte)), ir.F16Type.get()
    if str(kind) == "f8E5M2":
        return bitcast(arith.trunci(int_type(16), value_of(bits * 256)), half)
    moved = choose(equal(bits & _NAN, _NAN), 0x7FFF, (bits & _NAN) * 128 + (bits & 0x80) * 256)
    return arith.mulf(bitcast(arith.trunci(int_type(16), value_of(moved)), half), constant(256, half))


def narrowed(value: ir.Value, kind: ir.Type) -> ir.Value:
    """From f32, to the nearest even, and saturating."""
    (mantissa, bias, largest), bits = _FORMATS[str(kind)], Int(bitcast(value, int_type()))
    size, dropped = bits & 0x7FFFFFFF, 23 - mantissa
    half_up = minimum(size, 0x7F000000) + ((1 << dropped - 1) - 1) + ((Int(value_of(size)) >> dropped) & 1)
    normal = minimum((Int(value_of(half_up)) >> dropped) - ((127 - bias) << mantissa), largest)
    # Adding a number whose last place is the least subnormal lets the adder round.
    unit = constant(2.0 ** (1 - bias + dropped), value.type)
    aligned = arith.addf(bitcast(value_of(size), value.type), unit)
    subnormal = Int(bitcast(aligned, int_type())) & 0xFF
    byte = choose(less(size, (128 - bias) << 23), subnormal, normal) + ((bits >> 24) & 0x80)
    return arith.trunci(int_type(8), value_of(choose(less(0x7F800000, size), _NAN, byte)))
