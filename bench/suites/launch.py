"""Host time for one call of `kernels.matmul` on 256x256x256 bf16, rotating over 8 sets of tensors."""

import itertools
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from bench import triton_gemm
from bench.method import Contest, on_host, randn
from tilewright import kernels


def contest(allocate: bool) -> Contest:
    a, w = randn(256, 256), randn(256, 256)
    sets = [(a.clone(), w.clone().T, None if allocate else torch.empty_like(a)) for _ in range(8)]

    def rotating(matmul: Callable[..., Any]) -> Callable[[], Any]:
        turns = itertools.cycle(sets)

        def call() -> Any:
            left, right, out = next(turns)
            return matmul(left, right, out=out)

        return call

    return Contest(
        ours=rotating(kernels.matmul),
        peers={"torch.mm": rotating(torch.mm), "Triton": rotating(triton_gemm.matmul)},
        reference=lambda: a.double() @ w.double().T,
        timer=on_host(repeats=200),
    )


CASES = {"with out=": partial(contest, False), "allocating": partial(contest, True)}
