"""An f32 `tanh` of a thread's elements, within two units in the last place.

Small arguments take a polynomial, and others 1 - 2 / (e^2|x| + 1). A soft cap has few of the latter, so runs of
elements that have none skip that formula, which is more than half the work.
"""

import functools
import math

from mlir import ir
from mlir.dialects import arith, scf
from mlir.dialects import math as math_ops

from tilewright.pipelines.ir.rewrite import constant, emit
from tilewright.pipelines.lowering.registers import assembly

_SMALL = 0.6
# Of (tanh(x) / x - 1) / x^2 in x^2, from the highest power. They give tanh the least relative error up to _SMALL.
_COEFFICIENTS = 0.0156403203, -0.05223101, 0.133135185, -0.333326221
_RUN = 16


def tanh(numbers: list[ir.Value]) -> list[ir.Value]:
    return [each for start in range(0, len(numbers), _RUN) for each in _of_run(numbers[start : start + _RUN])]


def _of_run(numbers: list[ir.Value]) -> list[ir.Value]:
    near_zero = [_polynomial(x) for x in numbers]
    largest = functools.reduce(arith.maxnumf, map(math_ops.absf, numbers))
    branch = scf.IfOp(_is_small(largest), [x.type for x in numbers], has_else=True)
    with ir.InsertionPoint(branch.then_block):
        scf.YieldOp(near_zero)
    with ir.InsertionPoint(branch.else_block):
        pairs = zip(numbers, near_zero, strict=True)
        scf.YieldOp([arith.select(_is_small(math_ops.absf(x)), own, _by_exponential(x)) for x, own in pairs])
    return list(branch.results)


def _is_small(magnitude: ir.Value) -> ir.Value:
    is_small: ir.Value = arith.cmpf(arith.CmpFPredicate.OLT, magnitude, constant(_SMALL, magnitude.type))
    return is_small


def _fma(a: ir.Value, b: ir.Value, c: ir.Value) -> ir.Value:
    return emit("llvm.intr.fma", [a, b, c], a.type)


def _polynomial(x: ir.Value) -> ir.Value:
    # Adding a last term of zero keeps the sign of a zero.
    square, terms = arith.mulf(x, x), [constant(each, x.type) for each in (*_COEFFICIENTS, 0)]
    return _fma(x, functools.reduce(lambda total, term: _fma(total, square, term), terms), x)


def _by_exponential(x: ir.Value) -> ir.Value:
    def approximately(operation: str, operand: ir.Value) -> ir.Value:
        return assembly(f"{operation}.approx.ftz.f32 $0, $1;", [x.type], [operand], pure=True)[0]

    one, exponent = constant(1, x.type), arith.mulf(math_ops.absf(x), constant(2 * math.log2(math.e), x.type))
    reciprocal = approximately("rcp", arith.addf(approximately("ex2", exponent), one))
    return emit("math.copysign", [_fma(reciprocal, constant(-2, x.type), one), x], x.type)
