"""Every way to tile a product that suits a target and its operands. `schedule` chooses among them."""

import functools
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

import tilewright as tw
from tilewright.kernels.gemm.model import FRAGMENT_ROWS, STEP_BYTES, Operand, Problem, Tiles

# The widest accumulator that fits the registers, for each number of rows.
_WIDEST = {64: 256, 128: 256, 192: 192, 256: 192}
_MOST_ACCUMULATED = 256 * 192
# With promotion a thread holds its accumulator twice, which two warpgroups can do for this many columns.
_WIDEST_PROMOTED = 208
# The largest tiles that one warpgroup holds. Smaller ones fetch too much for each product.
_PINGPONG_TILES = ((192, 128), (128, 192))
# The tiles whose K may be divided, and whether each is swapped.
_DIVISIBLE_TILES = {((rows, columns), rows < 64) for rows in (16, 32, 64, 128) for columns in (64, 128, 256)}
# The sizes of the clusters that may share a tile's steps, and how much of shared memory their parts may take.
_SHARING_BLOCKS, _HANDED_SHARE = (2, 3, 4), 0.3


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
