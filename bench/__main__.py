"""Times Tilewright beside its peers on this GPU, and writes a table and a plot for each suite."""

import argparse
import importlib.util
import pkgutil
import shlex
import sys
from pathlib import Path

from bench import report, suites
from bench.worker import run_cases


def main() -> int:
    names = sorted(module.name for module in pkgutil.iter_modules(suites.__path__))
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument(
        "suites", nargs="+", choices=[*names, "all"], metavar="SUITE", help=f"{', '.join(names)} or all"
    )
    parser.add_argument("--only", action="append", default=[], metavar="TEXT", help="just cases whose label has TEXT")
    parser.add_argument("--skip", action="append", default=[], metavar="PEER", help="leave out a peer: torch.compile")
    parser.add_argument("--out", type=Path, default=Path("build/bench"), metavar="FOLDER", help="default: build/bench")
    parser.add_argument("--timeout", type=float, default=180, metavar="SECONDS", help="give up on a case (default 180)")
    options = parser.parse_args()
    chosen = names if "all" in options.suites else list(dict.fromkeys(options.suites))
    options.out.mkdir(parents=True, exist_ok=True)

    results: dict[str, list[report.Result]] = {}
    flags = [part for name in ("only", "skip") for value in getattr(options, name) for part in (f"--{name}", value)]
    commands = {suite: shlex.join(["python", "-m", "bench", suite, *flags]) for suite in chosen}
    for result in run_cases(chosen, options.only, options.skip, options.timeout):
        print(report.line(result), flush=True)
        results.setdefault(result["suite"], []).append(result)
        report.write_tables(options.out, results[result["suite"]], commands[result["suite"]])

    for suite, cases in results.items():
        print(f"{suite}: {report.verdict(cases)}")
        if importlib.util.find_spec("matplotlib"):
            report.write_plot(options.out, cases)
        else:
            print("no plot: matplotlib is not installed")
    print(f"Tables are in {options.out}")
    return int(any("error" in result for cases in results.values() for result in cases))


if __name__ == "__main__":
    sys.exit(main())
