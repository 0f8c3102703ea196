"""Lowers the few `arith` and `math` ops that upstream would get wrong, or make slow. The rest only change type."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from mlir import ir
from mlir.dialects import arith, llvm, nvvm
from mlir.dialects import math as math_ops

from tilewright.core.dtypes import DTYPES
from tilewright.core.targets import Feature
from tilewright.dialect import ops as tw
from tilewright.dialect.types import element_of, int_type, is_tile, layout_of, shape_of
from tilewright.pipelines.analysis.ranges import range_of
from tilewright.pipelines.ir.rewrite import constant, constant_of, emit
from tilewright.pipelines.lowering import soft_fp8
from tilewright.pipelines.lowering.context import KEEP, Lowering, lowered_type, lowers, storage_type
from tilewright.pipelines.lowering.integer_to_float import as_floats
from tilewright.pipelines.lowering.registers import assembly, bitcast, elements, joined, runs, to_words
from tilewright.pipelines.lowering.tanh import tanh


def _is_fp8(typed: ir.Value | ir.Type) -> bool:
    return bool(storage_type(element_of(typed)) != element_of(typed))


def storage_constant(value: float, of_type: ir.Type) -> ir.Value:
    """A constant scalar or tile, in its lowered type."""
    if _is_fp8(of_type):
        dtype = next(dtype for dtype in DTYPES.values() if dtype.mlir == str(element_of(of_type)))
        value = int(np.array(value, dtype.numpy).view(np.uint8))
    return constant(value, lowered_type(of_type))


@lowers(arith.ConstantOp)
def _constant(lowering: Lowering, op: arith.ConstantOp) -> object:
    if not (is_tile(op.result) or _is_fp8(op.result)):
        return KEEP
    if _is_fp8(op.result):
        return storage_constant(constant_of(op.result), op.result.type)
    kind = lowered_type(op.result.type)
    return emit("arith.constant", [], kind, value=ir.DenseElementsAttr.get_splat(kind, op.value.get_splat_value()))


def _shaped_like(original: ir.Value, parts: list[ir.Value]) -> ir.Value:
    return joined(parts) if is_tile(original) else parts[0]


def _converted(name: str, value: ir.Value, element: ir.Type) -> ir.Value:
    if element_of(value) == element:
        return value
    is_vector = isinstance(value.type, ir.VectorType)
    return emit(name, [value], ir.VectorType.get(value.type.shape, element) if is_vector else element)


def _in_pairs(parts: list[ir.Value], convert: Callable[[ir.Value, ir.Value], ir.Value]) -> list[ir.Value]:
    pairs = zip(parts[::2], [*parts[1::2], parts[-1]], strict=False)
    return [part for low, high in pairs for part in elements(convert(low, high))][: len(parts)]


@lowers(arith.ExtFOp, arith.TruncFOp, arith.SIToFPOp, arith.UIToFPOp)
def _to_float(lowering: Lowering, op: Any) -> object:
    source, old, new = op.operands[0], element_of(op.operands[0]), element_of(op.result)
    if _is_fp8(old) or _is_fp8(new):
        is_soft = not lowering.target.has(Feature.FP8_CONVERSIONS)
        return _shaped_like(source, _through_fp8(op, elements(lowering.get(source)), is_soft))
    if isinstance(old, ir.IntegerType) and new.width <= 32 and min(old.width, new.width) < 32:
        is_signed = isinstance(op, arith.SIToFPOp)
        run = next((digit.size for digit in layout_of(source).registers), 1) if is_tile(source) else 1
        floats = as_floats(elements(lowering.get(source)), run, range_of(source, is_signed), is_signed, new)
        return _shaped_like(source, _narrowed(floats, new))
    if is_tile(source) and str(old) == "f32" and new.width == 16:
        return joined(_narrowed(elements(lowering.get(source)), new))
    if is_tile(source) and (str(old), str(new)) == ("bf16", "f32") and layout_of(source).register_count % 2 == 0:
        # One instruction for each half of a word. LLVM takes two for the upper.
        sixteen, upper = constant(16, int_type()), constant(0xFFFF0000, int_type())
        words = to_words(elements(lowering.get(source)))
        return joined([bitcast(half, new) for w in words for half in (arith.shli(w, sixteen), arith.andi(w, upper))])
    return KEEP


def _narrowed(parts: list[ir.Value], element: ir.Type) -> list[ir.Value]:
    """LLVM converts in pairs by itself only where the vector's length is a power of two."""
    return parts if parts[0].type == element else _in_pairs(parts, lambda *two: _resized(joined(two), element))


def _resized(value: ir.Value, element: ir.Type) -> ir.Value:
    return _converted("arith.extf" if element_of(value).width < element.width else "arith.truncf", value, element)


def _through_fp8(op: Any, parts: list[ir.Value], is_soft: bool) -> list[ir.Value]:
    """The hardware widens fp8 only to f16, and narrows to it only from f32."""
    old, new, half, single = element_of(op.operands[0]), element_of(op.result), ir.F16Type.get(), ir.F32Type.get()

    def widen(low: ir.Value, high: ir.Value) -> ir.Value:
        if is_soft:
            return joined([soft_fp8.widened(each, old) for each in (low, high)])
        return nvvm.ConvertF8x2ToF16x2Op(ir.VectorType.get([2], half), joined([low, high]), ir.TypeAttr.get(old)).result

    def narrow(low: ir.Value, high: ir.Value) -> ir.Value:
        if is_soft:
            return joined([soft_fp8.narrowed(each, new) for each in (low, high)])
        modes = {"rnd": nvvm.FPRoundingMode.RN, "sat": nvvm.SaturationMode.SATFINITE}
        pair = ir.VectorType.get([2], int_type(8))
        return nvvm.ConvertF32x2ToF8x2Op(pair, high, low, ir.TypeAttr.get(new), **modes).result

    value = joined(_in_pairs(parts, widen) if _is_fp8(old) else parts)
    if new == half:
        return elements(value)
    value = _resized(value, single) if isinstance(old, ir.FloatType) else _converted(op.operation.name, value, single)
    return _in_pairs(elements(value), narrow) if _is_fp8(new) else elements(_resized(value, new))


def _intrinsic(name: str, operand: ir.Value, result: ir.Type) -> ir.Value:
    return llvm.CallIntrinsicOp(result, name, [operand], [], ir.DenseI32ArrayAttr.get([])).result


@lowers(arith.FPToSIOp, arith.FPToUIOp)
def _to_integer(lowering: Lowering, op: Any) -> ir.Value:
    """LLVM leaves a value out of range undefined. PTX saturates, and the language promises that."""
    target, sign = element_of(op.result), "s" if isinstance(op, arith.FPToSIOp) else "u"
    value = lowering.get(op.operands[0])
    value = _converted("arith.extf", value, ir.F32Type.get()) if element_of(value).width < 32 else value
    held, parts = int_type(max(target.width, 16)), []
    for part in elements(value):
        text = f"cvt.rzi.{sign}{max(target.width, 8)}.{part.type} $0, $1;"
        number = assembly(text, [held], [part], pure=True)[0]
        if 64 in (target.width, part.type.width):
            # Only the narrower conversions turn NaN into zero by themselves.
            number = arith.select(arith.cmpf(arith.CmpFPredicate.ORD, part, part), number, constant(0, held))
        parts.append(_converted("arith.trunci", number, target))
    return _shaped_like(op.result, parts)


@lowers(math_ops.TruncOp, math_ops.FmaOp)
def _as_intrinsic(lowering: Lowering, op: Any) -> ir.Value:
    """Upstream has no pattern for `trunc`, and takes a 16-bit `fma` through f32, which rounds twice."""
    operands = [lowering.get(operand) for operand in op.operands]
    return emit(op.operation.name.replace("math.", "llvm.intr."), operands, operands[0].type)


_APPROXIMATE = {
    "math.exp": "llvm.nvvm.ex2.approx.ftz.f32",
    "math.exp2": "llvm.nvvm.ex2.approx.ftz.f32",
    "math.log2": "llvm.nvvm.lg2.approx.f",
    "math.rsqrt": "llvm.nvvm.rsqrt.approx.f",
}


@lowers(math_ops.ExpOp, math_ops.Exp2Op, math_ops.Log2Op, math_ops.RsqrtOp, math_ops.TanhOp)
def _approximate(lowering: Lowering, op: Any) -> object:
    flags = str(op.fastmath)
    is_approximate = "afn" in flags or "<fast>" in flags
    if str(element_of(op.result)) != "f32" or not (is_approximate or isinstance(op, math_ops.TanhOp)):
        return KEEP
    value = lowering.get(op.operands[0])
    if not is_approximate:
        return _shaped_like(op.result, tanh(elements(value)))
    if isinstance(op, math_ops.TanhOp):
        return emit("llvm.intr.tanh", [value], value.type, fastmathFlags=ir.Attribute.parse("#llvm.fastmath<afn>"))
    if isinstance(op, math_ops.ExpOp):
        value = arith.mulf(value, constant(math.log2(math.e), value.type))
    return _shaped_like(op.result, [_intrinsic(_APPROXIMATE[op.operation.name], x, x.type) for x in elements(value)])


@lowers(tw.InlinePtx)
def _inline_ptx(lowering: Lowering, op: tw.InlinePtx) -> list[ir.Value]:
    first = op.values[0]
    rank = len(shape_of(first))
    groups = [registers for registers, _ in runs(layout_of(first), rank, rank - 1, op.pack)] if rank else [[0]]
    sources = [elements(lowering.get(source)) for source in op.sources]
    kinds = [storage_type(element_of(value)) for value in op.values]
    outputs: list[dict[int, ir.Value]] = [{} for _ in kinds]

    def register_type(element: ir.Type) -> ir.Type:
        return element if op.pack == 1 and element.width != 16 else int_type(op.pack * element.width)

    for group in groups:
        packs = [joined([parts[i] for i in group]) if op.pack > 1 else parts[group[0]] for parts in sources]
        inputs = [bitcast(pack, register_type(element_of(pack))) for pack in packs]
        results = assembly(op.text, [register_type(kind) for kind in kinds], inputs, pure=True)
        for output, result, kind in zip(outputs, results, kinds, strict=True):
            unpacked = bitcast(result, ir.VectorType.get([op.pack], kind) if op.pack > 1 else kind)
            output.update(zip(group, elements(unpacked), strict=True))
    return [_shaped_like(first, [output[i] for i in sorted(output)]) for output in outputs]
