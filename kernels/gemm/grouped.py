"""Many products in one launch, cut from shared operands at bounds that stay on the device."""

from collections.abc import Sequence
from typing import Any

import numpy as np

import tilewright as tw
from tilewright.kernels.gemm import epilogues, grouped_schedule, microscaled, row_groups
from tilewright.kernels.gemm import rules as product_rules
from tilewright.kernels.gemm.epilogues import Epilogue, Shape
from tilewright.kernels.gemm.kernels import products
from tilewright.kernels.gemm.operands import accumulator_dtype, checked_operands, product_dtype
from tilewright.kernels.gemm.schedule import Product
from tilewright.kernels.quant import experts


@tw.jit
def grouped_rows_kernel(
    a: tw.Tensor,
    b: tuple[tw.Tensor, ...],
    ends: tw.Tensor,
    extra: tuple[Any, ...],
    out: tuple[tw.Tensor, ...],
    epilogue: Epilogue | None,
    extra_axes: tw.constexpr,
    schedule: tw.constexpr,
    tf32: tw.constexpr,
) -> None:
    def multiply(rows: slice, group: Any, corner: Any, is_listed: Any) -> list[tw.Tile]:
        return products(
            a[rows], [each[group] for each in b], corner, (0, a.shape[1] if is_listed else 0), schedule, tf32
        )

    store = row_groups.storing_in(out)
    row_groups.for_each_tile(ends, out[0].shape, schedule.tile, multiply, (epilogue, extra, extra_axes), store)


@tw.jit
def grouped_depth_kernel(
    a: tw.Tensor,
    b: tuple[tw.Tensor, ...],
    ends: tw.Tensor,
    extra: tuple[Any, ...],
    out: tuple[tw.Tensor, ...],
    epilogue: Epilogue | None,
    extra_axes: tw.constexpr,
    schedule: tw.constexpr,
    tf32: tw.constexpr,
) -> None:
    for g, m, n in tw.tiles(lambda g: out[0].shape[1:], schedule.tile, groups=tw.segments(ends, a.shape[1])):
        rights = [each[g.start : g.stop] for each in b]
        sums = products(a[:, g.start : g.stop], rights, (m, n), (0, g.size), schedule, tf32)
        epilogues.store_results(out, epilogue, sums, extra, extra_axes, (g.number, m, n))


def _shape(a: Any, b: Any, ends: Any, *_: Any, out_format: str | None = None, **__: Any) -> Any:
    if product_rules.are_quantized(b):
        return a.shape[0], (b[0] if isinstance(b, tuple) else b).shape[1]
    shape = product_rules.grouped_shape(a, b, ends)
    return microscaled.quantized_shapes(shape[0], shape[1], out_format, is_interleaved=False) if out_format else shape


@tw.launcher(
    dynamic=True,
    shape=_shape,
    backward=product_rules.grouped_backward,
    no_backward=product_rules.why_no_grouped_gradient,
    autocast=("a", "b"),
)
def grouped_matmul(
    a: Any,
    b: Any,
    ends: Any,
    *extra: Any,
    epilogue: Epilogue | None = None,
    out: Any = None,
    out_dtype: Any = None,
    tf32: bool = False,
    scale_a: Any = None,
    scale_b: Any = None,
    out_format: str | None = None,
) -> Any:
    """One product for each group, in one kernel. Group `g` runs from `ends[g - 1]`, or 0, up to `ends[g]`.

    With `a` (M, K) and `b` (G, K, N), groups are runs of rows: `out[rows] = a[rows] @ b[g]`, and rows after the last
    end are zero. With `b` (K, N), they are runs of K: `out[g] = a[:, run] @ b[run]`, of the shape (G, M, N).

    `ends` on the host must not decrease or pass the extent that they cut. On the device they are never read back: each
    is raised to the one before it and lowered to that extent, and a captured graph follows their changes.

    The rest is as in `matmul`. An extra in `tw.per_group` has a first axis of G, and its others broadcast to (M, N).

    Along rows, `b` may be `Quantized` weights of the shape (G, N, K), as in `quantized_matmul`. Or the operands may
    have block scales, and then an `out_format`, as in `scaled_matmul`: `scale_b` has a first axis of G, and
    `scale_a` and the result's scales are not interleaved.
    """
    if scale_a is not None or scale_b is not None or out_format is not None:
        return _scaled((a, b, scale_a, scale_b), ends, extra, epilogue, out, out_dtype, out_format)
    if product_rules.are_quantized(b):
        return _quantized(a, b, ends, extra, epilogue, out, out_dtype)
    left, rights = checked_operands(a, b)
    groups, m, n, k, along_rows = _extents(left, rights)
    cuts = _ends(ends, groups, m if along_rows else k, "rows" if along_rows else "columns")
    whole = (cuts.shape[0], m, n)
    shape = whole[1:] if along_rows else whole
    extras = _broadcast_extras(extra, shape, whole)
    accumulators = [accumulator_dtype(left.dtype)] * len(rights)
    result, outs = epilogues.outputs(
        shape, accumulators, extras, epilogue, out=out, out_dtype=out_dtype, usual=product_dtype(left.dtype), like=a
    )
    for view in outs:
        epilogues.refuse_alias("out", view, {"a": left, **rights, "ends": cuts})
    if 0 in shape:
        return result

    narrowed, extra_axes = epilogues.narrowed_extras(extras, outs)
    product = Product(left.dtype, len(rights), bool(tf32), tw.device_of(outs[0]))
    schedule = grouped_schedule.choose(*whole, left.shape[1], along_rows, product)
    (grouped_rows_kernel if along_rows else grouped_depth_kernel).options(**schedule.options)(
        left,
        tuple(rights.values()),
        cuts,
        narrowed,
        tuple(outs),
        epilogue,
        extra_axes=extra_axes,
        schedule=schedule,
        tf32=bool(tf32),
    )
    return result


def _scaled(tensors: Any, ends: Any, extra: Any, epilogue: Any, out: Any, out_dtype: Any, out_format: Any) -> Any:
    if any(each is None for each in tensors):
        raise TypeError("a grouped product with block scales, or with out_format, needs both scale_a and scale_b")
    operands = microscaled.Operands(tensors, is_grouped=True)
    cuts, extras = _along_rows(ends, operands.named["b"].shape[0], operands.shape, extra)
    result, outs = operands.outputs(extras, epilogue, out, out_dtype, out_format, like=tensors[0])
    for view in outs:
        epilogues.refuse_alias("out", view, {**operands.named, "ends": cuts})
    if 0 not in operands.shape:
        operands.launch(cuts, extras, outs, epilogue, out_format)
    return result


def _quantized(a: Any, b: Any, ends: Any, extra: Any, epilogue: Any, out: Any, out_dtype: Any) -> Any:
    left, members = experts.checked_operands(a, b)
    groups, shape = members[0].shape[0], (left.shape[0], members[0].shape[1])
    cuts, extras = _along_rows(ends, groups, shape, extra)
    result, outs = epilogues.outputs(
        shape, [tw.float32] * len(members), extras, epilogue, out=out, out_dtype=out_dtype, usual=left.dtype, like=a
    )
    for view in outs:
        epilogues.refuse_alias("out", view, {"a": left, "ends": cuts})
    if 0 not in shape:
        experts.launch(left, members, cuts, extras, outs, epilogue)
    return result


def _along_rows(ends: Any, groups: int, shape: Shape, extra: Any) -> tuple[tw.Array, list[Any]]:
    return _ends(ends, groups, shape[0], "rows"), _broadcast_extras(extra, shape, (groups, *shape))


def _extents(left: tw.Array, rights: dict[str, tw.Array]) -> tuple[int | None, int, int, int, bool]:
    """G, if `b` tells it, then M, N and K, and whether the groups run along M."""
    (name, right), *others = rights.items()

    def mismatch(fault: str) -> ValueError:
        return ValueError(f"a has the shape {left.shape} and {name} has {right.shape}{fault}")

    if left.ndim != 2 or right.ndim not in (2, 3):
        raise mismatch(", but a must be (M, K), and b (G, K, N) or (K, N)")
    if left.shape[1] != right.shape[-2]:
        raise mismatch(f": the inner extents, {left.shape[1]} and {right.shape[-2]}, differ")
    for other_name, other in others:
        if other.shape != right.shape:
            raise ValueError(f"{name} has the shape {right.shape}, but {other_name} has {other.shape}")
    along_rows = right.ndim == 3
    return right.shape[0] if along_rows else None, left.shape[0], right.shape[-1], left.shape[1], along_rows


def _ends(ends: Any, groups: int | None, total: int, unit: str) -> tw.Array:
    """`ends` as a view, checked if it is on the host. A `tw.Array` counts as on the device, even a simulated one."""
    if isinstance(ends, list | tuple | range):
        ends = np.array(ends, None if len(ends) else np.int32)
    view = tw.as_array(ends, "ends")
    if view.dtype.kind not in ("int", "uint"):
        raise TypeError(f"ends must hold integers, not {view.dtype}")
    if view.ndim != 1 or groups not in (None, view.shape[0]):
        wanted = "one axis" if groups is None else f"one entry for each of b's {groups} groups"
        raise ValueError(f"ends has the shape {view.shape}, but must have {wanted}")
    if view.gpu is None and not isinstance(ends, tw.Array):
        values = view.numpy()
        starts = np.concatenate([np.zeros(1, values.dtype), values[:-1]])[: len(values)]
        for g in np.flatnonzero((values < starts) | (values > total))[:1]:
            fault = f"a has only {total} {unit}" if values[g] > total else f"group {g} starts at {starts[g]}"
            raise ValueError(f"ends[{g}] is {values[g]}, but {fault}; ends must not decrease or pass a's {unit}")
    return view


def _broadcast_extras(extras: Sequence[Any], shape: Shape, whole: Shape) -> list[Any]:
    """Each tensor as a view of the shape `whole`, (G, M, N). One that is not per group must broadcast to `shape`."""
    shared = epilogues.broadcast_extras([None if isinstance(each, tw.per_group) else each for each in extras], shape)
    views = [view[None] if isinstance(view, tw.Array) and shape != whole else view for view in shared]
    for position, each in enumerate(extras):
        if isinstance(each, tw.per_group):
            array = tw.as_array(each.tensor, f"extra[{position}]")
            fits = all(extent in (1, full) for extent, full in zip(array.shape[:0:-1], whole[::-1], strict=False))
            if array.shape[:1] != whole[:1] or array.ndim > len(whole) or not fits:
                raise ValueError(
                    f"extra[{position}] has the shape {array.shape}, but in tw.per_group it needs a first axis of "
                    f"{whole[0]}, and others that broadcast to {whole[1:]}"
                )
            views[position] = array[(slice(None),) + (None,) * (len(whole) - array.ndim)].broadcast_to(whole)
    return views
