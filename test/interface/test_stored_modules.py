"""Modules that an earlier release wrote. The files never change: a new format version adds its own."""

from pathlib import Path

import numpy as np
import pytest

import tilewright as tw

FILES = sorted((Path(__file__).parent / "Inputs").glob("version_*.mlir"))


def test_every_stage_of_version_1_is_kept():
    assert {path.name.split(".")[1] for path in FILES if path.name.startswith("version_1.")} == {
        "tile",
        "async",
        "placed",
    }


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_a_stored_module_still_runs(path):
    random = np.random.default_rng(0)
    x, w = (random.integers(-3, 4, (rows, 72)).astype(np.float16) for rows in (70, 32))
    out = np.full(70, np.nan, np.float32)
    with tw.simulate(path.name.split(".")[2]):
        tw.load_kernel(path)(x, w, out)
    np.testing.assert_array_equal(out, (x.astype(float) @ w.astype(float).T).max(axis=1))
