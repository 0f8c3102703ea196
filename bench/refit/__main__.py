"""Measures schedules of `matmul` on this GPU, or fits the cost model to saved timings and prints its constants."""

import argparse
import math
import random
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

import tilewright as tw
from bench.refit import fit, timings
from bench.refit.measure import LARGEST_ELEMENTS, measure
from bench.refit.timings import Trial
from tilewright.kernels.gemm import model, tilings

LAYOUTS = ("a @ w.T", "a @ b", "a.T @ b")
# The least and the largest M, and N or K: as in the `random_gemm` suite, and for weights larger than L2.
_RANGES = {False: ((8, 16384), (256, 16384)), True: ((8, 12288), (3072, 40960))}
_MOST_PRODUCTS = 2**40
# For each shape: the model's favourites, and more from among the next best, in case it is wrong about those.
_FAVOURITES, _OTHERS, _AMONG = 8, 6, 45
# The best of each kind is timed too, unless the model takes it to be this much slower than the best of all.
_HOPELESS = 1.25


def draw(shapes: int, seed: int, device: tw.Device, large: bool = False) -> Iterator[Trial]:
    generator, (heights, widths) = random.Random(f"refit {seed}"), _RANGES[large]

    def extent(bounds: tuple[int, int], step: int) -> int:
        return round(math.exp(generator.uniform(*map(math.log, bounds))) / step) * step

    def fits(sizes: tuple[int, ...]) -> bool:
        return 0 < math.prod(sizes) <= min(_MOST_PRODUCTS, LARGEST_ELEMENTS * min(sizes))

    for number in range(shapes):
        layout = LAYOUTS[number % len(LAYOUTS)]
        # A transposed operand is often copied into whole lines first.
        row_step = generator.choice((8, 64)) if layout.startswith("a.T") else 8
        while not fits(sizes := (extent(heights, row_step), extent(widths, 64), extent(widths, 64))):
            pass
        yield (peer := Trial(layout, *sizes, None))
        problem = model.Problem(1, peer.n, 2 * peer.k, 1, device, False, *peer.operands)
        schedules, tiles = tilings.candidates(problem, reads_tiles=False)
        (times,), (splits,) = model.estimate(problem, np.array([peer.m]), tiles)
        order = times.argsort().tolist()
        kinds = {replace(schedules[at], rows=0, columns=0, depth=0): at for at in reversed(order)}
        hopeful = [at for at in kinds.values() if times[at] < _HOPELESS * times.min()]
        for at in dict.fromkeys(
            [*order[:_FAVOURITES], *hopeful, *generator.sample(order[_FAVOURITES:_AMONG], _OTHERS)]
        ):
            yield peer._replace(schedule=schedules[at], parts=int(np.where(tiles.stream_k, device.sms, splits)[at]))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.refit", description=__doc__)
    parser.add_argument("timings", type=Path, nargs="?", default=timings.H100, help="default: those of an H100")
    parser.add_argument("--measure", type=int, metavar="SHAPES", help="first add so many shapes to the timings")
    parser.add_argument("--large", action="store_true", help="measure shapes whose weights are larger than L2")
    parser.add_argument("--seed", type=int, default=0, help="for the shapes to measure (default 0)")
    parser.add_argument("--jobs", type=int, default=8, metavar="N", help="compile in N processes (default 8)")
    options = parser.parse_args()
    if not options.measure and not options.timings.exists():
        parser.error(f"{options.timings} does not exist; make it with --measure")
    known = timings.read(options.timings) if options.timings.exists() else []
    if options.measure:
        device = tw.device_of(tw.empty(1, tw.float32))
        known += measure(list(draw(options.measure, options.seed, device, options.large)), options.jobs)
        timings.write(options.timings, known)
    fitted, left_out = fit.split(known)
    costs = fit.fit(fitted)
    print(*(f"{name}: float = {value}" for name, value in costs._asdict().items()), sep="\n")
    print(f"\nFitted on {fit.report(fitted, costs)}\nLeft out: {fit.report(left_out, costs)}")


if __name__ == "__main__":
    main()
