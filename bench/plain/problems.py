"""Inputs for the kernels at any size, with the right results. Both the benchmark and the tests use them."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch


class Problem(NamedTuple):
    """A kernel takes the `inputs`, an `out` and one `constant`. Its twin also takes a `grid` and `sizes`."""

    inputs: tuple[Any, ...]
    out: Any
    constant: int
    grid: tuple[int, ...]
    sizes: tuple[int, ...]
    reference: Callable[[], Any]


def _normal(*shape: int, scale: float = 1) -> Any:
    return (torch.randn(shape) * scale).bfloat16()


def _tiles(extent: int) -> int:
    return -(-extent // 128)


def _by_head(function: Callable[..., Any], *tensors: Any) -> Any:
    return torch.stack([function(*(each.float() for each in head)) for head in zip(*tensors, strict=True)])


def retention(heads: int, length: int, dim: int) -> Problem:
    q, k, v = (_normal(heads, length, dim, scale=dim**-0.25) for _ in range(3))
    rates, at = -(2.0 ** -torch.linspace(4, 9, heads)), torch.arange(length, device=q.device)

    def head(q: Any, k: Any, v: Any, rate: Any) -> Any:
        return (q @ k.T * torch.exp2(rate * (at[:, None] - at).clamp(min=0))).tril() @ v

    inputs = q, k, v, rates
    return Problem(
        inputs, torch.empty_like(q), dim, (_tiles(length), heads), (length,), lambda: _by_head(head, *inputs)
    )


def query_gradient(heads: int, length: int, dim: int) -> Problem:
    inputs = *(_normal(heads, length, dim, scale=dim**-0.25) for _ in range(4)), *torch.rand(2, heads, length)

    def head(q: Any, k: Any, v: Any, grad: Any, lse: Any, delta: Any) -> Any:
        return (torch.exp2(q @ k.T - lse[:, None]) * (grad @ v.T - delta[:, None])) @ k

    out = torch.empty_like(inputs[0])
    return Problem(inputs, out, dim, (_tiles(length), heads), (length,), lambda: _by_head(head, *inputs))


def two_layers(rows: int, hidden: int, dim: int) -> Problem:
    x, up, down = _normal(rows, dim), _normal(hidden, dim, scale=dim**-0.5), _normal(hidden, dim)

    def reference() -> Any:
        return (x.float() @ up.float().T).relu().square() @ down.float()

    return Problem((x, up, down), torch.empty_like(x), dim, (_tiles(rows),), (rows, hidden), reference)


def nearest(rows: int, count: int, dim: int) -> Problem:
    x, centres = _normal(rows, dim), _normal(count, dim)
    lengths = centres.float().square().sum(1)

    def reference() -> Any:
        return (lengths - 2 * x.float() @ centres.float().T).amin(1)

    return Problem((x, centres, lengths), torch.empty(rows), dim, (_tiles(rows),), (rows, count), reference)


def lora(m: int, n: int, k: int, rank: int = 32) -> Problem:
    x, w, a, b = _normal(m, k), _normal(n, k), _normal(rank, k), _normal(n, rank, scale=rank**-0.5)

    def reference() -> Any:
        return x.float() @ (w.float() + b.float() @ a.float()).T

    return Problem((x, w, a, b), x.new_empty(m, n), rank, (_tiles(m) * _tiles(n),), (m, n, k), reference)


def paged_prefill(heads: int, length: int, dim: int) -> Problem:
    pages = -(-length // 64) * 4
    q, k, v = _normal(heads, length, dim, scale=dim**-0.5), *(_normal(heads * pages, 16, dim) for _ in range(2))
    table = torch.randperm(heads * pages, dtype=torch.int32).view(heads, pages)

    def head(q: Any, k: Any, v: Any) -> Any:
        return torch.softmax(q @ k.flatten(0, 1).T * 0.6931472, 1) @ v.flatten(0, 1)

    def reference() -> Any:
        return _by_head(head, q, k[table], v[table])

    return Problem((q, k, v, table), torch.empty_like(q), dim, (_tiles(length), heads), (length, pages), reference)


def int8_weights(m: int, n: int, k: int) -> Problem:
    x, w, scales = _normal(m, k), torch.randint(-128, 128, (n, k), dtype=torch.int8), torch.rand(n) / 64 + 0.01

    def reference() -> Any:
        return x.float() @ w.float().T * scales

    return Problem((x, w, scales), x.new_empty(m, n), 64, (_tiles(m) * _tiles(n),), (m, n, k), reference)


def normed_linear(m: int, n: int, k: int) -> Problem:
    x, w = _normal(m, k), _normal(n, k)

    def reference() -> Any:
        return torch.nn.functional.rms_norm(x.float(), (k,), eps=1e-6) @ w.float().T

    return Problem((x, w), x.new_empty(m, n), 64, (_tiles(m) * _tiles(n),), (m, n, k), reference)


def key_gradient(heads: int, length: int, dim: int) -> Problem:
    def head(q: Any, k: Any, v: Any, grad: Any, lse: Any, delta: Any) -> Any:
        return (torch.exp2(q @ k.T - lse[:, None]) * (grad @ v.T - delta[:, None])).T @ q

    alike = query_gradient(heads, length, dim)
    return alike._replace(reference=lambda: _by_head(head, *alike.inputs))


def sparse_attention(heads: int, blocks: int, count: int, dim: int) -> Problem:
    q, k, v = (_normal(heads, blocks * 64, dim, scale=dim**-0.25) for _ in range(3))
    chosen = torch.rand(blocks, blocks).argsort(1)[:, :count].int().contiguous()

    def head(q: Any, k: Any, v: Any) -> Any:
        keys, values = (each.view(blocks, 64, dim)[chosen].flatten(1, 2) for each in (k, v))
        return (torch.softmax(q.view(blocks, 64, dim) @ keys.mT * 0.6931472, 2) @ values).view(-1, dim)

    sizes = blocks * 64, count
    return Problem((q, k, v, chosen), torch.empty_like(q), dim, (blocks, heads), sizes, lambda: _by_head(head, q, k, v))


def gated_linear(heads: int, length: int, dim: int) -> Problem:
    q, k, v = (_normal(heads, length, dim, scale=dim**-0.25) for _ in range(3))
    gates = -0.05 * torch.rand(heads, length, dim)

    def reference() -> Any:
        state, rows = gates.new_zeros(heads, dim, dim), []
        for t in range(length):
            state = state * gates[:, t, :, None].exp() + k[:, t, :, None].float() * v[:, t, None]
            rows.append((q[:, t, :, None] * state).sum(1))
        return torch.stack(rows, 1)

    return Problem((q, k, v, gates), torch.empty_like(q), dim, (heads,), (length,), reference)


def index_scores(tokens: int, keys: int, dim: int) -> Problem:
    q, k, weights = _normal(tokens, 64, dim), _normal(keys, dim), torch.randn(tokens, 64)

    def reference() -> Any:
        return _by_head(lambda heads, factors: factors @ (heads @ k.float().T).relu(), q, weights)

    return Problem((q, k, weights), torch.empty(tokens, keys), dim, (tokens,), (keys,), reference)


def gated_layer(m: int, n: int, k: int) -> Problem:
    x, gate, up = _normal(m, k), _normal(n, k, scale=k**-0.5), _normal(n, k, scale=k**-0.5)

    def reference() -> Any:
        return torch.nn.functional.silu(x.float() @ gate.float().T) * (x.float() @ up.float().T)

    return Problem((x, gate, up), x.new_empty(m, n), 64, (_tiles(m) * _tiles(n),), (m, n, k), reference)


def expert_rows(count: int, m: int, n: int, k: int) -> Problem:
    x, w, tokens = _normal(m // 2, k), _normal(count, n, k), torch.randperm(m, dtype=torch.int32) // 2
    experts = torch.randint(count, (_tiles(m),), dtype=torch.int32).sort().values

    def reference() -> Any:
        blocks = zip(tokens.split(128), experts.tolist(), strict=True)
        return torch.cat([x[chosen].float() @ w[expert].float().T for chosen, expert in blocks])

    grid, sizes = (_tiles(m) * _tiles(n),), (m // 2, m, n, k)
    return Problem((x, w, tokens, experts), x.new_empty(m, n), 64, grid, sizes, reference)


def scaled_blocks(m: int, n: int, k: int) -> Problem:
    x, w = (torch.randn(rows, k).to(torch.float8_e4m3fn) for rows in (m, n))
    x_scales, w_scales = torch.rand(_tiles(k), m) + 0.5, torch.rand(_tiles(n), _tiles(k)) + 0.5

    def reference() -> Any:
        of_x, of_w = (each.repeat_interleave(128, 1)[:, :k] for each in (x_scales.T, w_scales))
        return (x.float() * of_x) @ (w.float() * of_w.repeat_interleave(128, 0)[:n]).T

    out = torch.empty(m, n, dtype=torch.bfloat16)
    return Problem((x, w, x_scales, w_scales), out, 128, (_tiles(m) * _tiles(n),), (m, n, k), reference)


def gaussian_sums(rows: int, count: int, dim: int) -> Problem:
    x, y, values = _normal(rows, dim, scale=dim**-0.5), _normal(count, dim, scale=dim**-0.5), _normal(count, dim)

    def reference() -> Any:
        return torch.cat(
            [(-torch.cdist(part, y.float()).square()).exp() @ values.float() for part in x.float().split(4096)]
        )

    inputs = x, y, y.float().square().sum(1), values
    return Problem(inputs, torch.empty_like(x), dim, (_tiles(rows),), (rows, count), reference)


def biased_attention(heads: int, length: int, dim: int) -> Problem:
    q, k, v, bias = *(_normal(heads, length, dim) for _ in range(3)), _normal(length, length)

    def reference() -> Any:
        return _by_head(lambda q, k, v: torch.softmax(q @ k.T * dim**-0.5 + bias, 1) @ v, q, k, v)

    return Problem((q, k, v, bias), torch.empty_like(q), dim, (_tiles(length), heads), (length,), reference)


def relu_weight_gradient(m: int, n: int, tokens: int) -> Problem:
    grad, hidden, x = _normal(tokens, m), _normal(tokens, m), _normal(tokens, n)

    def reference() -> Any:
        return (grad * (hidden > 0)).float().T @ x.float()

    return Problem((grad, hidden, x), x.new_empty(m, n), 64, (_tiles(m) * _tiles(n),), (m, n, tokens), reference)
