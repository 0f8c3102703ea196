"""What takes up shared memory besides buffers, and how much a placed kernel takes in all."""

from mlir import ir

from tilewright.core.targets import WARP_SIZE
from tilewright.dialect import ops as tw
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
Control = tw.NewRing | tw.NewRegion | tw.AllGather | tw.NextTile


def mailbox_of(kernel: Kernel) -> list[tw.AllGather]:
    """The gather, if there is any, that stands for the mailbox which all of them use."""
    return sorted(kernel.walk(tw.AllGather), key=lambda gather: -gather.size)[:1]


def cancellations(kernel: Kernel) -> list[tw.NextTile]:
    return [op for op in kernel.walk(tw.NextTile) if op.counter is None]


def controls_of(kernel: Kernel) -> list[Control]:
    return [*kernel.walk((tw.NewRing, tw.NewRegion)), *mailbox_of(kernel), *cancellations(kernel)]


def control_bytes(op: Control) -> int:
    """A ring has two mbarriers a stage, a mailbox has two boxes with one each, and a region has its address."""
    if isinstance(op, tw.NextTile):
        return 2 * ANSWER_BYTES
    if isinstance(op, tw.AllGather):
        return 2 * (MBARRIER_BYTES + whole_chunks(op.size))
    return 2 * MBARRIER_BYTES * int(op.stages) if isinstance(op, tw.NewRing) else ADDRESS_BYTES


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


def part_vectors(op: tw.JoinParts) -> int:
    """How many times a thread writes 16 bytes to hand over its part."""
    return -(-sum(bits_of(part) * layout_of(part).register_count for part in op.parts) // (8 * CHUNK_BYTES))


def scratch_bytes(kernel: Kernel) -> int:
    """In global memory, for each program. There are fewer slots than programs and tiles together."""
    slots = (part_vectors(op) * kernel.role_around(op).warps * WARP_SIZE for op in kernel.walk(tw.JoinParts))
    return 2 * CHUNK_BYTES * max(slots, default=0)
