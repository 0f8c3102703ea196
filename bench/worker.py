"""Runs cases in a child process, so that one which faults or hangs the GPU costs only its own result."""

import importlib
import multiprocessing
import traceback
from collections.abc import Collection, Iterator, Sequence
from multiprocessing.connection import Connection
from typing import Any

_START_SECONDS = 120


def run_cases(
    suites: Sequence[str], only: Sequence[str], skipped: Collection[str], timeout: float
) -> Iterator[dict[str, Any]]:
    """Each case's result, with its suite, label and card. A case that failed has an `error` instead of `seconds`."""
    done = 0
    while True:
        ours, theirs = multiprocessing.Pipe(duplex=False)
        child = multiprocessing.get_context("spawn").Process(target=_serve, args=(theirs, suites, only, skipped, done))
        child.start()
        theirs.close()
        try:
            opening = _receive(ours, _START_SECONDS)
            if "error" in opening:
                raise SystemExit(f"bench: {opening['error']}")
            for case in opening["cases"][done:]:
                result = _receive(ours, timeout)
                done += 1
                yield case | opening["card"] | result
                if result.get("fatal"):
                    break
            if done == len(opening["cases"]):
                child.join(10)
                return
        finally:
            child.kill()
            child.join()


def _receive(connection: Connection, timeout: float) -> Any:
    try:
        if connection.poll(timeout):
            return connection.recv()
        return {"error": f"no result within {timeout:g} s", "fatal": True}
    except EOFError:
        return {"error": "the process died", "fatal": True}


def _serve(
    connection: Connection, suites: Sequence[str], only: Sequence[str], skipped: Collection[str], first: int
) -> None:
    try:
        import torch
    except ImportError:
        return connection.send({"error": "the peers need PyTorch: pip install '.[bench]'"})
    if not torch.cuda.is_available():
        return connection.send({"error": "benchmarks need a GPU, and PyTorch sees none"})
    from bench import method

    cases, builders = [], []
    for suite in suites:
        module = importlib.import_module(f"bench.suites.{suite}")
        for label, build in module.CASES.items():
            if not only or any(part in label for part in only):
                cases.append({"suite": suite, "caption": module.__doc__, "label": label})
                builders.append(build)
    if not cases:
        return connection.send({"error": f"no case's label contains {' or '.join(only)}"})
    connection.send({"cases": cases, "card": method.describe_card()})
    for build in builders[first:]:
        try:
            torch.manual_seed(0)
            connection.send(method.measure(build(), skipped))
        except Exception as error:
            traceback.print_exc(limit=-4)
            try:
                torch.cuda.synchronize()
            except RuntimeError:  # the context is lost, and only a new process gets another
                return connection.send({"error": method.summary_of(error), "fatal": True})
            connection.send({"error": method.summary_of(error)})
