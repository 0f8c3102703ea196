"""`tw.empty`: new tensors of the caller's own kind."""

import functools
import operator
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tilewright.core.dtypes import DType, as_stored_dtype
from tilewright.runtime.arrays.array import Array, new_array
from tilewright.runtime.arrays.interop import as_array
from tilewright.runtime.arrays.torch_state import under_dynamo
from tilewright.runtime.cuda.streams import Library
from tilewright.runtime.devices import DryRun, gpu_index_of, simulation
from tilewright.runtime.recording import Allocator, recording
from tilewright.runtime.strided import dense_strides
from tilewright.runtime.symbolic.symbols import as_integer

# How to read where a new tensor begins.
ADDRESS_OF: dict[Library, Callable[[Any], int]] = {
    "torch": lambda tensor: tensor.data_ptr(),
    "cupy": operator.attrgetter("data.ptr"),
    "tilewright": operator.attrgetter("address"),
}


def empty(shape: int | Sequence[int], dtype: object, like: object = None) -> Any:
    """An uninitialised dense tensor of the same kind as `like`, on its device. Safe under graph capture.

    It is a `tw.Array` if there is no `like`, or if `like` is from none of NumPy, PyTorch and CuPy.
    """
    if under_dynamo() and isinstance(like, (torch := sys.modules["torch"]).Tensor):
        return like.new_empty(shape, dtype=getattr(torch, dtype.name) if isinstance(dtype, DType) else dtype)
    extents = tuple(map(as_integer, shape if isinstance(shape, tuple | Sequence) else [shape]))
    for extent in extents:
        if extent < 0:
            raise ValueError(f"shape must have no negative extent, but it is {extents}")
    library: Library = "tilewright"
    if like is None:
        gpu = gpu_index_of()
    else:
        model = as_array(like, "like")
        gpu, library = model.gpu, library if model._library == "other" else model._library
    element = as_stored_dtype(dtype)
    if gpu is not None and isinstance(dry_run := simulation.get(), DryRun):
        return _stand_in(extents, element, gpu, library, dry_run)
    make = _allocator(element.name, gpu, library)
    if active := recording.get():
        return active.allocate(make, extents, element, gpu, library)
    return make(extents, dense_strides(extents))


def _stand_in(shape: tuple[int, ...], dtype: DType, gpu: int, library: Library, dry_run: DryRun) -> Any:
    """A host tensor that counts as one on a GPU."""
    tensor = _allocator(dtype.name, None, "torch" if library == "torch" else "tilewright")(shape, dense_strides(shape))
    if isinstance(tensor, Array):
        tensor.gpu = gpu
    else:
        dry_run.on_gpus[tensor.untyped_storage().data_ptr()] = gpu
    return tensor


@functools.cache
def _allocator(dtype_name: str, gpu: int | None, library: Library) -> Allocator:
    """Generated code calls the result, so all choices are made here."""
    dtype = as_stored_dtype(dtype_name)
    if library == "numpy":
        return lambda shape, strides: np.empty(shape, dtype.numpy)
    if library == "torch":
        return _torch_allocator(dtype, gpu)
    if library == "cupy":
        return _cupy_allocator(dtype, gpu)
    return lambda shape, strides: new_array(shape, dtype, gpu)


def _torch_allocator(dtype: DType, gpu: int | None) -> Allocator:
    torch = sys.modules["torch"]
    element, device = getattr(torch, dtype.name), torch.device("cpu") if gpu is None else torch.device("cuda", gpu)

    def general(shape: tuple[int, ...], strides: tuple[int, ...]) -> Any:
        return torch.empty(shape, dtype=element, device=device)

    if gpu is None:
        return general
    try:
        # What torch.compile's own code allocates with. It skips the dispatcher, and serves only the current device.
        direct, current_device = torch._C._dynamo.guards._empty_strided_cuda, torch._C._cuda_getDevice
    except AttributeError:
        return general

    def quick(shape: tuple[int, ...], strides: tuple[int, ...]) -> Any:
        is_usual = current_device() == gpu and 0 not in shape
        return direct(shape, strides, element) if is_usual else general(shape, strides)

    return quick


def _cupy_allocator(dtype: DType, gpu: int | None) -> Allocator:
    cupy, element = sys.modules["cupy"], dtype.numpy

    def allocate(shape: tuple[int, ...], strides: tuple[int, ...]) -> Any:
        if cupy.cuda.runtime.getDevice() == gpu:
            return cupy.ndarray(shape, element)
        with cupy.cuda.Device(gpu):
            return cupy.ndarray(shape, element)

    return allocate
