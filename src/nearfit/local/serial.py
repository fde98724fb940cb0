"""Whether the noise is serially correlated, as in most time series.

Residuals alone cannot tell: a fit that is too smooth leaves correlated ones, and one that is too rough hides
the correlation. So each of a ladder of pilot fits is read as a filter that whitens the data, alone or followed
by an AR(1) filter, and the two models are compared by their best Whittle likelihoods.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nearfit.core.selection import beside, doublings, halfway
from nearfit.core.threads import in_parallel
from nearfit.core.validation import MOST_CORRELATION
from nearfit.data.arrays import Floats
from nearfit.local.estimate import Polynomial
from nearfit.local.smoother import width
from nearfit.local.validation import PILOT, Bins, Trial

# A Gaussian pilot with response H(ω) passes 1 - H to its residuals, and -2·Σ log(1 - H) is this many times its trace,
# by degree: 2·ζ(3/2) for a line, and by quadrature for a cubic.
_LOG_DETERMINANT = {1: 5.22, 3: 8.2}
_EVIDENCE = 7.0  # in twice the log-likelihood
_UNEVEN = 8  # times as far apart: sparse points, beside crowded ones
FEWEST = 30  # points, from which to judge the noise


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
    count, trace = bins.x.size, bins.trace(trial)
    z = np.sqrt(bins.weight) * trial.residuals
    energy, products = float(np.sum(z * z)) + 1e-20, z[1:] * z[:-1]
    rho = min(max(float(products.sum()) / energy, 0.0), 0.999)
    white = (
        count * math.log(energy) + _LOG_DETERMINANT[trial.smoother.model.degree] * trace
        if trace < 0.45 * count
        else math.inf
    )
    unevenness = max(count * float(np.sum(products**2)) / energy**2 / (1 + 2 * rho**2), 1.0)
    return _Evidence(white, white + count * math.log(1 - rho**2), rho, trace, unevenness, trial)


def _winners(bins: Bins, ladder: list[float], fit: Callable[[float], Trial]) -> tuple[_Evidence, _Evidence]:
    """The best pilots for white noise, and for correlated noise."""
    weighed: dict[float, _Evidence] = {}
    for _ in range(2):
        weighed |= zip(ladder, in_parallel(lambda tau: _weigh(bins, fit(tau)), ladder), strict=True)
        taus = sorted(weighed)
        winners = (min(taus, key=lambda tau: weighed[tau].white), min(taus, key=lambda tau: weighed[tau].correlated))
        ladder = sorted({halfway(tau, other) for tau in winners for other in beside(taus, tau)})
    return weighed[winners[0]], weighed[winners[1]]


def _is_correlated(plain: _Evidence, best: _Evidence) -> bool:
    return plain.white > best.correlated + _EVIDENCE * best.unevenness


def _is_uneven(x: Floats) -> bool:
    crowded, sparse = np.quantile(x[8:] - x[:-8], [0.1, 0.9])
    return bool(sparse > _UNEVEN * crowded)


def _by_neighbours(bins: Bins, neighbors: int, narrowest: float) -> Trial:
    return bins.fit(width(narrowest / 1024, neighbors, PILOT, bins.x), PILOT)


def may_be_correlated(z: Floats, trace: float) -> bool:
    """False only where the scores z of a fit rule out serial correlation, which spares looking for it."""
    absorbed = 3 * trace / z.size
    return bool(np.einsum("i,i", z[1:], z[:-1]) > (1 / math.sqrt(z.size) - absorbed) * np.einsum("i,i", z, z))


def find_correlation(bins: Bins, ladder: list[float], fit: Callable[[float, Polynomial], Trial]) -> Correlation:
    """`fit` gives the pilot of each bandwidth."""
    (plain, best), count = _winners(bins, ladder, lambda tau: fit(tau, PILOT)), bins.x.size
    found = count >= FEWEST and _is_correlated(plain, best)
    if found and plain.trace > count / 5 and best.rho > 0.75:
        # Where the noise is slight, even the narrowest lines leave a smooth bias, which cubics do not.
        white, correlated = _winners(bins, ladder, lambda tau: fit(tau, replace(PILOT, degree=3)))
        if correlated.correlated < best.correlated + _EVIDENCE / 2:
            # No AR(1) noise leaves smooth residuals around so narrow a fit, so those are still the curve.
            is_bias = correlated.trace > count / 6 and correlated.rho > 0.7
            best, found = correlated, _is_correlated(white, correlated) and not is_bias
    if found and _is_uneven(bins.x):
        # If no one bandwidth suits both the crowded x and the sparse, the bias that it leaves looks like such noise.
        white, correlated = _winners(bins, doublings(8, count), lambda k: _by_neighbours(bins, round(k), ladder[0]))
        best = min(best, correlated, key=lambda each: each.correlated)
        found = _is_correlated(white, best)
    if not found:
        return Correlation(0.0, 0, plain.trial)
    # The pilot has absorbed the slowest part of the noise, which lowers the correlation of its residuals.
    rho = min(best.rho + (1 + best.rho) * best.trace / count, max(MOST_CORRELATION, 1 - 30 / count))
    # Residuals say nothing of correlation beyond the pilot's own window.
    block = min(math.log(0.02) / math.log(rho), count / best.trace, count / 10)
    return Correlation(rho, math.ceil(block), best.trial)
