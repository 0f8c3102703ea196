"""On Hopper, a warpgroup of its own gathers a product's operands ahead of their use."""

import numpy as np
import pytest

import tilewright as tw

RANDOM = np.random.default_rng(0)


def whole(rows, columns):
    """Small integers, in rows that start at multiples of 16 bytes and are followed by NaNs."""
    padded = np.full((rows, tw.cdiv(columns, 8) * 8 + 8), np.nan, np.float16)
    padded[:, :columns] = RANDOM.integers(-3, 4, (rows, columns))
    return padded[:, :columns]


def rows_of(matrix, numbers):
    inside = (numbers >= 0) & (numbers < len(matrix))
    return np.where(inside[:, None], matrix[np.where(inside, numbers, 0)], 0).astype(np.float32)


def gathers_ahead(device):
    return any("tw.async_gather" in compiled.mlir("async") for compiled in device.launches)


@tw.jit
def routed(x, numbers, w, out, side: tw.constexpr, BM: tw.constexpr = 64, BK: tw.constexpr = 64):
    for m, n in tw.tiles(out.shape, (BM, 64)):
        acc = tw.zeros((BM, 64), tw.float32)
        for k in range(0, x.shape[1], BK):
            if side == "right":
                right = w.gather(numbers.load((n,), (64,)), (k,), (BK,))
                acc = tw.dot(x.load((m, k), (BM, BK)), right.T, acc)
            else:
                left = x.gather(numbers.load((m,), (BM,)), (k,), (BK,))
                acc = tw.dot(left + left if side == "doubled" else left, w.load((n, k), (64, BK)).T, acc)
        out.store((m, n), acc)


@pytest.mark.parametrize(
    ("side", "depth", "constants", "options"),
    [
        ("left", 136, {}, {}),
        ("left", 77, {"BM": 128}, {"stages": 1}),
        ("left", 104, {"BM": 40, "BK": 48}, {"pingpong": True}),
        ("left", 136, {}, {"cluster": 2}),
        ("right", 131, {}, {}),
        ("doubled", 136, {}, {}),
    ],
)
@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_rows_outside_and_columns_past_the_end_are_zeros(device, side, depth, constants, options, dtype):
    x, w, numbers = whole(150, depth), whole(150, depth), RANDOM.integers(-9, 160, 150).astype(dtype)
    out = np.empty((150, 150), np.float32)
    routed.options(**options)(x, numbers, w, out, side, **constants)
    left, right = (x, rows_of(w, numbers)) if side == "right" else (rows_of(x, numbers), w)
    assert (out == (1 + (side == "doubled")) * left.astype(np.float32) @ right.astype(np.float32).T).all()
    assert gathers_ahead(device) == (device.mma == "wgmma")


@tw.jit
def paged(weights, values, pages, out):
    """Each step reads a page of 16 rows for each of four numbers, as attention over a paged cache does."""
    acc = tw.zeros((64, 64), tw.float32)
    for k in range(0, weights.shape[1], 64):
        tokens = k + tw.arange(64)
        rows = pages.gather(tokens // 16, (), ()) * 16 + tokens % 16
        acc = tw.dot(weights.load((0, k), (64, 64)), values.gather(rows, (0,), (64,)), acc)
    out.store((0, 0), acc)


def test_row_numbers_are_computed_again_at_each_step(device):
    weights, values, pages = whole(64, 192), whole(192, 64), RANDOM.permutation(12).astype(np.int32)
    paged(weights, values, pages, out := np.empty((64, 64), np.float32))
    assert (out == weights.astype(np.float32) @ rows_of(values, (16 * pages[:, None] + np.arange(16)).ravel())).all()
    assert gathers_ahead(device) == (device.mma == "wgmma")


@pytest.mark.parametrize(
    ("fault", "complaint"),
    [
        (("columns = 64", "columns = 60"), "multiples of 16 bytes"),
        (("columns = 64", "columns = 32"), "the rows need the layout"),
    ],
)
def test_the_verifier_refuses_a_gather_that_threads_cannot_make(fault, complaint, tmp_path):
    halves, numbers = tw.spec(tw.float16, 2), tw.spec(tw.int32, 1)
    text = routed.compile(halves, numbers, halves, halves, "left", target="sm_90a").mlir("async")
    assert fault[0] in text
    (tmp_path / "faulty.mlir").write_text(text.replace(*fault))
    with pytest.raises(tw.CompileError, match=complaint):
        tw.load_kernel(tmp_path / "faulty.mlir")


@tw.jit
def by_running_sum(x, steps, w, out):
    rows, acc = tw.cumsum(steps.load((0,), (64,)), 0), tw.zeros((64, 64), tw.float32)
    for k in range(0, x.shape[1], 64):
        acc = tw.dot(x.gather(rows, (k,), (64,)), w.load((0, k), (64, 64)).T, acc)
    out.store((0, 0), acc)


def test_row_numbers_that_need_other_threads_are_gathered_in_place():
    x, w, steps = whole(100, 128), whole(64, 128), RANDOM.integers(0, 3, 64).astype(np.int32)
    with tw.simulate("sm_90a") as run:
        by_running_sum(x, steps, w, out := np.empty((64, 64), np.float32))
    assert (out == rows_of(x, steps.cumsum()) @ w.astype(np.float32).T).all()
    assert "this gather is not asynchronous: its row numbers" in run.launches[0].explain()
