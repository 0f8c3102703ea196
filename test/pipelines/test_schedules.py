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


@pytest.mark.parametrize("rows", [16, 128])
def test_converted_weights_stay_in_registers_on_hopper(device, rows):
    @tw.jit
    def quantized(x, w, out):
        acc = tw.zeros((rows, 128), tw.float32)
        for k in range(0, x.shape[1], 64):
            acc += x.load((0, k), (rows, 64)) @ w.load((0, k), (128, 64)).to(x.dtype).T
        out.store((0, 0), acc)

    x, w = numbers(rows - 3, 160), numbers(120, 160, dtype=np.int8) * 63
    quantized[1](x, w, out := np.ones((rows - 3, 120), np.float32))
    assert_array_equal(out, x.astype(np.float32) @ w.T)
    assert ("computed transposed" in str(device.launches[-1].explain())) == (device.mma == "wgmma")


def test_a_result_that_is_used_transposed_is_computed_so(device):
    @tw.jit
    def value_gradient(q, k, grad, out):
        keys, acc = k.load((0, 0), (128, 32)), tw.zeros((128, 32), tw.float32)
        for m in range(0, q.shape[0], 64):
            weights = tw.relu(q.load((m, 0), (64, 32)) @ keys.T).to(q.dtype)
            acc += weights.T @ grad.load((m, 0), (64, 32))
        out.store((0, 0), acc)

    q, k, grad = numbers(150, 32), numbers(128, 32), numbers(151, 32)[:150]
    value_gradient[1](q, k, grad, out := np.ones((128, 32), np.float32))
    assert_array_equal(out, np.maximum(q.astype(np.float32) @ k.T, 0).T @ grad)
    assert "computed transposed" in str(device.launches[-1].explain())
    assert "stmatrix" not in device.launches[-1].ptx


def test_a_sum_over_a_results_rows_stays_within_warps(device):
    @tw.jit
    def index_scores(q, k, out):
        heads = q.load((0, 0), (64, 32))
        for n in range(0, k.shape[0], 256):
            out.store(n, tw.sum(tw.relu(heads @ k.load((n, 0), (256, 32)).T), 0))

    q, k = numbers(60, 32), numbers(300, 32)
    index_scores[1](q, k, out := np.ones(300, np.float32))
    assert_array_equal(out, np.maximum(q.astype(np.float32) @ k.T, 0).sum(0))
    assert "computed transposed" in str(device.launches[-1].explain())


@needs.tma
@pytest.mark.parametrize(("keys", "values", "loads"), [(slice(128), slice(64), 2), (slice(64), slice(64, 128), 3)])
def test_slices_of_a_load_are_operands_as_tma_leaves_them(device, keys, values, loads):
    @tw.jit
    def latent(q, cache, out):
        query, acc = q.load((0, 0), (64, keys.stop)), tw.zeros((64, 64), tw.float32)
        for n in range(0, cache.shape[0], 64):
            page = cache.load((n, 0), (64, 128))
            acc += (query @ page[:, keys].T).to(page.dtype) @ page[:, values]
        out.store((0, 0), acc)

    q, cache = numbers(64, keys.stop), numbers(150, 120)
    latent[1](q, cache, out := np.ones((64, 64), np.float32))
    padded = np.pad(cache, [(0, 0), (0, 8)])
    assert_array_equal(out, q.astype(np.float32) @ padded[:, keys].T @ padded[:, values])
    assert device.launches[-1].mlir("async").count("tw.tma_load") == loads
    assert ("tw.reinterpret" in device.launches[-1].mlir("async")) == (loads == 2)


@needs.tma
def test_an_operand_that_is_also_summed_is_fetched_once(device):
    @tw.jit
    def with_bias_gradient(grad, x, dw, db):
        acc, total = tw.zeros((128, 64), tw.float32), tw.zeros(128, tw.float32)
        for k in range(0, x.shape[0], 64):
            given = grad.load((k, 0), (64, 128))
            acc, total = tw.dot(given.T, x.load((k, 0), (64, 64)), acc), total + tw.sum(given, 0)
        dw.store((0, 0), acc)
        db.store(0, total)

    grad, x = numbers(150, 120), numbers(150, 64)
    with_bias_gradient[1](grad, x, dw := np.ones((120, 64), np.float32), db := np.ones(120, np.float32))
    assert_array_equal(dw, grad.T.astype(np.float32) @ x)
    assert_array_equal(db, grad.sum(0))
    assert device.launches[-1].mlir("async").count("tw.tma_load") == 2
    assert ("compute, mma" in str(device.launches[-1].explain())) == device.has_tmem


@needs.tma
@pytest.mark.parametrize(("divisor", "is_apart"), [(64, True), (32, True), (128, False)])
def test_a_store_to_each_chunks_own_index_leaves_through_tma(device, divisor, is_apart):
    @tw.jit
    def states(x, out):
        state = tw.zeros((64, 64), tw.float32)
        for t in range(0, x.shape[0], 64):
            state += x.load((t, 0), (64, 64)).T @ x.load((t, 0), (64, 64))
            out[t // divisor].store((0, 0), state)

    x, expected = numbers(256, 64), np.ones((7, 64, 64), np.float32)
    states[1](x, out := expected.copy())
    for t in range(0, 256, 64):
        expected[t // divisor] = x[: t + 64].T.astype(np.float32) @ x[: t + 64]
    assert_array_equal(out, expected)
    assert ("tw.tma_store" in device.launches[-1].mlir("async")) == is_apart


@pytest.mark.parametrize(
    ("rows", "options", "blocks"), [(64, {}, 2), (128, {}, 1), (64, {"stages": 9}, 1), (64, {"occupancy": 1}, 1)]
)
def test_a_lone_warpgroup_that_would_leave_the_units_idle_shares_its_sm(rows, options, blocks):
    @tw.jit(**options)
    def attend(q, k, v, out):
        for (m,) in tw.tiles(q.shape[:1], (rows,)):
            query, acc = q.load((m, 0), (rows, 128)), tw.zeros((rows, 128), tw.float32)
            for n in range(0, k.shape[0], 64):
                scores = query @ k.load((n, 0), (64, 128)).T
                weights = tw.exp(scores - tw.max(scores, 1, keepdims=True))
                acc = tw.dot(weights.to(v.dtype), v.load((n, 0), (64, 128)), acc * tw.sum(weights, 1, keepdims=True))
            out.store((m, 0), acc)

    compiled = attend.compile(*[tw.spec(tw.bfloat16, 2)] * 4, target="sm_90a")
    assert (227 << 10) // compiled.shared_bytes == blocks
    assert compiled.registers <= 168 and "no spills" in str(compiled.explain())


def test_an_assertion_that_serialises_the_wgmmas_is_named_as_the_cause():
    def checked(a, b, live, m, acc):
        assert a.shape[1] == b.shape[0]
        return added(a, b, live, m, acc)

    halves = tw.spec(tw.float16, 2)
    text = " ".join(str(product.compile(halves, halves, halves, halves, checked, target="sm_90a").explain()).split())
    assert "serialized" in text and "an assertion" in text and "smaller tiles" not in text
