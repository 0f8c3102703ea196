"""The kernels of `kernels.py` in Triton, with masked loads of contiguous tensors. Sizes follow the other arguments."""

import triton
import triton.language as tl


@triton.jit
def load(base, rows, columns, stride, height):
    return tl.load(base + rows[:, None] * stride + columns[None, :], (rows < height)[:, None], 0.0)


@triton.jit
def store(base, rows, columns, stride, height, tile):
    tl.store(base + rows[:, None] * stride + columns[None, :], tile, (rows < height)[:, None])


@triton.jit
def banded(M, N, BM: tl.constexpr, BN: tl.constexpr):
    """A program's rows and columns. Programs go down bands of 8 rows of tiles, which keeps both operands in L2."""
    per_band = 8 * tl.cdiv(N, BN)
    top, place = tl.program_id(0) // per_band * 8, tl.program_id(0) % per_band
    height = tl.minimum(8, tl.cdiv(M, BM) - top)
    return (top + place % height) * BM + tl.arange(0, BM), place // height * BN + tl.arange(0, BN)


@triton.jit
def retention(q, k, v, rates, out, D: tl.constexpr, S, BM: tl.constexpr = 128, BN: tl.constexpr = 64):
    m, h = tl.program_id(0) * BM, tl.program_id(1)
    rows, d, head, rate = m + tl.arange(0, BM), tl.arange(0, D), h * S * D, tl.load(rates + h)
    queries, acc = load(q + head, rows, d, D, S), tl.zeros((BM, D), tl.float32)
    for n in range(0, m + BM, BN):
        keys = n + tl.arange(0, BN)
        gap = rows[:, None] - keys[None, :]
        weights = tl.dot(queries, load(k + head, keys, d, D, S).T) * tl.exp2(rate * gap)
        acc = tl.dot(tl.where(gap >= 0, weights, 0.0).to(queries.dtype), load(v + head, keys, d, D, S), acc)
    store(out + head, rows, d, D, S, acc)


@triton.jit
def query_gradient(q, k, v, grad, lse, delta, dq, D: tl.constexpr, S, BM: tl.constexpr = 128, BN: tl.constexpr = 64):
    rows, h = tl.program_id(0) * BM + tl.arange(0, BM), tl.program_id(1)
    d, head = tl.arange(0, D), h * S * D
    queries, given = load(q + head, rows, d, D, S), load(grad + head, rows, d, D, S)
    norm, shift = tl.load(lse + h * S + rows, rows < S)[:, None], tl.load(delta + h * S + rows, rows < S)[:, None]
    acc = tl.zeros((BM, D), tl.float32)
    for n in range(0, S, BN):
        columns = n + tl.arange(0, BN)
        keys, values = load(k + head, columns, d, D, S), load(v + head, columns, d, D, S)
        change = tl.exp2(tl.dot(queries, keys.T) - norm) * (tl.dot(given, values.T) - shift)
        acc = tl.dot(change.to(keys.dtype), keys, acc)
    store(dq + head, rows, d, D, S, acc)


@triton.jit
def two_layers(x, up, down, out, D: tl.constexpr, M, H, BM: tl.constexpr = 128, BH: tl.constexpr = 64):
    at, d = tl.program_id(0) * BM + tl.arange(0, BM), tl.arange(0, D)
    rows, acc = load(x, at, d, D, M), tl.zeros((BM, D), tl.float32)
    for h in range(0, H, BH):
        units = h + tl.arange(0, BH)
        hidden = tl.dot(rows, load(up, units, d, D, H).T)
        acc = tl.dot((tl.maximum(hidden, 0) * hidden).to(rows.dtype), load(down, units, d, D, H), acc)
    store(out, at, d, D, M, acc)


@triton.jit
def nearest(x, centres, lengths, best, D: tl.constexpr, M, N, BM: tl.constexpr = 128, BN: tl.constexpr = 128):
    rows, d = tl.program_id(0) * BM + tl.arange(0, BM), tl.arange(0, D)
    points, least = load(x, rows, d, D, M), tl.full((BM,), float("inf"), tl.float32)
    for n in range(0, N, BN):
        at = n + tl.arange(0, BN)
        distances = tl.load(lengths + at, at < N, 0.0)[None, :] - 2 * tl.dot(points, load(centres, at, d, D, N).T)
        least = tl.minimum(least, tl.min(tl.where((at < N)[None, :], distances, float("inf")), 1))
    tl.store(best + rows, least, rows < M)


@triton.jit
def lora(
    x, w, a, b, out, R: tl.constexpr, M, N, K, BM: tl.constexpr = 128, BN: tl.constexpr = 128, BK: tl.constexpr = 64
):
    down, across = banded(M, N, BM, BN)
    acc, low, r = tl.zeros((BM, BN), tl.float32), tl.zeros((BM, R), tl.float32), tl.arange(0, R)
    for k in range(0, K, BK):
        depth = k + tl.arange(0, BK)
        rows = load(x, down, depth, K, M)
        acc += tl.dot(rows, load(w, across, depth, K, N).T)
        low += tl.dot(rows, load(a, r, depth, K, R).T)
    store(out, down, across, N, M, tl.dot(low.to(x.dtype.element_ty), load(b, across, r, R, N).T, acc))


@triton.jit
def paged_prefill(
    q,
    k,
    v,
    table,
    out,
    D: tl.constexpr,
    S,
    PAGES,
    BM: tl.constexpr = 128,
    BN: tl.constexpr = 64,
    PAGE: tl.constexpr = 16,
):
    rows, h = tl.program_id(0) * BM + tl.arange(0, BM), tl.program_id(1)
    d, slots = tl.arange(0, D), tl.arange(0, BN)
    queries, acc = load(q + h * S * D, rows, d, D, S), tl.zeros((BM, D), tl.float32)
    top, total = tl.full((BM,), float("-inf"), tl.float32), tl.zeros((BM,), tl.float32)
    for n in range(0, PAGES, BN // PAGE):
        at = (tl.load(table + h * PAGES + n + slots // PAGE) * PAGE + slots % PAGE)[:, None] * D + d[None, :]
        scores = tl.dot(queries, tl.load(k + at).T)
        new = tl.maximum(top, tl.max(scores, 1))
        weights, decay = tl.exp2(scores - new[:, None]), tl.exp2(top - new)
        top, total = new, total * decay + tl.sum(weights, 1)
        acc = tl.dot(weights.to(queries.dtype), tl.load(v + at), acc * decay[:, None])
    store(out + h * S * D, rows, d, D, S, acc / total[:, None])


@triton.jit
def int8_weights(x, w, scales, out, BK: tl.constexpr, M, N, K, BM: tl.constexpr = 128, BN: tl.constexpr = 128):
    down, across = banded(M, N, BM, BN)
    acc = tl.zeros((BM, BN), tl.float32)
    for k in range(0, K, BK):
        depth = k + tl.arange(0, BK)
        rows = load(x, down, depth, K, M)
        acc += tl.dot(rows, load(w, across, depth, K, N).to(rows.dtype).T)
    store(out, down, across, N, M, acc * tl.load(scales + across, across < N)[None, :])


@triton.jit
def normed_linear(x, w, out, BK: tl.constexpr, M, N, K, BM: tl.constexpr = 128, BN: tl.constexpr = 128):
    down, across = banded(M, N, BM, BN)
    acc, squares = tl.zeros((BM, BN), tl.float32), tl.zeros((BM,), tl.float32)
    for k in range(0, K, BK):
        depth = k + tl.arange(0, BK)
        rows = load(x, down, depth, K, M)
        acc += tl.dot(rows, load(w, across, depth, K, N).T)
        squares += tl.sum(rows.to(tl.float32) * rows, 1)
    store(out, down, across, N, M, acc * tl.rsqrt(squares / K + 1e-6)[:, None])


@triton.jit
def key_gradient(q, k, v, grad, lse, delta, dk, D: tl.constexpr, S, BM: tl.constexpr = 64, BN: tl.constexpr = 128):
    columns, h = tl.program_id(0) * BN + tl.arange(0, BN), tl.program_id(1)
    d, head = tl.arange(0, D), h * S * D
    keys, values = load(k + head, columns, d, D, S), load(v + head, columns, d, D, S)
    acc = tl.zeros((BN, D), tl.float32)
    for m in range(0, S, BM):
        rows = m + tl.arange(0, BM)
        queries, given = load(q + head, rows, d, D, S), load(grad + head, rows, d, D, S)
        norm, shift = tl.load(lse + h * S + rows, rows < S, 0.0), tl.load(delta + h * S + rows, rows < S, 0.0)
        change = tl.exp2(tl.dot(queries, keys.T) - norm[:, None]) * (tl.dot(given, values.T) - shift[:, None])
        acc += tl.dot(change.to(keys.dtype).T, queries)
    store(dk + head, columns, d, D, S, acc)


@triton.jit
def sparse_attention(q, k, v, chosen, out, D: tl.constexpr, S, COUNT, B: tl.constexpr = 64):
    block, head, i, d = tl.program_id(0), tl.program_id(1) * S * D, tl.arange(0, B), tl.arange(0, D)
    queries, acc = load(q + head, block * B + i, d, D, S), tl.zeros((B, D), tl.float32)
    top, total = tl.full((B,), float("-inf"), tl.float32), tl.zeros((B,), tl.float32)
    for j in range(COUNT):
        keys = tl.load(chosen + block * COUNT + j) * B + i
        scores = tl.dot(queries, load(k + head, keys, d, D, S).T)
        new = tl.maximum(top, tl.max(scores, 1))
        weights, decay = tl.exp2(scores - new[:, None]), tl.exp2(top - new)
        top, total = new, total * decay + tl.sum(weights, 1)
        acc = tl.dot(weights.to(queries.dtype), load(v + head, keys, d, D, S), acc * decay[:, None])
    store(out + head, block * B + i, d, D, S, acc / total[:, None])


@triton.jit
def gated_linear(q, k, v, gates, out, D: tl.constexpr, S, C: tl.constexpr = 64):
    head, i, d = tl.program_id(0) * S * D, tl.arange(0, C), tl.arange(0, D)
    state = tl.zeros((D, D), tl.float32)
    for t in range(0, S, C):
        steps = load(gates + head, t + i, d, D, S)
        decays, last = tl.cumsum(steps, 0), tl.sum(steps, 0)
        keys, values = load(k + head, t + i, d, D, S), load(v + head, t + i, d, D, S)
        queries = (load(q + head, t + i, d, D, S) * tl.exp(decays)).to(keys.dtype)
        scores = tl.where(i[:, None] >= i[None, :], tl.dot(queries, (keys * tl.exp(-decays)).to(keys.dtype).T), 0.0)
        store(out + head, t + i, d, D, S, tl.dot(scores.to(keys.dtype), values, tl.dot(queries, state.to(keys.dtype))))
        state = tl.dot((keys * tl.exp(last[None, :] - decays)).to(keys.dtype).T, values, state * tl.exp(last)[:, None])


@triton.jit
def index_scores(q, k, weights, out, D: tl.constexpr, N, H: tl.constexpr = 64, BN: tl.constexpr = 128):
    t, h, d = tl.program_id(0), tl.arange(0, H), tl.arange(0, D)
    heads, factors = load(q + t * H * D, h, d, D, H), tl.load(weights + t * H + h)[:, None]
    for n in range(0, N, BN):
        at = n + tl.arange(0, BN)
        scores = tl.maximum(tl.dot(heads, load(k, at, d, D, N).T), 0)
        tl.store(out + t * N + at, tl.sum(scores * factors, 0), at < N)


@triton.jit
def gated_layer(x, gate, up, out, BK: tl.constexpr, M, N, K, BM: tl.constexpr = 128, BN: tl.constexpr = 128):
    down, across = banded(M, N, BM, BN)
    gates, ups = tl.zeros((BM, BN), tl.float32), tl.zeros((BM, BN), tl.float32)
    for k in range(0, K, BK):
        depth = k + tl.arange(0, BK)
        rows = load(x, down, depth, K, M)
        gates += tl.dot(rows, load(gate, across, depth, K, N).T)
        ups += tl.dot(rows, load(up, across, depth, K, N).T)
    store(out, down, across, N, M, gates * tl.sigmoid(gates) * ups)


@triton.jit
def expert_rows(
    x, w, tokens, experts, out, BK: tl.constexpr, T, M, N, K, BM: tl.constexpr = 128, BN: tl.constexpr = 128
):
    down, across = banded(M, N, BM, BN)
    chosen, weights = tl.load(tokens + down, down < M, 0), w + tl.load(experts + tl.min(down) // BM) * N * K
    acc = tl.zeros((BM, BN), tl.float32)
    for k in range(0, K, BK):
        depth = k + tl.arange(0, BK)
        acc += tl.dot(load(x, chosen, depth, K, T), load(weights, across, depth, K, N).T)
    store(out, down, across, N, M, acc)


@triton.jit
def scaled_blocks(x, w, x_scales, w_scales, out, B: tl.constexpr, M, N, K):
    down, across = banded(M, N, B, B)
    acc, own_scales = tl.zeros((B, B), tl.float32), w_scales + tl.min(across) // B * tl.cdiv(K, B)
    for k in range(0, K, B):
        depth = k + tl.arange(0, B)
        scales = tl.load(x_scales + k // B * M + down, down < M, 0.0) * tl.load(own_scales + k // B)
        acc += tl.dot(load(x, down, depth, K, M), load(w, across, depth, K, N).T) * scales[:, None]
    store(out, down, across, N, M, acc)


@triton.jit
def gaussian_sums(x, y, lengths, values, out, D: tl.constexpr, M, N, BM: tl.constexpr = 128, BN: tl.constexpr = 128):
    rows, d = tl.program_id(0) * BM + tl.arange(0, BM), tl.arange(0, D)
    points, acc = load(x, rows, d, D, M), tl.zeros((BM, D), tl.float32)
    own = tl.sum(points.to(tl.float32) * points, 1)[:, None]
    for n in range(0, N, BN):
        at = n + tl.arange(0, BN)
        distances = own + tl.load(lengths + at, at < N, 0.0)[None, :] - 2 * tl.dot(points, load(y, at, d, D, N).T)
        acc += tl.dot(tl.exp(-distances).to(points.dtype), load(values, at, d, D, N))
    store(out, rows, d, D, M, acc)


@triton.jit
def biased_attention(q, k, v, bias, out, D: tl.constexpr, S, BM: tl.constexpr = 128, BN: tl.constexpr = 64):
    rows, d, head = tl.program_id(0) * BM + tl.arange(0, BM), tl.arange(0, D), tl.program_id(1) * S * D
    queries = (load(q + head, rows, d, D, S) * D**-0.5).to(q.dtype.element_ty)
    top, total = tl.full((BM,), float("-inf"), tl.float32), tl.zeros((BM,), tl.float32)
    acc = tl.zeros((BM, D), tl.float32)
    for n in range(0, S, BN):
        at = n + tl.arange(0, BN)
        scores = tl.dot(queries, load(k + head, at, d, D, S).T) + load(bias, rows, at, S, S)
        scores = tl.where((at < S)[None, :], scores, float("-inf"))
        new = tl.maximum(top, tl.max(scores, 1))
        weights, decay = tl.exp(scores - new[:, None]), tl.exp(top - new)
        top, total = new, total * decay + tl.sum(weights, 1)
        acc = acc * decay[:, None] + tl.dot(weights.to(queries.dtype), load(v + head, at, d, D, S))
    store(out + head, rows, d, D, S, acc / total[:, None])


@triton.jit
def relu_weight_gradient(
    grad, hidden, x, out, BK: tl.constexpr, M, N, T, BM: tl.constexpr = 128, BN: tl.constexpr = 128
):
    down, across = banded(M, N, BM, BN)
    acc = tl.zeros((BM, BN), tl.float32)
    for t in range(0, T, BK):
        steps = t + tl.arange(0, BK)
        passed = tl.where(load(hidden, steps, down, M, T) > 0, load(grad, steps, down, M, T), 0)
        acc += tl.dot(passed.T, load(x, steps, across, N, T))
    store(out, down, across, N, M, acc)
