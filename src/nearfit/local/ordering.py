"""Rows in the order of x, with ties merged."""

from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from nearfit.core.lazy import lazy
from nearfit.core.threads import blocks, in_parallel, thread_count
from nearfit.data.arrays import Floats, Indices, Mask
from nearfit.local.running import moving_sum

Kind = TypeVar("Kind", bound=np.generic)

_CHUNK = 1 << 16
_FEW = 2048  # rows, which plain NumPy calls sort sooner


def take(values: Floats, order: Indices) -> Floats:
    """`values[order]`, on all cores."""
    if order.size <= _CHUNK:
        return values.take(order)
    taken = np.empty(order.size)
    in_parallel(lambda part: values.take(order[part], out=taken[part], mode="clip"), blocks(order.size, _CHUNK))
    return taken


def _sort(x: Floats) -> tuple[Indices, Floats]:
    """A stable argsort and the sorted x, three times as fast as NumPy's argsort.

    Non-negative floats sort like their bits, and NumPy sorts plain integers with vector instructions. So each
    row's number replaces the last bits of x - min(x), and the few rows that differed only there are put right.
    """
    if x.size <= _FEW:
        ordered = x.take(order := x.argsort())
        has_ties = np.count_nonzero(ordered[1:] == ordered[:-1])  # without them, any sort is stable
        return (order := x.argsort(kind="stable"), x.take(order)) if has_ties else (order, ordered)
    index_bits = (1 << x.size.bit_length()) - 1
    keys, low = np.empty(x.size, np.int64), x.min()

    def pack(part: slice) -> None:
        keys[part] = (x[part] - low).view(np.int64) & (2**63 - 1 - index_bits) | np.arange(part.start, part.stop)

    in_parallel(pack, blocks(x.size, _CHUNK))
    pieces = [keys]
    while len(pieces) < thread_count() and pieces[0].size > _CHUNK:
        in_parallel(lambda piece: piece.partition(piece.size // 2), pieces)
        pieces = [half for piece in pieces for half in np.split(piece, [piece.size // 2])]
    in_parallel(np.ndarray.sort, pieces)
    order = keys & index_bits
    ordered = take(x, order)
    inverted = keys[np.flatnonzero(ordered[1:] < ordered[:-1])]
    if inverted.size:
        shared = inverted & ~index_bits
        shared = shared[np.diff(shared, prepend=-1) > 0]
        starts, stops = np.searchsorted(keys, shared), np.searchsorted(keys, shared | index_bits, "right")
        lengths = stops - starts
        rows = np.repeat(stops - np.cumsum(lengths), lengths) + np.arange(lengths.sum())
        again = rows[np.argsort(ordered[rows], kind="stable")]
        order[rows], ordered[rows] = order[again], ordered[again]
    return order, ordered


class Ordering:
    """Moves values between three forms: by input row, by sorted row, and by point, which is a distinct x."""

    def __init__(self, x: Floats) -> None:
        in_order = not np.count_nonzero(x[1:] < x[:-1])
        self.order: Indices | None
        self.order, self.x = (None, x) if in_order else _sort(x)
        new = self.x[1:] != self.x[:-1]
        self.starts = None if np.count_nonzero(new) == new.size else np.flatnonzero(np.append(True, new))
        self.points: Floats = self.x if self.starts is None else self.x[self.starts]

    @lazy
    def counts(self) -> Indices:
        """The number of rows at each point."""
        size = self.x.shape[-1]
        return np.ones(size, np.intp) if self.starts is None else np.diff(self.starts, append=size)

    @lazy
    def _places(self) -> Indices:
        """Of each input row, among the sorted ones."""
        places = np.empty(self.x.shape[-1], np.intp)
        places[self.order] = np.arange(places.size)
        return places

    def sort(self, values: Floats) -> Floats:
        return values if self.order is None else take(values, self.order)

    def unsort(self, values: NDArray[Kind]) -> NDArray[Kind]:
        order = self.order
        if order is None:
            return values
        if order.size <= _FEW:
            return values.take(self._places, axis=-1)
        restored = np.empty_like(values)

        def scatter(part: slice) -> None:
            for row, source in [(restored, values)] if values.ndim == 1 else zip(restored, values, strict=True):
                row[order[part]] = source[part]

        in_parallel(scatter, blocks(order.size, 4 * _CHUNK))
        return restored

    def merge(self, values: Floats) -> Floats:
        """Add up the sorted rows of each point, along the last axis."""
        return values if self.starts is None else np.add.reduceat(values, self.starts, axis=-1)

    def repeat(self, values: NDArray[Kind]) -> NDArray[Kind]:
        """Give each sorted row the value of its point, along the last axis."""
        return values if self.starts is None else np.repeat(values, self.counts, axis=-1)

    def nearby(self, values: Floats, rows_each_side: float) -> Floats:
        """The sum of some values of the sorted rows, over the points near each point."""
        return moving_sum(self.merge(values), round(rows_each_side * self.points.size / self.x.size))

    def to_input(self, values: NDArray[Kind]) -> NDArray[Kind]:
        """Give each input row the value of its point."""
        return self.unsort(self.repeat(values))

    def rows_at(self, chosen: Mask) -> Indices:
        """The input rows at some of the points."""
        rows = np.flatnonzero(self.repeat(chosen))
        return rows if self.order is None else self.order[rows]


def _fingerprints(z: Floats) -> NDArray[np.uint64]:
    """Equal for equal points, and all but certainly unequal for others."""
    prints = np.zeros(z.shape[1], np.uint64)
    for values in z:
        prints ^= (values + 0.0).view(np.uint64)  # adding 0 turns -0 into it
        prints *= np.uint64(0x9E3779B97F4A7C15)
        prints ^= prints >> np.uint64(29)
    return prints


class Scatter(Ordering):
    """Rows of several predictors, [predictor, row]. They keep their order, unless there are ties to merge."""

    def __init__(self, z: Floats, merge_ties: bool = False) -> None:
        self.order, self.starts = None, None
        self.x = self.points = np.ascontiguousarray(z)
        if merge_ties and not np.diff(np.sort(prints := _fingerprints(z))).all():
            self.order = np.argsort(prints)
            self.x = self.x.take(self.order, axis=1)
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
        sums[self.along_curve] = moving_sum(merged[self.along_curve], round(rows_each_side * sums.size / values.size))
        return sums
