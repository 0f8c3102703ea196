"""`Path`: the conditions that one run of host code depended on, and the effects that it asked for."""

import dataclasses
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from tilewright.runtime.symbolic.expressions import (
    Inputs,
    Node,
    Scope,
    Untraceable,
    Writer,
    call,
    constant,
    expression,
    tuple_of,
)
from tilewright.runtime.symbolic.integers import Integers
from tilewright.runtime.symbolic.tree import Tree


class Path:
    """A condition that follows from earlier ones is settled by `integers`, and so never gets here."""

    def __init__(self, tree: Tree) -> None:
        self.conditions: dict[Node, None] = {}
        self.integers = Integers()
        self._tree = tree
        # Each effect, with the node that stands for its result.
        self._effects: list[tuple[Node, Node]] = []

    def assume(self, condition: Node, outcome: bool = True) -> None:
        """From here on, the path serves only calls in which the condition has this outcome."""
        if not condition.inputs & (Inputs.SIZES | Inputs.ADDRESSES):
            return
        holding = self.integers.learn(condition, outcome)
        self.conditions[holding or (condition if outcome else expression("not {}", condition))] = None

    def pin(self, node: Node, value: object, is_few: bool = False) -> None:
        """Assumes that a number has this value. Each value is a path, so a tree may limit them unless they are few."""
        if not is_few and self._tree.most_pins is not None:
            seen = self._tree.pins[node]
            if constant(value) not in seen and len(seen) >= self._tree.most_pins:
                raise Untraceable("it uses a number that keeps changing as a plain int or float")
            seen.add(constant(value))
        if isinstance(value, int) or (value and value == value):
            self.assume(self.integers.operation("==", node, constant(value)))
        else:
            # `==` would confuse the two zeros, and never find NaN.
            self.assume(expression("{} == {}", call(constant(repr), [node]), constant(repr(value))))

    def choose(self, node: Node, value: Hashable) -> None:
        """Assumes that an object equals this one."""
        tree = self._tree
        number = expression("{}.get(id({})) or {}.get({})", constant(tree.ids), node, constant(tree.choices), node)
        self.assume(expression("{} == {}", number, constant(tree.number_of(value))))

    def effect(self, action: Node, placeholder: int = 0) -> Node:
        """A node for the result of an action. Conditions come before all actions, so they see `placeholder` instead."""
        # The sum is folded when Python compiles it, and makes each result a node of its own.
        result = expression(f"({placeholder} + 0 * {len(self._effects)})", inputs=Inputs.EFFECTS)
        # A copy of the action is never merged with an equal one, nor computed ahead and kept.
        self._effects.append((result, dataclasses.replace(action, inputs=Inputs.EFFECTS)))
        return result

    def runner(self, parameters: str, results: Sequence[Node]) -> tuple[Callable[..., Any], Node]:
        """A function that carries out the effects and gives `results`, and its last argument.

        That is a tuple of all that follows from sizes alone, so it can be kept for a call at other addresses.
        """
        returned = tuple_of(results)
        roots = [*(action for _, action in self._effects), returned]
        values = _from_sizes(roots)
        writer = Writer(roots)
        scope: Scope = {}
        lines = [f"[{', '.join([writer.local(node, scope) for node in values])}] = values"]
        for result, action in self._effects:
            text = writer.text(action, scope)
            lines.append(f"{writer.local(result, scope)} = {text}")
        lines.append(f"return {writer.text(returned, scope)}")
        return writer.function("run", f"{parameters}, values", lines), tuple_of(values)


def _from_sizes(roots: Sequence[Node]) -> list[Node]:
    """The largest parts of these expressions that follow from sizes alone."""
    seen: dict[Node, None] = {}
    pending = list(roots)
    while pending:
        if (node := pending.pop()) not in seen:
            seen[node] = None
            if node.inputs != Inputs.SIZES:
                pending += node.operands
    return [node for node in seen if node.inputs == Inputs.SIZES]
