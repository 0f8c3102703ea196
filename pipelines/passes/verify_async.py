import itertools

from mlir import ir

from tilewright.dialect import ops as tw
from tilewright.dialect.locations import error_at, note_at
from tilewright.dialect.types import memory_of
from tilewright.pipelines.analysis.accesses import Place, place_of
from tilewright.pipelines.analysis.buffers import rings_of
from tilewright.pipelines.analysis.hazard_messages import hazard_error
from tilewright.pipelines.analysis.hazards import Hazards
from tilewright.pipelines.analysis.in_flight import Need, State
from tilewright.pipelines.analysis.legality import check_legality
from tilewright.pipelines.analysis.liveness import Liveness
from tilewright.pipelines.analysis.ownership import check_ownership
from tilewright.pipelines.kernel import Kernel
from tilewright.pipelines.shared_memory import control_bytes, shared_bytes, turns_of


def verify_async(kernel: Kernel) -> None:
    """Refuses a placed kernel unless it can prove that its on-chip memory is used safely. It changes nothing.

    Regions and slots must be taken and given back once on every path, live buffers must not overlap, and every wait,
    fence and barrier must be there. Whether the two ends of a ring take the same number of turns, and the order of
    different roles' accesses to global memory, are left to the simulator.
    """
    if (size := shared_bytes(kernel)) > kernel.target.shared_bytes:
        message = f"this kernel takes {size} bytes of shared memory; {kernel.target} has {kernel.target.shared_bytes}"
        raise error_at(kernel.function, message)
    check_legality(kernel)
    check_ownership(kernel)
    for ends in rings_of(kernel).values():
        if ends.producing or ends.consuming:
            ends.role(kernel, producer=True)
            ends.role(kernel, producer=False)
    _check_overlaps(kernel)
    Hazards(kernel, _refuse, hoists=False).find()


def _refuse(op: ir.OpView, needs: list[Need], state: State) -> list[ir.OpView]:
    raise hazard_error(op, needs)


def _check_overlaps(kernel: Kernel) -> None:
    liveness = Liveness(kernel)
    placed = [(op, place, liveness[op]) for op in kernel.walk((tw.Alloc, tw.Carve)) for place in _copies(op)]
    for op in kernel.walk((tw.NewRing, tw.NewRegion)):
        placed.append((op, Place("shared", None, op.offset, op.offset + control_bytes(op)), liveness.always))
    for (one, place, lifetime), (other, other_place, other_lifetime) in itertools.combinations(placed, 2):
        if lifetime.overlaps(other_lifetime) and place.overlaps(other_place) and not _take_turns(one, other):
            memory = "TMem" if place.space == "tmem" else "shared memory"
            raise error_at(
                other,
                f"this overlaps something that is live in {memory} at the same time",
                note_at(one, "that is here"),
            )


def _copies(op: tw.Alloc | tw.Carve) -> list[Place]:
    if isinstance(op, tw.Carve) or op.ring is None:
        return [place_of(op, all_stages=True)]
    starts = (op.offset + stage * op.stride for stage in range(op.ring.owner.stages))
    return [Place("shared", None, start, start + memory_of(op.buffer).layout.size) for start in starts]


def _take_turns(one: ir.OpView, other: ir.OpView) -> bool:
    """Whether two buffers overlap only within a slot of their ring, and no turn fills both."""
    if not (isinstance(one, tw.Alloc) and isinstance(other, tw.Alloc)) or one.ring is None or one == other:
        return False
    first, second = place_of(one), place_of(other)
    in_one_slot = (
        one.stride == other.stride and max(first.stop, second.stop) - min(first.start, second.start) <= one.stride
    )
    return one.ring == other.ring and in_one_slot and not turns_of(one) & turns_of(other)
