"""Which picture shows what, and on which axes."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from nearfit.core.fit import Fit
from nearfit.core.warnings import collected_warnings, warn
from nearfit.data.options import one_of
from nearfit.local.fit import LocalFit
from nearfit.parametric.least_squares import LinearFit, PolynomialFit, polynomial
from nearfit.parametric.logistic import LogisticFit
from nearfit.parametric.perceptron import PerceptronFit
from nearfit.report import curves, errors, surfaces
from nearfit.report.drawing import new_axes, panels
from nearfit.report.words import Band, group_name
from nearfit.workflows.compare import Comparison, compare
from nearfit.workflows.groups import Groups

_MOST_PANELS = 9
_KINDS: dict[str, Any] = {  # and the fits that have them
    "fit": Fit,
    "residuals": Fit,
    "selection": Fit,
    "learning": Fit,
    "weights": LocalFit,
    "qq": LinearFit,
    "degrees": PolynomialFit,
    "history": LogisticFit | PerceptronFit,
}


def dimensions_of(fit: Fit) -> float:
    """Of the picture's domain. Categories make no line or plane, and so count as more than any."""
    axes = fit.sample.source.axes
    return math.inf if any(fit.sample.levels_of(axis) is not None for axis in axes) else len(axes)


def _draw_panel(fit: Fit, panel: Axes, title: str) -> None:
    """One picture, however many predictors."""
    if dimensions_of(fit) == 1:
        curves.draw_fit(fit, panel, None)
    else:
        (surfaces.draw_contours if dimensions_of(fit) == 2 else curves.draw_against_fitted)(fit, panel)
    panel.legend([], []).remove()
    panel.set_title(title, fontsize="small", parse_math=False)


def plot_groups(groups: Groups, ax: Axes | None, band: Band | None = None) -> Any:
    if dimensions_of(groups._first) == 1:
        curves.draw_groups(groups, ax := ax or new_axes(), band or Band())
        return ax
    grid = panels(ax or new_axes(), min(len(groups), _MOST_PANELS))
    for panel, (label, fit) in zip(grid, groups.items(), strict=False):
        remark = f" (the first {grid.size} of {len(groups):,})" * (panel is grid[0] and grid.size < len(groups))
        _draw_panel(fit, panel, group_name(label) + remark)
    return grid


def plot(fit: Any, ax: Axes | None, kind: str, at: Any = None, band: Band | None = None) -> Any:
    """Returns the axes or, where the picture has panels, an array of them."""
    with collected_warnings() as remarks:
        drawn = _draw(fit, ax, kind, at, band)
    for remark in remarks[:1]:
        warn(remark)
    return drawn


def plot_whole(fitted: Fit | Groups, ax: Axes, band: Band) -> Any:
    """The main picture of a fit, or of groups."""
    return plot_groups(fitted, ax, band) if isinstance(fitted, Groups) else plot(fitted, ax, "fit", band=band)


def _draw(fit: Any, ax: Axes | None, kind: str, at: Any, band: Band | None) -> Any:
    one_of(kind, "kind", [name for name, kinds in _KINDS.items() if isinstance(fit, kinds)])
    if kind == "selection" and fit.selection is None:
        raise ValueError('there is no selection to plot, as nothing was left to choose; fit with "auto"')
    if kind not in ("fit", "selection", "history"):
        fit.sample.check_rows()
    if kind == "weights" and fit.sample.formula:
        raise ValueError("a query's weights can be drawn only where the predictors are plain columns")
    ax, predictors, band = ax or new_axes(), dimensions_of(fit), band or Band()
    if kind == "degrees":
        return plot_comparison(compare(*_other_degrees(fit)), ax, "fits")
    if kind == "fit" and predictors > 2:
        return surfaces.draw_slices(fit, ax, band)
    if kind == "fit":
        curves.draw_fit(fit, ax, band) if predictors == 1 else surfaces.draw_contours(fit, ax)
    elif kind == "weights":
        (curves if predictors == 1 else surfaces).draw_weights(fit, ax, at)
    elif kind == "residuals":
        curves.draw_residuals(fit, ax)
    else:
        others = {"selection": errors.draw_selection, "learning": errors.draw_learning, "qq": errors.draw_quantiles}
        others.get(kind, errors.draw_history)(fit, ax)
    return ax


def _other_degrees(fit: PolynomialFit) -> Sequence[Fit]:
    """One too stiff, the fit's own, and one too flexible."""
    sample = fit.sample
    most = np.unique(sample.x[0]).size - 2 if len(sample.axes) == 1 else fit.degree + 2
    degrees = {int(fit.degree > 1), fit.degree, max(min(fit.degree + 9, most), fit.degree)}
    return [
        fit if degree == fit.degree else polynomial(sample, degree, fit.ridge, "drop") for degree in sorted(degrees)
    ]


def plot_comparison(comparison: Comparison, ax: Axes | None, kind: str) -> Any:
    one_of(kind, "kind", ["errors", "fits"])
    if kind == "errors":
        errors.draw_ranking(comparison, ax := ax or new_axes())
        return ax
    order = np.argsort(comparison.parameters, kind="stable")
    grid = panels(ax or new_axes(), order.size)
    for panel, k in zip(grid, order, strict=True):
        both = f"training {comparison.training[k]:.3g}, validation {comparison.validation[k]:.3g}"
        _draw_panel(comparison.fits[k], panel, f"{comparison.model[k]}: {comparison.verdict[k]}\n{both}")
    return grid
