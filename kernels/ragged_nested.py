"""PyTorch's nested tensors as `tw.Packed` lists, and new ones to hold results. Nothing here loops over their parts.

PyTorch has no public way to read a strided one's tables, and its public accessors for a jagged one go through the
dispatcher, at a cost of several launches each. So this file uses their underscored attributes.
"""

import sys
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

import tilewright as tw

Shapes: TypeAlias = NDArray[np.int64]


class Matrices(NamedTuple):
    """`listed` is what a kernel indexes by group, `shapes` is (G, 2), and `like` is a plain tensor of their kind."""

    listed: Any
    shapes: Shapes
    like: tw.Array | None


def is_nested(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor) and bool(value.is_nested)


def ragged_axis(value: Any) -> int | None:
    """The axis whose extent varies, if this is a jagged nested tensor."""
    return getattr(value, "_ragged_idx", None)


def storage_of(nested: Any, name: str) -> Any:
    """The plain tensor behind a nested batch of matrices."""
    torch = sys.modules["torch"]
    if nested.requires_grad and torch.is_grad_enabled():
        raise ValueError(f"{name} requires a gradient, and this kernel has none; call it under torch.no_grad()")
    storage = nested._values if ragged_axis(nested) else nested.values()
    if (rank := storage.ndim if ragged_axis(nested) else nested.dim() - 1) != 2:
        raise ValueError(f"{name} must hold matrices, but its parts have {rank} axes")
    return storage


def unpack(nested: Any, name: str) -> Matrices:
    """A jagged tensor's offsets are on the device, so reading them waits for it."""
    storage, axis = storage_of(nested, name), ragged_axis(nested)
    if axis is None:
        if not len(nested._nested_tensor_size().shape):
            return Matrices([], np.empty((0, 2), np.int64), None)
        shapes, strides = nested._nested_tensor_size().numpy(), nested._nested_tensor_strides().numpy()
        return _packed(storage, nested._nested_tensor_storage_offsets().numpy(), shapes, strides, name)
    bounds = nested._offsets.cpu().numpy().astype(np.int64)
    lengths = bounds[1:] - bounds[:-1] if nested._lengths is None else nested._lengths.cpu().numpy()
    return _jagged_parts(storage, axis - 1, bounds[:-1], lengths, name)


def _jagged_parts(values: Any, axis: int, starts: Shapes, lengths: Shapes, name: str) -> Matrices:
    shapes, strides = np.empty((2, len(starts), 2), np.int64)
    shapes[:], strides[:], shapes[:, axis] = values.shape, values.stride(), lengths
    span = 1 + sum((extent - 1) * stride for extent, stride in zip(values.shape, values.stride(), strict=True))
    flat = values.as_strided((span if values.numel() else 0,), (1,))
    return _packed(flat, starts * values.stride(axis), shapes, strides, name)


def _packed(storage: Any, offsets: Shapes, shapes: Shapes, strides: Shapes, name: str) -> Matrices:
    view = tw.as_array(storage, name)
    try:
        return Matrices(tw.Packed(view, offsets, shapes, strides) if len(shapes) else [], shapes, view)
    except ValueError as error:
        raise ValueError(f"{name}: {error}") from None


def jagged_like(nested: Any, values: Any) -> Any:
    """A jagged tensor over other values, whose ragged extent PyTorch knows to be the same."""
    return type(nested)(values, nested._offsets, lengths=nested._lengths, _metadata_cache=nested._metadata_cache)


def new_like_rows(nested: Any, shapes: Shapes, dtype: tw.DType) -> tuple[Any, Matrices]:
    """A new jagged tensor with the rows of `nested`, and the columns that all of `shapes` have."""
    values = tw.empty((nested._values.shape[0], int(shapes[0, 1])), dtype, like=nested._values)
    starts = nested._offsets.cpu().numpy()[:-1].astype(np.int64)
    return jagged_like(nested, values), _jagged_parts(values, 0, starts, shapes[:, 0], "out")


def new_strided(shapes: Shapes, dtype: tw.DType, like: tw.Array) -> tuple[Any, Matrices]:
    """A new, contiguous nested tensor in the strided layout."""
    torch = sys.modules["torch"]
    sizes, strides = shapes[:, 0] * shapes[:, 1], np.ones_like(shapes)
    stops, strides[:, 0] = sizes.cumsum(), shapes[:, 1]
    storage, offsets = tw.empty(int(stops[-1]), dtype, like=like), stops - sizes
    nested = torch._nested_view_from_buffer(storage, *map(torch.from_numpy, (shapes, strides, offsets)))
    return nested, _packed(storage, offsets, shapes, strides, "out")
