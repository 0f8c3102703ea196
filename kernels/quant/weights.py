"""Quantized weights, and the ways to and from them."""

import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

import tilewright as tw
from tilewright.kernels.as_rows import as_rows, written_as_rows
from tilewright.kernels.copy import as_source, copy, is_on_host
from tilewright.kernels.quant import microscaled
from tilewright.kernels.quant import stored as quant_bytes
from tilewright.kernels.quant.formats import Format, block_peaks, encode, format_named, load_quantized, scales_for
from tilewright.kernels.quant.superblocks import read_superblocks, write_superblocks

_TILE = (16, 256)
_ROW_TILE = (4, 1024)
_TMA_ALIGNMENT = 16


@dataclass(frozen=True, eq=False)
class Quantized:
    """Weights on a device, made by `quantize` or `Quantized.from_bytes`.

    `values` and `scales` have the leading axes of `shape`, and a kernel reads tiles from them with `load_quantized`.
    """

    format: str
    shape: tuple[int, ...]
    values: Any
    scales: Any
    # For weights from the host, an empty tensor of their kind, which is the kind that `dequantize` returns.
    _like: Any = field(default=None, repr=False)

    @property
    def nbytes(self) -> int:
        return int(self.values.nbytes + self.scales.nbytes)

    def __getitem__(self, index: int) -> "Quantized":
        """A view of one entry of the first axis, such as one expert's weights."""
        if len(self.shape) < 2:
            raise IndexError(f"weights of shape {self.shape} have only the axis that they are quantized along")
        position = operator.index(index)
        return Quantized(self.format, self.shape[1:], self.values[position], self.scales[position], self._like)

    def to_bytes(self) -> bytes:
        """GGUF's data, for its formats. Otherwise each block in turn: its little-endian scale, then its values.

        Those of "nvfp4" are followed by the tensor's f32 scale.
        """
        kind = format_named(self.format)
        blocks = tw.as_array(tw.empty(_blocks_shape(kind, self.shape), tw.uint8, like=self.values))
        write = write_superblocks if kind.has_superblocks else quant_bytes.write_blocks
        scales = as_rows(self.scales)
        write(blocks, as_rows(self.values), scales[:, kind.first_scale :], self.format)
        whole = scales[:1, : kind.first_scale].numpy().tobytes() if kind.first_scale else b""
        return blocks.numpy().tobytes() + whole.ljust(kind.first_scale, b"\0")

    @staticmethod
    def from_bytes(data: Any, format: str, shape: Sequence[int], *, like: Any = None) -> "Quantized":
        """The weights whose `to_bytes()` is `data`, which is bytes-like or a tensor. `like` is as in `quantize`."""
        kind = format_named(format)
        try:
            extents = tuple(map(operator.index, shape))
        except TypeError:
            raise TypeError(f"shape must be a sequence of integers, not {shape!r}") from None
        _check_shape(kind, extents, "the weights")
        source, wanted = _as_bytes(data), _blocks_shape(kind, extents)
        if source.size != (size := math.prod(wanted)) + kind.first_scale:
            raise ValueError(
                f"data has a length of {source.size} bytes, but {format} weights of shape {extents} take "
                f"{size + kind.first_scale}: {wanted[0] * wanted[1]} blocks of {wanted[2]} bytes"
            )
        q = _allocate(kind, extents, source, like)
        values, scales = as_rows(q.values), as_rows(q.scales)
        if kind.first_scale:
            flat = _reshaped(source, (source.size,))
            whole = copy(tw.empty(kind.first_scale, tw.uint8, like=values), flat[size:])
            _spread(whole, scales)
            source, scales = flat[:size], scales[:, kind.first_scale :]
        read_blocks = read_superblocks if kind.has_superblocks else quant_bytes.read_blocks

        def read(index: tuple[slice, ...], blocks: tw.Array) -> None:
            rows, some = index[:2]
            entries = slice(some.start * kind.scales_per_block, some.stop * kind.scales_per_block)
            read_blocks(blocks, values[rows, _values_of(kind, some)], scales[rows, entries], format)

        if is_on_host(source):
            tw.stream_to_device(_reshaped(source, wanted), read, granule=wanted[2], like=values)
        else:
            read_blocks(_reshaped(source, wanted), values, scales, format)
        return q


def _spread(whole: Any, scales: tw.Array) -> None:
    """Puts the bytes of a tensor's scale at the start of each row of scales."""
    starts = scales[..., : microscaled.TENSOR_SCALE_BYTES]
    copy(starts.view(tw.uint8), tw.as_array(whole).view(tw.uint8).broadcast_to(starts.shape))


def _blocks_shape(kind: Format, shape: tuple[int, ...]) -> tuple[int, int, int]:
    return math.prod(shape[:-1]), kind.blocks(shape[-1]), kind.block_bytes(shape[-1])


def _values_of(kind: Format, blocks: slice) -> slice:
    """The part of a row of values that some of its blocks hold."""
    if kind.block is None:
        return slice(None)
    return slice(blocks.start * kind.block // kind.packing, blocks.stop * kind.block // kind.packing)


def _as_bytes(data: Any) -> Any:
    if not hasattr(data, "dtype"):
        try:
            data = np.asarray(memoryview(data))
        except TypeError:
            raise TypeError(f"data must be bytes or a tensor of bytes, not {type(data).__name__}") from None
    source = as_source(data, "data")
    if tw.as_dtype(source.dtype) not in (tw.uint8, tw.int8):
        raise TypeError(f"data must be bytes or a tensor of bytes, but its dtype is {source.dtype}")
    return source.view(np.uint8)


def _reshaped(source: Any, shape: tuple[int, ...]) -> Any:
    try:
        return source.reshape(shape)
    except ValueError:
        return tw.as_array(copy(tw.empty(source.shape, source.dtype, like=source), source)).reshape(shape)


def _check_shape(kind: Format, shape: tuple[int, ...], name: str) -> None:
    if not shape or min(shape) < 0:
        raise ValueError(f"{name} must have at least one axis, and no negative extent, but the shape is {shape}")
    if kind.whole_blocks and kind.block and shape[-1] % kind.block:
        raise ValueError(
            f"the rows of {name} have a length of {shape[-1]}, which is not a multiple of {kind.name}'s block size, "
            f"{kind.block}; pad them with zeros, or use the format 'int8' or 'fp8'"
        )


def _allocate(kind: Format, shape: tuple[int, ...], source: Any, like: Any) -> Quantized:
    """Rows of values, and columns of scales, are dense and aligned, so that TMA can fetch tiles of both."""
    like = source if like is None and not is_on_host(source) else like

    def lines(count: int, length: int, dtype: tw.DType) -> Any:
        unit = _TMA_ALIGNMENT // dtype.itemsize
        return tw.empty((count, -(-length // unit) * unit), dtype, like=like)[:, :length]

    *leading, columns = shape
    values = lines(math.prod(leading), columns // kind.packing, kind.values)
    scales = lines(kind.first_scale + kind.blocks(columns) * kind.scales_per_block, math.prod(leading), kind.scales).T
    values, scales = (each.reshape(*leading, each.shape[1]) for each in (values, scales))
    if like is not None:
        return Quantized(kind.name, shape, values, scales)
    origin = np.empty(0) if isinstance(source, np.ndarray) else tw.empty(0, tw.uint8, like=source)
    return Quantized(kind.name, shape, values, scales, origin)


@tw.jit
def quantize_blocks_kernel(x: Any, values: Any, scales: Any, format: tw.constexpr, whole: Any = None) -> None:
    kind: Any = format_named(format)
    for m, n in tw.tiles(x.shape, _TILE):
        blocks = x.load((m, n), _TILE).to(tw.float32).reshape(_TILE[0], -1, kind.block)
        if kind.is_microscaled:
            stored, scale = microscaled.quantized(format, blocks, None if whole is None else whole[0])
        else:
            scale = scales_for(format, block_peaks(format, blocks))
            stored = encode(format, blocks, scale)
        scales.store((m, n // kind.block), scale.reshape(_TILE[0], -1))
        values.store((m, n // kind.packing), stored.reshape(_TILE[0], -1))


@tw.jit
def quantize_rows_kernel(x: tw.Tensor, values: tw.Tensor, scales: tw.Tensor, format: tw.constexpr) -> None:
    rows, step = _ROW_TILE
    for (m,) in tw.tiles(x.shape[:1], (rows,)):
        peaks = tw.zeros(_ROW_TILE, tw.float32)
        for n in range(0, x.shape[1], step):
            peaks = tw.maximum(peaks, tw.abs(x.load((m, n), _ROW_TILE).to(tw.float32)))
        scale = scales_for(format, tw.max(peaks, 1, keepdims=True))
        scales.store((m, 0), scale)
        for n in range(0, x.shape[1], step):
            values.store((m, n), encode(format, x.load((m, n), _ROW_TILE).to(tw.float32), scale))


@tw.jit
def dequantize_kernel(values: tw.Tensor, scales: tw.Tensor, out: tw.Tensor, format: tw.constexpr) -> None:
    for m, n in tw.tiles(out.shape, _TILE):
        # The quick way to a K format's bf16 turns an infinite factor into NaN.
        dtype = tw.float32 if format_named(format).has_superblocks else out.dtype
        out.store((m, n), load_quantized(values, scales, format, (m, n), _TILE, dtype))


@tw.launcher
def quantize(x: Any, format: str, *, out: Quantized | None = None, like: Any = None) -> Quantized:
    """Quantizes along the last axis, to "q4_0", "q8_0", "int8", "fp8", "mxfp4", "mxfp8" or "nvfp4", on the device.

    A host array goes up in chunks, so the device never holds all of it at full precision. The result's tensors
    are of the kind of `like`, on its device: by default those of `x`, or `tw.Array`s if `x` is on the host.
    """
    kind, source = format_named(format), as_source(x, "x")
    if kind.has_superblocks:
        raise ValueError(
            f"{format} weights can only be loaded, with Quantized.from_bytes; 'q4_0' is the nearest to make"
        )
    if not tw.as_dtype(source.dtype).is_float:
        raise TypeError(f"x is {source.dtype}, and quantize takes floats")
    _check_shape(kind, source.shape, "x")
    if out is not None and (as_quantized(out, "out").format, out.shape) != (format, source.shape):
        raise ValueError(
            f"out is {out.format} of shape {out.shape}, but the result is {format} of shape {source.shape}"
        )
    q = _allocate(kind, source.shape, source, like) if out is None else out
    values, scales, whole = tw.as_array(q.values), tw.as_array(q.scales), None

    def for_each_part(visit: Any) -> None:
        if is_on_host(source) and source.size:
            tw.stream_to_device(source, visit, granule=kind.block or source.shape[-1], like=values)
        else:
            visit((*[slice(None)] * (source.ndim - 1), slice(0, source.shape[-1])), source)

    if kind.first_scale:
        microscaled.zeroing_kernel(whole := tw.empty(1, tw.float32, like=values))
        for_each_part(lambda _, part: microscaled.tensor_scale_kernel(as_rows(part), whole))
        _spread(whole, scales)
        scales = scales[..., kind.first_scale :]

    def quantize_part(index: tuple[slice, ...], part: tw.Array) -> None:
        *rows, columns = index
        blocks = slice(columns.start // kind.block, kind.blocks(columns.stop)) if kind.block else slice(None)
        _quantize(part, values[(*rows, _values_of(kind, blocks))], scales[(*rows, blocks)], format, whole)

    for_each_part(quantize_part)
    return q


@tw.launcher(dynamic=True)
def _quantize(x: Any, values: tw.Array, scales: tw.Array, format: str, whole: Any) -> None:
    kernel = quantize_blocks_kernel if format_named(format).block else quantize_rows_kernel
    with written_as_rows(values) as value_rows, written_as_rows(scales) as scale_rows:
        kernel(as_rows(x), value_rows, scale_rows, format, *[whole] * (whole is not None))


@tw.launcher(dynamic=True, shape=lambda q, *_, **__: tuple(q.shape))
def dequantize(q: Quantized, dtype: Any = None, *, out: Any = None) -> Any:
    """Each value times its scale, in f32, converted to `dtype`: by default that of `out`, or else f32.

    The result is the kind of array that `q` was made from; for bytes, NumPy's.
    """
    as_quantized(q, "q")
    wanted = tw.as_dtype(dtype) if dtype is not None else tw.float32 if out is None else tw.as_array(out, "out").dtype
    if not wanted.is_float:
        raise TypeError(f"dequantize gives floats, not {wanted}")
    out = tw.empty(q.shape, wanted, like=q.values if q._like is None else q._like) if out is None else out
    view = tw.as_array(out, "out")
    if view.shape != q.shape:
        raise ValueError(f"out has the shape {view.shape}, but the result's is {q.shape}")
    if view.dtype != wanted:
        raise TypeError(f"out is {view.dtype}, but dtype is {wanted}")
    with written_as_rows(view) as rows:
        dequantize_kernel(as_rows(q.values), as_rows(q.scales), rows, q.format)
    return out


def as_quantized(value: object, name: str) -> Quantized:
    if not isinstance(value, Quantized):
        raise TypeError(
            f"{name} must come from quantize() or Quantized.from_bytes(), but it is a {type(value).__name__}"
        )
    return value
