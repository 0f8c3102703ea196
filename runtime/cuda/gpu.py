"""One GPU: the context that each of its streams belongs to, and the kernels loaded there."""

import contextlib
import functools
import re
import threading
from typing import Any

from tilewright.core.binary import Binary
from tilewright.core.errors import LaunchError
from tilewright.core.targets import TARGETS, Target, requested_target
from tilewright.runtime.cuda import driver
from tilewright.runtime.cuda.contexts import LAST_DEFAULT_STREAM, Context, context_at, order, retain_primary
from tilewright.runtime.cuda.driver import call, cu, failure

SUPPORTED = "Tilewright runs on " + ", ".join(
    f"{name} (compute capability {target.capability[0]}.{target.capability[1]})" for name, target in TARGETS.items()
)

_current_context, _stream_context = cu.cuCtxGetCurrent, cu.cuStreamGetCtx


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
        self._requested = requested_target()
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
        if self._requested and not self._target.can_stand_in_for(self._requested):
            raise LaunchError(f"TILEWRIGHT_TARGET is {self._requested}, whose code an {self.name} cannot run")
        return self._requested or self._target

    @functools.cached_property
    def primary(self) -> Context:
        """The one context that cannot be destroyed under us."""
        return retain_primary(self.index, self.sms)

    def context_of(self, stream: int) -> Context:
        """Where work on `stream` runs. A default stream is the current context's, if that is on this GPU."""
        status, found = _stream_context(stream) if stream > LAST_DEFAULT_STREAM else _current_context()
        if status:
            raise failure("finding the context of the current stream", status)
        handle, primary = int(found), self.primary
        if handle == primary.handle or not handle:
            return primary
        context = context_at(handle)
        return context if context.gpu == self.index else primary

    def sms_for(self, stream: int) -> int:
        """How many SMs work on `stream` may use. Asking starts no context if the caller has none."""
        return self.context_of(stream).sms if stream or int(call(_current_context)) else self.sms

    def active(self, stream: int = 0) -> contextlib.AbstractContextManager[None]:
        return self.context_of(stream).active()

    def synchronize(self, stream: int) -> None:
        with self.active(stream):
            call(cu.cuStreamSynchronize, stream)

    def is_capturing(self, stream: int) -> bool:
        return self.context_of(stream).is_capturing(stream)

    def order(self, first: int, then: int) -> None:
        """Makes later work on stream `then` wait for what is on stream `first` now."""
        # 0 and 1 both name the default stream.
        if (first or 1) != (then or 1):
            order((self.context_of(first), first), (self.context_of(then), then))

    def load(self, binary: Binary, context: Context) -> tuple[Any, int]:
        """A kernel's function in a context, and how many of its programs that context's SMs hold at once.

        Modules are never unloaded, since a captured graph may outlive every Python object that names one.
        """
        if loaded := context.loaded.get(binary.cubin):
            return loaded
        launch = binary.launch
        if launch.target != self.target.name:
            raise LaunchError(
                f"{launch.name} was compiled for {launch.target}, but GPU {self.index} ({self.name}) is {self.target}; "
                f'compile it with target="{self.target}", or run it under tw.simulate()'
            )
        with self._loading, context.active():
            if binary.cubin not in context.loaded:
                module = self._module_of(binary)
                function = call(cu.cuModuleGetFunction, module, launch.name.encode())
                limit = cu.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
                call(cu.cuFuncSetAttribute, function, limit, launch.shared_bytes)
                context.loaded[binary.cubin] = function, self._resident_programs(function, binary, context.sms)
        return context.loaded[binary.cubin]

    def _module_of(self, binary: Binary) -> Any:
        """The driver assembles another target's PTX for this GPU."""
        if self.target is self._target:
            return call(cu.cuModuleLoadData, binary.cubin)
        ptx = re.sub(r"(?m)^\.target \w+", f".target {self._target}", binary.ptx)
        status, module = cu.cuModuleLoadData(ptx.encode() + b"\0")
        if status == cu.CUresult.CUDA_ERROR_INVALID_PTX:
            raise LaunchError(
                f"{binary.launch.name} has an instruction of {self.target} that an {self.name} lacks, such as one "
                "for block scales; unset TILEWRIGHT_TARGET, or run it under tw.simulate()"
            )
        if status:
            raise failure("cuModuleLoadData", status)
        return module

    def _resident_programs(self, function: Any, binary: Binary, sms: int) -> int:
        launch = binary.launch
        if launch.cluster == 1:
            occupancy = cu.cuOccupancyMaxActiveBlocksPerMultiprocessor
            programs = sms * call(occupancy, function, launch.threads, launch.shared_bytes)
        else:
            config = launch_config(binary, (sms, 1, 1), 0, overlap=False)
            programs = call(cu.cuOccupancyMaxActiveClusters, function, config)
        if programs < 1:
            raise LaunchError(
                f"{launch.name} does not fit on {sms} SMs of {self.name}: it needs clusters of {launch.cluster} "
                f"blocks, each with {launch.threads} threads and {launch.shared_bytes} bytes of shared memory"
            )
        per_sm = self.target.resident_blocks(
            launch.threads, binary.report.registers, launch.shared_bytes, launch.tmem_columns
        )
        if launch.tmem_columns and not launch.cooperative:
            # The driver gives a whole SM to each block that uses TMem, so it has counted only the SMs that serve.
            programs *= per_sm
        # Its manual does not promise that it counts clusters within a green context's SMs.
        return max(1, min(int(programs), sms * per_sm // launch.cluster))


def launch_config(binary: Binary, programs: tuple[int, int, int], stream: int, *, overlap: bool) -> Any:
    """The driver's description of a launch. With `overlap`, the kernel may start before its predecessor ends."""
    launch = binary.launch
    config = cu.CUlaunchConfig()
    config.gridDimX, config.gridDimY, config.gridDimZ = programs[0] * launch.cluster, programs[1], programs[2]
    config.blockDimX, config.blockDimY, config.blockDimZ = launch.threads, 1, 1
    config.sharedMemBytes = launch.shared_bytes
    config.hStream = cu.CUstream(stream)
    if attributes := _launch_attributes(launch.cluster, overlap, launch.cooperative):
        config.attrs = attributes
        config.numAttrs = len(attributes)
    return config


@functools.cache
def _launch_attributes(cluster: int, overlap: bool, cooperative: bool) -> list[Any]:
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
    if cooperative:
        attributes.append(attribute := cu.CUlaunchAttribute())
        attribute.id = cu.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_COOPERATIVE
        attribute.value.cooperative = 1
    return attributes


_gpus: dict[int, Gpu] = {}


def gpu_at(index: int) -> Gpu:
    if index not in _gpus:
        if reason := driver.missing():
            raise LaunchError(f"GPU {index} cannot be used: {reason}")
        _gpus.setdefault(index, Gpu(index))
    return _gpus[index]
