"""Replaces a last linear layer and its cross entropy. This works on Dynamo's graph, before it is differentiated."""

import inspect
from typing import Any

import torch
from torch.fx import Graph, Node
from torch.nn import functional

from tilewright import kernels
from tilewright.inductor.graphs import Verdicts, are_equal, described, example, hint, is_tensor

_KEEPING_VALUES = "view", "reshape", "flatten", "float", "contiguous", "to"
_PLAIN = {"weight": None, "size_average": None, "reduce": None, "reduction": "mean", "label_smoothing": 0}
# Fewer logits than this take too little memory to matter.
_LEAST_LOGITS = 1 << 27


def replace_losses(graph: Graph, verdicts: Verdicts) -> None:
    for node in graph.find_nodes(op="call_function", target=functional.cross_entropy):
        bound = inspect.signature(functional.cross_entropy).bind(*node.args, **node.kwargs)
        bound.apply_defaults()
        given, chain = bound.arguments, _chain(bound.arguments["input"])
        if (linear := chain[-1]).target is not functional.linear:
            continue
        x, w, bias = (*linear.args, *linear.kwargs.values(), None)[:3]
        is_small = hint(example(linear).numel()) < _LEAST_LOGITS
        what = f"a cross entropy of {described(linear)} logits"
        if verdicts.takes(what, x, _obstacle(given, chain, bias), "they are few" if is_small else None):
            with graph.inserting_before(node):
                operands = x, w, given["target"], given["ignore_index"], example(linear).dtype, example(node).dtype
                (loss := graph.call_function(_loss, operands)).meta = node.meta
            node.replace_all_uses_with(loss)
            for unused in (node, *chain):
                graph.erase_node(unused)


def _chain(logits: Node) -> list[Node]:
    """The logits, and the nodes that they are only a view or a conversion of."""
    chain = [logits]
    while chain[-1].op == "call_method" and chain[-1].target in _KEEPING_VALUES:
        chain.append(chain[-1].args[0])
    return chain


def _obstacle(given: dict[str, Any], chain: list[Node], bias: Any) -> str | None:
    logits, labels, made = example(chain[0]), example(given["target"]), example(chain[-1])
    if any(len(node.users) > 1 for node in chain):
        return "the logits are used elsewhere too"
    if bias is not None or any(is_tensor(given[name]) or given[name] != usual for name, usual in _PLAIN.items()):
        return "it has a bias, weights, smoothing or another reduction than the mean"
    is_matrix = logits.ndim == 2 and are_equal(logits.shape[1:], made.shape[-1:]) and logits.device == made.device
    if not is_matrix or labels.is_floating_point() or not isinstance(given["ignore_index"], int):
        return "it does not have one class for each row"
    return f"it is in {made.dtype}" if made.dtype == torch.float64 else None


def _loss(x: Any, w: Any, labels: Any, ignore_index: int, operands: torch.dtype, result: torch.dtype) -> Any:
    rows = x.reshape(-1, x.shape[-1]).to(operands)
    return kernels.linear_cross_entropy(rows, w.to(operands), labels, ignore_index).to(result)
