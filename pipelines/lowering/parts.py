"""Lowers `tw.join_parts`. A slot of scratch holds each thread's registers as they are, 16 bytes at a time."""

from mlir import ir
from mlir.dialects import arith, scf

from tilewright.core.launch import TILE_COUNTER_BYTES, TILE_COUNTERS_AT, WORKSPACE_BYTES
from tilewright.dialect import ops as tw
from tilewright.dialect.types import element_of, int_type
from tilewright.pipelines.analysis.footprint import part_vectors
from tilewright.pipelines.ir.integer import Index, Int, all_of, choose, equal, index, less, truth, value_of, widened
from tilewright.pipelines.ir.rewrite import constant, keep_rolled
from tilewright.pipelines.lowering.barriers import barrier_number
from tilewright.pipelines.lowering.context import Lowering, advance, lowered_type, lowers
from tilewright.pipelines.lowering.predicated import load_words, store_words
from tilewright.pipelines.lowering.registers import WORD_BYTES, assembly, bitcast, elements, joined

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


def _offsets(lowering: Lowering, op: tw.JoinParts) -> range:
    step = lowering.threads * _VECTOR * WORD_BYTES
    return range(0, part_vectors(op) * step, step)


def _save(lowering: Lowering, op: tw.JoinParts, own: list[ir.Value]) -> None:
    words = [bitcast(each, int_type()) for tile in own for each in elements(tile)]
    words += words[:1] * (-len(words) % _VECTOR)
    slot = _slot(lowering, op, index(op.own))
    for at, offset in enumerate(_offsets(lowering, op)):
        store_words(slot, offset, words[_VECTOR * at : _VECTOR * (at + 1)], True)


def _arrive(lowering: Lowering, op: tw.JoinParts) -> ir.Value:
    """The counter returns to zero with the last arrival. The second barrier tells every thread what the first saw."""
    barrier = [value_of(barrier_number(lowering)), value_of(lowering.threads)]
    counter = advance(lowering.workspace, index(op.counter) * TILE_COUNTER_BYTES + TILE_COUNTERS_AT)
    others = index(op.count) - 1
    assembly("bar.sync $0, $1;", inputs=barrier)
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
            blank = [bitcast(each, int_type()) for tile in nothing for each in elements(tile)]
            blank += blank[:1] * _VECTOR
            words = [
                word
                for at, offset in enumerate(_offsets(lowering, op))
                for word in load_words(slot, offset, 16, exists, False, blank[_VECTOR * at : _VECTOR * (at + 1)])
            ]
            sums = [_add(total, [words.pop(0) for _ in range(total.type.shape[0])]) for total in sums]
        scf.YieldOp(sums)
    return list(loop.results)


def _add(total: ir.Value, words: list[ir.Value]) -> ir.Value:
    part = joined([bitcast(word, element_of(total)) for word in words])
    return (arith.addf if isinstance(element_of(total), ir.FloatType) else arith.addi)(total, part)
