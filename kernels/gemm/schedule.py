"""Chooses how a matmul is tiled, from a model of its time (`model`)."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import tilewright as tw
from tilewright.kernels.gemm import model
from tilewright.kernels.gemm.model import FRAGMENT_ROWS, Operand, Problem, Tiles
from tilewright.kernels.gemm.tilings import Schedule, as_tiles, candidates

# Each schedule is a kernel to compile, so one N and K get this many at most, for every M up to the tallest.
_MOST_VARIANTS, _TALLEST = 12, 8192
# The values of M, evenly spread on a log scale, over which those schedules are chosen.
_HEIGHTS = np.unique(np.geomspace(8, _TALLEST, 401).round().astype(int))
# Taller products may use a few more.
_TALLER_HEIGHTS, _TALLER_VARIANTS = np.geomspace(_TALLEST, 4 * _TALLEST, 65).round().astype(int), 3
# Batches are often a power of two, so each of those counts as much as this many other heights.
_ROUND_WEIGHT = 8
_KEPT_HEIGHTS = 16, FRAGMENT_ROWS, _TALLEST
# Plans are looked up. M has an entry for each value up to the first number, and for each step of the second beyond.
_EXACT_ROWS, _ROW_STEP = 256, 16
_COLUMN_STEPS, _SIGNIFICANT_BITS = (8, 64), 6
_PLAIN_TILES = ((64, 256), (128, 128), (64, 64), (32, 32), (16, 16))
# For an operand several times the size of L2, early eviction costs more bandwidth than it saves.
_STREAMED_BYTES = 256 << 20
_LEAST_BUSY_SHARE = 0.95
_LEAST_SHARED_DEPTH = 512
_FINALISTS = 6


def uses_tensor_cores(dtype: tw.DType, tf32: bool, device: tw.Device) -> bool:
    return device.mma is not None and device.mma.takes(dtype) and (tf32 or dtype != tw.float32)


def promotes(dtype: tw.DType, device: tw.Device) -> bool:
    """Whether each step's product must be added apart from the tensor cores, which would lose bits of the sum."""
    return dtype.is_float and dtype.bits == 8 and device.mma is not None and device.mma.truncates_fp8_sums


class Plan(NamedTuple):
    """`parts` are those of K, or under stream-K the programs. `microseconds` are the model's."""

    schedule: Schedule
    parts: int = 1
    microseconds: float = 0


class Product(NamedTuple):
    """What a plan depends on beside the sizes. `reads_tiles` says that the epilogue loads whole tiles."""

    dtype: tw.DType
    accumulators: int
    tf32: bool
    device: tw.Device
    reads_tiles: bool = False
    a: Operand = Operand()
    b: Operand = Operand()


def plan(batches: int, m: int, n: int, k: int, product: Product) -> Plan:
    return _planner(product)(batches, m, n, k)


@tw.opaque
@functools.lru_cache(maxsize=64)
def _planner(product: Product) -> Callable[[int, int, int, int], Plan]:
    """A launcher's trace settles the product, so a call with new sizes hashes only those."""
    if not uses_tensor_cores(product.dtype, product.tf32, product.device):
        return tw.opaque(functools.partial(_without_tensor_cores, product=product))

    @functools.lru_cache(maxsize=256)
    def plans_for(block: int, batches: int, n: int, k: int) -> list[Plan]:
        return _table(block, problem_of(batches, n, k, product), product.reads_tiles)

    @tw.opaque
    def look_up(batches: int, m: int, n: int, k: int) -> Plan:
        plans, row = plans_for((m - 1) // _TALLEST, batches, n, k), (m - 1) % _TALLEST
        return plans[row] if m <= _EXACT_ROWS else plans[_EXACT_ROWS + row // _ROW_STEP]

    return look_up


@tw.opaque
def finalists(batches: int, m: int, n: int, k: int, product: Product) -> tuple[Schedule, ...]:
    """The few schedules of one kernel that are most worth timing."""
    if not uses_tensor_cores(product.dtype, product.tf32, product.device):
        return (plan(batches, m, n, k, product).schedule,)
    return _finalists(coarse(m), problem_of(batches, n, k, product), product.reads_tiles)


@functools.lru_cache(maxsize=256)
def _finalists(m: int, problem: Problem, reads_tiles: bool) -> tuple[Schedule, ...]:
    schedules, tiles = candidates(problem, reads_tiles)
    times, _ = model.estimate(problem, np.array([m]), tiles)
    return tuple([schedules[at] for at in times[0].argsort() if not schedules[at].split][:_FINALISTS])


def problem_of(batches: int, n: int, k: int, product: Product) -> Problem:
    """Sizes are rounded up, so that near ones share a table. N moves little, since it decides the waves."""
    dtype, device = product.dtype, product.device
    least, most = (tw.cdiv(n, step) * step for step in _COLUMN_STEPS)
    sizes = coarse(batches), min(coarse(least), most), coarse(k) * dtype.itemsize
    return Problem(*sizes, product.accumulators, device, promotes(dtype, device), product.a, product.b, dtype.itemsize)


@functools.lru_cache(maxsize=256)
def _table(block: int, problem: Problem, reads_tiles: bool) -> list[Plan]:
    """The plan for each of the first values of M, and then for each step of M in one block of _TALLEST."""
    # All values of M share one menu, wherever the rows of a transposed `a` begin.
    any_m = problem._replace(n=coarse(problem.n), a=Operand(True) if problem.a.across else problem.a)
    schedules, tiles = _menu(any_m, reads_tiles, block > 0)
    steps = np.arange(_ROW_STEP, _TALLEST + 1, _ROW_STEP) + block * _TALLEST
    times, splits = model.estimate(problem, np.concatenate([np.arange(1, _EXACT_ROWS + 1), steps]), tiles)
    best, parts = times.argmin(axis=1), np.where(tiles.stream_k, problem.device.sms, splits)
    chosen = zip(best.tolist(), parts[np.arange(len(best)), best].tolist(), times.min(axis=1).tolist(), strict=True)
    return [Plan(schedules[at], *rest) for at, *rest in chosen]


def coarse(size: int) -> int:
    """A size rounded up by at most 3%, which leaves those of most models as they are."""
    step = 1 << max(size.bit_length() - _SIGNIFICANT_BITS, 0)
    return -(-size // step) * step


def read_once(schedule: Schedule, m: int, n: int, k_bytes: int) -> tuple[bool, bool]:
    """For `a` and for `b`, whether each part of it has one tile to read it, so that L2 need not keep it."""
    # With `and`, the launcher would be traced again for each outcome.
    a_once = (n <= schedule.columns) & (m * k_bytes <= _STREAMED_BYTES)
    return a_once, (m <= schedule.rows) & (n * k_bytes <= _STREAMED_BYTES)


def even_grid(schedule: Schedule, batches: int, m: int, n: int, device: tw.Device) -> int | None:
    """Slightly fewer blocks than SMs, if they need no more waves. Every wave is then full, and shares more in L2."""
    fills_an_sm = schedule.cluster == 1 and schedule.rows * schedule.columns > math.prod(_PLAIN_TILES[0])
    if not fills_an_sm or device.mma is None or device.mma.name == "mma_sync":
        return None
    tiles, sms = batches * tw.cdiv(m, schedule.rows) * tw.cdiv(n, schedule.columns), device.sms
    blocks: int = tw.cdiv(tiles, tw.cdiv(tiles, sms))
    return blocks if (blocks >= _LEAST_BUSY_SHARE * sms) & (blocks < sms) & (blocks < tiles) else None


def _without_tensor_cores(batches: int, m: int, n: int, k: int, product: Product) -> Plan:
    """Steps are so slow here that sharing those of the last wave always repays adding up the parts."""
    is_wide, sms = product.dtype.bits == 64, product.device.sms
    choices = _plain_schedules(product.accumulators * (1 + is_wide), stream_k=k >= _LEAST_SHARED_DEPTH and not is_wide)
    costs = [_waves(batches, m, n, k, schedule, sms) * wave for schedule, wave in choices]
    return Plan(choices[costs.index(min(costs))][0], sms)


def _waves(batches: int, m: int, n: int, k: int, schedule: Schedule, sms: int) -> float:
    tiles = batches * -(-m // schedule.rows) * -(-n // schedule.columns)
    return tiles / sms + 4 * schedule.depth / k if schedule.stream_k else -(-tiles // sms)


@functools.cache
def _plain_schedules(held: int, stream_k: bool) -> list[tuple[Schedule, int]]:
    """Those whose accumulators fit, each with the cost of one wave."""
    fitting = [tile for tile in _PLAIN_TILES if tile[0] * tile[1] * held <= 128 * 128] or _PLAIN_TILES[-1:]
    return [(Schedule(*tile, 32, stream_k=stream_k), max(math.prod(tile), 40 * sum(tile))) for tile in fitting]


@functools.lru_cache(maxsize=1024)
def _menu(problem: Problem, reads_tiles: bool, is_taller: bool) -> tuple[list[Schedule], Tiles]:
    """The few schedules that between them come closest to the best at every M."""
    everything, tiles = candidates(problem, reads_tiles)
    regrets = _regrets(problem, _HEIGHTS, tiles)
    # Decoding is too common to leave to a compromise, and so are large batches. The best for each always stays.
    chosen = [int(regrets[at - 1].argmin()) for at in np.searchsorted(_HEIGHTS, _KEPT_HEIGHTS, "right")]
    # Each round adds the schedule that helps most, and later rounds replace the oldest. A split adds a second kernel.
    for _ in range(3 * _MOST_VARIANTS):
        if len(chosen) == _MOST_VARIANTS - 1:
            del chosen[len(_KEPT_HEIGHTS)]
        chosen.append(_best_addition(regrets, chosen))
    if is_taller:
        regrets = _regrets(problem, _TALLER_HEIGHTS, tiles)
        for _ in range(_TALLER_VARIANTS):
            chosen.append(_best_addition(regrets, chosen))
    schedules = [everything[at] for at in chosen]
    return schedules, as_tiles(schedules, problem.itemsize, problem.accumulators)


def _regrets(problem: Problem, heights: NDArray[Any], tiles: Tiles) -> NDArray[Any]:
    """For each M and each schedule, how much it matters that this one is slower than the best."""
    is_round = heights & (heights - 1) == 0
    if problem.a.across:
        # The rows of a transposed `a` are as long as M, so they begin within lines or sectors for some values.
        fault = np.where(is_round, 0, np.arange(len(heights)) % 3)[:, None]
        problem = problem._replace(a=Operand(True, fault > 0, fault > 1))
    times, _ = model.estimate(problem, heights, tiles)
    regrets = times / times.min(axis=1, keepdims=True) - 1
    # One bad M counts for more than many slightly slow ones.
    return np.asarray((regrets + 10 * regrets**2) * np.where(is_round, _ROUND_WEIGHT, 1)[:, None])


def _best_addition(regrets: NDArray[Any], chosen: list[int]) -> int:
    return int(np.minimum(regrets, regrets[:, chosen].min(axis=1, keepdims=True)).sum(axis=0).argmin())
