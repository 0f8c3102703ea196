from mlir import ir

from tilewright.core.schedule import MOST_CHOSEN_STAGES
from tilewright.core.targets import WARPGROUP_WARPS
from tilewright.dialect import ops as tw
from tilewright.dialect.declare import Stage
from tilewright.dialect.locations import name_of, renamed
from tilewright.dialect.types import token_type
from tilewright.pipelines.analysis.budget import Frugality, trades_registers
from tilewright.pipelines.analysis.flow import is_loop, serial_loops
from tilewright.pipelines.analysis.load_groups import EarlyLoad, LoadGroup, find_early_loads, group_loads
from tilewright.pipelines.analysis.views import view_of
from tilewright.pipelines.hardware.protocol import GlobalRead
from tilewright.pipelines.hardware.units import has_register_mmas, wants_pingpong
from tilewright.pipelines.ir.kernel import Kernel
from tilewright.pipelines.ir.rewrite import after, ancestors, before, load_whole, users
from tilewright.pipelines.passes.registry import kernel_pass

# Without tensor cores, a block needs about this much in flight, or the second if it has an SM to itself.
_STREAMING_BYTES, _LONE_STREAMING_BYTES = 48 * 1024, 128 * 1024
# On Blackwell the epilogue's loads have a ring of their own, which is worth it only for whole tiles.
_EPILOGUE_BYTES = range(4 * 1024, 16 * 1024 + 1)


@kernel_pass(on=Stage.TILE)
def pipeline_loads(kernel: Kernel) -> None:
    """Turns loads into TMA copies through rings of shared buffers, so that they can run ahead of their use.

    This applies to a kernel with operands for the tensor cores, or with loads in an inner loop. Its other loads,
    such as an epilogue's, take turns in the same slots, and so need no memory of their own. Beside Hopper's MMAs,
    gathers run ahead too.
    """
    if Frugality.of(kernel) >= Frugality.NO_PIPELINE or kernel.cluster > 1:
        return
    loads, reasons = find_early_loads(kernel)
    if kernel.warps + WARPGROUP_WARPS > kernel.target.block_warps:
        reasons |= {load.op: "no warp is left to issue it" for load in loads}
        loads = []
    # These loads are worth a ring. The others only use one that is there.
    driving = [load for load in loads if load.filling or serial_loops(load.op)]
    if not driving and kernel.options.stages:
        driving = loads
    matters_everywhere = bool(driving) or bool(kernel.walk(tw.Product))
    for read, reason in reasons.items():
        if matters_everywhere or serial_loops(read):
            _say_why_not(kernel, read, reason)
    if not driving:
        return

    others = [load for load in loads if load not in driving]
    # MMAs that accumulate in TMem get a warp of their own, which makes them a separate consumer.
    for_mma_warp = _plan([load for load in driving if load.feeds_tmem_mma], optional=[])
    # Under ping-pong, an epilogue that waited for a slot would hold up the other role's MMAs.
    optional = [] if wants_pingpong(kernel) else others
    for_compute = _plan([load for load in driving if not load.feeds_tmem_mma], optional)
    routed = [load for group in (*for_mma_warp, *for_compute) for load in group.loads]
    for load in others:
        if load not in routed:
            _say_why_not(kernel, load.op, "it runs once for each tile, and no ring has a slot that suits it")

    top = kernel.body.operations[0]
    for groups in (*_by_ring(for_mma_warp), *_by_ring(for_compute)):
        with before(top, groups[0].leader):
            ring = _new_ring(kernel, groups)
        for group in groups:
            _route(kernel, group, ring, top)
    for load in routed:
        _erase_original(load)


def _say_why_not(kernel: Kernel, read: GlobalRead, reason: str) -> None:
    missed = "this gather is not asynchronous" if isinstance(read, tw.Gather) else "this load does not use TMA"
    missed = "this read is not asynchronous" if kernel.target.compute_warps_copy else missed
    kernel.remark(read, f"{missed}: {reason}")


def _plan(driving: list[EarlyLoad], optional: list[EarlyLoad]) -> list[LoadGroup]:
    """Groups one consumer's loads, with those optional ones that fit the slots that the others need anyway."""
    slot_bytes = max((group.size for group in group_loads(driving, None) if not group.held), default=None)
    sizes = range(slot_bytes + 1) if slot_bytes else _EPILOGUE_BYTES
    fitting = [load for load in optional if load.size in sizes]
    return group_loads(driving + fitting, sizes[-1])


def _by_ring(groups: list[LoadGroup]) -> list[list[LoadGroup]]:
    """Groups that follow one another share a ring. A held one would block it, so it gets its own."""
    passing = [group for group in groups if not group.held]
    held = [[group] for group in groups if group.held]
    return [passing, *held] if passing else held


def _new_ring(kernel: Kernel, groups: list[LoadGroup]) -> ir.Value:
    recurs = any(is_loop(op) for group in groups for op in ancestors(group.leader))
    if groups[0].held or not recurs:
        stages = 2 if recurs else min(len(groups), 2)
    elif kernel.options.stages:
        # The author's number has no `least`, so placement may not lower it.
        return tw.NewRing(kernel.options.stages, token_type("ring")).ring
    elif any(group.has_operands for group in groups) or has_register_mmas(kernel):
        stages = MOST_CHOSEN_STAGES if any(group.repeats for group in groups) else min(2 * len(groups), 4)
    else:
        slot_bytes = max(group.size for group in groups)
        wanted, most = (
            (_LONE_STREAMING_BYTES, MOST_CHOSEN_STAGES) if trades_registers(kernel) else (_STREAMING_BYTES, 4)
        )
        stages = min(max(wanted // slot_bytes, 2), most)
    return tw.NewRing(stages, token_type("ring"), least=1).ring


def _route(kernel: Kernel, group: LoadGroup, ring: ir.Value, top: ir.OpView) -> None:
    """Adds the producer's ops and the consumer's to the same block. `assign-roles` tells them apart."""
    leader, statements = group.leader, group.statements
    # The loads that fill one operand share its buffer.
    holders = {load: load.filling.memory if load.filling else load.op.tile for load in group.loads}
    buffers = {}
    for load in (load for load in group.loads if holders[load] not in buffers):
        name = name_of(load.op.location) or f"tile of {view_of(kernel, load.op.memory).argument.name}"
        with before(top), renamed(load.op.location, name):
            buffers[holders[load]] = tw.Alloc(load.buffer_type, ring).buffer

    # Only at the last of the loads are the offsets of all known.
    last_position = max(group.first, *(load.position for load in group.loads))
    with before(statements[last_position], leader):
        slot = tw.Acquire(ring, token_type("slot")).slot
        stages = {}
        for load, holder in holders.items():
            with load.op.location:
                if holder not in stages:
                    stages[holder] = tw.StageOf(buffers[holder], slot, load.buffer_type).view
                load.method.start_load(kernel, load.op, stages[holder], load.corner)
        tw.Commit(ring, slot)

    with before(statements[group.first], leader):
        slot = tw.Wait(ring, token_type("slot")).slot
        stages = {holder: tw.StageOf(buffer, slot, buffer.type).view for holder, buffer in buffers.items()}
    for load, holder in holders.items():
        if load.filling:
            for reader in (user for user in users(holder) if not isinstance(user, tw.Store)):
                reader.operation.replace_uses_of_with(holder, stages[holder])
        else:
            with before(load.op):
                holder.replace_all_uses_with(load_whole(stages[holder], holder.type))
    with after(statements[group.last], leader):
        tw.Release(ring, slot)


def _erase_original(load: EarlyLoad) -> None:
    if load.filling:
        buffer = load.filling.memory
        load.filling.erase()
        # What is left to use the tile is a gather's transposition.
        for op in (*([] if users(buffer) else [buffer.owner]), *users(load.op.tile)):
            op.erase()
    load.op.erase()
