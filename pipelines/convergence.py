"""Keeps LLVM from copying an instruction that a warp must reach together into the two arms of a branch.

LLVM leaves a block whole if it holds a convergent call. MLIR cannot mark inline assembly as one, so such a statement
is given a neighbour that is marked and makes no code.
"""

import re

from mlir import ir
from mlir.dialects import gpu, llvm, nvvm

from tilewright.dialect.verify import walk

_COLLECTIVE = re.compile(r"\.sync\b|\.aligned\b|\bbar(rier)?\.")
_NO_CODE = "llvm.sideeffect"


def _is_collective_assembly(op: ir.OpView) -> bool:
    if isinstance(op, llvm.InlineAsmOp):
        return bool(_COLLECTIVE.search(op.asm_string.value))
    # Upstream turns this op into assembly. The others become intrinsics, which are convergent.
    return isinstance(op, nvvm.WgmmaMmaAsyncOp)


def mark_collective_assembly(container: gpu.GPUModuleOp) -> None:
    with container.context, container.location:
        with ir.InsertionPoint.at_block_begin(container.regions[0].blocks[0]):
            llvm.LLVMFuncOp(_NO_CODE, ir.TypeAttr.parse("!llvm.func<void ()>"))
        for statement in filter(_is_collective_assembly, walk(container)):
            with ir.InsertionPoint(statement):
                llvm.CallOp(None, [], [], [], callee=_NO_CODE, convergent=True, loc=statement.location)
