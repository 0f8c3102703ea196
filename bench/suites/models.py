"""Whole models with random weights in bf16, under the "tilewright" back end of `torch.compile` and under Inductor.

BERT and ViT are the base models, at 64x512 tokens and 128 images. Llama is two layers of a 7B shape, at 4x2048 tokens.
"""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from bench.method import Contest, on_host, randn

# From the root of this tree, transformers would take our `kernels` folder for the package of that name.
sys.modules.setdefault("kernels", None)  # type: ignore[arg-type]
Step = tuple[Any, Callable[[], Any]]


def built(name: str, device: str = "cuda", **sizes: Any) -> Any:
    import transformers

    kind = getattr(transformers, name)
    torch.manual_seed(0)
    with torch.device(device):
        return kind(kind.config_class(**sizes)).bfloat16().eval()


def tokens(*shape: int) -> Any:
    return torch.randint(30000, shape, device="cuda")


def bert() -> Step:
    model, given = built("BertModel"), tokens(64, 512)
    return model, lambda: model(given)[0]


def vit() -> Step:
    model, given = built("ViTModel"), randn(128, 3, 224, 224)
    return model, lambda: model(given)[0]


def prefill() -> Step:
    model, given = built("LlamaForCausalLM", num_hidden_layers=2), tokens(4, 2048)
    return model, lambda: model(given, logits_to_keep=1).logits


def training() -> Step:
    model, given = built("LlamaForCausalLM", num_hidden_layers=2).train(), tokens(4, 2048)
    return model, lambda: model(given, labels=given, use_cache=False).loss


def contest(build: Callable[[], Step]) -> Contest:
    model, forward = build()

    def timed(function: Callable[[], Any]) -> Any:
        with torch.set_grad_enabled(model.training):
            result = function()
            return torch.autograd.grad(result, list(model.parameters()))[1].norm(dim=1) if model.training else result

    ours, theirs = (partial(timed, torch.compile(forward, backend=name)) for name in ("tilewright", "inductor"))
    timer = on_host(repeats=3, wait=True)
    return Contest(ours, {"Inductor": theirs}, partial(timed, forward), 2**-3, timer=timer, least_rounds=5)


BUILDERS = {"BERT": bert, "ViT": vit, "Llama prefill": prefill, "Llama training step": training}
CASES = {name: partial(contest, build) for name, build in BUILDERS.items()}
