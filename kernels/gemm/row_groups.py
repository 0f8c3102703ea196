"""The tile loop of every product whose groups are runs of rows."""

from collections.abc import Callable, Sequence
from typing import Any

import tilewright as tw
from tilewright.kernels.gemm import epilogues

# Extras are indexed as (group, row, column), whichever way the groups run.
_ROW_AXIS = 1


def for_each_tile(
    ends: tw.Tensor,
    shape: Sequence[Any],
    tile: tuple[int, int],
    multiply: Callable[..., list[tw.Tile]],
    epilogue: tuple[epilogues.Epilogue | None, Sequence[Any], Sequence[epilogues.Axes | None]],
    store: Callable[..., None],
) -> None:
    """In a kernel. `epilogue` comes with its extras and their axes.

    `multiply(rows, group, corner, is_listed)` gives a tile's sums, and `store(rows, corner, results)` takes its
    results. The rows after the last end are one more group, which is not listed, and must sum to zero.
    """
    function, extras, extra_axes = epilogue
    for g, m, n in tw.tiles(lambda g: (g.size, shape[1]), tile, groups=tw.segments(ends, shape[0], rest=True)):
        rows, is_listed = slice(g.start, g.stop), g.number < ends.shape[0]
        sums = multiply(rows, g.number, (m, n), is_listed)
        own = [_rows_of(each, axes, rows) for each, axes in zip(extras, extra_axes, strict=True)]
        results = epilogues.apply_epilogue(function, sums, own, extra_axes, (g.number, m, n))
        store(rows, (m, n), [tw.where(is_listed, each, tw.zeros_like(each)) if function else each for each in results])


def storing_in(out: Sequence[tw.Tensor]) -> Callable[..., None]:
    def store(rows: slice, corner: Any, results: list[tw.Tile]) -> None:
        for output, result in zip(out, results, strict=True):
            output[rows].store(corner, result)

    return store


def _rows_of(extra: Any, axes: epilogues.Axes | None, rows: slice) -> Any:
    return extra[tuple(rows if axis == _ROW_AXIS else slice(None) for axis in axes)] if axes else extra
