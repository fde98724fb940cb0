"""Rows in the order of x, with ties merged."""

import numpy as np
from numpy.typing import NDArray

from nearfit.core.lazy import lazy
from nearfit.data.arrays import Floats, Indices, Mask
from nearfit.data.ties import fingerprints
from nearfit.local.running import moving_sum
from nearfit.local.sorting import BucketOrder, Kind, Order, sort


class Ordering:
    """Moves values between three forms: by input row, by sorted row, and by point, which is a distinct x."""

    def __init__(self, x: Floats) -> None:
        in_order = not np.count_nonzero(x[1:] < x[:-1])
        self.order: Order | BucketOrder | None
        self.order, self.x = (None, x) if in_order else sort(x)
        new = self.x[1:] != self.x[:-1]
        self.starts = None if np.count_nonzero(new) == new.size else np.flatnonzero(np.append(True, new))
        self.points: Floats = self.x if self.starts is None else self.x[self.starts]

    @lazy
    def counts(self) -> Indices:
        """The number of rows at each point."""
        size = self.x.shape[-1]
        return np.ones(size, np.intp) if self.starts is None else np.diff(self.starts, append=size)

    @property
    def rows(self) -> Indices:
        """Of the input, as they are sorted."""
        return np.arange(self.x.shape[-1]) if self.order is None else self.order.rows

    def sort(self, values: Floats) -> Floats:
        return values if self.order is None else self.order.sort(values)

    def unsort(self, values: NDArray[Kind]) -> NDArray[Kind]:
        return values if self.order is None else self.order.unsort(values)

    def merge(self, values: Floats) -> Floats:
        """Add up the sorted rows of each point, along the last axis."""
        return values if self.starts is None else np.add.reduceat(values, self.starts, axis=-1)

    def repeat(self, values: NDArray[Kind]) -> NDArray[Kind]:
        """Give each sorted row the value of its point, along the last axis."""
        return values if self.starts is None else np.repeat(values, self.counts, axis=-1)

    def _as_points(self, rows: float) -> int:
        """A half is rounded down, even if inexact: it is what a window of one point has on each side."""
        return int(rows * self.points.shape[-1] / self.x.shape[-1] + 0.499999)

    def nearby(self, values: Floats, rows_each_side: float) -> Floats:
        """The sum of some values of the sorted rows, over the points near each point."""
        return moving_sum(self.merge(values), self._as_points(rows_each_side))

    def to_input(self, values: NDArray[Kind]) -> NDArray[Kind]:
        """Give each input row the value of its point."""
        return self.unsort(self.repeat(values))

    def rows_at(self, chosen: Mask) -> Indices:
        """The input rows at some of the points."""
        return self.rows[self.repeat(chosen)]


class Scatter(Ordering):
    """Rows of several predictors, [predictor, row]. They keep their order, unless there are ties to merge."""

    def __init__(self, z: Floats, merge_ties: bool = False) -> None:
        self.order, self.starts = None, None
        self.x = self.points = np.ascontiguousarray(z)
        if merge_ties and not np.diff(np.sort(prints := fingerprints(z))).all():
            self.order = Order(np.argsort(prints))
            self.x = self.x.take(self.order.rows, axis=1)
            self.starts = np.flatnonzero(np.append(True, (self.x[:, 1:] != self.x[:, :-1]).any(axis=0)))
            self.points = self.x.take(self.starts, axis=1)

    @lazy
    def along_curve(self) -> Indices:
        """The points along Morton's curve through their ranks, on which neighbours are mostly near one another."""
        axes = self.points[:60]
        bits, key = min(60 // len(axes), 15), np.zeros(axes.shape[1], np.intp)
        spaced = sum((np.arange(2**bits) >> bit & 1) << bit * len(axes) for bit in range(bits))  # to interleave them
        for values in axes:
            line = Ordering(values)
            ranks = line.to_input(np.cumsum(line.counts) - line.counts)
            key = key << 1 | np.take(spaced, ranks * 2**bits // values.size)
        order = np.argsort(key)
        same = np.diff(key[order]) == 0
        tied = np.flatnonzero(np.append(same, False) | np.append(False, same))
        rows = order[tied]  # their coordinates decide, so that the order of the input does not
        order[tied] = rows[np.lexsort([rows, *self.points[::-1, rows], key[rows]])]
        return order

    def nearby(self, values: Floats, rows_each_side: float) -> Floats:
        merged, sums = self.merge(values), np.empty(self.points.shape[1])
        sums[self.along_curve] = moving_sum(merged[self.along_curve], self._as_points(rows_each_side))
        return sums
