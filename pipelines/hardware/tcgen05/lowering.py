"""Lowers Blackwell's tensor memory: regions, loads and stores."""

from mlir import ir
from mlir.dialects import llvm, nvvm, scf

from tilewright.core.targets import WARP_SIZE, WARPGROUP_WARPS
from tilewright.dialect import ops as tw
from tilewright.dialect.types import element_of, int_type, layout_of, memory_of
from tilewright.pipelines.analysis.flow import is_loop
from tilewright.pipelines.hardware.tcgen05.transfers import Transfer, transfers
from tilewright.pipelines.ir.integer import Condition, Index, Int, all_of, equal, index, less, truth, value_of, within
from tilewright.pipelines.ir.rewrite import ancestors, emit, only_if, users
from tilewright.pipelines.lowering.arithmetic import storage_constant
from tilewright.pipelines.lowering.context import (
    BOTH_BLOCKS,
    TMEM,
    Lowering,
    digit_coordinates,
    lowered_type,
    lowers,
    pointer_type,
    storage_type,
)
from tilewright.pipelines.lowering.registers import elements, from_words, joined, to_words

# An address is its lane in the high half and its column in the low.
_LANE = 1 << 16


def fence(after_sync: bool) -> None:
    kinds = nvvm.Tcgen05FenceKind
    nvvm.Tcgen05FenceOp(kinds.AFTER_THREAD_SYNC if after_sync else kinds.BEFORE_THREAD_SYNC)


def commit(lowering: Lowering, barrier: ir.Value, in_both_blocks: bool) -> None:
    mask = value_of(BOTH_BLOCKS, 16) if in_both_blocks else None
    nvvm.Tcgen05CommitOp(barrier, multicastMask=mask, group=lowering.cta_group)


def tmem_pointer(address: Index) -> ir.Value:
    return emit("llvm.inttoptr", [value_of(address)], pointer_type(TMEM))


def _base(lowering: Lowering, region: ir.Value) -> Int:
    """Volatile, or LLVM would read several regions' words as one vector, which may reach past them."""
    return Int(llvm.LoadOp(int_type(), lowering.shared(region.owner.offset), volatile_=True).result)


@lowers(tw.NewRegion)
def _new_region(lowering: Lowering, op: tw.NewRegion) -> None:
    """Only a declaration."""


def _may_follow_a_free(op: tw.RegionAlloc) -> bool:
    allocs = [user for user in users(op.region) if isinstance(user, tw.RegionAlloc)]
    return len(allocs) > 1 or any(map(is_loop, ancestors(op)))


@lowers(tw.RegionAlloc, tw.Relinquish, tw.RegionFree)
def _manage_region(lowering: Lowering, op: tw.RegionAlloc | tw.Relinquish | tw.RegionFree) -> None:
    with only_if(equal(lowering.warp, 0)):
        if isinstance(op, tw.Relinquish):
            nvvm.Tcgen05RelinquishAllocPermitOp(group=lowering.cta_group)
        elif isinstance(op, tw.RegionAlloc):
            if _may_follow_a_free(op):
                # Every lane must have read the old address before the new one replaces it.
                nvvm.SyncWarpOp(value_of(-1))
            nvvm.Tcgen05AllocOp(
                lowering.shared(op.region.owner.offset), value_of(op.region.owner.columns), group=lowering.cta_group
            )
        else:
            nvvm.Tcgen05DeallocOp(
                tmem_pointer(_base(lowering, op.region)), value_of(op.region.owner.columns), group=lowering.cta_group
            )


@lowers(tw.Carve)
def _carve(lowering: Lowering, op: tw.Carve) -> ir.Value:
    return value_of(_base(lowering, op.region) + (op.lane * _LANE + op.column))


@lowers(tw.TmemWait)
def _wait(lowering: Lowering, op: tw.TmemWait) -> None:
    nvvm.Tcgen05WaitOp(nvvm.Tcgen05WaitKind.STORE if op.stores else nvvm.Tcgen05WaitKind.LOAD)


def _moves(lowering: Lowering, op: tw.Access) -> tuple[list[tuple[Transfer, ir.Value]], Condition]:
    """Each instruction of an access with its address, and whether the access is inside the buffer."""
    cells, layout, target = memory_of(op.memory).cells, layout_of(op.tile), lowering.target
    offsets = [index(offset) for offset in op.offsets]
    # An instruction needs all its registers at once, so it takes no more than half of a thread's share.
    share = min(target.thread_registers, target.sm_registers // (lowering.whole.warps * WARP_SIZE))
    _, warp_column = cells.cell(digit_coordinates(lowering.warp, layout.warps, len(offsets)))
    _, column = cells.cell([Int(value_of(offset)) if isinstance(offset, Int) else offset for offset in offsets])
    own_quarter = lowering.warp % WARPGROUP_WARPS * (WARP_SIZE * _LANE)
    first = lowering.address(op.memory) + own_quarter + warp_column + column
    moves = [
        (move, tmem_pointer(first + (move.lane * _LANE + move.column)))
        for move in transfers(cells, layout, share // 2) or ()
    ]
    return moves, all_of(*(within(offset, size) for offset, size in zip(offsets, cells.shape, strict=True)))


def _options(transfer: Transfer) -> tuple[ir.Attribute, ir.Value | None]:
    shape = ir.Attribute.parse(f"#nvvm.tcgen05_ldst_shape<shape_{transfer.shape}>")
    return shape, None if transfer.split is None else value_of(transfer.split, 64)


def load_tmem(lowering: Lowering, op: tw.Load) -> ir.Value:
    moves, inside = _moves(lowering, op)

    def load() -> ir.Value:
        words = []
        for transfer, pointer in moves:
            shape, split = _options(transfer)
            kind = ir.VectorType.get([len(transfer.words)], int_type()) if len(transfer.words) > 1 else int_type()
            words += elements(nvvm.Tcgen05LdOp(kind, shape, pointer, offset=split).result)
        return joined(from_words(words, storage_type(element_of(op.tile))))

    if inside is True:
        return load()
    branch = scf.IfOp(truth(inside), [lowered_type(op.tile.type)], has_else=True)
    with ir.InsertionPoint(branch.then_block):
        scf.YieldOp([load()])
    with ir.InsertionPoint(branch.else_block):
        scf.YieldOp([storage_constant(op.fill, op.tile.type)])
    return branch.results[0]


def store_tmem(lowering: Lowering, op: tw.Store) -> None:
    (moves, inside), words = _moves(lowering, op), to_words(elements(lowering.get(op.tile)))
    # Of warps that hold copies, those of the first warpgroup write: each to its own lanes.
    has_copies = any(digit.axis is None for digit in layout_of(op.tile).warps)
    with only_if(all_of(inside, not has_copies or less(lowering.warp, WARPGROUP_WARPS))):
        for transfer, pointer in moves:
            (shape, split), moved = _options(transfer), [words[word] for word in transfer.words]
            nvvm.Tcgen05StOp(shape, pointer, joined(moved) if len(moved) > 1 else moved[0], offset=split)
