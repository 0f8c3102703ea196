"""A change of dtype on the host, with the same result as `.to` in a kernel."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilewright.core.dtypes import DType, as_dtype


def converted(values: NDArray[Any], dtype: DType) -> NDArray[Any]:
    source = as_dtype(values.dtype)
    if source == dtype:
        return values
    with np.errstate(all="ignore"):
        if source.is_float and source.bits < 32:
            values = values.astype(np.float32)
        if source.is_float and dtype.kind in ("int", "uint"):
            return _saturated(values, dtype)
        if dtype.name == "float8_e8m0fnu":
            values = np.clip(np.abs(values.astype(np.float32)), 2.0**-127, 2.0**127)
        elif dtype.is_float and dtype.bits < 32:
            values = _rounded_to_odd(values)
        if dtype.is_float and dtype.bits == 8:
            import ml_dtypes

            largest = float(ml_dtypes.finfo(dtype.numpy).max)
            values = np.clip(values, -largest, largest)
        return np.asarray(values).astype(dtype.numpy)


def _saturated(values: NDArray[Any], dtype: DType) -> NDArray[Any]:
    limits = np.iinfo(dtype.numpy)
    low, high = values <= float(limits.min), values >= float(limits.max + 1)
    result = np.where(low | high | np.isnan(values), 0, values).astype(dtype.numpy)
    result[low], result[high] = limits.min, limits.max
    return result


def _rounded_to_odd(values: NDArray[Any]) -> NDArray[Any]:
    """As f32, with the last bit set if that is inexact. Rounding it again, to a narrower type, is then like once."""
    if np.can_cast(values.dtype, np.float32):
        return values.astype(np.float32)
    nearest, exact = values.astype(np.float32), values.astype(np.longdouble)
    towards_zero = nearest.view(np.uint32) - (np.abs(nearest) > np.abs(exact))
    return np.where((nearest < exact) | (nearest > exact), towards_zero | 1, towards_zero).view(np.float32)
