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
from nearfit.core.lanes import keep_loops_rolled, load_first, splat, store
from nearfit.core.ranks import kth_smallest
from nearfit.core.threads import blocks, in_parallel, thread_count
from nearfit.data.arrays import Floats, Indices, Mask
from nearfit.data.scale import subsample
from nearfit.local.engines.sums import LANES

_WIDE = 16
_DISTANCES = 1 << 17  # held at once
_WORTH_HALVING = 200_000  # queries times rows
_WORTH_A_SEARCH = 5_000_000
_FEW_PREDICTORS = 4  # with more, the box of a few queries is hardly larger than the box of half of them
_WORTH_A_THREAD = 20_000  # rows
_FEW_QUERIES = 3 * LANES
_THINNING = 8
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
    keep_loops_rolled()
    count = np.uint64(0)
    for row in rows:
        square = 0.0
        for axis in range(len(z)):
            below, above = low[axis] - z[axis, np.uint64(row)], z[axis, np.uint64(row)] - high[axis]
            square += metric[axis] * ((below + abs(below)) + (above + abs(above))) ** 2  # twice the gap, unbranched
        kept[count] = row
        count += np.uint64(square <= 4 * limit)
    return int(np.intp(count))


def neighbourhoods(
    z: Floats, metric: Floats, at: Floats, reach: Floats, most: int, apart: list[Indices] | None = None
) -> Iterator[Neighbourhood]:
    """Groups of at most `most` queries, each of which sees as far as its `reach`. Some sets may be kept `apart`."""

    def refined(group: Neighbourhood) -> list[Neighbourhood]:
        """The group with only the rows within its reach, or else its two halves."""
        queries, rows = group
        points, radii, kept = at.take(queries, axis=1), reach[queries], np.empty(rows.size, np.intp)
        low, high = points.min(axis=1), points.max(axis=1)
        count = _keep_near(z, metric, low, high, (_MARGIN * radii.max()) ** 2, rows, kept)
        rows, sides = rows if count == rows.size else kept[:count], np.sqrt(metric) * (high - low)
        # A few queries fill about as many lanes as their halves would, so halving them must shed most of the rows.
        is_wide = sides.max() > (radii.min() if queries.size > _FEW_QUERIES else 3 * radii.max())
        wasteful = len(z) <= _FEW_PREDICTORS and is_wide and queries.size * count > _WORTH_HALVING
        if queries.size <= most and not wasteful:
            return [Neighbourhood(queries, rows)]
        # A cut at the median keeps the groups full, but one at the middle sheds a crowd of rows sooner.
        along = points[sides.argmax()]
        half = np.count_nonzero(along < (along.min() + along.max()) / 2) if count > 16 * (queries.size + 1000) else 0
        half = half or queries.size // 2
        queries = queries[np.argpartition(along, half)]
        return [Neighbourhood(queries[:half], rows), Neighbourhood(queries[half:], rows)]

    every_row = np.arange(z.shape[1])
    waiting = [Neighbourhood(queries, every_row) for queries in apart or [np.arange(at.shape[1])]]
    while waiting:
        count = 4 * thread_count() if waiting[-1].rows.size > _WORTH_A_THREAD else 1
        waiting, batch = waiting[:-count], waiting[-count:]
        for parts in in_parallel(refined, batch):
            if len(parts) == 1:
                yield parts[0]
            else:
                waiting += parts


def visit(work: Callable[[Neighbourhood], None], groups: Iterator[Neighbourhood]) -> None:
    """On all cores. Only a few lists of rows exist at any time."""
    while batch := list(itertools.islice(groups, 16 * thread_count())):
        in_parallel(work, batch)


def _in_crowds(z: Floats, metric: Floats, at: Floats, k: int, diagonal: float) -> Mask:
    """Which queries share a cell of this diagonal with k rows. The grid covers the middle of the data."""
    cells = int((4 * z.shape[1]) ** (1 / len(z)))
    per_unit = np.sqrt(len(z) * metric) * _MARGIN / diagonal
    middle = [np.median(subsample(values)) for values in z]

    def cell_of(points: Floats) -> Indices:
        """Everything off the grid is in one more cell, the last."""
        numbers, on_grid = np.zeros(points.shape[1]), np.ones(points.shape[1], np.bool_)
        for values, origin, scale in zip(points, middle, per_unit, strict=True):
            along_axis = np.floor((values - origin) * scale + cells / 2).clip(-1, cells)
            numbers, on_grid = cells * numbers + along_axis, on_grid & (along_axis >= 0) & (along_axis < cells)
        return np.where(on_grid, numbers, cells ** len(z)).astype(np.intp)

    def cells_of(points: Floats) -> Indices:
        return np.concatenate(in_parallel(lambda part: cell_of(points[:, part]), blocks(points.shape[1], 1 << 15)))

    of_rows = cells_of(z)
    crowded = np.bincount(of_rows, minlength=cells ** len(z) + 1) >= k
    crowded[-1] = False
    return crowded[of_rows if at is z else cells_of(at)]


def kth_distances(z: Floats, metric: Floats, at: Floats, k: int, least: float = 0.0) -> Floats:
    """The distance from each query to its k-th nearest row, or `least` if that is more."""

    def kth_of(squares: Floats) -> Floats:
        return np.maximum(np.sqrt(squares.min(axis=1) if k == 1 else kth_smallest(squares, k)), least)

    if at.shape[1] * z.shape[1] <= _DISTANCES:
        return kth_of(squared_distances(z, metric, at))
    size, distances = z.shape[1], np.full(at.shape[1], float(least))
    skips_rows = len(z) <= 2 * _FEW_PREDICTORS and size > 4 * _THINNING * k and at.shape[1] * size > _WORTH_A_SEARCH
    asked = np.flatnonzero(~_in_crowds(z, metric, at, k, least)) if skips_rows and least else np.arange(at.shape[1])
    at = at.take(asked, axis=1)

    def measure(group: Neighbourhood) -> None:
        for queries, squares in group.squares(group.gather(z), metric, at):
            distances[asked[queries]] = kth_of(squares)

    if skips_rows and asked.size * size > _WORTH_A_SEARCH:
        at_most = kth_distances(z[:, ::_THINNING].copy(), metric, at, k)
        visit(measure, neighbourhoods(z, metric, at, at_most, 256))
    else:
        rows, parts = np.arange(size), blocks(asked.size, max(4 * _DISTANCES // size, 1))
        visit(measure, (Neighbourhood(np.arange(part.start, part.stop), rows) for part in parts))
    return distances
