from mlir import ir

from tilewright.dialect import ops as tw
from tilewright.dialect.declare import Stage
from tilewright.dialect.locations import error_at
from tilewright.pipelines.analysis.buffers import RingEnds, buffer_effects, declarations, rings_of, slot_of
from tilewright.pipelines.analysis.footprint import shared_bytes
from tilewright.pipelines.analysis.hazards.finder import find_hazards
from tilewright.pipelines.analysis.hazards.in_flight import Hazard, InFlight
from tilewright.pipelines.analysis.hazards.messages import hazard_error
from tilewright.pipelines.analysis.legality import check_legality
from tilewright.pipelines.analysis.overlapped_rings import check_overlapped_rings
from tilewright.pipelines.analysis.overlaps import check_overlaps
from tilewright.pipelines.analysis.ownership import check_ownership
from tilewright.pipelines.analysis.turns import check_turns_agree
from tilewright.pipelines.ir.kernel import Kernel
from tilewright.pipelines.passes.registry import kernel_pass


@kernel_pass(on=Stage.PLACED)
def verify_async(kernel: Kernel) -> None:
    """Refuses a placed kernel unless it can prove that its on-chip memory is used safely. It changes nothing.

    Regions and slots must be taken and given back once on every path, live buffers must not overlap, and every wait,
    fence and barrier must be there. The ends of a ring must take equally many slots. Where branches or skips decide
    that, it is left to the simulator, as is the order of different roles' accesses to global memory.
    """
    with kernel.unchanging():
        _verify(kernel)


def _verify(kernel: Kernel) -> None:
    if (size := shared_bytes(kernel)) > kernel.target.shared_bytes:
        message = f"this kernel takes {size} bytes of shared memory; {kernel.target} has {kernel.target.shared_bytes}"
        raise error_at(kernel.function, message)
    check_legality(kernel)
    check_ownership(kernel)
    rings = rings_of(kernel)
    for ends in rings.values():
        if ends.producing or ends.consuming:
            # This raises unless one role produces.
            ends.role(kernel, producer=True)
            for steps in (consumers := ends.consumers(kernel)).values():
                check_turns_agree(ends, steps)
            if len(consumers) > 1:
                _check_shared_slots(kernel, ends)
    check_overlapped_rings(kernel, rings)
    check_overlaps(kernel)
    find_hazards(kernel, _refuse, hoists=False)


def _check_shared_slots(kernel: Kernel, ends: RingEnds) -> None:
    """Nothing orders one consumer with another."""
    if ends.ring.paired or ends.holds_tmem or kernel.target.compute_warps_copy:
        message = "a ring that feeds several roles cannot be paired, hold tensor memory, or be on a target without TMA"
        raise error_at(ends.ring, message)
    for op in kernel.walk():
        for buffer in (buffer for buffer, effect in buffer_effects(op) if effect.writes):
            is_being_filled = (slot := slot_of(buffer)) is not None and isinstance(slot.owner, tw.Acquire)
            if not is_being_filled and any(each in ends.buffers for each in declarations(buffer)):
                raise error_at(op, "several roles take this slot at once, so they may only read it")


def _refuse(op: ir.OpView, hazards: list[Hazard], state: InFlight) -> list[ir.OpView]:
    raise hazard_error(op, hazards)
