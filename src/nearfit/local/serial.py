"""Whether the noise is serially correlated, as in most time series.

Residuals alone cannot tell: a fit that is too smooth leaves correlated ones, and one that is too rough hides
the correlation. So each of a ladder of pilot fits is read as a filter that whitens the data, alone or followed
by an AR(1) filter, and the two models are compared by their best Whittle likelihoods.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from nearfit.core.selection import beside, halfway
from nearfit.core.threads import in_parallel
from nearfit.local.validation import Bins, Trial

# A Gaussian pilot with response H(ω) passes 1 - H to its residuals, and -2·Σ log(1 - H) = 2·ζ(3/2)·trace.
_LOG_DETERMINANT = 5.22
_EVIDENCE = 7.0  # in twice the log-likelihood
_FEWEST = 30
_MOST = 0.97


class Correlation(NamedTuple):
    rho: float  # between neighbours
    block: int  # how many neighbours on each side validation must leave out
    pilot: Trial


class _Evidence(NamedTuple):
    white: float  # -2 log-likelihood, but for a constant
    correlated: float
    rho: float
    trace: float
    unevenness: float  # by how much uneven noise inflates the variance of rho
    trial: Trial


def _weigh(bins: Bins, trial: Trial) -> _Evidence:
    count, trace = bins.x.size, float(np.sum(bins.weight * trial.leverage))
    z = np.sqrt(bins.weight) * trial.residuals
    energy, products = float(np.sum(z * z)) + 1e-20, z[1:] * z[:-1]
    rho = min(max(float(products.sum()) / energy, 0.0), 0.999)
    white = count * math.log(energy) + _LOG_DETERMINANT * trace if trace < 0.45 * count else math.inf
    unevenness = max(count * float(np.sum(products**2)) / energy**2 / (1 + 2 * rho**2), 1.0)
    return _Evidence(white, white + count * math.log(1 - rho**2), rho, trace, unevenness, trial)


def find_correlation(bins: Bins, ladder: list[float], fit: Callable[[float], Trial]) -> Correlation:
    """`fit` gives the pilot of each bandwidth."""
    weighed: dict[float, _Evidence] = {}
    for _ in range(2):
        weighed |= zip(ladder, in_parallel(lambda tau: _weigh(bins, fit(tau)), ladder), strict=True)
        taus = sorted(weighed)
        winners = (min(taus, key=lambda tau: weighed[tau].white), min(taus, key=lambda tau: weighed[tau].correlated))
        ladder = sorted({halfway(tau, other) for tau in winners for other in beside(taus, tau)})
    plain, best, count = weighed[winners[0]], weighed[winners[1]], bins.x.size
    if count < _FEWEST or not plain.white > best.correlated + _EVIDENCE * best.unevenness:
        return Correlation(0.0, 0, plain.trial)
    # The pilot has absorbed the slowest part of the noise, which lowers the correlation of its residuals.
    rho = min(best.rho + (1 + best.rho) * best.trace / count, _MOST)
    # Residuals say nothing of correlation beyond the pilot's own window.
    block = min(math.log(0.02) / math.log(rho), count / best.trace, count / 10)
    return Correlation(rho, math.ceil(block), best.trial)
