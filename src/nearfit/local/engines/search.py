"""Finds the rows near some queries, in any number of predictors.

The queries are halved again and again, as in a k-d tree, and each half keeps only those rows of its parent that are
within reach of its box. That needs no index over the rows, so it serves any metric at once, and it costs little more
than reading the neighbours that it finds.

Points are [predictor, point]. A squared distance is Σ metric·offset², summed over the predictors.
"""

import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from nearfit.core.jit import kernel
from nearfit.core.lanes import load_first, splat, store
from nearfit.core.ranks import kth_smallest
from nearfit.core.threads import blocks, in_parallel, thread_count
from nearfit.data.arrays import Floats, Indices

_WIDE = 16
_DISTANCES = 1 << 17  # held at once
_WORTH_HALVING = 200_000  # queries times rows
_MARGIN = 1 + 1e-9  # on a reach, so that rounding loses no row


class Neighbourhood(NamedTuple):
    """A few queries close together, and rows that include all those within their reach."""

    queries: Indices
    rows: Indices

    def gather(self, values: Floats) -> Floats:
        """The rows' share of `values[:, row]`."""
        return values if self.rows.size == values.shape[1] else values.take(self.rows, axis=1)

    def squares(self, z: Floats, metric: Floats, at: Floats) -> Iterator[tuple[Indices, Floats]]:
        """The queries, a few at a time, with their squared distances [query, row]. `z` has been gathered."""
        for part in blocks(self.queries.size, max(_DISTANCES // self.rows.size, 1)):
            yield self.queries[part], squared_distances(z, metric, at.take(self.queries[part], axis=1))


@kernel
def _measure(z: Floats, metric: Floats, at: Floats, squares: Floats) -> None:
    count = squares.shape[1]
    for i in range(len(squares)):
        for k in range(0, count, _WIDE):
            square = splat(0.0, _WIDE)
            for axis in range(len(z)):
                offset = load_first(z, (axis, k), _WIDE, count - k) - at[axis, i]
                square += metric[axis] * offset * offset
            store(squares, (i, k), square)  # the last lanes spill into the next row, which is written after


def squared_distances(z: Floats, metric: Floats, at: Floats) -> Floats:
    """[query, row]"""
    shape = at.shape[1], z.shape[1]
    squares = np.empty(shape[0] * shape[1] + _WIDE)[:-_WIDE].reshape(shape)
    _measure(z, metric, at, squares)
    return squares


@kernel
def _keep_near(z: Floats, metric: Floats, low: Floats, high: Floats, limit: float, rows: Indices, kept: Indices) -> int:
    count = np.uint64(0)
    for row in rows:
        square = 0.0
        for axis in range(len(z)):
            x = z[axis, np.uint64(row)]
            square += metric[axis] * (x - min(max(x, low[axis]), high[axis])) ** 2
        kept[count] = row
        count += np.uint64(square <= limit)
    return int(np.intp(count))


def neighbourhoods(z: Floats, metric: Floats, at: Floats, reach: Callable[[Neighbourhood], float | None],
                   most: int) -> Iterator[Neighbourhood]:  # fmt: skip
    """Groups of at most `most` queries. `reach` says how far those of a group see, or None if they are not wanted."""
    waiting = [Neighbourhood(np.arange(at.shape[1]), np.arange(z.shape[1]))] if at.size else []
    while waiting:
        queries, rows = group = waiting.pop()
        if (radius := reach(group)) is None:
            continue
        points, kept = at.take(queries, axis=1), np.empty(rows.size, np.intp)
        low, high = points.min(axis=1), points.max(axis=1)
        count = _keep_near(z, metric, low, high, (_MARGIN * radius) ** 2, rows, kept)
        rows, sides = rows if count == rows.size else kept[:count], np.sqrt(metric) * (high - low)
        spread_out = sides.max() > radius and queries.size * count > _WORTH_HALVING
        if queries.size <= most and not spread_out:
            yield Neighbourhood(queries, rows)
            continue
        half = queries.size // 2
        queries = queries[np.argpartition(points[sides.argmax()], half)]
        waiting += [Neighbourhood(queries[:half], rows), Neighbourhood(queries[half:], rows)]


def visit(work: Callable[[Neighbourhood], None], groups: Iterator[Neighbourhood]) -> None:
    """On all cores. Only a few lists of rows exist at any time."""
    while batch := list(itertools.islice(groups, 16 * thread_count())):
        in_parallel(work, batch)


def kth_distances(z: Floats, metric: Floats, at: Floats, k: int, least: float = 0.0) -> Floats:
    """The distance from each query to its k-th nearest row, or `least` if that is more."""
    distances, count = np.full(at.shape[1], least), at.shape[1]

    def reach(group: Neighbourhood) -> float | None:
        """The k nearest rows of one query are within this of all the others."""
        points = at.take(group.queries, axis=1)
        some = Neighbourhood(group.queries, group.rows[:: max(group.rows.size // (512 * k), 1)])  # still a bound
        middle = (points.min(axis=1, keepdims=True) + points.max(axis=1, keepdims=True)) / 2
        to_rows, to_queries = (squared_distances(each, metric, middle) for each in (some.gather(z), points))
        bound = float(np.sqrt(kth_smallest(to_rows, k)[0]) + np.sqrt(to_queries.max()))
        return bound if bound > least else None

    def measure(group: Neighbourhood) -> None:
        for queries, squares in group.squares(group.gather(z), metric, at):
            kth = squares.min(axis=1) if k == 1 else kth_smallest(squares, k)
            distances[queries] = np.maximum(np.sqrt(kth), least)

    if 16 * k > z.shape[1] or count * z.shape[1] < 10 * _WORTH_HALVING:  # too few rows would be skipped
        rows = np.arange(z.shape[1])
        parts = blocks(count, max(_DISTANCES // rows.size, 1))
        visit(measure, (Neighbourhood(np.arange(part.start, part.stop), rows) for part in parts))
    else:
        visit(measure, neighbourhoods(z, metric, at, reach, 256))
    return distances
