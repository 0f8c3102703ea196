"""Measures many schedules of `matmul` on random shapes, and fits the constants of its cost model to them."""
