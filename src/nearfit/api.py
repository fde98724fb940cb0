"""The public functions."""

from collections.abc import Sequence
from typing import Any

from nearfit.core.threads import in_parallel
from nearfit.data.options import one_of
from nearfit.data.sample import Missing, read_sample
from nearfit.local import models
from nearfit.local.loess.anova import anova as anova
from nearfit.local.loess.model import LoessFit, fit_loess
from nearfit.local.models import LowessFit, LwrFit


def lwr(
    x: Any,
    y: Any,
    *,
    tau: Any = "auto",
    degree: int = 1,
    kernel: str = "gaussian",
    family: str = "gaussian",
    robust: int | None = 0,
    neighbors: int | None = None,
    weights: Any = None,
    missing: Missing = "raise",
) -> LwrFit:
    """Locally weighted regression: a polynomial around each query, in which near rows weigh more.

    Args:
        x: The predictor: numbers, dates or durations, as a list, an array or a pandas, Polars or Arrow column.
        y: The response.
        tau: The bandwidth, in the units of x. For dates it is a duration such as "30d", or a number of days.
            A row at distance d weighs exp(-(d/tau)²/2); where a text writes exp(-d²/(2τ)), pass sqrt(τ).
            "auto" chooses it by validation error, and sets `neighbors` too.
        degree: Of the local polynomial, from 0 to 3.
        kernel: "gaussian", or one that reaches zero at `tau`: "tricube", "epanechnikov" or "uniform".
        family: The errors' distribution: "gaussian".
        robust: The number of passes that take weight from outliers. None means as in `lowess`.
        neighbors: Where rows are sparse, widen the window to reach about this many distinct values of x.
        weights: Each row's precision, the inverse of its variance. A row of weight 0 is absent.
        missing: "raise" an error at a missing or infinite value, or "drop" its row.
    """
    one_of(family, "family", ["gaussian"])
    return models.lwr(read_sample(x, y, weights, missing, in_parallel), tau, degree, kernel, robust, neighbors)


def lowess(
    x: Any,
    y: Any,
    *,
    span: float | str = 2 / 3,
    robust: int | None = None,
    delta: Any = 0.0,
    weights: Any = None,
    missing: Missing = "raise",
) -> LowessFit:
    """Cleveland's LOWESS, with R's numbers: robust local lines through a fixed share of the rows.

    Args:
        x: The predictor: numbers, dates or durations, as a list, an array or a pandas, Polars or Arrow column.
        y: The response.
        span: The share of the rows in each window (R's `f`). "auto" chooses it by validation error.
        robust: The number of passes that take weight from outliers (R's `iter`). None means 3, or 0 where they
            would flatten the fit: when y has two values, or one value fills half the rows.
        delta: As in R, fit only points about this far apart and join them by straight lines. 0 is exact.
        weights: Each row's precision, the inverse of its variance. A row of weight 0 is absent.
        missing: "raise" an error at a missing or infinite value, or "drop" its row.
    """
    return models.lowess(read_sample(x, y, weights, missing, in_parallel), span, robust, delta)


def loess(
    x: Any,
    y: Any,
    *,
    span: float | str = 0.75,
    degree: int = 2,
    family: str = "gaussian",
    robust: int | None = 0,
    surface: str = "interpolate",
    normalize: bool = True,
    parametric: Sequence[int | str] | int | str = (),
    drop_square: Sequence[int | str] | int | str = (),
    cell: float = 0.2,
    statistics: str = "approximate",
    weights: Any = None,
    missing: Missing = "raise",
) -> LoessFit:
    """LOESS, with R's numbers: tricube-weighted polynomials through a fixed share of the rows.

    Args:
        x: One to four predictors: a column, a matrix with a row for each observation, or a data frame.
        y: The response.
        span: The share of the rows in each window. Above 1, all rows count and the radius grows by its square
            root. "auto" chooses it by validation error.
        degree: Of the local polynomial, from 0 to 2.
        family: The errors' distribution: "gaussian". For R's "symmetric", pass `robust=3`.
        robust: The number of passes that take weight from outliers. None means as in `lowess`.
        surface: "interpolate" blends the fits at the vertices of a k-d tree; "direct" fits at every point.
        normalize: Divide each of several predictors by its trimmed standard deviation.
        parametric: Predictors, by position or name, that enter the polynomial but not the distances.
        drop_square: Predictors whose square is left out of a quadratic.
        cell: The tree's cells hold at most span·cell of the rows.
        statistics: "approximate" takes δ₁ and δ₂ from R's formula; "exact" computes them.
        weights: Each row's precision, the inverse of its variance. A row of weight 0 is absent.
        missing: "raise" an error at a missing or infinite value, or "drop" its row.
    """
    if family == "symmetric":
        raise ValueError('for R\'s family="symmetric", pass robust=3')
    one_of(family, "family", ["gaussian"])
    sample = read_sample(x, y, weights, missing, in_parallel)
    return fit_loess(sample, span, degree, robust, surface, normalize, parametric, drop_square, cell, statistics)
