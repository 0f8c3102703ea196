"""wgmma. The product is computed at issue, but its registers and operands stay the MMA's until a wait covers it."""

from collections import defaultdict, deque
from dataclasses import dataclass, field
from functools import reduce

import numpy as np

from tilewright.simulator.clocks import HAPPENED, Clock, Viewpoint
from tilewright.simulator.instruction import Instruction, Step, decodes
from tilewright.simulator.isa import matrices
from tilewright.simulator.isa.matrices import ELEMENT_BYTES
from tilewright.simulator.isa.mma import take_shape
from tilewright.simulator.machine import Block, Unit
from tilewright.simulator.operands import Array, Operand, Unsupported, Vector, registers_in
from tilewright.simulator.shadow import Access, Via
from tilewright.simulator.threads import Threads, hazard

WARPGROUP = 128


@dataclass(frozen=True)
class Registers:
    """The keys of one MMA's registers."""

    d: frozenset[int]
    a: frozenset[int]

    def may_follow(self, earlier: "Registers") -> bool:
        """With no wait between them, MMAs may share A, or chain on one accumulator if they have one shape."""
        chains = len(self.d) == len(earlier.d) or self.d.isdisjoint(earlier.d)
        return chains and self.d.isdisjoint(earlier.a) and self.a.isdisjoint(earlier.d)


@dataclass
class Stream:
    """One warpgroup's MMAs in flight."""

    owners: dict[int, Access] = field(default_factory=dict)  # the latest MMA to use each register
    commits: deque[int] = field(default_factory=deque)
    latest: Access | None = None


class Streams(Unit):
    def __init__(self, block: Block) -> None:
        super().__init__(block)
        self.of: defaultdict[int, Stream] = defaultdict(Stream)
        block.check_guarded = self._check

    def _check(self, threads: Threads) -> None:
        instruction = threads.instruction
        if instruction.name == "wgmma.mma_async":
            return  # it checks its own registers
        used = self.block.program.registers_used[instruction.pc]
        for group in {warp // 4 for warp in threads.warps}:
            owners = self.of[group].owners
            touched = used & owners.keys()
            if not touched:
                continue
            sources = touched & _keys(instruction.operands[1]) if instruction.name == "mov" else None
            if not sources:
                raise _too_early(threads, owners[min(touched)])
            # ptxas gives both sides of such a move one register, so the copy is in flight as its source is.
            copies = _keys(instruction.operands[0])
            owners.update(dict.fromkeys(copies, owners[min(sources)]))
            self.block.guarded.update(copies)

    def retire(self) -> None:
        for stream in self.of.values():
            if stream.owners and stream.latest:
                raise hazard(f"{self.block} exits with a wgmma in flight", stream.latest.describe())


def _too_early(threads: Threads, mma: Access) -> Exception:
    problem = "a register of a wgmma is touched before wgmma.commit_group and wgmma.wait_group cover it"
    return hazard(problem, mma.describe(), threads.describe())


def _keys(operand: Operand) -> frozenset[int]:
    return frozenset(register.key for register in registers_in(operand))


def _unfenced_use(mma: Instruction, registers: frozenset[int]) -> tuple[Instruction | None, bool]:
    """Walks back from an MMA to a use of its registers that no fence follows, and says if a fence is just before it.

    The kernel's first instruction counts as a use. A move does not count if a fence precedes it in the same
    straight run of code: LLVM is free to sink it there, and ptxas undoes that.
    """
    program, seen, work = mma.program, {mma.pc}, [mma.pc]
    start = mma.pc
    while start and program.instructions[start].name != "wgmma.fence" and start not in program.flow.branch_targets:
        start -= 1
    fence_is_near = program.instructions[start].name == "wgmma.fence"
    while work:
        pc = work.pop()
        if pc == 0:
            return program.instructions[0], False
        for earlier in set(program.flow.predecessors[pc]) - seen:
            seen.add(earlier)
            instruction = program.instructions[earlier]
            if instruction.name == "wgmma.fence":
                continue
            excused = instruction.name == "wgmma.mma_async" or (instruction.name == "mov" and fence_is_near)
            if not excused and not registers.isdisjoint(program.registers_used[earlier]):
                return instruction, fence_is_near
            work.append(earlier)
    return None, fence_is_near


def _viewpoint(group: Threads) -> Viewpoint:
    """Every warp reads all of B, so each must know that it is ready. One lane's wait holds up its whole warp."""
    clocks = group.block.clocks
    view = clocks.viewpoint(group.ids)
    if view.choice is None:
        return Viewpoint(view.clocks)
    return Viewpoint([reduce(Clock.meet, (clocks.pooled(ids) for ids in group.ids.reshape(4, 32)))])


def _channels(group: Threads) -> Array:
    """Each warp's share of an MMA completes by itself."""
    return np.array([group.block.channel(("wgmma", warp)) for warp in group.warps])


@decodes("wgmma.mma_async")
def multiply(instruction: Instruction) -> Step:
    instruction.convene(WARPGROUP)
    (m, n, k), saturate = take_shape(instruction), bool(instruction.take("satfinite"))
    d_type, a_type, b_type = (instruction.take_type(ELEMENT_BYTES) for _ in range(3))
    size, a_in_registers = ELEMENT_BYTES[a_type], isinstance(instruction.operands[1], Vector)
    if m != 64 or n % 8 or n > 256 or k * size != 32 or instruction.length(0) * 8 != n * ELEMENT_BYTES[d_type]:
        raise Unsupported("its shape, types and registers do not agree")
    options = [instruction.constant(position) for position in range(4, len(instruction.operands))]
    sign = options[0] * options[1] if options else 1
    a_transposed, b_transposed = (False, False, *map(bool, options[2:]))[-2:]
    read_d, write_d = instruction.read_vector(0, "b32"), instruction.write_vector(0, "b32")
    read_a = instruction.read_vector(1, "b32") if a_in_registers else instruction.read(1, "b64")
    read_b, read_accumulates = instruction.read(2, "b64"), instruction.read(3, "pred")
    registers = Registers(
        _keys(instruction.operands[0]), _keys(instruction.operands[1]) if a_in_registers else frozenset()
    )
    used = registers.d | registers.a
    unfenced, fence_is_near = _unfenced_use(instruction, used)

    def operand(group: Threads, access: Access, view: Viewpoint, bits: Array, rows: int, type: str, mn: bool) -> Array:
        try:
            descriptor = matrices.decode_descriptor(group.uniform(bits, "a matrix descriptor"), tcgen05=False)
        except ValueError as error:
            raise group.hazard(f"invalid matrix descriptor {int(bits[0]):#x}: {error}") from None
        return matrices.values_of(
            matrices.read_operand(access, view, group.block, descriptor, (rows, k), size, mn), type
        )

    def check_registers(group: Threads, stream: Stream) -> None:
        if unfenced and (group.block.machine.strict or not fence_is_near):
            problem = "missing wgmma.fence between a wgmma and the last use of its registers"
            raise hazard(problem, unfenced.describe("the same threads"), group.describe())
        for owner in {stream.owners[key] for key in used & stream.owners.keys()}:
            if not registers.may_follow(owner.pipeline):
                raise _too_early(group, owner)

    def step(threads: Threads) -> None:
        threads.require_whole(WARPGROUP)
        block = threads.block
        for group in threads.in_units(WARPGROUP):
            number = group.warps[0] // 4
            stream = block.unit(Streams).of[number]
            check_registers(group, stream)
            channels, view = _channels(group), _viewpoint(group)
            access = block.access(group, False, Via.ASYNC_PROXY, int(channels[0]))
            access.pipeline, access.channel = registers, channels
            if a_in_registers:
                a = matrices.from_fragment(read_a(group), a_type).reshape(m, k)
            else:
                a = operand(group, access, view, read_a(group), m, a_type, a_transposed)
            b = operand(group, access, view, read_b(group), n, b_type, b_transposed)
            d = ((a if sign > 0 else -a) @ b.T).reshape(4, 16, n)
            if group.uniform(read_accumulates(group), "whether to accumulate"):
                d += matrices.accumulator(read_d(group), d_type)
            write_d(group, matrices.to_fragment(matrices.bits_of(d, d_type, saturate)))
            stream.latest = access
            stream.owners.update(dict.fromkeys(used, access))
            block.guarded.update(used)

    return step


@decodes("wgmma.fence")
def fence(instruction: Instruction) -> Step:
    """Where it is needed does not depend on data, so `_unfenced_use` finds that in the control-flow graph."""
    instruction.convene(WARPGROUP)
    return lambda threads: threads.require_whole(WARPGROUP)


@decodes("wgmma.commit_group")
def commit(instruction: Instruction) -> Step:
    instruction.convene(WARPGROUP)

    def step(threads: Threads) -> None:
        for number in {warp // 4 for warp in threads.warps}:
            threads.block.unit(Streams).of[number].commits.append(threads.block.machine.now)

    return step


@decodes("wgmma.wait_group")
def wait(instruction: Instruction) -> Step:
    instruction.convene(WARPGROUP)
    spared = instruction.constant(0)

    def step(threads: Threads) -> None:
        block, streams = threads.block, threads.block.unit(Streams)
        for group in threads.in_units(WARPGROUP):
            number = group.warps[0] // 4
            stream, done = streams.of[number], 0
            while len(stream.commits) > spared:
                done = stream.commits.popleft()
            if done:
                stream.owners = {key: owner for key, owner in stream.owners.items() if owner.stamp > done}
            channels = _channels(group)
            if not block.machine.strict:
                # The ISA promises only a thread's own share, but CUTLASS lets one thread speak for its warpgroup.
                block.clocks.acquire(group.ids, block.cluster.start.knowing(channels, done))
                continue
            for warp, ids, channel in zip(group.warps, group.ids.reshape(4, 32), channels, strict=True):
                known = block.cluster.start.knowing(channel, done)
                known.times[HAPPENED, block.channel(("converged", warp))] = block.machine.now
                block.clocks.acquire(ids, known)
        block.guarded.clear()
        block.guarded.update(*(stream.owners for stream in streams.of.values()))

    return step
