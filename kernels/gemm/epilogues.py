"""What the matmuls share: an elementwise function of accumulators and extra operands, and its outputs.

The result has the axes (*leading, rows, columns). An extra reaches a kernel without the axes that it is broadcast
along, beside a constant tuple of the result's axes that it has. So a bias is loaded as a vector, never as a tile.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

import tilewright as tw

Epilogue: TypeAlias = Callable[..., Any]
Axes: TypeAlias = tuple[int, ...]
Shape: TypeAlias = tuple[int, ...]


def broadcast_extras(extras: Sequence[Any], shape: Shape) -> list[Any]:
    """Each tensor as a view of the result's shape. Numbers and None stay as they are."""
    views: list[Any] = []
    for position, extra in enumerate(extras):
        if extra is None or isinstance(extra, int | float | np.generic):
            views.append(extra)
            continue
        array = tw.as_array(extra, f"extra[{position}]")
        try:
            views.append(array if array.shape == shape else array.broadcast_to(shape))
        except ValueError:
            message = (
                f"extra[{position}] has the shape {array.shape}, which does not broadcast to the result's, {shape}"
            )
            raise ValueError(message) from None
    return views


def without_repeats(view: Any, keep_last: int = 0) -> tuple[Any, Axes | None]:
    """A view without the axes along which it only repeats itself, and the axes that are left. A number has None."""
    if not isinstance(view, tw.Array):
        return view, None
    droppable = range(view.ndim - keep_last)
    repeats = [axis for axis in droppable if view.shape[axis] == 1 or (view.shape[axis] and not view.strides[axis])]
    index = tuple(0 if axis in repeats else slice(None) for axis in range(view.ndim))
    return view[index] if repeats else view, tuple(axis for axis in range(view.ndim) if axis not in repeats)


def narrowed_extras(extras: Sequence[Any], outs: Sequence[tw.Array]) -> tuple[tuple[Any, ...], tuple[Axes | None, ...]]:
    """The extras as a kernel takes them, and their axes. One that is also an output must stay the same view."""

    def axes_to_keep(extra: Any) -> int:
        return next((out.ndim for out in outs if isinstance(extra, tw.Array) and extra.address == out.address), 0)

    pairs = [without_repeats(extra, axes_to_keep(extra)) for extra in extras]
    return tuple(view for view, _ in pairs), tuple(axes for _, axes in pairs)


def outputs(
    shape: Shape,
    accumulators: Sequence[tw.DType],
    extras: Sequence[Any],
    epilogue: Epilogue | None,
    *,
    out: Any,
    out_dtype: Any,
    usual: tw.DType,
    like: Any,
) -> tuple[Any, list[tw.Array]]:
    """What to return to the caller, checked or newly allocated, and a view of each tensor in it.

    A result in f32 or f64 is stored as `usual`, and any other in its own dtype, unless `out` or `out_dtype` says.
    """
    results = result_dtypes(accumulators, extras, epilogue)
    several = isinstance(results, tuple)
    natural = results if isinstance(results, tuple) else (results,)
    asked = out_dtype if isinstance(out_dtype, tuple | list) else (out_dtype,) * len(natural)
    given = out if isinstance(out, tuple | list) else (None,) * len(natural) if out is None else (out,)
    for name, values in (("out_dtype", asked), ("out", given)):
        if len(values) != len(natural):
            raise ValueError(f"there are {len(natural)} results, so {name} must have {len(natural)}, not {len(values)}")
    tensors = []
    views: list[tw.Array] = []
    for position, (tensor, wanted, result) in enumerate(zip(given, asked, natural, strict=True)):
        name, dtype = f"out[{position}]" if several else "out", None if wanted is None else tw.as_dtype(wanted)
        if tensor is None:
            is_wide = result.is_float and result.bits >= 32 and usual.is_float
            tensor = tw.empty(shape, dtype or (usual if is_wide else result), like=like)
        view = tw.as_array(tensor, name)
        if view.shape != shape:
            raise ValueError(f"{name} has the shape {view.shape}, but the result's is {shape}")
        if dtype not in (None, view.dtype):
            raise TypeError(f"{name} is {view.dtype}, but out_dtype is {dtype}")
        refuse_alias(name, view, {f"out[{at}]": earlier for at, earlier in enumerate(views)})
        tensors.append(tensor)
        views.append(view)
    return tuple(tensors) if several else tensors[0], views


def refuse_alias(name: str, output: tw.Array, others: dict[str, tw.Array]) -> None:
    """A launch lets an output be exactly the same view as an input, which is wrong if other tiles read that input."""
    for other_name, other in others.items():
        if (output.address, output.gpu) == (other.address, other.gpu) and output.size and other.size:
            raise ValueError(f"{name} overlaps {other_name}; of the operands, it may only be one of the extras")


def result_dtypes(
    accumulators: Sequence[tw.DType], extras: Sequence[Any], epilogue: Epilogue | None
) -> tw.DType | tuple[tw.DType, ...]:
    if epilogue is None:
        if extras:
            raise TypeError("extra operands need an epilogue, such as epilogue=lambda acc, bias: acc + bias")
        return accumulators[0] if len(accumulators) == 1 else tuple(accumulators)
    if not callable(epilogue):
        raise TypeError(f"epilogue must be a function, not {type(epilogue).__name__}")
    return tw.result_dtypes(epilogue, *accumulators, *map(_dtype_in_epilogue, extras))


def _dtype_in_epilogue(extra: Any) -> tw.DType | None:
    if extra is None:
        return None
    if hasattr(extra, "dtype"):
        return _widened(tw.as_dtype(extra.dtype))
    return tw.bool_ if isinstance(extra, bool) else tw.float32 if isinstance(extra, float) else tw.int32


def _widened(dtype: tw.DType) -> tw.DType:
    return tw.float32 if dtype.is_float and dtype.bits < 32 else dtype


def apply_epilogue(
    epilogue: Epilogue | None,
    accumulators: Sequence[tw.Tile],
    extras: Sequence[Any],
    axes: Sequence[Axes | None],
    offsets: Sequence[tw.Tile],
) -> list[tw.Tile]:
    """In a kernel: the tile of each output at `offsets`, which has one entry for each axis of the result."""
    if epilogue is None:
        return list(accumulators)
    shape = accumulators[0].shape
    operands = [_load_extra(extra, has, offsets, shape) for extra, has in zip(extras, axes, strict=True)]
    results = tw.elementwise(epilogue, *accumulators, *operands)
    return [tw.broadcast_to(tile, shape) for tile in (results if isinstance(results, tuple | list) else [results])]


def store_results(
    out: Sequence[tw.Tensor],
    epilogue: Epilogue | None,
    accumulators: Sequence[tw.Tile],
    extras: Sequence[Any],
    axes: Sequence[Axes | None],
    offsets: Sequence[tw.Tile],
) -> None:
    """In a kernel: stores the tiles that `apply_epilogue` gives, in outputs that have all the axes of the result."""
    for output, result in zip(out, apply_epilogue(epilogue, accumulators, extras, axes, offsets), strict=True):
        output[tuple(offsets[:-2])].store(offsets[-2:], result)


def _load_extra(extra: Any, axes: Axes | None, offsets: Sequence[tw.Tile], shape: Shape) -> tw.Tile | None:
    if extra is None:
        return None
    if axes is not None:
        rows = len(offsets) - 2
        extra = extra[tuple(offsets[axis] for axis in axes if axis < rows)]
        if tiled := [axis - rows for axis in axes if axis >= rows]:
            extra = extra.load([offsets[rows + axis] for axis in tiled], [shape[axis] for axis in tiled])
            extra = extra.reshape([shape[axis] if axis in tiled else 1 for axis in range(2)])
    widened: tw.Tile = extra.to(_widened(extra.dtype))
    return widened
