"""Takes a dot's block scales to tensor memory, by way of atoms in shared memory."""

import math

import numpy as np
from mlir import ir
from mlir.dialects import arith

from tilewright.core.targets import WARP_SIZE
from tilewright.dialect import ops as tw
from tilewright.dialect.layouts.tmem import ATOM_COLUMNS, ATOM_ROWS, CELL_BYTES, ScaleLayout
from tilewright.dialect.locations import renamed
from tilewright.dialect.types import bits_of, element_of, scales_type, shape_of, shared_type, tile_type
from tilewright.pipelines.ir.rewrite import after_definition, before, constant, store_whole

# From (atoms down, row / 32, row % 32, atoms across, block) to the order of the bytes.
_TO_ATOMS = (0, 3, 2, 1, 4)


def scales_in_tmem(dot: tw.ScaledDot, scales: ir.Value, name: str) -> ir.Value:
    """`scales` is rows by blocks. Builds their copy just before the dot."""
    element, cells = element_of(scales), ScaleLayout(shape_of(scales), bits_of(scales))
    source = _already_in_atoms(scales, cells)
    with after_definition(scales if source is None else source, dot), renamed(dot.location, name):
        source = _interleaved(scales, cells) if source is None else source
        shared = tw.Alloc(shared_type(shape_of(source), element_of(source))).buffer
        store_whole(shared, source)
    with before(dot), renamed(dot.location, name):
        buffer = tw.Alloc(scales_type(cells.shape, element)).buffer
        tw.CopyScales(tw.Reinterpret(shared, shared_type(cells.atoms, element)).view, buffer)
    return buffer


def _split(cells: ScaleLayout) -> tuple[int, ...]:
    return cells.atoms[0], ATOM_COLUMNS, WARP_SIZE, cells.atoms[1], CELL_BYTES


def _already_in_atoms(scales: ir.Value, cells: ScaleLayout) -> ir.Value | None:
    """The earliest tile that the scales only rearrange, and that has them in the order of atoms. TMA may fetch it."""
    if math.prod(cells.shape) != math.prod(cells.atoms):
        return None
    split, found = _split(cells), None
    bytes_at = np.arange(math.prod(split)).reshape([split[axis] for axis in _TO_ATOMS]).transpose(np.argsort(_TO_ATOMS))
    while isinstance(op := scales.owner, tw.Reshape | tw.Permute | arith.BitcastOp):
        bytes_at, scales = bytes_at.reshape(shape_of(scales)), op.operands[0]
        if isinstance(op, tw.Permute):
            bytes_at = bytes_at.transpose(np.argsort(op.order))
        if (np.diff(bytes_at.ravel()) == 1).all():
            found = scales
    return found


def _interleaved(scales: ir.Value, cells: ScaleLayout) -> ir.Value:
    element, split = element_of(scales), _split(cells)
    for axis, padded in enumerate((cells.atoms[0] * ATOM_ROWS, cells.atoms[1] * CELL_BYTES)):
        if missing := padded - (shape := shape_of(scales))[axis]:
            zeros, whole = (tile_type((*shape[:axis], size, *shape[axis + 1 :]), element) for size in (missing, padded))
            scales = tw.Concat(scales, whole, constant(0, zeros), axis).tile
    parts = tw.Reshape(scales, tile_type(split, element)).tile
    return tw.Permute(parts, tile_type([split[axis] for axis in _TO_ATOMS], element), _TO_ATOMS).tile
