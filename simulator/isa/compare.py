"""Comparisons and selection."""

from collections.abc import Callable

import numpy as np

from tilewright.simulator.floats import FORMATS
from tilewright.simulator.instruction import Instruction, Step, decodes
from tilewright.simulator.isa.elementwise import BITS, FLOATS, INTEGERS, elementwise, lanes
from tilewright.simulator.operands import TYPES, Array, Vector
from tilewright.simulator.threads import Threads

_TYPES = (*BITS, *INTEGERS, *FLOATS)
_RELATIONS: dict[str, Callable[[Array, Array], Array]] = {
    "eq": np.equal,
    "ne": np.not_equal,
    **dict.fromkeys(("lt", "lo"), np.less),
    **dict.fromkeys(("le", "ls"), np.less_equal),
    **dict.fromkeys(("gt", "hi"), np.greater),
    **dict.fromkeys(("ge", "hs"), np.greater_equal),
}
_FLOAT_RELATIONS: dict[str, Callable[[Array, Array], Array]] = {
    **_RELATIONS,
    "ne": lambda a, b: (a < b) | (a > b),
    "equ": lambda a, b: ~((a < b) | (a > b)),
    "neu": np.not_equal,
    "ltu": lambda a, b: ~(a >= b),
    "leu": lambda a, b: ~(a > b),
    "gtu": lambda a, b: ~(a <= b),
    "geu": lambda a, b: ~(a < b),
    "num": lambda a, b: (a == a) & (b == b),
    "nan": lambda a, b: (a != a) | (b != b),
}


def _comparison(instruction: Instruction, type: str) -> Callable[[Array, Array], Array]:
    if type not in FLOATS:
        return _RELATIONS[instruction.need(*_RELATIONS)]
    relation, flushes = _FLOAT_RELATIONS[instruction.need(*_FLOAT_RELATIONS)], instruction.take("ftz")
    format = FORMATS[type.removesuffix("x2")]

    def value(x: Array) -> Array:
        x = format.decode(lanes(x, format.carrier))
        return format.flush(x) if flushes else x

    return lambda a, b: relation(value(a), value(b))


def _combination(instruction: Instruction) -> Callable[[Threads, Array], Array]:
    name = instruction.take("and", "or", "xor")
    if not name:
        return lambda threads, truth: truth
    combine, read = getattr(np, f"logical_{name}"), instruction.read(3, "pred")
    return lambda threads, truth: combine(truth, read(threads))


@decodes("setp")
def set_predicate(instruction: Instruction) -> Step:
    type = instruction.take_type(_TYPES)
    compare = _comparison(instruction, type)
    if len(instruction.operands) == 3 and not isinstance(instruction.operands[0], Vector):
        return elementwise(instruction, compare, "pred", type, type)
    combine, count = _combination(instruction), instruction.length(0)
    write, a, b = instruction.write_vector(0, "pred"), instruction.read(1, type), instruction.read(2, type)

    def step(threads: Threads) -> None:
        truth = compare(a(threads), b(threads))
        both = truth.reshape(-1, 2).T if type.endswith("x2") else np.array([truth, ~truth])
        write(threads, combine(threads, both)[:count])

    return step


@decodes("set")
def set_value(instruction: Instruction) -> Step:
    result, type = instruction.take_type(_TYPES), instruction.take_type(_TYPES)
    compare, combine = _comparison(instruction, type), _combination(instruction)
    write, a, b = instruction.write(0, result), instruction.read(1, type), instruction.read(2, type)
    count = 2 if type.endswith("x2") else 1
    if result in FLOATS:
        true = FORMATS[result.removesuffix("x2")].encode(np.ones(1, np.float32))
    else:
        true = ~np.zeros(1, f"u{TYPES[result].itemsize // count}")

    def step(threads: Threads) -> None:
        truth = combine(threads, compare(a(threads), b(threads)).reshape(-1, count).T)
        write(threads, lanes(truth.T * true, TYPES[result])[:, 0])

    return step


def _choose(a: Array, b: Array, first: Array) -> Array:
    return np.where(first, a, b)


@decodes("selp")
def select(instruction: Instruction) -> Step:
    type = instruction.take_type(_TYPES)
    return elementwise(instruction, _choose, type, type, type, "pred")


@decodes("slct")
def select_by_sign(instruction: Instruction) -> Step:
    type, test = instruction.take_type(_TYPES), instruction.take_type(("s32", "f32"))
    flush = FORMATS["f32"].flush if instruction.take("ftz") else np.asarray
    return elementwise(instruction, lambda a, b, c: _choose(a, b, flush(c) >= 0), type, type, type, test)
