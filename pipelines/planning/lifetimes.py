"""Questions about things that are live from one step to another, both included."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Protocol


class Lifetime(Protocol):
    @property
    def first(self) -> int: ...

    @property
    def last(self) -> int: ...


def events(lifetimes: Sequence[Lifetime]) -> list[tuple[int, bool, int]]:
    """Each beginning and end as (step, is an end, index), in order. Within a step, beginnings come first."""
    beginnings = [(lifetime.first, False, index) for index, lifetime in enumerate(lifetimes)]
    return sorted(beginnings + [(lifetime.last, True, index) for index, lifetime in enumerate(lifetimes)])


def running_totals(lifetimes: Sequence[Lifetime], weights: Sequence[int]) -> Iterator[int]:
    """The total weight that is live after each event."""
    return itertools.accumulate(-weights[index] if ends else weights[index] for _, ends, index in events(lifetimes))


def neighbours_of(lifetimes: Sequence[Lifetime]) -> list[list[int]]:
    """For each, the indices of the others that are live together with it."""
    neighbours: list[list[int]] = [[] for _ in lifetimes]
    live: list[int] = []
    for _, ends, index in events(lifetimes):
        if ends:
            live.remove(index)
            continue
        neighbours[index] += live
        for other in live:
            neighbours[other].append(index)
        live.append(index)
    return neighbours


def crowds_of(lifetimes: Sequence[Lifetime]) -> list[list[int]]:
    """The sets that are live at one step and are part of no larger such set."""
    crowds: list[list[int]] = []
    live: list[int] = []
    grown = False
    for _, ends, index in events(lifetimes):
        if not ends:
            live.append(index)
        else:
            if grown:
                crowds.append(live.copy())
            live.remove(index)
        grown = not ends
    return crowds


def episodes_of(lifetimes: Sequence[Lifetime]) -> list[list[int]]:
    """The indices, cut at each moment when nothing is live. One episode's placement does not bear on another's."""
    episodes: list[list[int]] = []
    live = 0
    for _, ends, index in events(lifetimes):
        if not live:
            episodes.append([])
        if not ends:
            episodes[-1].append(index)
        live += -1 if ends else 1
    return episodes
