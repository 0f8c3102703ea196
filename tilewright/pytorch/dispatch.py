"""Decides what a call with fake tensors, or tensors that require gradients, turns into."""

import functools
import inspect
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from tilewright.entries import rules_of
from tilewright.pytorch import trees
from tilewright.pytorch.ops import call_as_op
from tilewright.runtime.arrays.torch_state import is_fake

_Arguments = tuple[Any, ...]
_Keywords = dict[str, Any]

_GRAPH_LEAVES = torch.Tensor, torch.SymInt
_requires_grad, _version = operator.attrgetter("requires_grad"), operator.attrgetter("_version")


def dispatch(entry: Any, body: Callable[..., Any], args: _Arguments, kwargs: _Keywords) -> Any:
    """`entry` is what the user called, and `body` is what it runs."""
    rules = rules_of(entry)
    tensors, fill = trees.split_call(args, kwargs, torch.Tensor)
    if torch.is_grad_enabled() and any(map(_requires_grad, tensors)):
        backward, no_backward = rules.get("backward"), rules.get("no_backward")
        if backward is None:
            raise _refusal(entry, args, kwargs, "has none")
        if no_backward and (reason := no_backward(*args, **kwargs)):
            raise _refusal(entry, args, kwargs, f"has none {reason}")
        call = _Call(entry, rules.get("forward"), backward, fill)
        apply = _Differentiable.apply if torch._C._are_functorch_transforms_active() else _apply_directly
        results = apply(call, *tensors)
        return results if call.nest is None else call.nest(results)
    if not any(map(is_fake, tensors)):
        return body(*args, **kwargs)
    return _as_op(entry, (), args, kwargs, rules.get("shape"))


def dispatch_variant(entry: Any, steps: Sequence[Any], args: _Arguments, kwargs: _Keywords) -> Any:
    """A node of a graph. `steps` are the method calls that lead from a kernel to the variant of it that is launched."""
    tensors = trees.split((args, kwargs), torch.is_tensor)[0]
    if not tensors:
        raise TypeError(f"under torch.compile {_name(entry)} needs a PyTorch tensor among its arguments")
    learning = torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)
    if steps and not learning and any(map(is_fake, tensors)):
        return _as_op(entry, steps, args, kwargs, None)
    return entry(*args, **kwargs) if learning else run_variant(entry, steps, args, kwargs)


def run_variant(entry: Any, steps: Sequence[Any], args: _Arguments, kwargs: _Keywords) -> Any:
    for method, step_args, step_kwargs in steps:
        entry = getattr(entry, method)(*step_args, **step_kwargs)
    return entry(*args, **kwargs)


def _name(entry: Any) -> str:
    own = getattr(entry, "__name__", None) or getattr(entry, "name", "kernel")
    return rules_of(entry).get("name") or str(own).lstrip("_")


def _as_op(entry: Any, steps: Sequence[Any], args: _Arguments, kwargs: _Keywords, shape: Any) -> Any:
    # An op cannot take a symbolic float, so the graph is specialised on it.
    floats, fill = trees.split((steps, args, kwargs), lambda value: isinstance(value, torch.SymFloat))
    steps, args, kwargs = fill([float(each) for each in floats])
    if steps:
        target = functools.partial(run_variant, entry)
        leaves, fill = trees.split_call((steps, args, kwargs), {}, _GRAPH_LEAVES)
    else:
        target = entry
        leaves, fill = trees.split_call(args, kwargs, _GRAPH_LEAVES)

    def run(leaves: Sequence[Any]) -> Any:
        given, named = fill(leaves)
        if not torch.is_grad_enabled():
            return target(*given, **named)
        # Whether a gradient is wanted was settled when the graph was traced. `no_grad` would cost more than a launch.
        torch._C._set_grad_enabled(False)
        try:
            return target(*given, **named)
        finally:
            torch._C._set_grad_enabled(True)

    return call_as_op(_name(entry), run, leaves, shape and functools.partial(shape, *args, **kwargs))


def _by_name(entry: Any, args: _Arguments, kwargs: _Keywords) -> dict[str, Any]:
    if hasattr(entry, "__wrapped__"):
        return dict(_signature(entry.__wrapped__).bind_partial(*args, **kwargs).arguments)
    return {f"argument {position}": value for position, value in enumerate(args)} | kwargs


_signature = functools.lru_cache(256)(inspect.signature)


def _refusal(entry: Any, args: _Arguments, kwargs: _Keywords, reason: str) -> ValueError:
    """Cutting this one call out of autograd would leave all the layers before it untrained, with no error."""
    named = _by_name(entry, args, kwargs).items()
    name = next(name for name, value in named if any(map(_requires_grad, trees.split(value, torch.is_tensor)[0])))
    return ValueError(
        f"{name}: it requires a gradient, and {_name(entry)} {reason}. To train, compute this step with PyTorch's own "
        "ops, or wrap it in a tw.launcher that has a backward=. For inference, run the whole model under "
        "torch.no_grad()"
    )


@dataclass(slots=True)
class _Call:
    """`fill` puts tensors in the arguments' places, and `nest` in the results', unless the result is one tensor."""

    entry: Any
    forward: Callable[..., Any] | None
    backward: Callable[..., Any]
    fill: trees.Fill
    nest: trees.Fill | None = None
    # Does the same for what `forward` has saved.
    keep: trees.Fill | None = None


class _Differentiable(torch.autograd.Function):  # type: ignore[misc]
    """A launcher with a `backward`. It saves every tensor argument, and what its `forward` asks for."""

    @staticmethod
    def forward(context: Any, call: _Call, *tensors: Any) -> Any:
        args, kwargs = call.fill(tensors)
        versions = _versions(tensors)
        kept: Sequence[Any] = ()
        if call.forward is None:
            result = call.entry._tilewright_launch(args, kwargs)
        else:
            result, saved = call.forward(*args, **kwargs)
            kept, call.keep = trees.split(saved, torch.is_tensor)
        results = [result]
        if not isinstance(result, torch.Tensor):
            results, call.nest = trees.split(result, torch.is_tensor)
        if _versions(tensors) != versions or not set(map(id, tensors)).isdisjoint(map(id, results)):
            raise ValueError(f"{_name(call.entry)} wrote or returned one of its arguments, so it has no gradient")
        context.call = call
        context.save_for_backward(*tensors, *kept)
        return result if call.nest is None else tuple(results)

    @staticmethod
    def backward(context: Any, *grads: Any) -> Any:
        call, saved, count = context.call, context.saved_tensors, len(context.needs_input_grad) - 1
        tensors, more = saved[:count], {} if call.keep is None else {"saved": call.keep(saved[count:])}
        entry, (args, kwargs) = call.entry, call.fill(tensors)
        given = call.backward(grads[0] if call.nest is None else call.nest(grads), *args, **kwargs, **more)
        if not isinstance(given, dict):
            raise TypeError(f"the backward of {_name(entry)} must return a dict, not {type(given).__name__}")
        wanted = zip(tensors, context.needs_input_grad[1:], strict=True)
        sums: dict[int, Any] = {id(tensor): None for tensor, needed in wanted if needed}
        for name, value in _by_name(entry, args, kwargs).items():
            _gather(value, given.get(name), sums, f"the backward of {_name(entry)} gave no gradient for {name}")
        return None, *[sums.get(id(tensor)) for tensor in tensors]


# What `apply` comes down to outside `torch.func`, without its checks in Python.
_apply_directly = super(torch.autograd.Function, _Differentiable).apply


def _versions(tensors: Sequence[Any]) -> list[int | None]:
    try:
        return [*map(_version, tensors)]
    except RuntimeError:
        return [None if tensor.is_inference() else tensor._version for tensor in tensors]


def _gather(value: Any, grad: Any, sums: dict[int, Any], complaint: str) -> None:
    """Adds each gradient to its tensor's sum, since a tensor may be passed more than once."""
    if isinstance(value, torch.Tensor):
        if id(value) in sums:
            if not isinstance(grad, torch.Tensor):
                raise ValueError(f"{complaint}, which requires one")
            sums[id(value)] = grad if sums[id(value)] is None else sums[id(value)] + grad
    elif opened := trees.members(value):
        parts = (trees.members(grad) or ([],))[0]
        for position, member in enumerate(opened[0]):
            _gather(member, parts[position] if position < len(parts) else None, sums, complaint)
