"""What the benchmarks draw and report. Nothing here is timed."""

import importlib
import re
from collections import Counter
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.fixture
def bench(monkeypatch):
    """Imports a module of bench/, which is not installed."""
    monkeypatch.syspath_prepend(ROOT)
    return lambda name: importlib.import_module(f"bench.{name}")


def result(label, ours, *peers, **rest):
    suite = {"suite": "demo", "caption": "A demo.", "planned": 4, "command": "python -m bench demo"}
    card = {"card": "a card", "software": "some software", "empty_kernel_seconds": 1e-6}
    seconds = {"Tilewright": ours} | dict(zip(("one", "other"), peers, strict=False))
    return suite | card | {"label": label, "seconds": seconds, "work": None, "unit": "", "notes": []} | rest


RESULTS = [
    result("wins", 1.0, 2.0, 8.0, group="first"),
    result("loses", 4.0, 8.0, 1.0, group="second"),
    result("alone", 4.0, 1.0, group="second", notes=["other failed"]),
]


def test_a_summary_is_against_the_fastest_peer_and_hides_no_case(bench):
    overview = bench("report").overview([RESULTS])
    assert "| demo (1 did not run) (1 lacked a peer) | one, other | 0.50 | 0.25 | 2 of 3 |" in overview
    assert "| second | 0.25 | 0.25 | 2 of 2 |" in bench("report").markdown(RESULTS)


def test_saved_results_give_the_same_table(bench, tmp_path):
    report = bench("report")
    report.write_tables(tmp_path, RESULTS)
    assert report.markdown(report.read_results(tmp_path / "demo.json")) == report.markdown(RESULTS)


def test_publishing_adds_a_suite_once_and_keeps_the_rest_of_the_page(bench):
    with_suite, page = bench("publish").with_suite, (ROOT / "docs/performance.md").read_text(encoding="utf-8")
    added = with_suite(page, RESULTS)
    assert with_suite(with_suite(page, RESULTS[:1]), RESULTS) == added
    start = added.index("## demo")
    assert added[:start] + added[added.index("\n## ", start) + 1 :] == page


def test_random_products_follow_their_seed_and_cover_every_layout(bench):
    draw = bench("suites.random_gemm").draw
    assert list(draw(1)) == list(draw(1))
    assert not draw(1).keys() & draw(2).keys()
    cases = [build.args for build in draw(1).values()]
    assert Counter(layout for layout, *_ in cases) == {"a @ w.T": 36, "a @ b": 18, "a.T @ b": 18}
    for _, m, n, k in cases:
        assert m in range(8, 16385, 8)
        assert {n, k} <= set(range(256, 16385, 64))


def test_the_summary_agrees_with_the_tables(bench):
    with_summary, page = bench("publish").with_summary, (ROOT / "docs/performance.md").read_text(encoding="utf-8")
    assert with_summary(page) == page
    assert "| 7 | 0.001 |" in with_summary(re.sub(r"mean [\d.]+ over 7", "mean 0.001 over 7", page))
