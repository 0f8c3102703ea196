"""Launches through the driver on `tw.Array`s, which needs no other library."""

import contextlib
import gc
import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilewright as tw
from support import needs
from support.small_kernels import add, apply, double_each, product, ramp, small_integers
from tilewright.runtime.cuda import memory, streams
from tilewright.runtime.cuda.driver import call, cu
from tilewright.runtime.cuda.gpu import gpu_at
from tilewright.runtime.launch import dispatch, replay

pytestmark = pytest.mark.gpu

OFFSET = 1.0


class Graphs:
    """Captures on a stream that stands as the caller's current one meanwhile."""

    def __init__(self):
        self.gpu, self.current = gpu_at(streams.current_gpu()), 0
        with self.gpu.active():
            self.stream = int(call(cu.cuStreamCreate, 1))

    @contextlib.contextmanager
    def capture(self):
        with self.gpu.active():
            call(cu.cuStreamBeginCapture, self.stream, cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_GLOBAL)
        self.current = self.stream
        try:
            yield
        finally:
            self.current = 0
            with self.gpu.active():
                graph = call(cu.cuStreamEndCapture, self.stream)
                self.instance = call(cu.cuGraphInstantiate, graph, 0)
                call(cu.cuGraphDestroy, graph)

    def replay(self):
        with self.gpu.active():
            call(cu.cuGraphLaunch, self.instance, 0)
        self.gpu.synchronize(0)


@pytest.fixture
def graphs(monkeypatch):
    made = Graphs()
    monkeypatch.setattr(streams, "_ambient_stream", lambda gpu: made.current)
    dispatch._sites.clear()
    yield made
    dispatch._sites.clear()


def test_arrays_round_trip():
    values = ramp(6, 10)
    array = tw.to_device(values, tw.bfloat16)
    assert (array.gpu is not None, array.dtype) == (True, tw.bfloat16)
    assert_array_equal(array.numpy().astype(np.float32), values)
    assert_array_equal(array[::-1, 1::3].T.numpy().astype(np.float32), values[::-1, 1::3].T)
    assert tw.to_device(np.zeros((0, 3))).numpy().shape == (0, 3)


def test_a_captured_launch_is_not_sent_to_a_remembered_stream(graphs):
    x, out = tw.to_device(ramp(200)), tw.empty(200, tw.float32)
    add(x, x, out)
    with graphs.capture():
        add(x, x, out)
    apply(x, x, lambda value: value + 1)
    graphs.replay()
    assert_array_equal(out.numpy(), 2 * (ramp(200) + 1))


def test_lists_and_allocations_live_as_long_as_their_graph(graphs):
    sources = [tw.to_device(ramp(size)) for size in (3, 0, 200)]
    with graphs.capture():
        workspace = [tw.empty(source.shape, tw.float32, like=source) for source in sources]
        double_each(sources, workspace)
        double_each(workspace, sources)
    del workspace
    gc.collect()
    others = [tw.to_device(np.full(200, 7, np.float32)) for _ in range(8)]
    graphs.replay()
    graphs.replay()
    assert_array_equal(sources[2].numpy(), 16 * ramp(200))
    assert all((other.numpy() == 7).all() for other in others)

    with graphs.gpu.active():
        call(cu.cuGraphExecDestroy, graphs.instance)
    for _ in range(10_000):  # the driver reports the graph's end from another thread
        if not memory._held_by_graphs:
            break
        tw.to_device([0])
    assert not memory._held_by_graphs


def test_host_arrays_are_refused_during_capture(graphs):
    add(ramp(4), ramp(4), ramp(4))
    with graphs.capture(), pytest.raises(tw.LaunchError, match="captured"):
        add(ramp(4), ramp(4), ramp(4))


@needs.large_shared_memory
def test_shared_memory_opt_in_from_any_thread():
    @tw.jit
    def through_shared(x, out, ROWS: tw.constexpr):
        buffer = tw.shared((ROWS, 256), tw.float32)
        buffer.store((ROWS - 4, 0), x.load((0, 0), (4, 256)))
        out.store((0, 0), buffer.load((ROWS - 4, 0), (4, 256)))

    def launches():
        for kibibytes in (16, 200, 16):
            x, out = tw.to_device(ramp(4, 256) + kibibytes), tw.empty((4, 256), tw.float32)
            assert through_shared.compile(x, out, kibibytes).shared_bytes >= kibibytes << 10
            through_shared[1](x, out, kibibytes)
            assert_array_equal(out.numpy(), x.numpy())

    launches()
    with ThreadPoolExecutor(1) as other_thread:
        other_thread.submit(launches).result()


@pytest.mark.parametrize("cluster", [1, 2])
def test_tensor_maps_follow_their_tensors(cluster):
    operands = [(small_integers(128, 64, seed=seed), small_integers(64, 64, seed=9 - seed)) for seed in range(3)]
    on_gpu = [(tw.to_device(x), tw.to_device(w), tw.empty((128, 64), tw.float16)) for x, w in operands]
    for tensors in on_gpu:
        product.options(cluster=cluster)(*tensors)
    for (x, w), (_, _, out) in zip(operands, on_gpu, strict=True):
        assert_array_equal(out.numpy(), x @ w.T)


def test_tensor_maps_that_are_kept_moved_or_remembered_are_never_stale():
    draw = random.Random(0)
    xs, ws = ([small_integers(64, 64, seed=seed) for seed in seeds] for seeds in ((0, 1), (2, 3)))
    x_gpu, w_gpu, outs = [*map(tw.to_device, xs)], [*map(tw.to_device, ws)], [*map(tw.to_device, xs)]
    x = w = out = is_short = 0
    for _ in range(40):
        x, w, out, is_short = (each ^ (draw.random() < 0.3) for each in (x, w, out, is_short))
        rows, expected = 24 if is_short else 64, outs[out].numpy()
        expected[:rows] = xs[x][:rows] @ ws[w].T
        product(x_gpu[x][:rows], w_gpu[w], outs[out][:rows])
        assert_array_equal(outs[out].numpy(), expected)


def test_a_launcher_runs_once_for_each_kind_of_call():
    runs = []

    @tw.launcher
    def sum_of_halves(x, out=None):
        runs.append(x.shape)
        half = len(x) // 2
        out = tw.empty(half, x.dtype, like=x) if out is None else out
        add(x[:half], x[half:], out)
        return out

    inputs = [tw.to_device(ramp(256) * n) for n in range(3)]
    results = [sum_of_halves(x) for x in (*inputs, *inputs)]
    for n, result in enumerate(results):
        assert_array_equal(result.numpy(), (2 * ramp(128) + 128) * (n % 3))
    assert len(runs) == 1

    buffer = tw.to_device(ramp(600))
    for out in (results[0], buffer[300:428]):
        assert sum_of_halves(buffer[:256], out=out) is out
    assert len(runs) == 2
    assert_array_equal(sum_of_halves(buffer[1:257]).numpy(), 2 * ramp(128) + 130)
    assert len(runs) == 3
    with pytest.raises(ValueError, match="out is written and overlaps"):
        sum_of_halves(buffer[:256], out=buffer[64:192])


def test_a_launcher_is_run_each_time_if_a_replay_would_leave_something_out():
    @tw.launcher
    def add_upload(x, out):
        add(x, tw.to_device(next(uploads)), out)

    uploads = iter([ramp(4), -ramp(4)])
    x, out = tw.to_device(ramp(4)), tw.empty(4, tw.float32)
    add_upload(x, out)
    add_upload(x, out)
    assert_array_equal(out.numpy(), 0)


def test_a_replay_is_never_stale(monkeypatch):
    @tw.launcher
    def shifted(x, out, factor):
        apply(x, out, lambda value: value * factor + OFFSET)

    x, out = tw.to_device(ramp(4)), tw.empty(4, tw.float32)
    for factor, offset in ((2.0, 1.0), (3.0, 1.0), (3.0, 5.0), (2.0, 1.0)):
        monkeypatch.setitem(globals(), "OFFSET", offset)
        shifted(x, out, factor)
        assert_array_equal(out.numpy(), ramp(4) * factor + offset)


def test_a_launcher_runs_again_when_what_its_own_code_reads_has_changed(monkeypatch):
    settings, runs = {"factor": 2.0}, []

    @tw.jit
    def affine(x, out, factor: tw.constexpr, offset):
        out.store(0, x.load(0, 4) * factor + offset)

    @tw.launcher
    def inner(x, out, factor):
        runs.append(factor)
        affine(x, out, factor, OFFSET)

    @tw.launcher
    def outer(x, out):
        inner(x, out, settings["factor"])

    x, out = tw.to_device(ramp(4)), tw.empty(4, tw.float32)
    for settings["factor"], offset in ((2.0, 1.0), (2.0, 1.0), (3.0, 1.0), (3.0, 5.0), (3.0, 5.0)):
        monkeypatch.setitem(globals(), "OFFSET", offset)
        outer(x, out)
        assert_array_equal(out.numpy(), ramp(4) * settings["factor"] + offset)
    assert runs == [2.0, 3.0, 3.0]


def test_a_replay_follows_a_kernels_replaced_defaults():
    def function(x, out, factor=2.0):
        out.store(0, x.load(0, 4) * factor)

    kernel, x, out = tw.jit(function), tw.to_device(ramp(4)), tw.empty(4, tw.float32)
    for function.__defaults__ in ((2.0,), (3.0,)):
        kernel(x, out)
        assert_array_equal(out.numpy(), ramp(4) * function.__defaults__[0])


def test_scalars_change_without_a_new_trace():
    @tw.jit
    def affine(x, out, factor, offset=0, count=8):
        for (i,) in tw.tiles(x.shape, (32,)):
            out.store((i,), x.load((i,), (32,)) * factor + tw.full((32,), offset + count, tw.float32))

    x, out = tw.to_device(ramp(8)), tw.empty(8, tw.float32)
    dispatch._sites.clear()
    for factor, offset in ((0.5, 1), (-2.0, -7), (3.0, 0), (1.0, 2**40), (2, 2)):
        affine(x, out, factor, offset=offset)
        assert_array_equal(out.numpy(), ramp(8) * factor + np.float32(offset + 8))
    assert sum(site.tree.paths for site in set(dispatch._sites.values())) == 3


def test_a_grid_follows_its_scalar():
    @tw.jit
    def mark(out, count):
        for (i,) in tw.tiles((count,), (32,)):
            out.store((i,), tw.full((32,), count, tw.int32))

    out = tw.to_device(np.zeros(128, np.int32))
    for count in (0, 32, 128, 32):
        mark(out, count)
    assert out.numpy().tolist() == [32] * 32 + [128] * 96


def test_caches_stay_bounded_under_changing_shapes(monkeypatch):
    caches, adding = (dispatch._recent, replay._recordings), tw.launcher(lambda *tensors: add(*tensors))
    for cache in caches:
        monkeypatch.setattr(cache, "_capacity", 64)
    x, out = tw.to_device(ramp(64)), tw.empty(64, tw.float32)
    for size in sorted([*range(2, 40)] * 3):
        adding(x[:size], x[:size], out[:size])
    assert_array_equal(out.numpy()[:39], 2 * ramp(39))
    assert max(map(len, caches)) <= 8


def test_gpu_tensors_run_on_the_simulator_when_asked():
    buffer = tw.to_device(ramp(16))
    with tw.simulate("sm_100a") as run:
        add(buffer[::2], buffer[::2], buffer[1::2])
    assert [launch.target for launch in run.launches] == ["sm_100a"]
    assert_array_equal(buffer.numpy().reshape(8, 2), ramp(8)[:, None] * [2, 4])


def test_a_kernel_for_another_gpu_is_refused():
    x = tw.to_device(ramp(4))
    other = "sm_100a" if tw.device_of(x).target == "sm_90a" else "sm_90a"
    with pytest.raises(tw.LaunchError, match=f"compiled for {other}"):
        add.compile(x, x, x, target=other)(x, x, x)


def test_other_libraries_arrays():
    class ByInterface:
        def __init__(self, array):
            self.array = array
            self.__cuda_array_interface__ = {"shape": (4,), "typestr": "<f4", "data": (array.address, False)}

    class ByDLPack:
        def __init__(self, array):
            self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__

    out = tw.empty(4, tw.float32)
    add(ByInterface(tw.to_device(ramp(4))), ByDLPack(tw.to_device(ramp(4))), ByInterface(out))
    assert_array_equal(out.numpy(), 2 * ramp(4))
