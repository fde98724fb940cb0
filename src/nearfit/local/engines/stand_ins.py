"""Stand-in points for the crowded cells of several predictors.

As in `cells.py`, stand-ins give the same sums as their rows for any function that is nearly a polynomial on the cell.
They lie within the box of those rows, and on the rows' own values along an axis that has few. So unlike the lattice
they keep their digits where a window is all but flat: in tight clusters, on tied levels, under a vast bandwidth.

The same points stand in for a crowd of queries, whose fits are then interpolated.
"""

import functools
import math
import operator
from typing import NamedTuple

import numpy as np
from numpy.polynomial import chebyshev

from nearfit.core.threads import blocks, in_parallel
from nearfit.data.arrays import Floats, Indices
from nearfit.local.engines.matrices import product
from nearfit.local.engines.sums import Points
from nearfit.local.ordering import Scatter

SIDE = 2.0  # bandwidths
_ERROR = 1e-8  # of the kernel's interpolation, before any spare nodes
GAIN = 2  # a cell keeps its points unless they are this many times as many as their stand-ins
_FEW = 32  # stand-ins; a cell with too few points to gain by so many is not looked at
_PIECE = 2048  # rows whose polynomials fit the cache
_ROUNDING = 2e-14


def nodes_across(bandwidths: float) -> int:
    """How many interpolate a Gaussian on a stretch so long."""
    errors = {count: 2 * (bandwidths / 4) ** count / math.sqrt(math.factorial(count)) for count in range(4, 16)}
    return next((count for count, error in errors.items() if error < _ERROR), 16)


def _nodes(distinct: Floats, bandwidth: float, spare: int) -> Floats:
    """Enough along one axis of a cell, and some to spare."""
    half = (distinct[-1] - distinct[0]) / 2
    count = spare + nodes_across(2 * half / bandwidth)
    nodes = np.unique(distinct[0] + half * (1 + chebyshev.chebpts1(count)))
    return distinct if distinct.size <= count or nodes.size < count else nodes


def _lagrange(nodes: Floats, values: Floats) -> Floats:
    """[node, row]: each polynomial is 1 at its own node and 0 at the others."""
    unit = np.ptp(nodes) or 1.0

    def product_of_others(x: Floats) -> Floats:
        gaps, products, after = (x - nodes[:, None]) / unit, np.ones((nodes.size, x.size)), np.ones(x.size)
        for node in range(1, nodes.size):  # several times as fast as `cumprod` along this axis
            np.multiply(products[node - 1], gaps[node - 1], out=products[node])
        for node in range(nodes.size - 1, 0, -1):
            after *= gaps[node]
            products[node - 1] *= after
        return products

    return product_of_others(values) / product_of_others(nodes).diagonal()[:, None]


def _outer(factors: list[Floats]) -> Floats:
    """[every combination of the factors' lines, row]"""
    return functools.reduce(lambda a, b: (a[:, None] * b).reshape(-1, b.shape[1]), factors)


class Cell(NamedTuple):
    """A crowd of points, and the grid of nodes that stands in for them."""

    members: Indices
    z: Floats
    nodes: list[Floats]  # along each axis
    is_tied: list[bool]  # whether those are the points' own values

    @property
    def places(self) -> Floats:
        """[predictor, stand-in]"""
        return np.reshape(np.meshgrid(*self.nodes, indexing="ij"), (len(self.z), -1))

    def _polynomials(self, part: slice) -> list[Floats]:
        return list(map(_lagrange, self.nodes, self.z[:, part]))

    def shares(self, columns: Floats) -> Floats:
        """[column, stand-in], from the columns of all points."""

        def share(part: slice) -> Floats:
            *first, last = self._polynomials(part)
            return product(_outer([columns.take(self.members[part], axis=1), *first]), last.T)

        return np.reshape(sum(map(share, blocks(self.members.size, _PIECE))), (len(columns), -1))

    def interpolated(self, values: Floats) -> Floats:
        """[curve, member], from `values[curve, stand-in]`."""

        def interpolate(part: slice) -> Floats:
            *first, last = self._polynomials(part)
            lines = product(values.reshape(-1, len(last)), last).reshape(len(values), -1, last.shape[1])
            return np.asarray(np.einsum("cni,ni->ci", lines, _outer(first)))

        return np.concatenate([interpolate(part) for part in blocks(self.members.size, _PIECE)], axis=1)

    def interpolation_error(self, values: Floats) -> Floats:
        """Of each curve, judged from the last two terms of its Chebyshev series along each axis."""
        grid = values.reshape(len(values), *map(len, self.nodes))
        error: Floats = _ROUNDING * np.abs(values).max(axis=1)
        for axis, (nodes, is_tied) in enumerate(zip(self.nodes, self.is_tied, strict=True), 1):
            if not is_tied:
                scaled = 2 * (nodes - nodes[0]) / np.ptp(nodes) - 1
                last_terms = np.linalg.inv(chebyshev.chebvander(scaled, nodes.size - 1))[-2:]
                tails = np.abs(np.moveaxis(grid, axis, -1) @ last_terms.T).sum(axis=-1)
                error += tails.reshape(len(values), -1).max(axis=1)
        return error


class Crowds:
    """Some points [predictor, point], sorted into cells."""

    def __init__(self, z: Floats, metric: Floats, gain: int = GAIN) -> None:
        self.z, self.bandwidths, self.gain = z, metric**-0.5, gain
        by_cell = Scatter(np.floor(z / (SIDE * self.bandwidths[:, None])), merge_ties=True)
        crowded = by_cell.counts >= gain * _FEW
        crowds = np.split(by_cell.rows_at(crowded), np.cumsum(by_cell.counts[crowded]))[:-1]
        self._crowds = in_parallel(self._described, crowds)

    def _described(self, members: Indices) -> tuple[Indices, Floats, list[Floats]]:
        z = self.z.take(members, axis=1)
        return members, z, [np.unique(values) for values in z]

    def cells(self, spare: int) -> list[Cell]:
        """Those with `gain` points for each stand-in, or more. `spare` nodes on each axis allow for the terms."""
        cells = []
        for members, z, distinct in self._crowds:
            nodes = [_nodes(*each, spare) for each in zip(distinct, self.bandwidths, strict=True)]
            if self.gain * math.prod(map(len, nodes)) <= members.size:
                cells.append(Cell(members, z, nodes, list(map(operator.is_, nodes, distinct))))
        return cells

    def condensed(self, points: Points, spare: int) -> Points:
        """These points, with stand-ins for those in crowded cells."""
        cells, is_loose = self.cells(spare), np.ones(self.z.shape[1], np.bool_)
        for cell in cells:
            is_loose[cell.members] = False
        shares = in_parallel(lambda cell: cell.shares(points.columns), cells)
        z = np.concatenate([self.z.compress(is_loose, axis=1), *(cell.places for cell in cells)], axis=1)
        columns = np.concatenate([points.columns.compress(is_loose, axis=1), *shares], axis=1)
        return Points(z, columns, known_magnitudes=points.magnitudes)
