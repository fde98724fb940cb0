"""What a local fit does around each query: the weights that it gives, and the polynomial that it finds.

A table of every row's weight at every query would be too large. The script multiplies its parts instead: the kernel's
height at the row's distance, and the row's own factor.
"""

from typing import Any

import numpy as np

from nearfit.core.families import Family, terms_at
from nearfit.data.arrays import Floats, Indices
from nearfit.data.sample import Coordinates
from nearfit.local.bandwidth import Width
from nearfit.local.engines.flags import Flag
from nearfit.local.fit import LocalFit
from nearfit.local.ordering import Ordering
from nearfit.local.smoother import Rows, Smoother
from nearfit.report.drawing import place
from nearfit.report.page.frame import STEPS, Side

_GAUSSIAN_SHOWN, _GAUSSIAN_TABULATED = 3.0, 30.0  # bandwidths; in a gap, even the nearest rows are far away
_KERNEL_POINTS, _LINE_POINTS = 1501, 17
_NOT_BY_KERNEL = Flag.EMPTY_WINDOW | Flag.WIDENED


def _significant(values: Floats) -> list[float]:
    return [float(f"{value:.4g}") for value in values.tolist()]


def kernel_of(fit: LocalFit) -> dict[str, Any]:
    """Its `heights` at distances from 0 to `end` bandwidths, as `weights_at` has them for rows that lie there."""
    distances = np.linspace(0, 1.0 if fit._model.kernel.compact else _GAUSSIAN_TABULATED, _KERNEL_POINTS)
    ruler = Rows(Ordering(distances), np.zeros(distances.size), None, 1.0)
    heights = Smoother(ruler, Width(1.0), fit._model).weights_at(np.zeros(1))
    return {"heights": _significant(heights), "end": distances[-1]}


def _factors(fit: LocalFit, rows: Indices) -> list[float] | None:
    """Prior times robustness weight, unless all are equal."""
    factors = np.ones(rows.size) if fit.sample.weights is None else fit.sample.weights[rows]
    if fit.robust:
        factors = factors * fit.sample.counted(fit.robustness_weights)[rows]
    return np.round(factors / factors.max(), 3).tolist() if np.ptp(factors) else None


def windows_of(fit: LocalFit, queries: Floats, rows: Indices, x: Side, y: Side) -> dict[str, Any]:
    axis, (low, high) = fit.sample.axes[0], fit.sample.limits[0]
    bandwidths, flags = fit._plain.bandwidth.at(queries), fit.flags(Coordinates(queries))
    reach = bandwidths * (1.0 if fit._model.kernel.compact else _GAUSSIAN_SHOWN)
    ends = np.clip([queries - reach, queries + reach], low, high)
    is_straight = fit.degree < 2 and fit._family == Family.GAUSSIAN
    along = np.linspace(ends[0], ends[1], 2 if is_straight else _LINE_POINTS)
    lines = np.polynomial.polynomial.polyval(along - queries, fit.local_coef(Coordinates(queries)).T, tensor=False)
    lines = terms_at(fit._family, np.ravel(lines).astype(np.float64)).mean.reshape(lines.shape)  # from the link scale
    return {
        "bandwidths": _significant(np.minimum(bandwidths / x.extent, STEPS) * STEPS),
        "described": [axis.describe(bandwidth) for bandwidth in bandwidths],
        "ends": x.places(place(axis, ends.T)),
        "lines": y.places(lines.T),
        "factors": _factors(fit, rows),
        "unweighted": np.flatnonzero(flags & np.uint8(_NOT_BY_KERNEL)).tolist(),
        "flags": flags.tolist(),
    }
