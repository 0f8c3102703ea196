"""A last linear layer with its cross entropy. The logits exist a tile at a time, or for the gradients a slab.

If a quarter of the logits is small enough to hold, the forward pass makes the gradients too, which saves a product.
"""

import math
import numbers
from collections import deque
from typing import Any

import tilewright as tw
from tilewright.kernels.as_rows import as_rows
from tilewright.kernels.gemm.matmul import matmul

_MERGED_ROWS = 1024
# The backward pass holds the gradient of about this many logits at once.
_SLAB_ELEMENTS = 1 << 26
# Each slab of rows rounds the weights' gradient once more, so there are few.
_ROW_SLABS, _LARGEST_ROW_SLAB = 4, 1 << 29
_CHANGED_ROWS = 32


@tw.jit
def logits_kernel(x: Any, w: Any, labels: tw.Tensor, parts: tw.Tensor, kept: Any, tile: tw.constexpr) -> None:
    """`parts` is (2, splits, rows). For each share of the vocabulary it gets the log-sum-exp, and the label's logit.

    `kept` gets each tile's weights, and the top logits that they are relative to. Rounded logits would be less exact.
    """
    BM, BN, BK = tile
    share = tw.cdiv(w.shape[0], parts.shape[1] * BN) * BN
    for split, m in tw.tiles(parts.shape[1:], (1, BM)):
        wanted = tw.clip(labels.load(m, BM).to(tw.int64), -1, w.shape[0]).to(tw.int32)[:, None]
        top, total, picked = tw.full(BM, -3e38, tw.float32), tw.zeros(BM), tw.zeros(BM)
        for n in range(split * share, min((split + 1) * share, w.shape[0]), BN):
            logits = tw.zeros((BM, BN), tw.float32)
            for k in range(0, x.shape[1], BK):
                logits = tw.dot(x.load((m, k), (BM, BK)), w.load((n, k), (BN, BK)).T, logits)
            logits = tw.where(tw.arange(BN) < w.shape[0] - n, logits, -math.inf)
            picked += tw.sum(tw.where(tw.arange(BN) == wanted - n, logits, 0), 1)
            new_top = tw.maximum(top, tw.max(logits, 1))
            weights = tw.exp(logits - new_top[:, None])
            top, total = new_top, total * tw.exp(top - new_top) + tw.sum(weights, 1)
            if kept is not None:
                kept[0].store((m, n), weights)
                kept[1][n // BN].store(m, top)
        parts[0, split].store(m, top + tw.log(total))
        parts[1, split].store(m, picked)


@tw.jit
def mean_loss_kernel(
    parts: tw.Tensor,
    labels: tw.Tensor,
    lse: tw.Tensor,
    loss: tw.Tensor,
    count: tw.Tensor,
    classes: tw.Tile,
    ignored: tw.Tile,
) -> None:
    for _ in tw.tiles((1,), (1,)):
        losses, counted = tw.zeros(_MERGED_ROWS), tw.zeros(_MERGED_ROWS)
        for m in range(0, lse.shape[0], _MERGED_ROWS):
            top, total, picked = (
                tw.full(_MERGED_ROWS, -3e38, tw.float32),
                tw.zeros(_MERGED_ROWS),
                tw.zeros(_MERGED_ROWS),
            )
            for split in range(parts.shape[1]):
                own = parts[0, split].load(m, _MERGED_ROWS)
                new_top = tw.maximum(top, own)
                top, total = new_top, total * tw.exp(top - new_top) + tw.exp(own - new_top)
                picked += parts[1, split].load(m, _MERGED_ROWS)
            lse.store(m, top + tw.log(total))
            wanted = labels.load(m, _MERGED_ROWS).to(tw.int64)
            counts = (wanted != ignored) & (m + tw.arange(_MERGED_ROWS) < lse.shape[0])
            own_loss = tw.where((wanted >= 0) & (wanted < classes), top + tw.log(total) - picked, math.nan)
            losses, counted = losses + tw.where(counts, own_loss, 0), counted + counts
        loss[0], count[0] = tw.sum(losses) / tw.sum(counted), tw.sum(counted)


@tw.jit
def change_kernel(kept: Any, lse: tw.Tensor, labels: tw.Tensor, ignored: tw.Tile, BN: tw.constexpr) -> None:
    """Turns the weights that `logits_kernel` has kept into the logits' gradient."""
    (weights, tops), BM = kept, _CHANGED_ROWS
    for m, n in tw.tiles(weights.shape, (BM, BN)):
        factor, label = tw.exp(tops[n // BN].load(m, BM) - lse.load(m, BM)), labels.load(m, BM).to(tw.int64)
        column = tw.clip(label - n, -1, BN).to(tw.int32)[:, None]
        change = weights.load((m, n), (BM, BN)).to(tw.float32) * factor[:, None] - (tw.arange(BN) == column)
        weights.store((m, n), tw.where((label == ignored)[:, None], 0, change))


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
    total = total if so_far is None else total + so_far
    return total if count is None else total * (1 / tw.maximum(count, 1))


def _takes_mean_early(w: Any) -> bool:
    """That saves a pass over the weights' gradient. In f16 it would lose what a loss scale is there to keep."""
    return tw.as_dtype(w.dtype) != tw.float16


@tw.launcher(dynamic=True, shape=lambda x, *_: [(), (math.prod(x.shape[:-1]),), ()], name="linear_cross_entropy")
def _with_statistics(x: Any, w: Any, labels: Any, ignore_index: int, sums: Any = None) -> tuple[Any, Any, Any]:
    """The loss, each row's log-sum-exp, and how many rows count. `sums` get the gradients, but for a factor."""
    rows, weights, flat = _checked(x, w, labels, ignore_index)
    (count_of_rows, _), classes = rows.shape, weights.shape[0]
    tile = (32, 64, 32) if rows.dtype == tw.float32 else (128, 256, 64)
    slab = count_of_rows if sums is None else tw.cdiv(count_of_rows, _ROW_SLABS * tile[0]) * tile[0]
    splits = max(min(tw.device_of(rows).sms // max(tw.cdiv(slab, tile[0]), 1), tw.cdiv(classes, tile[1])), 1)
    parts = tw.as_array(tw.empty((2, splits, count_of_rows), tw.float32, like=x))
    loss, lse, count = (tw.empty(shape, tw.float32, like=x) for shape in ((), (count_of_rows,), ()))
    totals = tw.as_array(loss)[None], tw.as_array(count)[None], classes, ignore_index
    if sums is None:
        logits_kernel(rows, weights, flat, parts, None, tile)
        mean_loss_kernel(parts, flat, lse, *totals)
    else:
        dx, dw = (None if each is None else tw.as_array(each) for each in sums)
        held = tw.as_array(tw.empty((slab, tw.cdiv(classes, 64) * 64), rows.dtype, like=x))
        tops = tw.as_array(tw.empty((tw.cdiv(classes, tile[1]), slab), tw.float32, like=x))
        for number in (number for number in range(_ROW_SLABS) if number * slab < count_of_rows):
            own = slice(number * slab, (number + 1) * slab)
            change, own_lse = held[: rows[own].shape[0], :classes], tw.as_array(lse)[own]
            logits_kernel(rows[own], weights, flat[own], parts[..., own], (change, tops), tile)
            is_last = (number + 1) * slab >= count_of_rows
            merged = slice(None) if is_last else own
            mean_loss_kernel(parts[..., merged], flat[merged], tw.as_array(lse)[merged], *totals)
            change_kernel((change, tops), own_lse, flat[own], ignore_index, tile[1])
            if dx is not None:
                matmul(change, weights, out=as_rows(dx)[own])
            if dw is not None:
                extras = dw if number else None, count if is_last and _takes_mean_early(weights) else None
                matmul(change.T, rows[own], *extras, epilogue=_added, out=dw)
    return loss, lse, count


def _forward(x: Any, w: Any, labels: Any, ignore_index: int = -100) -> tuple[Any, Any]:
    """The sums are handed over in a queue, since a backward pass uses them up. A second one makes them again."""
    sums = None
    if 0 < labels.numel() * math.prod(w.shape[:1]) <= _ROW_SLABS * _LARGEST_ROW_SLAB:
        sums = tuple(each.new_empty(each.shape) if each.requires_grad else None for each in (x, w))
    loss, *saved = _with_statistics(x, w, labels, ignore_index, sums)
    return loss, (*saved, deque([sums] if sums else []))


def _logit_gradient(logits: tw.Tile, lse: tw.Tile, label: tw.Tile, column: tw.Tile, ignored: tw.Tile) -> tw.Tile:
    return tw.where(label == ignored, 0, tw.exp(logits - lse) - (label == column))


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
