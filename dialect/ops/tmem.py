"""Ops for Blackwell's tensor memory and MMAs. A TMem buffer is read and written with `tw.load` and `tw.store`."""

from mlir import ir

from tilewright.dialect.attributes import FLAG, INT
from tilewright.dialect.declare import Agent, Attribute, Count, Op, Operand, Result, Stage, reads, rule, writes
from tilewright.dialect.interfaces import (
    Asynchronous,
    Awaits,
    BufferDeclaration,
    Product,
    RunsOn,
    TopLevel,
)
from tilewright.dialect.layouts.tmem import HALF_LANES
from tilewright.dialect.ops.buffers import is_unset_or_aligned
from tilewright.dialect.ops.rings import NewRing
from tilewright.dialect.types import (
    ANY_TMEM,
    BOOL,
    REGION,
    RING,
    SHARED,
    TMEM,
    memory_of,
)


def columns_of_copies(buffer: ir.Value, ring: NewRing | None) -> int:
    columns = memory_of(buffer).cells.columns
    return columns * ring.stages - ring.overlap if ring else columns


class NewRegion(Op, name="new_region", stage=Stage.ASYNC):
    """Declares the columns of one `tcgen05.alloc`. Placement sets `offset`, the shared word for their address."""

    columns = Attribute(INT)
    region = Result(REGION)
    offset = Attribute(INT, None)

    runs_on = RunsOn("tcgen05")
    top_level = TopLevel()

    @rule("the columns must be 32, 64, 128, 256 or 512, and the offset a non-negative multiple of 4")
    def columns_can_be_allocated(self) -> bool:
        return self.columns in (32, 64, 128, 256, 512) and is_unset_or_aligned(self.offset, 4)


class Carve(BufferDeclaration, name="carve", stage=Stage.ASYNC):
    """A TMem buffer at a column and a lane of a region. With a `ring`, its copies follow one another."""

    region = Operand(REGION, reads())
    buffer = Result(ANY_TMEM)
    ring = Operand(RING, count=Count.OPTIONAL)
    column = Attribute(INT, 0)
    lane = Attribute(INT, 0)

    runs_on = RunsOn("tcgen05")

    @property
    def columns(self) -> int:
        """Of all its copies together."""
        ring = self.ring.owner if self.ring else None
        return columns_of_copies(self.buffer, ring if isinstance(ring, NewRing) else None)

    @rule("the buffer must lie inside the columns of a `tw.new_region`")
    def buffer_is_inside_region(self) -> bool:
        region = self.region.owner
        return isinstance(region, NewRegion) and 0 <= self.column <= region.columns - self.columns

    @rule("the lane must be 0, or 16 for a buffer of up to 64 rows")
    def lane_is_reachable(self) -> bool:
        return bool(self.lane == 0 or (self.lane == HALF_LANES and memory_of(self.buffer).cells.half))


class RegionAlloc(Op, name="region_alloc", stage=Stage.ASYNC):
    """Allocates a region, from the first warp. No allocation may be larger than an earlier one."""

    region = Operand(REGION, writes())

    runs_on = RunsOn("tcgen05")


class Relinquish(Op, name="relinquish", stage=Stage.ASYNC):
    """Promises that the block allocates no more, which lets other blocks of the SM allocate."""

    runs_on = RunsOn("tcgen05")


class RegionFree(Op, name="region_free", stage=Stage.ASYNC):
    """Frees a region, from the first warp. Every region is freed exactly once on every path."""

    region = Operand(REGION, writes())

    runs_on = RunsOn("tcgen05")


class TmemWait(Op, name="tmem_wait", stage=Stage.ASYNC):
    """Waits for each warp's earlier TMem loads, or with `stores` for its stores."""

    stores = Attribute(FLAG, False)

    runs_on = RunsOn("tcgen05")

    @Awaits.computed
    def awaits(self) -> Awaits:
        return Awaits(Agent.THREADS, reads=not self.stores, writes=self.stores)


class Mma(Product, name="mma", stage=Stage.ASYNC):
    """Starts `acc = a @ b`, or `acc += a @ b` if `accumulate` holds, from one thread. f32 is read as TF32.

    A `paired` MMA is issued by the first block of a pair for both. Each holds its own `a` and `acc`, and half of `b`.
    """

    a = Operand(SHARED | TMEM, reads(Agent.MMA))
    b = Operand(SHARED, reads(Agent.MMA))
    acc = Operand(TMEM, writes(Agent.MMA))
    accumulate = Operand(BOOL)
    paired = Attribute(FLAG, False)

    runs_on = RunsOn("tcgen05")
    asynchronous = Asynchronous(Agent.MMA)
