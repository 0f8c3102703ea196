"""Products of MXFP8, MXFP4 and NVFP4, whose scales are bytes that each serve a short block along K."""

import functools
from dataclasses import dataclass, field
from typing import Any

import tilewright as tw
from tilewright.kernels.gemm import epilogues, row_groups
from tilewright.kernels.gemm.epilogues import Epilogue
from tilewright.kernels.quant.microscaled import levels_and_scales

BLOCKS = {tw.float8_e8m0fnu: 32, tw.float8_e4m3fn: 16}
# The dtypes in which each format's values and scales are stored.
FORMATS = {
    "mxfp8": (tw.float8_e4m3fn, tw.float8_e8m0fnu),
    "mxfp4": (tw.uint8, tw.float8_e8m0fnu),
    "nvfp4": (tw.uint8, tw.float8_e4m3fn),
}
# In the interleaved order, the scales of 128 rows and 4 blocks make an atom: by row % 32, row // 32, and block.
_ATOM_ROWS, _ATOM_BLOCKS, _ATOM = 128, 4, (32, 4, 4)
_TO_ATOMS = (0, 3, 2, 1, 4)
# A TMA box is at most this long, so kernels see an atom as two rows.
_HALF_ATOM = 256


@dataclass(frozen=True)
class Tiling:
    """With `masks_padding`, the last atom of a row is not full, and the rest of it may hold anything, NaN included."""

    rows: int
    columns: int
    depth: int
    masks_padding: bool
    options: dict[str, int] = field(default_factory=dict, hash=False)


def _rows(matrix: tw.Tensor, row: Any, k: Any, rows: int, depth: int) -> tw.Tile:
    if matrix.dtype != tw.uint8:
        return matrix.load((row, k), (rows, depth))
    return matrix.load((row, k // 2), (rows, depth // 2)).view(tw.float4_e2m1fn)


def _scales(scales: tw.Tensor, row: Any, k: Any, rows: int, stop: Any, tiling: Tiling) -> Any:
    block = BLOCKS[scales.dtype]
    blocks = tiling.depth // block
    if scales.ndim == 2:
        return scales.load((row, k // block), (rows, blocks))
    down, across = rows // _ATOM_ROWS, blocks // _ATOM_BLOCKS
    atoms = scales.load((row // _ATOM_ROWS, k // (block * _ATOM_BLOCKS) * 2, 0), (down, 2 * across, _HALF_ATOM))
    ordered = atoms.reshape(down, across, *_ATOM).permute(*_TO_ATOMS).reshape(rows, blocks)
    if not tiling.masks_padding:
        return ordered
    return tw.where(k + block * tw.arange(blocks) < stop, ordered.view(tw.uint8), 0).view(scales.dtype)


def _product(operands: Any, corner: Any, stop: Any, tiling: Tiling) -> tw.Tile:
    """Both operands have K as their last axis, and so do plain scales."""
    (a, b, scale_a, scale_b), (m, n) = operands, corner
    acc = tw.zeros((tiling.rows, tiling.columns))
    for k in range(0, stop, tiling.depth):
        x, y = _rows(a, m, k, tiling.rows, tiling.depth), _rows(b, n, k, tiling.columns, tiling.depth)
        scales = _scales(scale_a, m, k, tiling.rows, stop, tiling), _scales(scale_b, n, k, tiling.columns, stop, tiling)
        acc = tw.dot(x, y.T, acc, a_scale=scales[0], b_scale=scales[1].T)
    return acc


def _store_quantized(values: tw.Tensor, scales: tw.Tensor, format: str, corner: Any, result: tw.Tile) -> None:
    (m, n), rows, block = corner, result.shape[0], BLOCKS[scales.dtype]
    levels, own = levels_and_scales(format, result.to(tw.float32).reshape(rows, -1, block), 1.0)
    levels, own = levels.reshape(result.shape), own.reshape(rows, -1)
    if values.dtype == tw.uint8:
        values.store((m, n // 2), levels.to(tw.float4_e2m1fn).view(tw.uint8))
    else:
        values.store(corner, levels)
    if scales.ndim == 2:
        scales.store((m, n // block), own)
    else:
        atoms = own.reshape(rows // _ATOM_ROWS, _ATOM[1], _ATOM[0], -1, _ATOM_BLOCKS).permute(*_TO_ATOMS)
        at = m // _ATOM_ROWS, n // (block * _ATOM_BLOCKS) * 2, 0
        scales.store(at, atoms.reshape(rows // _ATOM_ROWS, -1, _HALF_ATOM))


def _store(out: Any, out_format: str | None, rows: slice | None, corner: Any, results: list[tw.Tile]) -> None:
    own = [each if rows is None else each[rows] for each in out]
    if out_format:
        _store_quantized(own[0], own[1], out_format, corner, results[0])
    else:
        for output, result in zip(own, results, strict=True):
            output.store(corner, result)


@tw.jit(dependent=True)
def microscaled_kernel(
    operands: Any,
    ends: Any,
    extra: Any,
    out: Any,
    epilogue: Epilogue | None,
    extra_axes: tw.constexpr,
    tiling: tw.constexpr,
    out_format: tw.constexpr,
) -> None:
    """With `ends`, `b` and its scales have a first axis of groups."""
    a, b, scale_a, scale_b = operands
    shape, tile = (a.shape[0], b.shape[-2]), (tiling.rows, tiling.columns)
    depth, store = _depth(a, axis=1), functools.partial(_store, out, out_format)

    def multiply(rows: slice, group: Any, corner: Any, is_listed: Any) -> list[tw.Tile]:
        return [_product((a[rows], b[group], scale_a[rows], scale_b[group]), corner, depth if is_listed else 0, tiling)]

    if ends is not None:
        row_groups.for_each_tile(ends, shape, tile, multiply, (epilogue, extra, extra_axes), store)
        return
    for corner in tw.tiles(shape, tile):
        sums = [_product(operands, corner, depth, tiling)]
        store(None, corner, epilogues.apply_epilogue(epilogue, sums, extra, extra_axes, corner))


def _depth(operand: Any, axis: int) -> Any:
    return 2 * operand.shape[axis] if operand.dtype == tw.uint8 else operand.shape[axis]


class Operands:
    """Checked operands and scales. If `is_grouped`, `b` and its scales have a first axis of groups."""

    def __init__(self, tensors: tuple[Any, ...], is_grouped: bool = False) -> None:
        names = "a", "b", "scale_a", "scale_b"
        self.named = {name: tw.as_array(each, name) for each, name in zip(tensors, names, strict=True)}
        a, b, scale_a, scale_b = self.named.values()
        for name, rank in ("a", 2), ("b", 2 + is_grouped):
            operand = self.named[name]
            if operand.ndim != rank or operand.dtype not in (tw.float8_e4m3fn, tw.float8_e5m2, tw.uint8):
                given = f"{operand.ndim}-D {operand.dtype}"
                raise TypeError(f"{name} must be {rank}-D, and fp8 or uint8 that holds fp4, not {given}")
        if _depth(b, axis=-2) != (depth := _depth(a, axis=1)):
            raise ValueError(f"a is {a.dtype} {a.shape} and b is {b.dtype} {b.shape}: the inner extents differ")
        if scale_a.dtype not in BLOCKS:
            raise TypeError(f"scale_a must be float8_e8m0fnu or float8_e4m3fn, not {scale_a.dtype}")
        if scale_b.dtype != scale_a.dtype:
            raise TypeError(f"scale_a is {scale_a.dtype}, so scale_b must be too, not {scale_b.dtype}")
        if depth % (block := BLOCKS[scale_a.dtype]):
            raise ValueError(f"K is {depth}, and {scale_a.dtype} scales need a multiple of {block}")
        self.shape, self._blocks, self._is_grouped = (a.shape[0], b.shape[-1]), depth // block, is_grouped
        if is_grouped and scale_a.shape != (wanted := (self.shape[0], self._blocks)):
            raise ValueError(f"scale_a has the shape {scale_a.shape}, and with groups it must have {wanted}")
        scales = self._arranged("scale_a", (), self.shape[0]), self._arranged("scale_b", b.shape[:-2], self.shape[1])
        self._arranged_operands = a, _depth_last(b), *scales

    def _arranged(self, name: str, groups: tuple[int, ...], rows: int) -> tw.Array:
        """As (rows, blocks), or as atoms if they are interleaved."""
        scales, atoms = self.named[name], atoms_for(rows, self._blocks)
        plain = (*groups, rows, self._blocks) if name == "scale_a" else (*groups, self._blocks, rows)
        if scales.shape == plain:
            return scales if name == "scale_a" else _depth_last(scales)
        if scales.shape != (interleaved := (*groups, atoms[0] * atoms[1] * atoms[2])):
            raise ValueError(
                f"{name} has the shape {scales.shape}, and must have {plain}, or {interleaved} if interleaved"
            )
        return scales.reshape(*groups, *atoms)

    def outputs(
        self, extras: Any, epilogue: Epilogue | None, out: Any, out_dtype: Any, out_format: str | None, like: Any
    ) -> tuple[Any, list[tw.Array]]:
        """As `epilogues.outputs`. A quantized result is its values and its scales."""
        if out_format is None:
            return epilogues.outputs(
                self.shape, [tw.float32], extras, epilogue, out=out, out_dtype=out_dtype, usual=tw.bfloat16, like=like
            )
        shapes = quantized_shapes(*self.shape, out_format, is_interleaved=not self._is_grouped)
        if out is not None or out_dtype is not None:
            raise TypeError("out_format makes new tensors of its own dtypes, so it cannot go with out or out_dtype")
        if isinstance(epilogues.result_dtypes([tw.float32], extras, epilogue), tuple):
            raise TypeError("with out_format, the epilogue must have one result")
        if self.shape[1] % (block := BLOCKS[FORMATS[out_format][1]]):
            raise ValueError(f"N is {self.shape[1]}, and {out_format} needs a multiple of {block}")
        result = tuple(tw.empty(*each, like=like) for each in zip(shapes, FORMATS[out_format], strict=True))
        values, scales = map(tw.as_array, result)
        atoms = atoms_for(self.shape[0], self.shape[1] // block)
        return result, [values, scales if self._is_grouped else scales.reshape(atoms)]

    def launch(self, ends: Any, extras: Any, outs: list[tw.Array], epilogue: Any, out_format: str | None) -> None:
        a, b, scale_a, _ = self._arranged_operands
        is_fp4, has_full_atoms = a.dtype == b.dtype == tw.uint8, self._blocks % _ATOM_BLOCKS == 0
        is_tall, is_wide = not self._is_grouped and self.shape[0] > _ATOM_ROWS, self.shape[1] > _ATOM_ROWS
        tiling = _tiling(
            bool(is_tall),
            bool(is_wide and not out_format),
            is_fp4,
            scale_a.dtype,
            not has_full_atoms,
            tw.device_of(outs[0]),
        )
        narrowed, extra_axes = epilogues.narrowed_extras(extras, outs)
        kernel = microscaled_kernel.options(**tiling.options)
        kernel(self._arranged_operands, ends, narrowed, tuple(outs), epilogue, extra_axes, tiling, out_format)


def _depth_last(matrices: tw.Array) -> tw.Array:
    return matrices.T if matrices.ndim == 2 else matrices.permute(0, 2, 1)


def atoms_for(rows: Any, blocks: Any) -> tuple[Any, Any, int]:
    return (rows + _ATOM_ROWS - 1) // _ATOM_ROWS, (blocks + _ATOM_BLOCKS - 1) // _ATOM_BLOCKS * 2, _HALF_ATOM


def quantized_shapes(rows: Any, columns: Any, format: str, is_interleaved: bool) -> list[tuple[Any, ...]]:
    """Of the values and the scales of a result."""
    if not isinstance(format, str) or format not in FORMATS:
        raise ValueError(f"out_format must be one of {', '.join(map(repr, FORMATS))}, not {format!r}")
    values, scales = FORMATS[format]
    down, across, length = atoms_for(rows, blocks := columns // BLOCKS[scales])
    stored_columns = columns // 2 if values == tw.uint8 else columns
    return [(rows, stored_columns), (down * across * length,) if is_interleaved else (rows, blocks)]


@functools.cache
def _tiling(
    is_tall: bool, is_wide: bool, is_fp4: bool, scales: tw.DType, masks_padding: bool, device: tw.Device
) -> Tiling:
    if not device.has_tmem:
        return Tiling(128, 128, 128, masks_padding)
    # With at most two atoms a step, the scales leave room for most of a second accumulator of 256 columns.
    depth = (1 + is_fp4) * _ATOM_BLOCKS * BLOCKS[scales]
    return Tiling(128, 256 if is_wide else 128, max(depth, 128), masks_padding, {"cluster": 2} if is_tall else {})
