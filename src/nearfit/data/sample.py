"""The validated data of a fit."""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from nearfit.data.arrays import Floats, Indices, Mask
from nearfit.data.axis import Axis
from nearfit.data.columns import Column, read_column, read_columns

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
    size: int  # of the input
    places: Indices | None  # in the input, of the rows that count and then of the idle ones

    @property
    def dropped(self) -> int:
        return self.size - self.y.size - self.idle_y.size

    def in_input_order(self, counted: np.ndarray, idle: np.ndarray) -> np.ndarray:
        """Values along the last axis for every input row. Dropped rows get NaN, or 0 among flags."""
        if self.places is None:
            return counted
        return spread_out(np.concatenate([counted, idle], axis=-1), self.places, self.size)

    def read_points(self, new: Any) -> tuple[Floats, Mask | None]:
        """Coordinates [predictor, point] of new points, and which are missing, if any are and may be."""
        if isinstance(new, Coordinates):
            return np.atleast_2d(new.values), None
        columns = read_columns(new, "new")
        named = {column.name: column for column in columns}
        if len(self.axes) > 1 and np.ndim(new) == 1 and len(new) == len(self.axes):
            columns = read_columns([list(new)], "new")
        elif all(axis.name in named for axis in self.axes):
            columns = [named[axis.name] for axis in self.axes]
        if len(columns) != len(self.axes):
            raise ValueError(
                f"the fit has {count(len(self.axes), 'predictor')}, but the new points have {len(columns)}"
            )
        points = [axis.coordinates(column) for axis, column in zip(self.axes, columns, strict=True)]
        names = [f"new {axis.name}" for axis in self.axes]
        return _stack(points), _incomplete(list(zip(names, points, strict=True)), self.missing)


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def spread_out(values: np.ndarray, places: Indices, size: int) -> np.ndarray:
    result = np.full((*values.shape[:-1], size), np.nan if values.dtype.kind == "f" else 0, values.dtype)
    result[..., places] = values
    return result


def _stack(columns: list[Floats]) -> Floats:
    return columns[0][None] if len(columns) == 1 else np.stack(columns)


def _numbers(column: Column) -> Floats:
    if column.values.dtype.kind in "Mm":
        raise ValueError(f"{column.name} must hold numbers, not dates or durations")
    return Axis(column.name).coordinates(column)


def _incomplete(columns: list[tuple[str, Floats]], missing: Missing) -> Mask | None:
    incomplete = None
    for name, values in columns:
        if not values.size or -LARGEST <= values.min() <= values.max() <= LARGEST:
            continue
        finite = np.isfinite(values)
        if np.abs(values[finite]).max(initial=0) > LARGEST:
            raise ValueError(f"{name} holds values beyond ±{LARGEST:g}, whose sums would overflow; rescale it")
        if missing == "raise":
            rows = np.flatnonzero(~finite)
            raise ValueError(
                f"{name} has {count(rows.size, 'missing or infinite value')}, the first at row {rows[0]}; "
                'fit with missing="drop" to leave out such rows'
            )
        incomplete = ~finite if incomplete is None else incomplete | ~finite
    return incomplete


def read_weights(weights: Any) -> tuple[str, Floats]:
    column = read_column(weights, "weights")
    values = _numbers(column)
    negative = np.flatnonzero((values < 0) & (values > -np.inf))
    if negative.size:
        raise ValueError(
            f"weights must not be negative, but {column.name} has {count(negative.size, 'negative value')}, "
            f"the first at row {negative[0]}"
        )
    return column.name, values


def read_sample(x: Any, y: Any, weights: Any, missing: Missing) -> Sample:
    if missing not in ("raise", "drop"):
        raise ValueError(f'missing must be "raise" or "drop", not {missing!r}')
    predictors, response = read_columns(x, "x"), read_column(y, "y")
    if not predictors:
        raise ValueError("x has no columns")
    axes = tuple(Axis.of(column) for column in predictors)
    named = [(axis.name, axis.coordinates(column)) for axis, column in zip(axes, predictors, strict=True)]
    named.append((response.name, _numbers(response)))
    if weights is not None:
        named.append(read_weights(weights))
    size = named[0][1].size
    for name, values in named:
        if values.size != size:
            raise ValueError(f"{named[0][0]} has {count(size, 'row')} but {name} has {values.size:,}")
    if not 0 < size <= MOST_ROWS:
        raise ValueError(f"at most {MOST_ROWS:,} rows can be fitted" if size else "there are no observations")

    all_x, all_y = _stack([values for _, values in named[: len(axes)]]), named[len(axes)][1]
    w, incomplete = None if weights is None else named[-1][1], _incomplete(named, missing)
    if incomplete is None and (w is None or w.all()):
        return Sample(
            all_x, all_y, w, axes, response.name, missing, all_x[:, :0].copy(), np.empty(0), size, None
        )
    complete = np.ones(size, np.bool_) if incomplete is None else ~incomplete
    weighty = complete if w is None else complete & (w > 0)
    rows, idle = np.flatnonzero(weighty), np.flatnonzero(complete & ~weighty)
    if not rows.size:
        raise ValueError("there are no observations: every row has a missing value or a weight of 0")
    return Sample(
        all_x.take(rows, axis=1), all_y[rows], None if w is None else w[rows], axes, response.name, missing,
        all_x.take(idle, axis=1), all_y[idle], size, np.concatenate([rows, idle]),
    )  # fmt: skip
