"""`mma.sync`, by which each warp multiplies fragments that it has read from shared memory with `ldmatrix`."""
