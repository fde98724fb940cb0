"""The validated data of a fit."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import numpy as np

from nearfit.data.arrays import Floats, Indices, Mask
from nearfit.data.axis import Axis
from nearfit.data.columns import Column, read_column, read_columns
from nearfit.data.options import one_of

Missing = Literal["raise", "drop"]

MOST_ROWS = 2**31 - 1
LARGEST = 1e220


class Coordinates(NamedTuple):
    """New points that are already in a sample's coordinates."""

    values: Floats


@dataclass(frozen=True, eq=False)
class Sample:
    """Private float64 copies of the rows that count: those that are complete and have weight."""

    x: Floats  # [predictor, row]
    y: Floats
    weights: Floats | None
    axes: tuple[Axis, ...]
    response: str
    missing: Missing
    # Rows of weight 0 take no part in the fit, but still get a fitted value and a residual.
    idle_x: Floats
    idle_y: Floats
    limits: tuple[tuple[float, float], ...]  # the least and greatest of each predictor
    size: int  # of the input
    places: Indices | None  # in the input, of the rows that count and then of the idle ones

    @property
    def predictors(self) -> str:
        return ", ".join(axis.name for axis in self.axes)

    @property
    def dropped(self) -> int:
        return self.size - self.y.size - self.idle_y.size

    def in_input_order(self, counted: np.ndarray, idle: np.ndarray) -> np.ndarray:
        """Values along the last axis for every input row. Dropped rows get NaN, or 0 among flags."""
        if self.places is None:
            return counted
        return spread_out(np.concatenate([counted, idle], axis=-1), self.places, self.size)

    def counted(self, by_input_row: Floats) -> Floats:
        """Of some values for every input row, those of the rows that count."""
        return by_input_row if self.places is None else by_input_row[self.places[: self.y.size]]

    def read_points(self, new: Any) -> tuple[Floats, Mask | None]:
        """Coordinates [predictor, point] of new points, and which are missing, if any are and may be."""
        if isinstance(new, Coordinates):
            return np.atleast_2d(new.values), None
        columns = read_columns(new, "new")
        named = {column.name: column for column in columns}
        if len(self.axes) > 1 and len(columns) == 1 and columns[0].values.size == len(self.axes):
            columns = read_columns([list(new)], "new")
        elif all(axis.name in named for axis in self.axes):
            columns = [named[axis.name] for axis in self.axes]
        elif len(self.axes) > 1 and (shared := [axis.name for axis in self.axes if axis.name in named]):
            absent = next(axis.name for axis in self.axes if axis.name not in named)
            raise ValueError(f"the new points have a column {shared[0]!r}, but none named {absent!r}")
        if len(columns) != len(self.axes):
            raise ValueError(
                f"the fit has {count(len(self.axes), 'predictor')}, but the new points have {len(columns)}"
            )
        points = [_read(pair) for pair in zip(self.axes, columns, strict=True)]
        return _stack([column.values for column in points]), _incomplete(points, self.missing, "new ")

    def new_weights(self, new: Any, weights: Any, size: int) -> Floats:
        """Of `size` new observations. Input rows keep their own; others weigh 1 unless told."""
        if weights is not None:
            values = read_numbers(weights, "weights")
            if values.size not in (1, size) or not ((values > 0) & np.isfinite(values)).all():
                raise ValueError(f"weights must be one positive number, or one for each of the {size:,} points")
            return values
        if new is None and self.weights is not None:
            return self.in_input_order(self.weights, np.ones(self.idle_y.size))
        return np.ones(1)


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def spread_out(values: np.ndarray, places: Indices, size: int) -> np.ndarray:
    result = np.full((*values.shape[:-1], size), np.nan if values.dtype.kind == "f" else 0, values.dtype)
    result[..., places] = values
    return result


def _stack(columns: list[Floats]) -> Floats:
    return columns[0][None] if len(columns) == 1 else np.stack(columns)


class _Read(NamedTuple):
    name: str
    values: Floats
    limits: tuple[float, float]  # NaN if any value is


def _limits(values: Floats) -> tuple[float, float]:
    return float(values.min(initial=np.inf)), float(values.max(initial=-np.inf))


def _read(pair: tuple[Axis, Column]) -> _Read:
    values = pair[0].coordinates(pair[1])
    return _Read(pair[0].name, values, _limits(values))


def _as_numbers(column: Column) -> tuple[Axis, Column]:
    if column.values.dtype.kind in "Mm":
        raise ValueError(f"{column.name} must hold numbers, not dates or durations")
    return Axis(column.name), column


def read_numbers(source: Any, name: str) -> Floats:
    return _read(_as_numbers(read_column(source, name))).values


def _incomplete(columns: list[_Read], missing: Missing, prefix: str = "") -> Mask | None:
    """The rows that lack a value, if any do."""
    incomplete = None
    for name, values, (low, high) in columns:
        if low >= -LARGEST and high <= LARGEST:
            continue
        finite = np.isfinite(values)
        if np.abs(values[finite]).max(initial=0) > LARGEST:
            raise ValueError(f"{prefix}{name} holds values beyond ±{LARGEST:g}, too large to sum; rescale it")
        if missing == "raise":
            rows = np.flatnonzero(~finite)
            raise ValueError(
                f"{prefix}{name} has {count(rows.size, 'missing or infinite value')}, the first at row "
                f'{rows[0]}; fit with missing="drop" to leave out such rows'
            )
        incomplete = ~finite if incomplete is None else incomplete | ~finite
    return incomplete


def _check_sizes(columns: list[Column]) -> int:
    size = columns[0].values.size
    for column in columns:
        if column.values.size != size:
            raise ValueError(f"{columns[0].name} has {count(size, 'row')} but {column.name} has {column.values.size:,}")
    if not 0 < size <= MOST_ROWS:
        raise ValueError(f"at most {MOST_ROWS:,} rows can be fitted" if size else "there are no observations")
    return size


def read_sample(x: Any, y: Any, weights: Any, missing: Missing, each: Callable[..., Iterable[Any]] = map) -> Sample:
    """`each` is a `map` that may convert long columns side by side."""
    one_of(missing, "missing", ["raise", "drop"])
    pairs = [(Axis.of(column), column) for column in read_columns(x, "x")]
    if not (axes := tuple(axis for axis, _ in pairs)):
        raise ValueError("x has no columns")
    pairs.append(_as_numbers(read_column(y, "y")))
    if weights is not None:
        pairs.append(_as_numbers(read_column(weights, "weights")))
    size = _check_sizes([column for _, column in pairs])
    columns: list[_Read] = list((each if size > 200_000 else map)(_read, pairs))
    predictors, response = columns[: len(axes)], columns[len(axes)]
    all_x, all_y = _stack([column.values for column in predictors]), response.values
    w, incomplete = None if weights is None else columns[-1].values, _incomplete(columns, missing)
    if w is not None and (negative := np.flatnonzero((w < 0) & (w > -np.inf))).size:
        raise ValueError(
            f"weights must not be negative, but {columns[-1].name} has {count(negative.size, 'negative value')}, "
            f"the first at row {negative[0]}"
        )

    limits = tuple(column.limits for column in predictors)
    whole = Sample(
        all_x, all_y, w, axes, response.name, missing, np.empty((len(axes), 0)), np.empty(0), limits, size, None
    )
    if incomplete is None and (w is None or w.all()):
        return whole
    complete = np.ones(size, np.bool_) if incomplete is None else ~incomplete
    weighty = complete if w is None else complete & (w > 0)
    rows, idle = np.flatnonzero(weighty), np.flatnonzero(complete & ~weighty)
    if not rows.size:
        raise ValueError("there are no observations: every row has a missing value or a weight of 0")
    kept = all_x.take(rows, axis=1)
    return replace(
        whole, x=kept, y=all_y[rows], weights=None if w is None else w[rows], limits=tuple(map(_limits, kept)),
        idle_x=all_x.take(idle, axis=1), idle_y=all_y[idle], places=np.concatenate([rows, idle]),
    )  # fmt: skip
