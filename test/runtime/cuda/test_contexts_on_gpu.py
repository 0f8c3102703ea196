"""Work follows the caller's context: a green one, a plain one, or that of a green stream."""

import contextlib
import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilewright as tw
from support.small_kernels import add, double_each, product, ramp, small_integers
from tilewright.runtime.cuda import contexts, memory, streams
from tilewright.runtime.cuda.driver import call, cu
from tilewright.runtime.cuda.gpu import gpu_at
from tilewright.runtime.launch import dispatch
from tilewright.runtime.transfer import copies as transfer

pytestmark = pytest.mark.gpu

SM_RESOURCE = cu.CUdevResourceType.CU_DEV_RESOURCE_TYPE_SM
KINDS = ["green", "green stream", "plain"]


@tw.jit
def note_place(sms, grids):
    for (i,) in tw.tiles(sms.shape, (1,)):
        index = tw.full((1,), i, tw.int32)
        sms.store((i,), tw.inline_ptx("mov.u32 $0, %smid;", index, dtype=tw.int32))
        grids.store((i,), tw.inline_ptx("mov.u32 $0, %nctaid.x;", index, dtype=tw.int32))


def current_handle():
    return int(call(cu.cuCtxGetCurrent))


def placement(tensors, cluster=1):
    """The SMs that a persistent launch ran on, and its number of programs."""
    note_place.options(persistent=True, cluster=cluster)(*tensors)
    sms, grids = (tw.as_array(tensor).numpy() for tensor in tensors)
    return sorted(set(sms.tolist())), int(grids[0]) // cluster


class Caller:
    """A program that makes contexts with the driver's own calls. `stream` stands as its current stream."""

    def __init__(self):
        self.gpu, self.stream = gpu_at(0), 0
        self.device = call(cu.cuDeviceGet, 0)
        self.part = min(32, self.gpu.sms - 1)
        self.ballast = tw.empty(4 * self.gpu.l2_bytes, tw.uint8)
        self.notes = [tw.empty(40 * self.gpu.sms, tw.int32) for _ in range(2)]

    @contextlib.contextmanager
    def inside(self, kind, sms=None):
        """Gives the number of SMs in a new context. One that is made current is destroyed afterwards."""
        self.gpu.synchronize(0)
        with contextlib.ExitStack() as stack:
            if kind == "plain":
                # The bindings for CUDA 12 take no parameters here.
                parameters = [None] if cu.CUDA_VERSION >= 13_000 else []
                stack.callback(call, cu.cuCtxDestroy, call(cu.cuCtxCreate, *parameters, 0, self.device))
                count = self.gpu.sms
            else:
                count = self._enter_green(stack, kind, sms or self.part)
            handle = current_handle()
            stack.callback(call, cu.cuStreamSynchronize, self.stream)
            yield count
            assert current_handle() == handle, "the caller's context was not left current"

    def _enter_green(self, stack, kind, sms):
        whole = call(cu.cuDeviceGetDevResource, self.device, SM_RESOURCE)
        parts, _, _ = call(cu.cuDevSmResourceSplitByCount, 1, whole, 0, sms)
        description = call(cu.cuDevResourceGenerateDesc, parts[:1], 1)
        flags = cu.CUgreenCtxCreate_flags.CU_GREEN_CTX_DEFAULT_STREAM.value
        green = call(cu.cuGreenCtxCreate, description, self.device, flags)
        if kind == "green":
            stack.callback(call, cu.cuGreenCtxDestroy, green)
            call(cu.cuCtxPushCurrent, call(cu.cuCtxFromGreenCtx, green))
            stack.callback(call, cu.cuCtxPopCurrent)
        else:
            # A failed test keeps its arrays, and they are freed on this stream, so it is never destroyed.
            self.stream = int(call(cu.cuGreenCtxStreamCreate, green, 1, 0))
            stack.callback(setattr, self, "stream", 0)
        return parts[0].sm.smCount

    def fill_slowly(self, array, byte):
        for _ in range(200):
            call(cu.cuMemsetD8Async, self.ballast.address, 0, self.ballast.nbytes, self.stream)
        call(cu.cuMemsetD8Async, array.address, byte, array.nbytes, self.stream)


@pytest.fixture
def primary():
    """Starts and ends in the primary context."""
    handle = gpu_at(0).primary.handle
    call(cu.cuCtxPushCurrent, handle)
    yield
    assert int(call(cu.cuCtxPopCurrent)) == handle, "the test ended in another context"


@pytest.fixture
def caller(primary, monkeypatch):
    made = Caller()
    monkeypatch.setattr(streams, "_ambient_stream", lambda gpu: made.stream)
    dispatch._sites.clear()
    yield made
    dispatch._sites.clear()


@pytest.mark.parametrize("kind", KINDS)
def test_launches_and_copies_wait_for_the_callers_work(caller, kind):
    x, out = tw.to_device(np.zeros(200, np.uint8)), tw.empty(200, tw.uint8)
    add(x, x, out)
    with caller.inside(kind):
        for byte, path in enumerate(["recorded", "replayed", "replayed again"], 1):
            caller.fill_slowly(x, byte)
            add(x, x, out)
            assert_array_equal(out.numpy(), 2 * byte, f"the {path} launch")
        caller.fill_slowly(x, 9)
        assert_array_equal(x.numpy(), 9, "a copy to the host")
    add(out, out, x)
    assert_array_equal(x.numpy(), 12, "back in the primary context")


@pytest.mark.parametrize("kind", KINDS)
def test_lists_maps_allocations_and_long_copies(caller, kind):
    x, w = small_integers(128, 64), small_integers(64, 64, seed=1)
    long = ramp(transfer.SMALL_BYTES // 2)

    def work(where):
        sources, targets = [tw.to_device(ramp(5))], [tw.empty(5, tw.float32)]
        double_each(sources, targets)
        assert_array_equal(targets[0].numpy(), 2 * ramp(5), f"a list, {where}")
        out = np.empty((128, 64), np.float16)
        product(x, w, out)
        assert_array_equal(out, x @ w.T, f"tensor maps of host arrays, {where}")
        assert_array_equal(tw.to_device(long).numpy(), long, f"a staged copy, {where}")
        chunks = []
        tw.stream_to_device(long, lambda _, chunk: chunks.append(chunk.numpy()))
        assert_array_equal(np.concatenate(chunks), long, f"a streamed copy, {where}")

    with caller.inside(kind):
        work("inside")
    work("afterwards")


@pytest.mark.parametrize("cluster", [1, 2])
@pytest.mark.parametrize("kind", KINDS[:2])
def test_a_grid_suits_its_partition(caller, kind, cluster):
    _, whole_grid = placement(caller.notes, cluster)
    with caller.inside(kind) as count:
        assert tw.device_of(caller.ballast).sms == count < caller.gpu.sms
        for path in ("recorded", "replayed"):
            sms, grid = placement(caller.notes, cluster)
            facts = f"{path}: {grid} programs on SMs {sms}, given {count}; {whole_grid} on all {caller.gpu.sms}"
            assert len(sms) <= count, facts
            if cluster == 1:
                assert grid * caller.gpu.sms == whole_grid * count, facts
            else:
                assert count // cluster <= grid <= min(whole_grid, 32 * count // cluster), facts
    sms, grid = placement(caller.notes, cluster)
    assert grid == whole_grid
    assert cluster > 1 or len(sms) > count, f"back in the primary context, it ran on SMs {sms}"


def test_a_launcher_runs_once_in_each_context(caller):
    seen = []

    @tw.launcher
    def doubled(x):
        seen.append(tw.device_of(x).sms)
        add(x, x, out := tw.empty(x.shape, x.dtype, like=x))
        return out

    x, counts = tw.to_device(ramp(4)), [caller.gpu.sms]
    doubled(x)
    # The second context may well get the handle of the first.
    for sms in (caller.part, caller.part // 2):
        with caller.inside("green", sms) as count:
            counts.append(count)
            for _ in range(2):
                assert_array_equal(doubled(x).numpy(), 2 * ramp(4))
        assert_array_equal(doubled(x).numpy(), 2 * ramp(4))
    assert seen == counts


@pytest.mark.parametrize("kind", KINDS[:2])
def test_a_partition_is_tuned_apart(caller, kind, monkeypatch):
    monkeypatch.setattr("tilewright.tuning.autotune._remember", lambda *record: keys.append(record[0]))
    keys, tuned = [], tw.autotune(add, BLOCK=[128], quiet=True)
    x, out = tw.to_device(ramp(200)), tw.empty(200, tw.float32)
    add(x, x, out)
    tuned(x, x, out)
    with caller.inside(kind):
        tuned(out, out, x)
        tuned(x, x, out)
        assert_array_equal(out.numpy(), 8 * ramp(200))
    tuned(x, x, out)
    assert len(set(keys)) == len(keys) == 2


def test_an_array_outlives_its_context(caller):
    with caller.inside("green"):
        array = tw.to_device(ramp(4))
    assert_array_equal(array.numpy(), ramp(4))
    address = array.address
    del array
    assert address not in [block.address for block in memory._postponed]


def test_another_thread_does_not_free_what_a_context_still_uses(caller):
    with caller.inside("green"), ThreadPoolExecutor(1) as other_thread:
        held, out = [tw.to_device(ramp(4))], tw.empty(4, tw.float32)
        add(out, out, out)
        caller.fill_slowly(out, 0)
        add(held[0], held[0], out)
        other_thread.submit(held.clear).result()
        other_thread.submit(tw.to_device, -ramp(4)).result()
        assert_array_equal(out.numpy(), 2 * ramp(4))


def test_a_capture_on_a_green_stream_keeps_to_its_partition(caller):
    with caller.inside("green stream") as count:
        _, direct_grid = placement(caller.notes)
        caller.fill_slowly(caller.notes[1], 0)
        call(cu.cuStreamBeginCapture, caller.stream, cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_GLOBAL)
        try:
            note_place.options(persistent=True, cluster=1)(*caller.notes)
        finally:
            graph = call(cu.cuStreamEndCapture, caller.stream)
        instance = call(cu.cuGraphInstantiate, graph, 0)
        call(cu.cuStreamSynchronize, caller.stream)
        call(cu.cuGraphLaunch, instance, caller.stream)
        sms, grids = (set(notes.numpy().tolist()) for notes in caller.notes)
        call(cu.cuGraphExecDestroy, instance)
        call(cu.cuGraphDestroy, graph)
    assert grids == {direct_grid}
    assert len(sms) <= count, f"given {count} SMs, it ran on {sorted(sms)}"


# PyTorch's allocator remembers streams, so the contexts that they belong to are kept to the end.
torch_contexts = []


@contextlib.contextmanager
def in_torch_green_context(torch, by_stream):
    torch_contexts.append(green := torch.cuda.GreenContext.create(num_sms=32, device_id=0))
    torch.cuda.synchronize()
    with contextlib.ExitStack() as stack:
        if by_stream:
            stack.enter_context(torch.cuda.stream(green.Stream()))
        else:
            stack.callback(torch.cuda.set_stream, torch.cuda.current_stream())
            green.set_context()
            stack.callback(green.pop_context)
        stack.callback(torch.cuda.current_stream().synchronize)
        yield


@pytest.mark.parametrize("by_stream", [False, True])
def test_torch_green_contexts(primary, by_stream):
    torch = pytest.importorskip("torch")
    if by_stream and not hasattr(torch.cuda.GreenContext, "Stream"):
        pytest.skip("this PyTorch gives no streams of a green context")
    whole = gpu_at(0).sms
    a = torch.zeros(1024, 1024, dtype=torch.float16, device="cuda")
    notes = [torch.empty(40 * whole, dtype=torch.int32, device="cuda") for _ in range(2)]
    tw.kernels.matmul(a, a)
    _, whole_grid = placement(notes)
    with in_torch_green_context(torch, by_stream):
        handle, stream = current_handle(), torch.cuda.current_stream().cuda_stream
        where = f"context {handle:#x}, stream {stream:#x} of {gpu_at(0).context_of(stream).handle:#x}"
        where += f", primary {gpu_at(0).primary.handle:#x}"
        count = tw.device_of(a).sms
        assert 32 <= count < whole, where
        for value in range(1, 7):
            torch.cuda._sleep(20_000_000)
            a += 1
            got = tw.kernels.matmul(a, a).cpu().float().unique().tolist()
            assert got == [1024 * value**2], f"round {value}, {where}"
        sms, grid = placement(notes)
        facts = f"{grid} programs on SMs {sms}, given {count}; {whole_grid} on all {whole}; {where}"
        assert len(sms) <= count and grid * whole == whole_grid * count, facts
        assert current_handle() == handle, where
    assert tw.device_of(a).sms == whole
    torch.cuda._sleep(20_000_000)
    a.fill_(2)
    assert tw.kernels.matmul(a, a).cpu().float().unique().tolist() == [4096]
    sms, grid = placement(notes)
    assert len(sms) > count and grid == whole_grid, f"afterwards, {grid} programs on SMs {sms}"


def test_a_replay_in_the_primary_context_asks_for_it_once(caller, monkeypatch):
    x, out = tw.to_device(ramp(200)), tw.empty(200, tw.float32)
    add(x, x, out)
    add(out, out, x)
    gc.collect()  # freeing memory asks too
    questions = []

    def noting():
        questions.append("which context")
        return cu.cuCtxGetCurrent()

    with monkeypatch.context() as patch:
        for module in ("cuda.contexts", "cuda.gpu"):
            patch.setattr(f"tilewright.runtime.{module}._current_context", noting)
        ask = contexts._current.ask
        patch.setattr(contexts._current, "ask", lambda: questions.append("which context") or ask())
        add(x, x, out)
    assert len(questions) == 1
    assert_array_equal(out.numpy(), 8 * ramp(200))


@pytest.mark.parametrize("kind", ["green", "green stream"])
def test_a_dry_run_for_a_graph_sees_the_callers_sms(caller, kind):
    torch = pytest.importorskip("torch")
    from tilewright.pytorch.dry_run import find_effects

    seen, tensor = [], torch.zeros(4)
    with caller.inside(kind) as sms:
        find_effects(lambda leaves: seen.append(tw.device_of(leaves[0]).sms), "look", [tensor], torch.device("cuda", 0))
    assert seen == [sms]
