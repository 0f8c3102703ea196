"""Every way out of a loop reads those registers of a wgmma's operand that the loop leaves as they are."""

import re

from tilewright.pipelines.kept_operands import with_operands_kept

PTX = """
	ld.shared.v2.b32 {%r1, %r2}, [%r0];
	@%p1 bra $L__BB0_3;
$L__BB0_1:
	ld.shared.v2.b32 {%r3, %r4}, [%r0];
	mov.b32 %r11, %r1;
	mov.b32 %r13, %r3;
	wgmma.mma_async.sync.aligned {%r20, %r21}, {%r11, %r2, %r13, %r4}, %rd1;
	@%p2 bra $L__BB0_3;
	add.s32 %r0, %r0, 8;
	@%p3 bra $L__BB0_1;
$L__BB0_2:
	st.shared.b32 [%r0], %r20;
$L__BB0_3:
	ret;
"""


def outline(ptx):
    """Labels, branches, and the registers of each read."""
    return ["".join(found) for found in re.findall(r"(\$L\w+:)|(bra)\S*\s+(\S+);|@never [^{]*\{(.*?)\}", ptx)]


def test_a_jump_out_takes_a_detour_that_nothing_else_runs_into():
    read = "%r1, %r2, %r2, %r2"
    assert outline(with_operands_kept(PTX)) == [
        "bra$L__BB0_3",
        "$L__BB0_1:",
        "bra$L__BB0_3_from_1",
        "bra$L__BB0_1",
        read,
        "$L__BB0_2:",
        "bra$L__BB0_3",
        "$L__BB0_3_from_1:",
        read,
        "$L__BB0_3:",
    ]


def test_an_operand_that_each_iteration_computes_needs_no_read():
    carried = PTX.replace("add.s32 %r0, %r0, 8;", "add.s32 %r1, %r1, 8;\n\tneg.s32 %r2, %r2;")
    assert with_operands_kept(carried) == carried


def test_an_operand_outside_any_loop_needs_no_read():
    straight = PTX.replace("@%p3 bra $L__BB0_1;", "")
    assert with_operands_kept(straight) == straight
