"""Matrix multiplication with a fused epilogue."""

import contextlib
import itertools
import math
from typing import Any

import tilewright as tw
from tilewright.kernels.gemm import epilogues
from tilewright.kernels.gemm import rules as product_rules
from tilewright.kernels.gemm.epilogues import Epilogue, Shape
from tilewright.kernels.gemm.launch import launch
from tilewright.kernels.gemm.operands import accumulator_dtype, checked_operands, product_dtype


@tw.launcher(
    dynamic=True,
    shape=product_rules.matmul_shape,
    backward=product_rules.matmul_backward,
    no_backward=product_rules.why_no_gradient,
    autocast=("a", "b"),
)
def matmul(
    a: Any,
    b: Any,
    *extra: Any,
    epilogue: Epilogue | None = None,
    out: Any = None,
    out_dtype: Any = None,
    tf32: bool = False,
    tune: bool = False,
) -> Any:
    """`epilogue(a @ b, *extra)` in one kernel. `a @ b` has NumPy's meaning: batches broadcast, and vectors are allowed.

    The epilogue is an elementwise function of tiles. It gets the accumulator (f32; int32 for integers, f64 for f64),
    or one for each member of a tuple `b`, and then the extras: numbers, or tensors that broadcast to the result, with
    narrow floats widened to f32. If it returns a tuple, so does this function, and `out` and `out_dtype` take tuples.

    The result has the operands' dtype (bf16 for fp8, int32 for integers), or the one that the epilogue converts it to.
    `out` may be one of the extras. f32 operands keep their full precision unless `tf32` is set. With `tune`, the
    first call of each class of sizes times a few schedules, and the fastest is remembered on disk.
    """
    left, rights = checked_operands(a, b)
    shape, has_rows, has_columns = _result_shape(left, rights), left.ndim > 1, _first(rights).ndim > 1
    extras = epilogues.broadcast_extras(extra, shape)
    accumulators = [accumulator_dtype(left.dtype)] * len(rights)
    result, outs = epilogues.outputs(
        shape, accumulators, extras, epilogue, out=out, out_dtype=out_dtype, usual=product_dtype(left.dtype), like=a
    )
    for view in outs:
        epilogues.refuse_alias("out", view, {"a": left, **rights})
    if 0 in shape:
        return result

    # From here on, every operand is a matrix or a batch of them.
    index = (..., slice(None) if has_rows else None, slice(None) if has_columns else None)
    like_result = [view[index] if isinstance(view, tw.Array) else view for view in (*outs, *extras)]
    left, matrices = left if has_rows else left[None], [m if has_columns else m[:, None] for m in rights.values()]
    if all(matrix.ndim == 2 for matrix in matrices):
        left, *like_result = _batches_as_rows([left, *like_result])
    launch(left, matrices, like_result[len(outs) :], like_result[: len(outs)], epilogue, bool(tf32), bool(tune))
    return result


def _first(rights: dict[str, tw.Array]) -> tw.Array:
    return next(iter(rights.values()))


def _result_shape(left: tw.Array, rights: dict[str, tw.Array]) -> Shape:
    first, *others = [_product_shape(left, right, name) for name, right in rights.items()]
    if any(shape != first for shape in others) or len({right.ndim > 1 for right in rights.values()}) > 1:
        listed = " and ".join(str(right.shape) for right in rights.values())
        raise ValueError(f"the members of b must give products of one shape, but they have the shapes {listed}")
    return first


def _product_shape(left: tw.Array, right: tw.Array, name: str) -> Shape:
    def mismatch(fault: str) -> ValueError:
        return ValueError(f"a has the shape {left.shape} and {name} has {right.shape}{fault}")

    if not left.ndim or not right.ndim:
        raise mismatch(", but both need at least one axis")
    if left.shape[-1] != (depth := right.shape[-min(right.ndim, 2)]):
        raise mismatch(f": the inner extents, {left.shape[-1]} and {depth}, differ")
    batch: list[int] = []
    for own, other in itertools.zip_longest(left.shape[-3::-1], right.shape[-3::-1], fillvalue=1):
        if own != other and 1 not in (own, other):
            raise mismatch(": their batch axes do not broadcast")
        batch.insert(0, other if own == 1 else own)
    return *batch, *left.shape[-2:-1], *right.shape[1:][-1:]


def _batches_as_rows(views: list[Any]) -> list[Any]:
    """One tall product fills tiles better than many short ones. It is possible if no view needs a copy for it."""
    with contextlib.suppress(ValueError):
        return [v.reshape(math.prod(v.shape[:-1]), v.shape[-1]) if isinstance(v, tw.Array) else v for v in views]
    return views
