"""`run_ptx`: checks a launch, lays its arguments out in memory and runs the grid."""

import math
import operator
import random
import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from tilewright.core.errors import LaunchError
from tilewright.simulator.linker import SHARED_START, literal
from tilewright.simulator.machine import GRID_WORKSPACE, Dim3, Machine
from tilewright.simulator.memory import GlobalMemory, Span
from tilewright.simulator.operands import MAX_THREADS, Array
from tilewright.simulator.program import Program, load_program
from tilewright.simulator.scheduler import run_grid
from tilewright.simulator.syntax import Variable
from tilewright.simulator.tensor_map import TensorMap

MAX_SHARED_BYTES = 227 * 1024
MAX_CLUSTER = 16
MAX_GRID = (2**31 - 1, 65535, 65535)


def run_ptx(
    ptx: str,
    *,
    grid: int | Sequence[int],
    block: int | Sequence[int],
    args: Sequence[Any],
    shared_bytes: int = 0,
    cluster: int | Sequence[int] | None = None,
    seed: int = 0,
    strict: bool = False,
    sms: int = 4,
    reachable: Iterable[Array | TensorMap] = (),
    patience: int = 3_000_000,
    names: Sequence[str] = (),
    kernel: str | None = None,
) -> None:
    """Runs a kernel of `ptx` on the CPU, and raises `HazardError` if it breaks a rule of the hardware.

    Args:
        args: arrays (changed in place), NumPy scalars, `TensorMap`s, `bytes` for a parameter passed by value,
            and `None` for a null pointer.
        shared_bytes: dynamic shared memory for each block.
        cluster: the cluster's shape; by default the kernel's `.reqnctapercluster`.
        seed: draws the order in which blocks and warps run and asynchronous operations complete.
        strict: also applies the rules of the ISA that working code from other compilers is known to bend.
        sms: how many SMs run blocks at once. One cluster always fits.
        reachable: further arrays and maps whose addresses the kernel finds in memory.
        patience: about how many instructions may run with no sign of progress before the kernel is called endless.
        names: what messages call each of `args`, and then each of `reachable`.
        kernel: the name of the entry to run, if there are several.
    """
    if not isinstance(ptx, str):
        raise TypeError(f"ptx must be the text of a PTX module, not {type(ptx).__name__}")
    program = load_program(ptx, kernel)
    required = program.kernel.directives.get("reqnctapercluster", 1)
    shapes = _dim3("grid", grid), _dim3("block", block), _dim3("cluster", required if cluster is None else cluster)
    _check_launch(program, *shapes, shared_bytes)
    if sms < 1:
        raise ValueError(f"sms must be at least 1, not {sms}")
    image = _Image(program, args, reachable, names)
    sms = max(sms, math.prod(shapes[2]))
    memory = GlobalMemory(image.spans)
    machine = Machine(program, *shapes, shared_bytes, sms, strict, random.Random(seed), memory, image.symbols)
    with np.errstate(all="ignore"):
        run_grid(machine, patience)


def _dim3(what: str, value: int | Sequence[int]) -> Dim3:
    extents = [operator.index(n) for n in (value if isinstance(value, Iterable) else (value,))]
    if not 1 <= len(extents) <= 3 or min(extents) < 1:
        raise LaunchError(f"the {what} must have one to three positive extents, not {value}")
    x, y, z, *_ = *extents, 1, 1
    return x, y, z


def _check_launch(program: Program, grid: Dim3, block: Dim3, cluster: Dim3, shared_bytes: int) -> None:
    directives = program.kernel.directives
    most_threads = min(MAX_THREADS, math.prod(directives.get("maxntid", (MAX_THREADS,))))
    if math.prod(block) > most_threads:
        raise LaunchError(f"a block of {math.prod(block)} threads is more than the kernel's limit of {most_threads}")
    for name, what, shape in (("reqntid", "block", block), ("reqnctapercluster", "cluster", cluster)):
        if name in directives and _dim3(what, directives[name]) != shape:
            raise LaunchError(f"the kernel requires a {what} of {directives[name]}, not {shape}")
    if any(n > limit for n, limit in zip(grid, MAX_GRID, strict=True)):
        raise LaunchError(f"the grid {grid} is larger than {MAX_GRID}")
    if math.prod(cluster) > MAX_CLUSTER or any(n % size for n, size in zip(grid, cluster, strict=True)):
        raise LaunchError(f"the cluster {cluster} must divide the grid {grid} and have at most {MAX_CLUSTER} blocks")
    total = program.layout.dynamic_shared_start - program.layout.gap_bytes - SHARED_START + shared_bytes
    most_bytes = program.chip.shared_bytes if program.chip else MAX_SHARED_BYTES
    if shared_bytes < 0 or total > most_bytes:
        raise LaunchError(f"a block may have 0 to {most_bytes} bytes of shared memory, not {total}")


class _Image:
    """The global address space of one launch. It keeps alive the buffers that it allocates."""

    def __init__(
        self, program: Program, args: Sequence[Any], reachable: Iterable[Array | TensorMap], names: Sequence[str]
    ) -> None:
        given = iter(names)
        self.spans: list[Span] = []
        self.symbols: dict[str, int] = {}
        self._reachable = list(reachable)
        self._buffers: dict[str, Array] = {}
        parameters = program.kernel.parameters
        if len(args) != len(parameters):
            raise TypeError(f"{program.kernel.name} takes {len(parameters)} arguments, but got {len(args)}")
        for position, (parameter, value) in enumerate(zip(parameters, args, strict=True)):
            data = self._encode(next(given, f"argument {position}"), parameter, value)
            if len(data) != parameter.size:
                raise TypeError(f"argument {position} has {len(data)} bytes, but {parameter.name} has {parameter.size}")
            self._allocate(parameter)[:] = np.frombuffer(data, np.uint8)
        for position, item in enumerate(self._reachable):
            self._expose(next(given, f"reachable array {position}"), item)
        for variable in [*program.layout.globals, GRID_WORKSPACE]:
            self._allocate(variable)
        for variable in program.layout.globals:
            data = b"".join(self._initial_value(variable, text) for text in variable.initial)[: variable.size]
            self._buffers[variable.name][: len(data)] = np.frombuffer(data, np.uint8)

    def _encode(self, name: str, parameter: Variable, value: Any) -> bytes:
        if isinstance(value, TensorMap):
            self._expose(name, value)
            return value.to_bytes()
        if isinstance(value, np.ndarray):
            self._expose(name, value)
            return int(value.ctypes.data).to_bytes(8, "little")
        if value is None:
            return bytes(8)
        if isinstance(value, np.generic):
            return value.tobytes()
        if isinstance(value, bytes | bytearray):
            return bytes(value)
        if isinstance(value, int | float) and not parameter.is_array:
            if isinstance(value, float) or parameter.type.startswith("f"):
                return np.array(value, f"f{parameter.size}").tobytes()
            if not -(2 ** (parameter.bits - 1)) <= value < 2**parameter.bits:
                raise ValueError(f"{name} is {value}, which does not fit in {parameter.bits} bits")
            return value.to_bytes(parameter.size, "little", signed=value < 0)
        raise TypeError(f"{name} is a {type(value).__name__}, not an array, a scalar, a TensorMap, bytes or None")

    def _expose(self, name: str, item: Array | TensorMap) -> None:
        array = item.array if isinstance(item, TensorMap) else item
        if array.dtype.hasobject:
            raise TypeError(f"{name} holds Python objects")
        if not array.size:
            return
        low, high = byte_bounds(array)
        if isinstance(item, TensorMap):
            # A store rounds its last row up to 16 bytes. That is in bounds if the view's owner has those bytes.
            owner = array
            while isinstance(owner.base, np.ndarray):
                owner = owner.base
            high = max(high, min(-(-high // 16) * 16, byte_bounds(owner)[1]))
        self.spans.append(Span(name, low, high, array.flags.writeable))

    def _allocate(self, variable: Variable) -> Array:
        align = max(variable.align, 16)
        padded = np.zeros(variable.size + align, np.uint8)
        buffer = self._buffers[variable.name] = padded[-padded.ctypes.data % align :][: variable.size]
        address = self.symbols[variable.name] = buffer.ctypes.data
        is_global = variable.space == "global"
        self.spans.append(Span(variable.name, address, address + variable.size, is_global, not is_global))
        return buffer

    def _initial_value(self, variable: Variable, text: str) -> bytes:
        size = variable.bits // 8
        if constant := literal(text):
            if variable.type in ("f32", "f64") and not constant.float_bits:
                return np.array(constant.value, f"f{size}").tobytes()
            value = int(constant.value)
        elif (found := re.fullmatch(r"(?:generic\()?([\w$]+)\)?(?:\s*\+\s*(\d+))?", text)) and found[1] in self.symbols:
            value = self.symbols[found[1]] + int(found[2] or 0)
        else:
            raise LaunchError(f"cannot read {text!r}, an initial value of {variable.name}")
        return (value % (1 << variable.bits)).to_bytes(size, "little")
