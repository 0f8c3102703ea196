"""The 64-bit descriptors by which the tensor cores find an operand in shared memory.

    bits 0-13   address / 16            bits 32-45  bytes between groups of eight rows / 16
    bits 16-29  bytes between panels / 16    bit 46  version                bits 62-63  swizzle

https://docs.nvidia.com/cuda/parallel-thread-execution/#asynchronous-warpgroup-level-matrix-shared-memory-layout
"""

from mlir import ir
from mlir.dialects import arith

from tilewright.dialect.layouts.shared import SWIZZLE_ROWS
from tilewright.dialect.types import int_type, memory_of
from tilewright.pipelines.ir.integer import Index, Int, value_of
from tilewright.pipelines.ir.rewrite import emit
from tilewright.pipelines.lowering.context import Lowering
from tilewright.pipelines.lowering.registers import pinned

_SWIZZLE_CODES = {128: 1, 64: 2, 32: 3}
_UNIT = 16


class Operand:
    """A matrix in shared memory, of which this warp's part starts at `first` along M or N.

    `version` is bit 46, which tells the families apart.
    """

    def __init__(
        self, lowering: Lowering, buffer: ir.Value, depth_axis: int, first: Index = 0, version: int = 0
    ) -> None:
        self._layout = layout = memory_of(buffer).layout
        self.transposed = layout.dense != depth_axis
        self._start = _arena_start(lowering) + (lowering.address(buffer) + self._offset(first, 0)) // _UNIT
        # Hoisted out of a loop, descriptors would fill the uniform registers, and ptxas would stop using those at all.
        self._start = Int(pinned([value_of(self._start)])[0])
        panels = layout.panel_bytes // _UNIT if self.transposed else 1
        self._low = panels << 16
        row_groups = SWIZZLE_ROWS * layout.swizzle // _UNIT
        self._high = row_groups | version << 14 | _SWIZZLE_CODES[layout.swizzle] << 30

    def _offset(self, across: Index, depth: int) -> Index:
        row, column = (depth, across) if self.transposed else (across, depth)
        return self._layout.unswizzled_offset(row, column)

    def descriptor(self, across: int, depth: int) -> ir.Value:
        return _joined(self._start + (self._offset(across, depth) // _UNIT + self._low), self._high)


def unswizzled_descriptor(lowering: Lowering, buffer: ir.Value, offset: int, version: int) -> ir.Value:
    """Of rows of 16 bytes that follow one another, from an offset in a buffer."""
    return _joined(_arena_start(lowering) + (lowering.address(buffer) + offset) // _UNIT, SWIZZLE_ROWS | version << 14)


def _arena_start(lowering: Lowering) -> Index:
    """In a cluster, the high bits of a shared address hold the block's rank."""
    return (Int(emit("llvm.ptrtoint", [lowering.shared(0)], int_type())) & 0x3FFFF) // _UNIT


def _joined(low: Index, high: int) -> ir.Value:
    return arith.ori(emit("arith.extui", [value_of(low)], int_type(64)), value_of(high << 32, 64))
