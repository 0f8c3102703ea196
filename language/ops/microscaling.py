"""The dtypes of block-scaled products. Tiles hold them as integer codes, one to a byte, which these functions read."""

from tilewright.core.dtypes import DType, float4_e2m1fn, float8_e8m0fnu, float32, int32, uint8, uint16
from tilewright.dialect import ops as tw
from tilewright.language.builder import build, builder, fail
from tilewright.language.ops import arithmetic, shapes
from tilewright.language.values.tile import Tile, tile_shape

CODED = float4_e2m1fn, float8_e8m0fnu
# Halfway between the magnitudes of e2m1. A tie goes to the even code.
_HALFWAYS = 0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5.0
_NAN = 255


def as_codes(x: Tile) -> Tile:
    return Tile(x.ir_value, uint8, x.shape)


def from_codes(codes: Tile, dtype: DType) -> Tile:
    return Tile(codes.to(uint8).ir_value, dtype, codes.shape)


def decoded(x: Tile) -> Tile:
    """As f32."""
    codes = as_codes(x).to(int32)
    if x.dtype == float8_e8m0fnu:
        # The least is subnormal, and the greatest is NaN.
        return (codes << 23 | arithmetic.where((codes == 0) | (codes == _NAN), 1 << 22, 0)).view(float32)
    return ((codes & 7) << 22 | (codes & 8) << 28).view(float32) * 2.0**126


def encoded(x: Tile, dtype: DType) -> Tile:
    """From f32, to the nearest, and saturating. e8m0 drops the sign, and e2m1 takes NaN for 6."""
    size = x.view(int32) & 0x7FFFFFFF
    if dtype == float8_e8m0fnu:
        nearest = arithmetic.minimum((arithmetic.minimum(size, 0x7F000000) + (1 << 22)) >> 23, _NAN - 1)
        return from_codes(arithmetic.where(x != x, _NAN, arithmetic.where(size <= 0x600000, 0, nearest)), dtype)
    magnitude, codes = size.view(float32), arithmetic.where(x != x, 0, x.view(int32) >> 28 & 8) + len(_HALFWAYS)
    for below, halfway in enumerate(_HALFWAYS):
        codes -= magnitude < halfway if below % 2 else magnitude <= halfway
    return from_codes(codes, dtype)


def unpacked(packed: Tile) -> Tile:
    """Each byte as two e2m1, the low half first."""
    row = shapes.broadcast(packed, packed.shape or (1,))
    shape = tile_shape((*row.shape[:-1], 2 * row.shape[-1]))
    return Tile(build(tw.Unpack, row.ir_value, builder().type_of(uint8, shape)).tile, float4_e2m1fn, shape)


def packed(x: Tile) -> Tile:
    if not x.shape or x.shape[-1] % 2:
        fail(f"cannot view {x!r} as bytes: its last axis must be even")
    if isinstance(unpack := x.ir_value.owner, tw.Unpack):
        return Tile(unpack.source, uint8, (*x.shape[:-1], x.shape[-1] // 2))
    pairs = as_codes(x).view(uint16).to(int32)
    return (pairs & 15 | pairs >> 4 & 0xF0).to(uint8)


def packed_columns(matrix: Tile) -> Tile:
    """Two e2m1 of each column to a byte. If the matrix is a transpose, its source may have come as such bytes."""
    op = matrix.ir_value.owner
    is_transpose = isinstance(op, tw.Permute) and op.order == (1, 0)
    return packed(Tile(op.source, matrix.dtype, matrix.shape[::-1]) if is_transpose else matrix.T).T
