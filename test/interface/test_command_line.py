from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilewright as tw
from support import small_kernels
from support.small_kernels import small_integers
from tilewright import doctor
from tilewright.cli import main

SAVED = str(Path(__file__).with_name("version_1.twk"))
PRODUCT = f"{small_kernels.__file__}:product"
HALVES = ["float16[M,K]", "float16[N,K]", "float16[M,N]"]


@pytest.fixture(autouse=True)
def operands(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    x, w = small_integers(20, 13, dtype=np.float32), small_integers(9, 13, dtype=np.float32, seed=1)
    for name, values in {"x": x, "w": w, "right": x @ w.T, "wrong": x @ w.T + np.eye(20, 9)}.items():
        np.save(f"{name}.npy", values)


@pytest.mark.parametrize("output", [["-o", "k.twk"], ["--emit", "async", "-o", "k.mlir"]])
def test_compile_then_run(capsys, output):
    assert main(["compile", PRODUCT, *HALVES, "BN=32", "--target", "sm_100a", "stages=2", *output]) == 0
    assert tw.load_kernel(output[-1]).target == "sm_100a"
    assert main(["run", output[-1], "x.npy", "w.npy", "--simulate", "--expect", "right.npy"]) == 0
    assert capsys.readouterr().out.endswith("out matches\n")


def test_run_saves_and_reports_a_difference(capsys):
    flags = ["--simulate", "--save", "out=out.npy", "--expect", "out=wrong.npy"]
    assert main(["run", SAVED, "w=w.npy", "x.npy", "20x9", *flags]) == 1
    assert "9 of 180 elements" in capsys.readouterr().err
    assert_array_equal(np.load("out.npy"), np.load("right.npy"))


def test_explain(capsys):
    assert main(["explain", SAVED]) == 0
    assert "Shared memory" in capsys.readouterr().out
    assert main(["explain", PRODUCT, *HALVES, "--html", "page.html"]) == 0
    assert "tw.dot(x.load" in Path("page.html").read_text()


@pytest.mark.parametrize(
    ("argv", "message"),
    [
        (["run", SAVED, "x.npy", "w.npy", "--expect", "right.npy", "--rtol", "-1"], "rtol must be zero or more"),
        (["run", SAVED, "x.npy", "w.npy", "999999999x99999999"], "allocate"),
        (["explain", "absent.twk"], "absent.twk: No such file"),
        (["explain", "x.npy"], "x.npy is not a saved"),
        (["explain", small_kernels.__file__], "the file has add"),
        (["explain", PRODUCT, "float17[M,K]"], "unsupported dtype float17"),
        (["compile", PRODUCT, *HALVES, "-o", "absent/k.twk"], "absent/k.twk: No such file"),
        (["run", SAVED, "x.npy"], "w is missing"),
        (["run", SAVED, "x.npy", "w.npy"], "out is missing; give it as out=128x256"),
        (["run", SAVED, "x.npy", "w.npy", "20"], "compiled for 2 axes"),
        (["run", SAVED, "x.npy", SAVED, "20x9"], "not a .npy file"),
        (["run", SAVED, "y=x.npy"], "y is not an argument"),
    ],
)
def test_mistakes_get_one_line(capsys, argv, message):
    assert main(argv) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line


def test_compile_does_not_overwrite_its_input():
    Path("k.twk").write_bytes(saved := Path(SAVED).read_bytes())
    assert main(["compile", "k.twk", "--emit", "ptx", "-o", "./k.twk"]) == 1
    assert Path("k.twk").read_bytes() == saved


def test_doctor(capsys, monkeypatch):
    assert main(["doctor"]) == 0
    assert {"driver", "GPU", "ptxas", "MLIR", "cache"} <= set(capsys.readouterr().out.split())
    monkeypatch.setattr(doctor, "find_nvidia_binary_utility", lambda name: None)
    monkeypatch.setattr(doctor.cache, "ptxas_version", lambda: None)
    monkeypatch.setenv("TILEWRIGHT_CACHE_DIR", "x.npy")
    assert main(["doctor"]) == 1
    report = capsys.readouterr().out
    assert "not found" in report
    assert "set TILEWRIGHT_CACHE_DIR" in report
