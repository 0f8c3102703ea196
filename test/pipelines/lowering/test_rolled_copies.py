"""Unaligned tiles reach shared memory, and leave it, in loops rather than element by element."""

import numpy as np
import pytest

import tilewright as tw


def integers(*shape):
    return np.random.default_rng(shape).integers(-3, 4, shape).astype(np.float16)


@tw.jit
def product(a, b, out, corner, tile: tw.constexpr):
    rows, depth, columns = tile
    left, right = a.load((corner, corner), (rows, depth), fill=1), b.load((corner, corner), (depth, columns))
    out.store((0, 0), left @ right)


@pytest.mark.parametrize(("tile", "corner"), [((64, 64, 128), -3), ((192, 80, 88), 2)])
def test_operands_are_padded_and_results_clipped(device, tile, corner):
    rows, depth, columns = tile
    a, b = integers(rows - 5, depth - 3), integers(columns - 1, depth - 3).T
    whole = np.full((rows + 1, columns + 1), 7, np.float32)
    product[1](a, b, whole[:, :-2], corner, tile)

    def padded(x, shape, fill):
        return np.pad(x.astype(np.float32), 16, constant_values=fill)[16 + corner :, 16 + corner :][*map(slice, shape)]

    expected = np.full_like(whole, 7)
    expected[:rows, :-2] = (padded(a, (rows, depth), 1) @ padded(b, (depth, columns), 0))[:, :-1]
    np.testing.assert_array_equal(whole, expected)


def test_larger_operands_take_no_more_loads():
    def loads(tile):
        x = integers(3, 3)
        ptx = product.compile(x, x.copy(), x.copy(), 0, tile, target="sm_90a").ptx
        return ptx.count("ld.global")

    assert loads((64, 128, 128)) == loads((64, 64, 64))


def test_a_load_does_not_move_past_a_store_to_its_tensor(device):
    @tw.jit
    def kernel(x, out):
        buffer = tw.shared((64, 64), tw.float16)
        old = x.load((0, 0), (64, 64))
        x.store((0, 0), tw.zeros((64, 64), tw.float16))
        buffer.store((0, 0), old)
        out.store((0, 0), buffer.load((0, 0), (64, 64)))

    x = integers(63, 63)
    kernel[1](cleared := x.copy(), out := np.empty_like(x))
    assert (out == x).all()
    assert not cleared.any()


def test_a_rolled_copy_reads_nothing_beside_its_tile_that_another_program_writes(device):
    @tw.jit
    def fill_and_copy(x, out):
        for (n,) in tw.tiles(out.shape[1:], (100,)):
            x.store((0, n), tw.full((32, 100), 1, tw.float32) * n)
            out.store((0, n), x.load((0, n), (32, 100)))

    x, out = np.zeros((32, 410), np.float32)[:, ::2], np.zeros((200, 32), np.float32).T
    fill_and_copy[2](x, out)
    assert (out == np.arange(200) // 100 * 100).all()
