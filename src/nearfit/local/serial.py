"""Whether the noise is serially correlated, as in most time series.

Residuals alone cannot tell: a fit that is too smooth leaves correlated ones, and one that is too rough hides
the correlation. So each of a ladder of pilot fits is read as a filter that whitens the data, alone or followed
by an AR(1) filter, and the two models are compared by their best Whittle likelihoods.
"""

import math
from typing import NamedTuple

import numpy as np

from nearfit.data.arrays import Floats
from nearfit.local.validation import Bins, Trial

# A Gaussian pilot with response H(ω) passes 1 - H to its residuals, and -2·Σ log(1 - H) = 2·ζ(3/2)·trace.
_LOG_DETERMINANT = 5.22
_EVIDENCE = 3.0  # in twice the log-likelihood
_FEWEST = 30
MOST = 0.97


class Correlation(NamedTuple):
    rho: float  # between neighbours
    block: int  # how many neighbours on each side validation must leave out
    pilot: Trial


def pulled_in(residuals: Floats) -> Floats:
    """Residuals whose outliers can neither fake nor hide correlation."""
    rank = int(0.9 * residuals.size)
    limit = 3 * np.partition(np.abs(residuals), rank, axis=None)[rank]
    return np.clip(residuals, -limit, limit)


def find_correlation(bins: Bins, trials: list[Trial]) -> Correlation:
    count, rows = bins.x.size, []
    for trial in trials:
        trace, z = np.sum(bins.weight * trial.leverage), pulled_in(np.sqrt(bins.weight) * trial.residuals)
        energy, products = np.sum(z * z) + 1e-20, z[1:] * z[:-1]
        rho = min(max(products.sum() / energy, 0.0), 0.999)
        white = count * math.log(energy) + _LOG_DETERMINANT * trace if trace < 0.45 * count else math.inf
        unevenness = max(count * np.sum(products**2) / energy**2 / (1 + 2 * rho**2), 1.0)
        rows.append((white, white + count * math.log(1 - rho**2), rho, trace, unevenness))
    white, correlated, rho, trace, unevenness = np.array(rows).T
    best = np.argmin(correlated)
    if count < _FEWEST or not white.min() > correlated[best] + _EVIDENCE * unevenness[best]:
        return Correlation(0.0, 0, trials[np.argmin(white)])
    # The pilot has absorbed the slowest part of the noise, which lowers the correlation of its residuals.
    unbiased = min(rho[best] + 1.3 * (1 + rho[best]) * trace[best] / count, MOST)
    # Residuals say nothing of correlation beyond the pilot's own window.
    block = min(math.log(0.02) / math.log(unbiased), count / trace[best], count / 10)
    return Correlation(float(unbiased), math.ceil(block), trials[best])
