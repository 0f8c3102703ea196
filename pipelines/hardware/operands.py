"""Puts the operands of a product into shared memory, laid out as the tensor cores read them."""

from dataclasses import replace

from mlir import ir

from tilewright.core.widths import bytes_for, elements_in
from tilewright.dialect import ops as tw
from tilewright.dialect.layouts.shared import LINE_BYTES, SWIZZLE_ROWS, SWIZZLES, SharedLayout
from tilewright.dialect.types import (
    bits_of,
    element_of,
    global_type,
    memory_of,
    shape_of,
    shared_type,
    space_of,
    tile_type,
)
from tilewright.pipelines.analysis.flow import serial_loops
from tilewright.pipelines.analysis.origins import (
    is_first_columns,
    is_loaded,
    may_be_transposed,
    merges_loaded_rows,
    read_behind,
)
from tilewright.pipelines.analysis.views import GlobalAccesses
from tilewright.pipelines.ir.integer import value_of
from tilewright.pipelines.ir.rewrite import (
    after,
    after_definition,
    before,
    block_of,
    load_whole,
    store_whole,
    transposed,
)


def widest_divisor(columns: int, step: int, most: int) -> int:
    """The widest instruction, of a multiple of `step` columns and `most` at most, that divides `columns` evenly."""
    return max(width for width in range(step, min(columns, most) + 1, step) if columns % width == 0)


def swizzle_problem(op: tw.Product) -> str | None:
    """Why a descriptor cannot describe one of a product's operands in shared memory, or None."""
    for operand, depth_axis in ((op.a, 1), (op.b, 0)):
        if space_of(operand) == "shared":
            layout = memory_of(operand).layout
            if not layout.swizzle or (layout.dense != depth_axis and not may_be_transposed(operand)):
                return "an operand in shared memory must be swizzled, and dense along K unless it is 16-bit"
    return None


def padding_problem(op: tw.Product, rows: int, columns: int) -> str | None:
    """Instructions read whole fragments, which together have `rows` and `columns`, and must stay in the buffers."""
    left_rows = rows if space_of(op.a) == "shared" else shape_of(op.acc)[0]
    if shape_of(op.a)[0] < left_rows or shape_of(op.b)[1] < columns:
        return f"the operands must be padded to {rows} rows and {columns} columns"
    return None


def _reloaded(tile: ir.Value, shape: tuple[int, ...] | None = None) -> ir.Value:
    """The same matrix, or one of a larger `shape`, from a load of its own, through a view that does the transposing."""
    traced = read_behind(tile, through_arithmetic=False)
    if traced is None or not isinstance(traced[0], tw.Load):
        return tile
    load, axes = traced
    if [shape_of(load.tile)[axis] for axis in axes] != list(shape_of(tile)):
        return tile
    element, view = element_of(tile), load.memory
    with after(load):
        for axis in sorted(set(range(len(load.offsets))) - set(axes), reverse=True):
            view = tw.Index(view, axis, load.offsets[axis], global_type(memory_of(view).rank - 1, element)).view
        if axes[0] > axes[1]:
            view = tw.Reorder(view, (1, 0), view.type).view
        unpadded = axes.index(load.unpadded) if load.unpadded in axes else None
        kind = tile_type(shape or shape_of(tile), element)
        return tw.Load(view, [load.offsets[axis] for axis in axes], kind, load.fill, unpadded).tile


def _swizzle_for(row_bytes: int, run_bytes: int) -> int:
    """The widest swizzle that divides both a run and a row, or else the narrowest that divides a run."""
    fitting = [swizzle for swizzle in SWIZZLES if run_bytes % swizzle == 0]
    if not fitting:
        return LINE_BYTES
    return next((swizzle for swizzle in fitting if row_bytes % swizzle == 0), fitting[-1])


class SharedOperands:
    """Gives each distinct operand one buffer, filled where the operand is computed. Its transpose shares that."""

    def __init__(self, tensors: GlobalAccesses) -> None:
        self._tensors = tensors
        self._buffers: dict[tuple[ir.Value, SharedLayout], ir.Value] = {}
        # For each matrix that was loaded again as an operand: the operand's store, and whether that transposes it.
        self._fetched_again: dict[ir.Value, tuple[tw.Store, bool]] = {}

    def in_whole_panels(self, tile: ir.Value, dense: int) -> ir.Value:
        """A loaded operand, with as much more of M or N as fills its last panel. Narrow panels are slow to fetch."""
        traced, shape = read_behind(tile, through_arithmetic=False), list(shape_of(tile))
        panel = elements_in(LINE_BYTES, bits_of(tile))
        if not traced or not self._tensors.is_constant(traced[0]) or shape[dense] <= panel // 2:
            return tile
        shape[dense] += -shape[dense] % panel
        return tile if tuple(shape) == shape_of(tile) else _reloaded(tile, tuple(shape))

    def buffer(self, tile: ir.Value, padded: tuple[int, int], dense: int, run: int, user: ir.OpView) -> ir.Value:
        """`run` is the extent along the dense axis that a panel must divide, because instructions start there."""
        bits = bits_of(tile)
        swizzle = _swizzle_for(bytes_for(shape_of(tile)[dense], bits), bytes_for(run, bits))
        layout = SharedLayout.swizzled(padded, bits, dense, swizzle)
        kind, key = shared_type(padded, element_of(tile), layout), _untransposed(tile, layout)
        if padded == shape_of(tile) and (whole := _widened(*key)) and whole in self._buffers:
            key = whole
        if key not in self._buffers and (parts := _joined_loads(*key)):
            self._buffers[key] = _filled_in_parts(parts, key[1])
        if key not in self._buffers:
            source, stored = _unmerged(*key) or (_reloaded(tile), layout)
            with after_definition(source, user if isinstance(source.owner, ir.Block) else source.owner):
                self._buffers[key] = tw.Alloc(shared_type(stored.shape, element_of(tile), stored)).buffer
                filling = store_whole(self._buffers[key], source)
            if isinstance(key[0].owner, tw.Load) and is_loaded(key[0]):
                self._fetched_again.setdefault(key[0], (filling, key[1].dense != layout.dense))
        buffer = self._buffers[key]
        with before(user):
            return buffer if buffer.type == kind else tw.Reinterpret(buffer, kind).view

    def serve_other_readers(self) -> None:
        """Arithmetic on a matrix that a loop loads as an operand reads the operand's buffer, so it is fetched once."""
        for tile, (filling, is_transposed) in self._fetched_again.items():
            if serial_loops(filling):
                with after(filling):
                    copy = load_whole(filling.memory, filling.tile.type)
                    tile.replace_all_uses_with(transposed(copy) if is_transposed else copy)


def _untransposed(tile: ir.Value, layout: SharedLayout) -> tuple[ir.Value, SharedLayout]:
    """The matrix that a tile is the transpose of, if it is one, and how that lies in the same bytes."""
    if not isinstance(tile.owner, tw.Permute) or not layout.swizzle:
        return tile, layout
    return _untransposed(tile.owner.source, replace(layout, shape=layout.shape[::-1], dense=1 - layout.dense))


def _widened(tile: ir.Value, layout: SharedLayout) -> tuple[ir.Value, SharedLayout] | None:
    """The matrix whose first panels a tile would be."""
    if not is_first_columns(tile.owner) or not layout.swizzle or layout.dense != 1:
        return None
    return tile.owner.source, replace(layout, shape=shape_of(tile.owner.source))


def _unmerged(tile: ir.Value, layout: SharedLayout) -> tuple[ir.Value, SharedLayout] | None:
    """The load whose rows a matrix merges, and its layout in the same bytes, so that TMA can fill the buffer."""
    if not merges_loaded_rows(tile.owner) or not layout.swizzle or (layout.shape, layout.dense) != (shape_of(tile), 1):
        return None
    shape = shape_of(tile.owner.source)
    return tile.owner.source, replace(layout, shape=shape, dense=len(shape) - 1)


def _joined_loads(tile: ir.Value, layout: SharedLayout) -> dict[tuple[int, int], ir.Value] | None:
    """The loads that a matrix is joined from, by their corners, if TMA could put each in its place."""
    if not isinstance(tile.owner, tw.Concat) or not layout.swizzle:
        return None
    parts, pending = {}, [((0, 0), tile)]
    while pending:
        (row, column), part = pending.pop()
        if isinstance(op := part.owner, tw.Concat):
            height, width = shape_of(op.source)
            second = (row, column + width) if op.axis else (row + height, column)
            pending += [(second, op.second), ((row, column), op.source)]
        else:
            parts[row, column] = part
    is_aligned = all(at[layout.dense] % layout.width == at[1 - layout.dense] % SWIZZLE_ROWS == 0 for at in parts)
    are_loads = all(is_loaded(part) and block_of(part.owner) == block_of(tile.owner) for part in parts.values())
    return parts if is_aligned and are_loads else None


def _filled_in_parts(parts: dict[tuple[int, int], ir.Value], layout: SharedLayout) -> ir.Value:
    loads = {corner: _reloaded(part) for corner, part in parts.items()}
    owners = [load.owner for load in loads.values()]
    first = next(op for op in block_of(owners[0]) if op in owners)
    with before(first):
        buffer = tw.Alloc(shared_type(layout.shape, element_of(first.result), layout)).buffer
    for corner, load in loads.items():
        with after(load.owner):
            tw.Store(buffer, load, [value_of(at) for at in corner])
    return buffer
