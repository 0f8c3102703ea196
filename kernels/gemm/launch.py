"""From a checked product to its launches: how its operands lie, whether a copy of one repays itself, and its plan."""

import functools
import math
from typing import Any

import tilewright as tw
from tilewright.kernels.copy import copy
from tilewright.kernels.gemm import epilogues, model
from tilewright.kernels.gemm import schedule as matmul_schedule
from tilewright.kernels.gemm.epilogues import Epilogue
from tilewright.kernels.gemm.kernels import matmul_kernel, partial_products_kernel, sum_partials_kernel, widen_kernel
from tilewright.kernels.gemm.model import STEP_BYTES, Operand
from tilewright.kernels.gemm.operands import accumulator_dtype
from tilewright.kernels.gemm.schedule import Plan, Product
from tilewright.kernels.gemm.tilings import Schedule

# An operand that meets so many rows or columns of the other takes little time to transpose first.
_LEAST_REUSE = 256
# Beside so large a `b`, the tiles queue for the few sectors of a thin `a`, for longer than the model knows.
_LEAST_CROWDING_COLUMNS, _LEAST_CROWDING_ELEMENTS = 2048, 1 << 24
_WIDENED = Operand(across=True, is_widened=True)


def launch(
    a: tw.Array,
    b: list[tw.Array],
    extras: list[Any],
    outs: list[tw.Array],
    epilogue: Epilogue | None,
    tf32: bool,
    tune: bool = False,
    plan: Plan | None = None,
) -> None:
    """A given `plan` is followed as it is."""
    *batch, m, n = outs[0].shape
    narrowed, extra_axes = epilogues.narrowed_extras(extras, outs)
    reads_tiles = any(has is not None and has[-2:] == (len(batch), len(batch) + 1) for has in extra_axes)
    product = Product(a.dtype, len(b), tf32, device := tw.device_of(outs[0]), reads_tiles)
    sizes = math.prod(batch), m, n, a.shape[-1]
    if plan is None:
        a, b = _rearranged(a, b, sizes, product) if a.ndim == b[0].ndim == 2 else (a, b)
        product = _with_layouts(product, a, b[0])
        product = product._replace(a=_WIDENED) if a.shape[-2] > m else product
    schedule, parts, _ = plan or matmul_schedule.plan(*sizes, product)

    batched = [operand.broadcast_to((*batch, *operand.shape[-2:])) for operand in (a, *b)] if batch else [a, *b]
    (left, *rights), axes = zip(*(epilogues.without_repeats(each, keep_last=2) for each in batched), strict=True)
    once = matmul_schedule.read_once(schedule, m, n, a.shape[-1] * a.dtype.itemsize)
    operands, batch_axes = (left, tuple(rights)), tuple(each[:-2] for each in axes)
    arguments = *operands, narrowed, tuple(outs), once, epilogue, batch_axes, extra_axes
    if tune:
        _tuned(matmul_schedule.finalists(*sizes, product))(*arguments, tf32=tf32)
    elif not schedule.split:
        kernel = matmul_kernel.options(**schedule.options)
        blocks = parts if schedule.spans_the_grid else matmul_schedule.even_grid(schedule, *sizes[:3], device)
        (kernel[blocks] if blocks else kernel)(*arguments, schedule, tf32)
    else:
        # Rows are padded to 16 bytes, so that TMA can write and read them whatever N is.
        padded = (parts, *batch, m, tw.cdiv(n, 4) * 4)
        partials = tuple(tw.as_array(tw.empty(padded, accumulator_dtype(a.dtype), like=outs[0])) for _ in b)
        partial_products_kernel.options(**schedule.options)(*operands, partials, once, batch_axes, schedule, tf32)
        sum_partials_kernel(partials, narrowed, tuple(outs), epilogue, extra_axes)


@functools.lru_cache(256)
def _tuned(schedules: tuple[Schedule, ...]) -> Any:
    return tw.autotune(matmul_kernel, [{"schedule": each, **each.options} for each in schedules], quiet=True)


def _is_across(matrix: tw.Array, depth_axis: int) -> bool:
    return bool(
        matrix.strides[depth_axis] != 1 and matrix.strides[-3 - depth_axis] == 1 and matrix.shape[depth_axis] > 1
    )


def _layout(matrix: tw.Array, depth_axis: int) -> Operand:
    across = _is_across(matrix, depth_axis)
    return Operand.of(across, matrix.strides[depth_axis if across else -3 - depth_axis] * matrix.dtype.itemsize)


def _with_layouts(product: Product, a: tw.Array, b: tw.Array) -> Product:
    return product._replace(a=_layout(a, -1), b=_layout(b, -2))


def _rearranged(a: tw.Array, b: list[tw.Array], sizes: Any, product: Product) -> tuple[tw.Array, list[tw.Array]]:
    """The operands, or copies that the product reads so much faster that they repay themselves."""
    (_, m, n, k), device = sizes, product.device
    a_across, b_across = _is_across(a, -1), _is_across(b[0], -2)
    if device.mma is None or not matmul_schedule.uses_tensor_cores(a.dtype, product.tf32, device):
        # Ordinary arithmetic reads `a` along K, and `b` across it.
        transposes = a_across and n >= _LEAST_REUSE, not b_across and m >= _LEAST_REUSE
    elif a.dtype.bits != 16:
        # The tensor cores read these only along K. Registers can transpose one operand, if the MMAs take it from there.
        both = a_across and b_across
        transposes = (both and m <= n, both and m > n) if device.mma.name == "wgmma" else (a_across, b_across)
        transposes = transposes[0] and n >= _LEAST_REUSE, transposes[1] and m >= _LEAST_REUSE
    else:
        product = _with_layouts(product, a, b[0])
        widens = product.a.across and product.a.straddles and _widening_pays(m, n, k, product)
        return _in_whole_lines(a) if widens else a, b
    a = _copied(a) if transposes[0] else a
    return a, [(_copied(each.T).T if b_across else _copied(each)) if transposes[1] else each for each in b]


@tw.opaque
def _widening_pays(m: int, n: int, k: int, product: Product) -> bool:
    is_crowded = n >= _LEAST_CROWDING_COLUMNS and n * k >= _LEAST_CROWDING_ELEMENTS
    if is_crowded and product.a.splits_sectors and m * product.dtype.itemsize < STEP_BYTES:
        return True
    as_it_is = matmul_schedule.plan(1, m, n, k, product)
    widened = matmul_schedule.plan(1, m, n, k, product._replace(a=_WIDENED))
    return widened.microseconds + model.copy_time(2 * m * k, product.device) < as_it_is.microseconds


def _rows_of_lines(matrix: tw.Array) -> tw.Array:
    line = STEP_BYTES // matrix.dtype.itemsize
    return tw.as_array(tw.empty((matrix.shape[0], tw.cdiv(matrix.shape[1], line) * line), matrix.dtype, like=matrix))


def _copied(matrix: tw.Array) -> tw.Array:
    """In row-major order."""
    copied: tw.Array = copy(_rows_of_lines(matrix)[:, : matrix.shape[1]], matrix)
    return copied


def _in_whole_lines(a: tw.Array) -> tw.Array:
    """A transposed operand with rows of zeros added, so that each of its columns is whole lines of L2."""
    widen_kernel(a.T, wider := _rows_of_lines(a.T))
    return wider.T
