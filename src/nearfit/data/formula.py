"""Formulas such as "y ~ x + I(x**3) + C(site)": from the columns of a frame to the predictors of a model.

What a formula learns from the fitted rows is kept as plain data, for new rows and files.
"""

import contextlib
import functools
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from nearfit.data.arrays import Floats, Mask
from nearfit.data.axis import Axis, unseen_level
from nearfit.data.columns import Column, read_column
from nearfit.data.copying import check_sizes, incomplete_rows, limits_of, with_limits
from nearfit.data.expressions import check_listed, is_category_of
from nearfit.data.sample import Sample
from nearfit.data.scale import subsample
from nearfit.data.terms import ONE, Factor, Terms, sides_of
from nearfit.data.words import count, listed

if TYPE_CHECKING:
    from nearfit.data.evaluation import Evaluation


class Parsed(NamedTuple):
    text: str
    response: Factor
    terms: Terms

    @property
    def has_intercept(self) -> bool:
        return ONE in self.terms

    @property
    def is_plain(self) -> bool:
        """Whether the terms are just columns."""
        return all(len(term) == 1 and term[0].kind == "lookup" for term in self.terms if term != ONE)

    @property
    def names(self) -> dict[str, bool]:
        """Those on the right, as `names_in` gives them."""
        found = [pair for term in self.terms for factor in term for pair in factor.names.items()]
        return dict(found) | {name: True for name, is_value in found if is_value}

    @property
    def coded(self) -> set[str]:
        """The columns that are used only as categories, as in C(site)."""
        uses = [(name, factor.text) for term in self.terms for factor in term for name in factor.names]
        return {name for name, _ in uses} - {name for name, text in uses if not is_category_of(text, name)}

    def without_intercept(self) -> "Parsed":
        return self._replace(terms=tuple(term for term in self.terms if term != ONE))

    def check_listed(self, columns: Collection[str], texts: Collection[str] = ()) -> None:
        for factor in dict.fromkeys([self.response, *(factor for term in self.terms for factor in term)]):
            if factor.kind == "python":
                check_listed(factor.text, columns, texts)


@functools.lru_cache(maxsize=64)
def parse(text: str, columns: tuple[str, ...] = ()) -> Parsed:
    """`columns` are those that a dot stands for."""
    left, right = sides_of(text, columns)
    if len(left) != 1 or len(left[0]) != 1 or not left[0][0].names:
        raise ValueError(f"the formula {text!r} must have one response on its left; put arithmetic in I(...)")
    parsed = Parsed(text, left[0][0], right)
    if not any(parsed.names.values()):
        raise ValueError(f"the formula {text!r} has no predictors; for a mean alone, use polynomial with degree=0")
    if (parsed.response,) in right:
        raise ValueError(f"the formula {text!r} has its response among its terms")
    return parsed


def _first_date(axes: Sequence[Axis]) -> tuple[int, int]:
    return min(((axis.origin, axis.nanoseconds) for axis in axes if axis.kind == "dates"), default=(0, 0))


def _zero(axis: Axis, axes: Sequence[Axis]) -> float:
    """The coordinate that is 0 in a formula. Dates count days from the first of them all."""
    if axis.kind != "dates":
        return axis.zero
    seconds, nanoseconds = _first_date(axes)
    return (seconds - axis.origin + (nanoseconds - axis.nanoseconds) / 1e9) / 86_400


def _on_rows(axes: Sequence[Axis], points: Floats, coded: Collection[str], *known: Any) -> "Evaluation":
    """Integers that are `coded` categories keep every digit."""
    import pandas as pd

    from nearfit.data.evaluation import Evaluation, Frame

    def column(axis: Axis, values: Floats) -> Any:
        if axis.kind == "text":
            return pd.Categorical.from_codes(values.astype(np.intp), list(axis.labels))
        if axis.kind == "numbers" and axis.origin and axis.name in coded:
            return values.astype(np.int64) + axis.origin
        return values - _zero(axis, axes)

    def days_of(axis: Axis, date: Any) -> float:
        """By the same steps as the column's own, so that equal dates give equal numbers."""
        try:
            return float(column(axis, axis.coordinates(read_column([date], axis.name)))[0])
        except ValueError:
            raise ValueError(f"{axis.name} holds dates, and {date!r} is not one; write it as '2024-01-31'") from None

    dates = {axis.name: functools.partial(days_of, axis) for axis in axes if axis.kind == "dates"}
    columns = {axis.name: column(axis, values) for axis, values in zip(axes, points, strict=True)}
    return Evaluation(Frame(columns), dates, *known)


def _shown(factor: str, levels: Sequence[Any], axes: Sequence[Axis]) -> Sequence[Any]:
    """Levels that count days as the dates or durations that they are, unless some would then look alike."""
    for axis in axes:
        if axis.is_time and is_category_of(factor, axis.name):
            spelt = axis.spelt(np.array(levels, np.float64) + _zero(axis, axes))
            return spelt if len(set(spelt)) == len(spelt) else levels
    return levels


def _tidy(name: str) -> str:
    """Whole numbers went in as floats."""
    return name.replace(".0]", "]")


def _term_names(names: Sequence[str], levels: Mapping[str, list[Any]], axes: Sequence[Axis]) -> tuple[str, ...]:
    """From formulaic's, in which a level follows its factor in square brackets."""
    for factor, each in levels.items():
        if (shown := _shown(factor, each, axes)) is not each:
            spelt: dict[str, str] = dict(zip(map(str, each), shown, strict=True))
            pattern = re.compile(rf"({re.escape(factor)}\[(?:[A-Z]\.)?)([^]]*)")
            names = ["".join(spelt.get(part, part) for part in pattern.split(name)) for name in names]
    return tuple(map(_tidy, names))


@dataclass(frozen=True, eq=False)
class Formula:
    parsed: Parsed
    source: Sample  # the same rows, with the frame's columns as predictors
    context: Mapping[str, Any] = field(default_factory=dict)  # the caller's own functions and constants
    states: Mapping[str, Any] = field(default_factory=dict)  # of transforms, such as the mean that `center` takes off
    levels: Mapping[str, list[Any]] = field(default_factory=dict)  # of each categorical factor
    references: Mapping[str, Any] = field(default_factory=dict)  # the level that each is compared with, if one is
    names: tuple[str, ...] = ()

    def _unseen(self, rows: "Evaluation", strict: bool) -> Mask:
        unseen = np.zeros(len(rows.frame), np.bool_)
        for text, levels in self.levels.items():
            if text not in rows.frame:  # a column of text has been checked by its axis
                values = rows.values(text)
                unseen |= (new := ~np.isin(values, np.array(levels, values.dtype)))
                if strict and new.any():
                    level, *seen = _shown(text, [values[new].tolist()[0], *levels], self.source.axes)
                    raise unseen_level(text, level, seen)
        return unseen

    def levels_of(self, axis: Axis) -> list[Any] | None:
        """Of a column that is not text, if it is categorical. Those of dates count days from its own first."""
        levels = next((levels for text, levels in self.levels.items() if is_category_of(text, axis.name)), None)
        if levels is None or axis.kind != "dates":
            return levels
        return [level + _zero(axis, self.source.axes) for level in levels]

    def predictors(self, points: Floats, strict: bool = True) -> Floats:
        """From the source's coordinates to the model's. Unless `strict`, an unseen level is missing, not an error."""
        result, known = np.full((len(self.names), points.shape[1]), np.nan), np.asarray(~np.isnan(points).any(axis=0))
        if not known.any():
            return result
        present = points if known.all() else points[:, known]
        rows = _on_rows(self.source.axes, present, self.parsed.coded, self.context, self.states, self.levels)
        if (unseen := self._unseen(rows, strict)).any():
            known[known], rows = ~unseen, rows.of_rows(~unseen)
        if known.any():
            matrix = rows.matrix(self.parsed.terms)
            names = _term_names(matrix.model_spec.column_names, self.levels, self.source.axes)
            if names[self.parsed.has_intercept :] != self.names:
                raise ValueError(
                    f"the formula gives the terms {listed(names)}, but was fitted with {listed(self.names)}"
                )
            result[:, slice(None) if known.all() else known] = np.asarray(matrix).T[self.parsed.has_intercept :]
        return result


def _check_finite(name: str, values: Floats, rows: np.ndarray | None) -> None:
    """A term that is undefined for some data is not missing data, and dropping those rows would bias the fit."""
    if (wrong := np.flatnonzero(~np.isfinite(values))).size:
        first = wrong[0] if rows is None else rows[wrong[0]]
        raise ValueError(f"{name} is infinite or undefined in {count(wrong.size, 'row')}, the first at index {first}")


def pending_response(parsed: Parsed, columns: list[Column]) -> Column:
    """Stands for one that `with_response` will compute from these columns. It is NaN where they are missing, or 0."""
    check_sizes(columns, 0)
    is_known = np.isfinite([Axis.of(column).coordinates(column) for column in columns]).all(axis=0)
    return Column(parsed.response.text, np.where(is_known, 0.0, np.nan))


def with_response(parsed: Parsed, sample: Sample, columns: Sequence[Column], context: Mapping[str, Any]) -> Sample:
    """The sample with its y computed from `columns`, which have every input row. Only those that count have a say."""
    if not sample.rows:
        return replace(sample, idle_y=np.full(sample.idle_rows, np.nan))
    name, places = parsed.response.text, np.arange(sample.size) if sample.places is None else sample.places
    axes = [Axis.of(column.part(places[: sample.rows])) for column in columns]
    points = np.array([axis.coordinates(column)[places] for axis, column in zip(axes, columns, strict=True)])

    def evaluated(points: Floats, states: Mapping[str, Any]) -> tuple[Floats, Mapping[str, Any]]:
        matrix = _on_rows(axes, points, (), context, states).matrix(((parsed.response,),))
        if matrix.shape[1] != 1:
            raise ValueError(f"the response {name} must be one column of numbers")
        return np.array(np.asarray(matrix)[:, 0], np.float64), matrix.model_spec.transform_state

    (y, states), idle_y = evaluated(points[:, : sample.rows], {}), np.full(sample.idle_rows, np.nan)
    _check_finite(name, y, places)
    incomplete_rows([with_limits(Column(name, y))], "raise")  # refuses values too large to sum
    if idle_y.size:
        with contextlib.suppress(ValueError):  # rows that take no part must not be fatal
            again, idle = np.split(evaluated(points, states)[0], [sample.rows])
            if np.allclose(again, y, rtol=1e-9, atol=0):  # or else it depends on other rows, as y - y.mean() does
                idle_y = np.where(np.isfinite(idle), idle, np.nan)
    return replace(sample, y=y, idle_y=idle_y)


def _with_seen_labels(source: Sample) -> Sample:
    """A label that only absent rows have is no level of the model."""
    axes, x, idle = list(source.axes), source.x, source.idle_x
    for j, axis in enumerate(axes):
        if (
            axis.kind == "text"
            and not (seen := np.bincount(x[j].astype(np.intp), minlength=len(axis.labels)) > 0).all()
        ):
            codes = np.where(seen, np.cumsum(seen) - 1, np.nan)
            x[j], idle[j] = codes[x[j].astype(np.intp)], codes[idle[j].astype(np.intp)]
            axes[j] = replace(axis, labels=tuple(label for label, kept in zip(axis.labels, seen, strict=True) if kept))
    return replace(source, axes=tuple(axes), limits=limits_of(x))


def _check_fitted_rows(formula: Formula, fitted: "Evaluation", x: Floats) -> None:
    """Each category must vary, and new rows must get the terms that they would have had among these."""
    for text, levels in formula.levels.items():
        if len(levels) < 2:
            raise ValueError(f"{text} has only one level, so it has no effect to fit; leave it out")
    if "levels" in formula.parsed.text:
        formula._unseen(fitted, True)
    if all(
        factor.kind != "python" or set(factor.names) <= {"C", *formula.parsed.coded}
        for term in formula.parsed.terms
        for factor in term
    ):
        return
    size = x.shape[1]
    some = np.argsort(subsample(formula.source.x[0]))[min(size, 1024) // 5 :][:5]
    rows = subsample(np.arange(size))[some]
    again, scale = formula.predictors(formula.source.x[:, rows]), np.abs(limits_of(x)).max(axis=1, keepdims=True)
    if (wrong := np.flatnonzero(~(np.abs(again - x[:, rows]) <= 1e-9 * scale).all(axis=1))).size:
        raise ValueError(
            f"{formula.names[wrong[0]]} depends on other rows than its own, so it could not be computed for new ones; "
            "use center(x) or scale(x), or a constant, or compute it as a column"
        )


def expanded(parsed: Parsed, source: Sample, context: Mapping[str, Any], by_rows: bool) -> Sample:
    """The sample whose predictors are the formula's terms."""
    if parsed.is_plain and all(axis.kind != "text" for axis in source.axes):
        return source
    source = _with_seen_labels(source)
    rows = _on_rows(source.axes, source.x, parsed.coded, context)
    matrix = rows.matrix(parsed.terms)
    spec, skip = matrix.model_spec, int(parsed.has_intercept)
    levels = {
        text: np.array(state["categories"], object).tolist()
        for text, (_, state) in spec.encoder_state.items()
        if "categories" in state
    }
    names = _term_names(spec.column_names, levels, source.axes)[skip:]
    if not names:
        raise ValueError(f"the formula {parsed.text!r} has no term that varies")
    x = np.array(np.asarray(matrix).T[skip:], np.float64, order="F" if by_rows else "C")
    for name, values in zip(names, x, strict=True):
        _check_finite(name, values, source.places)
    spelt, shown = "\n".join(names), {text: _shown(text, each, source.axes) for text, each in levels.items()}
    references = {
        text: unlisted[0]
        for text in levels
        if len(unlisted := [level for level in shown[text] if _tidy(f"{text}[T.{level}]") not in spelt]) == 1
    }
    formula = Formula(parsed, source, context, spec.transform_state, levels, references, names)
    _check_fitted_rows(formula, rows._replace(states=formula.states), x)
    # A date or a duration that is a term by itself keeps its kind.
    origins = {"dates": _first_date(source.axes), "durations": (0, 0)}
    kept = {
        axis.name: Axis(axis.name, axis.kind, *origins[axis.kind], axis.zone) for axis in source.axes if axis.is_time
    }
    try:
        idle = formula.predictors(source.idle_x, strict=False)
    except ValueError:  # such as a spline outside its knots, which rows that take no part must not make fatal
        idle = np.full((len(names), source.idle_rows), np.nan)
    whole = replace(
        source, x=x, axes=tuple(kept.get(name, Axis(name)) for name in names), limits=limits_of(x), formula=formula
    )
    if (usable := np.isfinite(idle).all(axis=0)).all():
        return replace(whole, idle_x=idle)
    assert source.places is not None
    places = source.places[np.append(np.ones(source.y.size, np.bool_), usable)]
    return replace(whole, idle_x=np.ascontiguousarray(idle[:, usable]), idle_y=source.idle_y[usable], places=places)
