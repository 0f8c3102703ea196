"""Launches PTX on the GPU with the arguments that `run_ptx` takes, straight through the driver."""

import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from cuda.bindings import driver
from cuda.pathfinder import find_nvidia_binary_utility

from tilewright.simulator import TensorMap

_MAP_TYPES = {"float16": "FLOAT16", "bfloat16": "BFLOAT16", "float32": "FLOAT32", "int32": "INT32"}


def assemble(ptx, target="sm_90a"):
    with tempfile.TemporaryDirectory() as folder:
        source, cubin = Path(folder, "kernel.ptx"), Path(folder, "kernel.cubin")
        source.write_text(ptx)
        command = [find_nvidia_binary_utility("ptxas"), f"-arch={target}", source, "-o", cubin]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stderr
        return cubin.read_bytes()


def _call(function, *args):
    status, *results = function(*args)
    assert status == driver.CUresult.CUDA_SUCCESS, f"{function.__name__}: {status!r}"
    return results[0] if results else None


def is_hopper():
    _call(driver.cuInit, 0)
    major = driver.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR
    return _call(driver.cuDeviceGetAttribute, major, _call(driver.cuDeviceGet, 0)) == 9


def _encode(map, address):
    array = map.array
    type = _MAP_TYPES.get(array.dtype.name, f"UINT{8 * array.itemsize}")
    return _call(
        driver.cuTensorMapEncodeTiled,
        getattr(driver.CUtensorMapDataType, f"CU_TENSOR_MAP_DATA_TYPE_{type}"),
        array.ndim,
        address,
        [driver.cuuint64_t(n) for n in array.shape[::-1]],
        [driver.cuuint64_t(n) for n in array.strides[-2::-1] or (0,)],
        [driver.cuuint32_t(n) for n in map.box[::-1]],
        [driver.cuuint32_t(1)] * array.ndim,
        driver.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
        getattr(driver.CUtensorMapSwizzle, f"CU_TENSOR_MAP_SWIZZLE_{f'{map.swizzle}B' if map.swizzle else 'NONE'}"),
        driver.CUtensorMapL2promotion.CU_TENSOR_MAP_L2_PROMOTION_NONE,
        driver.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
    )


def run_on_gpu(ptx, *, grid, block, args, shared_bytes=0, cluster=1):
    """Arrays must be contiguous, or views of a contiguous array. The cluster comes from the PTX."""
    assert cluster == 1 or ".reqnctapercluster" in ptx
    _call(driver.cuInit, 0)
    with ExitStack() as cleanup:
        device = _call(driver.cuDeviceGet, 0)
        _call(driver.cuCtxPushCurrent, _call(driver.cuDevicePrimaryCtxRetain, device))
        cleanup.callback(driver.cuCtxPopCurrent)
        module = _call(driver.cuModuleLoadData, assemble(ptx))
        cleanup.callback(driver.cuModuleUnload, module)
        function = _call(driver.cuModuleGetFunction, module, ptx.split(".entry")[1].split("(")[0].strip().encode())
        limit = driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        _call(driver.cuFuncSetAttribute, function, limit, shared_bytes)
        copies, values = [], []

        def upload(array):
            if not array.size:
                return 0
            whole = array if array.flags.c_contiguous else array.base
            memory = _call(driver.cuMemAlloc, whole.nbytes)
            cleanup.callback(driver.cuMemFree, memory)
            _call(driver.cuMemcpyHtoD, memory, whole.ctypes.data, whole.nbytes)
            copies.append((whole, memory))
            return int(memory) + array.ctypes.data - whole.ctypes.data

        for arg in args:
            if isinstance(arg, TensorMap):
                values.append(_encode(arg, upload(arg.array)))
            elif isinstance(arg, np.generic):
                values.append(np.array([arg]))
            else:
                values.append(np.array([0 if arg is None else upload(arg)], np.uint64))
        pointers = np.array([v.ctypes.data if isinstance(v, np.ndarray) else v.getPtr() for v in values], np.uint64)
        _call(
            driver.cuLaunchKernel, function, *(*grid, 1, 1)[:3], block, 1, 1, shared_bytes, 0, pointers.ctypes.data, 0
        )
        _call(driver.cuCtxSynchronize)
        for whole, memory in copies:
            _call(driver.cuMemcpyDtoH, whole.ctypes.data, memory, whole.nbytes)
