"""Register layouts in which a warp reads or writes whole lines of memory."""

import math
from collections.abc import Sequence

from tilewright.core.schedule import LEAST_SPREAD_ELEMENTS
from tilewright.core.targets import WARP_SIZE
from tilewright.core.widths import Bits, bytes_for
from tilewright.dialect.layouts.registers import Digit, Layout
from tilewright.dialect.layouts.shared import LINE_BYTES

VECTOR_BYTES = 16
SECTOR_BYTES = 32


def power_of_two_above(number: int) -> int:
    """The least power of two that is no smaller than a positive number."""
    return 1 << (number - 1).bit_length()


class DigitDealer:
    """Deals out the extents of a shape to digits, shortest strides first."""

    def __init__(self, shape: Sequence[int]) -> None:
        self.left, self._stride = list(shape), [1] * len(shape)

    def take(self, size: int, axis: int) -> Digit:
        digit = Digit(size, axis, self._stride[axis])
        self._stride[axis] *= size
        self.left[axis] = -(-self.left[axis] // size)
        return digit


def coalesced(shape: Sequence[int], dense: int, vector: int, warps: int, blocks: int = 1) -> Layout:
    """Runs of up to `vector` elements in a thread, and neighbouring runs in neighbouring lanes.

    Warps take whole rows where there are enough, which keeps a reduction along a row inside a warp.
    """
    deal = DigitDealer(shape)
    outward = [dense, *(axis for axis in reversed(range(len(shape))) if axis != dense)]
    longest = max(outward, key=lambda axis: shape[axis])
    spread = blocks > 1 and math.prod(shape) >= LEAST_SPREAD_ELEMENTS
    if spread:
        deal.left[longest] = -(-shape[longest] // blocks)
    registers = [deal.take(math.gcd(vector, deal.left[dense]), dense)]

    lanes, free = [], WARP_SIZE
    for position, axis in enumerate(outward):
        size, even = min(free, power_of_two_above(deal.left[axis])), math.gcd(free, deal.left[axis])
        if even >= 4 and math.prod(deal.left[other] for other in outward[position + 1 :]) >= free // even:
            size = even
        lanes.append(deal.take(size, axis))
        free //= size
    lanes.append(Digit(free))

    across, free = [], warps
    for axis in (*outward[1:], dense):
        across.append(deal.take(math.gcd(free, deal.left[axis]), axis))
        free //= across[-1].size
    roomiest = max(outward, key=lambda axis: deal.left[axis])
    padded = next(size for size in range(min(free, deal.left[roomiest]), free + 1) if free % size == 0)
    across += [deal.take(padded, roomiest), Digit(free // padded)]

    registers += [deal.take(deal.left[axis], axis) for axis in outward]
    cluster = deal.take(blocks, longest) if spread else Digit(blocks)
    return Layout(tuple(registers), tuple(lanes), tuple(across), (cluster,))


def is_coalesced(layout: Layout, shape: Sequence[int], dense: int, bits: Bits) -> bool:
    """Whether the lanes of a warp, with the runs that they hold, cover whole lines along the dense axis."""
    thread_run, row_bytes = layout.contiguous(dense), bytes_for(shape[dense], bits)
    if bytes_for(thread_run, bits) > 4 * VECTOR_BYTES and thread_run < shape[dense]:
        return False
    lanes = next((digit.size for digit in layout.lanes if (digit.axis, digit.stride) == (dense, thread_run)), 1)
    if lanes == 1 and row_bytes > SECTOR_BYTES:
        return False
    return bytes_for(lanes * thread_run, bits) >= min(LINE_BYTES // 2, row_bytes)


def warp_band(layout: Layout) -> int | None:
    """If the warps take turns at whole rows, and at nothing else, how many rows make a turn."""
    only = layout.warps[0] if len(layout.warps) == 1 and not layout.blocks else Digit(1)
    return only.stride if only.axis == 0 else None


def warp_patch(layout: Layout, columns: int) -> tuple[int, int] | None:
    """If the warps take turns at rows within equal parts of the columns: the rows of a turn, and how many parts."""
    *down, across = layout.warps or [Digit(1)]
    if not down or across.axis != 1 or across.size * across.stride != columns:
        down, across = list(layout.warps), Digit(1)
    return (down[0].stride, across.size) if len(down) == 1 and down[0].axis == 0 and not layout.blocks else None


def coalesced_in_bands(shape: Sequence[int], vector: int, other: Layout) -> Layout | None:
    """Coalesced rows of a matrix, each with the warp that has it in `other`, so that only lanes exchange elements."""
    band, warps = warp_band(other), other.warps[0].size if other.warps else 1
    if len(shape) != 2 or not band or shape[0] % (band * warps):
        return None
    own = coalesced((band, shape[1]), 1, vector, 1)
    rounds = Digit(shape[0] // (band * warps), 0, band * warps)
    return Layout((*own.registers, rounds), own.lanes, other.warps) if own.reach(0) == band else None
