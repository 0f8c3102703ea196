"""Where the usual layout would move single elements or need a barrier, another one is found."""

import re

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilewright as tw

pytestmark = pytest.mark.costly


def numbers(*shape, dtype):
    return np.random.default_rng(shape).integers(-9, 10, shape).astype(dtype)


def narrowest_shared_store(compiled):
    """In bytes."""
    stores = re.findall(r"st\.shared(?:\.v(\d))?\.[bfu](\d+)", compiled.ptx)
    return min(int(count or 1) * int(bits) // 8 for count, bits in stores)


def barriers(compiled):
    return compiled.ptx.count("bar.sync")


@pytest.mark.parametrize("dtype", [np.int8, np.float16, np.float32])
def test_a_transpose_writes_vectors(device, dtype):
    @tw.jit
    def transpose(x, out):
        for m, n in tw.tiles(x.shape, (64, 64)):
            out.store((n, m), x.load((m, n), (64, 64)).T)

    x = numbers(80, 144, dtype=dtype)[:75, :139]
    transpose(x, out := np.ones((139, 80), dtype)[:, :75])
    assert_array_equal(out, x.T)
    assert narrowest_shared_store(device.launches[-1]) >= 8


def test_bytes_that_lie_along_n_are_transposed_in_registers(device):
    @tw.jit
    def product(x, w, out):
        acc = tw.zeros((128, 128), tw.int32)
        for k in range(0, x.shape[1], 128):
            acc += x.load((0, k), (128, 128)) @ w.load((k, 0), (128, 128))
        out.store((0, 0), acc)

    x, w = numbers(100, 208, dtype=np.int8), numbers(208, 112, dtype=np.int8)
    product[1](x, w, out := np.ones((100, 112), np.int32))
    assert_array_equal(out, x.astype(np.int32) @ w)
    assert narrowest_shared_store(device.launches[-1]) >= 4


def test_the_halves_of_a_row_change_places_within_threads(device):
    @tw.jit
    def rotate_half(x, out):
        rows = x.load((0, 0), (32, 128))
        out.store((0, 0), rows + tw.concatenate([-rows[:, 64:], rows[:, :64]], 1))

    x = numbers(30, 128, dtype=np.float16)
    rotate_half[1](x, out := np.ones_like(x))
    assert_array_equal(out, x + np.concatenate([-x[:, 64:], x[:, :64]], 1))
    assert device.launches[-1].shared_bytes == 0


@pytest.mark.parametrize(("shape", "axis"), [((64, 64), 0), ((32, 16, 16), 0), ((4, 24, 32), 1)])
def test_a_scan_along_an_outer_axis_needs_no_barrier(device, shape, axis):
    @tw.jit
    def running_sum(x, out):
        out.store((0,) * len(shape), tw.cumsum(x.load((0,) * len(shape), shape), axis))

    x = numbers(*shape, dtype=np.float32)
    running_sum[1](x, out := np.ones_like(x))
    assert_array_equal(out, x.cumsum(axis))
    assert barriers(device.launches[-1]) == 0


def test_a_recurrence_keeps_its_sums_within_warps(device):
    @tw.jit
    def recurrence(keys, out):
        state = tw.ones((128, 32), tw.float32)
        for t in range(keys.shape[0]):
            key = keys[t].load(0, 128)[:, None]
            state = tw.clip(state + key * (tw.arange(32) - tw.sum(state * key, 0)), -5, 5)
        out.store((0, 0), state)

    keys, expected = numbers(3, 128, dtype=np.float32), np.ones((128, 32), np.float32)
    recurrence[1](keys, out := np.empty_like(expected))
    for key in keys[:, :, None]:
        expected = np.clip(expected + key * (np.arange(32) - (expected * key).sum(0)), -5, 5)
    assert_array_equal(out, expected)
    assert "shfl" in device.launches[-1].ptx and "partial results" not in str(device.launches[-1].explain())
