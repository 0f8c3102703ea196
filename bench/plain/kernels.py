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
