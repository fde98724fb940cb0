"""Pictures of a local fit on several predictors."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from nearfit.data.arrays import Floats
from nearfit.data.axis import Axis
from nearfit.data.sample import Coordinates
from nearfit.local.fit import LocalFit
from nearfit.report.drawing import ACCENT, CURVE, add_legend, draw_rows, label_axis, place

_STEPS = 80  # on each side of the grid
_MOST_DOTS = 1500


def plot_surface(fit: LocalFit, ax: Axes, kind: str, at: Any) -> None:
    if kind == "residuals" or (kind == "fit" and len(fit.sample.axes) > 2):
        _against_fitted(fit, ax, kind == "residuals")
        return
    if len(fit.sample.axes) > 2:
        raise ValueError("a query's weights can be drawn for one or two predictors")
    for side, axis in zip((ax.xaxis, ax.yaxis), fit.sample.axes, strict=True):
        label_axis(side, axis)
    if kind == "fit":
        _contours(fit, ax)
    else:
        _weights(fit, ax, at)
    add_legend(ax)


def _places(fit: LocalFit, points: Any) -> tuple[Any, Any]:
    return place(fit.sample.axes[0], points[0]), place(fit.sample.axes[1], points[1])


def _some(count: int) -> Any:
    return np.random.default_rng(0).choice(count, min(count, _MOST_DOTS), replace=False)


def _among_rows(fit: LocalFit, grid: Floats) -> Any:
    """Which points are near a row. Elsewhere the surface is a guess, whose extremes would take up all the colours."""
    from scipy.spatial import KDTree

    (low, high), rows = np.array(fit.sample.limits).T, fit.sample.x[:, :: fit.sample.y.size // 50_000 + 1]
    extent = np.where(high > low, high - low, 1)
    distances, _ = KDTree((rows.T - low) / extent).query((grid.T - low) / extent)
    return distances < max(0.08, 1.5 / np.sqrt(rows.shape[1]))


def _contours(fit: LocalFit, ax: Axes) -> None:
    sample = fit.sample
    lines = [np.linspace(low, high if high > low else low + 1, _STEPS) for low, high in sample.limits]
    grid = np.reshape(np.meshgrid(*lines), (2, -1))
    heights, near = np.full(_STEPS**2, np.nan), _among_rows(fit, grid)
    heights[near] = fit.predict(Coordinates(grid[:, near]))
    filled = ax.contourf(*_places(fit, lines), heights.reshape(_STEPS, _STEPS), levels=14)
    ax.contour(filled, colors="white", linewidths=0.4, linestyles="solid")
    rows = _some(sample.y.size)
    low, high = filled.get_clim()
    label = "data" if rows.size == sample.y.size else f"{rows.size:,} of {sample.y.size:,} rows"
    ax.scatter(*_places(fit, sample.x[:, rows]), c=sample.y[rows], vmin=low, vmax=high, label=label,
               s=float(np.clip(400 / np.sqrt(rows.size), 6, 36)), edgecolors="black", linewidths=0.3)  # fmt: skip
    ax.figure.colorbar(filled, ax=ax).set_label(f"{fit.name} of {sample.response}", parse_math=False)


def _weights(fit: LocalFit, ax: Axes, at: Any) -> None:
    sample = fit.sample
    point = Coordinates(np.median(sample.x, axis=1, keepdims=True)) if at is None else at
    rows, weights = _some(sample.y.size), sample.counted(fit.weights_at(point))
    dots = _places(fit, sample.x[:, rows])
    ax.scatter(*dots, s=6, c="#9aa1a8", linewidths=0, label="data")
    ax.scatter(*dots, s=70 * weights[rows] / weights.max(), c=ACCENT, alpha=0.45, linewidths=0, label="area as weight")
    ax.plot(*_places(fit, sample.read_points(point)[0]), "o", color="white", markeredgecolor="black", label="query")


def _against_fitted(fit: LocalFit, ax: Axes, residuals: bool) -> None:
    sample, axis = fit.sample, Axis(f"fitted {fit.sample.response}")
    fitted = sample.counted(fit.fitted)
    ends = np.array([fitted.min(), fitted.max()])
    perfect = 0 * ends if residuals else ends
    draw_rows(
        ax, axis, fitted, sample.y - fitted if residuals else sample.y, perfect, "residuals" if residuals else "data"
    )
    ax.plot(ends, perfect, color=CURVE, linewidth=1, label="a perfect fit")
    label_axis(ax.xaxis, axis)
    ax.set_ylabel("residual of " * residuals + sample.response, parse_math=False)
    add_legend(ax)
