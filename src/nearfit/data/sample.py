"""The validated data of a fit."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from nearfit.data.arrays import Floats, Indices, Mask
from nearfit.data.axis import Axis
from nearfit.data.chunks import Chunks, Result, added
from nearfit.data.columns import Column, read_column, read_columns
from nearfit.data.copying import (
    NARROWEST,
    Copier,
    Each,
    Limits,
    Missing,
    check_sizes,
    copied,
    incomplete_rows,
    is_by_rows,
    limits_of,
    read_numbers,
    take_rows,
    with_limits,
)
from nearfit.data.frames import named_columns, pick
from nearfit.data.options import one_of
from nearfit.data.words import count, listed

if TYPE_CHECKING:
    from nearfit.data.formula import Formula

Kind = TypeVar("Kind", bound=np.generic)


class Coordinates(NamedTuple):
    """New points that are already in a sample's coordinates."""

    values: Floats
    weights: Floats | None = None  # if they are rows of the data


class Placeholder(str):
    """The name of a predictor that came without one. It equals a real "x", but new points need not have it."""

    __slots__ = ()


def _by_whole_labels(source: Any) -> dict[str, Any] | None:
    """The columns of a pandas frame that has several, with whole numbers for labels."""
    labels = getattr(source, "columns", ())
    if len(labels) > 1 and all(isinstance(label, int | np.integer) for label in labels):
        return {f"x[{label}]": source[label] for label in labels}
    return None


def read_predictors(x: Any) -> list[Column]:
    if labelled := _by_whole_labels(x):
        return read_columns(labelled, "x")
    columns = read_columns(x, Placeholder("x"))
    if columns and columns[0].name == "x[0]" and named_columns(x) is None:
        return [column._replace(name=Placeholder(column.name)) for column in columns]
    return columns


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
    limits: Limits
    size: int  # of the input
    places: Indices | None  # in the input, of the rows that count and then of the idle ones
    labels: np.ndarray | None = None  # of a two-class y, which is 0 for the first and 1 for the second
    formula: "Formula | None" = None  # that made the predictors, unless they are just columns
    discarded: tuple[int, int] | None = None  # if the arrays have been emptied: how many rows counted, and were idle
    chunks: Chunks | None = None  # where those rows are, if they can be had a chunk at a time

    def __getstate__(self) -> dict[str, Any]:
        """Chunks stay behind, so that a task can take a sample along."""
        return vars(self) | {"chunks": None}

    @property
    def pilot(self) -> "Sample":
        """Rows that are at hand, and show the range and the kind of all."""
        return self.chunks.pilot if self.chunks else self

    def total(self, work: Callable[["Sample"], Result], merge: Callable[[list[Result]], Result] = added) -> Result:
        """One pass over the rows: the `work` on them all, or merged from that on each chunk."""
        if self.chunks:
            return self.chunks.total(work, merge)
        self.check_rows()
        return work(self)

    def with_y(self, convert: Callable[[Floats], Floats]) -> "Sample":
        if self.chunks:
            return replace(self, chunks=self.chunks.changed(lambda chunk: chunk.with_y(convert)))
        return replace(self, y=convert(self.y))

    @property
    def source(self) -> "Sample":
        """The same rows, with the user's own columns as predictors."""
        return self.formula.source if self.formula else self

    @property
    def rows(self) -> int:
        return self.discarded[0] if self.discarded else self.y.size

    @property
    def idle_rows(self) -> int:
        return self.discarded[1] if self.discarded else self.idle_y.size

    def check_rows(self) -> None:
        if self.discarded:
            holder = "a fit to Dask input" if self.chunks else "this fit, which is only a summary of them,"
            raise ValueError(f"this needs the training rows, which {holder} does not hold")

    def without_rows(self) -> "Sample":
        formula = self.formula and replace(self.formula, source=self.formula.source.without_rows())
        x, y = self.x[:, :0].copy(), np.empty(0)
        return replace(
            self,
            x=x,
            y=y,
            weights=None,
            idle_x=x,
            idle_y=y,
            places=None,
            formula=formula,
            discarded=(self.rows, self.idle_rows),
            chunks=None,
        )

    @property
    def described(self) -> str:
        return self.formula.parsed.text if self.formula else f"{self.response} on {self.predictors}"

    @property
    def predictors(self) -> str:
        return listed([axis.name for axis in self.axes])

    @property
    def dropped(self) -> int:
        return self.size - self.rows - self.idle_rows

    def in_input_order(self, counted: np.ndarray, idle: np.ndarray) -> np.ndarray:
        """Values along the last axis for every input row. Dropped rows get NaN, or 0 among flags."""
        self.check_rows()
        if self.places is None:
            return counted
        return spread_out(np.concatenate([counted, idle], axis=-1), self.places, self.size)

    def responses(self) -> Floats:
        """y at every input row."""
        if self.chunks:
            return cast(Floats, self.chunks.lazily(Sample.responses, self.y))
        return self.in_input_order(self.y, self.idle_y)

    def counted(self, by_input_row: Floats) -> Floats:
        """Of some values for every input row, those of the rows that count."""
        return by_input_row if self.places is None else by_input_row[self.places[: self.y.size]]

    def subset(self, rows: Indices) -> "Sample":
        """Some of the rows that count, as if they had been the whole input."""
        self.check_rows()
        x, weights = take_rows(self.x, rows), None if self.weights is None else self.weights[rows]
        idle = self.idle_x[:, :0], self.idle_y[:0]
        return Sample(x, self.y.take(rows), weights, self.axes, self.response, self.missing, *idle, limits_of(x),
                      rows.size, None, self.labels)  # fmt: skip

    def apply(self, compute: Callable[[Floats], NDArray[Kind]], new: Any) -> NDArray[Kind]:
        """A function of coordinates [predictor, point] at new points, or at every input row."""
        if new is None:
            self.check_rows()
            counted = compute(self.x)
            return self.in_input_order(counted, compute(self.idle_x) if self.idle_y.size else counted[..., :0])
        points, absent = self.read_points(new)
        if absent is None:
            return compute(points)
        present = np.flatnonzero(~absent)
        return spread_out(compute(take_rows(points, present)), present, absent.size)

    def columns_of(self, new: Any) -> list[Column]:
        """The predictors among new points: by name where both have names, and otherwise by position."""
        names, table = [axis.name for axis in self.axes], named_columns(new)
        if (
            len(names) > 1
            and type(new).__name__ == "Series"
            and isinstance(next(iter(getattr(new, "index", ())), None), str)
        ):
            table = {name: [value] for name, value in new.items()}  # one row of a pandas frame
        are_placeholders = all(isinstance(name, Placeholder) for name in names)
        if table is None and not are_placeholders and all(name.startswith("x[") for name in names):
            table = _by_whole_labels(new)
        by_position = are_placeholders and len(table or names) == len(names)
        if table is not None and (all(name in table for name in names) or not by_position):
            return [pick(table, [axis.name], axis.text, "the new points")[0] for axis in self.axes]
        columns = read_columns(new, "new", self.axes[0].text if len(names) == 1 else "never")
        if len(names) > 1 and len(columns) == 1 and columns[0].values.size == len(names):
            columns = read_columns([list(new)], "new")
        if len(columns) != len(names):
            raise ValueError(f"the fit has {count(len(names), 'predictor')}, but the new points have {len(columns)}")
        return columns

    def read_points(self, new: Any) -> tuple[Floats, Mask | None]:
        """Coordinates [predictor, point] of new points, and which are missing, if any are and may be."""
        if isinstance(new, Coordinates):
            return np.atleast_2d(new.values), None
        if self.formula:
            points = self.formula.predictors(self.source.read_points(new)[0])
            limits = limits_of(points)
        else:
            columns = self.columns_of(new)
            if len({column.values.size for column in columns}) > 1:
                check_sizes(columns)
            points, limits = copied(new, self.axes, columns, is_by_rows(self.x), map, None)
        names = [axis.name for axis in self.axes]
        return points, incomplete_rows(zip(names, points, limits, strict=True), self.missing, "new ")

    def levels_of(self, axis: Axis) -> Sequence[Any] | None:
        """Of a column of the `source`, if it is categorical."""
        if axis.kind == "text" or not self.formula:
            return axis.labels or None
        return self.formula.levels_of(axis)

    def at(self, points: Floats) -> Coordinates:
        """From the coordinates of the `source`."""
        return Coordinates(self.formula.predictors(points) if self.formula else points)

    def new_weights(self, new: Any, weights: Any, size: int) -> Floats:
        """Of `size` new observations. Input rows keep their own; others weigh 1 unless told."""
        if weights is not None:
            values = read_numbers(weights, "weights")
            if values.size not in (1, size) or not ((values > 0) & np.isfinite(values)).all():
                raise ValueError(f"weights must be one positive number, or one for each of the {size:,} points")
            return values
        if isinstance(new, Coordinates) and new.weights is not None:
            return new.weights
        if new is None and self.weights is not None:
            return self.in_input_order(self.weights, np.ones(self.idle_y.size))
        return np.ones(1)


def spread_out(values: NDArray[Kind], places: Indices, size: int) -> NDArray[Kind]:
    result = np.full((*values.shape[:-1], size), np.nan if values.dtype.kind == "f" else 0, values.dtype)
    result[..., places] = values
    return result


def _checked(sample: Sample) -> Sample:
    for axis, (low, high) in zip(sample.axes, sample.limits, strict=True):
        if 0 < high - low < NARROWEST:
            raise ValueError(f"{axis.name} varies by under {NARROWEST:g}, too little to divide by; rescale it")
    return sample


def _counted_from(rows: Indices, axis: Axis, column: Column, coordinates: Floats) -> Axis:
    """The axis that those rows alone would have. The `coordinates` are changed to suit."""
    if column.values.dtype.kind != "f" and axis.kind != "text" and (own := Axis.of(column.part(rows))) != axis:
        own.coordinates(column, coordinates)
        return own
    return axis


def read_sample(
    x: Any,
    y: Any,
    weights: Any,
    missing: Missing,
    each: Each = map,
    by_rows: bool = False,
    copier: Copier | None = None,
    text: bool = False,
    axes: tuple[Axis, ...] | None = None,
) -> Sample:
    """`by_rows` keeps each row together in memory. Predictors may be `text` if a formula will turn them into numbers.

    For speed, `each` may be a `map` that works on pieces side by side, and `copier` may copy rows of a float matrix.
    A chunk of a larger sample is given its `axes`, and may have no rows.
    """
    one_of(missing, "missing", ["raise", "drop"])
    columns, is_chunk = read_predictors(x), axes is not None
    if not (axes := axes or tuple(map(Axis.of, columns))):
        raise ValueError("x has no columns")
    if not (text or is_chunk) and (labelled := [axis.name for axis in axes if axis.kind == "text"]):
        raise ValueError(f"{labelled[0]} holds text; to fit its categories, use a formula")
    others = [read_column(y, "y"), *([] if weights is None else [read_column(weights, "weights")])]
    size = check_sizes(columns + others, 0 if is_chunk else 1)
    jobs: list[Any] = [
        partial(copied, x, axes, columns, by_rows, each, copier),
        *(partial(with_limits, column) for column in others),
    ]
    (all_x, limits), *read = (each if size > 200_000 else map)(operator.call, jobs)
    named = [*zip((axis.name for axis in axes), all_x, limits, strict=True), *read]
    all_y, w, incomplete = read[0][1], None if weights is None else read[1][1], incomplete_rows(named, missing)
    if w is not None and (negative := np.flatnonzero((w < 0) & (w > -np.inf))).size:
        raise ValueError(
            f"weights must not be negative, but {others[1].name} has {count(negative.size, 'negative value')}, "
            f"the first at row {negative[0]}"
        )

    whole = Sample(
        all_x, all_y, w, axes, others[0].name, missing, np.empty((len(axes), 0)), np.empty(0), limits, size, None
    )
    if incomplete is None and (w is None or w.all()):
        return _checked(whole)
    complete = np.ones(size, np.bool_) if incomplete is None else ~incomplete
    weighty = complete if w is None else complete & (w > 0)
    rows, idle = np.flatnonzero(weighty), np.flatnonzero(complete & ~weighty)
    if not (rows.size or is_chunk):
        raise ValueError("there are no observations: every row has a missing value or a weight of 0")
    if not is_chunk:
        whole = replace(whole, axes=tuple(map(partial(_counted_from, rows), axes, columns, all_x)))
    places = np.concatenate([rows, idle])
    return replace(
        _checked(whole.subset(rows)), idle_x=take_rows(all_x, idle), idle_y=all_y[idle], size=size, places=places
    )
