"""Where buffers go in on-chip memory, and in which order a loop's steps run. These algorithms know nothing of IR.

This package may import only `core`, so it loads without MLIR.
"""
