"""Finds the values that a nest of loops and branches only accumulates products into."""

import itertools
from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

from mlir import ir
from mlir.dialects import scf

from tilewright.dialect import ops as tw
from tilewright.dialect.verify import walk
from tilewright.pipelines.analysis.flow import forwarded, inflows
from tilewright.pipelines.ir.rewrite import ancestors, block_arguments, block_of, defining_block

Forwards = dict[tuple[ir.OpView, int], list[ir.Value]]


class Accumulation(NamedTuple):
    """A loop takes `initial` through `products`, however they are nested, to its `result`. Nothing else reads it."""

    initial: ir.Value
    products: list[tw.Product]
    result: ir.Value


def forwards_within(root: ir.OpView) -> Forwards:
    """For each operand, as (op, position), that a loop or a branch only passes on, the values that it becomes."""
    forwards = defaultdict(list)
    for op in (op for op in (root, *walk(root)) if op.regions):
        arguments = [] if op.operation.name == "func.func" else block_arguments(op)
        for value in (*op.results, *arguments):
            for source in inflows(value):
                forwards[source].append(value)
    return forwards


def accumulations(loop: ir.OpView, sum_of: Callable[[tw.Product], ir.Value | None]) -> list[Accumulation]:
    """`sum_of` gives the value in which a product's result goes on, or None if the product does not qualify."""
    forwards = forwards_within(loop)
    starts = [(position, initial) for position, initial in enumerate(loop.operands) if (loop, position) in forwards]
    found = (_follow(loop, initial, forwards[loop, position], forwards, sum_of) for position, initial in starts)
    return [each for each in found if each]


def _follow(
    loop: ir.OpView,
    initial: ir.Value,
    first: list[ir.Value],
    forwards: Forwards,
    sum_of: Callable[[tw.Product], ir.Value | None],
) -> Accumulation | None:
    values, products = list(first), []
    # The list grows as the value is passed on.
    for value in values:
        if value.owner == loop:
            continue
        uses = list(value.uses)
        if not _is_taken_once([use.owner for use in uses], value):
            return None
        for use in uses:
            user, following = use.owner, forwards.get((use.owner, use.operand_number))
            if following is None and _adds_to(user, value) and (total := sum_of(user)) is not None:
                products.append(user)
                following = [total]
            if following is None:
                return None
            values += [each for each in following if each not in values]
    results = [value for value in values if value.owner == loop]
    strangers = [source for value in values for source in forwarded(value) if source not in values]
    # No other value may take its place on the way.
    is_closed = strangers == [initial] * len(first)
    return Accumulation(initial, products, results[0]) if products and is_closed and len(results) == 1 else None


def _adds_to(op: ir.OpView, value: ir.Value) -> bool:
    return isinstance(op, tw.Product) and op.acc == value and value not in (op.a, op.b)


def _is_taken_once(takers: list[ir.OpView], value: ir.Value) -> bool:
    """Whether at most one of the ops runs, once, for each time that the value is made."""
    block = defining_block(value)
    arms = [[block_of(op) for op in (taker, *ancestors(taker))] for taker in takers]
    paths = [[*itertools.takewhile(lambda arm: arm != block, each)][::-1] for each in arms]

    def are_exclusive(one: list[ir.Block], other: list[ir.Block]) -> bool:
        parted = next(((mine, theirs) for mine, theirs in zip(one, other, strict=False) if mine != theirs), None)
        return parted is not None and parted[0].owner == parted[1].owner

    only_branches = all(isinstance(arm.owner, scf.IfOp) for path in paths for arm in path)
    return only_branches and all(itertools.starmap(are_exclusive, itertools.combinations(paths, 2)))
