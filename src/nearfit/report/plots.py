"""Pictures of a local fit."""

from typing import Any

import numpy as np
from matplotlib import dates, ticker
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap, LogNorm

from nearfit.data.arrays import Floats
from nearfit.data.axis import Axis
from nearfit.data.options import one_of
from nearfit.data.sample import Coordinates, count
from nearfit.local.fit import LocalFit
from nearfit.report.summary import coverage

KINDS = "fit", "selection", "residuals", "weights"
FIGURE: dict[str, Any] = {"figsize": (9, 5), "layout": "constrained"}

_DATA, _CURVE, _ACCENT = "#5c6670", "#0b6fb8", "#d1495b"
_DENSITY = LinearSegmentedColormap.from_list("density", ["#c9ced3", "#353b41"])
_MOST_DOTS = 20_000  # more rows are drawn as a density


def plot_local(fit: LocalFit, ax: Axes | None, kind: str, at: Any = None, **band: Any) -> Axes:
    one_of(kind, "kind", KINDS)
    if kind == "selection" and fit.selection is None:
        raise ValueError('there is no selection to plot, as the smoothing was given; fit with "auto"')
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(**FIGURE)[1]
    if kind == "selection":
        _selection(fit, ax)
    else:
        _label(
            ax, fit.sample.axes[0], f"residual of {fit.sample.response}" if kind == "residuals" else fit.sample.response
        )
        if kind == "fit":
            _fit(fit, ax, **band)
        elif kind == "residuals":
            _residuals(fit, ax)
        else:
            _weights(fit, ax, at)
    return ax


def _place(axis: Axis, coordinates: Floats) -> Any:
    """What Matplotlib is given for some coordinates."""
    return coordinates + axis.origin / 86_400 if axis.kind == "durations" else axis.values(coordinates)


def _label(ax: Axes, axis: Axis, response: str) -> None:
    ax.set_xlabel(axis.name + " (days)" * (axis.kind == "durations"), parse_math=False)
    ax.set_ylabel(response, parse_math=False)
    if axis.kind == "dates":
        locator = dates.AutoDateLocator(tz=axis.time_zone())  # type: ignore[no-untyped-call]
        ax.xaxis.set_major_locator(locator)
        ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator, tz=axis.time_zone()))  # type: ignore[no-untyped-call]


def _legend(ax: Axes) -> None:
    """Above the axes, where it hides nothing and needs no slow search for room."""
    ax.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=3, frameon=False, fontsize="small", borderaxespad=0.2)


def _rows(ax: Axes, axis: Axis, x: Floats, y: Floats, curve: Floats, label: str = "data") -> None:
    """Dots or a density. Outliers that would flatten the picture are counted, not drawn."""
    low, high = np.quantile(y[:: y.size // 100_000 + 1], [0.02, 0.98], method="nearest")
    low, high = min(low, curve.min()), max(high, curve.max())
    reach = (1 if y.size > _MOST_DOTS else 20) * (high - low)
    shown = (y >= low - reach) & (y <= high + reach) if reach else np.ones(y.size, np.bool_)
    if hidden := y.size - np.count_nonzero(shown):
        x, y, label = x[shown], y[shown], f"{label} ({count(int(hidden), 'outlier')} not shown)"
    if y.size <= _MOST_DOTS or x.min() == x.max() or y.min() == y.max():
        size = float(np.clip(150 / np.sqrt(y.size), 2, 16))
        ax.scatter(_place(axis, x), y, s=size, c=_DATA, alpha=0.6, linewidths=0, label=label, rasterized=y.size > 5000)
        return
    shape = 200, 360
    edges = [np.linspace(values.min(), values.max(), bins + 1) for values, bins in zip((y, x), shape, strict=True)]
    row, column = (
        np.minimum(((values - each[0]) / (each[1] - each[0])).astype(np.intp), each.size - 2)
        for values, each in zip((y, x), edges, strict=True)
    )
    counts = np.bincount(row * shape[1] + column, minlength=shape[0] * shape[1]).reshape(shape)
    norm = LogNorm(1, 4 * counts.max())  # leaves the darkest greys out, so that the curve stands out
    ax.pcolormesh(_place(axis, edges[1]), edges[0], counts, cmap=_DENSITY, norm=norm, rasterized=True)
    ax.scatter([], [], s=16, marker="s", c=_DATA, label=label.replace("data", "density of the data"))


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
    _rows(ax, axis, fit.sample.x[0], fit.sample.y, curve)
    ax.plot(
        _place(axis, grid),
        curve,
        color=_CURVE,
        linewidth=1 if fit.trace > 100 else 1.8,
        label=f"{fit.name}, {smoothing}",
    )
    if interval:
        # A band can be vast in a gap between rows. It may stretch the picture by a quarter on each side.
        low, high = ax.dataLim.intervaly
        limits = low - (high - low) / 4, high + (high - low) / 4
        label = coverage(level, band, interval.method)
        ax.fill_between(_place(axis, grid), np.clip(interval.lower, *limits), np.clip(interval.upper, *limits),
                        color=_CURVE, alpha=0.25, linewidth=0, label=label)  # fmt: skip
        if interval.lower.min() < limits[0]:
            ax.set_ylim(bottom=limits[0])
        if interval.upper.max() > limits[1]:
            ax.set_ylim(top=limits[1])
    _legend(ax)


def _counted(fit: LocalFit, by_input_row: Floats) -> Floats:
    places = fit.sample.places
    return by_input_row if places is None else by_input_row[places[: fit.sample.y.size]]


def _residuals(fit: LocalFit, ax: Axes) -> None:
    _rows(ax, fit.sample.axes[0], fit.sample.x[0], _counted(fit, fit.residuals), np.zeros(1), "residuals")
    ax.axhline(0, color=_CURVE, linewidth=1)
    _legend(ax)


def _weights(fit: LocalFit, ax: Axes, at: Any) -> None:
    axis, x, y = fit.sample.axes[0], fit.sample.x[0], fit.sample.y
    point = Coordinates(np.array([np.median(x)])) if at is None else at
    weights, coefficients = _counted(fit, fit.weights_at(point)), fit.local_coef(point)[0]
    query, grid = fit.sample.read_points(point)[0][0], _grid(fit)
    curve = fit.predict(Coordinates(grid))
    _rows(ax, axis, x, y, curve)
    ax.plot(_place(axis, grid), curve, color=_CURVE, linewidth=1, label="fit")
    weights /= weights.max()
    near = np.flatnonzero(weights > 0.01)
    stretch = np.linspace(min(x[near].min(), query[0]), max(x[near].max(), query[0]), 100)
    near, limits = near[:: near.size // 1500 + 1], ax.get_ylim()
    ax.scatter(_place(axis, x[near]), y[near], s=weights[near] * np.clip(2000 / near.size, 14, 90), c=_ACCENT,
               alpha=0.45, linewidths=0, label="rows, with area as weight")  # fmt: skip
    local = np.polynomial.polynomial.polyval(stretch - query, coefficients)
    ax.plot(_place(axis, stretch), local, color="black", linewidth=1.6, label="local polynomial")
    ax.plot(_place(axis, query), coefficients[:1], "o", color="white", markeredgecolor="black", label="query")
    ax.set_ylim(min(limits[0], coefficients[0]), max(limits[1], coefficients[0]))
    if 20 * np.ptp(stretch) < np.ptp(x) and np.ptp(stretch):  # a narrow window would be a speck
        view = query + np.array([-3, 3]) * np.ptp(stretch)
        ax.set_xlim(*_place(axis, view))
        seen = np.append(y[(x >= view[0]) & (x <= view[1])], coefficients[0]).clip(*ax.get_ylim())
        ax.set_ylim(seen.min() - np.ptp(seen) / 10 - 1e-12, seen.max() + np.ptp(seen) / 10 + 1e-12)
    _legend(ax)


def _selection(fit: LocalFit, ax: Axes) -> None:
    selection = fit.selection
    assert selection is not None
    ax.plot(selection.candidates, selection.training_error, ".-", color=_DATA, label="training")
    ax.plot(
        selection.candidates, selection.validation_error, ".-", color=_CURVE, label=f"validation, {selection.method}"
    )
    ax.axvline(selection.chosen, color=_ACCENT, linestyle="--", linewidth=1, label=f"chosen: {selection.chosen:.3g}")
    ax.set_xscale("log")
    if selection.validation_error.max() > 10 * selection.validation_error.min() > 0:
        ax.set_yscale("log")
    ax.xaxis.set_major_formatter(ticker.FormatStrFormatter("%g"))
    in_days = selection.parameter == "tau" and fit.sample.axes[0].kind != "numbers"
    ax.set_xlabel(f"← overfits          {selection.parameter}{' (days)' * in_days}          underfits →")
    ax.set_ylabel("mean squared error")
    _legend(ax)
