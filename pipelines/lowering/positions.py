"""Lowers sums of positions, such as `row - column`, to one number for each thread plus a constant for each register.

Added element by element they would take a register each, and LLVM would move half of the work out of the loop.
"""

from typing import NamedTuple

from mlir import ir
from mlir.dialects import arith, scf

from tilewright.dialect import ops as tw
from tilewright.dialect.layouts.registers import steps
from tilewright.dialect.types import element_of, is_tile, layout_of
from tilewright.pipelines.analysis.moves import register_moves
from tilewright.pipelines.ir.integer import Index, Int, index, value_of
from tilewright.pipelines.ir.rewrite import constant_of
from tilewright.pipelines.lowering.context import KEEP, Lowering, lowers
from tilewright.pipelines.lowering.registers import joined, pinned

_DEEPEST = 12
_Sum = arith.AddIOp | arith.SubIOp
_Moving = tw.Broadcast | tw.Reshape | tw.Permute | tw.Extract | tw.Convert


class _Positions(NamedTuple):
    first: Index
    steps: list[int]


@lowers(arith.AddIOp, arith.SubIOp)
def _sum(lowering: Lowering, op: ir.OpView) -> object:
    if not is_tile(op.result) or element_of(op.result).width < 32 or not _is_position(op.result, 0):
        return KEEP
    return _vector(_positions(lowering, op.result), element_of(op.result).width)


@lowers(arith.CmpIOp)
def _comparison(lowering: Lowering, op: arith.CmpIOp) -> object:
    """A branch that makes a mask is seldom taken, so none of its work may be hoisted and hold registers."""
    is_mask = is_tile(op.result) and isinstance(op.parent.opview, scf.IfOp) and element_of(op.lhs).width == 32
    if not is_mask or not all(_is_position(operand, 0) for operand in op.operands):
        return KEEP
    sides = [_positions(lowering, operand) for operand in op.operands]
    firsts = pinned([value_of(side.first) for side in sides])
    left, right = (_vector(side._replace(first=Int(first)), 32) for side, first in zip(sides, firsts, strict=True))
    return arith.cmpi(arith.CmpIPredicate(op.predicate.value), left, right)


def _vector(positions: _Positions, bits: int) -> ir.Value:
    numbers = {step: value_of(positions.first + step, bits) for step in dict.fromkeys(positions.steps)}
    return joined([numbers[step] for step in positions.steps])


def _is_position(tile: ir.Value, depth: int) -> bool:
    if isinstance(tile.owner, tw.Iota | tw.Splat) or abs(constant_of(tile) or 2**20) < 2**20:
        return True
    is_derived = isinstance(tile.owner, _Sum | _Moving) and depth < _DEEPEST
    return is_derived and all(_is_position(operand, depth + 1) for operand in tile.owner.operands)


def _positions(lowering: Lowering, tile: ir.Value) -> _Positions:
    op, layout = tile.owner, layout_of(tile)
    if isinstance(op, tw.Iota):
        return _Positions(lowering.coordinates(layout, 1)[0], steps(layout.registers, 1)[:, 0].tolist())
    if isinstance(op, tw.Splat):
        return _Positions(index(lowering.get(op.value)), [0] * layout.register_count)
    if isinstance(op, arith.ConstantOp):
        return _Positions(0, [constant_of(tile)] * layout.register_count)
    if isinstance(op, _Moving):
        source = _positions(lowering, op.source)
        return _Positions(source.first, [source.steps[register] for register in register_moves(op) or ()])
    left, right = (_positions(lowering, operand) for operand in op.operands)
    sign = 1 if isinstance(op, arith.AddIOp) else -1
    first = left.first + right.first if sign == 1 else left.first - right.first
    return _Positions(first, [a + sign * b for a, b in zip(left.steps, right.steps, strict=True)])
