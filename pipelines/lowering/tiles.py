"""Lowers ops that make, rearrange and reduce tiles without leaving a warp."""

import re
from collections import defaultdict

from mlir import ir
from mlir.dialects import arith, nvvm

from tilewright.dialect import ops as tw
from tilewright.dialect.layouts.registers import steps
from tilewright.dialect.types import int_type, layout_of, shape_of
from tilewright.pipelines.analysis.moves import register_moves
from tilewright.pipelines.ir.integer import Condition, all_of, any_of, equal, less, truth, value_of
from tilewright.pipelines.ir.rewrite import clone_all, emit
from tilewright.pipelines.lowering.context import Lowering, lowered_type, lowers, shuffle
from tilewright.pipelines.lowering.registers import bitcast, elements, from_words, joined, to_words

# Functions that give the same bits for (a, b) as for (b, a).
_SYMMETRIC = re.compile(r"arith\.((add|mul)[fi]|(max|min)(imumf|si|ui)|andi|ori|xori)")


@lowers(tw.Splat)
def _splat(lowering: Lowering, op: tw.Splat) -> ir.Value:
    return emit("vector.broadcast", [lowering.get(op.value)], lowered_type(op.tile.type))


@lowers(tw.Iota)
def _iota(lowering: Lowering, op: tw.Iota) -> ir.Value:
    layout = layout_of(op.tile)
    (first,) = lowering.coordinates(layout, 1)
    return joined([value_of(first + step) for step in steps(layout.registers, 1)[:, 0].tolist()])


@lowers(tw.Broadcast, tw.Reshape, tw.Permute, tw.Extract, tw.Concat, tw.Convert)
def _rearrange(lowering: Lowering, op: tw.Rearrangement) -> ir.Value:
    moves, sources = register_moves(op), [lowering.get(source) for source in op.operands]
    assert moves is not None, "verify-async admits only what stays in registers"
    if len(sources) == 1 and moves == tuple(range(sources[0].type.shape[0])):
        return sources[0]
    parts = [part for source in sources for part in elements(source)]
    return joined([parts[register] for register in moves])


@lowers(tw.Repack)
def _repack(lowering: Lowering, op: tw.Repack) -> ir.Value:
    parts, element = elements(lowering.get(op.source)), lowered_type(op.tile.type).element_type
    bits = max(parts[0].type.width, element.width)
    # Whole words keep narrow elements together in one register.
    bits = 32 if bits < 32 and len(parts) * parts[0].type.width % 32 == 0 else bits
    count = bits // parts[0].type.width
    groups = (to_words(parts[start : start + count]) for start in range(0, len(parts), count))
    return joined([part for words in groups for part in from_words(words, element)])


@lowers(tw.Item)
def _item(lowering: Lowering, op: tw.Item) -> ir.Value:
    return elements(lowering.get(op.source))[0]


def _viewed_as(value: ir.Value, to: ir.Type) -> ir.Value:
    return emit("builtin.unrealized_conversion_cast", [value], to)


def _call(lowering: Lowering, op: tw.Combining, arguments: list[ir.Value]) -> list[ir.Value]:
    """Inlines the op's combining function."""
    block = lowering.kernel.combiner(op.combine).entry_block
    *body, end = block
    mapping = {old: _viewed_as(new, old.type) for old, new in zip(block.arguments, arguments, strict=True)}
    copies = clone_all(body, mapping)
    results = [_viewed_as(mapping[value], lowered_type(value.type)) for value in end.operands]
    lowering.lower(copies[inner] for inner in body)
    return results


@lowers(tw.Combine)
def _combine(lowering: Lowering, op: tw.Combine) -> list[ir.Value]:
    columns = zip(*(elements(lowering.get(source)) for source in op.sources), strict=True)
    return [joined(parts) for parts in zip(*(_call(lowering, op, list(column)) for column in columns), strict=True)]


# One element of each tile being reduced, and whether they are real rather than padding.
_Partial = tuple[list[ir.Value], Condition]


@lowers(tw.Reduce)
def _reduce(lowering: Lowering, op: tw.Reduce) -> list[ir.Value]:
    layout, shape, axis = layout_of(op.sources[0]), shape_of(op.sources[0]), op.axis
    first = lowering.coordinates(layout, len(shape))[axis]
    reached = layout.farthest_start(len(shape))[axis]
    sources, lines = [elements(lowering.get(source)) for source in op.sources], defaultdict(list)
    for register, step in enumerate(steps(layout.registers, len(shape)).tolist()):
        if (along := step.pop(axis)) < shape[axis]:
            real = along + reached < shape[axis] or less(first, shape[axis] - along)
            lines[tuple(step)].append(([parts[register] for parts in sources], real))
    totals = []
    for line in lines.values():
        # A tree, unlike a chain, keeps rounding errors small and lets steps overlap.
        while len(line) > 1:
            pairs = zip(line[::2], line[1::2], strict=False)
            line = [_merge(lowering, op, *pair) for pair in pairs] + line[len(line) // 2 * 2 :]
        totals.append(_across_lanes(lowering, op, line[0])[0])
    return [joined(parts) for parts in zip(*totals, strict=True)]


def _merge(lowering: Lowering, op: tw.Reduce, left: _Partial, right: _Partial) -> _Partial:
    both = _call(lowering, op, [*left[0], *right[0]])
    values = _either(all_of(left[1], right[1]), both, _either(left[1], left[0], right[0]))
    return values, any_of(left[1], right[1])


def _either(condition: Condition, chosen: list[ir.Value], otherwise: list[ir.Value]) -> list[ir.Value]:
    if condition is True:
        return chosen
    return [arith.select(truth(condition), a, b) for a, b in zip(chosen, otherwise, strict=True)]


def _is_symmetric(combiner: ir.Block) -> bool:
    """Whether each of its ops is such a function of one member from either side."""
    (*body, _), arguments = combiner, list(combiner.arguments)
    pairs = [set(arguments[at :: len(arguments) // 2]) for at in range(len(arguments) // 2)]
    return len(body) == len(pairs) and all(
        _SYMMETRIC.fullmatch(op.operation.name) and set(op.operands) == pair
        for op, pair in zip(body, pairs, strict=True)
    )


def _across_lanes(lowering: Lowering, op: tw.Reduce, own: _Partial) -> _Partial:
    is_symmetric = _is_symmetric(lowering.kernel.combiner(op.combine).entry_block)
    bits = [digit.axis for digit in layout_of(op.sources[0]).lanes for _ in range(digit.size.bit_length() - 1)]
    for distance in (1 << bit for bit, axis in enumerate(bits) if axis == op.axis):
        values, real = own
        exchanged = [_exchange(value, distance) for value in values]
        other: _Partial = exchanged, real is True or _exchange(truth(real), distance)
        if not is_symmetric:
            # Both lanes put the lower one's first, and so get the same bits.
            is_lower = equal(lowering.lane & distance, 0)
            own, other = _either_partial(is_lower, own, other), _either_partial(is_lower, other, own)
        own = _merge(lowering, op, own, other)
    return own


def _either_partial(condition: Condition, chosen: _Partial, otherwise: _Partial) -> _Partial:
    real = chosen[1] is True or arith.select(truth(condition), truth(chosen[1]), truth(otherwise[1]))
    return _either(condition, chosen[0], otherwise[0]), real


@lowers(tw.ShiftLanes)
def _shift_lanes(lowering: Lowering, op: tw.ShiftLanes) -> ir.Value:
    return joined([_exchange(part, op.distance, nvvm.ShflKind.up) for part in elements(lowering.get(op.source))])


def _exchange(value: ir.Value, distance: int, kind: nvvm.ShflKind = nvvm.ShflKind.bfly) -> ir.Value:
    if value.type.width >= 32:
        return from_words([shuffle(word, distance, kind) for word in to_words([value])], value.type)[0]
    bits = bitcast(value, int_type(value.type.width))
    word = shuffle(emit("arith.extui", [bits], int_type()), distance, kind)
    return bitcast(emit("arith.trunci", [word], bits.type), value.type)
