"""Replaces norms along the last axis. This works on Dynamo's graph, where each is still one node."""

import inspect
from typing import Any

import torch
from torch.fx import Graph, Node
from torch.nn import functional

from tilewright import kernels
from tilewright.inductor.graphs import Verdicts, described, example, hint

# Each function, and the one that has its parameters in Python.
_NORMS = {
    functional.layer_norm: functional.layer_norm,
    functional.rms_norm: functional.rms_norm,
    torch.rms_norm: functional.rms_norm,
}
# Both compilers run at the speed of a copy, unless a few long rows must each be spread over several SMs.
_MOST_ROWS, _LEAST_WIDTH = 32, 65_536


def replace_norms(graph: Graph, verdicts: Verdicts) -> None:
    for node in [node for node in graph.nodes if node.op == "call_function" and node.target in _NORMS]:
        bound = inspect.signature(_NORMS[node.target]).bind(*node.args, **node.kwargs)
        bound.apply_defaults()
        given, is_layer = bound.arguments, node.target is functional.layer_norm
        x, what = given["input"], f"{'a layer' if is_layer else 'an RMS'} norm of {described(given['input'])}"
        if verdicts.takes(what, x, _obstacle(node, given), _why_slower(example(x), example(node))):
            with graph.inserting_before(node):
                operands = (x, given["weight"], *[given.get("bias")] * is_layer, given["eps"])
                (norm := graph.call_function(_layer_norm if is_layer else _rms_norm, operands)).meta = node.meta
            node.replace_all_uses_with(norm)
            graph.erase_node(node)


def _obstacle(node: Node, given: dict[str, Any]) -> str | None:
    if not isinstance(given["normalized_shape"], list | tuple) or len(given["normalized_shape"]) != 1:
        return "it is not along the last axis alone"
    if not isinstance(given["eps"], int | float):
        return "its eps is not a given constant"
    return None if example(node).dtype == example(given["input"]).dtype else "autocast changes its dtype"


def _why_slower(x: Any, result: Any) -> str | None:
    width = hint(x.shape[-1])
    if width < _LEAST_WIDTH or hint(x.numel()) > _MOST_ROWS * width:
        return "Inductor is as fast at this shape, and can fuse it with its neighbours"
    return "our backward pass is slow on long rows" if result.requires_grad else None


def _layer_norm(x: Any, weight: Any, bias: Any, eps: float) -> Any:
    return kernels.layer_norm(x, weight, bias, eps)


def _rms_norm(x: Any, weight: Any, eps: float) -> Any:
    return kernels.rms_norm(x, weight, eps)
