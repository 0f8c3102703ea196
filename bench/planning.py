"""Measures the two memory planners on seeded random problems: their CPU time, and how close they come to the peak.

Run `python bench/planning.py`. It needs no GPU.
"""

import random
import statistics
import time

from tilewright.pipelines.planning import arena, tmem
from tilewright.pipelines.planning.lifetimes import running_totals

# (buffers, steps, longest lifetime, problems)
ARENA_SUITE = [(10, 20, 10, 500), (100, 200, 30, 20), (1000, 1000, 20, 3), (8000, 8000, 20, 1), (8000, 8000, 4000, 1)]
# (tensors, steps, longest lifetime, most columns, problems)
TMEM_SUITE = [(3, 4, 4, 256, 200), (8, 4, 6, 128, 200), (200, 200, 10, 64, 10), (200, 200, 60, 20, 10)]


def random_request(rng: random.Random, steps: int, longest: int) -> arena.Request:
    alignment, first = rng.choice([8, 16, 128, 1024]), rng.randrange(steps)
    return arena.Request(
        alignment * rng.randint(1, 16384 // alignment), alignment, first, first + rng.randrange(longest)
    )


def random_tensor(rng: random.Random, steps: int, longest: int, widest: int) -> tmem.Tensor:
    first = rng.randrange(steps)
    return tmem.Tensor(rng.randint(1, widest), first, first + rng.randrange(longest), half=rng.random() < 0.35)


def print_row(label: str, seconds: list[float], ratios: list[float]) -> None:
    times = f"{1e3 * statistics.mean(seconds):9.2f} {1e3 * max(seconds):9.2f}"
    print(f"{label:44} {times} {statistics.mean(ratios):13.3f} {len(ratios):4}/{len(seconds)}")


def measure_arena(count: int, steps: int, longest: int, problems: int) -> None:
    seconds, ratios = [], []
    for rng in map(random.Random, range(problems)):
        requests = [random_request(rng, steps, longest) for _ in range(count)]
        start = time.process_time()
        offsets = arena.place(requests)
        seconds.append(time.process_time() - start)
        ratios.append(arena.total_bytes(requests, offsets) / arena.peak_bytes(requests))
    print_row(f"arena: {count} buffers, live up to {longest} steps", seconds, ratios)


def measure_tmem(count: int, steps: int, longest: int, widest: int, problems: int) -> None:
    seconds, ratios = [], []
    for rng in map(random.Random, range(problems)):
        tensors = [random_tensor(rng, steps, longest, widest) for _ in range(count)]
        start = time.process_time()
        plan = tmem.plan(tensors)
        seconds.append(time.process_time() - start)
        if plan:
            half_columns = [tensor.columns * (1 if tensor.half else 2) for tensor in tensors]
            ratios.append(2 * sum(plan.regions) / max(running_totals(tensors, half_columns)))
    print_row(f"TMem: {count} tensors, live up to {longest} steps", seconds, ratios)


def main() -> None:
    print(f"{'':44} {'mean ms':>9} {'worst ms':>9} {'total / peak':>13} {'placed':>8}")
    for arena_case in ARENA_SUITE:
        measure_arena(*arena_case)
    for tmem_case in TMEM_SUITE:
        measure_tmem(*tmem_case)


if __name__ == "__main__":
    main()
