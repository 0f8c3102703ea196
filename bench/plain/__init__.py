"""Kernels as users write them, with no options or hints, and their twins in Triton."""
