"""Layouts for tiles that no hardware constrains: the usual one, and others where that would be wasteful."""

import itertools
import math
from collections.abc import Iterator

from mlir import ir

from tilewright.core.targets import WARP_SIZE
from tilewright.core.widths import elements_in
from tilewright.dialect import ops as tw
from tilewright.dialect.layouts.registers import Layout
from tilewright.dialect.layouts.reshaping import long_axes
from tilewright.dialect.layouts.transfers import Exchange, Reduction
from tilewright.dialect.types import bits_of, shape_of, space_of
from tilewright.pipelines.analysis.coalescing import VECTOR_BYTES, coalesced, in_patches, in_slabs, reducing_to
from tilewright.pipelines.analysis.flow import serial_loops
from tilewright.pipelines.analysis.layout_classes import LayoutClasses, Layouts, Seed
from tilewright.pipelines.analysis.layout_costs import vectors_of, waste
from tilewright.pipelines.ir.kernel import Kernel

# Seeds are compared only where they reach few classes, which keeps long chains such as a sort's quick to compile.
_MOST_COMPARED = 32


def usual_layout(kernel: Kernel, tile: ir.Value, access: tw.TileAccess | None = None) -> Layout:
    """Neighbouring lanes hold neighbouring vectors, as wide as the access allows and all threads can be given."""
    shape, warps, blocks = shape_of(tile), kernel.warps, kernel.cluster
    dense, vector = len(shape) - 1, elements_in(VECTOR_BYTES, bits_of(tile))
    if access is not None and space_of(access.memory) == "global":
        axis, vector = vectors_of(kernel, access)
        dense = dense if axis is None else axis
    share = max(1, math.prod(shape) // (warps * blocks * WARP_SIZE))
    return coalesced(shape, dense, min(vector, 1 << (share.bit_length() - 1)), warps, blocks)


def cheapest(kernel: Kernel, classes: LayoutClasses, tile: ir.Value, access: tw.TileAccess | None) -> Layouts:
    """What follows from a tile's usual layout, or from another seed that reaches the tile and wastes less."""
    usual = classes.reached([(tile, usual_layout(kernel, tile, access))])
    if kernel.cluster > 1 or len(usual) > _MOST_COMPARED:
        return usual
    seeds = itertools.chain(
        _for_transposing(kernel, classes, usual, tile),
        _for_slicing(kernel, classes, usual),
        _for_reducing(kernel, classes, usual),
    )
    others = [each for seed in dict.fromkeys(seeds) if classes.root_of(tile) in (each := classes.reached([seed]))]
    return min([usual, *others], key=lambda layouts: waste(kernel, classes, layouts)) if others else usual


def _for_transposing(kernel: Kernel, classes: LayoutClasses, usual: Layouts, tile: ir.Value) -> Iterator[Seed]:
    """If a tile as large would be read or written an element at a time, with lanes along another axis."""
    shape, dense = shape_of(tile), usual[classes.root_of(tile)].lanes[0].axis
    if dense is None:
        return
    vectors = set()
    for root in (root for root in usual if _size(root) == _size(tile)):
        for axis, vector in (vectors_of(kernel, access) for access in classes.accesses[root]):
            if axis is not None and axis != usual[root].lanes[0].axis and usual[root].contiguous(axis) == 1 < vector:
                vectors.add(vector)
    for vector, other in itertools.product(sorted(vectors), (axis for axis in long_axes(shape) if axis != dense)):
        yield from ((tile, layout) for layout in in_patches(shape, dense, other, vector, kernel.warps))


def _for_slicing(kernel: Kernel, classes: LayoutClasses, usual: Layouts) -> Iterator[Seed]:
    """A layout that suits a part of a tile can hold the other parts in further registers."""
    for source, result, transfer in classes.links_of(usual):
        part = min(source, result, key=_size)
        if transfer.exchange is Exchange.BY_POSITION and classes.root_of(part) not in usual:
            yield part, usual_layout(kernel, part)


def _for_reducing(kernel: Kernel, classes: LayoutClasses, usual: Layouts) -> Iterator[Seed]:
    """Layouts that keep a reduction within threads or warps, or from which its result needs no conversion."""
    for source, result, transfer in classes.links_of(usual):
        if not isinstance(transfer, Reduction):
            continue
        shape, vector, wanted = shape_of(source), elements_in(VECTOR_BYTES, bits_of(source)), classes.layout_of(result)
        if not wanted and _size(result) >= kernel.warps * WARP_SIZE:
            wanted = usual_layout(kernel, result)
        runs = [math.gcd(run, shape[transfer.axis]) for run in (vector, 2 * vector)]
        layouts = [reducing_to(wanted, shape, transfer.axis, run) for run in runs] if wanted else []
        if serial_loops(result.owner):
            layouts.append(in_slabs(shape, transfer.axis, bits_of(source), kernel.warps))
        yield from ((source, layout) for layout in layouts if layout)


def _size(tile: ir.Value) -> int:
    return math.prod(shape_of(tile))
