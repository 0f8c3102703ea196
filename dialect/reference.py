"""Writes the dialect's reference page from the declarations of its types and ops."""

import dataclasses
import inspect
import itertools
import re
import sys
from collections.abc import Iterable, Sequence

from tilewright.core.schedule import Options
from tilewright.core.targets import TARGETS
from tilewright.dialect import layout, shared_layout, tmem_layout
from tilewright.dialect.declare import MOST_MIXED, OPS, Attribute, Count, Field, Op, Operand, Result, Stage
from tilewright.dialect.module import FORMAT_VERSION
from tilewright.dialect.types import TYPES


def _listed(names: Iterable[object]) -> str:
    return ", ".join(f"`{name}`" for name in names)


_INTRODUCTION = f"""\
# The `tw` dialect

This is format version {FORMAT_VERSION}. Ops are written in MLIR's generic form, beside upstream `arith`, `math` and
`scf`. [tilewright-opt](tilewright-opt.md) reads and checks such text, and [the passes](passes.md) lower it.

```mlir
func.func @double(%x: !tw.global<tensor<?xf32>>, %at: i32) {{
  %tile = "tw.load"(%x, %at) : (!tw.global<tensor<?xf32>>, i32) -> tensor<256xf32>
  %twice = arith.addf %tile, %tile : tensor<256xf32>
  "tw.store"(%x, %twice, %at) : (!tw.global<tensor<?xf32>>, tensor<256xf32>, i32) -> ()
  return
}}
```

Operands and results come in the order listed. A *pure* op may be merged with its like, and dropped when unused. An op
with *mixed* operands or results also carries `operandSegmentSizes` or `resultSegmentSizes`: an `array<i32>` of
{MOST_MIXED} entries, a 1 for each value present and then zeros."""

_STRUCTURE = """\
## Modules, kernels and roles

Every public `func.func` is a kernel, and returns nothing. A private one is a combining function. A warp role is an
`scf.execute_region no_inline` at a kernel's top level. Roles run at once; what stands outside them runs on all warps.
These attributes are optional, except a role's name and warps, and `tw.launch`."""
_ATTRIBUTES = [
    ("module", "tw.version", "the format version"),
    ("module", "tw.stage", f"one of {_listed(Stage)}"),
    ("module", "tw.target", f"one of {_listed(TARGETS)}"),
    ("kernel", "tw.options", f"a dictionary that fixes any of {_listed(dataclasses.asdict(Options()))}"),
    ("kernel", "tw.warps", "the number of compute warps"),
    ("kernel", "tw.block_warps", "the number of warps in a block, if that is more than its roles need"),
    ("kernel", "tw.cluster", "the number of blocks in a cluster"),
    ("kernel", "tw.frugality", "how far the schedule has stepped down to fit in on-chip memory"),
    ("kernel", "tw.remarks", "what the passes decided, as pairs of a text and a location"),
    ("argument", "tw.name", "the name that messages use"),
    ("argument", "tw.dtype", "the dtype's name, if it is unsigned or `bool`"),
    ("argument", "tw.dense", "the axis whose stride is one element"),
    ("argument", "tw.aligned", "a flag: the address and the other strides are multiples of 16 bytes, as TMA needs"),
    ("argument", "tw.wide", "a flag: sizes, strides and offsets are 64-bit"),
    ("argument", "tw.same_as", "the position of an earlier argument that is exactly the same view"),
    ("role", "tw.role", "its name"),
    ("role", "tw.warps", "`array<i64: first, count>`"),
    ("role", "tw.leader", "a flag: it runs only in the first block of a cluster"),
    ("`gpu.module`", "tw.launch", "at the `nvvm` stage, the launch description as JSON"),
]
_TILES = "A tile is a builtin tensor with a static shape. From the `async` stage on, its encoding is its layout."
_COUNTS = {Count.ONE: "", Count.OPTIONAL: ", optional", Count.MANY: ", any number", Count.MIXED: ", mixed"}


def dialect_page() -> str:
    """The page, as Markdown."""
    attributes = table(["On", "Attribute", "Holds"], ([on, f"`{name}`", text] for on, name, text in _ATTRIBUTES))
    parts = [_INTRODUCTION, _STRUCTURE, attributes, "## Types", _TILES]
    parts.append(table(["Type", "Meaning"], ([f"`!tw.{name}`", text] for name, (_, text) in TYPES.items())))
    parts += ["## Register layouts", prose(layout), "## Shared-memory layouts", prose(shared_layout)]
    parts += ["## Tensor-memory layouts", prose(tmem_layout)]
    ops = sorted(OPS.values(), key=_section_order)
    for module, members in itertools.groupby(ops, key=lambda op: op.__module__):
        group = list(members)
        title = module.rpartition(".")[2].replace("_", " ").capitalize().replace("Tmem", "TMem")
        links = ", ".join(f"[`{op.OPERATION_NAME}`](#{op.OPERATION_NAME.replace('.', '')})" for op in group)
        parts += [f"## {title}", prose(sys.modules[module]), links, *map(_op_entry, group)]
    return "\n\n".join(parts) + "\n"


def prose(documented: object) -> str:
    """An object's own docstring as Markdown, in which an indented paragraph is a diagram."""
    paragraphs = inspect.cleandoc(documented.__doc__ or "").split("\n\n")
    return "\n\n".join(f"```text\n{text}\n```" if text.startswith(" ") else _escaped(text) for text in paragraphs)


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(_escaped(cell).replace("|", "\\|") for cell in line) + " |" for line in lines)


def _escaped(text: str) -> str:
    """Keeps what lies outside backticks from reading as HTML or emphasis."""
    return re.sub(r"(`[^`]*`)|[<*]", lambda match: match[1] or "\\" + match[0], text)


def _section_order(op: type[Op]) -> tuple[float, str]:
    """Files of earlier stages come first, whatever order they were imported in."""
    stages = [other.stage for other in OPS.values() if other.__module__ == op.__module__]
    return sum(stages) / len(stages), op.__module__


def _op_entry(op: type[Op]) -> str:
    families = [base for base in op.__mro__[1:] if issubclass(base, Op) and base is not Op and base.__doc__]
    parts = [f"### `{op.OPERATION_NAME}`", prose(op), *map(prose, families)]
    parts.append(f"From the `{op.stage}` stage on.{' Pure.' if op.pure else ''}")
    fields: list[Field] = [*op.operand_fields, *op.attribute_fields, *op.result_fields]
    if fields:
        parts.append(table(["Field", "Kind", "Holds"], map(_field_row, fields)))
    if op.rules:
        parts += ["Rules:", "\n".join(f"- {prose(rule)}" for rule in op.rules)]
    return "\n\n".join(parts)


def _field_row(field: Field) -> list[str]:
    if isinstance(field, Attribute):
        absent = field.default is None or field.default is False or field.default == ()
        default = "" if field.required else ", optional" if absent else f", {field.default} by default"
        return [f"`{field.name}`", f"attribute{default}", field.kind.description]
    assert isinstance(field, Operand | Result)
    kind = "operand" if isinstance(field, Operand) else "result"
    effect = f"; {'written' if field.effect.writes else 'read'} by {field.effect.agent.value}" if field.effect else ""
    return [f"`{field.name}`", kind + _COUNTS[field.count], f"{field.constraint}{effect}"]
