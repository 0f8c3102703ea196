"""Replaces products, each with the pointwise nodes that follow it, and with a neighbour whose result those also use."""

import math
import operator
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch._inductor.pattern_matcher import stable_topological_sort
from torch.fx import Graph, Node

from tilewright.inductor import epilogues, ops
from tilewright.inductor.graphs import Verdicts, add, are_equal, arguments, described, example, hint, is_tensor

aten = torch.ops.aten
# What an H100 does in a microsecond. Only the ratios matter.
_BYTES, _TENSOR_OPERATIONS, _PLAIN_OPERATIONS, _LAUNCH = 3e6, 7e8, 5e7, 2.0
# How far we may fall behind cuBLAS on the product itself, with tensor cores and without.
_RISK, _PLAIN_RISK = 0.03, 0.2
# The tensor cores stand still during an epilogue. Its instructions in a microsecond, and those of the long steps.
_INSTRUCTIONS = 1.7e7
_LONG_STEPS = {"erf": 24, "offset_erf": 10, "tanh": 16, "sigmoid": 6, "exp": 4} | dict.fromkeys(
    ("cos", "sin", "log", "log1p", "expm1"), 24
)
_MOST_STEPS, _MOST_WHOLE_EXTRAS, _MOST_RESULTS = 48, 2, 3
_REDUCTIONS = {"sum", "mean", "var_mean", "amax", "amin", "prepare_softmax_online"}


class _Fusion(NamedTuple):
    """`members` follow from the products, and `helpers` from the `extras` alone. All are in the graph's order."""

    products: list[Node]
    members: list[Node]
    helpers: list[Node]
    extras: list[Node]
    saved_bytes: int


def replace_products(graph: Graph, verdicts: Verdicts) -> None:
    for node in [node for node in graph.nodes if _is_product(node)]:
        if not node.users:
            continue
        a, b = _factors(node)
        groups = [[node], *([node, other] for other in _neighbours(node) if _can_join(node, other))]
        fusion = max(filter(None, map(_best_fusion, groups)), key=lambda each: each.saved_bytes)
        what = f"{'two products' if len(fusion.products) > 1 else 'a product'} of {described(a)} and {described(b)}"
        names = dict.fromkeys(epilogues.name_of(each) for each in fusion.members if _computes(each))
        gain = f", with {', '.join(map(str, names))}" if names else ""
        if verdicts.takes(what, a, _obstacle(a, b), _why_slower(fusion), gain):
            _replace(graph, fusion)


def replace_grouped_products(graph: Graph, verdicts: Verdicts) -> None:
    for node in graph.find_nodes(op="call_function", target=aten._grouped_mm.default):
        a, b, ends, bias, dtype = arguments(node).values()
        is_usual = (example(a).ndim, example(b).ndim) == (2, 3) and bias is None and dtype in (None, example(a).dtype)
        obstacle = None if is_usual else "its groups are not runs of rows"
        if verdicts.takes(f"a grouped product of {described(a)} and {described(b)}", a, obstacle, None):
            with graph.inserting_before(node):
                node.replace_all_uses_with(add(graph, ops.grouped_product, a, b, ends))


def _is_product(node: Node) -> bool:
    return node.target is aten.mm.default or (node.target is aten.addmm.default and not node.kwargs)


def _factors(product: Node) -> tuple[Node, Node]:
    return product.args[-2], product.args[-1]


def _computes(node: Node) -> bool:
    return not epilogues.is_reshape(node) and epilogues.name_of(node) != "convert_element_type"


def _left_of(product: Node) -> Node:
    """Each linear layer flattens its input for itself, and under autocast converts it."""
    a = _factors(product)[0]
    while epilogues.is_reshape(a) or _is_narrowing(a):
        a = a.args[0]
    return a


def _is_narrowing(node: Node) -> bool:
    return epilogues.name_of(node) == "convert_element_type" and example(node.args[0]).dtype == torch.float32


def _neighbours(product: Node) -> list[Node]:
    products = (node for node in product.graph.nodes if _is_product(node) and node.users and node is not product)
    return [other for other in products if _left_of(other) is _left_of(product)]


def _can_join(product: Node, other: Node) -> bool:
    if example(other).dtype != example(product).dtype:
        return False
    first, second = (example(_factors(each)[1]) for each in (product, other))
    return are_equal((*first.shape, *first.stride()), (*second.shape, *second.stride()))


def _obstacle(a: Node, b: Node) -> str | None:
    if example(a).dtype not in (torch.float16, torch.bfloat16, torch.float32):
        return f"it is in {example(a).dtype}"
    return None if isinstance(example(b).shape[1], int) else "its width varies"


def _uses_tf32(product: Node) -> bool:
    is_allowed = getattr(torch.backends.cuda.matmul, "fp32_precision", None) == "tf32"
    return is_allowed and example(product).is_cuda


def _why_slower(fusion: _Fusion) -> str | None:
    """Our product is taken to be a little slower than cuBLAS's, so the traffic that fusing saves must repay that."""
    if fusion.saved_bytes <= 0:
        return "nothing that follows it would save a pass over memory"
    a, b = map(example, _factors(fusion.products[0]))
    if any(max(map(hint, each.stride())) * each.itemsize % 16 for each in (a, b)):
        return "its rows do not start at multiples of 16 bytes"
    (m, k), n = map(hint, a.shape), hint(b.shape[1]) * len(fusion.products)
    is_plain = a.dtype == torch.float32 and not _uses_tf32(fusion.products[0])
    rate = _PLAIN_OPERATIONS if is_plain else _TENSOR_OPERATIONS * 2 / a.itemsize
    risk = max(2 * m * n * k / rate, (m + n) * k * a.itemsize / _BYTES) * (_PLAIN_RISK if is_plain else _RISK)
    steps = sum(_LONG_STEPS.get(str(epilogues.step_of(each)), 1) for each in fusion.members if _computes(each))
    gain = (fusion.saved_bytes / _BYTES - steps / _INSTRUCTIONS) * m * hint(b.shape[1]) + _LAUNCH
    return None if gain > risk else f"fusing would save only about {max(gain, 0):.0f} µs"


def _fits(operand: Any, user: Node) -> bool:
    """Whether an operand has one value, or one for each row, column or element of its user, seen as a matrix."""
    if not is_tensor(operand):
        return True
    own, whole = example(operand).shape, example(user).shape
    if epilogues.is_reshape(user):
        return are_equal(own[-1:], whole[-1:]) and isinstance(whole[-1], int)
    return are_equal(own[:-1], whole[:-1]) or are_equal(own[:-1], [1] * len(own[:-1]))


def _is_step(node: Node) -> bool:
    return epilogues.is_expressible(node) and all(_fits(each, node) for each in epilogues.operands_of(node))


def _followers(products: list[Node]) -> list[Node] | None:
    """The nodes that one kernel could compute after some products. None if a product needs another's result."""
    inside, later, found = set(products), set[Node](), list[Node]()
    for node in products[0].graph.nodes:
        inputs = set(node.all_input_nodes)
        if node in products and inputs & (inside | later):
            return None
        if node in products or not inputs & (inside | later):
            continue
        keeps_size = is_tensor(node) and all(
            epilogues.is_reshape(node) or are_equal(example(each).shape, example(node).shape)
            for each in inputs & inside
        )
        if keeps_size and not inputs & later and _is_step(node) and len(found) < _MOST_STEPS:
            inside.add(node)
            found.append(node)
        else:
            later.add(node)
    return found


def _is_fused_by_inductor(node: Node) -> bool:
    return torch.Tag.pointwise in getattr(node.target, "tags", ()) or epilogues.name_of(node) in (
        *_REDUCTIONS,
        "convert_element_type",
    )


def _readers(node: Node, inside: set[Node]) -> Iterator[Node]:
    """The nodes outside a fusion that read a result, through any views."""
    for user in (user for user in node.users if user not in inside):
        is_view = epilogues.is_reshape(user) or getattr(user.target, "is_view", False)
        yield from _readers(user, inside) if is_view else [user]


def _traffic(inside: list[Node]) -> int:
    """The bytes for each element that the results' readers load, and that are stored only for them."""
    total, known = 0, set(inside)
    for results in _results(inside).values():
        readers = [_is_fused_by_inductor(reader) for node in results for reader in _readers(node, known)]
        total += example(results[0]).itemsize * (any(readers) + all(readers))
    return total


def _results(inside: list[Node]) -> dict[Node, list[Node]]:
    """The values that are used outside, each with the reshapes of it that are."""
    found: dict[Node, list[Node]] = {}
    for node in (node for node in inside if not set(node.users) <= set(inside)):
        value = node
        while epilogues.is_reshape(value):
            value = value.args[0]
        found.setdefault(value, []).append(node)
    return found


def _best_fusion(products: list[Node]) -> _Fusion | None:
    """As many of the followers as leave the least traffic. Two products are joined only if a node uses both."""
    if (followers := _followers(products)) is None:
        return None
    unfused, best = _traffic(products), None
    for count in range(len(followers) + 1):
        members = followers[:count]
        helpers, extras = _inputs(products, members)
        whole = [each for each in extras if hint(math.prod(example(each).shape[:-1])) > 1 < example(each).shape[-1]]
        if count and (len(whole) > _MOST_WHOLE_EXTRAS or len(_results([*products, *members])) > _MOST_RESULTS):
            continue
        saved = unfused - _traffic([*products, *members])
        if (best is None or saved >= best.saved_bytes) and (len(products) == 1 or _meet(products, members)):
            best = _Fusion(products, members, helpers, extras, saved)
    return best


def _meet(products: list[Node], members: list[Node]) -> bool:
    origins = {product: {product} for product in products}
    for node in members:
        origins[node] = set().union(*(origins.get(each, ()) for each in node.all_input_nodes))
    return any(len(each) > 1 for each in origins.values())


def _inputs(products: list[Node], members: list[Node]) -> tuple[list[Node], list[Node]]:
    """The pointwise nodes that are computed again, since Inductor would not have stored them, and what is loaded."""
    inside, helpers, extras = {*products, *members}, list[Node](), list[Node]()

    def visit(node: Any) -> None:
        if not is_tensor(node) or node in inside or node in helpers or node in extras:
            return
        is_stored = not all(map(_is_fused_by_inductor, _readers(node, inside)))
        if _is_step(node) and not is_stored and len(helpers) < _MOST_STEPS and _is_cheap(node):
            for operand in epilogues.operands_of(node):
                visit(operand)
            helpers.append(node)
        else:
            extras.append(node)

    for bias in (product.args[0] for product in products if product.target is aten.addmm.default):
        visit(bias)
    for operand in (operand for node in members for operand in epilogues.operands_of(node)):
        visit(operand)
    return helpers, extras


def _is_cheap(node: Node) -> bool:
    """Whether a node follows from a single tensor. A sum of several, such as a residual stream, is better loaded."""
    return len(_sources(node, _MOST_STEPS // 4)) == 1


def _sources(node: Node, depth: int) -> set[Node]:
    if not depth or not _is_step(node):
        return {node}
    return set().union(*(_sources(each, depth - 1) for each in set(epilogues.operands_of(node)) if is_tensor(each)))


def _replace(graph: Graph, fusion: _Fusion) -> None:
    products, members, helpers, extras, _ = fusion
    values = _results([*products, *members])
    sums = [(each, "before its bias") if each.target is aten.addmm.default else each for each in products]
    steps = [(node, epilogues.step_of(node), epilogues.operands_of(node)) for node in helpers]
    steps += [(each, "add", (own, each.args[0])) for each, own in zip(products, sums, strict=True) if own is not each]
    steps += [(node, epilogues.step_of(node), epilogues.operands_of(node)) for node in members]
    text = epilogues.as_text([*sums, *extras], steps, list(values))
    dtypes = " ".join(str(example(value).dtype).removeprefix("torch.") for value in values)
    with graph.inserting_before(max([*products, *extras], key=list(graph.nodes).index).next):
        loaded = [each if example(each).ndim < 3 else _as_matrix(graph, each) for each in extras]
        a, rights = _factors(products[0])[0], [_factors(each)[1] for each in products]
        fused = add(graph, ops.product, a, rights, loaded, text, dtypes, _uses_tf32(products[0]))
        for position, nodes in enumerate(values.values()):
            result = add(graph, operator.getitem, fused, position)
            for node in nodes:
                shape = _shape_arguments(node, members, products)
                shaped = result if shape is None else add(graph, aten.reshape.default, result, shape)
                node.replace_all_uses_with(shaped, lambda user: user not in members)
    for node in reversed(members):
        graph.erase_node(node)
    stable_topological_sort(graph)


def _as_matrix(graph: Graph, extra: Node) -> Node:
    return add(graph, aten.reshape.default, extra, [-1, example(extra).shape[-1]])


def _shape_arguments(node: Node, members: list[Node], products: list[Node]) -> Any:
    """Those of the reshape that last gave a node its shape, if any."""
    while node in members and not epilogues.is_reshape(node):
        node = next(each for each in node.all_input_nodes if each in members or each in products)
    return node.args[1] if node in members else None
