"""Threads of one block that stand at the same instruction, and so run it as one NumPy operation."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from tilewright.core.errors import HazardError
from tilewright.simulator.operands import Array, Reader

if TYPE_CHECKING:
    from tilewright.simulator.instruction import Instruction
    from tilewright.simulator.machine import Block


@dataclass
class Wait:
    """Why threads stand still. Once `is_over`, they try their instruction again."""

    is_over: Callable[[], bool]
    describe: Callable[[], str]


class Threads:
    def __init__(self, block: Block, ids: Array, pc: int) -> None:
        self.block = block
        self.files = block.files
        self.pc = pc  # while a step runs, this already points past it
        self.wait: Wait | None = None
        self.polled = False  # they looked at something that another thread may change
        self._assign(ids)

    def _assign(self, ids: Array) -> None:
        self.ids, self.count = ids, len(ids)
        first, last = int(ids[0]), int(ids[-1])
        self.select: slice | Array = slice(first, last + 1) if last - first + 1 == self.count else ids
        self.__dict__.pop("warps", None)

    @cached_property
    def warps(self) -> list[int]:
        if isinstance(self.select, slice):
            return list(range(self.select.start // 32, (self.select.stop + 31) // 32))
        return sorted(set((self.ids >> 5).tolist()))

    @property
    def instruction(self) -> Instruction:
        """The one that is running."""
        return self.block.program.instructions[self.pc - 1]

    @property
    def leader(self) -> int:
        """The agent of the first of these threads."""
        return self.block.first_agent + int(self.ids[0])

    def index(self, rows: Array) -> tuple[Any, ...]:
        return (rows, self.select) if isinstance(self.select, slice) else (rows[:, None], self.select)

    def subset(self, chosen: Array | slice) -> Threads:
        """Some of these threads, for the length of a step. The scheduler does not see them."""
        return Threads(self.block, self.ids[chosen], self.pc)

    def among(self, others: Threads) -> Array:
        return np.ones(self.count, bool) if others is self else np.isin(self.ids, others.ids)

    def each(self) -> Iterator[Threads]:
        return iter((self,)) if self.count == 1 else (self.subset(slice(i, i + 1)) for i in range(self.count))

    def in_units(self, size: int) -> Iterator[Threads]:
        """Each warp or warpgroup of threads that have convened."""
        units = self.ids // size
        edges = [0, *(np.flatnonzero(units[1:] != units[:-1]) + 1).tolist(), self.count]
        return (self.subset(slice(edges[i], edges[i + 1])) for i in range(len(edges) - 1))

    def by_value(self, values: Array) -> Iterator[tuple[int, Threads]]:
        if self.count == 1 or (values == values[0]).all():
            return iter([(int(values[0]), self)])
        return iter([(int(value), self.subset(values == value)) for value in np.unique(values)])

    def uniform(self, values: Array, what: str) -> int:
        if not (values == values[0]).all():
            raise self.hazard(f"threads that run an instruction together disagree on {what}")
        return int(values[0])

    def split(self, leaving: Array, pc: int, wait: Wait | None = None) -> bool:
        """Sends the `leaving` threads to `pc`. True if that was all of them."""
        count = np.count_nonzero(leaving)
        if count == self.count:
            self.pc, self.wait = pc, wait
            return True
        if count:
            others = Threads(self.block, self.ids[leaving], pc)
            others.wait, others.polled = wait, self.polled
            self.block.groups.append(others)
            self._assign(self.ids[~leaving])
        return False

    def hold(self, held: Array, wait: Wait) -> bool:
        """Keeps the `held` threads at the running instruction. True if that was all of them."""
        return self.split(held, self.pc - 1, wait)

    def absorb(self, pc: int) -> None:
        """Takes in the other threads that stand at `pc`."""
        for other in [group for group in self.block.groups if group.pc == pc and group is not self]:
            self.block.groups.remove(other)
            self.polled |= other.polled
            self._assign(np.sort(np.concatenate((self.ids, other.ids))))

    def wait_for_absent(self, size: int, members: Reader | None = None) -> bool:
        """Holds back threads whose warp or warpgroup is not all here. True if none is left to run."""
        block = self.block
        if size == 32 and self.count == 32 * len(self.warps):
            return False
        absent = np.zeros(-(-block.size // size) * size, bool)
        absent[: block.size] = block.alive  # nobody waits for threads that have exited
        absent[self.select] = False
        if members:
            lanes = np.packbits(absent, bitorder="little").view(np.uint32)
            held = lanes[self.ids >> 5] & members(self) != 0
        else:
            held = np.count_nonzero(absent.reshape(-1, size), axis=1)[self.ids // size] > 0
        alive, unit = block.alive_count, "warp" if size == 32 else "warpgroup"
        return self.hold(held, Wait(lambda: block.alive_count != alive, lambda: f"the rest of the {unit}"))

    def require_whole(self, size: int) -> None:
        if self.count != size * len({warp * 32 // size for warp in self.warps}):
            raise self.hazard(f"this instruction needs all {size} threads, but some have exited or were never launched")

    def hazard(self, problem: str, *others: str) -> HazardError:
        return hazard(problem, self.describe(), *others)

    def describe(self) -> str:
        return self.instruction.describe(self.block.name_threads(self.ids))


def hazard(problem: str, *places: str) -> HazardError:
    return HazardError("\n  ".join((problem, *places)))
