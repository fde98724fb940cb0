"""Whether a more flexible fit explains more than chance would."""

import math
from dataclasses import dataclass

import numpy as np

from nearfit.core.families import Family
from nearfit.core.fit import Fit
from nearfit.local.likelihood.fit import LoessLikelihoodFit
from nearfit.local.loess.model import LoessFit
from nearfit.parametric.fit import GlobalFit
from nearfit.parametric.least_squares import LinearFit
from nearfit.parametric.logistic import LogisticFit
from nearfit.workflows.compare import check_same_data

_NO_DIFFERENCE = "anova needs noisy data, and two fits that differ in their degrees of freedom"


@dataclass(frozen=True)
class Anova:
    """An F test, or for logistic fits a likelihood-ratio test. A small `p_value` speaks for the more flexible fit."""

    statistic: float
    df_numerator: float
    df_denominator: float  # infinite in a likelihood-ratio test, whose statistic is a χ²
    p_value: float


def _f_test(ratio: float, small_freedom: float, large_freedom: float, numerator: float, denominator: float) -> Anova:
    """`ratio` is that of the two fits' sigmas."""
    from scipy.special import fdtrc

    statistic = abs((ratio**2 * small_freedom - large_freedom) / (small_freedom - large_freedom))
    return Anova(statistic, numerator, denominator, float(fdtrc(numerator, denominator, statistic)))


def _of_loess(small: LoessFit, large: LoessFit) -> Anova:
    small, large = sorted((small, large), key=lambda fit: fit.enp)
    first, second = abs(small.delta1 - large.delta1), abs(small.delta2 - large.delta2)
    if min(first, second) < 1e-9 or not large.sigma:
        raise ValueError(_NO_DIFFERENCE)
    return _f_test(small.sigma / large.sigma, small.delta1, large.delta1, first**2 / second, large.df_residual)


def _check_nested(small: GlobalFit, large: GlobalFit) -> None:
    """The larger model must reproduce an arbitrary mixture of the smaller one's terms."""
    if any(fit.ridge or getattr(fit, "firth", False) or not getattr(fit, "converged", True) for fit in (small, large)):
        raise ValueError("anova's tests hold only for unpenalised fits at their maximum; rank the others with compare")
    if small.trace == large.trace:
        raise ValueError(_NO_DIFFERENCE)
    mixture = small._design().times(np.random.default_rng(0).uniform(1, 2, int(small.trace)) @ small._solution.whitener)
    weights = large._weights * large._variance(large._own_eta) * np.ones(mixture.size)
    whitener = large._solution.whitener
    scores = large._design().sums(Family.GAUSSIAN, np.zeros(len(whitener)), mixture, weights, whitener, False).gradient
    if weights @ np.square(mixture - large._design().times(scores @ whitener)) > 1e-10 * (weights @ mixture**2):
        raise ValueError(
            "anova needs nested fits, but the smaller has terms that the larger lacks; rank them with compare"
        )


def _of_global(small: GlobalFit, large: GlobalFit) -> Anova:
    small, large = sorted((small, large), key=lambda fit: fit.trace)
    _check_nested(small, large)
    added = large.trace - small.trace
    if isinstance(small, LinearFit) and isinstance(large, LinearFit):
        if not large.sigma:
            raise ValueError(_NO_DIFFERENCE)
        return _f_test(small.sigma / large.sigma, small.df_residual, large.df_residual, added, large.df_residual)
    from scipy.special import chdtrc

    statistic = max(2 * (large.loglik - small.loglik), 0.0)
    return Anova(statistic, added, math.inf, float(chdtrc(added, statistic)))


def anova(small: Fit, large: Fit) -> Anova:
    """Test two fits of the same responses, as R's `anova` does. Their order does not matter.

    Both are `loess` fits, or both least squares, or both `logistic`. Global fits must be nested.
    """
    fits = small, large
    if any(isinstance(fit, LoessLikelihoodFit) for fit in fits):
        raise ValueError('anova tests loess fits of family="gaussian" only; rank the others with compare')
    if not any(all(isinstance(fit, kind) for fit in fits) for kind in (LoessFit, LinearFit, LogisticFit)):
        raise ValueError(
            "anova takes two fits made by loess, by linear or polynomial, or by logistic; compare takes any"
        )
    check_same_data(fits, "anova")
    if isinstance(small, GlobalFit) and isinstance(large, GlobalFit):
        return _of_global(small, large)
    return _of_loess(*fits)  # type: ignore[arg-type]
