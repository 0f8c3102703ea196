"""Float64 references and array makers for the tests of softmax and the norms."""

import ml_dtypes
import numpy as np

BF16 = ml_dtypes.bfloat16
_TOLERANCES = {"float64": 1e-12, "float32": 2e-5, "float16": 2**-10, "bfloat16": 2**-7, "float8_e4m3fn": 2**-3}


def normal(*shape, dtype=np.float32, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


def assert_close(got, expected, floor=1.0):
    """Each element is right relative to itself plus `floor` times its row's mean size. NaN must match NaN."""
    rtol, least = _TOLERANCES[got.dtype.name], float(ml_dtypes.finfo(got.dtype).smallest_subnormal)
    assert got.shape == expected.shape
    np.testing.assert_array_equal(np.isnan(got.astype(float)), np.isnan(expected))
    got, expected = np.nan_to_num(got.astype(float)), np.nan_to_num(expected)
    allowed = rtol * (abs(expected) + floor * abs(expected).mean(-1, keepdims=True)) + max(least, 2e-38)
    np.testing.assert_array_less(abs(got - expected), allowed)


def _wide(array, default):
    return default if array is None else array.astype(float)


@np.errstate(all="ignore")
def softmax(x, scale=1.0, mask=None):
    logits = x.astype(float) * scale
    logits = np.where(mask, logits, -np.inf) if mask is not None and mask.dtype == bool else logits + _wide(mask, 0)
    weights = np.exp(logits - logits.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


@np.errstate(all="ignore")
def rms_norm(x, weight=None, eps=1e-5):
    x = x.astype(float)
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + eps) * _wide(weight, 1)


@np.errstate(all="ignore")
def layer_norm(x, weight=None, bias=None, eps=1e-5):
    x = x.astype(float)
    return rms_norm(x - x.mean(-1, keepdims=True), weight, eps) + _wide(bias, 0)


@np.errstate(all="ignore")
def l2_norm(x, eps=1e-12):
    x = x.astype(float)
    return x / np.maximum(np.sqrt((x * x).sum(-1, keepdims=True)), eps)


def group_norm(x, groups, weight=None, bias=None, eps=1e-5):
    normalized = layer_norm(x.reshape(len(x), groups, -1), eps=eps).reshape(x.shape)
    return (normalized.swapaxes(1, -1) * _wide(weight, 1) + _wide(bias, 0)).swapaxes(1, -1)
