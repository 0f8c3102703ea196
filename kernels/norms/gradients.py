"""The gradients of softmax and the norms, as `tw.launcher` takes them. Only PyTorch calls for these."""

import math
from typing import Any

import tilewright as tw
from tilewright.kernels.sums import summed_like

Tensor = Any
# A row of up to this many elements stays in registers. A longer one is read twice, the second time from L2.
_TILE_ELEMENTS, _WIDEST = 4096, 8192
# Up to this width, the sums for the parameters stay in registers.
_WIDEST_SUMS = 16384
# An SM works on about this many elements at once, and a thread on this many.
_SM_ELEMENTS, _THREAD_ELEMENTS = 8192, 16


@tw.jit
def rows_backward_kernel(
    x: tw.Tensor,
    grad: tw.Tensor,
    weight: tw.Tensor | None,
    dx: tw.Tensor,
    shares: tuple[tw.Tensor, ...],
    number: tw.Tile,
    parts: tw.Tile,
    kind: tw.constexpr,
    tile: tw.constexpr,
    chunks: tw.constexpr,
) -> None:
    """Each of `parts` takes every so many-th tile of rows, and leaves its `shares` of the parameters' gradients.

    `weight` has a row for each group. `number` is epsilon, or the scale of a softmax, whose result is then `x`.
    A row has so many `chunks`, or with None any number.
    """
    BM, BN = tile
    dtype, width = tw.float64 if x.dtype == tw.float64 else tw.float32, x.shape[1]
    for (part,) in tw.tiles((parts,), (1,)):
        sums = [[tw.zeros(tile, dtype) for _ in shares] for _ in range(chunks or 0)]
        weights = None if weight is None else weight[part % weight.shape[0]]
        whole = weights.load(0, BN) if weights is not None and chunks == 1 else None
        for m in range(part * BM, x.shape[0], parts * BM):

            def load(n: Any, m: Any = m, weights: Any = weights, whole: Any = whole) -> tuple[tw.Tile, ...]:
                """The inputs, the gradient, and the gradient before the weight."""
                values, given = x.load((m, n), tile).to(dtype), grad.load((m, n), tile).to(dtype)
                scale = 1 if weight is None else (weights.load(n, BN) if whole is None else whole).to(dtype)
                return values, given, given * scale

            first = load(0)
            # Moments about a value near the mean lose nothing to cancellation.
            pivot = tw.sum(first[0], 1, keepdims=True) / min(width, BN) if kind == "layer" else 0
            moments = _moments(first, pivot, tw.arange(BN) < width)
            for n in () if chunks == 1 else range(BN, width, BN):
                moments = _added(moments, _moments(load(n), pivot, tw.arange(BN) < width - n))
            totals = [tw.sum(each, 1, keepdims=True) for each in moments]
            gradient = _gradient_of_rows(kind, pivot, totals, number.to(dtype), width)

            def finish(n: Any, loaded: Any, m: Any = m, gradient: Any = gradient) -> list[tw.Tile]:
                normal, change = gradient(loaded[0], loaded[2])
                dx.store((m, n), change)
                return [tw.where(m + tw.arange(BM)[:, None] < x.shape[0], loaded[1] * normal, 0), loaded[1]]

            sums = [
                _added(own, finish(chunk * BN, first if chunks == 1 else load(chunk * BN)))
                for chunk, own in enumerate(sums)
            ]
            for n in () if chunks else range(0, width, BN):
                for share, term in zip(shares, finish(n, load(n)), strict=False):
                    share[part].store(n, tw.where(m == part * BM, 0, share[part].load(n, BN)) + tw.sum(term, 0))
        for chunk, own in enumerate(sums):
            for share, total in zip(shares, own, strict=True):
                share[part].store(chunk * BN, tw.sum(total, 0))


def _added(totals: list[tw.Tile], terms: list[tw.Tile]) -> list[tw.Tile]:
    return [total + term for total, term in zip(totals, terms, strict=False)]


def _moments(loaded: tuple[tw.Tile, ...], pivot: Any, is_inside: tw.Tile) -> list[tw.Tile]:
    values, _, weighted = loaded
    centred = tw.where(is_inside, values - pivot, 0) if isinstance(pivot, tw.Tile) else values
    return [centred, centred * centred, weighted, centred * weighted]


def _gradient_of_rows(kind: str, pivot: Any, totals: list[tw.Tile], number: tw.Tile, width: tw.Tile) -> Any:
    """A function from part of some rows, and its weighted gradient, to that part normalised, and its own gradient."""
    drift, squares, total, overlap = totals
    if kind == "softmax":
        return lambda y, g: (y, number * y * (g - overlap))
    mean, offset = (pivot + drift / width, total / width) if kind == "layer" else (0, 0)
    if kind == "layer":
        squares, overlap = tw.maximum(squares - drift * drift / width, 0), overlap - drift * offset
    if kind == "l2":
        factor = 1 / tw.maximum(tw.sqrt(squares), number)
        along = tw.where(tw.sqrt(squares) > number, overlap * factor, 0)
    else:
        factor = tw.rsqrt(squares / width + number)
        along = overlap * factor / width
    return lambda x, g: ((x - mean) * factor, (g - offset - (x - mean) * factor * along) * factor)


@tw.launcher(dynamic=True)
def _rows_backward(kind: str, x: Any, grad: Any, weight: Any, number: float, groups: int, learned: int) -> Any:
    """The gradient of the rows, and then (parts, width) shares of those of the first `learned` parameters."""
    rows, width = x.shape
    dtype = tw.float64 if tw.as_array(x).dtype == tw.float64 else tw.float32
    padded = tw.next_power_of_2(max(width, 1))
    BN = padded if padded <= _WIDEST * 4 // dtype.itemsize else _TILE_ELEMENTS
    BM = max(_TILE_ELEMENTS // BN, 1) if groups == 1 else 1
    chunks = padded // BN if padded <= _WIDEST_SUMS * 4 // dtype.itemsize else None
    # A part must keep to one group.
    most = tw.device_of(x).sms * max(_SM_ELEMENTS // max(BM * BN * (chunks or 1), _TILE_ELEMENTS), 1)
    parts = min(tw.cdiv(rows, BM * groups), tw.cdiv(most, groups)) * groups
    dx = tw.empty(x.shape, x.dtype, like=x)
    shares = tuple(tw.empty((parts, width), dtype, like=x) for _ in range(learned))
    kernel = rows_backward_kernel.options(warps=max(BM * BN // _THREAD_ELEMENTS // 32, 4))
    kernel(x, grad, weight, dx, shares, number, parts, kind, (BM, BN), chunks)
    return dx, *shares


def _count(learning: dict[str, Tensor]) -> int:
    return 2 if "bias" in learning else len(learning)


def _as_rows(tensor: Tensor) -> Tensor:
    return tensor.reshape(math.prod(tensor.shape[:-1]), tensor.shape[-1])


def _learning(**parameters: Tensor) -> dict[str, Tensor]:
    return {name: each for name, each in parameters.items() if each is not None and each.requires_grad}


def _along_last_axis(kind: str, grad: Tensor, x: Tensor, weight: Tensor, bias: Tensor, eps: float) -> dict[str, Any]:
    learning, weights = _learning(weight=weight, bias=bias), None if weight is None else weight.reshape(1, -1)
    dx, *shares = _rows_backward(kind, _as_rows(x), _as_rows(grad), weights, float(eps), 1, _count(learning))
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
    dx, *shares = _rows_backward("layer", *arguments)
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
        (change,) = _rows_backward("softmax", _as_rows(result), _as_rows(given), None, factor, 1, 0)
        return change.reshape(result.shape).movedim(-1, axis)

    found = {"x": scaled_by(float(scale))} if x.requires_grad else {}
    return found | {name: summed_like(scaled_by(1.0), each) for name, each in _learning(mask=mask).items()}


def why_no_gradient(*_: Any, out: Any = None, **__: Any) -> str | None:
    return None if out is None else "with out="
