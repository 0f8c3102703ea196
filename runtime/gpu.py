"""One GPU: its primary context, and the kernels loaded into it."""

import contextlib
import functools
import threading
from collections.abc import Iterator
from typing import Any

from tilewright.core.binary import Binary
from tilewright.core.errors import LaunchError
from tilewright.core.targets import TARGETS, Target
from tilewright.runtime import driver
from tilewright.runtime.driver import call, cu

SUPPORTED = "Tilewright runs on " + ", ".join(
    f"{name} (compute capability {target.capability[0]}.{target.capability[1]})" for name, target in TARGETS.items()
)
SUPPORTED += ": the H100, H200, B200 and B300 families"


class Gpu:
    """Get one from `gpu_at`. Making it starts no context, so asking about a GPU takes none of its memory."""

    def __init__(self, index: int) -> None:
        self.index = index
        self._device = call(cu.cuDeviceGet, index)
        self.name: str = call(cu.cuDeviceGetName, 256, self._device).split(b"\0")[0].decode()
        self.capability = (self._attribute("COMPUTE_CAPABILITY_MAJOR"), self._attribute("COMPUTE_CAPABILITY_MINOR"))
        self.sms = self._attribute("MULTIPROCESSOR_COUNT")
        self.l2_bytes = self._attribute("L2_CACHE_SIZE")
        self._target = next((target for target in TARGETS.values() if target.capability == self.capability), None)
        self._functions: dict[bytes, tuple[Any, int]] = {}
        self._loading = threading.Lock()

    def _attribute(self, name: str) -> int:
        attribute = getattr(cu.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(call(cu.cuDeviceGetAttribute, attribute, self._device))

    @property
    def unsupported(self) -> str | None:
        """Why kernels cannot run here, or None if they can."""
        if self._target:
            return None
        major, minor = self.capability
        return f"GPU {self.index} is an {self.name} (compute capability {major}.{minor}). {SUPPORTED}"

    @property
    def target(self) -> Target:
        if self._target is None:
            raise LaunchError(self.unsupported)
        return self._target

    @functools.cached_property
    def context(self) -> Any:
        return call(cu.cuDevicePrimaryCtxRetain, self._device)

    @functools.cached_property
    def side_stream(self) -> int:
        """A stream for set-up work, which waits for no other and is never captured."""
        with self.active():
            return int(call(cu.cuStreamCreate, cu.CUstream_flags.CU_STREAM_NON_BLOCKING.value))

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        """Makes this GPU current on this thread, and lets set-up calls through while a graph is being captured."""
        call(cu.cuCtxPushCurrent, self.context)
        mode = call(cu.cuThreadExchangeStreamCaptureMode, cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED)
        try:
            yield
        finally:
            cu.cuThreadExchangeStreamCaptureMode(mode)
            cu.cuCtxPopCurrent()

    def synchronize(self, stream: int) -> None:
        with self.active():
            call(cu.cuStreamSynchronize, stream)

    def is_capturing(self, stream: int) -> bool:
        with self.active():
            status, capture = cu.cuStreamIsCapturing(stream)
        return bool(status == cu.CUresult.CUDA_ERROR_STREAM_CAPTURE_IMPLICIT or (not status and capture))

    def order(self, first: int, then: int) -> None:
        """Makes later work on stream `then` wait for what is on stream `first` now."""
        # 0 and 1 both name the default stream.
        if (first or 1) == (then or 1):
            return
        with self.active():
            event = call(cu.cuEventCreate, cu.CUevent_flags.CU_EVENT_DISABLE_TIMING.value)
            try:
                call(cu.cuEventRecord, event, first)
                call(cu.cuStreamWaitEvent, then, event, 0)
            finally:
                cu.cuEventDestroy(event)

    def load(self, binary: Binary) -> tuple[Any, int]:
        """A kernel's function, and how many of its programs the GPU holds at once.

        Modules are never unloaded, since a captured graph may outlive every Python object that names one.
        """
        if loaded := self._functions.get(binary.cubin):
            return loaded
        launch = binary.launch
        if launch.target != self.target.name:
            raise LaunchError(
                f"{launch.name} was compiled for {launch.target}, but GPU {self.index} ({self.name}) is {self.target}; "
                f'compile it with target="{self.target}", or run it under tw.simulate()'
            )
        with self._loading, self.active():
            if binary.cubin not in self._functions:
                function = call(cu.cuModuleGetFunction, call(cu.cuModuleLoadData, binary.cubin), launch.name.encode())
                limit = cu.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
                call(cu.cuFuncSetAttribute, function, limit, launch.shared_bytes)
                self._functions[binary.cubin] = function, self._resident_programs(function, binary)
        return self._functions[binary.cubin]

    def _resident_programs(self, function: Any, binary: Binary) -> int:
        launch = binary.launch
        if launch.cluster == 1:
            occupancy = cu.cuOccupancyMaxActiveBlocksPerMultiprocessor
            programs = self.sms * call(occupancy, function, launch.threads, launch.shared_bytes)
        else:
            config = launch_config(binary, (self.sms, 1, 1), 0, overlap=False)
            programs = call(cu.cuOccupancyMaxActiveClusters, function, config)
        if programs < 1:
            raise LaunchError(
                f"{launch.name} does not fit on {self.name}: it needs clusters of {launch.cluster} blocks, each with "
                f"{launch.threads} threads and {launch.shared_bytes} bytes of shared memory"
            )
        if launch.tmem_columns:
            # The driver does not count TMem, and a block that finds none free waits for another to exit.
            programs = min(programs, self.sms * (self.target.tmem_columns // launch.tmem_columns) // launch.cluster)
        return max(1, int(programs))


def launch_config(binary: Binary, programs: tuple[int, int, int], stream: int, *, overlap: bool) -> Any:
    """The driver's description of a launch. With `overlap`, the kernel may start before its predecessor ends."""
    launch = binary.launch
    config = cu.CUlaunchConfig()
    config.gridDimX, config.gridDimY, config.gridDimZ = programs[0] * launch.cluster, programs[1], programs[2]
    config.blockDimX, config.blockDimY, config.blockDimZ = launch.threads, 1, 1
    config.sharedMemBytes = launch.shared_bytes
    config.hStream = cu.CUstream(stream)
    if attributes := _launch_attributes(launch.cluster, overlap):
        config.attrs = attributes
        config.numAttrs = len(attributes)
    return config


@functools.cache
def _launch_attributes(cluster: int, overlap: bool) -> list[Any]:
    attributes = []
    if cluster > 1:
        attributes.append(attribute := cu.CUlaunchAttribute())
        attribute.id = cu.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION
        size = attribute.value.clusterDim
        size.x, size.y, size.z = cluster, 1, 1
    if overlap:
        attributes.append(attribute := cu.CUlaunchAttribute())
        attribute.id = cu.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
        attribute.value.programmaticStreamSerializationAllowed = 1
    return attributes


_gpus: dict[int, Gpu] = {}


def gpu_at(index: int) -> Gpu:
    if index not in _gpus:
        if reason := driver.missing():
            raise LaunchError(f"GPU {index} cannot be used: {reason}")
        _gpus.setdefault(index, Gpu(index))
    return _gpus[index]
