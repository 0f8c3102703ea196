from collections import defaultdict
from typing import NamedTuple

from mlir import ir
from mlir.dialects import scf

from tilewright.dialect import ops as tw
from tilewright.dialect.declare import Stage
from tilewright.dialect.types import is_tile
from tilewright.dialect.verify import walk
from tilewright.pipelines.analysis.flow import dependencies, has_effect, is_tile_loop
from tilewright.pipelines.analysis.views import GlobalAccesses, is_global_access
from tilewright.pipelines.ir.integer import Index, index, less, truth, value_of, widened
from tilewright.pipelines.ir.kernel import Kernel
from tilewright.pipelines.ir.rewrite import after, before, block_of, only_if, users
from tilewright.pipelines.ir.rotation import Iteration
from tilewright.pipelines.passes.memory.arena import Arena
from tilewright.pipelines.passes.registry import kernel_pass
from tilewright.pipelines.passes.tile.simplify import simplify

_MOST_AHEAD = 3
# An SM should hold this many warps, in one block or in several.
_RESIDENT_WARPS = 8


class _Feed(NamedTuple):
    """For each slot of a ring that an iteration of a loop fills, the statements that do so."""

    loop: scf.ForOp
    ring: tw.NewRing
    slots: list[list[ir.OpView]]


@kernel_pass(on=Stage.TILE)
def run_copies_ahead(kernel: Kernel) -> None:
    """Where the compute warps copy for themselves, lets each iteration start the copies of a later one.

    They run as many iterations ahead as shared memory has room for. With room for only one iteration's slots, each is
    filled again as soon as it is free. The copies' places must follow from the loop's counter.
    """
    rings = [op for op in kernel.walk(tw.NewRing) if any(map(_starts_copies, users(op.ring)))]
    if not rings:
        return
    feeds = _feeds(kernel)
    slots = dict.fromkeys(rings, 0)
    for feed in feeds:
        slots[feed.ring] = max(slots[feed.ring], len(feed.slots))
    for ring, stages in _stages(kernel, slots).items():
        ring.stages, ring.least = stages, None
    for feed in feeds:
        if feed.ring.stages >= max(len(feed.slots), 2):
            _run_ahead(feed)
        else:
            kernel.remark(feed.loop, "each iteration waits for its own loads, for want of room: try smaller tiles")
    simplify(kernel)


def _starts_copies(step: ir.OpView) -> bool:
    stages = users(step.slot) if isinstance(step, tw.Acquire) else []
    return any(isinstance(user, tw.AsyncLoad) for stage in stages for result in stage.results for user in users(result))


def _feeds(kernel: Kernel) -> list[_Feed]:
    tensors, feeds = GlobalAccesses(kernel), []
    for loop in kernel.walk(scf.ForOp):
        acquires: dict[tw.NewRing, list[ir.OpView]] = defaultdict(list)
        for op in filter(_starts_copies, walk(loop)):
            acquires[op.ring.owner].append(op)
        for ring, own in acquires.items():
            if is_tile_loop(loop) or any(block_of(op) != loop.body for op in own):
                continue
            slots = [_filling_steps(acquire) for acquire in own]
            if _follow_from_counter(loop, set().union(*slots), tensors):
                feeds.append(_Feed(loop, ring, [[op for op in loop.body if op in steps] for steps in slots]))
            else:
                kernel.remark(own[0], "this load cannot run ahead: its place depends on earlier iterations")
    return feeds


def _filling_steps(acquire: ir.OpView) -> set[ir.OpView]:
    stages = users(acquire.slot)
    return {acquire, *stages, *(user for op in stages for result in op.results for user in users(result))}


def _follow_from_counter(loop: scf.ForOp, steps: set[ir.OpView], tensors: GlobalAccesses) -> bool:
    ops, values = dependencies(steps)
    inside = (ops - steps) & set(walk(loop))
    if any(value in values for value in loop.inner_iter_args):
        return False
    if any(op.regions or has_effect(op) or any(map(is_tile, op.results)) for op in inside):
        return False
    return all(is_global_access(op) and tensors.is_constant(op) for op in inside if isinstance(op, tw.MemoryAccess))


def _stages(kernel: Kernel, slots: dict[tw.NewRing, int]) -> dict[tw.NewRing, int]:
    """The deepest rings that leave room for other blocks, or else the shallowest that run ahead at all."""
    arena, target = Arena(kernel), kernel.target
    blocks = max(_RESIDENT_WARPS // kernel.warps, 1)
    share = target.sm_shared_bytes // blocks - (target.sm_shared_bytes - target.shared_bytes)

    def stages(iterations: int) -> dict[tw.NewRing, int]:
        return {ring: max(iterations * count, 1) if ring.least else ring.stages for ring, count in slots.items()}

    choices = [(stages(ahead + 1), share) for ahead in range(_MOST_AHEAD, 0, -1)]
    choices += [(stages(iterations), target.shared_bytes) for iterations in (2, 1)]
    return next((choice for choice, room in choices if arena.arrange(choice).size <= room), stages(0))


def _run_ahead(feed: _Feed) -> None:
    loop, bits = feed.loop, feed.loop.induction_variable.type.width
    statements, ahead = [op for slot in feed.slots for op in slot], feed.ring.stages // len(feed.slots) - 1

    def start_copies(steps: list[ir.OpView], counter: Index, later: Index) -> None:
        with only_if(truth(less(widened(counter, 64) + step * later, stop))):
            position = value_of(counter + index(loop.step) * later, bits)
            iteration = Iteration(loop.body, position, list(loop.inner_iter_args).__getitem__)
            for op in steps:
                iteration.run(op)

    with before(loop):
        step, stop = widened(index(loop.step), 64), widened(index(loop.upperBound), 64)
        for later in range(max(ahead, 1)):
            start_copies(statements, index(loop.lowerBound), later)
    if ahead:
        # Just before a product, the copies are issued while its operands come from shared memory. Of several slots the
        # last has only now been released, so the slowest warp gets one product's time to do that.
        products = [op for op in loop.body if isinstance(op, tw.Product)] or [feed.slots[-1][-1]]
        with before(products[min(len(feed.slots) > 1, len(products) - 1)], statements[0]):
            start_copies(statements, index(loop.induction_variable), ahead)
    else:
        releases = [op for op in loop.body if isinstance(op, tw.Release) and op.ring == feed.ring.ring]
        for steps, release in zip(feed.slots, releases, strict=True):
            with after(release, steps[0]):
                start_copies(steps, index(loop.induction_variable), 1)
    for op in reversed(statements):
        op.erase()
