"""What `tw.launcher` takes as `shape=` and `backward=`, for `tilewright.kernels`, which does not know PyTorch."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

import tilewright as tw
from tilewright.pytorch import trees

Tensor = Any


class Rules(NamedTuple):
    """`refusal` says why a call has no gradient, if so, while the caller can still see where it was made."""

    shape: Callable[..., Any] | None = None
    backward: Callable[..., Any] | None = None
    refusal: Callable[..., str | None] | None = None


def rules_of(entry: Any) -> Rules:
    package, _, module = entry.__module__.rpartition(".")
    if package == "tilewright.kernels":
        return _LIBRARY.get(entry.__name__) or _LIBRARY.get(f"{module}.{entry.__name__}") or Rules()
    return Rules(*getattr(entry, "_tilewright_rules", ()))


def _each(value: Any) -> tuple[Any, ...]:
    return value if isinstance(value, tuple) else (value,)


def _matmul_shape(a: Tensor, b: Any, *_: Any, **__: Any) -> tuple[Any, ...]:
    right = _each(b)[0]
    return *torch.broadcast_shapes(a.shape[:-2], right.shape[:-2]), *a.shape[-2:-1], *right.shape[1:][-1:]


def _grouped_shape(a: Tensor, b: Any, ends: Any, *_: Any, **__: Any) -> tuple[Any, ...]:
    right, groups = _each(b)[0], ends.shape[0] if isinstance(ends, torch.Tensor) else len(ends)
    return (a.shape[0], right.shape[2]) if right.ndim == 3 else (groups, a.shape[0], right.shape[1])


def _product_refusal(a: Any, b: Any, *rest: Any, epilogue: Any = None, out: Any = None, **_: Any) -> str | None:
    if epilogue is not None:
        return "has none through an epilogue (apply that in PyTorch to train)"
    if out is not None:
        return "has none with out="
    if not all(isinstance(each, torch.Tensor) for each in (a, *_each(b))):
        return "has none unless both operands are PyTorch tensors"
    if any(tensor.dtype.itemsize == 1 for tensor in trees.split((a, b), torch.is_tensor)[0]):
        return "has none for 8-bit operands"
    return None


def _operand(grad: Tensor, like: Tensor) -> Tensor:
    """The gradient of a sum arrives with strides of zero, which would miss TMA."""
    is_dense = grad.ndim > 0 and any(stride == 1 for stride in grad.stride()[-2:])
    return (grad if is_dense else grad.contiguous()).to(like.dtype)


def _is_transposed(matrix: Tensor) -> bool:
    return bool(matrix.stride(-1) != 1 and matrix.stride(-2) == 1)


def _gradients(
    grad: Any, a: Tensor, b: Any, of_a: Callable[..., Tensor], of_b: Callable[..., Tensor]
) -> dict[str, Any]:
    """`of_a` and `of_b` take the gradient of one product, and its right operand."""
    pairs = [(_operand(each, a), right) for each, right in zip(_each(grad), _each(b), strict=True)]
    parts: list[Any] = [of_a(*pair) for pair in pairs] if a.requires_grad else [None]
    rights = tuple(of_b(each, right) if right.requires_grad else None for each, right in pairs)
    return {"a": sum(parts[1:], parts[0]), "b": rights if isinstance(b, tuple) else rights[0]}


def _matmul_backward(grad: Any, a: Tensor, b: Any, *, tf32: bool = False, **_: Any) -> dict[str, Any]:
    left = a if a.ndim > 1 else a[None]

    def as_matrices(grad: Tensor, right: Tensor) -> tuple[Tensor, Tensor]:
        grad, right = (grad, right) if right.ndim > 1 else (grad[..., None], right[:, None])
        return grad if a.ndim > 1 else grad[..., None, :], right

    def of_a(grad: Tensor, right: Tensor) -> Tensor:
        grad, matrix = as_matrices(grad, right)
        return _summed_product(grad, matrix.mT, left, tf32).reshape(a.shape)

    def of_b(grad: Tensor, right: Tensor) -> Tensor:
        grad, matrix = as_matrices(grad, right)
        return _summed_product(left.mT, grad, matrix, tf32).reshape(right.shape)

    return _gradients(grad, a, b, of_a, of_b)


def _summed_product(x: Tensor, y: Tensor, like: Tensor, tf32: bool) -> Tensor:
    """`x @ y` summed over the batch axes that `like` was broadcast along, which join K to be summed in f32."""
    if _is_transposed(like):
        return _summed_product(y.mT, x.mT, like.mT, tf32).mT
    batch = torch.broadcast_shapes(x.shape[:-2], y.shape[:-2])
    own = (1,) * (len(batch) + 2 - like.ndim) + tuple(like.shape[:-2])
    if summed := [axis for axis in range(len(batch)) if own[axis] == 1 and batch[axis] != 1]:
        kept = [axis for axis in range(len(batch)) if axis not in summed]
        depth = math.prod(batch[axis] for axis in summed) * x.shape[-1]

        def folded(operand: Tensor) -> Tensor:
            moved = operand.expand(*batch, -1, -1).permute(*kept, *summed, -2, -1)
            return moved.reshape(*[batch[axis] for axis in kept], depth, operand.shape[-1])

        x, y = folded(x.mT).mT, folded(y)
    return tw.kernels.matmul(x, y, tf32=tf32)


def _grouped_backward(grad: Any, a: Tensor, b: Any, ends: Any, *, tf32: bool = False, **_: Any) -> dict[str, Any]:
    def product(x: Tensor, y: Tensor) -> Tensor:
        return tw.kernels.grouped_matmul(x, y, ends, tf32=tf32)

    def of_a(grad: Tensor, right: Tensor) -> Tensor:
        return product(grad, right.mT) if right.ndim == 3 else product(right, grad.mT).T

    def of_b(grad: Tensor, right: Tensor) -> Tensor:
        return product(grad.T, a).mT if right.ndim == 3 and _is_transposed(right) else product(a.T, grad)

    return _gradients(grad, a, b, of_a, of_b)


_LIKE_X = Rules(lambda x, *_, **__: x.shape)
_LIBRARY = {
    "matmul": Rules(_matmul_shape, _matmul_backward, _product_refusal),
    "grouped_matmul": Rules(_grouped_shape, _grouped_backward, _product_refusal),
    "scaled_matmul": Rules(_matmul_shape),
    "dequantize": Rules(lambda q, *_, **__: tuple(q.shape)),
    "quantized_matmul._multiply": Rules(lambda x, weights, described, *_: (*x.shape[:-1], described[0][1])),
    "ragged._multiply": Rules(lambda lefts, rights, *_: [*map(_matmul_shape, lefts, rights)]),
    "attention": Rules(lambda q, k, v, *_, **__: (*q.shape[:3], v.shape[3])),
    **dict.fromkeys(("softmax", "rms_norm", "layer_norm", "l2_norm", "group_norm"), _LIKE_X),
}
