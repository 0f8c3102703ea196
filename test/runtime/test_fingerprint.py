import dataclasses
import functools
import types

import numpy as np
import pytest

import tilewright as tw
from tilewright.runtime.fingerprint import fingerprint, still_hold
from tilewright.runtime.guards import Guards

SOURCE = """
import functools, types
import numpy as np
import tilewright as tw

SCALE, UNUSED, TABLE, WEIGHTS = 2.0, 0, {"a": [1]}, np.ones(2)
settings = types.ModuleType("settings")
settings.bias = settings.unused = 1

class Layer:
    gain = 1
    def __init__(self):
        self.slope, self.calls = 0.5, 0
    def activate(self, x):
        return x * self.gain
    @property
    def width(self):
        return 1000 + self.slope

layer, other, third = Layer(), Layer(), Layer()

@tw.jit
def helper(x, n=3):
    return helper(x, n - 1) if n else x * SCALE

def counter():
    step = 1
    def bump():
        nonlocal step
        step += 1
    return (lambda x: x + step), bump

stepped, bump = counter()

def kernel(x):
    inner = lambda y: y + TABLE["a"][0] + settings.bias
    return inner(helper(x)) * layer.slope + other.activate(x) + stepped(x) + WEIGHTS[0] + abs(third.width)
"""


def after(statement):
    """Whether the key and the guards of a kernel that reads all kinds of state survive a statement."""
    namespace, guards = {"__name__": "user"}, {}
    exec(SOURCE, namespace)
    before = fingerprint(namespace["kernel"], guards)
    quick = Guards(guards.values())
    exec(statement, namespace)
    assert quick.hold() == still_hold(guards.values())
    return fingerprint(namespace["kernel"]) == before, still_hold(guards.values())


@pytest.mark.parametrize(
    "statement",
    [
        "SCALE = 2",
        "TABLE['a'][0] = 5",
        "WEIGHTS[0] = 3",
        "settings.bias = 2",
        "layer.slope = 0.25",
        "third.slope = 0.25",
        "Layer.gain = 2",
        "other.gain = 2",
        "bump()",
        "helper = lambda x: x",
        "abs = lambda x: x",
        "del SCALE",
    ],
)
def test_a_change_in_what_a_kernel_reads_is_seen(statement):
    assert after(statement) == (False, False)


@pytest.mark.parametrize("statement", ["pass", "UNUSED = 1", "settings.unused = 2", "layer.calls += 1"])
def test_other_changes_are_not(statement):
    assert after(statement) == (True, True)


@dataclasses.dataclass
class Shift:
    by: float

    def __call__(self, x):
        return x + self.by


@pytest.mark.parametrize(
    "make",
    [
        lambda value: value,
        lambda value: lambda x: tw.gelu(x) * value,
        lambda value: lambda x, by=value: x * by,
        lambda value: functools.partial(max, value),
        lambda value: types.SimpleNamespace(by=(value,)),
        Shift,
    ],
)
def test_values_made_afresh_are_keyed_by_content(make):
    values = [1, 1.0, True, 0.0, -0.0, float("nan"), np.float32(1), "1", None, tw.float16]
    keys = [fingerprint(make(value)) for value in values]
    assert keys == [fingerprint(make(value)) for value in values]
    assert len(set(keys)) == len(values)


def test_guards_see_changes_inside_containers_classes_and_frozen_dataclasses():
    class Settings:
        factor = 2

    table, inner = {"rows": [1]}, [1]
    frozen = dataclasses.make_dataclass("Frozen", ["inner"], frozen=True)(inner)
    for value, change in [
        (table, lambda: table["rows"].append(2)),
        (table, lambda: table.update(rows=[3])),
        (table, lambda: table.update(more=1)),
        (Settings, lambda: setattr(Settings, "factor", 3)),
        (frozen, lambda: inner.__setitem__(0, 5)),
    ]:
        before = fingerprint(value, guards := {})
        assert still_hold(guards.values())
        change()
        assert not still_hold(guards.values())
        assert fingerprint(value) != before
