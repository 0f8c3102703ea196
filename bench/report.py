"""A suite's results as a Markdown table, JSON and a plot. A ratio is the fastest peer's time over ours."""

import json
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any

Result = dict[str, Any]

_FORMAT_VERSION = 1


def ratio(result: Result) -> float | None:
    ours, *peers = result.get("seconds", {"": 0}).values()
    return min(peers) / ours if peers else None


def figure(result: Result, contender: str) -> str:
    seconds = result.get("seconds", {}).get(contender)
    if seconds is None:
        return "-"
    time = f"{seconds * 1e6:.1f} µs" if seconds < 1e-3 else f"{seconds * 1e3:.2f} ms"
    return f"{time} ({result['work'] / seconds:.0f})" if result["work"] else time


def line(result: Result) -> str:
    """One result, for showing progress."""
    if "error" in result:
        return f"{result['suite']} {result['label']}: FAILED: {result['error']}"
    figures = ", ".join(f"{name} {figure(result, name)}" for name in result["seconds"])
    return f"{result['suite']} {result['label']}: {_ratio_text(result)}  {figures}"


def _ratio_text(result: Result) -> str:
    return "failed" if "error" in result else "-" if ratio(result) is None else f"{ratio(result):.3f}"


def summary(results: Sequence[Result]) -> dict[str, Any]:
    ratios = {result["label"]: value for result in results if (value := ratio(result)) is not None}
    worst = min(ratios, key=ratios.__getitem__, default=None)
    return {
        "geomean": statistics.geometric_mean(ratios.values()) if ratios else None,
        "worst": ratios.get(worst),
        "worst_case": worst,
        "compared": len(ratios),
        "failed": sum("error" in result for result in results),
    }


def verdict(results: Sequence[Result]) -> str:
    totals = summary(results)
    text = "No case was compared with a peer."
    if totals["compared"]:
        text = f"Geometric mean {totals['geomean']:.3f} over {totals['compared']} cases; "
        text += f"worst {totals['worst']:.3f} ({totals['worst_case']})."
    return text + (f" {totals['failed']} failed." if totals["failed"] else "")


def markdown(results: Sequence[Result], command: str) -> str:
    first = results[0]
    contenders = list(dict.fromkeys(name for result in results for name in result.get("seconds", ())))
    units = " or ".join(sorted({result["unit"] for result in results if result.get("work")}))
    rows = [["case", *contenders, "ratio"], ["---", *["---:"] * (len(contenders) + 1)]]
    rows += [[r["label"], *(figure(r, name) for name in contenders), _ratio_text(r)] for r in results]
    notes: dict[str, list[str]] = {}
    for result in results:
        for note in [result["error"]] if "error" in result else result["notes"]:
            notes.setdefault(note, []).append(result["label"])
    setting = (
        f"`{command}` on {first['card']}, with {first['software']}. "
        f"An empty kernel takes {first['empty_kernel_seconds'] * 1e6:.1f} µs. "
        "The ratio is the fastest peer's time over ours" + (f"; figures in brackets are {units}." if units else ".")
    )
    parts = [
        f"## {first['suite']}",
        " ".join(first["caption"].split()),
        "\n".join(f"| {' | '.join(row)} |" for row in rows),
        verdict(results),
        "\n".join(f"- {', '.join(labels)}: {note}" for note, labels in notes.items()),
        setting,
    ]
    return "\n\n".join(filter(None, parts)) + "\n"


def write_tables(folder: Path, results: Sequence[Result], command: str) -> None:
    first = results[0]
    shared = ("suite", "caption", "card", "software", "empty_kernel_seconds")
    cases = [{key: value for key, value in r.items() if key not in shared} | {"ratio": ratio(r)} for r in results]
    document = {"version": _FORMAT_VERSION, "command": command, **{key: first[key] for key in shared}}
    text = json.dumps(document | summary(results) | {"cases": cases}, indent=1)
    (folder / f"{first['suite']}.json").write_text(text + "\n", encoding="utf-8")
    (folder / f"{first['suite']}.md").write_text(markdown(results, command), encoding="utf-8")


def write_plot(folder: Path, results: Sequence[Result]) -> None:
    from matplotlib.figure import Figure

    plot = Figure(figsize=(8, 1.4 + 0.26 * len(results)), layout="constrained")
    axes = plot.subplots()
    ratios = [ratio(result) or 0 for result in results]
    colours = ["#2a7ab0" if value >= 1 else "#d9822b" for value in ratios]
    bars = axes.barh([result["label"] for result in results], ratios, color=colours, height=0.7)
    axes.bar_label(bars, [_ratio_text(result) for result in results], padding=3, fontsize=8)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xlim(0, 1.12 * max(1, *ratios))
    axes.set_ylim(len(results) - 0.4, -0.6)
    axes.set_xlabel("fastest peer's time / Tilewright's")
    plot.suptitle(f"{results[0]['suite']} on {results[0]['card']}\n{verdict(results)}", fontsize=9)
    axes.tick_params(labelsize=8)
    axes.spines[["top", "right"]].set_visible(False)
    plot.savefig(folder / f"{results[0]['suite']}.png", dpi=110)
