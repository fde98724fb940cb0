"""A sample, in the forms that engines take. Each form is made when first needed."""

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from nearfit.core.lazy import fields_only, lazy
from nearfit.data.arrays import Floats, Mask
from nearfit.data.sample import Sample
from nearfit.data.scale import centre_and_spread, subsample
from nearfit.local.engines.cells import CELL, on_grid
from nearfit.local.engines.chebyshev import ORDER, Grid
from nearfit.local.estimate import ACCURACY, SURFACE_ACCURACY, Estimator, Polynomial
from nearfit.local.ordering import Ordering, Scatter
from nearfit.local.smoother import Rows
from nearfit.local.study import Study

_WORTH_A_GRID = 20_000  # rows
_FARTHEST = 1e40  # scales from zero; the squares of cubic terms stay in range


def relative_weights(sample: Sample, unit: float) -> Floats | None:
    """Those of the sample in a `unit` near the largest, and never so small that their squares underflow."""
    return None if sample.weights is None else np.maximum(sample.weights / unit, 1e-100)


@dataclass(frozen=True, eq=False)
class Prepared:
    """Of one predictor."""

    sample: Sample
    accuracy: ClassVar[float] = ACCURACY

    __getstate__ = fields_only

    @lazy
    def x(self) -> Floats:
        return self.coordinates(self.sample.x)

    def coordinates(self, points: Floats) -> Floats:
        """Points [predictor, point] as the smoothers take them."""
        return np.asarray(points[0])

    def arrange(self, x: Floats) -> Ordering:
        return Ordering(x)

    def in_own_units(self, coefficients: Floats, model: Polynomial) -> Floats:
        """Coefficients [point, term] for the predictors themselves, from those for the coordinates."""
        return coefficients

    def is_outside(self, x: Floats) -> Mask:
        low, high = self.limits
        return np.asarray(((np.atleast_2d(x) < low) | (np.atleast_2d(x) > high)).any(axis=0))

    @lazy
    def limits(self) -> Floats:
        """[(low, high), predictor, 1]"""
        return self.coordinates(np.array(self.sample.limits)).T.reshape(2, -1, 1)

    @lazy
    def _scale(self) -> tuple[float, float]:
        return centre_and_spread(self.sample.y)

    @property
    def centre(self) -> float:
        """Fits are made to y less this, so that the origin of y costs no digits."""
        return self._scale[0]

    @lazy
    def weight_unit(self) -> float:
        return 1.0 if self.sample.weights is None else float(self.sample.weights.max())

    @property
    def _weights(self) -> Floats | None:
        return relative_weights(self.sample, self.weight_unit)

    @lazy
    def rows(self) -> Rows:
        ordering, weights = self.arrange(self.x), self._weights
        y = ordering.sort(self.sample.y)
        y = np.subtract(y, self.centre, out=None if y is self.sample.y else y)
        return Rows(ordering, y, None if weights is None else ordering.sort(weights), self._scale[1], self.accuracy)

    @lazy
    def study(self) -> Study:
        return Study.of(self.rows)

    def on_grid(self, bandwidth: float) -> Estimator | None:
        """For Gaussian fits of this bandwidth without sorting, if most rows fall in crowded cells."""
        if self.x.size < _WORTH_A_GRID:
            return None
        x, y, weights, (low, high) = self.x, self.sample.y, self._weights, self.sample.limits[0]
        some = np.sort(subsample(x))
        if np.count_nonzero(np.diff(some)) < 0.9 * some.size:  # ties merge by sorting
            return None
        width = min(CELL * bandwidth, (high - low) / 64)
        grid = Grid.over(low, high, some[some.size // 2], width, x.size // (4 * ORDER))
        if grid is None or some[-some.size // 4] - some[some.size // 4] > grid.cells * grid.width:
            return None
        points = on_grid(x, y, weights, self.centre, grid, x.size // 4)
        return None if points is None else Estimator(points, self._scale[1])


@dataclass(frozen=True, eq=False)
class Several(Prepared):
    """Of several predictors, each divided by its own scale."""

    accuracy = SURFACE_ACCURACY

    @lazy
    def scales(self) -> Floats:
        """Powers of two, which change no digit but keep the squares of distances in range."""
        sizes = (centre_and_spread(values)[1] or abs(values[0]) for values in self.sample.x)
        return np.ldexp(1.0, [math.frexp(size)[1] for size in sizes])

    def coordinates(self, points: Floats) -> Floats:
        with np.errstate(over="ignore"):
            scaled: Floats = points / self.scales[:, None]
        return np.minimum(np.maximum(scaled, -_FARTHEST, out=scaled), _FARTHEST, out=scaled)

    def metric(self, tau: Floats) -> Floats:
        """That in which the bandwidth of each predictor is 1."""
        with np.errstate(over="ignore"):
            return np.asarray(np.clip(self.scales / tau, 1 / _FARTHEST, _FARTHEST) ** 2)

    def arrange(self, x: Floats) -> Ordering:
        return Scatter(x, merge_ties=True)

    def in_own_units(self, coefficients: Floats, model: Polynomial) -> Floats:
        return np.asarray(coefficients / model.terms(self.scales.size).of(self.scales[:, None]).T)
