"""Attention on many queries, with at most a causal mask: an online softmax between its two products."""

import math

import tilewright as tw
from tilewright.kernels.attention import schedule
from tilewright.kernels.attention.scores import LOWEST, averaged, in_powers_of_two, weigh


@tw.jit
def attention_kernel(
    q: tw.Tensor,
    k: tw.Tensor,
    v: tw.Tensor,
    out: tw.Tensor,
    log2_scale: tw.Tile,
    sign: tw.constexpr,
    causal: tw.constexpr,
    tile: tw.constexpr,
) -> None:
    """The scores are `sign * log2_scale * q @ k.T` in powers of two, and `log2_scale` is positive."""
    BM, BN, D, DV = tile
    queries, keys, group = q.shape[2], k.shape[2], q.shape[1] // k.shape[1]
    for b, h, m in tw.tiles(q.shape[:3], (1, 1, BM)):
        query = q[b, h].load((m, 0), (BM, D), unpadded=0)
        # The tile's first query sees this many keys.
        fewest = m + 1 + keys - queries if causal else keys
        seen = fewest + tw.arange(BM)[:, None] if causal else keys
        top, total = tw.full((BM, 1), LOWEST, tw.float32), tw.zeros((BM, 1), tw.float32)
        acc = tw.zeros((BM, DV), tw.float32)
        for n in range(0, min(fewest + BM - 1, keys), BN):
            scores = tw.dot(query, k[b, h // group].load((n, 0), (BN, D)).T)
            scores = tw.where(n + tw.arange(BN)[None, :] < seen, scores if sign == 1 else scores * sign, -math.inf)
            top, weights, decay = weigh(scores, top, log2_scale)
            total = total * decay + tw.sum(weights, 1, keepdims=True)
            acc = tw.dot(weights.to(v.dtype), v[b, h // group].load((n, 0), (BN, DV)), acc * decay)
        out[b, h].store((m, 0), averaged(acc, total, top, log2_scale, v.dtype))


def launch_plain(q: tw.Array, k: tw.Array, v: tw.Array, out: tw.Array, scale: float, causal: bool) -> None:
    if 0 not in out.shape:
        device, sign = tw.device_of(out), (scale > 0) - (scale < 0)
        tile = schedule.choose_tile(q, k, v, causal, device)
        # Blackwell's blocks take two tiles each, which would leave SMs idle if there are few.
        has_few_tiles = device.has_tmem and q.shape[0] * q.shape[1] * tw.cdiv(q.shape[2], tile[0]) <= device.sms
        kernel = attention_kernel.options(pingpong=False) if has_few_tiles else attention_kernel
        kernel(q, k, v, out, in_powers_of_two(scale), sign=sign, causal=causal, tile=tile)
