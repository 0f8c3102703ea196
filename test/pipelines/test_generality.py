"""The passes know no template: loops unlike a plain GEMM's get TMA, a pipeline and the tensor cores too."""

import re
import runpy
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import tilewright as tw

EXAMPLE = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "linear.py"))
BM, BN, BK = 128, 128, 64


@tw.jit
def no_dot(x, y, out):
    for (m,) in tw.tiles(out.shape[:1], (BM,)):
        total = tw.zeros((BM, BK), tw.float32)
        for k in range(0, x.shape[1], BK):
            total += x.load((m, k), (BM, BK)) * y.load((m, k), (BM, BK))
        out.store((m, 0), total)


@tw.jit
def two_accumulators(x, w, v, out):
    for m, n in tw.tiles(out.shape, (BM, BN)):
        gate = up = tw.zeros((BM, BN), tw.float32)
        for k in range(0, x.shape[1], BK):
            rows = x.load((m, k), (BM, BK))
            gate = tw.dot(rows, w.load((n, k), (BN, BK)).T, gate)
            up = tw.dot(rows, v.load((n, k), (BN, BK)).T, up)
        out.store((m, n), tw.relu(gate) * up)


@tw.jit
def operand_loaded_once(x, w, out):
    for m, n in tw.tiles(out.shape, (BM, BN)):
        rows = x.load((m, 0), (BM, BK))
        acc = tw.zeros((BM, BN), tw.float32)
        for k in range(0, w.shape[1], BK):
            acc = tw.dot(rows, w.load((n, k), (BN, BK)).T, acc)
        out.store((m, n), acc)


@tw.jit
def computed_a(x, w, out):
    for m, n in tw.tiles(out.shape, (BM, BN)):
        acc = tw.zeros((BM, BN), tw.float32)
        for k in range(0, x.shape[1], BK):
            acc = tw.dot(tw.relu(x.load((m, k), (BM, BK))) * 2, w.load((n, k), (BN, BK)).T, acc)
        out.store((m, n), acc)


@tw.jit
def computed_b(x, w, out):
    for m, n in tw.tiles(out.shape, (BM, BN)):
        acc = tw.zeros((BM, BN), tw.float32)
        for k in range(0, x.shape[1], BK):
            acc = tw.dot(x.load((m, k), (BM, BK)), tw.abs(w.load((n, k), (BN, BK))).T, acc)
        out.store((m, n), acc)


@tw.jit
def rescaled_accumulator(x, w, out):
    for m, n in tw.tiles(out.shape, (BM, BN)):
        acc = tw.zeros((BM, BN), tw.float32)
        for k in range(0, x.shape[1], BK):
            acc = tw.dot(x.load((m, k), (BM, BK)), w.load((n, k), (BN, BK)).T, acc * 0.5)
        out.store((m, n), acc)


def steps(array):
    """The array's K steps, padded with zeros, along a new first axis."""
    padded = np.pad(array, [(0, 0), (0, -array.shape[1] % BK)])
    return padded.reshape(len(array), -1, BK).swapaxes(0, 1)


def decayed(x, w):
    return sum(product * 0.5**age for age, product in enumerate((steps(x) @ steps(w).mT)[::-1]))


# No extent is a multiple of its tile, and K takes more steps than a ring has stages.
M, N, K = 200, 140, 616


@dataclass
class Case:
    kernel: object
    shapes: list
    reference: Callable
    has_dot: bool = True

    def arguments(self):
        """Small whole numbers, whose sums are exact in any order; then the output, and what it should become."""
        random = np.random.default_rng(0)
        inputs = [random.integers(-2, 3, shape).astype(np.float16) for shape in self.shapes]
        wanted = self.reference(*(array.astype(np.float64) for array in inputs))
        return [*inputs, np.full(wanted.shape, np.nan, np.float32)], wanted

    def check(self):
        arguments, wanted = self.arguments()
        self.kernel(*arguments)
        np.testing.assert_array_equal(arguments[-1], wanted)


CASES = {
    "no_dot": Case(no_dot, [(M, K), (M, K)], lambda x, y: steps(x * y).sum(0)[:, :60], has_dot=False),
    "two_accumulators": Case(
        two_accumulators, [(M, K), (N, K), (N, K)], lambda x, w, v: np.maximum(x @ w.T, 0) * (x @ v.T)
    ),
    "operand_loaded_once": Case(operand_loaded_once, [(M, 56), (N, K)], lambda x, w: steps(x)[0] @ steps(w).sum(0).T),
    "computed_a": Case(computed_a, [(M, K), (N, K)], lambda x, w: np.maximum(x, 0) * 2 @ w.T),
    "computed_b": Case(computed_b, [(M, K), (N, K)], lambda x, w: x @ np.abs(w).T),
    "rescaled_accumulator": Case(rescaled_accumulator, [(M, K), (N, K)], decayed),
}


def instructions(compiled, opcode):
    return re.findall(rf"\b{re.escape(opcode)}[^;]*", compiled.ptx)


def assert_pipelined(compiled):
    assert instructions(compiled, "cp.async.bulk.tensor.2d.shared")
    assert not instructions(compiled, "ld.global")
    assert max(ring.stages for ring in compiled._binary.report.rings if ring.producer != ring.consumer) > 1


@pytest.mark.parametrize("name", CASES)
def test_ragged_shapes(device, name):
    CASES[name].check()
    if device.has_tma:
        assert_pipelined(device.launches[0])
    else:
        assert bool(instructions(device.launches[0], "cp.async.cg")) == CASES[name].has_dot
    if device.target == "sm_90a":
        assert bool(instructions(device.launches[0], "wgmma.mma_async")) == CASES[name].has_dot


@pytest.mark.parametrize(("target", "sms", "seed"), [("sm_90a", 1, 1), ("sm_100a", 1, 2), ("sm_103a", 3, 3)])
@pytest.mark.parametrize("name", CASES)
def test_several_tiles_for_each_block(name, target, sms, seed):
    with tw.simulate(target, sms=sms, seed=seed):
        CASES[name].check()


@pytest.mark.parametrize("target", ["sm_100a", "sm_103a"])
@pytest.mark.parametrize("name", CASES)
def test_blackwell_code(name, target):
    compiled = CASES[name].kernel.compile(*CASES[name].arguments()[0], target=target)
    assert_pipelined(compiled)
    assert compiled._binary.report.spill_bytes == 0
    mmas = instructions(compiled, "tcgen05.mma")
    assert bool(mmas) == CASES[name].has_dot
    assert not instructions(compiled, "mma.sync")
    for mma in mmas:
        # An operand in TMem is an address in brackets; one in shared memory is a descriptor.
        assert mma.split(",")[1].strip().startswith("[") == (name == "computed_a")


def check_linear(rows, columns, depth, view=lambda array: array, cluster=None, **tile):
    random = np.random.default_rng(0)
    shapes = (rows, depth), (columns, depth), (columns,), (rows, columns)
    arguments = [view(random.standard_normal(shape).astype(ml_dtypes.bfloat16)) for shape in shapes]
    tw.check(EXAMPLE["linear"].options(cluster=cluster), *arguments, reference=EXAMPLE["reference"], **tile)


def inside(index):
    """Copies an array into the part of a wider one that `index` cuts from its last axis."""

    def view(array):
        extent = array.shape[-1]
        part = np.zeros((*array.shape[:-1], 2 * tw.cdiv(extent, 8) * 8), array.dtype)[..., index][..., :extent]
        part[...] = array
        return part

    return view


VIEWS = {
    "dense": lambda array: array,
    "padded rows": inside(slice(None)),
    "two bytes in": inside(slice(1, None)),
    "every other column": inside(slice(None, None, 2)),
    "column major": np.asfortranarray,
}


@pytest.mark.parametrize("view", VIEWS)
def test_linear_on_ragged_and_strided_tensors(device, view):
    check_linear(72, 83, 45, VIEWS[view], BM=64, BN=64, BK=32)


@pytest.mark.parametrize("target", ["sm_100a", "sm_103a"])
@pytest.mark.parametrize("cluster", [1, 2])
def test_linear_has_the_blackwell_schedule(target, cluster):
    matrix = np.zeros((512, 512), ml_dtypes.bfloat16)
    arguments = matrix, matrix.copy(), matrix[0].copy(), matrix.copy()
    compiled = EXAMPLE["linear"].options(cluster=cluster).compile(*arguments, target=target)
    assert set(re.findall(r"tcgen05\.mma\.cta_group::(\d)", compiled.ptx)) == {str(cluster)}
    assert instructions(compiled, "cp.async.bulk.tensor.2d.global")
    assert compiled.tmem_columns == 2 * 256, "one accumulator drains while the other fills"
    assert [role.warps for role in compiled._binary.report.roles][1:] == [1, 1], "a warp loads, and another multiplies"
    assert compiled._binary.report.spill_bytes == 0


# Tiles are 128 x 256, so these are 1 x 1, 3 x 1 and 3 x 3 of them.
ODD_TILE_COUNTS = [(100, 200), (300, 136), (264, 520)]


@pytest.mark.parametrize("shape", ODD_TILE_COUNTS)
def test_pairs_of_blocks_with_odd_tile_counts(device, shape):
    check_linear(*shape, 136, cluster=2)


@pytest.mark.parametrize(
    ("target", "sms", "seed"),
    [("sm_90a", 1, 1), ("sm_90a", 3, 2), ("sm_100a", 1, 3), ("sm_100a", 3, 4), ("sm_103a", 1, 5), ("sm_103a", 3, 6)],
)
def test_pairs_of_blocks_on_few_sms(target, sms, seed):
    with tw.simulate(target, sms=sms, seed=seed):
        check_linear(520, 72, 328, cluster=2)
