"""How a case is measured: check every contender's result, then time them in turn and take medians."""

import contextlib
import functools
import gc
import statistics
import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

OURS = "Tilewright"
MOST_ROUNDS = 200
# What a process may keep of the GPU's memory between cases. Many processes share the card.
_SMALL_BYTES = 1 << 30

Call = Callable[[], Any]
# Takes one sample, and returns a function that gives its seconds once the GPU has caught up.
Sampler = Callable[[], Callable[[], float]]
Check = Callable[[Any], None]


def randn(*shape: int, dtype: Any = torch.bfloat16) -> Any:
    """N(0,1) values on the GPU."""
    return torch.randn(shape, device="cuda", dtype=torch.float32).to(dtype)


@functools.cache
def _larger_than_l2() -> Any:
    size = 4 * torch.cuda.get_device_properties().L2_cache_size
    return torch.zeros(size // 4, dtype=torch.float32, device="cuda")


@functools.cache
def _capture_stream() -> Any:
    return torch.cuda.Stream()


def _captured(call: Call) -> tuple[Any, Any]:
    """A graph of the call, and its result. `torch.cuda.graph` would also empty the allocator's cache, which is slow."""
    graph = torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    with torch.cuda.stream(_capture_stream()):
        graph.capture_begin()
        try:
            return graph, call()
        finally:
            graph.capture_end()


def on_gpu(call: Call, check: Check) -> Sampler:
    """Times one replay of the call, captured in a CUDA graph, after flushing L2."""
    call()
    graph, result = _captured(call)
    # What is checked is what is timed: the replay, which has to write the whole result.
    for tensor in _tensors(result):
        tensor.fill_(float("nan") if tensor.is_floating_point() else 85)
    graph.replay()
    check(result)
    flush = _larger_than_l2()

    def sample(_keep: object = result) -> Callable[[], float]:
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        # Writing would leave L2 full of dirty lines, and the contender would pay for their eviction.
        flush.sum()
        start.record()
        graph.replay()
        end.record()
        return lambda: start.elapsed_time(end) / 1e3

    return sample


def backward_of(function: Callable[..., Any], inputs: Sequence[Any], grad: Any) -> Call:
    """A call that runs only the backward pass, on the stream that captures, where its forward pass has run."""

    @functools.cache
    def forward() -> tuple[Any, list[Any]]:
        torch.cuda.synchronize()
        with torch.cuda.stream(_capture_stream()):
            leaves = [each.detach().requires_grad_() for each in inputs]
            return function(*leaves), leaves

    return lambda: torch.autograd.grad(*forward(), grad, retain_graph=True)


def on_host(repeats: int = 1, wait: bool = False) -> Callable[[Call, Check], Sampler]:
    """Times the host's share of each of `repeats` calls, or with `wait`, all until the GPU is idle."""

    def prepare(call: Call, check: Check) -> Sampler:
        check(call())

        def sample() -> Callable[[], float]:
            torch.cuda.synchronize()
            start = time.perf_counter()
            for _ in range(repeats):
                call()
            if wait:
                torch.cuda.synchronize()
            seconds = (time.perf_counter() - start) / repeats
            return lambda: seconds

        return sample

    return prepare


@dataclass
class Contest:
    """One case. Each contender is a call without arguments that returns its result.

    `reference` gives the right result, in more precision. A result may be off by `tolerance` times the sum of an
    element's size and the root mean square of all. `work` is in the `unit`'s numerator: 2MNK / 1e12 for "TFLOP/s".
    """

    ours: Call
    peers: dict[str, Call]
    reference: Call
    tolerance: float = 2**-7
    work: float | None = None
    unit: str = "TFLOP/s"
    timer: Callable[[Call, Check], Sampler] = on_gpu
    least_rounds: int = 15
    most_rounds: int = MOST_ROUNDS
    # Peers that do less than the case asks, such as a plain copy, each with its own right result.
    ceilings: dict[str, tuple[Call, Any]] = field(default_factory=dict)
    # Peers that choose a kernel by timing many. They would choose badly on a card that other processes are using.
    self_tuning: Collection[str] = ()
    # The report gives a mean for each group of cases.
    group: str | None = None
    # Where contenders draw different random numbers, this takes a result to what `reference` gives. It is not timed.
    summary: Callable[[Any], Any] = lambda result: result


def warm_up(contest: Contest, skipped: Collection[str] = ()) -> None:
    """Compiles and loads what `measure` will run. Other processes may be using the card."""
    contest.ours()
    for name, call in contest.peers.items():
        if name not in skipped and name not in contest.self_tuning:
            with contextlib.suppress(Exception):  # `measure` meets the same failure, and notes it
                call()
    # Checks use the same few kernels at every size, and large references from many processes would fill the card.
    if torch.cuda.memory_reserved() < _SMALL_BYTES:
        expected = contest.reference()
        _compare(expected, expected, contest.tolerance)


def release_memory() -> None:
    """Frees what finished cases left, if that is much. A capture cannot take memory back from the allocator's cache."""
    if torch.cuda.memory_reserved() >= _SMALL_BYTES:
        gc.collect()
        # Later collections then skip PyTorch's own objects, which are most of the work.
        gc.freeze()
        torch.cuda.empty_cache()


def measure(contest: Contest, skipped: Collection[str] = (), budget: float = 0.25) -> dict[str, Any]:
    """Each contender's median seconds. A peer that fails is noted, and a failure of ours is raised."""
    expected = contest.reference()

    def check(tolerance: float) -> Check:
        return lambda result: _compare(contest.summary(result), expected, tolerance)

    samplers = {OURS: contest.timer(contest.ours, check(contest.tolerance))}
    notes = []
    for name, call in contest.peers.items():
        if name in skipped:
            notes.append(f"{name} was skipped")
            continue
        try:
            # Peers that round more often than we do still count, since leaving them out would flatter us.
            samplers[name] = contest.timer(call, check(8 * contest.tolerance))
        except Exception as error:
            notes.append(f"{name} failed: {summary_of(error)}")
    for name, (call, own) in contest.ceilings.items():
        samplers[name] = contest.timer(call, lambda result, own=own: _compare(result, own, 0))
    medians = in_turn(list(samplers.values()), contest.least_rounds, budget, contest.most_rounds)
    seconds = dict(zip(samplers, medians, strict=True))
    return {"seconds": seconds, "work": contest.work, "unit": contest.unit, "group": contest.group, "notes": notes}


def in_turn(
    samplers: Sequence[Sampler], least_rounds: int, budget: float, most_rounds: int = MOST_ROUNDS
) -> list[float]:
    def rounds(count: int) -> list[list[float]]:
        pending: list[list[Callable[[], float]]] = [[] for _ in samplers]
        for turn in range(count):
            for index in range(turn, turn + len(samplers)):
                pending[index % len(samplers)].append(samplers[index % len(samplers)]())
        torch.cuda.synchronize()
        return [[read() for read in reads] for reads in pending]

    start = time.perf_counter()
    rounds(1)
    count = max(least_rounds, min(most_rounds, int(budget / (time.perf_counter() - start))))
    return [statistics.median(samples) for samples in rounds(count)]


def describe_card() -> dict[str, Any]:
    """The GPU, the peers' versions, and what this method measures for a kernel that does nothing."""
    empty = on_gpu(lambda: torch.cuda._sleep(0), lambda result: None)
    return {
        "card": torch.cuda.get_device_name(),
        "software": f"PyTorch {torch.__version__}, CUDA {torch.version.cuda}",
        "empty_kernel_seconds": in_turn([empty], 50, 0.05)[0],
    }


def summary_of(error: BaseException) -> str:
    return f"{type(error).__name__}: {next(iter(str(error).strip().splitlines()), '')}"[:300]


def _tensors(result: Any) -> list[Any]:
    if isinstance(result, tuple | list):
        return [tensor for member in result for tensor in _tensors(member)]
    return [] if result is None else [result if isinstance(result, torch.Tensor) else torch.from_dlpack(result)]


def _compare(result: Any, expected: Any, tolerance: float) -> None:
    for got, want in zip(_tensors(result), _tensors(expected), strict=True):
        if got.shape != want.shape:
            raise AssertionError(f"the result has shape {tuple(got.shape)}, not {tuple(want.shape)}")
        got, want = got.to(want.device, torch.float32), want.float()
        allowed = (want.abs() + want.square().mean().sqrt()) * tolerance
        if wrong := int((~((got - want).abs() <= allowed)).sum()):
            raise AssertionError(f"{wrong} of {want.numel()} elements are wrong")
