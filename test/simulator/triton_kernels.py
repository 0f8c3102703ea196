"""Kernels for another compiler to turn into PTX. Each builder returns a launch that knows its right answer."""

import math

import ml_dtypes
import numpy as np
import triton
import triton.language as tl
from triton.language.extra import libdevice

from .triton_build import Blocks, build

DTYPES = {
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "f32": np.float32,
    "f64": np.float64,
    "e4m3": ml_dtypes.float8_e4m3fn,
    "e5m2": ml_dtypes.float8_e5m2,
    "i8": np.int8,
    "i32": np.int32,
    "i64": np.int64,
}


def normal(shape, dtype="f32", seed=0):
    return (np.random.default_rng(seed).standard_normal(shape) * (20 if dtype[0] == "i" else 1)).astype(DTYPES[dtype])


def small_integers(shape, dtype, seed=0):
    """Products and sums of these are exact in every format, so the answer can be compared bit for bit."""
    return np.random.default_rng(seed).integers(-3, 4, shape).astype(DTYPES[dtype])


def blank(shape, dtype="f32"):
    return np.full(shape, 77, DTYPES[dtype])


@triton.jit
def _accumulate(a, b, acc):
    return tl.dot(a, b, acc, out_dtype=acc.dtype)


@triton.jit
def _tma_matmul(
    a, b, c, M, N, K,
    BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr, TA: tl.constexpr, TB: tl.constexpr, ROLES: tl.constexpr,
):  # fmt: skip
    across = tl.cdiv(N, BN)
    for tile in tl.range(tl.program_id(0), tl.cdiv(M, BM) * across, tl.num_programs(0)):
        m, n = tile // across * BM, tile % across * BN
        acc = tl.zeros((BM, BN), c.dtype)
        for k in tl.range(0, K, BK, warp_specialize=ROLES):
            left = a.load([k, m]).T if TA else a.load([m, k])
            right = b.load([n, k]).T if TB else b.load([k, n])
            acc = _accumulate(left, right, acc)
        c.store([m, n], acc)


def _operands(size, dtype, out):
    m, n, k = size
    a, b = small_integers((m, k), dtype), small_integers((k, n), dtype, seed=1)
    return a, b, blank((m, n), out or {"i8": "i32", "f64": "f64"}.get(dtype, "f32")), a.astype("f8") @ b.astype("f8")


def tma_matmul(arch, dtype="f16", tile=(128, 64, 64), size=(144, 80, 208), ta=False, tb=True, out=None, **options):
    (a, b, c, want), (bm, bn, bk) = _operands(size, dtype, out), tile
    left = Blocks(a.T.copy(), (bk, bm)) if ta else Blocks(a, (bm, bk))
    right = Blocks(b.T.copy(), (bn, bk)) if tb else Blocks(b, (bk, bn))
    constants = {"BM": bm, "BN": bn, "BK": bk, "TA": ta, "TB": tb, "ROLES": False} | options
    return build(_tma_matmul, arch, (2,), left, right, Blocks(c, (bm, bn)), *size, **constants).expect(c, want)


@triton.jit
def _pointer_matmul(a, b, c, M, N, K, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr, TB: tl.constexpr):
    m = (tl.program_id(0) * BM + tl.arange(0, BM))[:, None]
    n = (tl.program_id(1) * BN + tl.arange(0, BN))[None, :]
    acc = tl.zeros((BM, BN), c.dtype.element_ty)
    for start in range(tl.program_id(2) * BK, K, BK * tl.num_programs(2)):
        k = start + tl.arange(0, BK)
        left = tl.load(a + m * K + k[None, :], (m < M) & (k[None, :] < K), 0.0)
        right = tl.load(b + (n * K + k[:, None] if TB else k[:, None] * N + n), (n < N) & (k[:, None] < K), 0.0)
        acc = _accumulate(left, right, acc)
    if tl.num_programs(2) == 1:
        tl.store(c + m * N + n, acc, (m < M) & (n < N))
    else:
        tl.atomic_add(c + m * N + n, acc, (m < M) & (n < N), sem="relaxed")


def pointer_matmul(arch, dtype="f16", tile=(64, 64, 32), size=(80, 96, 144), tb=False, out=None, splits=1, **options):
    (a, b, c, want), (bm, bn, bk) = _operands(size, dtype, out), tile
    grid = (-(-size[0] // bm), -(-size[1] // bn), splits)
    launch = build(
        _pointer_matmul, arch, grid, a, b.T.copy() if tb else b, c, *size, BM=bm, BN=bn, BK=bk, TB=tb, **options
    )
    return launch.expect(c, want + (c if splits > 1 else 0))


@triton.jit
def _matmul_with_own_maps(a, b, c, M, N, K, B: tl.constexpr):
    left = tl.make_tensor_descriptor(a, [M, K], [K, 1], [B, B])
    right = tl.make_tensor_descriptor(b, [K, N], [N, 1], [B, B])
    out = tl.make_tensor_descriptor(c, [M, N], [N, 1], [B, B])
    m, n = tl.program_id(0) * B, tl.program_id(1) * B
    acc = tl.zeros((B, B), tl.float32)
    for k in range(0, K, B):
        acc = tl.dot(left.load([m, k]), right.load([k, n]), acc)
    out.store([m, n], acc)


def device_maps(arch):
    a, b, c, want = _operands((80, 72, 136), "bf16", None)
    return build(_matmul_with_own_maps, arch, (2, 2), a, b, c, 80, 72, 136, B=64).expect(c, want)


@triton.jit
def _attention(q, k, v, out, L, BM: tl.constexpr, BN: tl.constexpr, D: tl.constexpr, ROLES: tl.constexpr):
    m = tl.program_id(0) * BM
    queries, acc = q.load([m, 0]), tl.zeros((BM, D), tl.float32)
    top, total = tl.full((BM,), -1e30, tl.float32), tl.zeros((BM,), tl.float32)
    for n in tl.range(0, L, BN, warp_specialize=ROLES):
        scores = tl.dot(queries, k.load([n, 0]).T) * 0.125
        scores = tl.where((m + tl.arange(0, BM))[:, None] >= (n + tl.arange(0, BN))[None, :], scores, -1e30)
        new_top = tl.maximum(top, tl.max(scores, 1))
        weights, decay = tl.exp(scores - new_top[:, None]), tl.exp(top - new_top)
        total, top = total * decay + tl.sum(weights, 1), new_top
        acc = tl.dot(weights.to(v.dtype), v.load([n, 0]), acc * decay[:, None])
    out.store([m, 0], acc / total[:, None])


def _softmax(x):
    weights = np.exp(x - x.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


def attention(arch, dtype="f16", bm=128, bn=64, d=64, length=256, **options):
    (q, k, v), out = normal((3, length, d), dtype), blank((length, d))
    scores = np.where(np.tri(length), q.astype("f8") @ k.astype("f8").T / 8, -np.inf)
    args = Blocks(q, (bm, d)), Blocks(k, (bn, d)), Blocks(v, (bn, d)), Blocks(out, (bm, d)), length
    launch = build(_attention, arch, (length // bm,), *args, **{"BM": bm, "BN": bn, "D": d, "ROLES": False} | options)
    return launch.expect(out, _softmax(scores) @ v.astype("f8"), 2 * float(ml_dtypes.finfo(q.dtype).eps))


@triton.jit
def _scaled_matmul(a, a_scale, b, b_scale, c, K: tl.constexpr, A: tl.constexpr, B: tl.constexpr, N: tl.constexpr):
    m, n, s = tl.arange(0, 128)[:, None], tl.arange(0, N), tl.arange(0, 4)[None, :]
    PA: tl.constexpr = 2 if A == "e2m1" else 1
    PB: tl.constexpr = 2 if B == "e2m1" else 1
    acc = tl.zeros((128, N), tl.float32)
    for k in range(0, K, 128):
        left = tl.load(a + (m * K + k) // PA + tl.arange(0, 128 // PA)[None, :])
        right = tl.load(b + (n[None, :] * K + k) // PB + tl.arange(0, 128 // PB)[:, None])
        left_scale, right_scale = (
            tl.load(a_scale + (m * K + k) // 32 + s),
            tl.load(b_scale + (n[:, None] * K + k) // 32 + s),
        )
        acc = tl.dot_scaled(left, left_scale, A, right, right_scale, B, acc)
    tl.store(c + m * N + n[None, :], acc)


def scaled_matmul(arch, a="e4m3", b="e4m3", n=128, k=256, **options):
    def operand(rows, format, seed):
        values = small_integers((rows, k), "f32", seed)
        scales = np.random.default_rng(seed).integers(125, 130, (rows, k // 32)).astype(np.uint8)
        if format == "e2m1":
            codes = values.astype(ml_dtypes.float4_e2m1fn).view(np.uint8)
            data = codes[:, ::2] | codes[:, 1::2] << 4
        else:
            data = values.astype(DTYPES[format])
        return data, scales, values * np.repeat(2.0 ** (scales - 127.0), 32, 1)

    (*left, x), (*right, y), c = operand(128, a, 0), operand(n, b, 1), blank((128, n))
    return build(_scaled_matmul, arch, (1,), *left, *right, c, K=k, A=a, B=b, N=n, **options).expect(c, x @ y.T)


@triton.jit
def _normalise(x, soft, normed, n, ROWS: tl.constexpr, BLOCK: tl.constexpr):
    column = tl.arange(0, BLOCK)[None, :]
    at = (tl.program_id(0) * ROWS + tl.arange(0, ROWS))[:, None] * n + column
    row = tl.load(x + at, column < n, 0.0).to(tl.float32)
    weights = tl.where(column < n, tl.exp(row - tl.max(row, 1, keep_dims=True)), 0.0)
    tl.store(soft + at, weights / tl.sum(weights, 1, keep_dims=True), column < n)
    tl.store(normed + at, row * tl.rsqrt(tl.sum(row * row, 1, keep_dims=True) / n), column < n)


def normalise(arch, dtype="bf16", n=781, rows=2, **options):
    x, soft, normed = normal((2 * rows, n), dtype), blank((2 * rows, n)), blank((2 * rows, n))
    launch = build(_normalise, arch, (2,), x, soft, normed, n, ROWS=rows, BLOCK=triton.next_power_of_2(n), **options)
    x = x.astype("f8")
    return launch.expect(soft, _softmax(x), 1e-6).expect(normed, x / np.sqrt((x * x).mean(1, keepdims=True)), 1e-6)


@triton.jit
def _rearrange(x, transposed, sums, ordered, best, R: tl.constexpr, C: tl.constexpr):
    r, c = tl.arange(0, R), tl.arange(0, C)
    at = r[:, None] * C + c[None, :]
    tile = tl.load(x + at)
    tl.store(transposed + c[:, None] * R + r[None, :], tile.T)
    tl.store(sums + at, tl.cumsum(tile.to(tl.float32), 0))
    tl.store(ordered + at, tl.sort(tile.to(tl.float32), 1))
    tl.store(best + r, tl.argmax(tile.to(tl.float32), 1))


def rearrange(arch, dtype="f16", shape=(32, 16), **options):
    x = small_integers(shape, dtype)
    outs = blank(shape[::-1], dtype), blank(shape), blank(shape), blank(shape[0], "i32")
    launch, exact = build(_rearrange, arch, (1,), x, *outs, R=shape[0], C=shape[1], **options), x.astype("f8")
    for out, want in zip(outs, (exact.T, exact.cumsum(0), np.sort(exact, 1), exact.argmax(1)), strict=True):
        launch.expect(out, want)
    return launch


@triton.jit
def _library(x, out, N: tl.constexpr):
    i = tl.arange(0, N)
    v = tl.load(x + i)
    size = tl.abs(v) + 0.5
    results = (
        libdevice.tanh(v), libdevice.erf(v), libdevice.exp(v), libdevice.log(size), libdevice.sin(v * 1048576.0),
        libdevice.cos(v), libdevice.pow(size, v), libdevice.atan2(v, size), libdevice.fmod(v * 8, size),
        libdevice.log1p(size), libdevice.cbrt(v), libdevice.sqrt(size), tl.floor(v), libdevice.lgamma(size),
    )  # fmt: skip
    for row in tl.static_range(len(results)):
        tl.store(out + row * N + i, results[row])


def library(arch, dtype="f32"):
    x, out = normal(64, dtype), blank((14, 64), dtype)
    v, size = x.astype("f8"), (np.abs(x) + 0.5).astype("f8")
    wants = (
        np.tanh(v), np.vectorize(math.erf)(v), np.exp(v), np.log(size), np.sin(v * 2**20),
        np.cos(v), size**v, np.arctan2(v, size), np.fmod(v * 8, size),
        np.log1p(size), np.cbrt(v), np.sqrt(size), np.floor(v), np.vectorize(math.lgamma)(size),
    )  # fmt: skip
    launch = build(_library, arch, (1,), x, out, N=64, warps=2)
    for row, want in zip(out, wants, strict=True):
        launch.expect(row, want, 8 * np.finfo(x.dtype).eps)
    return launch


@triton.jit
def _atomics(keys, counts, largest, halves, histogram, N: tl.constexpr):
    i = tl.arange(0, N)
    key = tl.load(keys + tl.program_id(0) * N + i)
    tl.atomic_add(counts + key, 1)
    tl.atomic_max(largest + key, (i - 100).to(tl.float32))
    tl.atomic_add(halves + i, key.to(halves.dtype.element_ty))
    tl.atomic_add(histogram + tl.arange(0, 32), tl.histogram(key, 32))


def atomics(arch, dtype="f16"):
    keys = np.random.default_rng(0).integers(0, 32, (5, 256)).astype(np.int32)
    counts, histogram, halves = np.zeros(32, np.int32), np.zeros(32, np.int32), np.zeros(256, DTYPES[dtype])
    largest, want = np.full(32, -1e9, np.float32), np.full(32, -1e9)
    np.maximum.at(want, keys, np.broadcast_to(np.arange(256) - 100, keys.shape))
    launch = build(_atomics, arch, (5,), keys, counts, largest, halves, histogram, N=256).expect(largest, want)
    return (
        launch.expect(counts, tally := np.bincount(keys.ravel())).expect(histogram, tally).expect(halves, keys.sum(0))
    )


@triton.jit
def _sum_under_lock(x, total, lock, N: tl.constexpr):
    i = tl.arange(0, N)
    mine = tl.load(x + tl.program_id(0) * N + i)
    while tl.atomic_cas(lock, 0, 1) == 1:
        pass
    tl.store(total + i, tl.load(total + i) + mine)
    tl.debug_barrier()
    tl.atomic_xchg(lock, 0)


def lock(arch):
    x, total = small_integers((12, 256), "f32"), np.zeros(256, np.float32)
    return build(_sum_under_lock, arch, (12,), x, total, np.zeros(1, np.int32), N=256).expect(total, x.sum(0))


@triton.jit
def _reduce_boxes(x, total):
    total.atomic_add([0, 0, 0], x.load([2 * tl.program_id(0), -1, 0]))


def tma_reduce(arch, dtype="f32"):
    x, total = small_integers((6, 7, 24), dtype), np.zeros((2, 8, 24), DTYPES[dtype])
    want = np.pad(x.astype("f8").reshape(3, 2, 7, 24).sum(0), ((0, 0), (1, 0), (0, 0)))
    return build(_reduce_boxes, arch, (3,), Blocks(x, (2, 8, 32)), Blocks(total, (2, 8, 32))).expect(total, want)


@triton.jit
def _move_rows(x, out, rows):
    i = tl.arange(0, 32)
    out.scatter(x.gather(tl.load(rows + i), 0), 31 - i, 0)


def gather_rows(arch):
    x, out = normal((50, 64), "f16"), blank((32, 64), "f16")
    rows = np.random.default_rng(0).integers(0, 50, 32).astype(np.int32)
    return build(_move_rows, arch, (1,), Blocks(x, (1, 64)), Blocks(out, (1, 64)), rows).expect(out, x[rows][::-1])


@triton.jit(noinline=True)
def _collatz(n):
    steps = 0
    while n != 1:
        n = tl.where(n % 2 == 0, n // 2, 3 * n + 1)
        steps += 1
    return steps


@triton.jit
def _call(out):
    tl.store(out + tl.program_id(0), _collatz(tl.program_id(0).to(tl.int64) + 25))


def function_call(arch):
    out = blank(3, "i32")
    return build(_call, arch, (3,), out).expect(out, [23, 10, 111])
