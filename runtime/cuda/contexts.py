"""CUDA contexts: a GPU's primary one, and the green or plain ones that a caller has made."""

import contextlib
import ctypes
import functools
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from tilewright.runtime.cuda.driver import call, cu, entry_point

# The null, legacy and per-thread handles, 0 to 2, name streams of whichever context is current.
LAST_DEFAULT_STREAM = 2

_current_context, _stream_context = cu.cuCtxGetCurrent, cu.cuStreamGetCtx
_RELAXED = cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED


class _Current(threading.local):
    """`ask()` leaves this thread's context in `handle`, and gives a status. The bindings would take twice as long."""

    def __init__(self) -> None:
        self.handle = ctypes.c_uint64()

    @functools.cached_property
    def ask(self) -> Callable[[], int]:
        return functools.partial(entry_point("cuCtxGetCurrent", ctypes.PYFUNCTYPE), ctypes.byref(self.handle))


_current = _Current()


@dataclass(eq=False)
class Context:
    """`sms` counts the SMs that its work may use. `loaded` holds what `Gpu.load` gave for each cubin."""

    handle: int
    gpu: int
    sms: int
    loaded: dict[bytes, tuple[Any, int]] = field(default_factory=dict)

    def active(self) -> contextlib.AbstractContextManager[None]:
        """Makes it current on this thread, and lets set-up calls through while a graph is being captured."""
        return _Active(self.handle)

    @contextlib.contextmanager
    def side_stream(self) -> Iterator[int]:
        """A new stream, which waits for no other and is not captured."""
        with self.active():
            stream = int(call(cu.cuStreamCreate, cu.CUstream_flags.CU_STREAM_NON_BLOCKING.value))
        try:
            yield stream
        finally:
            with self.active():
                cu.cuStreamDestroy(stream)

    def is_current_and_owns(self, stream: int) -> bool:
        """Whether a launch on `stream` runs here with no change of context. A failed query counts as no."""
        if _current.ask() or _current.handle.value != self.handle:
            return False
        if stream <= LAST_DEFAULT_STREAM:
            return True
        status, owner = _stream_context(stream)
        return not status and int(owner) == self.handle

    def is_capturing(self, stream: int) -> bool:
        with self.active():
            return is_capturing(stream)


class _Active:
    """Every allocation enters one, and a generator would take three times as long."""

    def __init__(self, handle: int) -> None:
        self._handle = handle

    def __enter__(self) -> None:
        status, current = _current_context()
        self._is_pushed = bool(status) or int(current) != self._handle
        if self._is_pushed:
            call(cu.cuCtxPushCurrent, self._handle)
        self._mode = call(cu.cuThreadExchangeStreamCaptureMode, _RELAXED)

    def __exit__(self, *_: object) -> None:
        cu.cuThreadExchangeStreamCaptureMode(self._mode)
        if self._is_pushed:
            cu.cuCtxPopCurrent()


def is_capturing(stream: int) -> bool:
    """The stream's context must be current."""
    status, capture = cu.cuStreamIsCapturing(stream)
    return bool(status == cu.CUresult.CUDA_ERROR_STREAM_CAPTURE_IMPLICIT if status else capture)


def order(first: tuple[Context, int], then: tuple[Context, int]) -> None:
    """Makes later work on `then` wait for what is on `first` now. Each is a stream with its context."""
    (recorder, recorded), (waiter, waiting) = first, then
    # An event is recorded in its own context, but any context may wait for it.
    with recorder.active():
        event = call(cu.cuEventCreate, cu.CUevent_flags.CU_EVENT_DISABLE_TIMING.value)
        try:
            call(cu.cuEventRecord, event, recorded)
            with waiter.active():
                call(cu.cuStreamWaitEvent, waiting, event, 0)
        finally:
            cu.cuEventDestroy(event)


_primaries: dict[int, Context] = {}
_others: dict[tuple[int, int, int], Context] = {}


def retain_primary(gpu: int, sms: int) -> Context:
    handle = int(call(cu.cuDevicePrimaryCtxRetain, call(cu.cuDeviceGet, gpu)))
    return _primaries.setdefault(handle, Context(handle, gpu, sms))


def context_at(handle: int) -> Context:
    """The context that a live handle names now."""
    if primary := _primaries.get(handle):
        return primary
    # A destroyed context's handle may be given to a new one, with other modules or other SMs.
    sms = int(call(cu.cuCtxGetDevResource, handle, cu.CUdevResourceType.CU_DEV_RESOURCE_TYPE_SM).sm.smCount)
    identity = handle, int(call(cu.cuCtxGetId, handle)), sms
    if identity not in _others:
        call(cu.cuCtxPushCurrent, handle)
        try:
            _others.setdefault(identity, Context(handle, int(call(cu.cuCtxGetDevice)), sms))
        finally:
            cu.cuCtxPopCurrent()
    return _others[identity]
