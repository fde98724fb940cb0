"""Statistics and bands from bins. Each bin is a weighty row that also knows the residuals within it."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from nearfit.core.lazy import lazy
from nearfit.core.validation import neighbours_correlation
from nearfit.data.arrays import Floats
from nearfit.local.inference import POOL, WIDE_POOL, Inference
from nearfit.local.smoother import Rows, Smoother

_MEDIAN_SIZE = 0.6745  # of a standard normal variable


def _inflation_of_sums(rho: float, rows: float) -> float:
    """Of a long mean's variance, if sums of so many rows of AR(1) noise have the correlation `rho` with the next."""
    phi = np.append(0, np.exp(-np.geomspace(30, 1e-3, 200) / rows))
    long_run, edge = rows * (1 + phi) / (1 - phi), phi * (1 - phi**rows) / (1 - phi) ** 2
    variance, covariance = long_run - 2 * edge, edge * (1 - phi**rows)
    return float(np.interp(rho, covariance / variance, long_run / variance))


class Robust(NamedTuple):
    """The sums that a robust pass adds to each bin, for robustness weights r."""

    squares: Floats  # w·e², with e cut off
    even: Floats  # w·r²
    slopes: Floats  # w·ψ'
    rejected: Floats


@dataclass(frozen=True, eq=False)
class BinInference(Inference):
    """Arrays run over sorted bins, in the smoother's units."""

    rows: Floats
    squares: Floats  # Σ w·e²
    scores: Floats  # Σ (W·e)²
    robust: Robust | None

    @lazy
    def _shrinkage(self) -> Floats:
        return self._expected_squares() + self.rows - 1

    @lazy
    def _squares(self) -> Floats:
        return self.squares

    @property
    def _size(self) -> float:
        return float(self.rows.sum())

    def _nearby(self, values: Floats, rows_each_side: float) -> Floats:
        """Over as few bins as hold that many rows. One may hold thousands."""
        ordering = self.smoother.rows.ordering
        sums, bins = ordering.merge(values).copy(), 1
        short = ordering.merge(self.rows) <= 2 * rows_each_side
        while short.any() and bins < 2 * self.rows.size:
            reach = min(bins, rows_each_side)
            sums[short] = ordering.nearby(values, reach)[short]
            short &= (ordering.nearby(self.rows, reach) <= 2 * rows_each_side) & (bins < rows_each_side)
            bins *= 2
        return sums

    @lazy
    def _classical(self) -> Smoother:
        return self._with_noise(self.smoother.rows.ordering.merge(self.robust.even)) if self.robust else self._even

    def _independent(self, rows_each_side: float) -> Floats:
        """The variance of each bin's sum of weighted residuals, if rows are independent."""
        each_row = self._prior / self.rows
        return np.asarray(self._even_column * self._local_variance(self.scores / each_row, each_row, rows_each_side))

    @lazy
    def _steady(self) -> Floats:
        """The same from so many rows that it does not follow correlated noise, which would hide the correlation."""
        return self._independent(max(self._size / 40, WIDE_POOL))

    @lazy
    def _uneven(self) -> Smoother:
        factor = self._robust_factor(self._prior, self.robust.slopes, WIDE_POOL) if self.robust else 1.0
        return self._with_noise(self._independent(POOL) * factor)

    def _absorbed(self, inflation: float) -> tuple[float, float]:
        return inflation, 1.0  # it was measured against these very residuals

    def standardised(self) -> Rows:
        """The bins, each weighing the inverse of its variance, so that no outlier or noisy stretch sways a fit."""
        rows = self.smoother.rows
        variances = rows.ordering.repeat(self._steady) / self._prior**2
        least = float(np.quantile(variances, 0.01)) + 1e-200
        return replace(rows, weights=(least / variances.clip(least)).clip(1e-100))

    def _inflation_around(self, fit: Inference) -> tuple[float, float]:
        """From the correlation within bins, and from that between them."""
        ordering = self.smoother.rows.ordering
        shrinkage = ordering.merge(fit._expected_squares()) / ordering.counts
        if np.count_nonzero(told := (shrinkage > 0.1) & (self._steady > 0)) < 30:
            return 1.0, 1.0
        z = ordering.merge(self._prior * fit._residuals)[told] / np.sqrt((self._steady * shrinkage)[told])
        most = 4 * np.median(np.abs(z)) / _MEDIAN_SIZE  # a few bins at a jump in the curve are not noise
        within = float(np.mean((z := z.clip(-most, most)) ** 2))
        rho = neighbours_correlation(z, fit.trace) if ordering.points.ndim == 1 else 0.0
        if not rho and within < 1 + 3.5 * np.std(z * z) / math.sqrt(z.size):
            return 1.0, 1.0
        between = _inflation_of_sums(rho, float(np.median(self.rows)))
        return within * fit._absorbed(between)[1], between

    def inflation(self, flexible: Smoother, are_ties: bool) -> float:
        """By how much the sums of whole bins vary more than independent rows would, and follow their neighbours'.

        They are taken around a `flexible` fit, as in so many rows the bias of a stiff one would dwarf the noise.
        """
        within, between = self._inflation_around(Inference(flexible))
        if are_ties:  # what the rows of one x share is part of the curve, if this fit follows it
            within = min(within, self._inflation_around(Inference(self.smoother))[0])
        return max(within * between, 1.0)
