"""Lowers loads and stores between registers and shared memory: as 8x8 matrices where they can be, else as vectors."""

import functools
import math
from collections.abc import Sequence

from mlir import ir
from mlir.dialects import llvm, nvvm, scf

from tilewright.core.targets import Feature
from tilewright.core.widths import bytes_for, elements_in
from tilewright.dialect import ops as tw
from tilewright.dialect.layouts.registers import Digit, steps
from tilewright.dialect.layouts.shared import CHUNK_BYTES, SWIZZLE_ROWS
from tilewright.dialect.types import element_of, int_type, layout_of, memory_of, shape_of
from tilewright.pipelines.analysis.integers import is_non_negative, multiple_of
from tilewright.pipelines.ir.integer import Condition, Index, Int, all_of, index, less, value_of, within
from tilewright.pipelines.ir.rewrite import constant_of, only_if
from tilewright.pipelines.lowering.arithmetic import storage_constant
from tilewright.pipelines.lowering.context import (
    CLUSTER,
    Lowering,
    advance,
    digit_coordinates,
    lowers,
    pointer_type,
    storage_type,
)
from tilewright.pipelines.lowering.registers import (
    WORD_BYTES,
    elements,
    from_words,
    joined,
    members,
    runs,
    struct_of,
    to_words,
    word_types,
)

_MATRIX = 8


class Pointers:
    """Pointers to elements at constant steps from a thread's own coordinates.

    Whole panels and whole periods of the swizzle move an address by a constant, so few need computing.
    """

    def __init__(self, lowering: Lowering, buffer: ir.Value, offsets: list[Index], thread: list[Index]) -> None:
        self._lowering, self._base, self._layout = lowering, lowering.address(buffer), memory_of(buffer).layout
        self._fixed = [offset if isinstance(offset, int) else 0 for offset in offsets]
        self._thread = [
            at if isinstance(offset, int) else at + Int(value_of(offset))
            for at, offset in zip(thread, offsets, strict=True)
        ]
        self._periodic = all(isinstance(offset, int) or is_non_negative(offset.value) for offset in offsets)
        self._computed: dict[tuple[int, int], ir.Value] = {}

    def at(self, step: Sequence[int]) -> ir.Value:
        layout, step = self._layout, [a + b for a, b in zip(step, self._fixed, strict=True)]
        row, column = layout.row_of(step), step[layout.dense]
        near_row, near_column = row, column
        if self._periodic:
            near_row = row % SWIZZLE_ROWS if layout.swizzle else 0
            near_column = column % layout.width if layout.panels > 1 else column if layout.swizzle else 0
        if (near := (near_row, near_column)) not in self._computed:
            own_row, own_column = layout.row_of(self._thread), self._thread[layout.dense]
            offset = layout.offset(own_row + near_row, own_column + near_column)
            self._computed[near] = self._lowering.shared(self._base + offset)
        return advance(self._computed[near], layout.unswizzled_offset(row - near_row, column - near_column))


def _vectors(lowering: Lowering, op: tw.Access) -> list[tuple[list[int], ir.Value, Condition]]:
    """For each run that may be inside the buffer: its registers, its address, and whether it is."""
    layout, shape, buffer = layout_of(op.tile), shape_of(op.tile), memory_of(op.memory).layout
    dense, thread = buffer.dense, lowering.coordinates(layout, len(shape))
    extents = (elements_in(CHUNK_BYTES, buffer.bits), buffer.width, buffer.shape[dense], shape[dense])
    length = math.gcd(layout.contiguous(dense), multiple_of(op.offsets[dense]), *extents)
    pointers = Pointers(lowering, op.memory, [*map(index, op.offsets)], thread)
    reached = layout.farthest_start(len(shape))

    @functools.cache
    def inside(axis: int, step: int) -> Condition:
        offset, size = index(op.offsets[axis]), buffer.shape[axis]
        if step >= shape[axis] or (isinstance(offset, int) and not -reached[axis] <= offset + step < size):
            return False
        real = reached[axis] + step < shape[axis] or less(thread[axis], shape[axis] - step)
        end = min(step + reached[axis] + 1, shape[axis])
        surely = isinstance(offset, int) and -step <= offset <= size - end
        return all_of(real, surely or within(offset + thread[axis] + step, size))

    found: list[tuple[list[int], ir.Value, Condition]] = []
    for registers, step in runs(layout, len(shape), dense, length):
        if (condition := all_of(*(inside(axis, at) for axis, at in enumerate(step)))) is not False:
            found.append((registers, pointers.at(step), condition))
    return found


def _is_whole_chunks(op: tw.Access) -> bool:
    """Whether a tile has no padding, lies inside its buffer, and starts where 16 bytes do."""
    layout, buffer, offsets = layout_of(op.tile), memory_of(op.memory).layout, list(map(constant_of, op.offsets))
    for axis, (offset, size) in enumerate(zip(offsets, shape_of(op.tile), strict=True)):
        if offset is None or not 0 <= offset <= buffer.shape[axis] - size or layout.reach(axis) != size:
            return False
    return bool(math.gcd(offsets[buffer.dense], buffer.width) % elements_in(CHUNK_BYTES, buffer.bits) == 0)


def _matrices(lowering: Lowering, op: tw.Access) -> list[tuple[range, ir.Value, dict[str, ir.Attribute]]] | None:
    """If each word of the tile is an MMA fragment of 8 rows by 16 bytes: their registers, in fours, with an address."""
    layout, shape, buffer = layout_of(op.tile), shape_of(op.tile), memory_of(op.memory).layout
    run, across = elements_in(WORD_BYTES, buffer.bits), layout.lanes[0].axis
    if len(shape) != 2 or not run or across is None or layout.blocks:
        return None
    if layout.lanes != (Digit(4, across, run), Digit(_MATRIX, 1 - across, 1)):
        return None
    if (run > 1 and layout.registers[:1] != (Digit(run, across, 1),)) or (across != buffer.dense and run != 2):
        return None
    corners = steps(layout.registers, 2)[::run]
    if len(corners) % 4 or not _is_whole_chunks(op):
        return None
    groups = corners.reshape(-1, 4, 2) - corners[::4, None]
    if (groups != groups[0]).any() or (groups[0, 3] != groups[0, 1] + groups[0, 2]).any():
        return None
    # Lane i gives the address of row i % 8 of matrix i / 8.
    thread, lane = digit_coordinates(lowering.warp, layout.warps, 2), lowering.lane
    for axis in (0, 1):
        thread[axis] += lane // _MATRIX % 2 * int(groups[0, 1, axis]) + lane // (2 * _MATRIX) * int(groups[0, 2, axis])
    thread[1 - buffer.dense] += lane % _MATRIX
    pointers = Pointers(lowering, op.memory, [*map(index, op.offsets)], thread)
    attributes = {
        "layout": ir.Attribute.parse(f"#nvvm.mma_layout<{'row' if across == buffer.dense else 'col'}>"),
        "shape": ir.Attribute.parse("#nvvm.ld_st_matrix_shape<m = 8, n = 8>"),
        "eltType": ir.Attribute.parse("#nvvm.ld_st_matrix_elt_type<b16>"),
    }
    return [
        (range(i * run, (i + 4) * run), pointers.at(corners[i].tolist()), attributes) for i in range(0, len(corners), 4)
    ]


def load_shared(lowering: Lowering, op: tw.Load) -> ir.Value:
    element, bits = storage_type(element_of(op.tile)), memory_of(op.memory).bits
    if matrices := _matrices(lowering, op):
        four = [int_type()] * 4
        loaded = (
            nvvm.LdMatrixOp(struct_of(four), pointer, 4, **attributes).result for _, pointer, attributes in matrices
        )
        return joined([part for struct in loaded for part in from_words(members(struct, four), element)])
    fill = storage_constant(op.fill, element_of(op.tile))
    parts = [fill] * layout_of(op.tile).register_count
    for registers, pointer, inside in _vectors(lowering, op):
        size = bytes_for(len(registers), bits)
        kind = ir.VectorType.get([len(word_types(size))], word_types(size)[0])
        if inside is True:
            words = llvm.LoadOp(kind, pointer, alignment=size).result
        else:
            branch = scf.IfOp(inside, [kind], has_else=True)
            with ir.InsertionPoint(branch.then_block):
                scf.YieldOp([llvm.LoadOp(kind, pointer, alignment=size).result])
            with ir.InsertionPoint(branch.else_block):
                scf.YieldOp([joined(to_words([fill] * len(registers)))])
            words = branch.results[0]
        for register, part in zip(registers, from_words(elements(words), element), strict=True):
            parts[register] = part
    return joined(parts)


@lowers(tw.Share)
def store_shared(lowering: Lowering, op: tw.Store | tw.Share) -> None:
    parts, shares = elements(lowering.get(op.tile)), isinstance(op, tw.Share)
    if shares:
        lowering.require(Feature.CLUSTERS, op)
    with only_if(lowering.is_first_copy(layout_of(op.tile), across_blocks=shares)):
        if not shares and lowering.target.has(Feature.MATRIX_STORES) and (matrices := _matrices(lowering, op)):
            for registers, pointer, attributes in matrices:
                nvvm.StMatrixOp(pointer, to_words([parts[register] for register in registers]), **attributes)
            return
        for held, pointer, inside in _vectors(lowering, op):
            words = to_words([parts[register] for register in held])
            # LLVM aborts when it folds selects into a vector of one element.
            stored = joined(words) if len(words) > 1 else words[0]
            with only_if(inside):
                targets = [in_block(pointer, rank) for rank in range(lowering.cluster)] if shares else [pointer]
                for target in targets:
                    llvm.StoreOp(stored, target, alignment=bytes_for(len(held), memory_of(op.memory).bits))


def in_block(pointer: ir.Value, rank: Index) -> ir.Value:
    """The same place in the shared memory of another block of the cluster."""
    return nvvm.MapaOp(pointer_type(CLUSTER), pointer, value_of(rank)).result
