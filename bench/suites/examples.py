"""The kernels in `examples/` beside `torch.compile`, at the sizes of an 8B language model with 8192 tokens."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch

from bench.method import Contest, randn
from examples import cross_entropy, gated_mlp, gather_scatter, rotary, scaled_operand, split_k

TOKENS, WIDTH, INNER, VOCABULARY, HEADS, HEAD = 8192, 4096, 14336, 128256, 32, 128


def _contest(
    kernel: Callable[..., Any], peer: Callable[..., Any], inputs: Sequence[Any], out: Any, **rest: Any
) -> Contest:
    compiled = torch.compile(peer, dynamic=False)

    def ours() -> Any:
        kernel(*inputs, out)
        return out

    def reference() -> Any:
        return peer(*(each.float() if each.is_floating_point() else each for each in inputs))

    return Contest(ours, {"torch.compile": lambda: compiled(*inputs)}, reference, **rest)


def _empty(*shape: int, dtype: Any = torch.bfloat16) -> Any:
    return torch.empty(shape, dtype=dtype, device="cuda")


def gated() -> Contest:
    def peer(x: Any, gate: Any, up: Any) -> Any:
        return torch.nn.functional.silu(x @ gate.T) * (x @ up.T)

    inputs = randn(TOKENS, WIDTH), randn(INNER, WIDTH), randn(INNER, WIDTH)
    return _contest(gated_mlp.gated_mlp, peer, inputs, _empty(TOKENS, INNER), work=4e-12 * TOKENS * INNER * WIDTH)


def scaled(n: int) -> Contest:
    def peer(x: Any, scale: Any, w: Any) -> Any:
        return (x * scale).bfloat16().to(w.dtype) @ w.T

    inputs = randn(TOKENS, WIDTH), randn(WIDTH), randn(n, WIDTH)
    return _contest(scaled_operand.scaled_matmul, peer, inputs, _empty(TOKENS, n), work=2e-12 * TOKENS * n * WIDTH)


def gradient(m: int) -> Contest:
    def kernel(dy: Any, x: Any, grad: Any) -> None:
        split_k.split_k(dy, x, grad.zero_(), *split_k.plan(grad))

    def peer(dy: Any, x: Any) -> Any:
        return (dy.T @ x).float()

    inputs, grad = (randn(TOKENS, m), randn(TOKENS, WIDTH)), _empty(m, WIDTH, dtype=torch.float32)
    return _contest(kernel, peer, inputs, grad, work=2e-12 * TOKENS * m * WIDTH)


def loss() -> Contest:
    def peer(logits: Any, labels: Any) -> Any:
        return torch.nn.functional.cross_entropy(logits.float(), labels, reduction="none")

    inputs = randn(TOKENS, VOCABULARY), torch.randint(VOCABULARY, (TOKENS,), device="cuda")
    out, work = _empty(TOKENS, dtype=torch.float32), 1e-9 * inputs[0].nbytes
    return _contest(cross_entropy.cross_entropy, peer, inputs, out, tolerance=2**-16, work=work, unit="GB/s")


def routed(n: int) -> Contest:
    def peer(x: Any, sources: Any, w: Any, targets: Any) -> Any:
        return x.new_empty(TOKENS, n).index_put_((targets,), x[sources] @ w.T)

    sources, targets = (torch.randperm(TOKENS, dtype=torch.int32, device="cuda") for _ in range(2))
    inputs = randn(TOKENS, WIDTH), sources, randn(n, WIDTH), targets
    return _contest(gather_scatter.routed_matmul, peer, inputs, _empty(TOKENS, n), work=2e-12 * TOKENS * n * WIDTH)


def rotated() -> Contest:
    def peer(x: Any, positions: Any, cos: Any, sin: Any) -> Any:
        (first, second), c, s = x.chunk(2, 2), cos[positions, None], sin[positions, None]
        return torch.cat([first * c - second * s, second * c + first * s], 2).to(x.dtype)

    x, angles = randn(TOKENS, HEADS, HEAD), randn(TOKENS, HEAD // 2, dtype=torch.float32)
    inputs = x, torch.arange(TOKENS, device="cuda"), angles.cos(), angles.sin()
    return _contest(rotary.rotary, peer, inputs, torch.empty_like(x), work=2e-9 * x.nbytes, unit="GB/s")


CASES = {
    "gated MLP": gated,
    **{f"scaled operand, N={n}": partial(scaled, n) for n in (WIDTH, INNER)},
    **{f"split-K, M={m}": partial(gradient, m) for m in (128, 1024)},
    "cross entropy": loss,
    **{f"gather and scatter, N={n}": partial(routed, n) for n in (WIDTH, INNER)},
    "rotary": rotated,
}
