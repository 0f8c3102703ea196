"""Walks a placed kernel, and hands each missing wait, fence and barrier to a remedy.

Roles meet only through rings, so each is followed by itself: a slot must be quiet when its role hands it over.
"""

from collections.abc import Callable, Mapping

from mlir import ir
from mlir.dialects import func, scf

from tilewright.dialect import ops as tw
from tilewright.dialect.declare import Agent
from tilewright.pipelines.analysis.dataflow import ForwardDataflow
from tilewright.pipelines.analysis.hazards.accesses import STARTING, PlacedAccess
from tilewright.pipelines.analysis.hazards.in_flight import Hazard, InFlight, Pending, advanced, to_finish
from tilewright.pipelines.analysis.hazards.rules import Rules
from tilewright.pipelines.ir.kernel import Kernel
from tilewright.pipelines.ir.rewrite import terminator

# Given the hazards before an op, in the program order of their causes, inserts ops there and returns them, or raises.
Remedy = Callable[[ir.OpView, list[Hazard], InFlight], list[ir.OpView]]


def find_hazards(kernel: Kernel, remedy: Remedy, hoists: bool) -> None:
    """With `hoists`, what a loop needs because of code before it is asked for before the loop."""
    HazardFinder(kernel, remedy, hoists).run()


class HazardFinder(ForwardDataflow[InFlight]):
    def __init__(self, kernel: Kernel, remedy: Remedy, hoists: bool) -> None:
        super().__init__()
        self._kernel = kernel
        self._remedy = remedy
        self._hoists = hoists
        self._rules = Rules(kernel)
        self._accesses = self._rules.accesses

    def run(self) -> None:
        self.through_block(self._kernel.body, self._left_by(self._kernel.function))

    def transfer(self, op: ir.OpView, state: InFlight) -> InFlight:
        if isinstance(op, func.ReturnOp):
            return self._supply(op, self._rules.before_exit(state), state)
        if not isinstance(op, tw.Op):
            return state
        if isinstance(op, tw.Give):
            state = self._supply(op, self._rules.before_give(state, op), state)
            return frozenset(pending for pending in self._after(op, state) if pending.slot != op.slot)
        if isinstance(op, tw.ReleaseOverlap):
            return self._supply(op, [each for p in state if p.slot == op.slot for each in to_finish(p)], state)
        accesses = self._accesses.of(op)
        if not accesses:
            return self._after(op, state)
        state = self._supply(op, self._rules.before_accesses(state, accesses), state)
        started = [Pending.start(access) for access in accesses if access.lingers]
        return self._after(op, state).union(started)

    def join(self, at: ir.OpView, one: InFlight, other: InFlight) -> InFlight:
        return one | other

    def rename(self, state: InFlight, names: Mapping[ir.Value, ir.Value]) -> InFlight:
        return frozenset(p._replace(slot=names[p.slot]) if p.slot is not None and p.slot in names else p for p in state)

    def after_edits(self, loop: ir.OpView, returning: InFlight) -> InFlight:
        # Accesses from outside the loop may have been made safe since.
        inside = self._accesses.inside(loop)
        return frozenset(pending for pending in returning if pending.access in inside)

    def through_role(self, op: scf.ExecuteRegionOp, state: InFlight) -> InFlight:
        """The roles run at once, so all are followed on coming to the first."""
        roles = self._kernel.roles
        if op != roles[0].block.owner:
            return state
        self._supply(op, self._rules.before_roles(state), state)
        for role in roles:
            self._rules.warps = role.warps
            left = self.through_block(role.block, frozenset())
            self._supply(terminator(role.block), self._rules.before_role_ends(left), left)
        self._rules.warps = self._kernel.whole.warps
        return self._left_by(roles[-1].block.owner)

    def through_loop(self, loop: ir.OpView, state: InFlight) -> InFlight:
        if self._hoists:
            state = self._supply(loop, self._hazards_on_entry(loop, state), state)
        return super().through_loop(loop, state)

    def _hazards_on_entry(self, loop: ir.OpView, state: InFlight) -> list[Hazard]:
        """What a loop lacks because of the threads' accesses before it, which need not be paid in each iteration."""
        inside = self._accesses.inside(loop)
        outside = [p for p in state if p.access.agent is Agent.THREADS and p.access not in inside]
        hazards = self._rules.before_accesses([p for p in outside if p.access.place is not STARTING], inside)
        if not hazards or not self.nesting_of(loop).is_innermost:
            return hazards
        # The barriers that the loop needs for its own sake may cover these too.
        super().through_loop(loop, state.difference(outside))
        uncovered = self._causes_in_one_iteration(loop, state)
        return [hazard for hazard in hazards if hazard.cause.access in uncovered]

    def _causes_in_one_iteration(self, loop: ir.OpView, state: InFlight) -> set[PlacedAccess]:
        """The accesses that would cause a hazard in a loop. Nothing is remedied."""
        causes: set[PlacedAccess] = set()

        def note(op: ir.OpView, hazards: list[Hazard], state: InFlight) -> list[ir.OpView]:
            causes.update(hazard.cause.access for hazard in hazards)
            return []

        remedy, self._remedy = self._remedy, note
        self.iterate(loop, state)
        self._remedy = remedy
        return causes

    def _left_by(self, op: ir.OpView) -> InFlight:
        """What other threads may still be doing when the kernel starts, or when a role ends."""
        return frozenset(Pending(access, finished=True) for access in self._accesses.of(op))

    def _after(self, op: ir.OpView, state: InFlight) -> InFlight:
        further = advanced(state, op)
        return state if further is None else self._rules.still_unsafe(further)

    def _supply(self, op: ir.OpView, hazards: list[Hazard], state: InFlight) -> InFlight:
        """The state after whatever the remedy puts before an op."""
        if not hazards:
            return state
        # A state is a set, whose order changes from run to run and must not reach the output.
        hazards.sort(key=lambda hazard: self._accesses.rank[hazard.cause.access])
        for inserted in self._remedy(op, hazards, state):
            self.note_edit()
            state = self._after(inserted, state)
        return state
