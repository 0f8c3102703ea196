"""A kernel's one arena of shared memory: reuse, the barriers that reuse needs, and the budget."""

import inspect
import re

import ml_dtypes
import numpy as np
import pytest

import tilewright as tw
from support import needs

MATRIX = tw.spec(tw.float16, 2)


def centred(row):
    return row - tw.max(row) / 2


@tw.jit(warps=8)
def repeat_helper(x, out, times: tw.constexpr):
    row = x.load((0,), (2048,))
    for _ in tw.static_range(times):
        row = centred(row)
    out.store((0,), row)


@tw.jit
def product(a, b, out, BK: tw.constexpr):
    for m, n in tw.tiles(out.shape, (128, 128)):
        acc = tw.zeros((128, 128), tw.float32)
        for k in range(0, a.shape[1], BK):
            left = a.load((m, k), (128, BK))
            right = b.load((k, n), (BK, 128))
            acc = tw.dot(left, right, acc)
        out.store((m, n), acc)


def test_a_helper_called_ten_times_takes_no_more_than_twice(device):
    x, out = np.arange(2048, dtype=np.float32), np.zeros(2048, np.float32)
    for times in (2, 10):
        repeat_helper(x, out, times)
        np.testing.assert_array_equal(out, x - 2047 * (1 - 2.0**-times))
    twice, ten_times = device.launches
    assert 0 < ten_times.shared_bytes <= twice.shared_bytes
    assert re.findall(r"^.*\.shared \.align.*$", ten_times.ptx, re.MULTILINE)[0].startswith(".extern")
    assert ten_times.ptx.count(".shared .align") == 1


def test_bytes_reused_at_another_width(device):
    @tw.jit(warps=4)
    def reuse(x, first, second):
        wide, narrow = tw.shared((32, 32), tw.float32), tw.shared((64, 64), tw.float8_e4m3fn)
        wide.store((0, 0), x.load((0, 0), (32, 32)))
        first.store((0, 0), wide.load((1, 0), (32, 32)))
        narrow.store((0, 0), x.load((0, 0), (64, 64)))
        second.store((0, 0), narrow.load((1, 0), (64, 64)))

    x = np.random.default_rng(0).integers(1, 16, (64, 64)).astype(np.float32)
    first, second = np.ones((32, 32), np.float32), np.ones((64, 64), ml_dtypes.float8_e4m3fn)
    reuse(x, first, second)
    np.testing.assert_array_equal(first, np.pad(x[1:32, :32], ((0, 1), (0, 0))))
    np.testing.assert_array_equal(second.astype(np.float32), np.pad(x[1:], ((0, 1), (0, 0))))
    assert device.launches[0].shared_bytes == 4096


def test_a_buffer_keeps_its_contents_through_a_loop_that_needs_scratch(device):
    @tw.jit(warps=4)
    def running(x, out):
        kept = tw.shared((512,), tw.float32)
        kept.store((0,), tw.zeros((512,), tw.float32))
        for i in range(x.shape[0]):
            row = x[i].load((0,), (512,), fill=-1)
            kept.store((0,), kept.load((1,), (512,)) + row)
            out[i].store((0,), kept.load((0,), (512,)) - tw.max(row))

    x = np.random.default_rng(0).integers(0, 99, (4, 512)).astype(np.float32)
    out, kept = np.zeros_like(x), np.zeros(512)
    running(x, out)
    for row, got in zip(x, out, strict=True):
        kept = np.append(kept[1:], 0) + row
        np.testing.assert_array_equal(got, kept - row.max())


@pytest.mark.parametrize("target", ["sm_90a", "sm_100a"])
def test_a_bias_takes_no_more_memory_than_itself(target):
    @tw.jit(stages=2)
    def linear(a, b, bias, out):
        for m, n in tw.tiles(out.shape, (128, 128)):
            acc = tw.zeros((128, 128), tw.float32)
            for k in range(0, a.shape[1], 64):
                acc = tw.dot(a.load((m, k), (128, 64)), b.load((k, n), (64, 128)), acc)
            out.store((m, n), acc if bias is None else acc + bias.load((n,), (128,))[None, :])

    plain, biased = (linear.compile(MATRIX, MATRIX, b, MATRIX, target=target) for b in (None, tw.spec(tw.float32, 1)))
    assert biased.shared_bytes - plain.shared_bytes <= 512


@needs.large_shared_memory
def test_a_kernel_over_budget_steps_down_and_says_so(device):
    random = np.random.default_rng(0)
    a, b = (random.integers(-2, 3, shape).astype(np.float16) for shape in [(128, 512), (512, 128)])
    out = np.zeros((128, 128), np.float16)
    product(a, b, out, 128)
    np.testing.assert_array_equal(out, a.astype(float) @ b)
    assert re.search(r"steps down from \d+ stages to [23]", device.launches[0].explain())


def test_a_loops_ring_gets_the_room_that_another_gave_up():
    @tw.jit
    def scores(q, k, out):
        for (m,) in tw.tiles(q.shape[:1], (128,)):
            queries, acc = q.load((m, 0), (128, 256)), tw.zeros((128, 64))
            for n in range(0, k.shape[0], 64):
                acc = tw.dot(queries, k.load((n, 0), (64, 256)).T, acc)
            out.store((m, 0), acc)

    report = scores.compile(MATRIX, MATRIX, MATRIX, target="sm_90a").explain()
    assert re.findall(r"steps down from \d+ stages to (\d)", report) in (["1", "4"], ["4", "1"])


@pytest.mark.parametrize("target", ["sm_90a", "sm_100a"])
def test_fixed_stages_that_do_not_fit_get_a_setting_that_does(target):
    with pytest.raises(tw.CompileError, match=f"of shared memory; {target} has 227 KiB") as caught:
        product.options(stages=5).compile(MATRIX, MATRIX, MATRIX, 128, target=target)
    assert re.search(r"160 KiB: left, line \d+, 5 stages of", str(caught.value))
    assert re.search(r"160 KiB: right, line \d+, 5 stages of", str(caught.value))
    stages, size = re.search(r"stages=(\d+) needs ([\d.]+) KiB", str(caught.value)).groups()
    fitting = product.options(stages=int(stages)).compile(MATRIX, MATRIX, MATRIX, 128, target=target)
    assert fitting.shared_bytes / 1024 == pytest.approx(float(size), abs=0.1)


def test_buffers_that_cannot_fit_are_listed_with_their_lines():
    line = inspect.currentframe().f_lineno

    @tw.jit
    def crowded(out):
        large = tw.shared((160, 256), tw.float32)
        small = tw.shared((80, 256), tw.float32)
        large[0, 0], small[0, 0] = 1, 2
        out[0, 0] = large[0, 0] + small[0, 0]

    with pytest.raises(tw.CompileError, match="needs 240 KiB") as caught:
        crowded.compile(MATRIX)
    assert f"160 KiB: large, line {line + 4}" in str(caught.value)
    assert f"80 KiB: small, line {line + 5}" in str(caught.value)


@pytest.mark.gpu
@needs.large_shared_memory
def test_the_runtime_opts_in_to_each_size():
    from concurrent.futures import ThreadPoolExecutor

    @tw.jit
    def far_end(out, words: tw.constexpr):
        buffer = tw.shared((words,), tw.int32)
        buffer[words - 1] = words
        out[0] = buffer[words - 1]

    def launch(kibibytes):
        out = np.zeros(1, np.int32)
        far_end(out, 256 * kibibytes)
        return out[0] // 256

    assert list(map(launch, (16, 200, 16))) == [16, 200, 16]
    with ThreadPoolExecutor(1) as thread:
        assert list(thread.map(launch, (16, 200, 16, 227))) == [16, 200, 16, 227]
