"""Each has the loops and the tiles of its twin in `twins.py`."""

import tilewright as tw


@tw.jit
def retention(q, k, v, rates, out, D: tw.constexpr, BM: tw.constexpr = 128, BN: tw.constexpr = 64):
    """Causal attention whose weights decay with distance, and are not normalised."""
    for h, m in tw.tiles(q.shape[:2], (1, BM)):
        queries, acc = q[h].load((m, 0), (BM, D)), tw.zeros((BM, D), tw.float32)
        for n in range(0, m + BM, BN):
            gap = (m + tw.arange(BM))[:, None] - (n + tw.arange(BN))[None, :]
            weights = tw.dot(queries, k[h].load((n, 0), (BN, D)).T) * tw.exp2(rates[h] * gap)
            acc = tw.dot(tw.where(gap >= 0, weights, 0.0).to(v.dtype), v[h].load((n, 0), (BN, D)), acc)
        out[h].store((m, 0), acc)


@tw.jit
def query_gradient(q, k, v, grad, lse, delta, dq, D: tw.constexpr, BM: tw.constexpr = 128, BN: tw.constexpr = 64):
    """The half of attention's backward pass that walks the keys."""
    for h, m in tw.tiles(q.shape[:2], (1, BM)):
        queries, given = q[h].load((m, 0), (BM, D)), grad[h].load((m, 0), (BM, D))
        norm, shift = lse[h].load(m, BM)[:, None], delta[h].load(m, BM)[:, None]
        acc = tw.zeros((BM, D), tw.float32)
        for n in range(0, k.shape[1], BN):
            keys, values = k[h].load((n, 0), (BN, D)), v[h].load((n, 0), (BN, D))
            change = tw.exp2(tw.dot(queries, keys.T) - norm) * (tw.dot(given, values.T) - shift)
            acc = tw.dot(change.to(k.dtype), keys, acc)
        dq[h].store((m, 0), acc)


@tw.jit
def two_layers(x, up, down, out, D: tw.constexpr, BM: tw.constexpr = 128, BH: tw.constexpr = 64):
    """A narrow MLP whose hidden layer never reaches memory."""
    for (m,) in tw.tiles(x.shape[:1], (BM,)):
        rows, acc = x.load((m, 0), (BM, D)), tw.zeros((BM, D), tw.float32)
        for h in range(0, up.shape[0], BH):
            hidden = tw.dot(rows, up.load((h, 0), (BH, D)).T)
            acc = tw.dot((tw.relu(hidden) * hidden).to(x.dtype), down.load((h, 0), (BH, D)), acc)
        out.store((m, 0), acc)


@tw.jit
def nearest(x, centres, lengths, best, D: tw.constexpr, BM: tw.constexpr = 128, BN: tw.constexpr = 128):
    """Each point's squared distance to its nearest centre, less its own squared length."""
    for (m,) in tw.tiles(x.shape[:1], (BM,)):
        points, least = x.load((m, 0), (BM, D)), tw.full(BM, float("inf"), tw.float32)
        for n in range(0, centres.shape[0], BN):
            distances = lengths.load(n, BN)[None, :] - 2 * tw.dot(points, centres.load((n, 0), (BN, D)).T)
            is_real = (n + tw.arange(BN) < centres.shape[0])[None, :]
            least = tw.minimum(least, tw.min(tw.where(is_real, distances, float("inf")), 1))
        best.store(m, least)


@tw.jit
def lora(x, w, a, b, out, R: tw.constexpr, BM: tw.constexpr = 128, BN: tw.constexpr = 128, BK: tw.constexpr = 64):
    """A linear layer with a low-rank update, which is applied in the epilogue."""
    for m, n in tw.tiles(out.shape, (BM, BN)):
        acc, low = tw.zeros((BM, BN), tw.float32), tw.zeros((BM, R), tw.float32)
        for k in range(0, x.shape[1], BK):
            rows = x.load((m, k), (BM, BK))
            acc += rows @ w.load((n, k), (BN, BK)).T
            low += rows @ a.load((0, k), (R, BK)).T
        out.store((m, n), tw.dot(low.to(x.dtype), b.load((n, 0), (BN, R)).T, acc))


@tw.jit
def paged_prefill(
    q, k, v, table, out, D: tw.constexpr, BM: tw.constexpr = 128, BN: tw.constexpr = 64, PAGE: tw.constexpr = 16
):
    """Attention on a cache of small pages, which are joined into tiles."""
    for h, m in tw.tiles(q.shape[:2], (1, BM)):
        queries, acc = q[h].load((m, 0), (BM, D)), tw.zeros((BM, D), tw.float32)
        top, total = tw.full(BM, float("-inf"), tw.float32), tw.zeros(BM, tw.float32)
        for n in range(0, table.shape[1], BN // PAGE):
            pages = [table[h, n + i] for i in tw.static_range(BN // PAGE)]
            scores = tw.dot(queries, tw.concatenate([k[page].load((0, 0), (PAGE, D)) for page in pages]).T)
            new = tw.maximum(top, tw.max(scores, 1))
            weights, decay = tw.exp2(scores - new[:, None]), tw.exp2(top - new)
            top, total = new, total * decay + tw.sum(weights, 1)
            values = tw.concatenate([v[page].load((0, 0), (PAGE, D)) for page in pages])
            acc = tw.dot(weights.to(v.dtype), values, acc * decay[:, None])
        out[h].store((m, 0), acc / total[:, None])


@tw.jit
def int8_weights(x, w, scales, out, BK: tw.constexpr, BM: tw.constexpr = 128, BN: tw.constexpr = 128):
    """A linear layer whose weights are bytes, with a scale for each output."""
    for m, n in tw.tiles(out.shape, (BM, BN)):
        acc = tw.zeros((BM, BN), tw.float32)
        for k in range(0, x.shape[1], BK):
            acc += x.load((m, k), (BM, BK)) @ w.load((n, k), (BN, BK)).to(x.dtype).T
        out.store((m, n), acc * scales.load(n, BN))


@tw.jit
def normed_linear(x, w, out, BK: tw.constexpr, BM: tw.constexpr = 128, BN: tw.constexpr = 128):
    """An RMS norm and a linear layer, in one pass over the rows."""
    for m, n in tw.tiles(out.shape, (BM, BN)):
        acc, squares = tw.zeros((BM, BN), tw.float32), tw.zeros(BM, tw.float32)
        for k in range(0, x.shape[1], BK):
            rows = x.load((m, k), (BM, BK))
            acc += rows @ w.load((n, k), (BN, BK)).T
            squares += tw.sum(rows.to(tw.float32) * rows, 1)
        out.store((m, n), acc * tw.rsqrt(squares / x.shape[1] + 1e-6)[:, None])


@tw.jit
def key_gradient(q, k, v, grad, lse, delta, dk, D: tw.constexpr, BM: tw.constexpr = 64, BN: tw.constexpr = 128):
    """The half of attention's backward pass that walks the queries, with the scores as a textbook has them."""
    for h, n in tw.tiles(k.shape[:2], (1, BN)):
        keys, values = k[h].load((n, 0), (BN, D)), v[h].load((n, 0), (BN, D))
        acc = tw.zeros((BN, D), tw.float32)
        for m in range(0, q.shape[1], BM):
            queries, given = q[h].load((m, 0), (BM, D)), grad[h].load((m, 0), (BM, D))
            weights = tw.exp2(queries @ keys.T - lse[h].load(m, BM)[:, None])
            acc += (weights * (given @ values.T - delta[h].load(m, BM)[:, None])).to(q.dtype).T @ queries
        dk[h].store((n, 0), acc)


@tw.jit
def sparse_attention(q, k, v, chosen, out, D: tw.constexpr, B: tw.constexpr = 64):
    """Each small block of queries attends to the blocks of keys that a table names."""
    for h, m in tw.tiles(q.shape[:2], (1, B)):
        queries, acc = q[h].load((m, 0), (B, D)), tw.zeros((B, D), tw.float32)
        top, total = tw.full(B, float("-inf"), tw.float32), tw.zeros(B, tw.float32)
        for j in range(chosen.shape[1]):
            n = chosen[m // B, j] * B
            scores = queries @ k[h].load((n, 0), (B, D)).T
            new = tw.maximum(top, tw.max(scores, 1))
            weights, decay = tw.exp2(scores - new[:, None]), tw.exp2(top - new)
            top, total = new, total * decay + tw.sum(weights, 1)
            acc = tw.dot(weights.to(v.dtype), v[h].load((n, 0), (B, D)), acc * decay[:, None])
        out[h].store((m, 0), acc / total[:, None])


@tw.jit
def gated_linear(q, k, v, gates, out, D: tw.constexpr, C: tw.constexpr = 64):
    """Linear attention with a decay for each channel, a chunk at a time."""
    for (h,) in tw.tiles(q.shape[:1], (1,)):
        state, i = tw.zeros((D, D), tw.float32), tw.arange(C)
        for t in range(0, q.shape[1], C):
            decays = tw.cumsum(gates[h].load((t, 0), (C, D)), 0)
            keys, values, last = k[h].load((t, 0), (C, D)), v[h].load((t, 0), (C, D)), decays[C - 1]
            queries = (q[h].load((t, 0), (C, D)) * tw.exp(decays)).to(q.dtype)
            scores = tw.where(i[:, None] >= i, queries @ (keys * tw.exp(-decays)).to(k.dtype).T, 0.0)
            out[h].store((t, 0), tw.dot(scores.to(v.dtype), values, queries @ state.to(q.dtype)))
            state = tw.dot((keys * tw.exp(last - decays)).to(k.dtype).T, values, state * tw.exp(last)[:, None])


@tw.jit
def index_scores(q, k, weights, out, D: tw.constexpr, H: tw.constexpr = 64, BN: tw.constexpr = 128):
    """Each token's score for each key: a weighted sum over its heads."""
    for (t,) in tw.tiles(q.shape[:1], (1,)):
        heads, factors = q[t].load((0, 0), (H, D)), weights[t].load(0, H)[:, None]
        for n in range(0, k.shape[0], BN):
            out[t].store(n, tw.sum(tw.relu(heads @ k.load((n, 0), (BN, D)).T) * factors, 0))


@tw.jit
def gated_layer(x, gate, up, out, BK: tw.constexpr, BM: tw.constexpr = 128, BN: tw.constexpr = 128):
    """The first half of a gated MLP."""
    for m, n in tw.tiles(out.shape, (BM, BN)):
        gates, ups = tw.zeros((BM, BN), tw.float32), tw.zeros((BM, BN), tw.float32)
        for k in range(0, x.shape[1], BK):
            rows = x.load((m, k), (BM, BK))
            gates += rows @ gate.load((n, k), (BN, BK)).T
            ups += rows @ up.load((n, k), (BN, BK)).T
        out.store((m, n), gates * tw.sigmoid(gates) * ups)


@tw.jit
def expert_rows(x, w, tokens, experts, out, BK: tw.constexpr, BM: tw.constexpr = 128, BN: tw.constexpr = 128):
    """A mixture of experts. Each block of sorted tokens meets one expert's weights."""
    for m, n in tw.tiles(out.shape, (BM, BN)):
        chosen, weights, acc = tokens.load(m, BM), w[experts[m // BM]], tw.zeros((BM, BN), tw.float32)
        for k in range(0, x.shape[1], BK):
            acc += x.gather(chosen, k, (BM, BK)) @ weights.load((n, k), (BN, BK)).T
        out.store((m, n), acc)


@tw.jit
def scaled_blocks(x, w, x_scales, w_scales, out, B: tw.constexpr):
    """An fp8 product with a scale for each run of a row of `x`, and for each square of `w`."""
    for m, n in tw.tiles(out.shape, (B, B)):
        acc = tw.zeros((B, B), tw.float32)
        for k in range(0, x.shape[1], B):
            scales = x_scales[k // B].load(m, B) * w_scales[n // B, k // B]
            acc += (x.load((m, k), (B, B)) @ w.load((n, k), (B, B)).T) * scales[:, None]
        out.store((m, n), acc)


@tw.jit
def gaussian_sums(x, y, lengths, values, out, D: tw.constexpr, BM: tw.constexpr = 128, BN: tw.constexpr = 128):
    """A Gaussian kernel matrix times some vectors. `lengths` are the squared ones of `y`."""
    for (m,) in tw.tiles(x.shape[:1], (BM,)):
        points, acc = x.load((m, 0), (BM, D)), tw.zeros((BM, D), tw.float32)
        own = tw.sum(points.to(tw.float32) * points, 1)[:, None]
        for n in range(0, y.shape[0], BN):
            distances = own + lengths.load(n, BN) - 2 * (points @ y.load((n, 0), (BN, D)).T)
            acc += tw.exp(-distances).to(values.dtype) @ values.load((n, 0), (BN, D))
        out.store((m, 0), acc)


@tw.jit
def biased_attention(q, k, v, bias, out, D: tw.constexpr, BM: tw.constexpr = 128, BN: tw.constexpr = 64):
    """Attention with a bias for each pair, which all heads share."""
    for h, m in tw.tiles(q.shape[:2], (1, BM)):
        queries = (q[h].load((m, 0), (BM, D)) * D**-0.5).to(q.dtype)
        top, total, acc = tw.full(BM, float("-inf"), tw.float32), tw.zeros(BM), tw.zeros((BM, D))
        for n in range(0, k.shape[1], BN):
            scores = queries @ k[h].load((n, 0), (BN, D)).T + bias.load((m, n), (BM, BN))
            scores = tw.where(n + tw.arange(BN) < k.shape[1], scores, float("-inf"))
            new = tw.maximum(top, tw.max(scores, 1))
            weights, decay = tw.exp(scores - new[:, None]), tw.exp(top - new)
            top, total = new, total * decay + tw.sum(weights, 1)
            acc = acc * decay[:, None] + weights.to(v.dtype) @ v[h].load((n, 0), (BN, D))
        out[h].store((m, 0), acc / total[:, None])


@tw.jit
def relu_weight_gradient(grad, hidden, x, out, BK: tw.constexpr, BM: tw.constexpr = 128, BN: tw.constexpr = 128):
    """The gradient of a layer's weights, through the ReLU that follows it."""
    for m, n in tw.tiles(out.shape, (BM, BN)):
        acc = tw.zeros((BM, BN), tw.float32)
        for t in range(0, x.shape[0], BK):
            passed = tw.where(hidden.load((t, m), (BK, BM)) > 0, grad.load((t, m), (BK, BM)), 0)
            acc += passed.T @ x.load((t, n), (BK, BN))
        out.store((m, n), acc)
