"""The CUDA driver: whether there is one, and its failures as exceptions."""

import ctypes
import functools
from collections.abc import Callable
from typing import Any

from cuda.bindings import driver as cu

from tilewright.core.errors import LaunchError

__all__ = ["call", "cu", "entry_point", "failure", "missing", "pointer_to"]

_LEAST_VERSION = 13_000


def call(function: Callable[..., tuple[Any, ...]], *args: object) -> Any:
    """Calls the driver and returns its result, or a list if it has several."""
    status, *results = function(*args)
    if status:
        raise failure(function.__name__, status)
    return results[0] if len(results) == 1 else results


@functools.cache
def entry_point(name: str, prototype: Callable[..., Any]) -> Any:
    """A function of the driver's, without the bindings. It takes ctypes objects and C ints, and gives a status."""
    address, _ = call(cu.cuGetProcAddress, name.encode(), 12_000, 0)
    # It declares no parameters, since converting each argument would take as long as the call.
    return prototype(ctypes.c_int)(address)


def pointer_to(address: int) -> object:
    """An argument for an `entry_point`. ctypes passes it as it is, where it would wrap a `c_void_p` at each call."""
    return ctypes.byref(ctypes.c_char.from_address(address))


def failure(action: str, status: Any) -> LaunchError:
    _, text = cu.cuGetErrorString(status)
    return LaunchError(f"{action} failed: {text.decode() if text else 'unknown error'} ({status.name})")


@functools.cache
def missing() -> str | None:
    """Why no GPU can be used, or None if one can."""
    try:
        (status,) = cu.cuInit(0)
    except (RuntimeError, OSError):
        return "no NVIDIA driver is installed"
    if status == cu.CUresult.CUDA_ERROR_NO_DEVICE:
        return "the NVIDIA driver sees no GPU"
    if status:
        return f"the NVIDIA driver did not start ({status.name})"
    if (version := call(cu.cuDriverGetVersion)) < _LEAST_VERSION:
        return f"the NVIDIA driver supports CUDA {version // 1000}.{version % 1000 // 10}, and 13.0 is needed"
    return None
