import itertools
from collections import defaultdict

from mlir import ir
from mlir.dialects import arith

from tilewright.core.widths import bytes_for
from tilewright.dialect import ops as tw
from tilewright.dialect.declare import Stage
from tilewright.dialect.layouts.reshaping import Shape, resized, with_extent
from tilewright.dialect.types import (
    bits_of,
    bytes_of,
    element_of,
    is_tile,
    layout_of,
    shape_of,
    space_of,
    tile_type,
)
from tilewright.dialect.verify import walk
from tilewright.pipelines.analysis.budget import Frugality
from tilewright.pipelines.analysis.buffers import buffer_effects
from tilewright.pipelines.analysis.moves import can_extract
from tilewright.pipelines.analysis.stores import PlainStore, stores_to_stage
from tilewright.pipelines.analysis.views import GlobalAccesses, is_global_access, view_of, writes_global
from tilewright.pipelines.ir.integer import index, value_of
from tilewright.pipelines.ir.kernel import Kernel
from tilewright.pipelines.ir.rewrite import before, block_of, is_elementwise, rebuilt, statement_in, users
from tilewright.pipelines.passes.registry import kernel_pass
from tilewright.pipelines.passes.tile.simplify import simplify

_SLICE_BYTES = 16 * 1024
# A shorter run along the dense axis would write parts of L2's sectors.
_LEAST_ROW_BYTES = 32
# Trying a cut means following every register of every slice.
_MOST_CUTS_TRIED = 6


@kernel_pass(on=Stage.TILE)
def slice_epilogues(kernel: Kernel) -> None:
    """Cuts a large store into slices, along with the elementwise work and the loads that feed it.

    One slice then needs few registers and a small buffer, and can be on its way while the next is computed.
    """
    tensors = GlobalAccesses(kernel)
    groups: dict[object, list[PlainStore]] = defaultdict(list)
    stretches = _stretches(kernel)
    for store in stores_to_stage(kernel):
        # Like stores are sliced together, at the last of them, since they may share the work that feeds them.
        alike = block_of(store), stretches[store], shape_of(store.tile), layout_of(store.tile)
        groups[alike if _can_be_put_off(store, tensors) else store].append(store)
    cuts = [(stores, cut) for stores in groups.values() if (cut := _choose_cut(kernel, stores))]
    for stores, (axis, width) in cuts:
        _slice(stores, axis, width, _sinkable(stores, tensors))
    # Erasing waits until here, because `tensors` knows the old stores.
    for store in itertools.chain(*(stores for stores, _ in cuts)):
        store.erase()
    if cuts:
        simplify(kernel)


def _stretches(kernel: Kernel) -> dict[ir.OpView, int]:
    """Numbers the stretches between products. A store that was put off past one would hold its registers meanwhile."""
    ops = list(kernel.walk())
    return dict(zip(ops, itertools.accumulate(int(isinstance(op, tw.Product)) for op in ops), strict=True))


def _can_be_put_off(store: PlainStore, tensors: GlobalAccesses) -> bool:
    rivals = (rival for rival in tensors.rivals(store) if rival != store)
    return all(isinstance(rival, tw.Load) and _comes_before(rival, store) for rival in rivals)


def _comes_before(op: ir.OpView, store: ir.OpView) -> bool:
    statement = statement_in(block_of(store), op)
    return statement is None or bool(statement.is_before_in_block(store))


def _choose_cut(kernel: Kernel, stores: list[PlainStore]) -> tuple[int, int] | None:
    """The axis and the width of the largest slices that fit a staging buffer and stay within their threads."""
    tile = max((store.tile for store in stores), key=bits_of)
    shape, dense = shape_of(tile), view_of(kernel, stores[0].memory).dense
    budget = _SLICE_BYTES // (2 if Frugality.of(kernel) else 1)
    if bytes_of(tile) <= budget:
        return None
    narrowest = min(bits_of(store.tile) for store in stores)
    # The rows of a scatter are not sliced.
    first_axis = 1 if any(isinstance(store, tw.RowAccess) for store in stores) else 0

    def slice_bytes(axis: int, width: int) -> int:
        return bytes_of(tile) // shape[axis] * width

    cuts = [
        (axis, width)
        for axis in range(first_axis, len(shape))
        for width in (1 << power for power in range(shape[axis].bit_length()))
        if width < shape[axis] and (axis != dense or bytes_for(width, narrowest) >= _LEAST_ROW_BYTES)
    ]
    cuts.sort(key=lambda cut: (slice_bytes(*cut), cut[0] == dense), reverse=True)
    fitting = [cut for cut in cuts if slice_bytes(*cut) <= budget]
    # A slice of twice the size is still better than the whole.
    oversized = [cut for cut in cuts if budget < slice_bytes(*cut) <= 2 * budget]
    for axis, width in fitting[:_MOST_CUTS_TRIED] + oversized:
        parts = (_part(shape, axis, start, width) for start in range(0, shape[axis], width))
        if all(can_extract(shape, layout_of(tile), offsets, part) for offsets, part in parts):
            return axis, width
    return None


def _part(shape: Shape, axis: int, start: int, width: int) -> tuple[Shape, Shape]:
    """The offsets and the shape of one slice."""
    offsets = with_extent((0,) * len(shape), axis, start)
    return offsets, with_extent(shape, axis, min(width, shape[axis] - start))


def _sinkable(stores: list[PlainStore], tensors: GlobalAccesses) -> set[ir.OpView]:
    """The ops that feed nothing but the stores, and may be put off until each slice needs them."""
    sinkable: set[ir.OpView] = set(stores)
    statements = list(block_of(stores[-1]))
    statements = statements[: statements.index(stores[-1])]
    overwritten: set[ir.Value] = set()
    for op in reversed(statements):
        if len(op.results) == 1 and is_tile(op.results[0]) and all(user in sinkable for user in users(op.results[0])):
            reads = isinstance(op, tw.Load) and op.memory not in overwritten and _keeps_its_value(op, stores, tensors)
            if reads or is_elementwise(op) or _source_axes(op):
                sinkable.add(op)
        for inner in (op, *walk(op)):
            overwritten.update(buffer for buffer, effect in buffer_effects(inner) if effect.writes)
    return sinkable


def _source_axes(op: ir.OpView) -> tuple[int | None, ...] | None:
    """If an op only moves whole axes, a slice of its result comes from a slice of its source."""
    return op.movement.source_axes if isinstance(op, tw.Rearrangement) else None


def _keeps_its_value(load: tw.Load, stores: list[PlainStore], tensors: GlobalAccesses) -> bool:
    """Whether each slice of a load is untouched by the stores of the slices before it."""
    if not is_global_access(load):
        return space_of(load.memory) == "tmem"
    return all(
        isinstance(rival, tw.Store)
        and rival in stores
        and (rival.memory, rival.offsets, rival.tile.type) == (load.memory, load.offsets, load.tile.type)
        for rival in filter(writes_global, tensors.rivals(load))
    )


def _slice(stores: list[PlainStore], axis: int, width: int, sinkable: set[ir.OpView]) -> None:
    for start in range(0, shape_of(stores[0].tile)[axis], width):
        slicer = _Slicer(start, width, sinkable, stores[-1])
        tiles = [slicer.part_of(store.tile, axis) for store in stores]
        for store, tile in zip(stores, tiles, strict=True):
            with before(stores[-1], store):
                rows = [store.rows] if isinstance(store, tw.RowAccess) else []
                rebuilt(store, [store.memory, *rows, tile, *_moved(store.offsets, axis - len(rows), start)], [])


def _moved(offsets: list[ir.Value], axis: int, distance: int) -> list[ir.Value]:
    moved = value_of(index(offsets[axis]) + distance, offsets[axis].type.width)
    return [*offsets[:axis], moved, *offsets[axis + 1 :]]


class _Slicer:
    """Computes one slice of each tile that it is asked for."""

    def __init__(self, start: int, width: int, sinkable: set[ir.OpView], position: ir.OpView) -> None:
        self._start, self._width, self._sinkable, self._position = start, width, sinkable, position
        self._parts: dict[tuple[ir.Value, int], ir.Value] = {}

    def part_of(self, tile: ir.Value, axis: int) -> ir.Value:
        # The chain of ops behind a tile may be too long for recursion.
        pending = [(tile, axis)]
        while pending:
            sources = self._sources(*pending[-1])
            sliced = [(source, along) for source, along in sources or () if along is not None]
            if missing := [part for part in sliced if part not in self._parts]:
                pending += reversed(missing)
            elif (wanted := pending.pop()) not in self._parts:
                operands = None if sources is None else [v if a is None else self._parts[v, a] for v, a in sources]
                self._parts[wanted] = self._build(*wanted, operands)
        return self._parts[tile, axis]

    def _sources(self, tile: ir.Value, axis: int) -> list[tuple[ir.Value, int | None]] | None:
        """Each operand of the op behind a tile, with the axis to slice it along. None if the op stays whole."""
        op = tile.owner
        if isinstance(op, arith.ConstantOp | tw.Splat) or (isinstance(op, tw.Load) and op in self._sinkable):
            return [(operand, None) for operand in op.operands]
        if isinstance(op, ir.Block) or op not in self._sinkable:
            return None
        if source_axes := _source_axes(op):
            return [(op.source, source_axes[axis])]
        return [(operand, axis if is_tile(operand) else None) for operand in op.operands]

    def _build(self, tile: ir.Value, axis: int, operands: list[ir.Value] | None) -> ir.Value:
        offsets, shape = _part(shape_of(tile), axis, self._start, self._width)
        # A layout that cannot shrink keeps its size, and the rest of it is padding.
        layout = resized(layout_of(tile), shape_of(tile), shape) or layout_of(tile)
        part, op = tile_type(shape, element_of(tile), layout), tile.owner
        with before(self._position, None if isinstance(op, ir.Block) else op):
            if operands is None:
                return tw.Extract(tile, part, offsets).tile
            if isinstance(op, tw.Load):
                operands = [op.memory, *_moved(op.offsets, axis, self._start)]
            sliced: ir.Value = rebuilt(op, operands, [part]).result
            return sliced
