"""`kernels.quantized_matmul` with bf16 activations, beside cuBLAS on the same weights in bf16. Shapes are M x N x K."""

from functools import partial

import torch

from bench.method import Contest, randn
from tilewright import kernels

SHAPES = [
    *[("q4_0", m, 14336, 4096) for m in (1, 16, 64, 2048)],
    ("q4_0", 1, 4096, 4096),
    ("q4_0", 16, 4096, 14336),
    *[(format, 16, 14336, 4096) for format in ("q8_0", "int8", "fp8")],
]


def contest(format: str, m: int, n: int, k: int) -> Contest:
    x, q = randn(m, k), kernels.quantize(randn(n, k), format)
    weights = kernels.dequantize(q, torch.bfloat16)
    return Contest(
        ours=lambda: kernels.quantized_matmul(x, q),
        peers={"bf16 cuBLAS": lambda: torch.mm(x, weights.T)},
        reference=lambda: x.double() @ weights.double().T,
        work=2e-12 * m * n * k,
    )


CASES = {f"{format} {m}x{n}x{k}": partial(contest, format, m, n, k) for format, m, n, k in SHAPES}
