"""What a path knows of its integers, so that generated code computes and tests each thing once.

Host code says the same in many ways: a tensor's reach in elements and in bytes, its last index and its size. Seen as
polynomials these have one core. The first expression with that core is computed, and the others start from it.
"""

import functools
import itertools
import operator
from collections.abc import Callable
from typing import NamedTuple

from tilewright.runtime.symbolic.bounds import COMPARISONS, sign_of
from tilewright.runtime.symbolic.expressions import Inputs, Node, call, constant, expression
from tilewright.runtime.symbolic.polynomials import Factored, Polynomial, combined, factored, of_number, quotient

_OPPOSITES = {"<": ">=", "<=": ">", ">": "<=", ">=": "<", "==": "!=", "!=": "=="}
_MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<=", "==": "==", "!=": "!="}
_POLYNOMIAL_SIGNS = ("+", "-", "*")
# Each is at its extremes where its operands are at theirs.
_MONOTONIC = {"+": operator.add, "-": operator.sub, "*": operator.mul, "//": operator.floordiv}


class Range(NamedTuple):
    """The values that an integer can have on a path, both ends included."""

    low: int
    high: int


class _Base(NamedTuple):
    """A node whose value is `scale * core + offset`."""

    node: Node
    scale: int
    offset: int


class Integers:
    """Only a Python `int` has a range, so no rule here touches a number that could round or wrap."""

    def __init__(self) -> None:
        self.ranges: dict[Node, Range] = {}
        self._equals: dict[Node, Node] = {}
        self._outcomes: dict[tuple[str, Node, Node], bool] = {}
        self._results: dict[tuple[str, Node, Node], Node] = {}
        self._polynomials: dict[Node, Polynomial] = {}
        self._bases: dict[object, _Base] = {}

    def range_of(self, node: Node) -> Range | None:
        return Range(node.constant, node.constant) if type(node.constant) is int else self.ranges.get(node)

    def is_settled(self, node: Node) -> bool:
        """Whether it can have only one value."""
        return node.template is None or (node in self.ranges and not any(self._polynomial(node)))

    def simplest(self, node: Node) -> Node:
        """The same number, with all that is known by now put to use."""
        is_sum = node in self.ranges and sign_of(node) in _POLYNOMIAL_SIGNS
        return (is_sum and self._built(self._polynomial(node))) or self._canonical(node)

    def operation(self, sign: str, left: Node, right: Node) -> Node:
        """`left sign right`, or something simpler that equals it."""
        if not (self.range_of(left) and self.range_of(right)):
            return _binary(sign, self.simplest(left), self.simplest(right))
        if sign in COMPARISONS:
            return self._outcome(sign, left, right) or self._comparison(sign, left, right)
        # Host code repeats its arithmetic often, and a trace is part of a first call's time.
        if (key := (sign, left, right)) not in self._results:
            self._results[key] = self._arithmetic(sign, left, right)
        return self._results[key]

    def extreme(self, choose: Callable[[int, int], int], left: Node, right: Node) -> Node:
        """`min` or `max`, with no condition on which is the greater."""
        first, second = self.range_of(left), self.range_of(right)
        if first is None or second is None:
            return call(constant(choose), [left, right])
        if (is_less := _compared("<=", first, second)) is not None:
            return left if is_less == (choose is min) else right
        # The built-in function takes several times as long.
        node = expression(f"{{2}} if {{0}} {'<' if choose is min else '>'} {{1}} else {{3}}", left, right, left, right)
        self._narrow(node, choose(first.low, second.low), choose(first.high, second.high))
        return node

    def learn(self, condition: Node, outcome: bool) -> Node | None:
        """Notes how a comparison of two integers went, and gives the one that holds. None for any other condition."""
        sign = sign_of(condition)
        if sign not in COMPARISONS or not all(map(self.range_of, condition.operands)):
            return None
        (left, right), sign = condition.operands, sign if outcome else _OPPOSITES[sign]
        self._outcomes |= {(sign, left, right): True, (_OPPOSITES[sign], left, right): False}
        self._results.clear()
        self._bound(left, sign, self.range_of(right))
        if sign == "==" and left.inputs == right.inputs == Inputs.SIZES:
            self._bound(right, sign, self.range_of(left))
            simpler, other = sorted(map(self._canonical, (left, right)), key=operator.attrgetter("depth"))
            if other is not simpler:
                self._equals[other] = simpler
                self._replace(other)
        elif (known := self.ranges.get(left)) and known.low == known.high:
            self._replace(left)
        return _binary(sign, left, right)

    def _arithmetic(self, sign: str, left: Node, right: Node) -> Node:
        polynomial = self._combined(sign, left, right)
        if polynomial is not None and (built := self._built(polynomial)):
            return built
        left, right = self.simplest(left), self.simplest(right)
        if sign in ("//", "%") and (simpler := self._division(sign, left, right)):
            return simpler
        node = self._ranged(sign, left, right)
        if polynomial is not None:
            self._offer_as_base(node)
        return node

    def _canonical(self, node: Node) -> Node:
        while node in self._equals:
            node = self._equals[node]
        return node

    def _polynomial(self, node: Node) -> Polynomial:
        if (found := self._polynomials.get(node)) is None:
            known = self.range_of(same := self._canonical(node))
            if known and known.low == known.high:
                found = of_number(known.low)
            elif (sign := sign_of(same)) in _POLYNOMIAL_SIGNS and all(map(self.range_of, same.operands)):
                found = self._combined(sign, *same.operands)
            self._polynomials[node] = found = {(same,): 1} if found is None else found
        return found

    def _combined(self, sign: str, left: Node, right: Node) -> Polynomial | None:
        return combined(sign, self._polynomial(left), self._polynomial(right)) if sign in _POLYNOMIAL_SIGNS else None

    def _replace(self, node: Node) -> None:
        """Brings the polynomials up to date with a node that is now known to equal something simpler."""
        self._polynomials.pop(node, None)
        is_factor = any(node in monomial for each in self._polynomials.values() for monomial in each)
        if is_factor or sign_of(node) in _POLYNOMIAL_SIGNS:
            bases, self._bases, self._polynomials = self._bases, {}, {}
            for base in bases.values():
                self._offer_as_base(base.node)

    def _offer_as_base(self, node: Node) -> None:
        core, scale, offset = factored(self._polynomial(node))
        if len(core) > 1:
            self._bases.setdefault(core, _Base(node, scale, offset))

    def _base_of(self, parts: Factored) -> _Base | None:
        if len(parts.core) > 1:
            return self._bases.get(parts.core)
        ((factors, _),) = parts.core
        return _Base(functools.reduce(functools.partial(self._ranged, "*"), factors), 1, 0)

    def _built(self, polynomial: Polynomial) -> Node | None:
        """None unless it is one term, or a step or two from a sum that is computed already."""
        parts = factored(polynomial)
        if not parts.core:
            return constant(parts.offset)
        if (base := self._base_of(parts)) is None or parts.scale % base.scale:
            return None
        times = parts.scale // base.scale
        rest = parts.offset - times * base.offset
        node = base.node if abs(times) == 1 else self._ranged("*", base.node, constant(abs(times)))
        if times < 0:
            return self._ranged("-", constant(rest), node)
        return self._ranged("+" if rest > 0 else "-", node, constant(abs(rest))) if rest else node

    def _division(self, sign: str, left: Node, right: Node) -> Node | None:
        """Undoes what views, bytes and tile counts do to integers. The divisor is known not to be zero."""
        if (exact := quotient(self._polynomial(left), self._polynomial(right))) is not None:
            return constant(0) if sign == "%" else self._built(exact)
        if right.constant is None or right.constant < 0:
            return None
        return self._remainder(left, right.constant) if sign == "%" else self._rounded_up(left, right.constant)

    def _remainder(self, dividend: Node, divisor: int) -> Node | None:
        """That of bytes is made from that of elements."""
        polynomial = self._polynomial(dividend)
        _, scale, offset = factored(polynomial)
        if scale % divisor == 0:
            return constant(offset % divisor)
        unscaled = scale > 1 and divisor % scale == 0 and quotient(polynomial, of_number(scale))
        if not unscaled or not (built := self._built(unscaled)):
            return None
        return self.operation("*", self._ranged("%", built, constant(divisor // scale)), constant(scale))

    def _rounded_up(self, dividend: Node, divisor: int) -> Node | None:
        """`-x // d` as `-((x + d - 1) // d)`, whose sign then cancels the outer one of `-(-x // d)`."""
        if sign_of(dividend) != "-" or (start := dividend.operands[0].constant) is None:
            return None
        raised = self.operation("+", dividend.operands[1], constant(divisor - 1 - start))
        return self.operation("-", constant(0), self._ranged("//", raised, constant(divisor)))

    def _comparison(self, sign: str, left: Node, right: Node) -> Node:
        """A test against a constant is made of a base, so that it settles tests of all else with that core."""
        difference = self._combined("-", left, right)
        parts = None if difference is None else factored(difference)
        if parts and not parts.core:
            return constant(COMPARISONS[sign](parts.offset, 0))
        is_bound = parts and (len(parts.core) == 1 or self.is_settled(left) or self.is_settled(right))
        if parts and is_bound and (base := self._base_of(parts)):
            if sign in ("==", "!=") and parts.offset % parts.scale:
                return constant(sign == "!=")
            sign, limit = _solved(sign, parts.scale, parts.offset)
            sign = sign if base.scale > 0 else _MIRRORED[sign]
            left, right = base.node, constant(base.scale * limit + base.offset)
        else:
            left, right = self.simplest(left), self.simplest(right)
        return self._outcome(sign, left, right) or _binary(sign, left, right)

    def _outcome(self, sign: str, left: Node, right: Node) -> Node | None:
        first, second = self.range_of(left), self.range_of(right)
        assert first and second
        outcome = self._outcomes.get((sign, left, right), _compared(sign, first, second))
        return None if outcome is None else constant(outcome)

    def _ranged(self, sign: str, left: Node, right: Node) -> Node:
        node, first, second = _binary(sign, left, right), self.range_of(left), self.range_of(right)
        assert first and second
        if sign == "%" and second.low > 0:
            self._narrow(node, 0, second.high - 1)
        elif sign in _MONOTONIC and (sign != "//" or second.low > 0):
            corners = list(itertools.starmap(_MONOTONIC[sign], itertools.product(first, second)))
            self._narrow(node, min(corners), max(corners))
        return self._canonical(node)

    def _bound(self, node: Node, sign: str, other: Range | None) -> None:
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
        known = self.ranges.get(node)
        self.ranges[node] = Range(max(low, known.low), min(high, known.high)) if known else Range(low, high)


def _binary(sign: str, left: Node, right: Node) -> Node:
    return expression(f"{{}} {sign} {{}}", left, right)


def _solved(sign: str, scale: int, offset: int) -> tuple[str, int]:
    """`scale * x + offset sign 0` as a sign and a limit for the integer x."""
    if scale < 0:
        sign, scale, offset = _MIRRORED[sign], -scale, -offset
    return sign, -(offset // scale) if sign in ("<", ">=") else -offset // scale


def _compared(sign: str, first: Range, second: Range) -> bool | None:
    """The outcome of a comparison, if it is the same for all values in the ranges."""
    if sign not in ("==", "!="):
        outcome = COMPARISONS[sign](first.low, second.high)
        return outcome if outcome == COMPARISONS[sign](first.high, second.low) else None
    if first.high < second.low or second.high < first.low:
        return sign == "!="
    return sign == "==" if first.low == first.high == second.low == second.high else None
