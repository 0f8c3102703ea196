"""Runs PTX on the CPU and reports hazards. It shares no code with the compiler."""

from tilewright.simulator.launch import run_ptx
from tilewright.simulator.tensor_map import TensorMap

__all__ = ["TensorMap", "run_ptx"]
