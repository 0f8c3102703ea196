import itertools
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from mlir import ir

from tilewright.dialect import ops as tw
from tilewright.dialect.declare import Stage, present
from tilewright.dialect.types import holds_scales, token_type
from tilewright.dialect.verify import walk
from tilewright.pipelines.analysis.buffers import as_declared, buffer_effects, is_mma_work, slot_of, users_through_views
from tilewright.pipelines.analysis.flow import is_loop
from tilewright.pipelines.analysis.run_ahead import runs_without_tiles
from tilewright.pipelines.analysis.tmem_room import has_room
from tilewright.pipelines.analysis.views import GlobalAccesses
from tilewright.pipelines.ir.kernel import Kernel
from tilewright.pipelines.ir.rewrite import after, ancestors, before, block_of, load_whole, precedes, replace, users
from tilewright.pipelines.passes.registry import kernel_pass


@kernel_pass(on=Stage.TILE)
def detach_mmas(kernel: Kernel) -> None:
    """Readies Blackwell's MMAs for a warp of their own, by putting all that they share with other warps in rings.

    A result passes to the compute warps, and a computed operand comes from them, each through a ring of two. An
    accumulator that both work on goes back and forth through a ring of one. The hardware hands each slot on when the
    MMAs that use it have finished. Scales in tensor memory have a ring of two, so that a copy need not wait for the MMA
    just before it. A ring whose operands the compute warps also read feeds both roles. If tensor memory is short,
    results that are never needed together take turns in it.
    """
    mmas, tensors = kernel.walk(tw.Mma), GlobalAccesses(kernel)
    if not mmas:
        return
    buffers = [as_declared(buffer) for op in filter(is_mma_work, kernel.walk()) for buffer, _ in buffer_effects(op)]
    allocs = [buffer.owner for buffer in dict.fromkeys(buffers) if slot_of(buffer) is None]
    passages = _passages(allocs)
    is_roomy = _fits(kernel, [])
    sharing = [] if is_roomy else _results_apart(passages)
    fits = is_roomy or _fits(kernel, sharing)
    if reason := _obstacle(mmas, tensors) or (not fits and "tensor memory has no room for rings"):
        kernel.remark(mmas[0], f"the compute warps issue and await the MMAs themselves, because {reason}")
        return
    _erase_waits(kernel)
    slots = list(dict.fromkeys(filter(None, map(slot_of, buffers))))
    for release in (user for slot in slots for user in users(slot) if isinstance(user, tw.Release)):
        release.after_mma = True
    also_read = {slot.owner.ring for slot in slots if _reads_by_threads(slot)}
    for wait in (op for op in kernel.walk(tw.Wait) if op.ring in also_read):
        _take_again_for_threads(wait)
    for together in [[each] for each in passages if each not in sharing] + [sharing] * bool(sharing):
        _put_in_ring(kernel, together)


class _Turn(NamedTuple):
    """The statements that use a slot at the producer's end, and then those that use it at the consumer's."""

    producing: tuple[ir.OpView, ...]
    consuming: tuple[ir.OpView, ...]


class _Passage(NamedTuple):
    """Buffers that change hands together. With `is_result`, the MMAs are the producer."""

    allocs: list[tw.Alloc]
    turns: tuple[_Turn, ...]
    is_result: bool

    @property
    def keeps_contents(self) -> bool:
        return len(self.turns) > 1


def _passages(allocs: list[tw.Alloc]) -> list[_Passage]:
    # Results of the same statements share a slot.
    results: dict[tuple[ir.OpView, ...], list[tuple[tw.Alloc, _Turn]]] = defaultdict(list)
    # So do the scales of one MMA.
    scales: dict[ir.OpView, list[tuple[tw.Alloc, _Turn]]] = defaultdict(list)
    others = []
    for alloc in allocs:
        accesses = {op for op in users_through_views(alloc.buffer) if not isinstance(op, tw.Reinterpret)}
        turns = tuple(_turns(block_of(alloc), accesses))
        is_drained = len(turns) == 2 and not turns[0].producing and not turns[1].consuming
        if is_drained and all(block_of(op) == block_of(alloc) for op in (*turns[0].consuming, *turns[1].producing)):
            results[turns[0].consuming].append((alloc, turns[1]))
        elif holds_scales(alloc.buffer):
            scales[turns[0].consuming[-1]].append((alloc, turns[0]))
        else:
            others.append(_Passage([alloc], turns, is_result=False))
    passages = []
    for filling, members in results.items():
        draining = {op for _, turn in members for op in turn.producing}
        turn = _Turn(filling, tuple(op for op in block_of(filling[0]) if op in draining))
        passages.append(_Passage([alloc for alloc, _ in members], (turn,), is_result=True))
    for mma, members in scales.items():
        work = tuple(op for op in block_of(mma) if any(op in turn.consuming for _, turn in members))
        others.append(_Passage([alloc for alloc, _ in members], (_Turn((), work),), is_result=False))
    return passages + others


def _turns(block: ir.Block, accesses: set[ir.OpView]) -> Iterator[_Turn]:
    """Cuts the accesses to a buffer into turns. In each, threads come first and then MMAs; either may be none."""
    by_threads: list[ir.OpView] = []
    by_mmas: list[ir.OpView] = []
    for statement in block:
        kinds = {is_mma_work(op) for op in (statement, *walk(statement)) if op in accesses}
        if (False in kinds and by_mmas) or (len(kinds) == 2 and by_threads):
            yield _Turn(tuple(by_threads), tuple(by_mmas))
            by_threads, by_mmas = [], []
        if len(kinds) == 2:
            yield from (turn for region in statement.regions for inner in region for turn in _turns(inner, accesses))
        elif kinds:
            (by_mmas if True in kinds else by_threads).append(statement)
    if by_threads or by_mmas:
        yield _Turn(tuple(by_threads), tuple(by_mmas))


def _results_apart(passages: list[_Passage]) -> list[_Passage]:
    """Results of which each is drained before the next is begun, and that are not begun around another."""
    apart: list[_Passage] = []
    for passage in (each for each in passages if each.is_result and not each.turns[0].producing[0].regions):
        if not apart or precedes(apart[-1].turns[0].consuming[-1], passage.turns[0].producing[0]):
            apart.append(passage)
    return apart if len(apart) > 1 else []


def _fits(kernel: Kernel, sharing: list[_Passage]) -> bool:
    """Whether tensor memory holds one copy of every buffer at once, if some take turns."""
    times = {alloc: time for time, passage in enumerate(sharing) for alloc in passage.allocs}
    return has_room(kernel, lifetime=lambda alloc: (times.get(alloc, 0), times.get(alloc, len(sharing))))


def _obstacle(mmas: list[tw.Mma], tensors: GlobalAccesses) -> str | None:
    staged = [as_declared(operand) for mma in mmas for operand in (mma.a, mma.b) if slot_of(operand) is not None]
    if not staged:
        return "no operand comes straight from TMA"
    stages = [stage for view in staged for stage in users(view.owner.source)]
    loads = [user for stage in stages for user in users(stage.view) if isinstance(user, tw.TmaLoad)]
    if any(map(tensors.has_rivals, loads)):
        return "they overwrite an operand's tensor, and so must know when it has been read"
    if any(one.acc == other.acc and not one.is_like(other) for one, other in itertools.combinations(mmas, 2)):
        return "MMAs of different kinds add to one accumulator, and the hardware does not keep their order"
    is_foreseeable = all(runs_without_tiles(mma, tensors) for mma in mmas)
    return None if is_foreseeable else "how often the MMAs run depends on computed values"


def _erase_waits(kernel: Kernel) -> None:
    """Erases the rings through which `lower-dots` awaited each MMA at once."""
    for ring in kernel.walk(tw.NewRing):
        steps = users(ring.ring)
        if any(isinstance(step, tw.Give) and step.after_mma for step in steps):
            # The ops that take a slot go last, since the others use it.
            for step in sorted(steps, key=lambda op: isinstance(op, tw.Take)):
                step.erase()
            ring.erase()


def _reads_by_threads(slot: ir.Value) -> list[tw.Load]:
    stages = (user.view for user in users(slot) if isinstance(user, tw.StageOf))
    return [user for stage in stages for user in users(stage) if isinstance(user, tw.Load)]


def _take_again_for_threads(wait: tw.Wait) -> None:
    """The compute warps take every slot of the ring, and give it back as soon as they have read what they need."""
    with before(wait):
        slot = tw.Wait(wait.ring, token_type("slot")).slot
        for read in _reads_by_threads(wait.slot):
            stage = tw.StageOf(read.memory.owner.source, slot, read.memory.type).view
            replace(read, load_whole(stage, read.tile.type))
        tw.Release(wait.ring, slot)


def _put_in_ring(kernel: Kernel, passages: list[_Passage]) -> None:
    first = passages[0].allocs[0]
    has_two = len(passages) == 1 and not passages[0].keeps_contents and any(map(is_loop, ancestors(first)))
    with before(kernel.body.operations[0], first):
        ring = tw.NewRing(1 + has_two, token_type("ring"), least=1).ring
    for allocs, turns, is_result in passages:
        slots: dict[ir.OpView, ir.Value] = {}
        for turn in turns:
            slots |= _hand_over(ring, turn, is_result, allocs[0])
        for alloc in allocs:
            with after(ring.owner, alloc):
                buffer = tw.Alloc(alloc.buffer.type, ring).buffer
            _reach_through_slots(alloc, buffer, slots)


def _hand_over(ring: ir.Value, turn: _Turn, is_result: bool, located_at: ir.OpView) -> dict[ir.OpView, ir.Value]:
    """Builds one turn of a ring, and gives the slot that each of its statements holds."""
    with before((turn.producing or turn.consuming)[0], located_at):
        acquire = tw.Acquire(ring, token_type("slot"))
    with after((acquire, *turn.producing)[-1], located_at):
        commit = tw.Commit(ring, acquire.slot, after_mma=is_result)
    with before(turn.consuming[0], located_at) if turn.consuming else after(commit):
        wait = tw.Wait(ring, token_type("slot"))
    with after((wait, *turn.consuming)[-1], located_at):
        tw.Release(ring, wait.slot, after_mma=not is_result)
    return dict.fromkeys(turn.producing, acquire.slot) | dict.fromkeys(turn.consuming, wait.slot)


def _reach_through_slots(alloc: tw.Alloc, buffer: ir.Value, slots: dict[ir.OpView, ir.Value]) -> None:
    views = [op for op in users(alloc.buffer) if isinstance(op, tw.Reinterpret)]
    stages: dict[ir.Value, ir.Value] = {}
    for old in (*(view.view for view in views), alloc.buffer):
        for user in (op for op in users(old) if op not in views):
            slot = present(next(filter(None, map(slots.get, itertools.chain([user], ancestors(user)))), None))
            if slot not in stages:
                with after(slot.owner, alloc):
                    stages[slot] = tw.StageOf(buffer, slot, buffer.type).view
            with before(user):
                new = stages[slot] if old == alloc.buffer else tw.Reinterpret(stages[slot], old.type).view
            user.operation.replace_uses_of_with(old, new)
    for op in (*views, alloc):
        op.erase()
