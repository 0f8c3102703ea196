"""`grouped_matmul` in bf16. Shapes are groups: rows x N x K, with B stored as (G, N, K) and shares drawn as U(0,1)²."""

from functools import partial
from typing import Any

import numpy as np
import torch

from bench.method import Contest, randn
from tilewright import kernels

SHAPES = [(8, 16384, 14336, 4096), (64, 32768, 2048, 2048), (128, 4096, 1536, 2048), (128, 196608, 1536, 256)]


def random_ends(groups: int, rows: int) -> Any:
    shares = np.random.default_rng(0).random(groups) ** 2
    return torch.tensor(np.round(shares.cumsum() / shares.sum() * rows), dtype=torch.int32, device="cuda")


def product_by_loop(a: Any, b: Any, ends: Any) -> Any:
    parts = a.tensor_split(ends[:-1].tolist())
    return torch.cat([(part.double() @ weight.double()).float() for part, weight in zip(parts, b, strict=True)])


def contest(groups: int, rows: int, n: int, k: int) -> Contest:
    inputs = randn(rows, k), randn(groups, n, k).mT, random_ends(groups, rows)
    return Contest(
        ours=lambda: kernels.grouped_matmul(*inputs),
        peers={"torch._grouped_mm": lambda: torch._grouped_mm(*inputs)},
        reference=lambda: product_by_loop(*inputs),
        work=2e-12 * rows * n * k,
    )


CASES = {f"{g}: {m}x{n}x{k}": partial(contest, g, m, n, k) for g, m, n, k in SHAPES}
