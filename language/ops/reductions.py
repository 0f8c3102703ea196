"""Reductions and scans. Each is one op that names a combining function on scalars."""

import builtins
import inspect
import math
from collections.abc import Callable, Sequence
from typing import Any

from mlir import ir
from mlir.dialects import func

from tilewright.core.dtypes import DType, bool_, float32
from tilewright.dialect import ops as tw
from tilewright.dialect.declare import MOST_MIXED
from tilewright.language.builder import Region, build, builder, create, fail, refuse_if_elementwise
from tilewright.language.ops import arithmetic, casts, maths, shapes
from tilewright.language.values.promotion import at_least_32_bits
from tilewright.language.values.tile import Axes, Operand, Tile, as_tuple, axis_of, describe, operand

Combine = Callable[..., Any]


def reduce(x: Tile | Sequence[Tile], axis: Axes, combine: Combine, keepdims: bool = False) -> Any:
    """Combines the elements along `axis`, or all of them for None, with an associative and commutative function.

    `combine(a, b)` takes two scalars and returns one. If `x` is a tuple of tiles, `a`, `b` and both results are
    tuples; `combine` may then also take their members as separate parameters.
    """
    refuse_if_elementwise("a reduction")
    tiles = _sources(x)
    rank, dtypes = tiles[0].ndim, [tile.dtype for tile in tiles]
    axes = _axes(axis, rank)
    name = _combiner(combine, dtypes, grouped=isinstance(x, tuple | list))
    for at in reversed(axes):
        if tiles[0].shape[at] > 1:
            tiles = _combined(tw.Reduce, tiles, at, name, (*tiles[0].shape[:at], 1, *tiles[0].shape[at + 1 :]))
    if not keepdims:
        kept = tuple(extent for at, extent in enumerate(tiles[0].shape) if at not in axes)
        tiles = [shapes.with_shape(tile, kept) for tile in tiles]
    return tuple(tiles) if isinstance(x, tuple | list) else tiles[0]


def scan(x: Tile | Sequence[Tile], axis: int, combine: Combine, *, reverse: bool = False) -> Any:
    """Combines each element with all those before it along `axis`. `combine` is as for `reduce`, and associative.

    With `reverse`, the axis is walked from its end, so the first argument of `combine` comes from further along it.
    """
    refuse_if_elementwise("a scan")
    if not isinstance(reverse, bool):
        fail(f"reverse must be a constant bool, not {describe(reverse)}")
    tiles = _sources(x)
    at = axis_of(axis, tiles[0].ndim)
    walk = (*[slice(None)] * at, slice(None, None, -1 if reverse else 1))
    name = _combiner(combine, [tile.dtype for tile in tiles], grouped=isinstance(x, tuple | list))
    scanned = _combined(tw.Scan, [tile[walk] for tile in tiles], at, name, tiles[0].shape)
    tiles = [tile[walk] for tile in scanned]
    return tuple(tiles) if isinstance(x, tuple | list) else tiles[0]


def sum(x: Tile, axis: Axes = None, keepdims: bool = False) -> Tile:
    """The sum, in at least 32 bits: narrower floats give f32, and narrower integers and bools int32."""
    return casts.as_tile(reduce(_widened(x), axis, arithmetic.add, keepdims))


def mean(x: Tile, axis: Axes = None, keepdims: bool = False) -> Tile:
    tile = casts.as_tile(x)
    count = math.prod(tile.shape[at] for at in _axes(axis, tile.ndim))
    return sum(tile if tile.dtype.is_float else tile.to(float32), axis, keepdims) / count


def max(x: Tile, axis: Axes = None, keepdims: bool = False) -> Tile:
    """The largest element, and NaN if any is."""
    return casts.convert(reduce(_widened(x), axis, arithmetic.maximum, keepdims), casts.as_tile(x).dtype)


def min(x: Tile, axis: Axes = None, keepdims: bool = False) -> Tile:
    """The smallest element, and NaN if any is."""
    return casts.convert(reduce(_widened(x), axis, arithmetic.minimum, keepdims), casts.as_tile(x).dtype)


def any(x: Tile, axis: Axes = None, keepdims: bool = False) -> Tile:
    return max(casts.as_tile(x).to(bool_), axis, keepdims)


def all(x: Tile, axis: Axes = None, keepdims: bool = False) -> Tile:
    return min(casts.as_tile(x).to(bool_), axis, keepdims)


def argmax(x: Tile, axis: int | None = None, keepdims: bool = False) -> Tile:
    """The int32 position of the first largest element, or of the first NaN."""
    return _position_of_extreme(arithmetic.maximum, x, axis, keepdims)


def argmin(x: Tile, axis: int | None = None, keepdims: bool = False) -> Tile:
    """The int32 position of the first smallest element, or of the first NaN."""
    return _position_of_extreme(arithmetic.minimum, x, axis, keepdims)


def cumsum(x: Tile, axis: int | None = None, *, reverse: bool = False) -> Tile:
    """The running sum, in the dtype of `sum`. Without an axis, the tile is flattened first."""
    refuse_if_elementwise("a scan")
    tile = _widened(x)
    return casts.as_tile(scan(tile.reshape(-1) if axis is None else tile, axis or 0, arithmetic.add, reverse=reverse))


def _widened(x: Operand) -> Tile:
    tile = casts.as_tile(x)
    return tile.to(at_least_32_bits(tile.dtype))


def _position_of_extreme(extreme: Combine, x: Tile, axis: int | None, keepdims: bool) -> Tile:
    """Two plain reductions take half the instructions of one that carries positions along."""
    refuse_if_elementwise("a reduction")
    tile = _widened(x)
    axes = range(tile.ndim) if axis is None else [axis_of(axis, tile.ndim)]
    along = tuple(extent if at in axes else 1 for at, extent in enumerate(tile.shape))
    positions = shapes.with_shape(shapes.arange(math.prod(along)), along)
    is_extreme = tile == reduce(tile, axis, extreme, keepdims=True)
    is_extreme = is_extreme | maths.isnan(tile) if tile.dtype.is_float else is_extreme
    return min(arithmetic.where(is_extreme, positions, math.prod(along) - 1), axis, keepdims)


def _axes(axis: Axes, rank: int) -> list[int]:
    axes = list(range(rank)) if axis is None else sorted(axis_of(at, rank) for at in as_tuple(axis))
    if len(set(axes)) < len(axes):
        fail(f"the axes {axis} name one axis twice")
    return axes


def _sources(x: object) -> list[Tile]:
    tiles = [casts.as_tile(tile) for tile in as_tuple(x)]
    if not 0 < len(tiles) <= MOST_MIXED:
        fail(f"from 1 to {MOST_MIXED} tiles can be combined at once, not {len(tiles)}")
    shape = shapes.common_shape(*tiles)
    return [shapes.broadcast(tile, shape) for tile in tiles]


def _combined(op: type, tiles: list[Tile], axis: int, name: str, shape: tuple[int, ...]) -> list[Tile]:
    types = [builder().type_of(tile.dtype, shape) for tile in tiles]
    results = build(op, [tile.ir_value for tile in tiles], axis, name, types).results
    return [Tile(result, tile.dtype, shape) for result, tile in zip(results, tiles, strict=True)]


def _combiner(combine: Combine, dtypes: list[DType], grouped: bool) -> str:
    """The name of a private function that does what `combine` does. Equal functions are shared."""
    state, types = builder(), [builder().type_of(dtype) for dtype in dtypes]
    if not callable(combine):
        fail(f"combine must be a function, not {describe(combine)}")
    with ir.InsertionPoint(state.module.body):
        function = build(func.FuncOp, "tw.combine", (types * 2, types), visibility="private")
    try:
        with state.location:
            block = function.add_entry_block()
        with state.inside(Region(block, function)):
            scalars = [Tile(value, dtype) for value, dtype in zip(block.arguments, dtypes * 2, strict=True)]
            pairs = tuple(scalars[: len(dtypes)]), tuple(scalars[len(dtypes) :])
            results = as_tuple(state.call(combine, *(pairs if grouped and _takes_two(combine) else scalars)))
            if len(results) != len(dtypes):
                fail(f"combine must return one value for each of the {len(dtypes)} tiles, not {len(results)}")
            values = [casts.coerce(operand(result), dtype) for result, dtype in zip(results, dtypes, strict=True)]
            create("func.return", [], [value.ir_value for value in values])
        if not builtins.all(map(_is_scalar_arithmetic, block.operations)):
            fail("combine may only do arithmetic on its scalars", help="it cannot hold tiles or run-time loops")
    except BaseException:
        function.erase()
        raise
    text = function.get_asm(use_local_scope=True)
    if text in state.combiners:
        function.erase()
    else:
        state.combiners[text] = f"tw.combine.{len(state.combiners)}"
        function.attributes["sym_name"] = ir.StringAttr.get(state.combiners[text])
    return state.combiners[text]


def _takes_two(combine: Combine) -> bool:
    try:
        inspect.signature(combine).bind(None, None)
    except TypeError:
        return False
    return True


def _is_scalar_arithmetic(op: ir.OpView) -> bool:
    return bool(op.operation.name.startswith(("arith.", "math.", "func.return", "tw.inline_ptx")))
