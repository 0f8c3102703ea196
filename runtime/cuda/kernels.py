"""`GpuKernel`: a kernel that is loaded in a context, and launched from one short tuple.

The tuple has the addresses that are parameters, then an address and *numbers* for each family of tensor maps, then the
*sizes*, and last the stream. Numbers are bytes with the maps' geometry, and sizes are bytes with the other parameters
and the grid. Both can be kept for a launch at other addresses. One `struct` call puts it all where the driver reads it.
"""

import array
import contextlib
import ctypes
import functools
import itertools
import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tilewright.core.binary import Binary
from tilewright.core.launch import Parameter
from tilewright.runtime.cache.bounded import BoundedCache, Misses
from tilewright.runtime.cuda.contexts import Context
from tilewright.runtime.cuda.driver import call, cu, entry_point, failure, pointer_to
from tilewright.runtime.cuda.gpu import Gpu, launch_config
from tilewright.runtime.cuda.memory import Memory
from tilewright.runtime.cuda.tensor_maps import MAP_BYTES, Encoder, map_families
from tilewright.runtime.cuda.workspaces import workspace_on

# A CUlaunchConfig has the grid, the block and the shared memory. The stream follows, and then the attributes.
_CONFIG_FORMAT = "3I3II4x"
_CONFIG_BYTES, _ATTRIBUTES_AT = 56, 40
_ADDRESS_KINDS = ("pointer", "table", "workspace")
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
        self.families = map_families(binary.launch)
        self.sizes = struct.Struct("".join(["<", *map(self._size_format, binary.launch.parameters), _CONFIG_FORMAT]))
        # It owns the attributes that each launch points to.
        self.config = launch_config(binary, (1, 1, 1), 0, overlap=binary.launch.dependent)
        # A launch takes one, so threads never share it. It comes back unless a failure may have left it half written.
        self._frames: list[_Frame] = []

    def _size_format(self, parameter: Parameter) -> str:
        """How a parameter stands among the sizes. A float comes as its bytes."""
        if parameter.kind != "scalar":
            return "" if parameter.recipe or parameter.kind in _ADDRESS_KINDS else "q"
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
            try:
                frame = self._frames.pop()
            except IndexError:
                frame = _Frame(self)
            if self.families:
                frame.fill(self, numbers)
            else:
                frame.pack(*numbers)
            if status := frame.launch():
                raise failure(f"launching {self.description.name}", cu.CUresult(status))
            self._frames.append(frame)
        finally:
            if not is_current:
                cu.cuCtxPopCurrent()


class _Frame:
    """The memory that the driver reads during a launch: the tensor maps, the launch's tuple, and its attributes."""

    def __init__(self, kernel: GpuKernel) -> None:
        parameters = kernel.description.parameters
        addresses = sum(parameter.kind in _ADDRESS_KINDS for parameter in parameters)
        families = "".join([f"Q{family.numbers.size}s" for family in kernel.families])
        numbers = struct.Struct(f"<{addresses}Q{families}{kernel.sizes.size}sQ")
        numbers_at = MAP_BYTES * sum(parameter.kind == "map" for parameter in parameters)
        end = numbers_at + numbers.size

        self._memory = ctypes.create_string_buffer(MAP_BYTES + end + _CONFIG_BYTES)
        padding = -ctypes.addressof(self._memory) % MAP_BYTES
        start = ctypes.addressof(self._memory) + padding
        self._contents = memoryview(self._memory).cast("B")[padding : padding + end]
        self.pack = functools.partial(numbers.pack_into, self._contents, numbers_at)
        ctypes.memmove(start + end, kernel.config.getPtr() + _ATTRIBUTES_AT, _CONFIG_BYTES - _ATTRIBUTES_AT)

        places = _places(kernel, start, start + numbers_at, start + end - _WORD_BYTES - kernel.sizes.size)
        # Each with the places of its address and its numbers in the launch's tuple.
        self._encoders: list[tuple[int, int, Encoder]] = []
        address_at = start + numbers_at + _WORD_BYTES * addresses
        for index, family in zip(itertools.count(addresses, 2), kernel.families):
            encoder = Encoder(family, [places[each] for each in family.recipes], address_at, address_at + _WORD_BYTES)
            self._encoders.append((index, index + 1, encoder))
            address_at += _WORD_BYTES + family.numbers.size
        # What the maps were last made from.
        self._held: tuple[Any, ...] = (None,) * (addresses + 2 * len(kernel.families))
        self._misses = Misses()

        config, function = pointer_to(start + end - _ATTRIBUTES_AT), pointer_to(int(kernel.function))
        pointers = ctypes.byref((ctypes.c_void_p * max(len(places), 1))(*places))
        # A full queue makes it wait, so other threads must be free to run.
        enqueue = entry_point("cuLaunchKernelEx", ctypes.CFUNCTYPE)
        self.launch = functools.partial(enqueue, config, function, pointers, None)

    def fill(self, kernel: GpuKernel, numbers: tuple[Any, ...]) -> None:
        """`pack`, and the tensor maps too. Only what differs from the last launch is encoded."""
        held, self._held = self._held, numbers
        key = (kernel, numbers) if self._misses.allow_lookup() else None
        if key and (contents := _encoded.get(key)):
            self._contents[:] = contents
            self._misses.count = 0
            return
        self.pack(*numbers)
        for address, geometry, encoder in self._encoders:
            if numbers[geometry] != held[geometry]:
                steps = encoder.encodings
            elif numbers[address] != held[address]:
                steps = encoder.moves
            else:
                continue
            for step in steps:
                if status := step():
                    raise encoder.failure(status)
            if encoder.is_mislabelled:
                encoder.mend()
        if key and _encoded.is_worth_keeping(key):
            _encoded.put(key, self._contents.tobytes())
            self._misses.count = 0


def _places(kernel: GpuKernel, map_at: int, address_at: int, size_at: int) -> list[int]:
    """Where each parameter is. Hosts are little-endian, so a narrower one is the start of its word."""
    places = []
    for parameter in kernel.description.parameters:
        if parameter.recipe:
            places.append(map_at)
            map_at += MAP_BYTES
        elif parameter.kind in _ADDRESS_KINDS:
            places.append(address_at)
            address_at += _WORD_BYTES
        else:
            places.append(size_at)
            size_at += _WORD_BYTES
    return places
