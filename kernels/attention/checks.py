"""Checks attention's arguments, and brings them into the form that its kernels take."""

import math
import numbers
from typing import Any

import numpy as np

import tilewright as tw
from tilewright.kernels.attention.scores import Rules

LARGEST_HEAD = 256
# A latent cache is wider, since its values are the first columns of its keys.
LARGEST_LATENT, LARGEST_ROTARY = 512, 64
_FLOATS = (tw.float16, tw.bfloat16, tw.float32)
# A window this wide hides nothing, and positions can be added to it.
_WIDEST_WINDOW = 2**30


def is_latent(k: tw.Array, v: tw.Array) -> bool:
    is_wide = LARGEST_HEAD < k.shape[-1] <= v.shape[-1] + LARGEST_ROTARY
    is_prefix = is_wide and (k.address, k.strides, k.gpu) == (v.address, v.strides, v.gpu) and k.shape[-1] > v.shape[-1]
    return bool(is_prefix and v.shape[-1] <= LARGEST_LATENT and v.shape[-1] % 64 == 0 and k.dtype != tw.float32)


def operands(axes: tuple[str, str], may_be_fp8: bool = False, **tensors: Any) -> list[tw.Array]:
    """`axes` names those of the queries, and those of the keys and the values."""
    arrays = {name: tw.as_array(tensor, name) for name, tensor in tensors.items()}
    (_, q), (k_name, k), (v_name, v) = arrays.items()
    for (name, operand), named in zip(arrays.items(), (*axes, axes[1]), strict=True):
        if operand.ndim != named.count(",") + 1:
            raise ValueError(f"{name} has the shape {operand.shape}, but must be ({named})")
    for name, operand in arrays.items():
        is_fp8_cache = may_be_fp8 and operand is not q and operand.dtype.is_float and operand.dtype.bits == 8
        if operand.dtype not in _FLOATS and not is_fp8_cache:
            raise TypeError(f"{name} is {operand.dtype}, and attention takes float16, bfloat16 and float32")
        if operand.dtype != q.dtype and not is_fp8_cache:
            raise TypeError(f"q is {q.dtype} but {name} is {operand.dtype}; convert one of them")
        if operand.shape[-1] > LARGEST_HEAD and not is_latent(k, v):
            raise ValueError(f"{name} has heads of size {operand.shape[-1]}, and the most is {LARGEST_HEAD}")
    if k.shape[:-1] != v.shape[:-1]:
        shapes = f"{k_name} has the shape {k.shape} and {v_name} has {v.shape}"
        raise ValueError(f"{shapes}, but only their last extents may differ")
    shared = [name for name in ("batch", "dim") if name in axes[0] and name in axes[1]]
    if q.shape[-1] != k.shape[-1] or ("batch" in shared and q.shape[0] != k.shape[0]):
        shapes = f"q has the shape {q.shape} and {k_name} has {k.shape}"
        raise ValueError(f"{shapes}, but their {' and '.join(shared)} must agree")
    heads, key_heads = q.shape[1], k.shape[axes[1].split(", ").index("heads")]
    if heads and (not key_heads or heads % key_heads):
        raise ValueError(f"q has {heads} heads, which is not a multiple of {k_name}'s {key_heads}")
    return [q, k, v]


def integers(tensor: Any, name: str, shape: tuple[int | None, ...]) -> tw.Array:
    """An extent of None may be anything."""
    array = tw.as_array(tensor, name)
    if array.dtype.kind not in ("int", "uint"):
        raise TypeError(f"{name} must hold integers, not {array.dtype}")
    pairs = zip(array.shape, shape, strict=False)
    if array.ndim != len(shape) or any(wanted is not None and extent != wanted for extent, wanted in pairs):
        wanted = ", ".join("any" if extent is None else str(extent) for extent in shape)
        raise ValueError(f"{name} has the shape {array.shape}, but must be ({wanted})")
    return array


def scale_of(scale: Any, dim: int) -> float:
    if scale is None:
        scale = max(dim, 1) ** -0.5
    if not isinstance(scale, numbers.Real):
        raise TypeError(f"scale must be a number, not {type(scale).__name__}")
    if not math.isfinite(scale):
        raise ValueError(f"scale must be finite, not {scale}")
    return float(scale)


def rules(
    dim: int, causal: Any, scale: Any, window: Any, score: Any, extra: Any, dropout: Any, seed: Any, mask: Any = None
) -> Rules:
    if causal not in (True, False):
        raise TypeError(f"causal must be True or False, not {causal!r}")
    left, right = (None, None) if window is None else _window(window)
    if score is not None and not callable(score):
        raise TypeError(f"score must be a function, not {type(score).__name__}")
    if not isinstance(extra, tuple | list) or (len(extra) and score is None):
        raise TypeError("extra must be a tuple of the tensors and numbers that the score function takes")
    if not isinstance(dropout, numbers.Real) or not 0 <= float(dropout) < 1:
        raise ValueError(f"dropout must be at least 0 and under 1, not {dropout!r}")
    drawn = (float(dropout), _seed(seed)) if dropout else (None, None)
    return Rules(scale_of(scale, dim), left, 0 if causal else right, None, score, tuple(extra), *drawn).with_mask(mask)


def _window(window: Any) -> list[Any]:
    is_pair = isinstance(window, tuple | list) and len(window) == 2
    if not is_pair or not all(side is None or (isinstance(side, int | np.integer) and side >= 0) for side in window):
        raise ValueError(f"window must be (left, right), each a number of keys or None, not {window!r}")
    return [None if side is None else min(side, _WIDEST_WINDOW) for side in window]


def _seed(seed: Any) -> Any:
    if isinstance(seed, numbers.Integral):
        return seed
    array = tw.as_array(seed, "seed")
    if array.size != 1 or array.dtype.kind not in ("int", "uint"):
        raise ValueError(f"seed must be an integer, or a tensor of one, but it is {array.dtype} {array.shape}")
    return array.reshape(1)


def broadcast_mask(mask: Any, shape: tuple[int, ...]) -> tw.Array | None:
    if mask is None:
        return None
    array = tw.as_array(mask, "mask")
    if array.dtype != tw.bool_ and not array.dtype.is_float:
        raise TypeError(f"mask must hold bools or floats, not {array.dtype}")
    try:
        return array.broadcast_to(shape)
    except ValueError:
        raise ValueError(
            f"mask has the shape {array.shape}, which does not broadcast to the scores', {shape}"
        ) from None


def output(out: Any, shape: tuple[int, ...], q: Any, **read: tw.Array) -> tuple[Any, tw.Array]:
    """The result as the caller gets it, and as an array. It may not be one of the tensors that all tiles `read`."""
    result = tw.empty(shape, tw.as_array(q).dtype, like=q) if out is None else out
    target = tw.as_array(result, "out")
    if target.shape != shape:
        raise ValueError(f"out has the shape {target.shape}, but the result's is {shape}")
    if not target.dtype.is_float:
        raise TypeError(f"out must hold floats, not {target.dtype}")
    for name, operand in read.items() if 0 not in shape else ():
        if (operand.address, operand.gpu) == (target.address, target.gpu) and operand.size:
            raise ValueError(f"out overlaps {name}, which every tile of queries reads")
    return result, target
