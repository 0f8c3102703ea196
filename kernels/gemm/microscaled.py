"""`scaled_matmul` for MXFP8, MXFP4 and NVFP4, whose scales are bytes that each serve a short block along K."""

from typing import Any

import tilewright as tw
from tilewright.kernels.gemm import epilogues
from tilewright.kernels.gemm.epilogues import Epilogue

BLOCKS = {tw.float8_e8m0fnu: 32, tw.float8_e4m3fn: 16}
# In the interleaved order, the scales of 128 rows and 4 blocks lie together: by row % 32, row // 32, and block.
_ROWS, _BLOCKS, _ATOM = 128, 4, (32, 4, 4)
_DEPTH = 128


def _rows(matrix: tw.Tensor, row: tw.Tile, k: Any) -> tw.Tile:
    if matrix.dtype != tw.uint8:
        return matrix.load((row, k), (_ROWS, _DEPTH))
    return matrix.load((row, k // 2), (_ROWS, _DEPTH // 2)).view(tw.float4_e2m1fn)


def _scales(scales: tw.Tensor, row: tw.Tile, k: Any, depth: tw.Tile) -> tw.Tile:
    block = BLOCKS[scales.dtype]
    if scales.ndim == 2:
        return scales.load((row, k // block), (_ROWS, _DEPTH // block))
    atoms = scales[row // _ROWS].load((k // block // _BLOCKS, 0), (_DEPTH // block // _BLOCKS, _ROWS * _BLOCKS))
    ordered = atoms.view(tw.uint8).reshape(-1, *_ATOM).permute(2, 1, 0, 3).reshape(_ROWS, -1)
    # The padding may hold anything, NaN included.
    return tw.where(k + block * tw.arange(_DEPTH // block) < depth, ordered, 0).view(scales.dtype)


@tw.jit(dependent=True)
def microscaled_kernel(
    operands: Any, extra: Any, out: Any, epilogue: Epilogue | None, extra_axes: tw.constexpr
) -> None:
    """Both operands have K as their last axis, and so do plain scales."""
    a, b, scale_a, scale_b = operands
    depth = a.shape[1] * (2 if a.dtype == tw.uint8 else 1)
    for m, n in tw.tiles(out[0].shape, (_ROWS, _ROWS)):
        acc = tw.zeros((_ROWS, _ROWS))
        for k in range(0, depth, _DEPTH):
            scales = _scales(scale_a, m, k, depth), _scales(scale_b, n, k, depth)
            acc = tw.dot(_rows(a, m, k), _rows(b, n, k).T, acc, a_scale=scales[0], b_scale=scales[1].T)
        epilogues.store_results(out, epilogue, [acc], extra, extra_axes, (m, n))


def launch(tensors: tuple[Any, ...], extra: Any, epilogue: Epilogue | None, out: Any, out_dtype: Any) -> Any:
    names = "a", "b", "scale_a", "scale_b"
    a, b, scale_a, scale_b = arrays = [tw.as_array(each, name) for each, name in zip(tensors, names, strict=True)]
    depth = _depth("a", a, axis=1)
    if _depth("b", b, axis=0) != depth:
        raise ValueError(f"a is {a.dtype} {a.shape} and b is {b.dtype} {b.shape}: the inner extents differ")
    if scale_b.dtype != scale_a.dtype:
        raise TypeError(f"scale_a is {scale_a.dtype}, so scale_b must be too, not {scale_b.dtype}")
    if depth % (block := BLOCKS[scale_a.dtype]):
        raise ValueError(f"K is {depth}, and {scale_a.dtype} scales need a multiple of {block}")
    shape = a.shape[0], b.shape[1]
    scales = (
        _arranged("scale_a", scale_a, shape[0], depth // block),
        _arranged("scale_b", scale_b, shape[1], depth // block),
    )
    extras = epilogues.broadcast_extras(extra, shape)
    result, outs = epilogues.outputs(
        shape, [tw.float32], extras, epilogue, out=out, out_dtype=out_dtype, usual=tw.bfloat16, like=tensors[0]
    )
    for view in outs:
        epilogues.refuse_alias("out", view, dict(zip(names, arrays, strict=True)))
    narrowed, extra_axes = epilogues.narrowed_extras(extras, outs)
    microscaled_kernel((a, b.T, *scales), narrowed, tuple(outs), epilogue, extra_axes)
    return result


def _depth(name: str, operand: tw.Array, axis: int) -> int:
    if operand.ndim != 2 or operand.dtype not in (tw.float8_e4m3fn, tw.float8_e5m2, tw.uint8):
        raise TypeError(
            f"{name} must be a matrix of fp8, or of uint8 that holds fp4, not {operand.ndim}-D {operand.dtype}"
        )
    return 2 * operand.shape[axis] if operand.dtype == tw.uint8 else operand.shape[axis]


def _arranged(name: str, scales: tw.Array, rows: int, blocks: int) -> tw.Array:
    """As (rows, blocks), or as (rows / 128, blocks / 4, 512) if they are interleaved."""
    atoms = tw.cdiv(rows, _ROWS), tw.cdiv(blocks, _BLOCKS), _ROWS * _BLOCKS
    plain, interleaved = (rows, blocks) if name == "scale_a" else (blocks, rows), atoms[0] * atoms[1] * atoms[2]
    if scales.shape == plain:
        return scales if name == "scale_a" else scales.T
    if scales.shape != (interleaved,):
        raise ValueError(
            f"{name} has the shape {scales.shape}, and must have {plain}, or ({interleaved},) if interleaved"
        )
    return scales.reshape(atoms)
