"""Tilewright compiles tile kernels written in Python to Hopper and Blackwell machine code."""
