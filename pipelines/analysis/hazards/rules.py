"""What must come between the accesses that are in flight and a later op."""

import functools
import itertools
from collections.abc import Iterable

from tilewright.dialect import ops as tw
from tilewright.dialect.declare import Agent
from tilewright.dialect.interfaces import COMPLETIONS, Completion, End, Ordering
from tilewright.pipelines.analysis.buffers import end_of, rings_of
from tilewright.pipelines.analysis.hazards.accesses import (
    ACQUIRED,
    OTHER_ROLES,
    STARTING,
    KernelAccesses,
    PlacedAccess,
    by_first_thread,
    collide,
    likeness,
    same_threads,
    same_warps,
)
from tilewright.pipelines.analysis.hazards.in_flight import Hazard, InFlight, Pending, Scope, Sync, to_finish
from tilewright.pipelines.ir.kernel import Kernel


class Rules:
    """The rules for one kernel. `warps` is the size of the role that is being followed."""

    def __init__(self, kernel: Kernel) -> None:
        self._rings = rings_of(kernel)
        self.accesses = KernelAccesses(kernel, paired=any(ends.ring.paired for ends in self._rings.values()))
        self.warps = kernel.whole.warps
        self._likeness = functools.cache(likeness)
        self._barrier_between = functools.cache(self._find_barrier_between)

    def before_accesses(self, state: Iterable[Pending], accesses: Iterable[PlacedAccess]) -> list[Hazard]:
        hazards = []
        for later, pending in itertools.product(accesses, state):
            earlier = pending.access
            if earlier.place is OTHER_ROLES or (earlier.place is STARTING and later.needs_peers):
                hazards += _to_publish(pending, _scope_of(earlier), to_hardware=False)
            elif _is_ordered_by_op(earlier, later):
                hazards += _to_publish(pending, Scope.ROLE, to_hardware=False)
            elif pending.slot != later.slot or (scope := self._barrier_between(earlier, later)) is None:
                continue
            elif scope is Scope.THREAD:
                hazards += to_finish(pending)
            elif _may_overtake(later, earlier):
                hazards.append(Hazard(Sync.UNFIXABLE, pending))
            else:
                hazards += _to_publish(pending, scope, to_hardware=later.agent is not Agent.THREADS)
        return hazards

    def before_give(self, state: InFlight, give: tw.Give) -> list[Hazard]:
        """A slot must be quiet when it is handed over. Every warp arrives for itself, so no barrier is needed."""
        ring_agents, slot = self._rings[give.ring].agents, give.slot
        hazards = []
        for pending in state:
            if pending.slot != slot or _reports_to_ring(pending.access, give):
                continue
            hazards += to_finish(pending)
            # Any unit may go on to read what was written, but only a copy overwrites what was read.
            followers = ring_agents - {Agent.THREADS} if pending.access.writes else ring_agents & {Agent.TMA_LOAD}
            if pending.awaits_fence and followers:
                hazards.append(Hazard(Sync.FENCE, pending))
        return hazards

    def before_roles(self, state: InFlight) -> list[Hazard]:
        """Roles start from nothing in flight, so everything earlier is made visible to every thread and unit."""
        return [hazard for p in state for hazard in _to_publish(p, _scope_of(p.access), to_hardware=True)]

    def before_role_ends(self, state: Iterable[Pending]) -> list[Hazard]:
        on_chip = (pending for pending in state if pending.access.place.space != "global")
        return [hazard for pending in on_chip for hazard in to_finish(pending)]

    def before_exit(self, state: InFlight) -> list[Hazard]:
        # Freeing a region has already asked for all that TMem needs.
        hazards = self.before_role_ends(pending for pending in state if not pending.involves_tmem)
        # A block must outlive the arrivals that its peer sends to it.
        peers = [pending for pending in state if pending.access.place is OTHER_ROLES and pending.access.remote]
        return hazards + [Hazard(Sync.BARRIER, pending, Scope.CLUSTER) for pending in peers]

    def still_unsafe(self, state: Iterable[Pending]) -> InFlight:
        """Drops the accesses that need nothing more, and those for which a later one can stand."""
        unseen, unfenced = [], []
        for pending in state:
            widest = Scope.CLUSTER if self.accesses.cluster_shares_tensors else _scope_of(pending.access)
            if pending.seen_by_hardware < widest:
                unseen.append(pending)
            elif pending.awaits_fence and (pending.slot is not None or self.accesses.feeds_hardware(pending.access)):
                unfenced.append(pending)
        # The last of like accesses stands for all, and so does the last of those to one place that lack only a fence.
        for kept in (unseen, unfenced):
            kept.sort(key=lambda pending: (self.accesses.rank[pending.access], -pending.seen))
        by_likeness = {(self._likeness(p.access), *p[1:]): p for p in unseen}
        by_place = {(p.access.place, p.access.writes, p.slot): p for p in unfenced}
        return frozenset([*by_likeness.values(), *by_place.values()])

    def _find_barrier_between(self, earlier: PlacedAccess, later: PlacedAccess) -> Scope | None:
        """The threads that must meet between two accesses, or None if the order of those does not matter."""
        if not collide(earlier, later, self.accesses.tensors):
            return None
        if same_threads(earlier, later, self.warps):
            return Scope.THREAD
        if same_warps(earlier, later):
            return Scope.WARP
        return max(_scope_of(earlier), _scope_of(later))


def _is_ordered_by_op(earlier: PlacedAccess, later: PlacedAccess) -> bool:
    """A few threads acquire or release for their whole role, so a barrier must join them to the rest."""
    if later.place.space != "global" or (by_first_thread(earlier.op) and by_first_thread(later.op)):
        return False
    ordering = Ordering.of(later.op)
    return earlier.place is ACQUIRED or (earlier.place.space == "global" and ordering is not None and ordering.releases)


def _scope_of(access: PlacedAccess) -> Scope:
    return Scope.CLUSTER if access.remote else Scope.ROLE


def _to_publish(pending: Pending, scope: Scope, to_hardware: bool) -> list[Hazard]:
    """What is missing before other threads of the scope, or a unit that they start, may touch the same memory."""
    hazards = to_finish(pending)
    if to_hardware and pending.awaits_fence and pending.access.writes:
        hazards.append(Hazard(Sync.FENCE, pending))
    # The barrier must come after any wait or fence, even if there has been one before.
    if hazards or (pending.seen_by_hardware if to_hardware else pending.seen) < scope:
        hazards.append(Hazard(Sync.BARRIER, pending, scope))
    return hazards


def _may_overtake(later: PlacedAccess, earlier: PlacedAccess) -> bool:
    """Whether a copy unit follows another agent's write to global memory, which no op of the dialect orders."""
    follows_global_write = earlier.place.space == "global" and earlier.writes
    return follows_global_write and later.agent not in (earlier.agent, Agent.THREADS)


def _reports_to_ring(access: PlacedAccess, give: tw.Give) -> bool:
    """Whether the slot arrives only once the access is over."""
    completion = COMPLETIONS.get(access.agent)
    if completion is Completion.SIGNAL:
        return give.after_mma
    return completion is Completion.SLOT and end_of(give) is End.PRODUCER
