"""Prints the memory that `linear_cross_entropy` and `torch.compile` take: `python -m bench.loss_memory`."""

import argparse

import torch

from bench.method import Call
from bench.suites.cross_entropy import operands, plain, step
from tilewright import kernels


def extra_mebibytes(gradients: Call) -> float:
    """The peak of one forward and backward pass, beside the operands and their gradients."""
    gradients()
    torch.cuda.reset_peak_memory_stats()
    held = gradients()
    extra = torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated()
    del held
    return float(extra / 2**20)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.loss_memory", description=__doc__)
    parser.add_argument("--shape", type=int, nargs=3, default=[8192, 4096, 128256], help="rows, width and classes")
    given = operands(*parser.parse_args().shape)
    contenders = {"Tilewright": kernels.linear_cross_entropy, "torch.compile": torch.compile(plain, dynamic=False)}
    for name, function in contenders.items():
        print(f"{name}: {extra_mebibytes(step(function, *given)):.0f} MiB")


if __name__ == "__main__":
    main()
