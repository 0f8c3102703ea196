"""A last linear layer with its cross entropy. The logits exist a tile at a time, or for the gradients a slab.

If a quarter of the logits is small enough to hold, the forward pass makes the gradients too, which saves a product.
"""

import math
import numbers
from collections import deque
from typing import Any

import tilewright as tw
from tilewright.kernels.as_rows import as_rows
from tilewright.kernels.gemm import logits
from tilewright.kernels.gemm.matmul import matmul

# The backward pass holds the gradient of about this many logits at once.
_SLAB_ELEMENTS = 1 << 26
# Each slab of rows rounds the weights' gradient once more, so there are few.
_ROW_SLABS, _LARGEST_ROW_SLAB = 4, 1 << 29


@tw.jit
def mean_kernel(total: tw.Tensor, grad: tw.Tensor, count: tw.Tensor | None, BLOCK: tw.constexpr = 4096) -> None:
    """Without a `count`, the mean has been taken, and most often nothing is left to do."""
    upstream, rows = grad[0].to(tw.float32), 1.0 if count is None else count[0]
    for (i,) in tw.tiles((0 if upstream == 1 and rows == 1 else total.shape[0],), (BLOCK,)):
        total.store(i, _scaled(total.load(i, BLOCK).to(tw.float32), upstream, rows))


def _checked(x: Any, w: Any, labels: Any, ignore_index: int) -> tuple[tw.Array, tw.Array, tw.Array]:
    inputs, weights, targets = tw.as_array(x, "x"), tw.as_array(w, "w"), tw.as_array(labels, "labels")
    if inputs.dtype not in (tw.float16, tw.bfloat16, tw.float32) or weights.dtype != inputs.dtype:
        raise TypeError(f"x is {inputs.dtype} and w is {weights.dtype}, but both must be float16, bfloat16 or float32")
    if targets.dtype.kind not in ("int", "uint") or not isinstance(ignore_index, numbers.Integral):
        raise TypeError(f"labels and ignore_index must be integers, not {targets.dtype} and {ignore_index!r}")
    if weights.ndim != 2 or inputs.shape[-1:] != weights.shape[1:] or targets.shape != inputs.shape[:-1]:
        shapes = f"{inputs.shape}, {weights.shape} and {targets.shape}"
        raise ValueError(f"x, w and labels must be (..., width), (classes, width) and (...), but they are {shapes}")
    return as_rows(inputs), weights, as_rows(targets[..., None])[:, 0]


def _added(total: tw.Tile, so_far: tw.Tile | None, count: tw.Tile | None) -> tw.Tile:
    return logits.mean_of(total if so_far is None else total + so_far, count)


def _takes_mean_early(w: Any) -> bool:
    """That saves a pass over the weights' gradient. In f16 it would lose what a loss scale is there to keep."""
    return tw.as_dtype(w.dtype) != tw.float16


@tw.launcher(dynamic=True, shape=lambda x, *_: [(), (math.prod(x.shape[:-1]),), ()], name="linear_cross_entropy")
def _with_statistics(x: Any, w: Any, labels: Any, ignore_index: int, sums: Any = None) -> tuple[Any, Any, Any]:
    """The loss, each row's log-sum-exp, and how many rows count. `sums` get the gradients, but for a factor."""

    def new(*shape: int, dtype: tw.DType = tw.float32) -> tw.Array:
        """Rows are padded to whole lines of L2."""
        return tw.as_array(tw.empty((*shape[:-1], tw.cdiv(shape[-1], 64) * 64), dtype, like=x))[..., : shape[-1]]

    inputs, weights, flat = _checked(x, w, labels, ignore_index)
    (height, width), classes = inputs.shape, weights.shape[0]
    tile = (32, 64, 32) if inputs.dtype == tw.float32 else (128, 256, 64)
    slab = height if sums is None else tw.cdiv(height, _ROW_SLABS * tile[0]) * tile[0]
    loss, lse, count = (tw.empty(shape, tw.float32, like=x) for shape in ((), (height,), ()))
    every_row, parts = logits.Rows(flat, *(new(height) for _ in range(3))), new(2, tw.cdiv(classes, tile[1]), slab)
    totals = tw.as_array(loss)[None], tw.as_array(count)[None], classes, ignore_index
    if sums is None:
        logits.logits_kernel(inputs, weights, every_row, (parts[0], parts[1]), None, tile)
        logits.merge_kernel((parts[0], parts[1]), every_row, lse)
        logits.mean_loss_kernel(every_row, *totals)
        return loss, lse, count

    dx, dw = (None if each is None else tw.as_array(each) for each in sums)
    slab_change, slab_factors = new(slab, classes, dtype=inputs.dtype), new(slab)
    rewrites = logits.is_rewritten(inputs.dtype, 0 if dw is None else slab * width, classes)
    slab_scaled = new(0 if dw is None or rewrites else slab, width, dtype=inputs.dtype)
    for number in (number for number in range(_ROW_SLABS) if number * slab < height):
        own, is_last = slice(number * slab, (number + 1) * slab), (number + 1) * slab >= height
        rows, size = logits.Rows(*(each[own] for each in every_row)), inputs[own].shape[0]
        change, factors, scaled = slab_change[:size], slab_factors[:size], slab_scaled[:size]
        own_parts = parts[0, :, :size], parts[1, :, :size]
        logits.logits_kernel(inputs[own], weights, rows, own_parts, change, tile)
        logits.merge_kernel(own_parts, rows, tw.as_array(lse)[own])
        if is_last:
            logits.mean_loss_kernel(every_row, *totals)
        logits.change_kernel(change, own_parts[0], rows, ignore_index, tile[1], rewrites)
        so_far, divisor = dw if number else None, totals[1] if is_last and _takes_mean_early(weights) else None
        if rewrites:
            if dx is not None:
                matmul(change, weights, out=as_rows(dx)[own])
            if dw is not None:
                matmul(change.T, inputs[own], so_far, divisor, epilogue=_added, out=dw)
            continue
        logits.factor_kernel(inputs[own], rows, factors, None if dw is None else scaled, ignore_index)
        if dx is not None:
            matmul(change, weights, factors[:, None], epilogue=logits.times, out=as_rows(dx)[own])
        if dw is not None:
            taken = logits.Labels(*(new(size, dtype=dtype) for dtype in (tw.int32, tw.int32, tw.float32)))
            logits.take_labels_kernel(change, rows, taken, ignore_index)
            matmul(change.T, scaled, so_far, divisor, epilogue=_added, out=dw)
            logits.add_labels_kernel(inputs[own], taken, dw, divisor)
    return loss, lse, count


def _forward(x: Any, w: Any, labels: Any, ignore_index: int = -100) -> tuple[Any, Any]:
    """The sums are handed over in a queue, since a backward pass uses them up. A second one makes them again."""
    sums = None
    if 0 < labels.numel() * math.prod(w.shape[:1]) <= _ROW_SLABS * _LARGEST_ROW_SLAB:
        sums = tuple(each.new_empty(each.shape) if each.requires_grad else None for each in (x, w))
    loss, *saved = _with_statistics(x, w, labels, ignore_index, sums)
    return loss, (*saved, deque([sums] if sums else []))


def _logit_gradient(logit: tw.Tile, lse: tw.Tile, label: tw.Tile, column: tw.Tile, ignored: tw.Tile) -> tw.Tile:
    return tw.where(label == ignored, 0, tw.exp(logit - lse) - (label == column))


def _scaled(total: tw.Tile, grad: tw.Tile, count: tw.Tile | float, so_far: tw.Tile | None = None) -> tw.Tile:
    """The mean's factor comes last, since f16 could not hold each logit's share."""
    scaled = total * (grad / tw.maximum(count, 1))
    return scaled if so_far is None else so_far + scaled


def _backward(grad: Any, x: Any, w: Any, labels: Any, ignore_index: int = -100, *, saved: Any) -> dict[str, Any]:
    import torch

    (lse, count, ready), rows = saved, x.reshape(math.prod(x.shape[:-1]), x.shape[-1])
    if ready:
        sums = dict(zip("xw", ready.pop(), strict=True))
        for name, total in sums.items():
            if total is not None:
                mean_kernel(total.view(-1), grad[None], None if name == "w" and _takes_mean_early(w) else count[None])
        return sums
    dx, dw = torch.zeros_like(rows, dtype=torch.float32), torch.empty_like(w) if w.requires_grad else None
    columns = torch.arange(w.shape[0], device=w.device)
    slab = max(_SLAB_ELEMENTS // max(rows.shape[0], 1) // 256, 1) * 256
    for start in range(0, w.shape[0], slab):
        weights, extras = w[start : start + slab], (lse[:, None], labels.reshape(-1, 1), columns[start : start + slab])
        change = matmul(rows, weights.T, *extras, ignore_index, epilogue=_logit_gradient, out_dtype=x.dtype)
        if x.requires_grad:
            matmul(change, weights, grad, count, dx, epilogue=_scaled, out=dx)
        if dw is not None:
            matmul(change.T, rows, grad, count, epilogue=_scaled, out=dw[start : start + slab])
    return {"x": tw.kernels.copy(torch.empty_like(rows), dx).reshape(x.shape), "w": dw}


@tw.launcher(dynamic=True, shape=lambda *_, **__: (), forward=_forward, backward=_backward, autocast=("x", "w"))
def linear_cross_entropy(x: Any, w: Any, labels: Any, ignore_index: int = -100) -> Any:
    """The mean cross entropy of the logits `x @ w.T`, in f32, over the rows whose label is not `ignore_index`.

    It is NaN if there are no such rows, or if one of their labels is not a row of `w`.
    """
    return _with_statistics(x, w, labels, ignore_index)[0]
