"""Places buffers in one arena of bytes, so that those that are live together never overlap.

No arena is smaller than the peak of live bytes, and finding the smallest is NP-hard. So buffers take the lowest gap
that holds them, large and long-lived ones first. Those that end above the peak move up the order for another round.
"""

import bisect
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from tilewright.pipelines.planning.lifetimes import events, neighbours_of, running_totals

_ROUNDS = 20
_PROMOTION = 1.3
# A round visits every pair of buffers that are live together. Past this many pairs for each buffer, a sweep through
# time takes over: it is cheaper, and with so much live at once its gaps matter little.
_MOST_PAIRS_EACH = 128
# Large problems get fewer rounds, to stay near this many visits.
_VISITS = 400_000

_Range = tuple[int, int]


@dataclass(frozen=True)
class Request:
    """A buffer of `size` bytes that is live from step `first` to step `last`, both included."""

    size: int
    alignment: int
    first: int
    last: int

    def __post_init__(self) -> None:
        if self.size < 0 or self.alignment < 1 or self.first > self.last:
            raise ValueError(f"{self} needs a size of 0 or more, a positive alignment, and first <= last")


def place(requests: Sequence[Request]) -> list[int]:
    """A byte offset for each request. The same requests always get the same offsets."""
    sized = [request for request in requests if request.size]
    pairs = sum(running_totals(sized, [1] * len(sized))) // 2
    if pairs > _MOST_PAIRS_EACH * len(sized):
        offsets = _sweep(sized)
    else:
        neighbours = neighbours_of(sized)
        offsets = _pack(sized, neighbours, rounds=min(_ROUNDS, 2 + _VISITS // (pairs + 1)))
        _avoid_fresh_reuse(sized, neighbours, offsets)
    found = iter(offsets)
    return [next(found) if request.size else 0 for request in requests]


def peak_bytes(requests: Sequence[Request]) -> int:
    """The most bytes that are live at one step."""
    return max(running_totals(requests, [request.size for request in requests]), default=0)


def total_bytes(requests: Sequence[Request], offsets: Sequence[int]) -> int:
    """The size of the arena that holds the requests at these offsets."""
    return max((offset + request.size for request, offset in zip(requests, offsets, strict=True)), default=0)


def _lowest_gap(request: Request, taken: Iterable[_Range]) -> int:
    offset, size, alignment = 0, request.size, request.alignment
    for start, end in sorted(taken):
        if offset + size <= start:
            break
        if end > offset:
            offset = end + -end % alignment
    return offset


def _pack(requests: Sequence[Request], neighbours: list[list[int]], rounds: int) -> list[int]:
    peak = peak_bytes(requests)
    priorities = [request.size * math.sqrt(request.last - request.first + 1) for request in requests]
    attempts: list[tuple[int, list[int]]] = []
    # A kernel's buffers are often all live at once, and then the strictest alignment first wastes least.
    order = sorted(range(len(requests)), key=lambda index: (-requests[index].alignment, -priorities[index]))
    for _ in range(rounds):
        ranges: dict[int, _Range] = {}
        for index in order:
            offset = _lowest_gap(requests[index], [ranges[other] for other in neighbours[index] if other in ranges])
            ranges[index] = offset, offset + requests[index].size
            if ranges[index][1] > peak:
                priorities[index] *= _PROMOTION
        total = max((end for _, end in ranges.values()), default=0)
        attempts.append((total, [ranges[index][0] for index in range(len(requests))]))
        if total == peak:
            break
        order.sort(key=priorities.__getitem__, reverse=True)
    return min(attempts)[1]


def _avoid_fresh_reuse(requests: Sequence[Request], neighbours: list[list[int]], offsets: list[int]) -> None:
    """Moves buffers off the bytes of those that died just before them, where the arena has room as it is.

    Writing to bytes that were just read costs a barrier, while older bytes are usually behind one already.
    """
    total = total_bytes(requests, offsets)

    def ranges(indices: Iterable[int]) -> list[_Range]:
        return [(offsets[index], offsets[index] + requests[index].size) for index in indices]

    latest = None
    for step, ends, index in events(requests):
        if ends:
            latest = index
        elif latest is not None:
            request = requests[index]
            recently_dead = [latest, *(other for other in neighbours[latest] if requests[other].last < step)]
            last_dead = [other for other in recently_dead if requests[other].last == requests[latest].last]
            for shunned in map(ranges, (recently_dead, last_dead)):
                if all(end <= offsets[index] or offsets[index] + request.size <= start for start, end in shunned):
                    break
                offset = _lowest_gap(request, shunned + ranges(neighbours[index]))
                if offset + request.size <= total:
                    offsets[index] = offset
                    break


def _sweep(requests: Sequence[Request]) -> list[int]:
    """Walks through time, and gives each buffer the smallest free gap that holds it."""
    offsets = [0] * len(requests)
    gaps = _Gaps(sum(request.size + request.alignment for request in requests))
    for _, ends, index in events(requests):
        if ends:
            gaps.add(offsets[index], offsets[index] + requests[index].size)
        else:
            offsets[index] = gaps.take(requests[index])
    return offsets


class _Gaps:
    """The free ranges of an arena."""

    def __init__(self, size: int) -> None:
        self._by_size: list[tuple[int, int]] = []
        self._end_of: dict[int, int] = {}
        self._start_of: dict[int, int] = {}
        self.add(0, size)

    def add(self, start: int, end: int) -> None:
        if start == end:
            return
        if start in self._start_of:
            start, _ = self._remove(self._start_of[start])
        if end in self._end_of:
            _, end = self._remove(end)
        self._end_of[start], self._start_of[end] = end, start
        bisect.insort(self._by_size, (end - start, start))

    def take(self, request: Request) -> int:
        position = bisect.bisect_left(self._by_size, (request.size, 0))
        while self._by_size[position][0] < request.size + -self._by_size[position][1] % request.alignment:
            position += 1
        start, end = self._remove(self._by_size[position][1])
        offset = start + -start % request.alignment
        self.add(start, offset)
        self.add(offset + request.size, end)
        return offset

    def _remove(self, start: int) -> _Range:
        end = self._end_of.pop(start)
        del self._start_of[end], self._by_size[bisect.bisect_left(self._by_size, (end - start, start))]
        return start, end
