"""Lowers the MMAs that accumulate in tensor memory, and the copies of their scales."""

import itertools

from mlir import ir
from mlir.dialects import nvvm

from tilewright.core.targets import TCGEN05
from tilewright.core.widths import elements_in
from tilewright.dialect import ops as tw
from tilewright.dialect.interfaces import BlockScaled
from tilewright.dialect.layouts.tmem import ATOM_ROWS, CELL_BYTES
from tilewright.dialect.types import bits_of, element_of, memory_of, shape_of, space_of
from tilewright.pipelines.hardware.descriptors import Operand, unswizzled_descriptor
from tilewright.pipelines.hardware.operands import widest_divisor
from tilewright.pipelines.hardware.tcgen05.lowering import tmem_pointer
from tilewright.pipelines.ir.integer import truth, value_of
from tilewright.pipelines.ir.rewrite import only_if
from tilewright.pipelines.lowering.context import Lowering, lowers

_DESCRIPTOR_VERSION = 1
# For each element type, the instruction's kind and the type's code in the instruction descriptor.
_KINDS = {
    "f16": ("f16", 0),
    "bf16": ("f16", 1),
    "f32": ("tf32", 2),
    "f8E4M3FN": ("f8f6f4", 0),
    "f8E5M2": ("f8f6f4", 1),
    "i8": ("i8", 1),
}


def _instruction_descriptor(op: tw.Mma, rows: int, columns: int, a_transposed: bool, b_transposed: bool) -> int:
    """https://docs.nvidia.com/cuda/parallel-thread-execution/#tcgen05-instruction-descriptor

    In the 4-bit kinds, e2m1 has the code that i8 has in its own.
    """
    a, b = (_KINDS[str(element_of(operand))][1] for operand in (op.a, op.b))
    common = a << 7 | b << 10 | a_transposed << 15 | b_transposed << 16 | columns // 8 << 17 | rows // 16 << 24
    if scaled := BlockScaled.of(op):
        return common | (scaled.block == 32) << 23
    return common | (2 if str(element_of(op.acc)) == "i32" else 1) << 4


def _kind(op: tw.Mma) -> ir.Attribute | nvvm.MMABlockScaleKind:
    if scaled := BlockScaled.of(op):
        return nvvm.MMABlockScaleKind.MXF4NVF4 if scaled.is_fp4 else nvvm.MMABlockScaleKind.MXF8F6F4
    name, _ = _KINDS[str(element_of(op.a))]
    return ir.Attribute.parse(f"#nvvm.tcgen05_mma_kind<{name}>")


@lowers(tw.Mma, tw.ScaledMma)
def _mma(lowering: Lowering, op: tw.Mma) -> None:
    cells, depth = memory_of(op.acc).cells, shape_of(op.a)[1]
    rows, columns = cells.shape
    width, kind = widest_divisor(columns, TCGEN05.column_step, TCGEN05.most_columns), _kind(op)
    with only_if(lowering.is_issuer):
        a = Operand(lowering, op.a, 1, version=_DESCRIPTOR_VERSION) if space_of(op.a) == "shared" else None
        b = Operand(lowering, op.b, 0, version=_DESCRIPTOR_VERSION)
        # The descriptor of a two-block MMA has the rows of both.
        height = 2 * cells.lanes if op.paired else cells.lanes
        instruction = _instruction_descriptor(op, height, width, bool(a and a.transposed), b.transposed)
        for row, column in itertools.product(range(0, rows, cells.lanes), range(0, columns, width)):
            acc = _pointer_to(lowering, op.acc, row, column)
            for k in range(0, depth, elements_in(TCGEN05.depth_bytes, bits_of(op.a))):
                left = a.descriptor(row, k) if a else _pointer_to(lowering, op.a, row, k)
                accumulates = truth(k > 0 or op.accumulate)
                operands = kind, lowering.cta_group, acc, left, b.descriptor(column, k)
                if not isinstance(op, tw.ScaledMma):
                    nvvm.Tcgen05MMAOp(*operands, value_of(instruction), accumulates)
                    continue
                block = op.block_scaled.scales_for(k)
                scales = _pointer_to(lowering, op.a_scale, row, block), _pointer_to(lowering, op.b_scale, column, block)
                # The descriptor says at which byte of their cells the scales of A, and those of B, begin.
                selecting = value_of(instruction | block % CELL_BYTES << 29 | block % CELL_BYTES << 4)
                size = nvvm.Tcgen05MMABlockScale[f"BLOCK{op.block_scaled.block}"]
                nvvm.Tcgen05MMABlockScaleOp(*operands, selecting, accumulates, *scales, blockScale=size)


@lowers(tw.CopyScales)
def _copy_scales(lowering: Lowering, op: tw.CopyScales) -> None:
    """An atom is 32 rows of 16 bytes, which each quarter of the lanes gets."""
    down, across, atom_bytes = shape_of(op.source)
    shape, to_all = nvvm.Tcgen05CpShape.SHAPE_32x128b, nvvm.Tcgen05CpMulticast.WARPX4
    with only_if(lowering.is_issuer):
        for number, (row, block) in enumerate(itertools.product(range(down), range(across))):
            source = unswizzled_descriptor(lowering, op.source, number * atom_bytes, _DESCRIPTOR_VERSION)
            target = _pointer_to(lowering, op.scales, row * ATOM_ROWS, block * CELL_BYTES)
            nvvm.Tcgen05CpOp(shape, target, source, group=lowering.cta_group, multicast=to_all)


def _pointer_to(lowering: Lowering, buffer: ir.Value, row: int, column: int) -> ir.Value:
    """The address of an element in the first lane of a matrix."""
    _, cell_column = memory_of(buffer).cells.cell((row, column))
    return tmem_pointer(lowering.address(buffer) + cell_column)
