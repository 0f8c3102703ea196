"""A matmul that unpacks its quantized weights between shared memory and the tensor cores."""

import contextlib
from collections.abc import Sequence
from typing import Any

import tilewright as tw
from tilewright.kernels.as_rows import as_rows, written_as_rows
from tilewright.kernels.gemm import epilogues
from tilewright.kernels.gemm.epilogues import Epilogue
from tilewright.kernels.quant import schedule as quant_schedule
from tilewright.kernels.quant.formats import load_shrunken, restored
from tilewright.kernels.quant.weights import Quantized, as_quantized, dequantize

ACTIVATIONS = tw.float16, tw.bfloat16, tw.float32
_SUM_TILE = (4, 256)


def products(
    x: tw.Tensor, weights: Sequence[Any], formats: Sequence[str], corner: Any, steps: Any, tile: Any, once: bool
) -> list[tw.Tile]:
    """The transposed product is computed, because only a left operand reaches the tensor cores from registers."""
    (m, n), (BM, BN, BK) = corner, tile
    sums = [tw.zeros((BN, BM), tw.float32) for _ in weights]
    for step in range(steps[0], steps[1]):
        rows = x.load((m, step * BK), (BM, BK), unpadded=0)
        sums = [
            tw.dot(load_shrunken(values, scales, format, (n, step * BK), (BN, BK), x.dtype, once), rows.T, acc)
            for (values, scales), format, acc in zip(weights, formats, sums, strict=True)
        ]
    return [restored(acc, format, x.dtype).T for acc, format in zip(sums, formats, strict=True)]


@tw.jit
def quantized_matmul_kernel(
    x: tw.Tensor,
    weights: tuple[tuple[tw.Tensor, tw.Tensor], ...],
    extra: tuple[Any, ...],
    out: tuple[tw.Tensor, ...],
    epilogue: Epilogue | None,
    formats: tw.constexpr,
    extra_axes: tw.constexpr,
    tile: tw.constexpr,
    once: tw.constexpr,
) -> None:
    for m, n in tw.tiles(out[0].shape, tile[:2]):
        sums = products(x, weights, formats, (m, n), (0, tw.cdiv(x.shape[1], tile[2])), tile, once)
        epilogues.store_results(out, epilogue, sums, extra, extra_axes, (m, n))


@tw.jit
def partial_products_kernel(
    x: tw.Tensor,
    weights: tuple[tuple[tw.Tensor, tw.Tensor], ...],
    partials: tuple[tw.Tensor, ...],
    formats: tw.constexpr,
    tile: tw.constexpr,
    once: tw.constexpr,
) -> None:
    steps, splits = tw.cdiv(x.shape[1], tile[2]), partials[0].shape[0]
    for split, m, n in tw.tiles(partials[0].shape, (1, *tile[:2])):
        share = (split * steps // splits, (split + 1) * steps // splits)
        for partial, acc in zip(partials, products(x, weights, formats, (m, n), share, tile, once), strict=True):
            partial[split].store((m, n), acc)


@tw.jit
def sum_partials_kernel(
    partials: tuple[tw.Tensor, ...],
    extra: tuple[Any, ...],
    out: tuple[tw.Tensor, ...],
    epilogue: Epilogue | None,
    extra_axes: tw.constexpr,
    splits: tw.constexpr,
) -> None:
    for m, n in tw.tiles(out[0].shape, _SUM_TILE):
        parts = [[partial[split].load((m, n), _SUM_TILE) for split in tw.static_range(splits)] for partial in partials]
        epilogues.store_results(out, epilogue, [sum(each[1:], each[0]) for each in parts], extra, extra_axes, (m, n))


def quantized_matmul(
    x: Any,
    q: Quantized | tuple[Quantized, ...],
    *extra: Any,
    epilogue: Epilogue | None = None,
    out: Any = None,
    out_dtype: Any = None,
) -> Any:
    """`epilogue(x @ dequantize(q, x.dtype).T, *extra)`, for `x` of shape (..., K) and weights of shape (N, K).

    `x` is f16, bf16 or f32. The epilogue, the extras, `out`, `out_dtype` and a tuple `q` are as in `matmul`.
    """
    members = [as_quantized(member, "q") for member in (q if isinstance(q, tuple) and q else (q,))]
    weights = tuple([(member.values, member.scales) for member in members])
    described = tuple([(member.format, *member.shape) for member in members])
    return _multiply(x, weights, described, extra, epilogue, out, out_dtype)


def _backward(grad: Any, x: Any, q: Any, described: Any, *_: Any) -> dict[str, Any]:
    """The weights are dequantized for the length of this call."""
    ((values, scales),), ((format, *shape),) = q, described
    weights = dequantize(Quantized(format, tuple(shape), values, scales), out=x.new_empty(shape))
    return {"x": tw.kernels.matmul(grad.to(x.dtype).contiguous(), weights)}


def _why_no_gradient(x: Any, q: Any, described: Any, extra: Any, epilogue: Any, out: Any, out_dtype: Any) -> str | None:
    if any(getattr(tensor, "requires_grad", False) for member in q for tensor in member):
        return "for the weights"
    return None if epilogue is None and out is None and len(q) == 1 else "with an epilogue, several weights or out="


@tw.launcher(
    dynamic=True,
    name="quantized_matmul",
    shape=lambda x, q, described, *_: (*x.shape[:-1], described[0][1]),
    backward=_backward,
    no_backward=_why_no_gradient,
    autocast=("x",),
)
def _multiply(x: Any, q: Any, described: Any, extra: Any, epilogue: Epilogue | None, out: Any, out_dtype: Any) -> Any:
    """`q` has the values and scales of each member, and `described` has its format and extents."""
    left, formats = tw.as_array(x, "x"), tuple(each[0] for each in described)
    shape = _result_shape(left, [each[1:] for each in described])
    extras = epilogues.broadcast_extras(extra, shape)
    result, outs = epilogues.outputs(
        shape, [tw.float32] * len(q), extras, epilogue, out=out, out_dtype=out_dtype, usual=left.dtype, like=x
    )
    for view in outs:
        epilogues.refuse_alias("out", view, {"x": left})
    if 0 in shape:
        return result

    extras = [as_rows(each) if isinstance(each, tw.Array) else each for each in extras]
    with contextlib.ExitStack() as writing:
        matrices = [writing.enter_context(written_as_rows(view)) for view in outs]
        _launch(as_rows(left), q, formats, extras, matrices, epilogue)
    return result


def _result_shape(x: tw.Array, shapes: list[tuple[int, ...]]) -> tuple[int, ...]:
    if x.dtype not in ACTIVATIONS:
        raise TypeError(f"x is {x.dtype}, and quantized_matmul takes float16, bfloat16 or float32")
    if any(shape != shapes[0] for shape in shapes[1:]):
        raise ValueError(f"the members of q must have one shape, but they have {' and '.join(map(str, shapes))}")
    if len(shapes[0]) != 2:
        raise ValueError(f"q has the shape {shapes[0]}, and quantized_matmul takes a matrix of weights")
    if x.shape[-1:] != shapes[0][1:]:
        raise ValueError(f"x has the shape {x.shape} and q has {shapes[0]}, but their last extents must be equal")
    return (*x.shape[:-1], shapes[0][0])


def _launch(
    x: tw.Array, weights: Any, formats: tuple[str, ...], extras: list[Any], outs: list[tw.Array], epilogue: Any
) -> None:
    narrowed, extra_axes = epilogues.narrowed_extras(extras, outs)
    rows, columns = outs[0].shape
    schedule = quant_schedule.choose(rows, columns, x.shape[1], x.dtype, len(formats), tw.device_of(outs[0]))
    once = rows <= schedule.tile[0]
    if schedule.splits == 1:
        kernel = quantized_matmul_kernel.options(**schedule.options)
        kernel(x, weights, narrowed, tuple(outs), epilogue, formats, extra_axes, schedule.tile, once)
        return
    padded = (schedule.splits, rows, tw.cdiv(columns, 4) * 4)
    partials = tuple(tw.as_array(tw.empty(padded, tw.float32, like=weights[0][0]))[..., :columns] for _ in weights)
    partial_products_kernel.options(**schedule.options)(x, weights, partials, formats, schedule.tile, once)
    sum_partials_kernel.options(dependent=True)(partials, narrowed, tuple(outs), epilogue, extra_axes, schedule.splits)
