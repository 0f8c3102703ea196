"""Where a product's operand comes from, a load or other products, and which way round it lies there."""

from mlir import ir

from tilewright.core.widths import bytes_for
from tilewright.dialect import ops as tw
from tilewright.dialect.layouts.shared import LINE_BYTES
from tilewright.dialect.types import bits_of, is_tile, shape_of, space_of
from tilewright.pipelines.analysis.flow import forwarded
from tilewright.pipelines.analysis.moves import is_unit_reshape, long_axes
from tilewright.pipelines.analysis.views import view_of
from tilewright.pipelines.ir.kernel import Kernel
from tilewright.pipelines.ir.rewrite import block_of, defining_block, is_elementwise


def may_be_transposed(operand: ir.Value) -> bool:
    """Whether an operand in shared memory may have M or N, rather than K, as its dense axis."""
    return bits_of(operand) == 16


def read_behind(tile: ir.Value, through_arithmetic: bool) -> tuple[ir.OpView, list[int]] | None:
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
        elif merges_loaded_rows(op):
            axes, tile = [(0, len(shape_of(op.source)) - 1)[axis] for axis in axes], op.source
        elif is_first_columns(op) or (isinstance(op, tw.Concat) and read_behind(op.second, through_arithmetic)):
            tile = op.source
        elif through_arithmetic and not isinstance(op, ir.Block) and is_elementwise(op) and op.operands:
            tile = max(op.operands, key=_variety)
        else:
            return None


def is_first_columns(op: ir.OpView | ir.Block) -> bool:
    """Whether an op takes from a loaded matrix as many of its first columns as make whole panels."""
    if not isinstance(op, tw.Extract) or not isinstance(op.source.owner, tw.Load) or list(op.offsets) != [0, 0]:
        return False
    rows, columns = shape_of(op.tile)
    return rows == shape_of(op.source)[0] and bytes_for(columns, bits_of(op.tile)) % LINE_BYTES == 0


def merges_loaded_rows(op: ir.OpView | ir.Block) -> bool:
    """Whether an op makes a matrix of a load, by merging all its axes but the last."""
    if not isinstance(op, tw.Reshape) or not isinstance(op.source.owner, tw.Load) or is_unit_reshape(op):
        return False
    return len(shape_of(op.tile)) == 2 and shape_of(op.tile)[1] == shape_of(op.source)[-1]


def crosses_accumulator(tile: ir.Value) -> bool:
    """Whether a matrix is a product's result the other way round, which is free for 16 bits in shared memory."""
    return may_be_transposed(tile) and any(is_across for _, is_across in products_behind(tile))


def _variety(operand: ir.Value) -> tuple[bool, bool]:
    """Ranks the operands of arithmetic: a full tile above one that repeats its elements, and that above a scalar."""
    return is_tile(operand), not isinstance(operand.owner, tw.Broadcast | tw.Splat)


def is_loaded(tile: ir.Value) -> bool:
    """Whether a matrix comes from global memory unchanged."""
    return read_behind(tile, through_arithmetic=False) is not None


def is_made_beside(operand: ir.Value, dot: tw.Product) -> bool:
    """An operand from outside the dot's loop would hold its registers for the whole loop."""
    return bool(defining_block(operand) == block_of(dot))


def dense_axis(kernel: Kernel, tile: ir.Value, depth_axis: int) -> int:
    """The axis of an operand that should be dense in shared memory: the one that is dense where it comes from."""
    traced = read_behind(tile, through_arithmetic=True)
    if traced is None or not may_be_transposed(tile):
        return 0 if crosses_accumulator(tile) else depth_axis
    read, axes = traced
    return 1 - depth_axis if view_of(kernel, read.memory).dense == axes[1 - depth_axis] else depth_axis


def needs_transposing(kernel: Kernel, operand: ir.Value, depth_axis: int) -> bool:
    """Whether a loaded operand is dense along M or N, and of a type that the tensor cores read only along K."""
    traced = read_behind(operand, through_arithmetic=False)
    if traced is None or may_be_transposed(operand):
        return False
    read, axes = traced
    return view_of(kernel, read.memory).dense == axes[1 - depth_axis]


def products_behind(matrix: ir.Value) -> list[tuple[ir.OpView, bool]]:
    """Each op that gives a product's result, with whether that is transposed on its way to the matrix."""
    found: dict[tuple[ir.OpView, bool], None] = {}
    pending, seen = [(matrix, False)], set[tuple[ir.Value, bool]]()
    while pending:
        value, is_across = step = pending.pop()
        if step in seen or len(shape_of(value)) != 2:
            continue
        seen.add(step)
        op = value.owner
        if isinstance(op, tw.Product | tw.WgmmaWait) or (isinstance(op, tw.Load) and space_of(op.memory) == "tmem"):
            found[op, is_across] = None
        elif isinstance(op, tw.Permute):
            pending.append((op.source, is_across != (op.order == (1, 0))))
        else:
            is_step = isinstance(op, tw.Extract | tw.Concat) or (not isinstance(op, ir.Block) and is_elementwise(op))
            pending += [(source, is_across) for source in (op.operands if is_step else forwarded(value))]
    return list(found)
