"""Derives a kernel's launch description."""

import dataclasses
import functools
from typing import Literal

from mlir import ir

from tilewright.core.launch import HostExpression, Launch
from tilewright.core.targets import WARP_SIZE, Feature
from tilewright.dialect import ops as tw
from tilewright.dialect.locations import error_at
from tilewright.pipelines.analysis.footprint import scratch_bytes, shared_bytes
from tilewright.pipelines.analysis.phases import programs_wait
from tilewright.pipelines.analysis.views import GlobalAccesses, view_of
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


def is_dependent(kernel: Kernel) -> bool:
    """Whether the kernel sets itself up while its predecessor on the stream finishes."""
    is_wanted = bool(kernel.options.dependent) and not _is_cooperative(kernel)
    return is_wanted and kernel.target.has(Feature.DEPENDENT_LAUNCH)


def _is_cooperative(kernel: Kernel) -> bool:
    """With a grid of the author's, it is for the author to see that a wait can end."""
    return bool(kernel.walk(tw.Worker)) and programs_wait(kernel)


def describe(kernel: Kernel) -> Launch:
    """All of the description but its parameters, which only lowering discovers."""
    name = kernel.function.sym_name.value
    if not (name.isascii() and name.isidentifier()):
        raise error_at(
            kernel.function, f"{name!r} cannot be a PTX name", help="use ASCII letters, digits and underscores"
        )
    tensors, walks_tiles = GlobalAccesses(kernel), bool(kernel.walk(tw.Worker))
    if walks_tiles and (query := kernel.walk((tw.ProgramId, tw.NumPrograms))):
        raise error_at(query[0], "a kernel that has tw.worker leaves its grid to the compiler")
    arguments = []
    for position, argument in enumerate(kernel.arguments):
        tensor = position if argument.same_as is None else argument.same_as
        arguments.append(dataclasses.replace(argument, read=tensor in tensors.read, written=tensor in tensors.written))
    work = None if kernel.walk(tw.JoinParts) else _work(kernel)
    return Launch(
        name=name,
        target=kernel.target.name,
        arguments=tuple(arguments),
        parameters=(),
        threads=kernel.whole.warps * WARP_SIZE,
        shared_bytes=shared_bytes(kernel),
        tmem_columns=_most_columns(kernel),
        cluster=kernel.cluster,
        grid=_grid(kernel, work) if walks_tiles else "manual",
        work=work,
        dependent=is_dependent(kernel),
        cooperative=_is_cooperative(kernel),
        scratch_bytes=scratch_bytes(kernel),
    )


def _grid(kernel: Kernel, work: HostExpression | None) -> Literal["persistent", "covering"]:
    if _is_cooperative(kernel) or kernel.walk(tw.NextTile):
        return "persistent"
    persistent = kernel.options.persistent
    if persistent is None:
        # Blocks that set up roles or tensor memory stay, to spread that cost and to keep their pipelines full.
        persistent = bool(kernel.roles or kernel.walk(tw.NewRegion))
    # The host can give each tile a block only if it can count the tiles.
    return "persistent" if persistent or work is None else "covering"


def _most_columns(kernel: Kernel) -> int:
    held = most = 0
    for op in kernel.walk((tw.RegionAlloc, tw.RegionFree)):
        held += op.region.owner.columns * (1 if isinstance(op, tw.RegionAlloc) else -1)
        most = max(most, held)
    return most


def _work(kernel: Kernel) -> HostExpression | None:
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
        return constant_of(value)
    operands = [_on_host(kernel, operand, depth + 1) for operand in op.operands]
    if name == "extsi":
        return operands[0]
    divides_safely = "div" not in name or (constant_of(op.operands[-1]) or 0) > 0
    return (_OPERATORS[name], *operands) if name in _OPERATORS and None not in operands and divides_safely else None
