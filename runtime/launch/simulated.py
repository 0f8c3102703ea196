"""A launch on the simulator, with the same parameters that a GPU would get."""

import functools
import logging
import math
import os
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilewright.core.errors import LaunchError
from tilewright.core.launch import WORKSPACE_BYTES, Argument, MapRecipe
from tilewright.runtime.arrays.array import Array, new_array
from tilewright.runtime.cuda.tensor_maps import SCRATCH_BYTES, map_geometry, steps_of
from tilewright.runtime.devices import Simulation
from tilewright.runtime.launch.call import Call
from tilewright.runtime.launch.grid import programs
from tilewright.runtime.launch.specialize import passed_strides
from tilewright.runtime.transfer import copies as transfer
from tilewright.runtime.views import address_of, addressed, byte_range
from tilewright.simulator import run_ptx
from tilewright.simulator.tensor_map import encode

_LIMIT_VARIABLE, _DEFAULT_LIMIT = "TILEWRIGHT_SIMULATION_LIMIT", "60"
# The simulator's rough cost for an element of a tensor, and for a multiply-add with tensor cores and without.
_ELEMENT_SECONDS, _MMA_SECONDS, _FMA_SECONDS = 1e-6, 3e-9, 3e-7


def run_simulated(call: Call, simulation: Simulation) -> None:
    if simulation._stands_in:
        _check_work(call, simulation._stands_in)
        _announce(simulation._stands_in)
    tensors = call.tensors()
    arguments = call.arguments
    mirrors = _mirrors([array for _, array, _ in tensors if array.gpu is not None])
    on_host = [array if array.gpu is None else _mirrored(array, mirrors) for _, array, _ in tensors]
    _run(call.with_tensors(on_host), simulation)
    for (_, array, position), result in zip(tensors, on_host, strict=True):
        if array.gpu is not None and arguments[position].written:
            transfer.assign(array, addressed(result))


def _run(call: Call, simulation: Simulation) -> None:
    binary = call.executable._binary
    launch = binary.launch
    x, y, z = programs(binary, call.values, call.grid, max(1, simulation.sms // launch.cluster))
    simulation.launches.append(call.executable)
    if not x * y * z:
        return
    reachable: list[NDArray[Any]] = []
    args: list[object] = []
    workspace = np.zeros((WORKSPACE_BYTES + x * launch.scratch_bytes) // 8, np.int64)
    names = ["the workspace" if p.kind == "workspace" else launch.arguments[p.argument].name for p in launch.parameters]
    for parameter in launch.parameters:
        if parameter.kind == "workspace":
            args.append(workspace)
            continue
        argument = launch.arguments[parameter.argument]
        value: Any = call.values[parameter.argument]
        index = np.int64 if argument.wide else np.int32
        if parameter.kind == "pointer":
            args.append(_exposed(value, argument))
        elif parameter.kind == "size":
            args.append(index(value.shape[parameter.axis]))
        elif parameter.kind == "stride":
            args.append(index(passed_strides(value.shape, value.strides, argument.dense_axis)[parameter.axis]))
        elif parameter.kind == "scalar":
            args.append(value)
        elif parameter.kind == "length":
            args.append(np.int32(len(value)))
        elif parameter.kind == "table":
            reachable += [_exposed(member, argument) for member in value]
            names += [f"{argument.name}[{position}]" for position in range(len(value))]
            rows = [[m.address, *m.shape, *passed_strides(m.shape, m.strides, argument.dense_axis)] for m in value]
            args.append(np.array(rows, np.int64))
        else:
            assert parameter.recipe
            args.append(_tensor_map(parameter.recipe, value, argument, reachable))
            names.append(argument.name)
    run_ptx(
        binary.ptx,
        grid=(x * launch.cluster, y, z),
        block=launch.threads,
        args=args,
        shared_bytes=launch.shared_bytes,
        cluster=launch.cluster,
        seed=simulation.seed,
        strict=True,
        sms=simulation.sms,
        reachable=reachable,
        names=names,
    )
    if workspace[: WORKSPACE_BYTES // 8].any():
        raise LaunchError(f"{launch.name} does not leave its workspace's counters at zero, as the next kernel needs")


def _exposed(array: Array, argument: Argument) -> NDArray[Any]:
    """The array as the kernel may use it: a write to an argument that the compiler calls unwritten is a hazard."""
    view = addressed(array)
    if not argument.written:
        view.flags.writeable = False
    return view


def _tensor_map(recipe: MapRecipe, array: Array, argument: Argument, reachable: list[NDArray[Any]]) -> bytes:
    """The map goes by value, so the bytes in bounds are the tensor's own, even where the map claims more."""
    strides = passed_strides(array.shape, array.strides, argument.dense_axis)
    geometry = map_geometry(recipe, array.dtype, array.shape, strides)
    size = array.dtype.itemsize
    if geometry.hollow:
        array = new_array((SCRATCH_BYTES // size,), array.dtype, None)
        addressed(array)[:] = 0
    reachable.append(_exposed(array, argument))
    layout = geometry.shape, geometry.strides, geometry.box
    return encode(array.address, array.dtype.numpy, *layout, recipe.swizzle, steps_of(recipe))


def _mirrors(arrays: Sequence[Array]) -> list[tuple[Array, Array]]:
    """Host copies of GPU memory, one for each run of bytes that the arrays span, so that aliases stay aliases."""
    runs: list[Array] = []
    for array in sorted(arrays, key=byte_range):
        low, high = byte_range(array)
        if runs and low <= (last := byte_range(runs[-1]))[1]:
            low, high = last[0], max(high, last[1])
            runs.pop()
        runs.append(transfer.bytes_at(array, low, high - low))
    return [(run, transfer.clone(run, None)) for run in runs]


def _mirrored(array: Array, mirrors: Sequence[tuple[Array, Array]]) -> Array:
    run, copy = next(pair for pair in mirrors if pair[0].address <= array.address <= byte_range(pair[0])[1])
    address = address_of(addressed(copy)) + array.address - run.address
    return Array(address, array.shape, array.strides, array.dtype, None, copy)


@functools.cache
def _announce(reason: str) -> None:
    logging.getLogger("tilewright").warning("tilewright: kernels run on the CPU simulator, because %s.", reason)


def _check_work(call: Call, reason: str) -> None:
    setting = os.environ.get(_LIMIT_VARIABLE) or _DEFAULT_LIMIT
    try:
        limit = float(setting)
    except ValueError:
        raise ValueError(f"{_LIMIT_VARIABLE} must be a number of seconds, not {setting!r}") from None
    if (seconds := _estimate_seconds(call)) > limit:
        raise LaunchError(
            f"{call.executable.name} would take roughly {seconds:,.0f} s on the CPU simulator, which is in use because "
            f"{reason}. The limit is {limit:g} s: use smaller tensors, or raise it by setting {_LIMIT_VARIABLE} to a "
            "number of seconds. Launches inside tw.simulate() have no limit."
        )


def _estimate_seconds(call: Call) -> float:
    sizes = sorted((array.size for _, array, _ in call.tensors()), reverse=True)
    seconds = sum(sizes) * _ELEMENT_SECONDS
    binary = call.executable._binary
    if (has_mma := "mma." in binary.ptx) or '"tw.dot"' in binary.source:
        # Operands of MK and KN elements with a result of MN take MNK products: the root of the three sizes' product.
        seconds += math.sqrt(math.prod(sizes[:3])) * (_MMA_SECONDS if has_mma else _FMA_SECONDS)
    return seconds
