"""A kernel's launch description: all that the compiler tells the runtime."""

import dataclasses
import json
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from tilewright.core.dtypes import DTYPES, DType

# This many of a stride of 2^39 bytes, which a tensor map admits, make 2^64.
BOUND_UNIT = 1 << 25

# A tensor with a longer axis has 64-bit sizes. The margin is the largest tile, so a step past the end still fits int32.
LONGEST_NARROW_AXIS = 2**31 - 2**21

# A workspace has counters for the whole grid, then one for each tile that programs share, and then their scratch.
COUNTER_BYTES, TILE_COUNTERS_AT, TILE_COUNTER_BYTES, WORKSPACE_BYTES = 8, 256, 4, 4096
# The grid's first counter is for waits, and its last counts the roles that are done with the others.
GRID_COUNTERS = TILE_COUNTERS_AT // COUNTER_BYTES - 1
MOST_SHARING_PROGRAMS = (WORKSPACE_BYTES - TILE_COUNTERS_AT) // TILE_COUNTER_BYTES


@dataclass(frozen=True)
class Argument:
    """What compiled code assumes about one run-time argument. A tuple counts as its members, in order.

    `dense_axis` has a stride of one element. `aligned` promises a dense axis, and that the address and every
    other stride are non-negative multiples of 16 bytes, with strides under 2^40 bytes and extents under 2^31.
    `wide` makes sizes, strides and offsets 64-bit; without it every extent and element offset is under 2^31.
    `same_as` is the position of an earlier argument that is exactly the same view. Of a list, these hold for
    every member. `default` is a scalar's value in a call that leaves it out. A `flattened` list takes members of any
    rank, each of which the host views as 1-D.

    A kernel that came from `linalg` knows the `shape` that each tensor must have. The host allocates a `temporary` one.
    """

    name: str
    kind: Literal["tensor", "scalar", "list"]
    dtype: DType
    rank: int = 0
    dense_axis: int | None = None
    aligned: bool = False
    wide: bool = False
    same_as: int | None = None
    read: bool = False
    written: bool = False
    default: int | float | None = None
    flattened: bool = False
    shape: tuple["HostExpression", ...] | None = None
    temporary: bool = False


@dataclass(frozen=True)
class MapRecipe:
    """How to make a TMA tensor map from a tensor argument.

    `axes` lists the tensor's axes from the outermost to the dense one, and `box` follows that order.

    A store overwrites up to the next 16 bytes past a row's end, so with `stores` the dense extent is rounded
    down to 16 bytes, and the kernel writes the rest of each row itself.

    The axes in `merged` take one index each. They count as part of the first of `axes`, which does too, and which then
    steps 16 bytes at a time over all that they span together.

    With `steps`, a box takes every so many-th element along each axis. `box` counts those that it takes.

    With `bounded`, a position in `axes`, the hardware clips that axis at an end chosen at run time. Let the axis
    have stride S, and round its extent up to P, a multiple of BOUND_UNIT. The map gains two outermost axes of box 1.
    The coordinate BOUND_UNIT along the first steps back by P * S, as addresses wrap at 2^64, and the second has stride
    S. Coordinates (BOUND_UNIT, end, P - end + row) then reach `row`, and are out of bounds from `end` on. Starting
    the map below the tensor would save an axis, but a box that is wholly out of bounds faults on an unmapped start.
    """

    axes: tuple[int, ...]
    box: tuple[int, ...]
    swizzle: int
    stores: bool = False
    bounded: int | None = None
    steps: tuple[int, ...] | None = None
    merged: tuple[int, ...] = ()


@dataclass(frozen=True)
class Parameter:
    """One parameter of the PTX entry, made from the argument at position `argument`.

    A `size`, or a `stride` in elements, is an int64 if the argument is wide and an int32 otherwise. A `scalar` has
    the argument's dtype. A `table` points at one row of int64 for each member of a list, in device memory: the
    address, the sizes, then the strides in elements. A list's `length` is an int32.

    A `workspace` belongs to no argument. It points at WORKSPACE_BYTES of device memory that are zero at the start, and
    that the kernel leaves so. The launch's `scratch_bytes` for each program follow them.
    """

    kind: Literal["pointer", "size", "stride", "scalar", "map", "table", "length", "workspace"]
    argument: int
    axis: int = 0
    recipe: MapRecipe | None = None


# An integer, ("size", argument, axis), ("scalar", argument), ("length", argument), or (operator, left, right)
# with the operator one of add, sub, mul, floordiv, ceildiv, min and max.
HostExpression: TypeAlias = int | tuple[Any, ...]


@dataclass(frozen=True)
class Launch:
    """How to launch a kernel.

    With `grid="manual"` the caller gives the grid in programs; otherwise the kernel walks `tw.tiles` and is right
    for any number of programs. A program is `cluster` blocks along x. `work` is the number of programs that have
    something to do, where the host can tell. A "persistent" kernel wants no more programs than the GPU holds at
    once, and a "covering" one wants `work` of them. With `dependent`, the kernel waits for its predecessor on
    the stream by itself, so it may be launched with programmatic stream serialisation.

    The programs of a `cooperative` kernel wait for one another. It needs the driver's cooperative launch, and never
    more programs than the GPU holds at once, even if the caller gives a grid. That limit, and MOST_SHARING_PROGRAMS,
    hold too for a kernel with `scratch_bytes`.
    """

    name: str
    target: str
    arguments: tuple[Argument, ...]
    parameters: tuple[Parameter, ...]
    threads: int
    shared_bytes: int
    tmem_columns: int
    cluster: int
    grid: Literal["manual", "persistent", "covering"]
    work: HostExpression | None = None
    dependent: bool = False
    cooperative: bool = False
    scratch_bytes: int = 0

    def to_json(self) -> str:
        return json.dumps(self, default=_plain, separators=(",", ":"))

    @staticmethod
    def from_json(text: str) -> "Launch":
        fields = _frozen(json.loads(text))
        fields["arguments"] = tuple(Argument(**a | {"dtype": DTYPES[a["dtype"]]}) for a in fields["arguments"])
        fields["parameters"] = tuple(
            Parameter(**p | {"recipe": p["recipe"] and MapRecipe(**p["recipe"])}) for p in fields["parameters"]
        )
        return Launch(**fields)


def _plain(value: Any) -> object:
    if isinstance(value, DType):
        return value.name
    return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}


def _frozen(value: Any) -> Any:
    if isinstance(value, list):
        return tuple(map(_frozen, value))
    if isinstance(value, dict):
        return {key: _frozen(item) for key, item in value.items()}
    return value
