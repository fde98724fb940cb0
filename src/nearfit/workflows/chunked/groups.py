"""`by=` on Dask input. A shuffle gathers whole groups into batches that fit in memory, and each is fitted as usual."""

import threading
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from nearfit.core.fit import Fit
from nearfit.core.partitions import Delayed, Partitions, as_array, computed, parcel, regrouped, tasks
from nearfit.core.selection import Selection
from nearfit.data.arrays import Indices
from nearfit.data.sample import Sample
from nearfit.data.words import listed
from nearfit.local.fit import LocalFit
from nearfit.workflows.chunked.survey import joined
from nearfit.workflows.groups import MOST_GROUPS, Attempt, Groups, attempt, sorted_out, split
from nearfit.workflows.inputs import Inputs, Outcome
from nearfit.workflows.saving import local_fit, save, without_rows

BATCH_ROWS = 2_000_000
MOST_IN_A_GROUP = 50_000_000  # rows


class _Piece(NamedTuple):
    """The rows of one partition that go to one batch."""

    partition: int
    places: Indices  # in the partition
    codes: Indices  # the places of their groups among all the labels
    inputs: Inputs


class _Census(NamedTuple):
    sizes: tuple[int, ...]  # of the partitions
    rows: Counter[Any]  # of each label
    by: tuple[str, ...]
    orders: set[tuple[Any, ...]]  # that partitions declare: for each key, its categories or nothing

    @classmethod
    def of(cls, _: int, inputs: Inputs) -> "_Census":
        assert inputs.by
        # A response is computed only within a group.
        size, groups = replace(inputs, behind_y=()).as_it_is().size, split(inputs.by, inputs.missing)
        order = tuple(() if key.labels is None else tuple(key.labels.tolist()) for key in inputs.by)
        rows = Counter({label: rows.size for label, rows in groups.items()})
        return cls((size,), rows, tuple(key.name for key in inputs.by), {order} if rows else set())

    @classmethod
    def merged(cls, parts: list["_Census"]) -> "_Census":
        if len(rows := sum((part.rows for part in parts), Counter[Any]())) > MOST_GROUPS:
            raise ValueError(f"at most {MOST_GROUPS:,} groups can be fitted")
        sizes, orders = sum((part.sizes for part in parts), ()), set().union(*(part.orders for part in parts))
        return cls(sizes, rows, parts[0].by, orders)

    @property
    def labels(self) -> list[Any]:
        """In ascending order, or in that of their categories if all the partitions agree on it."""
        if len(self.orders) > 1:
            return sorted(self.rows)
        places = [{label: place for place, label in enumerate(order)} for order in min(self.orders)]

        def key(label: Any) -> list[Any]:
            parts = label if len(places) > 1 else [label]
            return [each.get(part, part) for each, part in zip(places, parts, strict=True)]

        return sorted(self.rows, key=key)


class _Recipe(NamedTuple):
    """All of a local fit but its rows."""

    model: str
    settings: dict[str, Any]
    selection: Selection | None

    @classmethod
    def of(cls, fit: Fit) -> "_Recipe":
        return cls(fit.name, fit.settings, fit.selection)


@dataclass(frozen=True, eq=False)
class _Kept:
    """What is kept of a group's fit. With the group's rows it gives the fit again, with nothing to choose or solve."""

    fit: Fit | _Recipe  # a global fit is without its rows

    def __reduce__(self) -> Any:
        """A worker gets the rows from the shuffle, so they need not travel twice."""
        return _Kept, (_Recipe.of(self.fit) if isinstance(self.fit, LocalFit) else self.fit,)

    def on(self, sample: Sample) -> Fit:
        if isinstance(self.fit, _Recipe):
            return local_fit(*self.fit, sample)
        return self.fit if isinstance(self.fit, LocalFit) else replace(self.fit, sample=sample)


class _Group(NamedTuple):
    """All the rows of one label, in the task of their batch."""

    label: Any
    inputs: Inputs
    outcome: Outcome
    partitions: Indices  # that the rows came from
    places: Indices  # in those
    kept: _Kept | None

    def sample(self) -> Sample:
        return self.inputs.sample(self.outcome)

    def fit(self) -> Fit:
        assert self.kept
        return self.kept.on(self.sample())


@dataclass(frozen=True, eq=False)
class Shuffle:
    partitions: Partitions  # of `Inputs`
    outcome: Outcome
    batches: dict[Any, int]  # of each label, in ascending order
    kept: dict[Any, _Kept] = field(default_factory=dict)  # once the groups have been fitted

    def run(self, work: Callable[[_Group], Any], labels: Sequence[Any]) -> list[Delayed]:
        """For each batch, the result of `work` by label."""
        codes, outcome = {label: code for code, label in enumerate(labels)}, self.outcome
        batches = np.unique([self.batches[each] for each in labels], return_inverse=True)[1]

        def deal(number: int, inputs: Inputs) -> list[tuple[int, _Piece]]:
            code = np.full(inputs.y.values.size, -1)
            for label, rows in split(inputs.by or [], inputs.missing).items():
                code[rows] = codes.get(label, -1)
            batch = np.where(code < 0, -1, batches[code])
            found = ((each, np.flatnonzero(batch == each)) for each in np.unique(batch[batch >= 0]).tolist())
            return [(each, _Piece(number, rows, code[rows], inputs.part(rows))) for each, rows in found]

        def in_batch(pairs: list[tuple[int, _Piece]], kept: dict[Any, _Kept | None]) -> dict[Any, Any]:
            if not (pieces := sorted((piece for _, piece in pairs), key=lambda piece: piece.partition)):
                return {}
            inputs, code = joined([piece.inputs for piece in pieces]), np.concatenate([piece.codes for piece in pieces])
            origins = np.hstack([np.broadcast_arrays(piece.partition, piece.places) for piece in pieces])
            found = {}
            for each, rows in split([inputs.y._replace(values=code, absent=None, labels=None)], "raise").items():
                label, (partitions, places) = labels[each], origins[:, rows]
                found[label] = work(_Group(label, inputs.part(rows), outcome, partitions, places, kept[label]))
            return found

        shares: list[dict[Any, _Kept | None]] = [{} for _ in range(batches.max() + 1)]
        for label, batch in zip(labels, batches.tolist(), strict=True):
            shares[batch][label] = self.kept.get(label)
        return list(map(tasks(in_batch), regrouped(self.partitions.each(deal), len(shares)), map(parcel, shares)))

    def each(self, work: Callable[[_Group], Any], labels: Sequence[Any]) -> dict[Any, Any]:
        found = {label: result for batch in computed(self.run(work, labels)) for label, result in batch.items()}
        return {label: found[label] for label in labels}

    def by_partition(
        self, work: Callable[[_Group], list[Any]], labels: Sequence[Any], fillers: list[Any]
    ) -> list[Delayed]:
        """Arrays that `work` gives for the rows of each group, back in the order of the input."""
        sizes = self.partitions.sizes

        def deal(group: _Group) -> list[tuple[int, Any]]:
            arrays = [np.broadcast_to(each, group.places.shape) for each in work(group)]
            numbers, starts = np.unique(group.partitions, return_index=True)
            parts = zip(*(np.split(each, starts[1:]) for each in (group.places, *arrays)), strict=True)
            return list(zip(numbers.tolist(), parts, strict=True))

        def fill(size: int, pairs: list[tuple[int, Any]]) -> list[np.ndarray]:
            results = [np.full(size, filler) for filler in fillers]
            for _, (places, *arrays) in pairs:
                for result, values in zip(results, arrays, strict=True):
                    result[places] = values
            return results

        flattened = tasks(lambda batch: [pair for pairs in batch.values() for pair in pairs])
        return list(map(tasks(fill), sizes, regrouped([*map(flattened, self.run(deal, labels))], len(sizes))))


@dataclass(frozen=True, eq=False)
class _Fetched(Mapping[Any, Fit]):
    """Local fits hold their rows, so those of many rows are put together when asked for, a batch at a time."""

    shuffle: Shuffle
    _held: dict[Any, Fit]
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def __getitem__(self, label: Any) -> Fit:
        batches = self.shuffle.batches
        with self._lock:
            if label not in self._held and label in self:
                self._held.clear()
                wanted = [each for each in self if batches[each] == batches[label]]
                self._held.update(self.shuffle.each(_Group.fit, wanted))
            return self._held[label]

    def __contains__(self, label: object) -> bool:
        return label in self.shuffle.kept

    def __iter__(self) -> Iterator[Any]:
        return iter(self.shuffle.kept)

    def __len__(self) -> int:
        return len(self.shuffle.kept)


@dataclass(frozen=True, eq=False, repr=False)
class ChunkedGroups(Groups):
    _shuffle: Shuffle
    _grouped: int  # rows

    def __reduce__(self) -> Any:
        self._check_held("go into a task or a pickle")
        return Groups, (self.by, self._fits, self.failed, None, self._size)

    def _check_held(self, purpose: str) -> None:
        if isinstance(self._fits, _Fetched):
            raise ValueError(f"these local fits hold too many rows to {purpose} together; take one group at a time")

    @property
    def ungrouped(self) -> int:
        return self._size - self._grouped

    def each(self, work: Callable[[Any, Fit], Any], labels: Sequence[Any]) -> dict[Any, Any]:
        if not isinstance(self._fits, _Fetched) or not labels:
            return super().each(work, labels)
        return self._shuffle.each(lambda group: work(group.label, group.fit()), labels)

    def at_rows(self, compute: Callable[[Fit, Inputs], list[Any]], fillers: list[Any]) -> list[Delayed]:
        """For each partition, the arrays that `compute(a group's fit, its rows)` gives."""
        return self._shuffle.by_partition(lambda group: compute(group.fit(), group.inputs), list(self), fillers)

    def gathered(
        self, compute: Callable[[Fit, Any, Indices], list[np.ndarray]], new: Any, fillers: list[Any]
    ) -> list[np.ndarray]:
        if new is not None:
            return super().gathered(compute, new, fillers)
        parts = self.at_rows(lambda fit, _: compute(fit, None, np.arange(0)), fillers)
        take, sizes = tasks(lambda arrays, j: arrays[j]), self._shuffle.partitions.sizes
        return [
            as_array([take(part, j) for part in parts], sizes, np.full(0, filler)) for j, filler in enumerate(fillers)
        ]

    def save(self, path: Any) -> None:
        self._check_held("be saved")
        save(self, path)


def _batches(census: _Census) -> dict[Any, int]:
    batches, number, filled, rows = {}, 0, 0, census.rows
    for label in census.labels:
        if rows[label] > MOST_IN_A_GROUP:
            raise ValueError(
                f"the group {label!r} has {rows[label]:,} rows, and by= fits each group in memory, up to "
                f"{MOST_IN_A_GROUP:,}; select its rows and fit them without by="
            )
        if filled and filled + rows[label] > BATCH_ROWS:
            number, filled = number + 1, 0
        batches[label], filled = number, filled + rows[label]
    return batches


def fit_groups(partitions: Partitions, model: Callable[[Sample], Fit], outcome: Outcome) -> Groups:
    census: _Census = partitions.total(_Census.of, _Census.merged)
    if not census.rows:
        raise ValueError("there are no observations" + f": every row lacks its {census.by[0]}" * any(census.sizes))
    shuffle = Shuffle(replace(partitions, sizes=census.sizes), outcome, _batches(census))
    # The first fit shows the model and its columns, and is too often wanted to be fetched.
    are_few, first = census.rows.total() <= BATCH_ROWS, next(iter(shuffle.batches))

    def sent_back(group: _Group) -> tuple[Attempt, list[Any]]:
        fit, remarks = attempt(lambda: model(group.sample()))
        if not isinstance(fit, Fit):
            return (fit, remarks), []
        classes = [] if fit.sample.labels is None else fit.sample.labels.tolist()
        if not isinstance(fit, LocalFit):
            return (without_rows(fit), remarks), classes
        is_held = are_few or (group.label == first and group.places.size <= BATCH_ROWS)
        return (fit if is_held else _Recipe.of(fit), remarks), classes

    results = shuffle.each(sent_back, list(shuffle.batches))
    if len(classes := {label for _, labels in results.values() for label in labels}) > 2:
        raise ValueError(
            f"y must have the same two classes in every group, but it has {listed([*map(repr, classes)], 5)}"
        )
    fits, failed = sorted_out({label: tried for label, (tried, _) in results.items()})
    shuffle = replace(shuffle, kept={label: _Kept(fit) for label, fit in fits.items()})
    held = {label: fit for label, fit in fits.items() if isinstance(fit, Fit)}
    every = held if len(held) == len(fits) else _Fetched(shuffle, held)
    return ChunkedGroups(census.by, every, failed, None, sum(census.sizes), shuffle, census.rows.total())
