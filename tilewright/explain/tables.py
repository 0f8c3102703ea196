"""What the compiler decided, as tables and as plain text. The HTML page shows the same tables."""

import itertools
import os
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tilewright.core.binary import Binary, RingUse, UnitUse, WarpRole
from tilewright.core.errors import SourceSpan
from tilewright.core.launch import Argument
from tilewright.core.targets import TARGETS, WARP_SIZE, WARPGROUP_WARPS
from tilewright.explain.memory import Footprint, additions, footprints_of, total_of
from tilewright.explain.terms import terms_in

_TIMELINE_WIDTH, _LOOP_WIDTH = 20, 60


@dataclass(frozen=True)
class Table:
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]


def size_text(count: int) -> str:
    return f"{count} B" if count < 1024 else f"{count / 1024:.4g} KiB"


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def place_text(span: SourceSpan | None) -> str:
    return f"{os.path.basename(span.file)}:{span.line}" if span else ""


def summary(binary: Binary) -> list[tuple[str, str]]:
    launch, report = binary.launch, binary.report
    target = TARGETS[launch.target]
    grids = {"manual": "given by the caller", "persistent": "persistent", "covering": "one program for each tile"}
    grid = grids[launch.grid] + (f", in clusters of {launch.cluster} blocks" if launch.cluster > 1 else "")
    spills = f"{report.spill_bytes} bytes spilled" if report.spill_bytes else "no spills"
    roles = all_roles(binary)
    warps = f"{launch.threads // WARP_SIZE} warps"
    if len(roles) > 1:
        warps += f" ({', '.join(f'{role.warps} {role.name}' for role in roles)})"
    registers = f"{report.registers} a thread"
    if shares := [f"{role.registers} for {role.name}" for role in report.roles if role.registers]:
        registers += f" at launch, then {', '.join(shares)}"
    facts = [
        ("grid", grid + ("; may overlap the previous kernel's end" if launch.dependent else "")),
        ("block", f"{warps}, with {counted(report.barriers, 'barrier')} in its code"),
        ("registers", f"{registers}; {spills}"),
        ("shared memory", f"{size_text(launch.shared_bytes)} of {size_text(target.shared_bytes)}"),
    ]
    if target.has_tmem:
        regions = f", in regions of {', '.join(map(str, report.tmem_regions))}" if report.tmem_regions else ""
        at_once = " at once" * (launch.tmem_columns < sum(report.tmem_regions))
        facts.append(("tensor memory", f"{launch.tmem_columns} of {target.tmem_columns} columns{at_once}{regions}"))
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
        no_maps = "none" if argument.same_as is None else f"see {launch.arguments[argument.same_as].name}"
        return [argument.name, kind, ", ".join(assumed), use, ", ".join(maps) or no_maps]

    rows = [row(position, argument) for position, argument in enumerate(launch.arguments)]
    return Table("Arguments", ("name", "type", "assumed", "use", "TMA boxes"), rows)


def all_roles(binary: Binary) -> list[WarpRole]:
    """The roles in order of their warps, with an idle one for each run of warps that has none."""
    roles = list(binary.report.roles)
    busy = {warp for role in roles for warp in range(role.first_warp, role.first_warp + role.warps)}
    # A warpgroup changes its registers as one, so an idle warp has its neighbours' share.
    shares = {role.first_warp // WARPGROUP_WARPS: role.registers for role in roles}
    for is_busy, run in itertools.groupby(range(binary.launch.threads // WARP_SIZE), busy.__contains__):
        if not is_busy:
            warps = list(run)
            roles.append(WarpRole("idle", warps[0], len(warps), shares.get(warps[0] // WARPGROUP_WARPS)))
    return sorted(roles, key=lambda role: role.first_warp)


def role_table(binary: Binary) -> Table:
    rows, claimed = [], 0
    for role in all_roles(binary):
        threads, each = role.warps * WARP_SIZE, role.registers or binary.report.registers
        rows.append([role.name, warps_text(role.first_warp, role.warps), str(threads), str(each), str(threads * each)])
        claimed += threads * each
    threads = binary.launch.threads
    total = max(claimed, threads * binary.report.registers)
    if claimed < total:
        rows.append(["left over", "", "", "", str(total - claimed)])
    if len(rows) > 1:
        rows.append(["total", warps_text(0, threads // WARP_SIZE), str(threads), "", str(total)])
    return Table("Warp roles", ("role", "warps", "threads", "registers a thread", "registers in all"), rows)


def warps_text(first: int, count: int) -> str:
    return str(first) if count == 1 else f"{first}-{first + count - 1}"


def buffers_text(ring: RingUse) -> str:
    return ", ".join(dict.fromkeys(ring.buffers))


def ring_table(binary: Binary) -> Table:
    def size(ring: RingUse, stages: int) -> str:
        in_shared = [size_text(stages * ring.stage_bytes)] * bool(ring.stage_bytes)
        in_tmem = [f"{stages * ring.stage_columns - (stages - 1) * ring.overlap} columns"] * bool(ring.stage_columns)
        return " and ".join(in_shared + in_tmem) or "not recorded"

    rows = [
        [ring.producer, ring.consumer, str(ring.stages), size(ring, 1), size(ring, ring.stages), buffers_text(ring)]
        for ring in binary.report.rings
    ]
    return Table("Rings", ("from", "to", "stages", "each stage", "in all", "buffers"), rows)


def loop_tables(binary: Binary) -> list[Table]:
    """A bar for each unit, with a mark wherever it is busy for most of the time."""

    def bar(unit: UnitUse, cycles: int) -> str:
        edges = itertools.pairwise(cycles * at / _LOOP_WIDTH for at in range(_LOOP_WIDTH + 1))
        busy = (sum(max(min(stop, b) - max(start, a), 0) for start, stop in unit.spans) / (b - a) for a, b in edges)
        return "".join("#" if share >= 0.5 else "." for share in busy)

    return [
        Table(
            f"The loop at {place_text(loop.span) or 'an unknown line'}: about {loop.cycles} cycles an iteration, "
            f"bound by {loop.bound}",
            ("unit", "cycles", "busy"),
            [[unit.name, str(unit.cycles), bar(unit, loop.cycles)] for unit in loop.units],
        )
        for loop in binary.report.loops
    ]


def steps_of(binary: Binary) -> tuple[int, int]:
    """The first step at which anything is live, and the number of steps from there to the last."""
    first = min((buffer.first for buffer in binary.report.buffers), default=0)
    return first, max((buffer.last for buffer in binary.report.buffers), default=0) + 1 - first


def buffer_table(binary: Binary, memory: str, timeline: bool = False) -> Table:
    if memory == "shared":
        title, where = "Shared memory", ("offsets", "size", "adds (bytes)")
    else:
        title, where = "Tensor memory", ("region", "columns", "adds (columns)")
    header = ("name", *where, "live", "holds", "source", "shares with")
    footprints, rows = footprints_of(binary, memory), []
    added = additions(footprints)
    for footprint, adds in zip(footprints, added, strict=True):
        buffer = footprint.buffer
        sharing = (
            other.buffer.name for other in footprints if other is not footprint and other.shares_addresses(footprint)
        )
        live = _timeline(binary, footprint) if timeline else f"steps {buffer.first}-{buffer.last}"
        about = buffer.description, place_text(buffer.span), ", ".join(dict.fromkeys(sharing))
        rows.append([buffer.name, *_where(footprint), str(adds), live, *about])
    total = total_of(binary, memory)
    for name, amount in (("padding", total - sum(added)), ("total", total)):
        if amount:
            rows.append([name, "", "", str(amount), "", "", "", ""])
    return Table(title, header, rows)


def _where(footprint: Footprint) -> tuple[str, str]:
    buffer, offsets = footprint.buffer, footprint.offsets
    if buffer.memory == "tmem":
        columns = ", ".join(f"{offset}-{offset + buffer.size - 1}" for offset in offsets)
        return str(buffer.region), columns + ("" if buffer.lanes == "all" else f" ({buffer.lanes} lanes)")
    is_regular = len({b - a for a, b in itertools.pairwise(offsets)}) == 1
    shown = [*offsets[:2], "...", offsets[-1]] if is_regular and len(offsets) > 3 else offsets
    return ", ".join(map(str, shown)), f"{len(offsets)} x " * (len(offsets) > 1) + size_text(buffer.size)


def _timeline(binary: Binary, footprint: Footprint) -> str:
    origin, steps = steps_of(binary)
    start = (footprint.buffer.first - origin) * _TIMELINE_WIDTH // steps
    end = -(-(footprint.buffer.last + 1 - origin) * _TIMELINE_WIDTH // steps)
    return ("." * start + "#" * (end - start)).ljust(_TIMELINE_WIDTH, ".")


def term_table(binary: Binary) -> Table:
    used = terms_in("\n".join(_findings(binary)))
    return Table("Terms", ("term", "meaning"), [(term.name, term.meaning) for term in used])


def plain_text(binary: Binary) -> str:
    terms = term_table(binary)
    return "\n".join([*_findings(binary), "", terms.title, *_aligned(terms.rows)])


def _findings(binary: Binary) -> Iterator[str]:
    yield f"{binary.launch.name}, compiled for {binary.launch.target}"
    yield from _aligned(summary(binary))
    buffers = [buffer_table(binary, memory, timeline=True) for memory in ("shared", "tmem")]
    for table in (argument_table(binary), role_table(binary), ring_table(binary), *loop_tables(binary), *buffers):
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
