"""Seeded random kernels, compared with NumPy. For long runs, see `python -m fuzz --help` in `test/`."""
