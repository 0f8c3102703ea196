"""The function that PyTorch finds by its entry point, and the pass that it adds to Inductor's."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch._inductor import compile_fx, config, list_mode_options
from torch._inductor.custom_graph_pass import CustomGraphPass, get_hash_for_files
from torch._inductor.pattern_matcher import stable_topological_sort

import tilewright.pytorch  # noqa: F401  (it refuses a PyTorch that is too old)
from tilewright.inductor.attention import replace_attention
from tilewright.inductor.graphs import Verdicts
from tilewright.inductor.losses import replace_losses
from tilewright.inductor.masks import drop_masks
from tilewright.inductor.norms import replace_norms
from tilewright.inductor.products import replace_grouped_products, replace_products
from tilewright.runtime.devices import simulation

_HOOK, _REPORT = "post_grad_custom_post_pass", "tilewright.report"


def backend(
    graph: Any, inputs: Sequence[Any], *, mode: str | None = None, options: dict[str, Any] | None = None
) -> Any:
    """`mode` and `options` are Inductor's. The option "tilewright.report" prints what is taken, and what is left."""
    patches = {**list_mode_options(mode or "default"), **(options or {})}
    reports = bool(patches.pop(_REPORT, os.environ.get("TILEWRIGHT_REPORT", "0") not in ("", "0")))
    ours = Replacements(reports, earlier=patches.get(_HOOK, getattr(config, _HOOK)))
    replace_losses(graph.graph, verdicts := Verdicts(ours.is_simulated))
    replace_norms(graph.graph, verdicts)
    drop_masks(graph.graph, verdicts)
    graph.recompile()
    ours.report(verdicts)
    return compile_fx.compile_fx(graph, inputs, config_patches=patches | {_HOOK: ours})


class Replacements(CustomGraphPass):  # type: ignore[misc]
    """It runs on each forward and backward graph, after any `earlier` pass of the user's."""

    def __init__(self, reports: bool, earlier: Any = None) -> None:
        self.reports, self.is_simulated = reports, simulation.get() is not None
        self.earlier = list(earlier) if isinstance(earlier, list | tuple) else [earlier] * (earlier is not None)

    def __call__(self, graph: torch.fx.Graph) -> None:
        for each in self.earlier:
            each(graph)
        verdicts = Verdicts(self.is_simulated)
        for replace in replace_attention, replace_grouped_products, replace_products:
            stable_topological_sort(graph)
            replace(graph, verdicts)
        stable_topological_sort(graph)
        graph.eliminate_dead_code()
        self.report(verdicts)

    def uuid(self) -> Any:
        """The key of Inductor's cache. With None there is no caching, since a cached graph would not be reported."""
        keys = [each.uuid() if isinstance(each, CustomGraphPass) else None for each in self.earlier]
        if self.reports or None in keys:
            return None
        sources = tuple(sorted(map(str, Path(__file__).parent.glob("*.py"))))
        return get_hash_for_files(sources), self.is_simulated, *keys

    def report(self, verdicts: Verdicts) -> None:
        for line, count in verdicts.lines.items() if self.reports else ():
            print(f"tilewright: {line}{f' ({count} times)' * (count > 1)}", file=sys.stderr)
