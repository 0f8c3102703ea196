"""Moves quantized weights between their tensors and their stored form: (rows, blocks, bytes), scale first."""

import tilewright as tw
from tilewright.kernels.quant.formats import format_named
from tilewright.kernels.quant.nibbles import pack_e2m1, pack_nibbles, unpack_e2m1, unpack_nibbles

_TILE_ROWS = 16
_TILE_BYTES = 128
# How the formats that GGUF stores in nibbles are packed here, and unpacked.
_FROM_NIBBLES = {"q4_0": (pack_nibbles, unpack_nibbles), "mxfp4": (pack_e2m1, unpack_e2m1)}


def _tile(format: str) -> tuple[int, int, int]:
    """Rows, blocks, and bytes of each block's values."""
    kind = format_named(format)
    width = kind.block // kind.packing * kind.values.itemsize if kind.block else _TILE_BYTES
    return _TILE_ROWS, _TILE_BYTES // width, width


@tw.jit
def read_blocks(blocks: tw.Tensor, values: tw.Tensor, scales: tw.Tensor, format: tw.constexpr) -> None:
    tile, head = _tile(format), scales.dtype.itemsize
    for row, block, byte in tw.tiles((*blocks.shape[:2], max(blocks.shape[2] - head, 1)), tile):
        stored = blocks.load((row, block, head + byte), tile)
        if format in _FROM_NIBBLES:
            # In GGUF a byte holds weights i and i + 16.
            stored = _FROM_NIBBLES[format][0](tw.concatenate([stored & 15, stored >> 4], 2))
        column = (block * tile[2] + byte) // values.dtype.itemsize
        values.store((row, column), stored.view(values.dtype).reshape(tile[0], -1))
        if byte == 0:
            scale = blocks.load((row, block, 0), (*tile[:2], head)).view(scales.dtype)
            scales.store((row, block), scale.reshape(tile[:2]))


@tw.jit
def write_blocks(blocks: tw.Tensor, values: tw.Tensor, scales: tw.Tensor, format: tw.constexpr) -> None:
    tile, head = _tile(format), scales.dtype.itemsize
    for row, block, byte in tw.tiles((*blocks.shape[:2], max(blocks.shape[2] - head, 1)), tile):
        column = (block * tile[2] + byte) // values.dtype.itemsize
        stored = values.load((row, column), (tile[0], _TILE_BYTES // values.dtype.itemsize)).reshape(*tile[:2], -1)
        if format in _FROM_NIBBLES:
            codes = _FROM_NIBBLES[format][1](stored).to(tw.uint8)
            stored = codes[:, :, :16] | codes[:, :, 16:] << 4
        blocks.store((row, block, head + byte), stored.view(tw.uint8))
        if byte == 0:
            blocks.store((row, block, 0), scales.load((row, block), tile[:2])[:, :, None].view(tw.uint8))
