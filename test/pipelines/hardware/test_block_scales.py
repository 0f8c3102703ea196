"""Block-scaled MMAs in tensor memory: what CUTLASS gives for the same tile, and what the verifier refuses."""

import re
import runpy
from pathlib import Path

import numpy as np
import pytest

import tilewright as tw
from tilewright.pipelines import compile_text
from tilewright.simulator.isa import tcgen05

LESSON = runpy.run_path(str(Path(__file__).parents[3] / "examples/nvfp4_matmul.py"))


def run_lesson(monkeypatch, **options):
    """The compiled kernel, and the descriptor and scale columns of each MMA."""
    descriptors, columns, decode, run = [], [], tcgen05.decode_shape, tcgen05.Mma.run
    monkeypatch.setattr(tcgen05, "decode_shape", lambda bits, *rest: descriptors.append(bits) or decode(bits, *rest))
    monkeypatch.setattr(tcgen05.Mma, "run", lambda mma: columns.append(mma.scales) or run(mma))
    random = np.random.default_rng(0)
    (a, a_scales, x), (b, b_scales, w) = (LESSON["random_operand"](random, rows, 128) for rows in (768, 256))
    out = np.empty((768, 256), np.float32)
    with tw.simulate("sm_100a", sms=1) as simulation:
        LESSON["nvfp4_matmul"].options(**options)(a, b, a_scales, b_scales, out)
    np.testing.assert_array_equal(out, x @ w.T)
    return simulation.launches[0], set(descriptors), np.array(columns)


@pytest.mark.parametrize(("cluster", "descriptor"), [(1, 0x08400480), (2, 0x10400480)])
def test_descriptors_and_columns_are_those_of_cutlass(monkeypatch, cluster, descriptor):
    compiled, descriptors, columns = run_lesson(monkeypatch, cluster=cluster)
    assert descriptors == {descriptor}
    assert (columns[1] - columns[0]).tolist() == [4, 8]
    assert re.search(r"acc +0 +0-255, 208-463 ", str(compiled.explain()))


@pytest.fixture(scope="module")
def placed():
    specs = *[tw.spec(tw.uint8, 2)] * 2, *[tw.spec(tw.float8_e4m3fn, 3)] * 2, tw.spec(tw.bfloat16, 2)
    return LESSON["nvfp4_matmul"].compile(*specs, target="sm_100a").mlir("placed").splitlines()


def line_of(lines, text):
    return next(at for at, line in enumerate(lines) if text in line)


def without(lines, at):
    return [*lines[:at], *lines[at + 1 :]]


def released_at_once(lines):
    at = line_of(lines, "tw.release_overlap")
    first_load = line_of(lines, '"tw.load"')
    return [*lines[:first_load], lines[at], *without(lines, at)[first_load:]]


def copied_again_after_the_mma(lines):
    at = line_of(lines, "tw.scaled_mma") + 1
    return [*lines[:at], lines[line_of(lines, "tw.copy_scales")], *lines[at:]]


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda lines: without(lines, line_of(lines, "tw.release_overlap")), "needs one tw.release_overlap"),
        (lambda lines: without(lines, line_of(lines, "tw.release_overlap") - 1), "tw.tmem_wait"),
        (released_at_once, "may reach columns that the next slot's producer already has"),
        (lambda lines: [line.replace("overlap = 48", "overlap = 80") for line in lines], "may reach columns"),
        (copied_again_after_the_mma, "an MMA has not completed"),
    ],
)
def test_the_verifier_refuses_an_unsafe_edit(placed, edit, message):
    with pytest.raises(tw.CompileError, match=message):
        compile_text("\n".join(edit(placed)))
