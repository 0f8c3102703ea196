"""Copies between tensors of any rank, strides and dtypes."""

import math
from typing import Any

import numpy as np

import tilewright as tw

_TILE_BYTES = 16 * 1024
_MOST_TILE_ELEMENTS = 8192
# A tile covers this many neighbours in each tensor.
_RUN = 64
_MOST_TILED_AXES = 4
_SECTOR_BYTES, _LINE_BYTES = 32, 128


@tw.jit
def copy_kernel(dst: tw.Tensor, src: tw.Tensor, tile: tw.constexpr) -> None:
    tiled = [axis for axis in range(len(tile)) if tile[axis] > 1]
    for corner in tw.tiles(dst.shape, tile):
        index = tuple(slice(None) if axis in tiled else at for axis, at in enumerate(corner))
        offsets = [corner[axis] for axis in tiled]
        dst[index].store(offsets, src[index].load(offsets, [tile[axis] for axis in tiled]))


@tw.launcher(dynamic=True)
def copy(dst: Any, src: Any) -> Any:
    """Writes `src`, which broadcasts to the shape of `dst`, to `dst`, and returns `dst`.

    A change of dtype is that of `.to` in a kernel: it rounds once, to nearest even. A source on the host reaches a
    GPU in chunks. The two may be exactly the same view, and may not otherwise overlap.
    """
    target, source = tw.as_array(dst, "dst"), as_source(src, "src")
    if target.gpu is not None and is_on_host(source) and source.shape == target.shape and target.ndim:
        tw.stream_to_device(source, lambda index, chunk: copy(target[index], chunk), like=target)
        return dst
    view = tw.as_array(source, "src")
    try:
        view = view if view.shape == target.shape else view.broadcast_to(target.shape)
    except ValueError:
        raise ValueError(
            f"src has the shape {source.shape}, which does not broadcast to dst's, {target.shape}"
        ) from None
    if target.size:
        target, view = _fewest_axes(target, view)
        _kernel_for(target, view)(target, view, _tile(target, view))
    return dst


def as_source(tensor: Any, name: str) -> Any:
    """A `tw.Array`, or a NumPy array as it is, since staging takes any byte order and alignment without a copy."""
    if not isinstance(tensor, np.ndarray) or isinstance(tensor, np.ma.MaskedArray):
        return tw.as_array(tensor, name)
    try:
        tw.as_dtype(tensor.dtype)
    except TypeError as error:
        raise TypeError(f"{name}: {error}") from None
    return tensor


def is_on_host(source: Any) -> bool:
    return isinstance(source, np.ndarray) or source.gpu is None


def _fewest_axes(dst: tw.Array, src: tw.Array) -> tuple[tw.Array, tw.Array]:
    """The same elements with the axes in the order of dst's memory, and merged where both tensors allow."""
    forwards = tuple(slice(None, None, -1 if stride < 0 else 1) for stride in dst.strides)
    order = sorted(range(dst.ndim), key=lambda axis: -abs(dst.strides[axis]))
    dst, src = dst[forwards].permute(order), src[forwards].permute(order)
    shape: list[int] = []
    outer = None
    for extent, to, of in zip(dst.shape, dst.strides, src.strides, strict=True):
        if extent > 1:
            shape.append(extent * (shape.pop() if outer == (extent * to, extent * of) else 1))
            outer = (to, of)
    return dst.reshape(shape or [1]), src.reshape(shape or [1])


def _kernel_for(dst: tw.Array, src: tw.Array) -> Any:
    """Where bytes are transposed in vectors, each thread takes twice as many, to keep as much in flight."""
    is_transposed = dst.ndim > 1 and dst.strides[-1] == src.strides[-2] == 1
    is_whole = is_transposed and dst.strides[-2] % _SECTOR_BYTES == src.strides[-1] % _SECTOR_BYTES == 0
    return copy_kernel.options(warps=4) if is_whole and dst.dtype.bits == src.dtype.bits == 8 else copy_kernel


def _tile(dst: tw.Array, src: tw.Array) -> tuple[int, ...]:
    """Grows a tile along the innermost axes of dst, then of src, and then of dst again until it is full."""
    budget = min(_TILE_BYTES // max(dst.dtype.itemsize, src.dtype.itemsize), _MOST_TILE_ELEMENTS)
    # The outermost axis is never a limit, so that its extent does not call for another kernel.
    limits = [budget, *map(tw.next_power_of_2, dst.shape[1:])]
    tile = [1] * dst.ndim

    def grow(axes: list[int], run: int) -> None:
        for axis in axes:
            if tile[axis] > 1 or sum(extent > 1 for extent in tile) < _MOST_TILED_AXES:
                room = budget * tile[axis] // math.prod(tile)
                tile[axis] = max(tile[axis], min(run, room, limits[axis]))
            run //= tile[axis]

    dst_axes = list(reversed(range(dst.ndim)))
    src_axes = sorted((axis for axis in dst_axes if src.strides[axis]), key=lambda axis: abs(src.strides[axis]))
    grow(dst_axes, _RUN)
    grow(src_axes, _RUN)
    # A transposed tile waits at a barrier, which more and smaller blocks hide better. But rows that begin within a
    # sector leave one half written at each end of a run.
    splits_sectors = dst.ndim > 1 and dst.strides[-2] * dst.dtype.itemsize % _SECTOR_BYTES != 0
    if src_axes[:1] == dst_axes[:1] or math.prod(tile) < _RUN**2 or splits_sectors:
        grow(dst_axes, budget)
    grow(src_axes, _LINE_BYTES // src.dtype.itemsize)
    return tuple(tile)
