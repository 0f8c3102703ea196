"""`kernels.matmul` on f32 in every layout, with and without `tf32`. Shapes are M x N x K."""

from functools import partial
from typing import Any

import torch

from bench.method import Contest, randn
from tilewright import kernels

SHAPES = [(4096, 4096, 4096), (1544, 5120, 2304)]
LAYOUTS = ["a @ w.T", "a @ b", "a.T @ b", "a.T @ w.T"]


def contest(layout: str, m: int, n: int, k: int, tf32: bool) -> Contest:
    wide = partial(randn, dtype=torch.float32)
    a = wide(k, m).T if layout.startswith("a.T") else wide(m, k)
    b = wide(n, k).T if layout.endswith(".T") else wide(k, n)

    def peer() -> Any:
        torch.backends.cuda.matmul.allow_tf32 = tf32
        try:
            return torch.mm(a, b)
        finally:
            torch.backends.cuda.matmul.allow_tf32 = False

    return Contest(
        ours=lambda: kernels.matmul(a, b, tf32=tf32),
        peers={"cuBLAS": peer},
        reference=lambda: a.double() @ b.double(),
        tolerance=2**-7 if tf32 else 2**-14,
        work=2e-12 * m * n * k,
        group="tf32" if tf32 else "f32",
    )


CASES = {
    f"{'tf32' if tf32 else 'f32'} {layout} {m}x{n}x{k}": partial(contest, layout, m, n, k, tf32)
    for tf32 in (True, False)
    for layout in LAYOUTS
    for m, n, k in SHAPES
}
