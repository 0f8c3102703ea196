"""GGUF's K formats, in which 256 weights share a scale and each run of 16 or 32 has a smaller one of its own.

The low four bits of each code are in `values`, as for q4_0. For each superblock, `scales` holds the rest:

    q4_k   4 words    GGUF's first 16 bytes: two f16 factors, and a 6-bit scale and minimum for each 32 weights
    q5_k   12 words   the same, then a word for each 32 weights, with their fifth bits
    q6_k   41 halves  an f16 factor, an int8 scale for each 16 weights, then a half for each 8, with their top two bits
"""

from typing import Any

import tilewright as tw
from tilewright.kernels.quant.nibbles import pack_nibbles, unpack_nibbles

SUPERBLOCK = 256
SIDE_ENTRIES = {"q4_k": 4, "q5_k": 12, "q6_k": 41}
_RUN, _ROWS = 32, 16
_HEADER_WORDS, _Q6_HEADER_HALVES = 4, 9
_WORDS, _RUNS = SUPERBLOCK // 8, SUPERBLOCK // _RUN
_HEADROOM, _BIAS = 2.0**28, 128.0
# Where the parts of a stored q6_k block begin, after the low bits.
_Q6_HIGH_BITS, _Q6_SCALES, _Q6_FACTOR = 128, 192, 208


def shrinkage(format: str, dtype: tw.DType) -> float:
    """By what `load` leaves the weights too small."""
    return _HEADROOM if format == "q4_k" and dtype == tw.bfloat16 else 1.0


def load(
    values: tw.Tensor, scales: tw.Tensor, format: str, offsets: Any, shape: Any, dtype: tw.DType, once: Any
) -> Any:
    (row, column), (rows, columns) = offsets, shape
    if columns % _RUN or (SUPERBLOCK % columns and columns % SUPERBLOCK):
        raise ValueError(f"a tile of {format} weights must be 32, 64, 128 or a multiple of 256 wide, not {columns}")
    if columns > SUPERBLOCK:
        starts = [column + SUPERBLOCK * part for part in tw.static_range(columns // SUPERBLOCK)]
        parts = [load(values, scales, format, (row, at), (rows, SUPERBLOCK), dtype, once) for at in starts]
        return tw.concatenate(parts, 1)
    runs, first_run = columns // _RUN, column % SUPERBLOCK // _RUN

    def side(entry: Any, count: int = 1) -> Any:
        at = column // SUPERBLOCK * SIDE_ENTRIES[format] + entry
        return scales.load((row, at), (rows, count), once=once).to(tw.uint32)[:, :, None]

    words = values.load((row, column // 8), (rows, columns // 8), once=once).reshape(rows, runs, 4)
    codes = unpack_nibbles(words).to(tw.uint32)
    if format == "q6_k":
        tops = _fields(side(_Q6_HEADER_HALVES + 4 * first_run, 4 * runs), 2, 8).reshape(codes.shape)
        levels = (_small_as_float(codes | tops << 4) - 32).reshape(rows, runs, 2, 16)
        own = _fields(side(1 + first_run, runs), 8, 2).to(tw.uint8).view(tw.int8)
        return ((_half(side(0)) * own.to(tw.float32))[..., None] * levels).to(dtype).reshape(shape)
    if format == "q5_k":
        codes |= _fields(side(_HEADER_WORDS + first_run, runs), 1, _RUN) << 4
    header, run = side(0, _HEADER_WORDS), ((first_run if runs < _RUNS else 0) + tw.arange(runs)).to(tw.uint32)[:, None]
    factors, own_scales, minimums, low_bits = (header[:, at : at + 1] for at in range(_HEADER_WORDS))
    scale, minimum = _scale_and_minimum(own_scales, minimums, low_bits, run)
    if shrinkage(format, dtype) != 1:
        return _shrunken_q4_k(words, factors, scale, minimum).reshape(shape)
    weights = _half(factors) * (scale - _BIAS) * _small_as_float(codes) - _half(factors >> 16) * (minimum - _BIAS)
    return weights.to(dtype).reshape(shape)


def _shrunken_q4_k(words: tw.Tile, factors: tw.Tile, scale: tw.Tile, minimum: tw.Tile) -> Any:
    """The same digits in fewer instructions. A masked word is a subnormal f32, so a code needs no conversion.

    The scales make up for only part of that, or they would overflow. bf16 has the range for what is left.
    """

    def unbiased(number: tw.Tile, factor: tw.Tile) -> tw.Tile:
        return tw.fma(number, factor, factor * -_BIAS)[..., None, None]

    quarter, half = tw.arange(4, dtype=tw.uint32)[:, None, None], tw.arange(2, dtype=tw.uint32)
    whole, start, place = words[:, :, None, :, None], 8 * (quarter // 2) + 16 * half, 16 + 4 * (quarter % 2)
    moved = whole >> tw.maximum(start, 16) - 16 << 16 - tw.minimum(start, 16)
    step = unbiased(scale, _half(factors) * (2.0**129 / _HEADROOM)) * tw.where(quarter % 2 == 0, 16.0, 1.0)
    offset = unbiased(minimum, _half(factors >> 16) / _HEADROOM)
    return tw.fma((moved & 15 << place).view(tw.float32), step, -offset).to(tw.bfloat16)


def _half(bits: tw.Tile) -> Any:
    return bits.to(tw.uint16).view(tw.float16).to(tw.float32)


def _scale_and_minimum(scales: Any, minimums: Any, low_bits: Any, run: Any) -> list[Any]:
    """The first four runs have the low six bits of a byte. The others have its top two, over a nibble of `low_bits`.

    Each number comes with _BIAS added, since one instruction can place a byte in the bits of that f32.
    """
    pairs = (scales, low_bits), (minimums, low_bits >> 4)
    words = [tw.where(run < 4, own & 0x3F3F3F3F, own >> 2 & 0x30303030 | low & 0x0F0F0F0F) for own, low in pairs]
    text, selector = "prmt.b32 $0, $1, 0x43000000, $2;", 0x7044 + run % 4 * 0x100
    return [tw.inline_ptx(text, word, selector, dtype=tw.uint32).view(tw.float32) for word in words]


def _shifts(bits: int, count: int, axis: int) -> Any:
    shifts = tw.arange(count).to(tw.uint32) * bits
    return shifts if axis == -1 else shifts[:, None]


def _fields(packed: Any, bits: int, count: int, axis: int = -1) -> Any:
    """Each number's bit fields, lowest first, along an axis that had one element."""
    return packed.to(tw.uint32) >> _shifts(bits, count, axis) & (1 << bits) - 1


def _joined(fields: Any, bits: int, axis: int = -1) -> Any:
    """The inverse of `_fields`, without that axis."""
    return tw.sum(fields.to(tw.uint32) << _shifts(bits, fields.shape[axis], axis), axis)


def _planes(format: str) -> tuple[int, int]:
    """Where a stored block's low bits begin, and how many bytes hold two stretches of weights, a nibble for each."""
    return {"q4_k": (16, 32), "q5_k": (48, 32), "q6_k": (0, 64)}[format]


@tw.jit
def read_superblocks(blocks: tw.Tensor, values: tw.Tensor, scales: tw.Tensor, format: tw.constexpr) -> None:
    for row, block in tw.tiles(blocks.shape[:2], (_ROWS, 1)):

        def stored(start: int, count: int, row: Any = row, block: Any = block) -> Any:
            return blocks[:, block].load((row, start), (_ROWS, count))

        (start, stretch), side = _planes(format), block * SIDE_ENTRIES[format]
        codes = _fields(stored(start, 128).reshape(_ROWS, -1, 1, stretch), 4, 2, -2)
        values.store((row, block * _WORDS), pack_nibbles(codes.reshape(_ROWS, -1, _RUN)).reshape(_ROWS, _WORDS))
        if format == "q6_k":
            tops = _fields(stored(_Q6_HIGH_BITS, 64).reshape(_ROWS, 2, 1, _RUN), 2, 4, -2)
            scales.store((row, side), stored(_Q6_FACTOR, 2).view(tw.uint16))
            scales.store((row, side + 1), stored(_Q6_SCALES, 16).view(tw.uint16))
            scales.store((row, side + _Q6_HEADER_HALVES), _joined(tops.reshape(_ROWS, -1, 8), 2).to(tw.uint16))
        else:
            scales.store((row, side), stored(0, 16).view(tw.uint32))
        if format == "q5_k":
            scales.store((row, side + _HEADER_WORDS), _joined(_fields(stored(16, _RUN)[:, None], 1, 8, -2), 1))


@tw.jit
def write_superblocks(blocks: tw.Tensor, values: tw.Tensor, scales: tw.Tensor, format: tw.constexpr) -> None:
    for row, block in tw.tiles(blocks.shape[:2], (_ROWS, 1)):

        def side(entry: int, count: int, row: Any = row, block: Any = block) -> Any:
            return scales.load((row, block * SIDE_ENTRIES[format] + entry), (_ROWS, count))

        (start, stretch), stored = _planes(format), blocks[:, block]
        codes = unpack_nibbles(values.load((row, block * _WORDS), (_ROWS, _WORDS)).reshape(_ROWS, -1, 4))
        stored.store((row, start), _joined(codes.reshape(_ROWS, -1, 2, stretch), 4, -2).reshape(_ROWS, -1).to(tw.uint8))
        if format == "q6_k":
            tops = _fields(side(_Q6_HEADER_HALVES, 32)[:, :, None], 2, 8).reshape(_ROWS, 2, 4, _RUN)
            stored.store((row, _Q6_FACTOR), side(0, 1).view(tw.uint8))
            stored.store((row, _Q6_SCALES), side(1, 8).view(tw.uint8))
            stored.store((row, _Q6_HIGH_BITS), _joined(tops, 2, -2).reshape(_ROWS, -1).to(tw.uint8))
        else:
            stored.store((row, 0), side(0, _HEADER_WORDS).view(tw.uint8))
        if format == "q5_k":
            fifths = _fields(side(_HEADER_WORDS, 8)[:, :, None], 1, _RUN)
            stored.store((row, 16), _joined(fifths, 1, -2).to(tw.uint8))


def _small_as_float(numbers: tw.Tile) -> tw.Tile:
    """Adds to the bits of 1.5 * 2^23, whose last place is 1. The conversion instruction is four times slower."""
    return (numbers.to(tw.int32) + 0x4B400000).view(tw.float32) - 1.5 * 2**23
