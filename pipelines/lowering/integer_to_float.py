"""Turns integers into floats. The instruction for narrow ones is slow, so those are written into a mantissa."""

import math

from mlir import ir
from mlir.dialects import arith, nvvm

from tilewright.dialect.types import int_type
from tilewright.pipelines.analysis.ranges import Range
from tilewright.pipelines.ir.rewrite import constant, emit
from tilewright.pipelines.lowering.registers import bitcast, elements, to_words

# For each float: the bits of its mantissa, and the pattern of the power of two whose last place is 1.
_UNITS = {"bf16": (7, 0x4300), "f16": (10, 0x6400), "f32": (23, 0x4B000000)}
_F32_EXACT = 1 << 24


def as_floats(parts: list[ir.Value], run: int, known: Range, is_signed: bool, element: ir.Type) -> list[ir.Value]:
    """Floats of 16 or 32 bits that round to `element` as the integers would. They lie together in runs of `run`."""
    single, width = ir.F32Type.get(), parts[0].type.width
    if width == 8 and run % 2 == 0:
        return _from_bytes(parts, math.gcd(run, 4), known, element if _fits(_for_bytes(known), element) else single)
    # From 32 bits the instruction is quick, but LLVM would merge it with the rounding that follows, into the slow one.
    if _fits(known, single) and (width < 32 or element != single):
        return [_through_mantissa(_in_32_bits(part, is_signed), known) for part in parts]
    # f16 overflows before f32 stops being exact.
    if isinstance(element, ir.BF16Type) and max(-known.low, known.high) > _F32_EXACT:
        parts = [_rounded_to_odd(part, is_signed) for part in parts]
    return [_by_instruction(part, is_signed) for part in parts]


def _fits(known: Range, element: ir.Type) -> bool:
    """Whether a mantissa holds every distance from the low end, and the float holds that end's pattern exactly."""
    size = 1 << _UNITS[str(element)][0]
    return known.high - known.low < size and abs(known.low) <= size


def _for_bytes(known: Range) -> Range:
    """Only by flipping their top bits can four bytes be moved at once."""
    return Range(-128 if known.low < 0 else 0, known.high)


def _from_bytes(parts: list[ir.Value], run: int, known: Range, element: ir.Type) -> list[ir.Value]:
    (mantissa, pattern), low, word = _UNITS[str(element)], _for_bytes(known).low, int_type()
    kind, floats = ir.VectorType.get([32 // element.width], element), []
    # Selectors 0 to 3 name a word's bytes, and 4 to 7 those of the pattern.
    selectors = (0x7650, 0x7651, 0x7652, 0x7653)[:run] if element.width == 32 else (0x5150, 0x5352)[: run // 2]
    for start in range(0, len(parts), run):
        packed = _in_32_bits(to_words(parts[start : start + run])[0], is_signed=False)
        packed = arith.xori(packed, constant(0x80808080, word)) if low else packed
        for selector in selectors:
            bits = nvvm.prmt(
                word, packed, constant(selector, word), nvvm.PermuteMode.DEFAULT, hi=constant(pattern, word)
            )
            floats += elements(arith.subf(bitcast(bits, kind), constant((1 << mantissa) - low, kind)))
    return floats


def _in_32_bits(number: ir.Value, is_signed: bool) -> ir.Value:
    name = "arith.trunci" if number.type.width > 32 else "arith.extsi" if is_signed else "arith.extui"
    return number if number.type.width == 32 else emit(name, [number], int_type())


def _through_mantissa(number: ir.Value, known: Range) -> ir.Value:
    (mantissa, pattern), single = _UNITS["f32"], ir.F32Type.get()
    bits = arith.addi(number, constant(pattern - known.low, number.type))
    return arith.subf(bitcast(bits, single), constant((1 << mantissa) - known.low, single))


def _by_instruction(number: ir.Value, is_signed: bool) -> ir.Value:
    return emit("arith.sitofp" if is_signed else "arith.uitofp", [number], ir.F32Type.get())


def _rounded_to_odd(number: ir.Value, is_signed: bool) -> ir.Value:
    """Keeps from 10 to 24 bits, which is exact in f32. The last says whether any were lost, so bf16 rounds once."""
    kind, single = number.type, ir.F32Type.get()
    magnitude = emit("math.absf", [_by_instruction(number, is_signed)], single)
    lost = constant(0, kind)
    for bits in range(14, kind.width - 10, 14):
        is_large = arith.cmpf(arith.CmpFPredicate.OGE, magnitude, constant(2.0 ** (bits + 10), single))
        lost = arith.select(is_large, constant(2**bits - 1, kind), lost)
    sticky = arith.ori(number, arith.addi(arith.andi(number, lost), lost))
    return arith.andi(sticky, arith.xori(lost, constant(-1, kind)))
