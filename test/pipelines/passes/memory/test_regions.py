"""Regions that the compiler plans, regions that an author writes, and the check that both pass through."""

import re
from pathlib import Path

import numpy as np
import pytest

import tilewright as tw

TWO_REGIONS = Path(__file__).with_name("two_regions.mlir")


@tw.jit(warps=1)
def add(x, y, out):
    at = tw.program_id(0) * 128
    a, b = tw.tmem((128,), tw.float32), tw.tmem((128,), tw.float32)
    a.store((0,), x.load((at,), (128,)))
    b.store((0,), y.load((at,), (128,)))
    out.store((at,), a.load((0,), (128,)) + b.load((0,), (128,)))


def check_sum(kernel):
    x, y = np.arange(1000, dtype=np.float32), np.arange(3000, dtype=np.float32)[::3]
    out = np.zeros_like(x)
    kernel[8](x, y, out)
    np.testing.assert_array_equal(out, x + y)


def tmem_instructions(compiled):
    return re.findall(r"tcgen05\.(alloc|relinquish|dealloc|ld|st)", compiled.ptx)


def test_a_sum_through_one_region(device):
    check_sum(add)
    planned = ["alloc", "relinquish", "st", "st", "ld", "ld", "dealloc"]
    assert tmem_instructions(device.launches[0]) == (planned if device.has_tmem else [])


def test_a_sum_through_two_regions_written_by_hand(device):
    if not device.has_tmem:
        with pytest.raises(tw.CompileError, match=f"cannot run on {device.target}"):
            tw.load_kernel(TWO_REGIONS, device.target)
        return
    kernel = tw.load_kernel(TWO_REGIONS, device.target)
    check_sum(kernel)
    assert kernel.tmem_columns == 96
    assert tmem_instructions(kernel) == ["alloc", "alloc", "relinquish", "st", "st", "ld", "dealloc", "ld", "dealloc"]


def test_both_sums_under_many_seeds():
    by_hand = tw.load_kernel(TWO_REGIONS, "sm_100a")
    for seed in range(1, 9):
        with tw.simulate("sm_100a", seed=seed, sms=1 + seed % 3):
            check_sum(add)
            check_sum(by_hand)


@pytest.mark.parametrize(
    ("op", "copies", "message"),
    [
        ("tw.region_free", 0, "never freed"),
        ("tw.region_free", 2, "freed twice"),
        ("tw.tmem_wait", 0, "has not completed"),
        ("tw.barrier", 0, "without a barrier"),
    ],
)
def test_a_slip_in_edited_ir_is_refused_with_its_location(tmp_path, op, copies, message):
    placed = re.sub(r" loc\(.*?\)|#loc.*", "", tw.load_kernel(TWO_REGIONS, "sm_100a").mlir("placed"))
    line = next(line for line in placed.splitlines(keepends=True) if f'"{op}"' in line)
    (path := tmp_path / "edited.mlir").write_text(placed.replace(line, line * copies, 1))
    with pytest.raises(tw.CompileError, match=message) as caught:
        tw.load_kernel(path, "sm_100a")
    assert re.search(r"edited\.mlir:\d+:\d+: error", str(caught.value))
