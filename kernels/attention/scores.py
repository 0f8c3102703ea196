"""What becomes of a product of queries and keys before its softmax: its scale, a user's function, masks and dropout."""

import math
from typing import Any, NamedTuple

import numpy as np

import tilewright as tw
from tilewright.kernels.attention.sequences import Sequence

# Finite, so that a row which has seen only masked scores subtracts no infinity from another.
LOWEST = float(np.finfo(np.float32).min)
# The exponent's bits in an f32, and the sum of those of two powers of two whose product is 2**23.
_EXPONENT, _EXPONENTS = 0xFF << 23, (2 * 127 + 23) << 23
_LOG2_E, _FLOAT32 = math.log2(math.e), np.finfo(np.float32)


def in_powers_of_two(scale: float) -> float:
    """The size of a scale for `exp2`. It is positive and finite in f32, as it multiplies zero and minus infinity."""
    magnitude = abs(scale) * _LOG2_E or 1.0
    return min(max(magnitude, float(_FLOAT32.smallest_subnormal)), float(_FLOAT32.max))


def weigh(scores: tw.Tile, top: tw.Tile, log2_scale: Any) -> tuple[tw.Tile, tw.Tile, tw.Tile]:
    """In a kernel, one step of an online softmax: each row's new top score, its weights, and its old weights' decay."""
    new_top = tw.maximum(top, tw.max(scores, 1, keepdims=True))
    return new_top, _relative(scores, new_top, log2_scale), tw.exp2((top - new_top) * log2_scale)


def _relative(scores: tw.Tile, top: tw.Tile, log2_scale: Any) -> tw.Tile:
    # Past 2**23, the rounding error of a scaled score would overflow `exp2`. Such a row's weights are 0 or 1 at any
    # large scale, so it takes a power of two, which is exact.
    exponent = tw.maximum(top.view(tw.uint32) & _EXPONENT, 23 << 23)
    scale = tw.minimum((_EXPONENTS - exponent).view(tw.float32), log2_scale)
    return tw.exp2(tw.fma(scores, scale, -(top * scale)))


def averaged(acc: tw.Tile, total: tw.Tile, top: tw.Tile, log2_scale: Any, dtype: tw.DType) -> tw.Tile:
    """A large top score does not weigh exactly one, so it is counted as it met the values: rounded to `dtype`."""
    weight = _relative(top, top, log2_scale)
    factor = tw.divide(weight, total * weight.to(dtype).to(tw.float32), approximate=dtype.bits < 32)
    return acc * tw.where(total == 0, 0, factor)


class Place(NamedTuple):
    """In a kernel: the head, the query and the key of each score in a tile, as values that broadcast to it."""

    sequence: Sequence
    head: Any
    query: Any
    key: Any


class Rules(NamedTuple):
    """A query sees `left` keys before its diagonal and `right` after it, or with None all of them.

    `mask` is (batch, heads, queries, keys). `seed` is a number, or a tensor that holds one. With a `log2_scale`, scores
    stay unscaled until their exponential, where the scale costs nothing.
    """

    scale: Any
    left: Any = None
    right: Any = None
    mask: Any = None
    score: Any = None
    extra: Any = ()
    dropout: Any = None
    seed: Any = None
    log2_scale: Any = None

    def with_mask(self, mask: Any) -> "Rules":
        may_defer = self.score is None and (mask is None or mask.dtype == tw.bool_) and self.scale > 0
        return self._replace(mask=mask, log2_scale=in_powers_of_two(self.scale) if may_defer else None)

    def scores(self, products: tw.Tile, at: Place, mask: tw.Tile | None) -> Any:
        """`mask` is the part of the mask that goes with the tile."""
        scores = products * self.scale if self.log2_scale is None else products
        if self.score is not None:
            # A packed sequence numbers its own keys, and a dense one counts those before its range.
            first = at.sequence.first_key if hasattr(at.sequence.layout, "stop") else 0
            changed = self.score(scores, at.sequence.number, at.head, at.query, first + at.key, *self.extra)
            scores = changed + tw.full(products.shape, -0.0, tw.float32)
        if mask is None:
            return scores
        return tw.where(mask, scores, -math.inf) if mask.dtype == tw.bool_ else scores + mask.to(tw.float32)

    @property
    def unit(self) -> Any:
        """What takes `scores` to powers of two."""
        return _LOG2_E if self.log2_scale is None else self.log2_scale

    def log_sum_exp(self, top: tw.Tile, total: tw.Tile) -> tw.Tile:
        return (top if self.log2_scale is None else top * self.scale) + tw.log(total)

    def shift(self, lse: tw.Tile) -> tw.Tile:
        """What `weights` takes for each query. One that saw no key gets weights of zero."""
        return tw.where(lse == -math.inf, math.inf, lse if self.log2_scale is None else lse * _LOG2_E)

    def weights(self, scores: tw.Tile, shift: tw.Tile) -> tw.Tile:
        if self.log2_scale is None:
            return tw.exp2((scores - shift) * _LOG2_E)
        # The rounding error of a huge score must not overflow.
        return tw.exp2(tw.minimum(scores * self.log2_scale - shift, 0))

    def sees(self, at: Place) -> Any:
        diagonal = at.query + (at.sequence.keys - at.sequence.queries)
        is_seen = at.key < at.sequence.keys
        is_seen = is_seen if self.right is None else is_seen & (at.key - diagonal <= self.right)
        return is_seen if self.left is None else is_seen & (diagonal - at.key <= self.left)

    def keys_seen(self, own: Sequence, first_query: tw.Tile, count: int) -> tuple[Any, Any]:
        """Where the keys begin and end that any of some queries in a row sees."""
        first, last = (query + own.keys - own.queries for query in (first_query, first_query + count - 1))
        start = 0 if self.left is None else max(first - self.left, 0)
        return start, own.keys if self.right is None else min(last + self.right + 1, own.keys)

    def queries_seeing(self, own: Sequence, first_key: tw.Tile, count: int) -> tuple[Any, Any]:
        """Where the queries begin and end that see any of some keys in a row."""
        first, last = (key - own.keys + own.queries for key in (first_key, first_key + count - 1))
        start = 0 if self.right is None else max(first - self.right, 0)
        return start, own.queries if self.left is None else min(last + self.left + 1, own.queries)

    def dropped(self, weights: tw.Tile, at: Place) -> tw.Tile:
        """Each weight's fate depends only on the seed and on its place, so every kernel draws the same."""
        if self.dropout is None:
            return weights
        seed = self.seed[0] if isinstance(self.seed, tw.Tensor) else self.seed
        # Each head of each sequence has a stream of its own.
        stream = seed.to(tw.int64) + ((at.sequence.number.to(tw.int64) << 48) ^ (at.head.to(tw.int64) << 32))
        is_kept = tw.rand(stream, (at.query.to(tw.int64) << 32) + at.key) >= self.dropout
        return tw.where(is_kept, weights / (1 - self.dropout), 0)
