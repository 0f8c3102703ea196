import itertools
from collections import Counter
from collections.abc import Iterator

from mlir import ir

from tilewright.core.widths import elements_in
from tilewright.dialect import ops as tw
from tilewright.dialect.declare import Stage, present
from tilewright.dialect.layouts.registers import Layout
from tilewright.dialect.layouts.shared import SWIZZLE_ROWS, SharedLayout
from tilewright.dialect.locations import renamed
from tilewright.dialect.types import (
    bits_of,
    element_of,
    laid_out,
    layout_of,
    memory_of,
    shared_type,
)
from tilewright.pipelines.analysis.budget import Frugality
from tilewright.pipelines.analysis.coalescing import VECTOR_BYTES, coalesced, coalesced_in_bands, warp_patch
from tilewright.pipelines.analysis.stores import PlainStore, stores_to_stage
from tilewright.pipelines.analysis.views import GlobalAccesses, may_follow, view_of, writes_global
from tilewright.pipelines.hardware.staging import staging_layout
from tilewright.pipelines.hardware.tma import boxes as tma
from tilewright.pipelines.ir.kernel import Kernel
from tilewright.pipelines.ir.rewrite import at_start, before, block_of, precedes, store_whole, users
from tilewright.pipelines.passes.registry import kernel_pass


@kernel_pass(on=Stage.TILE)
def stage_stores(kernel: Kernel) -> None:
    """Sends stores whose lanes would scatter through shared memory, and from there by asynchronous TMA.

    Buffers alternate, so a store is awaited only when its buffer is next needed. Where TMA cannot take a store,
    its tile changes to a coalesced layout instead.
    """
    tensors = GlobalAccesses(kernel)
    buffer_types: dict[PlainStore, ir.Type] = {}
    for store in stores_to_stage(kernel):
        layout = staging_layout(kernel, store)
        if reason := _obstacle(kernel, store, layout, tensors):
            kernel.remark(store, f"this store does not use TMA: {reason}")
            _coalesce(kernel, store, layout.dense)
        else:
            buffer_types[store] = shared_type(store.box, element_of(store.tile), layout)

    # Stores with one type of buffer take turns at the same few.
    counts = Counter(buffer_types.values())
    pools: dict[ir.Type, Iterator[ir.Value]] = {}
    for store, kind in buffer_types.items():
        if kind not in pools:
            pools[kind] = itertools.cycle(_new_buffers(kernel, store, kind, most=counts[kind]))
        buffer = next(pools[kind])
        with before(store):
            store_whole(buffer, store.tile)
            band, across = _patch(kernel, store, kind)
            tw.TmaStore(store.memory, buffer, store.offsets, add=store.is_atomic, band=band, across=across)
            tw.StoreCommit()
        store.erase()


def _new_buffers(kernel: Kernel, store: tw.TileAccess, kind: ir.Type, most: int) -> list[ir.Value]:
    count = 1 if Frugality.of(kernel) else min(most, kernel.options.store_buffers or 2)
    name = f"staging for {view_of(kernel, store.memory).argument.name}"
    with at_start(kernel.body, store), renamed(store.location, name):
        return [tw.Alloc(kind).buffer for _ in range(count)]


def _patch(kernel: Kernel, store: tw.TileAccess, buffer: ir.Type) -> tuple[int | None, int]:
    """What each warp can send by itself, so that one warpgroup's epilogue hides behind another's MMAs."""
    patch, layout = warp_patch(layout_of(store.tile), store.box[-1]), memory_of(buffer).layout
    if patch is None or layout.row_axes != [0] or not layout.swizzle:
        return None, 1
    band, across = patch
    fits_a_box = band <= present(kernel.target.tma).most_box_extent and layout.panels % across == 0
    divides_rows = band % SWIZZLE_ROWS == 0 and layout.rows % (band * kernel.warps // across) == 0
    return patch if fits_a_box and divides_rows else (None, 1)


def _obstacle(kernel: Kernel, store: tw.TileAccess, layout: SharedLayout, tensors: GlobalAccesses) -> str | None:
    if isinstance(store, tw.RowAccess):
        return "its rows are not consecutive"
    if store.is_atomic and str(element_of(store.tile)) not in tma.ADDABLE:
        return f"TMA cannot add {element_of(store.tile)}"
    # A release waits for TMA, and an acquire fences it.
    rivals = [rival for rival in tensors.rivals(store) if tensors.tensor_of(rival) == tensors.tensor_of(store)]
    # A load went into a ring only if no write can precede it, though it may now stand with later ones of its slot.
    for rival in (rival for rival in rivals if not isinstance(rival, tw.TmaLoad)):
        if may_follow(store, rival) or (writes_global(rival) and may_follow(rival, store)):
            return "another access may touch the same elements, and TMA would not keep their order"
    return tma.obstacle(kernel, store.memory, store.offsets, store.box, layout, stores=True)


def _coalesce(kernel: Kernel, store: PlainStore, dense: int) -> None:
    is_aligned = view_of(kernel, store.memory).argument.aligned
    vector = elements_in(VECTOR_BYTES, bits_of(store.tile)) if is_aligned else 1
    # In bands, elements stay within their warps, and the conversion needs no barrier across them.
    banded = coalesced_in_bands(store.box, vector, layout_of(store.tile)) if dense == 1 else None
    layout = banded or coalesced(store.box, dense, vector, kernel.warps)
    with before(store):
        store.tile = tw.Convert(store.tile, laid_out(store.tile, layout)).tile
        if isinstance(store, tw.Scatter):
            store.rows = _rows_in(store, store.rows_follow_tile.given(layout))


def _rows_in(store: tw.Scatter, layout: Layout) -> ir.Value:
    """The slices of one scatter share their row numbers, which are converted once."""
    wanted = laid_out(store.rows, layout)
    for convert in (user for user in users(store.rows) if isinstance(user, tw.Convert)):
        if convert.tile.type == wanted and block_of(convert) == block_of(store) and precedes(convert, store):
            return convert.tile
    return tw.Convert(store.rows, wanted).tile
