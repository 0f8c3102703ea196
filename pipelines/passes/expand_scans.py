from mlir import ir
from mlir.dialects import arith

from tilewright.dialect import ops as tw
from tilewright.dialect.types import int_type, shape_of, tile_type
from tilewright.pipelines.kernel import Kernel
from tilewright.pipelines.rewrite import before, constant, replace


def expand_scans(kernel: Kernel) -> None:
    """Writes each scan as log2(n) steps, each of which combines an element with the one a power of two before it."""
    for scan in kernel.walk(tw.Scan):
        with before(scan):
            tiles, types, distance = scan.sources, [source.type for source in scan.sources], 1
            shape = shape_of(tiles[0])
            positions = _positions(shape, scan.axis)
            while distance < shape[scan.axis]:
                earlier = [_shifted(tile, scan.axis, distance) for tile in tiles]
                combined = tw.Combine([*earlier, *tiles], scan.axis, scan.combine, types).tiles
                has_earlier = arith.cmpi(arith.CmpIPredicate.sge, positions, constant(distance, positions.type))
                tiles = [arith.select(has_earlier, new, old) for new, old in zip(combined, tiles, strict=True)]
                distance *= 2
        replace(scan, *tiles)


def _positions(shape: tuple[int, ...], axis: int) -> ir.Value:
    row = tw.Iota(tile_type(shape[axis : axis + 1], int_type())).tile
    thin = [size if other == axis else 1 for other, size in enumerate(shape)]
    return tw.Broadcast(tw.Reshape(row, tile_type(thin, int_type())).tile, tile_type(shape, int_type())).tile


def _shifted(tile: ir.Value, axis: int, distance: int) -> ir.Value:
    """The tile moved `distance` places up an axis, after zeros."""
    shape = shape_of(tile)
    padding, kept = (
        tile_type((*shape[:axis], count, *shape[axis + 1 :]), tile.type.element_type)
        for count in (distance, shape[axis] - distance)
    )
    return tw.Concat(constant(0, padding), tile.type, tw.Extract(tile, kept, [0] * len(shape)).tile, axis).tile
