"""Chooses the tiles of grouped products from what the host knows: the totals, and not the size of any one group."""

import functools

import tilewright as tw
from tilewright.kernels.gemm.model import STEP_BYTES
from tilewright.kernels.gemm.schedule import Schedule, coarse, promotes, uses_tensor_cores

# Rows and columns of a tile, from the largest. A tie goes to the earlier one.
_TENSOR_CORE_TILES = ((128, 256), (128, 128), (64, 128), (64, 64), (64, 32), (64, 16))
_PLAIN_TILES = ((64, 64), (32, 32), (16, 16))
# The f32 elements of all accumulators that two warpgroups hold without spilling.
_MOST_ACCUMULATED = 128 * 256
# Fetching one row of an operand from L2 takes about as long as multiplying it into this many accumulator elements.
_FETCH_COST = 80
# With no more rows than this in an average group, the time is that of reading the weights.
_FEW_ROWS = 64
# Less shared memory than this holds too few stages of the largest tiles.
_ROOMY_BYTES = 160 << 10


@tw.opaque
def choose(
    groups: int, m: int, n: int, along_rows: bool, dtype: tw.DType, accumulators: int, tf32: bool, device: tw.Device
) -> Schedule:
    """`m` counts the rows of all groups if they run `along_rows`, and otherwise those of each."""
    has_few_rows = along_rows and m <= _FEW_ROWS * groups
    return _choose(
        groups, coarse(m) if along_rows else m, n, along_rows, has_few_rows, dtype, accumulators, tf32, device
    )


@functools.lru_cache(1024)
def _choose(
    groups: int,
    m: int,
    n: int,
    along_rows: bool,
    has_few_rows: bool,
    dtype: tw.DType,
    accumulators: int,
    tf32: bool,
    device: tw.Device,
) -> Schedule:
    tiles, depth, promote = _choices(dtype, accumulators, tf32, device)
    if has_few_rows and dtype.bits == 16 and dtype.is_float and accumulators <= 2:
        return Schedule(64, 128, (1 if device.shared_bytes < _ROOMY_BYTES else 2) * depth // accumulators, swapped=True)

    def cost(tile: tuple[int, int]) -> float:
        rows, columns = tile
        # Each group is expected to leave half a tile empty.
        down = min(m / rows + groups / 2, m) if along_rows else groups * tw.cdiv(m, rows)
        waves = max(down * tw.cdiv(n, columns) / device.sms + 0.5, 1)
        return float(waves * max(rows * columns * accumulators, _FETCH_COST * (rows + columns * accumulators)))

    return Schedule(*min(tiles, key=cost), depth, promote=promote)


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
