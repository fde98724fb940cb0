"""The table that --out writes: some points, with the fit and its band at each."""

import math
from typing import Any, NamedTuple

import numpy as np

from nearfit.core.fit import Fit, classes_of
from nearfit.core.warnings import collected_warnings
from nearfit.data.arrays import Indices
from nearfit.data.axis import Axis
from nearfit.data.columns import Column, read_column
from nearfit.data.copying import read_numbers
from nearfit.data.sample import Sample
from nearfit.local.engines.flags import Flag
from nearfit.local.fit import LocalFit
from nearfit.report.words import Band
from nearfit.workflows.groups import Groups, band_values, first_of, fits_of, keys_of

_MOST_POINTS = 10**8
_RESULTS = "fit", "se", "lower", "upper", "class", "flags"
NO_NUMBERS = [np.nan, np.nan, np.nan, np.nan, np.uint8(0)]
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
    def line(axis: Axis, limits: tuple[float, float]) -> np.ndarray:
        if (levels := sample.levels_of(axis)) is None:
            return _steps(axis, *limits, size)
        return axis.values(np.array(levels) + axis.zero) if axis.is_time else np.array(levels)

    return [*map(line, sample.source.axes, sample.source.limits)]


def grid(fitted: Fit | Groups, size: int) -> list[Column]:
    """Every combination of evenly spaced values of the predictors, and of their levels; in each group, its own."""
    by, axes, count = keys_of(fitted), first_of(fitted).sample.source.axes, len(fits_of(fitted))
    if size > _MOST_POINTS / count or count * math.prod(len(axis.labels) or size for axis in axes) > _MOST_POINTS:
        raise ValueError(f"--grid {size} on each predictor would make over {_MOST_POINTS:,} points; use fewer, or --at")

    def mesh(label: Any, fit: Fit) -> Any:
        keys = [label] if len(by) == 1 else label
        return np.meshgrid(*([each] for each in keys), *_lines(fit.sample, size), indexing="ij")

    meshes = fitted.each(mesh, list(fitted)).values() if isinstance(fitted, Groups) else [mesh((), fitted)]
    columns = (np.concatenate([each.ravel() for each in parts]) for parts in zip(*meshes, strict=True))
    names, zones = [*by, *(axis.name for axis in axes)], [*[None] * len(by), *(axis.zone for axis in axes)]
    return [
        read_column(values, name, "always")._replace(zone=zone)
        for values, name, zone in zip(columns, names, zones, strict=True)
    ]


def numbers_at(fitted: Any, points: list[Column] | None, band: Band, weights: Column | None) -> list[Any]:
    """The fit, se, bounds and flags. `weights` are those of the points, for a prediction band."""

    def in_group(fit: Fit, some: list[Column], places: Indices) -> list[Any]:
        return numbers_at(fit, some, band, weights and weights.part(places))

    if isinstance(fitted, Groups):
        return fitted.gathered(in_group, points, NO_NUMBERS)
    if band.kind == "none":
        return [fitted.predict(points), *NO_NUMBERS[1:]]
    given = read_numbers(weights, "weights") if weights and band.kind == "prediction" else None
    values = band_values(fitted, points, *band, None if given is None else np.where(given > 0, given, 1.0))
    return [*values, fitted.flags(points) if isinstance(fitted, LocalFit) else 0]


def numbers_at_rows(fitted: Any, rows: list[Column], band: Band, weights: Column | None) -> list[Any]:
    """The same at the rows of the input. A local fit has sorted those that it counts, and has some of their sums."""

    def among(places: Indices) -> tuple[list[Column], Band, Column | None]:
        return [column.part(places) for column in rows], band, weights and weights.part(places)

    if isinstance(fitted, Groups):
        return fitted.gathered(lambda fit, _, places: numbers_at_rows(fit, *among(places)), None, NO_NUMBERS)
    if not isinstance(fitted, LocalFit):
        return numbers_at(fitted, rows, band, weights)
    if not fitted.sample.dropped:
        return numbers_at(fitted, None, band, None)
    with collected_warnings() as remarks:
        numbers = [each.copy() for each in np.broadcast_arrays(*numbers_at(fitted, None, band, None))]
        dropped = np.flatnonzero(np.isnan(numbers[0]))  # a row that lacks only y has a prediction too
        for column, values in zip(numbers, numbers_at(fitted, *among(dropped)), strict=True):
            column[dropped] = values
    return numbers_at(fitted, rows, band, weights) if remarks else numbers  # a warning must count all the rows


class Layout(NamedTuple):
    """Which columns follow the points."""

    numbers: int
    labels: np.ndarray | None
    has_flags: bool

    @classmethod
    def of(cls, fitted: Fit | Groups, band: Band) -> "Layout":
        first, is_brief = first_of(fitted), band.kind == "none"
        numbers = 1 if first.name == "perceptron" or is_brief else 4
        return cls(numbers, first.sample.labels, isinstance(first, LocalFit) and not is_brief)

    def name_of(self, point: str) -> str:
        return point + "_x" * (point.lower() in _RESULTS)

    def table(self, points: list[Column], numbers: list[Any]) -> list[Column]:
        *values, flags = np.broadcast_arrays(*numbers)
        columns = [column._replace(name=self.name_of(column.name)) for column in points]
        columns += map(Column, _RESULTS, values[: self.numbers])
        if self.labels is not None:
            unknown, is_text = np.isnan(values[0]), self.labels.dtype == object
            classes = classes_of(np.nan_to_num(values[0]), np.arange(2) if is_text else self.labels)
            absent = unknown if unknown.any() else None
            columns.append(Column("class", classes, absent, labels=self.labels if is_text else None))
        return columns + [Column("flags", flags, flags == 0, labels=_FLAG_NAMES)] * self.has_flags
