"""Other libraries' tensors as `Array` views."""

import functools
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilewright.core.device import Device
from tilewright.core.dtypes import DType, as_stored_dtype
from tilewright.runtime.arrays.array import Array
from tilewright.runtime.arrays.dlpack import from_dlpack
from tilewright.runtime.arrays.stand_in import StandIn
from tilewright.runtime.arrays.torch_state import is_fake
from tilewright.runtime.cuda.driver import call, cu
from tilewright.runtime.cuda.gpu import gpu_at
from tilewright.runtime.cuda.streams import current_gpu, current_stream
from tilewright.runtime.devices import DryRun, place_of, simulation, usable_sms
from tilewright.runtime.strided import dense_strides
from tilewright.runtime.views import address_of

_dtype_of = functools.cache(as_stored_dtype)


def is_tensor(value: object) -> bool:
    return not isinstance(value, type) and (hasattr(value, "__dlpack__") or hasattr(value, "__cuda_array_interface__"))


def as_array(tensor: object, name: str = "the argument") -> Array:
    """A view of any kind of tensor, with no copy. `name` is what an error calls it.

    A byte-swapped NumPy array, or a DLPack producer that copies, has no such view, so it gives a read-only copy.
    """
    if isinstance(tensor, Array):
        return tensor
    if type(tensor) is StandIn:
        return tensor._array
    if not is_tensor(tensor):
        raise TypeError(
            f"{name} must be a tensor (NumPy, PyTorch, DLPack or the CUDA array interface), not {type(tensor).__name__}"
        )
    try:
        array = _view(tensor)
    except (TypeError, BufferError) as error:
        raise TypeError(f"{name}: {error}") from None
    except ValueError as error:
        raise ValueError(f"{name}: {error}") from None
    if array.address % array.dtype.itemsize and array.size:
        raise ValueError(f"{name} does not start at a multiple of its {array.dtype.itemsize}-byte elements; copy it")
    return array


def _view(tensor: Any) -> Array:
    if isinstance(tensor, np.ndarray):
        return _from_numpy(tensor)
    torch = sys.modules.get("torch")
    if torch and isinstance(tensor, torch.Tensor):
        return _from_torch(tensor, torch)
    cupy = sys.modules.get("cupy")
    if cupy and isinstance(tensor, cupy.ndarray):
        dtype = _native_dtype(tensor.dtype)
        strides = _element_strides(tensor.shape, tensor.strides, dtype)
        return Array(tensor.data.ptr, tensor.shape, strides, dtype, tensor.device.id, tensor, "cupy")
    return from_dlpack(tensor, Array) if hasattr(tensor, "__dlpack__") else _from_cuda_array_interface(tensor)


def _from_numpy(values: NDArray[Any]) -> Array:
    if type(values) is not np.ndarray and isinstance(values, np.ma.MaskedArray):
        raise TypeError("a kernel would ignore its mask; pass .filled(value)")
    if not values.dtype.isnative:
        values = values.astype(values.dtype.newbyteorder("="))
        values.flags.writeable = False
    dtype = _native_dtype(values.dtype)
    strides = _element_strides(values.shape, values.strides, dtype)
    return Array(address_of(values), values.shape, strides, dtype, None, values, "numpy", not values.flags.writeable)


def _from_torch(tensor: Any, torch: Any) -> Array:
    if tensor.requires_grad and torch.is_grad_enabled():
        raise ValueError(
            "it requires a gradient, and this call has none. To train, use PyTorch's own ops or a tw.launcher that has "
            "a backward=. For inference, run the whole model under torch.no_grad()"
        )
    forward_mode = torch.autograd.forward_ad
    if forward_mode._current_level >= 0 and forward_mode.unpack_dual(tensor).tangent is not None:
        raise ValueError("it has a forward-mode tangent, and no kernel passes one on; compute this step with PyTorch")
    if torch.jit.is_tracing():
        raise TypeError("torch.jit.trace would leave the kernel out of its graph; use torch.compile")
    if is_fake(tensor):
        raise TypeError("it is a fake tensor; under torch.compile, put this code in a function with @tw.launcher")
    if not (tensor.is_cuda or tensor.is_cpu):
        raise TypeError(f"it is on the {tensor.device.type} device, which is neither the host nor an NVIDIA GPU")
    if tensor.layout is not torch.strided or tensor.is_nested:
        raise TypeError("it is sparse or nested, and kernels take only strided tensors")
    if tensor.is_neg():
        raise ValueError("its sign is applied lazily; pass .resolve_neg()")
    dtype, gpu = _dtype_of(tensor.dtype), tensor.get_device() if tensor.is_cuda else None
    if not (address := tensor.data_ptr()) and tensor.numel():
        raise TypeError(f"a {type(tensor).__name__} has no memory of its own")
    if isinstance(dry_run := simulation.get(), DryRun):
        gpu = dry_run.on_gpus.get(tensor.untyped_storage().data_ptr(), gpu)
    return Array(address, tuple(tensor.shape), tensor.stride(), dtype, gpu, tensor, "torch")


def _from_cuda_array_interface(tensor: Any) -> Array:
    interface = tensor.__cuda_array_interface__
    if interface.get("mask") is not None:
        raise TypeError("a kernel would ignore its mask")
    address, readonly = interface["data"]
    shape, dtype = tuple(interface["shape"]), _native_dtype(np.dtype(interface["typestr"]))
    given = interface.get("strides")
    strides = dense_strides(shape) if given is None else _element_strides(shape, given, dtype)
    with gpu_at(current_gpu()).active():
        ordinal = cu.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
        gpu = int(call(cu.cuPointerGetAttribute, ordinal, address)) if address else current_gpu()
    if (producer := interface.get("stream")) is not None:
        gpu_at(gpu).order(producer, current_stream("other", gpu))
    return Array(address or 0, shape, strides, dtype, gpu, tensor, "other", readonly)


def _native_dtype(dtype: np.dtype[Any]) -> DType:
    if not dtype.isnative:
        raise TypeError(f"its dtype {dtype.str} is byte-swapped; convert it with .astype('{dtype.name}')")
    return _dtype_of(dtype)


def _element_strides(shape: Sequence[int], strides: Sequence[int], dtype: DType) -> tuple[int, ...]:
    size = dtype.itemsize
    for extent, stride in zip(shape, strides, strict=True):
        if stride % size and extent > 1:
            raise ValueError(f"its strides {tuple(strides)} are not multiples of its {size}-byte elements; copy it")
    return tuple([stride // size for stride in strides])


def device_of(tensor: object) -> Device:
    """The target and SM count of the GPU, real or simulated, that a launch on this tensor would use.

    In a green context, or on one of its streams, only its own SMs count.
    """
    array = as_array(tensor)
    place = place_of([("the tensor", array)])
    sms = usable_sms(place, array._library)
    return Device(place.target.name, sms)
