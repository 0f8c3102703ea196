"""Kernels as users write them, with no options or hints, and their twins in Triton. No pass was tuned on these."""
