from collections import Counter

from mlir import ir
from mlir.dialects import scf

from tilewright.dialect import ops as tw
from tilewright.dialect.declare import Agent, Stage
from tilewright.pipelines.analysis.buffers import RingEnds, rings_of
from tilewright.pipelines.analysis.dependences import steps_of
from tilewright.pipelines.analysis.flow import is_tile_loop
from tilewright.pipelines.analysis.tmem_room import has_room
from tilewright.pipelines.ir.kernel import Kernel
from tilewright.pipelines.ir.rotation import rotate
from tilewright.pipelines.passes.registry import kernel_pass
from tilewright.pipelines.passes.tile.simplify import simplify


@kernel_pass(on=Stage.TILE)
def run_mmas_ahead(kernel: Kernel) -> None:
    """Lets Blackwell's MMA warp start an iteration's first products before it waits for the previous one's operands.

    In attention, the next scores are then multiplied while the compute warps are at their softmax.
    """
    if kernel.options.overlap == 0:
        return
    rings = rings_of(kernel) if kernel.walk(tw.Mma) else {}
    loops = dict.fromkeys(mma.parent.opview for mma in kernel.walk(tw.Mma) if kernel.role_around(mma).name == "mma")
    rotated = [_rotate(kernel, loop, rings) for loop in loops if isinstance(loop, scf.ForOp) and not is_tile_loop(loop)]
    if any(rotated):
        simplify(kernel)


def _rotate(kernel: Kernel, loop: scf.ForOp, rings: dict[ir.Value, RingEnds]) -> bool:
    steps = steps_of(loop.body)
    is_load = {op: Agent.TMA_LOAD in rings[op.ring].agents for op in steps if isinstance(op, tw.Wait)}
    blocked_at = next((at for at, op in enumerate(steps) if is_load.get(op) is False), 0)
    split = max((at + 1 for at, op in enumerate(steps[:blocked_at]) if isinstance(op, tw.Give)), default=0)
    early, late = steps[:split], steps[split:]
    results = {op.ring.owner for op in early if isinstance(op, tw.Acquire)}
    taken, given = ({op.slot for op in early if isinstance(op, kind)} for kind in (tw.Take, tw.Give))
    if not results or taken != given or any(op.regions for op in steps) or not _has_room(kernel, results):
        return False
    # Loads are still awaited in the order in which they come, so the late ones are held while the early ones arrive.
    loads = [op for op in late if is_load.get(op)]
    least = {ring: count + 1 for ring, count in Counter(op.ring.owner for op in loads).items()}
    least |= dict.fromkeys(results, 2)
    if any(ring.stages < count for ring, count in least.items()):
        return False
    for ring, count in least.items():
        ring.keep_stages(count)
    rotate(loop, [*loads, *early, *(op for op in late if op not in loads)], set(late))
    return True


def _has_room(kernel: Kernel, doubled: set[tw.NewRing]) -> bool:
    def copies(alloc: tw.Alloc) -> int:
        ring = alloc.ring and alloc.ring.owner
        return 2 if ring in doubled else (ring.least or ring.stages) if ring else 1

    return has_room(kernel, copies)
