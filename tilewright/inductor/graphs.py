"""What the replacements share: a node's example, new nodes, and the record of what was taken and what was left."""

import operator
from collections import Counter
from typing import Any

import torch
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import statically_known_true

from tilewright.runtime.cuda import driver
from tilewright.runtime.cuda.gpu import gpu_at

# For an extent that depends on data.
_SOME_EXTENT = 1024


def example(node: Node) -> Any:
    return node.meta.get("val", node.meta.get("example_value"))


def is_tensor(value: object) -> bool:
    return isinstance(value, Node) and isinstance(example(value), torch.Tensor)


def hint(extent: Any) -> int:
    """Its value in the call being compiled. Asking this way adds no guard."""
    known = extent.node.hint if isinstance(extent, torch.SymInt) else extent
    return _SOME_EXTENT if known is None else int(known)


def are_equal(first: Any, second: Any) -> bool:
    """Whether two shapes are the same in every call that the graph serves."""
    return len(first) == len(second) and all(map(statically_known_true, map(operator.eq, first, second)))


def described(node: Node) -> str:
    return "x".join(map(str, example(node).shape))


def add(graph: torch.fx.Graph, target: Any, *args: Any, **kwargs: Any) -> Node:
    """A new node, with its example."""
    node = graph.call_function(target, args, kwargs)
    given, named = torch.fx.map_arg((args, kwargs), example)
    with torch._inductor.virtualized.V.fake_mode:
        node.meta["val"] = target(*given, **named)
    return node


def arguments(node: Node) -> dict[str, Any]:
    """Those of a call of an aten op, by name and with their defaults."""
    schema = node.target._schema.arguments
    defaults = {each.name: each.default_value for each in schema}
    return defaults | dict(zip(defaults, node.args, strict=False)) | dict(node.kwargs)


class Verdicts:
    """Under `tw.simulate` a graph is there to be checked, so speed is no reason to leave a node."""

    def __init__(self, is_simulated: bool) -> None:
        self.is_simulated = is_simulated
        self.lines: Counter[str] = Counter()

    def takes(self, what: str, operand: Node, obstacle: str | None, slower: str | None, gain: str = "") -> bool:
        """`obstacle` says why we cannot take a node, and `slower` why we would rather not."""
        reason = self._misplacement(example(operand).device) or obstacle or (None if self.is_simulated else slower)
        self.lines[f"left {what}: {reason}" if reason else f"took {what}{gain}"] += 1
        return reason is None

    def _misplacement(self, device: torch.device) -> str | None:
        if self.is_simulated:
            return None
        if device.type != "cuda":
            return f"it is on the {device.type} device"
        if reason := driver.missing() or gpu_at(device.index).unsupported:
            return reason
        target = gpu_at(device.index).target
        return None if target.mma and target.mma.name == "wgmma" else f"our speed on {target} has not been measured"
