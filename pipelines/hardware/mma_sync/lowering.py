"""Lowers `tw.mma_sync` to one instruction for each pair of fragments. `nvvm.mma.sync` does not take fp8."""

import itertools

from mlir import ir

from tilewright.core.targets import Feature
from tilewright.dialect import ops as tw
from tilewright.dialect.types import bits_of, element_of, shape_of
from tilewright.pipelines.hardware.mma_sync import layouts
from tilewright.pipelines.ir.integer import Int, value_of
from tilewright.pipelines.lowering import soft_fp8
from tilewright.pipelines.lowering.context import Lowering, lowers
from tilewright.pipelines.lowering.registers import assembly, elements, joined, operand_list, to_words

_PTX_TYPES = {"f32": "tf32", "i8": "s8", "f8E4M3FN": "e4m3", "f8E5M2": "e5m2"}
_OPERANDS = ", ".join(operand_list(*each) for each in ((0, 4), (4, 4), (8, 2), (0, 4)))


@lowers(tw.MmaSync)
def _mma_sync(lowering: Lowering, op: tw.MmaSync) -> ir.Value:
    grid, sums = layouts.grid_of(op, lowering.role.warps), _fragments(elements(lowering.get(op.acc)), 4)
    names, bits = [_PTX_TYPES.get(name := str(element_of(each)), name) for each in (op.a, op.b)], int(bits_of(op.a))
    is_soft = names[0].startswith("e") and not lowering.target.has(Feature.FP8_CONVERSIONS)
    a, b = (_fragments(_words(lowering, each, is_soft), size * (1 + is_soft)) for each, size in ((op.a, 4), (op.b, 2)))
    names, bits = (["f16", "f16"], 16) if is_soft else (names, bits)
    total, steps = "s32" if names[0] == "s8" else "f32", len(a) // grid.rows
    opcode = f"mma.sync.aligned.m16n8k{256 // bits}.row.col.{total}.{names[0]}.{names[1]}.{total}"
    text = f"{opcode} {_OPERANDS};"
    for step, column, row in itertools.product(range(steps), range(grid.columns), range(grid.rows)):
        at, left, right = row * grid.columns + column, a[row * steps + step], b[step * grid.columns + column]
        # A word of fp8 has become two. Both operands then have K in the same other order.
        halves = [([left[i + j] for j in (0, 2, 1, 3)], right[i // 2 : i // 2 + 2]) for i in (0, 4) if is_soft]
        for own_left, own_right in halves or [(left, right)]:
            sums[at] = assembly(text, [each.type for each in sums[at]], [*own_left, *own_right], tied=sums[at])
    return joined([*itertools.chain(*sums)])


@lowers(tw.ScaledMmaSync)
def _scaled_mma_sync(lowering: Lowering, op: tw.ScaledMmaSync) -> ir.Value:
    grid, sums = layouts.grid_of(op, lowering.role.warps), _fragments(elements(lowering.get(op.acc)), 4)
    a, b = (_fragments(_words(lowering, each, is_soft=False), size) for each, size in ((op.a, 4), (op.b, 2)))
    count, is_fp4 = shape_of(op.a_scale)[1], op.block_scaled.is_fp4
    a_scales, b_scales = (
        [value_of(Int(word)) for run in _fragments(elements(lowering.get(each)), count) for word in to_words(run)]
        for each in (op.a_scale, op.b_scale)
    )
    names = ".".join("e2m1" if is_fp4 else _PTX_TYPES[str(element_of(each))] for each in (op.a, op.b))
    form = "m16n8k64.row.col.kind::mxf4nvf4" if is_fp4 else "m16n8k32.row.col.kind::mxf8f6f4"
    scale = "ue8m0" if op.block_scaled.block == 32 else "ue4m3"
    opcode = f"mma.sync.aligned.{form}.block_scale.scale_vec::{count}X.f32.{names}.f32.{scale}"
    text = f"{opcode} {_OPERANDS}, $10, {{0, 0}}, $11, {{0, 0}};"
    for column, row in itertools.product(range(grid.columns), range(grid.rows)):
        at, inputs = row * grid.columns + column, [*a[row], *b[column], a_scales[row], b_scales[column]]
        sums[at] = assembly(text, [each.type for each in sums[at]], inputs, tied=sums[at])
    return joined([*itertools.chain(*sums)])


def _fragments(registers: list[ir.Value], size: int) -> list[list[ir.Value]]:
    return [registers[at : at + size] for at in range(0, len(registers), size)]


def _words(lowering: Lowering, operand: ir.Value, is_soft: bool) -> list[ir.Value]:
    parts = elements(lowering.get(operand))
    return to_words([soft_fp8.widened(part, element_of(operand)) for part in parts] if is_soft else parts)
