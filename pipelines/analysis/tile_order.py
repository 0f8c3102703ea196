"""What the tiles of a `tw.tiles` loop share, and how their work differs."""

import functools

from mlir import ir
from mlir.dialects import scf

from tilewright.dialect import ops as tw
from tilewright.dialect.types import bytes_of, space_of
from tilewright.dialect.verify import walk
from tilewright.pipelines.analysis.flow import dependencies, serial_loops
from tilewright.pipelines.ir.rewrite import block_of, constant_of

_RISING = ("addi", "minsi", "maxsi", "extsi")
_SCALING = ("muli", "floordivsi", "ceildivsi", "divsi")
_BOTH_WAYS = frozenset({1, -1})
_DEEPEST = 32


def shared_bytes(tiling: tw.TileOffsets) -> tuple[int, int]:
    """What a step reads that is the same for a whole row of tiles, and what it reads that is for a whole column."""
    loads = [op for op in walk(block_of(tiling)) if isinstance(op, tw.TileAccess) and op.only_reads]
    loads = [op for op in loads if space_of(op.memory) == "global"]
    needs = {op: dependencies([op])[1] for op in [op for op in loads if serial_loops(op)] or loads}

    def only_by(own: ir.Value, other: ir.Value) -> int:
        return sum(bytes_of(op.tile) for op, values in needs.items() if own in values and other not in values)

    row, column = tiling.offsets[-2:]
    return only_by(row, column), only_by(column, row)


def uneven_axis(tiling: tw.TileOffsets) -> tuple[int, int] | None:
    """An axis along which tiles run ever more iterations of a loop with dots, or ever fewer, with 1 or -1 for that."""
    dots = (op for op in walk(block_of(tiling)) if isinstance(op, tw.Dot))
    loops = dict.fromkeys(loop for dot in dots for loop in serial_loops(dot) if isinstance(loop, scf.ForOp))
    for loop in loops:
        for axis, offset in reversed(list(enumerate(tiling.offsets))):
            slopes = _Slopes(offset)
            ways = slopes.of(loop.upperBound) | {-way for way in slopes.of(loop.lowerBound)}
            if len(ways) == 1:
                return axis, next(iter(ways))
    return None


class _Slopes:
    """The ways in which integers may move as one offset grows: 1 for up, and -1 for down."""

    def __init__(self, offset: ir.Value) -> None:
        self._offset = offset
        self.of = functools.cache(self._of)

    def _of(self, value: ir.Value, depth: int = 0) -> frozenset[int]:
        op = value.owner
        if value == self._offset:
            return frozenset({1})
        if isinstance(op, ir.Block | tw.TileOffsets):
            return frozenset()
        if depth > _DEEPEST:
            return _BOTH_WAYS
        name, ways = op.operation.name.removeprefix("arith."), [self.of(each, depth + 1) for each in op.operands]
        if name in _RISING or (name in _SCALING and (constant_of(op.operands[1]) or 0) > 0):
            return frozenset().union(*ways)
        if name == "select":
            return ways[1] | ways[2]
        if name == "subi":
            return ways[0] | {-way for way in ways[1]}
        return _BOTH_WAYS if any(ways) else frozenset()
