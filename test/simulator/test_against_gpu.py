"""The same PTX on a Hopper GPU and on the simulator. Without one, the hand-written kernels are still assembled."""

import numpy as np
import pytest

from tilewright.simulator import TensorMap, run_ptx

from .instruction_table import FLOATS, Case, launch_for, width
from .on_gpu import assemble, is_hopper, run_on_gpu
from .references import conversion_cases, float_cases, integer_cases
from .snippets import SHARED_BYTES, kernel, wait
from .test_triton import HOPPER


@pytest.fixture
def hopper():
    if not is_hopper():
        pytest.skip("needs a Hopper GPU")


def _unreferenced_cases():
    """Those for which the hardware is the only reference."""
    for opcode, signature in {
        "sqrt.rn.f32": "f32 f32", "sqrt.rp.f32": "f32 f32", "sqrt.rz.f64": "f64 f64", "rcp.rm.f32": "f32 f32",
        "add.rn.ftz.f32": "f32 f32 f32", "add.rn.sat.f32": "f32 f32 f32", "fma.rn.relu.f16": "f16 f16 f16 f16",
        "max.xorsign.abs.f32": "f32 f32 f32", "copysign.f32": "f32 f32 f32", "testp.subnormal.f32": "pred f32",
        "set.lt.f32.f32": "f32 f32 f32", "set.gtu.f16x2.f16x2": "f16x2 f16x2 f16x2", "slct.b32.s32": "b32 b32 b32 s32",
        "cvt.rn.satfinite.bf16x2.f32": "bf16x2 f32 f32", "cvt.rn.tf32.f32": "f32 f32", "cvt.rzi.s8.f32": "s8 f32",
        "cvt.pack.sat.u8.s32.b32": "b32 s32 s32 b32", "prmt.b32.b4e": "b32 b32 b32 b32",
        "mul24.hi.s32": "s32 s32 s32", "dp2a.hi.s32.u32": "s32 u32 u32 s32", "szext.clamp.s32": "s32 s32 count",
        "prmt.b32.ecl": "b32 b32 b32 b32",
        "max.relu.s16x2": "s16x2 s16x2 s16x2", "movmatrix.sync.aligned.m8n8.trans.b16": "b32 b32",
    }.items():  # fmt: skip
        yield Case(opcode, signature), None
    for mode in ("up", "down", "bfly", "idx"):
        yield Case(f"shfl.sync.{mode}.b32", "b32 b32 count", f", {0x1800 if mode == 'up' else 0x181F}, -1"), None


FAMILIES = [integer_cases, float_cases, conversion_cases, _unreferenced_cases]


def _comparable(case, rows):
    """The results, less what is unspecified: division by zero, and which NaN a wide or computed result is."""
    type = case.types[0].removesuffix("x2")
    if case.opcode.startswith(("div", "rem")) and type not in FLOATS:
        return np.where(rows[2] == 0, 0, rows[0])
    if type not in FLOATS or (case.opcode.startswith("cvt") and case.types[1] == "f32" and width(type) < 32):
        return rows[0]
    bits = rows[0].astype(f"u{width(case.types[0]) // 8}").view(f"u{width(type) // 8}").reshape(len(rows[0]), -1)
    with np.errstate(all="ignore"):
        return np.where(np.isnan(bits.view(FLOATS[type])), 1, bits)


@pytest.mark.gpu
@pytest.mark.parametrize("family", FAMILIES)
def test_instructions_give_the_same_bits(hopper, family):
    cases = [case for case, _ in family()]
    results = []
    for launch in (run_on_gpu, run_ptx):
        ptx, options, data = launch_for(cases)
        launch(ptx, **options)
        results.append(data)
    wrong = []
    for case, real, simulated in zip(cases, *results, strict=True):
        if len(differing := np.nonzero(_comparable(case, real) != _comparable(case, simulated))[0]):
            want, *operands = map(hex, real[: len(case.types), differing[0]])
            wrong.append(f"{case} {operands}: {want} on the GPU, {simulated[0, differing[0]]:#x} simulated")
    assert not wrong, "\n".join(wrong)


def _copy(swizzle):
    """A box from a negative corner, its raw bytes in shared memory, and a store clipped in both dimensions."""
    columns = (swizzle or 48) // 2
    source, target = np.arange(1, 961, dtype=np.uint16).reshape(12, 80), np.full((16, 80), 7, np.uint16)
    raw = np.zeros(8 * columns, np.uint32)
    body = f"""@%first mbarrier.init.shared.b64 [%bar], 1; fence.proxy.async; bar.sync 0;
        mov.b32 %r1, -8; mov.b32 %r2, -2;
        @%first mbarrier.arrive.expect_tx.shared.b64 _, [%bar], {raw.nbytes};
        @%first cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes
            [%s+128], [%arg0, {{%r1, %r2}}], [%bar];
        {wait()} ld.shared.u32 %r0, [%mine+128]; st.global.u32 [%at2], %r0; mov.b32 %r1, 0;
        @%first cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%arg1, {{%r1, %r1}}], [%s+128];
        cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;"""
    args = [TensorMap(source[:, :37], (16, columns), swizzle), TensorMap(target[:11, :13], (16, columns), swizzle), raw]
    options = {"grid": (1,), "block": len(raw), "args": args, "shared_bytes": SHARED_BYTES}
    return kernel(body, args).replace(".version 8.8", ".version 8.7"), options, (raw, target)


@pytest.mark.gpu
@pytest.mark.parametrize("swizzle", [0, 32, 64, 128])
def test_tensor_copies_give_the_same_bits(hopper, swizzle):
    (ptx, options, real), (_, same_options, simulated) = _copy(swizzle), _copy(swizzle)
    run_on_gpu(ptx, **options)
    run_ptx(ptx, **same_options)
    for want, got in zip(real, simulated, strict=True):
        np.testing.assert_array_equal(got, want)


@pytest.mark.gpu
@pytest.mark.parametrize(
    "name",
    [
        "tma_bf16_mn_major_8_warps",
        "tma_e5m2_swizzle_32",
        "tma_int8_swizzle_64",
        "tma_tf32",
        "cp_async",
        "mma_sync_f16",
        "device_maps",
        "attention",
        "scan_sort_transpose",
        "atomics",
        "tma_reduce",
        "libdevice_f32",
    ],
)
def test_kernels_agree(hopper, name):
    real, simulated = HOPPER[name](90), HOPPER[name](90)
    run_on_gpu(real.ptx, **real.options)
    simulated.run()
    for (want, _, _, tolerance), (got, *_) in zip(real.checks, simulated.checks, strict=True):
        want = want.astype("f8")
        np.testing.assert_allclose(got.astype("f8"), want, rtol=0, atol=tolerance * np.abs(want).max())


@pytest.mark.parametrize("family", FAMILIES)
def test_the_instruction_tables_are_valid_ptx(family):
    ptx, options, data = launch_for([case for case, _ in family()])
    assert assemble(ptx)
    run_ptx(ptx, **options)
    assert data[:, 0].any(axis=1).all()


@pytest.mark.parametrize("swizzle", [0, 128])
def test_the_copy_is_valid_ptx(swizzle):
    ptx, options, (_, target) = _copy(swizzle)
    assert assemble(ptx)
    run_ptx(ptx, **options)
    assert target[2, 7:10].tolist() == [0, 1, 2]
