"""Times the likely schedules of each shape. Each process compiles a share, and they take turns at the card."""

import multiprocessing
import traceback
from collections.abc import Sequence
from typing import Any

from bench.refit.timings import Trial

LARGEST_ELEMENTS = 16384 * 16384
_ROUNDS = 5


def measure(trials: Sequence[Trial], jobs: int) -> list[tuple[Trial, float]]:
    """Each trial with its microseconds. One that fails is reported, and left out."""
    kernels = dict.fromkeys((trial.layout, trial.schedule) for trial in trials)
    owners = {kernel: number % jobs for number, kernel in enumerate(kernels)}
    context = multiprocessing.get_context("spawn")
    compiled, card, results = context.Barrier(jobs), context.Lock(), context.Queue()
    for job in range(jobs):
        own = [trial for trial in trials if owners[trial.layout, trial.schedule] == job]
        context.Process(target=_work, args=(own, compiled, card, results), daemon=True).start()
    return [timed for _ in range(jobs) for timed in results.get()]


def _work(trials: list[Trial], compiled: Any, card: Any, results: Any) -> None:
    from bench import method

    storage, timed = [method.randn(LARGEST_ELEMENTS >> 6).repeat(64) for _ in range(3)], []
    try:
        for trial in {(trial.layout, trial.schedule): trial for trial in trials}.values():
            _call(trial, storage)()
    finally:
        compiled.wait()
    with card:
        try:
            for trial in trials:
                sampler = method.on_gpu(_call(trial, storage), lambda result: None)
                timed.append((trial, 1e6 * method.in_turn([sampler], _ROUNDS, 0)[0]))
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
