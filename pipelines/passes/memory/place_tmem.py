import math
from collections.abc import Iterable

from mlir import ir

from tilewright.core.errors import CompileError
from tilewright.core.targets import Feature
from tilewright.dialect import ops as tw
from tilewright.dialect.declare import Stage
from tilewright.dialect.locations import error_at, note_at
from tilewright.dialect.types import memory_of, space_of, token_type
from tilewright.pipelines.analysis.buffers import (
    Declaration,
    buffer_name_and_line,
    can_lose_a_stage,
    copies_of,
    declarations,
    rings_of,
)
from tilewright.pipelines.analysis.footprint import acquires_of
from tilewright.pipelines.analysis.liveness import Liveness
from tilewright.pipelines.ir.kernel import Kernel, role_of
from tilewright.pipelines.ir.rewrite import after, at_start, before, replace, statement_in, users
from tilewright.pipelines.passes.registry import kernel_pass
from tilewright.pipelines.planning import tmem


@kernel_pass(on=Stage.ASYNC)
def place_tmem(kernel: Kernel) -> None:
    """Plans TMem buffers into regions, over lanes, columns and time, and allocates and frees each region.

    The plan holds the fewest columns, and then has the fewest regions. An author's own regions are kept. All are
    allocated at the start, largest first, and each is freed after the top-level statement that last uses it.
    """
    allocs = [alloc for alloc in kernel.walk(tw.Alloc) if space_of(alloc.buffer) == "tmem"]
    if allocs and not kernel.target.has(Feature.TENSOR_MEMORY):
        raise error_at(allocs[0], f"{kernel.target} has no tensor memory")
    if allocs:
        plan = _plan(kernel, allocs)
        with at_start(kernel.body, allocs[0]):
            regions = [tw.NewRegion(columns, token_type("region")).region for columns in plan.regions]
        for alloc, place in zip(allocs, plan.places, strict=True):
            with before(alloc):
                carve = tw.Carve(regions[place.region], alloc.buffer.type, alloc.ring, place.column, place.lane)
                replace(alloc, carve.buffer)
    unmanaged = [region for region in kernel.walk(tw.NewRegion) if _is_only_carved(region)]
    if unmanaged:
        _free(kernel, unmanaged)
        _allocate(kernel, sorted(unmanaged, key=lambda region: -region.columns))


def _is_only_carved(region: tw.NewRegion) -> bool:
    """Whether the author has left it to this pass to allocate and free a region."""
    return all(isinstance(user, tw.Carve) for user in users(region.region))


def _plan(kernel: Kernel, allocs: list[tw.Alloc]) -> tmem.Plan:
    """A plan that fits beside the author's regions. Rings lose stages until there is one."""
    liveness, mmas = Liveness(kernel), kernel.walk(tw.Mma)
    multiplied = _operands_of(mmas)
    # An MMA wants its left operand at the same lane as its accumulator.
    pinned = _operands_of(mma for mma in mmas if space_of(mma.a) == "tmem")
    capacity = kernel.target.tmem_columns - sum(region.columns for region in kernel.walk(tw.NewRegion))

    turns = _turns_in_one_slot(kernel, allocs)

    def tensor_of(alloc: tw.Alloc) -> tmem.Tensor:
        cells = memory_of(alloc.buffer).cells
        alignment = math.gcd(cells.columns, kernel.target.tmem_least_columns) if alloc in multiplied else 1
        lifetime = turns.get(alloc, (0, len(turns))) if turns else liveness[alloc]
        return tmem.Tensor(cells.columns * copies_of(alloc), *lifetime, cells.half, alignment, alloc in pinned)

    rings = [alloc.ring.owner for alloc in allocs if alloc.ring]
    while True:
        tensors = [tensor_of(alloc) for alloc in allocs]
        if plan := tmem.plan(tensors, capacity):
            return plan
        ring = min(filter(can_lose_a_stage, rings), key=_is_filled_by_mmas, default=None)
        if ring is None:
            raise _overflow(kernel, dict(zip(allocs, tensors, strict=True)), capacity)
        ring.stages -= 1
        copies = "1 copy" if ring.stages == 1 else f"{ring.stages} copies"
        held = "accumulator" if _is_filled_by_mmas(ring) else "operand"
        kernel.remark(ring, f"to fit in tensor memory, this {held} has {copies}")


def _is_filled_by_mmas(ring: tw.NewRing) -> bool:
    """A second copy of a result is worth more than one of an operand."""
    return any(isinstance(op, tw.Commit) and op.after_mma for op in users(ring.ring))


def _turns_in_one_slot(kernel: Kernel, allocs: list[tw.Alloc]) -> dict[tw.Alloc, tuple[int, int]]:
    """If a ring's only slot holds different buffers after different acquires, time is counted in those."""
    for ends in (ends for ends in rings_of(kernel).values() if ends.holds_tmem and ends.ring.stages == 1):
        acquires = {alloc: frozenset(acquires_of(alloc)) for alloc in allocs if alloc.ring == ends.ring.ring}
        turns = list(dict.fromkeys(acquires.values()))
        if len(turns) > 1 and sum(map(len, turns)) == len(frozenset[ir.OpView]().union(*turns)):
            return {alloc: (turns.index(own), turns.index(own)) for alloc, own in acquires.items()}
    return {}


def _operands_of(mmas: Iterable[tw.Mma]) -> set[Declaration]:
    """The buffers that are the left operand or the accumulator of an MMA, which are those that may be in TMem."""
    return {declaration for mma in mmas for operand in (mma.a, mma.acc) for declaration in declarations(operand)}


def _overflow(kernel: Kernel, tensors: dict[tw.Alloc, tmem.Tensor], capacity: int) -> CompileError:
    def live_at(step: int) -> list[tw.Alloc]:
        return [alloc for alloc, tensor in tensors.items() if tensor.first <= step <= tensor.last]

    def columns_of(allocs: list[tw.Alloc]) -> int:
        return sum(tensors[alloc].columns for alloc in allocs)

    peak = max((live_at(tensor.first) for tensor in tensors.values()), key=columns_of)
    if columns_of(peak) > capacity:
        listed, needs = peak, f"{columns_of(peak)} columns of tensor memory at once"
    else:
        listed, needs = list(tensors), "more tensor memory than any regions can hold"
    notes = [
        note_at(alloc, f"{tensors[alloc].columns} columns: {buffer_name_and_line(alloc)}, {memory_of(alloc.buffer)}")
        for alloc in listed
    ]
    message = f"this kernel needs {needs}; {kernel.target} has {capacity} free"
    advice = "use smaller tiles, or finish with one buffer before starting another"
    return error_at(listed[-1], message, *notes, help=advice)


def _allocate(kernel: Kernel, regions: list[tw.NewRegion]) -> None:
    # Rings go first, so that one barrier covers their initialisation too.
    heads = [op for op in kernel.body if isinstance(op, tw.NewRing)] + regions
    first = next(op for op in kernel.body if op not in heads)
    for op in heads:
        op.move_before(first)
    by_hand = kernel.walk((tw.RegionAlloc, tw.Relinquish))
    for region in regions:
        with before(first, region):
            tw.RegionAlloc(region.region)
    if not by_hand:
        with before(first, regions[-1]):
            tw.Relinquish()


def _free(kernel: Kernel, regions: list[tw.NewRegion]) -> None:
    accesses, statements = Liveness(kernel).accesses, list(kernel.body)
    for region in regions:
        carved = users(region.region)
        uses: list[ir.OpView] = [region, *carved, *(op for carve in carved for op, _ in accesses[carve])]
        last = max(statements.index(statement_in(kernel.body, op)) for op in uses)
        # The roles run at once, and the slots that follow them may still hold the region's buffers.
        while role_of(statements[last + 1]) or isinstance(statements[last + 1], tw.Take | tw.Give):
            last += 1
        with after(statements[last], region):
            tw.RegionFree(region.region)
