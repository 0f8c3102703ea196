"""Rings whose two copies of a TMem buffer share columns, which is safe if the consumer reads those first."""

from typing import NamedTuple

from mlir import ir

from tilewright.dialect import ops as tw
from tilewright.dialect.locations import error_at, note_at
from tilewright.dialect.types import layout_of, memory_of
from tilewright.pipelines.analysis.buffers import RingEnds
from tilewright.pipelines.ir.kernel import Kernel
from tilewright.pipelines.ir.rewrite import block_of, constant_of, precedes, users


class Drain(NamedTuple):
    """The loads from one slot: those that may reach shared columns, and the others."""

    wait: tw.Wait
    ends: list[tw.Load]
    middle: list[tw.Load]


def drains_of(ends: RingEnds, overlap: int) -> list[Drain] | None:
    """None unless the ring has one TMem matrix, each end holds one slot at a time, and the consumer only loads."""
    if len(ends.buffers) != 1 or not ends.holds_tmem or ends.skipping:
        return None
    cells = memory_of(ends.buffers[0].buffer).cells
    if len(cells.shape) != 2 or cells.shape[0] > cells.lanes or 2 * overlap > cells.columns:
        return None
    if not _alternate(ends.producing) or not _alternate(ends.consuming):
        return None

    def is_in_middle(load: tw.Load) -> bool:
        start, shared = constant_of(load.offsets[1]), overlap * cells.packing
        return start is not None and shared <= start <= cells.shape[1] - shared - layout_of(load.tile).reach(1)

    drains = []
    for wait in ends.consuming[::2]:
        loads = [op for stage in users(wait.slot) if isinstance(stage, tw.StageOf) for op in users(stage.view)]
        if not all(isinstance(op, tw.Load) for op in loads):
            return None
        middle = list(filter(is_in_middle, loads))
        drains.append(Drain(wait, [op for op in loads if op not in middle], middle))
    return drains


def _alternate(steps: list[ir.OpView]) -> bool:
    """Whether each slot is handed over in the block that took it, before the next is taken."""
    takes, gives = steps[::2], steps[1::2]
    pairs = zip(takes, gives, strict=False)
    are_paired = (isinstance(take, tw.Take) and take.slot == give.slot for take, give in pairs)
    return len(takes) == len(gives) and all(are_paired) and [*map(block_of, takes)] == [*map(block_of, gives)]


def check_overlapped_rings(kernel: Kernel, rings: dict[ir.Value, RingEnds]) -> None:
    releases = kernel.walk(tw.ReleaseOverlap)
    for ends in (ends for ends in rings.values() if ends.ring.overlap):
        drains = drains_of(ends, ends.ring.overlap)
        if drains is None:
            message = "a ring with an overlap must hold one TMem matrix of at least twice as many columns"
            raise error_at(ends.ring, f"{message}, which its consumer only loads, from one slot at a time")
        for drain, release in zip(drains, ends.consuming[1::2], strict=True):
            own = [op for op in releases if (op.ring, op.slot) == (drain.wait.ring, drain.wait.slot)]
            if len(own) != 1 or block_of(own[0]) != block_of(release) or not precedes(own[0], release):
                raise error_at(drain.wait, "this slot needs one tw.release_overlap, before its release and beside it")
            for load in (load for load in drain.ends if not precedes(load, own[0])):
                message = "this load may reach columns that the next slot's producer already has"
                raise error_at(load, message, note_at(own[0], "they are released here"))
            releases.remove(own[0])
    for op in releases:
        raise error_at(op, "tw.release_overlap needs a slot from a tw.wait on a ring with an overlap")
