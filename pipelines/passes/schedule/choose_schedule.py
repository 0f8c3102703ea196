import math
from collections import Counter

from tilewright.core.targets import WARP_SIZE, WARPGROUP_WARPS, Feature
from tilewright.dialect import ops as tw
from tilewright.dialect.declare import Stage
from tilewright.dialect.locations import error_at
from tilewright.dialect.types import is_tile, shape_of
from tilewright.pipelines.analysis.coalescing import power_of_two_above
from tilewright.pipelines.analysis.legality import MOST_THREAD_ELEMENTS
from tilewright.pipelines.analysis.phases import needs_one_block
from tilewright.pipelines.analysis.tile_order import shared_bytes, uneven_axis
from tilewright.pipelines.hardware.protocol import MmaFamily
from tilewright.pipelines.hardware.units import mma_for, mma_of, wants_pingpong
from tilewright.pipelines.ir.kernel import Kernel
from tilewright.pipelines.ir.rewrite import block_of
from tilewright.pipelines.passes.registry import kernel_pass

# How much of the largest tile a thread, and a block, should hold where no tensor cores decide.
_THREAD_ELEMENTS = 32
_BLOCK_ELEMENTS = 16_384
_MOST_WARPS = 8
# The most of a thread's registers that accumulators may take.
_ACCUMULATOR_REGISTERS = 208
# Tiles that run together share most when they form a square. About this many run at once.
_RESIDENT_TILES = 132


@kernel_pass(on=Stage.TILE)
def choose_schedule(kernel: Kernel) -> None:
    """Chooses the number of compute warps, the cluster that large tiles are spread over, and the order of tiles.

    Whatever the author has fixed is kept.
    """
    dots, mma = kernel.walk(tw.Dot), mma_of(kernel.target)
    tiles = (value for op in kernel.walk() for value in op.results if is_tile(value))
    largest = max((math.prod(shape_of(tile)) for tile in tiles), default=1)
    may_spread = not dots and not kernel.walk(tw.Alloc) and not needs_one_block(kernel)
    if may_spread and kernel.target.has(Feature.CLUSTERS):
        largest //= _spread_over_cluster(kernel, largest)

    fast_dots = [dot for dot in dots if mma_for(kernel.target, dot, WARPGROUP_WARPS)]
    warps = _warps_for_dots(kernel, mma, fast_dots) if mma and fast_dots else _warps_for_tile(largest)
    kernel.decide("warps", kernel.options.warps or warps)
    _refuse_huge_tiles(kernel)

    for op in kernel.walk(tw.TileOffsets) if dots else ():
        if uneven := uneven_axis(op):
            op.uneven, op.shrinking = uneven[0], uneven[1] < 0
            kernel.remark(op, f"work varies along axis {op.uneven}, so tiles are dealt out longest first")
        elif len(op.tile) > 1 and all(shared := shared_bytes(op)):
            # Neighbouring SMs that ask for the same lines are served together, so they share the larger operand.
            op.sideways = op.tile[-2] > op.tile[-1] and shared[0] > shared[1]
            op.band = _band_for(*(op.tile[:-3:-1] if op.sideways else op.tile[-2:]))
        elif len(op.tile) > 1 and shared[1]:
            op.band = _band_for(*op.tile[-2:])
    if kernel.options.dependent and not kernel.target.has(Feature.DEPENDENT_LAUNCH):
        kernel.remark(
            kernel.function, f"the kernel starts after its predecessor: {kernel.target} has no dependent launch"
        )


def _spread_over_cluster(kernel: Kernel, elements: int) -> int:
    """Decides how many blocks share a tile of so many elements."""
    blocks = min(_power_of_two(kernel.options.cluster or elements / _BLOCK_ELEMENTS), kernel.target.cluster_blocks)
    if blocks > 1:
        kernel.decide("cluster", blocks)
        kernel.remark(kernel.function, f"large tiles are spread over a cluster of {blocks} blocks")
    return blocks


def _band_for(rows: int, columns: int) -> int:
    """How many rows of tiles run together: the power of two that comes nearest to making them a square."""
    square = math.sqrt(_RESIDENT_TILES * columns / rows)
    return _power_of_two(square / math.sqrt(2))


def _refuse_huge_tiles(kernel: Kernel) -> None:
    most = kernel.cluster * kernel.warps * WARP_SIZE * MOST_THREAD_ELEMENTS
    for op in kernel.walk():
        for shape in (shape_of(value) for value in op.results if is_tile(value)):
            if math.prod(shape) > most:
                threads = f"{kernel.warps} warps" + f" in each of {kernel.cluster} blocks" * (kernel.cluster > 1)
                message = f"this tile has {math.prod(shape)} elements, and {threads} hold {most} at most"
                raise error_at(op, message, help="use a smaller tile in a loop, or more warps")


def _power_of_two(at_least: float) -> int:
    return power_of_two_above(math.ceil(max(at_least, 1)))


def _warps_for_tile(elements: int) -> int:
    warps = _power_of_two(elements / (WARP_SIZE * _THREAD_ELEMENTS))
    most = _MOST_WARPS if elements <= _BLOCK_ELEMENTS else 2 * _MOST_WARPS
    return min(max(warps, WARPGROUP_WARPS), most)


def _warps_for_dots(kernel: Kernel, mma: MmaFamily, dots: list[tw.Dot]) -> int:
    """A group of warps for each fragment of a short accumulator, and more groups where the registers would not do."""
    accumulated = Counter[object]()
    for dot in dots:
        # A dot that continues another shares its accumulator.
        if not isinstance(dot.acc.owner, tw.Dot):
            accumulated[block_of(dot)] += math.prod(shape_of(dot.tile))
    fewest_rows = min(shape_of(dot.tile)[0] for dot in dots)
    fragments = -(-fewest_rows // mma.group_rows)
    groups = fragments if fragments <= 3 else 2
    if wants_pingpong(kernel) or kernel.interleaves:
        groups = 1
    group_elements = mma.facts.warps * WARP_SIZE * _ACCUMULATOR_REGISTERS
    if groups == 1 and max(accumulated.values(), default=0) > group_elements and not kernel.interleaves:
        groups = 2
    # Two groups have nearly all of an SM's registers. More help only where one accumulator is too large for a thread.
    if groups == 2 and max(math.prod(shape_of(dot.tile)) for dot in dots) > groups * group_elements:
        groups = 4
    return groups * mma.facts.warps
