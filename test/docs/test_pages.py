"""Every Python snippet and Tilewright command in the manual runs, and every link between its files leads somewhere."""

import importlib.util
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
RUNNER = Path(__file__).with_name("run_page.py")
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
steps = runpy.run_path(str(RUNNER))["steps"]


def run(page, folder):
    """In a process of its own, since a page may declare ops or passes. A reader has the examples and a kernel.mlir."""
    shutil.copytree(ROOT / "examples", folder / "examples")
    dialect = (ROOT / "docs/dialect.md").read_text(encoding="utf-8")
    (folder / "kernel.mlir").write_text(re.search(r"```mlir\n(.*?)```", dialect, re.DOTALL)[1])
    return subprocess.run([sys.executable, RUNNER, page], cwd=folder, capture_output=True, text=True, errors="replace")


@pytest.mark.parametrize("page", [page for page in PAGES if any(steps(page))], ids=lambda page: page.name)
def test_a_page_runs(page, tmp_path):
    needs_torch = any(kind == "python" and "import torch" in step for kind, _, step in steps(page))
    if needs_torch and not importlib.util.find_spec("torch"):
        pytest.skip("needs PyTorch")
    result = run(page, tmp_path)
    assert result.returncode == 0, result.stderr[-3000:]


@pytest.mark.parametrize(
    ("block", "report"),
    [("```python\nassert 1 == 2\n```", "line 4"), ("```sh\ntilewright-opt absent.mlir\n```", "ended with status 1")],
)
def test_a_broken_page_fails(tmp_path, block, report):
    (page := tmp_path / "page.md").write_text(f"# Title\n\n{block}\n")
    result = run(page, tmp_path)
    assert result.returncode
    assert report in result.stderr


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text(encoding="utf-8"))
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_lead_somewhere():
    broken = []
    for page in PAGES:
        prose = re.sub(r"(?s)```.*?```|`[^`]*`", "", page.read_text(encoding="utf-8"))
        for path, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", prose):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert not broken
