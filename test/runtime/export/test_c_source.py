"""Exported kernels compile as strict C, refuse what Python refuses, and give the same bits."""

import ctypes
import random
import runpy
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from cuda.pathfinder import find_nvidia_header_directory

import tilewright as tw
from support import needs
from support.small_kernels import add, double_each, number_programs, product, ramp, scale, small_integers
from tilewright.cli import main
from tilewright.runtime.cuda.gpu import gpu_at

EXAMPLES = Path(__file__).parents[3] / "examples"
LINEAR = [f"{EXAMPLES}/linear.py:linear", "bfloat16[M,K]", "bfloat16[N,K]", "bfloat16[N]", "bfloat16[M,N]"]
STRICT = ["-Wall", "-Wextra", "-Wpedantic", "-Wshadow", "-Werror", "-O2"]
VECTOR, MATRIX = tw.spec(tw.float32, 1), tw.spec(tw.float32, 2)


def cc(*words):
    command = ["cc", *STRICT, "-isystem", find_nvidia_header_directory("cudart"), *map(str, words)]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def shared_library(folder, *words):
    cc("-std=c11", "-shared", "-fPIC", "-I", folder, *words, "-o", path := folder / "library.so")
    return path


def loaded(path):
    ctypes.CDLL("libcuda.so.1", ctypes.RTLD_GLOBAL)
    return ctypes.CDLL(path)


def as_struct(array):
    words = ctypes.c_int64 * array.ndim

    class Tensor(ctypes.Structure):
        _fields_ = (("address", ctypes.c_uint64), ("shape", words), ("strides", words))

    return Tensor(array.address, words(*array.shape), words(*array.strides))


class Exported:
    """Calls the C function on the default stream. A refusal becomes a ValueError."""

    def __init__(self, compiled, folder):
        header, source = compiled.export_c(folder)
        library = loaded(shared_library(folder, source))
        self.launch, self.error = library[f"{header.stem}_launch"], library[f"{header.stem}_error"]
        self.error.restype = ctypes.c_char_p

    def __call__(self, *values):
        arguments = []
        for value in values:
            if isinstance(value, list):
                arguments += [b"".join(bytes(as_struct(member)) for member in value), len(value)]
            else:
                arguments.append(as_struct(value) if isinstance(value, tw.Array) else value)
        with gpu_at(0).active():
            status = self.launch(None, *arguments)
        assert status <= 0, self.error(status)
        if status:
            raise ValueError(self.error(status).decode())


def test_the_example_compiles_and_needs_only_the_driver_and_libc(tmp_path, capsys):
    assert main(["compile", *LINEAR, "--emit", "c", "-o", str(tmp_path / "new folder")]) == 0
    assert "linear.h" in capsys.readouterr().out
    folder = tmp_path / "new folder"
    library = shared_library(folder, folder / "linear.c", EXAMPLES / "c/linear_main.c")
    needed = subprocess.run(["nm", "-Du", library], capture_output=True, text=True, check=True).stdout.splitlines()
    foreign = [line.split()[1] for line in needed if line.split()[0] == "U" and "@GLIBC" not in line]
    assert "cuLaunchKernelEx" in foreign
    assert all(name.startswith("cu") and name[2].isupper() for name in foreign)


def test_names_that_mean_something_in_c_stay_names(tmp_path):
    def größe(int, stream, errno, extras, extras_0, flag, half, scalar):
        extras_0.store(0, (int.load(0, 4) + extras[0].load(0, 4)) * stream * errno + half + scalar[()] + flag)

    größe.__name__ = 'main*/"\n'
    values = VECTOR, 1.0, 2**40, (VECTOR,), VECTOR, True, np.float16(1), tw.spec(tw.float32, 0)
    first = tw.jit(größe).compile(*values).export_c(tmp_path)
    second = double_each.compile([VECTOR], [VECTOR], target="sm_100a").export_c(tmp_path)
    third = tw.jit(lambda: None).compile().export_c(tmp_path)
    assert {path.parent for path in (*first, *second, *third)} == {tmp_path}
    (tmp_path / "all_headers.c").write_text("".join(f'#include "{pair[0].name}"\n' for pair in (first, second, third)))
    shared_library(tmp_path, first[1], second[1], third[1], tmp_path / "all_headers.c")


def test_a_folder_that_cannot_be_made_is_named(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(OSError, match="file"):
        add.compile(VECTOR, VECTOR, VECTOR).export_c(tmp_path / "file")


@pytest.mark.gpu
@needs.own_gpu
def test_the_example_gives_the_same_bits_as_python(tmp_path, capfd):
    assert main(["compile", *LINEAR, "--emit", "c", "-o", str(tmp_path)]) == 0
    library = shared_library(tmp_path, "-Dmain=example", tmp_path / "linear.c", EXAMPLES / "c/linear_main.c")
    assert loaded(library).example() == 0

    def eighths(shape, step):
        return ((np.arange(np.prod(shape)) * step % 17 - 8) / 8).reshape(shape).astype(ml_dtypes.bfloat16)

    out = np.empty((300, 520), ml_dtypes.bfloat16)
    linear = runpy.run_path(str(EXAMPLES / "linear.py"))["linear"]
    linear(eighths((300, 200), 3), eighths((520, 200), 5), eighths((520,), 7), out)
    checksum = int((np.arange(1, out.size + 1) * out.view(np.uint16).ravel()).sum())
    assert capfd.readouterr().out.split()[-1] == str(checksum) != "0"


@pytest.mark.gpu
@needs.own_gpu
def test_tensor_maps_at_the_edges_and_from_threads(tmp_path):
    matrix = tw.spec(tw.float16, 2)
    exported = Exported(product.options(cluster=2).compile(matrix, matrix, matrix), tmp_path)
    x, w = small_integers(136, 72), small_integers(72, 72, seed=1)

    def check(sizes):
        m, n, k = sizes
        out = tw.to_device(np.full((136, 72), 9, np.float16))
        exported(tw.to_device(x)[:m, :k], tw.to_device(w)[:n, :k], out[:m, :n])
        expected = np.full((136, 72), 9, np.float16)
        expected[:m, :n] = x[:m, :k] @ w[:n, :k].T
        np.testing.assert_array_equal(out.numpy(), expected)

    with ThreadPoolExecutor(2) as threads:
        list(threads.map(check, [(136, 72, 72), (1, 3, 70), (70, 67, 0), (0, 8, 8)]))


@pytest.mark.gpu
@needs.own_gpu
def test_lists_grids_and_scalars(tmp_path):
    sources, targets = ([tw.to_device(ramp(size)) for size in (3, 0, 200)] for _ in range(2))
    Exported(double_each.compile(sources, targets), tmp_path / "lists")(sources, targets)
    assert [target.numpy().tolist() for target in targets] == [(2 * ramp(size)).tolist() for size in (3, 0, 200)]

    out = tw.to_device(np.zeros(8, np.int32))
    compiled = number_programs.compile(out)
    Exported(compiled[2], tmp_path / "fixed")(out)
    assert out.numpy().tolist() == [0, 1, 0, 0, 0, 0, 0, 0]
    (on_grid := Exported(compiled, tmp_path / "grid"))(3, 2, 1, out)
    assert out.numpy().tolist() == [0, 1, 2, 3, 4, 5, 0, 0]
    with pytest.raises(ValueError, match="more programs"):
        on_grid(1, 70_000, 1, out)

    x = tw.to_device(ramp(3, 8))
    Exported(scale.compile(x, 1.0, x), tmp_path / "in place")(x, ctypes.c_float(2.5), x)
    np.testing.assert_array_equal(x.numpy(), 2.5 * ramp(3, 8))


@pytest.mark.gpu
@needs.own_gpu
def test_a_kernel_for_another_gpu_is_refused(tmp_path):
    x = tw.to_device(ramp(4))
    other = "sm_100a" if tw.device_of(x).target == "sm_90a" else "sm_90a"
    with pytest.raises(ValueError, match="not the kind"):
        Exported(add.compile(x, x, x, target=other), tmp_path)(x, x, x)


@pytest.mark.gpu
@needs.own_gpu
def test_c_refuses_what_python_does_and_by_the_same_name(tmp_path):
    compiled, draw = scale.compile(MATRIX, 1.0, MATRIX), random.Random(0)
    exported, buffers = Exported(compiled, tmp_path), [tw.to_device(ramp(16, 32)) for _ in range(2)]

    def view(rows, columns):
        top, left = draw.choice([0, 2, 8]), draw.choice([0, 0, 1, 4, 16])
        part = draw.choice(buffers)[top : top + rows, left : left + columns]
        huge = tw.Array(part.address, (2**20, 4), (2**12, 1), tw.float32, part.gpu, None)
        return draw.choice([part] * 12 + [part[::-1], part[:, ::2], part[:1].broadcast_to(part.shape), huge])

    def refused(call, *values):
        try:
            call(*values)
        except ValueError as error:
            return str(error).split()[0]

    outcomes = []
    for _ in range(200):
        shape = draw.choice([0, 1, 4, 8]), draw.choice([1, 4, 16])
        x, out = view(*shape), view(*shape)
        outcomes.append(refused(compiled, x, 1.0, out))
        assert refused(exported, x, ctypes.c_float(1), out) == outcomes[-1], (x.strides, out.strides, shape)
    assert all(outcomes.count(outcome) > 20 for outcome in (None, "x", "out"))
