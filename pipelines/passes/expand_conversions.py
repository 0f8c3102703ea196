from mlir import ir

from tilewright.dialect import ops as tw
from tilewright.dialect.layout import Layout
from tilewright.dialect.locations import name_of, renamed
from tilewright.dialect.shared_layout import SharedLayout
from tilewright.dialect.types import element_of, int_type, itemsize_of, layout_of, shape_of, shared_type, tile_type
from tilewright.pipelines.analysis.moves import backward, register_moves, repacked
from tilewright.pipelines.integer import value_of
from tilewright.pipelines.kernel import Kernel
from tilewright.pipelines.rewrite import before, emit, load_whole, rebuilt, replace, users


def expand_conversions(kernel: Kernel) -> None:
    """Sends through a shared buffer each change of layout or shape in which threads exchange elements."""
    for op in kernel.walk((tw.Rearrangement, tw.Repack)):
        if isinstance(op, tw.Repack):
            last, sizes = len(shape_of(op.tile)) - 1, (itemsize_of(op.source), itemsize_of(op.tile))
            if repacked(layout_of(op.source), last, *sizes) == layout_of(op.tile):
                continue
        elif register_moves(op) is not None:
            continue
        with before(op), renamed(op.location, name_of(op.location) or "layout change"):
            replace(op, _exchanged(op))


def _exchanged(op: ir.OpView) -> ir.Value:
    sources, result, zeros = [_storable(source) for source in op.operands], op.tile.type, [0] * len(shape_of(op.tile))
    wanted = tile_type(
        shape_of(result), element_of(sources[0]) if _is_bool(result) else element_of(result), layout_of(result)
    )
    if isinstance(op, tw.Broadcast | tw.Permute):
        layout = backward(op, op.source, layout_of(result))
        moved = load_whole(
            _filled(sources, shape_of(op.source), layout, [zeros]),
            tile_type(shape_of(op.source), element_of(wanted), layout),
        )
        tile = rebuilt(op, [moved], [wanted]).tile
    elif isinstance(op, tw.Reshape | tw.Repack):
        buffer = _filled(sources, shape_of(op.source), None, [[0] * len(shape_of(op.source))])
        tile = load_whole(tw.Reinterpret(buffer, shared_type(shape_of(result), element_of(wanted))).view, wanted)
    else:
        corners = [[-at for at in op.offsets] if isinstance(op, tw.Extract) else zeros]
        if isinstance(op, tw.Concat):
            corners.append([shape_of(op.source)[op.axis] * (axis == op.axis) for axis in range(len(zeros))])
        tile = load_whole(_filled(sources, shape_of(result), layout_of(result), corners), wanted)
    if first_user := _shared_by(op):
        # The second halves of a tuple's exchanges go after all the first halves, so that one barrier serves them all.
        tile.owner.move_before(first_user)
    return emit("arith.trunci", [tile], result) if _is_bool(result) else tile


def _shared_by(op: ir.OpView) -> ir.OpView | None:
    user, *others = users(op.tile) or [None]
    is_tuple_reduction = (
        isinstance(user, tw.Reduce) and len(user.sources) > 1 and user.operation.block == op.operation.block
    )
    return user if is_tuple_reduction and not others and not _is_bool(op.tile.type) else None


def _is_bool(tile: ir.Type) -> bool:
    return bool(element_of(tile) == int_type(1))


def _storable(tile: ir.Value) -> ir.Value:
    return (
        emit("arith.extui", [tile], tile_type(shape_of(tile), int_type(8), layout_of(tile)))
        if _is_bool(tile.type)
        else tile
    )


def _filled(tiles: list[ir.Value], shape: tuple[int, ...], reader: Layout | None, corners: list[list[int]]) -> ir.Value:
    """A new buffer that holds each tile at its corner. It is row-major unless a `reader` is given to suit."""
    layout = None
    if reader:
        # A thread's widest run, on either side, decides which axis is dense.
        dense = max(
            reversed(range(len(shape))),
            key=lambda axis: (reader.contiguous(axis), layout_of(tiles[0]).contiguous(axis)),
        )
        layout = SharedLayout.swizzled(shape, itemsize_of(tiles[0]), dense)
    buffer = tw.Alloc(shared_type(shape, element_of(tiles[0]), layout)).buffer
    for tile, corner in zip(tiles, corners, strict=True):
        is_spread = any(digit.axis is not None for digit in layout_of(tile).blocks)
        (tw.Share if is_spread else tw.Store)(buffer, tile, [value_of(at) for at in corner])
    return buffer
