"""For `tilewright selftest`: small launches that between them take each way through the tensor cores and their memory.

Inputs are small integers, so that most results are exact in any order of summation.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import tilewright as tw
from tilewright import kernels


class Outcome(NamedTuple):
    """What a launch gave, what NumPy gives, and by how much they may differ."""

    found: Any
    expected: Any
    tolerance: float = 0


def _integers(seed: int, shape: tuple[int, ...], dtype: tw.DType) -> Any:
    return np.random.default_rng(seed).integers(-3, 4, shape).astype(dtype.numpy)


@tw.jit
def product_kernel(a: Any, b: Any, out: Any, tile: tw.constexpr, is_computed: tw.constexpr) -> None:
    rows, columns, depth = tile
    for m, n in tw.tiles(out.shape, (rows, columns)):
        acc = tw.zeros((rows, columns), out.dtype)
        for k in range(0, a.shape[1], depth):
            left = a.load((m, k), (rows, depth))
            acc = tw.dot(-left if is_computed else left, b.load((k, n), (depth, columns)), acc, tf32=True)
        out.store((m, n), acc)


def _product(
    dtype: tw.DType = tw.bfloat16,
    tile: tuple[int, int] = (128, 128),
    is_transposed: bool = False,
    is_computed: bool = False,
    **options: Any,
) -> Outcome:
    a, b = _integers(0, (656, 336), dtype), _integers(1, (272, 336), dtype).T
    a, b = (np.asfortranarray(a), np.ascontiguousarray(b)) if is_transposed else (a, b)
    out = np.zeros((656, 272), np.float32 if dtype.is_float else np.int32)
    # With few programs, each takes several tiles, and so uses every ring more than once.
    kernel = product_kernel.options(**options)
    (kernel if options.get("dynamic") else kernel[2])(a, b, out, (*tile, 128 // dtype.itemsize), is_computed)
    return Outcome(out, (-1 if is_computed else 1) * a.astype(np.float32) @ b.astype(np.float32))


@tw.jit
def reversing_kernel(x: Any, out: Any, rows: tw.constexpr) -> None:
    buffer = tw.tmem((rows, 128), x.dtype)
    for n in range(0, 128, 32):
        buffer.store((0, 96 - n), x.load((0, n), (rows, 32)))
    out.store((0, 0), buffer.load((0, 0), (rows, 128)))


def _buffer(rows: int, dtype: tw.DType) -> Outcome:
    x, out = _integers(0, (rows, 128), dtype), np.zeros((rows, 128), np.float32)
    reversing_kernel(x, out, rows)
    return Outcome(out, x.reshape(rows, 4, 32)[:, ::-1].reshape(rows, 128).astype(np.float32))


def _block_scaled(values: tw.DType, scales: tw.DType, rows: int, is_interleaved: bool = True) -> Outcome:
    block, stored, real = 32 if scales == tw.float8_e8m0fnu else 16, [], []
    for seed, count in enumerate((rows, 512)):
        own, powers = _integers(seed, (count, 512), values), 2.0 ** _integers(seed + 2, (count, 512 // block), tw.int8)
        codes, factors = own.view(np.uint8), powers.astype(scales.numpy)
        atoms = factors.reshape(count // 128, 4, 32, -1, 4).transpose(0, 3, 2, 1, 4).ravel()
        stored.append(
            (codes[:, ::2] | codes[:, 1::2] << 4 if values.bits == 4 else own, atoms if is_interleaved else factors)
        )
        real.append(own.astype(np.float64) * powers.repeat(block, 1))
    (a, scale_a), (b, scale_b) = stored
    return Outcome(kernels.scaled_matmul(a, b.T, scale_a, scale_b.T, out_dtype=tw.float32), real[0] @ real[1].T)


@tw.jit
def chain_kernel(q: Any, k: Any, v: Any, out: Any) -> None:
    """Attention's two products and its rescaling, with exact arithmetic in place of the softmax."""
    for (m,) in tw.tiles(q.shape[:1], (128,)):
        queries, acc = q.load((m, 0), (128, 64)), tw.zeros((128, 64))
        for n in range(0, m + 128, 128):
            weights = tw.clip(tw.dot(queries, k.load((n, 0), (128, 64)).T), -2, 2).to(v.dtype)
            acc = tw.dot(weights, v.load((n, 0), (128, 64)), -acc)
        out.store((m, 0), acc)


def _chain(**options: Any) -> Outcome:
    (q, k, v), out = (_integers(seed, (640, 64), tw.float16) for seed in range(3)), np.zeros((640, 64), np.float32)
    chain_kernel.options(**options)[2](q, k, v, out)
    steps_later = np.arange(640)[:, None] // 128 - np.arange(640) // 128
    signs = np.where(steps_later < 0, 0, (-1.0) ** steps_later)
    return Outcome(out, np.clip(q.astype(np.float32) @ k.T, -2, 2) * signs @ v)


def _attention() -> Outcome:
    q, k, v = (_integers(seed, (1, 1, 300, 128), tw.float16) / 2 for seed in range(3))
    weights = np.tril(np.exp(q.astype(np.float64) @ k.swapaxes(2, 3) / np.sqrt(128)))
    expected = weights / weights.sum(3, keepdims=True) @ v
    return Outcome(kernels.attention(q, k, v, causal=True), expected, tolerance=2**-8)


_FP4, _FP8, _POWERS = tw.float4_e2m1fn, tw.float8_e4m3fn, tw.float8_e8m0fnu
PATHS: dict[str, Callable[[], Outcome]] = {
    **{str(each): partial(_product, each) for each in (tw.float16, tw.bfloat16, tw.float32, _FP8, tw.int8)},
    "64-rows": partial(_product, tile=(64, 64)),
    "256-columns": partial(_product, tile=(128, 256)),
    "transposed": partial(_product, is_transposed=True),
    "pair": partial(_product, cluster=2),
    "computed-operand": partial(_product, is_computed=True),
    "computed-operand-in-pair": partial(_product, is_computed=True, cluster=2),
    "shared-columns": partial(_product, tile=(128, 256), is_computed=True),
    "dynamic": partial(_product, dynamic=True),
    "stream-k": partial(_product, tile=(128, 96), stream_k=True),
    "stream-k-in-cluster": partial(_product, tile=(64, 64), stream_k=True, cluster=3),
    "prefetch": partial(_product, dependent=True, prefetch=True),
    "buffer": partial(_buffer, 128, tw.float32),
    "half-buffer": partial(_buffer, 64, tw.float16),
    "mxfp8": partial(_block_scaled, _FP8, _POWERS, 128),
    "mxfp4": partial(_block_scaled, _FP4, _POWERS, 128),
    "nvfp4": partial(_block_scaled, _FP4, _FP8, 128),
    "nvfp4-in-pair": partial(_block_scaled, _FP4, _FP8, 384),
    "plain-scales-in-pair": partial(_block_scaled, _FP4, _POWERS, 384, is_interleaved=False),
    "chain": partial(_chain, pingpong=False),
    "two-tiles": _chain,
    "attention": _attention,
}
