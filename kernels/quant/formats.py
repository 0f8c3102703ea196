"""The quantized formats: how a tile of weights becomes values and scales, and back. These functions run in kernels."""

from dataclasses import dataclass
from typing import Any

import tilewright as tw
from tilewright.kernels.quant import microscaled, superblocks
from tilewright.kernels.quant.nibbles import nibble_pairs, pack_nibbles


@dataclass(frozen=True)
class Format:
    """`block` neighbours in a row share a scale; with None, the whole row does. A value holds `packing` weights."""

    name: str
    block: int | None
    values: tw.DType
    scales: tw.DType
    packing: int = 1
    whole_blocks: bool = False

    @property
    def has_superblocks(self) -> bool:
        return self.name in superblocks.SIDE_ENTRIES

    @property
    def scales_per_block(self) -> int:
        return superblocks.SIDE_ENTRIES.get(self.name, 1)

    @property
    def is_microscaled(self) -> bool:
        return self.scales.bits == 8

    @property
    def first_scale(self) -> int:
        """Where those of the blocks begin in a row of scales."""
        return microscaled.TENSOR_SCALE_BYTES if self.name == "nvfp4" else 0

    def blocks(self, columns: int) -> int:
        return -(-columns // self.block) if self.block else 1

    def block_bytes(self, columns: int) -> int:
        values = (self.block or columns) // self.packing
        return self.scales_per_block * self.scales.itemsize + values * self.values.itemsize


FORMATS = {
    each.name: each
    for each in (
        Format("q4_0", 32, tw.uint32, tw.float16, packing=8, whole_blocks=True),
        Format("q8_0", 32, tw.int8, tw.float16, whole_blocks=True),
        Format("int8", None, tw.int8, tw.float32),
        Format("fp8", 128, tw.float8_e4m3fn, tw.float32),
        Format("mxfp4", 32, tw.uint32, tw.float8_e8m0fnu, packing=8, whole_blocks=True),
        Format("mxfp8", 32, tw.float8_e4m3fn, tw.float8_e8m0fnu, whole_blocks=True),
        Format("nvfp4", 16, tw.uint8, tw.float8_e4m3fn, packing=2, whole_blocks=True),
        Format("q4_k", superblocks.SUPERBLOCK, tw.uint32, tw.uint32, packing=8, whole_blocks=True),
        Format("q5_k", superblocks.SUPERBLOCK, tw.uint32, tw.uint32, packing=8, whole_blocks=True),
        Format("q6_k", superblocks.SUPERBLOCK, tw.uint32, tw.uint16, packing=8, whole_blocks=True),
    )
}
_LARGEST_FP8 = 448.0


def format_named(name: object) -> Format:
    if not isinstance(name, str):
        raise TypeError(f"format must be one of the strings {', '.join(FORMATS)}, not {type(name).__name__}")
    if name not in FORMATS:
        raise ValueError(f"unknown format {name!r}; the formats are {', '.join(FORMATS)}")
    return FORMATS[name]


def load_quantized(
    values: tw.Tensor,
    scales: tw.Tensor,
    format: str,
    offsets: tuple[tw.Tile | int, tw.Tile | int],
    shape: tuple[int, int],
    dtype: tw.DType = tw.float32,
    *,
    once: bool = False,
) -> tw.Tile:
    """In a kernel: a tile of the weights that a `Quantized`'s tensors hold, rounded once to `dtype`.

    The tile covers whole blocks or, if those have over 32 weights, may lie within one. It reads as 0 outside them.
    `once` is as in `load`.
    """
    weights: tw.Tile = load_shrunken(values, scales, format, offsets, shape, dtype, once)
    return restored(weights, format, dtype)


def restored(tile: tw.Tile, format: str, dtype: tw.DType) -> tw.Tile:
    """Weights that `load_shrunken` gave in `dtype`, or their products, at their true size."""
    factor = superblocks.shrinkage(format, dtype)
    return tile if factor == 1 else tile * factor


def load_shrunken(
    values: tw.Tensor, scales: tw.Tensor, format: str, offsets: Any, shape: Any, dtype: tw.DType, once: bool
) -> Any:
    """As `load_quantized`, but for a power of two, which costs less to apply to a product than to every weight."""
    kind, (row, column), (rows, columns) = format_named(format), offsets, shape
    if kind.has_superblocks:
        return superblocks.load(values, scales, format, offsets, shape, dtype, once)
    block = kind.block or columns
    if columns % block and (kind.whole_blocks or block % columns):
        raise ValueError(f"a tile of {format} weights must be a multiple of {block} columns wide, not {columns}")
    first, block = column // block if kind.block else 0, min(block, columns)
    stored = values.load((row, column // kind.packing), (rows, columns // kind.packing), once=once)
    scale = scales.load((row, kind.first_scale + first), (rows, columns // block), once=once)[:, :, None]
    stored = stored.reshape(rows, columns // block, block // kind.packing)
    if format == "q4_0":
        weights = _scaled_nibbles(stored, scale, dtype)
    elif format == "mxfp4":
        weights = microscaled.mxfp4_weights(stored, scale)
    elif format == "nvfp4":
        weights = stored.view(tw.float4_e2m1fn) * scale * microscaled.tensor_scale(scales, row, rows)
    else:
        weights = stored.to(tw.float32) * scale.to(tw.float32)
    return weights.to(dtype).reshape(shape)


def _scaled_nibbles(words: tw.Tile, scale: tw.Tile, dtype: tw.DType) -> tw.Tile:
    # As the low bits of 1024 in f16, or of 128 in bf16, a code is added to that number with no conversion.
    if dtype != tw.bfloat16:
        levels = nibble_pairs(words, 0x6400).view(tw.float16) - (1024 + 8)
        return levels * scale if dtype == tw.float16 else levels.to(tw.float32) * scale.to(tw.float32)
    levels = nibble_pairs(words, 0x4300).view(tw.bfloat16) - (128 + 8)
    # bf16 lacks three of the scale's bits. Their product with a level is exact, so the result is rounded only once.
    high = (scale.to(tw.float32).view(tw.uint32) & 0xFFFF0000).view(tw.float32)
    low = scale.to(tw.float32) - high
    return tw.fma(levels, _upper_half(high), levels * _upper_half(low))


def _upper_half(numbers: tw.Tile) -> tw.Tile:
    """f32 numbers that bf16 holds exactly, as bf16, with no conversion instruction."""
    return (numbers.view(tw.uint32) >> 16).to(tw.uint16).view(tw.bfloat16)


def block_peaks(format: str, blocks: tw.Tile) -> tw.Tile:
    """For (rows, blocks, width) f32 weights, each block's largest magnitude. q4_0 keeps the first such one's sign."""
    if format != "q4_0":
        return tw.max(tw.abs(blocks), 2, keepdims=True)
    is_peak = tw.arange(blocks.shape[2]) == tw.argmax(tw.abs(blocks), 2, keepdims=True)
    # Summing bits keeps the sign of a zero.
    return tw.sum(tw.where(is_peak, blocks.view(tw.int32), 0), 2, keepdims=True).view(tw.float32)


def scales_for(format: str, peaks: tw.Tile) -> tw.Tile:
    return peaks / {"q4_0": -8.0, "fp8": _LARGEST_FP8}.get(format, 127.0)


def encode(format: str, blocks: tw.Tile, scales: tw.Tile) -> tw.Tile:
    """The stored values of (rows, blocks, width) f32 weights, given their f32 scales."""
    if format in ("int8", "fp8"):
        levels = _finite(blocks / scales)
        return levels.to(tw.float8_e4m3fn) if format == "fp8" else tw.clip(tw.round(levels), -127, 127).to(tw.int8)
    # GGUF's bytes come from exactly these roundings: a reciprocal, then a product, then a sum.
    levels = tw.mul_rn(blocks, tw.where(scales == 0, 0.0, 1.0 / scales))
    if format == "q8_0":
        return tw.round(_finite(levels), ties="away").to(tw.int8)
    return pack_nibbles(tw.minimum(_finite(levels + 8.5).to(tw.int32), 15))


def _finite(levels: tw.Tile) -> tw.Tile:
    return tw.where(tw.isfinite(levels), levels, 0.0)
