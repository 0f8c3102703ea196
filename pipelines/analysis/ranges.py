"""The least and the greatest value that the elements of an integer tile can have."""

import itertools
import operator
from collections.abc import Callable
from typing import NamedTuple

from mlir import ir
from mlir.dialects import arith

from tilewright.dialect import ops as tw
from tilewright.dialect.types import element_of, shape_of
from tilewright.pipelines.ir.rewrite import constant_of

# Beyond this depth nothing is claimed, which keeps long chains quick.
_DEEPEST = 10
# Each is at its extremes where its operands are at theirs.
_MONOTONIC: dict[type, Callable[[int, int], int]] = {
    arith.AddIOp: operator.add,
    arith.SubIOp: operator.sub,
    arith.MulIOp: operator.mul,
    arith.MinSIOp: min,
    arith.MaxSIOp: max,
}


class Range(NamedTuple):
    """Both ends are included."""

    low: int
    high: int

    @staticmethod
    def of_type(bits: int, is_signed: bool) -> "Range":
        return Range(-(1 << bits - 1), (1 << bits - 1) - 1) if is_signed else Range(0, (1 << bits) - 1)


def range_of(value: ir.Value, is_signed: bool, depth: int = 0) -> Range:
    """With the value's bits read as a signed number, or as an unsigned one."""
    whole = Range.of_type(element_of(value).width, is_signed)
    found = None if depth > _DEEPEST else _before_wrapping(value, depth + 1)
    return found if found and whole.low <= found.low and found.high <= whole.high else whole


def _before_wrapping(value: ir.Value, depth: int) -> Range | None:
    """A range of numbers, one of which has the value's bits as its lowest."""
    op = value.owner
    if (known := constant_of(value)) is not None:
        return Range(int(known), int(known))
    if isinstance(op, tw.Iota):
        return Range(0, shape_of(value)[0] - 1)
    if isinstance(op, arith.ExtSIOp | arith.ExtUIOp | arith.TruncIOp):
        return range_of(op.operands[0], not isinstance(op, arith.ExtUIOp), depth)
    if isinstance(op, tw.Rearrangement | tw.Splat | arith.SelectOp):
        sources = list(op.operands)[isinstance(op, arith.SelectOp) :]
        return _around([end for source in sources for end in range_of(source, True, depth)])
    if isinstance(op, arith.AndIOp):
        return Range(0, min(range_of(operand, False, depth).high for operand in op.operands))
    if isinstance(op, arith.ShRSIOp | arith.ShRUIOp):
        low, high = range_of(op.lhs, isinstance(op, arith.ShRSIOp), depth)
        distance = range_of(op.rhs, False, depth)
        return _around([end >> min(count, element_of(value).width) for end in (low, high) for count in distance])
    if function := _MONOTONIC.get(type(op)):
        corners = itertools.product(*(range_of(operand, True, depth) for operand in op.operands))
        return _around(list(itertools.starmap(function, corners)))
    return None


def _around(numbers: list[int]) -> Range:
    return Range(min(numbers), max(numbers))
