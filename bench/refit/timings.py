"""The file of timings: a line for each shape and schedule. A schedule of zeros stands for cuBLAS."""

import csv
import dataclasses
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from tilewright.kernels.gemm.model import Operand
from tilewright.kernels.gemm.tilings import Schedule

H100 = Path(__file__).with_name("h100.csv")
_FIELDS = dataclasses.fields(Schedule)


class Trial(NamedTuple):
    """`parts` are those of K, or the programs under stream-K. A schedule of None is cuBLAS."""

    layout: str
    m: int
    n: int
    k: int
    schedule: Schedule | None
    parts: int = 1

    @property
    def operands(self) -> tuple[Operand, Operand]:
        a_across, b_across = self.layout.startswith("a.T"), not self.layout.endswith(".T")
        a_row, b_row = self.m if a_across else self.k, self.n if b_across else self.k
        return Operand.of(a_across, 2 * a_row), Operand.of(b_across, 2 * b_row)


def read(path: Path) -> list[tuple[Trial, float]]:
    with path.open(newline="") as file:
        _, *rows = csv.reader(file)
    return [(_trial(layout, *map(int, numbers)), float(time)) for layout, *numbers, time in rows]


def _trial(layout: str, m: int, n: int, k: int, *rest: int) -> Trial:
    values = [bool(value) if field.type is bool else value for field, value in zip(_FIELDS, rest, strict=False)]
    return Trial(layout, m, n, k, Schedule(*values) if any(values) else None, rest[-1])


def write(path: Path, timings: Iterable[tuple[Trial, float]]) -> None:
    def row(trial: Trial, microseconds: float) -> list[object]:
        schedule = map(int, dataclasses.astuple(trial.schedule)) if trial.schedule else [0] * len(_FIELDS)
        return [*trial[:4], *schedule, trial.parts, f"{microseconds:.2f}"]

    with path.open("w", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow([*Trial._fields[:4], *(field.name for field in _FIELDS), "parts", "microseconds"])
        writer.writerows(sorted(row(*timing) for timing in timings))
