"""Checks that nothing in on-chip memory overlaps something else that is live at the same time."""

from collections.abc import Iterator
from typing import NamedTuple

from mlir import ir

from tilewright.dialect import ops as tw
from tilewright.dialect.declare import present
from tilewright.dialect.locations import error_at, note_at
from tilewright.pipelines.analysis.buffers import copies_of
from tilewright.pipelines.analysis.footprint import acquires_of, control_bytes, controls_of
from tilewright.pipelines.analysis.liveness import Lifetime, Liveness
from tilewright.pipelines.analysis.places import Place, place_of
from tilewright.pipelines.ir.kernel import Kernel


class _Allocation(NamedTuple):
    """One copy of a buffer, or some mbarriers. `acquires` are those that fill a ring's buffer."""

    op: ir.OpView
    place: Place
    lifetime: Lifetime
    acquires: set[ir.OpView] | None = None


def check_overlaps(kernel: Kernel) -> None:
    live: list[_Allocation] = []
    for allocation in sorted(_allocations(kernel), key=lambda allocation: allocation.lifetime.first):
        live = [other for other in live if other.lifetime.overlaps(allocation.lifetime)]
        for other in live:
            if other.place.overlaps(allocation.place) and not _share_a_slot(other, allocation):
                memory = "TMem" if allocation.place.space == "tmem" else "shared memory"
                message = f"this overlaps something that is live in {memory} at the same time"
                raise error_at(allocation.op, message, note_at(other.op, "that is here"))
        live.append(allocation)


def _allocations(kernel: Kernel) -> Iterator[_Allocation]:
    """Buffers that fill the very same bytes of a ring at different times count as one, so that few are compared."""
    liveness = Liveness(kernel)
    acquires_at: dict[tuple[ir.Value, int, Place], set[ir.OpView]] = {}
    for op in kernel.walk((tw.Alloc, tw.Carve)):
        if isinstance(op, tw.Carve) or op.ring is None:
            has_one_slot = op.ring is not None and op.ring.owner.stages == 1
            yield _Allocation(
                op, place_of(op, all_stages=True), liveness[op], acquires_of(op) if has_one_slot else None
            )
            continue
        first, stride, acquires = place_of(op), present(op.stride), acquires_of(op)
        key = (op.ring, stride, first)
        if key in acquires_at and acquires_at[key].isdisjoint(acquires):
            # The allocations of the earlier buffer hold this very set.
            acquires_at[key].update(acquires)
            continue
        acquires_at[key] = acquires
        for copy in range(copies_of(op)):
            place = Place("shared", None, first.start + copy * stride, first.stop + copy * stride)
            yield _Allocation(op, place, liveness[op], acquires)
    for control in controls_of(kernel):
        offset = present(control.offset)
        yield _Allocation(control, Place("shared", None, offset, offset + control_bytes(control)), liveness.always)


def _share_a_slot(one: _Allocation, other: _Allocation) -> bool:
    """Whether two buffers overlap only within a slot of their ring, and no acquire fills both."""
    if one.acquires is None or other.acquires is None or one.op == other.op or one.acquires & other.acquires:
        return False
    if isinstance(one.op, tw.Carve):
        return bool(one.op.ring == other.op.ring)
    first, second, stride = place_of(one.op), place_of(other.op), one.op.stride
    in_one_slot = max(first.stop, second.stop) - min(first.start, second.start) <= stride
    return bool(one.op.ring == other.op.ring and other.op.stride == stride and in_one_slot)
