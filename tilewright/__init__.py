"""Tilewright compiles tile kernels written in Python to Hopper and Blackwell machine code.

Names load on first use, so importing this package loads neither MLIR nor the CUDA bindings.

This folder joins the other packages. From the lowest layer up, it holds `entries`, `explain`, `pytorch`, `jit`,
`tuning`, `transfers`, the public names in this file, and `cli`. Each may import only earlier ones.
"""

# ruff: noqa: F401  (the imports are for type checkers; `_HOMES` lists the same names)

import importlib as _importlib
import typing as _typing

__version__ = "0.1.0"

if _typing.TYPE_CHECKING:
    from tilewright.core.device import Device
    from tilewright.core.dtypes import (
        DType,
        as_dtype,
        bfloat16,
        bool_,
        float4_e2m1fn,
        float8_e4m3fn,
        float8_e5m2,
        float8_e8m0fnu,
        float16,
        float32,
        float64,
        int8,
        int16,
        int32,
        int64,
        uint8,
        uint16,
        uint32,
        uint64,
    )
    from tilewright.core.errors import CheckError, CompileError, Error, HazardError, LaunchError
    from tilewright.jit.checking import check
    from tilewright.jit.compiled import Compiled
    from tilewright.jit.groups import per_group
    from tilewright.jit.kernel import Kernel, jit
    from tilewright.jit.launching import launcher
    from tilewright.jit.loading import load_kernel
    from tilewright.jit.result_dtypes import result_dtypes
    from tilewright.language import *  # noqa: F403
    from tilewright.runtime.arrays.array import Array
    from tilewright.runtime.arrays.empty import empty
    from tilewright.runtime.arrays.from_host import stream_to_device
    from tilewright.runtime.arrays.interop import as_array, device_of
    from tilewright.runtime.arrays.packed import Packed
    from tilewright.runtime.devices import simulate
    from tilewright.runtime.launch.specialize import spec
    from tilewright.runtime.symbolic.symbols import opaque
    from tilewright.transfers import to_device
    from tilewright.tuning.autotune import autotune
    from tilewright.tuning.precompile import precompile

# The language's own names are those of `tilewright.language.__all__`.
_HOMES = {
    name: module
    for module, names in {
        "core.device": "Device",
        "core.dtypes": "DType as_dtype bool_ int8 int16 int32 int64 uint8 uint16 uint32 uint64 "
        "float4_e2m1fn float8_e4m3fn float8_e5m2 float8_e8m0fnu float16 bfloat16 float32 float64",
        "core.errors": "Error CompileError LaunchError HazardError CheckError",
        "jit.checking": "check",
        "jit.compiled": "Compiled",
        "jit.loading": "load_kernel",
        "jit.groups": "per_group",
        "jit.kernel": "Kernel jit",
        "jit.launching": "launcher",
        "jit.result_dtypes": "result_dtypes",
        "runtime.arrays.array": "Array",
        "runtime.arrays.empty": "empty",
        "runtime.arrays.from_host": "stream_to_device",
        "runtime.arrays.interop": "as_array device_of",
        "runtime.arrays.packed": "Packed",
        "runtime.devices": "simulate",
        "runtime.launch.specialize": "spec",
        "runtime.symbolic.symbols": "opaque",
        "transfers": "to_device",
        "tuning.autotune": "autotune",
        "tuning.precompile": "precompile",
    }.items()
    for name in names.split()
}
_PACKAGES = ("kernels", "simulator")

# Python binds a subpackage's name here when it is first imported, and `jit` has to mean the decorator.
_importlib.import_module("tilewright.jit")
del globals()["jit"]


def _public_names() -> list[str]:
    return sorted({*_HOMES, *_importlib.import_module("tilewright.language").__all__})


def __getattr__(name: str) -> _typing.Any:
    if name == "__all__":
        return _public_names()
    if name in _PACKAGES:
        return _importlib.import_module(f"tilewright.{name}")
    if name not in _HOMES and (name.startswith("_") or name not in _public_names()):
        advice = _importlib.import_module("tilewright.language.spellings").INSTEAD.get(name)
        raise AttributeError(f"module 'tilewright' has no attribute {name!r}" + (f"; {advice}" if advice else ""))
    value = globals()[name] = getattr(_importlib.import_module(f"tilewright.{_HOMES.get(name, 'language')}"), name)
    return value


def __dir__() -> list[str]:
    return [*_public_names(), *_PACKAGES]
