"""Lowers warp roles to branches on the warp's number, and shares the registers out among them."""

import contextlib

from mlir import ir
from mlir.dialects import nvvm, scf

from tilewright.core.targets import REGISTER_UNIT, WARPGROUP_WARPS, Feature
from tilewright.dialect import ops as tw
from tilewright.dialect.types import layout_of
from tilewright.dialect.verify import walk
from tilewright.pipelines.analysis.legality import is_solo
from tilewright.pipelines.hardware.units import accumulates_in_registers, units_of
from tilewright.pipelines.ir.integer import all_of, equal, less, truth, within
from tilewright.pipelines.ir.kernel import Kernel, Role
from tilewright.pipelines.ir.rewrite import only_if
from tilewright.pipelines.lowering.barriers import sync_warp
from tilewright.pipelines.lowering.context import Lowering, lowers
from tilewright.pipelines.lowering.cooperation import leave_workspace
from tilewright.pipelines.lowering.rings import drain_rings

# Tiles of this many registers a thread leave the compute warps few to spare.
_CROWDING_REGISTERS = 192


def is_helper(role: Role) -> bool:
    """Whether a role needs few registers, because it holds no tiles but the row numbers of its gathers."""
    return is_solo(role) or any(isinstance(op, tw.AsyncGather) for op in walk(role.block))


def most_registers(kernel: Kernel) -> int:
    """What a compute thread has if its tiles crowd it."""
    if shares := _shares(kernel, is_crowded=True):
        return shares[0]
    warps = max(kernel.whole.warps, kernel.warps * kernel.compute_roles)
    return kernel.target.registers_for(warps * (kernel.options.occupancy or 1))


def register_shares(kernel: Kernel) -> tuple[int, int] | None:
    """The registers of a compute thread and of a helper, if the helpers fill a warpgroup that can give some away."""
    return _shares(kernel, crowding(kernel) >= _CROWDING_REGISTERS)


def crowding(kernel: Kernel) -> int:
    """The most registers that a thread's tiles take in a planned loop, or that one accumulator takes."""
    accumulators = (op.acc for op in kernel.walk(tw.Product) if accumulates_in_registers(op))
    return max([kernel.decision("tile_registers", 1), *(layout_of(tile).register_count for tile in accumulators)])


def _shares(kernel: Kernel, is_crowded: bool) -> tuple[int, int] | None:
    if not kernel.target.has(Feature.REGISTER_REALLOCATION):
        return None
    workers = [role for role in kernel.roles if not is_helper(role)]
    warps = sum(role.warps for role in workers)
    in_front = all(role.warps % WARPGROUP_WARPS == 0 and role.first_warp + role.warps <= warps for role in workers)
    groups = warps // WARPGROUP_WARPS
    if groups < 2 or not in_front or kernel.whole.warps != warps + WARPGROUP_WARPS:
        return None
    pool = kernel.target.registers_for(kernel.whole.warps) * (groups + 1)
    helper = _helper_registers(kernel, groups, is_crowded)
    return (pool - helper) // groups // REGISTER_UNIT * REGISTER_UNIT, helper


def _helper_registers(kernel: Kernel, compute_groups: int, is_crowded: bool) -> int:
    """Helpers may spill a little with the fewest registers, so they get those only where a tile needs the rest."""
    if kernel.walk(tw.AsyncGather):
        return 40 if is_crowded else 56
    if kernel.interleaves:
        # The MMA warp keeps the rings of two tiles.
        return 72
    if compute_groups > 2:
        return 32
    return 24 if is_crowded else 40


@lowers(scf.ExecuteRegionOp)
def _roles(lowering: Lowering, op: scf.ExecuteRegionOp) -> None:
    if op != lowering.roles[0].block.owner:
        return
    if shares := register_shares(lowering.kernel):
        helpers = [role for role in lowering.roles if is_helper(role)]
        workers = [role for role in lowering.roles if role not in helpers]
        # ptxas honours setmaxnreg only where each share is one arm of a single branch.
        branch = scf.IfOp(truth(less(lowering.block_warp, sum(role.warps for role in workers))), has_else=True)
        arms = (branch.then_block, "increase", workers), (branch.else_block, "decrease", helpers)
        for (block, action, roles), registers in zip(arms, shares, strict=True):
            with ir.InsertionPoint(block):
                nvvm.SetMaxRegisterOp(registers, nvvm.SetMaxRegisterAction[action])
                for role in roles:
                    _enter(lowering, role)
                scf.YieldOp([])
    else:
        for role in lowering.roles:
            _enter(lowering, role)
    lowering.role, lowering.solo = lowering.whole, False
    statements = list(lowering.kernel.body)
    following = statements[statements.index(lowering.roles[-1].block.owner) + 1]
    is_block_barrier = isinstance(following, tw.Barrier) and not (following.cluster or following.warp)
    if following != statements[-1] and not is_block_barrier:
        # A solo role's thread rejoins its warp before whatever follows.
        sync_warp(lowering)


def _enter(lowering: Lowering, role: Role) -> None:
    lowering.role, lowering.solo = role, is_solo(role)
    in_role = within(lowering.block_warp - role.first_warp, role.warps)
    with (
        only_if(all_of(in_role, not role.leader or equal(lowering.rank, 0))),
        only_if(not lowering.solo or lowering.elect()),
        contextlib.ExitStack() as units,
    ):
        for unit in units_of(lowering.target).values():
            units.enter_context(unit.around_role(lowering))
        *body, _ = role.block
        for op in body:
            ir.InsertionPoint.current.insert(op.detach_from_parent())
        lowering.lower(body)
        leave_workspace(lowering)
        drain_rings(lowering)
