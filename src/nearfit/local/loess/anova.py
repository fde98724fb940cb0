"""Whether a more flexible LOESS fit explains more than chance would."""

from dataclasses import dataclass

import numpy as np

from nearfit.local.loess.model import LoessFit


@dataclass(frozen=True)
class Anova:
    """An approximate F test. A small `p_value` speaks for the more flexible fit."""

    statistic: float
    df_numerator: float
    df_denominator: float
    p_value: float


def anova(small: LoessFit, large: LoessFit) -> Anova:
    """Compare two `loess` fits of the same responses, as R's `anova` does. Their order does not matter."""
    from scipy.special import fdtrc

    if not isinstance(small, LoessFit) or not isinstance(large, LoessFit):
        raise ValueError("anova compares two fits made by loess")
    one, other = (
        np.ones(fit.sample.y.size) if fit.sample.weights is None else fit.sample.weights for fit in (small, large)
    )
    if not (np.array_equal(small.sample.y, large.sample.y) and np.array_equal(one, other)):
        raise ValueError("anova needs two fits of the same rows, with the same y and weights")
    small, large = sorted((small, large), key=lambda fit: fit.enp)
    first, second = abs(small.delta1 - large.delta1), abs(small.delta2 - large.delta2)
    if min(first, second) < 1e-9 or not large.sigma:
        raise ValueError("anova needs noisy data, and two fits that differ in their degrees of freedom")
    statistic = abs((small.sigma / large.sigma) ** 2 * small.delta1 - large.delta1) / first
    freedom = first**2 / second, large.df_residual
    return Anova(statistic, *freedom, float(fdtrc(*freedom, statistic)))
