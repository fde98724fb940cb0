"""What all pictures share: colours, axes with dates, legends and the rows themselves."""

import math
from typing import Any

import matplotlib.axis
import numpy as np
from matplotlib import dates
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap, LogNorm

from nearfit.core.fit import Fit
from nearfit.data.arrays import Floats
from nearfit.data.axis import Axis
from nearfit.data.outcomes import event
from nearfit.data.sample import count

DATA, CURVE, ACCENT = "#5c6670", "#0b6fb8", "#d1495b"
_DENSITY = LinearSegmentedColormap.from_list("density", ["#c9ced3", "#353b41"])
FIGURE: dict[str, Any] = {"figsize": (9, 5), "layout": "constrained"}
_MOST_DOTS = 20_000  # more rows are drawn as a density


def new_axes() -> Axes:
    from matplotlib import pyplot

    return pyplot.subplots(**FIGURE)[1]  # type: ignore[no-any-return]


def panels(ax: Axes, number: int, **shared: Any) -> np.ndarray:
    """Axes that take the place of `ax`."""
    columns = number if number <= 3 else math.ceil(math.sqrt(number))
    whole = ax.get_subplotspec() or ax.figure.add_gridspec(1, 1)[0]
    grid = np.ravel(whole.subgridspec(math.ceil(number / columns), columns).subplots(**shared))
    for unused in ax, *grid[number:]:
        unused.remove()
    return grid[:number]


def label_response(ax: Axes, fit: Fit) -> None:
    ax.set_ylabel(response(fit), parse_math=False)


def response(fit: Fit) -> str:
    if fit.sample.labels is None:
        return fit.sample.response
    return f"{'whether' if fit.name == 'perceptron' else 'probability that'} {event(fit.sample)}"


def place(axis: Axis, coordinates: Floats) -> Any:
    """What Matplotlib is given for some coordinates."""
    return coordinates + axis.origin / 86_400 if axis.kind == "durations" else axis.values(coordinates)


def label_axis(side: matplotlib.axis.Axis, axis: Axis) -> None:
    side.set_label_text(axis.name + " (days)" * (axis.kind == "durations"), parse_math=False)
    if axis.kind == "text":
        side.set_ticks(
            range(len(axis.labels))[:: len(axis.labels) // 12 + 1],
            axis.labels[:: len(axis.labels) // 12 + 1],
            parse_math=False,
        )
    if axis.kind == "dates":
        locator = dates.AutoDateLocator(tz=axis.time_zone())  # type: ignore[no-untyped-call]
        side.set_major_locator(locator)
        side.set_major_formatter(dates.ConciseDateFormatter(locator, tz=axis.time_zone()))  # type: ignore[no-untyped-call]


def add_legend(ax: Axes, columns: int = 3) -> None:
    """Above the axes, where it hides nothing and needs no slow search for room."""
    legend = ax.legend(
        loc="lower left", bbox_to_anchor=(0, 1), ncols=columns, frameon=False, fontsize="small", borderaxespad=0.2
    )
    for text in legend.get_texts():
        text.set_parse_math(False)


def draw_rows(ax: Axes, axis: Axis, x: Floats, y: Floats, curve: Floats, label: str = "data") -> None:
    """Dots or a density. Outliers that would flatten the picture are counted, not drawn."""
    if not y.size:  # a saved global fit has no rows
        return
    low, high = np.quantile(y[:: y.size // 100_000 + 1], [0.02, 0.98], method="nearest")
    low, high = min(low, curve.min()), max(high, curve.max())
    reach = (1 if y.size > _MOST_DOTS else 20) * (high - low)
    shown = (y >= low - reach) & (y <= high + reach) if reach else np.ones(y.size, np.bool_)
    if hidden := y.size - np.count_nonzero(shown):
        x, y, label = x[shown], y[shown], f"{label} ({count(int(hidden), 'outlier')} not shown)"
    if y.size <= _MOST_DOTS or x.min() == x.max() or y.min() == y.max():
        size = float(np.clip(150 / np.sqrt(y.size), 2, 16))
        ax.scatter(place(axis, x), y, s=size, c=DATA, alpha=0.6, linewidths=0, label=label, rasterized=y.size > 5000)
        return
    shape = 200, 360
    edges = [np.linspace(values.min(), values.max(), bins + 1) for values, bins in zip((y, x), shape, strict=True)]
    row, column = (
        np.minimum(((values - each[0]) / (each[1] - each[0])).astype(np.intp), each.size - 2)
        for values, each in zip((y, x), edges, strict=True)
    )
    counts = np.bincount(row * shape[1] + column, minlength=shape[0] * shape[1]).reshape(shape)
    norm = LogNorm(1, 4 * counts.max())  # leaves the darkest greys out, so that the curve stands out
    ax.pcolormesh(place(axis, edges[1]), edges[0], counts, cmap=_DENSITY, norm=norm, rasterized=True)
    ax.scatter([], [], s=16, marker="s", c=DATA, label=label.replace("data", "density of the data"))
