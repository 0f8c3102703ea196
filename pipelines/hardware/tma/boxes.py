"""Which accesses TMA can make, and the boxes that a copy is cut into."""

import itertools
import math
from collections.abc import Sequence

from mlir import ir

from tilewright.core.targets import Target
from tilewright.core.widths import bytes_for, elements_in
from tilewright.dialect.declare import present
from tilewright.dialect.layouts.shared import CHUNK_BYTES, LINE_BYTES, SWIZZLE_ROWS, SharedLayout
from tilewright.pipelines.analysis.integers import is_non_negative, multiple_of
from tilewright.pipelines.analysis.views import View, view_of
from tilewright.pipelines.ir.kernel import Kernel

ADDABLE = ("f16", "bf16", "f32", "i32")
_LONGEST_STEP = 8


def obstacle(
    kernel: Kernel,
    memory: ir.Value,
    offsets: Sequence[ir.Value],
    shape: tuple[int, ...],
    layout: SharedLayout,
    stores: bool,
) -> str | None:
    """Why TMA cannot copy a tile of this shape between a view and a buffer, or None if it can."""
    if kernel.target.tma is None:
        return f"{kernel.target} has no such unit"
    view, most_axes = view_of(kernel, memory), kernel.target.tma.most_axes
    name = view.argument.name
    if view.argument.kind == "list":
        return f"{name} is a list, whose tensors are known only on the device"
    if view.regrouped:
        return f"the strides of this reshaped view of {name} are known only on the device"
    if view.dense is None:
        return f"no axis of this view of {name} has a stride of 1"
    if not view.argument.aligned:
        return f"the address or a stride of {name} is not a multiple of 16 bytes"
    if view.dense in view.bounded or len(view.bounded) > 1:
        return "TMA clips a view along one axis at most, and not along the dense one"
    if view.argument.rank - len(merged_axes(kernel.target, view)) + 2 * len(view.bounded) > most_axes:
        return f"TMA takes {most_axes} axes at most, and a slice counts as two more"
    if multiple_of(offsets[view.dense]) % elements_in(CHUNK_BYTES, layout.bits):
        return "the offset along the dense axis is not known to be a multiple of 16 bytes"
    if not all(is_non_negative(offsets[axis]) for axis in (range(len(shape)) if stores else view.bounded)):
        return "an offset may be negative"
    for axis in (axis for axis, own in enumerate(view.axes) if own in view.stepped):
        if reason := _stepping_obstacle(kernel.target, view, axis, offsets[axis], shape[axis], stores):
            return reason
    if layout.dense != view.dense:
        return "the tensor cores need this operand with its other axis dense"
    if box_for(kernel.target, shape, layout) is None:
        return f"a {'x'.join(map(str, shape))} tile cannot be cut into TMA boxes, whose rows are multiples of 16 bytes"
    return None


def merged_axes(target: Target, view: View) -> tuple[int, ...]:
    """If a view has too many axes, those that it takes one index of count as one. These are all but the first."""
    indexed = [axis for axis in range(view.argument.rank) if axis not in view.axes]
    has_too_many = view.argument.rank + 2 * len(view.bounded) > present(target.tma).most_axes
    # Their joint coordinate must fit in 32 bits.
    return tuple(indexed[1:]) if has_too_many and not view.argument.wide else ()


def _stepping_obstacle(
    target: Target, view: View, axis: int, offset: ir.Value, extent: int, stores: bool
) -> str | None:
    start, step = view.stepped[view.axes[axis]]
    if stores or axis in view.bounded:
        return "TMA takes a step only in a load, and only along an axis that runs to the tensor's end"
    if step is None or not 0 < step <= _LONGEST_STEP:
        return f"TMA takes only a constant step from 1 to {_LONGEST_STEP}"
    if extent * step > (most := present(target.tma).most_box_extent):
        return f"a TMA box spans at most {most} elements along an axis, counting those that it skips"
    if not is_non_negative(offset) and (start is None or start >= step):
        return "an offset may be negative, and would reach the elements before the view's start"
    return None


def box_for(target: Target, shape: tuple[int, ...], layout: SharedLayout, parts: int = 1) -> tuple[int, ...] | None:
    """The largest box that tiles the first `shape` elements of a buffer, in a multiple of `parts` along its rows."""
    most, cut = present(target.tma).most_box_extent, cut_axis(shape, layout)
    inner = [axis for axis in layout.row_axes if axis != cut]
    if layout.width > most or layout.row_bytes % CHUNK_BYTES or shape[layout.dense] % layout.width:
        return None
    if any(shape[axis] != layout.shape[axis] or shape[axis] > most for axis in inner):
        return None
    if shape[layout.dense] > layout.width and layout.panel_bytes % LINE_BYTES:
        return None
    box = list(shape)
    box[layout.dense] = layout.width
    if cut is None:
        return tuple(box) if parts == 1 else None
    step_bytes = math.prod(shape[axis] for axis in inner) * layout.row_bytes
    for count in range(parts, shape[cut] + 1, parts):
        box[cut], uneven = divmod(shape[cut], count)
        starts_on_lines = count == 1 or box[cut] * step_bytes % LINE_BYTES == 0
        if not uneven and box[cut] <= most and starts_on_lines:
            return tuple(box)
    return None


def edge_strip(
    target: Target, shape: tuple[int, ...], layout: SharedLayout, axis: int | None, least: int
) -> tuple[int, ...] | None:
    """The shape of the strips in which a tile that crosses the end of an axis can be fetched, if it has several.

    There must be at least `least` whole ones.
    """
    if axis is None or axis not in (layout.dense, cut_axis(shape, layout)):
        return None
    # Each strip takes an instruction, which costs as much as padding a dozen rows.
    quarter = max(-(-shape[axis] // (4 * SWIZZLE_ROWS)), 2) * SWIZZLE_ROWS
    extent = layout.width if axis == layout.dense else quarter
    strip = (*shape[:axis], extent, *shape[axis + 1 :])
    step_bytes = bytes_for(layout.rows, layout.bits) if axis == layout.dense else layout.row_bytes
    is_aligned = extent * step_bytes % LINE_BYTES == 0
    has_enough = extent < shape[axis] and least * extent <= shape[axis]
    return strip if has_enough and is_aligned and box_for(target, strip, layout) else None


def cut_axis(shape: tuple[int, ...], layout: SharedLayout) -> int | None:
    """The outermost axis of a buffer's rows, the only one of them that may take several boxes."""
    return next((axis for axis in layout.row_axes if layout.shape[axis] > 1), None)


def corners(shape: tuple[int, ...], box: tuple[int, ...]) -> list[tuple[int, ...]]:
    return list(itertools.product(*(range(0, extent, step) for extent, step in zip(shape, box, strict=True))))
