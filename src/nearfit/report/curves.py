"""Pictures of a fit along one predictor."""

import itertools
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from nearfit.core.families import terms_at
from nearfit.core.fit import Fit, Interval
from nearfit.core.warnings import collected_warnings
from nearfit.data.arrays import Floats
from nearfit.data.axis import Axis
from nearfit.data.sample import Coordinates, Sample
from nearfit.data.scale import subsample
from nearfit.local.fit import LocalFit
from nearfit.local.summarised.fit import SummarisedFit
from nearfit.report.drawing import ACCENT, CURVE, add_legend, draw_rows, label_axis, label_response, place
from nearfit.report.words import Band, coverage, group_name
from nearfit.workflows.compare import label
from nearfit.workflows.groups import Groups

_MOST_COLOURS, _MOST_CURVES = 10, 300


def shown_rows(fit: Fit) -> tuple[Sample, str]:
    """What stands for the data in a picture, and its name."""
    if isinstance(fit, SummarisedFit) and not fit.sample.formula:
        return fit._data.sample, "means of cells"
    return fit.sample.source, "data"


def _grid(fit: Fit, sample: Sample) -> Floats:
    """Enough points to show every wiggle, both where the rows are dense and between them."""
    x, size = sample.x[0], int(np.clip(3 * getattr(fit, "trace", 0), 300, 3000))
    return np.union1d(np.linspace(*sample.limits[0], size), x[:: x.size // size + 1])


def interval_to_draw(fit: Any, points: Coordinates, band: Band | None) -> Interval | None:
    """None if none is wanted, or the fit has none."""
    return fit.interval(points, *band) if band and band.kind != "none" and fit.has_band else None


def draw_band(ax: Axes, along: Any, lower: Floats, upper: Floats, label: str) -> None:
    """A band can be vast in a gap between rows. It may stretch the picture by a quarter on each side."""
    low, high = ax.dataLim.intervaly
    limits = low - (high - low) / 4, high + (high - low) / 4
    ax.fill_between(along, lower.clip(*limits), upper.clip(*limits), color=CURVE, alpha=0.25, linewidth=0, label=label)
    if lower.min() < limits[0] < limits[1]:
        ax.set_ylim(bottom=limits[0])
    if upper.max() > limits[1] > limits[0]:
        ax.set_ylim(top=limits[1])


def draw_fit(fit: Any, ax: Axes, band: Band | None) -> None:
    rows, rows_name = shown_rows(fit)
    axis, grid, y = rows.axes[0], _grid(fit, rows), rows.y
    interval = interval_to_draw(fit, points := fit.sample.at(grid[None]), band)
    curve = interval.fit if interval else fit.predict(points)
    draw_rows(ax, axis, rows.x[0], y, curve, rows_name)
    name = f"lwr, tau {axis.describe(fit.tau)}" if fit.name == "lwr" and not fit.sample.formula else label(fit)
    ax.plot(place(axis, grid), curve, color=CURVE, linewidth=1 if getattr(fit, "trace", 0) > 100 else 1.8, label=name)
    if interval:
        covers = coverage(fit, interval.level, interval.kind, interval.method)
        draw_band(ax, place(axis, grid), interval.lower, interval.upper, covers)
    if y.size and np.ptp(curve) > 3 * np.ptp(y) > 0:  # a polynomial that swings out would flatten the data
        ax.set_ylim(y.min() - np.ptp(y) / 2, y.max() + np.ptp(y) / 2)
    label_axis(ax.xaxis, axis)
    label_response(ax, fit)
    add_legend(ax)


def draw_residuals(fit: Fit, ax: Axes) -> None:
    """Against the predictor or, if there are several, against the fitted values."""
    sample, source = fit.sample, fit.sample.source
    if len(source.axes) == 1:
        axis, along = source.axes[0], source.x[0]
    else:
        axis, along = Axis(f"fitted {sample.response}"), sample.counted(fit.fitted)
    draw_rows(ax, axis, along, sample.counted(fit.residuals), np.zeros(1), "residuals")
    ax.axhline(0, color=CURVE, linewidth=1)
    label_axis(ax.xaxis, axis)
    ax.set_ylabel(f"residual of {sample.response}", parse_math=False)
    add_legend(ax)


def draw_against_fitted(fit: Fit, ax: Axes) -> None:
    sample = fit.sample
    axis, fitted = Axis(f"fitted {sample.response}"), sample.counted(fit.fitted)
    ends = np.array([fitted.min(), fitted.max()])
    draw_rows(ax, axis, fitted, sample.y, ends)
    ax.plot(ends, ends, color=CURVE, linewidth=1, label="a perfect fit")
    label_axis(ax.xaxis, axis)
    ax.set_ylabel(sample.response, parse_math=False)
    add_legend(ax)


def draw_groups(groups: Groups, ax: Axes, band: Band) -> None:
    """A few groups get their own colours, rows and bands. Many are thin lines."""
    few = len(groups) <= _MOST_COLOURS
    for number, (name, fit) in enumerate(itertools.islice(groups.items(), _MOST_CURVES)):
        sample, colour = fit.sample.source, f"C{number}" if few else CURVE
        axis, grid = sample.axes[0], _grid(fit, sample)
        points, along = fit.sample.at(grid[None]), place(axis, grid)
        style: Any = {"label": f" {group_name(name)}"} if few else {"alpha": 0.3, "linewidth": 0.7}
        ax.plot(along, fit.predict(points), color=colour, **style)
        if few:
            x, y = (subsample(each, 4000 // len(groups)) for each in (sample.x[0], sample.y))
            ax.scatter(place(axis, x), y, s=6, color=colour, alpha=0.4, linewidths=0)
        if few and (interval := interval_to_draw(fit, points, band)):
            bounds = np.clip([interval.lower, interval.upper], *ax.dataLim.intervaly)
            ax.fill_between(along, *bounds, color=colour, alpha=0.15, linewidth=0)
    if not few:
        ax.plot([], [], color=CURVE, label=f"{min(len(groups), _MOST_CURVES):,} of {len(groups):,} groups")
    label_axis(ax.xaxis, axis)
    label_response(ax, fit)
    add_legend(ax, 5)


def draw_weights(fit: LocalFit, ax: Axes, at: Any) -> None:
    axis, x, y = fit.sample.axes[0], fit.sample.x[0], fit.sample.y
    point = Coordinates(np.array([np.median(x)])) if at is None else at
    weights, coefficients = fit.sample.counted(fit.weights_at(point)), fit.local_coef(point)[0]
    query, grid = fit.sample.read_points(point)[0][0], _grid(fit, fit.sample)
    with collected_warnings():  # the query has had its warning
        curve = fit.predict(Coordinates(grid))
    draw_rows(ax, axis, x, y, curve)
    ax.plot(place(axis, grid), curve, color=CURVE, linewidth=1, label="fit")
    weights /= weights.max()
    near = np.flatnonzero(weights > 0.01)
    stretch = np.linspace(min(x[near].min(), query[0]), max(x[near].max(), query[0]), 100)
    near, limits = near[:: near.size // 1500 + 1], ax.get_ylim()
    ax.scatter(place(axis, x[near]), y[near], s=weights[near] * np.clip(2000 / near.size, 14, 90), c=ACCENT,
               alpha=0.45, linewidths=0, label="rows, with area as weight")  # fmt: skip
    eta = np.polynomial.polynomial.polyval(np.append(stretch, query) - query, coefficients)
    local = terms_at(fit._family, eta).mean
    local, value = local[:-1], local[-1]
    ax.plot(place(axis, stretch), local, color="black", linewidth=1.6, label="local polynomial")
    ax.plot(place(axis, query), [value], "o", color="white", markeredgecolor="black", label="query")
    ax.set_ylim(min(limits[0], value), max(limits[1], value))
    if 20 * np.ptp(stretch) < np.ptp(x) and np.ptp(stretch):  # a narrow window would be a speck
        view = query + np.array([-3, 3]) * np.ptp(stretch)
        ax.set_xlim(*place(axis, view))
        seen = np.append(y[(x >= view[0]) & (x <= view[1])], value).clip(*ax.get_ylim())
        ax.set_ylim(seen.min() - np.ptp(seen) / 10 - 1e-12, seen.max() + np.ptp(seen) / 10 + 1e-12)
    label_axis(ax.xaxis, axis)
    label_response(ax, fit)
    add_legend(ax)
