"""Tensor memory: its allocation, `tcgen05.ld` and `.st`, and their waits and fences."""

from functools import lru_cache

import numpy as np

from tilewright.simulator import memory
from tilewright.simulator.clocks import HAPPENED, TMEM_AFTER, TMEM_BEFORE, Viewpoint
from tilewright.simulator.instruction import Instruction, Step, decodes
from tilewright.simulator.isa.ordering import take_space
from tilewright.simulator.machine import Block, Unit
from tilewright.simulator.operands import Array, Unsupported
from tilewright.simulator.shadow import Access, Excuse, Shadow, Via
from tilewright.simulator.threads import Threads, Wait, hazard

LANES, COLUMNS = 128, 512
RUN = 16  # every access covers whole runs of this many lanes
POISON = 0xFFFFFFFF


class TensorMemory(Unit):
    """One block's view of its SM's tensor memory. `cells` is indexed by column, then lane."""

    def __init__(self, block: Block) -> None:
        super().__init__(block)
        self.cells = np.full((COLUMNS, LANES), POISON, np.uint32)
        self.shadow = Shadow("tmem", COLUMNS * LANES, self._name)
        self.owned = np.zeros(COLUMNS, bool)
        self.allocations: dict[int, tuple[int, Access]] = {}  # columns and the alloc, by base
        self.freed: dict[int, Access] = {}  # the dealloc of each column
        self.last_request: tuple[int, Access] | None = None
        self.relinquished: Access | None = None
        self.has_permit = False
        self.requests: dict[int, tuple[int, Access]] = {}  # by warp, until they are granted
        self.grants: dict[int, int] = {}
        self.granted_at: dict[int, int] = {}  # the stamp of each base's latest grant

    def _name(self, cell: int) -> str:
        return f"tensor memory lane {cell % LANES}, column {cell // LANES} of {self.block}"

    def record(
        self, access: Access, view: Viewpoint, columns: Array, lanes: Array, excuse: Excuse | None = None
    ) -> None:
        """Checks an access to every column of `columns` in the runs that hold `lanes`."""
        if columns.max() >= COLUMNS:
            raise hazard(f"out-of-bounds access to tensor memory column {columns.max()}", access.describe())
        if not self.owned[columns].all():
            column = int(columns[np.argmin(self.owned[columns])])
            if column in self.freed:
                problem = f"use after free of tensor memory column {column} of {self.block}"
                raise hazard(problem, self.freed[column].describe(), access.describe())
            held = [f"{base}-{base + count - 1}" for base, (count, _) in self.allocations.items()]
            problem = (
                f"access to unallocated tensor memory column {column}; {self.block} holds {', '.join(held) or 'none'}"
            )
            raise hazard(problem, access.describe())
        runs = np.array(sorted(set((lanes // RUN * RUN).tolist())))
        self.shadow.record(access.at((columns[:, None] * LANES + runs).ravel(), RUN), view, excuse)

    def neighbours(self) -> list["TensorMemory"]:
        """Every block's view of this SM."""
        blocks = (block for cluster in self.block.machine.resident for block in cluster.blocks)
        return [block.unit(TensorMemory) for block in blocks if block.sm == self.block.sm and block.alive_count]

    def retire(self) -> None:
        for count, alloc in self.allocations.values():
            raise hazard(f"tensor memory leak: {self.block} exits holding {count} columns", alloc.describe())


def take_pairing(instruction: Instruction) -> bool:
    """Whether the instruction acts for a pair of blocks."""
    group = instruction.need("cta_group::1", "cta_group::2")
    other = "cta_group::2" if group.endswith("1") else "cta_group::1"
    if instruction.name == "tcgen05.alloc" and any(
        other in each.opcode for each in instruction.program.instructions if each.name.startswith("tcgen05")
    ):
        raise Unsupported("all tcgen05 instructions of a kernel must have one .cta_group")
    return group.endswith("2")


def partners(threads: Threads, paired: bool, must_have_started: bool = True) -> list[Block]:
    """The block, or its pair in rank order."""
    block = threads.block
    if not paired:
        return [block]
    if len(block.cluster.blocks) % 2:
        raise threads.hazard(".cta_group::2 needs a cluster of an even number of blocks")
    peer = block.cluster.blocks[block.rank ^ 1]
    if must_have_started and not peer.is_known_to(block.access(threads, False)):
        problem = f"two-block {threads.instruction.name} while {peer} may not have started"
        raise threads.hazard(f"{problem}: no cluster barrier comes before it")
    return block.cluster.blocks[block.rank & ~1 : (block.rank | 1) + 1]


def _request(tmem: TensorMemory, warp: Threads, count: int) -> None:
    if count not in (32, 64, 128, 256, 512):
        raise warp.hazard(f"tensor memory comes in 32, 64, 128, 256 or 512 columns, not {count}")
    if tmem.relinquished:
        raise hazard("tensor memory alloc after relinquish_alloc_permit", tmem.relinquished.describe(), warp.describe())
    if tmem.last_request and count > tmem.last_request[0]:
        problem = f"growing tensor memory allocation: {count} columns after {tmem.last_request[0]}"
        raise hazard(problem, tmem.last_request[1].describe(), warp.describe())
    tmem.last_request = tmem.requests[warp.warps[0]] = count, warp.block.access(warp, True)


def _free_bases(sides: list[TensorMemory]) -> list[int]:
    """Where the oldest request of each side could go, if all have asked and may allocate."""
    if not all(side.requests for side in sides):
        return []
    views = [view for side in sides for view in side.neighbours()]
    if any(view.has_permit and view not in sides for view in views):
        return []
    count, taken = next(iter(sides[0].requests.values()))[0], np.any([view.owned for view in views], axis=0)
    return [base for base in range(0, COLUMNS, count) if not taken[base : base + count].any()]


def _grant(sides: list[TensorMemory]) -> None:
    while bases := _free_bases(sides):
        machine = sides[0].block.machine
        base, stamp = machine.random.choice(bases), machine.tick()
        requests = [next(iter(side.requests.items())) for side in sides]
        if len({count for _, (count, _) in requests}) > 1:
            raise hazard("the blocks of a pair allocate different sizes", *(r[1][1].describe() for r in requests))
        for side, (warp, (count, alloc)) in zip(sides, requests, strict=True):
            del side.requests[warp]
            side.grants[warp], side.allocations[base], side.has_permit = base, (count, alloc), True
            side.owned[base : base + count], side.cells[base : base + count] = True, POISON
            side.granted_at[base] = stamp


@decodes("tcgen05.alloc")
def allocate(instruction: Instruction) -> Step:
    instruction.convene()
    paired, space = take_pairing(instruction), take_space(instruction)
    address, read_count = instruction.address(0), instruction.read(1, instruction.take_type(("b32",)))

    def step(threads: Threads) -> bool:
        threads.require_whole(32)
        block, tmem = threads.block, threads.block.unit(TensorMemory)
        # The ISA wants the peer to be running first. Triton 3.6 does not see to that, so only a strict run objects.
        blocks = partners(threads, paired, must_have_started=block.machine.strict)
        sides = [partner.unit(TensorMemory) for partner in blocks]
        for warp in threads.in_units(32):
            if warp.warps[0] not in tmem.requests and warp.warps[0] not in tmem.grants:
                _request(tmem, warp, warp.uniform(read_count(warp), "the number of columns"))
        _grant(sides)
        for warp in threads.in_units(32):
            if warp.warps[0] in tmem.grants:
                slot, lane = warp.uniform(address(warp), "the address"), next(warp.each())
                granted = tmem.grants.pop(warp.warps[0])
                if paired:
                    allocated = block.cluster.start.knowing(block.progress, tmem.granted_at[granted])
                    block.clocks.acquire(warp.ids, allocated)
                base = np.array([[granted]], np.uint32)
                view = block.clocks.viewpoint(lane.ids)
                memory.store(block.access(lane, True), view, space, np.array([slot]), base.view(np.uint8))

        def why() -> str:
            held = sum(int(view.owned.sum()) for view in tmem.neighbours())
            return f"tensor memory ({held} of the SM's {COLUMNS} columns are held)" + " and the peer block" * paired

        wait = Wait(lambda: bool(tmem.grants or _free_bases(sides)), why)
        return threads.hold(np.isin(threads.ids >> 5, list(tmem.requests)), wait)

    return step


@decodes("tcgen05.dealloc")
def deallocate(instruction: Instruction) -> Step:
    instruction.convene()
    paired, type = take_pairing(instruction), instruction.take_type(("b32",))
    read_base, read_count = instruction.read(0, type), instruction.read(1, type)

    def step(threads: Threads) -> None:
        threads.require_whole(32)
        block, tmem = threads.block, threads.block.unit(TensorMemory)
        for warp in threads.in_units(32):
            base, count = warp.uniform(read_base(warp), "the address"), warp.uniform(read_count(warp), "the count")
            if base not in tmem.allocations and base in tmem.freed:
                raise hazard(
                    f"double free of tensor memory column {base}", tmem.freed[base].describe(), warp.describe()
                )
            if tmem.allocations.get(base, (None,))[0] != count:
                raise warp.hazard(f"dealloc of {count} tensor memory columns at {base:#x}, which no alloc gave")
            access = block.access(warp, True, Via.TEARDOWN, warp.leader)
            known = block.clocks.snapshot(warp.ids)
            known.times[TMEM_BEFORE] = known.times[TMEM_BEFORE:].max(axis=0)  # its own waits need no fence
            view, columns = Viewpoint([known]), np.arange(base, base + count)
            # Either block's dealloc may be the one that frees the pair's columns.
            blocks = partners(warp, paired)
            for side in (each.unit(TensorMemory) for each in blocks if each is block or block.machine.strict):
                if side is not tmem and not side.block.is_known_to(access, tmem.granted_at[base]):
                    problem = f"two-block tcgen05.dealloc while {side.block} may still be allocating"
                    alloc = tmem.allocations[base][1]
                    raise hazard(f"{problem}: no cluster barrier comes between", alloc.describe(), warp.describe())
                if base in side.allocations:
                    side.record(access, view, columns, np.arange(LANES), lambda old, _: old.via is Via.TEARDOWN)
            del tmem.allocations[base]
            tmem.owned[columns] = False
            tmem.freed.update(dict.fromkeys(columns.tolist(), access))

    return step


@decodes("tcgen05.relinquish_alloc_permit")
def relinquish(instruction: Instruction) -> Step:
    instruction.convene()
    take_pairing(instruction)

    def step(threads: Threads) -> None:
        threads.require_whole(32)
        tmem = threads.block.unit(TensorMemory)
        tmem.relinquished, tmem.has_permit = threads.block.access(threads, True), False

    return step


@lru_cache(maxsize=256)
def access_pattern(shape: str, registers: int, packs: bool = False, split: int = 0) -> tuple[Array, Array]:
    """The lane and column offset of each (register, thread). With `packs`, the column is that of the low half."""
    r, t = np.indices((registers, 32))
    lane, column = {
        "32x32b": (t, r),
        "16x64b": (t // 4 + 8 * (t % 2), t // 2 % 2 + 2 * r),
        "16x128b": (t // 4 + 8 * (r % 2), t % 4 + 4 * (r // 2)),
        "16x256b": (t // 4 + 8 * (r // 2 % 2), 2 * (t % 4) + r % 2 + 8 * (r // 4)),
        "16x32bx2": (t % 16, r),
    }[shape]
    return lane, column * (2 if packs else 1) + split * (t // 16)


@decodes("tcgen05.ld", "tcgen05.st")
def load_or_store(instruction: Instruction) -> Step:
    instruction.convene()
    loads = instruction.name == "tcgen05.ld"
    shape = instruction.need("32x32b", "16x64b", "16x128b", "16x256b", "16x32bx2")
    registers = int(instruction.need(*(f"x{2**i}" for i in range(8)))[1:]) * {"16x128b": 2, "16x256b": 4}.get(shape, 1)
    packs, type = bool(instruction.take("pack::16b" if loads else "unpack::16b")), instruction.take_type(("b32",))
    if instruction.length(0 if loads else -1) != registers or registers > 128:
        raise Unsupported(f"its shape moves {registers} registers, and the most is 128")
    split = instruction.constant(2 if loads else 1) if shape == "16x32bx2" else 0
    lanes, columns = access_pattern(shape, registers, packs, split)
    touched, height = np.unique([columns, columns + packs]), int(lanes.max()) + 1
    address = instruction.address(1 if loads else 0)
    write, read = (instruction.write_vector(0, type), None) if loads else (None, instruction.read_vector(-1, type))

    def step(threads: Threads) -> None:
        threads.require_whole(32)
        block, tmem = threads.block, threads.block.unit(TensorMemory)
        for warp in threads.in_units(32):
            number, at = warp.warps[0], warp.uniform(address(warp), "the tensor memory address")
            lane, column, quarter = at >> 16, at & 0xFFFF, 32 * (number % 4)
            if lane not in (quarter, quarter + 32 - height):
                problem = f"warp {number} reaches only its lane quarter, {quarter} to {quarter + 31}"
                raise warp.hazard(f"foreign tensor memory lanes: {height} lanes from lane {lane}, but {problem}")
            access = block.access(warp, not loads, Via.TMEM, block.channel((instruction.name, number)))
            if block.machine.strict:
                # A fence orders only its own thread's share, so another warp must hear from every lane.
                access.channel = np.append(block.first_agent + warp.ids, access.agents)
            view = Viewpoint([block.clocks.pooled(warp.ids)])
            tmem.record(access, view, column + touched, lane + np.arange(0, height, RUN))
            low, high = (column + columns, lane + lanes), (column + columns + 1, lane + lanes)
            if write:
                write(warp, tmem.cells[low] & 0xFFFF | tmem.cells[high] << 16 if packs else tmem.cells[low])
            elif read and packs:  # what the upper halves then hold is not known
                tmem.cells[low], tmem.cells[high] = read(warp) | 0xFFFF0000, read(warp) >> 16 | 0xFFFF0000
            elif read:
                tmem.cells[low] = read(warp)

    return step


@decodes("tcgen05.wait::ld", "tcgen05.wait::st")
def wait(instruction: Instruction) -> Step:
    instruction.convene()
    awaited = f"tcgen05.{instruction.name[-2:]}"

    def step(threads: Threads) -> None:
        threads.require_whole(32)
        block = threads.block
        for warp in threads.in_units(32):
            channel = block.channel((awaited, warp.warps[0]))
            done = block.cluster.start.knowing(channel, block.machine.now, (HAPPENED, TMEM_AFTER))
            done.times[TMEM_AFTER, block.first_agent + warp.ids] = block.machine.now
            block.clocks.acquire(warp.ids, done)

    return step


@decodes("tcgen05.fence::before_thread_sync", "tcgen05.fence::after_thread_sync")
def fence(instruction: Instruction) -> Step:
    def before(threads: Threads) -> None:
        threads.block.clocks.fence_own(threads.ids, TMEM_BEFORE)
        threads.block.clocks.fence_known(threads.ids, TMEM_BEFORE)

    def after(threads: Threads) -> None:
        threads.block.clocks.fence_known(threads.ids, TMEM_AFTER, source=TMEM_BEFORE)

    return before if "before" in instruction.name else after
