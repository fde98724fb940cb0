"""Everything that the script draws for one fit along one predictor, as plain data."""

import itertools
from typing import Any, NamedTuple

import numpy as np
from matplotlib import ticker
from matplotlib.figure import Figure

from nearfit.core.fit import Fit
from nearfit.data.arrays import Floats, Indices
from nearfit.data.sample import Coordinates, Sample, count
from nearfit.local.fit import LocalFit
from nearfit.report.curves import draw_band
from nearfit.report.drawing import draw_rows, label_axis, label_response, place
from nearfit.report.page.frame import STEPS, Side, round_points, spelt
from nearfit.report.page.ladder import Ladder, ladder_of
from nearfit.report.page.windows import flag_meanings, kernel_of, windows_of
from nearfit.report.plots import _dimensions
from nearfit.report.words import Band, coverage, group_name
from nearfit.workflows.compare import Loss
from nearfit.workflows.groups import Groups

Scene = dict[str, Any]


class Detail(NamedTuple):
    """The most that a scene holds of each. These bound the size of the page, whatever the number of rows."""

    dots: int
    rungs: int
    queries: int
    curve_points: int

    @classmethod
    def shared_by(cls, scenes: int) -> "Detail":
        return cls(5000 // scenes, 22 if scenes == 1 else 10, max(161 // scenes, 41), min(2400, 5000 // scenes))


_MOST_GROUPS, _LEAST_CURVE_POINTS = 10, 600


def domain_of(fit: Fit) -> Sample | None:
    """The sample whose one predictor the curve runs along. Windows are even only in what a local fit smooths."""
    smooths_one = isinstance(fit, LocalFit) and len(fit.sample.axes) == 1
    if fit.name == "perceptron" or not (smooths_one or _dimensions(fit) == 1):
        return None
    domain = fit.sample if smooths_one else fit.sample.source
    return domain if np.ptp(domain.limits[0]) else None


def _setting(ladder: Ladder, value: float) -> str:
    return ladder.fit.sample.axes[0].describe(value) if ladder.parameter == "tau" else f"{value:.4g}"


def _errors(ladder: Ladder) -> Scene:
    """The chart of both errors, and the words for each rung."""
    ax, by_degree = Figure(figsize=(4, 2.4)).subplots(), ladder.parameter == "degree"
    x, y, least = Side(ax.xaxis), Side(ax.yaxis), ladder.validation[ladder.best]
    both = np.stack([ladder.training, ladder.validation])
    # An interpolating fit has no training error, and a wild one a vast validation error. Both may leave the chart.
    shown = both.clip(least / 30, least * 1000) if least else both
    ax.plot(ladder.values, np.nan_to_num(shown.T, nan=np.nanmin(shown)))
    x.drawn.set_major_locator(ticker.MaxNLocator(integer=True)) if by_degree else x.make_logarithmic()
    if np.nanmax(shown) > 10 * np.nanmin(shown) > 0:
        y.make_logarithmic()
    in_days = ladder.parameter == "tau" and ladder.fit.sample.axes[0].kind != "numbers"
    ax.set(xlabel=ladder.parameter + " (days)" * in_days, ylabel=Loss.common_to([ladder.fit]).name)
    return {
        "parameter": ladder.parameter,
        "ends": ["underfits", "overfits"][:: 1 if by_degree else -1],
        "method": ladder.method,
        "best": ladder.best,
        "x": x.described(),
        "y": y.described(),
        "along": x.places(ladder.values),
        "settings": [_setting(ladder, value) for value in ladder.values],
        "verdicts": [ladder.verdict(rung) for rung in range(ladder.values.size)],
    } | {
        name: {"places": y.places(errors), "texts": [None if np.isnan(each) else f"{each:.5g}" for each in errors]}
        for name, errors in zip(("training", "validation"), both, strict=True)
    }


def _some_rows(domain: Sample, most: int) -> Indices:
    """In the order of x and y, which tells nothing of the order of the input."""
    rows = np.random.default_rng(0).choice(domain.y.size, min(domain.y.size, most), replace=False)
    return np.asarray(rows[np.lexsort([domain.y[rows], domain.x[0, rows]])])


def _scene(fit: Any, domain: Sample, band: Band, detail: Detail) -> Scene:
    axis, rows = domain.axes[0], _some_rows(domain, detail.dots)
    queries, names = round_points(axis, *domain.limits[0], detail.queries)
    size = min(max(round(3 * fit.trace), _LEAST_CURVE_POINTS), detail.curve_points)
    grid = np.union1d(np.linspace(*domain.limits[0], size), queries)
    points = Coordinates(grid) if domain is fit.sample else fit.sample.at(grid[None])
    at_queries, interval = np.searchsorted(grid, queries), fit.interval(points, *band) if fit.has_band else None

    ax, own, seen = Figure(figsize=(8, 4)).subplots(), fit.predict(points), domain.y[rows]
    # A curve that swings far out may leave the chart, rather than flatten the data.
    tame = own.clip(seen.min() - np.ptp(seen) / 2, seen.max() + np.ptp(seen) / 2) if rows.size else own
    draw_rows(ax, axis, domain.x[0, rows], seen, tame)
    ax.plot(place(axis, grid), tame)
    if interval:
        draw_band(ax, place(axis, grid), interval.lower, interval.upper, "")
    ax.margins(x=0.02)
    label_axis(ax.xaxis, axis)
    label_response(ax, fit)
    x, y = Side(ax.xaxis), Side(ax.yaxis)

    def step(rung: Fit) -> Scene:
        curve: Floats = own if rung is fit else rung.predict(points)
        windows = windows_of(rung, queries, rows, x, y) if has_windows and isinstance(rung, LocalFit) else None
        return {"curve": y.places(curve), "values": spelt(curve[at_queries], y.extent), "windows": windows}

    has_windows, ladder = isinstance(fit, LocalFit) and domain is fit.sample, ladder_of(fit, detail.rungs)
    rungs = map(ladder.rung, range(ladder.values.size)) if ladder else [fit]
    heights = y.places(seen)
    outside = sum(not 0 <= height <= STEPS for height in heights)
    return {
        "x": x.described(),
        "y": y.described(),
        "predictor": ax.get_xlabel(),
        "dots": {
            "x": x.places(place(axis, domain.x[0, rows])),
            "y": heights,
            "all": rows.size == domain.y.size,
            "label": f"{rows.size:,} of " * (rows.size < domain.y.size)
            + count(domain.y.size, "row")
            + f" ({count(outside, 'outlier')} not shown)" * bool(outside),
        },
        "grid": x.places(place(axis, grid)),
        "queries": {"places": at_queries.tolist(), "names": names},
        "band": interval
        and {
            "label": coverage(fit, interval.level, interval.kind, interval.method),
            "bounds": [y.places(bound) for bound in (interval.lower, interval.upper)],
            "texts": [spelt(bound[at_queries], y.extent) for bound in (interval.lower, interval.upper)],
        },
        "kernel": kernel_of(fit) if has_windows else None,
        "flags": flag_meanings(),
        "interpolated": fit.settings.get("surface") == "interpolate" or bool(fit.settings.get("delta")),
        "steps": [step(rung) for rung in rungs],
        "own": ladder.own if ladder else 0,
        "errors": ladder and _errors(ladder),
    }


def scenes_of(fitted: Fit | Groups, band: Band) -> list[Scene]:
    """One for a fit or for each of the first groups, where there is a curve to follow."""
    if isinstance(fitted, Fit):
        return [_scene(fitted, domain, band, Detail.shared_by(1))] if (domain := domain_of(fitted)) else []
    by = ", ".join(fitted.by) + f" (the first {_MOST_GROUPS} of {len(fitted):,})" * (len(fitted) > _MOST_GROUPS)
    return [
        {"by": by, "group": group_name(label)}
        | _scene(fit, domain, band, Detail.shared_by(min(len(fitted), _MOST_GROUPS)))
        for label, fit in itertools.islice(fitted.items(), _MOST_GROUPS)
        if (domain := domain_of(fit))
    ]
