"""The units' latencies, against published rates and against the model that was fitted to an H100's timings."""

import pytest

import tilewright as tw
from tilewright.core.targets import TARGETS
from tilewright.kernels.gemm.model import Costs
from tilewright.pipelines.hardware.units import units_of

UNITS = units_of(TARGETS["sm_90a"]) | units_of(TARGETS["sm_100a"])
CYCLES_IN_A_MICROSECOND = 1750


@pytest.mark.parametrize(
    ("dtype", "published"), [(tw.float32, 495), (tw.bfloat16, 989), (tw.float8_e4m3fn, 1979), (tw.int8, 1979)]
)
def test_wide_wgmmas_reach_the_h100s_published_rate(dtype, published):
    cycles = UNITS["wgmma"].latency(128, 256, 128, dtype).busy
    tera_ops = 2 * 128 * 256 * 128 / cycles * 132 * 1.83e9 / 1e12
    assert tera_ops == pytest.approx(published, rel=0.005)


def test_a_step_of_a_gemm_agrees_with_the_fitted_model():
    costs = Costs()
    alone = costs.multiply * 128 * 256 + costs.fetch_power * (128 + 256)
    fitted = alone * (1 + costs.crowded_power) * CYCLES_IN_A_MICROSECOND
    assert UNITS["wgmma"].latency(128, 256, 64, tw.bfloat16).busy == pytest.approx(fitted, rel=0.1)


def test_tcgen05_is_twice_as_fast_and_is_awaited_through_a_barrier():
    hopper, blackwell = (UNITS[name].latency(128, 256, 64, tw.float16) for name in ("wgmma", "tcgen05"))
    assert (hopper.instructions, blackwell.instructions) == (8, 4)
    assert hopper.ready == hopper.busy == 2 * blackwell.busy < 2 * blackwell.ready


@pytest.mark.parametrize("name", ["wgmma", "tcgen05"])
def test_a_narrow_product_waits_for_its_left_operand_in_shared_memory(name):
    def busy(columns, left_in_shared):
        return UNITS[name].latency(128, columns, 64, tw.float16, left_in_shared).busy

    assert busy(16, True) > 2 * busy(16, False)
    assert busy(256, True) == busy(256, False)


@pytest.mark.parametrize(("name", "padded"), [("wgmma", (128, 24, 32)), ("tcgen05", (128, 32, 32))])
def test_a_product_pays_for_whole_instructions(name, padded):
    assert UNITS[name].latency(65, 17, 17, tw.float16) == UNITS[name].latency(*padded, tw.float16)


@pytest.mark.parametrize(("name", "instructions"), [("tma", 1), ("cp_async", 32)])
def test_a_load_agrees_with_the_fitted_model(name, instructions):
    latency, costs = UNITS[name].latency(128, 64, tw.float16), Costs()
    assert latency.instructions == instructions
    assert latency.busy == pytest.approx(
        128 * (costs.crowded_fetch / 2**costs.neighbours + costs.fetch_power) * CYCLES_IN_A_MICROSECOND, rel=0.05
    )
    assert latency.ready - latency.busy == pytest.approx(costs.latency * CYCLES_IN_A_MICROSECOND, rel=0.05)


def test_a_load_pays_for_bytes_in_whole_sectors():
    tma = UNITS["tma"]
    assert tma.latency(64, 64, tw.float16) == tma.latency(64, 32, tw.float32)
    assert tma.latency(64, 8, tw.float16).busy == tma.latency(64, 16, tw.float16).busy
