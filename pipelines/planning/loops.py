"""Orders the steps of a loop so that arithmetic runs under its products, within a budget of registers.

A loop has few products, so this tries their orders. In each, a step runs when a product needs it, or earlier if the
warps would otherwise wait. *Late* steps belong to the iteration before the others: the loop is then rotated.
"""

import enum
import itertools
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from tilewright.core.targets import REGISTER_UNIT
from tilewright.pipelines.planning.timeline import Action, Cost, timeline

_MOST_ORDERS = 24
# A result of so few registers may come early, or live on beside its successor from the next iteration.
_FEW_REGISTERS = 8
# A new order must gain this much. Rotating must gain more, since it copies code and leaves the ends unoverlapped.
_REORDERING_GAIN, _ROTATION_GAIN = 1.01, 1.04
# Groups can take turns only if each starts all its products together. Otherwise they drift into one another's way.
_WITHOUT_TURNS = 1.05


class Kind(enum.Enum):
    START = "starts a product"
    FINISH = "awaits a product"
    WORK = "computes, or moves data"
    FETCH = "starts a small load from global memory, which has a long way to come"
    TAKE = "waits for a slot"
    GIVE = "releases a slot"


class Edge(NamedTuple):
    """On the step numbered `source`, of `distance` iterations earlier."""

    source: int
    distance: int = 0


@dataclass
class Step:
    """It `reads` the results of some steps, and `follows` others. Steps that are `tied` cannot be an iteration apart.

    A FINISH has its START as `partner`, and a GIVE its TAKE. `registers` are those of the step's results.
    """

    kind: Kind
    cost: Cost
    registers: int
    reads: list[Edge] = field(default_factory=list)
    follows: list[Edge] = field(default_factory=list)
    tied: list[int] = field(default_factory=list)
    partner: int | None = None
    ring: object = None


class Limits(NamedTuple):
    """What a thread has for the loop's tiles, the groups that share the units, and whether rings can be so deep."""

    registers: int
    groups: int
    has_slots: Callable[[Mapping[object, int]], bool]
    may_rotate: bool
    may_take_turns: bool = False


class Plan(NamedTuple):
    """`slots` are the depths that rings need for it."""

    order: tuple[int, ...]
    late: frozenset[int]
    cycles: float
    registers: int
    slots: dict[object, int]


class Choice(NamedTuple):
    """The plan to follow, and a faster one if the limits rule that out."""

    chosen: Plan
    forgone: Plan | None


def choose(steps: Sequence[Step], limits: Limits) -> Choice:
    as_written = _Rotation(steps, frozenset(), limits).plan(tuple(range(len(steps))))
    plans = [as_written]
    for late in _late_sets(steps) if limits.may_rotate else [frozenset[int]()]:
        plans += _Rotation(steps, late, limits).plans()

    def cycles(plan: Plan) -> float:
        return plan.cycles * (_ROTATION_GAIN if plan.late else 1 if plan is as_written else _REORDERING_GAIN)

    def rank(plan: Plan) -> tuple[int, float, int]:
        excess = max(plan.registers - limits.registers, 0)
        return -(-excess // REGISTER_UNIT), cycles(plan), plan.registers

    chosen = next(plan for plan in sorted(plans, key=rank) if not plan.slots or limits.has_slots(plan.slots))
    ruled_out = (plan for plan in plans if plan.registers > limits.registers or plan.slots)
    faster = [plan for plan in ruled_out if plan.cycles * _ROTATION_GAIN**2 < chosen.cycles]
    return Choice(chosen, min(faster, key=rank, default=None))


def _late_sets(steps: Sequence[Step]) -> list[frozenset[int]]:
    """For each product, that product and whatever must come with it. What only touches up its sum may come too."""
    found = [frozenset[int]()]
    for start in (number for number, step in enumerate(steps) if step.kind is Kind.START):
        late = _closed(steps, {start})
        readers = {at for at, step in enumerate(steps) if any(edge.source in late for edge in step.reads)}
        found += [late, _closed(steps, late | readers)]
    has_early_work = [late for late in found if any(_is_work(step) for at, step in enumerate(steps) if at not in late)]
    return list(dict.fromkeys([frozenset(), *has_early_work]))


def _is_work(step: Step) -> bool:
    return step.kind is Kind.START or (step.kind is Kind.WORK and step.registers > _FEW_REGISTERS)


def _closed(steps: Sequence[Step], seeds: set[int] | frozenset[int]) -> frozenset[int]:
    """The steps that are late if the seeds are: those after them, and the waits for slots that only they use."""
    late, size = set(seeds), 0
    while size < len(late):
        size = len(late)
        used_early = {edge.source for at, step in enumerate(steps) if at not in late for edge in step.reads}
        for at, step in enumerate(steps):
            before = [edge.source for edge in step.reads + step.follows if not edge.distance]
            if late.intersection(before + step.tied) or (step.kind is Kind.TAKE and at not in used_early):
                late.add(at)
    return frozenset(late)


class _Rotation:
    """The loop in which some steps are late. Sets of steps are bit masks."""

    def __init__(self, steps: Sequence[Step], late: frozenset[int], limits: Limits) -> None:
        self._steps, self._late, self._limits = steps, late, limits
        self._starts = [at for at, step in enumerate(steps) if step.kind is Kind.START]
        self._after = [
            _mask(edge.source for edge in step.reads + step.follows if not self._distance(edge, at))
            for at, step in enumerate(steps)
        ]
        self._readers = [0] * len(steps)
        for at, step in enumerate(steps):
            for edge in step.reads:
                self._readers[edge.source] |= 1 << at
        self._ancestors = _ancestors(self._after)
        if late and self._ancestors:
            self._reuse_registers()

    def _distance(self, edge: Edge, at: int) -> int:
        """How many turns of the rotated loop an edge spans."""
        return edge.distance + (at in self._late) - (edge.source in self._late)

    def _reuse_registers(self) -> None:
        """A tile for the next turn waits until this turn's has been read, or else it would have to be copied."""
        for at, step in enumerate(self._steps):
            for edge in (edge for edge in step.reads if self._distance(edge, at)):
                is_large = self._steps[edge.source].registers > _FEW_REGISTERS
                if is_large and at != edge.source and not self._ancestors[at] >> edge.source & 1:
                    self._after[edge.source] |= 1 << at
                    self._ancestors = _ancestors(self._after)

    def plans(self) -> Iterator[Plan]:
        if not self._ancestors:
            return
        orders = set()
        for starts, eager in itertools.product(itertools.islice(self._orders(()), _MOST_ORDERS), (False, True)):
            drained: set[int] = set()
            while (order := self._order(starts, drained, eager)) not in orders:
                orders.add(order)
                plan = self.plan(order)
                yield plan
                if plan.registers <= self._limits.registers:
                    break
                # Whatever can finish before the last product ahead of the peak now does.
                pressures = self._pressures(order)
                ahead = order[: pressures.index(max(pressures)) + 1]
                drained.update([at for at in ahead if at in starts and at not in drained][-1:])

    def _orders(self, first: tuple[int, ...]) -> Iterator[tuple[int, ...]]:
        rest = [at for at in self._starts if at not in first]
        if not rest:
            yield first
        for at in rest:
            if not self._ancestors[at] & _mask(rest):
                yield from self._orders((*first, at))

    def _order(self, starts: Sequence[int], drained: set[int], eager: bool) -> tuple[int, ...]:
        steps, order, placed = self._steps, list[int](), 0
        waiting = [at for at, step in enumerate(steps) if step.kind is not Kind.START]
        for position, start in enumerate([*starts, None]):
            unstarted = _mask(starts[position:])
            for wanted in self._goals(start, start in drained, unstarted):
                while True:
                    ready = [at for at in waiting if not self._after[at] & ~placed]
                    following = self._next(ready, wanted & ~placed, order, None if eager else placed)
                    if following is None:
                        break
                    waiting.remove(following)
                    order.append(following)
                    placed |= 1 << following
            if start is not None:
                order.append(start)
                placed |= 1 << start
        return tuple(order)

    def _goals(self, start: int | None, is_drained: bool, unstarted: int) -> Iterator[int]:
        """What must be placed before a product, or before the end. Draining first uses up the earlier products."""
        if is_drained:
            finishes = _mask(at for at, step in enumerate(self._steps) if step.kind is Kind.FINISH)
            goal = 0
            for at, ancestors in enumerate(self._ancestors):
                follows_a_wait = (ancestors | 1 << at) & finishes
                is_operand = self._steps[at].kind is Kind.WORK and self._readers[at] & unstarted
                if follows_a_wait and not (ancestors | 1 << at) & unstarted and not is_operand:
                    goal |= ancestors | 1 << at
            yield goal
        yield -1 if start is None else self._ancestors[start]

    def _next(self, ready: list[int], wanted: int, order: list[int], placed: int | None) -> int | None:
        """Given what is `placed`, work that takes more registers is put off until its result can be used."""
        steps = self._steps
        if urgent := [at for at in ready if steps[at].kind in (Kind.GIVE, Kind.FETCH)]:
            return urgent[0]
        needed = [at for at in ready if wanted >> at & 1]
        work = [at for at in ready if steps[at].kind is Kind.WORK]
        finishes = [at for at in ready if steps[at].kind is Kind.FINISH]
        if not any(at in finishes for at in needed):
            return next((at for at in needed if at in work), next(iter(needed), None))
        for at in sorted(work, key=lambda at: at not in needed):
            if placed is None or self._is_lean(at, placed) or (at in needed and self._is_used_before(at, finishes)):
                return at
        # Products finish in the order in which they start.
        return min(finishes, key=lambda at: order.index(steps[at].partner or 0))

    def _is_used_before(self, at: int, finishes: list[int]) -> bool:
        readers = (reader for reader in range(len(self._steps)) if self._readers[at] >> reader & 1)
        return any(not self._ancestors[reader] & _mask(finishes) for reader in readers)

    def _is_lean(self, at: int, placed: int) -> bool:
        dying = (source for source, _ in self._steps[at].reads if not self._readers[source] & ~placed & ~(1 << at))
        return self._steps[at].registers <= _FEW_REGISTERS + sum(self._steps[source].registers for source in dying)

    def plan(self, order: tuple[int, ...]) -> Plan:
        started: list[int | None] = []
        actions = []
        for at in order:
            step = self._steps[at]
            started += [at] if step.kind is Kind.START else []
            actions.append(Action(step.cost, started[::-1].index(step.partner) if step.kind is Kind.FINISH else None))
        cycles = timeline(actions, rounds=1).shared_by(self._limits.groups)
        if self._limits.may_take_turns and not self._starts_together(order):
            cycles *= _WITHOUT_TURNS
        return Plan(order, self._late, cycles, max(self._pressures(order)), self._slots(order))

    def _starts_together(self, order: Sequence[int]) -> bool:
        kinds = [self._steps[at].kind for at in order]
        return Kind.START not in kinds[kinds.index(Kind.FINISH) :]

    def _pressures(self, order: Sequence[int]) -> list[int]:
        """The registers that are live after each step. A result may take those of an operand that dies."""
        position = {at: place for place, at in enumerate(order)}
        deaths = dict(position)
        for at, step in enumerate(self._steps):
            for edge in step.reads:
                read_at = position[at] + len(order) * self._distance(edge, at)
                deaths[edge.source] = max(deaths[edge.source], read_at)
        changes = [0] * len(order)
        for at, death in deaths.items():
            registers = self._steps[at].registers
            changes[0] += registers * (death // len(order))
            changes[position[at]] += registers
            changes[death % len(order)] -= registers
        return list(itertools.accumulate(changes))

    def _slots(self, order: Sequence[int]) -> dict[object, int]:
        """A ring whose slots are held longer than as written needs those, the awaited one, and a turn's to fill."""
        held, as_written = self._held(order, self._late), self._held(range(len(order)), frozenset())
        takes = Counter(step.ring for step in self._steps if step.kind is Kind.TAKE)
        longer = [ring for ring, count in held.items() if count > (0 if self._late else as_written[ring])]
        return {ring: held[ring] + 1 + takes[ring] for ring in longer}

    def _held(self, order: Sequence[int], late: frozenset[int]) -> Counter[object]:
        """For each ring, how far back its oldest held slot lies at most, when any slot is awaited."""
        steps, most = self._steps, Counter[object]()
        taken: dict[object, list[tuple[int, int]]] = {step.ring: [] for step in steps if step.kind is Kind.TAKE}
        for turn, at in itertools.product(range(3), order):
            step, iteration = steps[at], turn - (at in late)
            if step.kind is Kind.TAKE and iteration >= 0:
                for ring, slots in taken.items():
                    most[ring] = max(most[ring], len(list(itertools.dropwhile(lambda slot: slot[0] < 0, slots))))
                taken[step.ring].append((at, iteration))
            elif step.kind is Kind.GIVE and iteration >= 0:
                slots = taken[step.ring]
                slots[slots.index((step.partner or 0, iteration))] = -1, iteration
        return most


def _mask(numbers: Iterator[int] | Sequence[int]) -> int:
    return sum(1 << number for number in set(numbers))


def _ancestors(after: list[int]) -> list[int]:
    """All that each step comes after, or nothing if the edges form a cycle."""
    found: dict[int, int] = {}
    done = 0
    while len(found) < len(after):
        count = len(found)
        for at, mask in enumerate(after):
            if at not in found and not mask & ~done:
                found[at] = mask
                for source, earlier in found.items():
                    found[at] |= earlier if mask >> source & 1 else 0
                done |= 1 << at
        if count == len(found):
            return []
    return [found[at] for at in range(len(after))]
