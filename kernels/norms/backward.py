"""The kernel behind the gradients of softmax and the norms. It reads each row from DRAM once."""

from typing import Any, NamedTuple

import tilewright as tw

# A longer row is taken twice, in chunks: for its moments, and for its gradient.
_TILE_ELEMENTS, _WARPS = 4096, 8
# Up to this width, the sums for the parameters stay in registers.
_WIDEST_SUMS = 16384


class Tiling(NamedTuple):
    """A row has so many `chunks` of `columns`, or with None any number. They may be `kept` in shared memory."""

    rows: int
    columns: int
    chunks: int | None
    kept: bool = False


@tw.jit(warps=_WARPS, dependent=True)
def rows_backward_kernel(
    x: tw.Tensor,
    grad: tw.Tensor,
    weight: tw.Tensor | None,
    dx: tw.Tensor,
    shares: tuple[tw.Tensor, ...],
    number: tw.Tile,
    parts: tw.Tile,
    kind: tw.constexpr,
    tiling: tw.constexpr,
) -> None:
    """Each of `parts` takes every so many-th tile of rows, and leaves its `shares` of the parameters' gradients.

    `weight` has a row for each group. `number` is epsilon, or the scale of a softmax, whose result is then `x`.
    """
    BM, BN, chunks, _ = tiling
    dtype, width = tw.float64 if x.dtype == tw.float64 else tw.float32, x.shape[1]
    share_of_row, share_of_chunk = 1 / width.to(dtype), 1 / min(width, BN).to(dtype)
    for (part,) in tw.tiles((parts,), (1,)):
        sums = [[tw.zeros((BM, BN), dtype) for _ in shares] for _ in range(chunks or 0)]
        source = _Source(x, grad, None if weight is None else weight[part % weight.shape[0]], tiling, dtype)
        for m in range(part * BM, x.shape[0], parts * BM):
            first = source.read(m, 0)
            # Moments about a value near the mean lose nothing to cancellation.
            pivot = tw.sum(first[0], 1, keepdims=True) * share_of_chunk if kind == "layer" else 0
            moments = _moments(kind, first, pivot, tw.arange(BN) < width)
            for n in () if chunks == 1 else range(BN, chunks * BN if tiling.kept else width, BN):
                moments = _added(moments, _moments(kind, source.read(m, n), pivot, tw.arange(BN) < width - n))
            totals = tw.reduce(moments, 1, _added, keepdims=True)
            gradient = _gradient_of_rows(kind, pivot, totals, number.to(dtype), share_of_row)

            def finish(n: Any, loaded: Any, m: Any = m, gradient: Any = gradient) -> list[tw.Tile]:
                normal, change = gradient(loaded[0], loaded[2])
                dx.store((m, n), change)
                # A row of padding may normalise to NaN.
                normal = normal if BM == 1 else tw.where(m + tw.arange(BM)[:, None] < x.shape[0], normal, 0)
                return [loaded[1] * normal, loaded[1]]

            sums = [
                [*_added(own, finish(chunk * BN, first if chunks == 1 else source.read_again(m, chunk * BN)))]
                for chunk, own in enumerate(sums)
            ]
            for n in () if chunks else range(0, width, BN):
                for share, term in zip(shares, finish(n, source.read_again(m, n)), strict=False):
                    share[part].store(n, tw.where(m == part * BM, 0, share[part].load(n, BN)) + tw.sum(term, 0))
        for chunk, own in enumerate(sums):
            for share, total in zip(shares, own, strict=True):
                share[part].store(chunk * BN, tw.sum(total, 0))


class _Source:
    """In a kernel, it gives a chunk of the inputs, of the gradient, and of the gradient before the weight."""

    def __init__(self, x: tw.Tensor, grad: tw.Tensor, weights: Any, tiling: Any, dtype: tw.DType) -> None:
        self._tensors, self._weights, self._tile, self._dtype = (x, grad), weights, tiling[:2], dtype
        width = tiling.columns * (tiling.chunks or 0)
        self._kept = [tw.shared((tiling.rows, width), each.dtype) for each in (x, grad)] if tiling.kept else []
        self._whole = weights.load(0, width) if weights is not None and tiling.chunks == 1 else None
        if weights is not None and tiling.kept:
            self._weights = tw.shared(width, weights.dtype)
            for n in tw.static_range(0, width, tiling.columns):
                self._weights.store(n, weights.load(n, tiling.columns))

    def read(self, m: Any, n: Any) -> tuple[tw.Tile, ...]:
        tiles = [each.load((m, n), self._tile) for each in self._tensors]
        for buffer, tile in zip(self._kept, tiles, strict=False):
            buffer.store((0, n), tile)
        return self._widened(tiles, n)

    def read_again(self, m: Any, n: Any) -> tuple[tw.Tile, ...]:
        if not self._kept:
            return self.read(m, n)
        return self._widened([each.load((0, n), self._tile) for each in self._kept], n)

    def _widened(self, tiles: list[tw.Tile], n: Any) -> tuple[tw.Tile, ...]:
        values, given = (each.to(self._dtype) for each in tiles)
        if self._weights is None:
            return values, given, given
        weights = self._weights.load(n, self._tile[1]) if self._whole is None else self._whole
        return values, given, given * weights.to(self._dtype)


def _added(totals: Any, terms: Any) -> tuple[tw.Tile, ...]:
    return tuple(total + term for total, term in zip(totals, terms, strict=False))


def _moments(kind: str, loaded: tuple[tw.Tile, ...], pivot: Any, is_inside: tw.Tile) -> tuple[tw.Tile, ...]:
    values, _, weighted = loaded
    if kind != "layer":
        return (values * weighted,) if kind == "softmax" else (values * weighted, values * values)
    centred = tw.where(is_inside, values - pivot, 0)
    return centred * weighted, centred * centred, centred, weighted


def _gradient_of_rows(kind: str, pivot: Any, totals: Any, number: tw.Tile, share: tw.Tile) -> Any:
    """A function from part of some rows, and its weighted gradient, to that part normalised, and its own gradient."""
    if kind == "softmax":
        return lambda y, g: (y, number * y * (g - totals[0]))
    overlap, squares = totals[:2]
    if kind == "l2":
        factor = 1 / tw.maximum(tw.sqrt(squares), number)
        along = tw.where(tw.sqrt(squares) > number, overlap * factor, 0)
        return lambda x, g: (x * factor, (g - x * factor * along) * factor)
    mean = offset = 0
    if kind == "layer":
        drift, offset = totals[2], totals[3] * share
        mean = pivot + drift * share
        squares, overlap = tw.maximum(squares - drift * drift * share, 0), overlap - drift * offset
    factor = tw.rsqrt(squares * share + number)
    along = overlap * factor * share
    return lambda x, g: ((x - mean) * factor, (g - offset - (x - mean) * factor * along) * factor)


@tw.launcher(dynamic=True)
def rows_backward(kind: str, x: Any, grad: Any, weight: Any, number: float, groups: int, learned: int) -> Any:
    """The gradient of the rows, and then (parts, width) shares of those of the first `learned` parameters."""
    (rows, width), device = x.shape, tw.device_of(x)
    dtype = tw.float64 if tw.as_array(x).dtype == tw.float64 else tw.float32
    element_bytes = sum(tw.as_array(each).dtype.itemsize for each in (x, grad, weight) if each is not None)
    tiling = _tiling(tw.next_power_of_2(max(width, 1)), dtype, element_bytes, device)
    # A part must keep to one group.
    tiling = tiling if groups == 1 else tiling._replace(rows=1)
    parts = min(tw.cdiv(rows, tiling.rows * groups), tw.cdiv(device.sms, groups)) * groups
    dx = tw.empty(x.shape, x.dtype, like=x)
    shares = tuple(tw.empty((parts, width), dtype, like=x) for _ in range(learned))
    rows_backward_kernel(x, grad, weight, dx, shares, number, parts, kind, tiling)
    return dx, *shares


def _tiling(width: int, dtype: tw.DType, element_bytes: int, device: tw.Device) -> Tiling:
    if width <= _TILE_ELEMENTS:
        return Tiling(_TILE_ELEMENTS // width, width, 1)
    if width * dtype.itemsize > _WIDEST_SUMS * tw.float32.itemsize:
        return Tiling(1, _TILE_ELEMENTS, None)
    # As much again is left for the loads that run ahead.
    return Tiling(1, _TILE_ELEMENTS, width // _TILE_ELEMENTS, kept=2 * width * element_bytes <= device.shared_bytes)
