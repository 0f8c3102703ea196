"""A pytest plugin that stands in for libcuda, with the simulator as its GPU: `pytest -p support.stand_in_driver`.

The real CUDA bindings load it, so it sees the bytes that a driver would. It refuses what the driver's manual
forbids: a call without a context, a launch in the wrong one, too much shared memory, and unsafe calls during
capture. It says nothing of how a real GPU behaves. The primary context's streams are synchronous. In any other
context, launches and fills wait until something depends on them, so work that is sent to the wrong one overtakes them.
"""

import ctypes
import itertools
import os
import re
import subprocess
import tempfile
import threading
import time
import traceback
from ctypes import c_float, c_int, c_uint, c_uint64
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from tilewright.core.dtypes import DTYPES
from tilewright.simulator import run_ptx
from tilewright.simulator.tensor_map import encode

SHIM = """
void *(*lookup)(const char *);
int cuGetProcAddress_v2(const char *name, void **function, int version, long flags, int *status) {
  *function = lookup(name);
  return 0;
}
"""
# For programs in C, which link against the functions themselves.
EXPORT = """
int {symbol}(long a, long b, long c, long d, long e, long f, long g, long h, long i, long j) {{
  int (*function)(long, long, long, long, long, long, long, long, long, long) = lookup("{name}");
  return function(a, b, c, d, e, f, g, h, i, j);
}}
"""
SMS, CONTEXT, RELAXED = 3, 0xC0, 2
INVALID_VALUE, INVALID_CONTEXT, LAUNCH_FAILED, CAPTURE_UNSUPPORTED = 1, 201, 719, 900
TOO_LARGE_TO_COOPERATE = 720
INVALID_HANDLE, CONTEXT_IS_DESTROYED = 400, 709
SM_COUNT_OFFSET = 96  # in a CUdevResource
MEMORY, OUT_OF_MEMORY = 1 << 32, 2
MAP_TYPES = ["uint8", "uint16", "uint32", "int32", "uint64", "int64", "float16", "float32", "float64", "bfloat16"]

binaries, allocations, functions, captures, graphs, objects, times, launches = {}, {}, {}, {}, {}, {}, {}, []
handles = itertools.count(0x1000, 0x10)
# Each stream, event and function names the context that it was made in.
contexts, owners = {}, {}


def new_context(sms):
    """Its handle is that of a destroyed one if there is any, as a real driver's may be."""
    handle = next(handle for handle in itertools.count(CONTEXT) if handle not in contexts)
    contexts[handle] = SimpleNamespace(handle=handle, id=next(handles), sms=sms, pending={}, alive=True)
    return handle


primary = contexts[new_context(SMS)]


class ThreadState(threading.local):
    def __init__(self):
        self.contexts, self.mode = [], 0


thread = ThreadState()


class Refused(Exception):
    pass


class Config(ctypes.Structure):
    _fields_ = (
        *(("grid", c_uint * 3), ("block", c_uint * 3), ("shared", c_uint)),
        *(("stream", c_uint64), ("attributes", c_uint64), ("count", c_uint)),
    )

    def attribute(self, wanted):
        words = ((c_uint * 3).from_address(self.attributes + 72 * index) for index in range(self.count & 0xFF))
        return next((value for kind, _, value in words if kind == wanted), None)


def put(address, value, kind=c_uint64):
    if address:
        kind.from_address(address).value = value


def require(condition, status=INVALID_VALUE):
    if not condition:
        raise Refused(status)


def i32(value):
    return c_int(value).value


def current():
    require(thread.contexts, INVALID_CONTEXT)
    return contexts[thread.contexts[-1]]


def push(handle):
    if handle not in contexts:
        os.abort()  # a real driver would read freed memory
    thread.contexts.append(handle)


def context_of(stream):
    context = owners[stream] if stream > 2 else current()
    require(context.alive, CONTEXT_IS_DESTROYED)
    return context


def create_handle(out, context=None):
    owners[handle := next(handles)] = context or current()
    put(out, handle)
    return handle


def create_plain_context(out):
    push(handle := new_context(SMS))
    put(out, handle)


def destroy_context(handle):
    context = contexts.pop(handle)
    for work in itertools.chain(*context.pending.values()):
        work()
    context.alive = False
    if thread.contexts[-1:] == [handle]:
        thread.contexts.pop()


def split_sms(result, groups, whole, rest, flags, count):
    put(result + SM_COUNT_OFFSET, i32(count), c_uint)
    put(groups, 1, c_uint)


def finish(stream):
    for work in context_of(stream).pending.pop(stream or 1, []):
        work()


def record(event, stream):
    require(owners[event] is context_of(stream), INVALID_HANDLE)
    finish(stream)
    times[event] = time.perf_counter()


def setup_call(stream=None):
    """A call that cannot be captured, and that a capture elsewhere forbids unless this thread's mode is relaxed."""
    require(thread.contexts, INVALID_CONTEXT)
    require(stream not in captures and (not captures or thread.mode == RELAXED), CAPTURE_UNSUPPORTED)


def enqueue(stream, work):
    require(thread.contexts, INVALID_CONTEXT)
    if stream in captures:
        graphs[captures[stream]].work.append(work)
    elif (context := context_of(stream)) is primary:
        work()
    else:
        context.pending.setdefault(stream or 1, []).append(work)


def allocate(out, size, stream=None):
    setup_call(stream)
    require(size <= MEMORY, OUT_OF_MEMORY)
    storage = np.full(size + 256, 0xEE, np.uint8)
    start = -storage.ctypes.data % 256
    allocations[storage.ctypes.data + start] = storage[start : start + size]
    put(out, storage.ctypes.data + start)


def free(address, stream):
    setup_call(stream)
    enqueue(stream, lambda: allocations.pop(address).fill(0xEE))


def begins_with(address, data):
    """It stops at the first difference, since the memory may be shorter."""
    return all(
        ctypes.string_at(address + at, len(data[at : at + 64])) == data[at : at + 64] for at in range(0, len(data), 64)
    )


def load_module(out, image):
    setup_call()
    binary = next(binary for cubin, binary in binaries.items() if begins_with(image, cubin))
    functions[create_handle(out)] = SimpleNamespace(binary=binary, shared_limit=48 << 10)


def set_function_attribute(function, attribute, value):
    require(i32(attribute) == 8 and i32(value) <= 232_448)
    functions[function].shared_limit = i32(value)


def encode_map(out, dtype, rank, address, extents, strides, box, steps, interleave, swizzle):
    require(thread.contexts, INVALID_CONTEXT)
    require(out % 64 == 0 and strides and i32(interleave) == 0)
    rank, dtype = i32(rank), DTYPES[MAP_TYPES[i32(dtype)]]
    shape, strides = (c_uint64 * rank).from_address(extents), (c_uint64 * (rank - 1)).from_address(strides)
    sides, skips = ((c_uint * rank).from_address(each)[::-1] for each in (box, steps))
    layout = shape[::-1], (dtype.itemsize, *strides)[::-1], sides
    ctypes.memmove(out, encode(address, dtype.numpy, *layout, (0, 32, 64, 128)[i32(swizzle)], skips), 128)


def move_map(out, address):
    require(thread.contexts, INVALID_CONTEXT)
    require(out % 64 == 0 and address % 16 == 0)
    put(out, address)


def launch(config, function, parameters):
    config, loaded = Config.from_address(config), functions[function]
    require(config.shared <= loaded.shared_limit and min(config.grid) > 0)
    require(owners[function] is context_of(config.stream) is current(), INVALID_HANDLE)
    ptx, sms = loaded.binary.ptx, current().sms
    declared = re.findall(r"\.param [^,)]*?\.[a-z](\d+) [^,)\[]*(?:\[(\d+)\])?", re.search(r"\.entry [^{]*", ptx)[0])
    pointers = (c_uint64 * len(declared)).from_address(parameters)
    args = [
        ctypes.string_at(at, int(bits) // 8 * int(n or 1)) for at, (bits, n) in zip(pointers, declared, strict=True)
    ]
    shape = {"grid": tuple(config.grid), "block": tuple(config.block), "cluster": config.attribute(4) or 1}
    shape["shared_bytes"] = config.shared
    require(not config.attribute(2) or config.grid[0] <= sms, TOO_LARGE_TO_COOPERATE)
    launches.append(SimpleNamespace(**shape, stream=config.stream, overlaps=bool(config.attribute(6))))
    enqueue(config.stream, lambda: run_ptx(ptx, **shape, args=args, sms=sms, reachable=list(allocations.values())))


def exchange_mode(mode):
    previous, thread.mode = thread.mode, c_int.from_address(mode).value
    put(mode, previous, c_int)


def begin_capture(stream):
    captures[stream] = next(handles)
    graphs[captures[stream]] = SimpleNamespace(work=[], objects=[], references=1)


def instantiate(out, graph):
    graphs[graph].references += 1
    put(out, graph)


def release_graph(graph):
    graphs[graph].references -= 1
    if not graphs[graph].references:
        for pointer, destroy in graphs.pop(graph).objects:
            ctypes.CFUNCTYPE(None, c_uint64)(destroy)(pointer)


def create_object(out, pointer, destroy):
    objects[handle := next(handles)] = pointer, destroy
    put(out, handle)


def capture_info(stream, status, number, graph, dependencies, edges, count):
    put(status, stream in captures, c_int)
    put(number, captures.get(stream, 0))
    put(graph, captures.get(stream, 0))
    put(count, 0)


def copy(target, source, size, stream):
    enqueue(stream, lambda: ctypes.memmove(target, source, size))
    finish(stream)  # pageable memory is read before the call returns


def find_function(name, out, version, flags, status):
    put(out, lookup(ctypes.string_at(name)))
    put(status, 0, c_int)


def nothing():
    pass


ENTRY_POINTS = {
    "cuInit": nothing,
    "cuGetProcAddress": find_function,
    "cuDriverGetVersion": lambda out: put(out, 13_020, c_int),
    "cuGetErrorString": lambda status, out: put(out, ctypes.cast(b"refused", ctypes.c_void_p).value),
    "cuDeviceGetCount": lambda out: put(out, 1, c_int),
    "cuDeviceGet": lambda out, index: (require(i32(index) == 0), put(out, 0, c_int)),
    "cuDeviceGetName": lambda out: ctypes.memmove(out, b"stand-in\0", 9),
    "cuDeviceGetAttribute": lambda out, which: put(out, {16: SMS, 38: 4096, 75: 9, 76: 0}[i32(which)], c_int),
    "cuDevicePrimaryCtxRetain": lambda out: put(out, CONTEXT),
    "cuCtxPushCurrent": push,
    "cuCtxCreate": create_plain_context,
    "cuCtxDestroy": destroy_context,
    "cuCtxGetId": lambda context, out: put(out, contexts[context].id),
    "cuCtxGetDevResource": lambda context, out: put(out + SM_COUNT_OFFSET, contexts[context].sms, c_uint),
    "cuDeviceGetDevResource": lambda device, out: put(out + SM_COUNT_OFFSET, SMS, c_uint),
    "cuDevSmResourceSplitByCount": split_sms,
    "cuDevResourceGenerateDesc": lambda out, part: put(out, c_uint.from_address(part + SM_COUNT_OFFSET).value),
    "cuGreenCtxCreate": lambda out, sms: put(out, new_context(sms)),
    "cuGreenCtxDestroy": destroy_context,
    "cuCtxFromGreenCtx": lambda out, green: put(out, green),
    "cuGreenCtxStreamCreate": lambda out, green: create_handle(out, contexts[green]),
    "cuStreamGetId": lambda stream, out: (setup_call(stream), put(out, stream or 1)),
    "cuStreamGetCtx": lambda stream, out: put(out, context_of(stream).handle),
    "cuCtxPopCurrent": lambda out: put(out, thread.contexts.pop()),
    "cuCtxGetCurrent": lambda out: put(out, thread.contexts[-1] if thread.contexts else 0),
    "cuCtxGetDevice": lambda out: (require(thread.contexts, INVALID_CONTEXT), put(out, 0, c_int)),
    "cuPointerGetAttribute": lambda out: put(out, 0, c_int),
    "cuThreadExchangeStreamCaptureMode": exchange_mode,
    "cuStreamCreate": lambda out: create_handle(out),
    "cuStreamSynchronize": lambda stream: (setup_call(stream), finish(stream)),
    "cuStreamIsCapturing": lambda stream, out: put(out, stream in captures, c_int),
    "cuStreamBeginCapture": begin_capture,
    "cuStreamEndCapture": lambda stream, out: put(out, captures.pop(stream)),
    "cuStreamGetCaptureInfo": capture_info,
    "cuStreamWaitEvent": nothing,
    "cuGraphInstantiateWithFlags": instantiate,
    "cuGraphLaunch": lambda graph: [work() for work in graphs[graph].work],
    "cuGraphDestroy": release_graph,
    "cuGraphExecDestroy": release_graph,
    "cuUserObjectCreate": create_object,
    "cuGraphRetainUserObject": lambda graph, token: graphs[graph].objects.append(objects.pop(token)),
    "cuEventCreate": lambda out: create_handle(out),
    "cuEventRecord": record,
    "cuEventElapsedTime": lambda out, start, end: put(out, 1e3 * (times[end] - times[start]), c_float),
    "cuEventDestroy": nothing,
    "cuEventSynchronize": nothing,
    "cuStreamDestroy": nothing,
    "cuMemPoolTrimTo": nothing,
    "cuMemGetInfo": lambda free, total: (put(free, MEMORY - sum(map(len, allocations.values()))), put(total, MEMORY)),
    "cuMemHostAlloc": lambda out, size: allocate(out, size),
    "cuMemPoolCreate": lambda out: put(out, next(handles)),
    "cuMemPoolSetAttribute": nothing,
    "cuMemAlloc": lambda out, size: allocate(out, size),
    "cuMemAllocFromPoolAsync": lambda out, size, pool, stream: allocate(out, size, stream),
    "cuMemAllocAsync": lambda out, size, stream: allocate(out, size, stream),
    "cuMemcpyDtoHAsync": copy,
    "cuMemFreeAsync": free,
    "cuMemcpyAsync": copy,
    "cuMemcpyHtoDAsync": copy,
    "cuMemsetD8Async": lambda at, value, size, stream: enqueue(stream, lambda: ctypes.memset(at, value & 255, size)),
    "cuModuleLoadData": load_module,
    "cuModuleGetFunction": lambda out, module: put(out, module),
    "cuFuncSetAttribute": set_function_attribute,
    "cuOccupancyMaxActiveBlocksPerMultiprocessor": lambda out: put(out, 1, c_int),
    "cuOccupancyMaxActiveClusters": lambda out, _, config: put(
        out, max(1, current().sms // Config.from_address(config).attribute(4)), c_int
    ),
    "cuTensorMapEncodeTiled": encode_map,
    "cuTensorMapReplaceAddress": move_map,
    "cuLaunchKernelEx": launch,
}


def as_c_function(function):
    """Every argument that we read is an integer or a pointer, and C lets a callee ignore the later ones."""

    def called(*args):
        try:
            function(*args)
        except Refused as refusal:
            return refusal.args[0]
        except Exception:
            traceback.print_exc()
            return LAUNCH_FAILED
        return 0

    return ctypes.CFUNCTYPE(c_int, *[c_uint64] * function.__code__.co_argcount)(called)


c_functions = {name.encode(): as_c_function(function) for name, function in ENTRY_POINTS.items()}


@ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_char_p)
def lookup(name):
    return ctypes.cast(c_functions[name], ctypes.c_void_p).value if name in c_functions else None


def pytest_configure():
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder, "libcuda.so.1")
        command = ["cc", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-x", "c", "-", "-o", library]
        names = [name for name in ENTRY_POINTS if name != "cuGetProcAddress"]
        exports = [EXPORT.format(symbol=name + version, name=name) for name in names for version in ("", "_v2")]
        subprocess.run(command, input="".join([SHIM, *exports]), text=True, check=True)
        ctypes.c_void_p.in_dll(ctypes.CDLL(library), "lookup").value = ctypes.cast(lookup, ctypes.c_void_p).value

    from tilewright.runtime.launch.call import Executable

    initialize = Executable.__init__

    def noting_ptx(executable, binary):
        binaries.setdefault(binary.cubin, binary)
        initialize(executable, binary)

    Executable.__init__ = noting_ptx
