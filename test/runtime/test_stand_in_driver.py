"""Runs the runtime's GPU tests against the stand-in driver, in a process of their own, since a driver loads once."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tilewright.runtime.cuda import driver

TESTS = Path(__file__).parents[1]
FOLDERS = ("runtime", "jit", "tuning", "explain", "cli")
# The self-test's paths would only be simulated once more.
_CHOSEN = "not torch and not each_path"


@pytest.mark.skipif(not shutil.which("cc"), reason="the stand-in driver needs a C compiler")
def test_the_gpu_path_works_through_the_cuda_bindings():
    if not driver.missing():
        pytest.skip("the same tests run on the real driver here")
    command = [sys.executable, "-m", "pytest", "-q", "-p", "support.stand_in_driver", "-m", "gpu", "-k", _CHOSEN]
    result = subprocess.run(
        [*command, *(TESTS / folder for folder in FOLDERS)],
        env=os.environ | {"PYTHONPATH": str(TESTS)},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    assert "needs a GPU" not in result.stdout
