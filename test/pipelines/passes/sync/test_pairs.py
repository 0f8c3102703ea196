"""A pair of blocks meets before a two-block `tcgen05.alloc`, and again before the `dealloc`."""

import re
from pathlib import Path

import numpy as np
import pytest

import tilewright as tw
from tilewright.pipelines import compile_text, lower_text
from tilewright.pipelines.opt.command import main

STORED = Path(__file__).parents[3] / "stored"
SPECS = tw.spec(tw.float16, 2), tw.spec(tw.float16, 2), tw.spec(tw.float32, 2)


def product_at(x, w, m, n):
    acc = tw.zeros((128, 64), tw.float32)
    for k in range(0, x.shape[1], 64):
        acc = tw.dot(x.load((m, k), (128, 64)), w.load((n, k), (64, 64)).T, acc)
    return acc


@tw.jit(cluster=2)
def plain(x, w, out):
    for m, n in tw.tiles(out.shape, (128, 64)):
        out.store((m, n), product_at(x, w, m, n))


@tw.jit(cluster=2)
def with_own_buffer(x, w, out):
    for m, n in tw.tiles(out.shape, (128, 64)):
        kept = tw.tmem((128, 64), tw.float32)
        kept.store((0, 0), product_at(x, w, m, n))
        out.store((m, n), kept.load((0, 0), (128, 64)))


def stored(stage):
    """`plain`, as release 1 lowered it."""
    return (STORED / f"paired_version_1.{stage}.mlir").read_text()


def in_a_loop(text):
    """The same module, which first allocates and frees its region in a loop that runs once."""
    alloc, free = (re.search(rf'"tw.region_{verb}".*', text)[0] for verb in ("alloc", "free"))
    head = f"{alloc}\n{free}\n%again = arith.constant false\nscf.condition(%again)"
    return text.replace(alloc, f"scf.while : () -> () {{\n{head}\n}} do {{ scf.yield }}\n{alloc}")


def as_version_2(text):
    return text.replace("tw.version = 1", "tw.version = 2")


def assert_meets_in_time(ptx):
    assert ptx[: ptx.index("tcgen05.alloc.cta_group::2")].count("barrier.cluster.wait") == 1
    assert "barrier.cluster.wait" in ptx[ptx.rindex("tcgen05.alloc") : ptx.rindex("tcgen05.dealloc")]


def assert_right(compiled):
    assert_meets_in_time(compiled.ptx)
    random = np.random.default_rng(0)
    x, w = (random.integers(-3, 4, (rows, 128)).astype(np.float16) for rows in (300, 64))
    with tw.simulate("sm_100a"):
        compiled(x, w, out := np.full((300, 64), np.nan, np.float32))
    np.testing.assert_array_equal(out, x.astype(float) @ w.astype(float).T)


@pytest.mark.parametrize("kernel", [plain, with_own_buffer], ids=lambda kernel: kernel.__name__)
def test_compiled_pairs_meet(kernel):
    assert_right(kernel.compile(*SPECS, target="sm_100a"))


def test_an_allocation_in_a_loop_gets_its_barriers():
    text = in_a_loop(as_version_2(stored("placed"))).replace('"placed"', '"async"')
    assert_right(tw.Compiled(compile_text(text)))


def test_the_verifier_wants_the_barrier_before():
    with pytest.raises(tw.CompileError, match=r"region_alloc runs while another block .* may not have started"):
        compile_text(as_version_2(stored("placed")))


def test_the_verifier_wants_the_barrier_between():
    text = as_version_2(lower_text(stored("placed"), "placed"))
    alloc, free = (re.search(rf'"tw.region_{verb}".*', text)[0] for verb in ("alloc", "free"))
    with pytest.raises(tw.CompileError, match=r"(?s)region_free runs without a barrier.*cluster"):
        compile_text(text.replace(alloc, f'{alloc}\n"tw.barrier"() {{tmem}} : () -> ()\n{free}\n{alloc}'))


@pytest.mark.parametrize("stage", ["async", "placed"])
def test_pairs_of_version_1_are_repaired(stage):
    assert_right(tw.load_kernel(STORED / f"paired_version_1.{stage}.mlir"))


def test_a_saved_pair_of_release_1_is_compiled_again():
    assert_right(tw.load_kernel(STORED / "paired_version_1.twk"))


def test_a_pair_without_a_version_is_repaired_once():
    text = stored("placed").replace(", tw.version = 1 : i64", "")
    assert "tw.version" not in text
    assert_right(tw.Compiled(compile_text(lower_text(text, "placed"))))


@pytest.mark.parametrize("stage", ["async", "placed", "nvvm"])
def test_the_tool_repairs_every_stage(stage, tmp_path):
    path = tmp_path / "paired.ptx"
    assert main([str(STORED / f"paired_version_1.{stage}.mlir"), "--lower-to=ptx", "-o", str(path)]) == 0
    assert_meets_in_time(path.read_text())


def test_a_joint_mma_waits_for_what_both_blocks_compute():
    @tw.jit(cluster=2)
    def doubled(x, w, out):
        for m, n in tw.tiles(out.shape, (128, 64)):
            acc = tw.zeros((128, 64), tw.float32)
            for k in range(0, x.shape[1], 64):
                acc = tw.dot(x.load((m, k), (128, 64)) * 2, w.load((n, k), (64, 64)).T, acc)
            out.store((m, n), acc)

    x, w = (np.random.default_rng(0).integers(-3, 4, (rows, 256)).astype(np.float16) for rows in (256, 64))
    out = np.empty((256, 64), np.float32)
    with tw.simulate("sm_100a") as run:
        doubled(x, w, out)
    assert "mma.cta_group::2" in run.launches[0].ptx
    np.testing.assert_array_equal(out, 2 * x.astype("f4") @ w.astype("f4").T)
