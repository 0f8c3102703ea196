"""How many tiles a kernel has, as an expression that the host can evaluate."""

import functools

from mlir import ir

from tilewright.core.launch import HostExpression
from tilewright.dialect import ops as tw
from tilewright.pipelines.analysis.views import view_of
from tilewright.pipelines.ir.kernel import Kernel
from tilewright.pipelines.ir.rewrite import constant_of

_OPERATORS = {
    "addi": "add",
    "subi": "sub",
    "muli": "mul",
    "floordivsi": "floordiv",
    "ceildivsi": "ceildiv",
    "minsi": "min",
    "maxsi": "max",
}


def work_of(kernel: Kernel) -> HostExpression | None:
    """The most tiles that a loop has, if each is counted once, from what the host knows."""
    counts = kernel.walk(tw.TileCount)
    if not counts or any(op.operation.block != kernel.role_around(op).block for op in counts):
        return None
    totals: dict[HostExpression, None] = {}
    for op in counts:
        total: HostExpression = 1
        for extent, size in zip(op.extents, op.tile, strict=True):
            if (known := _on_host(kernel, extent)) is None:
                return None
            tiles = ("ceildiv", ("max", known, 0), size)
            total = tiles if total == 1 else ("mul", total, tiles)
        totals[total] = None
    return functools.reduce(lambda most, total: ("max", most, total), totals)


def _on_host(kernel: Kernel, value: ir.Value, depth: int = 0) -> HostExpression | None:
    op = value.owner
    if isinstance(op, ir.Block):
        return ("scalar", ir.BlockArgument(value).arg_number) if op == kernel.body else None
    if isinstance(op, tw.Dim):
        view = view_of(kernel, op.source)
        is_whole = view.argument.kind == "tensor" and view.has_whole(op.axis)
        return ("size", view.position, view.axes[op.axis]) if is_whole else None
    if isinstance(op, tw.ListLength):
        return "length", ir.BlockArgument(op.source).arg_number
    name = op.operation.name.removeprefix("arith.")
    if name == "constant" or depth > 8:
        known: int | None = constant_of(value)
        return known
    operands = [_on_host(kernel, operand, depth + 1) for operand in op.operands]
    if name == "extsi":
        return operands[0]
    divides_safely = "div" not in name or (constant_of(op.operands[-1]) or 0) > 0
    return (_OPERATORS[name], *operands) if name in _OPERATORS and None not in operands and divides_safely else None
