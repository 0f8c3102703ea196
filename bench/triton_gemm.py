"""A peer: a persistent GEMM in Triton, with TMA loads and stores."""

import functools
from typing import Any

import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

BM, BN, BK = 128, 256, 64
SETTINGS = {"BM": BM, "BN": BN, "BK": BK, "BAND": 8, "num_warps": 8, "num_stages": 3}


@triton.jit
def gemm(x, w, out, M, N, K, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr, BAND: tl.constexpr):
    rows, columns = tl.cdiv(M, BM), tl.cdiv(N, BN)
    for tile in tl.range(tl.program_id(0), rows * columns, tl.num_programs(0), flatten=True):
        # Tiles run down a band of rows before they move right, which keeps both operands in L2.
        top, within = tile // (BAND * columns) * BAND, tile % (BAND * columns)
        height = tl.minimum(rows - top, BAND)
        m, n = (top + within % height) * BM, within // height * BN
        acc = tl.zeros((BM, BN), tl.float32)
        for step in range(tl.cdiv(K, BK)):
            acc = tl.dot(x.load([m, step * BK]), w.load([n, step * BK]).T, acc)
        out.store([m, n], acc.to(out.dtype))


@functools.cache
def _sms() -> int:
    return int(torch.cuda.get_device_properties().multi_processor_count)


def _arguments(a: Any, b: Any, out: Any) -> tuple[Any, ...]:
    (m, k), n = a.shape, b.shape[1]
    weights = TensorDescriptor(b, [n, k], [b.stride(1), 1], [BN, BK])
    return TensorDescriptor.from_tensor(a, [BM, BK]), weights, TensorDescriptor.from_tensor(out, [BM, BN]), m, n, k


def matmul(a: Any, b: Any, out: Any = None) -> Any:
    """`a @ b`, where `b` is the transpose of a row-major matrix."""
    m, n = a.shape[0], b.shape[1]
    out = a.new_empty((m, n)) if out is None else out
    gemm[(min(_sms(), -(-m // BM) * -(-n // BN)),)](*_arguments(a, b, out), **SETTINGS)
    return out


def compile_afresh(a: Any, b: Any) -> None:
    """Compiles for these operands, forgetting what this process has compiled before."""
    gemm.device_caches.clear()
    gemm.warmup(*_arguments(a, b, a.new_empty((a.shape[0], b.shape[1]))), grid=(1,), **SETTINGS)
