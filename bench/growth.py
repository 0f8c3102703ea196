"""How compile time grows with a kernel's size: `python -m bench.growth`. It needs no GPU.

Each kernel repeats one kind of statement, and is compiled for `sm_90a` with no cache. An exponent of 1 is linear.
"""

import math
import os
import sys
import tempfile
import time
from collections.abc import Callable, Sequence

import tilewright as tw

COUNTS = (8, 32, 128)
TILE = (64, 64)


def maths(x, w, out, count: tw.constexpr):
    tile = x.load((0, 0), TILE).to(tw.float32)
    for step in tw.static_range(count):
        tile = tw.exp(tile * (step + 2)) - tile
    out.store((0, 0), tile)


def loads(x, w, out, count: tw.constexpr):
    total = tw.zeros(TILE, tw.float32)
    for step in tw.static_range(count):
        total += x.load((64 * step, 0), TILE)
    out.store((0, 0), total)


def stores(x, w, out, count: tw.constexpr):
    tile = x.load((0, 0), TILE)
    for step in tw.static_range(count):
        out.store((64 * step, 0), tile + step)


def reductions(x, w, out, count: tw.constexpr):
    tile = x.load((0, 0), TILE).to(tw.float32)
    for step in tw.static_range(count):
        tile -= tw.max(tile, step % 2, keepdims=True)
    out.store((0, 0), tile)


def branches(x, w, out, count: tw.constexpr):
    tile = x.load((0, 0), TILE).to(tw.float32)
    for step in tw.static_range(count):
        if x.shape[0] > step:
            tile = tw.exp(tile)
    out.store((0, 0), tile)


def chained_dots(x, w, out, count: tw.constexpr):
    for (m,) in tw.tiles(out.shape[:1], TILE[:1]):
        rows = x.load((m, 0), TILE)
        for step in tw.static_range(count):
            rows = tw.dot(rows, w.load((64 * step, 0), TILE).T).to(x.dtype)
        out.store((m, 0), rows)


def gemm_loops(x, w, out, count: tw.constexpr):
    for (m,) in tw.tiles(out.shape[:1], TILE[:1]):
        for step in tw.static_range(count):
            acc = tw.zeros(TILE, tw.float32)
            for k in range(0, x.shape[1], 64):
                acc = tw.dot(x.load((m, k), TILE), w.load((64 * step, k), TILE).T, acc)
            out.store((m, 64 * step), acc)


KERNELS = (maths, loads, stores, reductions, branches, chained_dots, gemm_loops)


def seconds(function: Callable[..., None], count: int) -> tuple[float, float]:
    """The time of our passes alone, and of a whole compile."""
    start = time.perf_counter()
    compiled = tw.jit(function).compile(*[tw.spec(tw.float16, 2)] * 3, count, target="sm_90a")
    assembled = time.perf_counter()
    compiled.mlir("nvvm")
    return time.perf_counter() - assembled, assembled - start


def cells(times: Sequence[float]) -> str:
    exponent = math.log(times[-1] / times[0], COUNTS[-1] / COUNTS[0])
    return f"{', '.join(f'{each:.2f}' for each in times)} s | {exponent:.2f}"


def main() -> None:
    chosen = [kernel for kernel in KERNELS if kernel.__name__ in sys.argv[1:]] or KERNELS
    print(f"| {', '.join(map(str, COUNTS))} of | our passes | exponent | to a cubin | exponent |")
    print("| --- | ---: | ---: | ---: | ---: |")
    with tempfile.TemporaryDirectory() as os.environ["TILEWRIGHT_CACHE_DIR"]:
        seconds(maths, 1)
        for kernel in chosen:
            ours, whole = zip(*(seconds(kernel, count) for count in COUNTS), strict=True)
            print(f"| {kernel.__name__.replace('_', ' ')} | {cells(ours)} | {cells(whole)} |", flush=True)


if __name__ == "__main__":
    main()
