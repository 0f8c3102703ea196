"""Small changes to a plain kernel keep its schedule, and its result."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilewright as tw
from support import needs


def numbers(*shape, dtype=np.float16):
    return np.random.default_rng(sum(shape)).integers(-2, 3, shape).astype(dtype)


def part(a, b, m, k):
    return a.load((m, k), (64, 64)), b.load((k, 0), (64, 64))


def added(a, b, live, m, acc):
    for k in range(0, a.shape[1], 64):
        left, right = part(a, b, m, k)
        acc += left @ right
    return acc


def in_while(a, b, live, m, acc):
    k = 0
    while k < a.shape[1]:
        acc, k = tw.dot(*part(a, b, m, k), acc), k + 64
    return acc


def nested(a, b, live, m, acc):
    for outer in range(0, a.shape[1], 128):
        for k in range(outer, min(outer + 128, a.shape[1]), 64):
            acc = tw.dot(*part(a, b, m, k), acc)
    return acc


def branched(a, b, live, m, acc):
    for k in range(0, a.shape[1], 64):
        if live[m // 64, k // 64]:
            acc = tw.dot(*part(a, b, m, k), acc)
    return acc


@tw.jit
def product(a, b, live, out, loop):
    for (m,) in tw.tiles(out.shape[:1], (64,)):
        out.store((m, 0), loop(a, b, live, m, tw.zeros((64, 64), tw.float32)))


@pytest.mark.parametrize("depth", [0, 320])
@pytest.mark.parametrize("loop", [added, in_while, nested, branched])
def test_mmas_run_ahead_through_any_control_flow(device, loop, depth):
    a, b = numbers(192, 320)[:, :depth], numbers(320, 64)[:depth]
    live = np.array([[0, 1, 1, 0, 1], [0] * 5, [1, 0, 0, 0, 0]] if loop is branched else [[1] * 5] * 3, np.int32)
    product[2](a, b, live, out := np.ones((192, 64), np.float32), loop)
    assert_array_equal(out, (a * np.kron(live, np.ones((64, 64)))[:, :depth]) @ b)
    schedule = device.launches[-1].mlir("async")
    assert {"tcgen05": 'tw.role = "mma"', "wgmma": "pending = 1", "mma_sync": device.early_load}[device.mma] in schedule


def test_a_sum_that_is_read_between_loops_is_awaited_there(device):
    def halved(a, b, live, m, acc):
        for outer in range(0, a.shape[1], 128):
            acc = acc * 2
            for k in range(outer, outer + 128, 64):
                acc = tw.dot(*part(a, b, m, k), acc)
        return acc

    a, b = numbers(64, 256), numbers(256, 64)
    product(a, b, np.ones((1, 1), np.int32), out := np.ones((64, 64), np.float32), halved)
    assert_array_equal(out, (a * np.repeat([2.0, 1.0], 128)) @ b)


@needs.tma
def test_a_tile_that_is_used_both_ways_is_fetched_once(device):
    @tw.jit
    def both(q, cache, out):
        query, acc = q.load((0, 0), (64, 128)), tw.zeros((64, 128), tw.float32)
        for n in range(0, cache.shape[0], 64):
            page = cache.load((n, 0), (64, 128))
            acc = tw.dot(tw.dot(query, page.T).to(page.dtype), page, acc)
        out.store((0, 0), acc)

    q, cache = numbers(64, 128), numbers(150, 128)
    both[1](q, cache, out := np.ones((64, 128), np.float32))
    assert_array_equal(out, q.astype(np.float32) @ cache.T @ cache)
    assert device.launches[-1].mlir("async").count("tw.tma_load") == 2


def test_a_transposed_result_is_an_operand_as_it_lies(device):
    @tw.jit
    def gram(a, b, out):
        scores = tw.dot(a.load((0, 0), (128, 32)), b.load((0, 0), (32, 64))).to(a.dtype)
        out.store((0, 0), tw.dot(scores.T, a.load((0, 0), (128, 32))))

    a, b = numbers(128, 32), numbers(32, 64)
    gram[1](a, b, out := np.ones((64, 32), np.float32))
    assert_array_equal(out, (a.astype(np.float32) @ b).T @ a)
    assert ("ldmatrix" in device.launches[-1].ptx) == (device.mma == "mma_sync")


@pytest.mark.parametrize("is_left", [True, False])
def test_a_reshaped_load_lands_in_the_operand(device, is_left):
    @tw.jit
    def patches(x, w, out):
        acc = tw.zeros((64, 64), tw.float32)
        for k in range(0, x.shape[2], 64):
            pixels, weights = x.load((-1, 2, k), (4, 16, 64)).reshape(64, 64), w.load((0, k), (64, 64))
            acc = tw.dot(pixels, weights.T, acc) if is_left else tw.dot(weights, pixels.T, acc)
        out.store((0, 0), acc if is_left else acc.T)

    x, w = numbers(5, 14, 128), numbers(64, 128)
    patches[1](x, w, out := np.ones((64, 64), np.float32))
    assert_array_equal(out, np.pad(x, [(1, 0), (0, 4), (0, 0)])[:4, 2:].reshape(64, 128).astype(np.float32) @ w.T)
    assert "tw.reinterpret" in device.launches[-1].mlir("async")


@needs.tma
def test_a_store_leaves_through_tma_from_inside_a_loop(device):
    @tw.jit
    def chunks(x, w, out):
        for (head,) in tw.tiles(x.shape[1:2], (1,)):
            for t in range(0, x.shape[0], 64):
                out[:, head].store((t, 0), tw.dot(x[:, head].load((t, 0), (64, 64)), w.load((0, 0), (64, 64))))

    x, w = numbers(150, 2, 64), numbers(64, 64)
    chunks(x, w, out := np.ones_like(x))
    assert_array_equal(out, x @ w)
    assert "does not use TMA" not in str(device.launches[-1].explain())


@tw.jit
def row_maxima(x, w, out):
    logits = tw.zeros((128, 256), tw.float32)
    for k in range(0, x.shape[1], 64):
        logits = tw.dot(x.load((0, k), (128, 64)), w.load((0, k), (256, 64)).T, logits)
    masked = tw.where(tw.arange(256) < w.shape[0], logits, -999)
    out.store(0, tw.sum(masked == tw.max(masked, 1, keepdims=True), 1) + tw.max(masked, 1))


def test_a_wide_accumulator_is_masked_without_spills(device):
    x, w = numbers(128, 64), numbers(200, 64)
    row_maxima[1](x, w, out := np.ones(128, np.float32))
    logits = x.astype(np.float32) @ w.T
    assert_array_equal(out, (logits == logits.max(1, keepdims=True)).sum(1) + logits.max(1))
    assert "spills" not in str(device.launches[-1].explain()).partition("Decisions")[2].partition("Terms")[0]


@pytest.mark.parametrize("target", ["sm_90a", "sm_100a"])
def test_a_ring_keeps_two_stages_beside_a_large_result(target):
    @tw.jit
    def latent(q, cache, out):
        for (m,) in tw.tiles(q.shape[:1], (64,)):
            query, acc = q.load((m, 0), (64, 512)), tw.zeros((64, 512), tw.float32)
            for n in range(0, cache.shape[0], 64):
                page = cache.load((n, 0), (64, 512))
                acc = tw.dot(tw.dot(query, page.T).to(page.dtype), page, acc)
            out.store((m, 0), acc)

    q, cache = numbers(64, 512) % 2, numbers(100, 512)
    with tw.simulate(target) as run:
        latent(q, cache, out := np.ones((64, 512), np.float32))
    assert_array_equal(out, q.astype(np.float32) @ cache.T @ cache)
    assert "stages = 2" in run.launches[-1].mlir("placed")
