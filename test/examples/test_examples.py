import runpy
from pathlib import Path

import pytest

EXAMPLES = sorted((Path(__file__).parents[2] / "examples").glob("*.py"))


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.stem)
def test_an_example_runs_and_passes_its_own_check(device, path):
    if "\nimport torch\n" in path.read_text():
        pytest.importorskip("torch")
    runpy.run_path(str(path))["main"]()
    assert device.launches
