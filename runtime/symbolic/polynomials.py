"""Sums of products of integers, in a form that is the same however they were computed."""

import math
import operator
from collections.abc import Iterable
from typing import NamedTuple, TypeAlias

from tilewright.runtime.symbolic.expressions import Node

# Its factors, from the oldest. The constant term has none.
Monomial: TypeAlias = tuple[Node, ...]
# Each term's coefficient, which is not zero.
Polynomial: TypeAlias = dict[Monomial, int]

# A product of sums grows exponentially, and a large one would save nothing.
_MOST_TERMS, _HIGHEST_DEGREE = 16, 6
_age = operator.attrgetter("age")


class Factored(NamedTuple):
    """`scale * core + offset`. Polynomials that differ only in those two numbers have one core."""

    core: tuple[tuple[Monomial, int], ...]
    scale: int
    offset: int


def of_number(number: int) -> Polynomial:
    return {(): number} if number else {}


def combined(sign: str, left: Polynomial, right: Polynomial) -> Polynomial | None:
    """The sum, difference or product, unless it is too large."""
    if sign == "*":
        terms = [(tuple(sorted(a + b, key=_age)), left[a] * right[b]) for a in left for b in right]
    else:
        terms = [*left.items(), *[(monomial, times if sign == "+" else -times) for monomial, times in right.items()]]
    result = _summed(terms)
    return result if len(result) <= _MOST_TERMS and max(map(len, result), default=0) <= _HIGHEST_DEGREE else None


def _summed(terms: Iterable[tuple[Monomial, int]]) -> Polynomial:
    sums: Polynomial = {}
    for monomial, times in terms:
        sums[monomial] = sums.get(monomial, 0) + times
    return {monomial: times for monomial, times in sums.items() if times}


def quotient(dividend: Polynomial, divisor: Polynomial) -> Polynomial | None:
    """None unless the divisor is one term, and a factor of each of the dividend's."""
    if len(divisor) != 1:
        return None
    ((factors, scale),), result = divisor.items(), {}
    for monomial, times in dividend.items():
        if times % scale or any(monomial.count(factor) < factors.count(factor) for factor in factors):
            return None
        rest = list(monomial)
        for factor in factors:
            rest.remove(factor)
        result[tuple(rest)] = times // scale
    return result


def factored(polynomial: Polynomial) -> Factored:
    terms, offset = [term for term in polynomial.items() if term[0]], polynomial.get((), 0)
    if not terms:
        return Factored((), 0, offset)
    terms.sort(key=lambda term: [*map(_age, term[0])])
    scale = math.gcd(*[times for _, times in terms]) * (1 if terms[0][1] > 0 else -1)
    return Factored(tuple([(monomial, times // scale) for monomial, times in terms]), scale, offset)
