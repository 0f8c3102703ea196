"""PTX from another compiler must give the right answer with no false alarm."""

from functools import partial

import numpy as np
import pytest
import triton
import triton.language as tl

from tilewright.core.errors import HazardError, LaunchError

from . import gluon_kernels as gluon
from . import triton_kernels as kernels
from .triton_build import build

BOTH = {
    "tma_f16": kernels.tma_matmul,
    "tma_bf16_mn_major_8_warps": partial(kernels.tma_matmul, dtype="bf16", ta=True, tb=False, warps=8),
    "tma_e4m3": partial(kernels.tma_matmul, dtype="e4m3", tile=(128, 64, 128)),
    "tma_e5m2_swizzle_32": partial(kernels.tma_matmul, dtype="e5m2", tile=(64, 64, 32), tb=False),
    "tma_int8_swizzle_64": partial(kernels.tma_matmul, dtype="i8"),
    "tma_tf32": partial(kernels.tma_matmul, dtype="f32", tile=(64, 32, 32)),
    "tma_f16_accumulator": partial(kernels.tma_matmul, out="f16", tile=(64, 16, 16), size=(72, 24, 56)),
    "cp_async": kernels.pointer_matmul,
    "unaligned_loads": partial(kernels.pointer_matmul, size=(37, 53, 29)),
    "mma_sync_f16": partial(kernels.pointer_matmul, tile=(16, 16, 32), size=(32, 32, 64), warps=1),
    "mma_sync_int8_split_k": partial(kernels.pointer_matmul, dtype="i8", tile=(32, 32, 64), tb=True, splits=2),
    "mma_sync_e4m3": partial(kernels.pointer_matmul, dtype="e4m3", tile=(32, 32, 32)),
    "mma_sync_tf32": partial(kernels.pointer_matmul, dtype="f32", tile=(32, 32, 16)),
    "f64": partial(kernels.pointer_matmul, dtype="f64", tile=(32, 32, 16), size=(32, 48, 48)),
    "cluster_of_2": partial(kernels.pointer_matmul, ctas=2, tile=(256, 128, 64), size=(256, 128, 256)),
    "device_maps": kernels.device_maps,
    "attention": kernels.attention,
    "attention_64_rows": partial(kernels.attention, dtype="bf16", bm=64),
    "normalise": kernels.normalise,
    "scan_sort_transpose": kernels.rearrange,
    "atomics": kernels.atomics,
    "lock": kernels.lock,
    "tma_reduce": kernels.tma_reduce,
    "cp_async_ring_between_roles": gluon.ring_sum,
}
HOPPER = BOTH | {
    "libdevice_f32": kernels.library,
    "libdevice_f64": partial(kernels.library, dtype="f64"),
    "function_call": kernels.function_call,
}
BLACKWELL = BOTH | {
    "matmul_with_roles": partial(kernels.tma_matmul, ROLES=True),
    "attention_with_roles": partial(kernels.attention, ROLES=True),
    "scaled_fp8": kernels.scaled_matmul,
    "scaled_fp4": partial(kernels.scaled_matmul, a="e2m1", b="e2m1"),
    "scaled_fp8_by_fp4": partial(kernels.scaled_matmul, a="e5m2", b="e2m1"),
    "byte_matrices": gluon.byte_matrices,
    "gather_scatter": kernels.gather_rows,
    "pair_256_rows": gluon.pair_matmul,
    "pair_128_rows": partial(gluon.pair_matmul, m=128),
    "tmem_16x64b": partial(gluon.through_tmem, write="32x32b", read="16x64b"),
    "tmem_16x128b_16x256b": partial(gluon.through_tmem, write="16x128b", read="16x256b"),
    "tmem_16x32bx2": partial(gluon.through_tmem, write="16x256b", read="32x32b", rows=64),
    "tmem_packed": partial(gluon.through_tmem, write="32x32b", read="16x128b", dtype="f16", stride=2),
    "tmem_copy": partial(gluon.through_tmem, write="cp", read="32x32b"),
}


@pytest.mark.parametrize(
    ("arch", "case"),
    [
        pytest.param(arch, case, id=f"sm_{arch}a-{name}")
        for arch, cases in ((90, HOPPER), (100, BLACKWELL))
        for name, case in cases.items()
    ],
)
def test_right_answer(arch, case):
    launch = case(arch)
    for seed in range(2):
        launch.run(seed=seed)
        launch.verify()


def test_the_pair_kernel_uses_both_blocks():
    assert "tcgen05.mma.cta_group::2" in gluon.pair_matmul(100).ptx


def test_a_real_race_in_tritons_output():
    """Triton 3.6 transposes a tf32 B into one buffer, and waits for each MMA only after issuing the next."""
    with pytest.raises(HazardError, match=r"(?s)race on shared(?=.*read: tcgen05\.mma)(?=.*write: st\.shared)"):
        kernels.tma_matmul(100, "f32", tile=(128, 32, 16), tb=False).run()


@triton.jit
def _complain(x):
    value = tl.load(x + tl.arange(0, 32))
    tl.device_print("value", value)
    tl.device_assert(value < 7.5, "too large")


def test_printing_and_assertions(capsys):
    launch = build(_complain, 90, (1,), np.arange(32, dtype=np.float32) / 4, warps=1, debug=True)
    with pytest.raises(LaunchError, match=r"(?s)test_triton.py:\d+: assertion failed: too large.*lane 30"):
        launch.run()
    lines = capsys.readouterr().out.splitlines()
    assert len(lines) == 32 and lines[5] == "pid (0, 0, 0) idx ( 5) value: 1.250000"
