"""Generated code gives what the traced Python gives, for every input that it accepts."""

import itertools
import math
import random

import numpy as np
import pytest

import tilewright as tw
from tilewright.runtime.symbolic import symbols
from tilewright.runtime.symbolic.bounds import COMPARISONS, merged
from tilewright.runtime.symbolic.expressions import Inputs, Untraceable, Writer, constant, expression
from tilewright.runtime.symbolic.integers import Range
from tilewright.runtime.symbolic.path import Path
from tilewright.runtime.symbolic.tree import Tree


class Traced:
    """A function of numbers, called as a launch calls it: through the tree, and by a new trace if that has no path."""

    def __init__(self, function, most_pins=None, least=-(2**63)):
        self.function, self.tree, self.known = function, Tree("numbers", most_pins), Range(least, 2**63)

    def __call__(self, *numbers):
        try:
            found = self.tree.find(numbers)
        except ArithmeticError:
            found = None
        if found is None:
            path = Path(self.tree)
            given = symbols.parameter(path, "numbers", Inputs.SIZES, numbers)
            inputs = [symbols.item(given, index) for index in range(len(numbers))]
            integers = [each.node for each in inputs if type(each.value) is int]
            path.integers.ranges.update(dict.fromkeys(integers, self.known))
            with symbols.in_use():
                result = symbols.node_of((self.function(*inputs),))
            self.tree.add(list(path.conditions), result)
            found = self.tree.find(numbers)
        return found[0]


def random_expression(draw, depth):
    if not depth:
        return draw.choice(["a", "b", "c", "a", "b", str(draw.choice([-3, 0, 1, 1, 2, 8]))])
    x, y, z = (random_expression(draw, draw.randrange(depth)) for _ in range(3))
    test = draw.choice(["<", "<=", "==", "!=", ">", ">="])
    arithmetic = [f"({x} {sign} {y})" for sign in ("+", "-", "*", "//", "%", "&", "|")]
    undone = [f"({x} * {y} // {y})", f"({y} * {x} % {y})", f"({x} + 3 - 3)", f"(-(-{x} // 4))", f"({x} - 1 + 2)"]
    tested = [f"({x} if {y} {test} {z} else {z})", f"({x} {test} {y})", f"({x} or {y})", f"min({x}, {y})", f"abs({x})"]
    return draw.choice(
        [*arithmetic, *undone, *tested * 2, f"extreme(max, {x} + 0, {y} + 0)", f"({x} + 0).bit_length()"]
    )


@pytest.mark.parametrize("seed", range(4))
def test_random_arithmetic(seed):
    draw, reused = random.Random(seed), 0
    for _ in range(60):
        text = f"lambda a, b, c: ({', '.join(random_expression(draw, 3) for _ in range(3))})"
        function = eval(text, {"extreme": symbols.extreme})
        traced = Traced(function)
        for _ in range(25):
            numbers = [draw.choice([0, 1, 2, draw.randint(-9, 9), draw.randint(0, 99)]) for _ in range(3)]
            try:
                expected = function(*numbers)
            except ZeroDivisionError:
                with pytest.raises(ZeroDivisionError):
                    traced(*numbers)
                continue
            paths = traced.tree.paths
            assert repr(traced(*numbers)) == repr(expected), (text, numbers)
            reused += traced.tree.paths == paths
    assert reused > 300


def random_sizing(draw, steps):
    """As host code does, it scales, shifts, divides and tests a few numbers again and again."""
    names, lines = ["a", "b", "c"], ["def function(a, b, c):"]
    for step in range(steps):
        x, y, z = draw.choice(names[-3:]), draw.choice(names), draw.choice(names)
        small, divisor = draw.randint(-4, 6), draw.choice([2, 3, 4, 8, -2])
        test = f"{draw.choice([x, y])} {draw.choice([*COMPARISONS, '=='])} {draw.choice([small, small, z])}"
        sums = [f"{x} + {y}", f"{y} - {x}", f"{small} - {x}", f"{x} * {divisor}", f"{x} * {divisor} + {small}"]
        products = [f"{x} * {draw.choice('abc')}", f"({y} - 1) * a + (a - 1)"]
        divisions = [f"{x} // {divisor}", f"{x} % {divisor}", f"-(-{x} // {divisor})", f"{x} // ({y} or 1)"]
        tested = [f"{x} if {test} else {y}"] * 5 + [f"extreme(min, {x}, {y})", f"abs({x})"]
        remainders = [f"({x} * {draw.choice([2, 4, 8])} + {small}) % {divisor}", f"{x} * 2 % 8"]
        lines.append(f"v{step} = {draw.choice([*sums, *products, *divisions, *remainders, *tested])}")
        names.append(f"v{step}")
    return "\n    ".join([*lines, f"return {', '.join(names)}"])


@pytest.mark.parametrize("least", [-5, 0, 1])
def test_simplified_integers_keep_their_values(least):
    draw, reused = random.Random(least), 0
    for _ in range(50):
        exec(text := random_sizing(draw, 10), names := {"extreme": symbols.extreme})
        traced = Traced(function := names["function"], least=least)
        for _ in range(60):
            numbers, paths = [draw.randint(least, least + draw.choice([3, 10])) for _ in range(3)], traced.tree.paths
            assert traced(*numbers) == function(*numbers), (text, numbers)
            reused += traced.tree.paths == paths
    assert reused > 2000


def test_every_small_linear_expression_divides_as_python_does():
    for scale, offset, divisor in itertools.product((-4, -1, 2, 3, 4), range(-3, 5), (-2, 2, 4, 6, 8)):

        def function(a, b):
            # Each sum is first met negated, so the others are made from its opposite.
            return [divmod(each * scale + offset, divisor) for each in (5 - a - b, a + b, a)]  # noqa: B023

        traced = Traced(function)
        assert [traced(a, 1) for a in range(-8, 8)] == [function(a, 1) for a in range(-8, 8)]


def test_what_is_said_in_two_ways_is_computed_and_tested_once():
    def function(rows, columns, pitch):
        last = (rows - 1) * pitch + (columns - 1)
        assert last < 1000 and pitch * 2 % 16 == 0 and pitch != 1
        assert 2 * (columns + pitch * rows - pitch) <= 2000 and pitch * 4 % 128 == 0
        return (rows - 1) * columns + columns, pitch - pitch % 8

    traced = Traced(function, least=1)
    assert traced(3, 20, 32) == (60, 32)
    source = traced.tree.find.source
    assert [source.count(sign) for sign in (" and ", "*", "%")] == [1, 2, 1], source


@pytest.mark.parametrize(
    "function",
    [
        lambda n: len(range(n)),
        lambda n: [0] * n,
        lambda n: "abcdefgh"[n],
        lambda n: {2: "two"}.get(n),
        lambda n: f"{n:03} {n!r} {n}",
        lambda n: math.sqrt(n) + n**2 + 2**n + round(n / 3) + math.ceil(n / 2),
        lambda n: np.arange(n).tolist() + np.array([n, 1]).tolist(),
        lambda n: float(np.float32(0.1) * n),
        lambda n: n.to_bytes(2, "little"),
        lambda n: (isinstance(n, int), isinstance(n / 2, float), n == "3", n in (None, 3)),
    ],
)
def test_code_that_needs_the_plain_number_is_still_right(function):
    traced = Traced(function)
    assert [traced(n) for n in (2, 3, 5, 3, 2)] == [function(n) for n in (2, 3, 5, 3, 2)]


def test_a_pin_tells_the_zeros_apart_and_finds_nan():
    traced = Traced(lambda x: str(x - 1.0 if x > 0 else x * 0.0) + str((x - x) * math.inf))
    assert [traced(x) for x in (1.0, -1.0, 1.0, -2.0)] == ["0.0nan", "-0.0nan"] * 2
    assert traced.tree.paths == 2


def test_powers_of_two_and_tile_counts_share_paths():
    traced = Traced(lambda n: (tw.next_power_of_2(n), tw.cdiv(n, 48)))
    assert [traced(n) for n in range(33, 129)] == [(64 if n <= 64 else 128, -(-n // 48)) for n in range(33, 129)]
    assert traced.tree.paths == 2


def test_an_opaque_function_forks_only_on_what_is_no_number():
    @tw.opaque
    def choose(n, *, step):
        assert type(n) is int
        return "odd" if n % 2 else "even", n // step if n < 50 else n / step

    traced = Traced(lambda n: choose(n, step=3))
    assert repr([traced(n) for n in range(100)]) == repr([choose(n, step=3) for n in range(100)])
    assert traced.tree.paths == 4


def test_equal_objects_from_an_opaque_function_share_a_path():
    choose = tw.opaque(lambda n: frozenset({n % 3}))
    traced = Traced(choose)
    assert [traced(n) for n in range(30)] == [choose(n) for n in range(30)]
    assert traced.tree.paths == 3


def test_pins_and_depth_are_limited():
    traced = Traced(lambda n: int(n), most_pins=3)
    assert [traced(n) for n in (4, 5, 6, 4)] == [4, 5, 6, 4]
    with pytest.raises(Untraceable, match="keeps changing"):
        traced(7)
    with pytest.raises(Untraceable, match="steps to compute"):
        Traced(lambda n: sum(n // divisor for divisor in range(2, 500)))(3)


def test_text_never_becomes_code():
    text = "'); raise SystemExit  # {0}\n"
    assert Traced(lambda n: (text, n + 1))(1) == (text, 2)


@pytest.mark.parametrize("seed", range(4))
def test_merged_bounds_admit_the_same_numbers(seed):
    draw, number = random.Random(seed), expression("x", inputs=Inputs.SIZES)
    for _ in range(300):
        signs = draw.choices([*COMPARISONS], k=draw.randint(2, 4))
        bounds = [expression(f"{{}} {sign} {{}}", number, constant(draw.randint(-2, 2))) for sign in signs]
        for divisor in draw.sample([1, 2, 3, 4], draw.randint(0, 2)):
            remainder = expression("{} % {}", number, constant(divisor))
            bounds.append(expression("{} == {}", remainder, constant(draw.choice([0, 0, 1]))))
        draw.shuffle(bounds)
        given, joined = (
            " and ".join(Writer([]).text(each, {}) for each in tests) for tests in (bounds, merged(bounds))
        )
        for x in (math.nan, *np.arange(-4, 6.5, 0.5)):
            assert eval(given, {"x": x}) == eval(joined, {"x": x}), (given, joined)
