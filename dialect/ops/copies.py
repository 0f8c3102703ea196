"""Ops for asynchronous copies between global and shared memory."""

from mlir import ir

from tilewright.dialect.attributes import FLAG, INT, INTS
from tilewright.dialect.declare import Agent, Attribute, Count, Op, Operand, Stage, reads, rule, writes
from tilewright.dialect.interfaces import (
    Asynchronous,
    Awaits,
    ClosesGroup,
    GroupWait,
    MemoryAccess,
    RunsOn,
)
from tilewright.dialect.ops.rings import Acquire, StageOf
from tilewright.dialect.types import (
    GLOBAL,
    INDEX,
    SHARED,
    TILE,
    element_of,
    memory_of,
    shape_of,
)


class BoxCopy(MemoryAccess):
    """A copy between `memory` at `offsets` and the first `shape` elements of `buffer`."""

    buffer: Operand[ir.Value]
    shape: Attribute[tuple[int, ...]]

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


class TmaCopy(BoxCopy):
    """A copy that TMA makes."""

    runs_on = RunsOn("tma")


@rule("the buffer must be a `tw.stage` of a slot that comes straight from `tw.acquire`")
def _fills_a_slot(op: "TmaLoad | AsyncLoad | AsyncGather") -> bool:
    return isinstance(op.buffer.owner, StageOf) and isinstance(op.buffer.owner.slot.owner, Acquire)


def _filled(op: "TmaLoad | AsyncLoad") -> list[range]:
    """The part of the buffer, along each axis."""
    return [range(at, at + size) for at, size in zip(op.corner or [0] * len(op.box), op.box, strict=False)]


@rule("a corner must leave the tile inside a swizzled matrix, and begin a panel and a multiple of 8 rows")
def _corner_is_aligned(op: "TmaLoad | AsyncLoad") -> bool:
    layout = memory_of(op.buffer).layout
    if not op.corner or not (layout.swizzle and len(op.corner) == len(layout.shape) == 2):
        return not op.corner
    is_inside = all(
        part.start >= 0 and part.stop <= size for part, size in zip(_filled(op), layout.shape, strict=False)
    )
    return is_inside and op.corner[layout.dense] % layout.width == op.corner[1 - layout.dense] % 8 == 0


class TmaLoad(TmaCopy, name="tma_load", stage=Stage.ASYNC):
    """Starts a copy into one `tw.stage` of a ring's buffer. Elements outside the tensor arrive as zero.

    With `multicast`, the blocks whose ranks differ only in `rank_bits` ask for the same tile; each fetches a share,
    for all of them.
    Elements past the end of the axis `unpadded` may be left as they were. With `corner`, the tile lands there in the
    buffer, so several loads can make up one operand.
    """

    memory = Operand(GLOBAL, reads(Agent.TMA_LOAD))
    buffer = Operand(SHARED, writes(Agent.TMA_LOAD))
    offsets = Operand(INDEX, count=Count.MANY)
    shape = Attribute(INTS, ())
    multicast = Attribute(FLAG, False)
    unpadded = Attribute(INT, None)
    corner = Attribute(INTS, ())
    rank_bits = Attribute(INT, 1)

    asynchronous = Asynchronous(Agent.TMA_LOAD)

    buffer_is_acquired = _fills_a_slot
    corner_is_aligned = _corner_is_aligned
    filled = property(_filled)

    @property
    def receivers(self) -> range:
        """The ranks that get what the first block fetches."""
        return range(0, self.rank_bits + 1, self.rank_bits & -self.rank_bits) if self.multicast else range(1)

    @rule("`rank_bits` must be a run of the low three bits")
    def rank_bits_are_a_run(self) -> bool:
        return self.rank_bits in (1, 2, 3, 4, 6, 7)


class TmaPrefetch(Op, name="tma_prefetch", stage=Stage.ASYNC):
    """Asks L2 for what a `tw.tma_load` with these fields would read. The buffer gives only its layout.

    It is no access, since L2 sees every write. So it may come before whatever that load must wait for.
    """

    memory = Operand(GLOBAL)
    buffer = Operand(SHARED)
    offsets = Operand(INDEX, count=Count.MANY)
    shape = Attribute(INTS, ())

    runs_on = RunsOn("tma")

    buffer_matches_memory = BoxCopy.buffer_matches_memory
    shape_is_inside_buffer = BoxCopy.shape_is_inside_buffer

    @property
    def box(self) -> tuple[int, ...]:
        return self.shape or shape_of(self.buffer)


class AsyncLoad(BoxCopy, name="async_load", stage=Stage.ASYNC):
    """A `tw.tma_load` for targets without TMA. The role's threads make the copy, 16 bytes each at a time."""

    memory = Operand(GLOBAL, reads(Agent.TMA_LOAD))
    buffer = Operand(SHARED, writes(Agent.TMA_LOAD))
    offsets = Operand(INDEX, count=Count.MANY)
    shape = Attribute(INTS, ())
    corner = Attribute(INTS, ())

    runs_on = RunsOn("cp_async")
    asynchronous = Asynchronous(Agent.TMA_LOAD)

    buffer_is_acquired = _fills_a_slot
    corner_is_aligned = _corner_is_aligned
    filled = property(_filled)


class AsyncGather(MemoryAccess, name="async_gather", stage=Stage.ASYNC):
    """Starts to copy `columns` elements of each of the `rows` of a matrix into one `tw.stage` of a ring's buffer.

    The columns run along the buffer's dense axis, whichever that is. Elements outside the tensor arrive as zero.
    The role's threads make the copy, but it is ordered as a `tw.tma_load` is.
    """

    memory = Operand(GLOBAL, reads(Agent.TMA_LOAD))
    buffer = Operand(SHARED, writes(Agent.TMA_LOAD))
    rows = Operand(TILE)
    offsets = Operand(INDEX, count=Count.MANY)
    columns = Attribute(INT)

    runs_on = RunsOn("cp_async")
    asynchronous = Asynchronous(Agent.TMA_LOAD)

    @rule("the tensor and the buffer must be matrices of one element type, with a vector of rows and one offset")
    def operands_are_matrices(self) -> bool:
        ranks = memory_of(self.memory).rank, memory_of(self.buffer).rank, len(shape_of(self.rows)), len(self.offsets)
        alike = element_of(self.memory) == element_of(self.buffer)
        return ranks == (2, 2, 1, 1) and alike and INDEX.accepts(element_of(self.rows))

    @rule("the rows and the columns must lie inside the buffer")
    def rows_are_inside_buffer(self) -> bool:
        layout = memory_of(self.buffer).layout
        return self.box[0] <= layout.rows and 0 < self.columns <= layout.shape[layout.dense]

    buffer_is_acquired = _fills_a_slot

    @property
    def box(self) -> tuple[int, ...]:
        return *shape_of(self.rows), self.columns


class TmaStore(TmaCopy, name="tma_store", stage=Stage.ASYNC):
    """Starts a copy from a buffer, or with `add` an atomic addition. Exactly the elements inside the tensor change.

    With `band`, the warps take turns at that many rows, and each copies its own, so no warp waits for another. With
    `across`, the columns are first shared out among that many runs of warps.
    """

    memory = Operand(GLOBAL, writes(Agent.TMA_STORE))
    buffer = Operand(SHARED, reads(Agent.TMA_STORE))
    offsets = Operand(INDEX, count=Count.MANY)
    shape = Attribute(INTS, ())
    add = Attribute(FLAG, False)
    band = Attribute(INT, None)
    across = Attribute(INT, 1)

    asynchronous = Asynchronous(Agent.TMA_STORE)

    @property
    def is_atomic(self) -> bool:
        return self.add

    @rule("bands must be multiples of 8 rows that divide a matrix whose last axis is dense")
    def bands_divide_rows(self) -> bool:
        if self.band is None:
            return True
        is_matrix = len(self.box) == 2 and memory_of(self.buffer).layout.dense == 1
        return is_matrix and self.band > 0 and self.band % 8 == 0 and self.box[0] % self.band == 0

    @rule("`across` needs `band`, and must share the buffer's panels out evenly")
    def parts_are_whole_panels(self) -> bool:
        width = self.across * memory_of(self.buffer).layout.width
        return self.across == 1 or (self.band is not None and width > 0 and self.box[-1] % width == 0)


class StoreCommit(Op, name="store_commit", stage=Stage.ASYNC):
    """Closes a group: the role's TMA stores since the last commit."""

    runs_on = RunsOn("tma")
    closes_group = ClosesGroup(Agent.TMA_STORE)


class StoreWait(GroupWait, name="store_wait", stage=Stage.ASYNC):
    """Waits until all but `pending` groups of stores have read their buffers, or with `written` have landed.

    A thread waits only for those that it has issued. The others learn of it at the next barrier.
    """

    written = Attribute(FLAG, False)

    runs_on = RunsOn("tma")

    @Awaits.computed
    def awaits(self) -> Awaits:
        return Awaits(Agent.TMA_STORE, self.pending, writes=self.written)
