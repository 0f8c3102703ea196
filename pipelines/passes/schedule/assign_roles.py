import itertools
from collections.abc import Iterable

from mlir import ir
from mlir.dialects import scf

from tilewright.core.targets import WARPGROUP_WARPS
from tilewright.dialect import ops as tw
from tilewright.dialect.attributes import INTS
from tilewright.dialect.declare import Agent, Stage, present
from tilewright.dialect.interfaces import Asynchronous, Completion
from tilewright.dialect.locations import renamed
from tilewright.dialect.types import shared_type, token_type
from tilewright.pipelines.analysis.budget import trades_registers
from tilewright.pipelines.analysis.buffers import RingEnds, declarations, is_handed_over_by_mmas, is_mma_work, rings_of
from tilewright.pipelines.analysis.flow import dependencies, has_effect
from tilewright.pipelines.analysis.phases import phases_of
from tilewright.pipelines.analysis.views import GlobalAccesses, is_global_access
from tilewright.pipelines.hardware.units import copy_method_of
from tilewright.pipelines.ir.kernel import Kernel
from tilewright.pipelines.ir.pruning import prune
from tilewright.pipelines.ir.rewrite import after, at_start, before, clone_all, origin, terminator, users
from tilewright.pipelines.passes.registry import kernel_pass
from tilewright.pipelines.passes.tile.simplify import simplify

_HELPERS = ("load", "mma", "epilogue_load")


@kernel_pass(on=Stage.TILE)
def assign_roles(kernel: Kernel) -> None:
    """Gives asynchronous loads, and MMAs that can run ahead, to warps of their own.

    Each role is a copy of the kernel that keeps its own ops, and the loops and arithmetic that those need. An
    atomic that several roles need is made by the one that runs furthest ahead, which passes its value on through rings.
    """
    rings = rings_of(kernel)
    has_async_loads = any(Agent.TMA_LOAD in ends.agents for ends in rings.values())
    if has_async_loads and not kernel.target.compute_warps_copy and not kernel.roles:
        _split_into_roles(kernel, rings)
    simplify(kernel)


def _split_into_roles(kernel: Kernel, rings: dict[ir.Value, RingEnds]) -> None:
    owners = {op: _owner(op, rings) for op in filter(has_effect, kernel.walk())}
    if not any(declarations(mma.acc)[0].ring for mma in kernel.walk(tw.Mma)):
        # `detach-mmas` has left the MMAs with the compute warps.
        owners = {op: "compute" if name == "mma" else name for op, name in owners.items()}
    messages = _route_messages(kernel, owners)
    waiters = _roles_that_wait(kernel, owners)
    *statements, end = [op for op in kernel.body if not _declares_ring(op)]
    has_joint_mmas = any(op.paired for op in kernel.walk(tw.Mma))
    for name, warps in _warps_of_roles(kernel, owners).items():
        with before(end, kernel.function):
            block = _new_role(name, warps, leader=name == "mma" and has_joint_mmas)
        with before(terminator(block)):
            copies = clone_all(statements, {})
        kept = [copy for op, copy in copies.items() if owners.get(op) == name or name in waiters.get(op, ())]
        for op, mailboxes in messages.items():
            kept += (
                _send(copies[op], mailboxes.values()) if name == owners[op] else _receive(copies[op], mailboxes[name])
            )
        prune(block, kept)
    for op in reversed(statements):
        op.erase()
    if trades_registers(kernel):
        kernel.decide("block_warps", kernel.warps + WARPGROUP_WARPS)


def _route_messages(kernel: Kernel, owners: dict[ir.OpView, str]) -> dict[ir.OpView, dict[str, tw.Alloc]]:
    """Gives the foremost helper each atomic that helpers depend on. For each, the other roles get a ring's buffer."""
    needed, _ = dependencies(op for op, name in owners.items() if name != "compute")
    names = dict.fromkeys(name for name in (*_HELPERS, "compute") if name in owners.values() or name == "compute")
    sender, *receivers = names
    messages = {}
    for op in [op for op in owners if op in needed and isinstance(op, tw.Update | tw.NextTile)]:
        owners[op] = sender
        with at_start(kernel.body, op), renamed(op.location, "passed between roles"):
            rings = {name: tw.NewRing(2, token_type("ring")).ring for name in receivers}
            messages[op] = {name: tw.Alloc(shared_type((1,), op.result.type), ring) for name, ring in rings.items()}
    return messages


def _send(op: ir.OpView, mailboxes: Iterable[tw.Alloc]) -> list[ir.OpView]:
    steps = []
    with after(op):
        for mailbox in mailboxes:
            slot = tw.Acquire(mailbox.ring, token_type("slot")).slot
            stage = tw.StageOf(mailbox.buffer, slot, mailbox.buffer.type).view
            steps += [tw.StoreElements(stage, op.result, origin(stage)), tw.Commit(mailbox.ring, slot)]
    return steps


def _receive(op: ir.OpView, mailbox: tw.Alloc) -> list[ir.OpView]:
    with before(op):
        slot = tw.Wait(mailbox.ring, token_type("slot")).slot
        stage = tw.StageOf(mailbox.buffer, slot, mailbox.buffer.type).view
        op.result.replace_all_uses_with(tw.LoadElements(stage, origin(stage), op.result.type).value)
        return [tw.Release(mailbox.ring, slot)]


def _roles_that_wait(kernel: Kernel, owners: dict[ir.OpView, str]) -> dict[ir.OpView, set[str]]:
    """A helper waits for the grid only before a phase in which it touches what the kernel writes."""
    waits = {op.phase: op for op in kernel.walk(tw.GridWait)}
    found: dict[ir.OpView, set[str]] = {op: set() for op in waits.values()}
    tensors, phases = GlobalAccesses(kernel), phases_of(kernel)
    for name in _HELPERS if waits else ():
        needed, _ = dependencies(op for op, owner in owners.items() if owner == name)
        for op in filter(is_global_access, needed):
            if phases[op] and not tensors.is_constant(op):
                found[waits[phases[op]]].add(name)
    return found


def _warps_of_roles(kernel: Kernel, owners: dict[ir.OpView, str]) -> dict[str, tuple[int, int]]:
    """The first warp of each role, and how many it has. A helper has as many as its copies need."""
    counts = {"compute": kernel.warps} | {name: 1 for name in _HELPERS if name in owners.values()}
    for op, name in owners.items():
        if _fills_a_slot(op):
            counts[name] = max(counts[name], copy_method_of(kernel.target, op).issuing_warps)
    firsts = itertools.accumulate(counts.values(), initial=0)
    return dict(zip(counts, zip(firsts, counts.values(), strict=False), strict=True))


def _fills_a_slot(op: ir.OpView) -> bool:
    work = Asynchronous.of(op)
    return work is not None and work.completion is Completion.SLOT


def _declares_ring(op: ir.OpView) -> bool:
    return isinstance(op, tw.NewRing) or (isinstance(op, tw.Alloc) and op.ring is not None)


def _owner(op: ir.OpView, rings: dict[ir.Value, RingEnds]) -> str:
    """The role that keeps an op."""
    if is_mma_work(op):
        return "mma"
    if isinstance(op, tw.Wait | tw.Release):
        is_for_threads = any(isinstance(user, tw.Release) and not user.after_mma for user in users(op.slot))
        return "mma" if is_handed_over_by_mmas(rings[op.ring].ring, tw.Release) and not is_for_threads else "compute"
    if isinstance(op, tw.Acquire | tw.Commit):
        return _producer_of(rings[op.ring], rings)
    if _fills_a_slot(op):
        return _producer_of(rings[present(declarations(op.buffer)[0].ring)], rings)
    return "compute"


def _producer_of(ends: RingEnds, rings: dict[ir.Value, RingEnds]) -> str:
    if Agent.TMA_LOAD not in ends.agents:
        return "mma" if is_handed_over_by_mmas(ends.ring, tw.Commit) or ends.only_paces_mmas else "compute"
    # The epilogue's loads must not hold up those of an MMA warp, which runs a tile ahead.
    feeds_mmas = any({Agent.MMA, Agent.TMA_LOAD} <= other.agents for other in rings.values())
    return "epilogue_load" if feeds_mmas and Agent.MMA not in ends.agents else "load"


def _new_role(name: str, warps: tuple[int, int], leader: bool) -> ir.Block:
    attributes = {"no_inline": ir.UnitAttr.get(), "tw.role": ir.StringAttr.get(name), "tw.warps": INTS.encode(warps)}
    attributes |= {"tw.leader": ir.UnitAttr.get()} if leader else {}
    block = ir.Operation.create("scf.execute_region", attributes=attributes, regions=1).regions[0].blocks.append()
    with ir.InsertionPoint(block):
        scf.YieldOp([])
    return block
