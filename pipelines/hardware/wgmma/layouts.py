"""The shapes of a wgmma, and which thread holds which element of its accumulator and of a left operand in registers."""

from collections.abc import Sequence

from mlir import ir

from tilewright.core.targets import WARPGROUP_WARPS, WGMMA, Target
from tilewright.core.widths import Bits, elements_in
from tilewright.dialect import ops as tw
from tilewright.dialect.layouts.registers import Digit, Layout
from tilewright.dialect.types import element_of, memory_of, shape_of
from tilewright.pipelines.hardware.operands import widest_divisor

ROWS = WGMMA.rows
FINEST_COLUMN_STEP = 8
# What a thread needs beside the accumulator of one instruction, for addresses, descriptors and counters.
_OTHER_REGISTERS = 32


def column_step(b: ir.Value, dense: int) -> int:
    """What one wgmma's N must be a multiple of, if that axis of its right operand is dense."""
    is_dense_along_k = dense == 0
    return FINEST_COLUMN_STEP if is_dense_along_k and str(element_of(b)) != "i8" else WGMMA.column_step


def instruction_columns(target: Target, columns: int, step: int, compute_warps: int) -> int:
    """The widest instruction that divides a number of columns evenly.

    It must fit the registers that threads have at launch, not those that they gain later from a warpgroup of helpers.
    """
    at_launch = target.registers_for(min(compute_warps + WARPGROUP_WARPS, target.block_warps))
    # 128 threads share 64 rows, so each holds one register for every two columns.
    fitting = 2 * (at_launch - _OTHER_REGISTERS)
    return widest_divisor(columns, step, min(WGMMA.most_columns, fitting))


def warpgroup_grid(rows: int, warps: int) -> tuple[int, int]:
    """How many warpgroups divide the rows of a wgmma's accumulator, and how many its columns."""
    groups, fragments = warps // WARPGROUP_WARPS, -(-rows // ROWS)
    down = max(size for size in range(1, groups + 1) if groups % size == 0 and size <= fragments)
    return down, groups // down


def accumulator(shape: Sequence[int], warps: int, step: int) -> Layout:
    """Each warpgroup holds 64-row fragments of a multiple of `step` columns."""
    down, across = warpgroup_grid(shape[0], warps)
    columns = -(-shape[1] // (across * step)) * step
    return _fragments(shape[0], columns, 2, down, Digit(across, 1, columns))


def accumulator_layout(op: tw.Product, warps: int) -> Layout:
    return accumulator(shape_of(op.acc), warps, column_step(op.b, memory_of(op.b).layout.dense))


def wgmma_operand(shape: Sequence[int], warps: int, bits: Bits) -> Layout:
    """The A operand of a wgmma, in registers. Warpgroups that divide the accumulator's columns hold copies."""
    down, across = warpgroup_grid(shape[0], warps)
    return _fragments(shape[0], shape[1], elements_in(4, bits), down, Digit(across))


def _fragments(rows: int, columns: int, run: int, down: int, across: Digit) -> Layout:
    """A warp holds 16 rows. Four neighbouring lanes share a row, each with `run` elements, and the row 8 below it.

    https://docs.nvidia.com/cuda/parallel-thread-execution/#asynchronous-warpgroup-level-matrix-fragment
    """
    repeats = Digit(-(-rows // (down * ROWS)), 0, down * ROWS)
    registers = (Digit(run, 1, 1), Digit(2, 0, 8), Digit(columns // (4 * run), 1, 4 * run), repeats)
    lanes = (Digit(4, 1, run), Digit(8, 0, 1))
    return Layout(registers, lanes, (Digit(WARPGROUP_WARPS * down, 0, 16), across))
