"""The cells engine: many rows are replaced by 16 weighted stand-in points.

A cell caches Σ c·Tⱼ(t) over its rows, for every column c and the Chebyshev polynomials T₀ to T₁₅. Its stand-ins
have the same sums, so they give the same total as the rows for any function that is nearly a polynomial on the
cell, such as a kernel that is wider than the cell. The direct engine then visits stand-ins in place of rows.

Cells come in two arrangements: a grid, which needs no sorting and whose sums add over chunks, and a binary tree
over sorted points, which serves every bandwidth and kernel.
"""

import functools
import operator
from typing import NamedTuple

import numpy as np

from nearfit.core.jit import helper, kernel
from nearfit.core.lanes import aligned_empty, load, splat, store
from nearfit.core.threads import blocks, in_parallel
from nearfit.data.arrays import Floats, Indices, Mask
from nearfit.local.engines.chebyshev import FROM_NODES, NODES, ORDER, Cells, Grid, polynomials
from nearfit.local.engines.sums import Points

_CHUNK = 1 << 17  # rows to a task
_PIECE = 1 << 16  # rows that stay in the cache from one kernel to the next


def _are_solid(moments: Floats) -> Mask:
    """Whether the weight is spread over each cell, so that no quartic is far smaller at its rows than between.

    Stand-ins of a solid cell are as accurate as its rows in any least-squares sum. Those of a hollow one (tight
    clusters, few ties, one dominant weight) would drown small differences in rounding, and are never used.
    """
    a, b = np.indices((5, 5))
    with np.errstate(all="ignore"):
        gram = (moments.T[a + b] + moments.T[abs(a - b)]) / (2 * moments[:, 0])  # 2·TₐTᵦ = Tₐ₊ᵦ + Tₐ₋ᵦ
        solid: Mask = moments[:, 0] > 0
        while len(gram) > 1:
            gram = gram[1:, 1:] - gram[1:, :1] * (gram[:1, 1:] / gram[0, 0])
            solid &= gram[0, 0] > 1e-3
    return solid


@helper
def _to_stand_ins(moments: Floats, stand_ins: Floats, cell: int) -> None:
    for column in range(moments.shape[1]):
        weights = splat(0.0, ORDER)
        for j in range(ORDER):
            weights += moments[cell, column, j] * load(FROM_NODES, (j, 0), ORDER)
        store(stand_ins, (cell, column, 0), weights)


class Tree(NamedTuple):
    """The cell that spans `size` leaves from leaf `first` has the number 2·first + size - 1."""

    leaf: int  # points in a leaf
    cells: Floats  # [cell, (centre, half-width)]; a hollow cell is infinitely wide
    stand_ins: Floats  # [cell, column, node]


NO_TREE = Tree(0, np.empty((0, 2)), np.empty((0, 0, ORDER)))


@kernel
def _grow(x: Floats, columns: Floats, leaf: int, cells: Floats, stand_ins: Floats, moments: Floats,
          size: int, start: int, stop: int) -> None:  # fmt: skip
    """Summarise the cells between two leaves, from `size` leaves up: leaves from rows, the rest from their halves."""
    while size <= stop - start:
        for first in range(start, stop - size + 1, size):
            cell, low, high = 2 * first + size - 1, first * leaf, (first + size) * leaf
            half = (x[high - 1] - x[low]) / 2
            centre = x[low] + half
            cells[cell, 0], cells[cell, 1] = centre, half
            for column in range(0, columns.shape[0], 2):
                one = other = splat(0.0, ORDER)
                if size == 1:
                    for i in range(low, high):
                        terms = polynomials((x[i] - centre) / half)
                        one += columns[column, i] * terms
                        other += columns[column + 1, i] * terms
                else:
                    for i in range(2 * ORDER):
                        child, node = cell - size // 2 + size * (i // ORDER), i % ORDER
                        terms = polynomials((cells[child, 0] - centre + cells[child, 1] * NODES[node]) / half)
                        one += stand_ins[child, column, node] * terms
                        other += stand_ins[child, column + 1, node] * terms
                store(moments, (cell, column, 0), one)
                store(moments, (cell, column + 1, 0), other)
            _to_stand_ins(moments, stand_ins, cell)
        size *= 2


def grow_tree(points: Points) -> Tree:
    """Cells for every aligned run of 2ᵏ leaves."""
    leaf = 32 if points.x.size <= 1 << 16 else 128  # small leaves speed up queries, large ones the building
    leaves, branch = points.x.size // leaf, _CHUNK // leaf
    cells = np.zeros((2 * leaves, 2))
    stand_ins, moments = np.zeros((2, 2 * leaves, len(points.columns), ORDER))
    arrays = points.x, points.columns, leaf, cells, stand_ins, moments
    solid = np.zeros(2 * leaves, np.bool_)

    def grow_branch(part: slice) -> None:
        _grow(*arrays, 1, part.start, part.stop)
        solid[2 * part.start : 2 * part.stop] = _are_solid(moments[2 * part.start : 2 * part.stop, 0])

    in_parallel(grow_branch, blocks(leaves, branch))
    if leaves >= 2 * branch:
        _grow(*arrays, 2 * branch, 0, leaves)
        solid[2 * branch - 1 :: 2 * branch] = _are_solid(moments[2 * branch - 1 :: 2 * branch, 0])
    cells[~solid, 1] = np.inf
    return Tree(leaf, cells, stand_ins)


@kernel
def _add_to_grid(cells: Cells, places: Floats, y: Floats, weights: Floats, centre: float, moments: Floats) -> float:
    """Add rows to their cells' moments, and return Σ|w·y|. No weights means weights of 1."""
    magnitude = 0.0
    for i in range(y.size):
        w = weights[i] if weights.size else 1.0
        cell, wy, terms = np.intp(cells[i]), w * (y[i] - centre), polynomials(places[i])
        store(moments, (cell, 0, 0), load(moments, (cell, 0, 0), ORDER) + w * terms)
        store(moments, (cell, 1, 0), load(moments, (cell, 1, 0), ORDER) + wy * terms)
        magnitude += abs(wy)
    return magnitude


@kernel
def _find_rows(cells: Cells, wanted: Mask, rows: Indices) -> int:
    count = 0
    for i in range(cells.size):
        if wanted[cells[i]]:
            rows[count] = i
            count += 1
    return count


def summarise_on_grid(
    x: Floats, y: Floats, weights: Floats | None, centre: float, grid: Grid
) -> tuple[Points, Indices, float]:
    """Stand-ins for the crowded, solid cells of unsorted rows; the rows that they leave out; and Σ|w·y|."""
    cells = np.empty(x.size, np.uint32)

    def summarise(part: slice) -> tuple[Floats, Indices, float]:
        moments, counts, magnitude = (aligned_empty(grid.cells + 1, 2, ORDER), np.zeros(grid.cells + 1, np.intp), 0.0)
        places, moments[:] = np.empty(_PIECE), 0
        for start in range(part.start, part.stop, _PIECE):
            piece = slice(start, min(start + _PIECE, part.stop))
            grid.locate(x[piece], cells[piece], places, counts)
            w = places[:0] if weights is None else weights[piece]
            magnitude += _add_to_grid(cells[piece], places, y[piece], w, centre, moments)
        return moments, counts, magnitude

    parts = blocks(x.size, max(_CHUNK, 64 * grid.cells))
    moments, counts, magnitude = (
        functools.reduce(operator.iadd, each) for each in zip(*in_parallel(summarise, parts), strict=True)
    )
    crowded = np.flatnonzero(counts[:-1] >= 2 * ORDER)
    used = crowded[_are_solid(moments[crowded, 0])]
    columns = np.einsum("icj,jn->cin", moments[used], FROM_NODES).reshape(2, -1)
    stand_ins = Points(grid.nodes(used).ravel(), columns, np.full(columns.shape[1], grid.width / 2))

    loose = counts > 0
    loose[used] = False

    def find_rows(part: slice) -> Indices:
        rows = np.empty(min(counts[loose].sum(), part.stop - part.start) + 1, np.intp)
        return rows[: _find_rows(cells[part], loose, rows)] + int(part.start)

    return stand_ins, np.concatenate(in_parallel(find_rows, blocks(x.size, 4 * _CHUNK))), magnitude
