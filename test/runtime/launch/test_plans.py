"""A plan gives the driver just what the long way would, or leaves the call to it. Nothing is really launched here."""

import dataclasses
import gc
import itertools
import logging
import random
import weakref

import numpy as np
import pytest

import tilewright as tw
from support.small_kernels import add, double_each, number_programs, product, ramp, scale
from tilewright import kernels
from tilewright.jit import launching
from tilewright.runtime.arrays import empty
from tilewright.runtime.cuda.kernels import GpuKernel
from tilewright.runtime.launch import dispatch
from tilewright.runtime.strided import dense_strides

pytestmark = pytest.mark.gpu

GIB = 1 << 30


def tensor(slot, shape, dtype=tw.bfloat16, offset=0):
    """At an address where there need be no memory."""
    return tw.Array((1 << 44) + slot * GIB + offset, tuple(shape), dense_strides(shape), dtype, 0, None)


def paths():
    return sum(site.tree.paths for site in set(dispatch._sites.values()) if site)


class Driver:
    """Notes launches, and hands out the same addresses to every call."""

    def __init__(self, monkeypatch):
        self.monkeypatch, self.refusals = monkeypatch, 0
        monkeypatch.setattr(GpuKernel, "launch", lambda kernel, numbers, _: self._note(kernel, numbers))
        monkeypatch.setattr(GpuKernel, "upload", lambda kernel, tables, _: self._upload(tables))
        monkeypatch.setattr(empty, "new_array", lambda shape, dtype, gpu: tensor(next(self._slots), shape, dtype))
        dispatch._sites.clear()

    def _note(self, kernel, numbers):
        self._seen.append((kernel.source.name, hash(kernel.source.cubin), numbers))

    def _upload(self, tables):
        self._seen.append(tuple(tables))
        return tuple(range(len(tables)))

    def outcome(self, call):
        self._seen, self._slots = [], itertools.count(100)
        try:
            result = call()
        except (ValueError, TypeError) as error:
            assert not self._seen
            return repr(error)
        return self._seen, result and (result.address, result.shape, result.strides)

    def agree(self, call):
        with self.monkeypatch.context() as patch:
            patch.setattr(launching, "dispatch", lambda function, args, kwargs, _: function(*args, **kwargs))
            expected = self.outcome(call)
        # The first may trace, the second asks the tree, and the third finds a recent call.
        assert [self.outcome(call) for _ in range(3)] == [expected] * 3
        self.refusals += isinstance(expected, str)


@pytest.fixture
def driver(monkeypatch):
    yield Driver(monkeypatch)
    dispatch._sites.clear()


def awkward(draw, shape, dtype):
    """In one of two buffers, so that tensors often overlap or are the same."""
    rows, columns = shape
    whole = tensor(draw.randrange(2), (4096, draw.choice([256, 256, 259])), dtype)
    top, left = draw.choice([0, 0, 3, 2048]), draw.choice([0, 0, 0, 1, 128])
    view = whole[top : top + rows, left : left + columns]
    return draw.choice([view] * 8 + [view[::-1], view[:1].broadcast_to(view.shape)])


def test_kernels_on_awkward_tensors(driver):
    draw = random.Random(0)
    compiled = scale.compile(tw.spec(tw.float32, 2), 1.0, tw.spec(tw.float32, 2))
    for _ in range(250):
        shape = draw.choice([0, 1, 5, 77, 100]), draw.choice([1, 8, 100, 128])
        x, out = awkward(draw, shape, tw.float32), awkward(draw, shape, tw.float32)
        factor = draw.choice([draw.random(), -0.0, 1e39])
        driver.agree(lambda: compiled(x, factor, out))  # noqa: B023
        if shape[1] > 1:
            driver.agree(lambda: scale(x, factor, out))  # noqa: B023
    assert 100 < driver.refusals < 350


def test_tensor_maps_of_any_size(driver):
    draw = random.Random(1)
    for _ in range(150):
        m, n, k = (draw.choice([0, 1, 3, draw.randrange(20_000)]) for _ in range(3))
        x, w, out = (tensor(slot, (20_000, 20_000))[:a, :b] for slot, (a, b) in enumerate([(m, k), (n, k), (m, n)]))
        driver.agree(lambda: product(x, w, out))  # noqa: B023
    assert not driver.refusals


def test_scalars_of_every_kind(driver):
    @tw.jit
    def fill(out, value):
        out.store(0, tw.full((4,), value, value.dtype).to(out.dtype))

    out = tensor(0, (4,), tw.float32)
    numbers = [1, -(2**31), 2**31, 2**63, 2**64, True, 0.5, 0.0, -0.0, float("nan"), -1e300]
    for value in [*numbers, np.float16(3), np.float16(-0.0), np.float64(0.1), np.uint8(200), np.uint8(7), np.True_]:
        driver.agree(lambda: fill[1](out, value))  # noqa: B023
    assert driver.refusals == 1


def test_lists_of_any_length_share_a_path(driver):
    draw = random.Random(2)

    def members(slot, sizes, step):
        return [tensor(slot, (size,), tw.float32, 4 * step * index) for index, size in enumerate(sizes)]

    for _ in range(30):
        sizes = [draw.randint(2, 400) for _ in range(draw.randint(1, 9))]
        driver.agree(lambda: double_each(members(0, sizes, 400), members(1, sizes, 400)))  # noqa: B023
    assert paths() == 1
    for _ in range(60):
        sizes = [draw.choice([0, 1, 64, 300]) for _ in range(draw.randint(1, 4))]
        sources, targets = (members(draw.randrange(2), sizes, draw.choice([100, 301, 400])) for _ in range(2))
        driver.agree(lambda: double_each(sources, targets))  # noqa: B023
    assert 5 < driver.refusals < 50


def test_packed_lists(driver):
    for second in (8, 16, 13, 4, 8):
        packs = [tw.Packed(tensor(slot, (64,), tw.float32), [0, second], [[8], [5]], [[1], [1]]) for slot in (0, 1)]
        driver.agree(lambda: double_each(*packs))  # noqa: B023
    assert driver.refusals == 1


def test_a_grid_is_data(driver):
    out = tensor(0, (4096,), tw.int32)
    for count in range(1, 40):
        driver.agree(lambda: number_programs[count, 2](out))  # noqa: B023
    assert paths() == 1
    assert driver.outcome(lambda: number_programs[0](out)) == ([], None)


def with_bias(acc, bias, factor):
    return acc * factor + bias


FP8 = tw.float8_e4m3fn
LIBRARY = {
    "matmul": lambda n: kernels.matmul(tensor(0, (n, 64)), tensor(1, (64, 64)).T),
    "batches": lambda n: kernels.matmul(tensor(0, (2, n, 64)), tensor(1, (64, 64)).T, out=tensor(2, (2, n, 64))),
    "long sums": lambda n: kernels.matmul(tensor(0, (64, 64 * n + 65_536)), tensor(1, (64, 64 * n + 65_536)).T),
    "epilogue": lambda n: kernels.matmul(
        tensor(0, (n, 64), tw.float32), tensor(1, (64, 64), tw.float32), tensor(2, (64,)), 1 / n, epilogue=with_bias
    ),
    "grouped": lambda n: kernels.grouped_matmul(tensor(0, (n, 64)), tensor(1, (8, 64, 64)), tensor(2, (8,), tw.int32)),
    "scaled": lambda n: kernels.scaled_matmul(
        tensor(0, (n, 256), FP8),
        tensor(1, (128, 256), FP8).T,
        tensor(2, (n, 2), tw.float32),
        tensor(3, (2, 1), tw.float32),
    ),
    "quantized": lambda n: kernels.quantized_matmul(
        tensor(0, (n, 256)),
        kernels.Quantized("q8_0", (64, 256), tensor(1, (64, 256), tw.int8), tensor(2, (64, 8), tw.float16)),
    ),
    "attention": lambda n: kernels.attention(tensor(0, (1, 2, 64, 64)), *[tensor(s, (1, 2, n, 64)) for s in (1, 2)]),
    "rms_norm": lambda n: kernels.rms_norm(tensor(0, (2, n, 256)), tensor(1, (256,))),
    "layer_norm": lambda n: kernels.layer_norm(tensor(0, (512, 8 * n))),
    "group_norm": lambda n: kernels.group_norm(tensor(0, (n, 8, 4, 4)), 2, tensor(1, (8,))),
    "softmax": lambda n: kernels.softmax(tensor(0, (512, 8 * n)), 0.5),
    "long rows": lambda n: kernels.softmax(tensor(0, (2, 2**20 + 8 * n))),
    "copy": lambda n: kernels.copy(tensor(0, (n, 64)), tensor(1, (64, 512)).T[:n]),
}


@pytest.mark.parametrize("name", LIBRARY)
def test_a_library_function_serves_many_sizes_by_few_paths(driver, name, caplog):
    with caplog.at_level(logging.DEBUG, "tilewright"):
        for n in range(132, 192):
            driver.agree(lambda: LIBRARY[name](n))  # noqa: B023
    assert (caplog.messages, driver.refusals) == ([], 0)
    assert 1 <= paths() <= 4


def test_a_dynamic_launcher_runs_once_for_each_way_that_its_tests_go():
    runs = []

    @tw.launcher(dynamic=True)
    def sum_of_halves(x, factor):
        runs.append(None)
        half = x.shape[0] // 2
        total, out = (tw.empty((half,), x.dtype, like=x) for _ in range(2))
        add(x[:half], x[half : 2 * half], total, BLOCK=64 if half < 40 else 128)
        scale(tw.as_array(total)[None], factor, tw.as_array(out)[None])
        return [out, x]

    whole = tw.to_device(ramp(200))
    for size in range(8, 200, 8):
        out, same = sum_of_halves(x := whole[:size], size / 8)
        np.testing.assert_array_equal(out.numpy(), (2 * ramp(size // 2) + size // 2) * (size / 8))
        assert same is x
    assert len(runs) == 2


@pytest.mark.parametrize(
    ("work", "reason"),
    [
        (lambda x, out: add(x, x, out, BLOCK=128 + 0 * len(x)), "keeps changing"),
        (lambda x, out: add(x, tw.to_device(x.numpy()), out), "copies to or from the host"),
        (lambda x, out: tw.launcher(lambda: add(x, x, out))(), "not dynamic"),
    ],
)
def test_a_dynamic_launcher_that_cannot_be_traced_says_why_and_is_right(work, reason, caplog):
    launcher, x = tw.launcher(work, dynamic=True), tw.to_device(ramp(64))
    for size in range(2, 24):
        launcher(x[:size], out := tw.empty(size, tw.float32))
        np.testing.assert_array_equal(out.numpy(), 2 * ramp(size))
    assert len(caplog.messages) == 1
    assert reason in caplog.messages[0]


@pytest.mark.parametrize("dynamic", [False, True])
def test_every_call_allocates_anew_and_equal_steps_are_all_taken(dynamic):
    @tw.launcher(dynamic=dynamic)
    def quadruple(x):
        add(x, x, x)
        add(x, x, x)
        return tw.empty(4, x.dtype, like=x), tw.empty(4, x.dtype, like=x)

    x = tw.to_device(ramp(4))
    results = [tensor for _ in range(4) for tensor in quadruple(x)]
    assert len({result.address for result in results}) == 8
    np.testing.assert_array_equal(x.numpy(), 4**4 * ramp(4))


def test_a_launcher_replays_the_library_calls_in_it():
    runs = []

    @tw.launcher
    def twice(x):
        runs.append(None)
        return kernels.copy(tw.empty(3, x.dtype, like=x), kernels.l2_norm(kernels.l2_norm(x[4:]))[1:])

    inputs = [tw.to_device(np.eye(8, dtype=np.float32)[hot] * hot) for hot in (5, 6, 7)]
    assert [twice(x).numpy().tolist() for x in inputs] == np.eye(3).tolist()
    assert len(runs) == 1


def test_a_constants_other_attributes_are_part_of_the_call():
    @dataclasses.dataclass
    class Settings:
        block: int

    @tw.jit
    def offset(out, settings: tw.constexpr):
        out.store(0, tw.full((settings.block,), settings.extra, tw.float32))

    out, settings = tw.empty(4, tw.float32), Settings(4)
    for settings.extra in (1.0, 2.0, 1.0):
        offset[1](out, settings)
        assert out.numpy().tolist() == [settings.extra] * 4


@pytest.fixture
def without_collector():
    gc.disable()
    yield
    gc.enable()


@pytest.mark.usefixtures("without_collector")
@pytest.mark.parametrize(
    "call",
    [
        pytest.param(lambda x, y: scale(x, 2.0, y), id="kernel"),
        pytest.param(lambda x, y: double_each([x[0]], [y[0]]), id="lists"),
        pytest.param(lambda x, y: kernels.matmul(x, y.T), id="traced"),
        pytest.param(tw.launcher(lambda x, _: kernels.softmax(x)), id="recorded"),
        pytest.param(tw.launcher(lambda x, y: {"out": scale(x, 2.0, y)}, dynamic=True), id="dead end"),
    ],
)
def test_a_call_lets_go_of_its_tensors_as_it_returns(call):
    dispatch._sites.clear()
    for _ in range(3):
        tensors = [tw.to_device(ramp(4, 8)) for _ in range(2)]
        tensors.append(call(*tensors))
        memories = [weakref.ref(each._owner) for each in tensors if isinstance(each, tw.Array)]
        del tensors
        assert not any(memory() for memory in memories)


@dataclasses.dataclass(frozen=True)
class Interned:
    rows: int

    def __copy__(self):
        return self


def test_a_trace_leaves_its_arguments_as_they_were(driver):
    @tw.launcher(dynamic=True)
    def scaled(x, dtype, record):
        assert dtype is tw.float32
        out = tw.empty((record.rows, x.shape[1]), dtype, like=x)
        scale(x[: record.rows], 2.0, out)
        return out

    record = Interned(5)
    driver.agree(lambda: scaled(tensor(0, (8, 64), tw.float32), tw.float32, record))
    assert paths() == 1
    assert type(record.rows) is type(tw.float32.bits) is int
