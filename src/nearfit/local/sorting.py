"""Sorts rows by x, and moves other values to that order and back."""

import itertools
from dataclasses import dataclass
from typing import TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from nearfit.core.jit import kernel
from nearfit.core.lazy import lazy
from nearfit.core.threads import blocks, in_parallel, on_one_thread, thread_count
from nearfit.data.arrays import Floats, Indices
from nearfit.data.scale import subsample

Kind = TypeVar("Kind", bound=np.generic)
Places = NDArray[np.int32]

_CHUNK = 1 << 16  # rows, which stay in the cache
_FEW = 2048  # rows, which plain NumPy calls sort sooner
_MANY = 1 << 21  # rows, which overflow the last cache, and so are worth dealing into buckets
_MOST_BUCKETS = 1 << 10


def take(values: Floats, order: Indices) -> Floats:
    """`values[order]`, on all cores."""
    if order.size <= _CHUNK:
        return values.take(order)
    taken = np.empty(order.size)
    in_parallel(lambda part: values.take(order[part], out=taken[part], mode="clip"), blocks(order.size, _CHUNK))
    return taken


@dataclass(frozen=True, eq=False)
class Order:
    rows: Indices  # of the input, as they are sorted

    @lazy
    def _places(self) -> Indices:
        places = np.empty(self.rows.size, np.intp)
        places[self.rows] = np.arange(places.size)
        return places

    def sort(self, values: Floats) -> Floats:
        return take(values, self.rows)

    def unsort(self, values: NDArray[Kind]) -> NDArray[Kind]:
        if self.rows.size <= _CHUNK:
            return values.take(self._places, axis=-1)
        restored = np.empty_like(values)

        def scatter(part: slice) -> None:
            for line in np.ndindex(values.shape[:-1]):
                restored[line][self.rows[part]] = values[line][part]

        in_parallel(scatter, blocks(self.rows.size, 4 * _CHUNK))
        return restored


@dataclass(frozen=True, eq=False)
class BucketOrder:
    """Rows move in two steps: to a bucket, which fills from one end, and then within it. Neither misses the cache."""

    places: Places  # of each input row, among the buckets
    buckets: list[slice]
    within: Places  # the order of each bucket's rows

    @property
    def rows(self) -> Indices:
        return cast(Indices, self.sort(cast(Floats, np.arange(self.places.size))))

    def dealt(self, values: Floats) -> Floats:
        dealt = np.empty(values.size, values.dtype)

        def deal(part: slice) -> None:
            dealt[self.places[part].astype(np.intp)] = values[part]

        in_parallel(deal, blocks(values.size, _CHUNK))
        return dealt

    def sort(self, values: Floats) -> Floats:
        dealt = self.dealt(values)
        in_parallel(lambda part: np.copyto(dealt[part], dealt[part].take(self.within[part])), self.buckets)
        return dealt

    def unsort(self, values: NDArray[Kind]) -> NDArray[Kind]:
        restored, dealt = np.empty(values.shape, values.dtype), np.empty(self.places.size, values.dtype)

        def restore(source: NDArray[Kind], target: NDArray[Kind]) -> None:
            def mix(part: slice) -> None:
                dealt[part][self.within[part].astype(np.intp)] = source[part]

            in_parallel(mix, self.buckets)
            parts = blocks(dealt.size, _CHUNK)
            in_parallel(lambda part: dealt.take(self.places[part], out=target[part], mode="clip"), parts)

        for line in np.ndindex(values.shape[:-1]):
            restore(values[line], restored[line])
        return restored


def _argsort(x: Floats) -> tuple[Indices, Floats]:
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
    while pieces[0].size > _CHUNK and len(pieces) < thread_count():
        in_parallel(lambda piece: piece.partition(piece.size // 2), pieces)
        pieces = [half for piece in pieces for half in np.split(piece, [piece.size // 2])]
    in_parallel(np.ndarray.sort, pieces)
    ordered = take(x, order := keys & index_bits)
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


@kernel
def _find_buckets(x: Floats, bounds: Floats, buckets: Places, counts: Indices) -> None:
    """`bounds` is a heap: the children of j are 2j and 2j + 1. Level by level, no row waits for the one before."""
    for start in range(0, x.size, 256):
        some, nodes, level = x[start : start + 256], buckets[start : start + 256], 1
        for i in range(some.size):
            nodes[i] = 1
        while level < counts.size:
            for i in range(some.size):
                nodes[i] = 2 * nodes[i] + (some[i] >= bounds[np.uint32(nodes[i])])
            level *= 2
        for i in range(some.size):
            nodes[i] -= counts.size
            counts[np.uint32(nodes[i])] += 1


@kernel
def _give_places(buckets: Places, free: Indices) -> None:
    """Replace each row's bucket by the next free place in it."""
    for i in range(buckets.size):
        bucket = np.uint32(buckets[i])
        buckets[i] = free[bucket]
        free[bucket] += 1


def _sort_by_buckets(x: Floats) -> tuple[BucketOrder, Floats]:
    count = min(1 << (x.size // _CHUNK).bit_length(), _MOST_BUCKETS)
    quantiles = np.sort(subsample(x, 32 * count))[::32]
    bounds = np.concatenate([[0.0], *(quantiles[count >> k :: count >> k - 1] for k in range(1, count.bit_length()))])
    parts, places = list(enumerate(blocks(x.size, 2 * _CHUNK))), np.empty(x.size, np.int32)
    counts = np.zeros((len(parts), count), np.intp)
    in_parallel(lambda each: _find_buckets(x[each[1]], bounds, places[each[1]], counts[each[0]]), parts)
    free = np.ascontiguousarray(counts.T.cumsum().reshape(count, -1).T - counts)
    edges = [*np.unique(free[0][free[0] < x.size]).tolist(), x.size]
    in_parallel(lambda each: _give_places(places[each[1]], free[each[0]]), parts)
    order = BucketOrder(places, [slice(*ends) for ends in itertools.pairwise(edges)], np.empty(x.size, np.int32))
    ordered = order.dealt(x)

    def sort(bucket: slice) -> None:
        with on_one_thread():
            order.within[bucket], ordered[bucket] = _argsort(ordered[bucket])

    in_parallel(sort, order.buckets)
    return order, ordered


def sort(x: Floats) -> tuple[Order | BucketOrder, Floats]:
    """Stably. Returns the order, and the sorted x."""
    if x.size > _MANY:
        return _sort_by_buckets(np.ascontiguousarray(x))
    rows, ordered = _argsort(x)
    return Order(rows), ordered
