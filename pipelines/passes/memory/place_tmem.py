import itertools
from collections.abc import Callable

from mlir import ir

from tilewright.core.errors import CompileError
from tilewright.core.targets import Feature
from tilewright.dialect import ops as tw
from tilewright.dialect.declare import Stage
from tilewright.dialect.locations import error_at, note_at
from tilewright.dialect.types import memory_of, token_type
from tilewright.pipelines.analysis.buffers import (
    buffer_name_and_line,
    can_lose_a_stage,
    is_handed_over_by_mmas,
    rings_of,
)
from tilewright.pipelines.analysis.costs import registers_of
from tilewright.pipelines.analysis.footprint import acquires_of
from tilewright.pipelines.analysis.liveness import Liveness
from tilewright.pipelines.analysis.overlapped_rings import Drain, drains_of
from tilewright.pipelines.analysis.tmem_room import tensor_for, tmem_allocs
from tilewright.pipelines.ir.integer import value_of
from tilewright.pipelines.ir.kernel import Kernel, role_of
from tilewright.pipelines.ir.rewrite import (
    after,
    at_start,
    before,
    block_of,
    constant_of,
    rebuilt,
    replace,
    statement_in,
    users,
)
from tilewright.pipelines.passes.registry import kernel_pass
from tilewright.pipelines.planning import tmem

_OVERLAP_STEP = 16
# What is read first stays in registers until the epilogue comes to it.
_MOST_EARLY_REGISTERS = 128


@kernel_pass(on=Stage.ASYNC)
def place_tmem(kernel: Kernel) -> None:
    """Plans TMem buffers into regions, over lanes, columns and time, and allocates and frees each region.

    The plan holds the fewest columns, and then has the fewest regions. An author's own regions are kept. All are
    allocated at the start, largest first, and each is freed after the top-level statement that last uses it.
    Two copies of an accumulator that do not fit share some columns, which the epilogue then reads first.
    """
    allocs = tmem_allocs(kernel)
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
    """A plan that fits beside the author's regions. Copies overlap, or rings lose stages, until there is one."""
    liveness = Liveness(kernel)
    capacity = kernel.target.tmem_columns - sum(region.columns for region in kernel.walk(tw.NewRegion))

    turns = _turns_in_one_slot(kernel, allocs)

    def tensor_of(alloc: tw.Alloc) -> tmem.Tensor:
        lifetime = turns.get(alloc, (0, len(turns))) if turns else liveness[alloc]
        columns = tw.columns_of_copies(alloc.buffer, alloc.ring.owner if alloc.ring else None)
        return tensor_for(kernel, alloc, columns, lifetime)

    def attempt() -> tmem.Plan | None:
        with kernel.unchanging():
            return tmem.plan([tensor_of(alloc) for alloc in allocs], capacity)

    rings = [alloc.ring.owner for alloc in allocs if alloc.ring]
    while True:
        if plan := attempt() or _with_overlap(kernel, attempt):
            return plan
        ring = min(filter(can_lose_a_stage, rings), key=_is_filled_by_mmas, default=None)
        if ring is None:
            raise _overflow(kernel, {alloc: tensor_of(alloc) for alloc in allocs}, capacity)
        ring.stages -= 1
        copies = "1 copy" if ring.stages == 1 else f"{ring.stages} copies"
        held = "accumulator" if _is_filled_by_mmas(ring) else "operand"
        kernel.remark(ring, f"to fit in tensor memory, this {held} has {copies}")


def _with_overlap(kernel: Kernel, attempt: Callable[[], tmem.Plan | None]) -> tmem.Plan | None:
    """The plan in which one accumulator's two copies share the fewest columns, if its epilogue can read those first."""
    for ends in rings_of(kernel).values():
        ring = ends.ring
        if ring.stages != 2 or ring.overlap or not can_lose_a_stage(ring) or not _is_filled_by_mmas(ring):
            continue
        for overlap in itertools.count(_OVERLAP_STEP, _OVERLAP_STEP):
            drains = drains_of(ends, overlap)
            if not drains or not all(map(_can_read_ends_first, drains)):
                break
            ring.overlap = overlap
            if plan := attempt():
                for drain in drains:
                    _read_ends_first(drain)
                shared = f"this accumulator's 2 copies share {overlap} columns, which are read first"
                kernel.remark(ring, f"to fit in tensor memory, {shared}")
                return plan
        ring.overlap = 0
    return None


def _can_read_ends_first(drain: Drain) -> bool:
    can_move = all(_corner(load) and block_of(load) == block_of(drain.wait) for load in drain.ends)
    registers = sum(registers_of(load.tile) for load in drain.ends)
    return bool(drain.middle) and can_move and registers <= _MOST_EARLY_REGISTERS


def _corner(load: tw.Load) -> list[int]:
    """Empty unless it is constant."""
    corner = list(map(constant_of, load.offsets))
    return [] if None in corner else corner


def _read_ends_first(drain: Drain) -> None:
    wait, stage = drain.wait, drain.middle[0].memory.owner
    with after(wait):
        view = tw.StageOf(stage.source, wait.slot, stage.view.type).view
        for load in sorted(drain.ends, key=_corner):
            replace(load, rebuilt(load, [view, *map(value_of, _corner(load))], [load.tile.type]).result)
        tw.ReleaseOverlap(wait.ring, wait.slot)


def _is_filled_by_mmas(ring: tw.NewRing) -> bool:
    """A second copy of a result is worth more than one of an operand."""
    return is_handed_over_by_mmas(ring, tw.Commit)


def _turns_in_one_slot(kernel: Kernel, allocs: list[tw.Alloc]) -> dict[tw.Alloc, tuple[int, int]]:
    """If a ring's only slot holds different buffers after different acquires, time is counted in those."""
    for ends in (ends for ends in rings_of(kernel).values() if ends.holds_tmem and ends.ring.stages == 1):
        acquires = {alloc: frozenset(acquires_of(alloc)) for alloc in allocs if alloc.ring == ends.ring.ring}
        turns = list(dict.fromkeys(acquires.values()))
        if len(turns) > 1 and sum(map(len, turns)) == len(frozenset[ir.OpView]().union(*turns)):
            return {alloc: (turns.index(own), turns.index(own)) for alloc, own in acquires.items()}
    return {}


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
