"""The shapes and gradients of attention, as `tw.launcher` takes them. Only PyTorch calls for these."""

from collections.abc import Callable
from typing import Any

import tilewright as tw
from tilewright.kernels.attention import backward, checks, schedule
from tilewright.kernels.attention.sequences import Dense, Packed
from tilewright.kernels.copy import copy

Tensor = Any


def shapes(q: Tensor, k: Any = None, v: Any = None, *_: Any, return_lse: bool = False, **named: Any) -> Any:
    result = (*q.shape[:-1], named.get("v_pages", v).shape[-1])
    return [result, result[:-1]] if return_lse else result


def why_none(q: Tensor, *_: Any, mask: Any = None, out: Any = None, **__: Any) -> str | None:
    if out is not None:
        return "with out="
    if getattr(mask, "requires_grad", False):
        return "for mask; pass a learned bias to a score function as an extra"
    return f"for heads of more than {checks.LARGEST_HEAD}" if q.shape[-1] > checks.LARGEST_HEAD else None


def keeping_lse(name: str) -> Callable[..., Any]:
    def forward(*args: Any, return_lse: bool = False, **kwargs: Any) -> tuple[Any, Any]:
        both = getattr(tw.kernels, name)(*args, return_lse=True, **kwargs)
        return both if return_lse else both[0], both

    return forward


def dense(grad: Any, q: Tensor, k: Tensor, v: Tensor, causal: bool = False, **named: Any) -> dict[str, Any]:
    return _gradients(grad, (q, k, v), Dense(*named.pop("key_range", None) or ()), causal, **named)


def packed(
    grad: Any, q: Tensor, k: Tensor, v: Tensor, q_ends: Any, k_ends: Any, causal: bool = False, **named: Any
) -> dict[str, Any]:
    return _gradients(grad, (q, k, v), Packed(q_ends, k_ends), causal, **named)


def _gradients(grad: Any, operands: Any, layout: Any, causal: bool, *, saved: Any, **named: Any) -> dict[str, Any]:
    import torch

    given, lse_grad = grad if named.get("return_lse") else (grad, None)
    # The gradient of a sum arrives with strides of zero, which would miss TMA.
    given = given if given.stride(-1) == 1 else given.contiguous()
    # The kernel leaves the keys that belong to no sequence.
    new = torch.empty_like if layout[-1] is None else torch.zeros_like
    results = torch.empty_like(operands[0]), new(operands[1]), new(operands[2])
    extra = tuple(named.get("extra", ()))
    learns = [getattr(each, "requires_grad", False) for each in extra]
    learned = tuple(
        torch.zeros_like(e, dtype=torch.float32) if on else None for e, on in zip(extra, learns, strict=True)
    )
    options = [named.get(name) for name in ("scale", "window", "score")]
    chosen = causal, *options, extra, named.get("dropout", 0.0), named.get("seed")
    tensors, must_repeat = (*operands, *saved, given, lse_grad), torch.are_deterministic_algorithms_enabled()
    _backward(tensors, results, learned, layout, named.get("mask"), chosen, must_repeat)
    extras = [None if sums is None else copy(torch.empty_like(e), sums) for e, sums in zip(extra, learned, strict=True)]
    return dict(zip("qkv", results, strict=True)) | {"extra": extras}


@tw.launcher(dynamic=True, name="attention_backward")
def _backward(tensors: Any, results: Any, learned: Any, layout: Any, mask: Any, chosen: Any, must_repeat: bool) -> None:
    is_packed = isinstance(layout, Packed)

    def heads_first(tensor: Any) -> Any:
        array = None if tensor is None else tw.as_array(tensor)
        return array.permute(1, 0, *range(2, array.ndim)) if is_packed and array is not None else array

    def batched(*arrays: Any) -> tuple[Any, ...]:
        return tuple(each[None] if is_packed and each is not None else each for each in arrays)

    def new(*shape: int, dtype: tw.DType = tw.float32) -> tw.Array:
        """Rows are padded to 16 bytes, for TMA."""
        chunk = 16 // dtype.itemsize
        padded = tw.empty((*shape[:-1], tw.cdiv(shape[-1], chunk) * chunk), dtype, like=tensors[0])
        return tw.as_array(padded)[..., : shape[-1]]

    q, k, v, out, lse, grad, lse_grad, dq, dk, dv = map(heads_first, (*tensors, *results))
    mask = None if is_packed else checks.broadcast_mask(mask, (*q.shape[:3], k.shape[2]))
    rules, device = checks.rules(q.shape[-1], *chosen).with_mask(mask), tw.device_of(q)
    is_plain = all(each is None for each in (mask, rules.score, rules.dropout))
    for_keys, for_queries = schedule.backward_tiles(q, v, is_plain, device)
    saved = backward.Saved(q, k, v, out, lse, grad, lse_grad, new(*lse.shape), new(*lse.shape))
    # The sums of wide heads do not fit on an SM together.
    is_wide = max(for_keys[2:]) > schedule.WIDEST_PAIR
    sequences = max(tw.as_array(layout.k_ends).shape[0], 1) if is_packed else 1
    is_short = is_plain and schedule.sees_few_keys(q, k, sequences, rules, device)
    sums = None if must_repeat or is_wide or is_short or any(each is not None for each in learned) else new(*q.shape)
    if sums is None:
        backward.query_gradients_kernel(saved, dq, learned, layout, rules, for_queries)
    else:
        backward.preparing_kernel(backward.Saved(*batched(*saved)), *batched(sums), rules, for_keys[2:])

    shares = 1
    if layout[-1] is None and 0 not in k.shape:
        tiles, group = k.shape[0] * k.shape[1] * tw.cdiv(k.shape[2], for_keys[1]), q.shape[1] // k.shape[1]
        shares = schedule.head_shares(tiles, max(group, 1), rules.right is not None and rules.left is None, device.sms)
    heads = k.shape[0], k.shape[1] * shares
    parts = [new(*heads, *each.shape[2:], dtype=each.dtype) if shares > 1 else each for each in (dk, dv)]
    for outputs in [(None, parts[0], None), (None, None, parts[1])] if is_wide else [(sums, *parts)]:
        backward.key_gradients_kernel(saved, outputs, layout, rules, for_keys)
    for own, whole, dim in zip(parts, (dk, dv), for_keys[2:], strict=True) if shares > 1 else ():
        backward.finishing_kernel(own.reshape(*k.shape[:2], shares, *whole.shape[2:]), whole, 1.0, dim)

    if sums is not None:
        sums, dq = batched(sums, dq)
        backward.finishing_kernel(sums[:, :, None], dq, backward.last_factor(rules), for_keys[2])
