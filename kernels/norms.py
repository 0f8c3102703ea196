"""RMSNorm, LayerNorm, the L2 norm and GroupNorm.

Elements are computed on in f32, and statistics are merged in f64. Each part of a row is first scaled by a power of
two, so no square overflows or underflows, whatever the data.
"""

import math
import operator
from typing import Any, ClassVar

import numpy as np

import tilewright as tw
from tilewright.kernels import norms_launch
from tilewright.kernels.norms_kernels import Statistics, Window

_EXPONENT_BITS = 0x7F80_0000
_TWICE_THE_BIAS = 0x7F00_0000
_MOST_UNIT = 2.0**126


def _scaled(window: Window) -> tuple[tw.Tile, tw.Tile | float]:
    """The values in units of about the largest of each part, and that unit in f64."""
    values = window.values()
    if window.stored_dtypes[0] not in (tw.float32, tw.bfloat16):
        return values, 1.0
    largest = tw.max(abs(values), 2, keepdims=True)
    exponent = tw.clip(largest, 1 / _MOST_UNIT, _MOST_UNIT).view(tw.int32) & _EXPONENT_BITS
    return values * (_TWICE_THE_BIAS - exponent).view(tw.float32), exponent.view(tw.float32).to(tw.float64)


def _affine(window: Window, tile: tw.Tile) -> tw.Tile:
    weight, bias = window.operand(0), window.operand(1)
    tile = tile if weight is None else tile * weight
    return tile if bias is None else tile + bias


def _add_pairs(a: Statistics, b: Statistics) -> Statistics:
    return a[0] + b[0], a[1] + b[1]


class _RmsNorm:
    """The statistic is the sum of squares."""

    EMPTY: ClassVar[tuple[float, ...]] = (0.0,)

    def __init__(self, window: Window, eps: tw.Tile, share: tw.Tile) -> None:
        self._window, self._eps, self._share = window, eps, share
        self._values, self._unit = _scaled(window)
        squares = tw.sum(self._values * self._values, 2, keepdims=True)
        self.statistics: Statistics = (squares.to(tw.float64) * self._unit * self._unit,)

    @staticmethod
    def dtypes(compute: tw.DType) -> tuple[tw.DType, ...]:
        return (tw.float64,)

    @staticmethod
    def merge(a: Statistics, b: Statistics) -> Statistics:
        return (a[0] + b[0],)

    def result(self, totals: Statistics) -> tw.Tile:
        factor = self._unit * self._inverse_norm(totals[0])
        return _affine(self._window, self._values * factor.to(self._values.dtype))

    def _inverse_norm(self, squares: tw.Tile) -> tw.Tile:
        return tw.rsqrt(squares * self._share + self._eps)


class _L2Norm(_RmsNorm):
    def _inverse_norm(self, squares: tw.Tile) -> tw.Tile:
        return tw.minimum(tw.rsqrt(squares), self._share)


class _LayerNorm:
    """The statistics are the count, the mean, and the sum of squared distances from it."""

    EMPTY: ClassVar[tuple[float, ...]] = (0.0, 0.0, 0.0)

    def __init__(self, window: Window, eps: tw.Tile, share: tw.Tile) -> None:
        self._window, self._eps, self._share = window, eps, share
        values, self._unit = _scaled(window)
        count = window.counts().to(values.dtype)
        divisor = tw.maximum(count, 1)
        # The first mean is rounded, which matters if it dwarfs the spread. The second is that of what it leaves.
        rough = tw.divide(tw.sum(values, 2, keepdims=True), divisor, approximate=True)
        self._distances = window.padded(values - rough, 0)
        total, squares = tw.reduce((self._distances, self._distances * self._distances), 2, _add_pairs, keepdims=True)
        self._rest = total / divisor
        self.statistics: Statistics = (
            count,
            (rough.to(tw.float64) + self._rest) * self._unit,
            tw.maximum(squares - total * self._rest, 0).to(tw.float64) * self._unit * self._unit,
        )

    @staticmethod
    def dtypes(compute: tw.DType) -> tuple[tw.DType, ...]:
        return compute, tw.float64, tw.float64

    @staticmethod
    def merge(a: Statistics, b: Statistics) -> Statistics:
        count, step = a[0] + b[0], b[1] - a[1]
        weight = tw.where(a[0] == 0, 1, tw.divide(b[0], tw.maximum(count, 1), approximate=True))
        return count, a[1] + step * weight, a[2] + b[2] + step * (step * (a[0] * weight))

    def result(self, totals: Statistics) -> tw.Tile:
        dtype, inverse = self._distances.dtype, tw.rsqrt(totals[2] * self._share + self._eps)
        factor = (self._unit * inverse).to(dtype)
        # Only a part whose distances are all zero can have a factor that overflows.
        factor = tw.where(factor == math.inf, 0, factor)
        shift = ((self.statistics[1] - totals[1]) * inverse).to(dtype)
        return _affine(self._window, (self._distances - self._rest) * factor + shift)


@tw.launcher
def rms_norm(x: Any, weight: Any = None, eps: float = 1e-5, *, out: Any = None) -> Any:
    """`x / sqrt(mean(x * x) + eps) * weight` along the last axis. `out` may be `x`."""
    source = norms_launch.rows_of(x)
    operands = [_vector(weight, "weight", source.shape[-1]), None]
    result, target = norms_launch.output(source, out)
    norms_launch.normalize(_RmsNorm, source, operands, target, _scalars(eps, source.shape[-1]))
    return result


@tw.launcher
def layer_norm(x: Any, weight: Any = None, bias: Any = None, eps: float = 1e-5, *, out: Any = None) -> Any:
    """`(x - mean(x)) / sqrt(var(x) + eps) * weight + bias` along the last axis. `out` may be `x`."""
    source = norms_launch.rows_of(x)
    operands = [_vector(weight, "weight", source.shape[-1]), _vector(bias, "bias", source.shape[-1])]
    result, target = norms_launch.output(source, out)
    norms_launch.normalize(_LayerNorm, source, operands, target, _scalars(eps, source.shape[-1]))
    return result


@tw.launcher
def l2_norm(x: Any, eps: float = 1e-12, *, out: Any = None) -> Any:
    """`x / max(sqrt(sum(x * x)), eps)` along the last axis, as PyTorch's `normalize`. `out` may be `x`."""
    source, least = norms_launch.rows_of(x), _eps(eps)
    result, target = norms_launch.output(source, out)
    norms_launch.normalize(_L2Norm, source, [None, None], target, (None, np.float64(1 / least if least else math.inf)))
    return result


@tw.launcher
def group_norm(
    x: Any, num_groups: int, weight: Any = None, bias: Any = None, eps: float = 1e-5, *, out: Any = None
) -> Any:
    """LayerNorm over each group of channels of `x`, which is (batch, channels, ...). `out` may be `x`.

    `weight` and `bias` have one element for each channel.
    """
    source = norms_launch.floats(x, "x")
    if source.ndim < 2:
        raise ValueError(f"x must have the shape (batch, channels, ...), not {source.shape}")
    if not isinstance(num_groups, int | np.integer):
        raise TypeError(f"num_groups must be an integer, not {type(num_groups).__name__}")
    groups, (batch, channels, *image) = operator.index(num_groups), source.shape
    if groups < 1 or channels % groups:
        raise ValueError(f"x has {channels} channels, which cannot be divided into {groups} groups")
    vectors = [_vector(weight, "weight", channels), _vector(bias, "bias", channels)]
    scalars = _scalars(eps, channels // groups * math.prod(image))
    result, target = norms_launch.output(source, out)
    if not source.size:
        return result
    views = [view.reshape(batch, groups, channels // groups, *image) for view in (source, target)]
    # Without a weight or a bias, a group's channels may join the image in one row.
    source, target = norms_launch.merged_axes(views, 2 if vectors == [None, None] else 3, views[0].ndim)
    if source.shape[-1] == 1 and source.ndim == 4:
        source, target = source[..., 0], target[..., 0]
    operands = [None if each is None else each.reshape(groups, -1, *(1,) * (source.ndim - 3)) for each in vectors]
    norms_launch.normalize(_LayerNorm, source, operands, target, scalars, axes=source.ndim - 2)
    return result


def _vector(tensor: Any, name: str, length: int) -> tw.Array | None:
    view = None if tensor is None else norms_launch.floats(tensor, name)
    if view is not None and view.shape != (length,):
        raise ValueError(f"{name} must have the shape {(length,)}, not {view.shape}")
    return view


def _eps(eps: float) -> float:
    if not norms_launch.number(eps, "eps") >= 0:
        raise ValueError(f"eps must be zero or more, not {eps}")
    return float(eps)


def _scalars(eps: float, count: int) -> tuple[np.float64, np.float64]:
    """`eps`, and each element's share of a mean."""
    return np.float64(_eps(eps)), np.float64(1 / max(count, 1))
