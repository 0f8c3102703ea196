"""Products of fp8 matrices that have a scale for the whole tensor, for each row, or for each block."""

import functools
from typing import Any

import tilewright as tw
from tilewright.kernels.gemm import epilogues, microscaled
from tilewright.kernels.gemm.epilogues import Epilogue
from tilewright.kernels.gemm.matmul import matmul

BLOCK = 128
# How many elements along an axis share a scale: one, BLOCK, or all of them.
_ALL = 0


def _scales(scale: tw.Tensor, shared: tuple[int, int], row: Any, k: Any) -> Any:
    """The scale of each of a tile's rows at one step along K, or one scale for them all."""
    step = k // BLOCK if shared[1] else 0
    if shared[0] == 1:
        return scale[:, step].load((row,), (BLOCK,))
    return tw.full((BLOCK,), scale[row // BLOCK if shared[0] else 0, step], tw.float32)


@tw.jit(cluster=2, dependent=True)
def block_scaled_kernel(
    a: tw.Tensor,
    b: tw.Tensor,
    scale_a: tw.Tensor,
    scale_b: tw.Tensor,
    extra: tuple[Any, ...],
    out: tuple[tw.Tensor, ...],
    epilogue: Epilogue | None,
    extra_axes: tw.constexpr,
    sharing: tw.constexpr,
) -> None:
    for m, n in tw.tiles(out[0].shape, (BLOCK, BLOCK)):
        acc = tw.zeros((BLOCK, BLOCK), tw.float32)
        for k in range(0, a.shape[1], BLOCK):
            rows, columns = _scales(scale_a, sharing[0], m, k), _scales(scale_b.T, sharing[1], n, k)
            x, y = a.load((m, k), (BLOCK, BLOCK), unpadded=0), b.load((k, n), (BLOCK, BLOCK), unpadded=1)
            acc = acc + tw.dot(x, y) * (rows[:, None] * columns[None, :])
        epilogues.store_results(out, epilogue, [acc], extra, extra_axes, (m, n))


def _scale_then(epilogue: Epilogue | None, acc: Any, scale_a: Any, scale_b: Any, *extra: Any) -> Any:
    scaled = acc * scale_a * scale_b
    return epilogue(scaled, *extra) if epilogue else scaled


def _shape(a: Any, b: Any, *_: Any, out_format: str | None = None, **__: Any) -> Any:
    shape = a.shape[0], b.shape[1]
    return microscaled.quantized_shapes(*shape, out_format, is_interleaved=True) if out_format else shape


@tw.launcher(dynamic=True, shape=_shape)
def scaled_matmul(
    a: Any,
    b: Any,
    scale_a: Any,
    scale_b: Any,
    *extra: Any,
    epilogue: Epilogue | None = None,
    out: Any = None,
    out_dtype: Any = None,
    out_format: str | None = None,
) -> Any:
    """`epilogue((a * scale_a) @ (b * scale_b), *extra)` for fp8 matrices, with the rest as for `matmul`.

    A scale is an f32 tensor. It has one element, or it is a matrix laid over its operand with one element for the
    whole of an axis or for every 128 along it. Along M or N, there may also be one for each row or column.

    Scales in float8_e8m0fnu serve blocks of 32 along K, and in float8_e4m3fn blocks of 16. They are (M, K / block)
    and (K / block, N), or vectors in PyTorch's interleaved order. An operand may then be uint8, with two fp4 along K.
    With such scales, `out_format` may be "mxfp8", "mxfp4" or "nvfp4". The result is then its values and their
    interleaved scales, which the next product takes as `a` and `scale_a`.
    """
    left, right = tw.as_array(a, "a"), tw.as_array(b, "b")
    if tw.as_array(scale_a, "scale_a").dtype in microscaled.BLOCKS:
        operands = microscaled.Operands((a, b, scale_a, scale_b))
        extras = epilogues.broadcast_extras(extra, operands.shape)
        result, outs = operands.outputs(extras, epilogue, out, out_dtype, out_format, like=a)
        for view in outs:
            epilogues.refuse_alias("out", view, operands.named)
        operands.launch(None, extras, outs, epilogue, out_format)
        return result
    if out_format is not None:
        raise TypeError("out_format needs operands with block scales, in float8_e8m0fnu or float8_e4m3fn")
    for name, operand in (("a", left), ("b", right)):
        if operand.ndim != 2 or not (operand.dtype.is_float and operand.dtype.bits == 8):
            raise TypeError(f"{name} must be an fp8 matrix, not {operand.ndim}-D {operand.dtype}")
    if left.shape[1] != right.shape[0]:
        raise ValueError(f"a has the shape {left.shape} and b has {right.shape}: the inner extents differ")
    if extra and epilogue is None:
        raise TypeError("extra operands need an epilogue, such as epilogue=lambda acc, bias: acc + bias")
    scales = _as_matrix(scale_a, "scale_a"), _as_matrix(scale_b, "scale_b")
    sharing = _sharing("scale_a", scales[0], left, across=0), _sharing("scale_b", scales[1], right, across=1)
    if not any(BLOCK in shared for shared in sharing):
        scaled = functools.partial(_scale_then, epilogue)
        return matmul(a, b, *scales, *extra, epilogue=scaled, out=out, out_dtype=out_dtype)

    shape = left.shape[0], right.shape[1]
    extras = epilogues.broadcast_extras(extra, shape)
    result, outs = epilogues.outputs(
        shape, [tw.float32], extras, epilogue, out=out, out_dtype=out_dtype, usual=tw.bfloat16, like=a
    )
    for view in outs:
        epilogues.refuse_alias("out", view, {"a": left, "b": right, "scale_a": scales[0], "scale_b": scales[1]})
    narrowed, extra_axes = epilogues.narrowed_extras(extras, outs)
    block_scaled_kernel(left, right, *scales, narrowed, tuple(outs), epilogue, extra_axes, sharing)
    return result


def _as_matrix(scale: Any, name: str) -> tw.Array:
    array = tw.as_array(scale, name)
    if array.dtype != tw.float32:
        raise TypeError(f"{name} must be float32, not {array.dtype}")
    if array.ndim != 2 and array.size != 1:
        raise ValueError(f"{name} must have one element or two axes, but it has the shape {array.shape}")
    return array if array.ndim == 2 else array.reshape(1, 1)


def _sharing(name: str, scale: tw.Array, operand: tw.Array, across: int) -> tuple[int, int]:
    """How many elements share a scale: across the product, and along K."""
    found = []
    for axis in (across, 1 - across):
        extent = operand.shape[axis]
        # Each number of scales with its meaning. The first that fits counts.
        choices = [(1, _ALL), (tw.cdiv(extent, BLOCK), BLOCK), *([(extent, 1)] if axis == across else [])]
        if (shared := next((shared for count, shared in choices if scale.shape[axis] == count), None)) is None:
            allowed = " or ".join(map(str, sorted({count for count, _ in choices})))
            raise ValueError(
                f"{name} is {scale.shape}; over {operand.shape}, its axis {axis} must have {allowed} elements"
            )
        found.append(shared)
    return found[0], found[1]
