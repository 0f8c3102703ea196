"""GPU memory that Tilewright owns. It is allocated and freed in stream order, and a captured graph keeps it alive."""

import collections
import ctypes
import functools
import threading
import weakref
from typing import Any, NamedTuple

from tilewright.core.errors import LaunchError
from tilewright.runtime.cuda.contexts import LAST_DEFAULT_STREAM, Context, is_capturing, order
from tilewright.runtime.cuda.driver import call, cu, failure
from tilewright.runtime.cuda.gpu import Gpu

_POOL_KEEPS_BYTES = 256 << 20


class Memory:
    """Bytes on a GPU, usable on `stream` at once. When dropped, they are freed after the work then on that stream."""

    def __init__(self, gpu: Gpu, size: int, stream: int) -> None:
        _collect()
        self.size = size
        context = gpu.context_of(stream)
        with context.active():
            self.captured = is_capturing(stream)
            if size > _POOL_KEEPS_BYTES and size > call(cu.cuMemGetInfo)[1]:
                # The pool would take all the free memory, from other processes too, before it gave up.
                raise _out_of_memory(gpu, size)
            if self.captured:
                # An allocation inside the graph would have to be freed inside it too.
                status, address = cu.cuMemAlloc(max(size, 1))
            else:
                status, address = cu.cuMemAllocFromPoolAsync(max(size, 1), _pool(gpu), stream)
            if status == cu.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
                raise _out_of_memory(gpu, size)
            if status:
                raise failure("allocating device memory", status)
            self.address = int(address)
            block = _Block(gpu, context, self.address, 0 if self.captured else stream, threading.get_ident())
            weakref.finalize(self, _free, block).atexit = False
            if self.captured:
                _held_by_graphs.append(_GraphHold(self, stream))


def _out_of_memory(gpu: Gpu, size: int) -> LaunchError:
    # A failed request leaves in the pool whatever it had gathered, where no other library could use it.
    cu.cuMemPoolTrimTo(_pool(gpu), 0)
    free, total = call(cu.cuMemGetInfo)
    return LaunchError(
        f"out of memory on GPU {gpu.index}: {size / 2**20:,.0f} MiB were asked for, "
        f"and {free / 2**20:,.0f} of its {total / 2**20:,.0f} MiB are free"
    )


class _GraphHold:
    """Holds an object for as long as the graph that is being captured on a stream, or any instance of it, exists.

    The driver reports the end on a thread of its own, where taking the interpreter's lock could deadlock. So its
    callback is the C library's `sem_post`, and we look at the semaphore later.
    """

    def __init__(self, held: object, stream: int) -> None:
        self._held = held
        self._semaphore = _libc().malloc(64)
        _libc().sem_init(self._semaphore, 0, 0)
        post = cu.CUhostFn(ctypes.cast(_libc().sem_post, ctypes.c_void_p).value)
        unsynchronized = cu.CUuserObject_flags.CU_USER_OBJECT_NO_DESTRUCTOR_SYNC.value
        token = call(cu.cuUserObjectCreate, self._semaphore, post, 1, unsynchronized)
        graph = call(cu.cuStreamGetCaptureInfo, stream)[2]
        call(cu.cuGraphRetainUserObject, graph, token, 1, cu.CUuserObjectRetain_flags.CU_GRAPH_USER_OBJECT_MOVE.value)

    def release_if_over(self) -> bool:
        if _libc().sem_trywait(self._semaphore):
            return False
        _libc().free(self._semaphore)
        return True


class _Block(NamedTuple):
    """An allocation, and where it was made. The caller may have destroyed that context since."""

    gpu: Gpu
    context: Context
    address: int
    stream: int
    thread: int


_held_by_graphs: collections.deque[_GraphHold] = collections.deque()
_postponed: collections.deque[_Block] = collections.deque()


def _free(block: _Block) -> None:
    gpu, stream = block.gpu, block.stream
    try:
        context = gpu.context_of(stream)
    except LaunchError:  # the stream's green context has been destroyed, and its work has ended
        context, stream = gpu.primary, 0
    # A default stream is now that of another context if the caller has switched, or if this is another thread.
    moved = block.stream <= LAST_DEFAULT_STREAM and context is not block.context
    from_primary = moved and block.context is gpu.primary
    # Only the thread that was in a context of the caller's can tell that it has left it, and ordered its work.
    in_doubt = moved and not from_primary and block.thread != threading.get_ident()
    with context.active():
        if in_doubt or is_capturing(stream) or (from_primary and gpu.primary.is_capturing(stream)):
            _postponed.append(block)
            return
        if from_primary:
            order((gpu.primary, stream), (context, stream))
        cu.cuMemFreeAsync(block.address, stream)


def _collect() -> None:
    """Frees a little of what had to wait, so that the cost of an allocation stays constant."""
    for _ in range(2 if _held_by_graphs or _postponed else 0):
        if (hold := _take(_held_by_graphs)) and not hold.release_if_over():
            _held_by_graphs.append(hold)
        if waiting := _take(_postponed):
            _free(waiting)


def _take(queue: collections.deque[Any]) -> Any:
    try:
        return queue.popleft()
    except IndexError:
        return None


@functools.cache
def _pool(gpu: Gpu) -> Any:
    """A pool of our own: the default one hands its memory back at every synchronisation."""
    properties = cu.CUmemPoolProps()
    properties.allocType = cu.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
    properties.location.type = cu.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
    properties.location.id = gpu.index
    pool = call(cu.cuMemPoolCreate, properties)
    threshold = cu.CUmemPool_attribute.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD
    call(cu.cuMemPoolSetAttribute, pool, threshold, cu.cuuint64_t(_POOL_KEEPS_BYTES))
    return pool


@functools.cache
def _libc() -> ctypes.CDLL:
    libc = ctypes.CDLL(None)
    libc.malloc.restype, libc.malloc.argtypes = ctypes.c_void_p, [ctypes.c_size_t]
    libc.sem_init.argtypes = [ctypes.c_void_p, ctypes.c_int, ctypes.c_uint]
    libc.sem_trywait.argtypes = libc.free.argtypes = [ctypes.c_void_p]
    return libc
