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
from tilewright.pipelines.analysis.accesses import Touch

_UNCOMMITTED = -1
_OLDEST = 7


class Scope(enum.IntEnum):
    THREAD = 0
    WARP = 1
    ROLE = 2
    CLUSTER = 3


class Pending(NamedTuple):
    """`age` counts the groups closed since an asynchronous access. `signal` is the ring that reports an MMA's end.

    `slot` is the touch's, under the name that it has by now.
    """

    touch: Touch
    finished: bool
    age: int = 0
    fenced: bool = False
    seen: Scope = Scope.THREAD
    signal: ir.Value | None = None
    slot: ir.Value | None = None

    @staticmethod
    def start(touch: Touch) -> "Pending":
        is_tmem_access = touch.place.space == "tmem" and isinstance(touch.op, tw.Access)
        finished = touch.agent is Agent.THREADS and not is_tmem_access
        return Pending(touch, finished, _UNCOMMITTED if touch.agent is Agent.TMA_STORE else 0, slot=touch.slot)

    @property
    def involves_tmem(self) -> bool:
        return self.touch.place.space in ("tmem", "address")

    @property
    def awaits_fence(self) -> bool:
        return self.touch.place.space == "shared" and self.touch.agent is Agent.THREADS and not self.fenced


State = frozenset[Pending]


class Step(enum.IntEnum):
    """Something missing between two accesses, in the order in which such things must come."""

    UNFIXABLE = enum.auto()
    STORE_COMMIT = enum.auto()
    STORE_READ = enum.auto()
    STORE_WRITTEN = enum.auto()
    WGMMA_WAIT = enum.auto()
    TMEM_LOADS = enum.auto()
    TMEM_STORES = enum.auto()
    FENCE = enum.auto()
    BARRIER = enum.auto()


class Need(NamedTuple):
    step: Step
    cause: Pending
    scope: Scope = Scope.ROLE


def to_finish(pending: Pending) -> list[Need]:
    if pending.finished:
        return []
    touch = pending.touch
    if touch.agent is Agent.TMA_STORE:
        wait = Step.STORE_WRITTEN if touch.writes else Step.STORE_READ
        return [Need(step, pending) for step in ([Step.STORE_COMMIT] if pending.age == _UNCOMMITTED else []) + [wait]]
    if touch.agent is Agent.THREADS:
        return [Need(Step.TMEM_STORES if touch.writes else Step.TMEM_LOADS, pending)]
    return [Need(Step.WGMMA_WAIT if touch.agent is Agent.WGMMA else Step.UNFIXABLE, pending)]


def advanced(state: Iterable[Pending], op: ir.OpView) -> list[Pending]:
    """The same accesses after an op that may wait for them, fence them or close their group."""
    if isinstance(op, tw.Barrier):
        scope, orders_tmem = Scope.CLUSTER if op.cluster else Scope.WARP if op.warp else Scope.ROLE, op.tmem
        return [
            p._replace(seen=scope) if p.finished and p.seen < scope and (orders_tmem or not p.involves_tmem) else p
            for p in state
        ]
    if isinstance(op, tw.ProxyFence):
        return [p._replace(fenced=True, seen=Scope.THREAD) if p.awaits_fence else p for p in state]
    return [p if p.finished else _nearer_its_end(p, op) for p in state]


def _nearer_its_end(pending: Pending, op: ir.OpView) -> Pending:
    agent = pending.touch.agent
    if (agent, type(op)) in ((Agent.TMA_STORE, tw.StoreCommit), (Agent.WGMMA, tw.Wgmma)):
        return pending._replace(age=min(pending.age + 1, _OLDEST))
    if agent is Agent.MMA and isinstance(op, tw.Commit) and op.after_mma and pending.signal is None:
        return pending._replace(signal=op.ring)
    if agent is Agent.MMA and isinstance(op, tw.Wait) and op.ring == pending.signal and op.ring.owner.stages == 1:
        return pending._replace(finished=True, seen=Scope.CLUSTER)
    return pending._replace(finished=True, age=0) if _covers(op, pending) else pending


def _covers(wait: ir.OpView, pending: Pending) -> bool:
    touch = pending.touch
    if isinstance(wait, tw.StoreWait):
        return touch.agent is Agent.TMA_STORE and pending.age >= wait.pending and (wait.written or not touch.writes)
    if isinstance(wait, tw.WgmmaWait):
        return touch.agent is Agent.WGMMA and pending.age >= wait.pending
    return isinstance(wait, tw.TmemWait) and touch.agent is Agent.THREADS and wait.stores == touch.writes
