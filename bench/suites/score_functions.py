"""Causal `attention` on 2x16x8192x128 in bf16, with a window of 1024 keys or a soft cap of 30, beside FlexAttention."""

from functools import partial
from typing import Any

import torch
from torch._functorch import config
from torch.nn.attention import flex_attention as flex

import tilewright as tw
from bench.method import Contest, backward_of, randn
from bench.suites.attention import TOLERANCE
from bench.suites.attention_backward import row_by_row
from tilewright import kernels

SHAPE, WINDOW, CAP = (2, 16, 8192, 128), 1024, 30.0


def capped(s: Any, b: Any, h: Any, i: Any, j: Any) -> Any:
    return CAP * (torch if isinstance(s, torch.Tensor) else tw).tanh(s / CAP)


def contest(has_window: bool, is_backward: bool) -> Contest:
    inputs, grad = [randn(*SHAPE) for _ in range(3)], randn(*SHAPE)
    ours = partial(kernels.attention, causal=True, **{"window": (WINDOW - 1, 0)} if has_window else {"score": capped})

    def sees(b: Any, h: Any, i: Any, j: Any) -> Any:
        return (j <= i) & (i - j < WINDOW) if has_window else j <= i

    def one_head(q: Any, k: Any, v: Any) -> Any:
        scores, at = q @ k.T * SHAPE[3] ** -0.5, torch.arange(SHAPE[2], device="cuda")
        scores = scores if has_window else capped(scores, 0, 0, 0, 0)
        return scores.masked_fill(~sees(0, 0, at[:, None], at), -torch.inf).softmax(-1) @ v

    def reference() -> list[Any]:
        heads = zip(*(each.flatten(0, 1).float() for each in (*inputs, grad)), strict=True)
        results = [backward_of(one_head, own, given)() if is_backward else [one_head(*own)] for *own, given in heads]
        return [torch.stack(each).view(SHAPE) for each in zip(*results, strict=True)]

    # Otherwise a compiled backward pass can run only once.
    config.donated_buffer = False
    blocks = flex.create_block_mask(sees, None, None, SHAPE[2], SHAPE[2])
    compiled = torch.compile(flex.flex_attention, dynamic=False)
    theirs = partial(compiled, score_mod=None if has_window else capped, block_mask=blocks)

    def timed(function: Any) -> Any:
        return backward_of(function, inputs, grad) if is_backward else lambda: [function(*inputs)]

    return Contest(timed(ours), {"FlexAttention": timed(theirs)}, **row_by_row(reference), tolerance=2 * TOLERANCE)


CASES = {
    f"{'window' if has_window else 'soft cap'}, {'backward' if is_backward else 'forward'}": partial(
        contest, has_window, is_backward
    )
    for has_window in (True, False)
    for is_backward in (False, True)
}
