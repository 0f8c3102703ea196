"""The kernels behind `matmul`: the whole product in one launch, or K in parts and then their sum."""

from collections.abc import Sequence
from typing import Any

import tilewright as tw
from tilewright.kernels.gemm import epilogues
from tilewright.kernels.gemm.epilogues import Epilogue
from tilewright.kernels.gemm.operands import accumulator_dtype
from tilewright.kernels.gemm.tilings import Schedule

# The tile in which the parts of a split product are added up.
_SUM_TILE = (8, 128)
_COPY_TILE = (64, 64)


def products(
    left: tw.Tensor,
    rights: Sequence[tw.Tensor],
    corner: tuple[Any, Any],
    span: tuple[Any, Any],
    schedule: Schedule,
    tf32: bool,
    once: tuple[Any, Any] = (False, False),
) -> list[tw.Tile]:
    """In a kernel: the tile at `corner` of `left @ right` over a `span` of K, for each right operand."""
    (m, n), (start, stop) = corner, span
    rows, columns, depth = schedule.rows, schedule.columns, schedule.depth
    sums = [
        tw.zeros((columns, rows) if schedule.swapped else (rows, columns), accumulator_dtype(left.dtype))
        for _ in rights
    ]
    for k in range(start, stop, depth):
        x = left.load((m, k), (rows, depth), once=once[0], unpadded=0)
        ys = [right.load((k, n), (depth, columns), once=once[1], unpadded=1) for right in rights]
        factors = [(y.T, x.T) if schedule.swapped else (x, y) for y in ys]
        sums = [
            acc + tw.dot(*pair) if schedule.promote else tw.dot(*pair, acc, tf32=tf32)
            for pair, acc in zip(factors, sums, strict=True)
        ]
    return [acc.T if schedule.swapped else acc for acc in sums]


def _matrices(a: tw.Tensor, b: Sequence[tw.Tensor], batch: Sequence[Any], batch_axes: Any) -> tuple[Any, list[Any]]:
    left, *rights = [each[tuple(batch[axis] for axis in axes)] for each, axes in zip((a, *b), batch_axes, strict=True)]
    return left, rights


@tw.jit
def matmul_kernel(
    a: tw.Tensor,
    b: tuple[tw.Tensor, ...],
    extra: tuple[Any, ...],
    out: tuple[tw.Tensor, ...],
    once: tuple[Any, Any],
    epilogue: Epilogue | None,
    batch_axes: tw.constexpr,
    extra_axes: tw.constexpr,
    schedule: tw.constexpr,
    tf32: tw.constexpr,
) -> None:
    for *batch, m, n in tw.tiles(out[0].shape, (1,) * (out[0].ndim - 2) + schedule.tile):
        left, rights = _matrices(a, b, batch, batch_axes)
        sums = products(left, rights, (m, n), (0, left.shape[1]), schedule, tf32, once)
        epilogues.store_results(out, epilogue, sums, extra, extra_axes, (*batch, m, n))


@tw.jit
def partial_products_kernel(
    a: tw.Tensor,
    b: tuple[tw.Tensor, ...],
    partials: tuple[tw.Tensor, ...],
    once: tuple[Any, Any],
    batch_axes: tw.constexpr,
    schedule: tw.constexpr,
    tf32: tw.constexpr,
) -> None:
    """Axis 0 of each of `partials` divides K."""
    shape = partials[0].shape
    for split, *batch, m, n in tw.tiles(shape, (1,) * (len(shape) - 2) + schedule.tile):
        left, rights = _matrices(a, b, batch, batch_axes)
        share = tw.cdiv(tw.cdiv(left.shape[1], schedule.depth), shape[0]) * schedule.depth
        span = split * share, min(split * share + share, left.shape[1])
        sums = products(left, rights, (m, n), span, schedule, tf32, once)
        for partial, result in zip(partials, sums, strict=True):
            partial[(split, *batch)].store((m, n), result)


@tw.jit(dependent=True, persistent=False)
def sum_partials_kernel(
    partials: tuple[tw.Tensor, ...],
    extra: tuple[Any, ...],
    out: tuple[tw.Tensor, ...],
    epilogue: Epilogue | None,
    extra_axes: tw.constexpr,
) -> None:
    """Always adds in the same order, so results repeat bit for bit."""
    for *batch, m, n in tw.tiles(out[0].shape, (1,) * (out[0].ndim - 2) + _SUM_TILE):
        sums = [tw.zeros(_SUM_TILE, partial.dtype) for partial in partials]
        for split in range(partials[0].shape[0]):
            sums = [
                acc + each[(split, *batch)].load((m, n), _SUM_TILE) for acc, each in zip(sums, partials, strict=True)
            ]
        epilogues.store_results(out, epilogue, sums, extra, extra_axes, (*batch, m, n))


@tw.jit(dependent=True)
def widen_kernel(source: tw.Tensor, wider: tw.Tensor) -> None:
    for corner in tw.tiles(wider.shape, _COPY_TILE):
        wider.store(corner, source.load(corner, _COPY_TILE))
