"""Python expressions as a graph in which equal ones are one node, and functions made from them."""

import collections
import contextlib
import functools
import itertools
import weakref
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from typing import Any

# Python's parser takes only so many nested brackets.
_DEEPEST = 64
_LITERALS = (int, bool, type(None))


class Untraceable(Exception):
    """Host code did something that generated code could not repeat. The message says what."""


class Inputs:
    """What a value is computed from, as bits. An `IntFlag` would slow every trace."""

    NOTHING, SIZES, ADDRESSES = 0, 1, 2
    # Known only while the call is carried out, as the stream or a new tensor is.
    EFFECTS = 4


@dataclass(eq=False, slots=True, weakref_slot=True)
class Node:
    """`template` has a `{}` for each operand, in the order in which Python evaluates them. A constant has none."""

    template: str | None
    operands: tuple["Node", ...] = ()
    inputs: int = Inputs.NOTHING
    constant: Any = None
    depth: int = 0
    # It orders the factors of a product.
    age: int = field(default_factory=itertools.count().__next__)


_nodes: weakref.WeakValueDictionary[Hashable, Node] = weakref.WeakValueDictionary()


def expression(template: str, *operands: Node, inputs: int = Inputs.NOTHING) -> Node:
    if known := _nodes.get(key := (template, operands, inputs)):
        return known
    depth = 1
    for operand in operands:
        inputs |= operand.inputs
        depth = max(depth, operand.depth + 1)
    if depth > _DEEPEST:
        raise Untraceable(f"one number takes more than {_DEEPEST} steps to compute")
    return _nodes.setdefault(key, Node(template, operands, inputs, depth=depth))


def constant(value: object) -> Node:
    return _literal(value) if type(value) in _LITERALS else _object(value)


@functools.lru_cache(1024, typed=True)
def _literal(value: object) -> Node:
    return _object(value)


def _object(value: object) -> Node:
    key: Hashable = id(value)
    if type(value).__eq__ is not object.__eq__:
        with contextlib.suppress(TypeError):
            hash(value)
            # The text tells apart what `==` does not, such as 0.0 and -0.0, or 1 and True in a tuple.
            key = type(value), value, repr(value)
    return _nodes.get(key) or _nodes.setdefault(key, Node(None, constant=value))


def call(function: Node, arguments: Iterable[Node]) -> Node:
    operands = list(arguments)
    return expression(f"{{}}({', '.join(['{}'] * len(operands))})", function, *operands)


def tuple_of(members: Iterable[Node]) -> Node:
    operands = list(members)
    return expression(f"({'{}, ' * len(operands)})", *operands)


# The local variable that holds each node which has been computed at some point of a function.
Scope = dict[Node, str]


class Writer:
    """Writes one function that uses `roots`. A value that is used twice is computed once."""

    def __init__(self, roots: Iterable[Node]) -> None:
        self._globals: dict[Node, str] = {}
        self._uses: collections.Counter[Node] = collections.Counter()
        pending = list(roots)
        while pending:
            self._uses[node := pending.pop()] += 1
            if self._uses[node] == 1:
                pending += node.operands

    def text(self, node: Node, scope: Scope) -> str:
        if node in scope:
            return scope[node]
        if node.template is None:
            # Objects, and so all of a user's text, reach the code by name.
            is_literal = type(node.constant) in _LITERALS
            return repr(node.constant) if is_literal else self._globals.setdefault(node, f"c{len(self._globals)}")
        if not node.operands:
            return node.template
        text = node.template.format(*[self.text(operand, scope) for operand in node.operands])
        return f"({self.local(node, scope)} := {text})" if self._uses[node] > 1 else f"({text})"

    def local(self, node: Node, scope: Scope) -> str:
        scope[node] = f"v{len(scope)}"
        return scope[node]

    def function(self, name: str, parameters: str, lines: Iterable[str]) -> Callable[..., Any]:
        """Its text is kept as `.source`, for whoever wants to read it."""
        source = "\n    ".join([f"def {name}({parameters}):", *lines])
        namespace = {spelling: node.constant for node, spelling in self._globals.items()}
        exec(compile(source, f"<tilewright {name}>", "exec"), namespace)
        function: Callable[..., Any] = namespace.pop(name)
        vars(function)["source"] = source
        return function
