import math

from tilewright.core.errors import Note
from tilewright.core.targets import WARPGROUP_WARPS
from tilewright.dialect import ops as tw
from tilewright.dialect.declare import Stage
from tilewright.dialect.locations import note_at, span_of
from tilewright.dialect.types import memory_of
from tilewright.pipelines.analysis.budget import OverBudget, useful_stages
from tilewright.pipelines.analysis.buffers import buffer_name, buffer_name_and_line, can_lose_a_stage, copies_of
from tilewright.pipelines.analysis.coalescing import power_of_two_above
from tilewright.pipelines.analysis.costs import OTHER_REGISTERS
from tilewright.pipelines.analysis.steady_state import idleness
from tilewright.pipelines.ir.kernel import Kernel
from tilewright.pipelines.lowering.roles import crowding
from tilewright.pipelines.passes.memory.arena import Arena
from tilewright.pipelines.passes.registry import kernel_pass

_MOST_BLOCKS, _SLIGHT_IDLENESS = 3, 0.15
# The plan counts only tiles, and those only in its loops.
_SPARE_REGISTERS = 16


@kernel_pass(on=Stage.ASYNC)
def place_shared(kernel: Kernel) -> None:
    """Gives every shared buffer, ring and mbarrier its offset in one arena. Buffers that never live together overlap.

    If the arena is too large, rings lose stages, as far as their `least` allows. One that an inner loop fills keeps
    those of two iterations, and three at least, for as long as it can. Stages beyond those also go, if an SM then holds
    as many blocks as `occupancy` asks for. Without that option, a lone warpgroup that leaves the units idle asks for
    as many as would keep them busy.
    """
    with kernel.unchanging():
        arena = Arena(kernel)
    wanted, useful = {ring: ring.stages for ring in arena.slot_bytes}, useful_stages(kernel)
    needed = {ring: min(max(count, 3), ring.stages) for ring, count in useful.items() if ring.least}
    limit = _room(kernel, arena, {ring: max(needed.get(ring, 1), ring.least or ring.stages) for ring in wanted})
    while (size := arena.arrange().size) > limit:
        flexible = [ring for ring in arena.slot_bytes if can_lose_a_stage(ring)]
        if not flexible:
            raise _overflow(kernel, arena, size)
        spare = [ring for ring in flexible if ring.stages > needed.get(ring, 0)] or flexible
        deepest = max(spare, key=lambda ring: (ring.stages, ring not in useful, arena.slot_bytes[ring]))
        deepest.stages -= 1
    # The last stage to go may have freed more than was lacking.
    for ring in sorted((ring for ring in wanted if ring in useful), key=lambda ring: ring.stages):
        while ring.stages < wanted[ring] and arena.arrange({ring: ring.stages + 1}).size <= limit:
            ring.stages += 1
    arrangement = arena.arrange()
    for ring, stages in wanted.items():
        if ring.stages < stages:
            kernel.remark(ring, f"to fit in shared memory, this ring steps down from {stages} stages to {ring.stages}")
    for op, offset in arrangement.offsets.items():
        op.offset = offset
    for alloc, stride in arrangement.strides.items():
        alloc.stride = stride


def _room(kernel: Kernel, arena: Arena, fewest_stages: dict[tw.NewRing, int]) -> int:
    asked = kernel.options.occupancy
    for blocks in [asked] if asked else range(_blocks_to_fill_sm(kernel), 1, -1):
        if arena.arrange(fewest_stages).size <= (share := kernel.target.shared_bytes_for(blocks)):
            if not asked:
                kernel.decide("occupancy", blocks)
                kernel.remark(kernel.function, f"rings leave room for {blocks} blocks, since one leaves the units idle")
            return share
    return kernel.target.shared_bytes


def _blocks_to_fill_sm(kernel: Kernel) -> int:
    """As far as each thread keeps the registers that its loops were planned with."""
    is_planned = kernel.decision("tile_registers", 0) > 0
    is_lone = kernel.warps * kernel.compute_roles == WARPGROUP_WARPS and kernel.cluster == 1
    if not is_planned or not is_lone or kernel.options.stages:
        return 1
    wanted = min(math.ceil(idleness(kernel) - _SLIGHT_IDLENESS), _MOST_BLOCKS)
    needed, warps = crowding(kernel) + OTHER_REGISTERS + _SPARE_REGISTERS, kernel.whole.warps
    while wanted > 1 and kernel.target.registers_for(wanted * warps) < needed:
        wanted -= 1
    return wanted


def _size(count: int) -> str:
    return f"{count / 1024:.4g} KiB" if count >= 1024 else f"{count} bytes"


def _overflow(kernel: Kernel, arena: Arena, needed: int) -> OverBudget:
    allocs = sorted(kernel.walk(tw.Alloc), key=lambda alloc: -memory_of(alloc.buffer).layout.size)
    limit = kernel.target.shared_bytes
    message = f"this kernel needs {_size(needed)} of shared memory; {kernel.target} has {_size(limit)}"
    # The notes come first, because looking for advice changes the rings.
    notes = [_note_on(alloc) for alloc in allocs]
    fewer_stages = _fewer_stages(arena, limit)
    advice = fewer_stages or _halving(allocs[0], needed, limit)
    error = OverBudget(message, span_of(allocs[0].location), notes=notes, help=advice)
    error.is_authors_choice = fewer_stages is not None
    return error


def _note_on(alloc: tw.Alloc) -> Note:
    memory, stages = memory_of(alloc.buffer), copies_of(alloc)
    copies = f"{stages} stages of " if stages > 1 else ""
    return note_at(alloc, f"{_size(memory.layout.size * stages)}: {buffer_name_and_line(alloc)}, {copies}{memory}")


def _fewer_stages(arena: Arena, limit: int) -> str | None:
    """Advice on the most stages that fit, if the author has fixed more."""
    fixed = [ring for ring in arena.slot_bytes if ring.least is None]
    most = max((ring.stages for ring in fixed), default=1)
    for stages in reversed(range(1, most)):
        for ring in fixed:
            ring.stages = stages
        if (size := arena.arrange().size) <= limit:
            return f"stages={stages} needs {_size(size)}"
    return None


def _halving(largest: tw.Alloc, needed: int, limit: int) -> str:
    factor = power_of_two_above(-(-needed // limit))
    return f"no schedule fits; make the tiles and buffers {factor} times smaller, starting with {buffer_name(largest)}"
