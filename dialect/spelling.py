"""Finds attributes that mean nothing where they stand. Nothing reads them, so a misspelt one would change a result."""

import difflib
from collections.abc import Collection, Iterable, Iterator

from mlir import ir
from mlir.dialects import func

from tilewright.core.errors import CompileError, SourceSpan
from tilewright.dialect.declare import Op
from tilewright.dialect.locations import span_of
from tilewright.dialect.module import ATTRIBUTES, version_of
from tilewright.dialect.verify import walk

_HOLDERS = {"builtin.module": "module", "func.func": "kernel", "scf.execute_region": "role", "gpu.module": "gpu.module"}
_SEGMENTS = ("operandSegmentSizes", "resultSegmentSizes")


def check_spelling(module: ir.Module) -> list[CompileError]:
    """Raises at the first unknown attribute. Version 1 ignored those, so for it they are returned as warnings."""
    tolerates = version_of(module.operation) == 1
    found = [error for op in (module.operation.opview, *walk(module.body)) for error in _unknown_on(op)]
    if found and not tolerates:
        raise found[0]
    return found


def _unknown_on(op: ir.OpView) -> Iterator[CompileError]:
    name = op.operation.name
    given = [each for each in _names(op.attributes) if name in _HOLDERS or each not in ATTRIBUTES["statement"]]
    if isinstance(op, Op):
        # As anywhere in MLIR, an attribute with another dialect's prefix is that dialect's business.
        ours = [each for each in given if _is_ours(each) or ("." not in each and each not in _SEGMENTS)]
        known: Collection[str] = [field.name for field in op.attribute_fields]
    else:
        ours, known = list(filter(_is_ours, given)), ATTRIBUTES.get(_HOLDERS.get(name, ""), {})
    for unknown in (each for each in ours if each not in known):
        yield _error(name, unknown, known, span_of(op.location))
    if isinstance(op, func.FuncOp) and "arg_attrs" in given and not op.is_external:
        yield from _unknown_on_arguments(op)


def _unknown_on_arguments(function: func.FuncOp) -> Iterator[CompileError]:
    known = ATTRIBUTES["argument"]
    for argument, attributes in zip(function.arguments, function.attributes["arg_attrs"], strict=True):
        for unknown in (each for each in _names(attributes) if _is_ours(each) and each not in known):
            span = span_of(argument.location) or span_of(function.location)
            yield _error(f"argument {argument.arg_number}", unknown, known, span)


def _names(attributes: Iterable[ir.NamedAttribute | str]) -> list[str]:
    return [each if isinstance(each, str) else each.name for each in attributes]


def _is_ours(name: str) -> bool:
    return name.startswith("tw.")


def _error(holder: str, unknown: str, known: Collection[str], span: SourceSpan | None) -> CompileError:
    # The common prefix would make any two names look alike.
    stems = {name.removeprefix("tw."): name for name in known}
    close = difflib.get_close_matches(unknown.removeprefix("tw.").lower(), stems, n=1)
    homes = [home for home, names in ATTRIBUTES.items() if unknown in names]
    if homes:
        help = f"it belongs on the {' or the '.join(homes)}"
    elif close:
        help = f"did you mean {stems[close[0]]}?"
    else:
        help = f"it takes {', '.join(known)}" if known else "remove it"
    return CompileError(f"{holder} has no attribute {unknown}", span, help=help)
