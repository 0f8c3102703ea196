"""Kernels of `bench/plain/`, as users write them, beside the same loops and tiles in Triton.

The planner's preferences were checked against these. A column such as 8/3 is Triton with 8 warps and 3 stages. One
that does not fit is left out.
"""

from functools import partial
from typing import Any

import torch

from bench.method import Contest
from bench.plain import kernels, problems, twins

SIZES = {
    "retention": (64, 4096, 128),
    "query_gradient": (64, 4096, 128),
    "two_layers": (65536, 4096, 128),
    "nearest": (65536, 8000, 128),
    "lora": (8192, 4096, 4096),
    "paged_prefill": (64, 4096, 128),
}
CONFIGS = [(4, 2), (4, 3), (8, 2), (8, 3), (8, 4)]


def contest(name: str, shape: tuple[int, ...]) -> Contest:
    with torch.device("cuda"):
        inputs, out, constant, grid, sizes, reference = getattr(problems, name)(*shape)

    def run(kernel: Any, *rest: int, **options: int) -> Any:
        kernel(*inputs, out, constant, *rest, **options)
        return out

    twin = getattr(twins, name)[grid]
    peers = {f"{w}/{s}": partial(run, twin, *sizes, num_warps=w, num_stages=s) for w, s in CONFIGS}
    return Contest(partial(run, getattr(kernels, name)), peers, reference, tolerance=2**-4)


CASES = {name: partial(contest, name, shape) for name, shape in SIZES.items()}
