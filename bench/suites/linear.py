"""The README's `linear` kernel as it stands, in bf16, with its exact GELU. cuBLASLt fuses the cheaper tanh GELU."""

from functools import partial
from typing import Any

import torch

from bench.method import Contest, randn
from examples.linear import linear


def contest(size: int) -> Contest:
    x, w, bias, out = randn(size, size), randn(size, size), randn(size), randn(size, size)

    def ours() -> Any:
        linear(x, w, bias, out)
        return out

    return Contest(
        ours,
        peers={"cuBLASLt": lambda: torch._addmm_activation(bias, x, w.T, use_gelu=True)},
        reference=lambda: torch.nn.functional.gelu(x.double() @ w.double().T + bias),
        work=2e-12 * size**3,
    )


CASES = {f"{size}x{size}x{size}": partial(contest, size) for size in (4096, 8192)}
