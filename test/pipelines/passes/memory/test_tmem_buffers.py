"""`tw.tmem` buffers hold what was stored, for every element width, warp count and kind of offset."""

import numpy as np
import pytest

import tilewright as tw


@tw.jit(warps=1)
def copy_through(x, out, SIZE: tw.constexpr):
    for (i,) in tw.tiles(x.shape, (SIZE,)):
        buffer = tw.tmem((SIZE,), x.dtype)
        buffer.store((0,), x.load((i,), (SIZE,)))
        out.store((i,), buffer.load((0,), (SIZE,)))


@tw.jit
def patch_and_peek(base, patch, out, store_at, load_at, shapes: tw.constexpr, fixed: tw.constexpr):
    """Fills a buffer, overwrites a part and reads another. `fixed` holds the same offsets as constants, or is None."""
    store_at, load_at = fixed or (store_at, load_at)
    origin = (0,) * base.ndim
    buffer = tw.tmem(shapes[0], base.dtype)
    buffer.store(origin, base.load(origin, shapes[0]))
    buffer.store(store_at, patch.load(origin, shapes[1]))
    out.store(origin, buffer.load(load_at, shapes[2], fill=7))


def check_patch_and_peek(dtype, warps, shapes, store_at, load_at, constant):
    random, margin = np.random.default_rng(0), 2 * max(map(max, shapes))
    base, patch, out = (random.integers(8, 120, shape).astype(dtype) for shape in shapes)
    fixed = (store_at, load_at) if constant else None
    patch_and_peek.options(warps=warps)(base, patch, out, store_at, load_at, shapes, fixed)

    def part(at, shape):
        return tuple(slice(margin + start, margin + start + size) for start, size in zip(at, shape, strict=True))

    padded = np.pad(base, margin)
    padded[part(store_at, patch.shape)] = patch
    expected = np.pad(padded[part((0,) * base.ndim, base.shape)], margin, constant_values=7)
    np.testing.assert_array_equal(out, expected[part(load_at, out.shape)])


@pytest.mark.parametrize("length", [12800, 12801])
def test_one_warp_copies_through_tmem(device, length):
    x = np.random.default_rng(0).standard_normal(length, np.float32)
    out = np.zeros_like(x)
    copy_through(x, out, 1280)
    np.testing.assert_array_equal(out, x)
    assert device.launches[0].tmem_columns == 64 * device.has_tmem
    assert ".maxntid 32," in device.launches[0].ptx


@pytest.mark.parametrize("seed", range(1, 6))
def test_the_copy_is_right_under_any_interleaving(seed):
    x = np.arange(12801, dtype=np.float32)
    out = np.zeros_like(x)
    with tw.simulate("sm_100a", seed=seed, sms=seed):
        copy_through(x, out, 1280)
    np.testing.assert_array_equal(out, x)


@pytest.mark.parametrize("length", [12800, 12801])
def test_one_warp_holds_a_whole_array(device, length):
    @tw.jit(warps=1)
    def stash(x, out):
        buffer = tw.tmem((length,), tw.float32)
        for i in range(0, length, 256):
            buffer.store((i,), x.load((i,), (256,)))
        for i in range(0, length, 256):
            out.store((i,), buffer.load((i,), (256,)))

    x = np.arange(length, dtype=np.float32)
    out = np.zeros_like(x)
    stash(x, out)
    np.testing.assert_array_equal(out, x)
    assert device.launches[0].tmem_columns == 512 * device.has_tmem


@pytest.mark.parametrize("warps", range(1, 9))
def test_each_warp_count(device, warps):
    dtype = (np.int8, np.float16, np.float32)[warps % 3]
    check_patch_and_peek(dtype, warps, ((128, 16), (128, 8), (128, 16)), (0, 8), (0, 0), constant=True)


ACCESSES = {
    "whole cells": (np.float32, 4, ((128, 32), (128, 16), (128, 8)), (0, 16), (0, 24)),
    "half the lanes": (np.float16, 8, ((64, 32), (64, 16), (64, 32)), (0, 16), (0, 0)),
    "part of a cell": (np.int8, 2, ((40, 11), (5, 3), (9, 6)), (30, 5), (28, 2)),
    "over the edges": (np.float16, 4, ((100, 10), (16, 4), (24, 16)), (90, -1), (85, -3)),
    "all outside": (np.float32, 4, ((128, 8), (128, 8), (128, 8)), (0, 8), (0, -8)),
    "one axis": (np.int16, 3, ((1001,), (77,), (200,)), (950,), (851,)),
    "three axes": (np.int32, 1, ((33, 3, 5), (2, 2, 2), (4, 3, 5)), (31, 1, 2), (30, 0, 0)),
}


@pytest.mark.parametrize("constant", [True, False], ids=["constant", "run-time"])
@pytest.mark.parametrize("case", ACCESSES)
def test_each_kind_of_offset(device, case, constant):
    check_patch_and_peek(*ACCESSES[case], constant)


def test_aligned_run_time_offsets_need_no_shared_memory(device):
    @tw.jit(warps=4)
    def reverse_blocks(x, out):
        buffer = tw.tmem((128, 64), x.dtype)
        for i in range(0, x.shape[1], 16):
            buffer.store((0, i), x.load((0, i), (128, 16)))
        for i in range(5):
            out.store((0, 16 * i), buffer.load((0, 48 - 16 * i), (128, 16), fill=-1))

    x = np.arange(128 * 80, dtype=np.float32).reshape(128, 80)
    out = np.zeros_like(x)
    reverse_blocks(x, out)
    np.testing.assert_array_equal(out, np.hstack([*np.hsplit(x, 5)[3::-1], np.full((128, 16), -1)]))
    assert "not whole cells" not in device.launches[0].explain()


@pytest.mark.parametrize("seed", range(4))
def test_columns_that_other_warps_reuse_at_another_width(seed):
    @tw.jit(warps=8)
    def reuse(x, first, second):
        wide, narrow = tw.tmem((128, 64), tw.float32), tw.tmem((128, 128), tw.float16)
        wide.store((0, 0), x.load((0, 0), (128, 64)))
        first.store((0, 0), wide.load((0, 0), (128, 64)))
        narrow.store((0, 0), x.load((0, 0), (128, 128)))
        second.store((0, 0), narrow.load((0, 0), (128, 128)))

    x = np.random.default_rng(0).integers(0, 1000, (128, 128)).astype(np.float32)
    first, second = np.zeros((128, 64), np.float32), np.zeros((128, 128), np.float16)
    with tw.simulate("sm_100a", seed=seed) as run:
        reuse(x, first, second)
    np.testing.assert_array_equal(first, x[:, :64])
    np.testing.assert_array_equal(second, x)
    assert run.launches[0].tmem_columns == 64
    between = run.launches[0].ptx.rpartition("tcgen05.st")[0].partition("tcgen05.ld")[2]
    assert "tcgen05.fence::before_thread_sync" in between


def test_hopper_says_where_a_buffer_does_not_fit():
    @tw.jit
    def large(out):
        everything = tw.tmem((128, 512), tw.float32)
        everything.store((0, 0), tw.ones((128, 4)))
        out.store((0, 0), everything.load((0, 0), (128, 4)))

    out = tw.spec(tw.float32, 2)
    assert large.compile(out, target="sm_100a").tmem_columns == 512
    with pytest.raises(tw.CompileError, match="256 KiB of shared memory; sm_90a has 227 KiB") as caught:
        large.compile(out, target="sm_90a")
    assert "everything = tw.tmem((128, 512), tw.float32)" in str(caught.value)
