"""out[targets] = x[sources] @ w.T: a product whose rows are gathered and scattered by tiles of row numbers.

A row number outside its tensor reads as zeros and writes nothing, so padding the numbers with -1 handles the last tile.
"""

import ml_dtypes
import numpy as np

import tilewright as tw


@tw.jit
def routed_matmul(x, sources, w, targets, out, BM: tw.constexpr = 128, BN: tw.constexpr = 256, BK: tw.constexpr = 64):
    for m, n in tw.tiles((targets.shape[0], w.shape[0]), (BM, BN)):
        rows = None if sources is None else sources.load((m,), (BM,), fill=-1)
        acc = tw.zeros((BM, BN), tw.float32)
        for k in range(0, x.shape[1], BK):
            left = x.load((m, k), (BM, BK)) if rows is None else x.gather(rows, (k,), (BK,))
            acc = tw.dot(left, w.load((n, k), (BN, BK)).T, acc)
        out.scatter(targets.load((m,), (BM,), fill=-1), (n,), acc)


@tw.jit
def gather_rows(x, sources, out, BM: tw.constexpr = 8, BK: tw.constexpr = 512):
    for m, k in tw.tiles(out.shape, (BM, BK)):
        out.store((m, k), x.gather(sources.load((m,), (BM,), fill=-1), (k,), (BK,)))


@tw.launcher
def route(x, sources, w, targets, out, wide=8192):
    """Every column of tiles gathers its rows again, and TMA cannot help. For a `wide` result, gather them once."""
    if w.shape[0] < wide:
        routed_matmul(x, sources, w, targets, out)
    else:
        gathered = tw.empty((sources.shape[0], x.shape[1]), x.dtype, like=x)
        gather_rows(x, sources, gathered)
        routed_matmul(gathered, None, w, targets, out)


def reference(x, sources, w, targets, out):
    out[targets] = x[sources] @ w.T
    return out


def main():
    random = np.random.default_rng(0)
    x, w = (random.standard_normal((rows, 136)).astype(ml_dtypes.bfloat16) for rows in (50, 72))
    sources, targets = random.integers(0, 50, 140, np.int32), random.permutation(140).astype(np.int32)
    tw.check(routed_matmul, x, sources, w, targets, np.empty((140, 72), x.dtype), reference=reference)
    fused, in_two_steps = np.empty((2, 140, 72), x.dtype)
    route(x, sources, w, targets, fused)
    route(x, sources, w, targets, in_two_steps, wide=0)
    assert (fused == in_two_steps).all()
    print("gather and scatter: matches the float64 reference")


if __name__ == "__main__":
    main()
