"""The formats "mxfp4", "mxfp8" and "nvfp4", whose scales are single bytes. These functions run in kernels.

"nvfp4" also has an f32 scale for the whole tensor. Each row's scales begin with its four bytes, so a view has it too.
"""

from typing import Any

import tilewright as tw
from tilewright.kernels.quant.nibbles import e2m1_pairs, pack_e2m1

TENSOR_SCALE_BYTES = 4
_LARGEST_E2M1, _LARGEST_E4M3, _LEAST_NORMAL_E4M3 = 6.0, 448.0, 2.0**-6
# Halfway between the magnitudes of e2m1.
_HALFWAYS = 0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5.0
_PEAK_TILE = 16, 256


def mxfp4_weights(words: tw.Tile, scale: tw.Tile) -> tw.Tile:
    """In bf16, which holds them all. As in GGUF, twice the value meets half the scale, and no scale is NaN."""
    doubled = e2m1_pairs(words).view(tw.bfloat16) * 2.0**127
    exponent = scale.view(tw.uint8).to(tw.int32)
    # The second term serves the two scales whose halves are subnormal.
    return doubled * tw.maximum(exponent * 128 - 128, exponent * 32 + 32).to(tw.uint16).view(tw.bfloat16)


def tensor_scale(scales: tw.Tensor, row: Any, rows: int) -> tw.Tile:
    """As (rows, 1, 1)."""
    return scales.load((row, 0), (rows, TENSOR_SCALE_BYTES)).view(tw.float32)[:, :, None]


def levels_and_scales(format: str, blocks: tw.Tile, whole: Any) -> tuple[tw.Tile, tw.Tile]:
    """For (rows, blocks, width) f32 numbers: each over its scale, in f32, and the scales. `whole` is the tensor's."""
    peaks = tw.max(tw.abs(blocks), 2, keepdims=True)
    if format == "nvfp4":
        relative = tw.where(peaks == 0, 0, peaks / _LARGEST_E2M1 / whole)
        scales = tw.clip(relative, _LEAST_NORMAL_E4M3, _LARGEST_E4M3).to(tw.float8_e4m3fn)
        return tw.where(blocks == 0, blocks, blocks / (scales.to(tw.float32) * whole)), scales
    # The peak's own exponent, less that of the largest value. A block that is not finite gets the last byte.
    exponent = tw.maximum((peaks.view(tw.int32) >> 23) - (2 if format == "mxfp4" else 8), 0)
    scales = tw.where(tw.isfinite(peaks), exponent, 255).to(tw.uint8).view(tw.float8_e8m0fnu)
    return blocks / scales.to(tw.float32), scales


def quantized(format: str, blocks: tw.Tile, whole: Any) -> tuple[tw.Tile, tw.Tile]:
    """The same, with the values as `Quantized` holds them."""
    levels, scales = levels_and_scales(format, blocks, whole)
    if format == "nvfp4":
        return levels.to(tw.float4_e2m1fn).view(tw.uint8), scales
    if format == "mxfp8":
        return levels.to(tw.float8_e4m3fn), scales
    # GGUF takes a tie towards zero, and has one zero.
    codes = sum((tw.abs(levels) > halfway).to(tw.int32) for halfway in _HALFWAYS)
    return pack_e2m1(tw.where((levels < 0) & (codes > 0), codes + 8, codes)), scales


@tw.jit
def tensor_scale_kernel(x: tw.Tensor, whole: tw.Tensor) -> None:
    """Raises `whole[0]` to what the finite weights of `x` need."""
    for corner in tw.tiles(x.shape, _PEAK_TILE):
        sizes = tw.abs(x.load(corner, _PEAK_TILE).to(tw.float32))
        whole.atomic("max", (0,), tw.max(tw.where(tw.isfinite(sizes), sizes, 0)) / (_LARGEST_E2M1 * _LARGEST_E4M3))


@tw.jit
def zeroing_kernel(whole: tw.Tensor) -> None:
    whole[0] = 0
