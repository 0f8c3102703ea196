"""Replaces PyTorch's fused attention nodes, forward and backward."""

import operator
from typing import Any

import torch
from torch.fx import Graph, Node

from tilewright.inductor import epilogues, ops
from tilewright.inductor.graphs import Verdicts, add, are_equal, arguments, described, example, is_tensor
from tilewright.kernels.attention.checks import LARGEST_HEAD

aten = torch.ops.aten
_KINDS = "flash_attention", "flash_attention_for_cpu", "cudnn_attention", "efficient_attention"
_FORWARD = {f"_scaled_dot_product_{kind}": kind for kind in _KINDS}
_BACKWARD = {f"{name}_backward": kind for name, kind in _FORWARD.items()}


def replace_attention(graph: Graph, verdicts: Verdicts) -> None:
    for node in [node for node in graph.nodes if epilogues.name_of(node) in _FORWARD | _BACKWARD]:
        name, given = str(epilogues.name_of(node)), arguments(node)
        q, k, v, mask = given["query"], given["key"], given["value"], given.get("attn_bias", given.get("attn_mask"))
        parts = {user.args[1]: user for user in node.users}
        is_backward, kind = name in _BACKWARD, (_FORWARD | _BACKWARD)[name]
        what = f"attention{' backward' * is_backward} of {described(q)} on {described(k)}"
        obstacle = _obstacle(given, parts, kind, is_backward)
        if verdicts.takes(what, q, obstacle, _why_slower(kind, q, mask, is_backward)):
            with graph.inserting_before(node):
                operands = q, k, v, mask, given["is_causal"], given["scale"]
                (_replace_backward if is_backward else _replace_forward)(graph, operands, given, parts)


def _obstacle(given: dict[str, Any], parts: dict[int, Node], kind: str, is_backward: bool) -> str | None:
    q, k, v = (example(given[name]) for name in ("query", "key", "value"))
    if given["dropout_p"]:
        return "its dropout must draw PyTorch's numbers"
    if given["is_causal"] and not are_equal(q.shape[2:3], k.shape[2:3]):
        return "its causal mask aligns top left"
    if q.dtype == torch.float64 or not all(isinstance(t.shape[3], int) and t.shape[3] <= LARGEST_HEAD for t in (q, v)):
        return f"it is in float64, or its heads are not of a fixed size up to {LARGEST_HEAD}"
    if isinstance(given["scale"], Node) or not all(map(is_tensor, parts.values())):
        return "its scale or its lengths are symbolic"
    is_training = is_backward or max(parts, default=0) > 0
    return "its log-sum-exp is padded" if kind == "efficient_attention" and is_training else None


def _why_slower(kind: str, q: Node, mask: Node | None, is_backward: bool) -> str | None:
    if example(q).dtype == torch.float32:
        return "in float32, ours does not use the tensor cores"
    is_cudnn_ahead = kind == "cudnn_attention" and (is_backward or mask is not None or example(q).shape[2] == 1)
    return "cuDNN is as fast at this" if is_cudnn_ahead else None


def _replace_forward(graph: Graph, operands: tuple[Any, ...], given: dict[str, Any], parts: dict[int, Node]) -> None:
    found = add(graph, ops.attention, *operands, 1 in parts)
    for position, part in parts.items():
        old = example(part)
        if position > 1:
            # The state of a dropout that is off.
            new = add(graph, aten.full.default, [*old.shape], 0, dtype=old.dtype, device=old.device)
        else:
            new = add(graph, operator.getitem, found, position)
            new = add(graph, aten.unsqueeze.default, new, 3) if old.ndim > example(new).ndim else new
        part.replace_all_uses_with(new)


def _replace_backward(graph: Graph, operands: tuple[Any, ...], given: dict[str, Any], parts: dict[int, Node]) -> None:
    lse = given["logsumexp"]
    lse = add(graph, aten.squeeze.dim, lse, 3) if example(lse).ndim > 3 else lse
    found = add(graph, ops.attention_backward, *operands, given["out"], lse, given["grad_out"])
    for position, part in parts.items():
        part.replace_all_uses_with(add(graph, operator.getitem, found, position))
