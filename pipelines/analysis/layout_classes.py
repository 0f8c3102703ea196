"""Which tiles must share a register layout, and how a layout spreads from some of them to others."""

from collections import defaultdict, deque
from typing import NamedTuple

from mlir import ir

from tilewright.dialect import ops as tw
from tilewright.dialect.interfaces import Recomputable, SameLayout
from tilewright.dialect.layouts.registers import Layout
from tilewright.dialect.layouts.reshaping import is_lean
from tilewright.dialect.layouts.transfers import LayoutTransfer
from tilewright.dialect.types import bits_of, is_tile, shape_of
from tilewright.pipelines.analysis.coalescing import in_slabs
from tilewright.pipelines.analysis.flow import inflows
from tilewright.pipelines.ir.kernel import Kernel
from tilewright.pipelines.ir.rewrite import block_arguments, is_elementwise

Seed = tuple[ir.Value, Layout]
# By the roots of classes.
Layouts = dict[ir.Value, Layout]


class Link(NamedTuple):
    source: ir.Value
    result: ir.Value
    transfer: LayoutTransfer


def layout_for_lines(kernel: Kernel, op: ir.OpView) -> Layout | None:
    """If an op walks along an outer axis, as a scan may: a layout in which it needs no barrier."""
    same = SameLayout.of(op)
    if not same or same.along is None or kernel.cluster > 1:
        return None
    tile = same.groups[0][0]
    return in_slabs(shape_of(tile), same.along, bits_of(tile), kernel.warps)


class LayoutClasses:
    """Tiles that meet elementwise, or that one loop carries, form a class with one layout.

    The ops that declare a `LayoutTransfer` are `links` between classes. The `recomputed` tiles depend on no memory.
    They join no class, because any layout can compute them. All the tables are keyed by the classes' roots.
    """

    def __init__(self, kernel: Kernel, ops: list[ir.OpView]) -> None:
        self.recomputed: set[ir.Value] = set()
        self.layouts: Layouts = {}
        self.links: dict[ir.Value, list[Link]] = defaultdict(list)
        self.accesses: dict[ir.Value, list[tw.TileAccess]] = defaultdict(list)
        self.arithmetic: dict[ir.Value, list[ir.OpView]] = defaultdict(list)
        self._lean: set[ir.Value] = set()
        # A union-find forest.
        self._parent: dict[ir.Value, ir.Value] = {}
        for op in filter(self._can_recompute, ops):
            self.recomputed.add(op.result)
        for op in ops:
            self._join(kernel, op)
        for op in ops:
            self._note(op)

    def root_of(self, tile: ir.Value) -> ir.Value:
        while (parent := self._parent.get(tile, tile)) != tile:
            self._parent[tile] = self._parent.get(parent, parent)
            tile = parent
        return tile

    def layout_of(self, tile: ir.Value) -> Layout | None:
        return self.layouts.get(self.root_of(tile))

    def is_recomputed(self, op: ir.OpView) -> bool:
        return len(op.results) == 1 and op.results[0] in self.recomputed

    def links_of(self, layouts: Layouts) -> list[Link]:
        return list(dict.fromkeys(link for root in layouts for link in self.links[root]))

    def reached(self, seeds: list[Seed]) -> Layouts:
        """What the seeds would give to classes that have no layout yet. Each takes that of the nearest."""
        found: Layouts = {}
        queue = deque(seeds)
        while queue:
            tile, layout = queue.popleft()
            root = self.root_of(tile)
            if tile in self.recomputed or root in self.layouts or root in found:
                continue
            found[root] = layout
            for source, result, transfer in self.links[root]:
                if self.root_of(source) == root and (following := transfer.forward(shape_of(source), layout)):
                    queue.append((result, following))
                preceding = transfer.backward(shape_of(source), layout) if self.root_of(result) == root else None
                if preceding and (self.root_of(source) not in self._lean or is_lean(preceding, shape_of(source))):
                    queue.append((source, preceding))
        return found

    def _can_recompute(self, op: ir.OpView) -> bool:
        if len(op.results) != 1 or not is_tile(op.results[0]):
            return False
        if not all(operand in self.recomputed for operand in op.operands if is_tile(operand)):
            return False
        return Recomputable.of(op) is not None if isinstance(op, tw.Op) else is_elementwise(op)

    def _unite(self, values: list[ir.Value]) -> None:
        roots = [self.root_of(value) for value in values if is_tile(value) and value not in self.recomputed]
        for root in roots[1:]:
            self._parent[root] = roots[0]

    def _join(self, kernel: Kernel, op: ir.OpView) -> None:
        if is_elementwise(op):
            self._unite([*op.operands, *op.results])
        if (same := SameLayout.of(op)) and same.spreads and not layout_for_lines(kernel, op):
            for group in same.groups:
                self._unite(group)
        if op.regions:
            for carried in filter(is_tile, (*op.results, *block_arguments(op))):
                self._unite([carried, *(source.operands[position] for source, position in inflows(carried))])

    def _note(self, op: ir.OpView) -> None:
        if isinstance(op, tw.TileAccess):
            self.accesses[self.root_of(op.tile)].append(op)
        elif isinstance(op, tw.Reduce):
            self.arithmetic[self.root_of(op.sources[0])].append(op)
        elif is_elementwise(op) and is_tile(op.results[0]):
            self.arithmetic[self.root_of(op.results[0])].append(op)
        if (same := SameLayout.of(op)) and same.lean:
            self._lean.update(self.root_of(tile) for group in same.groups for tile in group)
        if (transfer := LayoutTransfer.of(op)) and not self.is_recomputed(op):
            for source in (source for source in op.operands if source not in self.recomputed):
                link = Link(source, op.results[0], transfer)
                self.links[self.root_of(link.source)].append(link)
                self.links[self.root_of(link.result)].append(link)
