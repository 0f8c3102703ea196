"""1 GiB of f32 between pageable host memory and the GPU. A new host array also costs its page faults."""

from functools import partial

import torch

import tilewright as tw
from bench.method import Call, Contest, on_host, randn


def contest(direction: str) -> Contest:
    on_gpu = randn(1 << 28, dtype=torch.float32)
    on_cpu = on_gpu.cpu()
    ours, theirs = torch.zeros_like(on_cpu).numpy(), torch.zeros_like(on_cpu)
    calls: dict[str, tuple[Call, Call]] = {
        "up": (lambda: tw.to_device(on_cpu.numpy()), on_cpu.cuda),
        "down, to a new array": (tw.as_array(on_gpu).numpy, on_gpu.cpu),
        "down, to an existing array": (lambda: tw.as_array(on_gpu).numpy(ours), lambda: theirs.copy_(on_gpu)),
    }
    return Contest(
        ours=calls[direction][0],
        peers={"PyTorch": calls[direction][1]},
        reference=lambda: on_gpu,
        tolerance=0,
        work=1e-9 * on_gpu.nbytes,
        unit="GB/s",
        timer=on_host(wait=True),
        least_rounds=3,
    )


CASES = {name: partial(contest, name) for name in ("up", "down, to a new array", "down, to an existing array")}
