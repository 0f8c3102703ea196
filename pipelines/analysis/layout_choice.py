"""Chooses a register layout for each tile, so that few of them have to change layout."""

import math
from collections import ChainMap, defaultdict, deque
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from mlir import ir

from tilewright.core.targets import WARP_SIZE
from tilewright.core.widths import elements_in
from tilewright.dialect import ops as tw
from tilewright.dialect.interfaces import Elementwise, Recomputable, SameLayout
from tilewright.dialect.layouts.registers import Layout
from tilewright.dialect.layouts.reshaping import is_lean, long_axes
from tilewright.dialect.layouts.transfers import Exchange, LayoutTransfer, Reduction
from tilewright.dialect.types import bits_of, bytes_of, is_tile, shape_of, space_of
from tilewright.pipelines.analysis.coalescing import VECTOR_BYTES, coalesced, in_patches, in_slabs
from tilewright.pipelines.analysis.flow import inflows, serial_loops
from tilewright.pipelines.analysis.layout_costs import (
    INSTRUCTION,
    vectors_of,
    wasted_by_access,
    wasted_by_exchange,
    wasted_by_reduction,
)
from tilewright.pipelines.hardware.protocol import TmemMma
from tilewright.pipelines.hardware.units import accumulates_in_registers, mma_of, register_mma_of
from tilewright.pipelines.ir.kernel import Kernel
from tilewright.pipelines.ir.rewrite import block_arguments, is_elementwise

_Seed = tuple[ir.Value, Layout]
# By the roots of classes.
_Layouts = dict[ir.Value, Layout]
# Seeds are compared only where they reach few classes, which keeps long chains such as a sort's quick to compile.
_MOST_COMPARED = 32
# How often a loop is taken to run.
_TRIPS = 8


class _Link(NamedTuple):
    source: ir.Value
    result: ir.Value
    transfer: LayoutTransfer


class LayoutChoice:
    """Tiles that meet elementwise, or that one loop carries, form a class with one layout.

    Layouts that hardware fixes are given to their classes first, and then those that suit accesses to memory. Each
    spreads to other classes through the ops that declare a `LayoutTransfer`. The `recomputed` tiles depend on no
    memory. They join no class, because any layout can compute them.
    """

    def __init__(self, kernel: Kernel) -> None:
        self._kernel, self._warps, self._blocks = kernel, kernel.warps, kernel.cluster
        self.recomputed: set[ir.Value] = set()
        # A union-find forest. The other tables are keyed by its roots.
        self._parent: dict[ir.Value, ir.Value] = {}
        self._layouts: _Layouts = {}
        self._accesses: dict[ir.Value, list[tw.TileAccess]] = defaultdict(list)
        self._links: dict[ir.Value, list[_Link]] = defaultdict(list)
        self._lean: set[ir.Value] = set()

        ops = list(kernel.walk())
        for op in ops:
            if self._can_recompute(op):
                self.recomputed.add(op.result)
        for op in ops:
            self._join_classes(op)
        for op in ops:
            self._link_classes(op)
        self._spread(self._fixed_by_hardware(ops))
        for op in ops:
            if layout := self._for_lines(op):
                self._spread([(tile, layout) for tile in (*op.operands, *op.results)])
        self._suggest_the_rest(ops)

    def of(self, tile: ir.Value) -> Layout:
        return self._layouts.get(self._class_of(tile)) or self._suggested(tile, None)

    def of_group(self, values: list[ir.Value]) -> Layout:
        """For tiles that must agree. One that is recomputed can follow the others at no cost."""
        return self.of(min(filter(is_tile, values), key=lambda tile: tile in self.recomputed))

    def of_access(self, op: tw.TileAccess) -> Layout:
        return self._suggested(op.tile, op) if op.tile in self.recomputed else self.of(op.tile)

    def is_recomputed(self, op: ir.OpView) -> bool:
        return len(op.results) == 1 and op.results[0] in self.recomputed

    def required(self, op: ir.OpView, result: ir.Value) -> Layout | None:
        """The layout in which an op must give a result, if it has no choice."""
        elementwise, shape = Elementwise.of(op), shape_of(result)
        if elementwise and not elementwise.suits(self.of(result), shape):
            return coalesced(shape, len(shape) - 1, elementwise.pack, self._warps)
        return self._fixed_result(op) or self._for_lines(op)

    def _for_lines(self, op: ir.OpView) -> Layout | None:
        """If an op walks along an outer axis, a layout in which it needs no barrier."""
        same = SameLayout.of(op)
        if not same or same.along is None or self._blocks > 1:
            return None
        tile = same.groups[0][0]
        return in_slabs(shape_of(tile), same.along, bits_of(tile), self._warps)

    def _fixed_result(self, op: ir.OpView) -> Layout | None:
        if accumulates_in_registers(op):
            return register_mma_of(self._kernel.target, op).accumulator_layout(op, self._warps)
        return layout if (layout := self._in_tmem(op)) and op.only_reads else None

    def fixed_operands(self, op: ir.OpView) -> dict[int, Layout]:
        """The layouts in which hardware takes an op's operands, by their positions."""
        if accumulates_in_registers(op):
            return register_mma_of(self._kernel.target, op).operand_layouts(op, self._warps)
        if (layout := self._in_tmem(op)) and not op.only_reads:
            return {type(op).tile.position: layout}
        return {}

    def _in_tmem(self, op: ir.OpView) -> Layout | None:
        """The layout of an op's tile, if it is on its way to or from tensor memory."""
        if isinstance(op, tw.Access) and space_of(op.memory) == "tmem":
            # A target without tensor memory keeps such a buffer in shared memory, which takes any layout.
            mma = mma_of(self._kernel.target)
            return mma.access_layout(op, self._warps) if isinstance(mma, TmemMma) else None
        return None

    def _fixed_by_hardware(self, ops: list[ir.OpView]) -> list[_Seed]:
        """Results come first, so that where the two disagree it is an operand that is converted."""
        results = [(op.result, layout) for op in ops if (layout := self._fixed_result(op))]
        operands = [(op.operands[at], layout) for op in ops for at, layout in self.fixed_operands(op).items()]
        return results + operands

    def _suggest_the_rest(self, ops: list[ir.OpView]) -> None:
        accesses = [op for op in ops if isinstance(op, tw.TileAccess) and space_of(op.memory) == "global"]
        seeds: list[tuple[ir.Value, tw.TileAccess | None]] = [(op.tile, op) for op in accesses]
        seeds += [(result, None) for op in ops for result in op.results if is_tile(result)]
        # The largest tile goes first, since a layout passes down to a smaller tile more often than up.
        for tile, access in sorted(seeds, key=lambda seed: -math.prod(shape_of(seed[0]))):
            if tile not in self.recomputed and self._class_of(tile) not in self._layouts:
                self._layouts |= self._cheapest(tile, self._suggested(tile, access))

    def _cheapest(self, tile: ir.Value, suggested: Layout) -> _Layouts:
        """What follows from a suggestion, or from another seed that reaches the same tile and wastes less."""
        usual = self._reached([(tile, suggested)])
        if self._blocks > 1 or len(usual) > _MOST_COMPARED:
            return usual
        seeds = dict.fromkeys([*self._for_transposing(tile, suggested, usual), *self._for_slicing(usual)])
        others = [each for seed in seeds if self._class_of(tile) in (each := self._reached([seed]))]
        return min([usual, *others], key=self._waste) if others else usual

    def _for_transposing(self, tile: ir.Value, suggested: Layout, usual: _Layouts) -> Iterator[_Seed]:
        """If something would be written an element at a time, and each thread has enough for vectors."""
        shape, dense = shape_of(tile), suggested.lanes[0].axis
        for root, layout in usual.items():
            for write in (access for access in self._accesses[root] if not access.only_reads):
                axis, vector = vectors_of(self._kernel, write)
                if vector == 1 or dense is None or axis in (layout.lanes[0].axis, None) or layout.contiguous(axis) > 1:
                    continue
                for other in (other for other in long_axes(shape) if other != dense):
                    yield from ((tile, each) for each in in_patches(shape, dense, other, vector, self._warps))

    def _for_slicing(self, usual: _Layouts) -> Iterator[_Seed]:
        """A layout that suits a part of a tile can hold the other parts in further registers."""
        for link in (link for root in usual for link in self._links[root]):
            part = min(link.source, link.result, key=lambda tile: math.prod(shape_of(tile)))
            if link.transfer.exchange is Exchange.BY_POSITION and self._class_of(part) not in usual:
                yield part, self._suggested(part, None)

    def _waste(self, layouts: _Layouts) -> float:
        """What a warp would spend beyond the least: on copies of elements, on accesses, and on exchanges."""
        threads, known = self._warps * WARP_SIZE, ChainMap(layouts, self._layouts)
        copies = sum(layout.register_count - math.prod(shape_of(root)) / threads for root, layout in layouts.items())
        wastes = [
            (access, wasted_by_access(self._kernel, access, layout))
            for root, layout in layouts.items()
            for access in self._accesses[root]
        ]
        for link in dict.fromkeys(link for root in layouts for link in self._links[root]):
            source, op = known.get(self._class_of(link.source)), link.result.owner
            if source and isinstance(link.transfer, Reduction):
                wastes.append((op, wasted_by_reduction(source, link.transfer.axis)))
            if self._needs_exchange(link, known):
                wastes.append((op, wasted_by_exchange(min(link.source, link.result, key=bytes_of), self._warps)))
        return copies * INSTRUCTION + sum(waste * _TRIPS ** len(serial_loops(op)) for op, waste in wastes)

    def _needs_exchange(self, link: _Link, layouts: Mapping[ir.Value, Layout]) -> bool:
        """A layout that has not passed through a broadcast may yet come back through it."""
        source, result = (layouts.get(self._class_of(tile)) for tile in (link.source, link.result))
        if source is None or result is None:
            return link.transfer.exchange in (Exchange.BY_POSITION, Exchange.BY_BYTES)
        sources = tuple(layouts.get(self._class_of(tile), source) for tile in link.result.owner.operands)
        return not link.transfer.needs_no_exchange(sources, result)

    def _suggested(self, tile: ir.Value, access: tw.TileAccess | None) -> Layout:
        """Neighbouring lanes hold neighbouring vectors, as wide as the access allows and all threads can be given."""
        shape = shape_of(tile)
        dense, vector = len(shape) - 1, elements_in(VECTOR_BYTES, bits_of(tile))
        if access is not None and space_of(access.memory) == "global":
            axis, vector = vectors_of(self._kernel, access)
            dense = dense if axis is None else axis
        share = max(1, math.prod(shape) // (self._warps * self._blocks * WARP_SIZE))
        vector = min(vector, 1 << (share.bit_length() - 1))
        return coalesced(shape, dense, vector, self._warps, self._blocks)

    def _can_recompute(self, op: ir.OpView) -> bool:
        if len(op.results) != 1 or not is_tile(op.results[0]):
            return False
        if not all(operand in self.recomputed for operand in op.operands if is_tile(operand)):
            return False
        return Recomputable.of(op) is not None if isinstance(op, tw.Op) else is_elementwise(op)

    def _class_of(self, tile: ir.Value) -> ir.Value:
        while (parent := self._parent.get(tile, tile)) != tile:
            self._parent[tile] = self._parent.get(parent, parent)
            tile = parent
        return tile

    def _unite(self, values: list[ir.Value]) -> None:
        roots = [self._class_of(value) for value in values if is_tile(value) and value not in self.recomputed]
        for root in roots[1:]:
            self._parent[root] = roots[0]

    def _join_classes(self, op: ir.OpView) -> None:
        if is_elementwise(op):
            self._unite([*op.operands, *op.results])
        if (same := SameLayout.of(op)) and same.spreads and not self._for_lines(op):
            for group in same.groups:
                self._unite(group)
        if op.regions:
            for carried in filter(is_tile, (*op.results, *block_arguments(op))):
                self._unite([carried, *(source.operands[position] for source, position in inflows(carried))])

    def _link_classes(self, op: ir.OpView) -> None:
        if isinstance(op, tw.TileAccess):
            self._accesses[self._class_of(op.tile)].append(op)
        if (same := SameLayout.of(op)) and same.lean:
            self._lean.update(self._class_of(tile) for group in same.groups for tile in group)
        if (transfer := LayoutTransfer.of(op)) and not self.is_recomputed(op):
            for source in op.operands:
                if source not in self.recomputed:
                    link = _Link(source, op.results[0], transfer)
                    self._links[self._class_of(link.source)].append(link)
                    self._links[self._class_of(link.result)].append(link)

    def _spread(self, seeds: list[_Seed]) -> None:
        self._layouts |= self._reached(seeds)

    def _reached(self, seeds: list[_Seed]) -> _Layouts:
        """What the seeds would give to classes that have no layout yet. Each takes that of the nearest."""
        found: _Layouts = {}
        queue = deque(seeds)
        while queue:
            tile, layout = queue.popleft()
            root = self._class_of(tile)
            if tile in self.recomputed or root in self._layouts or root in found:
                continue
            found[root] = layout
            for source, result, transfer in self._links[root]:
                if self._class_of(source) == root and (following := transfer.forward(shape_of(source), layout)):
                    queue.append((result, following))
                preceding = transfer.backward(shape_of(source), layout) if self._class_of(result) == root else None
                if preceding and (self._class_of(source) not in self._lean or is_lean(preceding, shape_of(source))):
                    queue.append((source, preceding))
        return found
