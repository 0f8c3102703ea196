"""The memory through which a kernel's programs work together: counters that are zero between launches, then scratch.

Each kernel leaves the counters as it found them, so the launches of one stream share a workspace and nothing clears it.
A graph has its own, since it may be replayed beside anything.
"""

import weakref

from tilewright.core.launch import WORKSPACE_BYTES
from tilewright.runtime.cuda.contexts import Context
from tilewright.runtime.cuda.driver import call, cu
from tilewright.runtime.cuda.gpu import Gpu
from tilewright.runtime.cuda.memory import Memory

# A destroyed stream leaves its workspace behind. Streams beyond these get a new one for each launch.
_MOST_KEPT = 64

_of_streams: dict[tuple[Context, int], Memory] = {}
_of_graphs: weakref.WeakValueDictionary[tuple[int, int], Memory] = weakref.WeakValueDictionary()


def workspace_on(gpu: Gpu, context: Context, stream: int, scratch_bytes: int) -> Memory:
    """The context must be current."""
    size = WORKSPACE_BYTES + scratch_bytes
    is_capturing, capture, *_ = call(cu.cuStreamGetCaptureInfo, stream)
    if is_capturing:
        memory = _of_graphs.get(in_graph := (int(capture), stream))
        if memory is None or memory.size < size:
            memory = _of_graphs[in_graph] = _cleared(gpu, context, stream, size)
        return memory
    # A handle may be reused, and one of them names a different stream in each thread.
    memory = _of_streams.get(key := (context, int(call(cu.cuStreamGetId, stream))))
    if memory is None or memory.size < size:
        memory = _cleared(gpu, context, stream, size)
        if key in _of_streams or len(_of_streams) < _MOST_KEPT:
            _of_streams[key] = memory
    return memory


def _cleared(gpu: Gpu, context: Context, stream: int, size: int) -> Memory:
    memory = Memory(gpu, size, stream)
    with context.active():
        if not memory.captured:
            call(cu.cuMemsetD8Async, memory.address, 0, WORKSPACE_BYTES, stream)
            return memory
        with context.side_stream() as side:
            call(cu.cuMemsetD8Async, memory.address, 0, WORKSPACE_BYTES, side)
            call(cu.cuStreamSynchronize, side)
    return memory
