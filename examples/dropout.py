"""Dropout whose mask is never stored.

Each element's random number depends only on the seed and on the element's position. So any tile gives the same mask,
and the backward pass is the same kernel on the gradient, with the same seed.
"""

import numpy as np

import tilewright as tw


@tw.jit
def dropout(x, out, probability, seed, BM: tw.constexpr = 4, BN: tw.constexpr = 1024):
    scale, threshold = 1 / (1 - probability), (probability * 2.0**31).to(tw.uint32)
    for m, n in tw.tiles(out.shape, (BM, BN)):
        # Positions are int64, so that those of a huge tensor do not repeat.
        rows = m + tw.arange(BM, dtype=tw.int64)[:, None]
        is_kept = tw.random_bits(seed, rows * x.shape[1] + n + tw.arange(BN)) >> 1 >= threshold
        out.store((m, n), tw.where(is_kept, x.load((m, n), (BM, BN)).to(tw.float32) * scale, 0))


def main():
    x = np.random.default_rng(0).uniform(1, 2, (20, 300)).astype(np.float32)
    mask = np.empty_like(x)
    dropout(np.ones_like(x), mask, 0.25, 1234, BM=4, BN=96)
    assert abs((mask == 0).mean() - 0.25) < 0.02

    tw.check(dropout, x, np.empty_like(x), 0.25, 1234, reference=lambda x, *_: x * (mask != 0) / 0.75)
    print(f"dropout: {(mask == 0).mean():.1%} dropped, and the same elements with another tile")


if __name__ == "__main__":
    main()
