"""Builds `scf` ops around pieces of Python, and carries the names that they rebind."""

from collections.abc import Callable, Sequence
from typing import Any

from mlir import ir

from tilewright.core.dtypes import bool_
from tilewright.core.errors import CompileError, SourceSpan
from tilewright.language.builder import Region, builder, create, fail
from tilewright.language.casts import as_tile
from tilewright.language.merging import (
    Fixed,
    Group,
    Mismatch,
    Template,
    flatten,
    rebuild,
    template_of,
    types_of,
    unify,
)
from tilewright.language.scope import Scope, Unavailable
from tilewright.language.tile import Tile

Body = Callable[[], Any]

# A branch whose arms hold no more scalar arithmetic than this computes both, and selects.
_MOST_SPECULATED = 32
_RESULT = "<result>"


def new_region(op: ir.Operation, position: int, types: Sequence[ir.Type] = ()) -> Region:
    state = builder()
    return state.nested(ir.Block.create_at_start(op.regions[position], list(types), [state.location] * len(types)))


def _group(templates: dict[str, Template]) -> Group:
    return Group(dict, tuple(templates), tuple(templates.values()))


def branch(scope: Scope, condition: Tile, then: Body, otherwise: Body) -> Any:
    """Traces both arms, and merges their names and their results."""
    state, span, before = builder(), builder().span, dict(scope.names)
    # The result types are known only afterwards, so the arms start out in an op that has none.
    draft = create("scf.if", [], [condition.ir_value], regions=2)
    arms, ends = [new_region(draft, 0), new_region(draft, 1)], []
    for arm, body in zip(arms, (then, otherwise), strict=True):
        scope.names = dict(before)
        with state.inside(arm):
            result = body()
        ends.append(scope.names | {_RESULT: result})
    state.span = span
    template = _merge_arms(ends[0], ends[1], span)
    yielded = []
    for arm, names in zip(arms, ends, strict=True):
        with state.inside(arm):
            yielded.append(flatten(template, names))
    is_cheap = all(_can_speculate(arm.block) for arm in arms) and not any(
        isinstance(result, ir.RankedTensorType) for result in types_of(template)
    )
    results = (_select if is_cheap else _branch)(condition, draft, arms, yielded)
    draft.erase()
    scope.names = rebuild(template, iter(results))
    return scope.names.pop(_RESULT)


def _merge_arms(first: dict[str, Any], second: dict[str, Any], span: SourceSpan) -> Group:
    templates: dict[str, Template] = {}
    for name in first | second:
        values = first.get(name), second.get(name)
        if name not in first or name not in second:
            reason = "is assigned in only one arm of a run-time `if`"
            templates[name] = Fixed(Unavailable(reason, span, "give it a value before the `if`"))
        elif values[0] is values[1] or any(isinstance(value, Unavailable) for value in values):
            templates[name] = Fixed(values[0] if isinstance(values[0], Unavailable) else values[1])
        else:
            try:
                templates[name] = unify(template_of(values[0]), values[1])
            except Mismatch as mismatch:
                reason = f"is {mismatch.first} if a run-time condition holds, and {mismatch.second} if not"
                if name == _RESULT:
                    fail(f"the result {reason}", help=mismatch.help)
                templates[name] = Fixed(Unavailable(reason, span, mismatch.help))
    return _group(templates)


def _can_speculate(block: ir.Block) -> bool:
    in_combiner = builder().regions[-1].function is not builder().regions[0].function
    return (in_combiner or len(block.operations) <= _MOST_SPECULATED) and all(
        op.operation.name.startswith(("arith.", "math.")) and not isinstance(op.result.type, ir.RankedTensorType)
        for op in block.operations
    )


def _select(condition: Tile, draft: ir.Operation, arms: list[Region], yielded: list[list[ir.Value]]) -> list[ir.Value]:
    for arm in arms:
        for op in list(arm.block.operations):
            op.move_before(draft)
    return [create("arith.select", [a.type], [condition.ir_value, a, b]).result for a, b in zip(*yielded, strict=True)]


def _branch(condition: Tile, draft: ir.Operation, arms: list[Region], yielded: list[list[ir.Value]]) -> list[ir.Value]:
    op = create("scf.if", [value.type for value in yielded[0]], [condition.ir_value], regions=2)
    for arm, values, region in zip(arms, yielded, op.regions, strict=True):
        with builder().inside(arm):
            create("scf.yield", [], values)
        arm.block.append_to(region)
    return list(op.results)


class _Retrace(Exception):
    """The loop carries more than was assumed."""


class Carried:
    """The names that a loop's body rebinds, and a guess at their types, which tracing the body confirms or widens.

    Python numbers stay constants until the body is seen to change them. A name whose values cannot be merged becomes
    unavailable, which is an error only if it is read. The iterations of an `independent` loop carry nothing.
    """

    def __init__(self, scope: Scope, assigned: Sequence[str], targets: Sequence[str] = (), independent: bool = False):
        self._scope, self._before, self._span = scope, dict(scope.names), builder().span
        self._independent = independent
        reason = "is assigned in a run-time loop, and has no value after it"
        help = "use it inside the loop" if independent else "give a name a value before the loop to carry it out"
        self._lost = Unavailable(reason, self._span, help)
        kept = [name for name in assigned if name in scope.names and name not in targets]
        self._local = [name for name in (*assigned, *targets) if name not in kept and name in scope.own]
        self._templates = {name: Fixed(scope.names[name]) if independent else self._guess(name) for name in kept}

    def _guess(self, name: str, numbers: bool = False) -> Template:
        return template_of(self._before[name], numbers)

    def trace(self, build_loop: Callable[[list[ir.Value]], Sequence[ir.Value]]) -> None:
        """Calls `build_loop`, from initial values to results, until the guess holds."""
        state = builder()
        mark, first_error = state.mark(), None
        while True:
            self._scope.names, state.span = dict(self._before), self._span
            try:
                results = build_loop(flatten(_group(self._templates), self._before))
                break
            except _Retrace:
                pass
            except CompileError as error:
                # The error may come from taking a counter for the constant that it starts as, as in `t[i - 1]`.
                if first_error or not self._loosen_numbers():
                    raise first_error or error from None
                first_error = error
            state.roll_back(mark)
        self._scope.names = self._before | dict.fromkeys(self._local, self._lost)
        self.enter(results)

    def _loosen_numbers(self) -> bool:
        unchanged = [name for name, template in self._templates.items() if isinstance(template, Fixed)]
        guesses = {name: self._guess(name, numbers=True) for name in unchanged if not self._independent}
        loosened = {name: guess for name, guess in guesses.items() if not isinstance(guess, Fixed)}
        self._templates |= loosened
        return bool(loosened)

    def enter(self, values: Sequence[ir.Value]) -> None:
        self._scope.names |= rebuild(_group(self._templates), iter(values))

    def leave(self) -> list[ir.Value]:
        """The values for the next iteration."""
        builder().span = self._span
        widened = {name: self._widened(name, template) for name, template in self._templates.items()}
        if widened != self._templates:
            self._templates = widened
            raise _Retrace
        return flatten(_group(self._templates), self._scope.names)

    def _widened(self, name: str, template: Template) -> Template:
        if isinstance(template, Fixed) and isinstance(template.value, Unavailable):
            return template
        value = self._scope.names.get(name, self._lost)
        if isinstance(value, Unavailable):
            return Fixed(value)
        if self._independent:
            if value is self._before[name]:
                return template
            reason = "is assigned in the `tw.tiles` loop, whose iterations are independent and carry nothing"
            return Fixed(Unavailable(reason, self._span, "use another name in the loop, or combine with `atomic_add`"))
        try:
            return unify(template, value)
        except Mismatch as mismatch:
            reason = f"is {mismatch.first} before a run-time loop, but {mismatch.second} at the end of its body"
            return Fixed(Unavailable(reason, self._span, mismatch.help))


def scf_for(
    bounds: Sequence[ir.Value], initial: Sequence[ir.Value], body: Callable[..., Sequence[ir.Value]]
) -> ir.Operation:
    """A loop over (start, stop, step). `body` takes the index and the carried values, and returns their next values."""
    state, types = builder(), [value.type for value in initial]
    span, op = state.span, create("scf.for", types, [*bounds, *initial], regions=1)
    region = new_region(op, 0, [bounds[0].type, *types])
    with state.inside(region):
        values = body(*region.block.arguments)
        state.span = span
        create("scf.yield", [], values)
    return op


def while_loop(carried: Carried, test: Body, body: Body) -> None:
    def build_loop(initial: list[ir.Value]) -> Sequence[ir.Value]:
        state, types = builder(), [value.type for value in initial]
        op = create("scf.while", types, initial, regions=2)
        before, after = new_region(op, 0, types), new_region(op, 1, types)
        with state.inside(before):
            carried.enter(before.block.arguments)
            create("scf.condition", [], [as_tile(test()).to(bool_).ir_value, *before.block.arguments])
        with state.inside(after):
            carried.enter(after.block.arguments)
            body()
            create("scf.yield", [], carried.leave())
        return list(op.results)

    carried.trace(build_loop)
