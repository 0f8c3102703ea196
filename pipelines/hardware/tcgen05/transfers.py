"""Which accesses to a TMem buffer the hardware can make, and with which instructions."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from mlir import ir

from tilewright.core.targets import WARP_SIZE, WARPGROUP_WARPS
from tilewright.dialect import ops as tw
from tilewright.dialect.layouts.registers import Digit, Layout, steps
from tilewright.dialect.layouts.tmem import HALF_LANES, TmemLayout
from tilewright.dialect.types import memory_of, shape_of
from tilewright.pipelines.analysis.coalescing import DigitDealer, power_of_two_above
from tilewright.pipelines.analysis.integers import multiple_of
from tilewright.pipelines.ir.rewrite import constant_of, users


def tmem_rows(cells: TmemLayout, shape: Sequence[int], warps: int) -> Layout:
    """One lane of TMem for each thread. Threads that reach the same lane alternate along the last axis."""
    deal, last = DigitDealer(shape), len(shape) - 1
    groups = warps // cells.quarters
    if last == 0:
        word, lanes, quarters = (deal.take(size, 0) for size in (cells.packing, WARP_SIZE, cells.quarters))
        return Layout((word, deal.take(deal.left[0], 0)), (lanes,), (quarters, Digit(groups)))
    rows = [deal.take(cells.quarter_lanes, 0), deal.take(cells.quarters, 0)]
    halves = WARP_SIZE // HALF_LANES if cells.half else 1
    width = -(-shape[last] // (cells.packing * halves)) * cells.packing * halves
    divides = cells.quarters == WARPGROUP_WARPS and width % (cells.packing * halves * groups) == 0
    sharers = halves * (groups if divides else 1)
    # A run is short enough that 64 columns, the usual slice of an epilogue, involve every thread.
    run_length = math.gcd(width // sharers, max(64 // power_of_two_above(sharers), 4))
    run, half = deal.take(run_length, last), deal.take(halves, last)
    group = deal.take(groups, last) if divides else Digit(groups)
    rest = [deal.take(deal.left[axis], axis) for axis in reversed(range(len(shape)))]
    return Layout((run, *rest), (rows[0], half), (rows[1], group))


def is_direct(access: tw.Access, warps: int) -> bool:
    """Whether an access is to whole cells in the warps' own lanes, and is all inside the buffer or all outside."""
    cells, shape = memory_of(access.memory).cells, shape_of(access.tile)
    return is_aligned(access, tmem_rows(cells, shape, warps))


def is_aligned(access: tw.Access, layout: Layout) -> bool:
    """Whether an access in this layout starts at a whole cell of the first lane, and harms nothing beside it."""
    cells, shape = memory_of(access.memory).cells, shape_of(access.tile)
    units = [1] * len(shape)
    units[0] = cells.lanes
    units[-1] *= cells.packing
    padded = (-(-cells.shape[0] // units[0]) * units[0], *(cells.row_shape if len(shape) > 1 else ()))
    for axis, (offset, size, whole) in enumerate(zip(access.offsets, shape, cells.shape, strict=True)):
        at, exact = constant_of(offset), layout.reach(axis) == size
        if at is None:
            fits = exact and whole % size == 0 and size % units[axis] == 0 and multiple_of(offset) % size == 0
        else:
            # Padding registers move too, so they must land on the buffer's own padding.
            harmless = exact or at + size == whole or isinstance(access, tw.Load) or _is_multiplied(access.memory)
            fits = (
                at % units[axis] == 0
                and 0 <= at <= whole - size
                and harmless
                and at + layout.reach(axis) <= padded[axis]
            )
        if not fits:
            return False
    return True


def _is_multiplied(buffer: ir.Value) -> bool:
    views = [stage.view for stage in users(buffer.owner.source)] if isinstance(buffer.owner, tw.StageOf) else [buffer]
    return any(isinstance(user, tw.Mma) for view in views for user in users(view))


@dataclass(frozen=True)
class Transfer:
    """One `tcgen05.ld` or `tcgen05.st`: it moves `words`, from the lane and the column given."""

    shape: str
    words: range
    lane: int
    column: int
    split: int | None


_THREAD = np.arange(WARP_SIZE)[:, None]


def _pattern(shape: str, words: int, split: int) -> tuple[np.ndarray, np.ndarray]:
    """The lane and the column of each (thread, register).

    https://docs.nvidia.com/cuda/parallel-thread-execution/#tcgen05-memory-layout
    """
    t, r = _THREAD, np.arange(words)[None]
    return {
        "32x32b": (t + 0 * r, r + 0 * t),
        "16x256b": (t // 4 + 8 * (r // 2 % 2), 2 * (t % 4) + r % 2 + 8 * (r // 4)),
        "16x128b": (t // 4 + 8 * (r % 2), t % 4 + 4 * (r // 2)),
        "16x64b": (t // 4 + 8 * (t % 2) + 0 * r, t // 2 % 2 + 2 * r),
        "16x32bx2": (t % 16 + 0 * r, r + split * (t // 16)),
    }[shape]


_LEAST_WORDS = {"32x32b": 1, "16x256b": 4, "16x128b": 2, "16x64b": 1, "16x32bx2": 1}


@functools.lru_cache(maxsize=256)
def transfers(cells: TmemLayout, layout: Layout, most_words: int) -> tuple[Transfer, ...] | None:
    """The fewest instructions that move a tile, relative to each warp's first cell. None if there are none."""
    rank, first = len(cells.shape), next(iter(layout.registers), None)
    if cells.packing > 1 and not (first and first.size % cells.packing == 0 and first[1:] == (rank - 1, 1)):
        return None
    elements = layout.elements(rank)[:, :: cells.packing]
    lanes, columns = (
        table.reshape(-1, WARP_SIZE, elements.shape[1]) for table in cells.cell(np.moveaxis(elements, 2, 0))
    )
    own = np.arange(len(lanes)) % WARPGROUP_WARPS % cells.quarters
    _, warp_columns = cells.cell(steps(layout.warps, rank).T)
    same_lanes = (lanes - WARP_SIZE * own[:, None, None] == lanes[0]).all()
    if not same_lanes or (columns - warp_columns[:, None, None] != columns[0]).any():
        return None
    # Every warp makes the same moves, so the first warp's describe them all.
    found: list[Transfer] = []
    start = 0
    while start < elements.shape[1]:
        transfer = _widest(lanes[0, :, start:], columns[0, :, start:], start, most_words)
        if transfer is None:
            return None
        found.append(transfer)
        start = transfer.words.stop
    return tuple(found)


def _widest(lanes: np.ndarray, columns: np.ndarray, start: int, most_words: int) -> Transfer | None:
    """The instruction that moves the most of the leading registers, given the cell of each (thread, register)."""
    lane, column = int(lanes[0, 0]), int(columns[0, 0])
    split = int(columns[HALF_LANES, 0]) - column
    if lane % HALF_LANES:
        return None
    for power in reversed(range(min(most_words, lanes.shape[1]).bit_length())):
        words = 1 << power
        for shape in (shape for shape, least in _LEAST_WORDS.items() if words >= least):
            pattern_lanes, pattern_columns = _pattern(shape, words, split)
            lanes_match = (lanes[:, :words] == lane + pattern_lanes).all()
            if lanes_match and (columns[:, :words] == column + pattern_columns).all():
                moved = range(start, start + words)
                return Transfer(shape, moved, lane, column, split if shape == "16x32bx2" else None)
    return None
