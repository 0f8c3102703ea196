"""How softmax and the norms cut rows into tiles. Tiles come in few sizes, so that few kernels are compiled.

Rows wait in registers between their load and their store. To keep memory busy, an SM needs several blocks at different
points of that, and about half its registers full of rows.
"""

import math
from dataclasses import dataclass

import tilewright as tw
from tilewright.kernels.norms_window import Tiling

_WARP = 32
_LEAST_WARPS = 4
_MOST_CLUSTER = 8
_LEAST_COLUMNS = 8
_VECTOR_BYTES, _SECTOR_BYTES = 16, 32
# The bytes of rows that a block holds. An SM has room for four usual blocks, two large ones, or one of the largest.
_SMALL, _USUAL, _LARGE, _LARGEST = (1024 * kibibytes for kibibytes in (8, 32, 64, 128))
# The compiler does not spread a tile with fewer elements over a cluster.
_LEAST_SPREAD = 4096


@dataclass(frozen=True)
class Schedule:
    """With `whole`, a window spans a row."""

    tiling: Tiling
    options: dict[str, int]
    whole: bool


def choose(x: tw.Array, held_bytes: int, late_bytes: int, sms: int, whole: bool) -> Schedule:
    """The schedule for `x`, of the shape (*batch, rows, columns). It is `whole` only if that is asked, and fits.

    Each element needs `held_bytes` of operands all along, and `late_bytes` only for its result.
    """
    # fp8 waits as f32.
    cell = tw.next_power_of_2((4 if x.dtype.bits == 8 else x.dtype.itemsize) + held_bytes)
    width, parts = _rounded_up(x.shape[-1]), 1
    # Where neighbours in memory lie in different rows, a tile needs enough rows to use all that it fetches.
    across = x.strides[-2] == 1 and abs(x.strides[-1]) > 1
    rows = _SECTOR_BYTES // x.dtype.itemsize if across else 1
    size, is_sparse = rows * width * cell, x.size // x.shape[-1] * _MOST_CLUSTER <= sms
    whole = whole and size <= _LARGEST * (1 if across else _MOST_CLUSTER)
    if not whole:
        width = min(width, 2 * _SMALL // (rows * cell))
    elif not across and (size > _LARGE or is_sparse):
        parts = min(tw.next_power_of_2(size // (_SMALL if is_sparse else _USUAL) or 1), _MOST_CLUSTER)
        parts = parts if width >= _LEAST_SPREAD else 1
        # Blocks of a cluster find no weights in L1. Two rows share them, which halves what L2 has to supply.
        rows = 2 if late_bytes > cell and size // parts <= _USUAL and not is_sparse else 1
    rows = max(rows, _SMALL // (cell * tw.next_power_of_2(width)))

    held = tw.next_power_of_2(rows * width * cell // parts)
    share = 64 if held < _USUAL else 256 if rows > 1 and parts > 1 else 128
    warps, vector = max(_LEAST_WARPS, held // (_WARP * share)), _VECTOR_BYTES // x.dtype.itemsize
    grain = vector if x.shape[-1] % vector == 0 and width >= vector else 1
    options = {"warps": warps, "cluster": parts}
    if held >= _USUAL and grain > 1 and not across and not is_sparse and x.dtype.bits < 64:
        options["occupancy"] = _LARGEST // held

    # A piece gives a thread two vectors, or one where its weights would otherwise take too many registers.
    vectors, crowded = width // parts // (_WARP * warps // math.gcd(warps, rows) * vector), late_bytes > cell
    pieces = max(1, vectors // (1 if vectors % 2 or (crowded and share == 128) else 2))
    if across or (parts > 1 and rows * width // pieces < _LEAST_SPREAD):
        pieces = 1
    ahead = pieces if is_sparse and parts > 1 else int(crowded and pieces > 2)
    return Schedule(Tiling(rows, parts, width // parts // pieces, pieces, grain, ahead), options, whole)


def _rounded_up(width: int) -> int:
    """To a power of two or, where that leaves every thread whole vectors, to three quarters of one."""
    size = max(tw.next_power_of_2(width), _LEAST_COLUMNS)
    return size // 4 * 3 if size >= 1024 and width <= size // 4 * 3 else size
