"""Keeps LLVM from copying an instruction that a warp must reach together into the two arms of a branch.

LLVM leaves a block whole if it holds a convergent call. MLIR cannot mark inline assembly as one, so such a statement
is given a neighbour that is marked and makes no code.
"""

import re

from mlir import ir
from mlir.dialects import gpu, llvm

_COLLECTIVE = re.compile(r"\.sync\b|\.aligned\b|\bbar(rier)?\.")
_NO_CODE = "llvm.sideeffect"


def _is_collective_assembly(op: ir.Operation) -> bool:
    if (name := op.name) == "llvm.inline_asm":
        return bool(_COLLECTIVE.search(op.attributes["asm_string"].value))
    # Upstream turns this op into assembly. The others become intrinsics, which are convergent.
    return bool(name == "nvvm.wgmma.mma_async")


def mark_collective_assembly(container: gpu.GPUModuleOp) -> None:
    statements: list[ir.Operation] = []

    def collect(op: ir.Operation) -> ir.WalkResult:
        if _is_collective_assembly(op):
            statements.append(op)
        return ir.WalkResult.ADVANCE

    container.operation.walk(collect)
    with container.context, container.location:
        with ir.InsertionPoint.at_block_begin(container.regions[0].blocks[0]):
            llvm.LLVMFuncOp(_NO_CODE, ir.TypeAttr.parse("!llvm.func<void ()>"))
        for statement in statements:
            with ir.InsertionPoint(statement):
                llvm.CallOp(None, [], [], [], callee=_NO_CODE, convergent=True, loc=statement.location)
