"""`explain()` as one HTML page that needs nothing else. All text reaches it through `_tag`, which escapes it."""

import html
import itertools
import linecache
import os
import re
from collections.abc import Callable, Iterator, Sequence

from tilewright.core.binary import STAGES, Binary
from tilewright.core.errors import CompileError
from tilewright.core.targets import TARGETS
from tilewright.explain.memory import Footprint, footprints_of, side_by_side, total_of
from tilewright.explain.tables import (
    Table,
    all_roles,
    argument_table,
    buffer_table,
    buffers_text,
    counted,
    loop_tables,
    place_text,
    ring_table,
    role_table,
    size_text,
    steps_of,
    summary,
    term_table,
    warps_text,
)

Place = tuple[str, int]
# Gives a kernel's IR at a stage. That takes the compiler, which this package does not import.
IrAtStage = Callable[[str], str]

_STYLE = """
body { font: 14px/1.45 system-ui, sans-serif; color: #1c2430; background: #fff }
body { max-width: 1180px; margin: 0 auto; padding: 8px 24px 32px }
h1 { font-size: 22px; margin: 16px 0 12px }
h2 { font-size: 15px; margin: 26px 0 8px }
small, th { color: #5b6675; font-weight: 400 }
.facts { display: flex; flex-wrap: wrap; gap: 8px }
.facts div { background: #f1f4f8; border-radius: 6px; padding: 6px 12px }
.facts small { display: block }
.scroll { overflow-x: auto }
table { border-collapse: collapse }
td, th { text-align: left; padding: 3px 18px 3px 0; border-bottom: 1px solid #e3e8ee; vertical-align: top }
svg { width: 100%; display: block; margin-bottom: 6px }
text { font: 12px system-ui, sans-serif; fill: #1c2430 }
.dim { fill: #5b6675 }
.panes { display: grid; grid-template-columns: 1fr 1fr; gap: 10px; margin-top: 8px }
pre { font: 12px/1.5 ui-monospace, monospace; background: #f7f9fb; margin: 0; padding: 8px 0 }
pre { height: 480px; overflow: auto; position: relative }
pre div { padding: 0 8px; min-width: max-content }
[data-at], button { cursor: pointer }
.on { background: #ffe9a8 }
button { font: inherit; border: 1px solid #c9d2dc; border-radius: 5px; background: #fff; padding: 3px 12px }
button + button { margin-left: 4px }
button[aria-pressed=true] { background: #1c2430; color: #fff }
"""
_SCRIPT = """
const all = selector => [...document.querySelectorAll(selector)];
const reveal = skip => all('pre').filter(pane => pane !== skip).forEach(pane => {
  const line = pane.querySelector('.on');
  if (line) pane.scrollTop = line.offsetTop - 60;
});
document.addEventListener('click', event => {
  const {stage, at} = event.target.dataset;
  if (stage) {
    all('button').forEach(button => button.setAttribute('aria-pressed', button.dataset.stage === stage));
    all('[data-pane]').forEach(pane => pane.hidden = pane.dataset.pane !== stage);
  }
  if (at) all('[data-at]').forEach(line => line.classList.toggle('on', line.dataset.at === at));
  if (stage || at) reveal(event.target.closest('pre'));
});
"""
_COLOURS = ("#a9cdf0", "#f6c896", "#b4deb0", "#f0b4bc", "#cdbdf0", "#9fdcd8", "#e9e09a", "#d5c0ae")
_WIDTH, _LEFT, _MAP_HEIGHT, _ROLE_HEIGHT = 1100, 90, 260, 44
_LEAST_HEIGHT = 4.0


class _Markup(str):
    """Text that is already HTML."""


def _tag(name: str, /, *children: str, **attributes: object) -> _Markup:
    def text(value: object) -> str:
        return html.escape(f"{value:.1f}" if isinstance(value, float) else str(value))

    listed = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{text(value)}"'
        for key, value in attributes.items()
        if value is not None
    )
    inner = "".join(child if isinstance(child, _Markup) else html.escape(child) for child in children)
    return _Markup(f"<{name}{listed}>{inner}</{name}>")


def page(binary: Binary, ir_at: IrAtStage) -> str:
    body = [
        _tag("h1", binary.launch.name, _tag("small", f" compiled for {binary.launch.target}")),
        _tag("div", *(_tag("div", _tag("small", name), value) for name, value in summary(binary)), class_="facts"),
    ]
    for memory in ("tmem", "shared"):
        if (table := buffer_table(binary, memory)).rows:
            body += [_tag("h2", table.title), *_memory_maps(binary, memory), _table(table)]
    if binary.report.roles:
        body += [_tag("h2", "Warp roles, and the rings between them"), _roles(binary), _table(role_table(binary))]
    remarks = Table("Decisions", ("source", "decision"), [(place_text(n.span), n.text) for n in binary.report.remarks])
    for table in (ring_table(binary), *loop_tables(binary), argument_table(binary), remarks, term_table(binary)):
        if table.rows:
            body += [_tag("h2", table.title), _table(table)]
    body.append(_tag("h2", "Source and IR", _tag("small", " click a line to see what it became")))
    body += _listings(binary, ir_at)
    head = _tag(
        "head",
        _Markup('<meta charset="utf-8"><meta name="viewport" content="width=device-width">'),
        _tag("title", f"{binary.launch.name} on {binary.launch.target}"),
        _tag("style", _Markup(_STYLE)),
    )
    return "<!doctype html>" + _tag("html", head, _tag("body", *body, _tag("script", _Markup(_SCRIPT))), lang="en")


def framed(document: str) -> str:
    """The page in a frame, which keeps its styles and script apart from a notebook's."""
    return str(_tag("iframe", srcdoc=document, sandbox="allow-scripts", style="width:100%;height:900px;border:0"))


def _table(table: Table) -> _Markup:
    rows = [_tag("tr", *(_tag("td", cell) for cell in row)) for row in table.rows]
    return _tag("div", _tag("table", _tag("tr", *(_tag("th", cell) for cell in table.header)), *rows), class_="scroll")


def _memory_maps(binary: Binary, memory: str) -> list[_Markup]:
    """Where buffers take half of the lanes of TMem, each half has a map of its own."""
    footprints = footprints_of(binary, memory)
    halves = ("lower", "upper") if any(footprint.buffer.lanes != "all" for footprint in footprints) else ("all",)
    return [_memory_map(binary, memory, footprints, lanes) for lanes in halves]


def _memory_map(binary: Binary, memory: str, footprints: Sequence[Footprint], lanes: str) -> _Markup:
    """Time runs to the right and addresses run down. TMem regions are stacked, since each has a base of its own."""
    target, (origin, steps) = TARGETS[binary.launch.target], steps_of(binary)
    extent = total_of(binary, memory)
    tops, per_step = _tops(footprints, extent), (_WIDTH - _LEFT) / steps
    bottom = max(tops.values())
    shapes = [_tag("rect", x=_LEFT, y=tops[0], width=_WIDTH - _LEFT, height=bottom - tops[0], fill="#f1f4f8")]
    for index, (footprint, (strip, strips)) in enumerate(zip(footprints, side_by_side(footprints), strict=True)):
        buffer = footprint.buffer
        width = (buffer.last + 1 - buffer.first) * per_step / strips
        x = _LEFT + (buffer.first - origin) * per_step + strip * width
        size = size_text(buffer.size) if memory == "shared" else f"{buffer.size} columns"
        label = " · ".join(filter(None, (buffer.name, size, buffer.description, place_text(buffer.span))))
        for span in footprint.spans if buffer.lanes in ("all", lanes) else ():
            top = tops[span.start]
            shapes += _box(label, _COLOURS[index % len(_COLOURS)], x, top, width, tops[span.stop] - top)
    marked = -20.0
    for edge in sorted({0, extent, *(span.start for footprint in footprints for span in footprint.spans)}):
        if (y := tops[edge]) - marked >= 13 and (edge == extent or bottom - y >= 13):
            text = size_text(edge) if memory == "shared" else f"column {edge}"
            shapes.append(_tag("text", text, x=_LEFT - 8, y=y + 4, text_anchor="end", class_="dim"))
            marked = y
    limit = size_text(target.shared_bytes) if memory == "shared" else f"{target.tmem_columns} columns"
    caption = (
        f"{f'{lanes} lanes, ' * (lanes != 'all')}steps {origin} to {origin + steps - 1} of the kernel →  "
        f"{target} has {limit}. Buffers that take turns in a ring stand side by side, and small ones are enlarged."
    )
    shapes.append(_tag("text", caption, x=_LEFT, y=bottom + 18, class_="dim"))
    return _tag("svg", *shapes, viewBox=f"0 0 {_WIDTH} {bottom + 24:.0f}", role="img")


def _tops(footprints: Sequence[Footprint], extent: int) -> dict[int, float]:
    """How far down each address that starts or ends a buffer is drawn. Every buffer gets some room of its own."""
    spans = [span for footprint in footprints for span in footprint.spans]
    edges = sorted({0, extent, *(edge for span in spans for edge in (span.start, span.stop))})
    heights = (max(_LEAST_HEIGHT, (b - a) * _MAP_HEIGHT / extent) for a, b in itertools.pairwise(edges))
    return dict(zip(edges, itertools.accumulate(heights, initial=8.0), strict=True))


def _box(label: str, colour: str, x: float, y: float, width: float, height: float) -> list[_Markup]:
    shapes = [_tag("rect", _tag("title", label), x=x, y=y, width=width, height=height, fill=colour, stroke="#fff")]
    if height >= 13 and (room := int(width / 6.6) - 1) > 2:
        text = label[: room - 1] + "…" if len(label) > room else label
        shapes.append(_tag("text", text, x=x + 6, y=y + height / 2 + 4))
    return shapes


def _roles(binary: Binary) -> _Markup:
    """A lane for each role. Each ring is a pair of arrows: filled buffers go one way, and emptied ones come back."""
    report, roles, pitch = binary.report, all_roles(binary), _ROLE_HEIGHT + 46
    head = _tag("path", d="M0 0L8 4L0 8z", fill="#1c2430")
    shapes = [
        _tag("marker", head, id="head", viewBox="0 0 8 8", refX=8, refY=4, markerWidth=7, markerHeight=7, orient="auto")
    ]
    tops = {role.name: index * pitch for index, role in enumerate(roles)}
    for index, role in enumerate(roles):
        colour, top = _COLOURS[index % len(_COLOURS)], index * pitch
        warps = f"warp{'s' * (role.warps > 1)} {warps_text(role.first_warp, role.warps)}"
        shapes += [
            _tag("rect", x=0, y=top, width=_WIDTH, height=_ROLE_HEIGHT, rx=6, fill=colour, fill_opacity=0.6),
            _tag("text", role.name, x=12, y=top + 18, style="font-weight:700"),
            _tag("text", f"{warps}, {role.registers or report.registers} registers a thread", x=12, y=top + 35),
        ]
    rings = [ring for ring in report.rings if ring.producer in tops and ring.consumer in tops]
    for index, ring in enumerate(rings):
        x, start, end = 240 + index * min(300, (_WIDTH - 260) // len(rings)), tops[ring.producer], tops[ring.consumer]
        label = f"{buffers_text(ring)}: {counted(ring.stages, 'stage')}"
        if start == end:
            shapes.append(_tag("text", f"↻ {label}", x=x, y=start + 27))
            continue
        start, end = (start + _ROLE_HEIGHT, end) if start < end else (start, end + _ROLE_HEIGHT)
        arrow, middle = {"stroke": "#1c2430", "marker_end": "url(#head)"}, min(start, end) + 20
        shapes += [
            _tag("line", x1=x, x2=x, y1=start, y2=end, **arrow),
            _tag("line", x1=x + 14, x2=x + 14, y1=end, y2=start, stroke_dasharray="3 3", **arrow),
            _tag("text", label, x=x + 26, y=middle),
            _tag("text", "solid: full stages · dashed: emptied ones", x=x + 26, y=middle + 15, class_="dim"),
        ]
    return _tag("svg", *shapes, viewBox=f"0 0 {_WIDTH} {(len(roles) - 1) * pitch + _ROLE_HEIGHT}", role="img")


def _listings(binary: Binary, ir_at: IrAtStage) -> list[_Markup]:
    stages: dict[str, list[tuple[str, Place | None]]] = {}
    for stage in STAGES:
        try:
            stages[stage] = list(_ir_lines(ir_at(stage)))
        except (CompileError, ImportError):  # the kernel began at a later stage, or was loaded where there is no MLIR
            continue
    stages["ptx"] = list(_ptx_lines(binary.ptx))
    places = list(dict.fromkeys(place for lines in stages.values() for _, place in lines if place))
    numbers = {place: number for number, place in enumerate(places)}

    def pane(lines: Sequence[tuple[str, Place | None]], **attributes: object) -> _Markup:
        rows = (_tag("div", text or " ", data_at=numbers.get(place) if place else None) for text, place in lines)
        return _tag("pre", *rows, **attributes)

    first = next(iter(stages))
    buttons = [_tag("button", name, data_stage=name, aria_pressed=str(name == first).lower()) for name in stages]
    panes = [pane(lines, data_pane=name, hidden=None if name == first else "") for name, lines in stages.items()]
    return [_tag("div", *buttons), _tag("div", pane(list(_source_lines(places))), *panes, class_="panes")]


def _source_lines(places: Sequence[Place]) -> Iterator[tuple[str, Place | None]]:
    for file in dict.fromkeys(file for file, _ in places):
        # A saved kernel can name any file, and only kernels' sources belong on a page that gets passed around.
        is_source = file.endswith((".py", ".mlir")) or file in linecache.cache
        lines = linecache.getlines(file) if is_source else []
        yield f"# {os.path.basename(file)}" + ("" if lines else " cannot be read"), None
        shown = sorted({n for name, line in places if name == file for n in range(line - 1, line + 2)})
        for number in shown:
            if 1 <= number <= len(lines):
                if number - 1 not in shown and number != shown[0]:
                    yield "   ⋮", None
                yield f"{number:4}  {lines[number - 1].rstrip()}", (file, number)
        yield "", None


def _ir_lines(text: str) -> Iterator[tuple[str, Place | None]]:
    """The IR without its locations, and with the innermost source line of each."""
    aliases = dict(re.findall(r"^(#loc\d*) = loc\((.*)\)$", text, re.MULTILINE))

    def place_in(location: str) -> Place | None:
        for alias, file, line in re.findall(r'(#loc\d*)|"([^"]*)":(\d+)', location):
            if place := (place_in(aliases.get(alias, "")) if alias else (_unescaped(file), int(line))):
                return place
        return None

    location = re.compile(r' loc\((#loc\d*|unknown|"[^"]*":\d+:\d+[^()]*)\)')
    for line in text.splitlines():
        if line and not line.startswith("#loc"):
            yield location.sub("", line), place_in("".join(location.findall(line)[-1:]))


def _unescaped(text: str) -> str:
    """MLIR prints a backslash doubled, and other special bytes as a backslash and two hexadecimal digits."""
    data = re.sub(rb"\\(\\|[0-9A-F]{2})", lambda m: b"\\" if m[1] == b"\\" else bytes([int(m[1], 16)]), text.encode())
    return os.fsdecode(data)


def _ptx_lines(ptx: str) -> Iterator[tuple[str, Place | None]]:
    files = dict(re.findall(r'^\s*\.file\s+(\d+)\s+"([^"]*)"', ptx, re.MULTILINE))
    place = None
    for line in ptx.splitlines():
        if found := re.match(r"\s*\.loc\s+(\d+)\s+(\d+)", line):
            place = (files[found[1]], int(found[2])) if found[1] in files and int(found[2]) else None
        elif line.strip():
            yield line.expandtabs(4), place
