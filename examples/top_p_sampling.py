"""Samples one token for each row of logits: among the K likeliest, and of those the fewest that reach a share `top_p`.

Think of a row as a table of BLOCK columns. Its K best lie in the K columns whose own best are highest, so one pass
finds those columns, and only they are sorted. The random numbers are made in the kernel.
"""

import math

import numpy as np

import tilewright as tw

# How much of the chosen columns is sorted at a time.
LINES = 32


@tw.jit
def sample(logits, tokens, top_p, seed, K: tw.constexpr = 32, BLOCK: tw.constexpr = 512):
    for (row,) in tw.tiles(tokens.shape, (1,)):
        peaks = tw.full(BLOCK, -math.inf, logits.dtype)
        for start in range(0, logits.shape[1], BLOCK):
            peaks = tw.maximum(peaks, logits[row].load(start, BLOCK, fill=-math.inf))
        _, columns = tw.topk(peaks, K)

        best, names = tw.full(K, -math.inf, tw.float32), tw.zeros(K, tw.int32)
        for start in range(0, logits.shape[1], LINES * BLOCK):
            places = (start + BLOCK * tw.arange(LINES)[:, None] + columns).reshape(-1)
            found, order = tw.topk(tw.where(places < logits.shape[1], logits[row][places], -math.inf), K)
            known = tw.concatenate([names, tw.take_along_axis(places, order)])
            best, order = tw.topk(tw.concatenate([best, found.to(tw.float32)]), K)
            names = tw.take_along_axis(known, order)

        weights = tw.exp(best - best[0])
        reached = tw.cumsum(weights)
        # A token stays if those before it have not yet reached the share.
        kept = tw.sum(reached - weights < top_p * reached[-1])
        drawn = tw.rand(seed, row) * reached[kept - 1]
        tokens[row] = names[min(tw.sum(reached <= drawn), kept - 1)]


@tw.jit
def uniform(out, seed):
    for (row,) in tw.tiles(out.shape, (1,)):
        out[row] = tw.rand(seed, row)


def reference_token(logits, top_p, draw, k=32):
    names = np.argsort(-logits, kind="stable")[:k]
    weights = np.exp(logits[names] - logits.max())
    reached = np.cumsum(weights)
    kept = np.count_nonzero(reached - weights < top_p * reached[-1])
    return names[np.searchsorted(reached[:kept], draw * reached[kept - 1], side="right")]


def main():
    logits = 2 * np.random.default_rng(0).standard_normal((4, 17_000)).astype(np.float32)
    uniform(draws := np.empty(4, np.float32), 7)

    def reference(logits, tokens, top_p, seed):
        return np.array([reference_token(row, top_p, draw) for row, draw in zip(logits, draws, strict=True)])

    tw.check(sample, logits, tokens := np.empty(4, np.int32), 0.8, 7, reference=reference)
    print(f"top-p sampling drew the tokens {tokens.tolist()}, as NumPy does from the same random numbers")


if __name__ == "__main__":
    main()
