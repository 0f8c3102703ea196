"""The schedule options. They change a kernel's speed, never its meaning."""

import numbers
from dataclasses import dataclass
from typing import Any

_RANGES = {
    "warps": (1, 32),
    "stages": (1, 32),
    "cluster": (1, 8),
    "store_buffers": (1, 8),
    "occupancy": (1, 16),
    "dependent": (0, 1),
    "persistent": (0, 1),
    "pingpong": (0, 1),
    "dynamic": (0, 1),
    "overlap": (0, 1),
    "turns": (0, 1),
    "stream_k": (0, 1),
    "prefetch": (0, 1),
}

SCHEDULE_OPTIONS = tuple(_RANGES)

# Without `stages`, a ring starts this deep and loses stages until it fits.
MOST_CHOSEN_STAGES = 12
# A tile with fewer elements is not divided among the blocks of a cluster.
LEAST_SPREAD_ELEMENTS = 4096


@dataclass(frozen=True)
class Options:
    """What an author has fixed. The compiler chooses whatever is None.

    `warps` counts compute warps, `stages` the slots of the ring that loads pass through, `cluster` the blocks that work
    together, and `store_buffers` the slices of a store that can be on their way at once. A `dependent` kernel sets
    itself up while its predecessor on the stream finishes. A `persistent` grid has only as many blocks as run at once.
    With `pingpong`, two sets of `warps` take tiles in turn; on Blackwell they do by default, if one dot feeds another.
    With `occupancy`, threads keep to so few registers that this many blocks fit on an SM, even if that spills, and
    rings to so few stages. With `dynamic`, a block takes its next tile when it is ready for one, and not in a fixed
    order. Without `overlap`, a loop's statements keep their order; without `turns`, warpgroups start MMAs as they
    please. With `stream_k`, all programs share the steps of the tiles that do not fill a last wave; with a `cluster`
    too, its blocks share those of each tile. With `prefetch`, a program asks L2 for its first loads before it waits for
    its predecessor or for the grid. `passes` come from outside the project.
    """

    warps: int | None = None
    stages: int | None = None
    cluster: int | None = None
    store_buffers: int | None = None
    occupancy: int | None = None
    dependent: bool | None = None
    persistent: bool | None = None
    pingpong: bool | None = None
    dynamic: bool | None = None
    passes: tuple[Any, ...] | None = None
    overlap: bool | None = None
    turns: bool | None = None
    stream_k: bool | None = None
    prefetch: bool | None = None

    def __post_init__(self) -> None:
        for name, value in self.fixed().items():
            least, most = _RANGES[name]
            if not isinstance(value, numbers.Integral):
                raise TypeError(f"{name} must be an integer, not {type(value).__name__}")
            if type(value) not in (int, bool):
                object.__setattr__(self, name, int(value))
            if not least <= value <= most:
                raise ValueError(f"{name} must be from {least} to {most}, not {value}")
        if self.cluster not in (None, 1, 2, 4, 8) and not self.stream_k:
            raise ValueError(f"cluster must be 1, 2, 4 or 8, not {self.cluster}; other sizes need stream_k=True")

    def fixed(self) -> dict[str, int]:
        return {name: value for name in SCHEDULE_OPTIONS if (value := getattr(self, name)) is not None}
