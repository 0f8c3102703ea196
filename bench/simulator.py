"""Times the simulator on the fused GEMM of examples/linear.py: one core, all checks on, compilation excluded.

Each size runs in a process of its own, so its time includes decoding the PTX and its peak memory is its own.
"""

import argparse
import os
import resource
import runpy
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import ml_dtypes
import numpy as np

import tilewright as tw

EXAMPLE = Path(__file__).parents[1] / "examples" / "linear.py"


def measure(target: str, size: int) -> tuple[float, float]:
    """CPU seconds, and the peak resident MiB of the process."""
    example = runpy.run_path(str(EXAMPLE))
    random = np.random.default_rng(0)
    x, w, bias = (random.standard_normal(s).astype(ml_dtypes.bfloat16) for s in [(size, size), (size, size), (size,)])
    out = np.empty_like(x)
    with tw.simulate(target):
        compiled = example["linear"].compile(x, w, bias, out)
        start = time.process_time()
        compiled(x, w, bias, out)
        seconds = time.process_time() - start
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    want = example["reference"](x.astype("f8"), w.astype("f8"), bias.astype("f8"), out)
    np.testing.assert_allclose(out.astype("f8"), want, rtol=2**-7, atol=1e-2)
    return seconds, peak


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", nargs="*", type=int, default=[256, 512, 1024])
    parser.add_argument("--targets", nargs="+", default=["sm_90a", "sm_100a"])
    options = parser.parse_args()
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    print("| Target | M = N = K | Seconds | ns a multiply-add | Peak MiB |\n|---|---|---|---|---|")
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        for target in options.targets:
            for size in options.sizes:
                seconds, peak = pool.submit(measure, target, size).result()
                print(f"| {target} | {size} | {seconds:.2f} | {seconds / size**3 * 1e9:.1f} | {peak:.0f} |", flush=True)


if __name__ == "__main__":
    main()
