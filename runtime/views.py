"""`View`: strided memory on a GPU or the host, and arithmetic on its addresses. Nothing here reads an element.

Copies and DLPack are written against it, and `Array` is a view that offers them as methods.
"""

import math
from collections.abc import Sequence
from typing import Any, Self, TypeVar

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.typing import NDArray

from tilewright.core.dtypes import DType, as_stored_dtype
from tilewright.runtime import strided
from tilewright.runtime.cuda.gpu import gpu_at
from tilewright.runtime.cuda.memory import Memory
from tilewright.runtime.cuda.streams import Library, current_stream
from tilewright.runtime.strided import dense_strides, reach
from tilewright.runtime.symbolic.symbols import as_integer, pinned


class View:
    """Where a tensor's elements are. Indexing and reshaping give views of the same class, never copies.

    `strides` count elements. `gpu` is the GPU's index, or None for host memory. `owner` keeps the memory alive.
    """

    __slots__ = ("__weakref__", "_library", "_owner", "address", "dtype", "gpu", "readonly", "shape", "strides")

    def __init__(
        self,
        address: int,
        shape: tuple[int, ...],
        strides: tuple[int, ...],
        dtype: DType,
        gpu: int | None,
        owner: object,
        library: Library = "tilewright",
        readonly: bool = False,
    ) -> None:
        self.address = address
        self.shape = shape
        self.strides = strides
        self.dtype = dtype
        self.gpu = gpu
        self.readonly = readonly
        self._owner = owner
        self._library = library

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("len() of unsized object")
        return self.shape[0]

    def __copy__(self) -> Self:
        """Another view of the same memory."""
        return self._derive(self.shape, self.strides)

    def _recipe(self) -> tuple[Any, ...]:
        """How generated code makes the same view. It does not hold the memory."""
        described = self.address, self.shape, self.strides, self.dtype, self.gpu
        return type(self), *described, None, self._library, self.readonly

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def T(self) -> Self:
        return self._derive(self.shape[::-1], self.strides[::-1])

    @property
    def mT(self) -> Self:
        if self.ndim < 2:
            raise ValueError(f"mT needs at least two axes, but the shape is {self.shape}")
        return self.permute(*range(self.ndim - 2), -1, -2)

    def permute(self, *axes: Any) -> Self:
        if not axes or axes[0] is None:
            return self.T
        order = normalize_axis_tuple(pinned(_one_sequence(axes)), self.ndim)
        if len(order) != self.ndim:
            raise ValueError(f"{order} does not list each of {self.ndim} axes")
        return self._derive(tuple([self.shape[axis] for axis in order]), tuple([self.strides[axis] for axis in order]))

    def broadcast_to(self, shape: Sequence[int]) -> Self:
        wanted = tuple(map(as_integer, shape))
        if len(wanted) == self.ndim and wanted == self.shape:
            return self
        return self._derive(wanted, strided.broadcast(self.shape, self.strides, wanted))

    def view(self, dtype: object) -> Self:
        """The same bytes as another dtype. If its size differs, the last axis must be dense, and is rescaled."""
        new = as_stored_dtype(dtype)
        if self.address % new.itemsize:
            raise ValueError(f"the view would not be aligned to its {new.itemsize}-byte elements")
        view = self._derive(*strided.rescaled(self.shape, self.strides, self.dtype.itemsize, new.itemsize))
        view.dtype = new
        return view

    def reshape(self, *shape: Any) -> Self:
        wanted = strided.resolved(tuple(map(as_integer, _one_sequence(shape))), self.shape)
        if len(wanted) == self.ndim and wanted == self.shape:
            return self
        return self._derive(wanted, strided.reshaped(self.shape, self.strides, wanted))

    def __getitem__(self, index: Any) -> Self:
        parts = index if isinstance(index, tuple) else (index,)
        offset, shape, strides = strided.indexed(self.shape, self.strides, parts)
        return self._derive(shape, strides, offset)

    def _derive(self, shape: tuple[int, ...], strides: tuple[int, ...], offset: int = 0) -> Self:
        address = self.address + offset * self.dtype.itemsize
        return type(self)(address, shape, strides, self.dtype, self.gpu, self._owner, self._library, self.readonly)


def _one_sequence(given: tuple[Any, ...]) -> tuple[Any, ...]:
    """Numbers may be given one by one, or together."""
    return tuple(given[0]) if len(given) == 1 and isinstance(given[0], Sequence | np.ndarray) else given


# What is made from an `Array` has to be one too, although that class is defined above this layer.
V = TypeVar("V", bound=View)


class _Interface:
    def __init__(self, array: View) -> None:
        size = array.dtype.itemsize
        self.array = array
        self.__array_interface__ = {
            "version": 3,
            # NumPy takes a null address as a request to allocate.
            "data": (array.address or 256, array.readonly),
            "shape": array.shape,
            "strides": tuple(stride * size for stride in array.strides),
            "typestr": f"<u{size}",
        }


def addressed(array: View) -> NDArray[Any]:
    """A NumPy array at the same addresses. If those are on a GPU, it serves only for arithmetic on addresses."""
    return np.asarray(_Interface(array)).view(array.dtype.numpy)


def address_of(values: NDArray[Any]) -> int:
    return int(values.__array_interface__["data"][0])


def byte_range(array: View) -> tuple[int, int]:
    """From the lowest byte of the array to one past its highest."""
    low, high = reach(array.shape, array.strides, array.dtype.itemsize)
    return array.address + low, array.address + high


def view_key(array: View) -> tuple[object, ...]:
    """Equal for arrays that are exactly the same view."""
    strides = tuple([stride if extent > 1 else 0 for extent, stride in zip(array.shape, array.strides, strict=True)])
    return array.address, array.gpu, array.dtype.name, array.shape, strides


def as_unsigned(array: View) -> NDArray[Any]:
    """As `addressed`, with unsigned integers of the same width for elements."""
    return np.asarray(_Interface(array))


def allocate(kind: type[V], shape: tuple[int, ...], dtype: DType, gpu: int | None) -> V:
    """A dense view of new, uninitialised memory, aligned to 256 bytes."""
    size = math.prod(shape) * dtype.itemsize
    if gpu is None:
        storage = np.empty(size + 256, np.uint8)
        start = address_of(storage) + -address_of(storage) % 256
        return kind(start, shape, dense_strides(shape), dtype, None, storage)
    memory = Memory(gpu_at(gpu), size, current_stream("tilewright", gpu))
    return kind(memory.address, shape, dense_strides(shape), dtype, gpu, memory)
