"""Calls functions while tracing: the author's are walked, and any exception becomes a located error."""

import ast
import functools
import inspect
import types
from collections.abc import Callable
from typing import Any

from tilewright.core.errors import CompileError, Note, SourceSpan
from tilewright.language.builder import MOST_CALL_DEPTH, builder, fail
from tilewright.language.expressions import signature_of
from tilewright.language.overrides import override_of
from tilewright.language.scope import Closure, Scope
from tilewright.language.source import (
    Definition,
    FunctionNode,
    NoSource,
    assigned_names,
    body_of,
    definition_of,
    is_library,
    own_nodes,
    span_of_code,
)
from tilewright.language.statements import Executor

_MOST_CALLER_NOTES = 4
_PYTHON_ONLY = (ast.Try, ast.TryStar, ast.With, ast.Match, ast.ClassDef, ast.AsyncFunctionDef, ast.Yield, ast.YieldFrom)


class Interpreter(Executor):
    def __init__(self, kernel: Callable[..., Any]) -> None:
        super().__init__()
        self._kernel = inspect.unwrap(kernel)
        self._jitted = {id(self._kernel)}
        self._depth = 0

    def call(self, function: Any, /, *arguments: Any, **named: Any) -> Any:
        if isinstance(function, Closure):
            definition, parent = function.definition, function.scope
            scope = parent.child(())
            return self._walk(definition, scope, function.__signature__, arguments, named)
        if isinstance(function, types.FunctionType):
            if is_library(function.__code__.co_filename):
                return function(*arguments, **named)
            return self._call_authored(function, arguments, named)
        if isinstance(function, types.MethodType):
            return self.call(function.__func__, function.__self__, *arguments, **named)
        if isinstance(function, functools.partial):
            return self.call(function.func, *function.args, *arguments, **function.keywords | named)
        if not isinstance(function, type):
            if hasattr(function, "__wrapped__") and not hasattr(function, "cache_info"):
                self._jitted.add(id(inspect.unwrap(function)))
                return self.call(function.__wrapped__, *arguments, **named)
            if isinstance(method := inspect.getattr_static(type(function), "__call__", None), types.FunctionType):
                return self.call(method, function, *arguments, **named)
        return override_of(function)(*arguments, **named)

    def _call_authored(self, function: types.FunctionType, arguments: tuple[Any, ...], named: dict[str, Any]) -> Any:
        try:
            definition = definition_of(function)
            if function is not self._kernel and (obstacle := _obstacle(definition.node)):
                raise NoSource(f"of what it does on line {obstacle}")
        except NoSource as reason:
            why = f"`{function.__name__}` runs as plain Python, without run-time control flow, because {reason}"
        else:
            scope = Scope(definition.file, function, None, (), plain=id(function) not in self._jitted)
            signature = signature_of(definition.node.args, function.__defaults__ or (), function.__kwdefaults__ or {})
            return self._walk(definition, scope, signature, arguments, named)
        try:
            return function(*arguments, **named)
        except CompileError as error:
            error.notes.append(Note(why))
            raise

    def _walk(
        self,
        definition: Definition,
        scope: Scope,
        signature: inspect.Signature,
        arguments: tuple[Any, ...],
        named: dict[str, Any],
    ) -> Any:
        state, node = builder(), definition.node
        caller = state.span
        try:
            bound = signature.bind(*arguments, **named)
        except TypeError as error:
            message = f"cannot call `{getattr(node, 'name', 'lambda')}({', '.join(signature.parameters)})`: {error}"
            raise CompileError(message, caller, notes=[Note("it is defined here", scope.file.span(node))]) from None
        bound.apply_defaults()
        if self._depth >= MOST_CALL_DEPTH:
            fail(f"calls nest more than {MOST_CALL_DEPTH} deep", help="recursion must end on a constant condition")
        own, scope.declared_global = _declarations(node)
        scope.own, scope.names = own | set(bound.arguments), dict(bound.arguments)
        self.count_step()
        self._depth += 1
        try:
            if isinstance(node, ast.Lambda):
                result = self.evaluate(node.body, scope)
            else:
                ended = self.run(node.body, scope)
                result = ended and ended.value
        except Exception as error:
            raise self._with_caller(located(error), caller) from None
        finally:
            self._depth -= 1
        state.span = caller
        return result

    def _with_caller(self, error: CompileError, caller: SourceSpan) -> CompileError:
        if self._depth > 1 and len(error.notes) < _MOST_CALLER_NOTES:
            error.notes.append(Note("called from here", caller))
        return error


@functools.lru_cache(maxsize=1024)
def _declarations(node: FunctionNode) -> tuple[set[str], set[str]]:
    """A function's local names, and those that it declares global."""
    nodes = list(own_nodes(*body_of(node)))
    outer = {name for part in nodes if isinstance(part, ast.Global | ast.Nonlocal) for name in part.names}
    declared_global = {name for part in nodes if isinstance(part, ast.Global) for name in part.names}
    return set(assigned_names(*body_of(node))) - outer, declared_global


@functools.lru_cache(maxsize=1024)
def _obstacle(node: FunctionNode) -> int | None:
    """The line of something that only Python itself can run."""
    for part in ast.walk(node):
        name = part.id if isinstance(part, ast.Name) else part.attr if isinstance(part, ast.Attribute) else ""
        is_mangled = name.startswith("__") and not name.endswith("__")
        if isinstance(part, _PYTHON_ONLY) or is_mangled or name in ("super", "locals"):
            return int(getattr(part, "lineno", node.lineno))
    return None


def located(error: Exception) -> CompileError:
    """An exception as a CompileError, at the innermost line of the author's that it passed through."""
    span, frames = None, error.__traceback__
    while frames:
        code = frames.tb_frame.f_code
        if code is Interpreter._walk.__code__ and frames is not error.__traceback__:
            span = None  # An inner call has already placed it.
        elif not is_library(code.co_filename):
            span = span_of_code(code, frames.tb_lasti)
        frames = frames.tb_next
    if isinstance(error, CompileError):
        error.span = span or error.span or builder().span
        return error.with_traceback(None)
    if isinstance(error, RecursionError):
        return CompileError("this nests too deeply for Python", builder().span, help="split it into simpler steps")
    if isinstance(error, TypeError) and "__array_ufunc__" in str(error):
        advice = "use Tilewright's, such as `tw.exp` or `tw.tanh`"
        return CompileError("NumPy's functions cannot take run-time values", span or builder().span, help=advice)
    return CompileError(f"{type(error).__name__}: {error}", span or builder().span)
