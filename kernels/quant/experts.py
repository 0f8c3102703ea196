"""`grouped_matmul` for quantized weights, such as those of a layer's experts."""

from typing import Any

import tilewright as tw
from tilewright.kernels.gemm import epilogues, row_groups
from tilewright.kernels.gemm.epilogues import Epilogue
from tilewright.kernels.quant import schedule as quant_schedule
from tilewright.kernels.quant.matmul import ACTIVATIONS, products
from tilewright.kernels.quant.weights import Quantized, as_quantized


@tw.jit
def quantized_experts_kernel(
    x: tw.Tensor,
    weights: tuple[tuple[tw.Tensor, tw.Tensor], ...],
    ends: tw.Tensor,
    extra: tuple[Any, ...],
    out: tuple[tw.Tensor, ...],
    epilogue: Epilogue | None,
    formats: tw.constexpr,
    extra_axes: tw.constexpr,
    tile: tw.constexpr,
) -> None:
    def multiply(rows: slice, group: Any, corner: Any, is_listed: Any) -> list[tw.Tile]:
        own, steps = [(values[group], scales[group]) for values, scales in weights], tw.cdiv(x.shape[1], tile[2])
        return products(x[rows], own, formats, corner, (0, steps if is_listed else 0), tile, once=False)

    store = row_groups.storing_in(out)
    row_groups.for_each_tile(ends, out[0].shape, tile[:2], multiply, (epilogue, extra, extra_axes), store)


def checked_operands(a: Any, b: Any) -> tuple[tw.Array, list[Quantized]]:
    left, members = tw.as_array(a, "a"), [as_quantized(each, "b") for each in (b if isinstance(b, tuple) else (b,))]
    if left.dtype not in ACTIVATIONS:
        raise TypeError(f"a is {left.dtype}, and with quantized weights it must be float16, bfloat16 or float32")
    shape, *others = dict.fromkeys(member.shape for member in members)
    if others:
        raise ValueError(f"the members of b must have one shape, but they have {shape} and {others[0]}")
    if left.ndim != 2 or len(shape) != 3 or left.shape[1] != shape[2]:
        raise ValueError(f"a has the shape {left.shape} and b has {shape}, but they must be (M, K) and (G, N, K)")
    return left, members


def launch(x: tw.Array, members: list[Quantized], ends: Any, extras: Any, outs: list[tw.Array], epilogue: Any) -> None:
    narrowed, extra_axes = epilogues.narrowed_extras(extras, outs)
    schedule = quant_schedule.for_groups(members[0].shape[0], x.shape[0], x.dtype, len(members))
    weights, formats = tuple((each.values, each.scales) for each in members), tuple(each.format for each in members)
    kernel = quantized_experts_kernel.options(**schedule.options)
    kernel(x, weights, ends, narrowed, tuple(outs), epilogue, formats, extra_axes, schedule.tile)
