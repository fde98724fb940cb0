"""The first pass over partitions. It counts their rows, and keeps a few that show how to read them all.

Axes, labels, classes and a formula's levels depend only on the extremes and the distinct values of the columns. So the
rows that hold those, read in the ordinary way, give the same as all the rows would.
"""

import contextlib
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nearfit.data.arrays import Floats, Indices
from nearfit.data.columns import Column
from nearfit.data.sample import Sample
from nearfit.data.scale import subsample
from nearfit.workflows.inputs import Inputs, is_blank

PILOT_ROWS = 20_000
_FEW = 128  # distinct values, of which every one is kept; more than any polynomial has terms
_LEVELS = 5001  # the same for categories: one more than a formula takes


def _missing(like: Column, rows: int) -> Column:
    return like._replace(values=np.full(rows, like.values[0]), absent=np.ones(rows, np.bool_))


def _joined(columns: list[Column]) -> Column:
    """Labels keep their declared order if all the parts agree on it."""
    first, absent = next((each for each in columns if not is_blank(each)), columns[0]), None
    if not is_blank(first):
        columns = [_missing(first, each.values.size) if is_blank(each) else each for each in columns]
    if len({(each.labels is None, each.values.dtype.kind in "Mm" and each.values.dtype.kind) for each in columns}) > 1:
        raise ValueError(f"{first.name} holds different kinds of value in different partitions")
    if any(each.absent is not None for each in columns):
        absent = np.concatenate(
            [np.zeros(each.values.size, np.bool_) if each.absent is None else each.absent for each in columns]
        )
    if first.labels is None or all(np.array_equal(first.labels, np.asarray(each.labels)) for each in columns):
        return first._replace(values=np.concatenate([each.values for each in columns]), absent=absent)
    labels = np.unique(np.concatenate([np.asarray(each.labels) for each in columns]))
    codes = [labels.searchsorted(np.asarray(each.labels))[each.values] for each in columns]
    return first._replace(values=np.concatenate(codes), absent=absent, labels=labels)


def joined(parts: list[Inputs]) -> Inputs:
    """The rows of some parts that are in columns, one after another."""
    x, behind_y = (
        [_joined(list(columns)) for columns in zip(*(getattr(part, name) for part in parts), strict=True)]
        for name in ("x", "behind_y")
    )
    weights = parts[0].weights and _joined([part.weights for part in parts])
    return replace(parts[0], x=x, y=_joined([part.y for part in parts]), weights=weights, by=None, behind_y=behind_y)


def _telling(values: Floats, is_category: bool) -> Indices:
    """The rows of the extremes and, if they are few or categories, one of each distinct value."""
    seen, rows = np.unique(subsample(values), return_index=True)
    extremes = [values.argmin(), values.argmax()]
    if seen.size > _FEW and not is_category:
        return np.array(extremes)
    others = np.flatnonzero(~np.isin(values, seen))
    rare = others[np.unique(values[others], return_index=True)[1]]
    return np.concatenate([extremes, subsample(np.arange(values.size))[rows], rare[: _LEVELS if is_category else _FEW]])


def _check_response(inputs: Inputs, sample: Sample) -> None:
    """One such as y - y.min() would come out differently in each partition. Then it does on single rows too."""
    y = sample.y
    for row in np.unique([y.argmin(), y.argmax(), y.size // 2, y.size - 1]):
        with contextlib.suppress(ValueError):
            if np.isclose(inputs.part(_places(sample, np.array([row]))).as_it_is().y[0], y[row], rtol=1e-9, atol=0):
                continue
        raise ValueError(f"{sample.response} depends on other rows than its own; compute it as a column")


def _telling_rows(inputs: Inputs, sample: Sample) -> Inputs:
    if inputs.behind_y:
        _check_response(inputs, sample)
    coded = inputs.formula.parsed.coded if inputs.formula else set()
    found = [
        _telling(values, axis.kind == "text" or axis.name in coded)
        for axis, values in zip(sample.axes, sample.x, strict=True)
    ]
    rows = np.concatenate([*found, _telling(sample.y, False)])
    return inputs.part(np.unique(_places(sample, rows)))


def _places(sample: Sample, rows: Indices) -> Indices:
    return rows if sample.places is None else sample.places[rows]


class Survey(NamedTuple):
    sizes: tuple[int, ...]  # of each partition
    rows: int  # that count
    idle: int
    telling: Inputs | None
    # Each row draws a number from 0 to 1, and those below the bar are kept: a random sample that merges.
    drawn: Inputs | None = None
    draws: Floats = np.empty(0)
    bar: float = 1.0

    @classmethod
    def of(cls, inputs: Inputs, sample: Sample, number: int, partitions: int) -> "Survey":
        """Of one partition, whose `sample` holds its columns as they are."""
        if not sample.rows:
            return cls((sample.size,), 0, sample.idle_rows, None)
        generator = np.random.default_rng(number)
        count = min(3 * PILOT_ROWS // (2 * partitions) + 64, sample.rows)
        # The least of n uniform draws, from the gaps between them.
        draws = -np.expm1(-np.cumsum(generator.exponential(size=count) / (sample.rows - np.arange(count))))
        drawn = inputs.part(_places(sample, generator.choice(sample.rows, count, replace=False)))
        bar = 1.0 if count == sample.rows else float(draws[-1])
        return cls((sample.size,), sample.rows, sample.idle_rows, _telling_rows(inputs, sample), drawn, draws, bar)

    @classmethod
    def merged(cls, parts: list["Survey"]) -> "Survey":
        sizes, idle = sum((part.sizes for part in parts), ()), sum(part.idle for part in parts)
        if not (filled := [part for part in parts if part.rows]):
            return cls(sizes, 0, idle, None)
        telling, drawn = (joined([getattr(part, name) for part in filled]) for name in ("telling", "drawn"))
        draws, bar = np.concatenate([part.draws for part in filled]), min(part.bar for part in filled)
        if np.count_nonzero(draws <= bar) > PILOT_ROWS:
            bar = float(np.partition(draws, PILOT_ROWS - 1)[PILOT_ROWS - 1])
        kept, rows = np.flatnonzero(draws <= bar), sum(part.rows for part in filled)
        return cls(sizes, rows, idle, _telling_rows(telling, telling.as_it_is()), drawn.part(kept), draws[kept], bar)
