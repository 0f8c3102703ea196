"""Ops that declare buffers on the chip, and view them."""

from tilewright.dialect.attributes import INT
from tilewright.dialect.declare import Attribute, Count, Operand, Result, Stage, rule
from tilewright.dialect.interfaces import (
    BufferDeclaration,
    BufferView,
)
from tilewright.dialect.layouts.shared import SharedLayout
from tilewright.dialect.types import (
    ANY_TMEM,
    RING,
    SHARED,
    TMEM,
    bytes_of,
    memory_of,
    space_of,
)


def is_unset_or_aligned(offset: int | None, alignment: int) -> bool:
    """The rule for an offset that placement fills in."""
    return offset is None or (offset >= 0 and offset % alignment == 0)


class Alloc(BufferDeclaration, name="alloc"):
    """A buffer that belongs to one block. Its contents are undefined each time the op is reached.

    With a `ring`, it has one copy for each stage, and is reached through `tw.stage`. Placement sets `offset`, in
    bytes of shared memory, and `stride`, the distance between copies.
    """

    buffer = Result(SHARED | ANY_TMEM)
    ring = Operand(RING, count=Count.OPTIONAL)
    offset = Attribute(INT, None)
    stride = Attribute(INT, None)

    @rule("a shared buffer's offset and stride must be non-negative multiples of its alignment")
    def placement_is_aligned(self) -> bool:
        if space_of(self.buffer) != "shared":
            return True
        alignment = memory_of(self.buffer).layout.alignment
        return is_unset_or_aligned(self.offset, alignment) and is_unset_or_aligned(self.stride, alignment)


class Reinterpret(BufferView, name="reinterpret", stage=Stage.ASYNC, pure=True):
    """The bytes of a buffer under another type.

    A row-major buffer may change its shape and its element type. A swizzled one may have its dense axis elsewhere,
    which transposes a matrix, and its other axes merged or split; and it may show only its first panels. In TMem, a
    matrix may show its first columns as another matrix with the same rows.
    """

    source = Operand(SHARED | TMEM)
    view = Result(SHARED | TMEM)

    @rule("a view in TMem must be a matrix with its source's rows, and no more columns")
    def view_is_in_same_cells(self) -> bool:
        source, view = memory_of(self.source).tmem, memory_of(self.view).tmem
        if source is None or view is None:
            return source == view
        has_same_rows = (view.shape[0], view.quarters) == (source.shape[0], source.quarters)
        return len(source.shape) == len(view.shape) == 2 and has_same_rows and view.columns <= source.columns

    @rule("both buffers must be row-major, unswizzled and of one size, or have the same swizzled rows")
    def both_have_the_same_bytes(self) -> bool:
        if space_of(self.source) == "tmem":
            return True
        layouts = [memory_of(value).layout for value in (self.source, self.view)]
        if all(layout.swizzle for layout in layouts):
            whole, shown = (each.shape[each.dense] for each in layouts)
            is_within = shown == whole or (shown < whole and shown % layouts[1].width == 0)
            return is_within and len({(each.bits, each.swizzle, each.rows) for each in layouts}) == 1
        plain = all(layout == SharedLayout.plain(layout.shape, layout.bits) for layout in layouts)
        return plain and bytes_of(self.source) == bytes_of(self.view)
