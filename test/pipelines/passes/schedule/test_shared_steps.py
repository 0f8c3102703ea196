"""Random products whose blocks share steps or loads. Few random kernels have that form."""

import random

import numpy as np
import pytest

import tilewright as tw


@tw.jit
def product(a, b, bias, out, tile: tw.constexpr, is_swapped: tw.constexpr, reduces: tw.constexpr):
    BM, BN, BK = tile
    for m, n in tw.tiles(out.shape, (BM, BN)):
        acc = tw.full((BN, BM) if is_swapped else (BM, BN), 3, out.dtype)
        for k in range(0, a.shape[1], BK):
            x, y = a.load((m, k), (BM, BK)), b.load((n, k), (BN, BK))
            acc = tw.dot(y, x.T, acc) if is_swapped else tw.dot(x, y.T, acc)
        acc = (acc.T if is_swapped else acc) + bias.load((m, n), (BM, BN))
        out.store((m, n), acc + tw.sum(acc, 1, keepdims=True) if reduces else acc)


def check(seed, stream_k):
    pick, numbers = random.Random(seed).choice, np.random.default_rng(seed)
    dtype, wide = pick([(np.float16, np.float32), (np.int8, np.int32), (np.float32, np.float32)])
    rows, columns, is_swapped, reduces = pick([16, 40, 64, 128]), pick([16, 32, 64]), pick([0, 1]), pick([0, 1])
    m, n, k = rows * pick([1, 2, 5]) - pick([0, 3]), columns * pick([1, 2]), 16 * pick([1, 5, 14, 19])
    a, b, bias = (numbers.integers(-2, 3, shape) for shape in [(m, k), (n, k), (m, n)])
    cluster = pick([1, 2, 3, 4, 5] if stream_k else [4, 8])
    options = {"cluster": cluster, "pingpong": pick([None, None, True]), "dependent": pick([0, 1])}
    kernel, out = product.options(stream_k=stream_k, **options)[pick([1, 2, 4])], np.zeros((m, n), wide)
    kernel(a.astype(dtype), b.astype(dtype), bias.astype(wide), out, (rows, columns, 32), is_swapped, reduces)
    tiles = (a @ b.T + 3 + bias).reshape(m, -1, columns)
    np.testing.assert_array_equal(out, (tiles + reduces * tiles.sum(2, keepdims=True)).reshape(m, n))


def test_parts_that_do_not_fit_in_shared_memory_meet_in_global_memory():
    matrices = [tw.spec(dtype, 2) for dtype in (tw.float16, tw.float16, tw.float32, tw.float32)]
    compiled = product.options(stream_k=True, cluster=5).compile(*matrices, (128, 128, 32), 0, 0, target="sm_90a")
    assert "no room for 4 more parts" in compiled.explain() and "tw.join_parts" in compiled.mlir("async")


@pytest.mark.parametrize("seed", range(6))
def test_shared_steps_give_the_whole_product(device, seed):
    check(seed, stream_k=True)


@pytest.mark.parametrize("seed", range(3))
def test_a_rectangle_of_blocks_gives_the_whole_product(device, seed):
    check(seed, stream_k=False)


@pytest.mark.parametrize(("tile", "shape"), [((64, 64), "2 by 2"), ((64, 256), "4 along axis 0")])
def test_a_cluster_takes_the_shape_that_fetches_least(tile, shape):
    matrices = [tw.spec(dtype, 2) for dtype in (tw.float16, tw.float16, tw.float32, tw.float32)]
    compiled = product.options(cluster=4).compile(*matrices, (*tile, 64), 0, 0, target="sm_90a")
    assert f"clusters of {shape}" in compiled.explain()
