"""The examples that sort, draw random numbers, scatter or have several loops, beside `torch.compile`."""

from typing import Any

import torch

from bench.method import Contest, randn
from examples import adamw, dropout, embedding_gradient, expert_routing, strided_convolution, top_p_sampling

TOKENS, WIDTH, VOCABULARY = 8192, 4096, 128256


def _compiled(peer: Any, *inputs: Any) -> dict[str, Any]:
    function = torch.compile(peer, dynamic=False)
    return {"torch.compile": lambda: function(*inputs)}


def routing(count: int = 64, k: int = 8) -> Contest:
    def peer(logits: Any) -> Any:
        best, experts = logits.topk(k)
        chosen = experts.flatten()
        counts = chosen.new_zeros(count).scatter_add(0, chosen, torch.ones_like(chosen))
        return experts, best.softmax(1), chosen.int().argsort(stable=True), counts.cumsum(0)

    # No two of a row are equal, since PyTorch breaks ties as it likes.
    logits = randn(TOKENS, count, dtype=torch.float32).argsort(1) / 16
    return Contest(lambda: expert_routing.routing(logits, k), _compiled(peer, logits), lambda: peer(logits), 2**-20)


def sampling(rows: int = 256, k: int = 32, share: float = 0.9) -> Contest:
    def peer(logits: Any) -> Any:
        best, names = logits.topk(k)
        odds = best.float().softmax(1)
        kept = odds * (odds.cumsum(1) - odds < share)
        drawn = torch.rand(rows, 1, device="cuda") * kept.sum(1, keepdim=True)
        return names.gather(1, (kept.cumsum(1) <= drawn).sum(1, keepdim=True).clamp(max=k - 1))[:, 0]

    def ours() -> Any:
        top_p_sampling.sample.options(warps=8)(logits, tokens, share, 7, k, 2048)
        return tokens

    def is_among_best(drawn: Any) -> Any:
        return logits.gather(1, drawn.long()[:, None])[:, 0] >= logits.topk(k).values[:, -1]

    logits, tokens = randn(rows, VOCABULARY), torch.empty(rows, dtype=torch.int32, device="cuda")
    return Contest(ours, _compiled(peer, logits), lambda: torch.ones(rows, device="cuda"), summary=is_among_best)


def dropped(share: float = 0.1) -> Contest:
    def ours() -> Any:
        dropout.dropout(x, out, share, 7)
        return out

    def share_kept(result: Any) -> Any:
        return torch.isclose(result, x / (1 - share), rtol=2**-6).float().mean()

    x, out = randn(TOKENS, WIDTH), randn(TOKENS, WIDTH)
    peers = _compiled(lambda x: torch.nn.functional.dropout(x, share), x)
    return Contest(ours, peers, lambda: torch.tensor(1 - share, device="cuda"), 2**-11, summary=share_kept)


def embedding(rows: int = 32000) -> Contest:
    def peer(dy: Any, tokens: Any) -> Any:
        return dy.new_zeros(rows, WIDTH).index_add(0, tokens, dy)

    def ours() -> Any:
        embedding_gradient.embedding_gradient(dy, tokens, grad, last)
        return grad

    dy, tokens = randn(TOKENS, WIDTH, dtype=torch.float32), torch.randint(rows, (TOKENS,), device="cuda")
    grad, last = dy.new_empty(rows, WIDTH), torch.empty(rows, dtype=torch.int32, device="cuda")
    return Contest(ours, _compiled(peer, dy, tokens), lambda: peer(dy, tokens), 2**-16)


def optimiser(layers: int = 4, width: int = 1024) -> Contest:
    """Each step changes its own inputs, so only the gradients' squared norm is compared here."""

    def squared_norm() -> Any:
        return torch.stack(torch._foreach_norm(grads)).square().sum(0, keepdim=True)

    def peer() -> Any:
        total = squared_norm()
        clipped = torch._foreach_mul(grads, (1 / (total[0].sqrt() + 1e-6)).clamp(max=1))
        torch._foreach_lerp_(means, clipped, 0.1)
        torch._foreach_lerp_(squares, torch._foreach_mul(clipped, clipped), 0.001)
        roots = torch._foreach_add(torch._foreach_mul(torch._foreach_sqrt(squares), (1 - 0.999**3) ** -0.5), 1e-8)
        torch._foreach_mul_(parameters, 1 - 1e-3 * 0.01)
        torch._foreach_addcdiv_(parameters, means, roots, -1e-3 / (1 - 0.9**3))
        return total

    def ours() -> Any:
        adamw.adamw(parameters, grads, means, squares, total, 3, 1e-3, 1.0)
        return total

    matrices = [(3 * width, width), (width, width), (4 * width, width), (width, 4 * width)]
    shapes = [*matrices, *(shape[:1] for shape in matrices)] * layers
    parameters, grads, means, squares = ([torch.rand(shape, device="cuda") for shape in shapes] for _ in range(4))
    total = torch.empty(1, device="cuda")
    return Contest(ours, _compiled(peer), squared_norm, 2**-14)


def convolution(images: int = 8, side: int = 256, channels: int = 256) -> Contest:
    def peer(x: Any, w: Any) -> Any:
        return torch.nn.functional.conv2d(x.permute(0, 3, 1, 2), w, stride=2, padding=1).permute(0, 2, 3, 1)

    def ours() -> Any:
        strided_convolution.convolution(x, w, out, BN=256)
        return out

    x, w = randn(images, side, side, channels), randn(3, 3, channels, channels)
    theirs = w.permute(3, 2, 0, 1).contiguous(memory_format=torch.channels_last)
    out = x.new_empty(images, side // 2, side // 2, channels)
    work = 2e-12 * out.numel() * 9 * channels
    return Contest(ours, _compiled(peer, x, theirs), lambda: peer(x.float(), theirs.float()), work=work)


CASES = {
    "top-8 routing among 64 experts": routing,
    "top-p sampling, 256 rows": sampling,
    "dropout": dropped,
    "an embedding's gradient": embedding,
    "AdamW with clipping, 32 tensors": optimiser,
    "3x3 convolution with stride 2": convolution,
}
