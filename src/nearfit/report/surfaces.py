"""Pictures of a fit on several predictors."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap

from nearfit.core.fit import Fit
from nearfit.data.arrays import Floats
from nearfit.data.sample import Coordinates, Sample
from nearfit.data.scale import subsample
from nearfit.local.fit import LocalFit
from nearfit.report.curves import interval_to_draw, shown_rows
from nearfit.report.drawing import ACCENT, CURVE, DATA, add_legend, label_axis, panels, place, response
from nearfit.report.words import Band

_STEPS = 80  # on each side of the grid
_MOST_DOTS = 1500
_MOST_SLICES = 12
_RINGED: dict[str, Any] = {"edgecolors": "black", "linewidths": 0.3}


def _label_plane(fit: Fit, ax: Axes) -> None:
    for side, axis in zip((ax.xaxis, ax.yaxis), fit.sample.source.axes, strict=True):
        label_axis(side, axis)
    add_legend(ax)


def _places(fit: Fit, points: Any) -> tuple[Any, Any]:
    return place(fit.sample.source.axes[0], points[0]), place(fit.sample.source.axes[1], points[1])


def _some(count: int) -> Any:
    return np.random.default_rng(0).choice(count, min(count, _MOST_DOTS), replace=False)


def _among_rows(sample: Sample, grid: Floats) -> Any:
    """Which points are near a row. Elsewhere the surface is a guess, whose extremes would take up all the colours."""
    from scipy.spatial import KDTree

    (low, high), rows = np.array(sample.limits).T, sample.x[:, :: sample.y.size // 50_000 + 1]
    extent = np.where(high > low, high - low, 1)
    distances, _ = KDTree((rows.T - low) / extent).query((grid.T - low) / extent)
    return distances < max(0.08, 1.5 / np.sqrt(rows.shape[1]))


def _dot_size(dots: int) -> float:
    return float(np.clip(400 / np.sqrt(dots + 1), 6, 36))


def _draw_classes(fit: Fit, ax: Axes, mesh: tuple[Any, Any], heights: Floats, rows: Any) -> Any:
    """The probability in shades of the two classes' colours, and the boundary where it is ½."""
    sample, shades = fit.sample.source, LinearSegmentedColormap.from_list("classes", [CURVE, "white", ACCENT])
    levels = np.linspace(-1e-9, 1 + 1e-9, 3 if fit.name == "perceptron" else 11)
    filled = ax.contourf(*mesh, heights, levels=levels, cmap=shades, alpha=0.45)
    if np.nanmin(heights) < 0.5 < np.nanmax(heights):
        ax.contour(*mesh, heights, [0.5], colors="black", linewidths=1.4)
        ax.plot([], [], color="black", linewidth=1.4, label="decision boundary")
    dots = _places(fit, sample.x[:, rows])
    ax.scatter(*dots, c=sample.y[rows], cmap=shades, vmin=0, vmax=1, s=_dot_size(rows.size), **_RINGED)
    for colour, name in zip((CURVE, ACCENT), np.asarray(sample.labels).tolist(), strict=True):
        ax.plot([], [], "o", color=colour, markersize=4, label=f" {sample.response} = {name}")
    return filled


def draw_contours(fit: Fit, ax: Axes) -> None:
    sample, name = shown_rows(fit)
    rows, is_local = _some(sample.y.size), isinstance(fit, LocalFit)
    steps = _STEPS if is_local else 5 * _STEPS
    lines = [np.linspace(low, high if high > low else low + 1, steps) for low, high in sample.limits]
    grid = np.reshape(np.meshgrid(*lines), (2, -1))
    may_swing = is_local or fit.name == "polynomial"
    heights, near = np.full(steps**2, np.nan), _among_rows(sample, grid) if may_swing and rows.size else slice(None)
    heights[near] = fit.predict(fit.sample.at(grid[:, near]))
    if sample.labels is not None:
        filled = _draw_classes(fit, ax, _places(fit, lines), heights.reshape(steps, steps), rows)
    else:
        filled = ax.contourf(*_places(fit, lines), heights.reshape(steps, steps), levels=14)
        ax.contour(filled, colors="white", linewidths=0.4, linestyles="solid")
        low, high = filled.get_clim()
        if rows.size < sample.y.size:
            name = f"{rows.size:,} of {sample.y.size:,} {name.replace('data', 'rows')}"
        dots = _places(fit, sample.x[:, rows])
        ax.scatter(*dots, c=sample.y[rows], vmin=low, vmax=high, label=name, s=_dot_size(rows.size), **_RINGED)
    if fit.name != "perceptron":
        bar = ax.figure.colorbar(filled, ax=ax, format=None if sample.labels is None else "{x:z.1f}")
        bar.set_label(f"{fit.name} of {sample.response}" if sample.labels is None else response(fit), parse_math=False)
    _label_plane(fit, ax)


def _slices(sample: Sample, source: Sample) -> tuple[list[Floats], Floats]:
    """For each column the values to show, and the one that it is held at: its median, or its commonest level."""
    lines, held = [], []
    for axis, some, limits in zip(source.axes, subsample(source.x), source.limits, strict=True):
        some = some if some.size else np.linspace(*limits, 101)
        if (levels := sample.levels_of(axis)) is None:
            low, middle, high = np.quantile(some, [0.01, 0.5, 0.99], method="nearest")
            lines.append(np.linspace(low, high, _STEPS) if high > low else np.linspace(*limits, _STEPS))
        else:
            is_text = axis.kind == "text"
            lines.append(np.arange(len(levels)) * 1.0 if is_text else np.array(levels, np.float64) + axis.zero)
            middle = max(lines[-1][:100], key=lambda level: np.count_nonzero(some == level))
        held.append(middle)
    return lines, np.array(held)


def draw_slices(fit: Any, ax: Axes, band: Band) -> np.ndarray:
    """The fit along each predictor, with the others held. Ticks below it mark the rows."""
    source = shown_rows(fit)[0]
    lines, held = _slices(fit.sample, source)
    shown = source.axes[:_MOST_SLICES]
    grid = panels(ax, len(shown), sharey=True)
    bands = []
    for j, (panel, axis) in enumerate(zip(grid, shown, strict=True)):
        points = np.tile(held[:, None], lines[j].size)
        points[j], along, is_level = lines[j], place(axis, lines[j]), fit.sample.levels_of(axis) is not None
        interval = interval_to_draw(fit, new := fit.sample.at(points), band)
        panel.plot(along, interval.fit if interval else fit.predict(new), "o" if is_level else "-", color=CURVE)
        if interval and is_level:
            panel.vlines(along, interval.lower, interval.upper, color=CURVE, alpha=0.4, linewidth=4)
        elif interval:
            bands.append((panel, along, interval.lower, interval.upper))
        ticks = place(axis, subsample(source.x[j], 200).clip(lines[j].min(), lines[j].max()))
        floor, alpha = np.full(ticks.size, 0.03), 0.4 * (not is_level)
        panel.plot(ticks, floor, "|", color=DATA, alpha=alpha, transform=panel.get_xaxis_transform())
        label_axis(panel.xaxis, axis)
    low, high = grid[0].get_ylim()
    limits = low - (high - low) / 4, high + (high - low) / 4
    for panel, along, *bounds in bands:  # as on one predictor, a vast band must not flatten the curves
        panel.fill_between(along, *np.clip(bounds, *limits), color=CURVE, alpha=0.25, linewidth=0)
    title = response(fit) + ", with the others at their medians" * (held.size > 1)
    title += f"; the first {len(shown)} of {held.size}" * (len(shown) < held.size)
    grid[0].set_title(title, loc="left", fontsize="small", parse_math=False)
    return grid


def draw_weights(fit: LocalFit, ax: Axes, at: Any) -> None:
    sample = fit.sample
    if len(sample.axes) > 2:
        raise ValueError("a query's weights can be drawn for one or two predictors")
    point = Coordinates(np.median(sample.x, axis=1, keepdims=True)) if at is None else at
    rows, weights = _some(sample.y.size), sample.counted(fit.weights_at(point))
    dots = _places(fit, sample.x[:, rows])
    ax.scatter(*dots, s=6, c="#9aa1a8", linewidths=0, label="data")
    ax.scatter(*dots, s=70 * weights[rows] / weights.max(), c=ACCENT, alpha=0.45, linewidths=0, label="area as weight")
    ax.plot(*_places(fit, sample.read_points(point)[0]), "o", color="white", markeredgecolor="black", label="query")
    _label_plane(fit, ax)
