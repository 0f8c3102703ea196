"""Which tensor a view belongs to, and which accesses to global memory can meet."""

import functools
from collections import defaultdict
from dataclasses import dataclass, field, replace
from typing import NamedTuple, TypeGuard

from mlir import ir
from mlir.dialects import arith, scf

from tilewright.core.launch import Argument
from tilewright.core.widths import elements_in
from tilewright.dialect import ops as tw
from tilewright.dialect.interfaces import Ordering
from tilewright.dialect.layouts.shared import CHUNK_BYTES
from tilewright.dialect.types import space_of
from tilewright.pipelines.analysis.flow import is_invariant, serial_loops
from tilewright.pipelines.analysis.integers import linear, multiple_of, upper_bound
from tilewright.pipelines.analysis.phases import phases_of
from tilewright.pipelines.ir.kernel import Kernel
from tilewright.pipelines.ir.rewrite import constant_of, is_defined_in, precedes


class Stepping(NamedTuple):
    """How a view skips along an axis. What is not known is None."""

    latest_start: int | None = None
    step: int | None = None


@dataclass(frozen=True)
class View:
    """A view of the argument at `position`. Its axis `i` is the tensor's `axes[i]`.

    `sliced` and `stepped` name tensor axes. Once it is `regrouped`, `argument` describes the regrouped tensor.
    """

    position: int
    argument: Argument
    axes: tuple[int, ...]
    sliced: frozenset[int] = frozenset()
    stepped: dict[int, Stepping] = field(default_factory=dict)
    regrouped: bool = False

    @property
    def dense(self) -> int | None:
        """The view's own axis with a stride of one."""
        axis = self.argument.dense_axis
        return self.axes.index(axis) if axis in self.axes and axis not in self.stepped else None

    def has_whole(self, axis: int) -> bool:
        """Whether one of the view's own axes is the whole of an axis of the argument."""
        return not self.regrouped and self.axes[axis] not in (*self.sliced, *self.stepped)

    @property
    def stays_dense(self) -> bool:
        """Whether the last axis of any regrouping is taken to be dense."""
        return self.dense == len(self.axes) - 1 and self.dense not in self.bounded

    @property
    def bounded(self) -> list[int]:
        """The view's own axes whose ends are not the tensor's."""
        return [position for position, axis in enumerate(self.axes) if axis in self.sliced]


def view_of(kernel: Kernel, value: ir.Value) -> View:
    op = value.owner
    if isinstance(op, ir.Block):
        position = ir.BlockArgument(value).arg_number
        argument = kernel.arguments[position]
        return View(position, argument, tuple(range(argument.rank)))
    assert isinstance(op, tw.TensorView), "a tensor is an argument or a view of one"
    source = view_of(kernel, op.source)
    if (extents := op.new_extents) is not None:
        return View(source.position, _regrouped(source, extents), tuple(range(len(extents))), regrouped=True)
    sliced = source.sliced | {source.axes[axis] for axis in op.narrowed_axes}
    stepped = dict(source.stepped)
    for axis, (start, step) in op.stepped_axes.items():
        own = source.axes[axis]
        stepped[own] = Stepping() if own in stepped else Stepping(upper_bound(start), constant_of(step))
    return replace(source, axes=op.view_axes(source.axes), sliced=sliced, stepped=stepped)


def _regrouped(source: View, extents: list[ir.Value]) -> Argument:
    argument, rank = source.argument, len(extents)
    if not rank or not source.stays_dense:
        return replace(argument, rank=rank, dense_axis=None, aligned=False)
    has_even_rows = rank == 1 or multiple_of(extents[-1]) % elements_in(CHUNK_BYTES, argument.dtype.bits) == 0
    return replace(argument, rank=rank, dense_axis=rank - 1, aligned=argument.aligned and has_even_rows)


def is_global_access(op: ir.OpView) -> TypeGuard[tw.MemoryAccess]:
    return isinstance(op, tw.MemoryAccess) and space_of(op.memory) == "global"


def writes_global(op: tw.MemoryAccess) -> bool:
    return op.effect.writes


def _reads_global(op: tw.MemoryAccess) -> bool:
    return op.updates or not op.effect.writes


class _Footprint(NamedTuple):
    """`spans` says what an access covers along some axes. Equal keys mean that the spans have the same origin."""

    writes: bool
    is_atomic: bool
    spans: dict[int, range]
    phase: int

    def rivals(self, other: "_Footprint") -> bool:
        if not (self.writes or other.writes) or (self.is_atomic and other.is_atomic) or self.phase != other.phase:
            return False
        return not any(key in other.spans and are_apart(span, other.spans[key]) for key, span in self.spans.items())


def are_apart(one: range, other: range) -> bool:
    return one.stop <= other.start or other.stop <= one.start


class GlobalAccesses:
    """The ops that touch each tensor argument."""

    def __init__(self, kernel: Kernel) -> None:
        self._kernel = kernel
        self._by_tensor: dict[int, list[tw.MemoryAccess]] = defaultdict(list)
        for op in filter(is_global_access, kernel.walk()):
            self._by_tensor[self.tensor_of(op)].append(op)
        self.written = {tensor for tensor, ops in self._by_tensor.items() if any(map(writes_global, ops))}
        self.read = {tensor for tensor, ops in self._by_tensor.items() if any(map(_reads_global, ops))}
        # Each orders this program's accesses to every tensor with those of other programs.
        self.orderings = [op for ops in self._by_tensor.values() for op in ops if Ordering.of(op)]
        self._phases = phases_of(kernel)
        self._origins: dict[object, int] = {}
        self._footprint = functools.cache(self._measure)

    def tensor_of(self, op: tw.MemoryAccess) -> int:
        view = view_of(self._kernel, op.memory)
        return view.position if view.argument.same_as is None else view.argument.same_as

    def is_constant(self, op: tw.MemoryAccess) -> bool:
        """Whether the op's tensor is one that the kernel never writes."""
        return self.tensor_of(op) not in self.written

    @property
    def reads_what_it_writes(self) -> bool:
        """Whether the kernel loads from a tensor that it also changes."""
        return any(not writes_global(op) for tensor in self.written for op in self._by_tensor[tensor])

    def rivals(self, op: tw.MemoryAccess) -> list[tw.MemoryAccess]:
        """The accesses whose order with this one could matter. It may be its own rival."""
        if self.is_constant(op):
            return []
        alike = [other for other in self._by_tensor[self.tensor_of(op)] if self.are_rivals(op, other)]
        return alike + [other for other in self.orderings if other not in alike and self._is_in_phase_of(other, op)]

    def is_settled(self, op: tw.MemoryAccess) -> bool:
        """Whether nothing writes the op's tensor from the start of its phase on."""
        writes = filter(writes_global, self._by_tensor[self.tensor_of(op)])
        return all(self._phases.get(write, 0) < self._phases.get(op, 0) for write in writes)

    def _is_in_phase_of(self, one: ir.OpView, other: ir.OpView) -> bool:
        return self._phases.get(one, 0) == self._phases.get(other, 0)

    def has_rivals(self, op: tw.MemoryAccess) -> bool:
        """Whether it has any, apart from itself in an iteration that runs it once."""
        if self.is_constant(op):
            return False
        others = self._by_tensor[self.tensor_of(op)]
        is_ordered = any(other != op and self._is_in_phase_of(other, op) for other in self.orderings)
        return is_ordered or any(self.are_rivals(op, other) and (other != op or serial_loops(op)) for other in others)

    def are_rivals(self, one: tw.MemoryAccess, other: tw.MemoryAccess) -> bool:
        """Whether the order of two accesses to one tensor could matter."""
        return self._footprint(one).rivals(self._footprint(other))

    def _measure(self, op: tw.MemoryAccess) -> _Footprint:
        spans, outermost = {}, serial_loops(op)[-1:]
        for axis, (offset, extent) in enumerate(_box(op)):
            terms, start = linear(offset)
            if not any(is_defined_in(value, loop) for value in (op.memory, *terms) for loop in outermost):
                origin = self._origins.setdefault((op.memory, axis, frozenset(terms.items())), len(self._origins))
                spans[origin] = range(start, start + extent)
        return _Footprint(writes_global(op), op.is_atomic, spans, self._phases.get(op, 0))


def may_follow(first: tw.MemoryAccess, second: tw.MemoryAccess) -> bool:
    """Whether `second` can touch an element after `first` has, within one iteration of the tile loop."""
    intervals = _comparable_intervals(first, second)
    if precedes(first, second) and not any(are_apart(a, b) for _, a, b in intervals):
        return True
    shared_loops = [loop for loop in serial_loops(first) if loop in serial_loops(second)]
    if first.memory != second.memory:
        return bool(shared_loops)
    return not all(_strides_apart(loop, first.memory, intervals) for loop in shared_loops)


_Intervals = list[tuple[dict[ir.Value, int], range, range]]


def _comparable_intervals(first: tw.MemoryAccess, second: tw.MemoryAccess) -> _Intervals:
    """For each axis where the offsets differ by a constant: their common terms, and the range of each access."""
    if first.memory != second.memory:
        return []
    intervals = []
    for (a, a_extent), (b, b_extent) in zip(_box(first), _box(second), strict=False):
        (a_terms, a_start), (b_terms, b_start) = linear(a), linear(b)
        if a_terms == b_terms:
            intervals.append((a_terms, range(a_start, a_start + a_extent), range(b_start, b_start + b_extent)))
    return intervals


def _box(op: tw.MemoryAccess) -> list[tuple[ir.Value, int]]:
    """The offset and the extent along each axis that has them, last axis first."""
    return list(zip(reversed(op.offsets), reversed(op.box), strict=False))


def _strides_apart(loop: ir.OpView, view: ir.Value, intervals: _Intervals) -> bool:
    """Whether different iterations of a loop keep to different parts of some axis."""
    if not isinstance(loop, scf.ForOp) or constant_of(loop.step) is None:
        return False
    if not is_invariant(view, loop):
        return _is_indexed_apart(view, loop)
    spans = ((terms, max(a.stop, b.stop) - min(a.start, b.start)) for terms, a, b in intervals)
    return any(abs(_advance(terms, loop) or 0) >= span for terms, span in spans)


def _is_indexed_apart(view: ir.Value, loop: scf.ForOp) -> bool:
    """Whether a view lies within `tensor[i]`, for another `i` in each iteration."""
    if not isinstance(op := view.owner, tw.TensorView):
        return False
    if isinstance(op, tw.Index) and is_invariant(op.source, loop):
        return bool(_advance(linear(op.index)[0], loop))
    return _is_indexed_apart(op.source, loop)


def _advance(terms: dict[ir.Value, int], loop: scf.ForOp) -> int | None:
    """What each iteration adds to a sum of multiples of values, if that is always the same."""
    advances = {term: _advance_of(term, loop) for term in terms}
    return None if None in advances.values() else sum(terms[term] * (each or 0) for term, each in advances.items())


def _advance_of(value: ir.Value, loop: scf.ForOp) -> int | None:
    if value == loop.induction_variable:
        return int(constant_of(loop.step))
    if is_invariant(value, loop):
        return 0
    if not isinstance(op := value.owner, arith.FloorDivSIOp) or not (divisor := constant_of(op.rhs)):
        return None
    advance = _advance(linear(op.lhs)[0], loop)
    return None if advance is None or advance % divisor else int(advance // divisor)
