"""Lowers an f32 division in which several of a thread's elements have one divisor, so that they share its reciprocal.

With r the rounded 1 / d and q the rounded x * r, q + (x - d * q) * r rounds to x / d, unless a step leaves the normal
range. See Brisebarre, Muller and Raina, "Accelerating correctly rounded floating-point division when the divisor is
known in advance" (2004). The usual division takes twice the instructions, and a branch for each element.
"""

import functools
import itertools
import math
import struct
from collections import defaultdict
from collections.abc import Hashable, Sequence

from mlir import ir
from mlir.dialects import arith, nvvm, scf
from mlir.dialects import math as math_ops

from tilewright.dialect import ops as tw
from tilewright.dialect.types import element_of, int_type, is_tile, layout_of
from tilewright.pipelines.analysis.moves import register_moves
from tilewright.pipelines.ir.integer import all_of, truth
from tilewright.pipelines.ir.rewrite import constant, constant_of, emit
from tilewright.pipelines.lowering.context import KEEP, Lowering, lowers
from tilewright.pipelines.lowering.registers import bitcast, elements, joined

# With magnitudes between these and their reciprocals, nothing overflows and the remainder is exact.
_LARGEST_DIVISOR, _LARGEST_DIVIDEND = 2.0**25, 2.0**100
# Fewer elements do not repay a reciprocal. More under one test would all be held at once.
_LEAST_SHARING, _MOST_TESTED = 4, 16


@lowers(arith.DivFOp)
def _divide(lowering: Lowering, op: arith.DivFOp) -> object:
    if not is_tile(op.result) or str(element_of(op.result)) != "f32":
        return KEEP
    if "none" not in str(op.fastmath):
        is_plain = "afn" in str(op.fastmath) and constant_of(op.lhs) == 1 and _is_at_least_one(op.rhs)
        return joined([*map(_approximate_reciprocal, elements(lowering.get(op.rhs)))]) if is_plain else KEEP
    if (known := constant_of(op.rhs)) is not None and (known <= 0 or math.frexp(known)[0] == 0.5):
        return KEEP
    sharing = defaultdict(list)
    for register, source in enumerate(_sources(op.rhs)):
        sharing[source].append(register)
    if min(map(len, sharing.values())) < _LEAST_SHARING:
        return KEEP
    dividends, divisors = elements(lowering.get(op.lhs)), elements(lowering.get(op.rhs))
    results: dict[int, ir.Value] = {}
    for registers in sharing.values():
        divisor = divisors[registers[0]]
        reciprocal = arith.divf(constant(1, divisor.type), divisor)
        for start in range(0, len(registers), _MOST_TESTED):
            some = registers[start : start + _MOST_TESTED]
            results.update(zip(some, _quotients([dividends[at] for at in some], divisor, reciprocal), strict=True))
    return joined([results[register] for register in sorted(results)])


def _is_at_least_one(tile: ir.Value) -> bool:
    """As a sigmoid's divisor is, unless it is NaN."""
    op = tile.owner
    is_sum = isinstance(op, arith.AddFOp) and (constant_of(op.rhs) or 0) >= 1
    return is_sum and isinstance(op.lhs.owner, math_ops.ExpOp | math_ops.Exp2Op)


def _approximate_reciprocal(divisor: ir.Value) -> ir.Value:
    """An approximate division has the same bits, but spends four more instructions on subnormal divisors."""
    return nvvm.rcp_approx_ftz_f(divisor.type, divisor)


def _sources(tile: ir.Value) -> Sequence[Hashable]:
    """A label for each of a thread's registers. Those with one label hold the same value."""
    op, count = tile.owner, layout_of(tile).register_count
    if isinstance(op, tw.Splat | arith.ConstantOp):
        return [0] * count
    if isinstance(op, tw.Rearrangement) and (moves := register_moves(op)) is not None:
        given = [
            *itertools.chain(*([(at, each) for each in _sources(source)] for at, source in enumerate(op.operands)))
        ]
        return [given[register] for register in moves]
    return range(count)


def _quotients(dividends: list[ir.Value], divisor: ir.Value, reciprocal: ir.Value) -> list[ir.Value]:
    is_usual = all_of(
        arith.cmpf(arith.CmpFPredicate.OGE, divisor, constant(1 / _LARGEST_DIVISOR, divisor.type)),
        arith.cmpf(arith.CmpFPredicate.OLE, divisor, constant(_LARGEST_DIVISOR, divisor.type)),
        _are_moderate(dividends),
    )
    branch = scf.IfOp(truth(is_usual), [each.type for each in dividends], has_else=True)
    with ir.InsertionPoint(branch.then_block):
        scf.YieldOp([_corrected(each, divisor, reciprocal) for each in dividends])
    with ir.InsertionPoint(branch.else_block):
        scf.YieldOp([arith.divf(each, divisor) for each in dividends])
    return list(branch.results)


def _are_moderate(dividends: list[ir.Value]) -> ir.Value:
    """Doubling the bits drops the sign, and one less than a zero's is the largest number. A NaN may pass."""
    words = [bitcast(x, int_type()) for x in dividends]
    (least,) = struct.unpack("i", struct.pack("f", 1 / _LARGEST_DIVIDEND))
    smallest = functools.reduce(arith.minui, [arith.addi(arith.addi(x, x), constant(-1, x.type)) for x in words])
    largest = functools.reduce(arith.maxnumf, map(math_ops.absf, dividends))
    is_not_tiny = arith.cmpi(arith.CmpIPredicate.uge, smallest, constant(2 * least, smallest.type))
    is_not_huge = arith.cmpf(arith.CmpFPredicate.OLE, largest, constant(_LARGEST_DIVIDEND, largest.type))
    return arith.andi(is_not_tiny, is_not_huge)


def _corrected(x: ir.Value, divisor: ir.Value, reciprocal: ir.Value) -> ir.Value:
    """With the signs placed so, a zero keeps its own."""
    estimate = arith.mulf(x, reciprocal)
    excess = emit("llvm.intr.fma", [divisor, estimate, arith.negf(x)], x.type)
    return emit("llvm.intr.fma", [arith.negf(excess), reciprocal, estimate], x.type)
