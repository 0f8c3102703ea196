"""How softmax and the norms cut rows into tiles. Tiles come in few sizes, so that few kernels are compiled.

Rows wait in registers between their load and their store. To keep memory busy, an SM needs several blocks at different
points of that, and about half its registers full of rows.
"""

import math
from dataclasses import dataclass

import tilewright as tw
from tilewright.kernels.norms.window import Tiling

_LEAST_WARPS = 4
_LEAST_COLUMNS = 8
_VECTOR_BYTES, _SECTOR_BYTES = 16, 32
# The bytes of rows that a block holds. An SM has room for four usual blocks, or two large ones.
_SMALL, _USUAL, _LARGE = (1024 * kibibytes for kibibytes in (8, 32, 64))
# The bytes of weights that a thread of a cluster has room for beside its row.
_AHEAD_BYTES = 128


@dataclass(frozen=True)
class Schedule:
    """With `whole`, a window spans a row."""

    tiling: Tiling
    options: dict[str, int]
    whole: bool


@dataclass(frozen=True)
class _Rows:
    """What decides how the rows of a tensor are cut."""

    # The elements of a vector, and how many of them every row's length is a multiple of.
    vector: int
    grain: int
    # The bytes of registers that wait for each element.
    cell: int
    # Whether neighbours in memory lie in different rows.
    across: bool
    # Whether there are too few rows to give each SM a part of one.
    is_sparse: bool
    # Whether the operands that only the result needs are larger than the rows.
    is_crowded: bool


def choose(x: tw.Array, held_bytes: int, late_bytes: int, device: tw.Device, whole: bool) -> Schedule:
    """The schedule for `x`, of the shape (*batch, rows, columns). It is `whole` only if that is asked, and fits.

    Each element needs `held_bytes` of operands all along, and `late_bytes` only for its result.
    """
    facts = _describe(x, held_bytes, late_bytes, device)
    rows, width, parts, whole = _window(x, facts, device, whole)
    block_bytes = rows * width * facts.cell // parts
    held = tw.next_power_of_2(block_bytes)

    # A cluster's weights overflow L1. Fewer threads with more registers each can fetch them from L2 further ahead.
    is_long = late_bytes > 0 and facts.grain > 1 and parts > 1 and not facts.is_sparse
    thread_bytes = 256 if is_long else 128 if held >= _USUAL else 64
    warps = max(_LEAST_WARPS, held // (device.warp_size * thread_bytes))
    blocks = _room_for_rows(device) // held
    if held == _LARGE and block_bytes < held and not (late_bytes or held_bytes or facts.is_sparse):
        # Three blocks of three quarters the size fit, if each has fewer threads.
        warps, blocks = warps // 2, 3
    options = {"warps": warps, "cluster": parts}
    if held >= _USUAL and not facts.across and not facts.is_sparse and x.dtype.bits < 64:
        options["occupancy"] = blocks

    row_threads = parts * device.warp_size * warps // math.gcd(warps, rows)
    if width % (row_threads * facts.grain):
        width = tw.next_power_of_2(width)
    # A piece gives a thread two vectors, or one where its weights would otherwise take too many registers.
    vectors = width // (row_threads * facts.vector)
    is_tight = late_bytes > x.dtype.itemsize and held >= _USUAL and not is_long
    pieces = max(1, vectors // (1 if vectors % 2 or is_tight else 2))
    if facts.across or (parts > 1 and width // pieces < device.least_spread_elements):
        pieces = 1

    if facts.is_sparse and parts > 1:
        ahead = pieces
    elif is_long:
        ahead = max(_AHEAD_BYTES * pieces // (vectors * facts.vector * late_bytes), 1)
    else:
        ahead = int(facts.is_crowded and pieces > 2)
    return Schedule(Tiling(rows, parts, width // parts // pieces, pieces, facts.grain, ahead), options, whole)


def _describe(x: tw.Array, held_bytes: int, late_bytes: int, device: tw.Device) -> _Rows:
    vector = _VECTOR_BYTES // x.dtype.itemsize
    grain = 1 if x.shape[-1] % vector else vector
    # Only 16-bit elements that arrive in vectors wait two to a register.
    element_bytes = 2 if x.dtype.bits == 16 and grain > 1 else max(4, x.dtype.itemsize)
    cell = tw.next_power_of_2(element_bytes + held_bytes)
    return _Rows(
        vector,
        grain,
        cell,
        across=x.strides[-2] == 1 and abs(x.strides[-1]) > 1,
        is_sparse=x.size // x.shape[-1] * device.cluster_blocks <= device.sms,
        is_crowded=late_bytes > cell and grain > 1,
    )


def _window(x: tw.Array, facts: _Rows, device: tw.Device, whole: bool) -> tuple[int, int, int, bool]:
    """The rows and columns that a program holds, the blocks that share them, and whether those are whole rows."""
    # Across rows, a tile needs enough of them to use all of each sector that it fetches.
    rows = _SECTOR_BYTES // x.dtype.itemsize if facts.across else 1
    width, parts = _rounded_up(x.shape[-1]), 1
    size = rows * width * facts.cell
    most_parts = 1 if facts.across else device.cluster_blocks
    whole = whole and size <= _room_for_rows(device) * most_parts
    if not whole:
        width = min(width, 2 * _SMALL // (rows * facts.cell))
    elif width >= device.least_spread_elements and (size > _LARGE or facts.is_sparse):
        block = _SMALL if facts.is_sparse else _USUAL
        parts = min(tw.next_power_of_2(tw.cdiv(size, block)), most_parts)
    return max(rows, _SMALL // (facts.cell * tw.next_power_of_2(width))), width, parts, whole


def _room_for_rows(device: tw.Device) -> int:
    return device.register_bytes // 2


def _rounded_up(width: int) -> int:
    """To a power of two or, for all but short rows, to three quarters of one."""
    size = max(tw.next_power_of_2(width), _LEAST_COLUMNS)
    return size // 4 * 3 if size >= 1024 and width <= size // 4 * 3 else size
