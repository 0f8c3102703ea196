"""Code for `sm_80` on a newer card, beside Triton's `mma.sync` GEMM at its best settings, and PyTorch's flash back end.

It has cases only under `TILEWRIGHT_TARGET=sm_80 DISABLE_MMA_V3=1`, of which the second keeps Triton from wgmma.
"""

import os
from dataclasses import replace
from functools import partial
from typing import Any

import torch
import triton
import triton.language as tl

from bench.method import Contest, randn
from bench.suites import attention, gemm

# The tile's rows, columns and depth, the warps and the stages.
TRITON_SETTINGS = [(128, 256, 64, 8, 3), (128, 128, 64, 4, 3), (128, 128, 32, 4, 4), (128, 128, 64, 8, 3)]


@triton.jit
def square_gemm(x, w, out, size, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr, BAND: tl.constexpr = 8):
    """Through pointers, as there is no TMA. The size is a multiple of a band of tiles."""
    band, within = tl.program_id(0) // (BAND * (size // BN)), tl.program_id(0) % (BAND * (size // BN))
    rows, columns = (band * BAND + within % BAND) * BM + tl.arange(0, BM), within // BAND * BN + tl.arange(0, BN)
    left, right = x + rows[:, None] * size + tl.arange(0, BK), w + columns * size + tl.arange(0, BK)[:, None]
    acc = tl.zeros((BM, BN), tl.float32)
    for k in range(0, size, BK):
        acc = tl.dot(tl.load(left + k), tl.load(right + k), acc)
    tl.store(out + rows[:, None] * size + columns, acc.to(tl.bfloat16))


def product(size: int) -> Contest:
    a, w = randn(size, size), randn(size, size)

    def theirs(BM: int, BN: int, BK: int, warps: int, stages: int) -> Any:
        out, launch = torch.empty_like(a), square_gemm[(size * size // (BM * BN),)]
        launch(a, w, out, size, BM, BN, BK, num_warps=warps, num_stages=stages)
        return out

    peers = {f"Triton {'/'.join(map(str, each))}": partial(theirs, *each) for each in TRITON_SETTINGS}
    return replace(gemm.product(a, w.T), peers=peers, group="matmul")


def attending(shape: attention.Shape, causal: bool) -> Contest:
    contest = attention.contest(shape, causal)
    return replace(contest, peers={"PyTorch flash": contest.peers["PyTorch flash"]}, group="attention")


CASES: dict[str, Any] = {}
if os.getenv("TILEWRIGHT_TARGET") == "sm_80" and os.getenv("DISABLE_MMA_V3") == "1":
    CASES |= {f"matmul {size}x{size}x{size}": partial(product, size) for size in (2048, 4096, 8192)}
    CASES |= {
        f"attention {shape}{' causal' * causal}": partial(attending, shape, causal)
        for shape in attention.SHAPES[:4]
        for causal in (False, True)
    }
