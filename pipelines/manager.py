"""Reads modules, names the passes, and runs the standard pipeline from one stage to another."""

import contextlib
import importlib
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping

from mlir import ir

from tilewright.core.errors import CompileError, Note
from tilewright.core.targets import Target
from tilewright.dialect import verify as rules
from tilewright.dialect.declare import Stage
from tilewright.dialect.locations import error_at, span_of
from tilewright.dialect.module import new_context, set_stage, stage_of
from tilewright.dialect.spelling import check_spelling
from tilewright.pipelines.analysis.budget import Frugality, OneTileInstead, OverBudget, has_starved_ring
from tilewright.pipelines.importing import legalize
from tilewright.pipelines.ir.kernel import kernels_of, target_of
from tilewright.pipelines.ir.migration import migrate
from tilewright.pipelines.passes.registry import REGISTERED, Pass
from tilewright.pipelines.plugins import PluginPass, blamed_on

# The passes that lead to each stage from the one before, in order, each with the module of `passes` that registers it.
PIPELINES = {
    Stage.ASYNC: {
        "simplify": "tile.simplify",
        "expand-scales": "tile.expand_scales",
        "split-loads": "tile.split_loads",
        "fold-additions": "tile.fold_additions",
        "skip-masks": "tile.skip_masks",
        "join-phases": "schedule.join_phases",
        "stream-k": "schedule.stream_k",
        "deal-tiles": "schedule.deal_tiles",
        "swap-operands": "tile.swap_operands",
        "choose-interleaving": "schedule.choose_interleaving",
        "choose-schedule": "schedule.choose_schedule",
        "lower-tmem-buffers": "memory.lower_tmem_buffers",
        "lower-dots": "schedule.lower_dots",
        "assign-layouts": "layout.assign_layouts",
        "expand-scans": "layout.expand_scans",
        "slice-epilogues": "schedule.slice_epilogues",
        "pipeline-loads": "schedule.pipeline_loads",
        "stage-stores": "schedule.stage_stores",
        "overlap-wgmmas": "schedule.overlap_wgmmas",
        "reuse-columns": "memory.reuse_columns",
        "detach-mmas": "schedule.detach_mmas",
        "pair-blocks": "schedule.pair_blocks",
        "prefetch-loads": "schedule.prefetch_loads",
        "split-reductions": "tile.split_reductions",
        "expand-conversions": "layout.expand_conversions",
        "assign-roles": "schedule.assign_roles",
        "spread-results": "layout.spread_results",
        "plan-loops": "schedule.plan_loops",
        "reorder-loops": "schedule.reorder_loops",
        "hold-operands": "schedule.hold_operands",
        "interleave-tiles": "schedule.interleave_tiles",
        "run-mmas-ahead": "schedule.run_mmas_ahead",
        "run-copies-ahead": "schedule.run_copies_ahead",
        "alternate-tiles": "schedule.alternate_tiles",
        "prefetch-before-waits": "schedule.prefetch_before_waits",
    },
    Stage.PLACED: {
        "place-tmem": "memory.place_tmem",
        "place-shared": "memory.place_shared",
        "insert-sync": "sync.insert_sync",
        "take-turns": "schedule.take_turns",
    },
    Stage.NVVM: {
        "verify-async": "sync.verify_async",
        "lower-to-nvvm": "lower_to_nvvm",
    },
}


# A list of flags makes up its stage without these, since most kernels have no use for them.
_OPTIONAL = {
    "expand-scales",
    "split-loads",
    "fold-additions",
    "skip-masks",
    "join-phases",
    "stream-k",
    "deal-tiles",
    "swap-operands",
    "choose-interleaving",
    "reuse-columns",
    "interleave-tiles",
    "spread-results",
    "plan-loops",
    "reorder-loops",
    "hold-operands",
    "run-mmas-ahead",
    "run-copies-ahead",
    "prefetch-before-waits",
    "take-turns",
}


class _StandardPasses(Mapping[str, Pass]):
    """The passes by name. Each is imported on first use: importing all takes longer than running a few."""

    def __init__(self) -> None:
        self._modules = {name: module for pipeline in PIPELINES.values() for name, module in pipeline.items()}

    def __getitem__(self, name: str) -> Pass:
        importlib.import_module(f"tilewright.pipelines.passes.{self._modules[name]}")
        return REGISTERED[name]

    def __contains__(self, name: object) -> bool:
        return name in self._modules

    def __iter__(self) -> Iterator[str]:
        return iter(self._modules)

    def __len__(self) -> int:
        return len(self._modules)


PASSES = _StandardPasses()

# Wraps each pass, given its name and the module: for printing IR and for timing.
Observer = Callable[[str, ir.Module], contextlib.AbstractContextManager[object]]


def _unobserved(name: str, module: ir.Module) -> contextlib.AbstractContextManager[object]:
    return contextlib.nullcontext()


def notes_of(diagnostic: ir.Diagnostic | ir.DiagnosticInfo) -> list[Note]:
    """The notes of one of MLIR's diagnostics, less the one that only prints the op."""
    notes = [Note(note.message, span_of(note.location)) for note in diagnostic.notes]
    return [note for note in notes if not note.text.startswith("see current operation")]


@contextlib.contextmanager
def mlir_errors() -> Iterator[None]:
    """Turns MLIR's diagnostics into a CompileError."""
    try:
        yield
    except ir.MLIRError as error:
        first = next(iter(error.error_diagnostics), None)
        if first is None:
            raise CompileError(str(error)) from None
        raise CompileError(first.message, span_of(first.location), notes=notes_of(first)) from None


def parse(
    text: str,
    source_name: str = "-",
    context: ir.Context | None = None,
    warn: Callable[[str], None] = warnings.warn,
    check: bool = True,
) -> ir.Module:
    """Reads a module, by default in a context of its own. Without `check`, passes may still make it a legal one."""
    from tilewright.pipelines.ir.reading import read_module

    with context or new_context(), mlir_errors():
        module = read_module(text, source_name)
        for unknown in check_spelling(module):
            place = unknown.span or source_name
            warn(f"{place}: {unknown.message}, so it is ignored; {unknown.help}")
        if check:
            admit(module)
    return module


def admit(module: ir.Module) -> None:
    """Readies a module for our passes: imports what can be imported, verifies the result, and migrates it."""
    with module.context, ir.Location.unknown(), mlir_errors():
        legalize(module)
        (verify_between_stages if passes_done(module) else verify)(module)
        migrate(module)


def verify(module: ir.Module) -> None:
    with module.context, ir.Location.unknown(), mlir_errors():
        module.operation.verify()
        rules.verify(module)


def verify_between_stages(module: ir.Module) -> None:
    """Checks every rule but those of the module's stage, which do not hold until the stage's last pass has run."""
    attributes = module.operation.attributes
    if "tw.stage" not in attributes:
        return verify(module)
    stage = attributes["tw.stage"]
    del attributes["tw.stage"]
    try:
        verify(module)
    finally:
        attributes["tw.stage"] = stage


def passes_done(module: ir.Module) -> list[str]:
    """The standard passes that have run, if the module is between two stages."""
    attributes = module.operation.attributes
    listed = attributes["tw.passes"] if "tw.passes" in attributes else ir.ArrayAttr.get([], module.context)
    names = [getattr(name, "value", None) for name in listed] if isinstance(listed, ir.ArrayAttr) else [None]
    if not all(isinstance(name, str) and name in PASSES for name in names):
        raise error_at(module.operation, "tw.passes must list the names of standard passes")
    return list(map(str, names))


def note_pass(module: ir.Module, name: str) -> None:
    """Records that a pass has run by itself. If it completes a stage, the module is at that stage."""
    done, stage = [*passes_done(module), name], PASSES[name].leads_to
    if name in _OPTIONAL and stage_of(module.operation) is stage:
        return
    wanted = [each for each in PIPELINES[stage] if each not in _OPTIONAL]
    module.operation.attributes["tw.passes"] = ir.ArrayAttr.get(list(map(ir.StringAttr.get, done)))
    if [each for each in done if each in wanted] == wanted or name == "lower-to-nvvm":
        del module.operation.attributes["tw.passes"]
        set_stage(module.operation, stage)


def _resume(module: ir.Module, observer: Observer) -> None:
    """Finishes the stage whose passes have begun to run."""
    done = passes_done(module)
    del module.operation.attributes["tw.passes"]
    stage = max(PASSES[name].leads_to for name in done)
    names = list(PIPELINES[stage])
    furthest = max(names.index(name) for name in done if name in names)
    if stage is Stage.ASYNC and furthest < names.index("lower-tmem-buffers"):
        # So far the IR is that of the tile stage, and can still be scheduled more than once.
        set_stage(module.operation, Stage.TILE)
    else:
        run(module, names[furthest + 1 :], observer)
        set_stage(module.operation, stage)


def run_plugin(module: ir.Module, plugin: PluginPass, observer: Observer = _unobserved) -> None:
    """Runs a pass from outside on every kernel. If the module kept our rules before, it must keep them afterwards."""
    with module.context, ir.Location.unknown(), observer(plugin.name, module):
        try:
            verify(module)
            check = verify
        except CompileError:
            check = _verify_structure
        for kernel in kernels_of(module):
            with blamed_on(f"the pass {plugin.name}"), kernel.function.location:
                plugin(kernel)
        try:
            check(module)
        except CompileError as error:
            message = f"the pass {plugin.name} left invalid IR: {error.message}"
            raise CompileError(message, error.span, notes=error.notes, help=error.help) from None


def _verify_structure(module: ir.Module) -> None:
    with mlir_errors():
        module.operation.verify()


def set_target(module: ir.Module, target: Target | None) -> None:
    """Records the target. Past the `tile` stage a module is bound to its kind of tensor core."""
    with module.context:
        recorded = target_of(module)
        bound = "tw.target" in module.operation.attributes and stage_of(module.operation) not in (None, Stage.TILE)
        if target and bound and not target.runs_code_for(recorded):
            raise error_at(module.operation, f"this module was lowered for {recorded}, and cannot run on {target}")
        module.operation.attributes["tw.target"] = ir.StringAttr.get((target or recorded).name)


def run(module: ir.Module, names: Iterable[str], observer: Observer = _unobserved) -> None:
    """Runs our passes, in order, on every kernel of a verified module."""
    with module.context, ir.Location.unknown():
        kernels = kernels_of(module)
        for name in names:
            with observer(name, module):
                for kernel in kernels:
                    PASSES[name](kernel)
            # Lowering replaces the functions.
            if PASSES[name].leads_to is Stage.NVVM:
                kernels = kernels_of(module)


def lower(module: ir.Module, stage: Stage, observer: Observer = _unobserved) -> None:
    """Runs the standard pipeline from the module's stage, which is `tile` if it names none.

    A schedule that needs too much on-chip memory is tried again, each time more frugally.
    """
    with module.context, ir.Location.unknown():
        if passes_done(module):
            _resume(module, observer)
        current = stage_of(module.operation)
        if current is None:
            current = Stage.TILE
            set_stage(module.operation, current)
            rules.verify(module)
        if stage < current:
            raise error_at(module.operation, f"this module is at the {current} stage, which is past {stage}")
        if current is Stage.TILE and stage is not Stage.TILE:
            _schedule(module, observer, keep_placement=stage is not Stage.ASYNC)
            current = min(stage, Stage.PLACED)
        for following in range(current + 1, stage + 1):
            _advance(module, Stage(following), observer)


def _advance(module: ir.Module, stage: Stage, observer: Observer) -> None:
    run(module, PIPELINES[stage], observer)
    set_stage(module.operation, stage)


def _schedule(module: ir.Module, observer: Observer, keep_placement: bool) -> None:
    """What is chosen for two tiles at once is a poor schedule for one, so if two fail, the kernel starts again."""
    source = module.operation.get_asm(enable_debug_info=True)
    try:
        _schedule_frugally(module, source, observer, keep_placement)
    except OneTileInstead as retreat:
        _restore(module, source)
        for kernel in kernels_of(module):
            kernel.decide("tiles", 1)
            kernel.remark(kernel.function, f"a block works on one tile at a time, because {retreat.message}")
        _schedule_frugally(module, module.operation.get_asm(enable_debug_info=True), observer, keep_placement)


def _schedule_frugally(module: ir.Module, source: str, observer: Observer, keep_placement: bool) -> None:
    """Takes a `tile` module to the least frugal schedule that can be placed, and leaves its loads room to run ahead."""
    errors: list[OverBudget] = []
    starved: list[Frugality] = []

    def attempt(frugality: Frugality) -> bool:
        """Gives whether a ring is starved."""
        if errors or starved:
            _restore(module, source)
        for kernel in kernels_of(module) if frugality else ():
            kernel.decide("frugality", frugality)
            kernel.remark(kernel.function, f"to fit in on-chip memory, {frugality.consequence}")
        _advance(module, Stage.ASYNC, observer)
        # Only placing shows whether a schedule fits, so if need be a copy is placed and thrown away.
        placed = module if keep_placement else ir.Module.parse(module.operation.get_asm(enable_debug_info=True))
        _advance(placed, Stage.PLACED, observer if keep_placement else _unobserved)
        return any(map(has_starved_ring, kernels_of(placed)))

    for frugality in Frugality:
        if starved and frugality is Frugality.NO_PIPELINE:
            attempt(starved[0])
            return
        try:
            if not attempt(frugality):
                return
            starved.append(frugality)
        except OverBudget as error:
            errors.append(error)
            if frugality >= Frugality.ONE_SLICE and any(kernel.interleaves for kernel in kernels_of(module)):
                raise OneTileInstead("shared memory has no room for two") from None
            # The step after this one gives up the pipeline, whose stages the author asked for.
            if error.is_authors_choice and frugality >= Frugality.DIRECT_STORES:
                break
    # Advice about `stages` should hold for the schedule that the author would then get, which is the first that fits.
    raise next(error for error in errors if error.is_authors_choice) if errors[-1].is_authors_choice else errors[-1]


def _restore(module: ir.Module, source: str) -> None:
    """Puts back an earlier body, in the module that the caller holds."""
    saved = ir.Module.parse(source)
    for op in list(module.body):
        op.erase()
    for op in list(saved.body):
        module.body.append(op)
