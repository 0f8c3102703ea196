"""The kernels that softmax and the norms share.

A row is cut into parts, one for each block. A `Method` measures a part, merges the statistics of two, and finishes a
part given those of the whole row. A row that fits in a cluster is read once, by `normalize_rows`. Any other takes
`measure_parts`, `merge_parts` and `finish_parts`.
"""

import enum
from collections.abc import Sequence
from typing import Any, ClassVar, Protocol, TypeAlias

import tilewright as tw

Statistics: TypeAlias = tuple[tw.Tile, ...]
Operands: TypeAlias = tuple[tw.Tensor | None, ...]


class Varies(enum.Enum):
    """What an operand's value depends on. It reaches a kernel without the axes that it does not."""

    BY_ELEMENT = enum.auto()
    BY_COLUMN = enum.auto()
    BY_ROW = enum.auto()


def compute_dtype(dtype: tw.DType) -> tw.DType:
    return tw.float64 if dtype == tw.float64 else tw.float32


class Window:
    """One tile of tensors of the shape (*batch, rows, columns). It is seen as (rows, parts, columns of a part).

    The compiler gives each block of a cluster one stretch of the columns, so a reduction along the last axis stays
    within a block.
    """

    def __init__(
        self, x: tw.Tensor, operands: Operands, varies: Sequence[Varies], at: Sequence[tw.Tile], shape: Sequence[int]
    ) -> None:
        *batch, self.row, self.column = at
        self.batch, self.shape, self.dtype = tuple(batch), tuple(shape), compute_dtype(x.dtype)
        self._x, self._operands, self._varies = x, operands, varies
        self.stored_dtypes = [None if tensor is None else tensor.dtype for tensor in (x, *operands)]

    def counts(self) -> tw.Tile:
        """How many columns of each part lie inside the tensor."""
        _, parts, columns = self.shape
        left = tw.minimum(self._x.shape[-1] - self.column, parts * columns).to(tw.int32)
        return tw.clip(left - tw.arange(parts)[None, :, None] * columns, 0, columns)

    def padded(self, tile: tw.Tile, fill: float) -> tw.Tile:
        """The tile, with `fill` beyond the end of the row."""
        return tw.where(tw.arange(self.shape[2]) < self.counts(), tile, fill)

    def values(self, fill: float = 0) -> tw.Tile:
        return self._load(self._x, Varies.BY_ELEMENT, fill)

    def operand(self, position: int, fill: float = 0) -> tw.Tile | None:
        tensor = self._operands[position]
        return None if tensor is None else self._load(tensor, self._varies[position], fill)

    def per_row(self, tensor: tw.Tensor) -> tw.Tile:
        return tensor[self.batch].load((self.row,), self.shape[:1])[:, None, None]

    def store(self, out: tw.Tensor, tile: tw.Tile) -> None:
        out[self.batch].store((self.row, self.column), tile.reshape(self.shape[0], -1))

    def _load(self, tensor: tw.Tensor, varies: Varies, fill: float) -> tw.Tile:
        rows, parts, columns = self.shape
        # Not every fp8 format has an infinity to pad with.
        direct = fill == 0 or (varies is not Varies.BY_ROW and tensor.dtype.bits > 8)
        if varies is Varies.BY_ROW:
            tile = self.per_row(tensor)
        elif varies is Varies.BY_COLUMN:
            tile = tensor.load((self.column,), (parts * columns,), fill if direct else 0).reshape(1, parts, columns)
        else:
            tile = tensor[self.batch].load((self.row, self.column), (rows, parts * columns), fill if direct else 0)
            tile = tile.reshape(self.shape)
        tile = tile if tensor.dtype == tw.bool_ else tile.to(self.dtype)
        return tile if direct else self.padded(tile, fill)


class Method(Protocol):
    """A way to normalise rows. An instance holds a window's values, and the statistics of each of its parts."""

    # The statistics of no elements at all.
    EMPTY: ClassVar[tuple[float, ...]]
    statistics: Statistics

    def __init__(self, window: Window, *scalars: Any) -> None: ...

    @staticmethod
    def dtypes(compute: tw.DType) -> tuple[tw.DType, ...]:
        """The dtype of each statistic."""

    @staticmethod
    def merge(a: Statistics, b: Statistics) -> Statistics: ...

    def result(self, totals: Statistics) -> tw.Tile: ...


@tw.jit
def normalize_rows(
    x: tw.Tensor,
    operands: Operands,
    out: tw.Tensor,
    scalars: tuple[Any, ...],
    method: tw.constexpr,
    varies: tw.constexpr,
    shape: tw.constexpr,
) -> None:
    for at in tw.tiles(x.shape[:-1], (1,) * (x.ndim - 2) + shape[:1]):
        window = Window(x, operands, varies, (*at, 0), shape)
        parts = method(window, *scalars)
        totals = tw.reduce(parts.statistics, 1, method.merge, keepdims=True)
        window.store(out, parts.result(totals))


@tw.jit
def measure_parts(
    x: tw.Tensor,
    operands: Operands,
    partials: tuple[tw.Tensor, ...],
    scalars: tuple[Any, ...],
    method: tw.constexpr,
    varies: tw.constexpr,
    shape: tw.constexpr,
) -> None:
    rows, _, columns = shape
    for at in tw.tiles(x.shape, (1,) * (x.ndim - 2) + (rows, columns)):
        window = Window(x, operands, varies, at, shape)
        for partial, statistic in zip(partials, method(window, *scalars).statistics, strict=True):
            column = tw.broadcast_to(statistic, (rows, 1, 1)).reshape(rows, 1)
            partial[window.batch].store((window.row, window.column // columns), column)


@tw.jit
def merge_parts(
    partials: tuple[tw.Tensor, ...], totals: tuple[tw.Tensor, ...], method: tw.constexpr, shape: tw.constexpr
) -> None:
    for (row,) in tw.tiles(totals[0].shape, shape[:1]):
        merged = tuple(tw.full(shape, empty, each.dtype) for each, empty in zip(partials, method.EMPTY, strict=True))
        for part in range(0, partials[0].shape[1], shape[1]):
            pairs = zip(partials, method.EMPTY, strict=True)
            merged = method.merge(merged, tuple(each.load((row, part), shape, empty) for each, empty in pairs))
        for total, statistic in zip(totals, tw.reduce(merged, 1, method.merge), strict=True):
            total.store((row,), statistic)


@tw.jit
def finish_parts(
    x: tw.Tensor,
    operands: Operands,
    totals: tuple[tw.Tensor, ...],
    out: tw.Tensor,
    scalars: tuple[Any, ...],
    method: tw.constexpr,
    varies: tw.constexpr,
    shape: tw.constexpr,
) -> None:
    rows, _, columns = shape
    for at in tw.tiles(x.shape, (1,) * (x.ndim - 2) + (rows, columns)):
        window = Window(x, operands, varies, at, shape)
        known = tuple(window.per_row(total) for total in totals)
        window.store(out, method(window, *scalars).result(known))
