"""Training and validation error of local fits, from the leverages or by leaving out blocks."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nearfit.core.lazy import lazy
from nearfit.core.selection import Score
from nearfit.core.threads import blocks, in_parallel
from nearfit.data.arrays import Floats, Indices
from nearfit.local.bandwidth import Bandwidth, Nearest, kth_distance
from nearfit.local.engines.shapes import KERNELS
from nearfit.local.engines.sums import Windows
from nearfit.local.estimate import Polynomial
from nearfit.local.ordering import Ordering
from nearfit.local.running import moving_sum
from nearfit.local.smoother import Rows, Smoother
from nearfit.local.solve import Want

PILOT = Polynomial(KERNELS["gaussian"], 1)
_ACCURACY = 1e-6  # enough to compare errors, and twice as fast
_WIDEST_HOLE = 16  # times the usual one
_NARROW = 0.25  # bandwidths
_CHUNK = 1 << 16


def by_bins(work: Callable[[slice, Indices], Floats], starts: Indices, size: int) -> Floats:
    """Join `work(rows, the starts of their bins)`, whose last axis runs over bins, in pieces that fit the cache."""
    bounds = np.append(starts, size)

    def piece(part: slice) -> Floats:
        return work(slice(bounds[part.start], bounds[part.stop]), starts[part] - starts[part.start])

    return np.concatenate(in_parallel(piece, blocks(starts.size, max(1, starts.size * _CHUNK // size))), axis=-1)


class Trial(NamedTuple):
    """A candidate's fit to the bins."""

    smoother: Smoother
    residuals: Floats
    leverage: Floats  # of a unit of weight


@dataclass(frozen=True, eq=False)
class Bins:
    """Rows pooled by their x, or on large data by narrow stretches of x. y is counted in `unit`s."""

    starts: Indices  # each bin's first sorted row
    x: Floats
    weight: Floats
    mean: Floats
    scatter: Floats  # Σ w·(y - mean)²
    left_out: Floats  # the weight that validation removes: one row of a tie, or all of a stretch
    unit: float

    @classmethod
    def of(cls, rows: Rows, most: int) -> "Bins":
        x, points, unit = rows.ordering.x, rows.ordering.points, rows.spread or 1.0
        firsts = np.arange(points.size) if points.size <= 4 * most else _cuts(points, most)
        unit = max(unit, 1e-60 * max(-rows.y.min(), rows.y.max()))  # fourth powers must not overflow
        starts = firsts if rows.ordering.starts is None else rows.ordering.starts[firsts]

        def pool(chosen: slice, local: Indices) -> Floats:
            sizes = np.diff(local, append=chosen.stop - chosen.start)
            w = None if rows.weights is None else rows.weights[chosen]

            def total(values: Floats) -> Floats:
                return np.add.reduceat(values if w is None else w * values, local)

            weight = sizes if w is None else np.add.reduceat(w, local)
            mean = total(rows.y[chosen]) / weight
            deviations = np.repeat(mean, sizes)
            deviations -= rows.y[chosen]
            deviations /= unit
            scatter = total(np.square(deviations, out=deviations))
            one_row = np.ones(sizes.size) if w is None else total(w) / weight
            return np.stack([total(x[chosen]) / weight, weight, mean / unit, scatter, one_row])

        centre, weight, mean, scatter, one_row = by_bins(pool, starts, x.size)
        tie = np.diff(firsts, append=points.size) == 1
        centre = np.clip(centre, x[starts], x[np.append(starts[1:], x.size) - 1])
        return cls(starts, centre, weight, mean, scatter, np.where(tie, one_row, weight), unit)

    @lazy
    def _any_smoother(self) -> Smoother:
        return Smoother(Rows(Ordering(self.x), self.mean, self.weight, 1.0, _ACCURACY), Nearest(1, self.x), PILOT)

    def smoother(self, bandwidth: Bandwidth, model: Polynomial) -> Smoother:
        return self._any_smoother.with_windows(bandwidth, model)

    @lazy
    def _judged(self) -> Floats:
        """1, or 0 for a lone point far from its neighbours: its wild extrapolation would outvote all the others."""
        nearest, eighth = (kth_distance(self.x, self.x, k + 1) for k in (1, 8))
        lone = (nearest > 0.7 * eighth) & (self.left_out >= self.weight) & (self.x.size > 16)
        return np.where(lone, 0.0, 1.0)

    def fit(self, bandwidth: Bandwidth, model: Polynomial) -> Trial:
        smoother = self.smoother(bandwidth, model)
        value, leverage = smoother.at(self.x, Want.LEVERAGE).table
        return Trial(smoother, self.mean - value, leverage)

    def trace(self, trial: Trial) -> float:
        return float(np.sum(self.weight * trial.leverage))

    def score(self, trial: Trial, block: int, missed: Floats) -> Score:
        """`block` is the number of bins left out on each side of the one that is predicted.

        `missed` is a further error of the fit, on which leaving rows out has no effect.
        """
        whole, smoother = self.left_out >= self.weight, trial.smoother
        # Leaving out weight W at the query divides the residual by 1 - W·leverage. A block is as good as at the
        # query if it is far narrower than the window; otherwise, or if little weight remains, the bin is refitted.
        gone, pull = self.left_out, self.left_out * trial.residuals
        holes = self.x[np.clip(np.arange(self.x.size)[:, None] + [-block, block], 0, self.x.size - 1)]
        if block:
            gone, pull = moving_sum(self.weight, block), moving_sum(self.weight * trial.residuals, block)
        retained, judged = 1 - gone * trial.leverage, self._judged
        unsure = retained < 1e-3
        if block:
            widths = np.ptp(holes, axis=1)
            judged = judged * (widths <= _WIDEST_HOLE * np.median(widths))  # across a wider one, any fit is wild
            unsure |= widths > _NARROW * np.minimum(smoother.bandwidth.at(self.x), np.ptp(self.x) / 4)
        retained[unsure] = 1
        errors = trial.residuals + pull * trial.leverage / retained
        if (refit := np.flatnonzero(unsure)).size:
            windows = Windows(self.x[refit], smoother.bandwidth.at(self.x[refit]), holes[refit])
            errors[refit] = (
                self.mean[refit] - smoother.estimator.in_windows(windows, smoother.model, Want.VALUE).table[0]
            )
        errors += missed
        losses = self.weight * errors**2 + np.where(whole | bool(block), self.scatter, self.scatter / retained**2)
        training = self.weight * (trial.residuals + missed) ** 2 + self.scatter
        total, leverages = np.sum(judged * self.weight), self.weight * trial.leverage
        # The noise that the fit can follow, taken where its parameters are spent.
        each = np.where(whole, self.weight * errors**2, losses * self.left_out / self.weight)
        noise = np.average(each, weights=judged * leverages)
        return Score(np.sum(judged * training) / total, np.sum(judged * losses) / total, leverages.sum(), noise / total)


def _cuts(points: Floats, count: int) -> Indices:
    """Where stretches start: at equal numbers of points, at equal distances, and ever closer in the tails."""
    ranks = np.linspace(0, points.size, count, endpoint=False)
    distances = np.searchsorted(points, np.linspace(points[0], points[-1], count // 4, endpoint=False))
    tail = np.geomspace(1, 4 * points.size / count, 48)
    return np.unique(np.concatenate([ranks, distances, tail, points.size - tail]).astype(np.intp))
