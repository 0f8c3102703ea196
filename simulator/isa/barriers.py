"""Barriers of a warp, of a block and of a cluster."""

from dataclasses import dataclass, field

import numpy as np

from tilewright.simulator.clocks import Clock
from tilewright.simulator.instruction import Instruction, Step, decodes
from tilewright.simulator.machine import Block, Unit
from tilewright.simulator.operands import Array
from tilewright.simulator.threads import Threads, Wait

NAMED_BARRIERS = 16


@decodes("bar.warp.sync")
def warp_barrier(instruction: Instruction) -> Step:
    members = instruction.read(0, "u32")
    instruction.convene(32, members)

    def step(threads: Threads) -> None:
        clocks = threads.block.clocks
        for _, team in threads.by_value(threads.ids >> 5 << 32 | members(threads)):
            clocks.synchronise(team.ids, clocks.release(team.ids))

    return step


@dataclass(eq=False)
class Round:
    """One use of a named barrier. It counts whole warps, whatever lanes of them have exited."""

    number: int
    expected: int | None  # threads; None is all that have not exited
    warps: set[int] = field(default_factory=set)
    clock: Clock | None = None
    votes: int = 0
    voters: int = 0
    complete: bool = False

    def __str__(self) -> str:
        return f"barrier {self.number} (warps {sorted(self.warps)} arrived, of {self.expected or 'all'} threads)"


class NamedBarriers(Unit):
    def __init__(self, block: Block) -> None:
        super().__init__(block)
        self.open: dict[int, Round] = {}
        self.awaited: dict[int, Round] = {}  # by warp
        self.live_warps = 0
        self._count_live_warps()
        block.on_exit.append(self._count_live_warps)

    def _count_live_warps(self) -> None:
        self.live_warps = len(set((np.flatnonzero(self.block.alive) >> 5).tolist()))
        for round in list(self.open.values()):
            self._settle(round)

    def _settle(self, round: Round) -> None:
        if len(round.warps) >= (round.expected // 32 if round.expected else self.live_warps):
            round.complete = True
            del self.open[round.number]

    def arrive(self, threads: Threads, warp: int, number: int, expected: int | None) -> Round:
        if number >= NAMED_BARRIERS or (expected is not None and (expected % 32 or not expected)):
            raise threads.hazard(
                f"there is no barrier {number} for {expected} threads: ids end at 15, counts are warps"
            )
        round = self.open.get(number) or self.open.setdefault(number, Round(number, expected))
        if (round.expected or self.block.size) != (expected or self.block.size):
            raise threads.hazard(f"{round} is joined with another count, {expected or 'all'}")
        if warp in round.warps:
            raise threads.hazard(f"warp {warp} arrives twice at {round}")
        round.warps.add(warp)
        self._settle(round)
        return round


def _of_warps(threads: Threads, warps: list[int]) -> Array:
    if len(warps) == len(threads.warps):
        return np.ones(threads.count, bool)
    chosen = np.zeros(32, bool)
    chosen[warps] = True
    return chosen.take(threads.ids >> 5)


@decodes("bar", "barrier")
def named_barrier(instruction: Instruction) -> Step:
    instruction.ignore("cta")
    kind = instruction.need("sync", "arrive", "red")
    instruction.convene()
    reduction = instruction.need("popc", "and", "or") if kind == "red" else None
    write = instruction.write(0, instruction.take_type(("u32", "pred"))) if reduction else None
    read_vote = instruction.read(-1, "pred") if reduction else None
    first = int(kind == "red")
    read_number = instruction.read(first, "u32")
    read_count = instruction.read(first + 1, "u32") if len(instruction.operands) == 2 + 2 * first else None

    def arrive(threads: Threads, barriers: NamedBarriers) -> None:
        leaders = threads.ids.searchsorted(32 * np.array(threads.warps))
        numbers = read_number(threads)[leaders].tolist()
        counts = read_count(threads)[leaders].tolist() if read_count else [None] * len(leaders)
        joined: dict[Round, list[int]] = {}
        for warp, number, count in zip(threads.warps, numbers, counts, strict=True):
            if warp not in barriers.awaited:
                round = barriers.arrive(threads, warp, number, count)
                joined.setdefault(round, []).append(warp)
                if kind != "arrive":
                    barriers.awaited[warp] = round
        for round, warps in joined.items():
            here = _of_warps(threads, warps)
            round.clock = threads.block.clocks.release(threads.ids[here]).join(round.clock)
            if read_vote:
                round.votes += int(read_vote(threads)[here].sum())
                round.voters += int(here.sum())

    def step(threads: Threads) -> bool:
        barriers = threads.block.unit(NamedBarriers)
        arrive(threads, barriers)
        if kind == "arrive":
            return False
        rounds: dict[Round, list[int]] = {}
        for warp in threads.warps:
            rounds.setdefault(barriers.awaited[warp], []).append(warp)
        for round, warps in rounds.items():
            here = _of_warps(threads, warps)
            if not round.complete or round.clock is None:
                if threads.hold(here, _until_complete(round)):
                    return True
                continue
            threads.block.clocks.synchronise(threads.ids[here], round.clock)
            for warp in warps:
                del barriers.awaited[warp]
            if write:
                result = round.votes == round.voters if reduction == "and" else round.votes
                write(threads.subset(here), np.array(result))
        return False

    return step


def _until_complete(round: Round) -> Wait:
    return Wait(lambda: round.complete, round.__str__)


class ClusterBarrier(Unit):
    """Kept by the cluster's first block."""

    def __init__(self, block: Block) -> None:
        super().__init__(block)
        self.blocks = block.cluster.blocks
        self.phase = 0
        self.arrivals = np.zeros((len(self.blocks), block.size), np.int64)
        self.waits = np.zeros_like(self.arrivals)
        self.gathering = self.released = block.cluster.start
        for each in self.blocks:
            each.on_exit.append(self.settle)

    def missing(self) -> list[int]:
        return [b.rank for b in self.blocks if (b.alive & (self.arrivals[b.rank] <= self.phase)).any()]

    def settle(self) -> None:
        if self.arrivals.max() > self.phase and not self.missing():
            self.phase, self.released = self.phase + 1, self.gathering


@decodes("barrier.cluster.arrive")
def cluster_arrive(instruction: Instruction) -> Step:
    relaxed = instruction.take("release", "relaxed") == "relaxed"
    instruction.ignore("aligned")

    def step(threads: Threads) -> None:
        block, clocks = threads.block, threads.block.clocks
        barrier, here = block.cluster.blocks[0].unit(ClusterBarrier), (block.rank, threads.select)
        if (barrier.arrivals[here] > barrier.waits[here]).any():
            raise threads.hazard("a thread arrives at the cluster barrier twice without waiting")
        barrier.arrivals[here] += 1
        barrier.gathering = barrier.gathering.join((clocks.release_relaxed if relaxed else clocks.release)(threads.ids))
        barrier.settle()

    return step


@decodes("barrier.cluster.wait")
def cluster_wait(instruction: Instruction) -> Step:
    instruction.ignore("acquire", "aligned")
    instruction.may_wait = True

    def step(threads: Threads) -> bool:
        block = threads.block
        barrier = block.cluster.blocks[0].unit(ClusterBarrier)
        phase = barrier.phase
        wait = Wait(lambda: barrier.phase != phase, lambda: f"ranks {barrier.missing()} at the cluster barrier")
        if threads.hold(barrier.waits[block.rank, threads.select] >= phase, wait):
            return True
        barrier.waits[block.rank, threads.select] += 1
        block.clocks.acquire(threads.ids, barrier.released)
        return False

    return step
