"""The shapes and gradients of the matrix products, as `tw.launcher` takes them. Only PyTorch calls for these."""

import math
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import tilewright as tw
from tilewright.kernels.quant.weights import Quantized
from tilewright.kernels.sums import summed_like

Tensor = Any


def _each(value: Any) -> tuple[Any, ...]:
    return value if isinstance(value, tuple) else (value,)


def are_quantized(b: Any) -> bool:
    return any(isinstance(each, Quantized) for each in _each(b))


def _batch_shape(x: Tensor, y: Tensor) -> tuple[Any, ...]:
    # Extents may be symbolic, and NumPy would fix them.
    import torch

    return tuple(torch.broadcast_shapes(x.shape[:-2], y.shape[:-2]))


def matmul_shape(a: Tensor, b: Any, *_: Any, **__: Any) -> tuple[Any, ...]:
    right = _each(b)[0]
    return *_batch_shape(a, right), *a.shape[-2:-1], *right.shape[1:][-1:]


def grouped_shape(a: Tensor, b: Any, ends: Any, *_: Any, **__: Any) -> tuple[Any, ...]:
    right = _each(b)[0]
    if right.ndim == 3:
        return a.shape[0], right.shape[2]
    groups = ends.shape[0] if hasattr(ends, "shape") else len(ends)
    return groups, a.shape[0], right.shape[1]


def why_no_grouped_gradient(a: Any, b: Any, *args: Any, epilogue: Any = None, **kwargs: Any) -> str | None:
    if are_quantized(b):
        return "with quantized experts"
    return why_no_gradient(a, b, *args, **kwargs) if epilogue is None else "through an epilogue"


def why_no_gradient(a: Any, b: Any, *_: Any, out: Any = None, **__: Any) -> str | None:
    if out is not None:
        return "with out="
    tensor_type = sys.modules["torch"].Tensor
    for operand in (a, *b) if isinstance(b, tuple) else (a, b):
        if not isinstance(operand, tensor_type):
            return "unless both operands are PyTorch tensors"
        if operand.dtype.itemsize == 1:
            return "for 8-bit operands"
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


@dataclass(frozen=True)
class _Differentiated:
    """An epilogue that gives another's gradients. It takes that one's arguments, then a gradient for each result."""

    epilogue: Callable[..., Any]
    arguments: int
    wanted: tuple[int, ...]

    def __call__(self, *tiles: Any) -> tuple[Any, ...]:
        arguments, grads = tiles[: self.arguments], tiles[self.arguments :]
        pairs = [pair for pair in zip(_each(self.epilogue(*arguments)), grads, strict=True) if pair[1] is not None]
        return tuple(sum(grad * tw.derivative(result, arguments[at]) for result, grad in pairs) for at in self.wanted)


def _through_epilogue(grad: Any, a: Tensor, b: Any, extra: Any, epilogue: Any, tf32: bool) -> tuple[Any, list[Any]]:
    """The gradients of the products, which are made again, and those of the extras."""
    products, learning = len(_each(b)), [at for at, each in enumerate(extra) if getattr(each, "requires_grad", False)]
    derived = _Differentiated(epilogue, products + len(extra), (*range(products), *(products + at for at in learning)))
    dtypes = (*[a.dtype] * products, *(extra[at].dtype for at in learning))
    grads = [each if each is not None and each.is_floating_point() else None for each in _each(grad)]
    found = tw.kernels.matmul(a, b, *extra, *grads, epilogue=derived, out_dtype=dtypes, tf32=tf32)
    shares = dict(zip(learning, found[products:], strict=True))
    return found[:products], [summed_like(shares[at], each) if at in shares else None for at, each in enumerate(extra)]


def matmul_backward(
    grad: Any, a: Tensor, b: Any, *extra: Any, epilogue: Any = None, tf32: bool = False, **_: Any
) -> dict[str, Any]:
    if epilogue is not None:
        grad, extras = _through_epilogue(grad, a, b, extra, epilogue, tf32)
        return matmul_backward(grad, a, b, tf32=tf32) | {"extra": extras}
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
    batch = _batch_shape(x, y)
    own = (1,) * (len(batch) + 2 - like.ndim) + tuple(like.shape[:-2])
    if summed := [axis for axis in range(len(batch)) if own[axis] == 1 and batch[axis] != 1]:
        kept = [axis for axis in range(len(batch)) if axis not in summed]
        depth = math.prod(batch[axis] for axis in summed) * x.shape[-1]

        def folded(operand: Tensor) -> Tensor:
            moved = operand.expand(*batch, -1, -1).permute(*kept, *summed, -2, -1)
            return moved.reshape(*[batch[axis] for axis in kept], depth, operand.shape[-1])

        x, y = folded(x.mT).mT, folded(y)
    return tw.kernels.matmul(x, y, tf32=tf32)


def grouped_backward(grad: Any, a: Tensor, b: Any, ends: Any, *, tf32: bool = False, **_: Any) -> dict[str, Any]:
    def product(x: Tensor, y: Tensor) -> Tensor:
        return tw.kernels.grouped_matmul(x, y, ends, tf32=tf32)

    def of_a(grad: Tensor, right: Tensor) -> Tensor:
        return product(grad, right.mT) if right.ndim == 3 else product(right, grad.mT).T

    def of_b(grad: Tensor, right: Tensor) -> Tensor:
        return product(grad.T, a).mT if right.ndim == 3 and _is_transposed(right) else product(a.T, grad)

    return _gradients(grad, a, b, of_a, of_b)
