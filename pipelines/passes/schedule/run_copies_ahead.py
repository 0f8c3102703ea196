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
    """The `statements` by which each iteration of a loop fills so many `slots` of a ring."""

    loop: scf.ForOp
    ring: tw.NewRing
    slots: int
    statements: list[ir.OpView]


@kernel_pass(on=Stage.TILE)
def run_copies_ahead(kernel: Kernel) -> None:
    """Where the compute warps copy for themselves, lets each iteration start the copies of a later one.

    They run as many iterations ahead as shared memory has room for. Their places must follow from the loop's counter.
    """
    rings = [op for op in kernel.walk(tw.NewRing) if any(map(_starts_copies, users(op.ring)))]
    if not rings:
        return
    feeds = _feeds(kernel)
    slots = dict.fromkeys(rings, 0)
    for feed in feeds:
        slots[feed.ring] = max(slots[feed.ring], feed.slots)
    for ring, stages in _stages(kernel, slots).items():
        ring.stages, ring.least = stages, None
    for feed in feeds:
        if ahead := max(feed.ring.stages // feed.slots - 1, 0):
            _run_ahead(feed, ahead)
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
            stages = [user for op in own for user in users(op.slot)]
            steps = {*own, *stages, *(user for op in stages for result in op.results for user in users(result))}
            if _follow_from_counter(loop, steps, tensors):
                feeds.append(_Feed(loop, ring, len(own), [op for op in loop.body if op in steps]))
            else:
                kernel.remark(own[0], "this load cannot run ahead: its place depends on earlier iterations")
    return feeds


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

    def stages(ahead: int) -> dict[tw.NewRing, int]:
        wanted = {ring: (ahead + 1) * count if ahead and count else 1 for ring, count in slots.items()}
        return {ring: wanted[ring] if ring.least else ring.stages for ring in slots}

    choices = [(stages(ahead), share) for ahead in range(_MOST_AHEAD, 0, -1)] + [(stages(1), target.shared_bytes)]
    return next((choice for choice, room in choices if arena.arrange(choice).size <= room), stages(0))


def _run_ahead(feed: _Feed, ahead: int) -> None:
    loop, bits = feed.loop, feed.loop.induction_variable.type.width

    def start_copies(counter: Index, later: Index) -> None:
        with only_if(truth(less(widened(counter, 64) + step * later, stop))):
            position = value_of(counter + index(loop.step) * later, bits)
            iteration = Iteration(loop.body, position, list(loop.inner_iter_args).__getitem__)
            for op in feed.statements:
                iteration.run(op)

    with before(loop):
        step, stop = widened(index(loop.step), 64), widened(index(loop.upperBound), 64)
        for later in range(ahead):
            start_copies(index(loop.lowerBound), later)
    # The slot was in use until the last iteration's end, so the slowest warp gets a product's time to release it.
    with after(next((op for op in loop.body if isinstance(op, tw.Product)), feed.statements[-1]), feed.statements[0]):
        start_copies(index(loop.induction_variable), ahead)
    for op in reversed(feed.statements):
        op.erase()
