import pathlib
import runpy

import ml_dtypes
import numpy as np
import pytest

import tilewright as tw
from support import needs
from tilewright.kernels import matmul
from tilewright.kernels.gemm import schedule as matmul_schedule
from tilewright.kernels.gemm.schedule import Plan, Product
from tilewright.kernels.gemm.tilings import Schedule

bf16, fp8 = ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn


def whole(*shape, dtype=np.float16):
    """Small whole numbers, whose products are exact in any order of summation."""
    return np.random.default_rng(shape).integers(-3, 4, shape).astype(dtype)


def product(a, b):
    return a.astype(np.float64) @ b.astype(np.float64)


def assert_equal(actual, expected, dtype):
    assert (actual.dtype, actual.shape) == (dtype, np.shape(expected))
    np.testing.assert_array_equal(actual.astype(np.float64), np.asarray(expected).astype(dtype).astype(np.float64))


OPERANDS = {
    "aligned": lambda: (whole(136, 200), whole(200, 264)),
    "b transposed": lambda: (whole(136, 200), whole(264, 200).T),
    "a transposed": lambda: (whole(200, 136).T, whole(200, 72)),
    "ragged": lambda: (whole(37, 29), whole(29, 53)),
    "two bytes in": lambda: (whole(40 * 64 + 1)[1:].reshape(40, 64), whole(64, 48)),
    "every other column": lambda: (whole(40, 128)[:, ::2], whole(64, 48)[::-1]),
    "stride of zero": lambda: (np.broadcast_to(whole(64), (40, 64)), whole(64, 48)),
    "batches broadcast": lambda: (whole(2, 1, 24, 32), whole(3, 32, 40)),
    "batch of a": lambda: (whole(3, 24, 32), whole(32, 40)),
    "vector a": lambda: (whole(72), whole(2, 72, 40)),
    "vector b": lambda: (whole(40, 72), whole(72)),
    "two vectors": lambda: (whole(72), whole(72)),
    "no depth": lambda: (whole(24, 0), whole(0, 40)),
    "no rows": lambda: (whole(0, 32), whole(32, 40)),
}


@pytest.mark.parametrize("case", OPERANDS)
def test_operands(device, case):
    a, b = OPERANDS[case]()
    assert_equal(matmul(a, b), product(a, b), np.float16)


@pytest.mark.parametrize(
    ("dtype", "result"), [(bf16, bf16), (np.float32, np.float32), (fp8, bf16), (np.int8, np.int32)]
)
def test_dtypes(device, dtype, result):
    a, b = whole(70, 160, dtype=dtype), whole(48, 160, dtype=dtype).T
    assert_equal(matmul(a, b), product(a, b), result)


def test_f32_keeps_its_precision(device):
    a = np.full((16, 16), 1 + 2.0**-20, np.float32)
    assert_equal(matmul(a, np.eye(16, dtype=np.float32)), a, np.float32)


@pytest.mark.parametrize("target", ["sm_90a", "sm_100a"])
@pytest.mark.parametrize("sms", [1, 3])
def test_several_tiles_for_each_block(target, sms):
    a, b = whole(384, 72), whole(504, 72).T
    with tw.simulate(target, sms=sms):
        assert_equal(matmul(a, b), product(a, b), np.float16)


def test_extras_of_every_broadcast_shape(device):
    a, b = whole(2, 40, 32), whole(2, 32, 56)
    extras = whole(56, dtype=bf16), whole(40, 1), whole(2, 1, 1), whole(40, 56) > 0, whole(2, 40, 56), whole(), 0.5

    def epilogue(acc, bias, row, batch, mask, residual, element, number, xp=tw):
        return xp.where(mask, (acc + bias) * row, batch) + residual + element * number

    wanted = epilogue(product(a, b), extras[0].astype(np.float64), *extras[1:], xp=np)
    extras = *extras[:5], np.asarray(extras[5]), extras[6]
    assert_equal(matmul(a, b, *extras, epilogue=epilogue, out_dtype=tw.float32), wanted, np.float32)


def test_a_bias_is_loaded_as_a_vector(device):
    a, b, bias = whole(40, 32), whole(32, 56), np.broadcast_to(whole(56), (40, 56))
    assert_equal(matmul(a, b, bias, epilogue=lambda acc, bias: acc + bias), product(a, b) + bias, np.float16)
    assert "!tw.global<tensor<?xf16>>" in device.launches[0].mlir("tile")


def test_two_accumulators_and_two_outputs(device):
    a, gate, up = whole(72, 64), whole(64, 80), whole(80, 64).T
    gated, active = matmul(a, (gate, up), epilogue=lambda g, u: (tw.relu(g) * u, g > 0))
    assert_equal(gated, np.maximum(product(a, gate), 0) * product(a, up), np.float16)
    assert_equal(active, product(a, gate) > 0, np.bool_)


@pytest.mark.parametrize("rows", [1, 40])
def test_out_may_be_a_view_and_one_of_the_extras(device, rows):
    a, b, parent = whole(rows, 32), whole(32, 203), np.full((rows, 256), 7, np.float32)
    out = parent[:, :203]
    assert matmul(a, b, out, epilogue=lambda acc, old: acc + old, out=out) is out
    assert_equal(parent, np.pad(product(a, b), [(0, 0), (0, 53)]) + 7, np.float32)


def test_torch_in_and_torch_out():
    torch = pytest.importorskip("torch")
    a, b = torch.from_numpy(whole(40, 32)), torch.from_numpy(whole(32, 56))
    with tw.simulate():
        assert torch.equal(matmul(a, b, out_dtype=torch.float32), a.float() @ b.float())


A, B = whole(8, 16), whole(16, 16)


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: matmul(A, A), ValueError, "inner extents, 16 and 8"),
        (lambda: matmul(A, B.astype(np.float32)), TypeError, "a is float16 but b is float32"),
        (lambda: matmul(A > 0, B > 0), TypeError, "a is bool"),
        (lambda: matmul(A, "b"), TypeError, "b must be a tensor"),
        (lambda: matmul(whole(2, 8, 16), whole(3, 16, 4)), ValueError, "batch axes"),
        (lambda: matmul(A, (B, A.T)), ValueError, "one shape"),
        (lambda: matmul(A, B, A), TypeError, "need an epilogue"),
        (lambda: matmul(A, B, B, epilogue=lambda acc, x: acc), ValueError, r"extra\[0\] has the shape"),
        (lambda: matmul(A, B, A, epilogue=lambda acc: acc), tw.CompileError, "too many positional"),
        (lambda: matmul(A, B, epilogue=lambda acc: acc - tw.max(acc)), tw.CompileError, "reduction is not allowed"),
        (lambda: matmul(A, B, epilogue=lambda acc: None), tw.CompileError, "must return a tile"),
        (lambda: matmul(A, B, out=B.copy()), ValueError, "out has the shape"),
        (lambda: matmul(A, B, out=A.copy(), out_dtype=tw.float32), TypeError, "out_dtype is float32"),
        (lambda: matmul(A, (B, B), out=A.copy()), ValueError, "there are 2 results"),
        (lambda: matmul(A, B, out=A), ValueError, "out overlaps a"),
    ],
)
def test_bad_calls_are_refused_before_a_launch(call, error, words):
    with tw.simulate() as run, pytest.raises(error, match=words):
        call()
    assert not run.launches


def plan(m, n, k, accumulators=1):
    return matmul_schedule.plan(1, m, n, k, Product(tw.bfloat16, accumulators, False, tw.Device("sm_90a", 132)))[:2]


def test_a_large_product_whose_epilogue_loads_tiles_does_not_share_steps():
    product = Product(tw.bfloat16, 1, False, tw.Device("sm_90a", 132), reads_tiles=True)
    assert not any(
        matmul_schedule.plan(1, m, 14336, 4096, product).schedule.spans_the_grid for m in range(2048, 8193, 128)
    )


def test_tiles_shrink_to_fill_the_gpu_and_to_fit_the_accumulators():
    def area(size, accumulators=1):
        schedule, _ = plan(size, size, size, accumulators)
        return schedule.rows * schedule.columns

    assert area(512) < area(8192, accumulators=2) < area(8192)


def test_few_tiles_and_a_long_k_split_it():
    assert plan(128, 256, 32768)[1] > 1
    many_tiles, _ = plan(4096, 4096, 32768)
    assert (many_tiles.split, many_tiles.sharing) == (False, 1)
    assert plan(48, 448, 4096)[0].sharing > 1


def test_a_short_matrix_gives_nearly_every_sm_its_own_part_of_the_weights():
    schedule, _ = plan(16, 8192, 8192)
    assert 120 <= tw.cdiv(8192, schedule.columns) <= 132


def test_a_grid_shrinks_only_a_little_and_only_to_fill_its_waves():
    def blocks(m):
        return matmul_schedule.even_grid(Schedule(128, 256, 64), 1, m, 4096, tw.Device("sm_90a", 132))

    assert (blocks(4096), blocks(1024), blocks(1152)) == (128, None, None)


def test_an_even_grid_covers_every_tile(device, monkeypatch):
    monkeypatch.setattr(matmul_schedule, "even_grid", lambda *problem: 2)
    a, b = whole(263, 40), whole(397, 40).T
    assert_equal(matmul(a, b), product(a, b), np.float16)


@pytest.mark.parametrize(("n", "k"), [(4096, 4096), (28672, 4096), (8192, 28672), (1000, 77), (256, 16384)])
def test_a_sweep_of_m_compiles_a_dozen_kernels_at_most(n, k):
    schedules = {plan(m, n, k)[0] for m in range(1, 8193, 3)}
    assert len(schedules) + any(schedule.split for schedule in schedules) <= 12


SCHEDULES = {
    "swapped": (Schedule(24, 128, 64, swapped=True), 1),
    "swapped and narrow": (Schedule(16, 40, 128, swapped=True), 1),
    "three warpgroups": (Schedule(192, 48, 64), 1),
    "paired": (Schedule(128, 64, 64, cluster=2), 1),
    "a square of blocks": (Schedule(64, 64, 64, cluster=4), 1),
    "ping-pong": (Schedule(64, 32, 64, pingpong=True), 1),
    "stream-K": (Schedule(64, 64, 32, stream_k=True), 4),
    "stream-K in equal parts": (Schedule(80, 192, 32, swapped=True, stream_k=True), 4),
    "shared in a cluster": (Schedule(32, 64, 64, swapped=True, stream_k=True, cluster=3), 3),
    "split": (Schedule(64, 64, 64, split=True), 3),
    "split with an empty part": (Schedule(64, 64, 128, split=True), 4),
}


@pytest.mark.parametrize("case", SCHEDULES)
def test_every_kind_of_schedule_honours_the_epilogue(device, monkeypatch, case):
    monkeypatch.setattr(matmul_schedule, "plan", lambda *problem: Plan(*SCHEDULES[case]))
    a, b, bias, residual = whole(70, 264), whole(139, 264).T, whole(139), whole(70, 144)[:, :139]
    out = np.full((70, 144), 7, np.float16)
    # The launcher would replay an earlier case's launch for the same shapes, were it not for this closure.
    matmul(
        a, b, bias, residual, epilogue=lambda acc, bias, extra: acc + bias - extra if case else acc, out=out[:, :139]
    )
    assert_equal(out[:, :139], product(a, b) + bias - residual, np.float16)
    assert (out[:, 139:] == 7).all()
    assert len(device.launches) == 1 + SCHEDULES[case][0].split


def test_the_linear_example(device, capsys):
    runpy.run_path(str(pathlib.Path(__file__).parents[3] / "examples" / "linear.py"), run_name="__main__")
    assert "matches the float64 reference" in capsys.readouterr().out


@needs.tma
def test_a_product_that_adds_to_its_output_stores_every_slice_by_tma(device, monkeypatch):
    monkeypatch.setattr(matmul_schedule, "plan", lambda *problem: Plan(Schedule(64, 256, 64)))
    a, b, total = whole(70, 72), whole(264, 72).T, whole(70, 264).astype(np.float32)
    expected = product(a, b) + total
    matmul(a, b, total, epilogue=lambda acc, old: acc + old, out=total)
    assert_equal(total, expected, np.float32)
    assert "store does not use TMA" not in device.launches[0].explain()
