"""Chooses the tiles of grouped products from what the host knows: the totals, and not the size of any one group."""

import functools

import numpy as np

import tilewright as tw
from tilewright.kernels.gemm import model
from tilewright.kernels.gemm.model import STEP_BYTES
from tilewright.kernels.gemm.schedule import Product, coarse, problem_of, promotes, uses_tensor_cores
from tilewright.kernels.gemm.tilings import Schedule, as_tiles

# Rows and columns of a tile, from the largest. A tie goes to the earlier one.
_TENSOR_CORE_TILES = ((128, 256), (128, 128), (64, 128), (64, 64), (64, 32), (64, 16))
_PLAIN_TILES = ((64, 64), (32, 32), (16, 16))
# The f32 elements of all accumulators that two warpgroups hold without spilling.
_MOST_ACCUMULATED = 128 * 256
# The sizes that a group is taken to be as likely to have, over the average.
_SHARES = np.linspace(0.1, 1.9, 16)
# With no more rows than this in an average group, the time is that of reading the weights.
_FEW_ROWS = 64
# Less shared memory than this holds too few stages of the largest tiles.
_ROOMY_BYTES = 160 << 10


@tw.opaque
def choose(groups: int, m: int, n: int, k: int, along_rows: bool, product: Product) -> Schedule:
    """The groups divide M if they run `along_rows`, and otherwise K."""
    return _choose(groups, coarse(m) if along_rows else m, n, k if along_rows else coarse(k), along_rows, product)


@functools.lru_cache(1024)
def _choose(groups: int, m: int, n: int, k: int, along_rows: bool, product: Product) -> Schedule:
    dtype, accumulators, tf32, device = product[:4]
    tiles, depth, promote = _choices(dtype, accumulators, tf32, device)
    schedules = [Schedule(*tile, depth, promote=promote) for tile in tiles]
    if along_rows and m <= _FEW_ROWS * groups and dtype.bits == 16 and dtype.is_float and accumulators <= 2:
        steps = 1 if device.shared_bytes < _ROOMY_BYTES else 2
        return Schedule(64, 128, steps * depth // accumulators, swapped=True)
    filled = max(min(groups, m if along_rows else k), 1)
    heights = np.ceil(_SHARES * m / filled).astype(int) if along_rows else np.array([m])
    problem = problem_of(filled, n, max(k if along_rows else k // filled, 1), product)
    times, _ = model.estimate(problem, heights, as_tiles(schedules, dtype.itemsize, accumulators))
    return schedules[int(times.mean(axis=0).argmin())]


def for_lists(m: int, n: int, dtype: tw.DType, tf32: bool, device: tw.Device) -> Schedule:
    """For products of about m by n whose operands pass through registers, which halves the largest tile."""
    tiles, depth, promote = _choices(dtype, 2, tf32, device)
    half_full = [(rows, columns) for rows, columns in tiles if rows <= max(2 * m - 1, 64) and columns < 2 * n]
    return Schedule(*(half_full or tiles[-1:])[0], depth, promote=promote)


def _choices(
    dtype: tw.DType, accumulators: int, tf32: bool, device: tw.Device
) -> tuple[list[tuple[int, int]], int, bool]:
    """The tiles that fit in registers, the depth of a step, and whether to promote."""
    if not uses_tensor_cores(dtype, tf32, device):
        return list(_PLAIN_TILES[accumulators > 2 :]), 16, False
    promote = promotes(dtype, device)
    most = _MOST_ACCUMULATED // (accumulators * (1 + promote) * (1 + (device.shared_bytes < _ROOMY_BYTES)))
    fitting = [(rows, columns) for rows, columns in _TENSOR_CORE_TILES if 128 * columns <= most]
    return fitting or [_TENSOR_CORE_TILES[-1]], STEP_BYTES // dtype.itemsize, promote
