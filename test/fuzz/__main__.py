"""Compiles random kernels, and compares their results with NumPy's. A failing kernel is printed."""

import argparse
import functools
import multiprocessing
import os
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from fuzz.compare import FEATURES, SIMULATED, Outcome, check

# With workers, the seeds that are left have failed once none has ended for this long.
_PATIENCE_SECONDS = 300


def _parse():
    parser = argparse.ArgumentParser("python -m fuzz", description=__doc__)
    parser.add_argument("seeds", nargs="+", help="seeds, or ranges such as 0:2000")
    parser.add_argument(
        "--target", action="append", help=f"'gpu', or one to simulate (default: {', '.join(SIMULATED)})"
    )
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=float("inf"), help="stop after about this long")
    parser.add_argument("--show", action="store_true", help="print the kernels that pass, too")
    parser.add_argument("--source", type=Path, help="an edited kernel, to run on a seed's arguments")
    return parser.parse_args()


def _seeds(texts):
    for text in texts:
        first, _, stop = text.partition(":")
        yield from range(int(first), int(stop or int(first) + 1))


def _outcomes(work, seeds, workers):
    if workers == 1:
        yield from map(work, seeds)
        return
    with multiprocessing.Pool(workers) as pool:
        outcomes, left = pool.imap_unordered(work, seeds), set(seeds)
        try:
            for _ in seeds:
                outcome = outcomes.next(_PATIENCE_SECONDS)
                left.discard(outcome.seed)
                yield outcome
        except multiprocessing.TimeoutError:
            yield from (Outcome(seed, "", {"a worker": "it hung, crashed or never started"}) for seed in sorted(left))


def main():
    options, start = _parse(), time.monotonic()
    source = options.source and options.source.read_text()
    work = functools.partial(check, targets=options.target or SIMULATED, source=source)
    count, failed, reached = 0, [], Counter()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as os.environ["TILEWRIGHT_CACHE_DIR"]:
        for count, outcome in enumerate(_outcomes(work, list(_seeds(options.seeds)), options.workers), 1):
            reached.update(outcome.features)
            failed += [outcome.seed] * bool(outcome.failures)
            if outcome.failures or options.show:
                print(outcome, flush=True)
            if count % 100 == 0:
                print(f"{count} kernels so far, and {len(failed)} failed", flush=True)
            if time.monotonic() - start > options.seconds:
                break
    print(f"{count} kernels in {time.monotonic() - start:.0f} s; {len(failed)} failed", *sorted(failed))
    print("reached:", ", ".join(f"{feature} {reached[feature]}" for feature in FEATURES))
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
