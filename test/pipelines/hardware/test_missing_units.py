"""A target that lacks a unit or a feature gets the plain lowering, and never another GPU's instructions."""

import re
from dataclasses import replace

import numpy as np
import pytest
from fuzz.compare import check

import tilewright as tw
from support.small_kernels import small_integers
from tilewright.core.targets import CP_ASYNC, TARGETS, Feature, Target
from tilewright.jit import compiled as compiling

HOPPER, BLACKWELL = TARGETS["sm_90a"], TARGETS["sm_100a"]
# Each has a name that ptxas knows, so that ptxas refuses what the real GPU of that name lacks.
MADE_UP = {
    "nothing": Target("sm_80", (8, 0), 87, shared_bytes=166_912, sm_shared_bytes=167_936),
    "no wgmma": replace(HOPPER, name="sm_90", mma=None, features=HOPPER.features - {Feature.REGISTER_REALLOCATION}),
    "no tma": replace(HOPPER, copies=(CP_ASYNC,)),
    "only tcgen05": replace(BLACKWELL, copies=()),
    "few features": replace(HOPPER, features=frozenset({Feature.TRANSACTION_BARRIERS, Feature.FP8_CONVERSIONS})),
}
INSTRUCTIONS = {
    "wgmma": r"wgmma\.",
    "tcgen05": r"tcgen05\.",
    "tma": r"cp\.(reduce\.)?async\.bulk|tensormap",
    "cp_async": r"cp\.async\.(cg|commit_group|wait_group)",
    Feature.CLUSTERS: r"barrier\.cluster|mapa|ctapercluster|%cluster|multicast",
    Feature.REGISTER_REALLOCATION: r"setmaxnreg",
    Feature.DEPENDENT_LAUNCH: r"griddepcontrol",
    Feature.TRANSACTION_BARRIERS: r"mbarrier|fence\.proxy",
    Feature.ELECTION: r"elect\.sync",
    Feature.MATRIX_STORES: r"stmatrix",
}


def install(monkeypatch, label):
    """Makes a description known for one test. Caches know a target only by name, so its kernels get keys apart."""
    target, real_key = MADE_UP[label], compiling.cache_key
    monkeypatch.setitem(TARGETS, target.name, target)
    monkeypatch.setattr(compiling, "cache_key", lambda text, *rest: real_key(label + text, *rest))
    return target


@pytest.fixture(params=MADE_UP)
def target(request, monkeypatch):
    return install(monkeypatch, request.param)


def used_by(ptx):
    return {part for part, pattern in INSTRUCTIONS.items() if re.search(pattern, ptx)}


def parts_of(target):
    return {unit.name for unit in target.units} | target.features


def run(target, kernel, *args):
    """Simulates a launch, and returns the units and the features that its code uses."""
    with tw.simulate(target) as simulation:
        kernel(*args)
    (compiled,) = simulation.launches
    assert compiled.cubin
    assert used_by(compiled.ptx) <= parts_of(target)
    return used_by(compiled.ptx)


def gemm(x, w, out):
    for m, n in tw.tiles(out.shape, (128, 64)):
        acc = tw.zeros((128, 64), tw.float32)
        for k in range(0, x.shape[1], 32):
            acc = tw.dot(x.load((m, k), (128, 32)), w.load((n, k), (64, 32)).T, acc)
        out.store((m, n), acc.to(out.dtype))


def gathered_gemm(x, numbers, w, out):
    for m, n in tw.tiles(out.shape, (64, 32)):
        acc, rows = tw.zeros((64, 32), tw.float32), numbers.load((m,), (64,))
        for k in range(0, x.shape[1], 32):
            acc = tw.dot(x.gather(rows, (k,), (32,)), w.load((n, k), (32, 32)).T, acc)
        out.store((m, n), acc)


def softmax(x, out):
    for (row,) in tw.tiles(out.shape[:1], (1,)):
        scores = x.load((row, 0), (1, 8192), fill=-np.inf)
        weights = tw.exp(scores - tw.max(scores, axis=1, keepdims=True))
        out.store((row, 0), weights / tw.sum(weights, axis=1, keepdims=True))


def gemm_arguments():
    return small_integers(150, 72), small_integers(72, 72, seed=1), np.zeros((150, 72), np.float16)


def test_a_gemm_uses_exactly_the_units_that_the_target_has(target):
    x, w, out = gemm_arguments()
    used = run(target, tw.jit(gemm, cluster=2, dependent=True), x, w, out)
    np.testing.assert_array_equal(out, x @ w.T)
    assert used >= {unit.name for unit in target.units} - {"cp_async"}


def test_a_gather_runs_ahead_only_with_its_unit(target):
    x, w, out = small_integers(50, 72), small_integers(32, 72, seed=1), np.zeros((70, 32), np.float32)
    numbers = np.random.default_rng(0).integers(0, 50, 70, np.int32)
    used = run(target, tw.jit(gathered_gemm), x, numbers, w, out)
    np.testing.assert_array_equal(out, x[numbers] @ w.T)
    assert ("cp_async" in used) == (parts_of(target) >= {"wgmma", "cp_async"})


def test_a_softmax_is_spread_only_where_there_are_clusters(target):
    x = np.random.default_rng(0).standard_normal((2, 8000), np.float32)
    out, weights = np.zeros_like(x), np.exp(x.astype(np.float64))
    used = run(target, tw.jit(softmax, cluster=2), x, out)
    np.testing.assert_allclose(out, weights / weights.sum(axis=1, keepdims=True), rtol=1e-5)
    assert (Feature.CLUSTERS in used) == target.has(Feature.CLUSTERS)


@pytest.mark.parametrize("number", range(2))
def test_random_kernels(target, number, monkeypatch):
    texts, real = [], compiling.keep_compiled
    monkeypatch.setattr(compiling, "keep_compiled", lambda key, binary: texts.append(binary.ptx) or real(key, binary))
    outcome = check(2 * list(MADE_UP.values()).index(target) + number, [target])
    assert not outcome.failures, str(outcome)
    (ptx,) = texts
    assert used_by(ptx) <= parts_of(target)


def test_the_patterns_find_their_instructions_on_the_real_targets():
    kernel, found = tw.jit(gemm, cluster=2, dependent=True), set()
    for real in (HOPPER, BLACKWELL):
        found |= used_by(kernel.compile(*gemm_arguments(), target=real).ptx)
    assert found == set(INSTRUCTIONS) - {"cp_async"}


def test_remarks_say_what_is_missing(monkeypatch):
    plain = install(monkeypatch, "nothing")
    text = str(tw.jit(gemm, cluster=2, dependent=True).compile(*gemm_arguments(), target=plain).explain())
    for missing in ("MMA unit", "such unit", "clusters", "dependent launch"):
        assert f"sm_80 has no {missing}" in " ".join(text.split())


def load_for(target, text, tmp_path):
    """Loads IR that names no target, as an author's would."""
    (path := tmp_path / "by_hand.mlir").write_text(re.sub(r'tw\.target = "\w+", |, tw\.target = "\w+"', "", text))
    return tw.load_kernel(path, target)


@pytest.mark.parametrize(
    ("written_for", "label", "op"),
    [
        (HOPPER, "no wgmma", "tw.wgmma"),
        (HOPPER, "only tcgen05", "tw.wgmma"),
        (HOPPER, "no tma", "tw.store_wait"),
        (BLACKWELL, "no wgmma", "tw.new_region"),
    ],
)
def test_an_op_of_a_missing_unit_is_a_located_error(written_for, label, op, monkeypatch, tmp_path):
    text = tw.jit(gemm).compile(*gemm_arguments(), target=written_for).mlir("placed")
    lacking = install(monkeypatch, label)
    with pytest.raises(tw.CompileError, match=f"{op} cannot run on {lacking}") as caught:
        load_for(lacking, text, tmp_path)
    assert caught.value.span.line > 0


def test_a_cluster_is_refused_where_there_are_none(monkeypatch, tmp_path):
    text = tw.jit(gemm, cluster=2).compile(*gemm_arguments(), target=HOPPER).mlir("placed")
    with pytest.raises(tw.CompileError, match="sm_90a has no clusters"):
        load_for(install(monkeypatch, "few features"), text, tmp_path)


def test_tensor_memory_and_its_unit_come_together():
    for changes in ({"mma": None}, {"features": HOPPER.features}):
        with pytest.raises(ValueError, match="tensor memory and an MMA unit"):
            replace(BLACKWELL, **changes)
