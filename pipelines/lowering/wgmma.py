"""Lowers Hopper's warpgroup MMAs."""

from mlir import ir
from mlir.dialects import llvm, nvvm

from tilewright.core.targets import WARPGROUP_WARPS
from tilewright.dialect import ops as tw
from tilewright.dialect.types import element_of, is_tile, itemsize_of, layout_of, memory_of, shape_of
from tilewright.pipelines.analysis.products import column_unit, instruction_columns
from tilewright.pipelines.integer import Condition, truth
from tilewright.pipelines.layouts import MMA_DEPTH_BYTES, WGMMA_ROWS, warpgroup_grid
from tilewright.pipelines.lowering.context import Lowering, lowers
from tilewright.pipelines.lowering.descriptors import Operand
from tilewright.pipelines.lowering.registers import (
    assembly,
    elements,
    joined,
    members,
    operand_list,
    struct_of,
    to_words,
)
from tilewright.pipelines.rewrite import constant_of

_TYPES = {"f16": "f16", "bf16": "bf16", "f32": "tf32", "f8E4M3FN": "e4m3", "f8E5M2": "e5m2", "i8": "s8"}
_FRAGMENT_WORDS = 4


@lowers(tw.Wgmma)
def _wgmma(lowering: Lowering, op: tw.Wgmma) -> ir.Value:
    layout, depth, step = layout_of(op.tile), shape_of(op.a)[1], MMA_DEPTH_BYTES // itemsize_of(op.a)
    down, across = warpgroup_grid(shape_of(op.tile)[0], lowering.role.warps)
    group, columns = lowering.warp // WARPGROUP_WARPS, layout.reach(1) // across
    width = instruction_columns(
        lowering.target, columns, column_unit(op.b, memory_of(op.b).layout.dense), lowering.role.warps
    )
    b = Operand(lowering, op.b, 0, group // down * columns if across > 1 else 0)
    a = None if is_tile(op.a) else Operand(lowering, op.a, 1, group % down * WGMMA_ROWS)
    # The empty assembly pins each register above the fence. LLVM would otherwise be free to compute it below.
    words = [] if a else _pinned(to_words(elements(lowering.get(op.a))))
    overwrites, acc = constant_of(op.acc) == 0, elements(lowering.get(op.acc))
    if not (overwrites or isinstance(op.acc.owner, ir.Block | tw.Wgmma)):
        acc = _pinned(acc)
    accumulates = not overwrites if op.accumulate is None else op.accumulate
    held = width // 2
    fragments = [acc[start : start + held] for start in range(0, len(acc), held)]

    nvvm.WgmmaFenceAlignedOp()
    for k in range(0, depth, step):
        for position, fragment in enumerate(fragments):
            repeat, part = divmod(position, columns // width)
            first_word = (repeat * (depth // step) + k // step) * _FRAGMENT_WORDS
            left = (
                a.descriptor(repeat * down * WGMMA_ROWS, k) if a else words[first_word : first_word + _FRAGMENT_WORDS]
            )
            shape, right = (width, step), b.descriptor(part * width, k)
            transposed = (bool(a and a.transposed), b.transposed)
            fragments[position] = _instruction(op, fragment, left, right, shape, transposed, k > 0 or accumulates)
    nvvm.WgmmaGroupSyncAlignedOp()
    return joined([register for fragment in fragments for register in fragment])


def _pinned(registers: list[ir.Value], text: str = "") -> list[ir.Value]:
    return assembly(text, [register.type for register in registers], tied=registers)


def _instruction(
    op: tw.Wgmma,
    acc: list[ir.Value],
    left: ir.Value | list[ir.Value],
    right: ir.Value,
    shape: tuple[int, int],
    transposed: tuple[bool, bool],
    accumulates: Condition,
) -> list[ir.Value]:
    types = [register.type for register in acc]
    d, a, b = "s32" if str(types[0]) == "i32" else "f32", _TYPES[str(element_of(op.a))], _TYPES[str(element_of(op.b))]
    if isinstance(left, list) or not isinstance(accumulates, bool):
        # The nvvm op has no form for a left operand in registers, nor for a choice at run time.
        lefts = left if isinstance(left, list) else [left]
        flags = [] if d == "s32" else [1, 1]
        if itemsize_of(op.b) == 2:
            flags += map(int, transposed[isinstance(left, list) :])
        first = len(acc) + len(lefts)
        left_text = operand_list(len(acc), len(lefts)) if isinstance(left, list) else f"${len(acc)}"
        operands = ", ".join(map(str, [operand_list(0, len(acc)), left_text, f"${first}", f"${first + 1}", *flags]))
        text = f"wgmma.mma_async.sync.aligned.m{WGMMA_ROWS}n{shape[0]}k{shape[1]}.{d}.{a}.{b} {operands};"
        return assembly(text, types, [*lefts, right, truth(accumulates)], tied=() if accumulates is False else acc)
    struct = llvm.PoisonOp(struct_of(types)).result
    for position, register in enumerate(acc if accumulates else ()):
        struct = llvm.InsertValueOp(struct, register, [position]).result
    product = nvvm.WgmmaMmaAsyncOp(
        struct.type,
        struct,
        left,
        right,
        ir.Attribute.parse(f"#nvvm.shape<m = {WGMMA_ROWS}, n = {shape[0]}, k = {shape[1]}>"),
        *(ir.Attribute.parse(f"#nvvm.wgmma_type<{name}>") for name in (a, b, d)),
        nvvm.WGMMAScaleOut.one if accumulates else nvvm.WGMMAScaleOut.zero,
        nvvm.WGMMAScaleIn.one,
        nvvm.WGMMAScaleIn.one,
        nvvm.MMALayout.col if transposed[0] else nvvm.MMALayout.row,
        nvvm.MMALayout.row if transposed[1] else nvvm.MMALayout.col,
    )
    return members(product.result, types)


@lowers(tw.WgmmaWait)
def _wait(lowering: Lowering, op: tw.WgmmaWait) -> ir.Value | None:
    if op.acc is None:
        nvvm.WgmmaWaitGroupSyncOp(op.pending)
        return None
    # The wait takes and returns the accumulator, so that LLVM cannot move a read of it above.
    return joined(_pinned(elements(lowering.get(op.acc)), f"wgmma.wait_group.sync.aligned {op.pending};"))
