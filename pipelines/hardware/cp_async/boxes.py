"""Copies of whole tiles with `cp.async`, for targets that have no TMA."""

import functools

from mlir import ir
from mlir.dialects import scf

from tilewright.core.widths import bytes_for, elements_in
from tilewright.dialect import ops as tw
from tilewright.dialect.layouts.shared import CHUNK_BYTES, SharedLayout
from tilewright.dialect.types import element_of, int_type, memory_of
from tilewright.pipelines.analysis.coalescing import coalesced
from tilewright.pipelines.analysis.integers import multiple_of
from tilewright.pipelines.analysis.views import view_of
from tilewright.pipelines.ir.integer import Condition, all_of, choose, index, less, minimum, truth, value_of, within
from tilewright.pipelines.ir.kernel import Kernel
from tilewright.pipelines.ir.rewrite import emit, only_if
from tilewright.pipelines.lowering.context import Lowering, lowers
from tilewright.pipelines.lowering.registers import assembly, runs
from tilewright.pipelines.lowering.shared_access import Pointers
from tilewright.pipelines.lowering.views import window_of


def misalignment(kernel: Kernel, op: tw.MemoryAccess, layout: SharedLayout) -> str | None:
    """Why a box cannot be copied 16 bytes at a time into a buffer of this layout, or None if it can."""
    view, chunk = view_of(kernel, op.memory), elements_in(CHUNK_BYTES, layout.bits)
    if view.dense != layout.dense or len(op.box) != len(layout.shape):
        return f"this view of {view.argument.name} is not dense along the axis that its buffer is"
    if not view.argument.aligned or view.dense in view.bounded:
        return f"the rows of this view of {view.argument.name} may not start at multiples of 16 bytes"
    if multiple_of(op.offsets[layout.dense]) % chunk or op.box[layout.dense] % chunk or layout.width % chunk:
        return "its offset and its width are not both known to be multiples of 16 bytes"
    return None


@lowers(tw.AsyncLoad)
def _async_load(lowering: Lowering, op: tw.AsyncLoad) -> None:
    buffer, window, rank = memory_of(op.buffer).layout, window_of(lowering, op.memory), len(op.box)
    dense, chunk, element = buffer.dense, elements_in(CHUNK_BYTES, buffer.bits), element_of(op.memory)
    layout = coalesced(op.box, dense, chunk, lowering.role.warps)
    thread, reached = lowering.coordinates(layout, rank), layout.farthest_start(rank)
    firsts = [index(offset) + own for offset, own in zip(op.offsets, thread, strict=True)]
    sizes = [window.size(axis) for axis in window.axes]

    def copy_all(is_whole: bool) -> None:
        """Of each chunk, what lies outside the tensor becomes zeros."""
        pointers = Pointers(lowering, op.buffer, [*op.corner] or [0] * rank, thread)

        @functools.cache
        def is_inside(axis: int, step: int) -> Condition:
            return within(firsts[axis] + step, sizes[axis])

        for _, step in runs(layout, rank, dense, chunk):
            left = [size - at for size, at in zip(op.box, step, strict=True)]
            if min(left) <= 0:
                continue
            source = window.pointer([first + at for first, at in zip(firsts, step, strict=True)], element)
            operands = [emit("llvm.ptrtoint", [pointers.at(step)], int_type()), source]
            if not is_whole:
                inside = all_of(window.exists, *(is_inside(axis, at) for axis, at in enumerate(step)))
                count = choose(inside, minimum(sizes[dense] - firsts[dense] - step[dense], chunk), 0)
                operands.append(value_of(bytes_for(count, buffer.bits)))
            with only_if(
                all_of(*(reached[axis] < left[axis] or less(thread[axis], left[axis]) for axis in range(rank)))
            ):
                text = f"cp.async.cg.shared.global.L2::128B [$0], [$1], {CHUNK_BYTES}{'' if is_whole else ', $2'};"
                assembly(text, [], operands)
        scf.YieldOp([])

    ends = zip(map(index, op.offsets), sizes, op.box, strict=True)
    lies_inside = all_of(window.exists, *(all_of(less(-1, at), less(at, size - (box - 1))) for at, size, box in ends))
    with only_if(lowering.is_first_copy(layout, across_blocks=False)):
        branch = scf.IfOp(truth(lies_inside), has_else=True)
        for block, is_whole in ((branch.then_block, True), (branch.else_block, False)):
            with ir.InsertionPoint(block):
                copy_all(is_whole)
