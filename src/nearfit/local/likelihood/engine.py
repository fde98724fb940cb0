"""Local likelihood at a run of queries, each of which starts from the answer of the one before.

On one predictor a window takes stand-ins from the tree of cells, and so costs O(log n). On several it takes its rows.
"""

import math

import numpy as np

from nearfit.core.families import Family
from nearfit.core.jit import helper, kernel, routine
from nearfit.core.lanes import keep_loops_rolled, load, load_first, splat, store
from nearfit.core.newton import ACCEPTED, TRIAL, backward, cholesky, forward
from nearfit.data.arrays import Floats, Indices
from nearfit.local.engines.cells import Tree
from nearfit.local.engines.chebyshev import NODES, ORDER
from nearfit.local.engines.monomials import Monomials, recentre
from nearfit.local.engines.neighbours import multiply_out
from nearfit.local.engines.sums import Balls, Kernel, ball_weight
from nearfit.local.likelihood.window import (
    EVENTS,
    KERNEL,
    NOISE,
    SLOPE,
    VARIANCE,
    WEIGHT,
    WIDE,
    Window,
    evaluate,
    maximise,
    orthogonalise,
    product,
)

# The lines of the result. The polynomial's coefficients about the query follow them.
LEVERAGE, SPREAD, STRENGTH, SHORT, COEFFICIENTS = range(5)

_BEND = 1.5  # the most that η may change over half a cell, for stand-ins to keep nine digits


@routine
def _gather_line(x: Floats, columns: Floats, tree: Tree, start: int, stop: int, at: float, anchor: float, widest: float,
                 has_kink: bool, work: Floats, line: int) -> int:  # fmt: skip
    """Rows `start` to `stop`, or the stand-ins of the largest cells among them that are no wider than `widest`."""
    keep_loops_rolled()
    leaf, end, count = tree.leaf, len(work), 0
    while start < stop:
        first, size, cell = start // leaf, 1, -1
        while start % (size * leaf) == 0 and start + size * leaf <= stop:
            centre, half = tree.cells[2 * first + size - 1, 0], tree.cells[2 * first + size - 1, 1]
            if half <= widest and not (has_kink and abs(at - centre) < half):
                cell = 2 * first + size - 1
            elif half < math.inf:
                break
            size *= 2
        if cell >= 0:
            offsets = (tree.cells[cell, 0] - anchor) + tree.cells[cell, 1] * load(NODES, 0, ORDER)
            store(work, (line, count), offsets)
            for column in range(min(len(columns), 3)):
                store(work, (end - WEIGHT - column, count), load(tree.stand_ins, (cell, column, 0), ORDER))
            start, count = start + (cell + 1 - 2 * first) * leaf, count + ORDER
            continue
        rows = min((first + 1) * leaf, stop) - start
        for k in range(0, rows, WIDE):
            store(work, (line, count + k), load_first(x, start + k, WIDE, rows - k) - anchor)
            for column in range(min(len(columns), 3)):
                store(
                    work, (end - WEIGHT - column, count + k), load_first(columns, (column, start + k), WIDE, rows - k)
                )
        start, count = start + rows, count + rows
    return count


@routine
def _gather_ball(
    z: Floats, columns: Floats, squares: Floats, limit: float, anchor: Floats, work: Floats, line: int
) -> int:
    keep_loops_rolled()
    end, count = len(work), 0
    for row in range(squares.size):
        if squares[row] < limit * limit:
            for axis in range(len(z)):
                work[line + axis, count] = z[axis, row] - anchor[axis]
            for column in range(min(len(columns), 3)):
                work[end - WEIGHT - column, count] = columns[column, row]
            count += 1
    return count


@routine
def _weigh(work: Floats, count: int, recipe: Indices, metric: Floats, query: Floats, limit: float, sharpness: float,
           inner: int, outer: int) -> None:  # fmt: skip
    """Multiply in the kernel's weights, and form the terms. Offsets, like `query`, count from the nearest row."""
    keep_loops_rolled()
    end = len(work)
    for line in range(len(recipe), end - KERNEL + 1):
        store(work, (line, count), splat(0, WIDE))
    for k in range(0, count, WIDE):
        square = splat(0, WIDE)
        for axis in range(metric.size):
            offset = load(work, (len(recipe) + axis, k), WIDE)
            # Gaussian weights are relative to the nearest row's.
            square += metric[axis] * (
                offset * (offset - 2 * query[axis]) if not inner else (offset - query[axis]) * (offset - query[axis])
            )
        weight = ball_weight(square, limit, sharpness, inner, outer)
        store(work, (end - KERNEL, k), weight)
        for line in range(end - EVENTS, end - KERNEL):
            store(work, (line, k), weight * load(work, (line, k), WIDE))
        store(work, (0, k), splat(1, WIDE))
        multiply_out(work, recipe, k)


@helper
def _moved(
    recipe: Indices, lowered: Indices, source: Floats, origin: Floats, at: Floats, basis: Floats, target: Floats
) -> None:
    """From the coefficients of a polynomial about `origin` to those about at[:, 0]."""
    recentre(recipe, lowered, at, origin, basis, 0 * len(recipe))
    for j in range(len(recipe)):
        target[j] = 0.0
        for a in range(j, len(recipe)):
            target[j] += source[a] * basis[a, j, 0]


@routine
def _errors(window: Window, count: int, family: int, has_noise: bool) -> tuple[float, float]:
    """eᵀI⁻¹e, and the variance Σ K²·noise·variance·(eᵀI⁻¹b)², for the query's terms e in search[ACCEPTED]."""
    keep_loops_rolled()
    work, shares, search, _, information = window[:5]
    end, terms, leverage = len(work), len(shares), 0.0
    evaluate(window, count, family)
    cholesky(information, terms)
    forward(information, terms, search, ACCEPTED + 0 * terms, ACCEPTED + 1 + 0 * terms)
    for a in range(terms):
        leverage += search[ACCEPTED, a] ** 2
    backward(information, terms, search[ACCEPTED])
    for k in range(0, count, WIDE):
        influence, weight = splat(0, WIDE), load(work, (end - KERNEL, k), WIDE)
        for a in range(terms):
            influence += search[ACCEPTED, a] * load(work, (a, k), WIDE)
        noise = weight * load(work, (end - NOISE, k), WIDE) if has_noise else load(work, (end - WEIGHT, k), WIDE)
        store(work, (end - SLOPE, k), influence * influence * noise)
    variance = product(work, count, end - SLOPE, end - KERNEL, end - VARIANCE)
    return leverage, variance


@helper
def _steepness(coefficients: Floats, reach: float) -> float:
    """A bound on |η'| within `reach` of the origin, on one predictor."""
    bound = 0.0
    for power in range(coefficients.size - 1, 0, -1):
        bound = bound * reach + power * abs(coefficients[power])
    return bound


@kernel
def _fit_run(z: Floats, columns: Floats, metric: Floats, tree: Tree, ranges: Indices, squares: Floats, at: Floats,
             limit: Floats, sharpness: Floats, anchors: Floats, inner: int, outer: int, recipe: Indices,
             lowered: Indices, family: int, tolerance: float, wants_errors: bool, window: Window, polynomials: Floats,
             query: Floats, place: Floats, basis: Floats, table: Floats) -> None:  # fmt: skip
    """`at` and `anchors` are [query, predictor]; the anchor is the nearest row."""
    keep_loops_rolled()
    work, shares, search, terms = window.work, window.shares, window.search, len(recipe)
    coefficients, previous = polynomials[0], polynomials[1]  # about the anchor, and about the last query
    is_warm = len(at) < 0  # a literal would compile the callees twice
    for i in range(len(at)):
        for axis in range(metric.size):
            query[axis], place[axis, 0] = at[i, axis] - anchors[i, axis], anchors[i, axis]
        if is_warm:
            _moved(recipe, lowered, previous, at[i - 1], place, basis, coefficients)
        bandwidth = 1 / sharpness[i] if sharpness[i] else 0.0
        reach = (1 if inner else 4) * bandwidth + abs(query[0])
        widest = bandwidth / (4 if inner else 2 + abs(query[0]) * sharpness[i])
        while True:  # until the cells are narrow enough for the curve that they give
            if is_warm:
                widest = min(widest, 0.8 * _BEND / _steepness(coefficients, reach))
            if ranges.size:
                count = _gather_line(
                    z[0],
                    columns,
                    tree,
                    ranges[i, 0],
                    ranges[i, 1],
                    at[i, 0],
                    anchors[i, 0],
                    widest,
                    inner == 3,
                    work,
                    terms,
                )
            else:
                count = _gather_ball(z, columns, squares[i], limit[i], anchors[i], work, terms)
            _weigh(work, count, recipe, metric, query, limit[i], sharpness[i], inner, outer)
            table[i, SHORT] = orthogonalise(work, count, shares)
            for b in range(terms):
                search[TRIAL, b] = coefficients[b] if shares[b, b] else 0.0
                for a in range(b + 1, terms):
                    search[TRIAL, b] += shares[a, b] * coefficients[a]
            table[i, STRENGTH] = maximise(window, count, family, tolerance, is_warm)
            for b in range(terms - 1, -1, -1):
                coefficients[b] = search[TRIAL, b]
                for a in range(b + 1, terms):
                    coefficients[b] -= shares[a, b] * coefficients[a]
            is_warm = len(at) > 0
            if (
                not ranges.size
                or count == ranges[i, 1] - ranges[i, 0]
                or not widest * _steepness(coefficients, reach) > _BEND
            ):
                break

        for axis in range(metric.size):
            place[axis, 0] = at[i, axis]
        _moved(recipe, lowered, coefficients, anchors[i], place, basis, previous)
        for a in range(terms):
            table[i, COEFFICIENTS + a] = previous[a]
        if wants_errors:
            for a in range(terms):  # the query's value of each orthogonal term
                value = basis[a, 0, 0]
                for b in range(a):
                    value -= shares[a, b] * search[ACCEPTED, b]
                search[ACCEPTED, a] = value if shares[a, a] else 0.0
            table[i, LEVERAGE], table[i, SPREAD] = _errors(window, count, family, len(columns) > 2)


def fit_run(z: Floats, columns: Floats, metric: Floats, source: tuple[Tree, Indices, Floats], windows: Balls,
            anchors: Floats, shape: Kernel, terms: Monomials, family: Family, tolerance: float,
            wants_errors: bool) -> Floats:  # fmt: skip
    """[line, query]. `source` has the tree and each window's range of rows, or else the squared distances to `z`."""
    size, (_, ranges, squares) = len(terms), source
    most = int(np.ptp(ranges, axis=1).max()) if ranges.size else squares.shape[1]
    table, at = np.zeros((windows.limit.size, COEFFICIENTS + size)), np.ascontiguousarray(windows.at.T)
    scratch = np.zeros((2, size)), np.zeros(len(z)), np.zeros((len(z), 1)), np.zeros((size, size, 1))
    _fit_run(z, columns, metric, *source, at, windows.limit, windows.sharpness, np.ascontiguousarray(anchors.T),
             shape.inner, shape.outer, terms.recipe, terms.lowered, family.value, tolerance, wants_errors,
             Window.empty(size, len(z), most), *scratch, table)  # fmt: skip
    return table.T
