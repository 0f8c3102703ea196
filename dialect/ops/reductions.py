"""Ops that combine the elements of a tile along an axis."""

from mlir import ir

from tilewright.core.targets import WARP_SIZE
from tilewright.dialect.attributes import INT, SYMBOL
from tilewright.dialect.declare import Attribute, Count, Op, Operand, Result, Stage, rule
from tilewright.dialect.interfaces import (
    Elementwise,
    Recomputable,
    SameLayout,
    TileStageOnly,
)
from tilewright.dialect.layouts import transfers
from tilewright.dialect.layouts.transfers import LayoutTransfer
from tilewright.dialect.types import (
    TILE,
    element_of,
    shape_of,
)


class Combining(Op):
    """An op that combines elements along an axis, in one or more tiles at once.

    `combine` names a function on scalars: it takes one element of each source, then another of each, and returns
    one of each. It must be associative.
    """

    sources = Operand(TILE, count=Count.MIXED)
    axis = Attribute(INT)
    combine = Attribute(SYMBOL)
    tiles: Result[list[ir.Value]]
    sets = 1

    @rule("the sources must have one shape that has the axis, and each must have a result of its element type")
    def sources_agree(self) -> bool:
        shapes = {shape_of(source) for source in self.sources}
        paired = list(map(element_of, self.sources)) == list(map(element_of, self.results)) * self.sets
        return len(shapes) == 1 and self.axis in range(len(shapes.pop())) and paired


class Reduce(Combining, name="reduce", pure=True):
    """Combines all elements along an axis, which stays with extent one. `combine` must also be commutative.

    From the `async` stage on it stays within a warp, and leaves one element for each warp along the axis.
    """

    tiles = Result(TILE, count=Count.MIXED)

    @SameLayout.computed
    def same_layout(self) -> SameLayout:
        return SameLayout([self.sources, self.tiles])

    @LayoutTransfer.computed
    def layout_transfer(self) -> LayoutTransfer:
        return transfers.Reduction(tuple(map(shape_of, self.sources)), shape_of(self.tiles[0]), self.axis)

    @rule("the results must have the sources' shape along the other axes")
    def results_keep_other_axes(self) -> bool:
        def others(shape: tuple[int, ...]) -> tuple[int, ...]:
            return len(shape), *shape[: self.axis], *shape[self.axis + 1 :]

        return all(others(shape_of(tile)) == others(shape_of(self.sources[0])) for tile in self.tiles)


class Scan(Combining, name="scan", pure=True):
    """Combines each element with all those before it along an axis."""

    tiles = Result(TILE, count=Count.MIXED)

    tile_stage_only = TileStageOnly()

    @SameLayout.computed
    def same_layout(self) -> SameLayout:
        return SameLayout([self.sources + self.tiles], lean=True, along=self.axis)

    @rule("there may be four sources at most, and the results must have their shape")
    def results_keep_shape(self) -> bool:
        return len(self.sources) <= 4 and all(shape_of(tile) == shape_of(self.sources[0]) for tile in self.tiles)


class ShiftLanes(Op, name="shift_lanes", stage=Stage.ASYNC, pure=True):
    """Gives each thread the registers of the lane `distance` before it in its warp. The first lanes keep their own."""

    source = Operand(TILE)
    tile = Result(TILE)
    distance = Attribute(INT)

    @rule("the result must have the source's type, and the distance must be from 1 to 31")
    def stays_within_warp(self) -> bool:
        return bool(self.tile.type == self.source.type) and 0 < self.distance < WARP_SIZE


class Combine(Combining, name="combine", pure=True):
    """Applies `combine` to each element of two sets of tiles, the earlier set first: one step of a scan."""

    tiles = Result(TILE, count=Count.MIXED)
    sets = 2

    elementwise = Elementwise()
    recomputable = Recomputable()

    @rule("the results must have the sources' types")
    def results_keep_types(self) -> bool:
        return [tile.type for tile in self.tiles] * 2 == [source.type for source in self.sources]
