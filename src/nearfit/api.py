"""The public functions.

Each model takes predictors x and a response y or, in their places, a formula such as "y ~ a + I(a**2) + C(site)" and a
data frame. With a formula, `weights` and `by` may name columns. Dask arrays and frames are read a chunk at a time.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, cast

from nearfit.core.partitions import is_lazy
from nearfit.data.copying import Missing
from nearfit.local import dispatch
from nearfit.local.loess.model import LoessFit
from nearfit.local.models import LowessFit, LwrFit
from nearfit.parametric import least_squares
from nearfit.parametric.least_squares import LinearFit, PolynomialFit
from nearfit.parametric.logistic import LogisticFit, Solver, fit_logistic
from nearfit.parametric.perceptron import PerceptronFit, Rule, fit_perceptron
from nearfit.workflows.anova import anova as anova
from nearfit.workflows.chunked.support import check_chunkable
from nearfit.workflows.compare import compare as compare
from nearfit.workflows.inputs import Inputs

if TYPE_CHECKING:
    from nearfit.workflows.chunked.inputs import ChunkedInputs


def _inputs(
    model: str, x: Any, y: Any, weights: Any, missing: Missing, by: Any, intercept: Any = None, **options: Any
) -> "Inputs | ChunkedInputs":
    if not any(map(is_lazy, (x, y, weights, by))):
        return Inputs.of(x, y, weights, missing, by, intercept)
    from nearfit.workflows.chunked.inputs import ChunkedInputs

    if by is None:
        check_chunkable(model, options)
    return replace(ChunkedInputs.of(x, y, weights, missing, by, intercept), at_a_glance=model == "lwr")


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
    by: Any = None,
) -> LwrFit:
    """Locally weighted regression: a polynomial around each query, in which near rows weigh more.

    Args:
        x: The predictors: a column, a matrix with a row for each observation, or a data frame. They may be dates.
        y: The response.
        tau: The bandwidth, in the units of x: one for all predictors, or one for each.
            For dates it is a duration such as "30d", or a number of days.
            A row at distance d weighs exp(-(d/tau)²/2); where a text writes exp(-d²/(2τ)), pass sqrt(τ).
            "auto" chooses it by validation error, and sets `neighbors` too.
        degree: Of the local polynomial, from 0 to 3, or to 2 on several predictors.
        kernel: "gaussian", or one that reaches zero at `tau`: "tricube", "epanechnikov" or "uniform".
        family: "gaussian"; "binomial", for two labels or shares of successes; or "poisson", for counts.
        robust: The number of passes that take weight from outliers. None means as in `lowess`.
        neighbors: Where rows are sparse, widen the window to reach about this many distinct values of x.
        weights: Each row's precision, the inverse of its variance. A row of weight 0 is absent.
        missing: "raise" an error at a missing or infinite value, or "drop" its row.
        by: Each row's group, or with a formula its column. The result is then `Groups`, with a fit for each.
    """
    dispatch.read_family(family, robust)  # before y is read as that family has it
    inputs = _inputs("lwr", x, y, weights, missing, by, family=family, kernel=kernel)
    return inputs.fit(lambda sample: dispatch.lwr(sample, tau, degree, kernel, robust, neighbors, family), family)


def lowess(
    x: Any,
    y: Any,
    *,
    span: float | str = 2 / 3,
    robust: int | None = None,
    delta: Any = 0.0,
    weights: Any = None,
    missing: Missing = "raise",
    by: Any = None,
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
        by: Each row's group, or with a formula its column. The result is then `Groups`, with a fit for each.
    """
    inputs = _inputs("lowess", x, y, weights, missing, by)
    return inputs.fit(lambda sample: dispatch.lowess(sample, span, robust, delta))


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
    by: Any = None,
) -> LoessFit:
    """LOESS, with R's numbers: tricube-weighted polynomials through a fixed share of the rows.

    Args:
        x: One to four predictors: a column, a matrix with a row for each observation, or a data frame.
        y: The response.
        span: The share of the rows in each window. Above 1, all rows count and the radius grows by its square
            root. "auto" chooses it by validation error.
        degree: Of the local polynomial, from 0 to 2.
        family: "gaussian"; "binomial", for two labels or shares; or "poisson", for counts. For R's
            "symmetric", pass `robust=3`.
        robust: The number of passes that take weight from outliers. None means as in `lowess`.
        surface: "interpolate" blends the fits at the vertices of a k-d tree; "direct" fits at every point.
        normalize: Divide each of several predictors by its trimmed standard deviation.
        parametric: Predictors, by position or name, that enter the polynomial but not the distances.
        drop_square: Predictors whose square is left out of a quadratic.
        cell: The tree's cells hold at most span·cell of the rows.
        statistics: "approximate" takes δ₁ and δ₂ from R's formula; "exact" computes them.
        weights: Each row's precision, the inverse of its variance. A row of weight 0 is absent.
        missing: "raise" an error at a missing or infinite value, or "drop" its row.
        by: Each row's group, or with a formula its column. The result is then `Groups`, with a fit for each.
    """
    if family == "symmetric":
        raise ValueError('for R\'s family="symmetric", pass robust=3')
    dispatch.read_family(family, robust)  # before y is read as that family has it
    options = span, degree, robust, surface, normalize, parametric, drop_square, cell, statistics
    inputs = _inputs("loess", x, y, weights, missing, by, family=family)
    fit = inputs.fit(lambda sample: dispatch.loess(sample, *options, family), family)
    return cast(LoessFit, fit)  # that of another family lacks only R's statistics


def linear(
    x: Any,
    y: Any,
    *,
    intercept: bool = True,
    ridge: float | str = 0.0,
    collinear: str = "raise",
    weights: Any = None,
    missing: Missing = "raise",
    by: Any = None,
) -> LinearFit:
    """Least squares: the θ that minimises Σ w·(y - θᵀx)².

    Args:
        x: The predictors: a column, a matrix with a row for each observation, or a data frame. Any features, such as
            x, x³ and sin x, can be columns.
        y: The response.
        intercept: Add a constant term.
        ridge: Adds ridge·‖θ‖² for the standardised columns' θ, and spares the intercept. "auto" chooses it by
            validation error.
        collinear: "raise" an error at a column that depends on earlier ones, or "drop" it.
        weights: Each row's precision, the inverse of its variance. A row of weight 0 is absent.
        missing: "raise" an error at a missing or infinite value, or "drop" its row.
        by: Each row's group, or with a formula its column. The result is then `Groups`, with a fit for each.
    """
    inputs = _inputs("linear", x, y, weights, missing, by, intercept)
    intercept = inputs.intercept(intercept)  # here, lest Dask send the inputs along with each task
    return inputs.fit(lambda sample: least_squares.linear(sample, intercept, ridge, collinear))


def polynomial(
    x: Any,
    y: Any,
    *,
    degree: int | str = "auto",
    ridge: float | str = 0.0,
    collinear: str = "raise",
    weights: Any = None,
    missing: Missing = "raise",
    by: Any = None,
) -> PolynomialFit:
    """Least squares on all powers and products of the predictors, up to a total degree.

    Args:
        x: The predictors: a column, a matrix with a row for each observation, or a data frame.
        y: The response.
        degree: From 0 to 100. "auto" takes the simplest, up to 10, whose validation error is within noise of the best.
        ridge: Adds ridge·‖θ‖² for the standardised powers of the centred predictors. "auto" chooses it by validation
            error.
        collinear: "raise" an error at a term that depends on earlier ones, or "drop" it.
        weights: Each row's precision, the inverse of its variance. A row of weight 0 is absent.
        missing: "raise" an error at a missing or infinite value, or "drop" its row.
        by: Each row's group, or with a formula its column. The result is then `Groups`, with a fit for each.
    """
    return _inputs("polynomial", x, y, weights, missing, by).fit(
        lambda sample: least_squares.polynomial(sample, degree, ridge, collinear)
    )


def logistic(
    x: Any,
    y: Any,
    *,
    intercept: bool = True,
    ridge: float | str = 0.0,
    firth: bool | str = False,
    collinear: str = "raise",
    solver: str = "newton",
    rate: float | None = None,
    epochs: int | None = None,
    standardize: bool = True,
    seed: int = 0,
    weights: Any = None,
    missing: Missing = "raise",
    by: Any = None,
) -> LogisticFit:
    """Logistic regression: the event has probability h(x) = 1/(1 + exp(-θᵀx)). Nothing is penalised unasked.

    Args:
        x: The predictors: a column, a matrix with a row for each observation, or a data frame.
        y: Two labels, of which the larger is the event, or shares of successes from 0 to 1.
        intercept: Add a constant term.
        ridge: Adds ridge·‖θ‖² to the deviance, for the standardised columns' θ. "auto" chooses it by validation error.
        firth: Use Firth's estimate, which is finite and less biased. "auto" uses it only if the classes are separated.
        collinear: "raise" an error at a column that depends on earlier ones, or "drop" it.
        solver: "newton"; "gradient", which is θ := θ + rate·Σ w·(y - h(x))·x; or "stochastic", the same by single rows.
        rate: Of an ascent. None picks steps that converge to Newton's answer.
        epochs: The most passes of an ascent. None means 10,000, or 1,000 for "stochastic".
        standardize: Apply a given `rate` to standardised columns. If False, the rule runs to the letter: from θ = 0,
            on the columns as they are, and through the rows in their order.
        seed: For the order of the rows in stochastic ascent.
        weights: Each row's number of trials. A row of weight 0 is absent.
        missing: "raise" an error at a missing or infinite value, or "drop" its row.
        by: Each row's group, or with a formula its column. The result is then `Groups`, with a fit for each.

    Raises:
        SeparationError: If some terms predict a class perfectly, and there is no penalty.
    """
    inputs = _inputs("logistic", x, y, weights, missing, by, intercept, solver=solver)
    how, intercept = Solver(solver, rate, epochs, standardize, seed), inputs.intercept(intercept)
    return inputs.fit(lambda sample: fit_logistic(sample, intercept, ridge, firth, collinear, how), "binomial")


def perceptron(
    x: Any,
    y: Any,
    *,
    rate: float = 1.0,
    epochs: int = 1000,
    standardize: bool = True,
    shuffle: bool = True,
    average: bool = False,
    seed: int = 0,
    weights: Any = None,
    missing: Missing = "raise",
    by: Any = None,
) -> PerceptronFit:
    """The perceptron: h(x) = 1 if θᵀx ≥ 0, else 0, learnt from θ = 0 by θ := θ + rate·(y - h(x))·x.

    It stops after a pass with no mistakes. If `epochs` run out first, it warns and returns the best weights seen.

    Args:
        x: The predictors: a column, a matrix with a row for each observation, or a data frame.
        y: Two labels, of which the larger is class 1.
        rate: The size of an update.
        epochs: The most passes through the rows.
        standardize: Apply the rule to standardised columns. Coefficients are in the data's units either way.
        shuffle: Visit the rows in a new random order in each pass.
        average: Return the mean of the weights after every visit, which is steadier where classes overlap.
        seed: For the shuffling.
        weights: A factor on each row's update. A row of weight 0 is absent.
        missing: "raise" an error at a missing or infinite value, or "drop" its row.
        by: Each row's group, or with a formula its column. The result is then `Groups`, with a fit for each.
    """
    rule = Rule(rate, epochs, standardize, shuffle, average, seed)
    inputs = _inputs("perceptron", x, y, weights, missing, by)
    return inputs.fit(lambda sample: fit_perceptron(sample, rule), "classes")
