"""How a buffer's elements lie in tensor memory: 128 lanes, in four quarters of 32, by columns of four bytes.

Axis 0 runs over the lanes, and the other axes, flattened, are packed into columns. A warp reaches one quarter, so a
role of few warps uses fewer `quarters`. Rows beyond those lanes continue in further columns. A buffer of up to 64
rows takes only 16 lanes of each quarter, as a 64-row MMA does, so that another can use the other 16. A 1-D buffer
fills one column of every lane before the next.
"""

import math
from dataclasses import dataclass
from typing import Any

from tilewright.core.targets import WARP_SIZE, WARPGROUP_WARPS
from tilewright.core.widths import Bits, elements_in

CELL_BYTES = 4
HALF_LANES = WARP_SIZE // 2
ATOM_ROWS = 128
ATOM_COLUMNS = ATOM_ROWS // WARP_SIZE


def quarters_for(warps: int) -> int:
    """How many quarters a role can spread a buffer over, so that each of its warps reaches a part."""
    return warps if warps <= WARPGROUP_WARPS else math.gcd(warps, WARPGROUP_WARPS)


@dataclass(frozen=True)
class TmemLayout:
    shape: tuple[int, ...]
    bits: Bits
    quarters: int = WARPGROUP_WARPS

    @property
    def packing(self) -> int:
        """How many elements share a cell."""
        return elements_in(CELL_BYTES, self.bits)

    @property
    def half(self) -> bool:
        return len(self.shape) > 1 and self.quarters == WARPGROUP_WARPS and self.shape[0] <= self.quarters * HALF_LANES

    @property
    def quarter_lanes(self) -> int:
        return HALF_LANES if self.half else WARP_SIZE

    @property
    def lanes(self) -> int:
        return self.quarters * self.quarter_lanes

    @property
    def row_shape(self) -> tuple[int, ...]:
        """The axes after the first, with the last padded to whole cells; in pairs where two threads share a lane."""
        unit = self.packing * (2 if self.half else 1)
        return *self.shape[1:-1], -(-self.shape[-1] // unit) * unit

    @property
    def row_columns(self) -> int:
        return math.prod(self.row_shape) // self.packing

    @property
    def columns(self) -> int:
        if len(self.shape) == 1:
            return -(-self.shape[0] // (self.lanes * self.packing))
        return -(-self.shape[0] // self.lanes) * self.row_columns

    def is_valid(self) -> bool:
        return 1 <= self.quarters <= WARPGROUP_WARPS and self.packing >= 1

    def cell(self, coordinates: Any) -> tuple[Any, Any]:
        """The lane and the column of an element. Coordinates may be of any integer-like type."""
        if len(self.shape) == 1:
            word = coordinates[0] // self.packing
            return word % self.lanes, word // self.lanes
        flat = 0
        for coordinate, size in zip(coordinates[1:], self.row_shape, strict=True):
            flat = flat * size + coordinate
        row = coordinates[0] % self.lanes
        lane = row // self.quarter_lanes * WARP_SIZE + row % self.quarter_lanes
        return lane, coordinates[0] // self.lanes * self.row_columns + flat // self.packing


@dataclass(frozen=True)
class ScaleLayout(TmemLayout):
    """The scales of a block-scaled MMA, as rows by blocks. An atom of 128 rows and 4 blocks takes 4 columns.

    Row `r` is in lane `r % 32` of every quarter, and its 4 blocks are the bytes of one cell. Atoms run down the rows
    first, so that an instruction finds those of all its rows side by side.
    """

    @property
    def half(self) -> bool:
        return False

    @property
    def atoms(self) -> tuple[int, int, int]:
        """How many there are down and across, and the bytes of one."""
        return -(-self.shape[0] // ATOM_ROWS), -(-self.shape[1] // CELL_BYTES), ATOM_ROWS * CELL_BYTES

    @property
    def columns(self) -> int:
        return self.atoms[0] * self.atoms[1] * ATOM_COLUMNS

    def is_valid(self) -> bool:
        return len(self.shape) == 2 and self.bits == 8 and self.quarters == WARPGROUP_WARPS

    def cell(self, coordinates: Any) -> tuple[Any, Any]:
        row, block = coordinates
        return row % WARP_SIZE, block // CELL_BYTES * self.atoms[0] * ATOM_COLUMNS + row // WARP_SIZE
