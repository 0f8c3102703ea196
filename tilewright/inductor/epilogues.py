"""Pointwise nodes as an epilogue. It travels as text, so that a cached graph needs nothing from its first process.

The text is JSON: steps, and then the positions of the results. Values are numbered: the accumulators, the extras, and
each step's result. A step is a name and operands, each of which is a list with a value's number, or a constant.
"""

import functools
import json
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx import Node

import tilewright as tw
from tilewright.core.normal_tail import TAIL_END, log2_tail
from tilewright.inductor.graphs import example, is_tensor

_FLOATS = torch.float16, torch.bfloat16, torch.float32


def _same(x: Any) -> Any:
    return x


def _float(x: Any) -> Any:
    return x.to(tw.float32)


def _power(x: Any, exponent: float) -> Any:
    return functools.reduce(operator.mul, [x] * int(exponent)) if exponent in (1, 2, 3, 4) else tw.pow(x, exponent)


def _reciprocal(x: Any) -> Any:
    return tw.divide(1.0, x, approximate=True)


def _quotient(x: Any, y: Any) -> Any:
    return tw.divide(x, y, approximate=True)


def _offset_erf(x: Any) -> Any:
    """Within 2^-22, in half the instructions of an `erf` whose relative error is small."""
    distance = tw.minimum(tw.abs(x) * math.sqrt(2), TAIL_END)
    return tw.copysign(1 - 2 * tw.exp2(log2_tail(distance)), x)


_OPERATORS = {
    name: getattr(operator, name) for name in ("add", "sub", "mul", "neg", "eq", "ne", "lt", "le", "gt", "ge")
}
_MATHS = "abs cos erf exp exp2 expm1 log log1p maximum minimum relu rsqrt sigmoid sin sqrt tanh where fma"
_STEPS: dict[str, Callable[..., Any]] = _OPERATORS | {
    **{name: getattr(tw, name) for name in _MATHS.split()},
    **{"clamp_min": tw.maximum, "clamp_max": tw.minimum, "pow": _power, "div": _quotient, "reciprocal": _reciprocal},
    **{"convert_element_type": _float, "reshape": _same, "view": _same, "offset_erf": _offset_erf},
}
_WITH_ONE_OPERAND = "convert_element_type", "reshape", "view"


def name_of(node: Node) -> str | None:
    is_op = node.op == "call_function" and getattr(node.target, "namespace", None) in ("aten", "prims")
    return node.target.overloadpacket.__name__ if is_op else None


def step_of(node: Node) -> str | None:
    """An `erf` that is only added to one, as in a GELU, needs only a small absolute error."""
    is_offset = all(name_of(user) == "add" and user.args[1] == 1 and not user.kwargs for user in node.users)
    return "offset_erf" if name_of(node) == "erf" and is_offset else name_of(node)


def is_reshape(node: Node) -> bool:
    return node.target in (torch.ops.aten.reshape.default, torch.ops.aten.view.default)


def operands_of(node: Node) -> Sequence[Any]:
    return node.args[:1] if name_of(node) in _WITH_ONE_OPERAND else node.args  # type: ignore[no-any-return]


def is_expressible(node: Node) -> bool:
    """Arithmetic is in f32, as Inductor's is."""
    if (name := name_of(node)) not in _STEPS or node.kwargs or not is_tensor(node):
        return False
    if name == "view" and not is_reshape(node):
        return False
    tensors = [each for each in operands_of(node) if not isinstance(each, int | float)]
    is_test = name in ("eq", "ne", "lt", "le", "gt", "ge")
    if example(node).dtype not in _FLOATS and not (is_test or (is_reshape(node) and example(node).dtype == torch.bool)):
        return False
    if name == "pow" and not (is_tensor(node.args[0]) and isinstance(node.args[1], int | float)):
        return False
    return all(is_tensor(each) and example(each).dtype in (*_FLOATS, torch.bool) for each in tensors)


def as_text(inputs: Sequence[Any], steps: Sequence[Any], results: Sequence[Node]) -> str:
    """`steps` are (node, name, operands)."""
    numbers = {node: number for number, node in enumerate([*inputs, *(step[0] for step in steps)])}

    def written(operand: Any) -> Any:
        return float(operand) if isinstance(operand, int | float) else [numbers[operand]]

    lines = [[name, *map(written, operands)] for _, name, operands in steps]
    return json.dumps([*lines, [numbers[result] for result in results]])


@functools.lru_cache(1024)
def from_text(text: str) -> Callable[..., Any]:
    *lines, results = json.loads(text)
    steps = tuple((name, *(each[0] if isinstance(each, list) else each for each in rest)) for name, *rest in lines)
    return functools.partial(_evaluate, steps, tuple(results))


def _evaluate(steps: Any, results: tuple[int, ...], *inputs: Any) -> tuple[Any, ...]:
    """An int names a value, and a float is itself."""
    values = inputs
    for name, *operands in steps:
        values = (*values, _STEPS[name](*[values[each] if isinstance(each, int) else each for each in operands]))
    return tuple([values[at] for at in results])
