"""Turns a file's text into a module, without letting any text crash the parser."""

import re

from mlir import ir

from tilewright.core.errors import CompileError, SourceSpan

# MLIR's parser recurses, and so do our passes.
_DEEPEST = 200
_BRACKETS = re.compile(r'"(?:[^"\\\n]|\\.)*"|//[^\n]*|->|[][(){}<>]')


def read_module(text: str, source_name: str) -> ir.Module:
    """Parses in the current context. Ops outside a module are wrapped in one."""
    text = text.removeprefix("\ufeff").replace("\r\n", "\n")
    _refuse_deep_nesting(text, source_name)
    try:
        top = ir.Operation.parse(text, source_name=source_name)
    except ir.MLIRError as error:
        if not any("single top-level operation" in d.message for d in error.error_diagnostics):
            raise
        return _named(ir.Module.parse(text), source_name)
    module = ir.Module.create(top.location)
    if top.operation.name != "builtin.module":
        module.body.append(top)
        return module
    for name in top.attributes:
        name = getattr(name, "name", name)
        module.operation.attributes[name] = top.attributes[name]
    for op in list(top.regions[0].blocks[0]):
        module.body.append(op)
    return module


def _named(module: ir.Module, source_name: str) -> ir.Module:
    """Gives ops their file's name, which `Module.parse` has no way to be told."""

    def rename(op: ir.Operation) -> ir.WalkResult:
        at = op.location
        if at.is_a_file() and at.filename == "-":
            op.location = ir.Location.file(source_name, at.start_line, at.start_col)
        return ir.WalkResult.ADVANCE

    module.operation.walk(rename)
    return module


def _refuse_deep_nesting(text: str, source_name: str) -> None:
    depth = 0
    for token in _BRACKETS.finditer(text):
        depth = max(0, depth + (token[0] in "([{<") - (token[0] in ")]}>"))
        if depth > _DEEPEST:
            line = text.count("\n", 0, token.start()) + 1
            raise CompileError(f"brackets nest more than {_DEEPEST} deep", SourceSpan(source_name, line))
