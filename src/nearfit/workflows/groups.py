"""One fit for each group of rows."""

import contextlib
import datetime as dt
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any, cast

import numpy as np

from nearfit.core.fit import Fit, Interval, Summary, read_only
from nearfit.core.lazy import fields_only, lazy
from nearfit.core.pointwise import OWN_WEIGHTS, pointwise
from nearfit.core.progress import progress
from nearfit.core.threads import in_turns
from nearfit.core.warnings import collected_warnings, warn
from nearfit.data.arrays import Floats, Indices
from nearfit.data.axis import Axis
from nearfit.data.columns import ISO_DATE, Column
from nearfit.data.copying import Missing, read_numbers
from nearfit.data.frames import named_columns, pick
from nearfit.data.words import count, listed

MOST_GROUPS = 1_000_000
Attempt = tuple[Any, list[str]]  # the fit or the error, and any warnings


def _narrowed(key: np.ndarray) -> np.ndarray:
    """NumPy sorts short integers in linear time."""
    is_short = key.dtype.kind in "iu" and key.min() >= 0 and key.max() < 2**16
    return key.astype(np.uint16) if is_short else key


def split(columns: list[Column], missing: Missing) -> dict[Any, Indices]:
    """The rows of each label, or of each tuple of labels, in ascending order of the labels."""
    absent = np.zeros(columns[0].values.size, np.bool_)
    for column in columns:
        lacking = (column.values != column.values) | (False if column.absent is None else column.absent)
        if missing == "raise" and lacking.any():
            raise ValueError(
                f"{column.name} has {count(int(lacking.sum()), 'missing value')}, the first at row {lacking.argmax()}; "
                'fit with missing="drop" to leave out such rows'
            )
        absent |= lacking
    present = np.flatnonzero(~absent)
    if not present.size:
        return {}
    keys = [column.values[present] for column in columns]
    narrow = [*map(_narrowed, keys)]
    order = np.lexsort(narrow[::-1])
    changes = np.any([each[1:] != each[:-1] for each in (key[order] for key in narrow)], axis=0)
    starts = np.flatnonzero(np.append(True, changes))
    if starts.size > MOST_GROUPS:
        raise ValueError(f"there are {starts.size:,} groups, and at most {MOST_GROUPS:,} can be fitted")
    firsts = [_labels(column, each[order[starts]]) for column, each in zip(columns, keys, strict=True)]
    labels = firsts[0] if len(columns) == 1 else zip(*firsts, strict=True)
    return dict(zip(labels, np.split(present[order], starts[1:]), strict=False))


def _labels(column: Column, values: np.ndarray) -> list[Any]:
    if column.labels is not None:
        return list(column.labels[values].tolist())
    labels = list((values.astype(f"{values.dtype.kind}8[us]") if values.dtype.kind in "Mm" else values).tolist())
    if not column.zone:
        return labels
    zone = Axis(column.name, zone=column.zone).time_zone()
    local = (zone.fromutc(label.replace(tzinfo=zone)) for label in labels)
    # In a named zone, the two times that share a clock when summer time ends would be equal.
    return [each.replace(tzinfo=dt.timezone(each.utcoffset() or dt.timedelta()), fold=0) for each in local]


def _meaning(label: Any) -> Any:
    """The number, truth, date or duration that a label stands for, or else its text."""
    text = str(label)
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    with contextlib.suppress(ValueError, ArithmeticError):
        if ISO_DATE.match(text):
            return dt.datetime.fromisoformat(text)
        if ":" in text or text.endswith(" days"):
            import pandas as pd

            return pd.Timedelta(text)
        if "_" not in text and (number := Decimal(text)).is_finite():
            return number
    return text


def counterparts(labels: Collection[Any], known: Collection[Any]) -> dict[Any, Any]:
    """For labels that are not `known`, the known one that is the same in another spelling, as 1.0 is "1" in a file.

    A time without a zone is the same as one that shows that clock in its own zone. A match must be one to one.
    """
    if not (strangers := [label for label in labels if label not in known]):
        return {}
    meant = defaultdict(list)
    for label in known:
        meant[meaning := _meaning(label)].append(label)
        if isinstance(meaning, dt.datetime) and meaning.tzinfo:
            meant[meaning.replace(tzinfo=None)].append(label)
    found = {label: same[0] for label in strangers if len(same := meant[_meaning(label)]) == 1}
    claims = Counter(found.get(label, label) for label in labels)
    return {label: match for label, match in found.items() if claims[match] == 1}


def band_values(fit: Any, points: Any, *options: Any) -> list[Any]:
    """The fit, se and bounds of `fit.interval`; the last three are NaN for a fit that has no band."""
    if not fit.has_band:
        return [fit.predict(points), np.nan, np.nan, np.nan]
    found = fit.interval(points, *options)
    return [found.fit, found.se, found.lower, found.upper]


@dataclass(frozen=True, eq=False, repr=False)
class Groups(Mapping[Any, Fit]):
    """A fit for each label. `failed` holds the reason for each group that has none."""

    by: tuple[str, ...]
    _fits: Mapping[Any, Fit]
    failed: dict[Any, str]
    _rows: dict[Any, Indices] | None  # of the input, unless the fits do not hold them
    _size: int

    __getstate__ = fields_only
    __eq__, __hash__ = object.__eq__, object.__hash__

    def __getitem__(self, label: Any) -> Fit:
        if label in self.failed:
            raise KeyError(f"the group {label!r} has no fit: {self.failed[label]}")
        return self._fits[label]

    def __contains__(self, label: object) -> bool:
        return label in self._fits

    def __iter__(self) -> Iterator[Any]:
        return iter(self._fits)

    def __len__(self) -> int:
        return len(self._fits)

    @lazy
    def _first(self) -> Fit:
        return self._fits[next(iter(self._fits))]

    _is_chunked = False  # its own rows are seen to by `gathered`

    @property
    def _columns(self) -> list[str]:
        return [*dict.fromkeys([*self.by, *self._first._columns])]

    def each(self, work: Callable[[Any, Fit], Any], labels: Sequence[Any]) -> dict[Any, Any]:
        """`work(label, fit)` for some groups."""
        return dict(zip(labels, in_turns(lambda label: work(label, self._fits[label]), labels), strict=True))

    @property
    def ungrouped(self) -> int:
        """The number of rows that were dropped for lack of a label."""
        return self._size - sum(map(len, self._rows.values())) if self._rows else 0

    def _dropping_missing(self) -> "Groups":
        return replace(self, _fits={label: fit._dropping_missing() for label, fit in self.items()})

    def _as_fitted(self, labels: list[Any]) -> list[Any]:
        """In the spelling of the fit, column by column."""

        def respelt(new: Sequence[Any], known: Sequence[Any]) -> list[Any]:
            found = counterparts(set(new), set(known))
            return [found.get(label, label) for label in new]

        if all(label in self for label in labels):
            return labels
        if len(self.by) == 1:
            return respelt(labels, [*self, *self.failed])
        columns = map(respelt, zip(*labels, strict=True), zip(*self, *self.failed, strict=True))
        return list(zip(*columns, strict=True))

    def _parts(self, new: Any) -> tuple[dict[Any, tuple[Indices, Any]], int]:
        """For each label, the places of its points and the points themselves; and the number of all points."""
        if new is None:
            if self._rows is None:
                raise ValueError("this needs the training rows, which these groups do not hold")
            return {label: (self._rows[label], None) for label in self}, self._size
        if (table := named_columns(new)) is None:
            raise ValueError(f"new points for groups must be a table with the column {self.by[0]!r}")
        keys, source = pick(table, self.by, "always", "the new points"), self._first.sample.source
        columns, groups = source.columns_of(new), split(keys, source.missing)
        groups = dict(zip(self._as_fitted(list(groups)), groups.values(), strict=True))
        if unseen := [label for label in groups if label not in self._fits and label not in self.failed]:
            raise ValueError(
                f"{', '.join(self.by)} has the group {unseen[0]!r}, which was not fitted; it had "
                f"{listed([*map(repr, self)])}"
            )
        parts = {
            label: (rows, [column.part(rows) for column in columns]) for label, rows in groups.items() if label in self
        }
        return parts, keys[0].values.size

    def gathered(
        self, compute: Callable[[Fit, Any, Indices], list[np.ndarray]], new: Any, fillers: list[Any]
    ) -> list[np.ndarray]:
        """Some arrays that `compute(fit, points, their places)` gives in each group, in the order of the points."""
        parts, size = self._parts(new)
        results = [np.full(size, filler) for filler in fillers]

        def work(label: Any, fit: Fit) -> tuple[list[np.ndarray], list[str]]:
            with collected_warnings() as caught:
                return compute(fit, parts[label][1], parts[label][0]), caught

        messages = []
        for label, (arrays, caught) in self.each(work, list(parts)).items():
            messages += caught[:1]
            for result, values in zip(results, arrays, strict=True):
                result[parts[label][0]] = values
        if messages:
            warn(f"in {count(len(messages), 'group')}, of which the first: {messages[0]}")
        return results

    @lazy
    def fitted(self) -> Floats:
        """Each input row's fit in its own group, in input order. It is NaN where the group failed."""
        return read_only(self.predict())

    @lazy
    def residuals(self) -> Floats:
        """y less `fitted`."""
        return read_only(self.gathered(lambda fit, *_: [fit.residuals], None, [np.nan])[0])

    @pointwise
    def predict(self, new: Any = None) -> Floats:
        """At each row of a table that has the predictors and the group."""
        return self.gathered(lambda fit, points, _: [fit.predict(points)], new, [np.nan])[0]

    @pointwise
    def classify(self, new: Any = None) -> np.ndarray:
        """As `predict`, with the labels of two-class fits."""
        return self.gathered(lambda fit, points, _: [fit.classify(points)], new, [None])[0]

    @pointwise
    def interval(
        self,
        new: Any = None,
        level: float = 0.95,
        kind: str = "confidence",
        method: str | None = None,
        weights: Any = None,
    ) -> Interval:
        """As `predict`, with each group's band. It is NaN in a group whose rows leave no degrees of freedom."""
        if new is None and self._rows is None and np.size(weights) > 1:
            raise ValueError(OWN_WEIGHTS)
        given = None if weights is None else read_numbers(weights, "weights")

        def band(fit: Any, points: Any, places: Indices) -> list[Any]:
            own = given if given is None or given.size == 1 else given[places]
            return band_values(fit, points, level, kind, method, own)

        fit, se, lower, upper = self.gathered(band, new, [np.nan] * 4)
        used = method or " or ".join(sorted(self._band_methods))
        return Interval(fit, se, lower, upper, level, kind, used)

    @lazy
    def _band_methods(self) -> set[str]:
        return set(self.each(lambda _, fit: fit.band_method, list(self)).values())

    def summary(self) -> Summary:
        """A line for each group, and the reason for each failure."""
        from nearfit.report.summary import summarise_groups

        return summarise_groups(self)

    def plot(self, ax: Any = None) -> Any:
        """A curve for each group or, with several predictors, a panel."""
        from nearfit.report.plots import plot_groups

        return plot_groups(self, ax)

    save, report = Fit.save, Fit.report

    def __repr__(self) -> str:
        failures = f", and {len(self.failed):,} that failed" * bool(self.failed)
        model = f"{self._first.name} fits of {self._first.sample.described}"
        return f"<{model} by {', '.join(self.by)}: {count(len(self), 'group')}{failures}>"

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()


def first_of(fitted: Fit | Groups) -> Fit:
    """One that shows the model and the columns of all."""
    return fitted._first if isinstance(fitted, Groups) else fitted


def fits_of(fitted: Fit | Groups) -> Collection[Fit]:
    return fitted.values() if isinstance(fitted, Groups) else [fitted]


def keys_of(fitted: Fit | Groups) -> tuple[str, ...]:
    """The columns that say which group a row is in."""
    return fitted.by if isinstance(fitted, Groups) else ()


def attempt(make: Callable[[], Fit]) -> Attempt:
    with collected_warnings() as caught:
        try:
            (fit := make()).fitted  # noqa: B018  (a local fit would put its work off, and do it on one core)
        except ValueError as problem:
            return problem, []
    return fit, caught


def sorted_out(results: dict[Any, Attempt]) -> tuple[dict[Any, Fit], dict[Any, str]]:
    """The fits and the reasons for the failures, with one warning for all."""
    fits = {label: fit for label, (fit, _) in results.items() if not isinstance(fit, ValueError)}
    failed = {label: str(problem) for label, (problem, _) in results.items() if label not in fits}
    if not fits:
        label, (problem, _) = next(iter(results.items()))
        raise cast(type[ValueError], type(problem))(f"no group could be fitted; in {label!r}: {problem}")
    remarks = {label: caught[0] for label, (_, caught) in results.items() if caught}
    messages = [
        f"{count(len(texts), 'group')} of {len(results):,} {what} ({listed([*map(repr, texts)])}): "
        + next(iter(texts.values()))
        for texts, what in ((failed, "failed"), (remarks, "had a warning"))
        if texts
    ]
    if messages:
        warn("; and ".join(messages))
    return fits, failed


def fit_groups(fit_rows: Callable[[Indices], Fit], keys: list[Column], missing: Missing) -> Groups:
    if not (rows := split(keys, missing)):
        raise ValueError(f"there are no observations: every row lacks its {keys[0].name}")
    by_size = sorted(rows, key=lambda label: -rows[label].size)
    with progress("groups", len(rows)) as advance:
        done = in_turns(lambda label: (attempt(lambda: fit_rows(rows[label])), advance())[0], by_size)
    attempts = dict(zip(by_size, done, strict=True))
    fits, failed = sorted_out({label: attempts[label] for label in rows})
    return Groups(tuple(key.name for key in keys), fits, failed, rows, keys[0].values.size)
