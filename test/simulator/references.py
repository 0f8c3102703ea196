"""What instructions should give, in Python's exact integers and fractions, one operand at a time."""

import math
import operator
from fractions import Fraction

import ml_dtypes
import numpy as np

from .instruction_table import FLOATS, Case, width

ROUNDINGS = {"rn": round, "rz": math.trunc, "rm": math.floor, "rp": math.ceil}
INTEGERS = ("u16", "s16", "u32", "s32", "u64", "s64")


def value(bits, type):
    if type in FLOATS:
        with np.errstate(all="ignore"):
            return float(np.array(bits, f"u{width(type) // 8}").view(FLOATS[type]))
    return bits - (bits >> width(type) - 1 << width(type)) if type[0] == "s" else bits


def rounded(exact, type, rounding):
    info, exact = ml_dtypes.finfo(FLOATS[type]), Fraction(exact)
    exponent = abs(exact.numerator).bit_length() - exact.denominator.bit_length()
    exponent -= abs(exact) < Fraction(2) ** exponent
    step = Fraction(2) ** (max(exponent, int(info.minexp)) - int(info.nmant))
    result = ROUNDINGS[rounding](exact / step) * step
    if abs(result) <= float(info.max):
        return float(result)
    overflows = width(type) > 8 and rounding in ("rn", "rp" if exact > 0 else "rm")
    return (math.inf if overflows else float(info.max)) * (1 if exact > 0 else -1)


def _clamp(number, type):
    low = -(2 ** (width(type) - 1)) if type[0] == "s" else 0
    return min(max(number, low), low + 2 ** width(type) - 1)


def _field(type):
    def extract(a, start, length):
        top, signed = width(type) - 1, type[0] == "s" and length
        sign = a >> min(start + length - 1, top) & 1 if signed else 0
        return sum((a >> start + i & 1 if i < length and start + i <= top else sign) << i for i in range(top + 1))

    return extract


def _permute(a, b, selector):
    picked = ((selector >> 4 * i & 8, (b << 32 | a) >> 8 * (selector >> 4 * i & 7) & 255) for i in range(4))
    return sum((255 * (byte >> 7) if signed else byte) << 8 * i for i, (signed, byte) in enumerate(picked))


def integer_cases():
    """Pairs of a case and its function. A function gives None where the result is unspecified."""
    for t in INTEGERS:
        bits, same = width(t), f"{t} {t} {t}"
        yield from ((Case(f"{name}.{t}", same), function) for name, function in {
            "add": operator.add, "sub": operator.sub, "min": min, "max": max, "mul.lo": operator.mul,
            "mul.hi": lambda a, b, bits=bits: a * b >> bits,
            "div": lambda a, b: math.trunc(Fraction(a, b)) if b else None,
            "rem": lambda a, b: a - b * math.trunc(Fraction(a, b)) if b else None,
        }.items())  # fmt: skip
        yield Case(f"mad.lo.{t}", f"{same} {t}"), lambda a, b, c: a * b + c
        yield Case(f"sad.{t}", f"{same} {t}"), lambda a, b, c: abs(a - b) + c
        yield Case(f"shr.{t}", f"{t} {t} count"), operator.rshift
        yield Case(f"setp.lt.{t}", f"pred {t} {t}"), operator.lt
        if bits < 64:
            yield Case(f"mul.wide.{t}", f"{t[0]}{2 * bits} {t} {t}"), operator.mul
        if bits > 16:
            yield Case(f"bfe.{t}", f"{t} {t} count count"), _field(t)
            yield Case(f"bfind.{t}", f"u32 {t}"), lambda a: max(a, ~a).bit_length() - 1
        for source in ("u8", "s8", *INTEGERS):
            yield Case(f"cvt.{t}.{source}", f"{t} {source}"), int
    for t, source in (("u8", "s32"), ("s8", "s32"), ("s16", "u32"), ("u32", "s64"), ("s32", "u64"), ("u64", "s16")):
        yield Case(f"cvt.sat.{t}.{source}", f"{t} {source}"), lambda a, t=t: _clamp(a, t)
    for bits in (32, 64):
        t = f"b{bits}"
        yield Case(f"shl.{t}", f"{t} {t} count"), operator.lshift
        yield Case(f"popc.{t}", f"u32 {t}"), int.bit_count
        yield Case(f"clz.{t}", f"u32 {t}"), lambda a, bits=bits: bits - a.bit_length()
        yield Case(f"brev.{t}", f"{t} {t}"), lambda a, bits=bits: int(f"{a:0{bits}b}"[::-1], 2)
        yield Case(f"bfi.{t}", f"{t} {t} {t} count count"), lambda a, b, at, n: b ^ (b >> at ^ a) % 2**n << at
    yield Case("add.sat.s32", "s32 s32 s32"), lambda a, b: _clamp(a + b, "s32")
    yield Case("prmt.b32", "b32 b32 b32 b32"), _permute
    yield Case("lop3.b32", "b32 b32 b32 b32", ", 0x6a"), lambda a, b, c: a & b ^ c
    yield Case("shf.l.wrap.b32", "b32 b32 b32 count"), lambda a, b, n: (b << 32 | a) << n % 32 >> 32
    yield Case("shf.r.clamp.b32", "b32 b32 b32 count"), lambda a, b, n: (b << 32 | a) >> min(n, 32)
    yield Case("bmsk.clamp.b32", "b32 count count"), lambda at, n: 2**n - 1 << at
    yield Case("szext.wrap.u32", "u32 u32 count"), lambda a, n: a % 2 ** (n % 32)
    yield Case("mul24.lo.u32", "u32 u32 u32"), lambda a, b: a % 2**24 * (b % 2**24)
    yield Case("selp.b32", "b32 b32 b32 pred"), lambda a, b, p: a if p else b
    yield (
        Case("dp4a.u32.s32", "s32 u32 u32 s32"),
        lambda a, b, c: c + sum((a >> i & 255) * value(b >> i & 255, "s8") for i in (0, 8, 16, 24)),
    )


def _exactly(function, type, rounding):
    def reference(*operands):
        if not all(map(math.isfinite, operands)) or (function is operator.truediv and not operands[1]):
            return None
        return rounded(function(*map(Fraction, operands)), type, rounding)

    return reference


def _to_integer(type, source, rounding):
    def reference(a):
        if math.isnan(a):
            return 2 ** (width(type) - 1) if 64 in (width(type), width(source)) else 0
        return _clamp(a if math.isinf(a) else ROUNDINGS[rounding](a), type)

    return reference


def float_cases():
    operations = {"add": operator.add, "sub": operator.sub, "mul": operator.mul, "fma": lambda a, b, c: a * b + c}
    for t in ("f16", "bf16", "f32", "f64", "f16x2", "bf16x2"):
        full, lane = t in ("f32", "f64"), t.removesuffix("x2")
        for rounding in ROUNDINGS if full else ["rn"]:
            for name, function in (operations | {"div": operator.truediv} if full else operations).items():
                yield (
                    Case(f"{name}.{rounding}.{t}", f"{t} " * (3 + (name == "fma"))),
                    _exactly(function, lane, rounding),
                )
        yield Case(f"max.{t}", f"{t} {t} {t}"), lambda a, b: b if math.isnan(a) else a if math.isnan(b) else max(a, b)
        yield Case(f"neg.{t}", f"{t} {t}"), operator.neg
        yield Case(f"abs.{t}", f"{t} {t}"), abs
        if t == lane:
            yield Case(f"setp.ne.{t}", f"pred {t} {t}"), lambda a, b: a < b or a > b
            yield Case(f"setp.geu.{t}", f"pred {t} {t}"), lambda a, b: not a < b
    yield Case("min.NaN.f32", "f32 f32 f32"), lambda a, b: math.nan if a != a or b != b else min(a, b)


def conversion_cases():
    narrowing = [("f32", "f64"), ("f16", "f32"), ("bf16", "f32"), ("f16", "f64"), ("bf16", "f64")]
    from_integers = [("f32", "s32"), ("f32", "u64"), ("f32", "s64"), ("f64", "s64"), ("f64", "u64"), ("f16", "s32")]
    for rounding in ROUNDINGS:
        for t, source in narrowing + from_integers:
            yield Case(f"cvt.{rounding}.{t}.{source}", f"{t} {source}"), _exactly(Fraction, t, rounding)
        for t, source in (
            ("s32", "f32"),
            ("u32", "f32"),
            ("s64", "f32"),
            ("u64", "f64"),
            ("s32", "f64"),
            ("s16", "f16"),
        ):
            yield Case(f"cvt.{rounding}i.{t}.{source}", f"{t} {source}"), _to_integer(t, source, rounding)
        integral = ROUNDINGS[rounding]
        yield Case(f"cvt.{rounding}i.f32.f32", "f32 f32"), lambda a, f=integral: f(a) if math.isfinite(a) else a
    for t, source in (("f32", "f16"), ("f32", "bf16"), ("f64", "f32")):
        yield Case(f"cvt.{t}.{source}", f"{t} {source}"), float
    for t in ("e4m3", "e5m2"):
        yield Case(f"cvt.rn.satfinite.{t}x2.f32", f"{t}x2 f32 f32"), _exactly(Fraction, t, "rn")
        yield Case(f"cvt.rn.satfinite.{t}x2.f16x2", f"{t}x2 f16x2"), _exactly(Fraction, t, "rn")
        yield Case(f"cvt.rn.f16x2.{t}x2", f"f16x2 {t}x2"), float
    for t in ("f16", "bf16"):
        yield Case(f"cvt.rn.{t}x2.f32", f"{t}x2 f32 f32"), _exactly(Fraction, t, "rn")
        yield Case(f"cvt.rz.relu.{t}.f32", f"{t} f32"), _exactly(lambda a: max(a, 0), t, "rz")
    yield Case("cvt.sat.f32.f32", "f32 f32"), lambda a: min(a, 1) if a > 0 else 0
