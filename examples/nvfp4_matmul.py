"""An NVFP4 product, from its source to its map of tensor memory.

NVFP4 keeps two 4-bit floats in a byte, and an fp8 scale for every 16 along K. Blackwell's tensor cores apply the
scales themselves, and read them from tensor memory. This runs on the simulator: it has not run on a Blackwell.
"""

import ml_dtypes
import numpy as np

import tilewright as tw


def scales_at(atoms, row, k, rows):
    """PyTorch and CUTLASS interleave scales, in atoms of 128 rows by 4 blocks. This undoes that, for a step of 128.

    No thread ever moves a scale: the compiler sees that the atoms are in the order that the hardware wants.
    """
    loaded = atoms.load((row // 128, k // 32, 0), (rows // 128, 4, 256))
    return loaded.reshape(-1, 2, 32, 4, 4).permute(0, 3, 2, 1, 4).reshape(rows, 8)


@tw.jit
def nvfp4_matmul(a, b, a_scales, b_scales, out):
    for m, n in tw.tiles(out.shape, (128, 256)):
        acc = tw.zeros((128, 256), tw.float32)
        for k in range(0, 2 * a.shape[1], 128):
            x = a.load((m, k // 2), (128, 64)).view(tw.float4_e2m1fn)
            w = b.load((n, k // 2), (256, 64)).view(tw.float4_e2m1fn)
            x_scale, w_scale = scales_at(a_scales, m, k, 128), scales_at(b_scales, n, k, 256)
            acc = tw.dot(x, w.T, acc, a_scale=x_scale, b_scale=w_scale.T)
        out.store((m, n), acc)


def random_operand(random, rows, depth):
    """Its bytes, its atoms with each as two rows of 256 bytes, and the numbers that they stand for."""
    values = random.integers(-4, 5, (rows, depth)).astype(ml_dtypes.float4_e2m1fn)
    scales = (2.0 ** random.integers(-2, 3, (rows, depth // 16))).astype(ml_dtypes.float8_e4m3fn)
    codes = values.view(np.uint8)
    atoms = scales.reshape(rows // 128, 4, 32, -1, 4).transpose(0, 3, 2, 1, 4).reshape(rows // 128, -1, 256)
    return codes[:, ::2] | codes[:, 1::2] << 4, atoms, values.astype(float) * scales.astype(float).repeat(16, 1)


def main():
    random = np.random.default_rng(0)
    (a, a_scales, x), (b, b_scales, w) = random_operand(random, 384, 384), random_operand(random, 256, 384)
    out = np.empty((384, 256), ml_dtypes.bfloat16)
    with tw.simulate("sm_100a", sms=1) as run:
        nvfp4_matmul(a, b, a_scales, b_scales, out)
    np.testing.assert_array_equal(out, (x @ w.T).astype(out.dtype))

    # Under "Rings", one slot brings both operands and their scales through TMA. The MMA warp copies the scales on to
    # tensor memory, where two steps' worth take 48 columns. That leaves 464 for two accumulators of 256.
    # So under "Tensor memory" they lie at 0-255 and 208-463. The epilogue first reads both ends of its own, and
    # the next tile's MMAs can then begin while it reads the middle.
    print(run.launches[0].explain())


if __name__ == "__main__":
    main()
