"""How many standard errors make a band."""

import numpy as np

from nearfit.data.arrays import Floats

_KNOTS = 8192  # for each unit of log(1 + 1/ν)


def scheffe(level: float, terms: int, freedom: float) -> float:
    """The bound on the t-values of all combinations of `terms` coefficients at once."""
    from scipy.special import chdtri, fdtri

    return float(np.sqrt(chdtri(terms, 1 - level) if np.isinf(freedom) else terms * fdtri(terms, freedom, level)))


def student(level: float, freedom: float) -> float:
    """The two-sided quantile of t, or of the normal distribution if `freedom` is infinite."""
    from scipy.special import ndtri, stdtrit

    return -float(ndtri((1 - level) / 2) if freedom == np.inf else stdtrit(freedom, (1 - level) / 2))


def two_sided_p(statistic: Floats, freedom: float) -> Floats:
    from scipy.special import ndtr, stdtr

    return np.asarray(2 * (ndtr(-np.abs(statistic)) if np.isinf(freedom) else stdtr(freedom, -np.abs(statistic))))


def critical_value(level: float, freedom: Floats | float, length: float = 0.0) -> Floats:
    """Student's two-sided quantile or, for a curve of this `length`, the bound on all its t-values at once.

    That bound solves the tube formula (Sun and Loader, 1994): 1 - level = P(|t| > c) + length/π·(1 + c²/ν)^(-ν/2).
    """
    if not length and isinstance(freedom, float):
        return np.array([student(level, freedom)])
    from scipy.special import stdtr, stdtrit

    inverse: Floats = 1 / np.atleast_1d(freedom)
    if not inverse.size:
        return inverse
    knots = inverse
    if np.ndim(freedom):
        # Quantiles are slow, and their logarithm is nearly linear in 1/ν. Fixed knots keep each point's bound its own.
        below = np.flatnonzero(np.bincount((_KNOTS * np.log1p(inverse)).astype(np.intp)))
        knots = np.expm1(np.union1d(below, below + 1) / _KNOTS).clip(1e-12)
    nu = 1 / knots
    bound = -stdtrit(nu, (1 - level) / 2)
    for _ in range(20 if length else 0):  # with the ratio of the two terms held, the formula can be inverted
        ratio = 2 * stdtr(nu, -bound) * np.exp(nu / 2 * np.log1p(bound**2 / nu))
        bound = np.sqrt(nu * np.expm1(2 / nu * np.log((ratio + length / np.pi) / (1 - level))))
    return np.asarray(np.exp(np.interp(inverse, knots, np.log(bound))))
