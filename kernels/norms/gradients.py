"""The gradients of softmax and the norms, as `tw.launcher` takes them. Only PyTorch calls for these."""

import math
from typing import Any

import tilewright as tw
from tilewright.kernels.norms.backward import rows_backward
from tilewright.kernels.sums import summed_like

Tensor = Any


def _count(learning: dict[str, Tensor]) -> int:
    return 2 if "bias" in learning else len(learning)


def _as_rows(tensor: Tensor) -> Tensor:
    return tensor.reshape(math.prod(tensor.shape[:-1]), tensor.shape[-1])


def _learning(**parameters: Tensor) -> dict[str, Tensor]:
    return {name: each for name, each in parameters.items() if each is not None and each.requires_grad}


def _along_last_axis(kind: str, grad: Tensor, x: Tensor, weight: Tensor, bias: Tensor, eps: float) -> dict[str, Any]:
    learning, weights = _learning(weight=weight, bias=bias), None if weight is None else weight.reshape(1, -1)
    dx, *shares = rows_backward(kind, _as_rows(x), _as_rows(grad), weights, float(eps), 1, _count(learning))
    found = {name: summed_like(shares[name == "bias"], each) for name, each in learning.items()}
    return found | {"x": dx.reshape(x.shape)}


def rms_norm_backward(grad: Tensor, x: Tensor, weight: Tensor = None, eps: float = 1e-5, **_: Any) -> dict[str, Any]:
    return _along_last_axis("rms", grad, x, weight, None, eps)


def layer_norm_backward(
    grad: Tensor, x: Tensor, weight: Tensor = None, bias: Tensor = None, eps: float = 1e-5, **_: Any
) -> dict[str, Any]:
    return _along_last_axis("layer", grad, x, weight, bias, eps)


def l2_norm_backward(grad: Tensor, x: Tensor, eps: float = 1e-12, **_: Any) -> dict[str, Any]:
    return _along_last_axis("l2", grad, x, None, None, eps)


def group_norm_backward(
    grad: Tensor, x: Tensor, num_groups: int, weight: Tensor = None, bias: Tensor = None, eps: float = 1e-5, **_: Any
) -> dict[str, Any]:
    batches, channels, pixels = x.shape[0], x.shape[1], math.prod(x.shape[2:])
    shape, learning = (batches * num_groups, channels // num_groups * pixels), _learning(weight=weight, bias=bias)
    weights = None if weight is None else weight[:, None].expand(channels, pixels).reshape(num_groups, shape[1])
    arguments = x.reshape(shape), grad.reshape(shape), weights, float(eps), num_groups, _count(learning)
    dx, *shares = rows_backward("layer", *arguments)
    found = {"x": dx.reshape(x.shape)}
    for name, each in learning.items():
        by_channel = shares[name == "bias"].reshape(shares[0].shape[0] // num_groups, channels, pixels)
        found[name] = summed_like(by_channel, each[:, None])[:, 0]
    return found


def softmax_forward(*args: Any, **kwargs: Any) -> tuple[Tensor, Tensor]:
    result = tw.kernels.softmax(*args, **kwargs)
    return result, result


def softmax_backward(
    grad: Tensor, x: Tensor, scale: float = 1.0, mask: Tensor = None, *, axis: int = -1, saved: Tensor, **_: Any
) -> dict[str, Any]:
    def scaled_by(factor: float) -> Tensor:
        result, given = saved.movedim(axis, -1), grad.movedim(axis, -1)
        (change,) = rows_backward("softmax", _as_rows(result), _as_rows(given), None, factor, 1, 0)
        return change.reshape(result.shape).movedim(-1, axis)

    found = {"x": scaled_by(float(scale))} if x.requires_grad else {}
    return found | {name: summed_like(scaled_by(1.0), each) for name, each in _learning(mask=mask).items()}


def why_no_gradient(*_: Any, out: Any = None, **__: Any) -> str | None:
    return None if out is None else "with out="
