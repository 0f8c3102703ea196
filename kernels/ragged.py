"""A list of products, each with its own M, N and K, in one launch."""

from typing import Any

import numpy as np

import tilewright as tw
from tilewright.kernels import grouped_schedule, ragged_nested
from tilewright.kernels.grouped import grouped_matmul, tile_products
from tilewright.kernels.matmul import _operands, product_dtype
from tilewright.kernels.ragged_nested import Matrices, Shapes, is_nested, ragged_axis


@tw.jit
def ragged_matmul_kernel(
    lefts: Any, rights: Any, out: Any, groups: tw.Tile, tile: tw.constexpr, promote: tw.constexpr, tf32: tw.constexpr
) -> None:
    for g, m, n in tw.tiles(lambda g: out[g].shape, tile[:2], groups=groups):
        left = lefts[g]
        (product,) = tile_products(left, [rights[g]], (m, n), left.shape[1], tile, promote, tf32)
        out[g].store((m, n), product)


def ragged_matmul(lefts: Any, rights: Any, *, out: Any = None, out_dtype: Any = None, tf32: bool = False) -> Any:
    """`[a @ b for a, b in zip(lefts, rights)]` in one kernel. Dtypes are as in `matmul`.

    Each of `lefts`, `rights` and `out` is a list of matrices, a PyTorch nested tensor, or a tensor of rank 3. The
    result is a list if `lefts` is one, or if neither operand is nested. Otherwise it is a strided nested tensor, but
    for jagged `lefts` whose products share N: jagged rows stay jagged, and a sum over the jagged axis is plain.

    Jagged rows times a plain tensor is `grouped_matmul`. Any other use of a jagged tensor waits to read its offsets.
    """
    if ragged_axis(lefts) == 1 and lefts._lengths is None and _is_plain(rights) and out is None:
        return _jagged_times_plain(lefts, rights, out_dtype, tf32)
    multiply = _multiply if any(map(is_nested, (lefts, rights, out))) else _replayed
    return multiply(lefts, rights, out, out_dtype, bool(tf32))


def _is_plain(value: object) -> bool:
    return not isinstance(value, list | tuple) and not is_nested(value)


def _jagged_times_plain(lefts: Any, rights: Any, out_dtype: Any, tf32: bool) -> Any:
    values, ends = ragged_nested.storage_of(lefts, "lefts"), lefts._offsets[1:]
    shape = tw.as_array(rights, "rights").shape
    if len(shape) != 3 or shape[:2] != (ends.shape[0], values.shape[1]):
        raise ValueError(f"rights has the shape {shape}, but lefts needs ({ends.shape[0]}, {values.shape[1]}, N)")
    return ragged_nested.jagged_like(lefts, grouped_matmul(values, rights, ends, out_dtype=out_dtype, tf32=tf32))


def _multiply(lefts: Any, rights: Any, out: Any, out_dtype: Any, tf32: bool) -> Any:
    a, b = _matrices(lefts, "lefts"), _matrices(rights, "rights")
    if len(a.shapes) != len(b.shapes):
        raise ValueError(f"lefts has {len(a.shapes)} matrices, but rights has {len(b.shapes)}")
    for g in np.flatnonzero(a.shapes[:, 1] != b.shapes[:, 0])[:1]:
        operands = f"lefts[{g}] has the shape {_shape(a, g)} and rights[{g}] has {_shape(b, g)}"
        raise ValueError(f"{operands}: the inner extents, {a.shapes[g, 1]} and {b.shapes[g, 0]}, differ")
    shapes = a.shapes.copy()
    shapes[:, 1] = b.shapes[:, 1]
    wanted = None if out_dtype is None else tw.as_dtype(out_dtype)
    if a.like is not None and b.like is not None:
        _operands(a.like, b.like)
    if out is not None:
        c = _checked_output(out, shapes, wanted, a, b)
    elif a.like is None or not len(shapes):
        return []
    else:
        out, c = _new_output(lefts, rights, shapes, wanted or product_dtype(a.like.dtype), a.like, b.like)
    if a.like is not None and len(shapes):
        m, n, k = (tw.cdiv(int(extents.sum()), len(shapes)) for extents in (*shapes.T, a.shapes[:, 1]))
        schedule = grouped_schedule.for_lists(len(shapes), m, n, k, a.like.dtype, tf32, tw.device_of(a.like))
        ragged_matmul_kernel(a.listed, b.listed, c.listed, len(shapes), schedule.tile, schedule.promote, tf32)
    return out


_replayed = tw.launcher(_multiply)


def _shape(matrices: Matrices, g: int) -> tuple[int, ...]:
    return tuple(matrices.shapes[g].tolist())


def _matrices(given: Any, name: str) -> Matrices:
    if is_nested(given):
        return ragged_nested.unpack(given, name)
    if _is_plain(given):
        batch = tw.as_array(given, name)
        if batch.ndim != 3:
            raise ValueError(f"{name} has the shape {batch.shape}, but must be a list of matrices, or have three axes")
        return Matrices(batch, np.full((batch.shape[0], 2), batch.shape[1:], np.int64), batch)
    views = [tw.as_array(matrix, f"{name}[{g}]") for g, matrix in enumerate(given)]
    for g, view in enumerate(views):
        if view.ndim != 2:
            raise ValueError(f"{name}[{g}] has the shape {view.shape}, but must be a matrix")
        if view.dtype != views[0].dtype:
            raise TypeError(f"{name}[0] is {views[0].dtype} but {name}[{g}] is {view.dtype}; convert one of them")
    shapes = np.array([view.shape for view in views], np.int64).reshape(-1, 2)
    return Matrices(views, shapes, views[0] if views else None)


def _checked_output(out: Any, shapes: Shapes, dtype: tw.DType | None, a: Matrices, b: Matrices) -> Matrices:
    c = _matrices(out, "out")
    if len(c.shapes) != len(shapes):
        raise ValueError(f"out has {len(c.shapes)} matrices, but there are {len(shapes)} products")
    for g in np.flatnonzero((c.shapes != shapes).any(1))[:1]:
        raise ValueError(f"out[{g}] has the shape {_shape(c, g)}, but its product's is {tuple(shapes[g].tolist())}")
    if c.like is not None and dtype not in (None, c.like.dtype):
        raise TypeError(f"out is {c.like.dtype}, but out_dtype is {dtype}")
    # A launch refuses every overlap but this one: that of exactly the same views.
    for name, operand in (("lefts", a), ("rights", b)):
        if _starts(c) & _starts(operand):
            raise ValueError(f"out overlaps {name}")
    return c


def _starts(matrices: Matrices) -> set[tuple[int, int | None]]:
    views = matrices.listed if isinstance(matrices.listed, list) else [matrices.like]
    return {(view.address, view.gpu) for view in views if view.size}


def _new_output(
    lefts: Any, rights: Any, shapes: Shapes, dtype: tw.DType, left: tw.Array, right: Any
) -> tuple[Any, Matrices]:
    if not is_nested(lefts) and not (_is_plain(lefts) and is_nested(rights)):
        products = [tw.empty(shape, dtype, like=left) for shape in shapes.tolist()]
        return products, Matrices(products, shapes, left)
    if (axis := ragged_axis(lefts)) and (shapes[:, 1] == shapes[0, 1]).all():
        if axis == 1:
            return ragged_nested.new_like_rows(lefts, shapes, dtype)
        batch = tw.empty((len(shapes), *shapes[0].tolist()), dtype, like=left)
        return batch, Matrices(batch, shapes, left)
    return ragged_nested.new_strided(shapes, dtype, left if is_nested(lefts) else right)
