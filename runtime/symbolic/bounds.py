"""Joins the conditions that test one number against constants, since a path narrows most sizes several times."""

import operator
from collections.abc import Sequence

from tilewright.runtime.symbolic.expressions import Node, constant, expression

COMPARISONS = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
}


def sign_of(node: Node) -> str:
    return (node.template or "").strip("{} ")


def merged(conditions: Sequence[Node]) -> list[Node]:
    """Conditions that hold when all of these do. A number is tested where it first was, so its guards still lead."""
    groups: dict[tuple[Node, bool], list[Node]] = {}
    for condition in conditions:
        if _divisor_in(condition):
            key = condition.operands[0].operands[0], True
        else:
            key = (condition.operands[0], True) if _is_bound(condition) else (condition, False)
        groups.setdefault(key, []).append(condition)
    return [each for (number, _), group in groups.items() for each in (_fewer(number, group) if group[1:] else group)]


def _is_bound(condition: Node) -> bool:
    return sign_of(condition) in COMPARISONS and type(condition.operands[1].constant) is int


def _divisor_in(condition: Node) -> int | None:
    """The constant of which a number must be a multiple."""
    is_zero = sign_of(condition) == "==" and condition.operands[1] is constant(0)
    divisor = is_zero and sign_of(condition.operands[0]) == "%" and condition.operands[0].operands[1].constant
    return divisor if type(divisor) is int and divisor > 0 else None


def _fewer(number: Node, tests: list[Node]) -> list[Node]:
    divisors = {divisor: test for test in tests if (divisor := _divisor_in(test))}
    multiples = [test for own, test in divisors.items() if all(other == own or other % own for other in divisors)]

    def is_implied(bound: Node) -> bool:
        return sign_of(bound) == "!=" and any(bound.operands[1].constant % divisor for divisor in divisors)

    return [*_joined(number, [test for test in tests if not _divisor_in(test) and not is_implied(test)]), *multiples]


def _joined(number: Node, bounds: list[Node]) -> list[Node]:
    tests = [(sign_of(bound), bound.operands[1].constant) for bound in bounds]

    def admits(value: int, signs: Sequence[str]) -> bool:
        return all(COMPARISONS[sign](value, limit) for sign, limit in tests if sign in signs)

    if equalities := [bound for bound, (sign, _) in zip(bounds, tests, strict=True) if sign == "=="]:
        return equalities[:1] if admits(equalities[0].operands[1].constant, [*COMPARISONS]) else bounds
    # At equal limits, the strict sign is the stronger.
    low = max(((limit, sign == ">") for sign, limit in tests if sign in (">", ">=")), default=None)
    high = min(((limit, sign == "<=") for sign, limit in tests if sign in ("<", "<=")), default=None)
    holes = [limit for sign, limit in tests if sign == "!=" and admits(limit, ("<", "<=", ">", ">="))]
    before = f"{low[0]} {'<' if low[1] else '<='} " if low else ""
    after = f" {'<=' if high[1] else '<'} {high[0]}" if high else ""
    within = [expression(f"{before}{{}}{after}", number)] if low or high else []
    return [*within, *(expression("{} != {}", number, constant(limit)) for limit in holes)]
