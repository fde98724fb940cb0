"""statsmodels' `lowess`."""

from typing import Any

import numpy as np

from nearfit.core.threads import in_parallel
from nearfit.data.arrays import Floats
from nearfit.data.columns import Column
from nearfit.data.options import one_of, whole_number
from nearfit.data.sample import read_sample
from nearfit.local.models import StatsmodelsLowessFit


def _vector(source: Any, name: str) -> Column:
    values = np.asarray(source, np.float64)
    if values.ndim != 1:
        raise ValueError(f"{name} must be a vector, but it has shape {values.shape}")
    return Column(name, values)


def _has_no_complete_row(x: Floats, y: Floats) -> bool:
    return x.size == y.size and not (np.isfinite(x) & np.isfinite(y)).any()


def lowess(
    endog: Any,
    exog: Any,
    frac: float = 2 / 3,
    it: int = 3,
    delta: float = 0.0,
    xvals: Any = None,
    is_sorted: bool = False,
    missing: str = "drop",
    return_sorted: bool = True,
) -> Floats:
    """LOWESS with the arguments and results of `statsmodels.nonparametric.smoothers_lowess.lowess`.

    Args:
        endog: The response. It comes first, unlike in `nearfit.lowess`.
        exog: The predictor.
        frac: The share of the rows in each window, from 0 to 1.
        it: The number of passes that take weight from outliers.
        delta: Fit only points about this far apart, and join them by straight lines.
        xvals: Where to evaluate the fit, if not at `exog`.
        is_sorted: Has no effect: rows are sorted if they need it.
        missing: "drop" rows with a missing or infinite value, or raise an error ("raise" or "none").
        return_sorted: Whether to return columns of sorted x and fit, or the fit alone in input order.

    Returns:
        With `xvals`, the fit at each of them. Otherwise see `return_sorted`.
    """
    if not 0 <= frac <= 1:
        raise ValueError(f"frac must be from 0 to 1, not {frac!r}")
    drop = one_of(missing, "missing", ["drop", "raise", "none"]) == "drop"
    x, y = _vector(exog, "exog"), _vector(endog, "endog")
    if drop and xvals is None and _has_no_complete_row(x.values, y.values):  # as in an empty panel of a plot
        return np.empty((0, 2)) if return_sorted else np.full(x.values.size, np.nan)
    sample = read_sample(x, y, None, "drop" if drop else "raise", in_parallel)
    fit = StatsmodelsLowessFit.of(sample, float(frac), whole_number(it, "it", 0), max(0.0, float(delta)))
    if xvals is not None:
        return fit.predict(_vector(xvals, "xvals").values)
    return fit.curve() if return_sorted else fit.predict()
