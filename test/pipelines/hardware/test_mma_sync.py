"""The targets whose tensor cores are `mma.sync`."""

import ml_dtypes
import numpy as np
import pytest
from fuzz.compare import check

import tilewright as tw
from tilewright import kernels
from tilewright.core.targets import as_target, requested_target
from tilewright.pipelines.assemble import to_cubin
from tilewright.simulator import chips

TARGETS = ["sm_80", "sm_86", "sm_89", "sm_120a", "sm_121a"]
FP8 = [ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2]


def integers(seed, *shape, dtype=np.float16):
    return np.random.default_rng(seed).integers(-3, 4, shape).astype(dtype)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("is_transposed", [False, True])
def test_a_product_is_exact_and_its_copies_are_asynchronous(target, is_transposed):
    a, b = integers(0, 72, 328), integers(1, 136, 328).T if is_transposed else integers(1, 328, 136)
    with tw.simulate(target) as run:
        found = kernels.matmul(a, b, out_dtype=tw.float32)
    assert (found == a.astype(np.float32) @ b.astype(np.float32)).all()
    assert "mma.sync" in run.launches[0].ptx
    assert ("cp.async.bulk" if target.startswith("sm_12") else "cp.async.cg") in run.launches[0].ptx


@pytest.mark.parametrize(
    ("target", "dtype"), [("sm_86", np.int8), ("sm_103a", np.int8), ("sm_86", FP8[0]), ("sm_89", FP8[1])]
)
def test_eight_bit_operands_reach_the_tensor_cores(target, dtype):
    a, b = integers(0, 64, 160, dtype=dtype), integers(1, 64, 160, dtype=dtype).T
    with tw.simulate(target) as run:
        found = kernels.matmul(a, b, out_dtype=tw.float32)
    assert (found == a.astype(np.float32) @ b.astype(np.float32)).all()
    assert "mma.sync" in run.launches[0].ptx


@pytest.mark.parametrize("target", ["sm_86", "sm_120a"])
def test_attention_agrees_with_numpy(target):
    q, k, v = (integers(seed, 1, 1, 150, 64) / np.float16(4) for seed in range(3))
    with tw.simulate(target):
        found = kernels.attention(q, k, v, causal=True)
    weights = np.tril(np.exp(q.astype(np.float64) @ k.swapaxes(2, 3) / 8))
    np.testing.assert_allclose(found, weights / weights.sum(3, keepdims=True) @ v, atol=1e-3)


@tw.jit
def convert(x, out):
    for corner in tw.tiles(x.shape, (4096,)):
        out.store(corner, x.load(corner, (4096,)).to(out.dtype))


@pytest.mark.parametrize("fp8", FP8)
def test_software_fp8_has_the_bits_of_the_instructions(fp8):
    halves, codes = np.arange(1 << 16, dtype=np.uint16).view(np.float16), np.arange(256, dtype=np.uint8).view(fp8)
    found = []
    for target in "sm_86", "sm_89":
        narrowed, widened = np.empty(halves.shape, fp8), np.empty(codes.shape, np.float32)
        with tw.simulate(target):
            convert(halves.astype(np.float32), narrowed)
            convert(codes, widened)
        found.append(np.concatenate([narrowed.astype(np.float32), widened]))
    np.testing.assert_array_equal(*found)


def test_bf16_sums_leave_their_neighbours_alone_without_the_atomic():
    @tw.jit
    def column_sums(x, out):
        for (row,) in tw.tiles(x.shape[:1], (1,)):
            out.atomic_add((0,), x.load((row, 0), (1, 64)).reshape(64))

    x, whole = integers(0, 5, 33, dtype=ml_dtypes.bfloat16), np.ones(36, ml_dtypes.bfloat16)
    with tw.simulate("sm_86"):
        column_sums(x, whole[1:34])
    assert (whole == np.pad(x.astype(np.float32).sum(0), (1, 2)) + 1).all()


@pytest.mark.parametrize("target", ["sm_86", "sm_120a"])
@pytest.mark.parametrize("seed", range(4))
def test_random_kernels(target, seed):
    outcome = check(seed, targets=[target])
    assert not outcome.failures, outcome


@pytest.mark.parametrize(("target", "opcode"), [("sm_86", "cvt.rn.satfinite.e4m3x2.f32"), ("sm_120a", "wgmma.fence")])
def test_the_simulator_refuses_what_a_chip_lacks(target, opcode):
    name, chip = chips.chip_of(f".version 8.7\n.target {target}\n")
    chips.check_opcode(name, chip, "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32", 3)
    with pytest.raises(tw.LaunchError, match=f"line 3: {target} has no {opcode}"):
        chips.check_opcode(name, chip, opcode, 3)


def test_an_unknown_target_in_the_environment_is_named(monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_TARGET", "sm_86")
    assert requested_target().name == "sm_86"
    monkeypatch.setenv("TILEWRIGHT_TARGET", "sm_75")
    with pytest.raises(ValueError, match="TILEWRIGHT_TARGET: unknown target 'sm_75'"):
        requested_target()


@pytest.mark.parametrize("target", ["sm_80", "sm_120a"])
def test_hopper_can_stand_in(target):
    q, hopper = integers(0, 1, 1, 32, 64), as_target("sm_90a")
    with tw.simulate(target) as run:
        kernels.attention(q, q, q)
    assert hopper.can_stand_in_for(as_target(target))
    assert not hopper.can_stand_in_for(as_target("sm_100a"))
    assert f".target {target}" in run.launches[0].ptx
    assert to_cubin(run.launches[0].ptx.replace(f".target {target}", ".target sm_90a"), hopper).cubin
