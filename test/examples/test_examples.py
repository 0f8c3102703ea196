import runpy
from pathlib import Path

import pytest

from support import needs

EXAMPLES = sorted((Path(__file__).parents[2] / "examples").glob("*.py"))


# That lesson's IR is written by hand, with TMA's ops.
CASES = [pytest.param(path, id=path.stem, marks=[needs.tma] * (path.stem == "async_ir")) for path in EXAMPLES]


@pytest.mark.parametrize("path", CASES)
def test_an_example_runs_and_passes_its_own_check(device, path, monkeypatch, capsys):
    if "\nimport torch\n" in path.read_text():
        pytest.importorskip("torch")
    monkeypatch.setattr("sys.argv", [str(path)])
    runpy.run_path(str(path), run_name="__main__")
    # An example raises if its result is wrong, and otherwise says what it found.
    assert capsys.readouterr().out
