import functools
from collections.abc import Mapping
from typing import Any

from mlir import ir

from tilewright.core.targets import WARPGROUP_WARPS
from tilewright.dialect import ops as tw
from tilewright.dialect.attributes import FLAG, integer
from tilewright.dialect.declare import Stage
from tilewright.dialect.types import layout_of
from tilewright.pipelines.analysis.budget import Frugality
from tilewright.pipelines.analysis.copies import MOST_UNROLLED
from tilewright.pipelines.analysis.costs import OTHER_REGISTERS, registers_around
from tilewright.pipelines.analysis.dependences import Dependences, awaited_products
from tilewright.pipelines.analysis.flow import is_loop
from tilewright.pipelines.analysis.turns import may_take_turns
from tilewright.pipelines.analysis.views import GlobalAccesses, is_global_access
from tilewright.pipelines.ir.kernel import Kernel
from tilewright.pipelines.lowering.roles import most_registers
from tilewright.pipelines.passes.memory.arena import Arena
from tilewright.pipelines.passes.registry import kernel_pass
from tilewright.pipelines.planning import loops

# The search grows with the square of a body's length. A wait can leave only seven products running.
_MOST_STEPS, _MOST_PRODUCTS = 300, 8


@kernel_pass(on=Stage.TILE)
def plan_loops(kernel: Kernel) -> None:
    """Decides in which order each loop starts its wgmmas, awaits them and computes, so that the units work together.

    Each statement gets its `tw.place` in the loop. One that is `tw.late` runs beside the next iteration's statements.
    The plan keeps to a thread's registers and to the stages that fit in shared memory. `reorder-loops` carries it out.
    """
    if kernel.options.overlap == 0 or not kernel.walk(tw.Wgmma):
        return
    with kernel.unchanging():
        tensors = GlobalAccesses(kernel)
        for loop in filter(is_loop, kernel.walk()):
            if products := awaited_products(loop):
                _plan(kernel, loop, len(products), tensors)


def _plan(kernel: Kernel, loop: ir.OpView, products: int, tensors: GlobalAccesses) -> None:
    graph = Dependences(kernel, loop, tensors)
    if products > _MOST_PRODUCTS or len(graph.steps) > _MOST_STEPS:
        kernel.remark(loop, "this loop is too long to plan, so each dot is awaited at once: unroll it less")
        return
    if waiting := next(filter(_waits_for_memory, graph.ops), None):
        kernel.remark(waiting, "each dot of this loop is awaited at once, since its threads wait for this load anyway")
        return
    around = registers_around(loop)
    limits = loops.Limits(
        registers=most_registers(kernel) - OTHER_REGISTERS - around,
        groups=kernel.warps * kernel.compute_roles // WARPGROUP_WARPS,
        has_slots=functools.partial(_has_slots, kernel),
        may_rotate=graph.may_rotate,
        may_take_turns=may_take_turns(kernel, loop),
    )
    plan, forgone = loops.choose(graph.steps, limits)
    kernel.decide("tile_registers", max(kernel.decision("tile_registers", 1), around + plan.registers))
    if forgone:
        kernel.remark(loop, _why_not(forgone, limits, around))
    if plan.order == tuple(range(len(graph.ops))) and not plan.late:
        return
    for place, number in enumerate(plan.order):
        graph.ops[number].attributes["tw.place"] = integer(place)
        if number in plan.late:
            graph.ops[number].attributes["tw.late"] = FLAG.encode(True)
    for ring, slots in _rings(plan.slots).items():
        ring.keep_stages(slots)


def _waits_for_memory(op: ir.OpView) -> bool:
    """Whether the threads load a large tile themselves. `prefetch-loads` has then chosen where."""
    is_load = isinstance(op, tw.TileAccess) and is_global_access(op) and op.only_reads
    return is_load and layout_of(op.tile).register_count > MOST_UNROLLED


def _why_not(plan: loops.Plan, limits: loops.Limits, around: int) -> str:
    lost = "more of this loop's arithmetic could run under its dots"
    if plan.registers > limits.registers:
        needed, there = plan.registers + around, limits.registers + around
        return f"{lost} with {needed} registers for tiles, and a thread has {there}: try smaller tiles"
    stages = max(plan.slots.values())
    return (
        f"{lost} with a ring of {stages} stages, for which there is no room: try smaller tiles, or leave `stages` out"
    )


def _rings(slots: Mapping[Any, int]) -> dict[tw.NewRing, int]:
    return {ring.owner: count for ring, count in slots.items()}


def _has_slots(kernel: Kernel, slots: Mapping[Any, int]) -> bool:
    """Whether shared memory holds rings of these depths, and the others at their least."""
    wanted = _rings(slots)
    if any(ring.stages < count for ring, count in wanted.items()) or Frugality.of(kernel) is Frugality.NO_PIPELINE:
        return False
    arena = Arena(kernel)
    stages = {ring: max(ring.least or ring.stages, wanted.get(ring, 1)) for ring in arena.slot_bytes}
    return arena.arrange(stages).size <= kernel.target.shared_bytes
