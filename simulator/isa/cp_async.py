"""`cp.async`. A copy happens at the last moment allowed: when a wait or an mbarrier arrival needs it."""

from dataclasses import dataclass, field, replace

import numpy as np

from tilewright.simulator import memory
from tilewright.simulator.clocks import Clock, Viewpoint
from tilewright.simulator.instruction import Instruction, Step, decodes
from tilewright.simulator.isa import mbarrier
from tilewright.simulator.isa.ordering import drop_cache_hints, take_space
from tilewright.simulator.machine import Block, Unit
from tilewright.simulator.operands import Array, Negated, Register, Unsupported
from tilewright.simulator.shadow import Access, Via
from tilewright.simulator.threads import Threads


@dataclass
class Copy:
    """One instruction's copies, with an entry for each thread in every array."""

    issue: Access
    view: Viewpoint
    targets: Array
    sources: Array
    lengths: Array  # bytes read; the rest of `width` is filled with zeros
    groups: Array
    width: int
    arrival: "Arrival | None" = None  # which then makes the copy

    def subset(self, chosen: Array) -> "Copy":
        if chosen.all():
            return self
        arrays = (array[chosen] for array in (self.targets, self.sources, self.lengths, self.groups))
        targets, sources, lengths, groups = arrays
        issue = self.issue.at(targets, self.width, chosen)
        return Copy(issue, self.view.subset(chosen), targets, sources, lengths, groups, self.width, self.arrival)

    def run(self, agent: int | None = None) -> None:
        """Each thread's copy counts as its own access, unless `agent` completes them all."""
        block = self.issue.block
        read = replace(self.issue, stamp=block.machine.tick(), writes=False, channel=agent)
        data = np.zeros((len(self.targets), self.width), np.uint8)
        for length in set(self.lengths.tolist()) - {0}:
            chosen = np.flatnonzero(self.lengths == length)
            sources, view = self.sources[chosen], self.view.subset(chosen)
            memory.check_alignment(part := read.at(sources, length, chosen), sources, self.width)
            for region, placed, inner in block.machine.memory.route(part, sources, length):
                region.record(placed, view if inner is None else view.subset(inner))
                data[chosen if inner is None else chosen[inner], :length] = region.peek(placed.starts, self.width)[
                    :, :length
                ]
        memory.store(replace(read, writes=True), self.view, "shared", self.targets, data)


@dataclass(eq=False)
class Arrival:
    """A `cp.async.mbarrier.arrive`, with the copies that it waits for."""

    issue: Access
    barrier: mbarrier.Mbarrier
    clock: Clock
    earlier: list["Arrival"]
    copies: list[Copy] = field(default_factory=list)
    copied: bool = False

    def copy(self) -> Clock:
        if not self.copied:
            for arrival in self.earlier:
                self.clock = self.clock.join(arrival.copy())
            for copy in self.copies:
                copy.run(self.barrier.agent)
            self.clock = self.clock.knowing(self.barrier.agent, self.issue.block.machine.now)
            self.copied, self.earlier, self.copies = True, [], []
        return self.clock


class Copies(Unit):
    def __init__(self, block: Block) -> None:
        super().__init__(block)
        self.pending: list[Copy] = []
        self.arrivals: list[Arrival] = []
        self.commits = np.zeros(block.size, np.int64)

    def take(self, ids: Array, before: Array | int) -> list[Copy]:
        """Removes the threads' copies whose group number is below `before`."""
        limits = np.zeros(self.block.size, np.int64)
        limits[ids] = before
        taken, kept = [], []
        for copy in self.pending:
            due = copy.groups < limits[copy.issue.threads]
            count = np.count_nonzero(due)
            taken += [copy.subset(due)] if count else []
            kept += [copy.subset(~due)] if count < len(due) else []
        self.pending = kept
        return taken

    def finish(self, copies: list[Copy]) -> None:
        self.block.machine.random.shuffle(copies)
        for copy in copies:
            if copy.arrival:
                self.block.clocks.acquire(copy.issue.threads, copy.arrival.copy())
            else:
                copy.run()

    def retire(self) -> None:
        self.finish([copy for copy in self.pending if not copy.arrival])


@decodes("cp.async")
def copy_async(instruction: Instruction) -> Step:
    instruction.need("shared", "shared::cta")
    instruction.need("global")
    drop_cache_hints(instruction)
    target, source, width = instruction.address(0), instruction.address(1), instruction.constant(2)
    if width not in (4, 8, 16):
        raise Unsupported("it copies 4, 8 or 16 bytes")
    last = instruction.operands[-1]
    may_ignore = isinstance(last, Negated) or (isinstance(last, Register) and last.bits == 1)
    read_last = instruction.read(-1, "pred" if may_ignore else "u32")

    def step(threads: Threads) -> None:
        block, copies = threads.block, threads.block.unit(Copies)
        lengths = ~read_last(threads) * width if may_ignore else read_last(threads).copy()
        if lengths.max() > width:
            raise threads.hazard(f"cp.async reads {lengths.max()} bytes for a copy of {width}")
        issue, view = block.access(threads, True, Via.COPY), block.clocks.viewpoint(threads.ids)
        groups = copies.commits[threads.ids]
        copies.pending.append(Copy(issue, view, target(threads), source(threads), lengths, groups, width))

    return step


@decodes("cp.async.commit_group")
def commit(instruction: Instruction) -> Step:
    def step(threads: Threads) -> None:
        threads.block.unit(Copies).commits[threads.select] += 1

    return step


@decodes("cp.async.wait_group", "cp.async.wait_all")
def wait(instruction: Instruction) -> Step:
    commits_first = instruction.name.endswith("all")
    spared = 0 if commits_first else instruction.constant(0)

    def step(threads: Threads) -> None:
        copies = threads.block.unit(Copies)
        copies.commits[threads.select] += commits_first
        copies.finish(copies.take(threads.ids, copies.commits[threads.select] - spared))

    return step


@decodes("cp.async.mbarrier.arrive")
def arrive_when_copied(instruction: Instruction) -> Step:
    counted, address = instruction.take("noinc"), instruction.address(0)
    take_space(instruction)
    instruction.take_type(("b64",))
    waited_for = not instruction.program.names.isdisjoint(("cp.async.wait_group", "cp.async.wait_all"))

    def start(team: Threads, at: int) -> None:
        block, copies = team.block, team.block.unit(Copies)
        use = block.access(team, True)
        barrier, count = mbarrier.find(use, at, may_be_remote=False), team.count
        copies.arrivals = [arrival for arrival in copies.arrivals if not arrival.copied]
        earlier = [arrival for arrival in copies.arrivals if np.isin(arrival.issue.threads, team.ids).any()]
        arrival = Arrival(use, barrier, block.clocks.release(team.ids), earlier)
        copies.arrivals.append(arrival)
        for copy in copies.take(team.ids, np.iinfo(np.int64).max):
            if not copy.arrival:
                copy.arrival = arrival
                arrival.copies.append(copy)
            if waited_for:
                copies.pending.append(copy)
        barrier.pending += 0 if counted else count
        barrier.later(use, lambda: barrier.arrive(use, count, arrival.copy()))

    def step(threads: Threads) -> None:
        for at, team in threads.by_value(address(threads)):
            start(team, at)

    return step
