"""From whatever a public function was given to a sample, or to a sample for each group."""

import copy
from collections import ChainMap
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple, TypeVar, cast

import numpy as np

from nearfit.core.fit import Fit
from nearfit.core.intake import read
from nearfit.core.warnings import calling_frame
from nearfit.data.arrays import Indices
from nearfit.data.axis import SMALL_INTEGERS, Axis
from nearfit.data.columns import Column, read_column, read_columns
from nearfit.data.copying import Missing, check_sizes
from nearfit.data.formula import Parsed, expanded, parse, pending_response, with_response
from nearfit.data.frames import named_columns, pick
from nearfit.data.outcomes import read_classes, read_counts
from nearfit.data.sample import Sample, read_predictors, read_sample

Outcome = Literal["gaussian", "binomial", "poisson", "classes"]
_CLASSES = "binomial", "classes"
_TIMES = {"dates": "M8[s]", "durations": "m8[s]"}
_MOST_KEYS = 8  # a longer list of strings is the labels themselves
Model = TypeVar("Model", bound=Fit)


def _context(names: set[str]) -> dict[str, Any]:
    """The caller's own functions, modules and constants of these names, as they are now.

    An array is not among them: it could not be matched with new rows, so it must be a column.
    """
    from formulaic.transforms import TRANSFORMS

    frame = calling_frame()[0]
    scope: Mapping[str, Any] = ChainMap(frame.f_locals, frame.f_globals) if frame else {}
    found = {name: scope[name] for name in names if name in scope and name not in TRANSFORMS}
    return {
        name: copy.copy(value) if isinstance(value, list | dict) else value
        for name, value in found.items()
        if not getattr(value, "ndim", 0)
    }


def is_blank(column: Column) -> bool:
    """A column with no value at all is read as numbers, whatever it holds in other chunks."""
    return column.values.dtype.kind == "f" and bool(np.isnan(column.values).all())


def as_times(column: Column, dtype: Any) -> Column:
    return column._replace(values=np.full(column.values.size, "NaT", dtype)) if is_blank(column) else column


def keys_named(by: Any) -> list[str] | None:
    """The columns that `by` names, unless it holds the labels themselves."""
    by = [by] if isinstance(by, str) else by
    are_names = isinstance(by, list | tuple) and len(by) <= _MOST_KEYS and all(isinstance(each, str) for each in by)
    return list(by) if are_names and by else None


def _named_apart(key: Column, table: Mapping[str, Any]) -> Column:
    """New rows are grouped by name, so labels such as 4 - k must not pass for the column whose name they keep."""

    def labels(column: Column) -> np.ndarray:
        values = column.values if column.labels is None else column.labels[column.values]
        return np.asarray(values[(values == values) & (True if column.absent is None else ~column.absent)])

    if key.name not in table or np.array_equal(labels(key), labels(pick(table, [key.name], "always")[0])):
        return key
    return key._replace(name=f"{key.name}_group")


class Terms(NamedTuple):
    """A formula, as it is meant for a table with certain columns."""

    parsed: Parsed
    context: dict[str, Any]

    @classmethod
    def of(cls, text: str, names: Collection[str] | None, weights: Any, by: Any, intercept: Any) -> "Terms":
        """`intercept` is None for a model that always has one."""
        if names is None:
            raise ValueError("a formula needs a data frame or a dictionary of columns as the second argument")
        reserved = [*(keys_named(by) or []), *[weights] * isinstance(weights, str)]
        parsed = parse(text, tuple(name for name in names if name not in reserved) if "." in text else ())
        if intercept is None and not parsed.has_intercept:
            raise ValueError(
                "only linear and logistic can do without an intercept; take the - 1 or 0 + out of the formula"
            )
        parsed = parsed.without_intercept() if intercept is False else parsed
        factors = (factor for term in (*parsed.terms, [parsed.response]) for factor in term if factor.kind == "python")
        used = (pair for factor in factors for pair in factor.names.items())
        return cls(parsed, _context({name for name, is_value in used if not (is_value and name in names)}))

    def _values(self, names: Mapping[str, bool]) -> list[str]:
        return [name for name, is_value in names.items() if is_value and name not in self.context]

    def columns(self, others: Sequence[str] = ()) -> list[str]:
        """All that it reads, and some others."""
        return [*dict.fromkeys([*self._values(self.parsed.names), *self._values(self.parsed.response.names), *others])]

    def predictors(self, table: Mapping[str, Any]) -> list[Column]:
        return pick(table, self._values(self.parsed.names), "unless dates")

    def responses(self, table: Mapping[str, Any]) -> list[Column]:
        return pick(table, self._values(self.parsed.response.names), "unless dates")


class Given:
    """What a public function was given, in memory or in chunks."""

    formula: Terms | None

    def intercept(self, asked: Any) -> Any:
        return asked if self.formula is None or self.formula.parsed.has_intercept else False


@dataclass(frozen=True)
class Inputs(Given):
    x: Any
    y: Any
    weights: Any
    missing: Missing
    by: list[Column] | None
    formula: Terms | None = None
    behind_y: Sequence[Column] = ()  # of a computed response, which must wait until it is known which rows count

    @staticmethod
    def check_unnamed(weights: Any, by: Any) -> None:
        if isinstance(by, str) or isinstance(weights, str):
            raise ValueError(
                'by and weights can name columns only with a formula, as in ("y ~ x", frame); or pass the values'
            )

    @classmethod
    def of(cls, x: Any, y: Any, weights: Any, missing: Missing, by: Any, intercept: Any = None) -> "Inputs":
        if isinstance(x, str):
            table: Any = named_columns(y)
            return cls.of_table(Terms.of(x, table, weights, by, intercept), table, weights, missing, by)
        cls.check_unnamed(weights, by)
        return cls(x, y, weights, missing, None if by is None else read_columns(by, "group", "always"))

    @classmethod
    def of_table(cls, terms: Terms, table: Mapping[str, Any], weights: Any, missing: Missing, by: Any) -> "Inputs":
        if isinstance(weights, str):
            weights = pick(table, [weights], "never")[0]
        if names := keys_named(by):
            by = pick(table, names, "always")
        elif by is not None:
            by = [_named_apart(key, table) for key in read_columns(by, "group", "always")]
        responses, x = terms.responses(table), terms.predictors(table)
        if terms.parsed.response.kind == "lookup":
            return cls(x, responses[0], weights, missing, by, terms)
        return cls(x, pending_response(terms.parsed, responses), weights, missing, by, terms, responses)

    def in_columns(self, outcome: Outcome) -> "Inputs":
        """With x as a list of columns, and y and the weights as one each, so that rows can be taken."""
        x, y = read_predictors(self.x), read_column(self.y, "y", "always" if outcome in _CLASSES else "never")
        weights = None if self.weights is None else read_column(self.weights, "weights")
        if len({column.values.size for column in (*x, y, *(self.by or ()))}) > 1:
            check_sizes([*x, y, *(self.by or ())])
        return replace(self, x=x, y=y, weights=weights)

    def part(self, rows: Indices) -> "Inputs":
        """Some of the rows, of inputs that are in columns."""
        x, weights = [column.part(rows) for column in self.x], self.weights and self.weights.part(rows)
        behind_y = [column.part(rows) for column in self.behind_y]
        return Inputs(x, self.y.part(rows), weights, self.missing, None, self.formula, behind_y)

    def _with_response(self, sample: Sample) -> Sample:
        if not (self.formula and self.behind_y):
            return sample
        return with_response(self.formula.parsed, sample, self.behind_y, self.formula.context)

    def as_it_is(self, axes: tuple[Axis, ...] | None = None) -> Sample:
        """The sample of inputs that are in columns, before any terms or classes. It may have no rows."""
        y = self.y._replace(labels=None)
        axes = axes or tuple(map(Axis.of, self.x))
        x = [
            as_times(column, _TIMES[axis.kind]) if axis.kind in _TIMES else column
            for axis, column in zip(axes, self.x, strict=True)
        ]
        return self._with_response(read_sample(x, y, self.weights, self.missing, axes=axes))

    def sample(self, outcome: Outcome) -> Sample:
        by_rows = outcome == "classes"

        def read_with(y: Any) -> Sample:
            return self._with_response(read(self.x, y, self.weights, self.missing, by_rows, text=bool(self.formula)))

        if outcome in _CLASSES:
            sample = read_classes(self.y, read_with, shares=outcome == "binomial")
        else:
            sample = read_counts(read_with(self.y)) if outcome == "poisson" else read_with(self.y)
        return expanded(self.formula.parsed, sample, self.formula.context, by_rows) if self.formula else sample

    def _reads_alike_in_parts(self, x: list[Column], whole: Sample) -> bool:
        """Not so for absent rows, or for dates, big integers, labels and terms, which depend on a group's own rows."""
        are_plain_numbers = all(
            column.values.dtype.kind == "f" or (axis == Axis(axis.name) and max(-low, high) < SMALL_INTEGERS)
            for column, axis, (low, high) in zip(x, whole.axes, whole.limits, strict=True)
        )
        is_plain = not self.formula or (self.formula.parsed.is_plain and not self.behind_y)
        return are_plain_numbers and whole.places is None and is_plain

    def fit(self, model: Callable[[Sample], Model], outcome: Any = "gaussian") -> Model:
        """With `by` the result is `Groups`, which the type leaves unsaid so as not to burden every other call."""
        if self.by is None:
            return model(self.sample(outcome))
        from nearfit.workflows.groups import fit_groups

        inputs = self.in_columns(outcome)
        # Reading the whole once gives an error its row in the input, rather than in some group.
        whole = read(inputs.x, inputs.y._replace(labels=None), inputs.weights, self.missing, text=bool(self.formula))
        if outcome in _CLASSES:  # two classes in each group must be the same two
            read_classes(inputs.y, lambda _: self._with_response(whole), shares=outcome == "binomial")
        are_alike = outcome == "gaussian" and self._reads_alike_in_parts(inputs.x, whole)

        def fit_rows(rows: Indices) -> Fit:
            return model(whole.subset(rows) if are_alike else inputs.part(rows).sample(outcome))

        return cast(Model, fit_groups(fit_rows, self.by, self.missing))
