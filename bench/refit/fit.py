"""Fits the model's constants, and judges them on shapes that the fit has not seen."""

import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np

import tilewright as tw
from bench.refit.timings import Trial
from tilewright.kernels.gemm import model
from tilewright.kernels.gemm.tilings import as_tiles

_DEVICE = tw.Device("sm_90a", 132)
_LEFT_OUT_SHARE = 4
# An error that all schedules of a shape share changes no choice, so it counts for less.
_COMMON_WEIGHT = 0.3
# Constants that the timings say little about stay near their old values.
_INERTIA = 0.02

Timings = Sequence[tuple[Trial, float]]


class Shapes:
    """Our timings of some shapes as arrays, each with the number of its shape."""

    def __init__(self, timings: Timings) -> None:
        ours = [(trial, time) for trial, time in timings if trial.schedule]
        self.trials = trials = [trial for trial, _ in ours]
        numbers = {shape: number for number, shape in enumerate(dict.fromkeys(trial[:4] for trial in trials))}
        peers = {trial[:4]: time for trial, time in timings if not trial.schedule}
        self.peer = np.array([peers[shape] for shape in numbers])
        self.layouts = np.array([shape[0] for shape in numbers])
        self.shape, self.times = np.array([numbers[trial[:4]] for trial in trials]), np.array([t for _, t in ours])
        self.best = np.array([self.times[self.shape == number].min() for number in numbers.values()])

        self._m, n, k, self._parts = np.array([(*trial[1:4], trial.parts) for trial in trials]).T
        a, b = (model.Operand(*np.array(each).T) for each in zip(*(trial.operands for trial in trials), strict=True))
        self._problem = model.Problem(1, n, 2 * k, 1, _DEVICE, a=a, b=b)
        self._tiles = as_tiles([trial.schedule for trial in trials if trial.schedule], itemsize=2)

    def predicted(self, costs: model.Costs) -> Any:
        splits = np.where(self._tiles.split, self._parts, self._tiles.sharing)
        return model.time(self._problem, self._m, self._tiles, splits, costs, programs=self._parts)

    def chosen(self, costs: model.Costs) -> Any:
        """For each shape, the position of the trial that the model takes for the fastest."""
        order = np.lexsort((self.predicted(costs), self.shape))
        return order[np.unique(self.shape[order], return_index=True)[1]]


def split(timings: Timings) -> tuple[Shapes, Shapes]:
    """The shapes to fit, and those to leave out."""

    def is_left_out(trial: Trial) -> bool:
        return zlib.crc32(repr(trial[:4]).encode()) % _LEFT_OUT_SHARE == 0

    fitted, left_out = ([each for each in timings if is_left_out(each[0]) == wanted] for wanted in (False, True))
    return Shapes(fitted), Shapes(left_out)


def fit(shapes: Shapes) -> model.Costs:
    from scipy.optimize import least_squares

    old = np.log(model.Costs())
    # The schedules that come near the best are those that must be told apart.
    weights = (shapes.best[shapes.shape] / shapes.times) ** 2

    def residuals(logs: Any) -> Any:
        errors = np.log(shapes.predicted(model.Costs(*np.exp(logs))) / shapes.times)
        common = np.bincount(shapes.shape, errors * weights) / np.bincount(shapes.shape, weights)
        return np.concatenate(
            [(errors - (1 - _COMMON_WEIGHT) * common[shapes.shape]) * weights, _INERTIA * (logs - old)]
        )

    solved = least_squares(residuals, old, loss="soft_l1", f_scale=0.03, max_nfev=40)
    return model.Costs(*(float(f"{value:.3g}") for value in np.exp(solved.x)))


def report(shapes: Shapes, costs: model.Costs) -> str:
    errors = np.abs(np.log(shapes.predicted(costs) / shapes.times))
    taken = shapes.times[shapes.chosen(costs)]
    lines = [f"{len(taken)} shapes; the median error is {np.median(errors):.1%}"]
    for layout in dict.fromkeys(shapes.layouts):
        of_best, of_peer = ((each / taken)[shapes.layouts == layout] for each in (shapes.best, shapes.peer))
        lines.append(
            f"  {layout}: its choices reach {_mean(of_best):.3f} of the best measured (worst {of_best.min():.2f}), "
            f"and {_mean(of_peer):.3f} of cuBLAS (worst {of_peer.min():.2f})"
        )
    return "\n".join(lines)


def _mean(ratios: Any) -> float:
    return float(np.exp(np.log(ratios).mean()))
