import math

from mlir import ir
from mlir.dialects import arith, scf

from tilewright.dialect import ops as tw
from tilewright.dialect.declare import Stage
from tilewright.dialect.layouts.shared import SharedLayout
from tilewright.dialect.types import bits_of, element_of, int_type, shape_of, shared_type, tile_type
from tilewright.pipelines.analysis.views import GlobalAccesses
from tilewright.pipelines.hardware.operands import SharedOperands
from tilewright.pipelines.hardware.protocol import RegisterMma
from tilewright.pipelines.hardware.units import mma_for, mma_of, tensor_core_obstacle
from tilewright.pipelines.ir.integer import Int, value_of
from tilewright.pipelines.ir.kernel import Kernel
from tilewright.pipelines.ir.pruning import remove_dead_code
from tilewright.pipelines.ir.rewrite import before, constant, emit, keep_rolled, replace, store_whole
from tilewright.pipelines.passes.registry import kernel_pass

# Without tensor cores, one turn of the loop takes this much of K.
_RUN = 16


@kernel_pass(on=Stage.TILE)
def lower_dots(kernel: Kernel) -> None:
    """Turns each `tw.dot` into a tensor-core product that is awaited at once, or into a loop of multiply-adds.

    A loaded operand goes to shared memory. A computed left operand stays in registers, or goes to TMem if the
    accumulator lives there.
    """
    tensors = GlobalAccesses(kernel)
    operands = SharedOperands(tensors)
    for dot in kernel.walk(tw.Dot):
        if mma := mma_for(kernel.target, dot, kernel.warps):
            mma.lower_dot(kernel, dot, operands, tensors)
        else:
            reason = tensor_core_obstacle(kernel.target, dot, kernel.warps)
            kernel.remark(dot, f"this dot does not use the tensor cores: {reason}")
            _lower_to_arithmetic(dot)
    # MMAs in TMem get a warp of their own, and a ring that feeds two roles serves one tile of one block.
    has_one_tile = not kernel.interleaves and (kernel.options.cluster or 1) == 1
    if isinstance(mma_of(kernel.target), RegisterMma) or has_one_tile:
        operands.serve_other_readers()
    remove_dead_code(kernel)
    kernel.run_upstream("canonicalize")


def _lower_to_arithmetic(dot: tw.Dot) -> None:
    """Adds the outer product of one column of `a` and one row of `b` at a time, both read from shared memory.

    A warp's lanes lie along a row of the result. So they read one element of `a` between them, which needs no swizzle,
    and ptxas merges the reads of neighbouring columns.
    """
    (rows, depth), columns = shape_of(dot.a), shape_of(dot.b)[1]
    run = math.gcd(depth, _RUN)
    with before(dot):
        zero, step, stop = (constant(number, int_type()) for number in (0, run, depth))
        a = _in_shared(dot.a, SharedLayout.plain((rows, depth), bits_of(dot.a)))
        b = _in_shared(dot.b, SharedLayout.swizzled((depth, columns), bits_of(dot.b), dense=1))
        loop = scf.ForOp(zero, stop, step, [dot.acc])
        keep_rolled(loop)
        with ir.InsertionPoint(loop.body):
            total = loop.inner_iter_args[0]
            for k in (value_of(Int(loop.induction_variable) + ahead) for ahead in range(run)):
                column = _factor(a, [zero, k], (rows, 1), total.type)
                row = _factor(b, [k, zero], (1, columns), total.type)
                if isinstance(element_of(total), ir.FloatType):
                    total = emit("math.fma", [column, row, total], total.type)
                else:
                    total = arith.addi(arith.muli(column, row), total)
            scf.YieldOp([total])
    replace(dot, loop.results[0])


def _in_shared(tile: ir.Value, layout: SharedLayout) -> ir.Value:
    buffer = tw.Alloc(shared_type(shape_of(tile), element_of(tile), layout)).buffer
    store_whole(buffer, tile)
    return buffer


def _factor(buffer: ir.Value, offsets: list[ir.Value], shape: tuple[int, int], accumulator: ir.Type) -> ir.Value:
    """One line of an operand, widened and broadcast to the accumulator's type."""
    line, total = tw.Load(buffer, offsets, tile_type(shape, element_of(buffer))).tile, element_of(accumulator)
    if element_of(line) != total:
        widen = "arith.extf" if isinstance(total, ir.FloatType) else "arith.extsi"
        line = emit(widen, [line], tile_type(shape, total))
    return tw.Broadcast(line, accumulator).tile
