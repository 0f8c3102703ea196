"""Times the likely schedules of each shape in turn with cuBLAS, so that all meet the same clock and temperature."""

import itertools
import multiprocessing
import traceback
from collections.abc import Sequence
from typing import Any

from bench.refit.timings import Trial

LARGEST_ELEMENTS = 16384 * 16384
_LEAST_ROUNDS, _SHAPE_SECONDS = 5, 0.015


def measure(trials: Sequence[Trial], jobs: int) -> list[tuple[Trial, float]]:
    """Each trial with its microseconds. Processes compile and load kernels together, and take turns at the card."""
    kernels = list({(trial.layout, trial.schedule): trial for trial in trials}.values())
    # A process that keeps to one layout has fewer kernels to load.
    shapes = sorted((list(group) for _, group in itertools.groupby(trials, _shape)), key=lambda group: group[0].layout)
    context = multiprocessing.get_context("spawn")
    meeting, card, results = context.Barrier(jobs), context.Lock(), context.Queue()
    for job in range(jobs):
        own = shapes[job * len(shapes) // jobs : (job + 1) * len(shapes) // jobs]
        context.Process(target=_work, args=(kernels[job::jobs], own, meeting, card, results), daemon=True).start()
    return [timed for _ in range(jobs) for timed in results.get()]


def _shape(trial: Trial) -> tuple[Any, ...]:
    return trial[:4]


def _work(to_compile: list[Trial], shapes: list[list[Trial]], meeting: Any, card: Any, results: Any) -> None:
    """After a failure, this process gives what it has measured so far."""
    import torch

    from bench import method

    storage, timed = [method.randn(LARGEST_ELEMENTS >> 6).repeat(64) for _ in range(3)], []
    to_load = {(trial.layout, trial.schedule): trial for shape in shapes for trial in shape}.values()
    for trials in to_compile, to_load:
        try:
            for trial in trials:
                _call(trial, storage)()
            torch.cuda.synchronize()
        except Exception:
            traceback.print_exc()
        meeting.wait()
    with card:
        try:
            for shape in shapes:
                samplers = [method.on_gpu(_call(trial, storage), lambda result: None) for trial in shape]
                seconds = method.in_turn(samplers, _LEAST_ROUNDS, _SHAPE_SECONDS)
                timed += [(trial, 1e6 * time) for trial, time in zip(shape, seconds, strict=True)]
        except Exception:
            traceback.print_exc()
    results.put(timed)


def _call(trial: Trial, storage: list[Any]) -> Any:
    import torch

    import tilewright as tw
    from tilewright.kernels.gemm.launch import launch
    from tilewright.kernels.gemm.schedule import Plan

    layout, m, n, k, schedule, parts = trial
    a, b, out = (whole[:size] for whole, size in zip(storage, (m * k, k * n, m * n), strict=True))
    a = a.view(k, m).T if layout.startswith("a.T") else a.view(m, k)
    b, out = b.view(n, k).T if layout.endswith(".T") else b.view(k, n), out.view(m, n)
    if schedule is None:
        return lambda: torch.mm(a, b, out=out)
    left, right, result = map(tw.as_array, (a, b, out))
    return lambda: launch(left, [right], [], [result], None, tf32=False, plan=Plan(schedule, parts))
