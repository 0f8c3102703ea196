"""`Path`: the conditions that one run of host code depended on, and the effects that it asked for."""

import dataclasses
import itertools
import operator
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

from tilewright.runtime.symbolic.bounds import COMPARISONS, sign_of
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
from tilewright.runtime.symbolic.tree import Tree


class Range(NamedTuple):
    """The values that an integer can have on a path, both ends included."""

    low: int
    high: int


_OPPOSITES = {"<": ">=", "<=": ">", ">": "<=", ">=": "<", "==": "!=", "!=": "=="}
# Each is at its extremes where its operands are at theirs.
_MONOTONIC = {"+": operator.add, "-": operator.sub, "*": operator.mul, "//": operator.floordiv}


class Path:
    """It keeps the range of each integer, so that a condition which follows from earlier ones is left out."""

    def __init__(self, tree: Tree) -> None:
        self.conditions: dict[Node, None] = {}
        self.ranges: dict[Node, Range] = {}
        self._equals: dict[Node, Node] = {}
        self._outcomes: dict[tuple[str, Node, Node], bool] = {}
        self._tree = tree
        # Each effect, with the node that stands for its result.
        self._effects: list[tuple[Node, Node]] = []

    def range_of(self, node: Node) -> Range | None:
        return Range(node.constant, node.constant) if type(node.constant) is int else self.ranges.get(node)

    def operation(self, sign: str, left: Node, right: Node) -> Node:
        """`left sign right`, or a constant if the ranges settle it."""
        left, right = self.canonical(left), self.canonical(right)
        first, second = self.range_of(left), self.range_of(right)
        if first is None or second is None:
            return _binary(sign, left, right)
        if sign in _OPPOSITES:
            outcome = _compared(sign, first, second) if left is not right else sign in ("==", "<=", ">=")
            outcome = self._outcomes.get((sign, left, right)) if outcome is None else outcome
            return _binary(sign, left, right) if outcome is None else constant(outcome)
        if simpler := self._simplified(sign, left, right):
            return simpler
        node = _binary(sign, left, right)
        if sign == "%" and second.low > 0:
            self._narrow(node, 0, second.high - 1)
        elif sign in _MONOTONIC and (sign != "//" or second.low > 0):
            corners = list(itertools.starmap(_MONOTONIC[sign], itertools.product(first, second)))
            self._narrow(node, min(corners), max(corners))
        return self.canonical(node)

    def canonical(self, node: Node) -> Node:
        """The simplest of the integers that are known to equal this one."""
        while node in self._equals:
            node = self._equals[node]
        return node

    def extreme(self, choose: Callable[[int, int], int], left: Node, right: Node) -> Node:
        """`min` or `max`, with no condition on which is the greater."""
        node = call(constant(choose), [left, right])
        first, second = self.range_of(left), self.range_of(right)
        if first is None or second is None:
            return node
        if (is_less := _compared("<=", first, second)) is not None:
            return left if is_less == (choose is min) else right
        self._narrow(node, choose(first.low, second.low), choose(first.high, second.high))
        return node

    def _simplified(self, sign: str, left: Node, right: Node) -> Node | None:
        """Undoes what views and tile counts do to integers. A divisor is known not to be zero."""
        if sign in ("+", "-") and right.template is None and sign_of(left) in ("+", "-"):
            base, offset = left.operands
            if offset.template is None:
                total = _MONOTONIC[sign](_MONOTONIC[sign_of(left)](0, offset.constant), right.constant)
                return self.operation("+", base, constant(total)) if total else base
        if sign == "-" and left is constant(0) and sign_of(right) == "-" and right.operands[0] is left:
            return right.operands[1]
        factors = [*map(self.canonical, left.operands)] if sign_of(left) == "*" else [left, constant(1)]
        if sign in ("//", "%") and right in factors:
            return constant(0) if sign == "%" else factors[factors[0] is right]
        return None

    def assume(self, condition: Node, outcome: bool = True) -> None:
        """From here on, the path serves only calls in which the condition has this outcome."""
        if not condition.inputs & (Inputs.SIZES | Inputs.ADDRESSES):
            return
        sign = sign_of(condition)
        if sign not in _OPPOSITES or not all(map(self.range_of, condition.operands)):
            self.conditions[condition if outcome else expression("not {}", condition)] = None
            return
        (left, right), sign = condition.operands, sign if outcome else _OPPOSITES[sign]
        self.conditions[_binary(sign, left, right)] = None
        self._outcomes |= {(sign, left, right): True, (_OPPOSITES[sign], left, right): False}
        self._learn(left, sign, self.range_of(right))
        if sign == "==" and right.template and left.inputs == right.inputs == Inputs.SIZES:
            self._learn(right, sign, self.range_of(left))
            simpler, other = sorted((left, right), key=operator.attrgetter("depth"))
            self._equals[other] = simpler

    def pin(self, node: Node, value: object, is_few: bool = False) -> None:
        """Assumes that a number has this value. Each value is a path, so a tree may limit them unless they are few."""
        if not is_few and self._tree.most_pins is not None:
            seen = self._tree.pins[node]
            if constant(value) not in seen and len(seen) >= self._tree.most_pins:
                raise Untraceable("it uses a number that keeps changing as a plain int or float")
            seen.add(constant(value))
        if isinstance(value, int) or (value and value == value):
            self.assume(self.operation("==", node, constant(value)))
        else:
            # `==` would confuse the two zeros, and never find NaN.
            self.assume(expression("{} == {}", call(constant(repr), [node]), constant(repr(value))))

    def choose(self, node: Node, value: Hashable) -> None:
        """Assumes that an object equals this one."""
        number = expression("{}.get({})", constant(self._tree.choices), node)
        self.assume(expression("{} == {}", number, constant(self._tree.number_of(value))))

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

    def _learn(self, node: Node, sign: str, other: Range | None) -> None:
        if other is None or node not in self.ranges:
            return
        low, high = self.ranges[node]
        if sign in ("<", "<=", "=="):
            high = other.high - (sign == "<")
        if sign in (">", ">=", "=="):
            low = other.low + (sign == ">")
        if sign == "!=" and other.low == other.high:
            low, high = low + (low == other.low), high - (high == other.low)
        self._narrow(node, low, high)

    def _narrow(self, node: Node, low: int, high: int) -> None:
        known = self.ranges.get(node, Range(low, high))
        self.ranges[node] = Range(max(low, known.low), min(high, known.high))


def _binary(sign: str, left: Node, right: Node) -> Node:
    return expression(f"{{}} {sign} {{}}", left, right)


def _compared(sign: str, first: Range, second: Range) -> bool | None:
    """The outcome of a comparison, if it is the same for all values in the ranges."""
    if sign not in ("==", "!="):
        outcome = COMPARISONS[sign](first.low, second.high)
        return outcome if outcome == COMPARISONS[sign](first.high, second.low) else None
    if first.high < second.low or second.high < first.low:
        return sign == "!="
    return sign == "==" if first.low == first.high == second.low == second.high else None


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
