"""Single instructions against exact arithmetic."""

import numpy as np
import pytest

from tilewright.simulator import run_ptx

from .instruction_table import FLOATS, Case, launch_for, width
from .references import conversion_cases, float_cases, integer_cases, value
from .snippets import run, words


def _lanes(bits, type):
    """The numbers in a register, upper half first."""
    if not type.endswith("x2"):
        return [value(bits, type)]
    return [value(half, type[:-2]) for half in divmod(bits, 2 ** width(type[:-2]))]


@pytest.mark.parametrize("family", [integer_cases, float_cases, conversion_cases])
def test_against_exact_arithmetic(family):
    cases, references = zip(*family(), strict=True)
    ptx, options, data = launch_for(cases)
    run_ptx(ptx, **options)
    wrong = {}
    for case, reference, rows in zip(cases, references, data, strict=True):
        result, checked = case.types[0], 0
        for bits in rows.T.tolist():
            got, *inputs = map(_lanes, bits, case.types)
            if len(got) > len(inputs[0]):  # a pair made from two numbers
                inputs = [inputs[0] + inputs[1]]
            for have, *operands in zip(got, *inputs, strict=True):
                if (want := reference(*operands)) is None:
                    continue
                checked += 1
                if result.removesuffix("x2") not in FLOATS:
                    want = value(want % 2 ** width(result), result)
                if have != want and (have == have or want == want):
                    wrong[case.opcode] = f"{operands} gave {have}, not {want}"
        assert checked > 300, case
    assert not wrong


@pytest.mark.parametrize(
    ("instruction", "result"),
    [
        ("add.rm.f32 %r0, 0f3F800000, 0fBF800000", 0x80000000),
        ("add.rz.f32 %r0, 0f3F800000, 0fBF800000", 0),
        ("min.f32 %r0, 0f00000000, 0f80000000", 0x80000000),
        ("mul.ftz.f32 %r0, 0f00800000, 0fBF000000", 0x80000000),
        ("add.ftz.f32 %r0, 0f00400000, 0f00400000", 0),
        ("fma.rn.f32 %r0, 0f3F800800, 0f3F800800, 0f21800000", 0x3F801001),  # rounding through f64 gives ...1000
        ("cvt.rn.bf16x2.f32 %r0, 0fFFC00001, 0fFF800000", 0x7FFFFF80),
        ("cvt.rn.satfinite.f16x2.f32 %r0, 0f7F800000, 0fC7800000", 0x7BFFFBFF),
        ("cvt.rna.tf32.f32 %r0, 0f3F801000", 0x3F802000),
        ("cvt.rn.satfinite.e4m3x2.f32 %h0, 0fFFC00000, 0fFF800000; cvt.u32.u16 %r0, %h0", 0x7FFE),
        ("{ .reg .b8 b; cvt.rn.satfinite.e2m1x2.f32 b, 2.5, -9.0; cvt.rn.f16x2.e2m1x2 %r0, b; }", 0x4000C600),
        ("cvt.rp.satfinite.ue8m0x2.f32 %h0, 3.0, 0.0; cvt.u32.u16 %r0, %h0", 0x8100),
        ("mov.b64 %d0, {0f40000000, 0f40400000}; fma.rn.f32x2 %d0, %d0, %d0, %d0; mov.b64 {_, %r0}, %d0", 0x41400000),
        ("setp.lt.or.ftz.f32 %p0|%p1, 0f80000001, 0.0, !%first; selp.u32 %r0, 1, 0, %p1; @%p0 mov.u32 %r0, 2", 1),
        ("mov.b32 %r1, 0x3C000000; setp.gt.f16x2 %p0|%p1, %r1, 0; selp.u32 %r0, 1, 0, %p1; @%p0 mov.u32 %r0, 2", 1),
        ("cvt.u64.u32 %d0, %s; cvta.shared.u64 %d0, %d0; mapa.u64 %d0, %d0, 5; getctarank.u64 %r0, %d0", 5),
        ("add.cc.u32 %r0, -1, 2; addc.u32 %r0, 5, 0", 6),
        ("sub.cc.u32 %r0, 1, 2; subc.u32 %r0, 5, 0", 4),
        ("cvt.pack.sat.s8.s32.b32 %r0, 300, -2, 0x1234", 0x12347FFE),
    ],
)
def test_known_bits(instruction, result):
    run(f"{instruction}; st.u32 [%arg0], %r0;", out := words(1), block=1)
    assert out[0] == result


WARP = np.arange(32)


@pytest.mark.parametrize(
    ("instruction", "result"),
    [
        ("shfl.sync.up.b32 %r0, %lane, 3, 0, -1", np.where(WARP < 3, WARP, WARP - 3)),
        ("shfl.sync.down.b32 %r0, %lane, 3, 0x181f, -1", np.where(WARP % 8 > 4, WARP, WARP + 3)),
        ("shfl.sync.idx.b32 %r0, %lane, 2, 0x101f, -1", WARP // 16 * 16 + 2),
        ("setp.lt.u32 %p0, %lane, 5; vote.sync.ballot.b32 %r0, !%p0, -1", 2**32 - 32),
        ("redux.sync.add.u32 %r0, %lane, -1", 496),
        ("and.b32 %r1, %lane, 16; shl.b32 %r1, 0xffff, %r1; redux.sync.max.s32 %r0, %lane, %r1", WARP | 15),
        ("shr.u32 %r1, %lane, 2; match.any.sync.b32 %r0, %r1, -1", 15 << WARP // 4 * 4),
        ("elect.sync _|%p0, -1; selp.u32 %r0, 1, 0, %p0", WARP == 0),
        ("setp.lt.u32 %p0, %t, 37; bar.red.popc.u32 %r0, 0, %p0", 37),
        ("mov.u32 %r0, %lanemask_lt", 2**WARP - 1),
    ],
)
def test_warp_instructions(instruction, result):
    run(f"{instruction}; st.u32 [%at0], %r0;", out := words())
    assert (out.reshape(2, 32) == result).all()


def test_approximate_instructions_are_close():
    functions = {"ex2": np.exp2, "lg2": np.log2, "rsqrt": lambda x: x**-0.5, "sin": np.sin, "tanh": np.tanh}
    ptx, options, data = launch_for([Case(f"{name}.approx.f32", "f32 f32") for name in functions])
    data[:, 1] = (inputs := np.linspace(0.01, 3, data.shape[2], dtype="f4")).view("u4")
    run_ptx(ptx, **options)
    want = [function(inputs.astype("f8")) for function in functions.values()]
    np.testing.assert_allclose(data[:, 0].astype("u4").view("f4"), want, rtol=2**-23)
