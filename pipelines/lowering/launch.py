"""Derives a kernel's launch description."""

import dataclasses
from typing import Literal

from tilewright.core.launch import HostExpression, Launch
from tilewright.core.targets import WARP_SIZE
from tilewright.dialect import ops as tw
from tilewright.dialect.locations import error_at
from tilewright.pipelines.analysis.footprint import cancellations, scratch_bytes, shared_bytes
from tilewright.pipelines.analysis.host_work import work_of
from tilewright.pipelines.analysis.phases import is_cooperative, is_dependent
from tilewright.pipelines.analysis.views import GlobalAccesses
from tilewright.pipelines.ir.kernel import Kernel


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
    work = None if kernel.walk(tw.JoinParts) else work_of(kernel)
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
        cooperative=is_cooperative(kernel),
        scratch_bytes=scratch_bytes(kernel),
    )


def _grid(kernel: Kernel, work: HostExpression | None) -> Literal["persistent", "covering"]:
    if cancellations(kernel) and work is not None and not is_cooperative(kernel):
        return "covering"
    if is_cooperative(kernel) or kernel.walk(tw.NextTile):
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
