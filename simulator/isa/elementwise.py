"""Builds the step of an instruction whose result in each thread depends only on that thread's operands."""

from collections.abc import Callable

import numpy as np

from tilewright.simulator.instruction import Instruction, Step
from tilewright.simulator.operands import Array, Unsupported

INTEGERS = ("u16", "s16", "u32", "s32", "u64", "s64")
BITS = ("b16", "b32", "b64")
FLOATS = ("f16", "bf16", "f32", "f64", "f16x2", "bf16x2", "f32x2")


def elementwise(instruction: Instruction, function: Callable[..., Array], result: str, *inputs: str) -> Step:
    if len(instruction.operands) != 1 + len(inputs):
        raise Unsupported(f"it should have {1 + len(inputs)} operands")
    write = instruction.write(0, result)
    reads = [instruction.read(position, type) for position, type in enumerate(inputs, 1)]
    if len(reads) == 1:
        (a,) = reads
        return lambda threads: write(threads, function(a(threads)))
    if len(reads) == 2:
        a, b = reads
        return lambda threads: write(threads, function(a(threads), b(threads)))
    return lambda threads: write(threads, function(*[read(threads) for read in reads]))


def lanes(packed: Array, dtype: np.typing.DTypeLike) -> Array:
    """The elements of packed registers, lowest first, or the reverse."""
    return np.ascontiguousarray(packed).view(dtype)
