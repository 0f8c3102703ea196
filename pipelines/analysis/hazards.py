"""Walks a placed kernel and finds each wait, fence and barrier that is missing.

`insert-sync` supplies what is missing and `verify-async` refuses it, so the two cannot disagree. Roles meet only
through rings, so each is followed by itself: a slot must be quiet when its role hands it over.
"""

import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from mlir import ir
from mlir.dialects import func, scf

from tilewright.dialect import ops as tw
from tilewright.dialect.declare import Agent
from tilewright.dialect.verify import walk
from tilewright.pipelines.analysis.accesses import Place, Touch, collide, same_threads, same_warps, touches_of
from tilewright.pipelines.analysis.buffers import rings_of
from tilewright.pipelines.analysis.in_flight import Need, Pending, Scope, State, Step, advanced, to_finish
from tilewright.pipelines.analysis.views import GlobalAccesses
from tilewright.pipelines.kernel import Kernel, role_of
from tilewright.pipelines.rewrite import terminator

# Given what is missing before an op, inserts ops there and returns them, or raises.
Remedy = Callable[[ir.OpView, list[Need], State], list[ir.OpView]]

_ADVANCING = (tw.Barrier, tw.ProxyFence, tw.StoreCommit, tw.GroupWait, tw.TmemWait, tw.Wgmma, tw.Commit, tw.Wait)
# The other blocks of a cluster may not have started, and other roles may not have finished.
_STARTING, _OTHER_ROLES = Place("starting"), Place("roles")


class Hazards:
    def __init__(self, kernel: Kernel, remedy: Remedy, hoists: bool) -> None:
        """With `hoists`, what a loop needs because of code before it is asked for before the loop."""
        self._kernel, self._remedy, self._hoists = kernel, remedy, hoists
        self._tensors, self._rings = GlobalAccesses(kernel), rings_of(kernel)
        self._paired = any(ends.ring.paired for ends in self._rings.values())
        self._spread = kernel.cluster > 1 and not self._paired
        joint = any(op.paired for op in kernel.walk(tw.Mma))
        self._touches = {op: touches_of(op, self._tensors, self._spread, joint) for op in kernel.walk()}
        touches = list(itertools.chain(*self._touches.values()))
        self._async_places = {t.place for t in touches if t.agent is not Agent.THREADS and t.place.space == "shared"}
        self._warps = kernel.whole.warps
        self._settled: dict[tuple[ir.OpView, State], State] = {}

    def find(self) -> None:
        starting = [Pending(Touch(self._kernel.function, _STARTING, True, remote=True), finished=True)]
        self._through_block(self._kernel.body, frozenset(starting if self._spread else []))

    def _through_block(self, block: ir.Block, state: State) -> State:
        roles = [op for op in block if role_of(op)]
        for op in list(block):
            if op in roles:
                state = self._through_roles(roles, state) if op == roles[0] else state
            elif op.regions:
                state = self._through_structure(op, state)
            elif isinstance(op, tw.Op | func.ReturnOp):
                state = self._through_op(op, state)
        return state

    def _through_roles(self, roles: list[ir.OpView], state: State) -> State:
        everything = [
            need for p in state for need in self._to_hand_over(p, to_hardware=True, scope=self._scope(p.touch))
        ]
        self._supply(roles[0], everything, state)
        warps = self._warps
        for op in roles:
            role = role_of(op)
            assert role
            self._warps = role.warps
            left = self._through_block(role.block, frozenset())
            self._supply(terminator(role.block), self._to_leave(left), left)
        self._warps = warps
        ended = [Touch(roles[-1], _OTHER_ROLES, True, remote=self._paired)]
        for region in self._kernel.walk(tw.NewRegion):
            ended.append(Touch(roles[-1], Place("tmem", region.region, 0, region.columns), True))
        return frozenset(Pending(touch, finished=True) for touch in ended)

    def _through_structure(self, op: ir.OpView, state: State) -> State:
        if isinstance(op, scf.IfOp):
            ends = [self._leaving(region, state, op.results) if region.blocks else state for region in op.regions]
            return frozenset().union(*ends)
        if self._hoists:
            touches = [touch for inner in walk(op) for touch in self._touches.get(inner, ())]
            carried_in = [p for p in state if p.touch.place != _STARTING and p.touch.agent is Agent.THREADS]
            outside = [p for p in carried_in if p.touch.op not in set(walk(op))] if touches else []
            state = self._supply(op, self._to_touch(outside, touches), state)
        if (op, state) not in self._settled:
            self._settled[op, state] = self._through_loop(op, state)
        return self._settled[op, state]

    def _through_loop(self, loop: ir.OpView, state: State) -> State:
        is_for = isinstance(loop, scf.ForOp)
        head = loop.regions[0].blocks[0]
        carried = list(head.arguments)[is_for:]
        entering = entry = _renamed(state, list(loop.operands)[3 * is_for :], carried)
        while True:
            version = self._version
            if is_for:
                following, exiting = (
                    self._leaving(loop.regions[0], entry, carried),
                    _renamed(entry, carried, loop.results),
                )
            else:
                tested, forwarded = self._through_block(head, entry), list(terminator(head).operands)[1:]
                continuing = _renamed(tested, forwarded, loop.regions[1].blocks[0].arguments)
                following, exiting = (
                    self._leaving(loop.regions[1], continuing, carried),
                    _renamed(tested, forwarded, loop.results),
                )
            if following <= entry:
                return exiting
            # What was gathered before an insertion may since have been made safe.
            entry = (entry if version == self._version else entering) | following

    _version = 0

    def _leaving(self, region: ir.Region, state: State, targets: Sequence[ir.Value]) -> State:
        block = region.blocks[0]
        return _renamed(self._through_block(block, state), terminator(block).operands, targets)

    def _through_op(self, op: ir.OpView, state: State) -> State:
        touches = self._touches.get(op, [])
        needs = self._to_touch(state, touches)
        if isinstance(op, func.ReturnOp):
            needs += self._to_leave(p for p in state if not p.involves_tmem)
            # A block must outlive the arrivals that its peer sends to it.
            needs += [
                Need(Step.BARRIER, p, Scope.CLUSTER) for p in state if p.touch.place == _OTHER_ROLES and p.touch.remote
            ]
        if isinstance(op, tw.Give):
            needs += [need for p in state if p.touch.slot == op.slot for need in self._to_give(p, op)]
        state = self._after(op, self._supply(op, needs, state))
        if isinstance(op, tw.Give):
            state = frozenset(p for p in state if p.touch.slot != op.slot)
        return state | {
            Pending.start(touch) for touch in touches if not isinstance(op, tw.RegionFree | tw.Take | tw.Carve)
        }

    def _after(self, op: ir.OpView, state: State) -> State:
        if not isinstance(op, _ADVANCING):
            return state
        return frozenset(pending for pending in advanced(state, op) if self._matters(pending))

    def _matters(self, pending: Pending) -> bool:
        touch = pending.touch
        if pending.seen < (Scope.CLUSTER if self._spread else self._scope(touch)):
            return True
        reaches_hardware = touch.slot is not None or (
            touch.writes and any(map(touch.place.overlaps, self._async_places))
        )
        return pending.awaits_fence and reaches_hardware

    def _supply(self, op: ir.OpView, needs: list[Need], state: State) -> State:
        for inserted in self._remedy(op, needs, state) if needs else ():
            self._version += 1
            self._settled.clear()
            state = self._after(inserted, state)
        return state

    @staticmethod
    def _scope(*touches: Touch) -> Scope:
        return Scope.CLUSTER if any(touch.remote for touch in touches) else Scope.ROLE

    def _to_touch(self, state: Iterable[Pending], touches: list[Touch]) -> list[Need]:
        needs = []
        for touch, pending in itertools.product(touches, state):
            earlier = pending.touch
            if earlier.place == _OTHER_ROLES or (earlier.place == _STARTING and isinstance(touch.op, tw.Share)):
                needs += self._to_hand_over(pending, False, self._scope(earlier))
            elif not collide(earlier, touch, self._tensors):
                continue
            elif same_threads(earlier, touch, self._warps):
                needs += to_finish(pending)
            elif earlier.place.space == "global" and earlier.writes and earlier.agent != touch.agent != Agent.THREADS:
                needs.append(Need(Step.UNFIXABLE, pending))
            else:
                scope = Scope.WARP if same_warps(earlier, touch) else self._scope(earlier, touch)
                needs += self._to_hand_over(pending, touch.agent is not Agent.THREADS, scope)
        return needs

    @staticmethod
    def _to_hand_over(pending: Pending, to_hardware: bool, scope: Scope) -> list[Need]:
        needs = to_finish(pending)
        if to_hardware and pending.awaits_fence and pending.touch.writes:
            needs.append(Need(Step.FENCE, pending))
        return [*needs, Need(Step.BARRIER, pending, scope)] if needs or pending.seen < scope else []

    def _to_give(self, pending: Pending, give: tw.Give) -> list[Need]:
        """Every warp arrives at the ring for itself, so no barrier is needed."""
        touch, agents = pending.touch, self._rings[give.ring].agents
        if (touch.agent is Agent.MMA and give.after_mma) or (
            touch.agent is Agent.TMA_LOAD and isinstance(give, tw.Commit)
        ):
            return []
        hardware_follows = agents - {Agent.THREADS} if touch.writes else agents & {Agent.TMA_LOAD}
        return to_finish(pending) + [Need(Step.FENCE, pending)] * bool(pending.awaits_fence and hardware_follows)

    @staticmethod
    def _to_leave(state: Iterable[Pending]) -> list[Need]:
        return [need for pending in state if pending.touch.place.space != "global" for need in to_finish(pending)]


def _renamed(state: State, old: Iterable[ir.Value], new: Iterable[ir.Value]) -> State:
    """Follows slots into the values that a loop or a branch forwards them to."""
    names = dict(zip(old, new, strict=True))
    return frozenset(
        replace(p, touch=replace(p.touch, slot=names[p.touch.slot])) if p.touch.slot in names else p for p in state
    )
