"""Checks that each op is one that the target can run, in the role and with the layouts that it has."""

import itertools

from mlir import ir
from mlir.dialects import scf

from tilewright.core.targets import Feature
from tilewright.dialect import ops as tw
from tilewright.dialect.declare import Agent
from tilewright.dialect.interfaces import OneBlock, TileStageOnly, TopLevel
from tilewright.dialect.layouts.registers import extent
from tilewright.dialect.locations import error_at
from tilewright.dialect.types import is_tile, layout_of, shape_of, space_of
from tilewright.dialect.verify import walk
from tilewright.pipelines.analysis.buffers import buffer_effects, declarations
from tilewright.pipelines.analysis.moves import needs_no_exchange
from tilewright.pipelines.hardware.units import tmem_mma_of, unit_of, units_of
from tilewright.pipelines.ir.kernel import Kernel, Role, role_of
from tilewright.pipelines.ir.rewrite import block_of

MOST_THREAD_ELEMENTS = 512
# A block has 16 named barriers: one for all its threads, and one for each role.
_MOST_ROLES = 15


def check_legality(kernel: Kernel) -> None:
    _check_roles(kernel)
    _check_cluster(kernel)
    whole = kernel.whole
    for statement in kernel.body:
        role = role_of(statement) or whole
        for op in (statement, *walk(statement)):
            if op != statement and (isinstance(op, scf.ExecuteRegionOp) or TopLevel.of(op)):
                raise error_at(op, f"{op.operation.name} must stand at the top level of the kernel")
            if isinstance(op, tw.Op) and (problem := _problem(kernel, op, role)):
                raise error_at(op, problem)
    _check_private_buffers(kernel)
    for unit in units_of(kernel.target).values():
        unit.check(kernel)


def _check_roles(kernel: Kernel) -> None:
    statements = list(kernel.body)
    positions = [position for position, op in enumerate(statements) if role_of(op)]
    for op in statements[positions[0] : positions[-1]] if positions else ():
        if not role_of(op):
            raise error_at(op, "nothing may stand between the warp roles")
    roles = sorted(kernel.roles, key=lambda role: role.first_warp)
    for one, other in itertools.pairwise(roles):
        if one.first_warp + one.warps > other.first_warp:
            raise error_at(other.block.owner, f"the roles {one.name} and {other.name} share a warp")
    needed = roles[-1].first_warp + roles[-1].warps if roles else 1
    most_warps = kernel.target.block_warps
    if not needed <= kernel.whole.warps <= most_warps or len(roles) > _MOST_ROLES:
        message = f"a block holds all its roles, in {most_warps} warps and {_MOST_ROLES} roles at most"
        raise error_at(kernel.function, message)


def _check_cluster(kernel: Kernel) -> None:
    paired = any(op.paired for op in kernel.walk((tw.NewRing, tw.Mma)))
    sizes = {op.blocks for op in kernel.walk(tw.HandIn)}
    if sizes - {kernel.cluster}:
        raise error_at(kernel.function, "tw.cluster must be the number of blocks that tw.hand_in has")
    if sizes and (paired or kernel.walk((tw.Share, tw.AllGather))):
        raise error_at(kernel.function, "blocks that use tw.hand_in cannot also be paired, or share a tile")
    multicasts = any(op.multicast for op in kernel.walk(tw.TmaLoad)) and not any(
        op.paired for op in kernel.walk(tw.Mma)
    )
    if kernel.cluster not in ((2, 4, 8) if multicasts else (2,) if paired else (1, 2, 4, 8, *sizes)):
        raise error_at(kernel.function, "tw.cluster must be 1, 2, 4 or 8: over 1 for multicasts, and 2 for other pairs")
    if kernel.cluster > 1 and not kernel.target.has(Feature.CLUSTERS):
        raise error_at(kernel.function, f"tw.cluster must be 1, because {kernel.target} has no clusters")


def _problem(kernel: Kernel, op: tw.Op, role: Role) -> str | None:
    if problem := _tile_problem(kernel, op, role):
        return problem
    if TileStageOnly.of(op):
        return f"{op.name} must be lowered before the async stage"
    if OneBlock.of(op) and kernel.cluster > 1:
        return f"{op.name} cannot run in a cluster"
    if needs_spreading(op, role):
        return f"only some threads get what {op.name} gives; run --spread-results"
    if isinstance(op, tw.GridArrive | tw.GridWait) and block_of(op) != role.block:
        return f"{op.name} must stand outside every loop and branch"
    if isinstance(op, tw.Barrier) and op.cluster and role.block != kernel.body:
        return "a cluster barrier must stand outside the warp roles"
    # A load or a store runs on a unit only if its buffer is in tensor memory.
    reaches_tmem = isinstance(op, tw.Access) and space_of(op.memory) == "tmem"
    unit = tmem_mma_of(kernel.target, op) if reaches_tmem else unit_of(kernel.target, op)
    if unit:
        return unit.problem(kernel, op, role)
    if not needs_no_exchange(op):
        return f"{op.name} needs elements that its threads do not hold in these layouts"
    return None


def needs_spreading(op: ir.OpView, role: Role) -> bool:
    """Whether several threads use a result that only one of them would get."""
    if not isinstance(op, tw.Update | tw.NextTile) or op.spread or next(iter(op.result.uses), None) is None:
        return False
    if is_tile(op.result):
        layout = layout_of(op.result)
        return any(digit.axis is None for digit in layout.lanes + layout.warps)
    return not is_solo(role)


def is_solo(role: Role) -> bool:
    """Whether one thread is enough for a role, because it only computes scalars and issues work."""
    values = (value for op in walk(role.block) for value in (*op.operands, *op.results))
    return role.warps == 1 and role_of(role.block.owner) is not None and not any(map(is_tile, values))


def _tile_problem(kernel: Kernel, op: tw.Op, role: Role) -> str | None:
    for tile in filter(is_tile, (*op.operands, *op.results)):
        layout = layout_of(tile)
        if extent(layout.warps) != role.warps or extent(layout.blocks) not in (1, kernel.cluster):
            return f"this tile is laid out over {extent(layout.warps)} warps, and its role has {role.warps}"
        if layout.register_count > MOST_THREAD_ELEMENTS:
            return (
                f"a {'x'.join(map(str, shape_of(tile)))} tile gives each thread {layout.register_count} elements, "
                f"and the limit is {MOST_THREAD_ELEMENTS}; use a smaller tile, or more than {role.warps} warps"
            )
    return None


def _check_private_buffers(kernel: Kernel) -> None:
    """A buffer outside the rings belongs to the role that writes it."""
    uses = [
        (op, declaration, effect)
        for op in kernel.walk()
        for buffer, effect in buffer_effects(op)
        for declaration in declarations(buffer)
    ]
    writers: dict[ir.OpView, Role] = {}
    for op, declaration, effect in uses:
        if effect.writes and declaration.ring is None and (role := kernel.role_around(op)).block != kernel.body:
            writers[declaration] = role
    for op, declaration, effect in uses:
        writer = writers.get(declaration)
        if writer and kernel.role_around(op).block not in (writer.block, kernel.body):
            raise error_at(op, f"the role {writer.name} writes this buffer; roles share only the buffers of rings")
        if effect.agent is Agent.MMA and isinstance(declaration, tw.Alloc) and space_of(declaration.buffer) == "tmem":
            raise error_at(declaration, "this buffer has not been placed")
