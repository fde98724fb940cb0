"""Stand-in points for the crowded cells of several predictors.

As in `cells.py`, stand-ins give the same sums as their rows for any function that is nearly a polynomial on the cell.
They lie within the box of those rows, and on the rows' own values along an axis that has few. So unlike the lattice
they keep their digits where a window is all but flat: in tight clusters, on tied levels, under a vast bandwidth.
"""

import functools
import math

import numpy as np
from numpy.polynomial import chebyshev

from nearfit.core.threads import blocks
from nearfit.data.arrays import Floats, Indices
from nearfit.local.engines.sums import Points
from nearfit.local.ordering import Scatter

_SIDE = 2.0  # bandwidths
_ERROR = 1e-8  # of the kernel's interpolation, before any spare nodes
_CROWD = 64  # rows


def _nodes(values: Floats, bandwidth: float, spare: int) -> Floats:
    """Enough along one axis of a cell to interpolate a Gaussian, and some to spare."""
    distinct = np.unique(values)
    half = (distinct[-1] - distinct[0]) / 2
    errors = {count: 2 * (half / bandwidth / 2) ** count / math.sqrt(math.factorial(count)) for count in range(4, 16)}
    count = spare + next((count for count, error in errors.items() if error < _ERROR), 16)
    nodes = np.unique(distinct[0] + half * (1 + chebyshev.chebpts1(count)))
    return distinct if distinct.size <= count or nodes.size < count else nodes


def _lagrange(nodes: Floats, values: Floats) -> Floats:
    """[node, row]: each polynomial is 1 at its own node and 0 at the others."""
    unit = np.ptp(nodes) or 1.0

    def product_of_others(x: Floats) -> Floats:
        gaps, products = (x - nodes[:, None]) / unit, np.ones((2, nodes.size, x.size))
        np.cumprod(gaps[:-1], axis=0, out=products[0, 1:])
        np.cumprod(gaps[:0:-1], axis=0, out=products[1, :-1][::-1])
        return np.asarray(products[0] * products[1])

    return product_of_others(values) / product_of_others(nodes).diagonal()[:, None]


def _of_cell(points: Points, rows: Indices, bandwidths: Floats, spare: int) -> tuple[Floats, Floats]:
    z, columns = points.x.take(rows, axis=1), points.columns.take(rows, axis=1)
    nodes = [_nodes(values, bandwidth, spare) for values, bandwidth in zip(z, bandwidths, strict=True)]
    if 2 * math.prod(map(len, nodes)) > rows.size:
        return z, columns

    def share(part: slice) -> Floats:
        *first, last = map(_lagrange, nodes, z[:, part])
        outer = functools.reduce(lambda a, b: (a[:, None] * b).reshape(-1, b.shape[1]), first, columns[:, part])
        return outer @ last.T

    places = np.reshape(np.meshgrid(*nodes, indexing="ij"), (len(z), -1))
    return places, np.reshape(sum(map(share, blocks(rows.size, 1024))), (len(columns), -1))


def condensed(points: Points, metric: Floats, spare: int) -> Points:
    """The points, with stand-ins for those in crowded cells. `spare` nodes on each axis allow for the terms."""
    bandwidths = metric**-0.5
    cells = Scatter(np.floor(points.x / (_SIDE * bandwidths[:, None])), merge_ties=True)
    if cells.order is None or cells.starts is None:
        return points
    crowded = cells.counts >= _CROWD
    loose = cells.order[~cells.repeat(crowded)]
    parts = [(points.x[:, loose], points.columns[:, loose])] + [
        _of_cell(points, cells.order[start : start + count], bandwidths, spare)
        for start, count in zip(cells.starts[crowded], cells.counts[crowded], strict=True)
    ]
    z, columns = (np.ascontiguousarray(np.concatenate(each, axis=1)) for each in zip(*parts, strict=True))
    return Points(z, columns, known_magnitudes=points.magnitudes)
