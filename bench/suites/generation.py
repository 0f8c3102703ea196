"""One step of `examples/llama` after 512 tokens, with random weights. The ceiling copies half the weights' bytes.

So it moves as many as a step does. The result that is checked is that of the same launches outside a graph.
"""

import importlib
import sys
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from bench.method import Contest

sys.path.append(str(Path(__file__).parents[2] / "examples" / "llama"))
# Layers, width, inner width and head size.
SHAPES = {"1B": (16, 2048, 8192, 64), "8B": (32, 4096, 14336, 128)}
VOCABULARY, HEADS, KEY_HEADS, CONTEXT = 128256, 32, 8, 512


def random_llama(size: str, format: str | None) -> Any:
    checkpoints, (layers, width, inner, dim) = importlib.import_module("checkpoints"), SHAPES[size]
    shapes = {"attn_q": (width, width), "attn_output": (width, width), "ffn_down": (width, inner)}
    shapes |= dict.fromkeys(["attn_k", "attn_v"], (KEY_HEADS * dim, width))
    shapes |= dict.fromkeys(["ffn_gate", "ffn_up"], (inner, width))
    shapes = {f"blk.{layer}.{name}": shape for layer in range(layers) for name, shape in shapes.items()}
    tensors = {
        name: checkpoints.as_weights(torch.empty(shape, dtype=torch.bfloat16, device="cuda").normal_(0, 0.02), format)
        for name, shape in (shapes | {"token_embd": (VOCABULARY, width)}).items()
    }
    norms = ["output_norm", *(f"blk.{layer}.{name}_norm" for layer in range(layers) for name in ("attn", "ffn"))]
    tensors |= dict.fromkeys(norms, torch.ones(width, dtype=torch.bfloat16, device="cuda"))
    checkpoint = checkpoints.Checkpoint(layers, HEADS, KEY_HEADS, 1e-5, 5e5 ** -np.linspace(0, 1, dim // 2), tensors)
    return importlib.import_module("model").Llama(checkpoint, 2 * CONTEXT)


def contest(size: str, format: str | None) -> Contest:
    model = random_llama(size, format)
    model.begin([7] * (CONTEXT + 1))
    matrices = (each for each in model.checkpoint.tensors.values() if isinstance(each, tuple))
    size_bytes = sum(part.nbytes for each in matrices for part in each[:2] if part is not None)
    source = torch.zeros(size_bytes // 8, dtype=torch.int32, device="cuda")
    target = torch.zeros_like(source)

    def step() -> Any:
        model.length.fill_(CONTEXT)
        model.step()
        return model.logits

    # At this size `copy_` is slower than a kernel that also does something.
    ceilings = {"copy": (lambda: torch.neg(source, out=target)[:1024], source[:1024])}
    return Contest(step, {}, lambda: step().clone(), work=size_bytes * 1e-9, unit="GB/s", ceilings=ceilings)


CASES = {
    f"{size} in {format or 'bf16'}": partial(contest, size, format)
    for size, format in (("1B", None), ("8B", None), ("8B", "q4_0"))
}
