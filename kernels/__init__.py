"""Library kernels, written in the public language."""
