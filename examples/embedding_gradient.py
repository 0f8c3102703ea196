"""The gradient of an embedding table: each token's row of `dy` is added to the row that the token looked up.

Most rows are looked up once or never, so they are simply written. Only a token's repeats are added, and their order,
with the last bit of their sum, may vary.
"""

import numpy as np

import tilewright as tw

BLOCK = 1024


@tw.jit
def embedding_gradient(dy, tokens, grad, last, BM: tw.constexpr = 8, BN: tw.constexpr = 512):
    """`last` has an int32 for each row of the table. It gets where that token last occurs, or -1."""
    for (row,) in tw.tiles(last.shape, (BLOCK,)):
        last.store(row, tw.full(BLOCK, -1, tw.int32))
    for (m,) in tw.tiles(tokens.shape, (BLOCK,)):
        last.atomic("max", (tokens.load(m, BLOCK, fill=-1),), m + tw.arange(BLOCK))
    for row, n in tw.tiles(grad.shape, (BM, BN)):
        grad.store((row, n), dy.gather(last.load(row, BM), n, (BM, BN)))
    for m, n in tw.tiles(dy.shape, (BM, BN)):
        rows, places = tokens.load(m, BM, fill=-1), m + tw.arange(BM)
        is_repeat = last[rows] != places
        grad.scatter_add(tw.where(is_repeat, rows, -1), n, dy.gather(tw.where(is_repeat, places, -1), n, (BM, BN)))


def main():
    random = np.random.default_rng(0)
    dy, tokens = random.standard_normal((50, 72), np.float32), random.integers(0, 30, 50)

    def reference(dy, tokens, grad, last):
        is_at = tokens == np.arange(len(grad))[:, None]
        return is_at @ dy, np.where(is_at, np.arange(len(tokens)), -1).max(1)

    tw.check(embedding_gradient, dy, tokens, np.ones((30, 72), np.float32), np.empty(30, np.int32), reference=reference)
    print("the embedding's gradient matches the float64 reference")


if __name__ == "__main__":
    main()
