"""What register layouts cost a warp. The unit is a pass, in which an SM moves one line of 128 bytes."""

import math
from collections import ChainMap
from collections.abc import Mapping

import numpy as np
from mlir import ir

from tilewright.core.targets import WARP_SIZE
from tilewright.core.widths import bytes_for, elements_in
from tilewright.dialect import ops as tw
from tilewright.dialect.layouts.registers import Layout, extent, steps
from tilewright.dialect.layouts.shared import LINE_BYTES, SharedLayout
from tilewright.dialect.layouts.transfers import Exchange, Reduction
from tilewright.dialect.types import bits_of, bytes_of, memory_of, shape_of, space_of
from tilewright.pipelines.analysis.coalescing import VECTOR_BYTES, is_coalesced
from tilewright.pipelines.analysis.flow import serial_loops
from tilewright.pipelines.analysis.layout_classes import LayoutClasses, Layouts, Link
from tilewright.pipelines.analysis.views import view_of
from tilewright.pipelines.hardware.staging import staging_layout
from tilewright.pipelines.ir.kernel import Kernel

_BANK_BYTES = 4
# An SM issues four instructions in the time of a pass. A barrier takes a warp about as long as this many passes.
_INSTRUCTION, _BARRIER = 0.25, 32
# An access to a tensor also computes its address, and whether it is inside.
_GLOBAL_INSTRUCTIONS = 6
# How often a loop is taken to run.
_TRIPS = 8


def vectors_of(kernel: Kernel, access: tw.TileAccess) -> tuple[int | None, int]:
    """The axis along which an access's elements are neighbours, if any, and how many one instruction can move."""
    widest = elements_in(VECTOR_BYTES, bits_of(access.tile))
    if space_of(access.memory) != "global":
        return (memory_of(access.memory).layout.dense, widest) if space_of(access.memory) == "shared" else (None, 1)
    view = view_of(kernel, access.memory)
    return view.dense, widest if view.argument.aligned and view.dense is not None else 1


def waste(kernel: Kernel, classes: LayoutClasses, layouts: Layouts) -> float:
    """What a warp would spend beyond the least, if some classes took these layouts."""
    threads, known = kernel.warps * WARP_SIZE, ChainMap(layouts, classes.layouts)
    wastes: list[tuple[ir.OpView, float]] = []
    for root, layout in layouts.items():
        copies = layout.register_count - math.prod(shape_of(root)) / threads
        wastes += [(op, copies * _INSTRUCTION) for op in classes.arithmetic[root]]
        wastes += [(access, _of_access(kernel, access, layout)) for access in classes.accesses[root]]
    for link in classes.links_of(layouts):
        source, op = known.get(classes.root_of(link.source)), link.result.owner
        if source and isinstance(link.transfer, Reduction):
            wastes.append((op, _of_shuffles(source, link.transfer.axis)))
        if _needs_exchange(classes, link, known):
            wastes.append((op, 2 * _share(min(link.source, link.result, key=bytes_of), kernel.warps) + _BARRIER))
    return sum(passes * _TRIPS ** len(serial_loops(op)) for op, passes in wastes)


def _of_access(kernel: Kernel, access: tw.TileAccess, layout: Layout) -> float:
    """The passes beyond those that the warp's share of the bytes would need."""
    dense, widest = vectors_of(kernel, access)
    if dense is None:
        return 0
    shape, bits, run = shape_of(access.tile), bits_of(access.tile), math.gcd(layout.contiguous(dense), widest)
    starts, least = steps(layout.lanes, len(shape)), _share(access.tile, extent(layout.warps))
    if space_of(access.memory) != "global":
        passes = _bank_passes(starts, bytes_for(run, bits), memory_of(access.memory).layout) + _INSTRUCTION
        return layout.register_count // run * passes - least
    line = np.where(np.arange(len(shape)) == dense, elements_in(LINE_BYTES, bits), 1)
    direct = len(np.unique(starts // line, axis=0)) + _GLOBAL_INSTRUCTIONS * _INSTRUCTION
    staged = _bank_passes(starts, bytes_for(run, bits), staging_layout(kernel, access)) + _INSTRUCTION
    if access.only_reads:
        # A loop's load may or may not come through a ring.
        passes = max(direct, staged) if serial_loops(access) and widest > 1 else direct
    else:
        passes = direct if is_coalesced(layout, shape, dense, bits) else staged
    return layout.register_count // run * passes - least


def _of_shuffles(layout: Layout, axis: int) -> float:
    """Each of a thread's partial results takes a shuffle for every halving of the lanes that share it."""
    lanes = extent(digit for digit in layout.lanes if digit.axis == axis)
    return layout.without(axis).register_count * math.log2(lanes)


def _needs_exchange(classes: LayoutClasses, link: Link, layouts: Mapping[ir.Value, Layout]) -> bool:
    """A layout that has not passed through a broadcast may yet come back through it."""
    source, result = (layouts.get(classes.root_of(tile)) for tile in (link.source, link.result))
    if source is None or result is None:
        return link.transfer.exchange in (Exchange.BY_POSITION, Exchange.BY_BYTES)
    sources = tuple(layouts.get(classes.root_of(tile), source) for tile in link.result.owner.operands)
    return not link.transfer.needs_no_exchange(sources, result)


def _share(tile: ir.Value, warps: int) -> float:
    return bytes_of(tile) / (warps * LINE_BYTES)


def _bank_passes(starts: np.ndarray, size: int, buffer: SharedLayout) -> int:
    """For `size` bytes from each lane's start. Lanes go a line's worth at a time, and each bank gives a word a pass."""
    words = buffer.offset(buffer.row_of([*starts.T]), starts[:, buffer.dense]) // _BANK_BYTES
    together = words.reshape(-1, min(LINE_BYTES // size, WARP_SIZE))
    return sum(int(np.bincount(np.unique(each) % (LINE_BYTES // _BANK_BYTES)).max()) for each in together)
