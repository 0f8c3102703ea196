"""`kernels.matmul` in bf16 on the linear layers of Llama 3 8B and 70B. Shapes are M x N x K."""

from functools import partial

from bench.suites.gemm import contest

# Hidden width and MLP width. Both models have 8 key heads of 128, and fuse Q, K and V, and gate and up.
MODELS = {"8B": (4096, 14336), "70B": (8192, 28672)}
ROWS = (1, 48, 700, 3000, 8192)

CASES = {
    f"{model} {layer} {m}x{n}x{k}": partial(contest, m, n, k)
    for model, (hidden, mlp) in MODELS.items()
    for layer, n, k in (
        ("qkv", hidden + 2 * 8 * 128, hidden),
        ("out", hidden, hidden),
        ("gate-up", 2 * mlp, hidden),
        ("down", hidden, mlp),
    )
    for m in ROWS
}
