"""How a buffer's elements lie in shared memory.

The dense axis is cut into panels of `width` elements. A panel holds every row, one after another, where a row is
one index of all the other axes. That is what one TMA box writes and what an MMA descriptor reads.

            dense axis ->
    row 0   | panel 0 | panel 1 |        bytes:  panel 0 row 0, panel 0 row 1, ..., panel 1 row 0, ...
    row 1   |         |         |

With a swizzle, a panel's rows are exactly `swizzle` bytes wide, and 16-byte chunks trade places within each
128-byte line, in a pattern that repeats every eight rows.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tilewright.core.widths import Bits, bytes_for, elements_in

SWIZZLES = (128, 64, 32)
SWIZZLE_ROWS = 8
CHUNK_BYTES = 16
LINE_BYTES = 128


@dataclass(frozen=True)
class SharedLayout:
    shape: tuple[int, ...]
    bits: Bits
    dense: int
    width: int
    swizzle: int = 0

    @staticmethod
    def plain(shape: tuple[int, ...], bits: Bits) -> "SharedLayout":
        """Row-major, with no gaps."""
        return SharedLayout(shape, bits, len(shape) - 1, shape[-1])

    @staticmethod
    def swizzled(shape: tuple[int, ...], bits: Bits, dense: int, widest: int = LINE_BYTES) -> "SharedLayout":
        """The widest swizzle that cuts the dense axis evenly, or none if there is no such width or too few rows."""
        rows = math.prod(shape) // shape[dense]
        for swizzle in SWIZZLES:
            if swizzle <= widest and shape[dense] % elements_in(swizzle, bits) == 0 and rows >= SWIZZLE_ROWS:
                return SharedLayout(shape, bits, dense, elements_in(swizzle, bits), swizzle)
        return SharedLayout(shape, bits, dense, shape[dense])

    @property
    def row_axes(self) -> list[int]:
        return [axis for axis in range(len(self.shape)) if axis != self.dense]

    @property
    def rows(self) -> int:
        return math.prod(self.shape[axis] for axis in self.row_axes)

    @property
    def row_bytes(self) -> int:
        return bytes_for(self.width, self.bits)

    @property
    def panels(self) -> int:
        return -(-self.shape[self.dense] // self.width)

    @property
    def panel_bytes(self) -> int:
        """A swizzled panel holds whole repeats of the pattern."""
        rows = -(-self.rows // SWIZZLE_ROWS) * SWIZZLE_ROWS if self.swizzle else self.rows
        return rows * self.row_bytes

    @property
    def size(self) -> int:
        """In whole chunks, because LLVM may widen neighbouring loads to one that reads all of a chunk."""
        return -(-self.panels * self.panel_bytes // CHUNK_BYTES) * CHUNK_BYTES

    @property
    def alignment(self) -> int:
        return SWIZZLE_ROWS * self.swizzle if self.swizzle else CHUNK_BYTES

    def row_of(self, coordinates: Sequence[Any]) -> Any:
        """Here and below, a number may be an array of them, or the compiler's run-time integer."""
        row = 0
        for axis in self.row_axes:
            row = row * self.shape[axis] + coordinates[axis]
        return row

    def unswizzled_offset(self, row: Any, column: Any) -> Any:
        if self.panels == 1:
            return row * self.row_bytes + bytes_for(column, self.bits)
        panel, within_panel = column // self.width, column % self.width
        return panel * self.panel_bytes + row * self.row_bytes + bytes_for(within_panel, self.bits)

    def offset(self, row: Any, column: Any) -> Any:
        """In bytes from the start of the buffer."""
        offset = self.unswizzled_offset(row, column)
        if not self.swizzle:
            return offset
        return offset ^ ((offset // LINE_BYTES) & (self.swizzle // CHUNK_BYTES - 1)) * CHUNK_BYTES

    def is_valid(self) -> bool:
        rows_fill_swizzle = self.swizzle in SWIZZLES and self.width == elements_in(self.swizzle, self.bits)
        return 0 <= self.dense < len(self.shape) and self.width > 0 and (self.swizzle == 0 or rows_fill_swizzle)
