from tilewright.dialect import ops as tw
from tilewright.dialect.locations import renamed
from tilewright.dialect.types import element_of, layout_of, shape_of, tile_type
from tilewright.pipelines.analysis.reductions import gathering_layout, partial_layout
from tilewright.pipelines.kernel import Kernel
from tilewright.pipelines.rewrite import before, replace


def split_reductions(kernel: Kernel) -> None:
    """Splits a reduction that spans warps in two: one within each warp, and one over the warps' results.

    A `tw.convert` between them brings every partial result to every warp that needs the total, through shared
    memory, or through that of the whole cluster. All warps combine them in the same order, and get the same bits.
    """
    for op in kernel.walk(tw.Reduce):
        layout = layout_of(op.sources[0])
        spread, shape = partial_layout(layout, shape_of(op.sources[0]), op.axis)
        if spread == layout_of(op.tiles[0]):
            continue
        gathered = gathering_layout(layout, op.axis, shape[op.axis])
        with before(op):
            types = [tile_type(shape, element_of(tile), spread) for tile in op.tiles]
            partials = tw.Reduce(op.sources, op.axis, op.combine, types).tiles
            with renamed(op.location, "partial results"):
                tiles = [tw.Convert(tile, tile_type(shape, element_of(tile), gathered)).tile for tile in partials]
            replace(op, *tw.Reduce(tiles, op.axis, op.combine, [tile.type for tile in op.tiles]).tiles)
