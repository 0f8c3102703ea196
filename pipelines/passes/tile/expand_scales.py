from mlir import ir
from mlir.dialects import arith

from tilewright.core.targets import WARPGROUP_WARPS
from tilewright.dialect import ops as tw
from tilewright.dialect.declare import Stage
from tilewright.dialect.types import element_of, int_type, shape_of, tile_type
from tilewright.pipelines.hardware.units import mma_for, tensor_core_obstacle
from tilewright.pipelines.ir.kernel import Kernel
from tilewright.pipelines.ir.rewrite import before, constant, emit, replace, transposed
from tilewright.pipelines.passes.registry import kernel_pass
from tilewright.pipelines.passes.tile.simplify import simplify


@kernel_pass(on=Stage.TILE)
def expand_scales(kernel: Kernel) -> None:
    """Turns each `tw.scaled_dot` that the tensor cores cannot take into a dot of bf16, and `tw.unpack` into arithmetic.

    bf16 holds an element times its scale exactly, if that is in range.
    """
    ops, warps = kernel.walk((tw.ScaledDot, tw.Unpack)), kernel.options.warps or WARPGROUP_WARPS
    for op in ops:
        with before(op):
            if isinstance(op, tw.Unpack):
                replace(op, _unpacked(op.source))
            elif not mma_for(kernel.target, op, warps):
                reason = tensor_core_obstacle(kernel.target, op, warps)
                kernel.remark(op, f"this dot's operands are scaled in registers, to bf16: {reason}")
                # Scaled as rows and then transposed, the right operand reaches shared memory dense along K.
                a, b = _scaled(op.a, op.a_scale), transposed(_scaled(transposed(op.b), transposed(op.b_scale)))
                replace(op, tw.Dot(a, b, op.acc, op.tile.type).tile)
    if ops:
        simplify(kernel)


def _scaled(operand: ir.Value, scales: ir.Value) -> ir.Value:
    is_fp4, (rows, blocks), f32 = element_of(operand) == int_type(8), shape_of(scales), ir.F32Type.get()
    values = _from_e2m1(_unpacked(operand)) if is_fp4 else _cast("extf", operand, f32)
    factors = _from_e8m0(scales) if element_of(scales) == int_type(8) else _cast("extf", scales, f32)
    split = tile_type((rows, blocks, shape_of(values)[1] // blocks), f32)
    spread = tw.Broadcast(tw.Reshape(factors, tile_type((rows, blocks, 1), f32)).tile, split).tile
    product = _cast("truncf", arith.mulf(tw.Reshape(values, split).tile, spread), ir.BF16Type.get())
    return tw.Reshape(product, tile_type(shape_of(values), element_of(product))).tile


def _cast(name: str, tile: ir.Value, element: ir.Type) -> ir.Value:
    return emit(f"arith.{name}", [tile], tile_type(shape_of(tile), element))


def _with(name: str, tile: ir.Value, number: float) -> ir.Value:
    return emit(f"arith.{name}", [tile, constant(number, tile.type)], tile.type)


def _unpacked(packed: ir.Value) -> ir.Value:
    wide, (*rows, count) = _cast("extui", packed, int_type(16)), shape_of(packed)
    pairs = _with("andi", arith.ori(wide, _with("shli", wide, 4)), 0xF0F)
    return tw.Repack(pairs, tile_type((*rows, 2 * count), int_type(8))).tile


def _from_e2m1(codes: ir.Value) -> ir.Value:
    """The bits go to the bottom of f32's exponent and the top of its mantissa, so subnormals stay subnormal."""
    words = _cast("extui", codes, int_type())
    bits = arith.ori(_with("shli", _with("andi", words, 7), 22), _with("shli", _with("andi", words, 8), 28))
    return _with("mulf", _cast("bitcast", bits, ir.F32Type.get()), 2.0**126)


def _from_e8m0(codes: ir.Value) -> ir.Value:
    """The least is subnormal and the greatest is NaN, so both have a bit of the mantissa."""
    words = _cast("extui", codes, int_type())
    is_extreme = arith.cmpi(arith.CmpIPredicate.uge, _with("subi", words, 1), constant(254, words.type))
    mantissa = arith.select(is_extreme, constant(1 << 22, words.type), constant(0, words.type))
    return _cast("bitcast", arith.ori(_with("shli", words, 23), mantissa), ir.F32Type.get())
