"""The table that --out writes: some points, with the fit and its band at each."""

import math
from typing import Any

import numpy as np

from nearfit.core.fit import Fit
from nearfit.data.arrays import Floats, Indices
from nearfit.data.axis import Axis
from nearfit.data.columns import Column, read_column
from nearfit.data.sample import Sample
from nearfit.local.engines.sums import Flag
from nearfit.local.fit import LocalFit
from nearfit.report.words import Band
from nearfit.workflows.groups import Groups, band_values

_MOST_POINTS = 10**8
_RESULTS = "fit", "se", "lower", "upper", "class", "flags"
_FLAG_NAMES = np.array([str(Flag(bits).name).lower() if bits else None for bits in range(2 ** len(Flag))])


def _steps(axis: Axis, low: float, high: float, size: int) -> np.ndarray:
    """Dates are rounded to days or seconds where the steps are far longer."""
    values = axis.values(np.linspace(low, high, size))
    if axis.kind == "dates":
        step, ends = (high - low) / size, values[[0, -1]]
        for unit, days in ("D", 1.0), ("s", 1 / 86_400):
            if step >= 10 * days and (ends == ends.astype(f"M8[{unit}]")).all():
                return np.asarray(values + np.timedelta64(round(days * 43_200e6), "us"), f"M8[{unit}]")
    return values


def _lines(sample: Sample, size: int) -> list[np.ndarray]:
    source = sample.source
    return [
        _steps(axis, *limits, size) if (levels := sample.levels_of(axis)) is None else np.array(levels)
        for axis, limits in zip(source.axes, source.limits, strict=True)
    ]


def grid(fitted: Fit | Groups, size: int) -> list[Column]:
    """Every combination of evenly spaced values of the predictors, and of their levels; in each group, its own."""
    fits = fitted if isinstance(fitted, Groups) else {(): fitted}
    by, axes = fitted.by if isinstance(fitted, Groups) else (), next(iter(fits.values())).sample.source.axes
    if (
        size > _MOST_POINTS / len(fits)
        or len(fits) * math.prod(len(axis.labels) or size for axis in axes) > _MOST_POINTS
    ):
        raise ValueError(f"--grid {size} on each predictor would make over {_MOST_POINTS:,} points; use fewer, or --at")
    meshes = [
        np.meshgrid(
            *([each] for each in ([label] if len(by) == 1 else label)), *_lines(fit.sample, size), indexing="ij"
        )
        for label, fit in fits.items()
    ]
    columns = (np.concatenate([each.ravel() for each in parts]) for parts in zip(*meshes, strict=True))
    names, zones = [*by, *(axis.name for axis in axes)], [*[None] * len(by), *(axis.zone for axis in axes)]
    return [
        read_column(values, name, "always")._replace(zone=zone)
        for values, name, zone in zip(columns, names, zones, strict=True)
    ]


def _at(fit: Any, points: list[Column], band: Band, weights: Floats | None) -> list[Any]:
    """The fit, se, bounds and flags."""
    if band.kind == "none":
        return [fit.predict(points), np.nan, np.nan, np.nan, 0]
    flags = fit.flags(points) if isinstance(fit, LocalFit) else 0
    return [*band_values(fit, points, *band, weights), flags]


def results(fitted: Fit | Groups, points: list[Column], band: Band, weights: Floats | None) -> list[Column]:
    """`weights` are those of the points, for a prediction band."""
    if isinstance(fitted, Groups):

        def in_group(fit: Fit, some: list[Column], places: Indices) -> list[Any]:
            return _at(fit, some, band, None if weights is None else weights[places])

        first, (*numbers, flags) = fitted._first, fitted.gathered(in_group, points, [*[np.nan] * 4, np.uint8(0)])
    else:
        first, (*numbers, flags) = fitted, np.broadcast_arrays(*_at(fitted, points, band, weights))
    columns = [column._replace(name=column.name + "_x" * (column.name.lower() in _RESULTS)) for column in points]
    columns += map(Column, _RESULTS, numbers[: 1 if first.name == "perceptron" or band.kind == "none" else 4])
    if first.sample.labels is not None:
        columns.append(read_column(fitted.classify(points), "class", "always"))
        if first.sample.labels.dtype != object and columns[-1].values.dtype.kind == "f":  # None has made them floats
            unknown = np.isnan(columns[-1].values)
            columns[-1] = Column("class", np.nan_to_num(columns[-1].values).astype(first.sample.labels.dtype), unknown)
    return columns + [Column("flags", flags, flags == 0, labels=_FLAG_NAMES)] * (
        isinstance(first, LocalFit) and band.kind != "none"
    )


def as_list(column: Column) -> list[Any]:
    values = column.values if column.labels is None else column.labels[column.values]
    values = values.astype(f"{values.dtype.kind}8[us]") if values.dtype.kind in "Mm" else values
    return list((values if column.absent is None else np.ma.array(values, mask=column.absent)).tolist())
