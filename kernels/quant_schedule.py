"""Chooses a quantized matmul's tile sizes and schedule options."""

from dataclasses import dataclass, field

import tilewright as tw

# Up to this many rows of x, reading the weights takes longer than multiplying by them.
_FEW_ROWS = 64
# Unpacking a weight takes about as long as multiplying it by this many rows of x.
_UNPACK_COST = 48
_MOST_ACCUMULATED_ROWS = 256
_LEAST_SPLIT_DEPTH = 1024
_MOST_SPLITS = 8


@dataclass(frozen=True)
class Schedule:
    """`tile` is rows of x, rows of the weights, and depth. With `splits`, that many blocks share a tile's depth."""

    tile: tuple[int, int, int]
    splits: int = 1
    options: dict[str, int] = field(default_factory=dict)


def choose(m: int, n: int, k: int, dtype: tw.DType, accumulators: int, device: tw.Device) -> Schedule:
    options, blocks_per_sm = {"dependent": 1}, 2
    if dtype == tw.float32:
        tile = (min(tw.next_power_of_2(m), 32), 64, 64)
    elif m <= _FEW_ROWS and accumulators <= 2:
        # A short ring lets blocks share an SM, so that one unpacks while another waits for the tensor cores. The tile
        # is no taller than it must be, because TMA pads a row more slowly than it reads one.
        tile = (tw.next_power_of_2(m), 64, 256 // accumulators)
        options["stages"] = 3 if tile[0] * tile[2] <= 32 * 256 else 2
    else:
        tile, blocks_per_sm = _large_tile(m, n, accumulators, device), 1
    tiles = tw.cdiv(m, tile[0]) * tw.cdiv(n, tile[1])
    splits = min(blocks_per_sm * device.sms // tiles, k // _LEAST_SPLIT_DEPTH, _MOST_SPLITS)
    return Schedule(tile, max(splits, 1), options)


def _large_tile(m: int, n: int, accumulators: int, device: tw.Device) -> tuple[int, int, int]:
    def cost(rows: int) -> int:
        tiles: int = tw.cdiv(m, rows) * tw.cdiv(n, 128)
        # Under half a wave is spread over the idle SMs by splitting. Any more leaves the rest of its wave idle.
        occupied = tiles if 2 * tiles <= device.sms else -(-tiles // device.sms) * device.sms
        return occupied * (rows + _UNPACK_COST)

    fitting = [rows for rows in (256, 192, 128, 96, 64, 32) if rows * accumulators <= _MOST_ACCUMULATED_ROWS]
    rows = min(fitting or [16], key=cost)
    return rows, 128, 128 if accumulators == 1 and rows <= 128 else 64
