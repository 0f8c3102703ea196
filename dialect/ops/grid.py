"""Ops that divide work among programs."""

from mlir import ir

from tilewright.core.launch import GRID_COUNTERS
from tilewright.dialect.attributes import FLAG, INT, INTS
from tilewright.dialect.declare import Attribute, Count, Op, Operand, Result, rule
from tilewright.dialect.interfaces import (
    MultiplesOf,
    NonNegative,
    OneBlock,
    Ordering,
    SameLayout,
)
from tilewright.dialect.ops.buffers import is_unset_or_aligned
from tilewright.dialect.types import BOOL, INDEX, TILE, bits_of


class _GridQuery(Op):
    axis = Attribute(INT)
    value = Result(INDEX)

    non_negative = NonNegative()

    @rule("the axis must be 0, 1 or 2")
    def axis_is_in_grid(self) -> bool:
        return self.axis in range(3)


class ProgramId(_GridQuery, name="program_id", pure=True):
    """This program's position along one axis of a grid that the caller gives."""


class NumPrograms(_GridQuery, name="num_programs", pure=True):
    """The extent of the caller's grid along one axis."""


class Worker(Op, name="worker", pure=True):
    """This program's number, and how many there are, in a grid that the compiler chooses.

    An `scf.for` whose step is `count` is the kernel's tile loop: its iterations are independent, atomics aside.
    """

    number = Result(INDEX)
    count = Result(INDEX)

    non_negative = NonNegative()


class NextTile(Op, name="next_tile"):
    """The number of a tile that no program has taken. Each program's first tile is its own number, so these follow.

    An `scf.while` whose body has this op or `tw.tile_offsets` is a tile loop too. Each loop has a `counter` of its own.
    `spread` is as for an atomic.

    Without a counter, the op cancels a program that has not started, and gives its number. If there is none, it gives
    the largest i32, and must not run again. Placement sets `offset`, where the answer lands in shared memory.
    """

    number = Result(INDEX)
    counter = Attribute(INT, None)
    spread = Attribute(FLAG, False)
    offset = Attribute(INT, None)

    non_negative = NonNegative()
    one_block = OneBlock()

    @rule(f"the counter must be from 1 to {GRID_COUNTERS - 1}")
    def counter_exists(self) -> bool:
        return self.counter is None or self.counter in range(1, GRID_COUNTERS)

    @rule("the offset must be a non-negative multiple of 8")
    def offset_is_aligned(self) -> bool:
        return is_unset_or_aligned(self.offset, 8)


class GridArrive(Op, name="grid_arrive"):
    """Says that this program has ended a phase, and releases all that it has done. One role of each program arrives."""

    ordering = Ordering(acquires=False, releases=True)
    one_block = OneBlock()


class GridWait(Op, name="grid_wait"):
    """Begins a `phase`: waits until every program has arrived that many times, and acquires all that they did."""

    phase = Attribute(INT)

    ordering = Ordering(acquires=True, releases=False)
    one_block = OneBlock()

    @rule("the phase must be positive")
    def phase_follows_one(self) -> bool:
        return self.phase > 0


class JoinParts(Op, name="join_parts"):
    """Adds up the `parts` of a tile that `count` programs have summed apart. This one has the part numbered `own`.

    `is_last` holds in the last to arrive, whose `sums` are then the totals, added in an order that never changes.
    The parts meet in the slots of scratch from `first` on, and at a `counter`. No other tile may use either.
    There are two slots and one counter for each program.
    """

    counter = Operand(INDEX)
    first = Operand(INDEX)
    own = Operand(INDEX)
    count = Operand(INDEX)
    parts = Operand(TILE, count=Count.MIXED)
    is_last = Result(BOOL)
    sums = Result(TILE, count=Count.MIXED)

    one_block = OneBlock()

    @SameLayout.computed
    def same_layout(self) -> SameLayout:
        return SameLayout([list(pair) for pair in zip(self.parts, self.sums, strict=True)])

    @rule("the numbers must be i32, and each part must have 32-bit elements and a sum of its own type")
    def sums_match_parts(self) -> bool:
        are_narrow = all(each.type.width == 32 for each in (self.counter, self.first, self.own, self.count))
        are_words = {bits_of(part) for part in self.parts} == {32}
        return are_narrow and are_words and [each.type for each in self.parts] == [each.type for each in self.sums]


class _Tiling(Op):
    tile = Attribute(INTS)
    extents: Operand[list[ir.Value]]

    @rule("there must be one positive tile size for each extent")
    def tile_matches_extents(self) -> bool:
        return len(self.tile) == len(self.extents) > 0 and min(self.tile) > 0


class TileCount(_Tiling, name="tile_count", pure=True):
    """How many tiles cover a shape. An extent below zero counts as zero."""

    extents = Operand(INDEX, count=Count.MANY)
    count = Result(INDEX)


class TileOffsets(_Tiling, name="tile_offsets", pure=True):
    """The element offsets of one tile, from its number.

    Leading axes change slowest. The last two are walked in bands of `band` tiles along the first of them, column by
    column, so that tiles that run together share rows and columns in L2. With `sideways`, those two axes trade places.

    If tiles take longer and longer along the axis `uneven`, or with `shrinking` shorter and shorter, the order is
    another: one that gives the programs even shares, longest first, among tiles that are near each other.
    """

    number = Operand(INDEX)
    extents = Operand(INDEX, count=Count.MANY)
    offsets = Result(INDEX, count=Count.MANY)
    band = Attribute(INT, 1)
    sideways = Attribute(FLAG, False)
    uneven = Attribute(INT, None)
    shrinking = Attribute(FLAG, False)

    non_negative = NonNegative()

    @MultiplesOf.computed
    def multiples_of(self) -> MultiplesOf:
        return MultiplesOf(self.tile)

    @rule("there must be one offset for each extent, and a positive band")
    def offsets_match_extents(self) -> bool:
        return len(self.offsets) == len(self.extents) and self.band > 0

    @rule("`uneven` must be one of the axes")
    def uneven_is_an_axis(self) -> bool:
        return self.uneven is None or self.uneven in range(len(self.tile))
