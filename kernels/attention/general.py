"""Attention with masks, windows, score functions, packed sequences or pages, and for few queries on many keys.

Where there are few queries, a tile's rows are those of several heads that share their keys, and the keys are split
between the blocks of a cluster, or else between tiles, whose parts a second loop merges. The order is always the same.
"""

import math
from typing import Any, NamedTuple

import tilewright as tw
from tilewright.kernels.attention.scores import LOWEST, Place, Rules, averaged, weigh
from tilewright.kernels.attention.sequences import Packed, Paged, Sequence

# A merge is all waiting, so its tiles are small, and spread over many SMs.
_MERGED_VALUES = 2048
# Over some keys: each row's top score, its sum of weights, and its weighted values.
_Sums = tuple[tw.Tile, tw.Tile, tw.Tile]


class Tiling(NamedTuple):
    """A tile has `queries` of each of `heads`. Keys come in `key_parts` columns; if two, the first are the values.

    A step's keys are loaded in so many `pieces`, each of which lies in one page. With `once`, one tile has all the
    queries for them. If `swapped`, the products are computed transposed, so that few rows need not be padded to the
    tensor cores' 64. A merge takes so many `merged_parts` at a time. A tile walks its keys in so many `runs`, which
    the blocks of a cluster can take at once.
    """

    heads: int
    queries: int
    keys: int
    key_parts: tuple[int, ...]
    value_dim: int
    page_size: int | None = None
    pieces: int = 1
    once: bool = False
    swapped: bool = False
    merged_parts: int = 16
    runs: int = 1


@tw.jit
def general_attention_kernel(
    q: tw.Tensor,
    k: tw.Tensor,
    v: tw.Tensor,
    out: tw.Tensor,
    lse: tw.Tensor | None,
    parts: tuple[tw.Tensor, tw.Tensor] | None,
    layout: Any,
    rules: Rules,
    tiling: tw.constexpr,
) -> None:
    """`parts` are a result and a log-sum-exp for each split of the keys, with the splits as their first axis."""
    if is_paged := isinstance(layout, Paged):
        layout = layout._replace(page_size=tiling.page_size)
    key_heads = k.shape[0] if isinstance(layout, Packed) else k.shape[-2 if is_paged else 1]
    group, tile = q.shape[-3] // key_heads, (1, tiling.heads, tiling.queries)
    if isinstance(layout, Packed):
        spans = tw.segments(layout.q_ends, q.shape[1], rest=True)
        for span, key_head, h, m in tw.tiles(lambda span: (key_heads, group, span.size), tile, groups=spans):
            _attend(layout.with_queries(span, k), (q, k, v, out, lse), rules, tiling, (key_head, group, h, m), None)
        return
    splits = 1 if parts is None else parts[0].shape[0]
    # Each extent that is known to be one tile spares a division before the first load.
    rows = (1, 1) if tiling.once else (group, q.shape[2])
    for b, split, key_head, h, m in tw.tiles((q.shape[0], splits, key_heads, *rows), (1, 1, *tile)):
        results = (out, lse) if parts is None else (parts[0][split], parts[1][split])
        share = None if parts is None else (split, splits)
        _attend(layout.sequence(b, q, k), (q, k, v, *results), rules, tiling, (key_head, group, h, m), share)
    if parts is not None:
        heads = max(_MERGED_VALUES // tw.next_power_of_2(tiling.value_dim) // tiling.merged_parts, 1)
        queries = 1 if tiling.once and tiling.queries == 1 else out.shape[2]
        for b, h, i in tw.tiles((*out.shape[:2], queries), (1, heads, 1)):
            shape = tiling.merged_parts, heads, tiling.value_dim
            merged, total = _merged(parts[0][:, b, :, i], parts[1][:, b, :, i], h, shape)
            out[b, :, i].store((h, 0), merged)
            if lse is not None:
                lse[b, :, i].store(h, total)


def _attend(own: Sequence, tensors: tuple[Any, ...], rules: Rules, tiling: Tiling, position: Any, share: Any) -> None:
    (q, k, v, out, lse), (key_head, group, h, m) = tensors, position
    (HEADS, QUERIES, BN, key_parts, DV), pieces, once = tiling[:5], tiling.pieces, tiling.once
    BM, first_head = HEADS * QUERIES, key_head * group + h
    rows = tw.arange(BM)[:, None]
    heads, queries = first_head, m + rows
    if HEADS > 1:
        heads, queries = first_head + rows // QUERIES, m + rows % QUERIES if QUERIES > 1 else m

    def load_rows(tensor: tw.Tensor, column: Any, width: int) -> Any:
        if HEADS == 1:
            return own.rows_of(tensor)[first_head].load((m, column), (BM, width))
        return own.rows_of(tensor).load((first_head, m, column), (HEADS, QUERIES, width)).reshape(BM, width)

    def store_rows(tensor: tw.Tensor, tile: tw.Tile) -> None:
        rest = (0,) * (tile.ndim - 1)
        if HEADS == 1:
            own.rows_of(tensor)[first_head].store((m, *rest), tile)
        else:
            in_group = own.rows_of(tensor)[first_head : (key_head + 1) * group]
            in_group.store((0, m, *rest), tile.reshape(HEADS, QUERIES, *tile.shape[1:]))

    def load_keys(tensor: tw.Tensor, n: Any, column: int, width: int) -> Any:
        shape = BN // pieces, width
        loaded = [own.load(tensor, key_head, (n + piece * shape[0], column), shape, once) for piece in range(pieces)]
        return (tw.concatenate(loaded, 0) if pieces > 1 else loaded[0]).to(q.dtype)

    columns = [(sum(key_parts[:at]), width) for at, width in enumerate(key_parts)]
    query_parts = [load_rows(q, column, width) for column, width in columns]
    start, stop = rules.keys_seen(own, m, QUERIES)
    start = max(start // BN * BN, 0)
    if share is not None:
        start, stop = _share_of(start, stop, share, BN)

    def walk(start: Any, stop: Any) -> _Sums:
        top, acc = tw.full((BM, 1), LOWEST, tw.float32), tw.zeros((BM, DV))
        # A swapped tile's keys lie in different warps, so its weights are summed only at the end.
        total = tw.zeros((BM, BN if tiling.swapped else 1))
        for n in range(start, stop, BN):
            at = Place(own, heads, queries, n + tw.arange(BN)[None, :])
            keys = [load_keys(k, n, column, width) for column, width in columns]
            products = tw.zeros((BM, BN))
            for query, key in zip(query_parts, keys, strict=True):
                products = _dot(query, key.T, products, tiling.swapped)
            mask = None if rules.mask is None else load_rows(rules.mask, own.first_key + n, BN)
            scores = tw.where(rules.sees(at), rules.scores(products, at, mask), -math.inf)
            top, weights, decay = weigh(scores, top, rules.unit)
            total = total * decay + (weights if tiling.swapped else tw.sum(weights, 1, keepdims=True))
            values = keys[0] if len(keys) > 1 else load_keys(v, n, 0, DV)
            acc = _dot(rules.dropped(weights, at).to(q.dtype), values, acc * decay, tiling.swapped)
        return top, tw.sum(total, 1, keepdims=True), acc

    if tiling.runs == 1:
        top, total, acc = walk(start, stop)
    else:
        top, total, acc = tw.full((BM, 1), LOWEST, tw.float32), tw.zeros((BM, 1)), tw.zeros((BM, DV))
        # A helper's loop over a few constants would be unrolled, and then could not be shared.
        for run in range(tw.full((), tiling.runs, tw.int32)):
            top, total, acc = _joined(
                (top, total, acc), walk(*_share_of(start, stop, (run, tiling.runs), BN)), rules.unit
            )
    store_rows(out, averaged(acc, total, top, rules.unit, q.dtype))
    if lse is not None:
        store_rows(lse, rules.log_sum_exp(top, total)[:, 0])


def _share_of(start: Any, stop: Any, share: tuple[Any, Any], step: int) -> tuple[Any, Any]:
    number, count = share
    length = tw.cdiv(max(stop - start, 0), count * step) * step
    return max(start + number * length, 0), min(start + (number + 1) * length, stop)


def _joined(first: _Sums, second: _Sums, unit: Any) -> _Sums:
    top = tw.maximum(first[0], second[0])
    older, newer = (tw.exp2((own[0] - top) * unit) for own in (first, second))
    return top, first[1] * older + second[1] * newer, first[2] * older + second[2] * newer


def _dot(a: tw.Tile, b: tw.Tile, acc: tw.Tile, swapped: bool) -> tw.Tile:
    return tw.dot(b.T, a.T, acc.T).T if swapped else tw.dot(a, b, acc)


def _merged(results: tw.Tensor, totals: tw.Tensor, head: tw.Tile, shape: tuple[int, ...]) -> tuple[tw.Tile, tw.Tile]:
    """The results and log-sum-exps of one query in several heads, from those of each split."""
    top, total, acc = tw.full(shape[1], LOWEST, tw.float32), tw.zeros(shape[1]), tw.zeros(shape[1:])
    for first in range(0, totals.shape[0], shape[0]):
        own = totals.load((first, head), shape[:2], fill=-math.inf)
        parts = results.load((first, head, 0), shape)
        new_top = tw.maximum(top, tw.max(own, 0))
        weights, decay = tw.exp(own - new_top), tw.exp(top - new_top)
        acc = acc * decay[:, None] + tw.sum(weights[:, :, None] * parts, 0)
        top, total = new_top, total * decay + tw.sum(weights, 0)
    return acc * tw.where(total == 0, 0, 1 / total)[:, None], top + tw.log(total)
