"""The accesses of a role that are not yet safe to collide with, and the steps that would make them so.

An access passes through up to three steps before another thread or another unit may touch the same memory:

    finished    a wait has covered it, if it is asynchronous
    fenced      a proxy fence has followed it, if TMA or the tensor cores come next
    seen        a barrier has followed, over the warp, the role or the cluster
"""

import enum
from collections.abc import Iterable
from typing import NamedTuple

from mlir import ir

from tilewright.dialect import ops as tw
from tilewright.dialect.declare import Agent
from tilewright.dialect.interfaces import COMPLETIONS, Awaits, ClosesGroup, Completion, MemoryAccess
from tilewright.pipelines.analysis.hazards.accesses import PlacedAccess

# The age of an access whose group is still open.
_UNCOMMITTED = -1
# Ages stop here, so that a loop has finitely many states. Too low an age only makes a wait stricter.
_OLDEST = 7


class Scope(enum.IntEnum):
    THREAD = 0
    WARP = 1
    ROLE = 2
    CLUSTER = 3


class Pending(NamedTuple):
    """An earlier access, and how far it has come."""

    access: PlacedAccess
    finished: bool
    # The groups that have been closed since its own.
    age: int = 0
    fenced: bool = False
    seen: Scope = Scope.THREAD
    # A barrier before the fence does not tell other threads of the fence.
    fence_seen: Scope = Scope.THREAD
    # The ring that will report its end.
    signal: ir.Value | None = None
    # The access's slot, under the name that loops and branches have given it by now.
    slot: ir.Value | None = None

    @staticmethod
    def start(access: PlacedAccess) -> "Pending":
        # Even the threads' own loads and stores are asynchronous in TMem.
        is_tmem_access = access.place.space == "tmem" and isinstance(access.op, MemoryAccess)
        finished = access.agent is Agent.THREADS and not is_tmem_access
        awaits_commit = COMPLETIONS.get(access.agent) is Completion.COMMITTED_GROUP
        return Pending(access, finished, _UNCOMMITTED if awaits_commit else 0, slot=access.slot)

    @property
    def involves_tmem(self) -> bool:
        return self.access.place.space in ("tmem", "address")

    @property
    def awaits_fence(self) -> bool:
        return self.access.place.space == "shared" and self.access.agent is Agent.THREADS and not self.fenced

    @property
    def seen_by_hardware(self) -> Scope:
        """Of an access that lacks no fence: the threads that may start a unit on its memory."""
        return self.fence_seen if self.fenced and self.access.writes else self.seen


InFlight = frozenset[Pending]


class Sync(enum.IntEnum):
    """What can be missing between two accesses, in the order in which such things must come."""

    UNFIXABLE = enum.auto()
    STORE_COMMIT = enum.auto()
    STORE_READ = enum.auto()
    STORE_WRITTEN = enum.auto()
    WGMMA_WAIT = enum.auto()
    TMEM_LOADS = enum.auto()
    TMEM_STORES = enum.auto()
    FENCE = enum.auto()
    BARRIER = enum.auto()


class Hazard(NamedTuple):
    """Something that is `missing` after an earlier access. `scope` is the threads that a barrier must join."""

    missing: Sync
    cause: Pending
    scope: Scope = Scope.ROLE


# The wait for an agent's reads, and for its writes. Other agents report to a ring, and no wait can be added for them.
_WAITS = {
    Agent.TMA_STORE: (Sync.STORE_READ, Sync.STORE_WRITTEN),
    Agent.WGMMA: (Sync.WGMMA_WAIT, Sync.WGMMA_WAIT),
    Agent.THREADS: (Sync.TMEM_LOADS, Sync.TMEM_STORES),
}


def to_finish(pending: Pending) -> list[Hazard]:
    """What is missing for an access to be over."""
    if pending.finished:
        return []
    if pending.access.agent not in _WAITS:
        return [Hazard(Sync.UNFIXABLE, pending)]
    for_reads, for_writes = _WAITS[pending.access.agent]
    wait = Hazard(for_writes if pending.access.writes else for_reads, pending)
    return [Hazard(Sync.STORE_COMMIT, pending), wait] if pending.age == _UNCOMMITTED else [wait]


def advanced(state: Iterable[Pending], op: ir.OpView) -> list[Pending] | None:
    """The same accesses after an op, or None if it is not of a kind that brings any of them further."""
    if isinstance(op, tw.Barrier):
        return _after_barrier(state, op)
    if isinstance(op, tw.ProxyFence):
        return [p._replace(fenced=True) if p.awaits_fence else p for p in state]
    if isinstance(op, tw.Commit | tw.Wait):
        return [p if p.finished else _after_signal(p, op) for p in state]
    closes, awaits = ClosesGroup.of(op), Awaits.of(op)
    if closes or awaits:
        return [p if p.finished else _after_group_op(p, closes, awaits) for p in state]
    return None


def _after_barrier(state: Iterable[Pending], barrier: tw.Barrier) -> list[Pending]:
    scope = Scope.CLUSTER if barrier.cluster else Scope.WARP if barrier.warp else Scope.ROLE
    orders_tmem = barrier.tmem

    def published(pending: Pending) -> Pending:
        if not pending.finished or pending.seen_by_hardware >= scope or (pending.involves_tmem and not orders_tmem):
            return pending
        return pending._replace(seen=max(pending.seen, scope), fence_seen=scope if pending.fenced else Scope.THREAD)

    return [published(pending) for pending in state]


def _after_signal(pending: Pending, op: tw.Commit | tw.Wait) -> Pending:
    if COMPLETIONS.get(pending.access.agent) is not Completion.SIGNAL:
        return pending
    if isinstance(op, tw.Commit):
        return pending._replace(signal=op.ring) if op.after_mma and pending.signal is None else pending
    # With more stages, the slot that the wait takes could be an older one.
    if op.ring == pending.signal and op.ring.owner.stages == 1:
        return pending._replace(finished=True, seen=Scope.CLUSTER)
    return pending


def _after_group_op(pending: Pending, closes: ClosesGroup | None, awaits: Awaits | None) -> Pending:
    access = pending.access
    if closes and closes.agent is access.agent:
        pending = pending._replace(age=min(pending.age + 1, _OLDEST))
    if awaits and awaits.covers(access.agent, access.writes, pending.age):
        pending = pending._replace(finished=True, age=0)
    return pending
