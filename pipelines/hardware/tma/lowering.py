"""Lowers TMA copies, and derives the tensor map that each one needs."""

import itertools
import math

from mlir import ir
from mlir.dialects import llvm, nvvm, scf

from tilewright.core.launch import BOUND_UNIT, MapRecipe
from tilewright.core.targets import WARP_SIZE
from tilewright.core.widths import bytes_for, elements_in
from tilewright.dialect import ops as tw
from tilewright.dialect.declare import present
from tilewright.dialect.layouts.shared import CHUNK_BYTES
from tilewright.dialect.types import element_of, int_type, memory_of
from tilewright.pipelines.analysis.views import view_of
from tilewright.pipelines.hardware.staging import ring_filled_by
from tilewright.pipelines.hardware.tma import boxes
from tilewright.pipelines.ir.integer import (
    Index,
    Int,
    all_of,
    choose,
    equal,
    index,
    less,
    maximum,
    minimum,
    truth,
    value_of,
    width,
    within,
)
from tilewright.pipelines.ir.rewrite import emit, only_if
from tilewright.pipelines.lowering.context import (
    CLUSTER,
    SHARED,
    Lowering,
    advance,
    lowers,
    pointer_type,
    rolled_loop,
    special_register,
    storage_type,
)
from tilewright.pipelines.lowering.global_memory import add_element
from tilewright.pipelines.lowering.predicated import store_words
from tilewright.pipelines.lowering.registers import pinned, to_words
from tilewright.pipelines.lowering.rings import RingState, ring_state
from tilewright.pipelines.lowering.shared_access import in_block
from tilewright.pipelines.lowering.views import window_of

# Coordinates are 32-bit. A wider offset is clamped to this, which leaves room to add the corner of a box.
_FARTHEST = 2**31 - 2**16


class _Copy:
    """A copy as a tensor map and a list of boxes."""

    def __init__(
        self, lowering: Lowering, op: tw.TmaCopy | tw.TmaPrefetch, shape: tuple[int, ...], parts: int = 1
    ) -> None:
        self._lowering, self._op = lowering, op
        self.layout, self._window = memory_of(op.buffer).layout, window_of(lowering, op.memory)
        view, box = view_of(lowering.kernel, op.memory), boxes.box_for(lowering.target, shape, self.layout, parts)
        assert box, "verify-async admits only copies that TMA can make"
        self.box, self._order = box, [*self.layout.row_axes, self.layout.dense]
        self._merged = boxes.merged_axes(lowering.target, view)
        self._indexed = [axis for axis in range(view.argument.rank) if axis not in (*view.axes, *self._merged)]
        self._bounded = next(iter(view.bounded), None)
        steps = [present(view.stepped[own].step) if own in view.stepped else 1 for own in view.axes]
        recipe = MapRecipe(
            axes=(*self._indexed, *(view.axes[axis] for axis in self._order)),
            box=(*[1] * len(self._indexed), *(box[axis] for axis in self._order)),
            swizzle=self.layout.swizzle,
            stores=isinstance(op, tw.TmaStore),
            merged=self._merged,
            bounded=None if self._bounded is None else len(self._indexed) + self._order.index(self._bounded),
            steps=(*[1] * len(self._indexed), *(steps[axis] for axis in self._order)) if max(steps) > 1 else None,
        )
        self.map = lowering.parameter("map", view.position, recipe=recipe)

    def coordinates(self, corner: list[Index]) -> list[ir.Value]:
        """Innermost first. A view that does not exist is sent past the end of its first index."""
        window, offsets = self._window, [index(offset) for offset in self._op.offsets]
        at = [choose(window.exists, window.start(axis), window.whole_size(axis)) for axis in self._indexed]
        if self._merged:
            first, *others = (window.start(axis) * window.stride(axis) for axis in (*self._indexed, *self._merged))
            at = [choose(window.exists, sum(others, first) // elements_in(CHUNK_BYTES, self.layout.bits), _FARTHEST)]
        for axis in self._order:
            offset = offsets[axis]
            if width(offset) > 32:
                offset = maximum(minimum(offset, _FARTHEST), -_FARTHEST)
            at.append(offset + corner[axis])
            if (own := window.axes[axis]) in window.steps:
                # The clamp keeps the product within 32 bits.
                at[-1] = window.place(own, maximum(minimum(at[-1], window.size(own)), -self.box[axis]))
            if axis == self._bounded:
                size = window.size(own)
                padded = (window.whole_size(own) + (BOUND_UNIT - 1)) // BOUND_UNIT * BOUND_UNIT
                at[-1] = padded - size + minimum(at[-1], size)
                at[:0] = BOUND_UNIT, window.start(own) + size
        return [value_of(number) for number in reversed(at)]

    def offset(self, corner: list[Index]) -> Index:
        """In the arena."""
        if isinstance(self._op, tw.TmaLoad):
            corner = [at + part.start for at, part in zip(corner, self._op.filled, strict=True)]
        offset = self.layout.unswizzled_offset(self.layout.row_of(corner), corner[self.layout.dense])
        return self._lowering.address(self._op.buffer) + offset


@lowers(tw.TmaLoad)
def _load(lowering: Lowering, op: tw.TmaLoad) -> None:
    ring = ring_state(lowering, ring_filled_by(op).ring)
    # Blocks that share one barrier must fetch the same number of bytes.
    layout = memory_of(op.buffer).layout
    # A ring learns from each block's multicast that it has acquired the slot, so each sends at least one strip.
    senders = len(op.receivers) if op.multicast else 0
    strip = None if ring.is_joint else boxes.edge_strip(lowering.target, op.box, layout, op.unpadded, senders)
    if strip is None:
        _load_whole(lowering, op, ring)
        return
    axis = present(op.unpadded)
    window, extent = window_of(lowering, op.memory), op.box[axis]
    inside = window.size(window.axes[axis]) - maximum(index(op.offsets[axis]), 0)
    all_but_last = (extent - 1) // strip[axis] * strip[axis]
    is_edge = all_of(less(-1, index(op.offsets[axis])), less(inside, all_but_last + 1))
    branch = scf.IfOp(truth(is_edge), has_else=True)
    with ir.InsertionPoint(branch.then_block):
        _load_strips(lowering, op, ring, strip, Int(value_of(maximum(inside, senders * strip[axis]))))
        scf.YieldOp([])
    with ir.InsertionPoint(branch.else_block):
        _load_whole(lowering, op, ring)
        scf.YieldOp([])


def _own_share(lowering: Lowering, op: tw.TmaLoad) -> Index:
    return (lowering.rank & op.rank_bits) // op.receivers.step if op.multicast else 0


def _receiving_blocks(lowering: Lowering, op: tw.TmaLoad) -> ir.Value:
    """A bit for each rank."""
    first = lowering.rank & (lowering.cluster - 1 - op.rank_bits)
    masks = value_of(sum(1 << rank for rank in op.receivers), 16), value_of(first, 16)
    return masks[0] if len(op.receivers) == lowering.cluster else emit("arith.shli", masks, int_type(16))


def _load_whole(lowering: Lowering, op: tw.TmaLoad, ring: RingState) -> None:
    copy, share = _Copy(lowering, op, op.box, parts=len(op.receivers)), list(op.box)
    first: list[Index] = [0] * len(share)
    if op.multicast and (cut := boxes.cut_axis(op.box, copy.layout)) is not None:
        share[cut] //= len(op.receivers)
        first[cut] = _own_share(lowering, op) * share[cut]
    _issue_load(lowering, op, ring, copy, first, tuple(share))
    ring.expect(bytes_for(math.prod(op.box), copy.layout.bits))


def _load_strips(lowering: Lowering, op: tw.TmaLoad, ring: RingState, strip: tuple[int, ...], inside: Int) -> None:
    """Fetches only the strips that reach into the tensor. TMA pads a row several times slower than it reads one."""
    copy, step = _Copy(lowering, op, strip), strip[present(op.unpadded)]
    start, stride = _own_share(lowering, op) * step, len(op.receivers) * step
    with rolled_loop(start, inside, stride) as at:
        _issue_load(lowering, op, ring, copy, [at if axis == op.unpadded else 0 for axis in range(len(strip))], strip)
    ring.expect((inside + (step - 1)) // step * bytes_for(math.prod(strip), copy.layout.bits))


def _recast(pointer: ir.Value, space: int) -> ir.Value:
    """A block's own addresses hold in its cluster. A cast goes through a generic one, and reads a slow register."""
    return emit("llvm.inttoptr", [emit("llvm.ptrtoint", [pointer], int_type())], pointer_type(space))


def _issue_load(
    lowering: Lowering, op: tw.TmaLoad, ring: RingState, copy: _Copy, first: list[Index], shape: tuple[int, ...]
) -> None:
    barrier = ring.barrier(ring.consumer, lowering.address(op.buffer.owner.slot))
    if ring.is_joint:
        # The first block's barrier counts the bytes of both. The nvvm op wants it as a plain shared pointer.
        barrier = _recast(in_block(barrier, 0), SHARED)
    with only_if(lowering.is_issuer):
        for step in boxes.corners(shape, copy.box):
            corner = [a + b for a, b in zip(first, step, strict=True)]
            nvvm.CpAsyncBulkTensorGlobalToSharedClusterOp(
                _recast(lowering.shared(copy.offset(corner)), CLUSTER),
                copy.map,
                copy.coordinates(corner),
                barrier,
                [],
                multicastMask=_receiving_blocks(lowering, op) if op.multicast else None,
                l2CacheHint=window_of(lowering, op.memory).cache_policy,
                group=lowering.cta_group if ring.is_joint else None,
            )


@lowers(tw.TmaPrefetch)
def _prefetch(lowering: Lowering, op: tw.TmaPrefetch) -> None:
    copy = _Copy(lowering, op, op.box)
    with only_if(lowering.is_issuer):
        for corner in boxes.corners(op.box, copy.box):
            nvvm.CpAsyncBulkTensorPrefetchOp(copy.map, copy.coordinates(list(corner)), [])


@lowers(tw.TmaStore)
def _store(lowering: Lowering, op: tw.TmaStore) -> None:
    part, firsts = op.box, [list[Index]([0] * len(op.box))]
    if op.band:
        part, (row, column), round_rows = (op.band, op.box[1] // op.across), *_own_patch(lowering, op)
        firsts = [[row + start, column] for start in range(0, op.box[0], round_rows)]
    copy = _Copy(lowering, op, part)
    arena = lowering.shared(0) if op.band else lowering.shared_for_one_lane(0)
    with only_if(all_of(bool(op.band) or equal(lowering.warp, 0), lowering.is_elected)):
        for first, step in itertools.product(firsts, boxes.corners(part, copy.box)):
            corner = [a + b for a, b in zip(first, step, strict=True)]
            source, coordinates = advance(arena, copy.offset(corner)), copy.coordinates(corner)
            if op.add:
                nvvm.CpAsyncBulkTensorReduceOp(copy.map, source, nvvm.TMAReduxKind.ADD, coordinates)
            else:
                nvvm.CpAsyncBulkTensorSharedCTAToGlobalOp(copy.map, source, coordinates)
    window, layout = window_of(lowering, op.memory), copy.layout
    size = window.size(window.axes[layout.dense])
    with only_if(less(0, size % elements_in(CHUNK_BYTES, layout.bits))):
        # LLVM would otherwise compute these rare conditions before the tile loop, and they would hold registers.
        _store_row_ends(lowering, op, Int(pinned([value_of(size, width(size))])[0]))


def _own_patch(lowering: Lowering, op: tw.TmaStore) -> tuple[tuple[Index, Index], int]:
    """Where this warp's first band begins, and the rows from there to its next."""
    band, down = present(op.band), lowering.role.warps // op.across
    if op.across == 1:
        return (lowering.warp * band, 0), down * band
    return (lowering.warp % down * band, lowering.warp // down * (op.box[1] // op.across)), down * band


def _store_row_ends(lowering: Lowering, op: tw.TmaStore, size: Index) -> None:
    """Writes what is left of each row after its last whole 16 bytes, where the tensor map stops."""
    layout, window, element = memory_of(op.buffer).layout, window_of(lowering, op.memory), element_of(op.buffer)
    offsets, dense, unit = [index(offset) for offset in op.offsets], layout.dense, elements_in(CHUNK_BYTES, layout.bits)
    first_column = size - size % unit - offsets[dense]
    (own_row, own_column), round_rows = _own_patch(lowering, op) if op.band else ((0, 0), 0)
    is_own = within(first_column - own_column, op.box[dense] // op.across)
    with only_if(all_of(is_own, window.exists)):
        count = math.prod(op.box) // op.box[dense] * unit * op.across
        thread, threads = (lowering.lane, WARP_SIZE) if op.band else (lowering.thread, lowering.threads)
        with rolled_loop(thread, count * threads // lowering.threads, threads) as counter:
            number = Int(pinned([counter.value])[0])
            rest, at = number // unit, [Int(value_of(first_column)) + number % unit] * len(offsets)
            for axis in reversed(layout.row_axes):
                rest, at[axis] = rest // op.box[axis], rest % op.box[axis]
            if op.band:
                at[0] = at[0] // op.band * round_rows + own_row + at[0] % op.band
            source = lowering.shared(lowering.address(op.buffer) + layout.offset(layout.row_of(at), at[dense]))
            value = llvm.LoadOp(storage_type(element), source).result
            positions = [offset + step for offset, step in zip(offsets, at, strict=True)]
            along_axes = zip(window.axes, positions, strict=True)
            inside = truth(all_of(*(within(position, window.size(axis)) for axis, position in along_axes)))
            target = window.pointer(positions, element)
            if op.add:
                add_element(lowering, target, 0, value, inside)
            else:
                store_words(target, 0, to_words([value]), inside)


@lowers(tw.StoreCommit)
def _store_commit(lowering: Lowering, op: tw.StoreCommit) -> None:
    """Every thread commits and waits, which needs no branch. Those that have issued nothing have empty groups."""
    nvvm.CpAsyncBulkCommitGroupOp()


@lowers(tw.StoreWait)
def _store_wait(lowering: Lowering, op: tw.StoreWait) -> None:
    nvvm.CpAsyncBulkWaitGroupOp(op.pending, read=None if op.written else True)


def prefetch_maps(lowering: Lowering) -> None:
    """A map's first use would otherwise wait for it to come from DRAM."""
    maps = [value for parameter, value in lowering.parameters.items() if parameter.kind == "map"]
    if maps:
        with only_if(equal(special_register("tid.x"), 0)):
            for value in maps:
                nvvm.PrefetchOp(value, tensormap=True)
