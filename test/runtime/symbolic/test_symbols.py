"""Generated code gives what the traced Python gives, for every input that it accepts."""

import math
import random

import numpy as np
import pytest

import tilewright as tw
from tilewright.runtime.symbolic import symbols
from tilewright.runtime.symbolic.bounds import COMPARISONS, merged
from tilewright.runtime.symbolic.expressions import Inputs, Untraceable, Writer, constant, expression
from tilewright.runtime.symbolic.path import Path, Range
from tilewright.runtime.symbolic.tree import Tree


class Traced:
    """A function of numbers, called as a launch calls it: through the tree, and by a new trace if that has no path."""

    def __init__(self, function, most_pins=None):
        self.function, self.tree = function, Tree("numbers", most_pins)

    def __call__(self, *numbers):
        try:
            found = self.tree.find(numbers)
        except ArithmeticError:
            found = None
        if found is None:
            path = Path(self.tree)
            given = symbols.parameter(path, "numbers", Inputs.SIZES, numbers)
            inputs = [symbols.item(given, index) for index in range(len(numbers))]
            path.ranges.update({each.node: Range(-(2**63), 2**63) for each in inputs if type(each.value) is int})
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


def test_pins_and_depth_are_limited():
    traced = Traced(lambda n: int(n), most_pins=3)
    assert [traced(n) for n in (4, 5, 6, 4)] == [4, 5, 6, 4]
    with pytest.raises(Untraceable, match="keeps changing"):
        traced(7)
    with pytest.raises(Untraceable, match="steps to compute"):
        Traced(lambda n: sum([n] * 500))(3)


def test_text_never_becomes_code():
    text = "'); raise SystemExit  # {0}\n"
    assert Traced(lambda n: (text, n + 1))(1) == (text, 2)


@pytest.mark.parametrize("seed", range(4))
def test_merged_bounds_admit_the_same_numbers(seed):
    draw, number = random.Random(seed), expression("x", inputs=Inputs.SIZES)
    for _ in range(300):
        signs = draw.choices([*COMPARISONS], k=draw.randint(2, 4))
        bounds = [expression(f"{{}} {sign} {{}}", number, constant(draw.randint(-2, 2))) for sign in signs]
        given, joined = (
            " and ".join(Writer([]).text(each, {}) for each in tests) for tests in (bounds, merged(bounds))
        )
        for x in (math.nan, *np.arange(-3, 3.5, 0.5)):
            assert eval(given, {"x": x}) == eval(joined, {"x": x}), (given, joined)
