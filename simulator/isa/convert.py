"""`cvt`: conversions among integers, floats and packed pairs."""

from collections.abc import Callable

import numpy as np

from tilewright.simulator.floats import FORMATS, ROUNDINGS, clamped, to_odd
from tilewright.simulator.instruction import Instruction, Step, decodes
from tilewright.simulator.isa.elementwise import INTEGERS, elementwise, lanes
from tilewright.simulator.operands import TYPES, Array, Unsupported

_INTEGERS = ("u8", "s8", *INTEGERS)
_FLOATS = tuple(type for type in TYPES if type.removesuffix("x2") in FORMATS)
_TO_INTEGRAL = ("rni", "rzi", "rmi", "rpi")


@decodes("cvt")
def convert(instruction: Instruction) -> Step:
    result, source = instruction.take_type(_INTEGERS + _FLOATS), instruction.take_type(_INTEGERS + _FLOATS)
    if result in _INTEGERS and source in _INTEGERS:
        function = _saturating(result, source) if instruction.take("sat") else lambda a: a.astype(TYPES[result])
        return elementwise(instruction, function, result, source)
    flushes = bool(instruction.take("ftz"))
    if (result, source) == ("f32", "bf16") and not flushes and not instruction.modifiers:
        return elementwise(instruction, lambda a: a.astype(np.uint32) << 16, "b32", source)  # even a NaN keeps its bits
    decode = _integer_value if source in _INTEGERS else _float_value(source, flushes)
    if result in _INTEGERS:
        encode = _to_integer(instruction, result, source)
    else:
        encode = _to_float(instruction, result, flushes)
    if result.endswith("x2") and not source.endswith("x2"):  # the first operand goes to the upper half
        return elementwise(instruction, lambda a, b: encode(decode(np.array([b, a]).T.ravel())), result, source, source)
    if result.endswith("x2") != source.endswith("x2"):
        raise Unsupported("a pair converts only to a pair")
    return elementwise(instruction, lambda a: encode(decode(a)), result, source)


def _saturating(result: str, source: str) -> Callable[[Array], Array]:
    to, of = np.iinfo(TYPES[result]), np.iinfo(TYPES[source])
    return lambda a: np.clip(a, max(to.min, of.min), min(to.max, of.max)).astype(TYPES[result])


def _integer_value(a: Array) -> Array:
    """An f64, with the error of a 64-bit integer kept beside it as a second row."""
    if a.itemsize < 8:
        return a.astype(np.float64)
    high, low = (a >> 32).astype(np.float64) * 2.0**32, (a & 0xFFFFFFFF).astype(np.float64)
    nearest = high + low
    return np.array([nearest, low - (nearest - high)])


def _float_value(source: str, flushes: bool) -> Callable[[Array], Array]:
    format = FORMATS[source.removesuffix("x2")]

    def decode(a: Array) -> Array:
        a = np.array([a & 15, a >> 4]).T.ravel() if source == "e2m1x2" else lanes(a, format.carrier)
        return format.flush(a) if flushes and source == "f32" else format.decode(a)

    return decode


def _to_integer(instruction: Instruction, result: str, source: str) -> Callable[[Array], Array]:
    instruction.ignore("sat")  # these always saturate
    round, dtype = ROUNDINGS[instruction.need(*_TO_INTEGRAL)[:2]], TYPES[result]
    limits = np.iinfo(dtype)
    top_bit = np.array(1 << limits.bits - 1).astype(dtype)
    nan = top_bit if source == "f64" or limits.bits == 64 else dtype.type(0)

    def encode(values: Array) -> Array:
        values = round(values.astype(np.float64))
        inside = np.maximum(values, float(limits.min)).astype(dtype)
        return np.where(np.isnan(values), nan, np.where(values >= float(limits.max), dtype.type(limits.max), inside))

    return encode


def _to_float(instruction: Instruction, result: str, flushes: bool) -> Callable[[Array], Array]:
    integral, rounding = instruction.take(*_TO_INTEGRAL), instruction.take(*ROUNDINGS) or "rn"
    finite, saturates, relu = bool(instruction.take("satfinite")), instruction.take("sat"), instruction.take("relu")
    format = FORMATS[result.removesuffix("x2")]

    def encode(values: Array) -> Array:
        if values.ndim == 2:
            values = _directed(values[0], values[1], rounding) if result == "f64" else to_odd(values[0], values[1])
        if integral:
            values = ROUNDINGS[integral[:2]](values)
        values = clamped(values, bool(saturates), bool(relu))
        if result == "ue8m0x2":  # it has neither a sign nor a zero
            values = np.maximum(np.abs(values), 2.0**-127)
        bits = format.encode(values, rounding, finite)
        if result == "e2m1x2":
            return np.asarray(bits[0::2] | bits[1::2] << 4)
        return (format.flush(bits) if flushes and result == "f32" else bits).view(TYPES[result])

    return encode


def _directed(nearest: Array, error: Array, rounding: str) -> Array:
    toward = nearest if rounding == "rn" else {"rz": 0.0, "rm": -np.inf, "rp": np.inf}[rounding]
    return np.where(error * (toward - nearest) > 0, np.nextafter(nearest, toward), nearest)


@decodes("cvt.pack")
def pack_integers(instruction: Instruction) -> Step:
    instruction.need("sat")
    part = instruction.need("u16", "s16", "u8", "s8", "u4", "s4", "u2", "s2")
    instruction.ignore("s32", "b32")
    bits = int(part[1:])
    low = -(1 << bits - 1) if part[0] == "s" else 0

    def pack(a: Array, b: Array, rest: Array | int = 0) -> Array:
        upper, lower = (np.clip(x, low, low + (1 << bits) - 1) & (1 << bits) - 1 for x in (a, b))
        return np.asarray((rest << bits | upper) << bits | lower)

    return elementwise(instruction, pack, "s32", *["s32"] * (2 if bits == 16 else 3))
