"""Chooses how a matmul is tiled, from a model of its time (`model`)."""

import functools
import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

import tilewright as tw
from tilewright.kernels.gemm import model
from tilewright.kernels.gemm.model import FRAGMENT_ROWS, STEP_BYTES, Operand, Problem, Tiles

# Each schedule is a kernel to compile, so one N and K get this many at most, for every M up to the tallest.
_MOST_VARIANTS, _TALLEST = 12, 8192
# The values of M, evenly spread on a log scale, over which those schedules are chosen.
_HEIGHTS = np.unique(np.geomspace(8, _TALLEST, 401).round().astype(int))
# Batches are often a power of two, so each of those counts as much as this many other heights.
_ROUND_WEIGHT = 8
_KEPT_HEIGHTS = 16, FRAGMENT_ROWS, _TALLEST
# Plans are looked up. M has an entry for each value up to the first number, and for each step of the second beyond.
_EXACT_ROWS, _ROW_STEP = 256, 16
_COLUMN_STEPS, _SIGNIFICANT_BITS = (8, 64), 6
# The widest accumulator that fits the registers, for each number of rows.
_WIDEST = {64: 256, 128: 256, 192: 192, 256: 192}
_MOST_ACCUMULATED = 256 * 192
_PLAIN_TILES = ((64, 256), (128, 128), (64, 64), (32, 32), (16, 16))
# For an operand several times the size of L2, early eviction costs more bandwidth than it saves.
_STREAMED_BYTES = 256 << 20
_LEAST_BUSY_SHARE = 0.95
# With promotion a thread holds its accumulator twice, which two warpgroups can do for this many columns.
_WIDEST_PROMOTED = 208
# The largest tiles that one warpgroup holds. Smaller ones fetch too much for each product.
_PINGPONG_TILES = ((192, 128), (128, 192))
# The tiles whose K may be divided, and whether each is swapped.
_DIVISIBLE_TILES = {((rows, columns), rows < 64) for rows in (16, 32, 64, 128) for columns in (64, 128, 256)}
# The sizes of the clusters that may share a tile's steps, and how much of shared memory their parts may take.
_SHARING_BLOCKS, _HANDED_SHARE = (2, 3, 4), 0.3
_LEAST_SHARED_DEPTH = 512
_FINALISTS = 6


@dataclass(frozen=True)
class Schedule:
    """A tile of `rows` by `columns`, which takes `depth` of K at a step.

    A `swapped` tile is computed transposed, so that its rows may be any multiple of 8 rather than of 64. With
    `promote`, each step's product is added to the accumulator apart from the tensor cores. A `split` schedule
    leaves partial sums over parts of K, for a second kernel to add. The last three are the kernel's options.
    """

    rows: int
    columns: int
    depth: int
    swapped: bool = False
    promote: bool = False
    split: bool = False
    cluster: int = 1
    pingpong: bool = False
    stream_k: bool = False

    @property
    def tile(self) -> tuple[int, int]:
        return self.rows, self.columns

    @property
    def sharing(self) -> int:
        """The blocks of a cluster that share each tile's steps, or 1."""
        return self.cluster if self.stream_k else 1

    @property
    def spans_the_grid(self) -> bool:
        """Whether all programs share the steps of the last wave."""
        return self.stream_k and self.cluster == 1

    @property
    def options(self) -> dict[str, int]:
        return {"cluster": self.cluster, "pingpong": self.pingpong, "stream_k": self.stream_k, "dependent": True}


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


@tw.opaque
def plan(batches: int, m: int, n: int, k: int, product: Product) -> Plan:
    block, row = divmod(m - 1, _TALLEST)
    plans = _plans_for(block, batches, n, k, product)
    if plans is None:
        return _without_tensor_cores(batches, m, n, k, product)
    return plans[row] if m <= _EXACT_ROWS else plans[_EXACT_ROWS + row // _ROW_STEP]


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
def _plans_for(block: int, batches: int, n: int, k: int, product: Product) -> list[Plan] | None:
    if not uses_tensor_cores(product.dtype, product.tf32, product.device):
        return None
    return _table(block, problem_of(batches, n, k, product), product.reads_tiles)


@functools.lru_cache(maxsize=256)
def _table(block: int, problem: Problem, reads_tiles: bool) -> list[Plan]:
    """The plan for each of the first values of M, and then for each step of M in one block of _TALLEST."""
    # How the rows of a transposed `a` begin changes with M, and all its values share one menu.
    any_m = problem._replace(n=coarse(problem.n), a=Operand(True, True) if problem.a.across else problem.a)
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
    times, _ = model.estimate(problem, _HEIGHTS, tiles)
    regrets = times / times.min(axis=1, keepdims=True) - 1
    # One bad M counts for more than many slightly slow ones.
    regrets += 10 * regrets**2
    regrets[_HEIGHTS & (_HEIGHTS - 1) == 0] *= _ROUND_WEIGHT
    # Decoding is too common to leave to a compromise, and so are large batches. The best for each always stays.
    chosen = [int(times[at - 1].argmin()) for at in np.searchsorted(_HEIGHTS, _KEPT_HEIGHTS, "right")]
    # Each round adds the schedule that helps most, and later rounds replace the oldest. A split adds a second kernel.
    for _ in range(3 * _MOST_VARIANTS):
        if len(chosen) == _MOST_VARIANTS - 1:
            del chosen[len(_KEPT_HEIGHTS)]
        chosen.append(int(np.minimum(regrets, regrets[:, chosen].min(axis=1, keepdims=True)).sum(axis=0).argmin()))
    schedules = [everything[at] for at in chosen]
    # Taller products have so many waves that a ping-pong tile is often best, and the last wave decides which.
    schedules += [schedule for schedule in everything if is_taller and schedule.pingpong]
    return schedules, as_tiles(schedules, problem.itemsize, problem.accumulators)


def candidates(problem: Problem, reads_tiles: bool) -> tuple[list[Schedule], Tiles]:
    """Every schedule that suits the operands."""
    unsized = problem._replace(batches=1, n=1, k_bytes=1, a=Operand(problem.a.across), b=Operand(problem.b.across))
    return _candidates(unsized, reads_tiles)


@functools.cache
def _candidates(problem: Problem, reads_tiles: bool) -> tuple[list[Schedule], Tiles]:
    accumulators, promote, device = problem.accumulators, problem.promote, problem.device
    assert device.mma is not None
    shapes = _accumulator_shapes(accumulators, promote, device.has_tmem, reads_tiles)
    if is_warp_level := device.mma.name == "mma_sync":
        shapes = _warp_level_shapes(accumulators * (1 + promote), accumulators, device)
    tiles = [(tall, wide, False) for tall, wide in shapes] + [(wide, tall, True) for tall, wide in shapes]
    if promote and accumulators == 1 and not reads_tiles and not is_warp_level:
        # Three warpgroups have just the registers to promote this much.
        tiles.append((192, 128, False))
    # A short matrix is bound by memory, so it matters only that its tiles share N out evenly.
    tiles += [(16, narrow, True) for narrow in range(8, FRAGMENT_ROWS, 8)] + [(32, 16, True), (32, 32, True)]

    schedules = []
    for rows, columns, swapped in (tile for tile in tiles if _suits(problem, *tile)):
        steps = 2 if rows + columns * accumulators <= 160 and not promote else 1
        schedule = Schedule(rows, columns, steps * STEP_BYTES // problem.itemsize, swapped, promote)
        is_large = rows == 128 and columns >= 128 and not swapped
        must_pair = is_large and ((promote and columns <= 192) or (device.mma.joins_blocks and columns % 32 == 0))
        schedules.append(replace(schedule, cluster=1 + (must_pair and not is_warp_level)))
    divisible = [replace(s, cluster=1) for s in schedules if (s.tile, s.swapped) in _DIVISIBLE_TILES]
    clustered = [replace(s, cluster=size, stream_k=True) for s in schedules for size in _SHARING_BLOCKS]
    if not (promote or device.mma.joins_blocks or is_warp_level):
        # Two blocks fetch one operand together, and a square of four both.
        squarish = [s for s in schedules if min(s.tile) >= 32 and max(s.tile) <= 2 * min(s.tile)]
        schedules += [replace(s, cluster=size) for s in squarish for size in (2, 4)]
    schedules += [s for s in clustered if _suits_sharing(s, problem)]
    schedules += [replace(schedule, split=True) for schedule in divisible]
    # Neither stream-K nor ping-pong takes epilogue inputs by TMA, and only a short tile can afford to wait for them.
    shared = [s for s in divisible if not is_warp_level and not (reads_tiles and s.rows > FRAGMENT_ROWS)]
    schedules += [replace(schedule, stream_k=True) for schedule in shared]
    if accumulators == 1 and not (promote or reads_tiles) and problem.itemsize == 2 and device.mma.name == "wgmma":
        schedules += [Schedule(*tile, STEP_BYTES // 2, pingpong=True) for tile in _PINGPONG_TILES]
    return schedules, as_tiles(schedules, problem.itemsize, problem.accumulators)


def _suits_sharing(schedule: Schedule, problem: Problem) -> bool:
    """The first block of a cluster holds the others' sums in f32, beside its ring."""
    tall, wide = schedule.tile[::-1] if schedule.swapped else schedule.tile
    handed_bytes = (schedule.sharing - 1) * problem.accumulators * max(tall, FRAGMENT_ROWS) * wide * 4
    fits = (
        schedule.sharing <= problem.device.cluster_blocks
        and handed_bytes <= problem.device.shared_bytes * _HANDED_SHARE
    )
    return fits and tall in (32, 64, 128) and (schedule.swapped or wide.bit_count() == 1)


def _suits(problem: Problem, rows: int, columns: int, swapped: bool) -> bool:
    """An operand that is dense across K comes in whole swizzles. Unless it is 16-bit, it must be the MMA's left one."""
    for operand, extent, is_left in (problem.a, rows, not swapped), (problem.b, columns, swapped):
        if operand.across and (extent * problem.itemsize % 32 or (is_left and 32 < extent < FRAGMENT_ROWS)):
            return False
    right = problem.a if swapped else problem.b
    return problem.itemsize == 2 or not right.across or (problem.a.across and problem.b.across)


def _warp_level_shapes(held: int, accumulators: int, device: tw.Device) -> list[tuple[int, int]]:
    """Warps also hold operands, and an SM should hold two blocks. Large tiles need three stages."""

    def fits(tall: int, wide: int) -> bool:
        return tall * wide * held <= 128 * 256 and 3 * (tall + wide * accumulators) * STEP_BYTES <= device.shared_bytes

    shapes = [(tall, wide) for tall in (64, 128) for wide in (16, 32, 64, 128)]
    return [shape for shape in shapes if fits(*shape)] or [(FRAGMENT_ROWS, 16)]


def _accumulator_shapes(accumulators: int, promote: bool, in_tmem: bool, reads_tiles: bool) -> list[tuple[int, int]]:
    """The rows and columns that fit."""

    def fits(tall: int, wide: int) -> bool:
        all_columns = wide * accumulators
        # An epilogue that loads tiles takes wide ones in whole slices of 64 columns.
        if reads_tiles and wide > 128 and wide % 64:
            return False
        if promote:
            return tall <= 128 and all_columns <= _WIDEST_PROMOTED
        if all_columns > _WIDEST[tall]:
            return False
        if in_tmem:
            # Two copies then fit in tensor memory, so that one tile's epilogue runs under the next one's MMAs.
            return tall <= 128
        # The tiles that an epilogue loads need registers too.
        return tall * all_columns <= (128 * 256 if reads_tiles else _MOST_ACCUMULATED)

    shapes = [(tall, wide) for tall, widest in _WIDEST.items() for wide in range(16, widest + 1, 16)]
    return [shape for shape in shapes if fits(*shape)] or [(FRAGMENT_ROWS, 16)]


def as_tiles(schedules: list[Schedule], itemsize: int, accumulators: int = 1) -> Tiles:
    def fields(s: Schedule) -> tuple[Any, ...]:
        kind = s.swapped, s.split, s.pingpong
        return *s.tile, s.depth * itemsize, *kind, *_cluster_shape(s, accumulators), s.spans_the_grid, s.sharing

    return Tiles(*map(np.array, zip(*map(fields, schedules), strict=True)))


def _cluster_shape(schedule: Schedule, accumulators: int) -> tuple[int, int]:
    """The blocks along M and along N. As the compiler does, it doubles those that share the most."""
    down = across = 1
    while down * across * schedule.sharing < schedule.cluster:
        saved = schedule.columns * accumulators / down, schedule.rows / across
        shares_b = (saved[0], -down) >= (saved[1], -across)
        down, across = (2 * down, across) if shares_b else (down, 2 * across)
    return down, across
