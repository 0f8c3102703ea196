"""What a register layout costs a warp. The unit is a pass, in which an SM moves one line of 128 bytes."""

import math

import numpy as np
from mlir import ir

from tilewright.core.targets import WARP_SIZE
from tilewright.core.widths import bytes_for, elements_in
from tilewright.dialect import ops as tw
from tilewright.dialect.layouts.registers import Layout, extent, steps
from tilewright.dialect.layouts.shared import LINE_BYTES, SharedLayout
from tilewright.dialect.types import bits_of, bytes_of, memory_of, shape_of, space_of
from tilewright.pipelines.analysis.coalescing import VECTOR_BYTES, is_coalesced
from tilewright.pipelines.analysis.views import view_of
from tilewright.pipelines.hardware.staging import staging_layout
from tilewright.pipelines.ir.kernel import Kernel

_BANK_BYTES = 4
# An SM issues four instructions in the time of a pass. A barrier takes a warp about as long as this many passes.
INSTRUCTION, _BARRIER = 0.25, 32


def vectors_of(kernel: Kernel, access: tw.TileAccess) -> tuple[int | None, int]:
    """The axis along which an access's elements are neighbours, if any, and how many one instruction can move."""
    widest = elements_in(VECTOR_BYTES, bits_of(access.tile))
    if space_of(access.memory) != "global":
        return (memory_of(access.memory).layout.dense, widest) if space_of(access.memory) == "shared" else (None, 1)
    view = view_of(kernel, access.memory)
    return view.dense, widest if view.argument.aligned and view.dense is not None else 1


def wasted_by_access(kernel: Kernel, access: tw.TileAccess, layout: Layout) -> float:
    """The passes beyond those that the warp's share of the bytes would need."""
    dense, widest = vectors_of(kernel, access)
    if dense is None:
        return 0
    shape, bits, run = shape_of(access.tile), bits_of(access.tile), math.gcd(layout.contiguous(dense), widest)
    starts, least = steps(layout.lanes, len(shape)), _share(access.tile, extent(layout.warps))
    if space_of(access.memory) == "shared":
        passes = _bank_passes(starts, bytes_for(run, bits), memory_of(access.memory).layout)
    elif access.only_reads or is_coalesced(layout, shape, dense, bits):
        line = np.where(np.arange(len(shape)) == dense, elements_in(LINE_BYTES, bits), 1)
        passes = len(np.unique(starts // line, axis=0))
    else:
        # `stage-stores` will send it through a buffer.
        passes = _bank_passes(starts, bytes_for(run, bits), staging_layout(kernel, access))
    return layout.register_count // run * (passes + INSTRUCTION) - least


def wasted_by_reduction(layout: Layout, axis: int) -> float:
    """Each of a thread's partial results takes a shuffle for every halving of the lanes that share it."""
    lanes = extent(digit for digit in layout.lanes if digit.axis == axis)
    return layout.without(axis).register_count * math.log2(lanes)


def wasted_by_exchange(tile: ir.Value, warps: int) -> float:
    """If a tile passes from some threads to others through shared memory."""
    return 2 * _share(tile, warps) + _BARRIER


def _share(tile: ir.Value, warps: int) -> float:
    return bytes_of(tile) / (warps * LINE_BYTES)


def _bank_passes(starts: np.ndarray, size: int, buffer: SharedLayout) -> int:
    """For `size` bytes from each lane's start. Lanes go a line's worth at a time, and each bank gives a word a pass."""
    words = buffer.offset(buffer.row_of(starts.T), starts[:, buffer.dense]) // _BANK_BYTES
    together = words.reshape(-1, min(LINE_BYTES // size, WARP_SIZE))
    return sum(int(np.bincount(np.unique(each) % (LINE_BYTES // _BANK_BYTES)).max()) for each in together)
