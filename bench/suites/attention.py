"""`attention` in bf16, beside PyTorch's flash back end. Shapes are batch x heads x length x dim."""

from functools import partial
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from bench.method import Contest, on_gpu, randn
from tilewright import kernels

SHAPES = [(2, 16, 8192, 128), (2, 32, 8192, 64), (2, 8, 8192, 256), (16, 16, 1024, 128)]


def attend(backend: Any, q: Any, k: Any, v: Any, causal: bool) -> Any:
    with sdpa_kernel(backend):
        return torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=causal)


def contest(shape: tuple[int, int, int, int], causal: bool) -> Contest:
    batch, heads, length, dim = shape
    inputs = randn(*shape), randn(*shape), randn(*shape)
    # A row that averages n values shrinks as the root of n. Undoing that lets one tolerance serve all causal rows.
    gain = torch.arange(1, length + 1, device="cuda").sqrt()[:, None] if causal else 1
    return Contest(
        ours=lambda: kernels.attention(*inputs, causal),
        peers={"PyTorch flash": lambda: attend(SDPBackend.FLASH_ATTENTION, *inputs, causal)},
        reference=lambda: attend(SDPBackend.EFFICIENT_ATTENTION, *(each.float() for each in inputs), causal) * gain,
        timer=lambda call, check: on_gpu(call, lambda result: check(result * gain)),
        # The weights are rounded to bf16 before the second product.
        tolerance=2**-5,
        work=4e-12 * batch * heads * length * length * dim / (2 if causal else 1),
    )


CASES = {
    f"{'x'.join(map(str, shape))}{' causal' * causal}": partial(contest, shape, causal)
    for shape in SHAPES
    for causal in (False, True)
}
