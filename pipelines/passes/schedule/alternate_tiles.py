from mlir import ir
from mlir.dialects import arith, scf

from tilewright.core.targets import WARPGROUP_WARPS
from tilewright.dialect import ops as tw
from tilewright.dialect.attributes import INTS
from tilewright.dialect.declare import Stage
from tilewright.dialect.types import int_type, token_type
from tilewright.dialect.verify import walk
from tilewright.pipelines.analysis.flow import is_tile_loop
from tilewright.pipelines.analysis.phases import needs_one_block
from tilewright.pipelines.analysis.views import is_global_access, writes_global
from tilewright.pipelines.hardware.units import has_register_mmas
from tilewright.pipelines.ir.integer import index, less, truth
from tilewright.pipelines.ir.kernel import Kernel, Role
from tilewright.pipelines.ir.pruning import prune
from tilewright.pipelines.ir.rewrite import (
    after,
    ancestors,
    at_start,
    before,
    clone_all,
    constant,
    only_if,
    terminator,
)
from tilewright.pipelines.ir.threading import carry_also
from tilewright.pipelines.passes.registry import kernel_pass
from tilewright.pipelines.passes.tile.simplify import simplify


@kernel_pass(on=Stage.TILE)
def alternate_tiles(kernel: Kernel) -> None:
    """Under `pingpong=True`, gives a block two compute roles that take its tiles in turn.

    One's epilogue then hides behind the other's MMAs. Each skips the slots of the other's tiles, and starts on its
    own only once the other has taken its last.
    """
    if not kernel.options.pingpong or kernel.interleaves:
        return
    if reason := _obstacle(kernel):
        kernel.remark(kernel.function, f"there is only one compute role, because {reason}")
        return
    first, *helpers = kernel.roles
    for role in helpers:
        role.block.owner.attributes["tw.warps"] = INTS.encode((role.first_warp + first.warps, role.warps))
    with after(first.block.owner):
        second = first.block.owner.clone()
    second.attributes["tw.role"] = ir.StringAttr.get(f"{first.name}_odd")
    second.attributes["tw.warps"] = INTS.encode((first.warps, first.warps))
    kernel.decide("block_warps", 2 * first.warps + WARPGROUP_WARPS)
    # Each role has a ring without buffers, through which the other tells it to start.
    with at_start(kernel.body, kernel.function):
        signals = [tw.NewRing(1, token_type("ring")).ring for _ in range(2)]
    for parity, role in enumerate(kernel.roles[:2]):
        _take_every_other(_tile_loop(role), parity, signals[parity], signals[1 - parity])
    simplify(kernel)


def _tile_loop(role: Role) -> scf.ForOp | None:
    return next(filter(is_tile_loop, role.block), None)


def _obstacle(kernel: Kernel) -> str | None:
    if not kernel.roles or not has_register_mmas(kernel):
        return "ping-pong needs Hopper's MMAs and a ring of loads"
    if 2 * kernel.warps + WARPGROUP_WARPS > kernel.target.block_warps:
        return "a block has too few warps for two"
    loop = _tile_loop(kernel.roles[0])
    if needs_one_block(kernel):
        return "the kernel has atomics, waits for the grid, or takes its tiles from a counter"
    if loop is None or loop.results or sum(map(is_tile_loop, kernel.roles[0].block)) > 1:
        return "the kernel does not have one plain loop over tw.tiles"
    # Both roles would run these.
    outside = [op for op in walk(kernel.roles[0].block) if loop not in ancestors(op)]
    if any(isinstance(op, tw.Wait | tw.Print) for op in outside):
        return "the kernel waits or prints outside its tile loop"
    if any(is_global_access(op) and writes_global(op) for op in outside):
        return "the kernel writes a tensor outside its tile loop"
    return None


def _take_every_other(loop: scf.ForOp, parity: int, own_signal: ir.Value, other_signal: ir.Value) -> None:
    """Makes a loop do its work for every other tile, and only skip the slots of the rest."""
    with before(loop):
        starts = constant(parity == 0, int_type(1))
    loop = carry_also(loop, [starts], [starts])
    (*work, end), is_own = loop.body, loop.inner_iter_args[0]
    with before(end):
        end.operands[0] = arith.xori(is_own, constant(1, int_type(1)))
        branch = scf.IfOp(is_own, has_else=True)
    with ir.InsertionPoint(branch.else_block), loop.location:
        copies = clone_all(work, {})
        scf.YieldOp([])
    skips = []
    for wait in (copy for copy in copies.values() if isinstance(copy, tw.Wait)):
        with before(wait):
            skips.append(tw.Skip(wait.ring))
    prune(branch.else_block, skips)

    with ir.InsertionPoint(branch.then_block), loop.location:
        scf.YieldOp([])
    for op in work:
        op.move_before(terminator(branch.then_block))
    waiting = [op for op in work if _waits(op)]
    _signal(branch.then_block, other_signal)
    with before(waiting[0]):
        follows_a_tile = truth(less(index(loop.lowerBound), index(loop.induction_variable)))
        with only_if(follows_a_tile):
            tw.Release(own_signal, tw.Wait(own_signal, token_type("slot")).slot)


def _waits(statement: ir.OpView) -> bool:
    return any(isinstance(op, tw.Wait) for op in (statement, *walk(statement)))


def _signal(block: ir.Block, ring: ir.Value) -> None:
    """Signals once on every path through a block, as soon as it has waited for its last slot."""
    last = next((op for op in reversed(list(block)) if _waits(op)), None)
    if isinstance(last, scf.IfOp) and last.regions[1].blocks:
        for region in last.regions:
            _signal(region.blocks[0], ring)
        return
    with at_start(block, block.owner) if last is None else after(last):
        tw.Commit(ring, tw.Acquire(ring, token_type("slot")).slot)
