"""Chooses a quantized matmul's tile sizes and schedule options, by the model of dense products (`gemm.model`)."""

import functools
from dataclasses import dataclass, field

import numpy as np

import tilewright as tw
from tilewright.kernels.gemm import model, tilings

# Up to this many rows of x, reading the weights takes longer than multiplying by them.
_FEW_ROWS = 64
# Beyond that, tiles are whole multiples of this, so the sizes between share a choice.
_ROW_STEP = 32
_MOST_ACCUMULATED_ROWS = 256
_LEAST_SPLIT_DEPTH = 1024
_MOST_SPLITS = 8
# The tensor cores take no fewer.
_LEAST_GROUP_ROWS = 8
# The choice is made for 4-bit weights with their scales. Wider ones are no quicker to unpack.
_PACKING = 3.5


@dataclass(frozen=True)
class Schedule:
    """`tile` is rows of x, rows of the weights, and depth. With `splits`, that many blocks share a tile's depth."""

    tile: tuple[int, int, int]
    splits: int = 1
    options: dict[str, int] = field(default_factory=dict, hash=False)


@tw.opaque
def choose(m: int, n: int, k: int, dtype: tw.DType, accumulators: int, device: tw.Device) -> Schedule:
    return _choose(m if m <= _FEW_ROWS else -(-m // _ROW_STEP) * _ROW_STEP, n, k, dtype, accumulators, device)


@tw.opaque
def for_groups(groups: int, m: int, dtype: tw.DType, accumulators: int) -> Schedule:
    """Each tile unpacks its weights anew, so it is tall enough for a group of twice the average."""
    wanted = max(min(2 * tw.cdiv(m, max(groups, 1)), m), _LEAST_GROUP_ROWS)
    tile, options = min(_tiles(wanted, dtype, accumulators), key=lambda each: abs(each[0][0] - wanted))
    return Schedule(tile, options=options)


@functools.lru_cache(4096)
def _choose(m: int, n: int, k: int, dtype: tw.DType, accumulators: int, device: tw.Device) -> Schedule:
    splittings = range(1, min(max(k // _LEAST_SPLIT_DEPTH, 1), _MOST_SPLITS) + 1)
    candidates = [
        Schedule(tile, splits, {"dependent": 1, **options})
        for tile, options in _tiles(m, dtype, accumulators)
        for splits in splittings
        if splits == 1 or tw.cdiv(m, tile[0]) * tw.cdiv(n, tile[1]) < device.sms
    ]
    dense = [tilings.Schedule(*each.tile, swapped=True, split=each.splits > 1) for each in candidates]
    problem = model.Problem(1, n, k * dtype.itemsize, accumulators, device, itemsize=dtype.itemsize, packing=_PACKING)
    tiles, splits = tilings.as_tiles(dense, dtype.itemsize), np.array([each.splits for each in candidates])
    return candidates[model.time(problem, m, tiles, splits, model.costs_on(device)).argmin()]


def _tiles(m: int, dtype: tw.DType, accumulators: int) -> list[tuple[tuple[int, int, int], dict[str, int]]]:
    # A tile is no taller than it must be, because TMA pads a row more slowly than it reads one.
    least = tw.next_power_of_2(m)
    if dtype == tw.float32:
        return [((min(least, 32), 64, 64), {})]
    if m <= _FEW_ROWS and accumulators <= 2:
        # A short ring lets blocks share an SM, so that one unpacks while another waits for the tensor cores.
        depth = 256 // accumulators
        return [((least, 64, depth), {"stages": 3 if least * depth <= 32 * 256 else 2})]
    heights = [rows for rows in (256, 192, 128, 96, 64, 32) if rows * accumulators <= _MOST_ACCUMULATED_ROWS] or [16]
    return [((rows, 128, 128 if accumulators == 1 and rows <= 128 else 64), {}) for rows in heights]
