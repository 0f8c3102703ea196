"""Floating-point arithmetic. Approximate instructions give the correctly rounded result."""

import math
import operator
from collections.abc import Callable
from fractions import Fraction
from functools import reduce

import numpy as np

from tilewright.simulator.floats import FORMATS, clamped, fma_estimate, fma_f64, odd_sum, round_exactly
from tilewright.simulator.instruction import Instruction, Step, decodes
from tilewright.simulator.isa.elementwise import FLOATS, elementwise, lanes
from tilewright.simulator.operands import TYPES, Array, Unsupported, unsigned

Operation = Callable[..., Array]


def minimum(a: Array, b: Array) -> Array:
    """Prefers a number to a NaN, and -0 to +0."""
    return np.where(a == b, np.where(np.signbit(a), a, b), np.where((a < b) | (b != b), a, b))


def maximum(a: Array, b: Array) -> Array:
    return np.where(a == b, np.where(np.signbit(a), b, a), np.where((a > b) | (b != b), a, b))


# Those that NumPy rounds to nearest in the operands' own type.
_NATIVE: dict[str, Operation] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "rcp": np.reciprocal,
    "sqrt": np.sqrt,
}
_FUNCTIONS: dict[str, Operation] = {
    "rsqrt": lambda a: 1 / np.sqrt(a),
    "ex2": np.exp2,
    "lg2": np.log2,
    "sin": np.sin,
    "cos": np.cos,
    "tanh": np.tanh,
}
_EXACT: dict[str, Callable[..., Fraction]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
    "rcp": lambda a: 1 / a,
    "sqrt": lambda a: Fraction(math.isqrt(int(a * 4**1200)), 2**1200),
    "fma": lambda a, b, c: a * b + c,
}


def _in_f64(name: str, rounding: str) -> Operation:
    """The operation on narrower floats held in f64, precise enough that one more rounding gives the right answer."""
    sums: dict[str, Operation] = {
        "add": lambda a, b: odd_sum(a, b, rounding),
        "sub": lambda a, b: odd_sum(a, -b, rounding),
        "fma": lambda a, b, c: odd_sum(a * b, c, rounding),
    }
    return (_NATIVE | _FUNCTIONS | sums)[name]


def _on_f64(name: str, rounding: str) -> Operation:
    estimate = (_NATIVE | _FUNCTIONS).get(name, fma_estimate)
    if rounding == "rn" or name not in _EXACT:
        return fma_f64 if name == "fma" else estimate
    if rounding == "rm" and name in ("add", "sub", "fma"):  # the mirror image gives an exact zero its sign
        up = _on_f64(name, "rp")
        return lambda first, *rest: -up(-first, *rest[:-1], -rest[-1])
    return lambda *inputs: round_exactly(_EXACT[name], estimate(*inputs), inputs, rounding)


def _extremum(instruction: Instruction) -> Operation:
    pick = minimum if instruction.name == "min" else maximum
    keeps_nan, xor_sign, magnitude = instruction.take("NaN"), instruction.take("xorsign"), instruction.take("abs")

    def choose(*inputs: Array) -> Array:
        result: Array = reduce(pick, map(np.abs, inputs) if magnitude else inputs)
        if xor_sign:
            result = np.where(np.signbit(inputs[0]) ^ np.signbit(inputs[1]), -result, result)
        return np.where(np.isnan(inputs).any(0), np.nan, result) if keeps_nan else result

    return choose


def _fma_f32(a: Array, b: Array, c: Array) -> Array:
    product = np.multiply(a, b, dtype=np.float64)
    total = product + c
    # Rounding twice errs only from a tie between two f32, which has these bits unless it is subnormal.
    if np.count_nonzero((total.view(np.int64) & 0x1FFFFFFF == 0x10000000) | (np.frexp(total)[1] < -125)):
        total = odd_sum(product, c.astype(np.float64), "rn")
    return np.asarray(total.astype(np.float32))


@decodes("fma", "rcp", "sqrt", *_FUNCTIONS)
def float_arithmetic(instruction: Instruction) -> Step:
    name = "fma" if instruction.name == "mad" else instruction.name
    type = instruction.take_type(FLOATS)
    if name in ("abs", "neg"):
        return _change_sign(instruction, type)
    if name not in (*_EXACT, *_FUNCTIONS, "min", "max"):
        raise Unsupported("it does not take floats")
    rounding = instruction.take("rn", "rz", "rm", "rp") or "rn"
    approximate = instruction.take("approx", "full")
    flushes, saturates, relu = instruction.take("ftz"), instruction.take("sat"), instruction.take("relu")
    count = {"add": 2, "sub": 2, "mul": 2, "div": 2, "fma": 3}.get(name, 1)
    format = FORMATS[type.removesuffix("x2")]
    # sm_100 mixes precisions: `add.f32.f16` takes a narrow first operand, and `fma` two.
    narrow = instruction.take("f16", "bf16") if type == "f32" else None
    if name in ("min", "max"):
        operation, count = _extremum(instruction), max(2, len(instruction.operands) - 1)
    elif name == "div" and approximate == "approx":
        operation = lambda a, b: a * np.where(np.abs(b) > 2.0**126, 0 * np.sign(b), 1 / b)  # noqa: E731
    elif type == "f64":
        operation = _on_f64(name, rounding)
    elif type == "f32" and rounding == "rn" and name in _EXACT and not (flushes or saturates or narrow):
        return elementwise(instruction, _NATIVE.get(name, _fma_f32), type, *[type] * count)
    else:
        operation = _in_f64(name, rounding)
    types = [narrow or type] * (count - 1) + [type]
    formats = [FORMATS[each.removesuffix("x2")] for each in types]

    def compute(*operands: Array) -> Array:
        inputs = [f.decode(lanes(x, f.carrier)).astype(np.float64) for f, x in zip(formats, operands, strict=True)]
        result = operation(*(map(format.flush, inputs) if flushes else inputs))
        result = clamped(result, bool(saturates), bool(relu))
        bits = format.encode(result, "rn" if type == "f64" else rounding)
        return (format.encode(format.flush(format.decode(bits))) if flushes else bits).view(TYPES[type])

    return elementwise(instruction, compute, type, *types)


def _change_sign(instruction: Instruction, type: str) -> Step:
    format, flushes = FORMATS[type.removesuffix("x2")], instruction.take("ftz")
    raw = unsigned(format.carrier)
    sign = raw.type(1 << 8 * raw.itemsize - 1)

    def change(a: Array) -> Array:
        a = lanes(a, format.carrier)
        bits = (format.encode(format.flush(format.decode(a))) if flushes else a).view(raw)
        return np.asarray(bits & ~sign if instruction.name == "abs" else bits ^ sign).view(TYPES[type])

    return elementwise(instruction, change, type, type)


@decodes("copysign")
def copy_sign(instruction: Instruction) -> Step:
    type = instruction.take_type(("f32", "f64"))
    return elementwise(instruction, lambda sign, value: np.copysign(value, sign), type, type, type)


@decodes("testp")
def classify(instruction: Instruction) -> Step:
    type = instruction.take_type(("f32", "f64"))
    tiny = 2.0 ** FORMATS[type].min_exponent
    tests: dict[str, Operation] = {
        "finite": np.isfinite,
        "infinite": np.isinf,
        "number": lambda a: ~np.isnan(a),
        "notanumber": np.isnan,
        "normal": lambda a: np.isfinite(a) & ((np.abs(a) >= tiny) | (a == 0)),
        "subnormal": lambda a: (np.abs(a) < tiny) & (a != 0),
    }
    return elementwise(instruction, tests[instruction.need(*tests)], "pred", type)
