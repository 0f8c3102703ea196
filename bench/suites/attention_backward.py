"""The backward pass of `attention` in bf16, on the attention suite's shapes from a length of 2048.

It counts as two and a half forward passes.
"""

import functools
from collections.abc import Callable
from functools import partial
from typing import Any

from torch.nn.attention import SDPBackend

from bench.method import Call, Contest, backward_of, randn
from bench.suites.attention import SHAPES, TOLERANCE, Shape, attend, in_f32
from tilewright import kernels

BACKENDS = {"cuDNN": SDPBackend.CUDNN_ATTENTION, "PyTorch flash": SDPBackend.FLASH_ATTENTION}


def row_by_row(reference: Call) -> dict[str, Callable[..., Any]]:
    """A contest's `reference` and `summary`. Causal rows differ widely in size.

    So each is judged by its own size, by the usual one at its position, which its errors follow, and by that of all.
    """
    expected = functools.cache(reference)

    def summary(results: Any) -> list[Any]:
        squares = (each.float().square().mean(-1, keepdim=True) for each in expected())
        sizes = (each + each.reshape(-1, *each.shape[-2:]).mean(0) + each.mean() for each in squares)
        return [result / size.sqrt() for result, size in zip(results, sizes, strict=True)]

    return {"reference": lambda: summary(expected()), "summary": summary}


def contest(shape: Shape, causal: bool) -> Contest:
    batch, heads, _, length, dim = shape
    inputs, grad = (randn(batch, heads, length, dim), *shape.keys_and_values()), randn(batch, heads, length, dim)
    peers = {name: partial(attend, backend, causal=causal) for name, backend in BACKENDS.items()}
    return Contest(
        ours=backward_of(partial(kernels.attention, causal=causal), inputs, grad),
        peers={name: backward_of(peer, inputs, grad) for name, peer in peers.items()},
        **row_by_row(lambda: backward_of(partial(in_f32, causal=causal), inputs, grad.float())()),
        tolerance=2 * TOLERANCE,
        work=10e-12 * batch * heads * length * length * dim / (2 if causal else 1),
        least_rounds=7,
        group=f"heads of {dim}",
    )


CASES = {
    f"{shape}{' causal' * causal}": partial(contest, shape, causal)
    for shape in SHAPES
    for causal in (False, True)
    if shape.length >= 2048
}
