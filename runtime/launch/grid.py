"""How many programs a launch gets."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from tilewright.core.binary import Binary
from tilewright.core.launch import MOST_SHARING_PROGRAMS, HostExpression
from tilewright.runtime.launch.arguments import length_of
from tilewright.runtime.symbolic.symbols import apply, as_integer, extreme

Grid: TypeAlias = tuple[int, int, int]

_MOST_BLOCKS = (2**31 - 1, 65_535, 65_535)
_OPERATORS: dict[str, Callable[[int, int], int]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "floordiv": lambda a, b: a // b if b else 0,
    "ceildiv": lambda a, b: -(-a // b) if b else 0,
    "min": functools.partial(extreme, min),
    "max": functools.partial(extreme, max),
}


def as_grid(grid: Any) -> Grid:
    """The grid that a user wrote as `kernel[grid]`."""
    if type(grid) is int and 0 <= grid <= _MOST_BLOCKS[0]:
        return grid, 1, 1
    try:
        extents = tuple(map(as_integer, grid if isinstance(grid, tuple | list) else [grid]))
    except TypeError:
        raise TypeError(f"a grid is an integer or a tuple of up to three, not {grid!r}") from None
    if not 1 <= len(extents) <= 3:
        raise ValueError(f"a grid has one to three axes, not {len(extents)}")
    x, y, z = (*extents, 1, 1)[:3]
    if not (0 <= x <= _MOST_BLOCKS[0] and 0 <= y <= _MOST_BLOCKS[1] and 0 <= z <= _MOST_BLOCKS[2]):
        raise ValueError(f"a grid's extents are from 0 to {_MOST_BLOCKS}, not {extents}")
    return x, y, z


def programs(binary: Binary, values: Sequence[Any], given: Grid | None, resident: int) -> Grid:
    """The grid in programs, on a device that holds `resident` of them at once. An extent of 0 means no launch."""
    launch = binary.launch
    most = _MOST_BLOCKS[0] // launch.cluster
    resident = min(resident, MOST_SHARING_PROGRAMS) if launch.scratch_bytes else resident
    if given is not None:
        if launch.grid != "manual" and (given[0] == 0 or given[1:] != (1, 1)):
            raise ValueError(f"{launch.name} walks tw.tiles, so its grid is one positive number, or is left out")
        if given[0] > most:
            raise ValueError(f"with clusters of {launch.cluster}, a grid has at most {most} programs along axis 0")
        return (extreme(min, given[0], resident), 1, 1) if launch.cooperative or launch.scratch_bytes else given
    if launch.grid == "manual":
        if needs_grid(binary):
            raise TypeError(f"{launch.name} has no tw.tiles loop, so it needs a grid: call {launch.name}[grid](...)")
        return 1, 1, 1
    if launch.work is None:
        return resident, 1, 1
    if (work := _evaluate(launch.work, values)) <= 0:
        return 0, 1, 1
    return extreme(min, work, resident if launch.grid == "persistent" else most), 1, 1


def needs_grid(binary: Binary) -> bool:
    return binary.launch.grid == "manual" and ("%ctaid" in binary.ptx or "%clusterid" in binary.ptx)


def _evaluate(expression: HostExpression, values: Sequence[Any]) -> int:
    if isinstance(expression, int):
        return expression
    kind = expression[0]
    if kind == "size":
        return values[expression[1]].shape[expression[2]]  # type: ignore[no-any-return]
    if kind == "scalar":
        scalar = values[expression[1]]
        return scalar if isinstance(scalar, int) else apply(int, scalar)
    if kind == "length":
        return length_of(values[expression[1]])  # type: ignore[no-any-return]
    return _OPERATORS[kind](_evaluate(expression[1], values), _evaluate(expression[2], values))
