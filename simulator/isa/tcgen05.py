"""`tcgen05.mma`, `.cp` and `.commit`. They run late, in issue order; the race detector grants only the ISA's order."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from tilewright.simulator.clocks import HAPPENED, TMEM_AFTER, TMEM_BEFORE, Viewpoint
from tilewright.simulator.instruction import Instruction, Step, decodes
from tilewright.simulator.isa import matrices, mbarrier
from tilewright.simulator.isa.bulk_copy import multicast_ranks
from tilewright.simulator.isa.elementwise import lanes as packed
from tilewright.simulator.isa.matrices import ELEMENT_BYTES, Descriptor
from tilewright.simulator.isa.ordering import take_space
from tilewright.simulator.isa.tcgen05_descriptor import KINDS, MmaShape, Side, accumulator_parts, decode_shape
from tilewright.simulator.isa.tmem import LANES, TensorMemory, partners, take_pairing
from tilewright.simulator.machine import Block, Unit
from tilewright.simulator.operands import Address, Array, Unsupported, Vector
from tilewright.simulator.shadow import Access, Via
from tilewright.simulator.threads import Threads, hazard

_COPY = "cp"


class Pipeline(Unit):
    def __init__(self, block: Block) -> None:
        super().__init__(block)
        self.queue: deque[tuple[Access, Callable[[], None]]] = deque()

    def issue(self, access: Access, work: Callable[[], None]) -> None:
        self.queue.append((access, work))
        self.block.machine.in_flight.append(self._advance)

    def _advance(self) -> None:
        if self.queue:
            self.queue.popleft()[1]()

    def retire(self) -> None:
        for access, _ in self.queue:
            if access.pipeline:
                raise hazard(f"{self.block} exits with a tcgen05 operation in flight", access.describe())
        while self.queue:
            self._advance()


class Operation:
    """An MMA or a copy, with what its thread knew when it issued it."""

    def __init__(self, thread: Threads, pipeline: object) -> None:
        block = thread.block
        self.issue = block.access(thread, False, Via.ASYNC_PROXY, _channel(thread))
        self.issue.pipeline = pipeline
        self.view = Viewpoint([block.clocks.snapshot(thread.ids)])

    def _follows(self, earlier: Access, _: Array) -> bool:
        """Whether the hardware keeps this operation behind an earlier one that has not been waited for."""
        if earlier.pipeline is None:
            return False
        strict, issuer = self.issue.block.machine.strict, earlier.block.first_agent + int(earlier.threads[0])
        known = self.view.common.times[TMEM_AFTER if strict else HAPPENED, issuer]
        if earlier.agents != self.issue.agents and known < earlier.stamp:
            return False
        return not strict or (self.issue.pipeline != _COPY and earlier.pipeline in (_COPY, self.issue.pipeline))

    def cells(self, owner: Block, address: int, lanes: Array, width: int, writes: bool = False) -> tuple[Array, Array]:
        """Checks an access to `width` columns, and returns their index in `TensorMemory.cells`, as (lane, column)."""
        lanes, columns = lanes + (address >> 16), (address & 0xFFFF) + np.arange(width)
        access = replace(self.issue, writes=writes, via=Via.TMEM)
        if lanes.max() >= LANES:
            raise hazard(f"out-of-bounds access to tensor memory lane {lanes.max()}", access.describe())
        owner.shared.visit(access)
        owner.unit(TensorMemory).record(access, self.view, columns, lanes, self._follows)
        return columns, lanes[:, None]

    def read(self, owner: Block, address: int, lanes: Array, width: int) -> Array:
        return np.ascontiguousarray(owner.unit(TensorMemory).cells[self.cells(owner, address, lanes, width)])


def _channel(thread: Threads) -> int:
    return thread.block.channel(("tcgen05", int(thread.ids[0])))


def _descriptor(thread: Threads, bits: int) -> Descriptor:
    try:
        return matrices.decode_descriptor(bits, tcgen05=True)
    except ValueError as error:
        raise thread.hazard(f"invalid matrix descriptor {bits:#x}: {error}") from None


def _unpack(data: Array, bits: int, used_bytes: int) -> Array:
    """Narrow elements, which fill the first `used_bytes` of every 16."""
    stream = np.unpackbits(data.reshape(len(data), -1, 16)[..., :used_bytes], axis=-1, bitorder="little")
    return np.packbits(stream.reshape(len(data), -1, bits), axis=-1, bitorder="little")[..., 0]


@dataclass
class Mma:
    operation: Operation
    shape: MmaShape
    blocks: list[Block]
    d: int
    a: Descriptor | int
    b: Descriptor
    old_weight: float  # of D's old value
    spared: Array | None  # a bit for each lane of each block
    scales: list[int]  # the addresses of A's and B's
    scales_per_row: int

    def _from_shared(self, owner: Block, descriptor: Descriptor, rows: int, side: Side) -> Array:
        size, operation = ELEMENT_BYTES[side.type], self.operation
        data = matrices.read_operand(
            operation.issue, operation.view, owner, descriptor, (rows, 32 // size), size, side.mn_major
        )
        if bits := {"e2m1": 4, "e2m3": 6, "e3m2": 6}.get(side.type):
            data = _unpack(data, bits, 16 if self.shape.k == 64 else 2 * bits)
        return matrices.values_of(data, side.type)

    def _from_tmem(self, owner: Block, address: int, lanes: Array) -> Array:
        type = self.shape.a.type
        data = packed(self.operation.read(owner, address, lanes, 8), f"u{ELEMENT_BYTES[type]}")
        if type == "e2m1":
            data = _unpack(data, 4, 16) if self.shape.k == 64 else data >> 2 & 15
        return matrices.values_of(data & 63 if type in ("e2m3", "e3m2") else data, type)

    def _scaled(self, values: Array, owner: Block, address: int, side: Side) -> Array:
        """Row r's scales are bytes of column r / 32, at lane r % 32 of every quarter."""
        rows = np.arange(len(values))
        words = self.operation.read(owner, address, np.arange(LANES), -(-len(rows) // 32))[rows % LANES, rows // 32]
        chosen = words[:, None] >> 8 * (side.scale_byte + np.arange(self.scales_per_row)) & 0xFF
        factors = matrices.values_of(chosen.astype(np.uint8), self.shape.scale_type or "")
        return values * np.repeat(factors, self.shape.k // self.scales_per_row, axis=1).astype(np.float64)

    def run(self) -> None:
        shape, count = self.shape, len(self.blocks)
        b = np.concatenate([self._from_shared(owner, self.b, shape.n // count, shape.b) for owner in self.blocks])
        for position, owner in enumerate(self.blocks):
            right = self._scaled(b, owner, self.scales[1], shape.b) if self.scales else b
            for lanes, columns in accumulator_parts(shape.m, shape.n, count == 2):
                if isinstance(self.a, Descriptor):
                    left = self._from_shared(owner, self.a, len(lanes), shape.a)
                else:
                    left = self._from_tmem(owner, self.a, lanes)
                if self.scales:
                    left = self._scaled(left, owner, self.scales[0], shape.a)
                product = (-left if shape.a.negated != shape.b.negated else left) @ right[columns].T
                if self.spared is not None:
                    kept = self.spared[position * LANES + (self.d >> 16) + lanes] == 0
                    lanes, product = lanes[kept], product[kept]
                if len(lanes):
                    self._accumulate(owner, lanes, product)

    def _accumulate(self, owner: Block, lanes: Array, product: Array) -> None:
        cells, type = owner.unit(TensorMemory).cells, self.shape.d_type
        index = self.operation.cells(owner, self.d, lanes, product.shape[1], writes=True)
        if self.old_weight:
            old = cells[index].astype(np.uint16) if type == "f16" else cells[index]
            product += matrices.values_of(old, type) * self.old_weight
        cells[index] = matrices.bits_of(
            product.astype(np.float32) if self.scales else product, type, self.shape.saturate
        )


def _check_placement(thread: Threads, shape: MmaShape, paired: bool, d: int, a: Descriptor | int) -> None:
    allowed = (0, 16) if shape.m == 64 else (0,)
    if d >> 16 not in allowed or (isinstance(a, int) and a >> 16 != d >> 16):
        raise thread.hazard(f"misaligned MMA: at M = {shape.m}, D and A start together at a lane among {allowed}")
    if isinstance(a, int) and shape.a.mn_major:
        raise thread.hazard("invalid instruction descriptor: an A in tensor memory must be K-major")
    if shape.scale_type and paired and shape.m == 128:
        raise thread.hazard("block scales for a pair at M = 128 are not simulated")


@decodes("tcgen05.mma")
def multiply(instruction: Instruction) -> Step:
    paired, kind = take_pairing(instruction), instruction.need(*(f"kind::{kind}" for kind in KINDS))[6:]
    instruction.take_prefixed("collector::a::")  # reuse of A changes no result
    scaled, operands = bool(instruction.take("block_scale")), instruction.operands
    if scaled != kind.startswith("mx"):
        raise Unsupported(".block_scale goes with the mx kinds")
    vector = instruction.take("scale_vec::1X", "scale_vec::2X", "scale_vec::4X", "block16", "block32") or "block32"
    scales_per_row = int(vector[-2]) if vector.endswith("X") else KINDS[kind][2] // int(vector[-2:])
    a_in_tmem, has_mask = isinstance(operands[1], Address), isinstance(operands[4], Vector)
    read_d, read_a = instruction.address(0), instruction.address(1) if a_in_tmem else instruction.read(1, "b64")
    read_b, read_shape = instruction.read(2, "b64"), instruction.read(3, "b32")
    read_scales = [instruction.address(position) for position in (4, 5) if scaled]
    read_mask = instruction.read_vector(4, "b32") if has_mask else None
    enable = 6 if scaled else 4 + has_mask
    read_enable = instruction.read(enable, "pred")
    weight = 0.5 ** instruction.constant(enable + 1) if operands[enable + 1 :] else 1.0

    def step(threads: Threads) -> None:
        for thread in threads.each():
            try:
                shape = decode_shape(bits := int(read_shape(thread)[0]), kind, paired)
            except ValueError as error:
                raise thread.hazard(f"invalid instruction descriptor {bits:#x}: {error}") from None
            d, b = int(read_d(thread)[0]), _descriptor(thread, int(read_b(thread)[0]))
            a = int(read_a(thread)[0]) if a_in_tmem else _descriptor(thread, int(read_a(thread)[0]))
            _check_placement(thread, shape, paired, d, a)
            operation = Operation(thread, (d, shape.m, shape.n, kind))
            spared = np.unpackbits(packed(read_mask(thread), np.uint8), bitorder="little") if read_mask else None
            old_weight, scales = weight * bool(read_enable(thread)[0]), [int(read(thread)[0]) for read in read_scales]
            mma = Mma(operation, shape, partners(thread, paired), d, a, b, old_weight, spared, scales, scales_per_row)
            thread.block.unit(Pipeline).issue(operation.issue, mma.run)

    return step


@decodes("tcgen05.cp")
def copy(instruction: Instruction) -> Step:
    paired, shape = take_pairing(instruction), instruction.need("128x256b", "128x128b", "64x128b", "32x128b", "4x256b")
    rows, bits = map(int, shape[:-1].split("x"))
    lanes = np.arange(0, LANES, 32) if rows == 4 else np.arange(LANES)
    source = np.arange(len(lanes)) % rows  # the row that each lane gets
    if rows == 32:
        instruction.need("warpx4")
    elif rows == 64 and instruction.need("warpx2::02_13", "warpx2::01_23").endswith("01_23"):
        source = lanes // 64 * 32 + lanes % 32
    narrow = int(instruction.need("b6x16_p32", "b4x16_p64")[1]) if instruction.take("b8x16") else 0
    address, read_descriptor = instruction.address(0), instruction.read(1, "b64")

    def start(thread: Threads) -> None:
        operation, at, blocks = Operation(thread, _COPY), int(address(thread)[0]), partners(thread, paired)
        descriptor = _descriptor(thread, int(read_descriptor(thread)[0]))

        def run() -> None:
            for owner in blocks:
                data = matrices.read_operand(operation.issue, operation.view, owner, descriptor, (rows, bits // 8), 1)
                if narrow:
                    data = _unpack(data, narrow, 2 * narrow) << (2 if narrow == 4 else 0)
                index = operation.cells(owner, at, lanes, bits // 32, writes=True)
                owner.unit(TensorMemory).cells[index] = packed(data, np.uint32)[source]

        thread.block.unit(Pipeline).issue(operation.issue, run)

    def step(threads: Threads) -> None:
        for thread in threads.each():
            start(thread)

    return step


@decodes("tcgen05.commit")
def commit(instruction: Instruction) -> Step:
    take_pairing(instruction)
    take_space(instruction)
    instruction.need("mbarrier::arrive::one")
    instruction.take_type(("b64",))
    address = instruction.address(0)
    read_mask = instruction.read(1, "u16") if instruction.take("multicast::cluster") else None

    def start(thread: Threads, at: int) -> None:
        use = thread.block.access(thread, True)
        barrier, clock = mbarrier.find(use, at), thread.block.clocks.release(thread.ids)
        clock = clock.knowing(_channel(thread), use.stamp)
        clock.times[TMEM_BEFORE] = clock.times[HAPPENED]  # a commit includes fence::before_thread_sync

        if thread.block.machine.strict:
            # The arrival has to land before an inval or the block's exit, and only its own barrier shows that it has.
            # Triton leaves its last ones in flight.
            use.channel = barrier.agent
            barrier.block.shared.visitors[instruction.pc, use.channel] = use

        def arrive() -> None:
            barrier.require_phase_seen(use, clock)
            barrier.block.shared.visit(use)
            barrier.arrive(use, 1, clock)

        thread.block.unit(Pipeline).issue(use, arrive)

    def step(threads: Threads) -> None:
        for thread in threads.each():
            at = int(address(thread)[0])
            ranks = multicast_ranks(thread, int(read_mask(thread)[0])) if read_mask else None
            for target in [mbarrier.at_rank(at, rank) for rank in ranks] if ranks else [at]:
                start(thread, target)

    return step
