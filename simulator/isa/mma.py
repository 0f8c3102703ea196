"""`mma.sync`: one warp multiplies matrices that it holds in registers."""

import re

from tilewright.simulator.instruction import Instruction, Step, decodes
from tilewright.simulator.isa.matrices import ELEMENT_BYTES, accumulator, bits_of, from_fragment, to_fragment
from tilewright.simulator.operands import Unsupported
from tilewright.simulator.threads import Threads


def take_shape(instruction: Instruction) -> tuple[int, int, int]:
    for modifier in instruction.modifiers:
        if found := re.fullmatch(r"m(\d+)n(\d+)k(\d+)", modifier):
            instruction.take(modifier)
            return int(found[1]), int(found[2]), int(found[3])
    raise Unsupported("it has no shape")


@decodes("mma")
def multiply(instruction: Instruction) -> Step:
    instruction.convene()
    (m, n, k), saturate = take_shape(instruction), bool(instruction.take("satfinite"))
    instruction.need("row")
    instruction.need("col")
    types = d_type, a_type, b_type, c_type = [instruction.take_type(ELEMENT_BYTES) for _ in range(4)]
    word = 8 if d_type == "f64" else 4
    for position, (type, elements) in enumerate(zip(types, (m * n, m * k, n * k, m * n), strict=True)):
        if n != 8 or m not in (8, 16) or instruction.length(position) * 32 * word != elements * ELEMENT_BYTES[type]:
            raise Unsupported("its registers do not match its shape")
    write = instruction.write_vector(0, f"b{8 * word}")
    a, b, c = (instruction.read_vector(position, f"b{8 * word}") for position in (1, 2, 3))

    def step(threads: Threads) -> None:
        threads.require_whole(32)
        product = from_fragment(a(threads), a_type, m) @ from_fragment(b(threads), b_type, 8).swapaxes(1, 2)
        write(threads, to_fragment(bits_of(product + accumulator(c(threads), c_type, m), d_type, saturate)))

    return step
