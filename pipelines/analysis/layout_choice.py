"""Chooses a register layout for each tile, so that few of them have to change layout."""

import math

from mlir import ir

from tilewright.dialect import ops as tw
from tilewright.dialect.interfaces import Elementwise
from tilewright.dialect.layouts.registers import Layout
from tilewright.dialect.types import is_tile, shape_of, space_of
from tilewright.pipelines.analysis.coalescing import coalesced
from tilewright.pipelines.analysis.layout_classes import LayoutClasses, Seed, layout_for_lines
from tilewright.pipelines.analysis.layout_search import cheapest, usual_layout
from tilewright.pipelines.hardware.protocol import TmemMma
from tilewright.pipelines.hardware.units import accumulates_in_registers, mma_of, register_mma_of
from tilewright.pipelines.ir.kernel import Kernel


class LayoutChoice:
    """Layouts that hardware fixes spread first, then those of scans, and then those that suit accesses to memory."""

    def __init__(self, kernel: Kernel) -> None:
        self._kernel, self._warps, ops = kernel, kernel.warps, list(kernel.walk())
        self._classes = classes = LayoutClasses(kernel, ops)
        self.recomputed, self.is_recomputed = classes.recomputed, classes.is_recomputed
        classes.layouts |= classes.reached(self._fixed_by_hardware(ops))
        for op in ops:
            if layout := layout_for_lines(kernel, op):
                classes.layouts |= classes.reached([(tile, layout) for tile in (*op.operands, *op.results)])
        self._suggest_the_rest(ops)

    def of(self, tile: ir.Value) -> Layout:
        return self._classes.layout_of(tile) or usual_layout(self._kernel, tile)

    def of_group(self, values: list[ir.Value]) -> Layout:
        """For tiles that must agree. One that is recomputed can follow the others at no cost."""
        return self.of(min(filter(is_tile, values), key=lambda tile: tile in self.recomputed))

    def of_access(self, op: tw.TileAccess) -> Layout:
        return usual_layout(self._kernel, op.tile, op) if op.tile in self.recomputed else self.of(op.tile)

    def required(self, op: ir.OpView, result: ir.Value) -> Layout | None:
        """The layout in which an op must give a result, if it has no choice."""
        elementwise, shape = Elementwise.of(op), shape_of(result)
        if elementwise and not elementwise.suits(self.of(result), shape):
            return coalesced(shape, len(shape) - 1, elementwise.pack, self._warps)
        return self._fixed_result(op) or layout_for_lines(self._kernel, op)

    def _fixed_result(self, op: ir.OpView) -> Layout | None:
        if accumulates_in_registers(op):
            return register_mma_of(self._kernel.target, op).accumulator_layout(op, self._warps)
        return layout if (layout := self._in_tmem(op)) and op.only_reads else None

    def fixed_operands(self, op: ir.OpView) -> dict[int, Layout]:
        """The layouts in which hardware takes an op's operands, by their positions."""
        if accumulates_in_registers(op):
            layouts = register_mma_of(self._kernel.target, op).operand_layouts(op, self._warps)
            return {position: layout for position, layout in layouts.items() if is_tile(op.operands[position])}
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

    def _fixed_by_hardware(self, ops: list[ir.OpView]) -> list[Seed]:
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
            if tile not in self.recomputed and not self._classes.layout_of(tile):
                self._classes.layouts |= cheapest(self._kernel, self._classes, tile, access)
