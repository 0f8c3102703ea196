"""The matrix product."""

import numpy as np

from tilewright.core.dtypes import (
    DType,
    bfloat16,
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
    if a_scale is not None or b_scale is not None or float4_e2m1fn in (a.dtype, b.dtype):
        a, b = _scaled(a, a_scale, "a_scale", a.ndim - 1), _scaled(b, b_scale, "b_scale", b.ndim - 2)
    dtype, shape = _accumulator_dtype(a.dtype, b.dtype), tile_shape((*_batch_shape(a, b), a.shape[-2], b.shape[-1]))
    if dtype == int32 and not a.dtype == b.dtype == int8:
        a, b = a.to(int32), b.to(int32)
    total = casts.constant(0, dtype, shape) if acc is None else casts.as_tile(acc)
    if (total.dtype, total.shape) != (dtype, shape):
        fail(
            f"this dot's accumulator must be {dtype} of shape {shape}, not {total!r}",
            help=f"start from `tw.zeros({shape}, tw.{dtype})`, and convert the result with `.to`",
        )
    return _product(a, b, total, bool(tf32) and a.dtype == float32)


def _scaled(operand: Tile, scales: Tile | None, name: str, axis: int) -> Tile:
    """In bf16, which holds each such product exactly if it is in range."""
    if operand.dtype not in _SCALABLE:
        fail(f"a dot with scales or with fp4 takes fp8 and fp4 operands, not {operand!r}")
    if scales is None:
        return operand.to(bfloat16)
    if (block := _BLOCKS.get((scales := casts.as_tile(scales)).dtype)) is None:
        fail(f"{name} must be float8_e8m0fnu, for blocks of 32, or float8_e4m3fn, for blocks of 16, not {scales!r}")
    if (depth := operand.shape[axis]) % block:
        fail(f"K is {depth}, and {scales.dtype} scales need a multiple of {block}")
    if scales.shape != (wanted := (*operand.shape[:axis], depth // block, *operand.shape[axis + 1 :])):
        fail(f"{name} must have the shape {wanted}, with one for every {block} along K, not {scales.shape}")
    return microscaling.scaled(operand, scales, axis, bfloat16)


def _product(a: Tile, b: Tile, total: Tile, tf32: bool) -> Tile:
    if total.ndim == 2:
        values = a.ir_value, b.ir_value, total.ir_value
        return Tile(build(tw.Dot, *values, values[2].type, tf32=tf32).tile, total.dtype, total.shape)
    if b.ndim == 2:
        # With one right operand, the batches are just more rows.
        return _product(a.reshape(-1, a.shape[-1]), b, total.reshape(-1, b.shape[1]), tf32).reshape(total.shape)

    def member(operand: Tile, index: int) -> Tile:
        return operand if operand.ndim < total.ndim else operand[index % operand.shape[0]]

    return shapes.stack([_product(member(a, at), member(b, at), total[at], tf32) for at in range(total.shape[0])])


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
