"""Partitions as the chunks of one sample: all on the axes, classes and levels that a survey found."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from nearfit.core.partitions import Partitions, as_array
from nearfit.data.arrays import Floats
from nearfit.data.axis import Axis
from nearfit.data.chunks import Result
from nearfit.data.columns import Column
from nearfit.data.copying import limits_of
from nearfit.data.expressions import with_backticks
from nearfit.data.sample import Sample
from nearfit.workflows.chunked.survey import Survey, joined
from nearfit.workflows.inputs import Inputs, Outcome


def _only(labels: Any, column: Column) -> Column:
    """A label that the survey did not find belongs to rows that do not count, and is as good as missing."""
    if column.labels is None or not column.labels.size:
        return column
    known = set(labels)
    unknown = np.array([label not in known for label in column.labels.tolist()])[column.values]
    return column._replace(absent=unknown if column.absent is None else unknown | column.absent)


def _events(labels: np.ndarray, y: Floats) -> Floats:
    """Of classes that are numbers."""
    if labels.tolist() == [0, 1]:  # and any shares between
        return y
    return np.select([y == label for label in labels], [0.0, 1.0], np.nan)


def _read_like(template: Sample, inputs: Inputs) -> Sample:
    """A partition whose missing values a survey has allowed."""
    x = [_only(axis.labels, column) for axis, column in zip(template.source.axes, inputs.x, strict=True)]
    y, labels = inputs.y, template.labels
    if labels is not None and labels.dtype == object:
        y = Column(y.name, Axis(y.name, "text", labels=tuple(labels.tolist())).coordinates(_only(labels, y)))
    source = replace(inputs, x=x, y=y, missing="drop").as_it_is(template.source.axes)
    if labels is not None and labels.dtype != object:
        source = replace(source, y=_events(labels, source.y), idle_y=_events(labels, source.idle_y))
    if not (formula := template.formula):
        return source
    terms, idle = formula.predictors(source.x), formula.predictors(source.idle_x, strict=False)
    if not (finite := np.isfinite(terms).all(axis=1)).all():
        raise ValueError(f"{formula.names[finite.argmin()]} is infinite or undefined in some rows")
    formula = replace(formula, source=source)
    return replace(source, x=terms, idle_x=idle, axes=template.axes, limits=limits_of(terms), formula=formula)


def _check_states(rows: Inputs, telling: int, pilot: Sample, outcome: Outcome) -> None:
    """A transform must not learn from the rows, or it would learn something else from the pilot."""
    if pilot.formula and any(pilot.formula.states.values()):
        fewer = rows.part(np.arange(telling + (pilot.size - telling) // 2)).sample(outcome).formula
        for term, state in pilot.formula.states.items():
            if not fewer or repr(state) != repr(fewer.states[term]):
                raise ValueError(
                    f"{with_backticks(term)} learns from all the rows at once, which Dask input does not allow; "
                    "compute it as a column, or give its knots or constants"
                )


@dataclass(frozen=True, eq=False)
class DaskChunks:
    inputs: Partitions  # of `Inputs`
    outcome: Outcome
    samples: Partitions
    pilot: Sample
    random: Sample
    is_whole: bool  # or else only the first partitions have been surveyed
    sample: Sample  # without rows or chunks

    def total(self, work: Callable[[Sample], Result], merge: Callable[[list[Result]], Result]) -> Result:
        result: Result = self.samples.total(lambda _, chunk: work(chunk) if chunk.rows else None, merge)
        return result

    def surveyed(
        self, work: Callable[[Sample], Result], merge: Callable[[list[Result]], Result]
    ) -> tuple[Sample, Result]:
        if self.is_whole:
            return replace(self.sample, chunks=self), self.total(work, merge)
        axes, partitions = self.pilot.axes, len(self.inputs.parts)

        def both(number: int, inputs: Inputs) -> tuple[Survey, list[Result]]:
            chunk = inputs.as_it_is(axes)
            return Survey.of(inputs, chunk, number, partitions), [work(chunk)] if chunk.rows else []

        def merge_both(parts: list[tuple[Survey, list[Result]]]) -> tuple[Survey, list[Result]]:
            results = [result for _, some in parts for result in some]
            return Survey.merged([survey for survey, _ in parts]), [merge(results)] if results else []

        survey, (result,) = self.inputs.total(both, merge_both)
        return _sample_of(self.inputs, survey, self.outcome, axes), result

    def changed(self, change: Callable[[Sample], Sample]) -> "DaskChunks":
        return replace(self, samples=self.samples.then(change), pilot=change(self.pilot), random=change(self.random))

    def lazily(self, work: Callable[[Sample], Any], example: Any) -> Any:
        return as_array(self.samples.each(lambda _, chunk: work(chunk)), self.samples.sizes, example)


def _survey(inputs: Partitions) -> Survey:
    count = len(inputs.parts)
    survey: Survey = inputs.total(lambda number, part: Survey.of(part, part.as_it_is(), number, count), Survey.merged)
    return survey


def _widest(parts: list[Any]) -> Any:
    return limits_of(np.hstack(parts))


def _sample_of(inputs: Partitions, survey: Survey, outcome: Outcome, axes: tuple[Axis, ...] | None = None) -> Sample:
    if survey.telling is None or survey.drawn is None:
        raise ValueError(
            "there are no observations" + ": every row has a missing value or a weight of 0" * any(survey.sizes)
        )
    rows, telling = joined([survey.telling, survey.drawn]), survey.telling.y.values.size
    try:
        pilot = rows.as_it_is(axes) if axes else rows.sample(outcome)
    except ValueError as problem:  # whose counts and places are those in the pilot
        raise ValueError(re.sub(r"in [\d,]+ rows?, the first at index \d+", "in some rows", str(problem))) from None
    _check_states(rows, telling, pilot, outcome)
    template, is_whole = pilot.without_rows(), len(survey.sizes) == len(inputs.parts)
    samples = replace(inputs, sizes=survey.sizes if is_whole else inputs.sizes).then(partial(_read_like, template))
    counts: dict[str, Any] = {"size": sum(survey.sizes), "discarded": (survey.rows, survey.idle)}
    sample = replace(template, **counts)
    if template.formula:  # whose terms may have their extremes in other rows than its columns have
        limits = samples.total(lambda _, chunk: chunk.limits if chunk.rows else None, _widest)
        formula = replace(template.formula, source=replace(template.source, **counts))
        sample = replace(sample, limits=limits, formula=formula)
    random = pilot.subset(np.arange(pilot.rows - survey.draws.size, pilot.rows))
    return replace(sample, chunks=DaskChunks(inputs, outcome, samples, pilot, random, is_whole, sample))


def chunked_sample(inputs: Partitions, outcome: Outcome, at_a_glance: bool) -> Sample:
    """`at_a_glance`, plain columns are surveyed only up to the first rows, and the model's own pass does the rest."""
    count = 1
    while at_a_glance and count < len(inputs.parts):
        if rows := (survey := _survey(inputs.first(count))).telling:
            if not rows.formula or (rows.formula.parsed.is_plain and all(column.labels is None for column in rows.x)):
                return _sample_of(inputs, survey, outcome)
            break
        count *= 4
    return _sample_of(inputs, _survey(inputs), outcome)
