"""Accesses to global memory under a predicate. LLVM would give each a branch of its own, so they are inline PTX."""

from collections.abc import Sequence

from mlir import ir

from tilewright.dialect.types import int_type
from tilewright.pipelines.ir.integer import Condition, truth
from tilewright.pipelines.ir.rewrite import constant as constant_value
from tilewright.pipelines.ir.rewrite import emit
from tilewright.pipelines.lowering.registers import assembly, operand_list, word_types


def _widened(words: Sequence[ir.Value]) -> list[ir.Value]:
    """PTX has no 8-bit registers."""
    return [emit("arith.extui", [word], int_type(16)) if word.type.width == 8 else word for word in words]


def _shape(words: Sequence[ir.Value]) -> str:
    return f"{f'.v{len(words)}' * (len(words) > 1)}.b{words[0].type.width}"


def load_words(
    pointer: ir.Value,
    offset: int,
    size: int,
    condition: Condition,
    constant: bool,
    fill: Sequence[ir.Value] = (),
    policy: ir.Value | None = None,
) -> list[ir.Value]:
    """Reads `size` bytes, or gives `fill`. `constant` memory is not written while the kernel runs."""
    fill = fill or [constant_value(0, kind) for kind in word_types(size)]
    count, held = len(fill), _widened(fill)
    hints = [] if policy is None else [policy]
    opcode = f"ld.global{'.nc' * constant}{'.L2::cache_hint' * len(hints)}{_shape(fill)}"
    text = f"@${count + 1} {opcode} {operand_list(0, count)}, [${count}+{offset}]{f', ${count + 2}' * len(hints)};"
    words = assembly(text, [word.type for word in held], [pointer, truth(condition), *hints], tied=held)
    return [emit("arith.trunci", words, int_type(8))] if size == 1 else words


def store_words(pointer: ir.Value, offset: int, words: Sequence[ir.Value], condition: Condition) -> None:
    text = f"@$1 st.global{_shape(words)} [$0+{offset}], {operand_list(2, len(words))};"
    assembly(text, inputs=[pointer, truth(condition), *_widened(words)])


def add_atomically(pointer: ir.Value, offset: int, value: ir.Value, element: str, condition: Condition) -> None:
    kind = {"f16": "noftz.f16", "bf16": "noftz.bf16", "i32": "u32", "i64": "u64"}.get(element, element)
    assembly(f"@$1 red.global.add.{kind} [$0+{offset}], $2;", inputs=[pointer, truth(condition), value])


def add_vector(pointer: ir.Value, offset: int, words: Sequence[ir.Value], element: str, condition: Condition) -> None:
    """Adds f32, f16 or bf16 elements, which lie next to one another. Each is added atomically."""
    vector = f".v{len(words)}" * (len(words) > 1)
    kind = f"{vector}.f32" if element == "f32" else f".noftz{vector}.{element}x2"
    operand = operand_list(2, len(words)) if vector else "$2"
    assembly(f"@$1 red.global.add{kind} [$0+{offset}], {operand};", inputs=[pointer, truth(condition), *words])


def add_by_swapping(address: ir.Value, condition: ir.Value, bits: ir.Value, reading: str, swapping: str) -> ir.Value:
    """Adds a bf16 where the hardware cannot, and gives the old bits. The last two are the accesses' qualifiers."""
    steps = [
        ".reg .b16 one, sum, seen;",
        ".reg .pred lost;",
        "@!$2 bra DONE;",
        "mov.b16 one, 0x3f80;",
        f"ld.{reading}.b16 seen, [$1];",
        "AGAIN: mov.b16 $0, seen;",
        "fma.rn.bf16 sum, $0, one, $3;",
        f"atom.{swapping}.cas.b16 seen, [$1], $0, sum;",
        "setp.ne.b16 lost, seen, $0;",
        "@lost bra AGAIN;",
        "DONE:",
    ]
    operands, zero = [address, condition, bits], constant_value(0, bits.type)
    return assembly("{\n" + "\n".join(steps) + "\n}", [bits.type], operands, tied=[zero])[0]
