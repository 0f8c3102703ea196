"""`Plan`: what a call comes down to once its checks have passed. `Site`: what all calls of one form share."""

import enum
import functools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from tilewright.core.state.guards import Guards
from tilewright.runtime.arrays.array import Array
from tilewright.runtime.arrays.interop import is_tensor
from tilewright.runtime.arrays.members import Kind, kind_of
from tilewright.runtime.arrays.torch_state import forward_mode, jit_tracing_test, write_noter
from tilewright.runtime.cache.bounded import Misses
from tilewright.runtime.cuda.gpu import gpu_at
from tilewright.runtime.cuda.streams import Library, stream_getter
from tilewright.runtime.launch.host_reads import HostReads
from tilewright.runtime.launch.readers import Reader
from tilewright.runtime.launch.reading import Reading, Unreadable, flat
from tilewright.runtime.symbolic.expressions import Untraceable
from tilewright.runtime.symbolic.tree import Tree

# Beyond this, a launcher is recorded for each shape, which is quicker than a trace for each value.
_MOST_PINS = 16


class Callee(enum.Enum):
    KERNEL = enum.auto()
    DYNAMIC_LAUNCHER = enum.auto()
    LAUNCHER = enum.auto()


@dataclass(slots=True)
class Plan:
    """`run(stream, is_current, addresses, values)` allocates and launches, and gives the new tensors of the result.

    `result(tensors, new_tensors)` nests those as the function would. `note_writes(tensors)` tells PyTorch.
    """

    run: Callable[..., Sequence[Any]]
    guards: Guards
    result: Callable[[list[Any], Sequence[Any]], Any] | None
    note_writes: Callable[[list[Any]], None] | None
    # For a recording of which this plan is a step: the tensors that it writes, and the library of each new one.
    written: Sequence[int] = ()
    libraries: Sequence[Library] = ()


class Site:
    """`kinds` has an entry for each of a `Reading`'s tensors, and `lists` has the positions of those that are lists."""

    def __init__(self, call: Reading, kinds: list[Kind], gpu: int, callee: Callee) -> None:
        self.kinds = kinds
        self.lists = [position for position, tensor in enumerate(call.tensors) if type(tensor) is list]
        self.gpu = gpu_at(gpu)
        self.index = gpu
        self.forward_mode = forward_mode()
        self.is_jit_tracing = jit_tracing_test()
        self.misses = Misses()
        self.read: Reader = lambda args, kwargs: None
        self.primary = self.gpu.primary
        libraries = {kind.library for kind in kinds}
        self.library: Library = "torch" if "torch" in libraries else "cupy" if "cupy" in libraries else "tilewright"
        self.stream_on = stream_getter(self.library)
        # We cannot tell such a library to wait before it reads the results or reuses the memory.
        self.waits = "other" in libraries
        self.tree = new_tree(callee)
        self._host_guards: Guards | None = None

    @staticmethod
    def of(call: Reading, callee: Callee) -> "Site | None":
        """None unless all the tensors are on one GPU and one stream serves them."""
        try:
            kinds = [kind_of(call.array_of(each[0] if type(each) is list else each)) for each in call.tensors]
        except (TypeError, ValueError):
            # The fault may be this call's alone, so it must not be remembered for the form.
            raise Unreadable from None
        gpus = {kind.gpu for kind in kinds}
        if len(gpus) != 1 or (gpu := gpus.pop()) is None or len({kind.library == "cupy" for kind in kinds}) > 1:
            return None
        return Site(call, kinds, gpu, callee)

    def serves(self, gpu: int | None, library: Library) -> bool:
        """Whether such a tensor is used on the stream of this site's calls. All but CuPy follow PyTorch's."""
        return gpu == self.index and (library == "cupy") == (self.library == "cupy")

    def host_reads(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Callable[[], Guards] | None:
        """Ask before running a launcher's body. Afterwards, the result gives guards on what its own code reads.

        None if it reads too much.
        """
        if (known := self._host_guards) and known.hold():
            return lambda: known
        reads = HostReads.of(function, arguments)
        return None if reads.is_too_large else functools.partial(self._unchanged, reads.guards)

    def _unchanged(self, guards: Guards) -> Guards:
        # What the call itself changed is a counter or a cache of its own. A later call may leave it alone.
        kept = guards.still_holding()
        self._host_guards = kept if kept.count() == guards.count() else None
        return kept


def new_tree(callee: Callee) -> Tree:
    return Tree("context, layouts, scalars, addresses", None if callee is Callee.KERNEL else _MOST_PINS)


def write_noting(call: Reading, site: Site, written: Sequence[int]) -> Callable[[list[Any]], None] | None:
    """`Plan.note_writes` for these positions among a call's tensors."""
    positions = [position for position in written if site.kinds[position].library == "torch"]
    if not positions:
        return None
    note = write_noter()
    if all(type(call.tensors[position]) not in (list, Array) for position in positions):
        take = taking(positions)
        return lambda tensors: note(take(tensors))
    lists = [at for at, position in enumerate(positions) if position in site.lists]
    return lambda tensors: note(torch_tensors(flat([tensors[position] for position in positions], lists)))


def taking(positions: Sequence[int]) -> Callable[[Sequence[Any]], Sequence[Any]]:
    """A quick function from a sequence to its members at these positions."""
    first, *others = positions
    return operator.itemgetter(*positions) if others else operator.itemgetter(slice(first, first + 1))


def torch_tensors(tensors: Sequence[Any]) -> Sequence[Any]:
    """PyTorch's tensors, given those or views of them."""
    if Array not in map(type, tensors):
        return tensors
    owners = [each._owner if type(each) is Array else each for each in tensors]
    return [owner for owner in owners if is_tensor(owner) and type(owner) is not Array]


def result_maker(result: Any, given: dict[int, int], new: Callable[[int], int | None]) -> Callable[..., Any]:
    """`Plan.result` for this result. By id, `given` has the arguments' positions, and `new` finds a new tensor's."""
    if result is None:
        return lambda tensors, made: None
    if (position := given.get(id(result))) is not None:
        return lambda tensors, made: tensors[position]
    if (number := new(id(result))) is not None:
        return lambda tensors, made: made[number]
    if (kind := type(result)) not in (tuple, list):
        raise Untraceable("it returns something other than its arguments, its allocations, and tuples or lists of them")
    numbers: list[Any] = [new(id(member)) for member in result]
    if numbers and None not in numbers:
        take = taking(numbers)
        return lambda tensors, made: kind(take(made))
    makers = [result_maker(member, given, new) for member in result]
    return lambda tensors, made: kind([make(tensors, made) for make in makers])
