"""Which thread holds which element of the operands of `mma.sync`.

https://docs.nvidia.com/cuda/parallel-thread-execution/#warp-level-matrix-fragment-mma-16816-float
"""

from typing import NamedTuple

from tilewright.core.targets import MMA_SYNC
from tilewright.core.widths import elements_in
from tilewright.dialect import ops as tw
from tilewright.dialect.layouts.registers import Digit, Layout
from tilewright.dialect.types import bits_of, shape_of

ROWS, COLUMNS = MMA_SYNC.rows, MMA_SYNC.most_columns


class WarpGrid(NamedTuple):
    """Warps lie `down` and `across` an accumulator. Each has so many `rows` and `columns` of fragments."""

    down: int
    across: int
    rows: int
    columns: int

    @staticmethod
    def of(shape: tuple[int, ...], warps: int, across: int) -> "WarpGrid":
        down = warps // across
        return WarpGrid(down, across, -(-shape[0] // (down * ROWS)), -(-shape[1] // (across * COLUMNS)))

    def row_major(self, run: int, pieces: int, other_warps: Digit) -> Layout:
        """Four neighbouring lanes share a row, each with `run` elements, and the row 8 below it."""
        repeats = Digit(self.rows, 0, self.down * ROWS)
        registers = Digit(run, 1, 1), Digit(2, 0, 8), Digit(pieces, 1, 4 * run), repeats
        return Layout(registers, (Digit(4, 1, run), Digit(8, 0, 1)), (Digit(self.down, 0, ROWS), other_warps))

    @property
    def along_columns(self) -> Digit:
        return Digit(self.across, 1, self.columns * COLUMNS)


def grid_of(op: tw.MmaSync, warps: int) -> WarpGrid:
    return WarpGrid.of(shape_of(op.acc), warps, op.across)


def accumulator(op: tw.MmaSync, warps: int) -> Layout:
    grid = grid_of(op, warps)
    return grid.row_major(2, grid.columns, grid.along_columns)


def left(op: tw.MmaSync, warps: int) -> Layout:
    run = elements_in(4, bits_of(op.a))
    return grid_of(op, warps).row_major(run, shape_of(op.a)[1] // (4 * run), Digit(op.across))


def right(op: tw.MmaSync, warps: int) -> Layout:
    grid, run = grid_of(op, warps), elements_in(4, bits_of(op.b))
    steps = Digit(shape_of(op.b)[0] // (8 * run), 0, 8 * run)
    registers = Digit(run, 0, 1), Digit(2, 0, 4 * run), Digit(grid.columns, 1, COLUMNS), steps
    return Layout(registers, (Digit(4, 0, run), Digit(8, 1, 1)), (Digit(grid.down), grid.along_columns))


def left_scales(op: tw.ScaledMmaSync, warps: int) -> Layout:
    """Of the four lanes that share a row, the first has its scales, and the second those of the row 8 below."""
    grid = grid_of(op, warps)
    registers = Digit(shape_of(op.a_scale)[1], 1, 1), Digit(grid.rows, 0, grid.down * ROWS)
    return Layout(
        registers, (Digit(2, 0, 8), Digit(2), Digit(8, 0, 1)), (Digit(grid.down, 0, ROWS), Digit(grid.across))
    )


def right_scales(op: tw.ScaledMmaSync, warps: int) -> Layout:
    grid = grid_of(op, warps)
    registers = Digit(shape_of(op.b_scale)[0], 0, 1), Digit(grid.columns, 1, COLUMNS)
    return Layout(registers, (Digit(4), Digit(8, 1, 1)), (Digit(grid.down), grid.along_columns))
