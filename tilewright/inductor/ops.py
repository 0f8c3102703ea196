"""The custom ops that replaced nodes call. Each is described wholly by its arguments."""

from collections.abc import Callable
from typing import Any

import torch

from tilewright import kernels
from tilewright.inductor import epilogues
from tilewright.kernels.attention import gradients
from tilewright.pytorch.direct_calls import call_directly

_library = torch.library.Library("tilewright_inductor", "DEF")
Tensor = Any


def _op(schema: str, fake: Callable[..., Any]) -> Callable[[Callable[..., Any]], Any]:
    """`torch.library.custom_op` would cost each call more than its launch."""

    def register(function: Callable[..., Any]) -> Any:
        name = function.__name__
        _library.define(f"{name}{schema}", tags=[torch.Tag.needs_exact_strides])
        _library.impl(name, function, "CompositeExplicitAutograd")
        torch.library.register_fake(f"tilewright_inductor::{name}", fake, lib=_library)
        call_directly(op := getattr(torch.ops.tilewright_inductor, name).default, function)
        return op

    return register


def _product_results(a: Tensor, b: list[Tensor], extra: Any, text: str, dtypes: str, tf32: bool) -> list[Tensor]:
    return [a.new_empty(a.shape[0], b[0].shape[1], dtype=getattr(torch, name)) for name in dtypes.split()]


@_op("(Tensor a, Tensor[] b, Tensor[] extra, str epilogue, str dtypes, bool tf32) -> Tensor[]", _product_results)
def product(a: Tensor, b: list[Tensor], extra: list[Tensor], text: str, dtypes: str, tf32: bool) -> Any:
    wanted = tuple(dtypes.split())
    return kernels.matmul(a, tuple(b), *extra, epilogue=epilogues.from_text(text), out_dtype=wanted, tf32=tf32)


@_op("(Tensor a, Tensor b, Tensor ends) -> Tensor", lambda a, b, ends: a.new_empty(a.shape[0], b.shape[2]))
def grouped_product(a: Tensor, b: Tensor, ends: Tensor) -> Any:
    return kernels.grouped_matmul(a, b, ends)


def _attention_results(q: Tensor, k: Tensor, v: Tensor, *rest: Any) -> list[Tensor]:
    """Heads lie inside queries, as the next product wants them."""
    (batch, heads, queries, _), keeps_lse = q.shape, rest[-1]
    out = q.new_empty(batch, queries, heads, v.shape[3]).transpose(1, 2)
    return [out, q.new_empty(q.shape[:3], dtype=torch.float32)] if keeps_lse else [out]


_ATTENTION = "Tensor q, Tensor k, Tensor v, Tensor? mask, bool causal, float? scale"


@_op(f"({_ATTENTION}, bool keeps_lse) -> Tensor[]", _attention_results)
def attention(q: Tensor, k: Tensor, v: Tensor, mask: Tensor, causal: bool, scale: Any, keeps_lse: bool) -> Any:
    (out,) = _attention_results(q, k, v, False)
    found = kernels.attention(q, k, v, causal, scale=scale, mask=mask, return_lse=keeps_lse, out=out)
    return found if keeps_lse else [found]


@_op(
    f"({_ATTENTION}, Tensor out, Tensor lse, Tensor grad) -> Tensor[]",
    lambda *operands: [torch.empty_like(each) for each in operands[:3]],
)
def attention_backward(q: Tensor, k: Tensor, v: Tensor, mask: Tensor, causal: bool, scale: Any, *rest: Tensor) -> Any:
    found = gradients.dense(rest[2], q, k, v, causal, scale=scale, mask=mask, saved=rest[:2])
    return [found[name] for name in "qkv"]
