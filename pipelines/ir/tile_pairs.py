"""Deals out tiles two at a time, for a pair of blocks or of compute roles."""

from collections.abc import Iterable

from mlir import ir

from tilewright.dialect import ops as tw
from tilewright.dialect.types import space_of
from tilewright.pipelines.ir.kernel import Kernel
from tilewright.pipelines.ir.rewrite import before, only_if


def double_tiles(kernel: Kernel, axis: int) -> None:
    for op in kernel.walk((tw.TileOffsets, tw.TileCount)):
        op.tile = (*op.tile[:axis], 2 * op.tile[axis], *op.tile[axis + 1 :])
        if isinstance(op, tw.TileOffsets) and axis == len(op.tile) - 2 + op.sideways:
            op.band = max(op.band // 2, 1)


def write_only_if(condition: ir.Value, ops: Iterable[ir.OpView]) -> None:
    """Guards those of the ops that write global memory. Of an odd number of tiles, the last has no second."""
    accesses = (op for op in ops if isinstance(op, tw.MemoryAccess) and space_of(op.memory) == "global")
    for write in [op for op in accesses if op.effect.writes]:
        with before(write), only_if(condition):
            write.clone()
        write.erase()
