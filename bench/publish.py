"""Puts saved results into docs/performance.md, with their plots, and prints their overview. It needs no GPU."""

import argparse
import re
from collections.abc import Sequence
from pathlib import Path

from bench import report

# New suites go above this heading.
_AFTER_THE_SUITES = "## Compile time and a kernel's size"
# A table of fewer cases can be taken in at a glance.
_LEAST_PLOTTED = 24
_SUMMARY_HEAD = "| Suite | Card | Cases | Geometric mean | Worst |\n|---|---|---:|---:|---:|\n"
_TOTALS = re.compile(r"^Geometric mean (?P<mean>[\d.]+) over (?P<cases>\d+) cases; worst (?P<worst>[\d.]+)", re.M)
# The few tables that name no card are from an H100.
_CARD = re.compile(r"` on NVIDIA (\w+)")


def with_suite(page: str, results: Sequence[report.Result]) -> str:
    """The page with this suite's section replaced, or added."""
    suite = results[0]["suite"]
    plot = f"![The ratios of the {suite} suite](images/bench-{suite}.png)\n\n" * (len(results) >= _LEAST_PLOTTED)
    section = f"{report.markdown(results)}\n{plot}"
    if old := re.search(rf"^## {re.escape(suite)}\n.*?(?=^## |\Z)", page, re.MULTILINE | re.DOTALL):
        return page[: old.start()] + section + page[old.end() :]
    before, heading, after = page.partition(_AFTER_THE_SUITES)
    return before + section + heading + after


def with_summary(page: str) -> str:
    """The page with its first table made again from its suites' sections, the lowest mean first."""
    rows = []
    for section in page.split("\n## ")[1:]:
        if totals := _TOTALS.search(section):
            suite, card = section.partition("\n")[0], _CARD.search(section)
            cells = f"[{suite}](#{suite})", card[1] if card else "H100", *totals.group("cases", "mean", "worst")
            rows.append((float(totals["mean"]), f"| {' | '.join(cells)} |\n"))
    table = _SUMMARY_HEAD + "".join(row for _, row in sorted(rows))
    return re.sub(rf"{re.escape(_SUMMARY_HEAD)}(\|.*\n)*", lambda _: table, page)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.publish", description=__doc__)
    parser.add_argument("results", nargs="+", type=Path, metavar="JSON", help="files that python -m bench wrote")
    parser.add_argument("--docs", type=Path, default=Path("docs"), metavar="FOLDER", help="default: docs")
    options = parser.parse_args()
    path = options.docs / "performance.md"
    try:
        suites = [report.read_results(each) for each in options.results]
        page = path.read_text(encoding="utf-8")
    except (OSError, ValueError) as error:
        parser.error(str(error))
    for results in suites:
        if len(results) >= _LEAST_PLOTTED:
            report.write_plot(options.docs / "images" / f"bench-{results[0]['suite']}.png", results)
        page = with_suite(page, results)
    path.write_text(with_summary(page), encoding="utf-8")
    print(report.overview(suites))


if __name__ == "__main__":
    main()
