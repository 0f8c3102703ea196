"""Integer arithmetic. Opcodes that also take floats hand those on to `floating`."""

from collections.abc import Callable

import numpy as np

from tilewright.simulator.instruction import Instruction, Step, decodes
from tilewright.simulator.isa.elementwise import FLOATS, INTEGERS, elementwise, lanes
from tilewright.simulator.isa.floating import float_arithmetic
from tilewright.simulator.machine import Block, Unit
from tilewright.simulator.operands import TYPES, Array
from tilewright.simulator.threads import Threads


def _divide(a: Array, b: Array) -> Array:
    # Division by zero is unspecified; all ones is what the hardware's sequence gives.
    return np.where(b == 0, ~b, (a - np.fmod(a, b)) // b)


_OPERATIONS: dict[str, Callable[..., Array]] = {
    "add": np.add,
    "sub": np.subtract,
    "min": np.minimum,
    "max": np.maximum,
    "div": _divide,
    "rem": lambda a, b: np.where(b == 0, ~b, np.fmod(a, b)),
    "abs": np.abs,
    "neg": np.negative,
}


def _saturate(wide: Array) -> Array:
    return np.asarray(np.clip(wide, -(2**31), 2**31 - 1))


@decodes(*_OPERATIONS)
def arithmetic(instruction: Instruction) -> Step:
    if any(modifier in FLOATS for modifier in instruction.modifiers):
        return float_arithmetic(instruction)
    if "cc" in instruction.modifiers:
        return with_carry(instruction)
    type = instruction.take_type((*INTEGERS, "u16x2", "s16x2"))
    operation = _OPERATIONS[instruction.name]
    if instruction.name in ("abs", "neg"):
        return elementwise(instruction, operation, type, type)
    if type == "s32" and instruction.take("sat"):
        return elementwise(instruction, lambda a, b: _saturate(operation(a.astype(np.int64), b)), type, type, type)
    relu, lane = instruction.take("relu"), TYPES[type.removesuffix("x2")]

    def by_lanes(a: Array, b: Array) -> Array:
        result = operation(lanes(a, lane), lanes(b, lane))
        return lanes(np.maximum(result, 0) if relu else result, TYPES[type])

    return elementwise(instruction, by_lanes if relu or type.endswith("x2") else operation, type, type, type)


def _high_product(a: Array, b: Array) -> Array:
    bits = 8 * a.itemsize
    wide = object if bits == 64 else f"{a.dtype.kind}8"
    return np.asarray(a.astype(wide) * b.astype(wide) >> bits).astype(a.dtype)


@decodes("mul", "mad")
def multiply(instruction: Instruction) -> Step:
    if any(modifier in FLOATS for modifier in instruction.modifiers):
        return float_arithmetic(instruction)
    if "cc" in instruction.modifiers:
        return with_carry(instruction)
    part = instruction.need("lo", "hi", "wide")
    type = result = instruction.take_type(INTEGERS[:4] if part == "wide" else INTEGERS)
    if part == "wide":
        result = f"{type[0]}{2 * int(type[1:])}"
    products: dict[str, Callable[..., Array]] = {
        "lo": np.multiply,
        "hi": _high_product,
        "wide": lambda a, b: np.multiply(a, b, dtype=TYPES[result]),
    }
    product = products[part]
    if instruction.name == "mul":
        return elementwise(instruction, product, result, type, type)
    return elementwise(instruction, lambda a, b, c: product(a, b) + c, result, type, type, result)


@decodes("mul24", "mad24")
def multiply_24_bits(instruction: Instruction) -> Step:
    shift, type = 16 * (instruction.need("lo", "hi") == "hi"), instruction.take_type(("u32", "s32"))

    def product(a: Array, b: Array, c: Array | int = 0) -> Array:
        return np.asarray(((a << 8 >> 8).astype(np.int64) * (b << 8 >> 8) >> shift) + c)

    return elementwise(instruction, product, type, *[type] * (2 if instruction.name == "mul24" else 3))


@decodes("sad")
def sum_of_absolute_difference(instruction: Instruction) -> Step:
    type = instruction.take_type(INTEGERS)
    return elementwise(instruction, lambda a, b, c: c + np.maximum(a, b) - np.minimum(a, b), type, type, type, type)


@decodes("dp4a", "dp2a")
def dot_product(instruction: Instruction) -> Step:
    count = 4 if instruction.name == "dp4a" else 2
    first = 2 if count == 2 and instruction.need("lo", "hi") == "hi" else 0
    a_kind, b_kind = (TYPES[instruction.take_type(("u32", "s32"))].kind for _ in range(2))

    def dot(a: Array, b: Array, c: Array) -> Array:
        left = lanes(a, f"{a_kind}{4 // count}").reshape(-1, count).astype(np.int64)
        return np.asarray(c + (left * lanes(b, f"{b_kind}1").reshape(-1, 4)[:, first : first + count]).sum(1))

    return elementwise(instruction, dot, "u32", "u32", "u32", "u32")


class CarryFlags(Unit):
    def __init__(self, block: Block) -> None:
        super().__init__(block)
        self.flags = np.zeros(block.size, np.uint8)


@decodes("addc", "subc", "madc")
def with_carry(instruction: Instruction) -> Step:
    name, sets_carry = instruction.name, instruction.take("cc")
    high = name.startswith("mad") and instruction.need("lo", "hi") == "hi"
    type = instruction.take_type(INTEGERS[2:])
    bits, raw = int(type[1:]), f"u{type[1:]}"
    write, a, b = instruction.write(0, raw), instruction.read(1, type), instruction.read(2, type)
    addend = instruction.read(3, raw) if name.startswith("mad") else None

    def step(threads: Threads) -> None:
        flags = threads.block.unit(CarryFlags).flags
        left, right = a(threads), b(threads)
        if addend:
            left, right = _high_product(left, right) if high else left * right, addend(threads)
        carry = flags[threads.select].astype(object) if name.endswith("c") else 0
        left, right = left.astype(TYPES[raw]).astype(object), right.astype(TYPES[raw]).astype(object) + carry
        total = left - right if name.startswith("sub") else left + right
        write(threads, (total % 2**bits).astype(TYPES[raw]))
        if sets_carry:
            flags[threads.select] = total >> bits != 0

    return step
