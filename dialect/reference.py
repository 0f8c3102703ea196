"""Writes the dialect's reference page from the declarations of its types and ops."""

import enum
import functools
import inspect
import itertools
import re
import sys
import textwrap
from collections.abc import Iterable, Sequence
from pathlib import Path

from tilewright.dialect.declare import MOST_MIXED, OPS, Attribute, Count, Field, Op, Operand, Result, Trait
from tilewright.dialect.layouts import registers as layout
from tilewright.dialect.layouts import shared as shared_layout
from tilewright.dialect.layouts import tmem as tmem_layout
from tilewright.dialect.module import ATTRIBUTES, FORMAT_VERSION
from tilewright.dialect.types import TYPES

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
with *mixed* operands or results takes up to {MOST_MIXED} of them, of any types. Its printed form has
`operandSegmentSizes` or `resultSegmentSizes`, which stock MLIR tools need. Leave them out when you write IR:
reading adds them.

From version 2 on, printed IR calls each value what its author did, in Python or in the text that was read.
Layouts and memory types are written once, at the top, as aliases such as `#layout` and `!smem_128x64xf16`."""

_STRUCTURE = """\
## Modules, kernels and roles

Every public `func.func` is a kernel, and returns nothing. A private one is a combining function. A warp role is an
`scf.execute_region no_inline` at a kernel's top level. Roles run at once; what stands outside them runs on all warps.
These attributes are optional, except a role's name and warps, and `tw.launch`."""
_VERSIONS = """\
## Versions

A module without `tw.version` is read as version 1. Write `tw.version = 2` to have misspellings refused.

| | Version 1 | Version 2 |
|---|---|---|
| An unknown attribute on a `tw` op, or an unknown `tw.` attribute anywhere | a warning; it is ignored | an error |
| A two-block allocation with no cluster barrier before it | reading adds the barrier | `verify-async` refuses it |

An attribute with another dialect's prefix, such as `my.tag`, may stand on any op. Passes keep a module's version."""
_INTERFACES = """\
Passes ask for these, and not for ops by name. An op belongs to *families*, which promise fields, and carries *traits*.
A trait marked `?` in an op's entry depends on the op's fields, and may be absent. [Adding an op](adding-an-op.md) shows
how to declare them."""
_TILES = "A tile is a builtin tensor with a static shape. From the `async` stage on, its encoding is its layout."
_COUNTS = {Count.ONE: "", Count.OPTIONAL: ", optional", Count.MANY: ", any number", Count.MIXED: ", mixed"}


def dialect_page() -> str:
    """The page, as Markdown."""
    rows = ([on, f"`{name}`", text] for on, attributes in ATTRIBUTES.items() for name, text in attributes.items())
    parts = [_INTRODUCTION, _STRUCTURE, table(["On", "Attribute", "Holds"], rows), _VERSIONS, "## Types", _TILES]
    parts.append(table(["Type", "Meaning"], ([f"`!tw.{name}`", text] for name, (_, text) in TYPES.items())))
    parts += ["## Register layouts", prose(layout), "## Shared-memory layouts", prose(shared_layout)]
    parts += ["## Tensor-memory layouts", prose(tmem_layout), prose(tmem_layout.ScaleLayout)]
    ops = sorted(OPS.values(), key=_section_order)
    parts += ["## Interfaces", _INTERFACES, _interface_table(ops)]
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


def _families(op: type[Op]) -> list[type[Op]]:
    return [base for base in op.__mro__[1:] if issubclass(base, Op) and base is not Op and base.__doc__]


def _interface_table(ops: Sequence[type[Op]]) -> str:
    families = {family for op in ops for family in _families(op)}
    traits = {trait for op in ops for trait in op.traits}
    rows = [
        [f"`{interface.__name__}`", kind, " ".join((interface.__doc__ or "").split())]
        for kind, declared in (("family", families), ("trait", traits))
        for interface in sorted(declared, key=lambda interface: interface.__name__)
    ]
    return table(["Interface", "Kind", "Meaning"], rows)


def _trait_entry(op: type[Op], kind: type[Trait]) -> str:
    trait = getattr(op, op.traits[kind])
    if not isinstance(trait, Trait):
        return f"`{kind.__name__}`{'?' if trait.may_be_absent else ''}"
    values = [value.name.lower() if isinstance(value, enum.Enum) else str(value) for value in vars(trait).values()]
    return f"`{kind.__name__}({', '.join(values)})`" if values else f"`{kind.__name__}`"


def _op_entry(op: type[Op]) -> str:
    parts = [f"### `{op.OPERATION_NAME}`", prose(op)]
    parts.append(f"From the `{op.stage}` stage on.{' Pure.' if op.pure else ''}")
    declared = [f"`{family.__name__}`" for family in _families(op)] + [_trait_entry(op, kind) for kind in op.traits]
    if declared:
        parts.append(f"[Interfaces](#interfaces): {', '.join(declared)}.")
    fields: list[Field] = [*op.operand_fields, *op.attribute_fields, *op.result_fields]
    if fields:
        parts.append(table(["Field", "Kind", "Holds"], map(_field_row, fields)))
    if op.rules:
        parts += ["Rules:", "\n".join(f"- {prose(rule)}" for rule in op.rules)]
    if example := examples().get(op.OPERATION_NAME):
        parts.append(f"```mlir\n{example}\n```")
    return "\n\n".join(parts)


@functools.cache
def examples() -> dict[str, str]:
    """One use of each op, from a file that the verifier is tested on. Each stands in a function named after it."""
    text = Path(__file__).with_name("examples.mlir").read_text(encoding="utf-8")
    found = re.findall(r"^func\.func private @(\w+)\([^\n]*\) \{\n(.*?)\n  return", text, re.MULTILINE | re.DOTALL)
    return {f"tw.{name}": textwrap.dedent(body) for name, body in found}


def _field_row(field: Field) -> list[str]:
    if isinstance(field, Attribute):
        absent = field.default is None or field.default is False or field.default == ()
        default = "" if field.required else ", optional" if absent else f", {field.default} by default"
        return [f"`{field.name}`", f"attribute{default}", field.kind.description]
    assert isinstance(field, Operand | Result)
    kind = "operand" if isinstance(field, Operand) else "result"
    effect = f"; {'written' if field.effect.writes else 'read'} by {field.effect.agent.value}" if field.effect else ""
    return [f"`{field.name}`", kind + _COUNTS[field.count], f"{field.constraint}{effect}"]
