"""`kernels.quantized_matmul` with bf16 activations, beside cuBLAS on the same weights in bf16. Shapes are M x N x K."""

from functools import partial

import torch

from bench.method import Contest, randn
from tilewright import kernels

SHAPES = [
    *[("q4_0", m, 14336, 4096) for m in (1, 16, 64, 2048)],
    ("q4_0", 1, 4096, 4096),
    ("q4_0", 16, 4096, 14336),
    ("q4_0", 8, 28672, 8192),
    *[(format, m, 14336, 4096) for format in ("q4_k", "mxfp4") for m in (1, 16)],
    *[(format, 16, 14336, 4096) for format in ("q8_0", "int8", "fp8")],
]


def random_weights(format: str, n: int, k: int) -> kernels.Quantized:
    if format != "q4_k":
        return kernels.quantize(randn(n, k), format)
    # This format can only be loaded. A block of 144 bytes begins with two f16 scales.
    blocks = torch.randint(256, (n * k // 256, 144), dtype=torch.uint8, device="cuda")
    blocks.view(torch.float16)[:, :2] = torch.tensor([0.01, 0.075], device="cuda")
    return kernels.Quantized.from_bytes(blocks, format, (n, k))


def contest(format: str, m: int, n: int, k: int) -> Contest:
    x, q = randn(m, k), random_weights(format, n, k)
    weights = kernels.dequantize(q, torch.bfloat16)
    return Contest(
        ours=lambda: kernels.quantized_matmul(x, q),
        peers={"bf16 cuBLAS": lambda: torch.mm(x, weights.T)},
        reference=lambda: x.double() @ weights.double().T,
        work=2e-12 * m * n * k,
    )


CASES = {f"{format} {m}x{n}x{k}": partial(contest, format, m, n, k) for format, m, n, k in SHAPES}
