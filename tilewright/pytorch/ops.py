"""A call on fake tensors as a custom op, `torch.ops.tilewright.<name>`.

An op's schema cannot say what a call's constants are, nor how its tensors nest. So those stay here, in a site, and
the op takes the site's key and flat lists. A graph with such ops runs only in the process that traced it.
"""

import functools
import itertools
import re
import threading
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from tilewright.pytorch import aliasing, exporting, trees
from tilewright.pytorch.direct_calls import call_directly
from tilewright.pytorch.dry_run import Output, as_tensor, find_effects
from tilewright.runtime.arrays.interop import is_tensor
from tilewright.runtime.launch.plans import taking

_library = torch.library.Library("tilewright", "FRAGMENT")
_lock = threading.Lock()


@dataclass(frozen=True)
class _Site:
    """`in_order` gives the leaves, from the op's lists joined. `new` has positions among the results."""

    name: str
    run: Callable[[Sequence[Any]], Any]
    in_order: Callable[[list[Any]], Sequence[Any]]
    new: list[int]
    outputs: list[Output]
    device: torch.device


_sites: dict[str, _Site] = {}


def call_as_op(
    name: str, run: Callable[[Sequence[Any]], Any], leaves: list[Any], shape: Callable[[], Any] | None
) -> Any:
    """`run(leaves)`, as an op. `shape` gives the new tensors' shapes, if they are to stay symbolic."""
    tensors = [at for at, leaf in enumerate(leaves) if isinstance(leaf, torch.Tensor)]
    device = max((leaves[at].device for at in tensors), key=lambda each: each.type == "cuda")
    effects = find_effects(run, name, leaves, device)
    new = [at for at, result in enumerate(effects.results) if isinstance(result, Output)]
    outputs = [result for result in effects.results if isinstance(result, Output)]
    shapes = _shapes(name, outputs, shape, leaves)
    numbers = [at for at in range(len(leaves)) if at not in tensors]
    read, written, repeats = aliasing.arrange(leaves, effects.written)
    groups = read, written, numbers
    joined = [*itertools.chain(*groups)]
    order = [joined.index(repeats.get(at, at)) for at in range(len(leaves))]
    site = _Site(name, run, taking(order), new, outputs, device)
    with _lock:
        # Inductor's disk cache takes equal keys for equal ops, so the key says all that the compiled code assumes.
        key = " ".join([str(len(_sites)), str(device), *(f"{o.dtype}/{o.strides or len(o.shape)}" for o in outputs)])
        if torch.compiler.is_exporting():
            # A pickled graph may reach a process that has sites of its own.
            key += f" {uuid.uuid4()}"
        _sites[key] = site
        op = _op(re.sub(r"\W|^(?=\d)", "_", name, flags=re.ASCII).strip("_"), len(outputs), bool(effects.written))
    with exporting.unsavable(name):
        made = op(key, *([leaves[at] for at in group] for group in groups), [*itertools.chain(*shapes)])
    rest = iter(made if isinstance(made, tuple | list) else [made])
    return effects.fill([next(rest) if isinstance(each, Output) else leaves[each] for each in effects.results])


def _shapes(name: str, outputs: list[Output], shape: Callable[[], Any] | None, leaves: list[Any]) -> list[Any]:
    if not outputs:
        return []
    if shape is None or any(each.strides for each in outputs):
        # Each `int` is a guard: the graph serves only the extents of the dry run.
        for leaf in leaves:
            for number in leaf.shape if isinstance(leaf, torch.Tensor) else [leaf]:
                int(number)
        return [each.shape for each in outputs]
    given = shape()
    shapes = given if isinstance(given, list) else [given] * len(outputs)
    if [len(each) for each in shapes] != [len(each.shape) for each in outputs]:
        raise ValueError(f"{name} makes the shapes {[each.shape for each in outputs]}, but its shape= gives {shapes}")
    return shapes


@functools.cache
def _op(name: str, outputs: int, writes: bool) -> Any:
    """Ops of one name have an overload for each number of new tensors, with and without writes."""
    name = name if name[:1].isalpha() else f"kernel_{name}"
    overload = f"{'writes' if writes else 'pure'}{outputs}"
    full, returns = f"{name}.{overload}", "Tensor" if outputs == 1 else f"({', '.join(['Tensor'] * outputs)})"
    if not hasattr(getattr(torch.ops.tilewright, name, None), overload):
        written = "Tensor(a!)[]" if writes else "Tensor[]"
        _library.define(
            f"{full}(str site, Tensor[] read, {written} written, SymInt[] numbers, SymInt[] extents) -> {returns}",
            tags=[torch.Tag.pt2_compliant_tag],
        )
        _library.impl(full, _run, "CompositeExplicitAutograd")
        torch.library.register_fake(f"tilewright::{full}", _fake, lib=_library)
    call_directly(op := getattr(getattr(torch.ops.tilewright, name), overload), _run)
    return op


def _site(key: str) -> _Site:
    if key not in _sites:
        raise RuntimeError("this graph calls Tilewright kernels, so it runs only in the process that traced it")
    return _sites[key]


def _run(key: str, read: list[Any], written: list[Any], numbers: list[int], extents: list[int]) -> Any:
    if written:
        read = aliasing.kept_apart(read, written)
    site, given = _site(key), [*read, *written, *numbers]
    result = site.run(site.in_order(given))
    if not site.new:
        return None
    if type(result) is torch.Tensor and [*result.shape] == extents:
        return result
    results = trees.split(result, is_tensor)[0]
    made = [as_tensor(results[at]) for at in site.new]
    if [extent for tensor in made for extent in tensor.shape] != extents:
        shapes = [tuple(tensor.shape) for tensor in made]
        raise ValueError(f"{site.name} made the shapes {shapes}, but its shape= promised the extents {extents}")
    return made[0] if len(made) == 1 else tuple(made)


def _fake(key: str, read: list[Any], written: list[Any], numbers: list[Any], extents: list[Any]) -> Any:
    site, rest = _site(key), iter(extents)
    made = []
    for output in site.outputs:
        tensor = torch.empty([next(rest) for _ in output.shape], dtype=output.dtype, device=site.device)
        made.append(tensor.new_empty_strided(tensor.shape, output.strides) if output.strides else tensor)
    return made[0] if len(made) == 1 else tuple(made) or None
