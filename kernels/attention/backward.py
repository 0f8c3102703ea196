"""Attention's backward pass. One kernel walks the queries of each tile of keys, and adds to the queries' gradients as
it goes. For wide heads, for few keys, and to repeat bit for bit, a kernel before it walks the keys of each tile of
queries instead.
"""

from operator import itemgetter
from typing import Any, NamedTuple

import tilewright as tw
from tilewright.kernels.attention.scores import Place, Rules
from tilewright.kernels.attention.sequences import Dense, Packed, Sequence

_ROWS = 32


class Saved(NamedTuple):
    """The operands, the results and their gradients. The first kernel writes each query's `shift` and `overlap`."""

    q: Any
    k: Any
    v: Any
    out: Any
    lse: Any
    grad: Any
    lse_grad: Any
    shift: Any
    overlap: Any


class _Learned:
    """Stands for a tensor in a score function, and notes the elements that it reads."""

    def __init__(self, tensor: tw.Tensor, gradient: tw.Tensor) -> None:
        self.tensor, self.gradient, self.shape, self.dtype = tensor, gradient, tensor.shape, tensor.dtype
        self.reads: list[tuple[Any, tw.Tile]] = []

    def __getitem__(self, index: Any) -> Any:
        self.reads.append((index if isinstance(index, tuple) else (index,), value := self.tensor[index]))
        return value

    def learn(self, scores: tw.Tile, change: tw.Tile) -> None:
        for index, value in self.reads:
            share = tw.where(change == 0, 0, change * tw.derivative(scores, value))
            for axis in (1, 0):
                is_repeated = not value.ndim or value.shape[axis] == 1
                share = tw.sum(share, axis, keepdims=True) if is_repeated else share
            self.gradient.atomic("add", index, share)


def _prepare(saved: Saved, rules: Rules, of_head: Any, m: Any, given: tw.Tile) -> tuple[tw.Tile, tw.Tile]:
    """Stores and gives the shifts and overlaps of the queries whose results have the gradient `given`."""
    rows, results = given.shape[0], of_head(saved.out).load((m, 0), given.shape)
    overlaps = tw.sum(results.to(tw.float32) * given.to(tw.float32), 1)
    overlaps = overlaps if saved.lse_grad is None else overlaps - of_head(saved.lse_grad).load(m, rows)
    shifts = rules.shift(of_head(saved.lse).load(m, rows))
    of_head(saved.shift).store(m, shifts)
    of_head(saved.overlap).store(m, overlaps)
    return shifts, overlaps


@tw.jit(dependent=True)
def preparing_kernel(saved: Saved, sums: tw.Tensor, rules: Rules, dims: tw.constexpr) -> None:
    """Tensors are (batch, heads, queries, ...)."""
    for b, h, m in tw.tiles(sums.shape[:3], (1, 1, _ROWS)):
        _prepare(saved, rules, itemgetter((b, h)), m, saved.grad[b, h].load((m, 0), (_ROWS, dims[1])))
        sums[b, h].store((m, 0), tw.zeros((_ROWS, dims[0])))


@tw.jit(dependent=True)
def finishing_kernel(sums: tw.Tensor, gradient: tw.Tensor, factor: tw.Tile, D: tw.constexpr) -> None:
    """Adds `sums` of (batch, heads, shares, length, dim) over their shares."""
    for b, h, m in tw.tiles(gradient.shape[:3], (1, 1, _ROWS)):
        total = sums[b, h, 0].load((m, 0), (_ROWS, D), once=True).to(tw.float32)
        for share in range(1, sums.shape[2]):
            total += sums[b, h, share].load((m, 0), (_ROWS, D), once=True)
        gradient[b, h].store((m, 0), total * factor)


def last_factor(rules: Rules) -> Any:
    """What the changes of the scores lack, which is cheaper to apply to their sums."""
    return rules.scale if rules.score is None else 1.0


def _weights(rules: Rules, at: Place, products: tw.Tile, mask: Any, shift: tw.Tile) -> tuple[tw.Tile, tw.Tile]:
    """The scores and their weights. A query past the end has a gradient of zero, so any finite weight serves."""
    scores, is_seen = rules.scores(products, at, mask), rules.sees(at)
    is_seen = is_seen if rules.score is None else is_seen & (at.query < at.sequence.queries)
    return scores, tw.where(is_seen, rules.weights(scores, shift), 0)


def _changes(rules: Rules, products: tw.Tile, scores: tw.Tile, change: tw.Tile) -> tw.Tile:
    """From the gradient of the scores to that of the products, but for `last_factor`."""
    for each in rules.extra:
        if isinstance(each, _Learned):
            each.learn(scores, change)
    return change if rules.score is None else tw.where(change == 0, 0, change * tw.derivative(scores, products))


@tw.jit(dependent=True)
def key_gradients_kernel(saved: Saved, results: Any, layout: Any, rules: Rules, tile: tw.constexpr) -> None:
    """`results` are the sums for `dq` to add to, and `dk` and `dv` for the keys that may be seen. Any may be None.

    If `dk` and `dv` have more heads than the keys, each takes its share of a group of query heads.
    """
    q, k, BN = saved.q, saved.k, tile[1]
    heads = (results[2] if results[1] is None else results[1]).shape[-3]
    if isinstance(layout, Packed):
        spans = tw.segments(layout.k_ends, k.shape[1])
        for span, head, n in tw.tiles(lambda span: (heads, span.size), (1, BN), groups=spans):
            _key_gradients(layout.with_keys(span, q), saved, results, rules, tile, (heads, head, n))
    else:
        for b, head, n in tw.tiles((k.shape[0], heads, k.shape[2]), (1, 1, BN)):
            _key_gradients(layout.sequence(b, q, k), saved, results, rules, tile, (heads, head, n))


def _key_gradients(own: Sequence, saved: Saved, results: Any, rules: Rules, tile: Any, position: Any) -> None:
    """The scores are transposed, so that they stay in registers as the left operand of both sums."""
    (BM, BN, D, DV), (heads, head, n), (dq, dk, dv), dtype = tile, position, results, saved.q.dtype
    group, key_head = saved.q.shape[-3] // heads, head * saved.k.shape[-3] // heads
    keys, values = own.load(saved.k, key_head, (n, 0), (BN, D)), own.load(saved.v, key_head, (n, 0), (BN, DV))
    key_sum, value_sum = tw.zeros((BN, D)), tw.zeros((BN, DV))
    start, stop = rules.queries_seeing(own, n, BN)
    if isinstance(own.layout, Dense) and own.layout.stop is not None:
        # A tile may lie wholly beyond a range of keys.
        stop = tw.where(n < own.keys, stop, 0)
    for h in range(head * group, (head + 1) * group):
        q, shift, grad, overlap = (own.rows_of(each)[h] for each in (saved.q, saved.shift, saved.grad, saved.overlap))
        for m in range(max(start // BM * BM, 0), stop, BM):
            queries, given = q.load((m, 0), (BM, D)), grad.load((m, 0), (BM, DV))
            at = Place(own, h, m + tw.arange(BM)[None, :], n + tw.arange(BN)[:, None])
            mask = None if rules.mask is None else own.rows_of(rules.mask)[h].load((m, own.first_key + n), (BM, BN)).T
            products = tw.dot(keys, queries.T)
            scores, weights = _weights(rules, at, products, mask, shift.load(m, BM)[None, :])
            value_sum = tw.dot(rules.dropped(weights, at).to(dtype), given, value_sum)
            along = rules.dropped(tw.dot(values, given.T), at) - overlap.load(m, BM)[None, :]
            change = _changes(rules, products, scores, weights * along).to(dtype)
            key_sum = tw.dot(change, queries, key_sum)
            if dq is not None:
                own.rows_of(dq)[h].atomic_add((m, 0), tw.dot(change.T, keys))
    for tensor, total in (dk, key_sum * last_factor(rules)), (dv, value_sum):
        if tensor is not None:
            own.keys_of(tensor, head).store((n, 0), total)


@tw.jit(dependent=True)
def query_gradients_kernel(saved: Saved, dq: Any, learned: Any, layout: Any, rules: Rules, tile: tw.constexpr) -> None:
    """`learned` has an f32 gradient to add to, or None, for each of the score function's extras."""
    q, BM = saved.q, tile[0]
    if isinstance(layout, Packed):
        spans = tw.segments(layout.q_ends, q.shape[1], rest=True)
        for span, h, m in tw.tiles(lambda span: (q.shape[0], span.size), (1, BM), groups=spans):
            _query_gradients(layout.with_queries(span, saved.k), saved, dq, learned, rules, tile, h, m)
    else:
        for b, h, m in tw.tiles(q.shape[:3], (1, 1, BM)):
            _query_gradients(layout.sequence(b, q, saved.k), saved, dq, learned, rules, tile, h, m)


def _query_gradients(
    own: Sequence, saved: Saved, dq: Any, learned: Any, rules: Rules, tile: Any, h: Any, m: Any
) -> None:
    (BM, BN, D, DV), head = tile, h // (saved.q.shape[-3] // saved.k.shape[-3])

    def of_head(tensor: tw.Tensor) -> Any:
        return own.rows_of(tensor)[h]

    queries, given = of_head(saved.q).load((m, 0), (BM, D)), of_head(saved.grad).load((m, 0), (BM, DV))
    shifts, overlaps = (each[:, None] for each in _prepare(saved, rules, of_head, m, given))
    (start, stop), total = rules.keys_seen(own, m, BM), tw.zeros((BM, D))
    for n in range(max(start // BN * BN, 0), stop, BN):
        keys, values = own.load(saved.k, head, (n, 0), (BN, D)), own.load(saved.v, head, (n, 0), (BN, DV))
        at = Place(own, h, m + tw.arange(BM)[:, None], n + tw.arange(BN)[None, :])
        mask = None if rules.mask is None else of_head(rules.mask).load((m, own.first_key + n), (BM, BN))
        pairs = zip(rules.extra, learned, strict=True)
        noting = rules._replace(extra=tuple(each if to is None else _Learned(each, to) for each, to in pairs))
        products = tw.dot(queries, keys.T)
        scores, weights = _weights(noting, at, products, mask, shifts)
        along = rules.dropped(tw.dot(given, values.T), at) - overlaps
        total = tw.dot(_changes(noting, products, scores, weights * along).to(saved.q.dtype), keys, total)
    of_head(dq).store((m, 0), total * last_factor(rules))
