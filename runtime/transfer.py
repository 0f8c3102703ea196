"""Every copy of tensor data between the host and a GPU. Each is complete when its function returns."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilewright.core.dtypes import as_dtype, uint8
from tilewright.core.errors import LaunchError
from tilewright.core.launch import Argument
from tilewright.runtime.array import Array, addressed, byte_range
from tilewright.runtime.devices import place_of
from tilewright.runtime.driver import call, cu
from tilewright.runtime.gpu import Gpu, gpu_at
from tilewright.runtime.interop import as_array, is_tensor, new_array
from tilewright.runtime.recording import spoil_recording
from tilewright.runtime.streams import current_stream


def to_device(array: object, dtype: object = None) -> Array:
    """A dense copy of a tensor or nested list on the current GPU, or on the simulator, converted to `dtype`."""
    if isinstance(array, np.ndarray) and not isinstance(array, np.ma.MaskedArray):
        values = array
    elif is_tensor(array):
        source = as_array(array, "array")
        values = addressed(source) if source.gpu is None else to_host(source)
    else:
        values = np.asarray(array)
    place = place_of()
    gpu = place.index if isinstance(place, Gpu) else None
    if values.dtype.kind == "c":
        raise TypeError(f"array: unsupported dtype {values.dtype}")
    result = new_array(values.shape, as_dtype(values.dtype if dtype is None else dtype), gpu)
    assign(result, values)
    return result


def to_host(array: Array) -> NDArray[Any]:
    """The array's values, in memory of their own."""
    spoil_recording()
    if array.gpu is None:
        return addressed(array).copy()
    return np.require(addressed(clone(array, None)), requirements=["C", "W"])


def assign(array: Array, values: NDArray[Any]) -> None:
    """Writes `values` to the array's elements, and changes no byte between them."""
    spoil_recording()
    if array.gpu is None:
        np.copyto(addressed(array), values, casting="unsafe")
    elif addressed(array).flags.c_contiguous:
        copy_bytes(array, as_array(np.require(values, array.dtype.numpy, ["C", "A"])))
    else:
        staged = clone(array, None)
        assign(staged, values)
        copy_bytes(array, staged)


def clone(array: Array, gpu: int | None) -> Array:
    """A copy on a GPU or the host, with the same strides and alignment and the same bytes between its elements."""
    copy, _ = placed_like(array, array.strides, gpu)
    copy_bytes(copy, array)
    return copy


def stage(array: Array, argument: Argument, gpu: int) -> Array:
    """A host array's stand-in on a GPU, of which all that `argument` assumes is true."""
    strides = stand_in_strides(array, argument)
    if strides == array.strides:
        return clone(array, gpu)
    packed, _ = placed_like(array, strides, None)
    assign(packed, addressed(array))
    return clone(packed, gpu)


def stand_in_strides(array: Array, argument: Argument) -> tuple[int, ...]:
    """The array's own strides, unless most of what they span is gaps. Then they are the tightest that serve."""
    low, high = byte_range(array)
    if high - low <= 2 * array.nbytes + (1 << 20):
        return array.strides
    unit = 16 // array.dtype.itemsize if argument.aligned else 1
    strides, step = [0] * array.ndim, 1
    for axis in sorted(range(array.ndim), key=lambda axis: (axis != argument.dense_axis, abs(array.strides[axis]))):
        if array.strides[axis] or axis == argument.dense_axis:
            strides[axis] = step
            step = -(-step * array.shape[axis] // unit) * unit
    return tuple(strides)


def placed_like(array: Array, strides: tuple[int, ...], gpu: int | None, margin: int = 0) -> tuple[Array, Array]:
    """An uninitialised array that is aligned as `array` is, and all its storage, with `margin` bytes at each end."""
    view = Array(array.address, array.shape, strides, array.dtype, gpu, None)
    low, high = byte_range(view)
    lead = margin + (low - margin) % 256
    storage = new_array((lead + high - low + margin,), uint8, gpu)
    view.address += storage.address + lead - low
    view._owner = storage
    return view, storage


def copy_bytes(target: Array, source: Array) -> None:
    """Copies the whole range of bytes that `source` spans to that of `target`, which has the same layout."""
    spoil_recording()
    (to, _), (start, end) = byte_range(target), byte_range(source)
    if start == end:
        return
    if target.gpu is None and source.gpu is None:
        addressed(bytes_at(target, to, end - start))[:] = addressed(bytes_at(source, start, end - start))
        return
    # The stream is that of the tensor which somebody else may be using.
    leader = max((source, target), key=lambda array: (array.gpu is not None, array._library != "tilewright"))
    assert leader.gpu is not None
    gpu, stream = gpu_at(leader.gpu), current_stream(leader._library, leader.gpu)
    if gpu.is_capturing(stream):
        raise LaunchError("host arrays cannot be copied while a CUDA graph is being captured; use tensors on the GPU")
    gpu.order(current_stream("tilewright", gpu.index), stream)
    with gpu.active():
        call(cu.cuMemcpyAsync, to, start, end - start, stream)
        call(cu.cuStreamSynchronize, stream)


def bytes_at(array: Array, address: int, size: int) -> Array:
    """Raw bytes of the memory that `array` lies in."""
    return Array(address, (size,), (1,), uint8, array.gpu, array._owner, array._library)
