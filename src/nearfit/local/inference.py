"""Statistics and standard errors of a local fit, in linear time.

The fit at a query is Σ ℓᵢ·yᵢ with ℓᵢ = kᵢ·Wᵢ, where W is prior times robustness weight. Its variance is a sum
Σ kᵢ²·cᵢ for some column c, which the engines provide like any other sum.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nearfit.core.lazy import lazy
from nearfit.core.threads import elementwise
from nearfit.data.arrays import Floats
from nearfit.local.robust import cutoff, slope_of_influence
from nearfit.local.serial import may_be_correlated
from nearfit.local.smoother import Smoother
from nearfit.local.solve import Want

POOL = 10  # squared residuals are averaged over this many rows on each side, so that narrow windows have enough
WIDE_POOL = 30


class Errors(NamedTuple):
    centre: Floats
    se: Floats
    freedom: Floats | float  # the degrees of freedom of `se`


@dataclass(frozen=True, eq=False)
class Inference:
    """Arrays run over sorted rows. Residuals are counted in `unit`s, so that their squares stay in range."""

    smoother: Smoother

    @property
    def unit(self) -> float:
        return self.smoother.rows.spread or 1.0

    @lazy
    def _prior(self) -> Floats:
        rows = self.smoother.rows
        return np.ones(rows.y.size) if rows.weights is None else rows.weights

    @lazy
    def _weights(self) -> Floats:
        return self._prior if self.smoother.robustness is None else self._prior * self.smoother.robustness

    @lazy
    def _squared_weights(self) -> Floats:
        return self._weights if self.smoother.weights is None else self._weights**2

    @lazy
    def _even_weights(self) -> Floats:
        """W²/w"""
        return self._squared_weights if self.smoother.rows.weights is None else self._squared_weights / self._prior

    @property
    def _size(self) -> float:
        """The number of rows."""
        return self._prior.size

    def _weighted(self, weights: Floats, values: Floats) -> Floats:
        """Their product, which is spared where every weight is 1."""
        return values if self.smoother.weights is None else elementwise(np.multiply, weights, values)

    def _with_noise(self, column: Floats) -> Smoother:
        """A smoother that also gives Σ k²·column, and Σ ℓ²."""
        return self.smoother.with_noise(column, self.smoother.rows.ordering.merge(self._squared_weights))

    @lazy
    def _even_column(self) -> Floats:
        """Σ k² times this is Σ ℓ²/w, the variance under even noise of size 1."""
        return self.smoother.rows.ordering.merge(self._even_weights)

    @lazy
    def _even(self) -> Smoother:
        return self._with_noise(self._even_column)

    @lazy
    def _at_points(self) -> Floats:
        return self._even.at(self.smoother.rows.ordering.points, Want.VARIANCES).table

    @lazy
    def _residuals(self) -> Floats:
        rows = self.smoother.rows
        fitted = rows.ordering.repeat(self._at_points[0])
        return elementwise(lambda y, fit: ((y - fit) / self.unit).clip(-1e100, 1e100), rows.y, fitted)

    @lazy
    def _leverage(self) -> Floats:
        return self._weighted(self._weights, self.smoother.rows.ordering.repeat(self._at_points[1]))

    @lazy
    def _shrinkage(self) -> Floats:
        return self._expected_squares()

    def _expected_squares(self) -> Floats:
        """The expected w·e² of each row, as a share of the noise variance."""
        variance = self.smoother.rows.ordering.repeat(self._at_points[2])
        # A rejected row may be predicted from afar, with a vast variance, but its residual is cut off.
        most = np.inf if self.smoother.robustness is None else 1.0
        return elementwise(lambda h, w, v: (1 - 2 * h + w * v).clip(0, most), self._leverage, self._prior, variance)

    @lazy
    def _cutoff(self) -> float:
        rows = self.smoother.rows
        if self.smoother.robustness is None:
            return math.inf
        return cutoff(np.abs(self._residuals) * self.unit, rows.y, rows.spread) / self.unit

    @lazy
    def _squares(self) -> Floats:
        """w·e², where a robust fit counts no residual as larger than its cutoff."""
        limit = self._cutoff
        return elementwise(lambda w, e: w * np.minimum(np.abs(e), limit) ** 2, self._prior, self._residuals)

    @lazy
    def trace(self) -> float:
        return float(self._leverage.sum())

    @lazy
    def freedom(self) -> float:
        return float(self._shrinkage.sum())

    @lazy
    def leaves_residuals(self) -> bool:
        """Whether the rows that keep weight say anything of the noise."""
        robustness = self.smoother.robustness
        return self.freedom >= 0.5 and (robustness is None or float(np.sum(robustness * self._shrinkage)) >= 0.1)

    @property
    def has_freedom(self) -> bool:
        return self.leaves_residuals

    @lazy
    def sigma(self) -> float:
        return self.unit * math.sqrt(self._squares.sum() / self.freedom)

    @property
    def may_be_correlated(self) -> bool:
        scores = self.smoother.rows.ordering.merge(self._weighted(self._weights, self._residuals))
        return may_be_correlated(scores, self.trace)

    def _variances(self, smoother: Smoother, queries: Floats) -> Floats:
        if smoother is self._even and queries is smoother.rows.ordering.points:
            return self._at_points
        return smoother.at(queries, Want.VARIANCES).table

    @property
    def _classical(self) -> Smoother:
        """That whose variances hold if every row of the data has even noise."""
        return self._even

    def classical(self, queries: Floats) -> Errors:
        value, _, variance, _ = self._variances(self._classical, queries)
        return Errors(value, self.sigma * np.sqrt(variance), self.freedom)

    def _nearby(self, values: Floats, rows_each_side: float) -> Floats:
        return self.smoother.rows.ordering.nearby(values, rows_each_side)

    def _local_variance(self, squares: Floats, weights: Floats, rows_each_side: float) -> Floats:
        """The noise variance at each point, from the squares near it, or from all if the fit left too little there."""
        above, below = self._weighted(weights, squares), self._weighted(weights, self._shrinkage)
        overall = above.sum() / below.sum()

        def ratio(above: Floats, below: Floats, weight: Floats) -> Floats:
            variance = np.full(above.size, overall)
            np.divide(above, below, out=variance, where=below > 0.05 * weight)
            return variance

        return elementwise(ratio, *(self._nearby(each, rows_each_side) for each in (above, below, weights)))

    @property
    def _window(self) -> float:
        """About how many rows a window has on each side."""
        return self._size / max(float(self._leverage.sum()), 1) / 2

    def _robust_factor(self, weights: Floats, slopes: Floats, rows_each_side: float) -> Floats:
        """An M-estimate's variance divides by the mean of the `slopes` w·ψ', where ℓ has divided by that of w·ψ/e."""
        kept, slope = (self._nearby(each, rows_each_side) for each in (weights, slopes))
        return np.asarray((kept / np.maximum(slope, kept / 3 + 1e-300)) ** 2)

    @lazy
    def _uneven(self) -> Smoother:
        squares = elementwise(lambda w, e: w * e**2, self._prior, self._residuals)
        column = self._local_variance(squares, self._even_weights, POOL)
        column *= self._even_column
        if (robustness := self.smoother.robustness) is not None:
            slopes = self._prior * slope_of_influence(robustness)
            column *= self._robust_factor(self._weights, slopes, max(self._window, WIDE_POOL))
        return self._with_noise(column)

    def _absorbed(self, inflation: float) -> tuple[float, float]:
        """Under AR(1) noise: the factor on a window's variance, and on the variance that the residuals suggest."""
        if inflation == 1:
            return 1.0, 1.0
        size, rho = self._prior.size, (inflation - 1) / (inflation + 1)
        lags = np.arange(1, min(size, math.ceil(10 * inflation)))
        overlap = np.exp(-math.pi / 8 * (lags / self._window) ** 2 / 2)  # of ℓ with itself, shifted
        factor, taken = 1 + 2 * float(np.sum(rho**lags * overlap)), 1 - self.freedom / size
        return factor, (1 - taken) / max(1 - factor * taken, 0.25 * (1 - taken))

    def sandwich(self, queries: Floats, inflation: float) -> Errors:
        """`inflation` is that of a long mean's variance by serial correlation."""
        value, _, variance, norm = self._variances(self._uneven, queries)
        # Satterthwaite's count of the squared residuals behind the variance: the window's, blurred by the pool.
        pool = (2 * POOL + 1) * self.freedom / self._size
        freedom = np.minimum(np.hypot(1.4 / (norm + 1e-300), pool), self.freedom)
        return Errors(value, self.unit * np.sqrt(variance * math.prod(self._absorbed(inflation))), freedom)

    def local_sigma(self, queries: Floats, inflation: float) -> tuple[Floats, float]:
        """The size of the noise near each query, at weight 1, and its degrees of freedom."""
        half = max(self._window / 2, WIDE_POOL)
        variance = self._local_variance(self._squares, np.ones(self._prior.size), half) * self._absorbed(inflation)[1]
        points = self.smoother.rows.ordering.points
        if (metric := self.smoother.bandwidth.metric) is None:
            sigma = self.unit * np.sqrt(np.interp(queries, points, variance))
        else:
            from scipy.spatial import KDTree

            nearest = KDTree(points.T * np.sqrt(metric)).query(queries.T * np.sqrt(metric))[1]
            sigma = self.unit * np.sqrt(variance[nearest])
        return sigma, self.freedom * min(2 * half / self._size, 1)
