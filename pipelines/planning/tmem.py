"""Plans tensor memory over lanes, columns and time.

Two regions of one size can always be merged into one of twice the size, so the best way to hold a total is its binary
digits: 288 columns are 256 + 32. For the same reason, whatever fits a total fits every larger one. That leaves one
question for each total: do the tensors fit in a strip of that many columns, with a wall between regions?

              column 0                       256      288
    lane  0   | accumulator a | tensor with   | small  |     a and b are `half` tensors. Tensors that are never
    lane 16   | accumulator b | all the lanes | tensor |     live together may take the same place.

First fit usually answers yes at once. Otherwise a complete search decides: without limit where a run of overlapping
lifetimes has at most `EXACT_TENSORS` tensors, and within a fixed amount of work where it has more.
"""

import bisect
import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tilewright.core.targets import WARP_SIZE, Target
from tilewright.pipelines.planning.lifetimes import crowds_of, episodes_of, neighbours_of

EXACT_TENSORS = 8

_SMALLEST_REGION, _LARGEST_REGION = Target.tmem_least_columns, Target.tmem_columns
_LOWER, _UPPER, _BOTH = 1, 2, 3
# Effort is counted in tensors visited rather than in time, so that a plan is the same on every machine.
_REORDERING_VISITS = 1_000_000
_MOST_REORDERINGS = 400
_SEARCH_VISITS = 200_000


@dataclass(frozen=True)
class Tensor:
    """Columns that are live from step `first` to step `last`, both included.

    A `half` tensor takes 16 lanes of each quarter, at lane offset 0 or 16; `lower_only` pins it to 0. `alignment` is
    in columns, and at most 32, since no more is known about a region's base.
    """

    columns: int
    first: int
    last: int
    half: bool = False
    alignment: int = 1
    lower_only: bool = False

    def __post_init__(self) -> None:
        if self.columns < 1 or self.first > self.last or self.alignment < 1 or _SMALLEST_REGION % self.alignment:
            raise ValueError(f"{self} needs a column, first <= last, and an alignment that divides {_SMALLEST_REGION}")


@dataclass(frozen=True)
class Place:
    """Where a tensor lies: an index into the plan's regions, and offsets from that region's base."""

    region: int
    lane: int
    column: int


@dataclass(frozen=True)
class Plan:
    """The columns of each region, largest first, and a place for each tensor."""

    regions: tuple[int, ...]
    places: tuple[Place, ...]


def plan(tensors: Sequence[Tensor], capacity: int = _LARGEST_REGION) -> Plan | None:
    """The plan with the fewest columns, and then the fewest regions, or None if none is found within `capacity`."""
    if not tensors:
        return Plan((), ())
    if any(tensor.columns > _LARGEST_REGION for tensor in tensors):
        return None
    episodes = [_Episode(tensors, indices) for indices in episodes_of(tensors)]
    totals = range(_SMALLEST_REGION, min(capacity, _LARGEST_REGION * len(tensors)) + 1, _SMALLEST_REGION)
    # A thorough attempt is slow only when it fails, so those start from a known fit and end at the first failure.
    best = next(filter(None, (_fit(episodes, _Strip(total), effort=0) for total in totals)), None)
    for total in reversed(totals):
        if best is None or total < sum(best.regions):
            tighter = _fit(episodes, _Strip(total), effort=1 / len(tensors))
            if tighter is None:
                break
            best = tighter
    return best


class _Spot(NamedTuple):
    lanes: int
    start: int


class _Strip:
    """The regions of a total, end to end."""

    def __init__(self, total: int) -> None:
        largest, rest = divmod(total, _LARGEST_REGION)
        digits = [1 << bit for bit in reversed(range(rest.bit_length())) if rest >> bit & 1]
        self.total = total
        self.regions = (*[_LARGEST_REGION] * largest, *digits)
        self._walls = [0, *itertools.accumulate(self.regions)]

    def lowest_start(self, tensor: Tensor, floor: int) -> int:
        """The first column from `floor` on where the tensor is aligned and inside a region, or else the total."""
        start = floor + -floor % tensor.alignment
        for wall in self._walls:
            if start + tensor.columns <= wall:
                return start
            start = max(start, wall)
        return self.total

    def place(self, spot: _Spot) -> Place:
        region = bisect.bisect_right(self._walls, spot.start) - 1
        return Place(region, WARP_SIZE // 2 if spot.lanes == _UPPER else 0, spot.start - self._walls[region])


def _lane_choices(tensor: Tensor) -> tuple[int, ...]:
    if not tensor.half:
        return (_BOTH,)
    return (_LOWER,) if tensor.lower_only else (_LOWER, _UPPER)


class _Episode:
    """A run of tensors with overlapping lifetimes."""

    def __init__(self, tensors: Sequence[Tensor], indices: list[int]) -> None:
        self.indices = indices
        self.tensors = [tensors[index] for index in indices]
        self.neighbours = neighbours_of(self.tensors)
        self.crowds = crowds_of(self.tensors)

    def overflows(self, strip: _Strip, floors: dict[int, int]) -> bool:
        """Whether these tensors cannot fit, each at or above its floor, even with no columns wasted between them."""
        for crowd in self.crowds:
            whole = halves = lower = widest = 0
            for floor, index in sorted([(floors[i], i) for i in crowd if i in floors], reverse=True):
                tensor = self.tensors[index]
                if tensor.half:
                    halves += tensor.columns
                    lower += tensor.columns * tensor.lower_only
                    widest = max(widest, tensor.columns, lower, -(-halves // 2))
                else:
                    whole += tensor.columns
                if floor + whole + widest > strip.total:
                    return True
        return False


def _fit(episodes: Sequence[_Episode], strip: _Strip, effort: float) -> Plan | None:
    """A plan in the strip's regions. `effort` is each tensor's share of the work allowed; zero is first fit alone."""
    for episode in episodes:
        if episode.overflows(strip, {i: strip.lowest_start(tensor, 0) for i, tensor in enumerate(episode.tensors)}):
            return None
    places: dict[int, Place] = {}
    for episode in episodes:
        count = len(episode.tensors)
        if effort and count > EXACT_TENSORS:
            round_visits = 16 * count + sum(map(len, episode.neighbours))
            rounds = min(_MOST_REORDERINGS, int(effort * count * _REORDERING_VISITS / round_visits))
            spots = _reorder(episode, strip, 1 + rounds) or _search(episode, strip, effort * count * _SEARCH_VISITS)
        else:
            spots = _reorder(episode, strip, 1) or _search(episode, strip, math.inf if effort else 0)
        if not spots:
            return None
        places |= {episode.indices[index]: strip.place(spot) for index, spot in spots.items()}
    used = 1 + max(place.region for place in places.values())
    return Plan(strip.regions[:used], tuple(places[index] for index in range(len(places))))


def _reorder(episode: _Episode, strip: _Strip, rounds: int) -> dict[int, _Spot] | None:
    """First fit, widest first. A tensor that finds no place goes to the front for the next round."""
    tensors = episode.tensors
    order = sorted(range(len(tensors)), key=lambda i: (tensors[i].half, -tensors[i].columns, not tensors[i].lower_only))
    for _ in range(rounds):
        spots: dict[int, _Spot] = {}
        for index in order:
            taken = sorted(
                (spots[other].start, spots[other].start + tensors[other].columns, spots[other].lanes)
                for other in episode.neighbours[index]
                if other in spots
            )
            choices = [_lowest_gap(strip, tensors[index], lanes, taken) for lanes in _lane_choices(tensors[index])]
            spot = min(choices, key=lambda choice: choice.start)
            if spot.start < strip.total:
                spots[index] = spot
        if len(spots) == len(tensors):
            return spots
        order.sort(key=spots.__contains__)
    return None


def _lowest_gap(strip: _Strip, tensor: Tensor, lanes: int, taken: Iterable[tuple[int, int, int]]) -> _Spot:
    lowest = strip.lowest_start(tensor, 0)
    for start, end, their_lanes in taken:
        if lowest + tensor.columns <= start:
            break
        if end > lowest and lanes & their_lanes:
            lowest = strip.lowest_start(tensor, end)
    return _Spot(lanes, lowest)


def _search(episode: _Episode, strip: _Strip, visits: float) -> dict[int, _Spot] | None:
    """Stacks tensors from column 0 up, in every order that can matter, until they fit or the visits run out.

    A state holds the lowest start of each move, a move being an unplaced tensor with a choice of lanes. Take the move
    that would end lowest. In any fit, either its columns are free, and its tensor may as well go there, or a rival
    holds some, with nothing unplaced beneath it. So it is enough to try that move and its rivals. (This is Giffler and
    Thompson's argument for job shops.)
    """
    tensors, neighbours = episode.tensors, list(map(set, episode.neighbours))
    moves = [(index, lanes) for index, tensor in enumerate(tensors) for lanes in _lane_choices(tensor)]

    def clash(a: tuple[int, int], b: tuple[int, int]) -> bool:
        return b[0] in neighbours[a[0]] and bool(a[1] & b[1])

    stack: list[tuple[dict[tuple[int, int], int], dict[int, _Spot]]]
    stack = [({move: strip.lowest_start(tensors[move[0]], 0) for move in moves}, {})]
    seen = set()
    while stack and visits > 0:
        starts, spots = stack.pop()
        if not starts:
            return spots
        state = tuple(map(starts.get, moves))
        if state in seen:
            continue
        seen.add(state)
        floors: dict[int, int] = {}
        for (index, _), start in starts.items():
            floors[index] = min(start, floors.get(index, start))
        visits -= sum(map(len, episode.crowds))
        if episode.overflows(strip, floors):
            continue
        ends = {move: start + tensors[move[0]].columns for move, start in starts.items() if start < strip.total}
        lowest = min(ends, key=ends.__getitem__)
        rivals = [move for move in ends if move == lowest or (starts[move] < ends[lowest] and clash(move, lowest))]
        distinct = {(tensors[index], lanes): (index, lanes) for index, lanes in rivals}.values()
        for move in sorted(distinct, key=lambda move: (-starts[move], len(neighbours[move[0]]), ends[move])):
            raised = {
                other: strip.lowest_start(tensors[other[0]], ends[move])
                if start < ends[move] and clash(move, other)
                else start
                for other, start in starts.items()
                if other[0] != move[0]
            }
            stack.append((raised, spots | {move[0]: _Spot(move[1], starts[move])}))
            visits -= len(moves)
    return None
