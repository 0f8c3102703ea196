"""Runs a kernel's or a dynamic launcher's whole way to the driver on symbols, which gives a plan for any such sizes.

The code that runs is the same that a launch on plain numbers runs, so no check can be missing from the plan.
"""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

from tilewright.core.dtypes import DType
from tilewright.core.state.guards import Guards
from tilewright.runtime.arrays.array import Array
from tilewright.runtime.arrays.empty import ADDRESS_OF
from tilewright.runtime.arrays.members import Members
from tilewright.runtime.arrays.packed import Packed, assembled
from tilewright.runtime.arrays.stand_in import StandIn
from tilewright.runtime.cuda.contexts import Context
from tilewright.runtime.cuda.streams import Library
from tilewright.runtime.launch.arguments import tuple_like
from tilewright.runtime.launch.call import Call
from tilewright.runtime.launch.on_gpu import launch_on_gpu
from tilewright.runtime.launch.overlap import check_symbolic_outputs
from tilewright.runtime.launch.plans import Plan, Site, result_maker, write_noting
from tilewright.runtime.launch.reading import CONSTANTS, Reading, is_data
from tilewright.runtime.launch.specialize import layout_of
from tilewright.runtime.recording import Allocator, Recorder, recording
from tilewright.runtime.strided import dense_strides
from tilewright.runtime.symbolic import symbols
from tilewright.runtime.symbolic.expressions import Inputs, Node, Untraceable, Writer, call, constant, expression
from tilewright.runtime.symbolic.integers import Range
from tilewright.runtime.symbolic.path import Path
from tilewright.runtime.symbolic.symbols import Symbol, fields_of, item, node_of, with_fields

_EXTENTS, _STRIDES = Range(0, 2**63), Range(-(2**63), 2**63)
# Checks come before allocations, so they see each new tensor at an address of its own that no memory has.
_ADDRESSES, _PLACEHOLDER_STEP = Range(0, 2**60 - 2**56), 2**50
_FIRST_PLACEHOLDER = 2**60


class _Origin(NamedTuple):
    """The owner of a traced tensor and of its views: an argument's position, or None for a new tensor.

    It names the path. Naming the trace would make a cycle, and the call's tensors would live until Python collects it.
    """

    path: Path
    position: int | None


class Trace(Recorder):
    """`for_now` says that what spoiled it may not spoil the next one."""

    def __init__(self, site: Site, reading: Reading, context: Context) -> None:
        super().__init__()
        self.for_now = False
        self._site, self._reading, self._context = site, reading, context
        self._path = path = Path(site.tree)
        self._layouts = symbols.parameter(path, "layouts", Inputs.SIZES, reading.layouts)
        self._scalars = symbols.parameter(path, "scalars", Inputs.SIZES, reading.scalars)
        self._addresses = symbols.parameter(path, "addresses", Inputs.ADDRESSES, reading.addresses)
        self._stream = symbols.parameter(path, "stream", Inputs.EFFECTS, 0)
        self._is_current = symbols.parameter(path, "is_current", Inputs.EFFECTS, True)
        path.assume(expression("{} is {}", expression("context", inputs=Inputs.SIZES), constant(context)))

        self._tensors: list[object] = []
        self._scalars_met = 0
        self._seen_layouts: dict[Any, tuple[Symbol, Symbol]] = {}
        # By id: each stand-in with the argument that it stands for, and each new tensor with its node and library.
        self._originals: dict[int, tuple[object, object]] = {}
        self._new: dict[int, tuple[object, Node, Library]] = {}
        self._written: set[int] = set()

    def plan(self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Plan, Node]:
        """The plan, and the expression for its `values`."""
        token = recording.set(self)
        try:
            with symbols.in_use():
                given, named = self._stand_in(args), {name: self._stand_in(value) for name, value in kwargs.items()}
                result = function(*given, **named)
        finally:
            recording.reset(token)
        returned: dict[int, int] = {}

        def number_of_new(identity: int) -> int | None:
            return returned.setdefault(identity, len(returned)) if identity in self._new else None

        positions = {id(tensor): position for position, tensor in enumerate(self._tensors)}
        make_result = None if result is None else result_maker(result, positions, number_of_new)
        new = [self._new[identity] for identity in returned]
        run, values = self._path.runner("stream, is_current, addresses", [node for _, node, _ in new])
        written = sorted(self._written)
        noting = write_noting(self._reading, self._site, written)
        return Plan(run, Guards.of(self.guards), make_result, noting, written, [each[2] for each in new]), values

    def values_now(self, values: Node) -> tuple[Any, ...]:
        writer = Writer([values])
        compute = writer.function("values", "layouts, scalars", [f"return {writer.text(values, {})}"])
        return compute(self._reading.layouts, self._reading.scalars)  # type: ignore[no-any-return]

    def add_to_tree(self, plan: Plan, values: Node) -> None:
        holds = expression("{}.hold()", constant(plan.guards))
        self._site.tree.add([*self._path.conditions, holds], expression("{}, {}", constant(plan), values))

    def add_dead_end(self) -> None:
        """Calls that come as far as this one did are not traced again."""
        self._site.tree.add(list(self._path.conditions), constant(False))

    def allocate(self, make: Allocator, shape: tuple[int, ...], dtype: DType, gpu: int | None, library: Library) -> Any:
        if not self._site.serves(gpu, library):
            raise Untraceable("it allocates on another device or stream than its arguments'")
        strides, placeholder = dense_strides(shape), _FIRST_PLACEHOLDER + len(self._new) * _PLACEHOLDER_STEP
        made = self._path.effect(call(constant(make), [node_of(shape), node_of(strides)]))
        where = self._path.effect(call(constant(ADDRESS_OF[library]), [made]), placeholder)
        address = symbols.symbol(self._path, where, placeholder, Range(placeholder, placeholder + 1))
        array = Array(address, shape, strides, dtype, gpu, _Origin(self._path, None), library)
        tensor = array if library == "tilewright" else StandIn(array)
        self._new[id(tensor)] = tensor, made, library
        return tensor

    def launch(self, launched: Call) -> bool:
        for argument, value in zip(launched.arguments, launched.values, strict=True):
            for tensor in self._tensors_in(value):
                position = self._position_of(tensor)
                if argument.written and position is not None:
                    self._written.add(position)
        check_symbolic_outputs(launched)
        launch_on_gpu(launched, self._site.gpu, self._context, self._stream, self._is_current, self._perform)
        return True

    def follows(self, is_traceable: bool) -> bool:
        if not is_traceable:
            raise Untraceable("it calls a launcher that is not dynamic")
        return True

    def plain(self, value: object) -> object:
        found = symbols.pinned(value)
        return self._originals[id(value)][1] if id(value) in self._originals else found

    def spoil(self, reason: str, for_now: bool) -> None:
        self.for_now = for_now
        raise Untraceable(reason)

    def examples(self, value: Any) -> Any:
        """The arguments of the call being traced, for stand-ins or views of them. New tensors have no memory yet."""
        if self._new:
            self.spoil("it tunes a kernel", for_now=True)
        return symbols.example(value)

    def _perform(self, owner: object, method: str, *args: Any) -> Any:
        action = call(expression(f"{{}}.{method}", constant(owner)), map(node_of, args))
        return Symbol(self._path, self._path.effect(action), _AnyAddresses())

    @staticmethod
    def _tensors_in(value: object) -> list[Any]:
        if isinstance(value, Packed):
            return [value._storage]
        return value if isinstance(value, list) else [value] if isinstance(value, Array | Members) else []

    def _position_of(self, tensor: Array | Members) -> int | None:
        if isinstance(tensor, Members):
            return next(position for position, each in enumerate(self._tensors) if each is tensor)
        if not isinstance(origin := tensor._owner, _Origin) or origin.path is not self._path:
            raise Untraceable("it launches on a tensor that is neither an argument nor from tw.empty")
        return origin.position

    def _stand_in(self, value: Any) -> Any:
        """The value with symbols for its data. It is walked in the order that `Reading` took."""
        self.keyed.add(id(value))
        tensors, kind = self._reading.tensors, type(value)
        if len(self._tensors) < len(tensors) and value is tensors[len(self._tensors)]:
            return self._tensor(value)
        if is_data(value):
            return self._scalar()
        if kind is Packed:
            return assembled(self._tensor(value._storage), self._scalar(), value._rank)
        made: object
        if kind in CONSTANTS or callable(value):
            return value
        if isinstance(value, tuple):
            made = tuple_like(value, [self._stand_in(member) for member in value])
        elif isinstance(value, list):
            made = [self._stand_in(member) for member in value]
        elif dataclasses.is_dataclass(kind):
            made = with_fields(kind, {name: self._stand_in(field) for name, field in fields_of(value).items()})
        else:
            return value
        self._originals[id(made)] = made, value
        return made

    def _scalar(self) -> Any:
        self._scalars_met += 1
        return item(self._scalars, self._scalars_met - 1)

    def _tensor(self, value: Any) -> Any:
        position = len(self._tensors)
        kind, address = self._site.kinds[position], item(self._addresses, position)
        shape, strides = item(self._layouts, 2 * position), item(self._layouts, 2 * position + 1)
        tensor: object
        if type(value) is list:
            tensor = Members(kind, address, shape, strides)
        else:
            self._path.integers.ranges[address.node] = _ADDRESSES
            # PyTorch has no negative strides.
            is_torch = kind.library == "torch" and type(value) is not Array
            shape, strides = self._as_earlier(shape, strides, is_torch)
            shape, strides = self._axes(shape, _EXTENTS), self._axes(strides, _EXTENTS if is_torch else _STRIDES)
            origin = _Origin(self._path, position)
            tensor = array = Array(address, shape, strides, kind.dtype, kind.gpu, origin, kind.library, kind.readonly)
            # Nearly every path asks all this sooner or later. Asked first, it is shared, and settles other questions.
            layout_of(array)
            if (not address or (address % 16 and address % kind.dtype.itemsize)) and array.size:
                raise Untraceable("a tensor has no memory, or does not start at a multiple of its elements")
            if type(value) is not Array:
                tensor = StandIn(array)
        self._tensors.append(tensor)
        return tensor

    def _as_earlier(self, shape: Symbol, strides: Symbol, is_torch: bool) -> tuple[Symbol, Symbol]:
        """Tensors that are laid out alike mostly stay so. With the same symbols, they are checked only once."""
        earlier = self._seen_layouts.setdefault((shape.value, strides.value, is_torch), (shape, strides))
        for own, other in zip((shape, strides), earlier, strict=True):
            if own is not other:
                self._path.assume(expression("{} == {}", own.node, other.node))
        return earlier

    def _axes(self, numbers: Symbol, known: Range) -> tuple[Any, ...]:
        found = tuple([item(numbers, axis) for axis in range(len(numbers.value))])
        for number in found:
            self._path.integers.ranges.setdefault(number.node, known)
        return found


class _AnyAddresses:
    """The example for what an effect gives, which is addresses if anything."""

    def __getitem__(self, index: int) -> int:
        return _FIRST_PLACEHOLDER
