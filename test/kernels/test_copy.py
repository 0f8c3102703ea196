import mmap

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilewright as tw
from support import needs
from tilewright.core.dtypes import DTYPES
from tilewright.kernels import copy

# For what does not depend on the target.
on_one_target = pytest.mark.parametrize("device", ["sm_90a", pytest.param("gpu", marks=pytest.mark.gpu)], indirect=True)


def ramp(*shape, dtype=np.int16):
    return np.arange(np.prod(shape, dtype=int)).reshape(shape).astype(dtype)


# Each gives a view of dst's storage, which starts as sevens, and src.
LAYOUTS = {
    "dense": ((3, 50, 60), lambda d: d, lambda: ramp(3, 50, 60)),
    "transposed": ((136, 72), lambda d: d, lambda: ramp(72, 136).T),
    "transposed and odd": ((67, 256), lambda d: d[:, :203], lambda: ramp(203, 67).T),
    "channels last": ((2, 3, 9, 11), lambda d: d, lambda: ramp(2, 9, 11, 3).transpose(0, 3, 1, 2)),
    "reversed and strided": ((20, 30), lambda d: d[::-2, 1::3], lambda: ramp(10, 20)[:, ::-2]),
    "broadcast": ((5, 40), lambda d: d, lambda: ramp(40)),
    "rank 0": ((3,), lambda d: d[1, ...], lambda: ramp()),
    "rank 7": ((2, 3, 2, 2, 3, 2, 2), lambda d: d, lambda: ramp(2, 2, 3, 2, 2, 3, 2).T),
    "empty": ((4, 5), lambda d: d[:0], lambda: ramp(0, 5)),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout(device, layout):
    shape, view, source = LAYOUTS[layout]
    storage, expected = np.full(shape, 7, np.int16), np.full(shape, 7, np.int16)
    view(expected)[...] = source()
    dst = view(storage)
    assert copy(dst, source()) is dst
    assert_array_equal(storage, expected)


@needs.tma
def test_a_transpose_goes_through_shared_memory_and_tma(device):
    copy(np.empty((128, 128), np.int16), ramp(128, 128).T)
    assert "cp.async.bulk.tensor.2d.global.shared" in device.launches[-1].ptx


@pytest.mark.parametrize(
    ("values", "source", "target", "expected"),
    [
        # Each first value is just above a tie, and would fall on it if it were rounded to f32 first.
        ([1 + 2**-8 + 2**-40, 1 + 2**-8, 1 + 3 * 2**-8], "float64", "bfloat16", [1 + 2**-7, 1, 1 + 2**-6]),
        ([2**40 + 2**32 + 1, -(2**40) - 2**32], "int64", "bfloat16", [2**40 + 2**33, -(2**40)]),
        ([2**30 + 2**22 + 1], "int32", "bfloat16", [2**30 + 2**23]),
        ([1 + 2**-11 + 2**-40, 1e6], "float64", "float16", [1 + 2**-10, np.inf]),
        ([1 + 2**-4 + 2**-40], "float64", "float8_e4m3fn", [1.125]),
        ([1e6, -np.inf, np.nan], "float32", "float8_e4m3fn", [448, -448, np.nan]),
        ([-1.9, 300, -np.inf, np.nan], "float32", "int8", [-1, 127, -128, 0]),
        ([-0.0, 0.25, np.nan], "bfloat16", "bool", [0, 1, 1]),
        ([257, -1], "int32", "uint8", [1, 255]),
    ],
)
@on_one_target
def test_a_conversion_rounds_once(device, values, source, target, expected):
    src = np.array(values, DTYPES[source].numpy)
    for got in (copy(np.empty(len(src), DTYPES[target].numpy), src), tw.to_device(src, target).numpy()):
        assert_array_equal(got.astype(np.float64), expected)


@tw.jit
def convert_to_each(src, outs):
    for (i,) in tw.tiles(src.shape, (256,)):
        for out in outs:
            out.store((i,), src.load((i,), (256,)))


@pytest.mark.parametrize("source", DTYPES)
@on_one_target
def test_to_device_converts_as_a_kernel_does(device, source):
    random, dtype = np.random.default_rng(0), DTYPES[source].numpy
    bits = random.integers(0, 2 if source == "bool" else 256, 256 * dtype.itemsize, np.uint8).view(dtype)
    with np.errstate(all="ignore"):
        src = np.concatenate([bits, (random.normal(size=256) * 2.0 ** random.integers(-12, 12, 256)).astype(dtype)])
        outs = tuple(np.empty(len(src), each.numpy) for each in DTYPES.values())
        convert_to_each(src, outs)
        for out in outs:
            got = tw.to_device(src, out.dtype).numpy()
            assert ((got == out) | ((got != got) & (out != out))).all(), out.dtype


def test_the_same_view_is_copied_and_other_overlap_is_refused(device):
    values = ramp(16, 16)
    copy(values, values)
    for dst, src in ((values[1:], values[:-1]), (values, values.T)):
        with pytest.raises(ValueError, match=r"dst .* overlaps src"):
            copy(dst, src)
    assert_array_equal(values, ramp(16, 16))


def test_bad_arguments(device):
    with pytest.raises(ValueError, match=r"src has the shape \(3, 2\).*\(2, 3\)"):
        copy(ramp(2, 3), ramp(3, 2))
    with pytest.raises(TypeError, match="src: unsupported dtype complex128"):
        copy(ramp(2), np.zeros(2, complex))
    with pytest.raises(ValueError, match="dst is written"):
        copy(np.broadcast_to(ramp(3), (2, 3)), ramp(2, 3))


def test_a_view_that_spans_more_than_2_to_the_31_elements(device):
    pages = np.frombuffer(mmap.mmap(-1, 2**31 + 64, mmap.MAP_PRIVATE), np.uint8)
    far = np.lib.stride_tricks.as_strided(pages, (2, 64), (2**31, 1))
    copy(far, ramp(2, 64))
    assert_array_equal(copy(np.empty((64, 2), np.float32), far.T), ramp(2, 64).T)


@pytest.mark.gpu
def test_more_than_2_to_the_31_elements_with_torch():
    torch = pytest.importorskip("torch")
    src = torch.randint(0, 256, (2**16 + 16, 2**15), dtype=torch.uint8, device="cuda")
    assert torch.equal(copy(torch.zeros_like(src), src), src)
    assert torch.equal(copy(src.new_zeros(src.T.shape), src.T), src.T)
