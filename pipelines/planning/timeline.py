"""When one group of warps uses each unit, as it goes round a loop. All times are cycles, and estimates."""

import enum
from collections.abc import Sequence
from typing import NamedTuple

# From a product's last instruction until its reader can go on.
_DRAIN_CYCLES = 70
_ROUNDS = 3
# Groups seldom interleave perfectly, so two bounds that are near each other add up to a little more than either.
_OVERLAP = 4


class Unit(enum.Enum):
    TENSOR = "tensor cores"
    ARITHMETIC = "arithmetic"
    SPECIAL = "special functions"


class Cost(NamedTuple):
    """How long a step keeps each unit busy, and then how long its warp stalls."""

    tensor: int = 0
    arithmetic: int = 0
    special: int = 0
    stall: int = 0


class Action(NamedTuple):
    """A step that starts a product, computes, or waits until only `pending` products run."""

    cost: Cost
    pending: int | None = None


class Busy(NamedTuple):
    unit: Unit
    start: int
    stop: int


class Timeline(NamedTuple):
    """One iteration in the steady state, which takes a group `cycles` if no other group is in its way."""

    cycles: int
    busy: list[Busy]

    def load(self, unit: Unit) -> int:
        return sum(each.stop - each.start for each in self.busy if each.unit is unit)

    def shared_by(self, groups: int) -> float:
        """How long an iteration takes when so many groups share the units."""
        busiest = groups * max(map(self.load, Unit))
        return float((self.cycles**_OVERLAP + busiest**_OVERLAP) ** (1 / _OVERLAP))


def timeline(actions: Sequence[Action], rounds: int = _ROUNDS) -> Timeline:
    """Within a stretch between products and waits, the assembler interleaves arithmetic with special functions."""
    free = dict.fromkeys(Unit, 0)
    ends: list[int] = []
    now = 0
    for _ in range(rounds):
        began, busy = now, []
        for cost, pending in actions:
            if cost.tensor or pending is not None:
                now = max(now, free[Unit.ARITHMETIC], free[Unit.SPECIAL])
            if pending is not None and len(ends) > pending:
                now = max(now, ends[-1 - pending] + _DRAIN_CYCLES)
            for unit, cycles in zip(Unit, cost, strict=False):
                if cycles:
                    start = max(now, free[unit])
                    free[unit] = start + cycles
                    busy.append(Busy(unit, start - began, free[unit] - began))
            ends += [free[Unit.TENSOR]] if cost.tensor else []
            if cost.stall:
                now = max(now, free[Unit.ARITHMETIC]) + cost.stall
        now = max(now, free[Unit.ARITHMETIC], free[Unit.SPECIAL])
        if all(pending is None for _, pending in actions):
            now = max(now, free[Unit.TENSOR])
    return Timeline(now - began, busy)
