"""Runs PTX on the CPU and reports hazards."""
