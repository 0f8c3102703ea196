"""Kernels that the runtime's tests share."""

import numpy as np

import tilewright as tw


@tw.jit
def add(x, y, out, BLOCK: tw.constexpr = 128):
    for (i,) in tw.tiles(out.shape, (BLOCK,)):
        out.store((i,), x.load((i,), (BLOCK,)) + y.load((i,), (BLOCK,)))


@tw.jit
def apply(x, out, function):
    for (i,) in tw.tiles(out.shape, (128,)):
        out.store((i,), function(x.load((i,), (128,))))


@tw.jit
def scale(x, factor, out):
    for m, n in tw.tiles(out.shape, (8, 32)):
        out.store((m, n), x.load((m, n), (8, 32)) * factor)


@tw.jit
def double_each(sources, targets):
    for g, i in tw.tiles(lambda g: targets[g].shape, (128,), groups=len(targets)):
        targets[g].store((i,), sources[g].load((i,), (128,)) * 2)


@tw.jit
def number_programs(out):
    program = tw.program_id(1) * tw.num_programs(0) + tw.program_id(0)
    out.store((program,), tw.full((1,), program, tw.int32))


@tw.jit
def product(x, w, out, BM: tw.constexpr = 64, BN: tw.constexpr = 64, BK: tw.constexpr = 64):
    for m, n in tw.tiles(out.shape, (BM, BN)):
        acc = tw.zeros((BM, BN), tw.float32)
        for k in range(0, x.shape[1], BK):
            acc = tw.dot(x.load((m, k), (BM, BK)), w.load((n, k), (BN, BK)).T, acc)
        out.store((m, n), acc.to(out.dtype))


def ramp(*shape, dtype=np.float32):
    return np.arange(np.prod(shape)).reshape(shape).astype(dtype)


def small_integers(*shape, dtype=np.float16, seed=0):
    """Values whose products and sums are exact."""
    return np.random.default_rng(seed).integers(-2, 3, shape).astype(dtype)
