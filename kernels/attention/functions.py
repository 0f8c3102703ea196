"""The three attention functions, which check their arguments and choose a kernel."""

import functools
import secrets
import sys
from collections.abc import Callable
from typing import Any, ParamSpec

import tilewright as tw
from tilewright.kernels.attention import checks, gradients, schedule
from tilewright.kernels.attention.forward import launch_plain
from tilewright.kernels.attention.general import general_attention_kernel
from tilewright.kernels.attention.scores import Rules
from tilewright.kernels.attention.sequences import Dense, Packed, Paged

P = ParamSpec("P")
_LEAST_PIECE = 16
_DENSE, _PACKED, _PAGES = "batch, heads, length, dim", "tokens, heads, dim", "pages, page size, heads, dim"


def _seeded(launcher: Callable[P, Any]) -> Callable[P, Any]:
    """Draws a seed for a call with dropout that has none. A launcher cannot, since it is replayed."""

    @functools.wraps(launcher)
    def call(*args: P.args, **kwargs: P.kwargs) -> Any:
        if "dropout" in kwargs and kwargs["dropout"] and kwargs.get("seed") is None:
            kwargs["seed"] = _new_seed(args[0] if args else kwargs.get("q"))
        return launcher(*args, **kwargs)

    return call


def _new_seed(like: Any) -> Any:
    """PyTorch's generator follows `manual_seed`, and draws again at each replay of a graph."""
    torch = sys.modules.get("torch")
    if torch and isinstance(like, torch.Tensor):
        return torch.randint(2**62, (1,), device=like.device)
    return secrets.randbits(31)


@_seeded
@tw.launcher(
    dynamic=True,
    shape=gradients.shapes,
    forward=gradients.keeping_lse("attention"),
    backward=gradients.dense,
    no_backward=gradients.why_none,
    autocast=("q", "k", "v"),
)
def attention(
    q: Any,
    k: Any,
    v: Any,
    causal: bool = False,
    *,
    scale: float | None = None,
    mask: Any = None,
    key_range: tuple[Any, Any] | None = None,
    window: tuple[int | None, int | None] | None = None,
    score: Callable[..., Any] | None = None,
    extra: tuple[Any, ...] = (),
    dropout: float = 0.0,
    seed: Any = None,
    return_lse: bool = False,
    out: Any = None,
) -> Any:
    """`softmax(scale * q @ k.mT) @ v` on (batch, heads, length, dim). `scale` defaults to `dim ** -0.5`.

    `k` and `v` may have fewer heads: query head `h` uses key head `h // (q's heads // k's heads)`. The causal mask
    aligns bottom right, so the last query sees every key. A query that sees no key gives zero. Head sizes go up to 256,
    and `v`'s may differ from `q`'s. The tensors are f16 or bf16, or f32, which does not use the tensor cores.

    `mask` is PyTorch's: true where a key is seen, or added to the scores. `key_range` is two integer tensors, with each
    batch's first key and its end, where the diagonal then ends. `window` is how many keys a query sees before and after
    the diagonal. `score(s, b, h, i, j, *extra)` changes each scaled score. `return_lse` adds each query's log-sum-exp.
    """
    queries, keys, values = checks.operands((_DENSE, _DENSE), q=q, k=k, v=v)
    masks = checks.broadcast_mask(mask, (*queries.shape[:3], keys.shape[2]))
    rules = checks.rules(queries.shape[3], causal, scale, window, score, extra, dropout, seed, masks)
    layout = Dense()
    if key_range is not None:
        if not isinstance(key_range, tuple | list) or len(key_range) != 2:
            raise TypeError("key_range must be (start, stop), two integer tensors with one value for each batch")
        layout = Dense(*(checks.integers(each, "key_range", queries.shape[:1]) for each in key_range))
    result, target = checks.output(out, (*queries.shape[:3], values.shape[3]), q, k=keys, v=values)
    is_plain = all(each is None for each in (mask, key_range, window, score, rules.dropout)) and not return_lse
    if is_plain and schedule.suits_plain_kernel(queries, keys, tw.device_of(target)):
        launch_plain(queries, keys, values, target, rules.scale, bool(causal))
        return result
    return _launch((queries, keys, values), result, layout, rules, return_lse, keys.shape[1:3])


@_seeded
@tw.launcher(
    dynamic=True,
    shape=gradients.shapes,
    forward=gradients.keeping_lse("packed_attention"),
    backward=gradients.packed,
    no_backward=gradients.why_none,
    autocast=("q", "k", "v"),
)
def packed_attention(
    q: Any,
    k: Any,
    v: Any,
    q_ends: Any,
    k_ends: Any,
    causal: bool = False,
    *,
    scale: float | None = None,
    window: tuple[int | None, int | None] | None = None,
    score: Callable[..., Any] | None = None,
    extra: tuple[Any, ...] = (),
    dropout: float = 0.0,
    seed: Any = None,
    return_lse: bool = False,
    out: Any = None,
) -> Any:
    """`attention` on sequences that lie end to end in (tokens, heads, dim). The ends are read on the device.

    Sequence `b` has the queries from `q_ends[b - 1]`, or 0, up to `q_ends[b]`, and the keys likewise. Queries after the
    last end give zero. A score function gets positions within the sequence.
    """
    queries, keys, values = checks.operands((_PACKED, _PACKED), q=q, k=k, v=v)
    ends = checks.integers(q_ends, "q_ends", (None,))
    layout = Packed(ends, checks.integers(k_ends, "k_ends", ends.shape))
    rules = checks.rules(queries.shape[2], causal, scale, window, score, extra, dropout, seed)
    result, _ = checks.output(out, (*queries.shape[:2], values.shape[2]), q, k=keys, v=values)
    operands = [each.permute(1, 0, 2) for each in (queries, keys, values)]
    return _launch(operands, result, layout, rules, return_lse, operands[1].shape[:2])


@_seeded
@tw.launcher(dynamic=True, shape=gradients.shapes, autocast=("q", "k_pages", "v_pages"))
def paged_attention(
    q: Any,
    k_pages: Any,
    v_pages: Any,
    table: Any,
    lengths: Any,
    causal: bool = False,
    *,
    scale: float | None = None,
    window: tuple[int | None, int | None] | None = None,
    score: Callable[..., Any] | None = None,
    extra: tuple[Any, ...] = (),
    dropout: float = 0.0,
    seed: Any = None,
    return_lse: bool = False,
    out: Any = None,
) -> Any:
    """`attention` on a cache of (pages, page size, heads, dim), which may be fp8. `q` is as in `attention`.

    Batch `b` has `lengths[b]` keys, in the pages that `table[b]` lists. Both are read on the device.
    """
    queries, keys, values = checks.operands((_DENSE, _PAGES), True, q=q, k_pages=k_pages, v_pages=v_pages)
    pages = checks.integers(table, "table", (queries.shape[0], None))
    layout = Paged(pages, checks.integers(lengths, "lengths", queries.shape[:1]))
    rules = checks.rules(queries.shape[3], causal, scale, window, score, extra, dropout, seed)
    result, _ = checks.output(out, (*queries.shape[:3], values.shape[3]), q, k_pages=keys, v_pages=values)
    return _launch(
        (queries, keys, values), result, layout, rules, return_lse, (keys.shape[2], pages.shape[1] * keys.shape[1])
    )


def _launch(operands: Any, result: Any, layout: Any, rules: Rules, return_lse: bool, key_shape: Any) -> Any:
    """`key_shape` is the number of key heads, and the most keys that a sequence can have."""
    (q, k, v), (key_heads, most_keys), target = operands, key_shape, tw.as_array(result)
    totals = tw.empty(target.shape[:-1], tw.float32, like=result) if return_lse else None
    if 0 not in target.shape[:-1]:
        lse, device = None if totals is None else tw.as_array(totals), tw.device_of(target)
        is_packed = isinstance(layout, Packed)
        if is_packed:
            target, lse = target.permute(1, 0, 2), None if lse is None else lse.T
        tiling = schedule.general_tiling(q, k, v, key_heads, most_keys, rules, device)
        if isinstance(layout, Paged):
            tiling, k, v = _fitted_to_pages(tiling, k, v)
        splits = 1 if is_packed else schedule.splits(q, tiling, key_heads, most_keys, device)
        if (runs := schedule.runs(q, tiling, key_heads, most_keys, splits, device)) > 1:
            tiling, splits = tiling._replace(runs=runs), 1
        shapes = (splits, *target.shape), (splits, *target.shape[:-1])
        parts = tuple(tw.empty(shape, tw.float32, like=result) for shape in shapes) if splits > 1 else None
        tiling = tiling._replace(merged_parts=4) if 1 < splits <= 4 else tiling
        kernel = general_attention_kernel.options(**schedule.general_options(q, k, tiling, device))
        kernel(q, k, v, target, lse, parts, layout, rules, tiling)
    return (result, totals) if return_lse else result


def _fitted_to_pages(tiling: Any, k: tw.Array, v: tw.Array) -> tuple[Any, ...]:
    """A step's keys come in pieces that each lie in one page. If those would be too small, its rows are gathered."""
    size, keys = int(k.shape[1]), 1 << tiling.keys.bit_length() - 1
    tiling = tiling._replace(keys=keys, page_size=max(size, 1))
    for pieces in (count for count in (1, 2, 4, 8) if keys // count >= _LEAST_PIECE):
        if size % (keys // pieces) == 0:
            return tiling._replace(pieces=pieces), k, v
    try:
        return tiling, *(each.reshape(each.shape[0] * size, *each.shape[2:]) for each in (k, v))
    except ValueError:
        message = f"pages of {size} keys must follow one another in memory, or hold a multiple of {_LEAST_PIECE}"
        raise ValueError(message) from None
