"""Where work runs: on a GPU, or on the simulator."""

import contextlib
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from tilewright.core.targets import DEFAULT_TARGET, Target, as_target, requested_target
from tilewright.runtime.cuda import driver
from tilewright.runtime.cuda.gpu import Gpu, gpu_at
from tilewright.runtime.cuda.streams import Library, current_gpu, current_stream
from tilewright.runtime.views import View


@dataclass
class Simulation:
    """A simulated GPU. `launches` lists the compiled kernel of each launch on it."""

    target: Target = DEFAULT_TARGET
    seed: int = 0
    sms: int = 4
    launches: list[Any] = field(default_factory=list)
    # Set when nobody asked for the simulator: why it stands in for a GPU.
    _stands_in: str | None = None


@dataclass
class DryRun(Simulation):
    """A device on which a launch is compiled and checked, but only notes the tensors that it would write.

    Host memory stands in for a GPU's. `on_gpus` gives the GPU for the address of each such PyTorch storage.
    """

    on_gpus: dict[int, int] = field(default_factory=dict)
    written: list[View] = field(default_factory=list)


simulation: ContextVar[Simulation | None] = ContextVar("simulation", default=None)


@contextlib.contextmanager
def simulate(target: str | Target = "sm_90a", seed: int = 0, sms: int = 4) -> Iterator[Simulation]:
    """Runs this thread's launches on the simulator, which checks them for hazards.

    `seed` picks the order in which warps and asynchronous operations proceed. At least one cluster always fits.
    """
    for name, value, least in (("seed", seed, 0), ("sms", sms, 1)):
        if not hasattr(value, "__index__"):
            raise TypeError(f"{name} must be an integer, not {type(value).__name__}")
        if value < least:
            raise ValueError(f"{name} must be at least {least}, not {value}")
    run = Simulation(as_target(target), int(seed), int(sms))
    token = simulation.set(run)
    try:
        yield run
    finally:
        simulation.reset(token)


def no_gpu() -> str | None:
    """Why host arrays cannot be sent to a GPU, or None if they can."""
    return driver.missing() or gpu_at(current_gpu()).unsupported


def place_of(tensors: Iterable[tuple[str, View]] = ()) -> Gpu | Simulation:
    """Where a launch on these named tensors runs."""
    if active := simulation.get():
        return active
    names = {tensor.gpu: name for name, tensor in tensors if tensor.gpu is not None}
    if len(names) > 1:
        where = " and ".join(f"{name} is on GPU {index}" for index, name in names.items())
        raise ValueError(f"a kernel's tensors must be on one GPU, but {where}")
    if names:
        return gpu_at(*names)
    if reason := no_gpu():
        return Simulation(requested_target() or DEFAULT_TARGET, _stands_in=reason)
    return gpu_at(current_gpu())


def gpu_index_of(tensors: Iterable[tuple[str, View]] = ()) -> int | None:
    """The GPU that a launch on these named tensors uses, or None for the simulator, whose memory is the host's."""
    place = place_of(tensors)
    return place.index if isinstance(place, Gpu) else None


def usable_sms(place: Gpu | Simulation, library: Library) -> int:
    """How many SMs a launch on the library's current stream may use. A green context has only some of the GPU's."""
    return place.sms_for(current_stream(library, place.index)) if isinstance(place, Gpu) else place.sms


def target_for(tensors: Iterable[tuple[str, View]]) -> Target:
    """The target to compile for when none is named. A GPU that we do not support does not stand in the way."""
    place = place_of(tensors)
    return DEFAULT_TARGET if isinstance(place, Gpu) and place.unsupported else place.target
