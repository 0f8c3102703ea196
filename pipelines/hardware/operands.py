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
    is_tile,
    memory_of,
    shape_of,
    shared_type,
    space_of,
    tile_type,
)
from tilewright.pipelines.analysis.moves import is_unit_reshape, long_axes
from tilewright.pipelines.analysis.views import GlobalAccesses, view_of
from tilewright.pipelines.ir.integer import value_of
from tilewright.pipelines.ir.kernel import Kernel
from tilewright.pipelines.ir.rewrite import after, after_definition, before, block_of, is_elementwise, store_whole


def widest_divisor(columns: int, step: int, most: int) -> int:
    """The widest instruction, of a multiple of `step` columns and `most` at most, that divides `columns` evenly."""
    return max(width for width in range(step, min(columns, most) + 1, step) if columns % width == 0)


def may_be_transposed(operand: ir.Value) -> bool:
    """Whether an operand in shared memory may have M or N, rather than K, as its dense axis."""
    return bits_of(operand) == 16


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


def _traced(tile: ir.Value, through_arithmetic: bool) -> tuple[ir.OpView, list[int]] | None:
    """The read of global memory behind a matrix, and which of its axes are the matrix's rows and columns."""
    axes = [0, 1]
    while True:
        op = tile.owner
        if isinstance(op, tw.Load | tw.Gather):
            return (op, axes) if space_of(op.memory) == "global" else None
        if isinstance(op, tw.Permute):
            axes, tile = [op.order[axis] for axis in axes], op.source
        elif is_unit_reshape(op) and all(shape_of(tile)[axis] > 1 for axis in axes):
            before = dict(zip(long_axes(shape_of(tile)), long_axes(shape_of(op.source)), strict=True))
            axes, tile = [before[axis] for axis in axes], op.source
        elif _merges_loaded_rows(op):
            axes, tile = [(0, len(shape_of(op.source)) - 1)[axis] for axis in axes], op.source
        elif isinstance(op, tw.Concat) and _traced(op.second, through_arithmetic):
            tile = op.source
        elif through_arithmetic and not isinstance(op, ir.Block) and is_elementwise(op) and op.operands:
            tile = max(op.operands, key=_variety)
        else:
            return None


def _merges_loaded_rows(op: ir.OpView | ir.Block) -> bool:
    """Whether an op makes a matrix of a load, by merging all its axes but the last."""
    if not isinstance(op, tw.Reshape) or not isinstance(op.source.owner, tw.Load) or is_unit_reshape(op):
        return False
    return len(shape_of(op.tile)) == 2 and shape_of(op.tile)[1] == shape_of(op.source)[-1]


def is_transposed_result(tile: ir.Value) -> bool:
    """Whether a matrix is the transpose of one in registers, which a 16-bit operand in shared memory gets for free."""
    is_computed = _traced(tile, through_arithmetic=True) is None
    return isinstance(tile.owner, tw.Permute) and is_computed and may_be_transposed(tile)


def _variety(operand: ir.Value) -> tuple[bool, bool]:
    """Ranks the operands of arithmetic: a full tile above one that repeats its elements, and that above a scalar."""
    return is_tile(operand), not isinstance(operand.owner, tw.Broadcast | tw.Splat)


def is_loaded(tile: ir.Value) -> bool:
    """Whether a matrix comes from global memory unchanged."""
    return _traced(tile, through_arithmetic=False) is not None


def dense_axis(kernel: Kernel, tile: ir.Value, depth_axis: int) -> int:
    """The axis of an operand that should be dense in shared memory: the one that is dense where it comes from."""
    traced = _traced(tile, through_arithmetic=True)
    if traced is None or not may_be_transposed(tile):
        return 0 if is_transposed_result(tile) else depth_axis
    read, axes = traced
    return 1 - depth_axis if view_of(kernel, read.memory).dense == axes[1 - depth_axis] else depth_axis


def needs_transposing(kernel: Kernel, left: ir.Value) -> bool:
    """Whether a loaded left operand is dense along M, and of a type that the tensor cores read only along K."""
    traced = _traced(left, through_arithmetic=False)
    return bool(traced and not may_be_transposed(left) and view_of(kernel, traced[0].memory).dense == traced[1][0])


def _reloaded(tile: ir.Value, shape: tuple[int, ...] | None = None) -> ir.Value:
    """The same matrix, or one of a larger `shape`, from a load of its own, through a view that does the transposing."""
    traced = _traced(tile, through_arithmetic=False)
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

    def in_whole_panels(self, tile: ir.Value, dense: int) -> ir.Value:
        """A loaded operand, with as much more of M or N as fills its last panel. Narrow panels are slow to fetch."""
        traced, shape = _traced(tile, through_arithmetic=False), list(shape_of(tile))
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
        if key not in self._buffers and (parts := _joined_loads(*key)):
            self._buffers[key] = _filled_in_parts(parts, key[1])
        if key not in self._buffers:
            source, stored = _unmerged(*key) or (_reloaded(tile), layout)
            with after_definition(source, user if isinstance(source.owner, ir.Block) else source.owner):
                self._buffers[key] = tw.Alloc(shared_type(stored.shape, element_of(tile), stored)).buffer
                store_whole(self._buffers[key], source)
        buffer = self._buffers[key]
        with before(user):
            return buffer if buffer.type == kind else tw.Reinterpret(buffer, kind).view


def _untransposed(tile: ir.Value, layout: SharedLayout) -> tuple[ir.Value, SharedLayout]:
    """The matrix that a tile is the transpose of, if it is one, and how that lies in the same bytes."""
    if not isinstance(tile.owner, tw.Permute) or not layout.swizzle:
        return tile, layout
    return _untransposed(tile.owner.source, replace(layout, shape=layout.shape[::-1], dense=1 - layout.dense))


def _unmerged(tile: ir.Value, layout: SharedLayout) -> tuple[ir.Value, SharedLayout] | None:
    """The load whose rows a matrix merges, and its layout in the same bytes, so that TMA can fill the buffer."""
    if not _merges_loaded_rows(tile.owner) or not layout.swizzle or (layout.shape, layout.dense) != (shape_of(tile), 1):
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
