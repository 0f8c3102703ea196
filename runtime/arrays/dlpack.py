"""DLPack in both directions, for every dtype, on the host and on GPUs (https://dmlc.github.io/dlpack/latest/)."""

import ctypes
from typing import Any

from tilewright.core import dtypes
from tilewright.runtime.cuda.gpu import gpu_at
from tilewright.runtime.cuda.streams import current_stream
from tilewright.runtime.strided import dense_strides
from tilewright.runtime.views import V, View, as_unsigned

_CPU, _CUDA, _CUDA_HOST, _CUDA_MANAGED = 1, 2, 3, 13
_READ_ONLY, _IS_COPIED = 1, 2
_CODES = {"int": 0, "uint": 1, "float": 2, "bfloat16": 4, "bool": 6, "float8_e4m3fn": 10, "float8_e5m2": 12}
_CODES["float8_e8m0fnu"] = 14


def _code(dtype: dtypes.DType) -> int:
    return _CODES.get(dtype.name, _CODES[dtype.kind])


_DTYPES = {(_code(dtype), dtype.bits, 1): dtype for dtype in dtypes.DTYPES.values()}


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_uint64),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _VersionedTensor(ctypes.Structure):
    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _Tensor),
    )


_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _open(capsule: object) -> tuple[_Tensor, int]:
    """The tensor in a capsule, and its flags."""
    if _capsule_name(capsule) == b"dltensor_versioned":
        versioned = _VersionedTensor.from_address(_capsule_pointer(capsule, b"dltensor_versioned"))
        return versioned.tensor, versioned.flags
    return _Tensor.from_address(_capsule_pointer(capsule, b"dltensor")), 0


def _gpu_of(kind: int, index: int) -> int | None:
    return int(index) if kind in (_CUDA, _CUDA_MANAGED) else None


def is_on_host(tensor: Any) -> bool:
    """Whether a tensor says that it is anywhere but on an NVIDIA GPU. Asking exports nothing."""
    return hasattr(tensor, "__dlpack_device__") and tensor.__dlpack_device__()[0] not in (_CUDA, _CUDA_MANAGED)


def _ask_for_capsule(value: Any, stream: int | None) -> tuple[object, bool]:
    """A capsule, and whether the producer would give it only when allowed to copy. Older ones lack some keywords."""
    try:
        return value.__dlpack__(stream=stream, max_version=(1, 0), copy=False), False
    except TypeError:
        copied = False
    except (BufferError, ValueError, RuntimeError):
        copied = True
    try:
        return value.__dlpack__(stream=stream, max_version=(1, 0)), copied
    except TypeError:
        return value.__dlpack__(stream=stream), copied


def from_dlpack(value: Any, view_class: type[V]) -> V:
    """A view of another library's tensor, whose pending work the current stream now waits for."""
    kind, index = value.__dlpack_device__()
    if kind not in (_CPU, _CUDA, _CUDA_HOST, _CUDA_MANAGED):
        raise TypeError(f"its DLPack device type is {int(kind)}, which is neither the host nor an NVIDIA GPU")
    gpu = _gpu_of(kind, index)
    # DLPack calls the default stream 1.
    stream = None if gpu is None else current_stream("other", gpu) or 1
    capsule, copied = _ask_for_capsule(value, stream)
    tensor, flags = _open(capsule)
    if (dtype := _DTYPES.get((tensor.code, tensor.bits, tensor.lanes))) is None:
        raise TypeError(f"unsupported dtype {getattr(value, 'dtype', '')}; the dtypes are {', '.join(dtypes.DTYPES)}")
    shape = tuple(tensor.shape[: tensor.ndim])
    strides = tuple(tensor.strides[: tensor.ndim]) if tensor.strides else dense_strides(shape)
    # A write to a copy would vanish. Memory on another device than the producer's own can only be one.
    copied |= bool(flags & _IS_COPIED) or _gpu_of(tensor.device_type, tensor.device_id) != gpu
    gpu = _gpu_of(tensor.device_type, tensor.device_id)
    # JAX's arrays are immutable, but its capsules do not say so.
    readonly = copied or bool(flags & _READ_ONLY) or type(value).__module__.startswith("jax")
    # A capsule that nobody has consumed releases its tensor when it is dropped.
    owner = capsule, value
    return view_class(tensor.data + tensor.byte_offset, shape, strides, dtype, gpu, owner, "other", readonly)


def device_pair(array: View) -> tuple[int, int]:
    return (_CPU, 0) if array.gpu is None else (_CUDA, array.gpu)


def export(
    array: View,
    stream: int | None,
    max_version: tuple[int, int] | None = None,
    dl_device: tuple[int, int] | None = None,
    copy: bool | None = None,
) -> object:
    """A capsule for `array`. NumPy makes it, and so manages its life; we then correct the device and the dtype."""
    if copy or (dl_device is not None and tuple(dl_device) != device_pair(array)):
        raise BufferError("an Array is exported only as a view, on its own device; .numpy() makes a copy")
    if array.gpu is not None and stream != -1:
        gpu_at(array.gpu).order(current_stream(array._library, array.gpu), stream or 0)
    capsule = as_unsigned(array).__dlpack__(max_version=max_version)
    tensor, _ = _open(capsule)
    tensor.device_type, tensor.device_id = device_pair(array)
    tensor.code = _code(array.dtype)
    return capsule
