"""Lowers the division of work: which program this is, and which tiles it takes."""

import math
from typing import Any

from mlir import ir

from tilewright.dialect import ops as tw
from tilewright.pipelines.ir.integer import Index, choose, equal, index, less, maximum, minimum
from tilewright.pipelines.lowering.context import Lowering, as_result, lowers, special_register


def _program_register(lowering: Lowering, axis: int, counts: bool) -> Index:
    """A program is a whole cluster."""
    return special_register(f"{'n' * counts}{'clusterid' if lowering.cluster > 1 else 'ctaid'}.{'xyz'[axis]}")


@lowers(tw.ProgramId, tw.NumPrograms)
def _grid_query(lowering: Lowering, op: Any) -> ir.Value:
    return as_result(_program_register(lowering, op.axis, isinstance(op, tw.NumPrograms)), op.value)


@lowers(tw.Worker)
def _worker(lowering: Lowering, op: tw.Worker) -> list[ir.Value]:
    return [as_result(_program_register(lowering, 0, result == op.count), result) for result in op.results]


@lowers(tw.BlockRank)
def _block_rank(lowering: Lowering, op: tw.BlockRank) -> ir.Value:
    return as_result(lowering.rank, op.rank)


def _tile_counts(op: tw.TileCount | tw.TileOffsets) -> list[Index]:
    return [(maximum(index(extent), 0) + (size - 1)) // size for extent, size in zip(op.extents, op.tile, strict=True)]


@lowers(tw.TileCount)
def _tile_count(lowering: Lowering, op: tw.TileCount) -> ir.Value:
    total: Index = 1
    for count in _tile_counts(op):
        total = total * count
    return as_result(total, op.count)


@lowers(tw.TileOffsets)
def _tile_offsets(lowering: Lowering, op: tw.TileOffsets) -> list[ir.Value]:
    counts, number = _tile_counts(op), index(op.number)
    positions: list[Index] = []
    if op.uneven is not None:
        total = math.prod(counts, start=1)
        number, along = _longest_first(number, total, counts.pop(op.uneven), _program_register(lowering, 0, True), op)
    elif op.band > 1 and len(counts) > 1:
        *counts, rows, columns = counts
        rows, columns = (columns, rows) if op.sideways else (rows, columns)
        inner, number = (number % (rows * columns), number // (rows * columns)) if counts else (number, 0)
        band, inner = inner // (columns * op.band), inner % (columns * op.band)
        height = minimum(rows - band * op.band, op.band)
        column = inner // height
        # Every other band runs backwards, and so begins with the columns that are still in L2.
        positions = [band * op.band + inner % height, choose(equal(band % 2, 0), column, columns - 1 - column)]
        positions = positions[::-1] if op.sideways else positions
    for axis in reversed(range(len(counts))):
        positions.insert(0, number % counts[axis] if axis else number)
        number = number // counts[axis]
    if op.uneven is not None:
        positions.insert(op.uneven, along)
    return [as_result(at * size, offset) for at, size, offset in zip(positions, op.tile, op.offsets, strict=True)]


def _longest_first(
    number: Index, total: Index, length: Index, programs: Index, op: tw.TileOffsets
) -> tuple[Index, Index]:
    """The row of a tile, and its position in that row of `length` tiles.

    Rows are laid end to end, and cut into sections of two waves; the last has what is left over too. Each section is
    sorted by length, and every other wave is dealt backwards, so that a program follows a long tile with a short one.
    """
    wave, waves = number // programs, (total + programs - 1) // programs
    is_backwards = equal((waves - wave) & 1, 0)
    number = choose(is_backwards, (wave * 2 + 1) * programs - 1 - number, number)
    last_section = maximum(total // programs // 2 - 1, 0)
    section = minimum(wave // 2, last_section)
    start = section * 2 * programs
    size = choose(equal(section, last_section), total - start, programs * 2)
    rank = number - start if op.shrinking else start + size - 1 - number

    # The section's first `extra` positions, counted from its start, occur once more than the others.
    times, extra, first = size // length, size % length, start % length
    before_row_start = length - first
    rank = rank + before_row_start * times + minimum(before_row_start, extra)
    rank = choose(less(rank, size), rank, rank - size)
    is_extra = less(rank, extra * (times + 1))
    rank, times = choose(is_extra, rank, rank - extra), choose(is_extra, times + 1, times)
    position = first + rank // times
    wraps = choose(less(position, length), 0, 1)
    return start // length + rank % times + wraps, position - wraps * length
