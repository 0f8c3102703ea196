"""Lowers loads and stores between registers and global memory: in vectors where they can be, and always masked."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

from mlir import ir
from mlir.dialects import scf

from tilewright.core.targets import Feature
from tilewright.core.widths import bytes_for, elements_in
from tilewright.dialect import ops as tw
from tilewright.dialect.layouts.registers import steps
from tilewright.dialect.types import bits_of, bytes_of, element_of, layout_of, shape_of
from tilewright.pipelines.analysis.coalescing import VECTOR_BYTES
from tilewright.pipelines.analysis.integers import is_non_negative
from tilewright.pipelines.analysis.views import view_of
from tilewright.pipelines.ir.integer import (
    Condition,
    Index,
    Int,
    all_of,
    any_of,
    choose,
    equal,
    index,
    less,
    truth,
    within,
)
from tilewright.pipelines.lowering.arithmetic import storage_constant
from tilewright.pipelines.lowering.context import Lowering, advance, lowered_type, lowers, storage_type
from tilewright.pipelines.lowering.predicated import (
    add_atomically,
    add_by_swapping,
    add_vector,
    load_words,
    store_words,
)
from tilewright.pipelines.lowering.registers import elements, from_words, joined, runs, to_words
from tilewright.pipelines.lowering.views import window_of


def row_numbers(lowering: Lowering, rows: ir.Value) -> dict[int, Int]:
    """The numbers that a thread holds, by their steps from its first."""
    held = steps(layout_of(rows).registers, 1)[:, 0].tolist()
    return dict(zip(held, map(Int, elements(lowering.get(rows))), strict=True))


class _Run(NamedTuple):
    """Registers that lie next to one another, `offset` bytes from `pointer`."""

    registers: list[int]
    pointer: ir.Value
    offset: int
    inside: Condition


class _Tile:
    """Where each register of a tile lies in a view, and whether it lies inside."""

    def __init__(self, lowering: Lowering, op: Any) -> None:
        self._op = op
        self.window, self.layout, self.shape = window_of(lowering, op.memory), layout_of(op.tile), shape_of(op.tile)
        self._thread = lowering.coordinates(self.layout, len(self.shape))
        gathers = isinstance(op, tw.RowAccess)
        self._offsets: list[Index] = [*[0] * gathers, *map(index, op.offsets)]
        self._rows = row_numbers(lowering, op.rows) if gathers else {}
        view = view_of(lowering.kernel, op.memory)
        self.dense = None if gathers and view.dense == 0 else view.dense
        self._aligned = view.argument.aligned
        self._reached = self.layout.farthest_start(len(self.shape))
        self._ahead = [False] * gathers + [is_non_negative(offset) for offset in op.offsets]

    def _position(self, axis: int, step: int) -> Index:
        return self._rows[step] if axis == 0 and self._rows else self._offsets[axis] + self._thread[axis] + step

    def _is_inside(self, axis: int, step: int) -> Condition:
        """Whether the element at a step from the thread's first is no padding, and lies in the view."""
        size, offset, thread = self.window.size(self.window.axes[axis]), self._offsets[axis], self._thread[axis]
        is_real = self._reached[axis] + step < self.shape[axis] or less(thread, self.shape[axis] - step)
        if not self._ahead[axis]:
            return all_of(is_real, within(self._position(axis, step), size))
        # Comparing constants with one number saves the register that each position would be kept in.
        return all_of(is_real, less(step, choose(within(offset, size), size - offset, 0) - thread))

    def in_vectors_or_not(self, access: Callable[[int], list[ir.Value]], result: list[ir.Type]) -> list[ir.Value]:
        """Builds an access twice. Vectors serve a tile in which none is misaligned, or partly outside the view."""
        dense, widest = self.dense, elements_in(VECTOR_BYTES, bits_of(self._op.tile)) if self._aligned else 1
        if dense is None or (length := math.gcd(self.layout.contiguous(dense), widest, self.shape[dense])) == 1:
            return access(1)
        axis, offset = self.window.axes[dense], self._offsets[dense]
        start, size = self.window.start(axis), self.window.size(axis)
        clips_evenly = any_of(equal(size % length, 0), less(offset, size - (self.shape[dense] - 1)))
        suits_vectors = all_of(equal(offset % length, 0), equal(start % length, 0), clips_evenly)
        if suits_vectors is False:
            return access(1)
        branch = scf.IfOp(truth(suits_vectors), result, has_else=True)
        for block, each in ((branch.then_block, length), (branch.else_block, 1)):
            with ir.InsertionPoint(block):
                scf.YieldOp(access(each))
        return list(branch.results)

    def runs(self, length: int, allowed: Condition = True) -> list[_Run]:
        dense, bits, is_inside = self.dense, bits_of(self._op.tile), functools.cache(self._is_inside)

        @functools.cache
        def row(step: tuple[int, ...]) -> tuple[ir.Value, Condition]:
            positions = [self._position(axis, at) for axis, at in enumerate(step)]
            pointer = self.window.pointer(positions, element_of(self._op.tile))
            others = (is_inside(axis, at) for axis, at in enumerate(step) if axis != dense)
            return pointer, all_of(allowed, self.window.exists, *others)

        found = []
        for registers, step in runs(self.layout, len(self.shape), dense or 0, length):
            if all(at < size for at, size in zip(step, self.shape, strict=True)):
                pointer, inside = row(tuple(0 if axis == dense else at for axis, at in enumerate(step)))
                along = 0 if dense is None else step[dense]
                inside = all_of(inside, dense is None or is_inside(dense, along))
                found.append(_Run(registers, pointer, bytes_for(along, bits), inside))
        return found


@lowers(tw.Gather)
def load_global(lowering: Lowering, op: tw.Load | tw.Gather) -> list[ir.Value]:
    tile, element = _Tile(lowering, op), storage_type(element_of(op.tile))
    fill, is_constant = storage_constant(op.fill, element_of(op.tile)), lowering.is_constant(op)

    def load(length: int) -> list[ir.Value]:
        parts, padding = [fill] * tile.layout.register_count, to_words([fill] * length)
        for registers, pointer, offset, inside in tile.runs(length):
            words = load_words(
                pointer,
                offset,
                bytes_for(length, bits_of(op.tile)),
                inside,
                is_constant,
                padding,
                tile.window.cache_policy,
            )
            for register, part in zip(registers, from_words(words, element), strict=True):
                parts[register] = part
        return [joined(parts)]

    return tile.in_vectors_or_not(load, [lowered_type(op.tile.type)])


@lowers(tw.Scatter)
def store_global(lowering: Lowering, op: tw.Store | tw.Scatter) -> None:
    if op.is_atomic:
        return _atomic_add(lowering, op)
    tile, parts = _Tile(lowering, op), elements(lowering.get(op.tile))
    is_writer = lowering.is_first_copy(tile.layout, across_blocks=True)

    def store(length: int) -> list[ir.Value]:
        for registers, pointer, offset, inside in tile.runs(length, is_writer):
            store_words(pointer, offset, to_words([parts[register] for register in registers]), inside)
        return []

    tile.in_vectors_or_not(store, [])


@lowers(tw.AtomicAdd)
def _atomic_add(lowering: Lowering, op: tw.TileAccess) -> None:
    element = element_of(op.tile)
    tile, parts = _Tile(lowering, op), elements(lowering.get(op.tile))
    is_writer = lowering.is_first_copy(tile.layout, across_blocks=True)

    def add(length: int) -> list[ir.Value]:
        for registers, pointer, offset, inside in tile.runs(length, is_writer):
            if length == 1:
                add_element(lowering, pointer, offset, parts[registers[0]], inside)
            else:
                add_vector(pointer, offset, to_words([parts[register] for register in registers]), str(element), inside)
        return []

    if str(element) in ("f16", "bf16", "f32") and lowering.target.has(Feature.VECTOR_ATOMICS):
        tile.in_vectors_or_not(add, [])
    else:
        add(1)


def add_element(lowering: Lowering, pointer: ir.Value, offset: int, value: ir.Value, condition: Condition) -> None:
    held = to_words([value])[0] if value.type.width == 16 else value
    if isinstance(value.type, ir.BF16Type) and not lowering.target.has(Feature.BF16_ATOMICS):
        add_by_swapping(advance(pointer, offset), truth(condition), held, "relaxed.gpu.global", "relaxed.gpu.global")
    else:
        add_atomically(pointer, offset, held, str(value.type), condition)


@lowers(tw.LoadScalar)
def _load_scalar(lowering: Lowering, op: tw.LoadScalar) -> ir.Value:
    window, positions = window_of(lowering, op.memory), [index(offset) for offset in op.offsets]
    sizes = [window.size(axis) for axis in window.axes]
    inside = all_of(window.exists, *map(within, positions, sizes))
    pointer = window.pointer(positions, op.value.type)
    words = load_words(pointer, 0, bytes_of(op.value), inside, lowering.is_constant(op))
    return from_words(words, storage_type(op.value.type))[0]
