"""Takes a module at the `nvvm` stage to PTX with upstream passes, and PTX to a cubin with ptxas."""

import re
import struct
import subprocess
from dataclasses import dataclass
from pathlib import Path

from cuda.pathfinder import find_nvidia_binary_utility
from mlir import ir
from mlir.dialects import gpu
from mlir.passmanager import PassManager

from tilewright.core.errors import CompileError
from tilewright.core.files import temporary_folder, writing_temporary
from tilewright.core.launch import Launch
from tilewright.core.targets import Target
from tilewright.pipelines.convergence import mark_collective_assembly
from tilewright.pipelines.kept_operands import with_operands_kept

_TO_PTX = (
    "builtin.module("
    "gpu.module(convert-scf-to-cf,convert-nvvm-to-llvm,convert-gpu-to-nvvm,reconcile-unrealized-casts),"
    "ensure-debug-info-scope-on-llvm-func{emission-kind=DebugDirectivesOnly},"
    "gpu-module-to-binary{format=isa})"
)
_SOURCE_FILE = re.compile(r'^(\s*\.file\s+\d+ ")(.*)"$', re.MULTILINE)
_TARGET = re.compile(r"^\.target \w+", re.MULTILINE)
_ELF_HEADER = struct.Struct("<32xQQ6xHHHH")
_ESCAPE = re.compile(r"\\.")
# Where only half of such a sum is used, ptxas 13.0 and 13.1 take a constant operand for zero.
_PAIRED_SUM = re.compile(r"\badd\.[su]16x2\s+(\S+), (\S+), (\S+);")
_TWO_SUMS = (
    r"{ .reg .b16 half<4>; mov.b32 {half0, half1}, \2; mov.b32 {half2, half3}, \3; "
    r"add.s16 half0, half0, half2; add.s16 half1, half1, half3; mov.b32 \1, {half0, half1}; }"
)


def _only_container(module: ir.Module) -> gpu.GPUModuleOp:
    containers = [op for op in module.body if isinstance(op, gpu.GPUModuleOp)]
    if len(containers) != 1:
        raise CompileError(f"machine code is made for one kernel at a time, and this module has {len(containers)}")
    return containers[0]


def launch_of(module: ir.Module) -> Launch:
    return Launch.from_json(_only_container(module).attributes["tw.launch"].value)


def to_ptx(module: ir.Module) -> str:
    """Consumes the module."""
    container = _only_container(module)
    target = launch_of(module).target if "tw.launch" in container.attributes else None
    mark_collective_assembly(container)
    passes = PassManager.parse(_TO_PTX, module.context)
    # These are upstream's passes alone, on a verified module, and LLVM verifies what they give it.
    passes.enable_verifier(False)
    passes.run(module.operation)
    binary = next(op for op in module.body if isinstance(op, gpu.BinaryOp))
    ptx = gpu.ObjectAttr(binary.attributes["objects"][0]).object.decode().rstrip("\0")
    # LLVM may have been given the target's baseline.
    ptx = _TARGET.sub(f".target {target}", ptx) if target else ptx
    ptx = with_operands_kept(_PAIRED_SUM.sub(_TWO_SUMS, ptx))
    return _SOURCE_FILE.sub(lambda line: line[1] + _ESCAPE.sub(_in_octal, line[2]) + '"', ptx)


def _in_octal(escape: re.Match[str]) -> str:
    """LLVM writes a quote in a file's name as \\", which ptxas takes for the end of the name."""
    return "\\042" if escape[0] == '\\"' else escape[0]


class Rejected(CompileError):
    """ptxas does not accept the PTX."""


@dataclass(frozen=True)
class Assembled:
    """`warnings` are what ptxas said about lost performance, such as serialised wgmmas."""

    cubin: bytes
    registers: int
    spill_bytes: int
    warnings: tuple[str, ...]


def _is_whole(cubin: bytes) -> bool:
    """Whether an ELF file reaches the end of both its tables, which come last. ptxas may not notice a full disk."""
    if len(cubin) < _ELF_HEADER.size:
        return False
    segments_at, sections_at, segment_bytes, segments, section_bytes, sections = _ELF_HEADER.unpack_from(cubin)
    return bool(len(cubin) >= max(segments_at + segment_bytes * segments, sections_at + section_bytes * sections))


def _check_room(output: Path, size: int) -> None:
    """ptxas does not say why it could not write, so we try the same file."""
    with writing_temporary(output), output.open("ab") as file:
        file.write(bytes(size))


def to_cubin(ptx: str, target: Target) -> Assembled:
    # nvJitLink would save a process, but it ignores setmaxnreg.
    ptxas = find_nvidia_binary_utility("ptxas")
    if ptxas is None:
        raise CompileError("ptxas was not found", help="pip install nvidia-cuda-nvcc")
    with temporary_folder() as folder:
        source, output = folder / "kernel.ptx", folder / "kernel.cubin"
        with writing_temporary(source):
            source.write_text(ptx, encoding="utf-8")
        command = [ptxas, "-v", "-lineinfo", "-arch", target.name, source.name, "-o", output.name]
        ran = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace", check=False)
        cubin = b"" if ran.returncode else output.read_bytes()
        if not _is_whole(cubin):
            _check_room(output, 4 * len(ptx))
            raise Rejected(f"ptxas refused the kernel:\n{ran.stderr.strip() or 'it left no complete cubin'}")
    return Assembled(
        cubin,
        registers=max(map(int, re.findall(r"Used (\d+) registers", ran.stderr)), default=0),
        spill_bytes=sum(map(int, re.findall(r"(\d+) bytes spill stores", ran.stderr))),
        warnings=tuple(re.findall(r"Potential Performance Loss: (.*)", ran.stderr)),
    )
