"""Register layouts in which a warp reads or writes whole lines of memory."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence

from tilewright.core.schedule import LEAST_SPREAD_ELEMENTS
from tilewright.core.targets import WARP_SIZE
from tilewright.core.widths import Bits, bytes_for, elements_in
from tilewright.dialect.layouts.registers import Digit, Layout, extent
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

    def share(self, count: int, axes: Iterable[int]) -> list[Digit]:
        """Digits for as many of `count` threads as divide the axes evenly, the first axis first."""
        digits: list[Digit] = []
        for axis in axes:
            digits.append(self.take(math.gcd(count // extent(digits), self.left[axis]), axis))
        return digits

    def rest(self, axes: Iterable[int]) -> list[Digit]:
        return [self.take(self.left[axis], axis) for axis in axes]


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

    across = deal.share(warps, (*outward[1:], dense))
    free = warps // extent(across)
    roomiest = max(outward, key=lambda axis: deal.left[axis])
    padded = next(size for size in range(min(free, deal.left[roomiest]), free + 1) if free % size == 0)
    across += [deal.take(padded, roomiest), Digit(free // padded)]

    registers += deal.rest(outward)
    cluster = deal.take(blocks, longest) if spread else Digit(blocks)
    return Layout(tuple(registers), tuple(lanes), tuple(across), (cluster,))


def in_patches(shape: Sequence[int], dense: int, other: int, vector: int, warps: int) -> Iterator[Layout]:
    """Layouts in which a thread holds runs along two axes, so that it can read along one and write along the other."""
    outward = [dense, other, *(axis for axis in reversed(range(len(shape))) if axis not in (dense, other))]
    share = math.prod(shape) // (warps * WARP_SIZE)
    sizes = [1 << power for power in range(WARP_SIZE.bit_length())]
    for run, first_lanes, other_lanes in itertools.product(sizes, repeat=3):
        if run <= min(vector, share // 2) and first_lanes * other_lanes <= WARP_SIZE:
            deal = DigitDealer(shape)
            registers = [*deal.share(run, [dense]), *deal.share(math.gcd(vector, share // run), [other])]
            lanes = [*deal.share(first_lanes, [dense]), *deal.share(other_lanes, [other])]
            lanes += deal.share(WARP_SIZE // extent(lanes), outward)
            across = deal.share(warps, (*outward[1:], dense))
            if (extent(lanes), extent(across)) == (WARP_SIZE, warps):
                yield Layout((*registers, *deal.rest(outward)), tuple(lanes), tuple(across))


def in_slabs(shape: Sequence[int], axis: int, bits: Bits, warps: int) -> Layout | None:
    """Each line along an outer axis lies in one warp, and each of its lanes has one run of it."""
    last = len(shape) - 1
    others = [other for other in range(len(shape)) if other != axis]
    narrowest = math.gcd(shape[last], elements_in(SECTOR_BYTES, bits))
    slab, across = list(shape), list[Digit]()
    for other in others:
        count = math.gcd(warps // extent(across), slab[other] // (narrowest if other == last else 1))
        slab[other] //= count
        across.append(Digit(count, other, slab[other]))
    deal = DigitDealer(slab)
    registers = deal.share(math.gcd(elements_in(VECTOR_BYTES, bits), math.prod(slab) // WARP_SIZE), [last])
    lanes = deal.share(WARP_SIZE, reversed(others))
    runs = WARP_SIZE // extent(lanes)
    if axis == last or extent(across) != warps or shape[axis] % runs:
        return None
    registers.append(deal.take(shape[axis] // runs, axis))
    return Layout((*registers, *deal.rest(reversed(others))), (*lanes, deal.take(runs, axis)), tuple(across))


def reducing_to(result: Layout, shape: Sequence[int], axis: int, run: int) -> Layout | None:
    """A layout from which a reduction along an axis gives `result`. A thread holds that axis in runs."""
    deal = DigitDealer(shape)
    first = deal.take(run, axis)
    lanes = tuple(deal.take(digit.size, axis) if digit.axis is None else digit for digit in result.lanes)
    layout = Layout((first, *result.registers, *deal.rest([axis])), lanes, result.warps)
    return layout if layout.reach(axis) == shape[axis] and layout.covers(shape) else None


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
