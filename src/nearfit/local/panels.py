"""Tabulation: where a smooth curve is wanted at many queries, it is computed at a few and interpolated.

A Gaussian fit of one bandwidth is analytic in the query, and so are its leverage, variances and coefficients.
On a panel about as wide as the bandwidth, their Chebyshev series reach rounding level within 16 terms. The last
terms show whether they did; the queries of a panel that fails try narrower ones, and then the engines.
"""

from collections.abc import Callable

import numpy as np

from nearfit.core.jit import kernel
from nearfit.core.lanes import load, total
from nearfit.core.threads import blocks, in_parallel
from nearfit.data.arrays import Floats, Indices, Mask
from nearfit.data.scale import subsample
from nearfit.local.engines.chebyshev import FROM_NODES, ORDER, Grid, locate, polynomials

_CHUNK = 1 << 17
_WORTHWHILE = ORDER + ORDER // 2  # queries in a panel
_ATTEMPTS = 4


@kernel
def _count(at: Floats, low: float, width: float, counts: Indices) -> None:
    for i in range(at.size):
        counts[locate(at[i], low, width, counts.size - 1)[0]] += 1


@kernel
def _interpolate(at: Floats, start: int, stop: int, low: float, width: float, places: Indices, series: Floats,
                 table: Floats, missed: Mask) -> None:  # fmt: skip
    for i in range(start, stop):
        panel, t = locate(at[i], low, width, places.size - 1)
        place = places[panel]
        missed[i] = place < 0
        if place >= 0:
            terms = polynomials(t)
            for row in range(len(table)):
                table[row, i] = total(load(series, (place, row, 0), ORDER) * terms)


def tabulate(at: Floats, width: float, exact: Callable[[Floats], tuple[Floats, Floats]], table: Floats,
             attempts: int = _ATTEMPTS) -> Indices:  # fmt: skip
    """Fill in `table[:, query]` where tabulation pays and converges, and return the other queries.

    `exact` takes ascending points and returns the curves there, with the error allowed in each value.
    """
    some = np.sort(subsample(at)) if at.size >= _WORTHWHILE and attempts else None
    grid = None if some is None else Grid.over(at.min(), at.max(), some[some.size // 2], width, at.size // 4)
    if grid is None:
        return np.arange(at.size)

    def count(part: slice) -> Indices:
        counts = np.zeros(grid.cells + 1, np.intp)
        _count(at[part], grid.low, grid.width, counts)
        return counts

    parts = blocks(at.size, max(_CHUNK, 8 * grid.cells))
    counts = np.sum(in_parallel(count, parts), axis=0)
    crowded = np.flatnonzero(counts[:-1] >= _WORTHWHILE)
    if not crowded.size:
        return np.arange(at.size)
    values, allowed = (each.reshape(len(table), -1, ORDER) for each in exact(grid.nodes(crowded).ravel()))
    series = np.einsum("rpn,jn->prj", values, FROM_NODES, order="C")
    converged = (np.abs(series[:, :, -2:]).sum(axis=2) <= allowed.min(axis=2).T).all(axis=1)
    places, missed = np.full(grid.cells + 1, -1), np.empty(at.size, np.bool_)
    places[crowded[converged]] = np.flatnonzero(converged)
    in_parallel(
        lambda part: _interpolate(
            at, part.start, part.stop, grid.low, grid.width, places, series, table, missed
        ),
        parts,
    )
    rest = np.flatnonzero(missed)
    if counts[crowded[~converged]].sum() + counts[-1] < 64 * _WORTHWHILE:
        return rest
    smaller = np.empty((len(table), rest.size))
    still = tabulate(at[rest], width / 3, exact, smaller, attempts - 1)
    table[:, rest] = smaller
    return rest[still]
