"""Joins the conditions that compare one number with constants, since a path narrows most sizes several times."""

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
        is_bound = sign_of(condition) in COMPARISONS and type(condition.operands[1].constant) is int
        groups.setdefault((condition.operands[0] if is_bound else condition, is_bound), []).append(condition)
    return [each for (number, _), group in groups.items() for each in (_joined(number, group) if group[1:] else group)]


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
