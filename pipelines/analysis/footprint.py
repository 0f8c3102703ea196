"""What takes up shared memory besides buffers, and how much a placed kernel takes in all."""

from mlir import ir

from tilewright.core.targets import WARP_SIZE
from tilewright.dialect import ops as tw
from tilewright.dialect.layouts.registers import extent
from tilewright.dialect.layouts.shared import CHUNK_BYTES
from tilewright.dialect.locations import error_at
from tilewright.dialect.types import bits_of, layout_of
from tilewright.pipelines.analysis.places import place_of
from tilewright.pipelines.ir.kernel import Kernel
from tilewright.pipelines.ir.rewrite import users

MBARRIER_BYTES = 8
ADDRESS_BYTES = 4
# Of the answer to a cancellation, which is aligned to its size.
ANSWER_BYTES = 16
# An op that owns some of the arena for the whole kernel, without being a buffer.
Control = tw.NewRing | tw.NewRegion | tw.AllGather | tw.HandIn | tw.NextTile


def mailbox_of(kernel: Kernel) -> list[tw.AllGather]:
    """The gather, if there is any, that stands for the mailbox which all of them use."""
    return sorted(kernel.walk(tw.AllGather), key=lambda gather: -gather.size)[:1]


def cancellations(kernel: Kernel) -> list[tw.NextTile]:
    return [op for op in kernel.walk(tw.NextTile) if op.counter is None]


def controls_of(kernel: Kernel) -> list[Control]:
    return [*kernel.walk((tw.NewRing, tw.NewRegion, tw.HandIn)), *mailbox_of(kernel), *cancellations(kernel)]


def control_bytes(op: Control) -> int:
    """A ring has two mbarriers a stage, a mailbox has two boxes with one each, and a region has its address."""
    if isinstance(op, tw.NextTile):
        return 2 * ANSWER_BYTES
    if isinstance(op, tw.AllGather):
        return 2 * (MBARRIER_BYTES + whole_chunks(op.size))
    if isinstance(op, tw.HandIn):
        return CHUNK_BYTES + int(op.blocks - 1) * part_bytes(op)
    return 2 * MBARRIER_BYTES * int(op.stages) if isinstance(op, tw.NewRing) else ADDRESS_BYTES


def control_alignment(op: Control) -> int:
    return CHUNK_BYTES if isinstance(op, tw.HandIn) else min(control_bytes(op), MBARRIER_BYTES)


def whole_chunks(size: int) -> int:
    """LLVM may widen a load as far as its alignment allows, so a buffer owns the rest of its last 16 bytes."""
    return -(-size // CHUNK_BYTES) * CHUNK_BYTES


def acquires_of(alloc: tw.BufferDeclaration) -> set[ir.OpView]:
    """The acquires that fill a ring's buffer. Buffers that have none in common may share bytes."""
    slots = [user.slot for user in users(alloc.buffer) if isinstance(user, tw.StageOf)]
    return {slot.owner for slot in slots if isinstance(slot.owner, tw.Acquire)}


def shared_bytes(kernel: Kernel) -> int:
    """The size of a placed kernel's arena."""
    ends = [whole_chunks(place_of(alloc, all_stages=True).stop) for alloc in kernel.walk(tw.Alloc)]
    for op in controls_of(kernel):
        if op.offset is None:
            raise error_at(op, f"this {op.name} has not been placed", help="run --place-shared first")
        ends.append(op.offset + control_bytes(op))
    return max(ends, default=0)


def part_vectors(op: tw.JoinParts | tw.HandIn) -> int:
    """How many times a thread writes 16 bytes to hand over its part."""
    return -(-sum(bits_of(part) * layout_of(part).register_count for part in op.parts) // (8 * CHUNK_BYTES))


def part_bytes(op: tw.JoinParts | tw.HandIn) -> int:
    return part_vectors(op) * CHUNK_BYTES * extent(layout_of(op.parts[0]).warps) * WARP_SIZE


def scratch_bytes(kernel: Kernel) -> int:
    """In global memory, for each program. There are fewer slots than programs and tiles together."""
    return 2 * max(map(part_bytes, kernel.walk(tw.JoinParts)), default=0)
