"""Loops of several dots, as users write them: their results, and the schedules that the compiler finds."""

import re
import runpy
from pathlib import Path

import pytest
import torch

import tilewright as tw
from tilewright.cli.paths import PATHS

PLAIN = Path(__file__).parents[2] / "bench" / "plain"
KERNELS, PROBLEMS = (runpy.run_path(str(PLAIN / name)) for name in ("kernels.py", "problems.py"))
SIZES = {
    "retention": (2, 300, 64),
    "query_gradient": (1, 200, 64),
    "two_layers": (200, 200, 64),
    "nearest": (130, 300, 64),
    "lora": (130, 136, 200),
    "paged_prefill": (1, 130, 128),
    "int8_weights": (130, 120, 144),
    "normed_linear": (130, 120, 136),
    "key_gradient": (1, 136, 64),
    "sparse_attention": (1, 3, 2, 64),
    "gated_linear": (1, 130, 64),
    "index_scores": (2, 200, 64),
    "gated_layer": (130, 120, 72),
    "expert_rows": (3, 140, 72, 136),
    "scaled_blocks": (132, 72, 144),
    "gaussian_sums": (100, 260, 64),
    "biased_attention": (1, 136, 64),
    "relu_weight_gradient": (136, 72, 100),
}
# Beside their operands, these load vectors that some targets leave to the threads.
WITH_SMALL_VECTORS = "nearest", "query_gradient", "index_scores", "expert_rows", "gaussian_sums"


def run(name, **options):
    torch.manual_seed(0)
    inputs, out, constant, _, _, reference = PROBLEMS[name](*SIZES[name])
    KERNELS[name].options(**options)(*inputs, out, constant)
    expected = reference()
    torch.testing.assert_close(out.float(), expected, rtol=2**-5, atol=2**-5 * expected.std().item())
    return out


def compiled(name, target, **options):
    inputs, out, constant, *_ = PROBLEMS[name](*SIZES[name])
    return KERNELS[name].options(**options).compile(*inputs, out, constant, target=target)


@pytest.mark.parametrize("name", SIZES)
def test_results_are_right_and_every_operand_comes_by_tma(device, name):
    run(name)
    (kernel,) = device.launches
    missed = "does not use TMA" if device.has_tma else "is not asynchronous"
    assert missed not in kernel.explain() or name in WITH_SMALL_VECTORS
    assert "serialized" not in kernel.explain()
    if device.has_tmem:
        assert re.search(r"^  mma +\d", kernel.explain(), re.MULTILINE)


@pytest.mark.parametrize("name", ["retention", "two_layers", "paged_prefill"])
def test_one_product_runs_while_the_next_iterations_arithmetic_does(name):
    assert "wgmma.wait_group.sync.aligned 1;" in compiled(name, "sm_90a").ptx
    assert "wgmma.wait_group.sync.aligned 1;" not in compiled(name, "sm_90a", overlap=False).ptx


def test_a_plan_changes_no_bit():
    with tw.simulate("sm_90a"):
        assert torch.equal(run("retention"), run("retention", overlap=False))


def test_pages_land_in_the_operand_without_passing_through_registers():
    ptx = compiled("paged_prefill", "sm_90a", overlap=False).ptx
    assert "ldmatrix" not in ptx
    assert "ld.shared.v" not in ptx


def test_too_few_stages_lose_the_overlap_with_a_remark():
    assert "with a ring of 4 stages, for which there is no room" in " ".join(
        compiled("two_layers", "sm_90a", stages=2).explain().split()
    )


def test_explain_draws_the_steady_state_and_names_its_bound(tmp_path):
    kernel = compiled("two_layers", "sm_90a")
    kernel.save(tmp_path / "kernel.twk")
    for each in (kernel, tw.load_kernel(tmp_path / "kernel.twk")):
        assert re.search(r"The loop at kernels.py:\d+: about \d+ cycles an iteration, bound by \w+", each.explain())
        assert re.search(r"compute 1: tensor cores +256 +[#.]{60}\n", each.explain())


@pytest.mark.parametrize(
    ("options", "remark"),
    [({}, "a block works on two tiles at once"), ({"stages": 1}, "one tile at a time, because the ring of loads has")],
)
def test_blackwell_interleaves_two_tiles_or_says_why_not(options, remark):
    with tw.simulate("sm_100a", seed=1) as simulation:
        found, expected, _ = PATHS["two-tiles"](**options)
    assert (found == expected).all()
    assert remark in " ".join(simulation.launches[0].explain().split())
