"""Sums a gradient over the axes that its tensor was broadcast along."""

import math
from typing import Any

import tilewright as tw

_TILE = 256, 16


@tw.jit
def column_sums_kernel(x: tw.Tensor, out: tw.Tensor) -> None:
    for (n,) in tw.tiles(out.shape, _TILE[1:]):
        total = tw.zeros(_TILE, tw.float64 if x.dtype == tw.float64 else tw.float32)
        for m in range(0, x.shape[0], _TILE[0]):
            total += x.load((m, n), _TILE).to(total.dtype)
        out.store(n, tw.sum(total, 0))


def summed_like(grad: Any, like: Any) -> Any:
    """A PyTorch tensor with the shape and the dtype of `like`, which broadcasts to `grad`."""
    own = (1,) * (grad.ndim - like.ndim) + tuple(like.shape)
    summed = [axis for axis, extent in enumerate(own) if extent == 1 and grad.shape[axis] != 1]
    if not summed and grad.dtype == like.dtype:
        return grad.reshape(like.shape)
    kept = [axis for axis in range(grad.ndim) if axis not in summed]
    out = grad.new_empty(like.numel(), dtype=like.dtype)
    rows = math.prod(grad.shape[axis] for axis in summed)
    column_sums_kernel.options(dependent=True)(grad.permute([*summed, *kept]).reshape(rows, like.numel()), out)
    return out.reshape(like.shape)
