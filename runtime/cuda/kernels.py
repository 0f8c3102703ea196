"""`GpuKernel`: a kernel that is loaded in a context, and launched from one short tuple.

The tuple has the launch's addresses, then its *sizes*, then the stream. The sizes are bytes with all the rest: the
other parameters, each tensor map's geometry, and the grid. They can be kept for a launch at other addresses. One
`struct` call puts it all where the driver reads it, so a launch builds no object.
"""

import array
import contextlib
import ctypes
import functools
import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tilewright.core.binary import Binary
from tilewright.core.launch import Parameter
from tilewright.runtime.cache.bounded import BoundedCache, Misses
from tilewright.runtime.cuda import tensor_maps
from tilewright.runtime.cuda.contexts import Context
from tilewright.runtime.cuda.driver import call, cu, entry_point, failure, pointer_to
from tilewright.runtime.cuda.gpu import Gpu, launch_config
from tilewright.runtime.cuda.memory import Memory
from tilewright.runtime.cuda.tensor_maps import MAP_BYTES
from tilewright.runtime.cuda.workspaces import workspace_on

# A CUlaunchConfig has the grid, the block and the shared memory. The stream follows, and then the attributes.
_CONFIG_FORMAT = "3I3II4x"
_CONFIG_BYTES, _ATTRIBUTES_AT = 56, 40
_ADDRESS_KINDS = ("pointer", "table", "map", "workspace")
_WORD_BYTES = 8

# What a frame held for each tuple of numbers, since encoding tensor maps takes longer than finding them.
_encoded: BoundedCache[tuple["GpuKernel", tuple[Any, ...]], bytes] = BoundedCache(4096)


class ListTable(NamedTuple):
    """Rows of `width` words. Their first words get `addresses`: one each, or a single one that is added to them all."""

    rows: bytes
    width: int
    addresses: int | Sequence[int]


class GpuKernel:
    """`resident` counts the programs that the context's SMs hold at once. `source` is for whoever watches launches."""

    def __init__(self, source: object, binary: Binary, gpu: Gpu, context: Context) -> None:
        self.source = source
        self.gpu = gpu
        self.context = context
        self.description = binary.launch
        self.function, self.resident = gpu.load(binary, context)
        self.sizes = struct.Struct("".join(["<", *map(self.size_format, binary.launch.parameters), _CONFIG_FORMAT]))
        # It owns the attributes that each launch points to.
        self.config = launch_config(binary, (1, 1, 1), 0, overlap=binary.launch.dependent)
        # A launch takes one and puts it back, so threads never share one.
        self._frames: list[_Frame] = []
        self._misses = Misses()

    def size_format(self, parameter: Parameter) -> str:
        """How a parameter stands among the sizes. A float comes as its bytes."""
        if parameter.recipe:
            return tensor_maps.numbers_format(parameter.recipe)
        if parameter.kind != "scalar":
            return "" if parameter.kind in _ADDRESS_KINDS else "q"
        dtype = self.description.arguments[parameter.argument].dtype
        return "8s" if dtype.is_float else "Q" if dtype.kind == "uint" else "q"

    def configuration(self, programs: Sequence[int]) -> tuple[int, ...]:
        """The last of the sizes."""
        (x, y, z), launch = programs, self.description
        return x * launch.cluster, y, z, launch.threads, 1, 1, launch.shared_bytes

    def upload(self, tables: Sequence[ListTable], stream: int) -> tuple[Any, ...]:
        """Where each table is on the GPU, and then their memory, which must be held until after the launch."""
        words, starts = array.array("q"), []
        for rows, width, addresses in tables:
            starts.append(first := len(words))
            words.frombytes(rows)
            if isinstance(addresses, int):
                np.frombuffer(words, np.int64)[first::width] += addresses
            else:
                words[first::width] = array.array("q", addresses)
        source, length = words.buffer_info()
        memory = Memory(self.gpu, _WORD_BYTES * length, stream)
        with self.context.active():
            if memory.captured:
                # A captured copy would read the host's table again at every replay, long after it is gone.
                with self.context.side_stream() as side:
                    call(cu.cuMemcpyHtoDAsync, memory.address, source, _WORD_BYTES * length, side)
                    call(cu.cuStreamSynchronize, side)
            else:
                # The driver has staged pageable memory by the time this returns.
                call(cu.cuMemcpyHtoDAsync, memory.address, source, _WORD_BYTES * length, stream)
        return *[memory.address + _WORD_BYTES * start for start in starts], memory

    def workspace(self, stream: int, programs: int, is_current: bool) -> tuple[int, Memory]:
        """Its address, and its memory, which must be held until after the launch."""
        with contextlib.nullcontext() if is_current else self.context.active():
            memory = workspace_on(self.gpu, self.context, stream, programs * self.description.scratch_bytes)
        return memory.address, memory

    def launch(self, numbers: tuple[Any, ...], is_current: bool) -> None:
        """`is_current` says that the caller has just found this kernel's context to be the current one."""
        if not is_current:
            # A launch needs no change of capture mode, so this is quicker than `Context.active`.
            call(cu.cuCtxPushCurrent, self.context.handle)
        try:
            frame = self._frames.pop()
        except IndexError:
            frame = _Frame(self)
        try:
            key = (self, numbers) if frame.maps and self._misses.allow_lookup() else None
            if key and (contents := _encoded.get(key)):
                frame.contents[:] = contents
                self._misses.count = 0
            else:
                frame.pack(*numbers)
                for tensor_map in frame.maps:
                    if (status := tensor_map.encode()) or tensor_map.is_mislabelled:
                        tensor_map.mend(status)
                if key and _encoded.is_worth_keeping(key):
                    _encoded.put(key, frame.contents.tobytes())
                    self._misses.count = 0
            if status := frame.launch():
                raise failure(f"launching {self.description.name}", cu.CUresult(status))
        finally:
            self._frames.append(frame)
            if not is_current:
                cu.cuCtxPopCurrent()


class _Frame:
    """The memory that the driver reads during a launch: the tensor maps, the launch's tuple, and its attributes."""

    def __init__(self, kernel: GpuKernel) -> None:
        parameters = kernel.description.parameters
        addresses = sum(parameter.kind in _ADDRESS_KINDS for parameter in parameters)
        numbers = struct.Struct(f"<{addresses}Q{kernel.sizes.size}sQ")
        numbers_at = MAP_BYTES * sum(parameter.kind == "map" for parameter in parameters)
        end = numbers_at + numbers.size

        self._memory = ctypes.create_string_buffer(MAP_BYTES + end + _CONFIG_BYTES)
        padding = -ctypes.addressof(self._memory) % MAP_BYTES
        start = ctypes.addressof(self._memory) + padding
        self.contents = memoryview(self._memory).cast("B")[padding : padding + end]
        self.pack = functools.partial(numbers.pack_into, self.contents, numbers_at)
        ctypes.memmove(start + end, kernel.config.getPtr() + _ATTRIBUTES_AT, _CONFIG_BYTES - _ATTRIBUTES_AT)

        self.maps: list[tensor_maps.Encoder] = []
        places = self._place_parameters(kernel, start, start + numbers_at, addresses)
        config, function = pointer_to(start + end - _ATTRIBUTES_AT), pointer_to(int(kernel.function))
        pointers = ctypes.byref((ctypes.c_void_p * max(len(places), 1))(*places))
        # A full queue makes it wait, so other threads must be free to run.
        enqueue = entry_point("cuLaunchKernelEx", ctypes.CFUNCTYPE)
        self.launch = functools.partial(enqueue, config, function, pointers, None)

    def _place_parameters(self, kernel: GpuKernel, map_at: int, address_at: int, addresses: int) -> list[int]:
        """Where each parameter is. Hosts are little-endian, so a narrower one is the start of its word."""
        size_at, places = address_at + _WORD_BYTES * addresses, []
        for parameter in kernel.description.parameters:
            if recipe := parameter.recipe:
                dtype = kernel.description.arguments[parameter.argument].dtype
                self.maps.append(tensor_maps.Encoder(recipe, dtype, map_at, address_at, size_at))
                places.append(map_at)
                map_at += MAP_BYTES
            else:
                places.append(address_at if parameter.kind in _ADDRESS_KINDS else size_at)
            address_at += _WORD_BYTES * (parameter.kind in _ADDRESS_KINDS)
            size_at += struct.calcsize(f"<{kernel.size_format(parameter)}")
        return places
