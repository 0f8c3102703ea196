"""The paths that a host function has taken, as one function that finds the path for a call."""

import collections
import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from tilewright.runtime.symbolic.bounds import merged
from tilewright.runtime.symbolic.expressions import Node, Scope, Untraceable, Writer

# The function is written again for each new path, which takes longer the more it has.
_MOST_PATHS = 256
# Python takes 100 levels of indentation.
_MOST_FORKS = 90


@dataclass
class _Branch:
    """Each child is reached if its condition holds. `result` serves if none of them gives one."""

    children: dict[Node, "_Branch"] = field(default_factory=dict)
    result: Node | None = None


class Tree:
    """`find` takes `parameters`, and gives the result of a path whose conditions hold, or None.

    With `most_pins`, a number that is used as a plain one may have only so many values. See `Path.pin`.
    """

    def __init__(self, parameters: str, most_pins: int | None = None) -> None:
        self.find: Callable[..., Any] = lambda *_: None
        self.paths = 0
        self.most_pins = most_pins
        self.pins: dict[Node, set[Node]] = collections.defaultdict(set)
        # Numbers from 1 for the objects that paths fork on, so that a call looks one up once and compares integers.
        self.choices: dict[Hashable, int] = {}
        # The same by each key's id. The very object mostly comes again, and its hash may be slow Python.
        self.ids: dict[int, int] = {}
        self._parameters = parameters
        self._root = _Branch()
        self._roots: set[Node] = set()
        self._adding = threading.Lock()

    @property
    def is_full(self) -> bool:
        return self.paths >= _MOST_PATHS

    def number_of(self, choice: Hashable) -> int:
        with self._adding:
            if choice not in self.choices:
                self.choices[choice] = self.ids[id(choice)] = len(self.choices) + 1
            return self.choices[choice]

    def add(self, conditions: Sequence[Node], result: Node) -> None:
        with self._adding:
            branch = self._root
            for condition in conditions:
                if condition not in branch.children:
                    branch.children[condition] = _Branch()
                    self._roots.add(condition)
                branch = branch.children[condition]
            branch.result = result
            self._roots.add(result)
            self.paths += 1
            writer = Writer(self._roots)
            try:
                self.find = writer.function("find", self._parameters, list(_lines(self._root, writer, {}, 0)))
            except Untraceable:
                self.paths = _MOST_PATHS


def _lines(branch: _Branch, writer: Writer, scope: Scope, forks: int) -> Iterator[str]:
    if forks > _MOST_FORKS:
        raise Untraceable("its paths fork too often")
    indent = "    " * forks
    for first, child in reversed(branch.children.items()):
        conditions = [first]
        while len(child.children) == 1 and child.result is None:
            ((condition, child),) = child.children.items()
            conditions.append(condition)
        first, *rest = merged(conditions)
        # What the first condition computes is there for the next sibling too. The rest may never be reached.
        tests = [writer.text(first, scope)]
        inner = dict(scope)
        tests += [writer.text(condition, inner) for condition in rest]
        yield f"{indent}if {' and '.join(tests)}:"
        yield from _lines(child, writer, inner, forks + 1)
    if branch.result:
        yield f"{indent}return {writer.text(branch.result, scope)}"
