import logging
import traceback

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilewright as tw
from support.small_kernels import add, apply, double_each, number_programs, product, ramp, scale, small_integers
from tilewright.runtime import devices
from tilewright.runtime.launch import simulated as simulated_launch

GAIN = 2


def amplify(value):
    return value * GAIN


def test_keywords_defaults_and_string_annotations(device):
    @tw.jit(warps=2)
    def fill(out, *, value=3, WIDTH: "tw.constexpr" = 32):
        for (i,) in tw.tiles(out.shape, (WIDTH,)):
            out.store((i,), tw.full((WIDTH,), value + WIDTH, tw.int32))

    out = np.zeros(50, np.int32)
    fill(out)
    assert_array_equal(out, 35)
    fill(value=10, out=out)
    assert_array_equal(out, 42)
    assert device.launches[0] is device.launches[1]


def test_only_the_kind_of_an_argument_compiles_again():
    def compiled(x, factor=2.0, out=None):
        return scale.compile(x, factor, np.empty((4, 8), np.float32) if out is None else out, target="sm_90a")

    base = compiled(ramp(4, 8))
    same = [ramp(100, 64), ramp(4, 16)[:, :5], ramp(1, 7), ramp(0, 3), tw.spec(tw.float32, 2), tw.as_array(ramp(2, 4))]
    assert all(compiled(x, 0.5) is base for x in same)
    x = ramp(4, 8)
    others = [compiled(ramp(4, 8, dtype=np.int32)), compiled(x.T), compiled(x[:, 1:]), compiled(x, out=x)]
    assert len({id(each) for each in (base, *others)}) == 5


def test_functions_are_cached_by_what_they_compute(device, monkeypatch):
    x, out = ramp(8), ramp(8)
    for offset, gain in ((1, 2), (1, 2), (5, 2), (5, 3)):
        monkeypatch.setitem(globals(), "GAIN", gain)
        apply(x, out, lambda value: amplify(value) + offset)  # noqa: B023
        assert_array_equal(out, x * gain + offset)
    assert device.launches[0] is device.launches[1]


def test_a_fresh_lambda_is_not_even_traced_again(monkeypatch):
    def compiled():
        return apply.compile(tw.spec(tw.float32, 1), tw.spec(tw.float32, 1), lambda value: value + 1)

    first = compiled()
    monkeypatch.setattr("tilewright.language.trace", None)
    assert compiled() is first


def test_a_changed_global_of_the_kernel_itself(device, monkeypatch):
    @tw.jit
    def amplified(x):
        x.store((0,), x.load((0,), (32,)) * GAIN)

    x = ramp(8)
    amplified[1](x)
    monkeypatch.setitem(globals(), "GAIN", 5)
    amplified[1](x)
    assert_array_equal(x, 10 * ramp(8))


def test_strided_views_and_what_lies_between_them(device):
    buffer = ramp(6, 16)
    scale(buffer[::-1, ::2], 2.0, buffer[:, 1::2])
    assert_array_equal(buffer[:, ::2], ramp(6, 16)[:, ::2])
    assert_array_equal(buffer[:, 1::2], 2 * ramp(6, 16)[::-1, ::2])


def test_a_view_past_2_to_the_31_elements(device):
    pages = np.zeros(2**31 + 64, np.int8)
    rows = np.lib.stride_tricks.as_strided(pages, (2, 64), (2**31, 1))
    rows[1] = 7
    scale(rows, 3, rows)
    assert (pages[:64] == 0).all()
    assert (pages[-64:] == 21).all()


def test_lists(device):
    sources = [ramp(size) for size in (5, 0, 300)]
    targets = [np.zeros_like(source) for source in sources]
    double_each(sources, targets)
    double_each(targets, targets)
    for source, target in zip(sources, targets, strict=True):
        assert_array_equal(target, 4 * source)


def test_grids(device):
    out = np.full(8, -1, np.int32)
    number_programs[0](out)
    assert_array_equal(out, -1)
    number_programs[3, 2](out)
    assert out.tolist() == [0, 1, 2, 3, 4, 5, -1, -1]


@pytest.mark.parametrize(("m", "n", "k"), [(0, 64, 64), (64, 64, 0), (8, 3, 64)])
def test_maps_with_nothing_to_reach(device, m, n, k):
    x, w, storage = small_integers(m, k), small_integers(n, k), np.full((m, 64), 7, np.float16)
    product(x, w, storage[:, :n])
    assert_array_equal(storage[:, :n], x @ w.T)
    assert_array_equal(storage[:, n:], 7)


@pytest.mark.parametrize(("start", "end"), [(3, 40), (0, 100), (7, 7)])
def test_maps_that_end_where_a_view_does(device, start, end):
    @tw.jit
    def rows_times(x, w, out, start, end):
        product(x[start:end], w, out[start:end])

    x, w, out = small_integers(100, 64), small_integers(64, 64, seed=1), np.full((100, 64), 7, np.float16)
    expected = out.copy()
    expected[start:end] = x[start:end] @ w.T
    rows_times(x, w, out, start, end)
    assert_array_equal(out, expected)
    recipes = [each.recipe for each in device.launches[0]._binary.launch.parameters if each.recipe]
    assert any(recipe.bounded is not None for recipe in recipes) == device.has_tma


def test_cpu_torch_tensors_act_as_numpy_arrays(device):
    torch = pytest.importorskip("torch")
    x = torch.arange(8, dtype=torch.bfloat16)
    out = tw.empty(8, torch.bfloat16, like=x)
    add(x, x, out)
    assert torch.equal(out, 2 * x)


def read_only(values):
    values.flags.writeable = False
    return values


SHARED = ramp(16)


@pytest.mark.parametrize(
    ("launch", "error", "message"),
    [
        (lambda: add(SHARED[:8], ramp(8), SHARED[4:12]), ValueError, "out is written and overlaps x"),
        (lambda: add(ramp(8), ramp(8), read_only(ramp(8))), ValueError, "out is written .* read-only"),
        (lambda: double_each([ramp(8)] * 2, [SHARED] * 2), ValueError, r"targets\[.\] is written .* targets\[.\]"),
        (lambda: double_each([], []), ValueError, "sources is an empty list"),
        (lambda: add(ramp(8), "y", ramp(8)), TypeError, "y must be a tensor"),
        (lambda: add(ramp(8), [1.0], ramp(8)), TypeError, "y is a list of numbers"),
        (lambda: add(ramp(8), ramp(8)), TypeError, "add.*missing.*'out'"),
        (lambda: add(ramp(8), ramp(8), ramp(8), block=8), TypeError, "unexpected keyword argument 'block'"),
        (lambda: add(ramp(8), ramp(8), ramp(8), ramp(8)), TypeError, "BLOCK is a tw.constexpr"),
        (lambda: add(tw.spec(tw.float32, 1), ramp(8), ramp(8)), TypeError, "x is a tw.spec"),
        (lambda: add.options(num_warps=4), TypeError, "unknown option num_warps"),
        (lambda: add.compile(ramp(8), ramp(8), ramp(8), target="sm_75"), ValueError, "sm_90a"),
        (lambda: add[2, 2](ramp(8), ramp(8), ramp(8)), ValueError, "walks tw.tiles"),
        (lambda: number_programs(np.zeros(8, np.int32)), TypeError, "needs a grid"),
        (lambda: number_programs[-1], ValueError, "grid"),
        (lambda: number_programs[2.0], TypeError, "grid"),
    ],
)
def test_bad_calls_are_refused_before_any_launch(launch, error, message):
    with tw.simulate() as run, pytest.raises(error, match=message):
        launch()
    assert run.launches == []


@pytest.mark.parametrize("entry", [apply, apply.compile, lambda *args: tw.check(apply, *args, reference=print)])
def test_a_compile_error_has_none_of_our_frames(entry):
    with tw.simulate(), pytest.raises(tw.CompileError, match=r"test_jit\.py") as caught:
        entry(ramp(8), ramp(8), lambda value: value + tw.zeros((3,), tw.float32))
    assert {frame.filename for frame in traceback.extract_tb(caught.tb)} == {__file__}


@pytest.fixture
def without_gpu(monkeypatch):
    monkeypatch.setattr(devices, "no_gpu", lambda: "there is none")
    simulated_launch._announce.cache_clear()


def test_without_a_gpu_there_is_one_notice(without_gpu, caplog):
    x = ramp(8)
    with caplog.at_level(logging.WARNING):
        add(x, x, x)
        add(x, x, x)
    assert_array_equal(x, 4 * ramp(8))
    assert ["simulator" in record.getMessage() for record in caplog.records] == [True]


def test_without_a_gpu_large_work_is_refused(without_gpu, monkeypatch):
    x, w, out = (np.zeros((8192, 8192), np.float16) for _ in range(3))
    with pytest.raises(tw.LaunchError, match=r"would take roughly [\d,]+ s.*TILEWRIGHT_SIMULATION_LIMIT"):
        product(x, w, out)
    monkeypatch.setenv("TILEWRIGHT_SIMULATION_LIMIT", "0")
    with pytest.raises(tw.LaunchError, match="limit is 0 s"):
        add(ramp(8), ramp(8), ramp(8))
