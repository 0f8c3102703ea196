"""The smallest kernel for each kind of fault that random kernels have found."""

import ml_dtypes
import numpy as np
import pytest

import tilewright as tw
from support import needs


def digits(*shape, dtype=np.float16):
    return np.random.default_rng(shape).integers(-3, 4, shape).astype(dtype)


def product(a, b):
    return a.astype(np.float32) @ b.astype(np.float32).T


def test_a_swizzled_buffer_is_read_at_a_negative_offset(device):
    @tw.jit
    def shift(x, out):
        buffer = tw.shared((32, 16), x.dtype)
        buffer.store((0, 0), x.load((0, 0), (32, 16)))
        out.store((0, 0), buffer.load((0, -1), (32, 16), fill=7))

    x, out = digits(32, 16), np.zeros((32, 16), np.float16)
    shift[1](x, out)
    np.testing.assert_array_equal(out, np.pad(x[:, :-1], ((0, 0), (1, 0)), constant_values=7))


def test_a_widened_load_stays_inside_a_buffer_of_three_words(device):
    @tw.jit(warps=3)
    def total(x, out):
        out[0] = tw.sum(x.load((0,), (96,)))

    x, out = digits(96, dtype=np.float32), np.zeros(1, np.float32)
    total[1](x, out)
    assert out[0] == x.sum()


def test_an_accumulator_of_few_columns_starts_from_a_tile(device):
    @tw.jit
    def add_product(a, b, c):
        c.store((0, 0), tw.dot(a.load((0, 0), (8, 16)), b.load((0, 0), (5, 16)).T, c.load((0, 0), (8, 5))))

    a, b, c = digits(8, 16), digits(5, 16), digits(8, 5, dtype=np.float32)
    expected = c + product(a, b)
    add_product[1](a, b, c)
    np.testing.assert_array_equal(c, expected)


@pytest.mark.parametrize("cluster", [1, 2])
def test_a_block_outlives_the_last_release_of_its_operands(device, cluster):
    @tw.jit(cluster=cluster)
    def one_step(a, b, out):
        for m, n in tw.tiles(out.shape, (64, 16)):
            out.store((m, n), tw.dot(a.load((m, 0), (64, 32)), b.load((n, 0), (16, 32)).T))

    a, b, out = digits(128, 32), digits(16, 32), np.zeros((128, 16), np.float32)
    one_step(a, b, out)
    np.testing.assert_array_equal(out, product(a, b))


def test_a_pair_keeps_in_step_through_turns_that_share_nothing(device):
    @tw.jit(cluster=2, stages=1)
    def with_residual(a, b, residual, out):
        for m, n in tw.tiles(out.shape, (64, 16)):
            acc = tw.zeros((64, 16), tw.float32)
            for k in range(0, a.shape[1], 32):
                acc = tw.dot(a.load((m, k), (64, 32)), b.load((n, k), (16, 32)).T, acc)
            out.store((m, n), acc + residual.load((m, n), (64, 16)))

    a, b, residual, out = digits(256, 64), digits(32, 64), digits(256, 32), np.zeros((256, 32), np.float32)
    with_residual(a, b, residual, out)
    np.testing.assert_array_equal(out, product(a, b) + residual)


def test_the_spare_block_of_a_pair_reads_nothing_that_another_writes(device):
    @tw.jit(cluster=2)
    def accumulate(a, b, sums):
        for m, n in tw.tiles((a.shape[0], b.shape[0]), (64, 16)):
            own = sums[m // 64 + n // 16]
            own.store((0, 0), tw.dot(a.load((m, 0), (64, 32)), b.load((n, 0), (16, 32)).T) + own.load((0, 0), (64, 16)))

    a, b, sums = digits(128, 32), digits(16, 32), digits(2, 64, 16, dtype=np.float32)
    expected = sums + product(a, b).reshape(sums.shape)
    accumulate(a, b, sums)
    np.testing.assert_array_equal(sums, expected)


def test_an_operand_is_read_before_the_kernel_overwrites_it(device):
    @tw.jit
    def consume(a, b, out):
        left = a.load((0, 0), (64, 32))
        a.store((0, 0), tw.zeros_like(left))
        out.store((0, 0), tw.dot(left, b.load((0, 0), (16, 32)).T))

    a, b, out = digits(64, 32), digits(16, 32), np.zeros((64, 16), np.float32)
    expected = product(a, b)
    consume[1](a, b, out)
    np.testing.assert_array_equal(out, expected)
    assert not a.any()


@pytest.mark.parametrize(
    "move", [lambda x: x.T, lambda x: x.reshape((32, 128)).T.reshape((64, 64))], ids=["transpose", "reshape"]
)
@needs.large_shared_memory
def test_a_layout_change_goes_in_pieces_when_shared_memory_is_short(device, move):
    @tw.jit
    def crowded(x, same, moved):
        ballast = tw.shared((54 * 1024,), tw.float32)
        ballast[0] = 1.0
        tile = x.load((0, 0), (64, 64))
        same.store((0, 0), tile)
        moved.store((0, 0), move(tile) + tile * ballast[0])

    x = digits(64, 64, dtype=np.float32)
    same, moved = np.zeros_like(x), np.zeros_like(x)
    crowded[1](x, same, moved)
    np.testing.assert_array_equal(moved, move(x) + x)
    assert "a piece at a time" in str(device.launches[0].explain())


def test_a_wgmma_fits_the_registers_of_two_compute_roles():
    @tw.jit(warps=8, pingpong=True)
    def wide(a, b, out):
        for m, n in tw.tiles(out.shape, (128, 144)):
            out.store((m, n), tw.dot(a.load((m, 0), (128, 32)), b.load((n, 0), (144, 32)).T))

    compiled = wide.compile(*[tw.spec(tw.float16, 2)] * 3, target="sm_90a")
    assert "compute_odd" in compiled.mlir("placed") and "m64n72k16" in compiled.ptx


def test_the_hazards_of_a_deep_nest_are_found_in_few_rounds(monkeypatch):
    from tilewright.pipelines.analysis.hazards.finder import HazardFinder

    def nest(x, tile, depth):
        for _ in range(x.shape[0]):
            tile = tile + tile.T
            tile = nest(x, tile, depth - 1) if depth > 1 else tile
        return tile

    @tw.jit
    def kernel(x, DEPTH: tw.constexpr):
        x.store((0, 0), nest(x, x.load((0, 0), (16, 16)), DEPTH))

    rounds, one_round = [], HazardFinder.iterate
    monkeypatch.setattr(HazardFinder, "iterate", lambda *arguments: rounds.append(1) or one_round(*arguments))
    kernel.compile(tw.spec(tw.float32, 2), DEPTH=12, target="sm_90a")
    assert 12 <= len(rounds) <= 12 * 8


def test_a_block_of_a_cluster_meets_itself_before_it_meets_the_others(device):
    @tw.jit(cluster=2, warps=4)
    def symmetric(x, out):
        tile = x.load((0, 0), (32, 32))
        out.store((0, 0), tile + tile.T)

    x, out = digits(32, 32), np.zeros((32, 32), np.float16)
    symmetric[1](x, out)
    assert (out == x + x.T).all()


def test_dots_that_continue_one_accumulator_share_its_tensor_memory(device):
    @tw.jit
    def two_products(x, w, out):
        acc, earlier = tw.zeros((256, 160), tw.float32), tw.zeros((256,), tw.float32)
        for k in range(0, x.shape[1], 64):
            first = tw.dot(x.load((0, k), (256, 32)), w.load((0, k), (160, 32)).T, acc)
            earlier += tw.max(acc, 1)
            acc = tw.dot(x.load((0, k + 32), (256, 32)), w.load((0, k + 32), (160, 32)).T, first)
        out.store((0, 0), acc + earlier[:, None])

    x, w, out = digits(256, 128), digits(160, 128), np.zeros((256, 160), np.float32)
    two_products[1](x, w, out)
    assert (out == product(x, w) + product(x[:, :64], w[:, :64]).max(1, keepdims=True)).all()


def test_a_load_that_starts_early_spares_the_registers_of_a_running_product(device):
    @tw.jit
    def cropped(x, w, out):
        acc = tw.zeros((100, 16), tw.int32)
        for k in range(0, w.shape[1], 32):
            acc = tw.dot(x.load((0, k), (103, 32))[:100], w.load((0, k), (16, 32)).T, acc)
        out.store((0, 0), acc)

    x, w, out = digits(96, 103, dtype=np.int8).T, digits(16, 99, dtype=np.int8)[:, :96], np.zeros((100, 16), np.int32)
    cropped[1](x, w, out)
    assert (out == product(x[:100], w)).all()


def test_ping_pong_does_not_repeat_a_loop_over_groups_before_its_own(device):
    @tw.jit(pingpong=True)
    def count_and_multiply(counts, a, b, out):
        for group, _ in tw.tiles(lambda group: (a.shape[0],), (64,), groups=2):
            counts[group].atomic_add((0,), tw.ones((4,), tw.float32))
        for m, n in tw.tiles(out.shape, (64, 64)):
            acc = tw.zeros((64, 64), tw.float32)
            for k in range(0, a.shape[1], 64):
                acc += a.load((m, k), (64, 64)) @ b.load((n, k), (64, 64)).T
            out.store((m, n), acc)

    a, b = digits(128, 128), digits(64, 128)
    counts, out = np.zeros((2, 3), np.float32), np.zeros((128, 64), np.float32)
    count_and_multiply(counts, a, b, out)
    assert (counts == 2).all()
    np.testing.assert_array_equal(out, product(a, b))


def test_gathered_rows_that_are_selected_reach_shared_memory_a_word_at_a_time():
    @tw.jit(warps=2)
    def gathered(x, w, out):
        for m, n in tw.tiles(out.shape, (72, 4)):
            acc = tw.zeros((72, 4), tw.float32)
            for k in range(0, w.shape[0], 32):
                rows = (tw.arange(72) + m) % 5
                rows = tw.concatenate((rows, rows), 0)
                rows = tw.minimum(tw.abs(rows), rows)[0:72] + tw.arange(72) % 9
                acc = tw.dot(x[:, m % 5 :: 2].gather(rows, (k,), (72, 32)), w.load((k, n), (32, 4)), acc)
            out.store((m, n), acc)

    x, w, out = digits(13, 64, dtype=np.float32), digits(32, 4, dtype=np.float32), np.zeros((72, 4), np.float32)
    with tw.simulate("sm_80"):
        gathered(x, w, out)
    np.testing.assert_array_equal(out, x[np.arange(72) % 5 + np.arange(72) % 9, ::2] @ w)


def test_int16_is_not_added_in_pairs_which_some_ptxas_get_wrong(device):
    @tw.jit(warps=4)
    def remainders(x, out):
        buffer = tw.shared((17, 17), tw.int16)
        buffer.store((0, 0), x.load((0, 0), (17, 34)).view(tw.int16) % 61)
        out.store((0, 0), buffer.load((0, 0), (17, 17)))

    x, out = digits(17, 34, dtype=np.int8), np.zeros((17, 17), np.int16)
    remainders[1](x, out)
    np.testing.assert_array_equal(out, x.view(np.int16) % 61)
    assert "add.s16x2" not in device.launches[0].ptx


def test_an_mma_between_two_masked_accesses_is_not_copied_into_the_arms_of_a_branch():
    @tw.jit
    def chained(a, b, c, out):
        for m, n in tw.tiles(out.shape, (7, 100)):
            acc = tw.zeros((7, 100), tw.float32)
            for k in range(0, 48, 16):
                scores = tw.dot(a.load((m, 0), (7, 32)), b.load((k, 0), (16, 32)).T)
                acc = tw.dot(tw.clip(scores, -3, 3).to(tw.float16), c.load((k, n), (16, 100)), acc)
            out.store((m, n), acc)

    a, b, c, out = digits(7, 29), digits(48, 29), digits(48, 100), np.zeros((7, 100), np.float32)
    with tw.simulate("sm_86"):
        chained(a, b, c, out)
    np.testing.assert_array_equal(out, product(product(a, b).clip(-3, 3), c.T))


@needs.tmem
def test_products_of_different_widths_share_an_accumulator_that_fills_tensor_memory(device):
    @tw.jit
    def both(a8, b8, a, b, out):
        for m, n in tw.tiles(out.shape, (256, 144)):
            acc = tw.zeros((256, 144), tw.float32)
            for k in range(0, a.shape[1], 32):
                acc = tw.dot(a8.load((m, k), (256, 32)), b8.load((n, k), (144, 32)).T, acc)
                acc = tw.dot(a.load((m, k), (256, 32)), b.load((n, k), (144, 32)).T, acc)
            out.store((m, n), acc)

    a, b, out = digits(200, 64), digits(144, 64), np.zeros((200, 144), np.float32)
    both(a.astype(ml_dtypes.float8_e4m3fn), b.astype(ml_dtypes.float8_e4m3fn), a, b, out)
    np.testing.assert_array_equal(out, 2 * product(a, b))


@pytest.mark.parametrize(("columns", "is_searched"), [(32, True), (128, False)])
def test_llvm_seeks_pairs_of_f32_only_in_short_rows(columns, is_searched):
    """In long ones, the search can take many minutes."""

    @tw.jit(warps=1)
    def multiply(a, b, out):
        out.store((0, 0), a.load((0, 0), (32, columns)) * b.load((0, 0), (32, columns)))

    x = np.zeros((128, 128), np.float32)
    lowered = multiply.compile(x, x, x.copy(), target="sm_100a").mlir("nvvm")
    assert ("noimplicitfloat" not in lowered) == is_searched


@needs.wgmma
def test_a_fence_in_a_rotated_loop_leaves_no_earlier_store_without_its_barrier(device):
    @tw.jit(warps=8, cluster=2)
    def attend(q, k, v, out):
        query, acc, sums = q.load((0, 0), (64, 64)), tw.zeros((64, 32)), tw.zeros((64, 1))
        for n in range(0, k.shape[0], 16):
            weights = tw.clip(tw.dot(query, k.load((n, 0), (16, 64)).T), -3, 3).to(v.dtype)
            values = v.load((n, 0), (16, 32))
            acc = tw.dot(weights, values, acc)
            sums += tw.sum(query, 1, keepdims=True) + tw.sum(values)
        out.store((0, 0), acc + sums)

    q, k, v, out = digits(64, 64), digits(48, 64), digits(48, 32), np.zeros((64, 32), np.float32)
    attend[1](q, k, v, out)
    sums = 3 * q.sum(1, np.float32, keepdims=True) + v.sum(dtype=np.float32)
    np.testing.assert_array_equal(out, product(np.clip(product(q, k), -3, 3), v.T) + sums)


@needs.wgmma
def test_every_block_multicasts_a_part_of_an_unpadded_tile_at_the_edge(device):
    @tw.jit(cluster=4, stages=2)
    def multiply(a, b, out):
        for m, n in tw.tiles(out.shape, (64, 16)):
            acc = tw.zeros((64, 16), tw.float32)
            for k in range(0, a.shape[1], 32):
                acc = tw.dot(a.load((m, k), (64, 32), unpadded=0), b.load((n, k), (16, 32)).T, acc)
            out.store((m, n), acc)

    a, b, out = digits(5, 256), digits(16, 256), np.zeros((5, 16), np.float32)
    multiply(a, b, out)
    np.testing.assert_array_equal(out, product(a, b))


@needs.wgmma
@pytest.mark.parametrize(("scaled_in_loop", "unchanging"), [(False, 128), (True, 128), (False, 16), (True, 112)])
def test_an_operand_in_registers_outlasts_a_later_product_of_its_loop(device, scaled_in_loop, unchanging):
    @tw.jit(warps=8)
    def attend(q, k, v, out):
        query, acc, top = q.load((0, 0), (128, 128)), tw.zeros((128, 128)), tw.zeros((128, 1))
        doubled = query * 2
        for n in range(0, k.shape[0], 128):
            left = query * 2 if scaled_in_loop else doubled
            if unchanging < 128:
                moved = (query.to(tw.float32) + n // 128).to(query.dtype)
                left = tw.concatenate([left[:, :unchanging], moved[:, unchanging:]], 1)
            scores = tw.dot(left, k.load((n, 0), (128, 128)).T)
            top = tw.maximum(top, tw.max(scores, 1, keepdims=True))
            acc = tw.dot(tw.clip(scores, -3, 3).to(v.dtype), v.load((n, 0), (128, 128)), tw.minimum(acc, top))
        out.store((0, 0), acc)

    q, k, v, out = digits(128, 128), digits(256, 128), digits(256, 128), np.zeros((128, 128), np.float32)
    attend[1](q, k, v, out)
    expected, top = np.zeros_like(out), 0
    for step, (keys, values) in enumerate(zip(np.split(k, 2), np.split(v, 2), strict=True)):
        scores = product(np.where(np.arange(128) < unchanging, 2 * q, q + step), keys)
        top = np.maximum(top, scores.max(1, keepdims=True))
        expected = np.minimum(expected, top) + product(np.clip(scores, -3, 3), values.T)
    np.testing.assert_array_equal(out, expected)
    # The fault is ptxas's, so on the simulator only the read that prevents it can be seen.
    assert attend.compile(q, k, v, out, target="sm_90a").ptx.count("@never st.shared") == unchanging // 16
