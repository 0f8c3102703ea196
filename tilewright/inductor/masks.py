"""Drops an attention mask that hides nothing, or only the future. This works on Dynamo's graph.

Under `torch.compile`, `transformers` builds a mask from `arange` even where it needs none. PyTorch then takes a slower
kernel, or for a mask that is the same for all keys, plain products in f32.
"""

from typing import Any

import torch
from torch._subclasses.fake_tensor import unset_fake_temporarily
from torch.fx import Graph, Node
from torch.nn import functional
from torch.utils._python_dispatch import TorchDispatchMode

from tilewright.inductor.graphs import Verdicts, described, example, is_tensor

_PARAMETERS = "query", "key", "value", "attn_mask", "dropout_p", "is_causal"
_MOST_ELEMENTS = 1 << 30


def drop_masks(graph: Graph, verdicts: Verdicts) -> None:
    meanings: dict[Node, str | None] = {}
    for node in graph.find_nodes(op="call_function", target=functional.scaled_dot_product_attention):
        given = dict(zip(_PARAMETERS, node.args, strict=False)) | dict(node.kwargs)
        if not is_tensor(mask := given.get("attn_mask")) or given.get("is_causal"):
            continue
        if mask not in meanings:
            meanings[mask] = _meaning(_value_of(mask))
        if meanings[mask] and verdicts.takes(
            f"a mask of {described(mask)} that hides {meanings[mask]}", mask, None, None
        ):
            node.args, node.kwargs = (), given | {"attn_mask": None, "is_causal": meanings[mask] == "the future"}


def _meaning(mask: Any) -> str | None:
    if mask is None or mask.ndim < 2:
        return None
    seen, hidden = (mask, ~mask) if mask.dtype == torch.bool else (mask == 0, mask <= torch.finfo(mask.dtype).min)
    if seen.all():
        return "nothing"
    rows, columns = mask.shape[-2:]
    is_past = mask.new_ones(rows, columns, dtype=torch.bool).tril()
    return "the future" if rows == columns and torch.where(is_past, seen, hidden).all() else None


class _Repeatable(TorchDispatchMode):  # type: ignore[misc]
    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if torch.Tag.nondeterministic_seeded in op.tags or op.namespace != "aten":
            raise RuntimeError(f"{op} may give another result when the graph runs")
        return op(*args, **(kwargs or {}))


def _value_of(mask: Node) -> Any:
    """None unless it follows from none of the graph's inputs."""
    needed, pending = set[Node](), [mask]
    while pending:
        if (node := pending.pop()) not in needed:
            needed.add(node)
            pending += node.all_input_nodes
    if not all(map(_is_plain, needed)):
        return None
    part = Graph()
    copies: dict[Node, Node] = {}
    for node in (node for node in mask.graph.nodes if node in needed):
        copies[node] = part.node_copy(node, copies.__getitem__)
    part.output(copies[mask])
    try:
        with unset_fake_temporarily(), _Repeatable():
            return torch.fx.Interpreter(torch.nn.Module(), graph=part).run()
    except RuntimeError:
        return None


def _is_plain(node: Node) -> bool:
    """Whether a node makes a tensor of a fixed size, which nothing changes later."""
    if node.op not in ("call_function", "call_method") or not is_tensor(node):
        return False
    tensor = example(node)
    is_fixed = isinstance(tensor.numel(), int) and tensor.numel() <= _MOST_ELEMENTS
    return is_fixed and not tensor.is_inference() and tensor._version == 0
