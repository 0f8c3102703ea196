import itertools
import math
import operator

from mlir import ir
from mlir.dialects import scf

from tilewright.core.targets import Feature
from tilewright.dialect import ops as tw
from tilewright.dialect.declare import Stage, present
from tilewright.dialect.layouts.shared import SharedLayout
from tilewright.dialect.types import bytes_of, element_of, int_type, memory_of, shape_of, shared_type
from tilewright.pipelines.analysis.buffers import declarations
from tilewright.pipelines.analysis.flow import dependencies
from tilewright.pipelines.analysis.phases import needs_one_block
from tilewright.pipelines.analysis.views import GlobalAccesses
from tilewright.pipelines.hardware.staging import ring_filled_by
from tilewright.pipelines.hardware.units import copy_method_of, tmem_mma_of
from tilewright.pipelines.ir.integer import Index, Int, all_of, index, less, truth, value_of
from tilewright.pipelines.ir.kernel import Kernel
from tilewright.pipelines.ir.rewrite import after, before, users
from tilewright.pipelines.ir.tile_pairs import double_tiles, write_only_if
from tilewright.pipelines.passes.registry import kernel_pass

# The position of a matrix's second offset among the operands of a `tw.tma_load`.
_COLUMN_OFFSET = 3


@kernel_pass(on=Stage.TILE)
def pair_blocks(kernel: Kernel) -> None:
    """Under `cluster=2`, gives two neighbouring tiles to a pair of blocks, which fetch what they share only once.

    On Hopper a shared tile is multicast. On Blackwell each block keeps half of it, and one MMA serves both. Where
    the number of tiles is odd, the last pair's second block runs a tile outside the shape, and writes nothing.

    Except on Blackwell, a `cluster` of 4 or 8 takes a rectangle of tiles, whose rows and columns each share a load.
    """
    if (kernel.options.cluster or 1) == 1 or kernel.cluster > 1:
        return
    if meetings := kernel.walk(tw.HandIn):
        # Earlier passes would take a cluster to mean that tiles are spread over it.
        kernel.decide("cluster", meetings[0].blocks)
        return
    if not kernel.target.has(Feature.MULTICAST):
        kernel.remark(kernel.function, f"blocks are not clustered: {kernel.target} has no clusters")
        return
    if needs_one_block(kernel):
        kernel.remark(kernel.function, "blocks are not clustered: each takes part in atomics or waits by itself")
        return
    tilings = kernel.walk(tw.TileOffsets)
    axes = range(len(tilings[0].tile))[-2:] if len(tilings) == 1 else ()
    shared = {axis: _shared_loads(kernel, tilings[0].offsets[axis]) for axis in axes}
    joint = [axis for axis in axes if _can_join_mmas(kernel, shared[axis])]
    saved_bytes = {axis: sum(bytes_of(load.buffer) for load in shared[axis]) for axis in joint or axes}
    axis = max(saved_bytes, key=saved_bytes.__getitem__, default=None)
    if axis is None or not shared[axis]:
        kernel.remark(
            kernel.function, "blocks are not clustered: neighbouring tiles have no TMA loads to share in step"
        )
        return
    if joint:
        _join_mmas(kernel)
    counts = {axis: 2} if joint else _multicast(kernel, shared, axis)
    kernel.decide("cluster", blocks := math.prod(counts.values()))
    teams = "in pairs" if blocks == 2 else f"in clusters of {' by '.join(map(str, counts.values()))}"
    along, means = " and ".join(map(str, counts)), "two-block MMAs" if joint else "multicast loads"
    kernel.remark(tilings[0], f"blocks work {teams} along axis {along}, with {means}")
    _group_tiles(kernel, tilings[0], counts)


def _multicast(kernel: Kernel, shared: dict[int, list[tw.TmaLoad]], first: int) -> dict[int, int]:
    """Doubles the blocks along the axis that saves most, while the option allows. Gives their number along each."""
    loads = {first: shared[first]}
    loads |= {
        axis: [load for load in own if load not in shared[first]] for axis, own in shared.items() if axis != first
    }
    counts = dict.fromkeys(loads, 1) | {first: 2}

    def saving(axis: int) -> float:
        can_double = all(
            copy_method_of(kernel.target, load).can_multicast(load, 2 * counts[axis]) for load in loads[axis]
        )
        return can_double * sum(bytes_of(load.buffer) for load in loads[axis]) / counts[axis]

    # An MMA that frees its operands by itself tells only a pair.
    most = 2 if kernel.walk(tw.Mma) else present(kernel.options.cluster)
    while 2 * math.prod(counts.values()) <= most and saving(axis := max(reversed(counts), key=saving)):
        counts[axis] *= 2
    counts = {axis: count for axis, count in counts.items() if count > 1}
    for axis, stride in _strides(counts).items():
        for load in loads[axis]:
            load.multicast, load.rank_bits = True, (counts[axis] - 1) * stride
            ring_filled_by(load).paired = True
    return counts


def _strides(counts: dict[int, int]) -> dict[int, int]:
    """What a step along each axis adds to a block's rank."""
    return dict(zip(counts, itertools.accumulate(counts.values(), operator.mul, initial=1), strict=False))


def _shared_loads(kernel: Kernel, offset: ir.Value) -> list[tw.TmaLoad]:
    """The loads that do not depend on an offset, provided that both blocks take the same slots of every ring."""
    if kernel.walk((tw.Print, tw.Assert, tw.AsyncGather, scf.WhileOp)):
        return []
    if offset in dependencies(kernel.walk(tw.Take))[1]:
        return []
    # The tile outside the shape still reads, and could race with the writes of a real one.
    if GlobalAccesses(kernel).reads_what_it_writes:
        return []
    alike = [load for load in kernel.walk(tw.TmaLoad) if offset not in dependencies([load])[1]]
    return [load for load in alike if copy_method_of(kernel.target, load).can_multicast(load)]


def _can_join_mmas(kernel: Kernel, shared: list[tw.TmaLoad]) -> bool:
    """Whether each MMA runs in a warp of its own, and both blocks share its right operand, which they could halve."""
    mmas = kernel.walk(tw.Mma)
    halved = {declarations(load.buffer)[0] for load in shared if load.box == shape_of(load.buffer)}

    def can_join(mma: tw.Mma) -> bool:
        is_detached = isinstance(mma.acc.owner, tw.StageOf)
        is_also_left = any(declarations(mma.b) == declarations(other.a) for other in mmas)
        can_halve = declarations(mma.b)[0] in halved and not is_also_left and isinstance(mma.b.owner, tw.StageOf)
        return is_detached and can_halve and tmem_mma_of(kernel.target, mma).can_join(mma)

    return bool(mmas) and all(map(can_join, mmas))


def _rank() -> Index:
    return Int(tw.BlockRank(int_type()).rank)


def _join_mmas(kernel: Kernel) -> None:
    mmas = kernel.walk(tw.Mma)
    for mma in mmas:
        mma.paired = True
    sources = [copy.source for copy in kernel.walk(tw.CopyScales)]
    for operand in (*sources, *(operand for mma in mmas for operand in (mma.a, mma.b, mma.acc))):
        present(declarations(operand)[0].ring).owner.paired = True
    for alloc in dict.fromkeys(declarations(mma.b)[0] for mma in mmas):
        memory = memory_of(alloc.buffer)
        shape = (memory.shape[0], memory.shape[1] // 2)
        layout = SharedLayout.swizzled(shape, memory.bits, memory.layout.dense)
        half = shared_type(shape, element_of(alloc.buffer), layout)
        alloc.buffer.set_type(half)
        for stage in users(alloc.buffer):
            stage.view.set_type(half)
            for load in (user for user in users(stage.view) if isinstance(user, tw.TmaLoad)):
                with before(load):
                    column = load.offsets[1]
                    load.operands[_COLUMN_OFFSET] = value_of(index(column) + _rank() * shape[1], column.type.width)


def _group_tiles(kernel: Kernel, tiling: tw.TileOffsets, counts: dict[int, int]) -> None:
    """Deals out tiles of so many times the size along some axes, of which each block takes its own part."""
    existing = []
    for axis, stride in _strides(counts).items():
        size, offset = tiling.tile[axis], tiling.offsets[axis]
        for _ in range(counts[axis].bit_length() - 1):
            double_tiles(kernel, axis)
        with after(tiling):
            place = _rank() if len(counts) == 1 else _rank() // stride % counts[axis]
            own = value_of(Int(offset) + place * size, offset.type.width)
            offset.replace_all_uses_except(own, own.owner.operation)
            existing.append(truth(less(Int(own), index(tiling.extents[axis]))))
    with after(existing[0].owner):
        exists = truth(all_of(*existing))
    write_only_if(exists, kernel.walk())
