"""Lowers the ops that bring a tile's parts together: `tw.join_parts` in global memory, and `tw.hand_in` in shared.

A part travels as each thread's registers are, 16 bytes at a time.
"""

import itertools

from mlir import ir
from mlir.dialects import arith, llvm, nvvm, scf

from tilewright.core.launch import TILE_COUNTER_BYTES, TILE_COUNTERS_AT, WORKSPACE_BYTES
from tilewright.core.targets import Feature
from tilewright.dialect import ops as tw
from tilewright.dialect.declare import present
from tilewright.dialect.layouts.shared import CHUNK_BYTES
from tilewright.dialect.types import element_of, int_type, layout_of
from tilewright.pipelines.analysis.footprint import part_bytes, part_vectors
from tilewright.pipelines.ir.integer import Index, Int, all_of, choose, equal, index, less, truth, value_of, widened
from tilewright.pipelines.ir.rewrite import after, constant, keep_rolled, only_if
from tilewright.pipelines.lowering.barriers import barrier_number, sync_role, sync_warp, wait_for_phase
from tilewright.pipelines.lowering.context import Lowering, Variable, advance, lowered_type, lowers
from tilewright.pipelines.lowering.mailboxes import address_in, send
from tilewright.pipelines.lowering.predicated import load_words, store_words
from tilewright.pipelines.lowering.registers import WORD_BYTES, assembly, bitcast, elements, joined
from tilewright.pipelines.lowering.shared_access import in_block

_VECTOR = 4
# Several parts are read at once, into about this many registers.
_REGISTERS_IN_FLIGHT = 128
_MOST_AT_ONCE = 8


@lowers(tw.JoinParts)
def _join_parts(lowering: Lowering, op: tw.JoinParts) -> list[ir.Value]:
    own = [lowering.get(part) for part in op.parts]
    kinds = [int_type(1), *(lowered_type(part.type) for part in op.parts)]
    branch = scf.IfOp(truth(less(1, index(op.count))), kinds, has_else=True)
    with ir.InsertionPoint(branch.then_block):
        _save(lowering, op, own)
        is_last = _arrive(lowering, op)
        scf.YieldOp([is_last, *_added(lowering, op, own, is_last)])
    with ir.InsertionPoint(branch.else_block):
        scf.YieldOp([truth(True), *own])
    return list(branch.results)


def _slot(lowering: Lowering, op: tw.JoinParts, part: Index) -> ir.Value:
    """This thread's first 16 bytes of a part."""
    vector = widened(index(op.first) + part, 64) * (part_vectors(op) * lowering.threads) + lowering.thread
    return advance(lowering.workspace, vector * (_VECTOR * WORD_BYTES) + WORKSPACE_BYTES)


def _vectors(lowering: Lowering, tiles: list[ir.Value]) -> dict[int, list[ir.Value]]:
    """A thread's registers in fours, by their offset from its first."""
    words = [bitcast(each, int_type()) for tile in tiles for each in elements(tile)]
    words += words[:1] * (-len(words) % _VECTOR)
    return {at * lowering.threads * WORD_BYTES: words[at : at + _VECTOR] for at in range(0, len(words), _VECTOR)}


def _save(lowering: Lowering, op: tw.JoinParts, own: list[ir.Value]) -> None:
    slot = _slot(lowering, op, index(op.own))
    for offset, words in _vectors(lowering, own).items():
        store_words(slot, offset, words, True)


def _arrive(lowering: Lowering, op: tw.JoinParts) -> ir.Value:
    """The counter returns to zero with the last arrival. The second barrier tells every thread what the first saw."""
    barrier = [value_of(barrier_number(lowering)), value_of(lowering.threads)]
    counter = advance(lowering.workspace, index(op.counter) * TILE_COUNTER_BYTES + TILE_COUNTERS_AT)
    others = index(op.count) - 1
    sync_role(lowering)
    text = "@$2 atom.acq_rel.gpu.global.inc.u32 $0, [$1], $3;"
    (earlier,) = assembly(text, [int_type()], [counter, truth(lowering.is_issuer), value_of(others)], [value_of(0)])
    is_last = truth(equal(Int(earlier), others))
    return assembly("bar.red.or.pred $0, $1, $2, $3;", [int_type(1)], [*barrier, is_last])[0]


def _added(lowering: Lowering, op: tw.JoinParts, own: list[ir.Value], is_last: ir.Value) -> list[ir.Value]:
    """The first two parts may be added either way round, so whoever has one of them need not read it back."""
    keeps_own = less(index(op.own), 2)
    # Only minus zero changes no float that it is added to.
    nothing = [constant(-0.0, tile.type) for tile in own]
    start = [arith.select(truth(keeps_own), tile, zero) for tile, zero in zip(own, nothing, strict=True)]
    count = choose(is_last, index(op.count) - choose(keeps_own, 1, 0), 0)
    at_once = max(min(_REGISTERS_IN_FLIGHT // (_VECTOR * part_vectors(op)), _MOST_AT_ONCE), 1)
    loop = scf.ForOp(value_of(0), value_of(count), value_of(at_once), start)
    keep_rolled(loop)
    with ir.InsertionPoint(loop.body):
        sums = list(loop.inner_iter_args)
        for number in (Int(loop.induction_variable) + ahead for ahead in range(at_once)):
            skips_own = all_of(keeps_own, less(index(op.own), number + 1))
            slot, exists = _slot(lowering, op, number + choose(skips_own, 1, 0)), at_once == 1 or less(number, count)
            blanks = _vectors(lowering, nothing).items()
            sums = _plus(sums, [load_words(slot, at, CHUNK_BYTES, exists, False, blank) for at, blank in blanks])
        scf.YieldOp(sums)
    return list(loop.results)


def _plus(totals: list[ir.Value], vectors: list[list[ir.Value]]) -> list[ir.Value]:
    words = itertools.chain.from_iterable(vectors)

    def added(total: ir.Value) -> ir.Value:
        part = joined([bitcast(next(words), element_of(total)) for _ in range(total.type.shape[0])])
        return (arith.addf if isinstance(element_of(total), ir.FloatType) else arith.addi)(total, part)

    return [added(total) for total in totals]


@lowers(tw.HandIn)
def _hand_in(lowering: Lowering, op: tw.HandIn) -> list[ir.Value]:
    """The first block's mbarrier counts the bytes that arrive. The others' count its warps that have read them."""
    lowering.require(Feature.CLUSTERS, op)
    own, barrier = [lowering.get(part) for part in op.parts], lowering.shared_for_one_lane(present(op.offset))
    earlier = _count_round(lowering, op)
    branch = scf.IfOp(truth(equal(lowering.rank, 0)), has_else=True)
    with ir.InsertionPoint(branch.then_block):
        sync_warp(lowering)
        with only_if(all_of(less(0, earlier), less(lowering.lane, op.blocks - 1))):
            nvvm.MBarrierArriveOp(None, in_block(barrier, lowering.lane + 1))
        with only_if(lowering.is_issuer):
            nvvm.MBarrierArriveExpectTxOp(None, barrier, value_of((op.blocks - 1) * part_bytes(op)))
        wait_for_phase(lowering, barrier, value_of(earlier & 1))
        scf.YieldOp([])
    with ir.InsertionPoint(branch.else_block):
        # A fresh barrier counts as having completed phase 1.
        wait_for_phase(lowering, barrier, value_of(earlier & 1 ^ 1))
        box, full = (address_in(lowering, 0, at) for at in (_box(lowering, op, lowering.rank), present(op.offset)))
        for offset, words in _vectors(lowering, own).items():
            send(words, box, full, offset)
        scf.YieldOp([])
    return own


def _box(lowering: Lowering, op: tw.HandIn, rank: Index) -> Index:
    """This thread's first 16 bytes of a block's part."""
    return lowering.thread * CHUNK_BYTES + ((rank - 1) * part_bytes(op) + present(op.offset) + CHUNK_BYTES)


def _count_round(lowering: Lowering, op: tw.HandIn) -> Int:
    """How often the op has run, as 0, 1, 2, 1, 2 and so on. Before the first time, the mbarriers must all exist."""
    kernel, rounds = lowering.kernel, Variable(lowering)
    waits_late = len(kernel.walk(tw.HandIn)) == 1 and not any(each.cluster for each in kernel.walk(tw.Barrier))
    with after(lowering.shared(0).owner, op):
        with only_if(equal(lowering.block_thread, 0)):
            arrivals = choose(equal(lowering.rank, 0), 1, lowering.role.warps)
            nvvm.MBarrierInitOp(lowering.shared(present(op.offset)), value_of(arrivals))
            nvvm.FenceMbarrierInitOp()
        nvvm.ClusterArriveRelaxedOp(aligned=True)
        if not waits_late:
            nvvm.ClusterWaitOp(aligned=True)
    earlier = rounds.get()
    if waits_late:
        with only_if(equal(earlier, 0)):
            nvvm.ClusterWaitOp(aligned=True)
    rounds.set(choose(equal(earlier, 1), 2, 1))
    return earlier


@lowers(tw.HandedIn)
def _handed_in(lowering: Lowering, op: tw.HandedIn) -> ir.Value:
    source, position = op.own.owner, ir.OpResult(op.own).result_number
    counts = [layout_of(tile).register_count for tile in source.tiles]
    first, end = sum(counts[:position]), sum(counts[: position + 1])
    box, kind = _box(lowering, source, op.rank), ir.VectorType.get([_VECTOR], int_type())
    places = (box + at * lowering.threads * WORD_BYTES for at in range(first - first % _VECTOR, end, _VECTOR))
    vectors = [llvm.LoadOp(kind, lowering.shared(place), alignment=CHUNK_BYTES).result for place in places]
    words = [word for vector in vectors for word in elements(vector)][first % _VECTOR :][: end - first]
    return joined([bitcast(word, element_of(op.tile)) for word in words])
