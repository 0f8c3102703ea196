"""Turns each long copy of single elements into a loop over slices of its tile.

Each thread still moves the same elements, so the barriers that were verified for the whole copy serve the loop.
"""

from mlir import ir

from tilewright.dialect import ops as tw
from tilewright.dialect.layouts.registers import Layout, extent
from tilewright.dialect.types import element_of, layout_of, memory_of, shape_of, space_of, tile_type
from tilewright.pipelines.analysis.copies import MOST_UNROLLED, long_copy_from
from tilewright.pipelines.analysis.views import GlobalAccesses
from tilewright.pipelines.ir.integer import Int, index, value_of
from tilewright.pipelines.ir.kernel import Kernel
from tilewright.pipelines.ir.rewrite import before, block_of, constant_of, is_elementwise, rebuilt
from tilewright.pipelines.lowering.context import rolled_loop


def roll_copies(kernel: Kernel) -> None:
    pairs = [(load, store) for load in kernel.walk(tw.Load) if (store := long_copy_from(kernel, load))]
    if not pairs:
        return
    tensors = GlobalAccesses(kernel)
    for load, store in [pair for pair in pairs if _can_wait(*pair, tensors)]:
        # Past its tile, a load could race with another program's writes.
        may_read_on = space_of(load.memory) != "global" or tensors.is_constant(load)
        if cut := _cut(store, may_read_on):
            _roll(load, store, *cut)


def _can_wait(load: tw.Load, store: tw.Store, tensors: GlobalAccesses) -> bool:
    """Whether the load would read the same where the store is."""
    if space_of(load.memory) == "global" and tensors.is_constant(load):
        return True
    statements = list(block_of(load))
    between = statements[statements.index(load) + 1 : statements.index(store)]
    return all(is_elementwise(op) or isinstance(op, tw.Alloc) or (isinstance(op, tw.Op) and op.pure) for op in between)


def _cut(store: tw.Store, may_read_on: bool) -> tuple[int, Layout] | None:
    """The axis of a thread's slowest registers, and the layout of a slice along it."""
    layout = layout_of(store.tile)
    *inner, outer = layout.registers
    if outer.axis is None or outer != layout.along(outer.axis)[-1]:
        return None
    length, may_overrun = shape_of(store.tile)[outer.axis], may_read_on and _ends_with_its_buffer(store, outer.axis)
    for size in range(max(MOST_UNROLLED // extent(inner), 1), 0, -1):
        if may_overrun or length % (size * outer.stride) == 0:
            return outer.axis, Layout((*inner, outer._replace(size=size)), *layout.levels[1:])
    return None


def _ends_with_its_buffer(store: tw.Store, axis: int) -> bool:
    """Whether the store would drop whatever lay beyond its tile along an axis."""
    if space_of(store.memory) != "shared" or (offset := constant_of(store.offsets[axis])) is None:
        return False
    return bool(offset + shape_of(store.tile)[axis] >= memory_of(store.memory).layout.shape[axis])


def _roll(load: tw.Load, store: tw.Store, axis: int, layout: Layout) -> None:
    shape, step = shape_of(load.tile), layout.reach(axis)
    part = tile_type((*shape[:axis], step, *shape[axis + 1 :]), element_of(load.tile), layout)
    with before(store, load), rolled_loop(0, shape[axis], step) as start:
        tile = rebuilt(load, [load.memory, *_moved(load.offsets, axis, start)], [part]).results[0]
        rebuilt(store, [store.memory, tile, *_moved(store.offsets, axis, start)], [])
    store.erase()
    load.erase()


def _moved(offsets: list[ir.Value], axis: int, distance: Int) -> list[ir.Value]:
    moved = value_of(index(offsets[axis]) + distance, offsets[axis].type.width)
    return [*offsets[:axis], moved, *offsets[axis + 1 :]]
