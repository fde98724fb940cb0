"""Whether the noise around a global fit on one predictor is serially correlated, as in most time series."""

import math

import numpy as np

from nearfit.data.arrays import Floats, Indices
from nearfit.data.sample import Sample
from nearfit.parametric.basis import polynomial_basis
from nearfit.parametric.design import Design
from nearfit.parametric.factor import determined, factorise

_STRETCH = 10_000  # rows
_FEWEST = 30  # distinct x
_EVIDENCE = 3.0  # standard errors
_MOST = 0.97


def _middle_rows(sample: Sample) -> Indices:
    """In the order of x."""
    x, skip = sample.x[0], (sample.y.size - _STRETCH) // 2
    if skip <= 0:
        return np.argsort(x)
    upper = np.partition(x, skip)[skip:]
    rows = np.flatnonzero((x >= upper[0]) & (x <= np.partition(upper, _STRETCH)[_STRETCH]))
    return rows[np.argsort(x[rows])] if rows.size < 20 * _STRETCH else rows[:0]


def serial_correlation(sample: Sample, residuals: Floats) -> float:
    """Between neighbouring x, or 0 where chance explains it. The `residuals` count in y's binary unit.

    A stiff model leaves correlated residuals whatever the noise. So they come from a flexible pilot through
    them, and on large data from one through the middle rows alone.
    """
    sample = sample.source
    if len(sample.axes) > 1 or sample.axes[0].kind == "text":
        return 0.0
    rows = _middle_rows(sample)
    starts = np.flatnonzero(np.diff(sample.x[0, rows], prepend=-np.inf))
    if starts.size < _FEWEST:
        return 0.0
    some = sample.subset(rows)
    y = residuals[rows]
    basis, _ = polynomial_basis(some, min(starts.size // 8, 10))
    factor = determined(factorise(Design(basis, some.x), y, some.weights), some, False, 0)
    left = y - Design(factor.basis, some.x).times(factor.projection @ factor.whitener())
    if np.abs(left).max() < 1e-9:
        return 0.0
    z = np.add.reduceat(left if some.weights is None else np.sqrt(some.weights / some.weights.max()) * left, starts)
    energy, products = float(np.sum(z * z)), z[1:] * z[:-1]
    if not energy:
        return 0.0
    # The pilot has absorbed the slowest part of the noise, which lowers the correlation of its residuals.
    rho = float(products.sum()) / energy
    rho += (1 + rho) * basis.size / z.size
    chance = max(1 / math.sqrt(z.size), min(math.sqrt(np.sum(products**2)) / energy, 2 / math.sqrt(z.size)) * (1 - rho))
    return min(rho, _MOST) if rho > _EVIDENCE * chance else 0.0
