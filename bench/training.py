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
_TINY = {"hidden_size": 32, "intermediate_size": 48, "num_attention_heads": 2, "vocab_size": 40}


def train(backend: str, steps: int, is_tiny: bool) -> tuple[list[float], float]:
    """The loss at each step, and the most GiB that the GPU held."""
    device, layers = "cpu" if is_tiny else "cuda", 1 if is_tiny else 2
    model = built("LlamaForCausalLM", device, num_hidden_layers=layers, **(_TINY if is_tiny else {})).train()
    # A few batches come round again, so that there is something to learn.
    batches = torch.randint(model.config.vocab_size, (_BATCHES, 4, 8 if is_tiny else 2048), device=device)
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
    parser.add_argument("--simulate", action="store_true", help="train a tiny model on the simulator")
    options = parser.parse_args()
    runs = [(backend, options.steps, options.simulate) for backend in ("inductor", "tilewright")]
    # Each has a process of its own, so that nothing which one leaves behind counts against the other.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        (theirs, their_peak), (ours, our_peak) = (pool.submit(train, *run).result() for run in runs)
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
