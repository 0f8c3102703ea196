"""The matrix product."""

import numpy as np

from tilewright.core.dtypes import (
    DType,
    float4_e2m1fn,
    float8_e4m3fn,
    float8_e5m2,
    float8_e8m0fnu,
    float32,
    float64,
    int8,
    int32,
)
from tilewright.dialect import ops as tw
from tilewright.language.builder import Shape, build, fail, refuse_if_elementwise
from tilewright.language.ops import casts, microscaling, shapes
from tilewright.language.values.tile import Tile, tile_shape

_BLOCKS = {float8_e8m0fnu: 32, float8_e4m3fn: 16}
_SCALABLE = float8_e4m3fn, float8_e5m2, float4_e2m1fn


def dot(
    a: Tile,
    b: Tile,
    acc: Tile | None = None,
    *,
    tf32: bool = False,
    a_scale: Tile | None = None,
    b_scale: Tile | None = None,
) -> Tile:
    """`a @ b + acc`. Floats accumulate in f32 (f64 in f64) and integers in int32. Leading axes are batches.

    f32 operands keep their full precision, unless `tf32` lets the tensor cores use 10 bits of their mantissas.

    fp8 and fp4 operands may have a scale for each block along K: `a_scale` is (M, K / block) and `b_scale` is
    (K / block, N), with blocks of 32 in float8_e8m0fnu or of 16 in float8_e4m3fn.
    """
    refuse_if_elementwise("a dot")
    a, b = casts.as_tile(a), casts.as_tile(b)
    if a.ndim < 2 or b.ndim < 2:
        fail(f"dot takes two tiles of rank 2 or more, not {a!r} and {b!r}")
    if a.shape[-1] != b.shape[-2]:
        fail(
            f"dot cannot multiply {a!r} by {b!r}: the inner extents, {a.shape[-1]} and {b.shape[-2]}, differ",
            help="transpose the second with `.T`" if b.ndim == 2 and a.shape[-1] == b.shape[1] else None,
        )
    is_scaled = a_scale is not None or b_scale is not None
    if is_scaled or float4_e2m1fn in (a.dtype, b.dtype):
        for each in (each for each in (a, b) if each.dtype not in _SCALABLE):
            fail(f"a dot with scales or with fp4 takes fp8 and fp4 operands, not {each!r}")
        if not is_scaled or a.dtype != b.dtype:
            # e4m3 holds every e2m1.
            a, b = (each.to(float8_e4m3fn) if each.dtype == float4_e2m1fn else each for each in (a, b))
    scales = _checked_scales(a, b, a_scale, b_scale) if is_scaled else ()
    dtype, shape = _accumulator_dtype(a.dtype, b.dtype), tile_shape((*_batch_shape(a, b), a.shape[-2], b.shape[-1]))
    if dtype == int32 and not a.dtype == b.dtype == int8:
        a, b = a.to(int32), b.to(int32)
    total = casts.constant(0, dtype, shape) if acc is None else casts.as_tile(acc)
    if (total.dtype, total.shape) != (dtype, shape):
        fail(
            f"this dot's accumulator must be {dtype} of shape {shape}, not {total!r}",
            help=f"start from `tw.zeros({shape}, tw.{dtype})`, and convert the result with `.to`",
        )
    return _product([a, *scales[:1]], [b, *scales[1:]], total, bool(tf32) and a.dtype == float32)


def _checked_scales(a: Tile, b: Tile, a_scale: Tile | None, b_scale: Tile | None) -> tuple[Tile, Tile]:
    """One that is left out is all ones."""
    named = {"a_scale": a_scale, "b_scale": b_scale}
    given = {name: casts.as_tile(each) for name, each in named.items() if each is not None}
    for name, scales in given.items():
        if scales.dtype not in _BLOCKS:
            fail(f"{name} must be float8_e8m0fnu, for blocks of 32, or float8_e4m3fn, for blocks of 16, not {scales!r}")
    dtype, *others = dict.fromkeys(scales.dtype for scales in given.values())
    if others:
        fail(f"a_scale is {dtype}, so b_scale must be too, not {others[0]}")
    if (depth := a.shape[-1]) % (block := _BLOCKS[dtype]):
        fail(f"K is {depth}, and {dtype} scales need a multiple of {block}")
    wanted = {"a_scale": (*a.shape[:-1], depth // block), "b_scale": (*b.shape[:-2], depth // block, b.shape[-1])}
    for name, scales in given.items():
        if scales.shape != wanted[name]:
            fail(f"{name} must have the shape {wanted[name]}, with one for every {block} along K, not {scales.shape}")
    left, right = (given[name] if name in given else casts.constant(1, dtype, shape) for name, shape in wanted.items())
    return left, right


def _product(left: list[Tile], right: list[Tile], total: Tile, tf32: bool) -> Tile:
    """Each side is an operand, and then its scales if it has any."""
    if total.ndim == 2:
        return _matrix_product(left, right, total, tf32)
    if right[0].ndim == 2:
        # With one right operand, the batches are just more rows.
        rows = [each.reshape(-1, each.shape[-1]) for each in left]
        return _product(rows, right, total.reshape(-1, total.shape[-1]), tf32).reshape(total.shape)

    def member(side: list[Tile], index: int) -> list[Tile]:
        return [each if each.ndim < total.ndim else each[index % each.shape[0]] for each in side]

    batches = range(total.shape[0])
    return shapes.stack([_product(member(left, at), member(right, at), total[at], tf32) for at in batches])


def _matrix_product(left: list[Tile], right: list[Tile], total: Tile, tf32: bool) -> Tile:
    (a, b), acc = (left[0], right[0]), total.ir_value
    if a.dtype == float4_e2m1fn:
        a, b = microscaling.packed(a), microscaling.packed_columns(b)
    scales = {"a_scale": left[1].ir_value, "b_scale": right[1].ir_value} if left[1:] else {}
    op = build(tw.ScaledDot if scales else tw.Dot, a.ir_value, b.ir_value, acc, acc.type, tf32=tf32, **scales)
    return Tile(op.tile, total.dtype, total.shape)


def _batch_shape(a: Tile, b: Tile) -> Shape:
    try:
        return np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    except ValueError:
        fail(f"dot cannot multiply {a!r} by {b!r}: their leading axes do not broadcast")


def _accumulator_dtype(a: DType, b: DType) -> DType:
    if float8_e8m0fnu in (a, b):
        fail("dot takes float8_e8m0fnu only as `a_scale` and `b_scale`")
    if a != b and not (a.bits == b.bits == 8 and a.is_float == b.is_float):
        narrow = min(a, b, key=lambda dtype: (not dtype.is_float, dtype.bits == 8, dtype.bits))
        fail(f"dot cannot mix {a} and {b}", help=f"convert one operand, as with `.to(tw.{narrow})`")
    if a.is_float:
        return float64 if a == float64 else float32
    if a.bits == 64:
        fail(f"dot does not take {a}", help="convert both operands with `.to(tw.int32)`")
    return int32
