"""Ops by which the blocks of a cluster exchange tiles."""

import math

from tilewright.core.widths import bytes_for
from tilewright.dialect.attributes import INT
from tilewright.dialect.declare import Attribute, Count, Op, Operand, Result, Stage, rule, writes
from tilewright.dialect.interfaces import (
    NonNegative,
    SameLayout,
)
from tilewright.dialect.layouts.registers import Layout, steps
from tilewright.dialect.ops.accesses import Access
from tilewright.dialect.ops.buffers import is_unset_or_aligned
from tilewright.dialect.types import (
    INDEX,
    SHARED,
    TILE,
    bits_of,
    element_of,
    layout_of,
    shape_of,
)

_WORD_BYTES = 4


class BlockRank(Op, name="block_rank", stage=Stage.ASYNC, pure=True):
    """This block's number in its cluster."""

    rank = Result(INDEX)

    non_negative = NonNegative()


class Share(Access, name="share", stage=Stage.ASYNC):
    """Writes a tile that is spread over a cluster into the same buffer of every block."""

    memory = Operand(SHARED, writes())
    tile = Operand(TILE)
    offsets = Operand(INDEX, count=Count.MANY)


def is_in_every_block(layout: Layout, shape: tuple[int, ...]) -> bool:
    """Whether each block of a cluster holds some of a tile, and none holds a copy of another's."""
    spread = bool(layout.blocks) and all(digit.axis is not None for digit in layout.blocks)
    return spread and bool((steps(layout.blocks, len(shape)) < shape).all())


class AllGather(Op, name="all_gather", stage=Stage.ASYNC):
    """Brings small tiles that are spread over a cluster into a new layout. Every thread of every block takes part.

    It waits for the data by itself, and needs no barrier. All of a kernel's gathers share one mailbox in shared memory,
    and placement sets its `offset` on the first of the largest.
    """

    sources = Operand(TILE, count=Count.MIXED)
    tiles = Result(TILE, count=Count.MIXED)
    offset = Attribute(INT, None)

    @property
    def cell_bytes(self) -> list[int]:
        """What one element of each source takes in the mailbox."""
        return [max(bytes_for(1, bits_of(source)), _WORD_BYTES) for source in self.sources]

    @property
    def size(self) -> int:
        return sum(self.cell_bytes) * math.prod(shape_of(self.sources[0]))

    @rule("each source must be spread over all blocks and have a like result, and the offset must be a multiple of 8")
    def sources_are_spread(self) -> bool:
        kinds = [[(shape_of(tile), element_of(tile)) for tile in tiles] for tiles in (self.sources, self.tiles)]
        if kinds[0] != kinds[1] or len({shape for shape, _ in kinds[0]}) != 1:
            return False
        spread = all(is_in_every_block(layout_of(source), shape_of(source)) for source in self.sources)
        return spread and is_unset_or_aligned(self.offset, 8)


class HandIn(Op, name="hand_in", stage=Stage.ASYNC):
    """Each of the cluster's `blocks` sends its `parts` to the first, which waits for them all. It needs no barrier.

    `tiles` are the block's own parts. In the first block, `tw.handed_in` gives the others', until this op runs again.
    Placement sets `offset`, where they land in shared memory.
    """

    parts = Operand(TILE, count=Count.MIXED)
    tiles = Result(TILE, count=Count.MIXED)
    blocks = Attribute(INT)
    offset = Attribute(INT, None)

    @SameLayout.computed
    def same_layout(self) -> SameLayout:
        return SameLayout([list(pair) for pair in zip(self.parts, self.tiles, strict=True)])

    @rule("each part must have 32-bit elements and a result of its own type")
    def tiles_match_parts(self) -> bool:
        are_words = {bits_of(part) for part in self.parts} == {32}
        return are_words and [each.type for each in self.parts] == [each.type for each in self.tiles]

    @rule("there must be 2 to 8 blocks, and the offset must be a multiple of 16")
    def blocks_are_in_range(self) -> bool:
        return 2 <= self.blocks <= 8 and is_unset_or_aligned(self.offset, 16)


class HandedIn(Op, name="handed_in", stage=Stage.ASYNC):
    """In the first block of a cluster, what the block of this `rank` has handed in where this one had its `own`."""

    own = Operand(TILE)
    tile = Result(TILE)
    rank = Attribute(INT)

    @SameLayout.computed
    def same_layout(self) -> SameLayout:
        return SameLayout([[self.own, self.tile]])

    @rule("the operand must come from a `tw.hand_in` and have the result's type, and the rank must be another block's")
    def follows_hand_in(self) -> bool:
        source = self.own.owner
        return isinstance(source, HandIn) and 0 < self.rank < source.blocks and self.own.type == self.tile.type
