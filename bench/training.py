"""Trains one Llama under Inductor and under our back end, and prints losses and memory: `python -m bench.training`."""

import argparse
import contextlib
import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor

import torch

import tilewright as tw
from bench.suites.models import built

# Of the loss at the start. bf16 products that are summed in another order drift apart by less.
_MOST_DRIFT = 0.01
_BATCHES = 4
_SIZES = (
    "num_hidden_layers",
    "hidden_size",
    "intermediate_size",
    "num_attention_heads",
    "num_key_value_heads",
    "vocab_size",
)
# Those sizes, and the length of each of a batch's four sequences.
_SHAPES = {
    "7B": ((2, 4096, 11008, 32, 32, 32000), 2048),
    "1B": ((4, 2048, 8192, 32, 8, 128256), 4096),
    "tiny": ((1, 32, 48, 2, 2, 40), 8),
}


def train(backend: str, steps: int, shape: str) -> tuple[list[float], float]:
    """The loss at each step, and the most GiB that the GPU held."""
    (sizes, length), is_tiny = _SHAPES[shape], shape == "tiny"
    device = "cpu" if is_tiny else "cuda"
    model = built("LlamaForCausalLM", device, **dict(zip(_SIZES, sizes, strict=True))).train()
    # A few batches come round again, so that there is something to learn.
    batches = torch.randint(model.config.vocab_size, (_BATCHES, 4, length), device=device)
    optimizer, losses = torch.optim.AdamW(model.parameters(), lr=1e-3 if is_tiny else 2e-5), []
    loss_of = torch.compile(lambda given: model(given, labels=given, use_cache=False).loss, backend=backend)
    if not is_tiny:
        torch.cuda.reset_peak_memory_stats()
    with tw.simulate() if is_tiny and backend == "tilewright" else contextlib.nullcontext():
        for step in range(steps):
            (loss := loss_of(batches[step % _BATCHES])).backward()
            optimizer.step()
            optimizer.zero_grad()
            losses.append(loss.item())
    return losses, 0 if is_tiny else torch.cuda.max_memory_allocated() / 2**30


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.training", description=__doc__)
    parser.add_argument("--steps", type=int, default=50)
    parser.add_argument("--shape", choices=["7B", "1B"], default="7B", help="two layers of 7B, or four of 1B")
    parser.add_argument("--simulate", action="store_true", help="train a tiny model on the simulator")
    options = parser.parse_args()
    runs = [
        (backend, options.steps, "tiny" if options.simulate else options.shape)
        for backend in ("inductor", "tilewright")
    ]
    # Each has a process of its own, so that nothing which one leaves behind counts against the other.
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        (theirs, their_peak), (ours, our_peak) = pool.map(train, *zip(*runs, strict=True))
    print("step  Inductor  Tilewright")
    for step, (one, other) in enumerate(zip(theirs, ours, strict=True)):
        print(f"{step:4}  {one:8.4f}  {other:10.4f}")
    drift = float((torch.tensor(theirs) - torch.tensor(ours)).abs().max()) / theirs[0]
    print(f"The losses differ by {drift:.2%} of the first at most.")
    if not options.simulate:
        print(f"The GPU held {our_peak:.2f} GiB at most, and {their_peak:.2f} GiB under Inductor.")
    return int(not drift <= _MOST_DRIFT)


if __name__ == "__main__":
    sys.exit(main())
