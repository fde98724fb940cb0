"""From whatever a public function was given to a sample, or to a sample for each group."""

import copy
from collections import ChainMap
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeVar, cast

from nearfit.core.fit import Fit, calling_frame
from nearfit.core.intake import read
from nearfit.data.arrays import Indices
from nearfit.data.axis import SMALL_INTEGERS, Axis
from nearfit.data.columns import Column, read_column, read_columns
from nearfit.data.formula import Parsed, expanded, parse, response_of
from nearfit.data.frames import named_columns, pick
from nearfit.data.outcomes import read_classes, read_counts
from nearfit.data.sample import Missing, Sample, check_sizes

Outcome = Literal["gaussian", "binomial", "poisson", "classes"]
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


@dataclass(frozen=True)
class Inputs:
    x: Any
    y: Any
    weights: Any
    missing: Missing
    by: list[Column] | None
    formula: tuple[Parsed, dict[str, Any]] | None = None

    @classmethod
    def of(cls, x: Any, y: Any, weights: Any, missing: Missing, by: Any, intercept: Any = None) -> "Inputs":
        """`intercept` is None for a model that always has one."""
        if not isinstance(x, str):
            if isinstance(by, str) or isinstance(weights, str):
                raise ValueError(
                    'by and weights can name columns only with a formula, as in ("y ~ x", frame); or pass the values'
                )
            return cls(x, y, weights, missing, None if by is None else read_columns(by, "group", "always"))
        if (table := named_columns(y)) is None:
            raise ValueError("a formula needs a data frame or a dictionary of columns as the second argument")
        by = [by] if isinstance(by, str) else by
        by_names = (
            by
            if isinstance(by, list | tuple) and len(by) <= _MOST_KEYS and all(isinstance(each, str) for each in by)
            else None
        )
        reserved = [*(by_names or []), *[weights] * isinstance(weights, str)]
        parsed = parse(x, tuple(name for name in table if name not in reserved) if "." in x else ())
        if intercept is None and not parsed.has_intercept:
            raise ValueError(
                "only linear and logistic can do without an intercept; take the - 1 or 0 + out of the formula"
            )
        parsed = parsed.without_intercept() if intercept is False else parsed
        in_expressions = (
            factor for term in (*parsed.terms, [parsed.response]) for factor in term if factor.kind == "python"
        )
        context = _context(
            {
                name
                for factor in in_expressions
                for name, is_value in factor.names.items()
                if not (is_value and name in table)
            }
        )

        def columns(names: Mapping[str, bool]) -> list[Column]:
            return pick(
                table,
                [name for name, is_value in names.items() if is_value and (name in table or name not in context)],
                "unless dates",
            )

        if isinstance(weights, str):
            weights = pick(table, [weights], "never")[0]
        keys = (
            pick(table, by_names, "always") if by_names else None if by is None else read_columns(by, "group", "always")
        )
        response = response_of(parsed, columns(parsed.response.names), context)
        return cls(columns(parsed.names), response, weights, missing, keys, (parsed, context))

    def intercept(self, asked: Any) -> Any:
        return asked if self.formula is None or self.formula[0].has_intercept else False

    def sample(self, outcome: Outcome) -> Sample:
        by_rows = outcome == "classes"

        def read_with(y: Any) -> Sample:
            return read(self.x, y, self.weights, self.missing, by_rows, text=self.formula is not None)

        if outcome in ("binomial", "classes"):
            sample = read_classes(self.y, read_with, shares=outcome == "binomial")
        else:
            sample = read_counts(read_with(self.y)) if outcome == "poisson" else read_with(self.y)
        return expanded(self.formula[0], sample, self.formula[1], by_rows) if self.formula else sample

    def _reads_alike_in_parts(self, x: list[Column], whole: Sample) -> bool:
        """Not so for absent rows, or for dates, big integers, labels and terms, which depend on a group's own rows."""
        are_plain_numbers = all(
            column.values.dtype.kind == "f" or (axis == Axis(axis.name) and max(-low, high) < SMALL_INTEGERS)
            for column, axis, (low, high) in zip(x, whole.axes, whole.limits, strict=True)
        )
        return are_plain_numbers and whole.places is None and (not self.formula or self.formula[0].is_plain)

    def fit(self, model: Callable[[Sample], Model], outcome: Any = "gaussian") -> Model:
        """With `by` the result is `Groups`, which the type leaves unsaid so as not to burden every other call."""
        if self.by is None:
            return model(self.sample(outcome))
        from nearfit.workflows.groups import fit_groups

        x, y = (
            read_columns(self.x, "x"),
            read_column(self.y, "y", "always" if outcome in ("binomial", "classes") else "never"),
        )
        weights = None if self.weights is None else read_column(self.weights, "weights")
        check_sizes([*x, y, *self.by])
        # Reading the whole once gives an error its row in the input, rather than in some group.
        whole = read(x, y._replace(labels=None), weights, self.missing, text=self.formula is not None)
        if outcome in ("binomial", "classes"):  # two classes in each group must be the same two
            read_classes(y, lambda _: whole, shares=outcome == "binomial")
        if outcome == "gaussian" and self._reads_alike_in_parts(x, whole):
            return cast(Model, fit_groups(lambda rows: model(whole.subset(rows)), self.by, self.missing))

        def fit_rows(rows: Indices) -> Fit:
            part = replace(
                self, x=[column.part(rows) for column in x], y=y.part(rows), weights=weights and weights.part(rows)
            )
            return model(part.sample(outcome))

        return cast(Model, fit_groups(fit_rows, self.by, self.missing))
