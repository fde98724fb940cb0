"""Pictures of a local fit."""

import warnings
from typing import Any

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes

from nearfit.core.fit import NearfitWarning
from nearfit.data.arrays import Floats
from nearfit.data.options import one_of
from nearfit.data.sample import Coordinates
from nearfit.local.fit import LocalFit
from nearfit.report import surfaces
from nearfit.report.drawing import ACCENT, CURVE, DATA, add_legend, draw_rows, label_axis, place
from nearfit.report.summary import coverage

KINDS = "fit", "selection", "residuals", "weights"
FIGURE: dict[str, Any] = {"figsize": (9, 5), "layout": "constrained"}


def plot(fit: Any, ax: Axes | None, kind: str, at: Any = None, **band: Any) -> Axes:
    one_of(kind, "kind", KINDS)
    if kind == "selection" and fit.selection is None:
        raise ValueError('there is no selection to plot, as the smoothing was given; fit with "auto"')
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(**FIGURE)[1]
    if kind == "selection":
        _selection(fit, ax)
    elif len(fit.sample.axes) > 1:
        surfaces.plot_surface(fit, ax, kind, at)
    else:
        label_axis(ax.xaxis, fit.sample.axes[0])
        ax.set_ylabel("residual of " * (kind == "residuals") + fit.sample.response, parse_math=False)
        if kind == "fit":
            _fit(fit, ax, **band)
        elif kind == "residuals":
            _residuals(fit, ax)
        else:
            _weights(fit, ax, at)
    return ax


def _grid(fit: LocalFit) -> Floats:
    """Enough points to show every wiggle, both where the rows are dense and between them."""
    x, size = fit.sample.x[0], int(np.clip(3 * fit.trace, 300, 3000))
    return np.union1d(np.linspace(x.min(), x.max(), size), np.sort(x[:: x.size // size + 1]))


def _fit(fit: LocalFit, ax: Axes, level: float = 0.95, band: str = "confidence", method: str | None = None) -> None:
    axis, grid = fit.sample.axes[0], _grid(fit)
    smoothing = (
        f"tau = {axis.describe(fit.settings['tau'])}" if "tau" in fit.settings else f"span = {fit.settings['span']:.3g}"
    )
    interval = fit.interval(Coordinates(grid), level, band, method) if fit.has_band else None
    curve = interval.fit if interval else fit.predict(Coordinates(grid))
    draw_rows(ax, axis, fit.sample.x[0], fit.sample.y, curve)
    ax.plot(
        place(axis, grid), curve, color=CURVE, linewidth=1 if fit.trace > 100 else 1.8, label=f"{fit.name}, {smoothing}"
    )
    if interval:
        # A band can be vast in a gap between rows. It may stretch the picture by a quarter on each side.
        low, high = ax.dataLim.intervaly
        limits = low - (high - low) / 4, high + (high - low) / 4
        label = coverage(level, band, interval.method)
        ax.fill_between(place(axis, grid), np.clip(interval.lower, *limits), np.clip(interval.upper, *limits),
                        color=CURVE, alpha=0.25, linewidth=0, label=label)  # fmt: skip
        if interval.lower.min() < limits[0]:
            ax.set_ylim(bottom=limits[0])
        if interval.upper.max() > limits[1]:
            ax.set_ylim(top=limits[1])
    add_legend(ax)


def _residuals(fit: LocalFit, ax: Axes) -> None:
    draw_rows(ax, fit.sample.axes[0], fit.sample.x[0], fit.sample.counted(fit.residuals), np.zeros(1), "residuals")
    ax.axhline(0, color=CURVE, linewidth=1)
    add_legend(ax)


def _weights(fit: LocalFit, ax: Axes, at: Any) -> None:
    axis, x, y = fit.sample.axes[0], fit.sample.x[0], fit.sample.y
    point = Coordinates(np.array([np.median(x)])) if at is None else at
    weights, coefficients = fit.sample.counted(fit.weights_at(point)), fit.local_coef(point)[0]
    query, grid = fit.sample.read_points(point)[0][0], _grid(fit)
    with warnings.catch_warnings(action="ignore", category=NearfitWarning):  # the query has had its warning
        curve = fit.predict(Coordinates(grid))
    draw_rows(ax, axis, x, y, curve)
    ax.plot(place(axis, grid), curve, color=CURVE, linewidth=1, label="fit")
    weights /= weights.max()
    near = np.flatnonzero(weights > 0.01)
    stretch = np.linspace(min(x[near].min(), query[0]), max(x[near].max(), query[0]), 100)
    near, limits = near[:: near.size // 1500 + 1], ax.get_ylim()
    ax.scatter(place(axis, x[near]), y[near], s=weights[near] * np.clip(2000 / near.size, 14, 90), c=ACCENT,
               alpha=0.45, linewidths=0, label="rows, with area as weight")  # fmt: skip
    local = np.polynomial.polynomial.polyval(stretch - query, coefficients)
    ax.plot(place(axis, stretch), local, color="black", linewidth=1.6, label="local polynomial")
    ax.plot(place(axis, query), coefficients[:1], "o", color="white", markeredgecolor="black", label="query")
    ax.set_ylim(min(limits[0], coefficients[0]), max(limits[1], coefficients[0]))
    if 20 * np.ptp(stretch) < np.ptp(x) and np.ptp(stretch):  # a narrow window would be a speck
        view = query + np.array([-3, 3]) * np.ptp(stretch)
        ax.set_xlim(*place(axis, view))
        seen = np.append(y[(x >= view[0]) & (x <= view[1])], coefficients[0]).clip(*ax.get_ylim())
        ax.set_ylim(seen.min() - np.ptp(seen) / 10 - 1e-12, seen.max() + np.ptp(seen) / 10 + 1e-12)
    add_legend(ax)


def _selection(fit: LocalFit, ax: Axes) -> None:
    selection = fit.selection
    assert selection is not None
    ax.plot(selection.candidates, selection.training_error, ".-", color=DATA, label="training")
    ax.plot(
        selection.candidates, selection.validation_error, ".-", color=CURVE, label=f"validation, {selection.method}"
    )
    ax.axvline(selection.chosen, color=ACCENT, linestyle="--", linewidth=1, label=f"chosen: {selection.chosen:.3g}")
    ax.set_xscale("log")
    if selection.validation_error.max() > 10 * selection.validation_error.min() > 0:
        ax.set_yscale("log")
    ax.xaxis.set_major_formatter(ticker.FormatStrFormatter("%g"))
    in_days = selection.parameter == "tau" and fit.sample.axes[0].kind != "numbers"
    ax.set_xlabel(f"← overfits          {selection.parameter}{' (days)' * in_days}          underfits →")
    ax.set_ylabel("mean squared error")
    add_legend(ax)
