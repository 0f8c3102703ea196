"""Compiles IR text to a binary, and says whose fault it is when that fails."""

import contextlib
import dataclasses
import tempfile
import warnings
from collections.abc import Iterator, Sequence

from mlir import ir

from tilewright.core.binary import Binary
from tilewright.core.errors import CompileError, InternalError, Note
from tilewright.core.files import writing_temporary
from tilewright.core.launch import Argument
from tilewright.core.targets import Target, as_target
from tilewright.dialect import ops as tw
from tilewright.dialect.declare import Stage
from tilewright.dialect.locations import span_of
from tilewright.dialect.module import describe_arguments, reused_context, stage_of, to_text
from tilewright.dialect.printing import readable_text
from tilewright.pipelines import assemble, manager
from tilewright.pipelines.ir.kernel import kernels_of, target_of
from tilewright.pipelines.lowering.report import report_on
from tilewright.pipelines.plugins import PluginPass


def lower_text(text: str, stage: str, target: Target | str | None = None) -> str:
    """The module at a later stage: "tile", "async", "placed" or "nvvm". With no target, its own is used."""
    if stage not in map(str, Stage):
        raise ValueError(f"unknown stage {stage!r}; the stages are {', '.join(map(str, Stage))}")
    module, _ = _read(text, "-", target)
    with _reproducible(text, module):
        manager.lower(module, Stage[stage.upper()])
    return readable_text(module, debug_info=True)


def with_passes(text: str, passes: Sequence[PluginPass], target: Target) -> dict[str, str]:
    """The module at the end of each stage, up to the last one that has any of these passes."""
    module, _ = _read(text, "-", target)
    texts = {}
    with _reproducible(text, module):
        for stage in map(Stage, range(max(Stage[each.stage.upper()] for each in passes) + 1)):
            manager.lower(module, stage)
            for plugin in (each for each in passes if each.stage == str(stage)):
                manager.run_plugin(module, plugin)
            texts[str(stage)] = readable_text(module, debug_info=True)
    return texts


def assuming(text: str, arguments: Sequence[Argument]) -> str:
    """A kernel of the tile stage, with other assumptions about its arguments' strides."""
    module, _ = _read(text, "-", None)
    with module.context:
        describe_arguments(kernels_of(module)[0].function, arguments)
    return to_text(module)


def compile_text(text: str, target: Target | str | None = None, source_name: str = "-") -> Binary:
    """Compiles a module that holds one kernel, from the `tile`, `async` or `placed` stage."""
    module, warned = _read(text, source_name, target)
    with module.context, ir.Location.unknown(), _reproducible(text, module):
        if stage_of(module.operation) is Stage.NVVM:
            raise CompileError(
                f"{source_name} is at the nvvm stage, where it can no longer be verified",
                help="give its tile, async or placed stage",
            )
        if len(kernels := kernels_of(module)) != 1:
            raise CompileError(f"{source_name} must hold one kernel, and it holds {len(kernels)}")
        inline_ptx = [span_of(op.location) for op in kernels[0].walk(tw.InlinePtx)]
        manager.lower(module, Stage.PLACED)
        manager.run(module, ["verify-async"])
        (kernel,) = kernels_of(module)
        with kernel.unchanging():
            report = report_on(kernel)
        manager.run(module, ["lower-to-nvvm"])
        launch = assemble.launch_of(module)
        ptx = assemble.to_ptx(module)
        try:
            assembled = assemble.to_cubin(ptx, kernel.target)
        except assemble.Rejected as error:
            if not inline_ptx:
                raise RuntimeError(error.message) from None
            raise CompileError(error.message, inline_ptx[0], help="check the text of each inline_ptx") from None
    remarks = (*report.remarks, *(Note(_with_advice(warning)) for warning in assembled.warnings))
    if assembled.spill_bytes:
        advice = "use smaller tiles, or keep fewer of them alive at once"
        remarks += (Note(f"each thread spills {assembled.spill_bytes} bytes, for want of registers: {advice}"),)
    report = dataclasses.replace(
        report, remarks=remarks, registers=assembled.registers, spill_bytes=assembled.spill_bytes, warnings=warned
    )
    return Binary(text, ptx, assembled.cubin, launch, report)


def _with_advice(warning: str) -> str:
    if "serialized" not in warning:
        return f"ptxas: {warning}"
    if "function call" in warning:
        calls = "an assertion, a print and the check of a tensor's reshape each make such a call"
        return f"ptxas: {warning}; {calls}, so take them out, and reshape on the host"
    return f"ptxas: {warning}; use smaller tiles, or the option overlap=False"


def _read(text: str, source_name: str, target: Target | str | None) -> tuple[ir.Module, tuple[str, ...]]:
    """The module, and the warnings that reading it gave."""
    warned = []

    def warn(message: str) -> None:
        warned.append(message)
        warnings.warn(message, stacklevel=2)

    module = manager.parse(text, source_name, reused_context(), warn)
    manager.set_target(module, None if target is None else as_target(target))
    return module, tuple(warned)


@contextlib.contextmanager
def _reproducible(text: str, module: ir.Module) -> Iterator[None]:
    """Turns anything but a CompileError into an InternalError, and saves the module that caused it."""
    target = target_of(module)
    try:
        yield
    except CompileError:
        raise
    except Exception as error:
        with (
            writing_temporary(tempfile.gettempdir()),
            tempfile.NamedTemporaryFile(
                "w", prefix="tilewright-", suffix=".mlir", delete=False, encoding="utf-8"
            ) as file,
        ):
            file.write(text)
        raise InternalError(
            f"internal error, which is Tilewright's fault and not your kernel's: {type(error).__name__}: {error}",
            help=f"please report it with this file; to reproduce it, run "
            f"tilewright-opt {file.name} --lower-to=cubin --target={target}",
        ) from error
