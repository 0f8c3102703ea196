"""Host time for one call in bf16, when each call has a number of tokens that the process has not seen before.

There are 512 to 2047 tokens, and the kernels are already compiled. PyTorch's attention is its flash back end, since
cuDNN builds a plan for each shape. Calls are timed forty in a row, and also singly, each after a wait for the GPU and a
call of the peer's, which leave the processor's caches cold.
"""

import functools
import random
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import torch
import triton
import triton.language as tl
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

import tilewright as tw
from bench.method import Call, Check, Contest, Sampler, on_host, randn
from bench.suites.attention import TOLERANCE, in_f32
from tilewright import kernels

TOKENS = range(512, 2048)
WIDTH, HEADS, HEAD = 3072, 12, 128
# Calls that are not timed, in which the few kernels that serve these sizes are compiled.
COMPILING_CALLS = 64
# For each number of calls in a row, how often they are timed.
ROUNDS = {40: 9, 1: 100}


@functools.cache
def _unseen_sizes(operation: str) -> Iterator[int]:
    """One supply for the process, since a case is built again after its warm-up."""
    return iter(random.Random(operation).sample(TOKENS, len(TOKENS)))


def _contest(
    operation: str,
    run: int,
    inputs_for: Callable[[int], tuple[Any, ...]],
    ours: Callable[..., Any],
    theirs: Callable[..., Any],
    reference: Callable[..., Any],
    peer: str = "PyTorch",
) -> Contest:
    sizes = _unseen_sizes(operation)
    for _ in range(COMPILING_CALLS):
        ours(*inputs_for(next(sizes)))
    # One call is checked, and one round is not counted.
    calls = [inputs_for(next(sizes)) for _ in range(1 + run * (ROUNDS[run] + 1))]
    our_calls, their_calls = iter(calls), iter(calls)
    return Contest(
        ours=lambda: ours(*next(our_calls)),
        peers={peer: lambda: theirs(*next(their_calls))},
        reference=lambda: reference(*calls[0]),
        timer=on_host(run),
        least_rounds=ROUNDS[run],
        most_rounds=ROUNDS[run],
        group="in a row" if run > 1 else "singly",
    )


def matmul(run: int) -> Contest:
    x, w = randn(TOKENS.stop, WIDTH), randn(WIDTH, WIDTH).T
    return _contest("matmul", run, lambda m: (x[:m], w), kernels.matmul, torch.mm, lambda a, b: a.double() @ b.double())


def rms_norm(run: int) -> Contest:
    x, weight = randn(TOKENS.stop, WIDTH), randn(WIDTH)

    def theirs(rows: Any, weight: Any) -> Any:
        return functional.rms_norm(rows, (WIDTH,), weight, 1e-5)

    def reference(rows: Any, weight: Any) -> Any:
        return theirs(rows.double(), weight.double())

    return _contest("rms_norm", run, lambda m: (x[:m], weight), kernels.rms_norm, theirs, reference)


def attention(run: int) -> Contest:
    storages = [randn(HEADS * TOKENS.stop * HEAD) for _ in range(3)]

    def inputs_for(length: int) -> tuple[Any, ...]:
        return tuple(storage[: HEADS * length * HEAD].view(1, HEADS, length, HEAD) for storage in storages)

    def with_flash(call: Call, check: Check) -> Sampler:
        with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
            host_sample = on_host(run)(call, check)

        def sample() -> Callable[[], float]:
            # Choosing the back end takes about as long as a call, so it stays outside the timing.
            with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
                return host_sample()

        return sample

    contest = _contest("attention", run, inputs_for, kernels.attention, functional.scaled_dot_product_attention, in_f32)
    return replace(contest, timer=with_flash, tolerance=TOLERANCE)


@tw.jit
def add(x, y, out, BLOCK: tw.constexpr):
    for (i,) in tw.tiles(out.shape, (BLOCK,)):
        out.store((i,), x.load((i,), (BLOCK,)) + y.load((i,), (BLOCK,)))


@triton.jit
def triton_add(x, y, out, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, tl.load(x + at, at < n) + tl.load(y + at, at < n), at < n)


def kernel(run: int) -> Contest:
    vectors = [randn(TOKENS.stop * HEAD) for _ in range(3)]

    def ours(x: Any, y: Any, out: Any) -> Any:
        add(x, y, out, BLOCK=1024)
        return out

    def theirs(x: Any, y: Any, out: Any) -> Any:
        n = x.numel()
        triton_add[(-(-n // 1024),)](x, y, out, n, BLOCK=1024)
        return out

    def inputs_for(tokens: int) -> tuple[Any, ...]:
        return tuple(vector[: tokens * HEAD] for vector in vectors)

    return _contest("kernel", run, inputs_for, ours, theirs, lambda x, y, _: x.double() + y.double(), "Triton")


BUILDERS = {"matmul": matmul, "rms_norm": rms_norm, "attention": attention, "a vector sum of your own": kernel}
CASES = {
    name + ", singly" * (run == 1): functools.partial(build, run) for run in ROUNDS for name, build in BUILDERS.items()
}
