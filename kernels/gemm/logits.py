"""The kernels of `linear_cross_entropy`.

Each tile of logits becomes weights, `exp(logit - base)`, with a base for each of its rows. Rounded logits would be less
exact. Bases are coarse, so most often all the tiles of a row have the same one. The weights then lack only a factor for
each row, and the label's element, to be the logits' gradient, and no pass has to rewrite them.

For the gradient of `w`, that factor goes on `x`, which rounds it. That is harmless but for the labels' terms, which are
far the largest. So they are added apart, from `x` itself.
"""

import math
from typing import Any, NamedTuple

import tilewright as tw

# A tile whose top logit lies from -24 to 40 has a base of zero. Its weights are far from the ends of f32's range.
_BASE_STEP, _BELOW_BASE = 64, 24
_LOWEST = -3e38
_MERGED_TILE = (128, 16)
_SUMMED_ROWS, _CHANGED_ROWS = 1024, 32
_SCALED_TILE = (8, 512)
_TAKEN_TILE, _ADDED_TILE = (16, 512), (128, 128, 64)
# Elements of `x` for each class. On an H100, adding the labels apart is quicker at half this, and rewriting at twice.
_INPUTS_PER_CLASS = 128


class Rows(NamedTuple):
    """For each row: its label and that one's logit, its greatest base, and the sum of its weights on that base."""

    label: Any
    picked: Any
    base: Any
    total: Any


class Labels(NamedTuple):
    """For each row: its class, or -1; the same, but -1 if an earlier row has it too; and its label's term."""

    own: Any
    first: Any
    term: Any


def is_rewritten(dtype: tw.DType, inputs: int, classes: int) -> bool:
    """Whether a pass turns all of a slab's weights into the gradient. f16 needs that, and f32's products dwarf it."""
    return dtype != tw.bfloat16 or inputs > _INPUTS_PER_CLASS * classes


def _column_of(label: tw.Tile, first: Any, count: Any) -> tw.Tile:
    return tw.clip(label.to(tw.int64) - first, -1, count).to(tw.int32)


def _factor_of(label: tw.Tile, total: tw.Tile, ignored: tw.Tile) -> tw.Tile:
    return tw.where(label.to(tw.int64) == ignored, 0.0, 1 / total)


def times(total: tw.Tile, factor: tw.Tile) -> tw.Tile:
    """An ignored row has a gradient of zero, whatever its logits are."""
    return tw.where(factor == 0, 0, total * factor)


def mean_of(total: tw.Tile, count: tw.Tile | None) -> tw.Tile:
    return total if count is None else total * (1 / tw.maximum(count, 1))


def _is_counted(label: tw.Tile, first: int, height: tw.Tile, ignored: tw.Tile) -> tw.Tile:
    return (label != ignored) & (first + tw.arange(label.shape[0]) < height)


@tw.jit(dependent=True)
def logits_kernel(x: Any, w: Any, rows: Rows, parts: Any, kept: tw.Tensor | None, tile: tw.constexpr) -> None:
    """`parts` get the bases and the sums of the weights, as (tiles, rows). `kept` gets the weights."""
    (BM, BN, BK), (bases, totals) = tile, parts
    for m, n in tw.tiles((x.shape[0], w.shape[0]), (BM, BN)):
        column, logits = _column_of(rows.label.load(m, BM), n, BN), tw.zeros((BM, BN), tw.float32)
        for k in range(0, x.shape[1], BK):
            logits = tw.dot(x.load((m, k), (BM, BK), unpadded=0), w.load((n, k), (BN, BK), unpadded=0).T, logits)
        picked = tw.sum(tw.where(tw.arange(BN) == column[:, None], logits, 0), 1)
        rows.picked[tw.where((column >= 0) & (column < BN), m + tw.arange(BM), -1)] = picked
        logits = tw.where(tw.arange(BN) < w.shape[0] - n, logits, -math.inf)
        top = tw.maximum(tw.max(logits, 1), _LOWEST)
        # f16 has no range to spare.
        base = top if x.dtype == tw.float16 else tw.floor((top + _BELOW_BASE) / _BASE_STEP) * _BASE_STEP
        weights = tw.exp(logits - base[:, None])
        bases[n // BN].store(m, base)
        totals[n // BN].store(m, tw.sum(weights, 1))
        if kept is not None:
            kept.store((m, n), weights)


@tw.jit(dependent=True)
def merge_kernel(parts: Any, rows: Rows, lse: tw.Tensor) -> None:
    (bases, totals), (TILES, BM) = parts, _MERGED_TILE
    for (m,) in tw.tiles(lse.shape, (BM,)):
        base, total = tw.full(BM, _LOWEST, tw.float32), tw.zeros(BM)
        for t in range(0, bases.shape[0], TILES):
            own = bases.load((t, m), _MERGED_TILE, fill=_LOWEST)
            higher = tw.maximum(base, tw.max(own, 0))
            added = tw.sum(totals.load((t, m), _MERGED_TILE) * tw.exp(own - higher), 0)
            base, total = higher, total * tw.exp(base - higher) + added
        rows.base.store(m, base)
        rows.total.store(m, total)
        lse.store(m, base + tw.log(total))


@tw.jit(dependent=True)
def mean_loss_kernel(rows: Rows, loss: tw.Tensor, count: tw.Tensor, classes: tw.Tile, ignored: tw.Tile) -> None:
    for _ in tw.tiles((1,), (1,)):
        losses, counted = tw.zeros(_SUMMED_ROWS), tw.zeros(_SUMMED_ROWS)
        for m in range(0, rows.label.shape[0], _SUMMED_ROWS):
            label, picked, base, total = (each.load(m, _SUMMED_ROWS) for each in rows)
            label = label.to(tw.int64)
            counts = _is_counted(label, m, rows.label.shape[0], ignored)
            own_loss = tw.where((label >= 0) & (label < classes), _loss_of(picked - base, total), math.nan)
            losses, counted = losses + tw.where(counts, own_loss, 0), counted + counts
        loss[0], count[0] = tw.sum(losses) / tw.sum(counted), tw.sum(counted)


def _loss_of(logit: tw.Tile, total: tw.Tile) -> tw.Tile:
    """The difference would lose a small loss's digits, and the quotient would overflow for a large one."""
    difference = tw.log(total) - logit
    return tw.where(difference < 1, tw.log(total / tw.exp(logit)), difference)


@tw.jit(dependent=True)
def change_kernel(
    weights: tw.Tensor, bases: tw.Tensor, rows: Rows, ignored: tw.Tile, BN: tw.constexpr, rewrites: tw.constexpr
) -> None:
    """Turns the weights into the logits' gradient. Unless it `rewrites` all, that lacks `factor_kernel`'s factors."""
    BM = _CHANGED_ROWS
    for m, n in tw.tiles(weights.shape, (BM, BN)):
        label, picked, base, total = (each.load(m, BM) for each in rows)
        column, own = _column_of(label, n, BN), bases[n // BN].load(m, BM)
        if rewrites or tw.any((own != base) | ((column >= 0) & (column < BN))):
            rebased = weights.load((m, n), (BM, BN)).to(tw.float32) * tw.exp(own - base)[:, None]
            change = tw.where(tw.arange(BN) == column[:, None], (tw.exp(picked - base) - total)[:, None], rebased)
            weights.store((m, n), times(change, _factor_of(label, total, ignored)[:, None]) if rewrites else change)


@tw.jit(dependent=True)
def factor_kernel(x: tw.Tensor, rows: Rows, factors: tw.Tensor, scaled: tw.Tensor | None, ignored: tw.Tile) -> None:
    """`scaled` gets each row of `x` times its factor."""
    BM, BK = _SCALED_TILE
    for (m,) in tw.tiles(factors.shape, (BM,)):
        factor = _factor_of(rows.label.load(m, BM), rows.total.load(m, BM), ignored)
        factors.store(m, factor)
        if scaled is not None:
            for k in range(0, x.shape[1], BK):
                scaled.store((m, k), x.load((m, k), _SCALED_TILE).to(tw.float32) * factor[:, None])


@tw.jit(dependent=True)
def take_labels_kernel(change: tw.Tensor, rows: Rows, labels: Labels, ignored: tw.Tile) -> None:
    """Moves the labels' terms out of `change`."""
    BM, BK = _TAKEN_TILE

    def classes_from(first: int, size: int) -> tw.Tile:
        label = rows.label.load(first, size).to(tw.int64)
        return tw.where(_is_counted(label, first, change.shape[0], ignored), _column_of(label, 0, change.shape[1]), -1)

    for (m,) in tw.tiles(rows.label.shape, (BM,)):
        own, earlier = classes_from(m, BM), tw.zeros(BM, tw.int32)
        for k in range(0, m + BM, BK):
            is_before = k + tw.arange(BK) < (m + tw.arange(BM))[:, None]
            earlier += tw.sum((is_before & (own[:, None] == classes_from(k, BK))).to(tw.int32), 1)
        picked, base, total = (each.load(m, BM) for each in rows[1:])
        labels.own.store(m, own)
        labels.first.store(m, tw.where(earlier == 0, own, -1))
        labels.term.store(m, (tw.exp(picked - base) - total) / total)
        change[m + tw.arange(BM), own] = tw.zeros(BM, change.dtype)


@tw.jit(dependent=True)
def add_labels_kernel(x: tw.Tensor, labels: Labels, dw: tw.Tensor, count: tw.Tensor | None) -> None:
    """The first row with each label sums the terms of all its rows, and adds that to `dw`. The bits repeat."""
    BM, BN, BK = _ADDED_TILE
    for m, n in tw.tiles(x.shape, (BM, BN)):
        first, sums = labels.first.load(m, BM, fill=-1), tw.zeros((BM, BN))
        for k in range(m, x.shape[0], BK):
            terms = tw.where(first[:, None] == labels.own.load(k, BK), labels.term.load(k, BK), 0)
            sums = tw.dot(terms.to(x.dtype), x.load((k, n), (BK, BN)), sums)
        sums = mean_of(sums, None if count is None else count[0])
        dw.scatter(first, (n,), dw.gather(first, (n,), (BM, BN)).to(tw.float32) + sums)
