"""`explain()`: what the compiler decided, as tables that the terminal and the HTML page share."""

import os
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from tilewright.core.binary import Binary, PlacedBuffer
from tilewright.core.errors import SourceSpan
from tilewright.core.launch import Argument
from tilewright.core.targets import TARGETS, WARP_SIZE

if TYPE_CHECKING:
    from tilewright.compiled import Compiled

_TIMELINE_WIDTH = 20


class Explanation(str):
    """The plain text of an explanation. A notebook shows its HTML form instead."""

    _compiled: "Compiled"

    @classmethod
    def of(cls, compiled: "Compiled") -> "Explanation":
        explanation = cls("\n".join(_lines(compiled._binary)))
        explanation._compiled = compiled
        return explanation

    def __repr__(self) -> str:
        return str(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return str, (str(self),)

    def html(self) -> str:
        """One self-contained page: memory maps, warp roles, decisions, and the source beside each stage's IR."""
        from tilewright.explanation_page import page

        return page(self._compiled)

    def _repr_html_(self) -> str:
        from tilewright.explanation_page import framed

        return framed(self.html())


@dataclass(frozen=True)
class Table:
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]


def size_text(count: int) -> str:
    return f"{count} B" if count < 1024 else f"{count / 1024:.4g} KiB"


def place_text(span: SourceSpan | None) -> str:
    return f"{os.path.basename(span.file)}:{span.line}" if span else ""


def summary(binary: Binary) -> list[tuple[str, str]]:
    launch, report = binary.launch, binary.report
    target = TARGETS[launch.target]
    grids = {"manual": "given by the caller", "persistent": "persistent", "covering": "one program for each tile"}
    grid = grids[launch.grid] + (f", in clusters of {launch.cluster} blocks" if launch.cluster > 1 else "")
    spills = f"{report.spill_bytes} bytes spilled" if report.spill_bytes else "no spills"
    facts = [
        ("grid", grid + ("; may overlap the previous kernel's end" if launch.dependent else "")),
        ("block", f"{launch.threads // WARP_SIZE} warps, {report.barriers} barriers"),
        ("registers", f"{report.registers} a thread, {spills}"),
        ("shared memory", f"{size_text(launch.shared_bytes)} of {size_text(target.shared_bytes)}"),
    ]
    if target.has_tmem:
        regions = f", in regions of {', '.join(map(str, report.tmem_regions))}" if report.tmem_regions else ""
        facts.append(("tensor memory", f"{launch.tmem_columns} of {target.tmem_columns} columns{regions}"))
    return facts


def argument_table(binary: Binary) -> Table:
    launch = binary.launch

    def row(position: int, argument: Argument) -> list[str]:
        if argument.kind == "scalar":
            return [argument.name, f"{argument.dtype} scalar", "", "", ""]
        assumed = [
            "strided" if argument.dense_axis is None else f"axis {argument.dense_axis} dense",
            "aligned" if argument.aligned else "unaligned",
            *["64-bit offsets"] * argument.wide,
            *([] if argument.same_as is None else [f"same as {launch.arguments[argument.same_as].name}"]),
        ]
        maps = [
            f"{'store' if recipe.stores else 'load'} {'x'.join(map(str, recipe.box))}"
            + (f" (swizzle {recipe.swizzle})" if recipe.swizzle else "")
            for parameter in launch.parameters
            if parameter.argument == position and (recipe := parameter.recipe)
        ]
        kind = f"{'list of ' if argument.kind == 'list' else ''}{argument.rank}-D {argument.dtype}"
        use = ", ".join(["read"] * argument.read + ["written"] * argument.written) or "not accessed"
        return [argument.name, kind, ", ".join(assumed), use, ", ".join(maps) or "none"]

    rows = [row(position, argument) for position, argument in enumerate(launch.arguments)]
    return Table("Arguments", ("name", "type", "assumed", "use", "TMA"), rows)


def role_table(binary: Binary) -> Table:
    rows = [
        [role.name, warps_text(role.first_warp, role.warps), str(role.registers or binary.report.registers)]
        for role in binary.report.roles
    ]
    return Table("Warp roles", ("role", "warps", "registers"), rows)


def warps_text(first: int, count: int) -> str:
    return str(first) if count == 1 else f"{first}-{first + count - 1}"


def ring_table(binary: Binary) -> Table:
    rows = [[r.producer, r.consumer, str(r.stages), ", ".join(r.buffers)] for r in binary.report.rings]
    return Table("Rings, with a full and an empty barrier for each stage", ("from", "to", "stages", "buffers"), rows)


def buffer_groups(binary: Binary, memory: str) -> list[list[PlacedBuffer]]:
    """The buffers of one memory in order of address, with copies of one, such as a ring's stages, put together."""
    groups: dict[object, list[PlacedBuffer]] = {}
    for buffer in sorted(binary.report.buffers, key=lambda buffer: (buffer.region, buffer.offset, buffer.first)):
        if buffer.memory == memory:
            groups.setdefault(replace(buffer, offset=0, description=_contents(buffer)), []).append(buffer)
    return list(groups.values())


def _contents(buffer: PlacedBuffer) -> str:
    return buffer.description.partition(", stage ")[0]


def steps_of(binary: Binary) -> tuple[int, int]:
    """The first step at which anything is live, and the number of steps from there to the last."""
    first = min((buffer.first for buffer in binary.report.buffers), default=0)
    return first, max((buffer.last for buffer in binary.report.buffers), default=0) + 1 - first


def buffer_table(binary: Binary, memory: str, timeline: bool = False) -> Table:
    origin, steps = steps_of(binary)

    def row(group: list[PlacedBuffer]) -> list[str]:
        buffer = group[0]
        start = (buffer.first - origin) * _TIMELINE_WIDTH // steps
        end = -(-(buffer.last + 1 - origin) * _TIMELINE_WIDTH // steps)
        bar = ("." * start + "#" * (end - start)).ljust(_TIMELINE_WIDTH, ".")
        live = bar if timeline else f"steps {buffer.first}-{buffer.last}"
        if memory == "shared":
            offsets = ", ".join(str(each.offset) for each in group[:2]) + ", ..." * (len(group) > 2)
            where = [offsets, f"{len(group)} x " * (len(group) > 1) + size_text(buffer.size)]
        else:
            columns = ", ".join(f"{each.offset}-{each.offset + each.size - 1}" for each in group)
            where = [str(buffer.region), columns + ("" if buffer.lanes == "all" else f" ({buffer.lanes} lanes)")]
        return [buffer.name, *where, live, _contents(buffer), place_text(buffer.span)]

    rows = [row(group) for group in buffer_groups(binary, memory)]
    if memory == "shared":
        return Table("Shared memory", ("name", "offset", "size", "live", "holds", "source"), rows)
    return Table("Tensor memory", ("name", "region", "columns", "live", "holds", "source"), rows)


def _lines(binary: Binary) -> Iterator[str]:
    yield f"{binary.launch.name}, compiled for {binary.launch.target}"
    yield from _aligned(summary(binary))
    buffers = [buffer_table(binary, memory, timeline=True) for memory in ("shared", "tmem")]
    for table in (argument_table(binary), role_table(binary), ring_table(binary), *buffers):
        if table.rows:
            yield from ("", table.title, *_aligned([table.header, *table.rows]))
    if binary.report.remarks:
        yield from ("", "Decisions")
    for note in binary.report.remarks:
        text = f"{place_text(note.span)}: {note.text}" if note.span else note.text
        yield textwrap.fill(text, 120, initial_indent="  ", subsequent_indent="      ", break_on_hyphens=False)


def _aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
