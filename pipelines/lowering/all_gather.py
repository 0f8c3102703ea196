"""Lowers `tw.all_gather`: each block sends its elements to the mailbox of every block.

The mailbox has two boxes, used in turn. A block fills one again only after it has heard from every other in between,
and each of those spoke only once all its threads had finished with that box.
"""

import math
from collections.abc import Iterator

from mlir import ir
from mlir.dialects import llvm, nvvm

from tilewright.core.targets import Feature
from tilewright.dialect import ops as tw
from tilewright.dialect.declare import present
from tilewright.dialect.layouts.registers import steps
from tilewright.dialect.locations import error_at
from tilewright.dialect.types import element_of, int_type, layout_of, shape_of
from tilewright.pipelines.analysis.flow import is_loop
from tilewright.pipelines.analysis.footprint import MBARRIER_BYTES, control_bytes, mailbox_of
from tilewright.pipelines.ir.integer import Condition, Index, all_of, equal, less, minimum, value_of
from tilewright.pipelines.ir.rewrite import after, ancestors, before, emit, only_if, statement_in
from tilewright.pipelines.lowering.barriers import PATIENCE
from tilewright.pipelines.lowering.context import Lowering, Variable, lowers, storage_type
from tilewright.pipelines.lowering.mailboxes import address_in, send
from tilewright.pipelines.lowering.registers import bitcast, elements, joined


class _Mailbox:
    """Two mbarriers, and then two boxes. `count` counts the gathers so far."""

    def __init__(self, lowering: Lowering, first: tw.AllGather) -> None:
        kernel, (owner,) = lowering.kernel, mailbox_of(lowering.kernel)
        self.offset, self.box_bytes = present(owner.offset), control_bytes(owner) // 2 - MBARRIER_BYTES
        with after(lowering.shared(0).owner, first):
            self.count = Variable(lowering)
            with only_if(equal(lowering.block_thread, 0)):
                for box in range(2):
                    nvvm.MBarrierInitOp(lowering.shared(self.offset + box * MBARRIER_BYTES), value_of(1))
                nvvm.FenceMbarrierInitOp()
            arrival = nvvm.ClusterArriveRelaxedOp(aligned=True)
        # Every block's mbarriers must exist before anything is sent. The wait comes as late as other barriers allow.
        is_alone = not any(barrier.cluster for barrier in kernel.walk(tw.Barrier))
        with before(statement_in(kernel.body, first), first) if is_alone else after(arrival, first):
            nvvm.ClusterWaitOp(aligned=True)


def _positions(lowering: Lowering, tile: ir.Value) -> Iterator[tuple[Index, Condition]]:
    """For each register, the row-major position of its element, or of one nearby, and whether it is not padding."""
    layout, shape = layout_of(tile), shape_of(tile)
    thread, reached = lowering.coordinates(layout, len(shape)), layout.farthest_start(len(shape))
    for step in steps(layout.registers, len(shape)).tolist():
        position: Index = 0
        real: Condition = True
        for first, most, along, size in zip(thread, reached, step, shape, strict=True):
            at = first + along
            if most + along >= size:
                at, real = minimum(at, size - 1), all_of(real, less(at, size))
            position = position * size + at
        yield position, real


def _send(lowering: Lowering, tile: ir.Value, start: Index, cell: int, barrier: Index) -> None:
    for part, (position, real) in zip(elements(lowering.get(tile)), _positions(lowering, tile), strict=True):
        if real is False:
            continue
        bits = bitcast(part, int_type(part.type.width))
        word = bits if bits.type.width == 8 * cell else emit("arith.extui", [bits], int_type(8 * cell))
        with only_if(real):
            for rank in range(lowering.cluster):
                send([word], address_in(lowering, rank, start + position * cell), address_in(lowering, rank, barrier))


def _receive(lowering: Lowering, tile: ir.Value, start: Index, cell: int) -> ir.Value:
    element, parts = storage_type(element_of(tile)), []
    for position, _ in _positions(lowering, tile):
        word = llvm.LoadOp(int_type(8 * cell), lowering.shared(start + position * cell), alignment=cell).result
        bits = word if element.width == 8 * cell else emit("arith.trunci", [word], int_type(element.width))
        parts.append(bitcast(bits, element))
    return joined(parts)


@lowers(tw.AllGather)
def _all_gather(lowering: Lowering, op: tw.AllGather) -> list[ir.Value]:
    lowering.require(Feature.CLUSTERS, op)
    if lowering.roles:
        raise error_at(op, "tw.all_gather needs every thread, so it cannot run in a kernel with warp roles")
    first = lowering.kernel.walk(tw.AllGather)[0]
    if op == first:
        lowering.objects[first.tiles[0]] = _Mailbox(lowering, first)
    mailbox = lowering.objects[first.tiles[0]]
    if op != first or any(map(is_loop, ancestors(op))):
        nvvm.Barrier0Op()
    earlier = mailbox.count.get()
    # The low bit of the count chooses the box, and the next is the parity of its barrier's phase.
    mailbox.count.set((earlier + 1) & 3)
    barrier = mailbox.offset + (earlier & 1) * MBARRIER_BYTES
    start = (earlier & 1) * mailbox.box_bytes
    # Wide cells go first, which keeps them aligned.
    count, starts = math.prod(shape_of(op.sources[0])), {}
    for position, cell in sorted(enumerate(op.cell_bytes), key=lambda pair: -pair[1]):
        starts[position] = start + (mailbox.offset + 2 * MBARRIER_BYTES)
        start = start + count * cell
    with only_if(equal(lowering.block_thread, 0)):
        nvvm.MBarrierArriveExpectTxOp(None, lowering.shared(barrier), value_of(op.size))
    for position, (source, cell) in enumerate(zip(op.sources, op.cell_bytes, strict=True)):
        with only_if(lowering.is_first_copy(layout_of(source), across_blocks=False)):
            _send(lowering, source, starts[position], cell, barrier)
    nvvm.MBarrierTryWaitParityOp(lowering.shared(barrier), value_of(earlier // 2), value_of(PATIENCE))
    cells = zip(op.tiles, op.cell_bytes, strict=True)
    return [_receive(lowering, tile, starts[position], cell) for position, (tile, cell) in enumerate(cells)]
