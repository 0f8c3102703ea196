"""`kernels.copy` from a transposed view. The ceiling is a plain copy of the same bytes."""

from functools import partial
from typing import Any

import torch

from bench.method import Contest, randn
from tilewright import kernels

SHAPES = [
    (16384, 4096, torch.bfloat16),
    (4096, 14336, torch.float32),
    (16384, 8192, torch.float8_e4m3fn),
    (5001, 7003, torch.bfloat16),
]


def contest(rows: int, columns: int, dtype: Any) -> Contest:
    src = randn(rows, columns, dtype=dtype).T
    dense = src.contiguous()
    dst = torch.empty_like(dense)
    return Contest(
        ours=lambda: kernels.copy(dst, src),
        peers={"PyTorch": lambda: dst.copy_(src), "plain copy": lambda: dst.copy_(dense)},
        reference=lambda: dense,
        tolerance=0,
        work=2e-9 * dense.nbytes,
        unit="GB/s",
    )


CASES = {f"{m}x{n} {str(dtype).removeprefix('torch.')}": partial(contest, m, n, dtype) for m, n, dtype in SHAPES}
