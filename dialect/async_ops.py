"""Ops for on-chip buffers, rings, asynchronous copies and Hopper's MMAs, and the synchronisation between them."""

from mlir import ir

from tilewright.dialect.attributes import FLAG, INT, INTS
from tilewright.dialect.declare import Agent, Attribute, Count, Op, Operand, Result, Stage, reads, rule, writes
from tilewright.dialect.shared_layout import SharedLayout
from tilewright.dialect.tensor_ops import Access
from tilewright.dialect.tile_ops import Product
from tilewright.dialect.types import (
    BOOL,
    GLOBAL,
    INDEX,
    RING,
    SHARED,
    SLOT,
    TILE,
    TMEM,
    bytes_of,
    element_of,
    memory_of,
    shape_of,
    space_of,
)


class Alloc(Op, name="alloc"):
    """A buffer that belongs to one block. Its contents are undefined each time the op is reached.

    With a `ring`, it has one copy for each stage, and is reached through `tw.stage`. Placement sets `offset`, in
    bytes of shared memory, and `stride`, the distance between copies.
    """

    buffer = Result(SHARED | TMEM)
    ring = Operand(RING, count=Count.OPTIONAL)
    offset = Attribute(INT, None)
    stride = Attribute(INT, None)

    @rule("a shared buffer's offset and stride must be non-negative multiples of its alignment")
    def placement_is_aligned(self) -> bool:
        if space_of(self.buffer) != "shared":
            return True
        alignment = memory_of(self.buffer).layout.alignment
        return all(at is None or (at >= 0 and at % alignment == 0) for at in (self.offset, self.stride))


class BufferView(Op):
    """An op whose `view` names memory of its `source`."""


class Reinterpret(BufferView, name="reinterpret", stage=Stage.ASYNC, pure=True):
    """The bytes of a row-major shared buffer under another shape or element type."""

    source = Operand(SHARED)
    view = Result(SHARED)

    @rule("both buffers must be row-major, unswizzled and of one size")
    def both_are_plain(self) -> bool:
        layouts = [memory_of(value).layout for value in (self.source, self.view)]
        plain = all(layout == SharedLayout.plain(layout.shape, layout.itemsize) for layout in layouts)
        return plain and bytes_of(self.source) == bytes_of(self.view)


class NewRing(Op, name="new_ring", stage=Stage.ASYNC):
    """A queue of `stages` slots. A producer acquires and commits each in turn; a consumer waits and releases.

    What the producer did before its commit happens before what the consumer does after its wait, and likewise from
    release to the next acquire. A `paired` ring spans both blocks of a cluster: a slot is free only once both have
    released it. If shared memory is short, placement lowers `stages` as far as `least`. It sets `offset`, where the
    ring's mbarriers lie.
    """

    stages = Attribute(INT)
    ring = Result(RING)
    paired = Attribute(FLAG, False)
    least = Attribute(INT, None)
    offset = Attribute(INT, None)

    @rule("there must be 1 to 32 stages and no fewer than `least`, and the offset must be a non-negative multiple of 8")
    def stages_are_in_range(self) -> bool:
        return 1 <= (self.least or 1) <= self.stages <= 32 and (
            self.offset is None or (self.offset >= 0 and self.offset % 8 == 0)
        )


class Take(Op):
    """An op that blocks until the next slot of a ring is its role's to use."""

    ring = Operand(RING)
    slot = Result(SLOT)


class Acquire(Take, name="acquire", stage=Stage.ASYNC):
    """Waits until the ring's next slot is free."""


class Wait(Take, name="wait", stage=Stage.ASYNC):
    """Waits until the ring's next slot is full."""


class Skip(Op, name="skip", stage=Stage.ASYNC):
    """Passes over the ring's next slot, which another consumer takes.

    Before this role next waits, the other must have waited for the skipped slots and said so through another ring.
    """

    ring = Operand(RING)


class Give(Op):
    """An op that hands a slot to the other end of its ring.

    With `after_mma`, the slot is handed over once the role's earlier `tw.mma` ops have finished, without waiting.
    """

    ring = Operand(RING)
    slot = Operand(SLOT)
    after_mma = Attribute(FLAG, False)


class Commit(Give, name="commit", stage=Stage.ASYNC):
    """Marks a slot as full, once the TMA loads and gathers issued into it have landed."""


class Release(Give, name="release", stage=Stage.ASYNC):
    """Marks a slot as free."""


class NoSlot(Op, name="no_slot", stage=Stage.ASYNC):
    """A slot whose release does nothing. It starts a loop that releases the previous iteration's slot."""

    slot = Result(SLOT)


class StageOf(BufferView, name="stage", stage=Stage.ASYNC, pure=True):
    """The copy of a ring's buffer that belongs to a slot."""

    source = Operand(SHARED | TMEM)
    slot = Operand(SLOT)
    view = Result(SHARED | TMEM)

    @rule("the source must be declared with a ring, and the view must have its type")
    def source_is_ring_buffer(self) -> bool:
        return getattr(self.source.owner, "ring", None) is not None and self.view.type == self.source.type

    @rule("the slot must be one of the buffer's own ring")
    def slot_is_of_same_ring(self) -> bool:
        return not isinstance(self.slot.owner, Take) or self.slot.owner.ring == self.source.owner.ring


class TmaCopy(Op):
    """A TMA copy between `memory` at `offsets` and the first `shape` elements of `buffer`."""

    @rule("the tensor and the buffer must agree in element type and rank, with one offset for each axis")
    def buffer_matches_memory(self) -> bool:
        same_rank = memory_of(self.memory).rank == memory_of(self.buffer).rank == len(self.offsets)
        return same_rank and element_of(self.memory) == element_of(self.buffer)

    @rule("the shape must lie inside the buffer")
    def shape_is_inside_buffer(self) -> bool:
        whole = shape_of(self.buffer)
        return len(self.box) == len(whole) and all(0 < a <= b for a, b in zip(self.box, whole, strict=True))

    @property
    def box(self) -> tuple[int, ...]:
        return self.shape or shape_of(self.buffer)


_FILLS_A_SLOT = "the buffer must be a `tw.stage` of a slot that comes straight from `tw.acquire`"


def _is_acquired(buffer: ir.Value) -> bool:
    return isinstance(buffer.owner, StageOf) and isinstance(buffer.owner.slot.owner, Acquire)


class TmaLoad(TmaCopy, name="tma_load", stage=Stage.ASYNC):
    """Starts a copy into one `tw.stage` of a ring's buffer. Elements outside the tensor arrive as zero.

    With `multicast`, both blocks of a pair ask for the same tile; each fetches half, for both.
    Elements past the end of the axis `unpadded` may be left as they were.
    """

    memory = Operand(GLOBAL, reads(Agent.TMA_LOAD))
    buffer = Operand(SHARED, writes(Agent.TMA_LOAD))
    offsets = Operand(INDEX, count=Count.MANY)
    shape = Attribute(INTS, ())
    multicast = Attribute(FLAG, False)
    unpadded = Attribute(INT, None)

    @rule(_FILLS_A_SLOT)
    def buffer_is_acquired(self) -> bool:
        return _is_acquired(self.buffer)


class AsyncGather(Op, name="async_gather", stage=Stage.ASYNC):
    """Starts to copy `columns` elements of each of the `rows` of a matrix into one `tw.stage` of a ring's buffer.

    The columns run along the buffer's dense axis, whichever that is. Elements outside the tensor arrive as zero.
    The role's threads make the copy, but it is ordered as a `tw.tma_load` is.
    """

    memory = Operand(GLOBAL, reads(Agent.TMA_LOAD))
    buffer = Operand(SHARED, writes(Agent.TMA_LOAD))
    rows = Operand(TILE)
    offsets = Operand(INDEX, count=Count.MANY)
    columns = Attribute(INT)

    @rule("the tensor and the buffer must be matrices of one element type, with a vector of rows and one offset")
    def operands_are_matrices(self) -> bool:
        ranks = memory_of(self.memory).rank, memory_of(self.buffer).rank, len(shape_of(self.rows)), len(self.offsets)
        alike = element_of(self.memory) == element_of(self.buffer)
        return ranks == (2, 2, 1, 1) and alike and INDEX.accepts(element_of(self.rows))

    @rule("the rows and the columns must lie inside the buffer")
    def rows_are_inside_buffer(self) -> bool:
        layout = memory_of(self.buffer).layout
        return self.box[0] <= layout.rows and 0 < self.columns <= layout.shape[layout.dense]

    @rule(_FILLS_A_SLOT)
    def buffer_is_acquired(self) -> bool:
        return _is_acquired(self.buffer)

    @property
    def box(self) -> tuple[int, ...]:
        return *shape_of(self.rows), self.columns


class TmaStore(TmaCopy, name="tma_store", stage=Stage.ASYNC):
    """Starts a copy from a buffer, or with `add` an atomic addition. Exactly the elements inside the tensor change.

    With `band`, the warps take turns at that many rows, and each copies its own, so no warp waits for another.
    """

    memory = Operand(GLOBAL, writes(Agent.TMA_STORE))
    buffer = Operand(SHARED, reads(Agent.TMA_STORE))
    offsets = Operand(INDEX, count=Count.MANY)
    shape = Attribute(INTS, ())
    add = Attribute(FLAG, False)
    band = Attribute(INT, None)

    @rule("bands must be multiples of 8 rows that divide a matrix whose last axis is dense")
    def bands_divide_rows(self) -> bool:
        is_matrix = len(self.box) == 2 and memory_of(self.buffer).layout.dense == 1
        return self.band is None or (is_matrix and self.band > 0 and self.band % 8 == 0 == self.box[0] % self.band)


class StoreCommit(Op, name="store_commit", stage=Stage.ASYNC):
    """Closes a group: the role's TMA stores since the last commit."""


class GroupWait(Op):
    """An op that waits until no more than the newest `pending` groups are unfinished."""

    pending = Attribute(INT)

    @rule("`pending` must be from 0 to 7")
    def pending_is_in_range(self) -> bool:
        return self.pending in range(8)


class StoreWait(GroupWait, name="store_wait", stage=Stage.ASYNC):
    """Waits until all but `pending` groups of stores have read their buffers, or with `written` have landed.

    A thread waits only for those that it has issued. The others learn of it at the next barrier.
    """

    written = Attribute(FLAG, False)


class Wgmma(Product, name="wgmma", stage=Stage.ASYNC):
    """Starts `a @ b + acc` on Hopper's tensor cores, as one group. f32 operands are read as TF32.

    Until a `tw.wgmma_wait` returns the result, only another `tw.wgmma` may use it, as its accumulator. The buffers
    may be padded along M and N, to the extent of the accumulator's layout. Where `accumulate` is false, the value
    of `acc` is ignored.
    """

    a = Operand(SHARED | TILE, reads(Agent.WGMMA))
    b = Operand(SHARED, reads(Agent.WGMMA))
    acc = Operand(TILE)
    tile = Result(TILE)
    accumulate = Operand(BOOL, count=Count.OPTIONAL)

    @rule("the result must have the accumulator's type")
    def result_is_accumulator(self) -> bool:
        return bool(self.tile.type == self.acc.type)


class WgmmaWait(GroupWait, name="wgmma_wait", stage=Stage.ASYNC):
    """Waits until all but `pending` of the role's wgmmas have finished, and returns a finished accumulator."""

    acc = Operand(TILE, count=Count.OPTIONAL)
    tile = Result(TILE, count=Count.OPTIONAL)

    @rule("there must be a result of the accumulator's type, or neither")
    def result_is_accumulator(self) -> bool:
        return [value.type for value in self.operands] == [value.type for value in self.results]


class BlockRank(Op, name="block_rank", stage=Stage.ASYNC, pure=True):
    """This block's number in its cluster."""

    rank = Result(INDEX)


class Share(Access, name="share", stage=Stage.ASYNC):
    """Writes a tile that is spread over a cluster into the same buffer of every block."""

    memory = Operand(SHARED, writes())
    tile = Operand(TILE)
    offsets = Operand(INDEX, count=Count.MANY)


class Barrier(Op, name="barrier", stage=Stage.ASYNC):
    """Waits for every thread of the role: with `cluster`, in every block, and with `warp`, only in its own warp.

    Only with `tmem` does it order accesses to tensor memory.
    """

    cluster = Attribute(FLAG, False)
    tmem = Attribute(FLAG, False)
    warp = Attribute(FLAG, False)


class ProxyFence(Op, name="proxy_fence", stage=Stage.ASYNC):
    """Orders a thread's accesses to shared memory before those by TMA or the tensor cores after the next barrier."""
