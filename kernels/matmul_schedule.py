"""Chooses a matmul's tile sizes and schedule options."""

from dataclasses import dataclass

import tilewright as tw

# Rows and columns of a tile, from the largest. A tie goes to the earlier one.
_TENSOR_CORE_TILES = ((128, 256), (128, 128), (64, 128), (64, 64), (64, 32), (64, 16))
_PLAIN_TILES = ((128, 128), (64, 64), (32, 32), (16, 16))
# The f32 elements of all accumulators that two warpgroups hold without spilling.
_MOST_ACCUMULATED = 128 * 256
# One step along K fills a 128-byte swizzle.
_STEP_BYTES = 128
# Fetching one row of an operand from L2 takes about as long as multiplying it into this many accumulator elements.
_FETCH_COST = 80


@dataclass(frozen=True)
class Schedule:
    """With `promote`, each step's product is added to the accumulator apart from the tensor cores."""

    rows: int
    columns: int
    depth: int
    promote: bool = False
    swapped: bool = False
    parts: int = 1
    cluster: int = 1
    once: bool = False

    @property
    def options(self) -> dict[str, int]:
        return {"cluster": self.cluster, "dependent": True}


def plan(*args):
    return choose(*args), 1


def choose(
    batches: int, m: int, n: int, k: int, dtype: tw.DType, accumulators: int, tf32: bool, device: tw.Device
) -> Schedule:
    on_tensor_cores = dtype == tw.int8 or (dtype.is_float and dtype.bits <= 16) or (dtype == tw.float32 and tf32)
    # Hopper's fp8 tensor cores keep only about 14 bits of a running sum.
    promote = dtype.is_float and dtype.bits == 8 and not device.has_tmem
    held = accumulators * (2 if promote or dtype.bits == 64 else 1)
    tiles = _TENSOR_CORE_TILES if on_tensor_cores else _PLAIN_TILES
    most = _MOST_ACCUMULATED if on_tensor_cores else _MOST_ACCUMULATED // 2
    fitting = [(rows, columns) for rows, columns in tiles if rows * columns * held <= most] or tiles[-1:]

    def cost(tile: tuple[int, int]) -> int:
        rows, columns = tile[0], tile[1] * accumulators
        waves: int = tw.cdiv(batches * tw.cdiv(m, tile[0]) * tw.cdiv(n, tile[1]), device.sms)
        return waves * max(rows * columns, (_FETCH_COST if on_tensor_cores else _FETCH_COST // 2) * (rows + columns))

    depth = _STEP_BYTES // dtype.itemsize if on_tensor_cores else 16
    return Schedule(*min(fitting, key=cost), depth, promote)
