"""Local likelihood at a run of queries, each of which starts from the answer of the one before.

On one predictor a window takes stand-ins from the tree of cells, and so costs O(log n). On several it takes the
points that it is given.
"""

import math

import numpy as np

from nearfit.core.families import Family, terms_at
from nearfit.core.jit import helper, kernel, routine
from nearfit.core.lanes import keep_loops_rolled, load, load_first, splat, store
from nearfit.core.newton import ACCEPTED, TRIAL, backward, factor_rows, forward
from nearfit.data.arrays import Floats, Indices
from nearfit.local.engines.cells import Tree
from nearfit.local.engines.chebyshev import NODES, ORDER
from nearfit.local.engines.monomials import Monomials, recentre
from nearfit.local.engines.neighbours import multiply_out
from nearfit.local.engines.shapes import Kernel, ball_weight
from nearfit.local.engines.sums import Balls, Points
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
LEVERAGE, SPREAD, STRENGTH, FLAGS, COEFFICIENTS = range(5)

ON_LINE, ON_SURFACE = 1e-8, 2e-7  # what an estimate of a shortcut's error in the mean may reach

_BEND = 1.5  # the most that η may change over half a cell
_MARGIN = 1.3  # on that, for the curve to move before its cells are checked


@routine
def _is_smooth(curves: Floats, centre: float, half: float, family: int, margin: float) -> bool:
    """Whether stand-ins keep nine digits of some curves' means on a cell. Where one levels off, η may change more."""
    for curve in range(0 if family == Family.GAUSSIAN.value else len(curves)):
        middle = left = right = 0.0
        for power in range(curves.shape[1] - 1, -1, -1):
            middle = middle * centre + curves[curve, power]
            left, right = left * (centre - half) + curves[curve, power], right * (centre + half) + curves[curve, power]
        levelled = abs(middle) if family == Family.BINOMIAL.value else -middle
        if not margin * max(abs(left - middle), abs(right - middle)) <= max(_BEND, levelled / 3):
            return False
    return True


@helper
def _largest_cell(
    tree: Tree, start: int, stop: int, anchor: float, kink: float, widest: float, curves: Floats, family: int
) -> int:
    """Of those that begin at row `start`, or -1. It must suit the `curves`, and not span the kink."""
    size, largest = 1, -1
    while start % (size * tree.leaf) == 0 and start + size * tree.leaf <= stop:
        cell = 2 * (start // tree.leaf) + size - 1
        centre, half = tree.cells[cell, 0] - anchor, tree.cells[cell, 1]
        if (
            half <= widest
            and not abs(kink - centre) < half
            and _is_smooth(curves, centre, half, family, _MARGIN + 0 * half)
        ):
            largest = cell
        elif half < math.inf:  # a hollow cell may have a solid parent
            break
        size *= 2
    return largest


@routine
def _gather_line(x: Floats, columns: Floats, tree: Tree, rows: Indices, anchor: float, kink: float, widest: float,
                 curves: Floats, family: int, work: Floats, cells: Indices) -> int:  # fmt: skip
    """A range of rows, with stand-ins for the largest cells among them. Those are listed in `cells`, up to a -1."""
    keep_loops_rolled()
    start, line, weights, count, used = rows[0], curves.shape[1], len(work) - WEIGHT, 0, 0
    while start < rows[1]:
        cells[used] = cell = _largest_cell(tree, start, rows[1], anchor, kink, widest, curves, family)
        if cell >= 0:
            store(work, (line, count), (tree.cells[cell, 0] - anchor) + tree.cells[cell, 1] * load(NODES, 0, ORDER))
            for column in range(min(len(columns), 3)):
                store(work, (weights - column, count), load(tree.stand_ins, (cell, column, 0), ORDER))
            start, count, used = (cell + 1) * tree.leaf - start, count + ORDER, used + 1
            continue
        loose = min((start // tree.leaf + 1) * tree.leaf, rows[1]) - start
        for k in range(0, loose, WIDE):
            store(work, (line, count + k), load_first(x, start + k, WIDE, loose - k) - anchor)
            for column in range(min(len(columns), 3)):
                store(work, (weights - column, count + k), load_first(columns, (column, start + k), WIDE, loose - k))
        start, count = start + loose, count + loose
    cells[used] = -1
    return count


@helper
def _suits(curves: Floats, tree: Tree, cells: Indices, anchor: float, family: int) -> bool:
    for cell in cells:
        if cell < 0:
            break
        if not _is_smooth(curves, tree.cells[cell, 0] - anchor, tree.cells[cell, 1], family, 1 + 0 * anchor):
            return False
    return True


@helper
def _to_monomials(theta: Floats, shares: Floats, polynomial: Floats) -> None:
    for b in range(theta.size - 1, -1, -1):
        polynomial[b] = theta[b]
        for a in range(b + 1, theta.size):
            polynomial[b] -= shares[a, b] * polynomial[a]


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
    """eᵀI⁻¹e, and the variance Σ K²·noise·variance·(eᵀI⁻¹b)², for the query's terms e."""
    keep_loops_rolled()
    work, shares, search, _, information = window[:5]
    end, terms, leverage = len(work), len(shares), 0.0
    evaluate(window, count, family, 0 * leverage)
    factor_rows(information, 0 * terms, terms)
    for a in range(terms):
        search[ACCEPTED, a] = window.query[a]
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


@kernel
def _fit_run(z: Floats, columns: Floats, metric: Floats, tree: Tree, ranges: Indices, squares: Floats, at: Floats,
             limit: Floats, sharpness: Floats, anchors: Floats, inner: int, outer: int, recipe: Indices,
             lowered: Indices, family: int, tolerance: float, enough: float, window: Window, polynomials: Floats,
             query: Floats, place: Floats, basis: Floats, cells: Indices, table: Floats) -> None:  # fmt: skip
    """`at` and `anchors` are [query, predictor]; the anchor is the nearest row."""
    keep_loops_rolled()
    work, shares, search, terms = window.work, window.shares, window.search, len(recipe)
    # About the anchor: the answer, and the end of the unpenalised search. Both guide the choice of cells.
    curves, answer, free, previous = polynomials[:2], polynomials[0], polynomials[1], polynomials[2]
    for i in range(len(at)):
        anchor, is_warm = anchors[i], i > 0
        for axis in range(metric.size):
            query[axis], place[axis, 0] = at[i, axis] - anchor[axis], anchor[axis]
        for curve in range(2):
            for a in range(terms):
                previous[a] = curves[curve, a]
            _moved(recipe, lowered, previous, anchors[max(i - 1, 0)], place, basis, curves[curve])
        for axis in range(metric.size):
            place[axis, 0] = at[i, axis]
        _moved(recipe, lowered, answer, anchor, place, basis, previous)  # leaves the query's monomials in `basis`
        bandwidth, kink = 1 / sharpness[i] if sharpness[i] else 0.0, query[0] if inner == 3 else math.inf
        widest = bandwidth / (4 if inner else 2 + abs(query[0]) * sharpness[i])
        for attempt in range(2000):  # until the cells are narrow enough for the curves that they give
            if ranges.size:
                count = _gather_line(
                    z[0], columns, tree, ranges[i], anchor[0], kink, widest, curves, family, work, cells
                )
            else:
                count = _gather_ball(z, columns, squares[i], limit[i], anchor, work, terms)
            _weigh(work, count, recipe, metric, query, limit[i], sharpness[i], inner, outer)
            table[i, FLAGS] = orthogonalise(work, count, shares)  # the bit of `Flag.LOWER_DEGREE`
            for b in range(terms):
                search[TRIAL, b] = free[b]
                for a in range(b + 1, terms):
                    search[TRIAL, b] += shares[a, b] * free[a]
                search[TRIAL, b] *= shares[b, b] != 0
                window.query[b] = basis[b, 0, 0] * (shares[b, b] != 0)
                for a in range(b if shares[b, b] else 0):
                    window.query[b] -= shares[b, a] * window.query[a]
            table[i, STRENGTH] = maximise(window, count, family, tolerance, is_warm, enough)
            _to_monomials(search[TRIAL], shares, answer)
            _to_monomials(window.unpenalised, shares, free)
            if _suits(curves, tree, cells, anchor[0], family):
                break
            widest, is_warm = widest / 2 if attempt > 8 else widest, i >= 0

        _moved(recipe, lowered, answer, anchor, place, basis, table[i, COEFFICIENTS:])
        table[i, LEVERAGE], table[i, SPREAD] = _errors(window, count, family, len(columns) > 2)


def _enough_for_firth(shape: Kernel, terms: Monomials) -> float:
    """The weight of the rarer class that a window needs for Firth's penalty to have a peak.

    The exponential of a line only moves a Gaussian kernel, and that of a quadratic can cancel it. With too few events
    to pin it down, the polynomial would follow chance in the spacing of far rows.
    """
    if shape.compact or not terms.degree:
        return 0.0
    return 0.1 if terms.degree == 1 else 2.0 * len(terms)


def fit_run(points: Points, metric: Floats, source: tuple[Tree, Indices, Floats], windows: Balls, anchors: Floats,
            shape: Kernel, terms: Monomials, family: Family, tolerance: float) -> Floats:  # fmt: skip
    """[line, query]. `source` has the tree and each window's range of points, or else the squared distances to them."""
    z, size, (_, ranges, squares) = points.x, len(terms), source
    most = int(np.ptp(ranges, axis=1).max()) if ranges.size else squares.shape[1]
    table, at = np.zeros((windows.limit.size, COEFFICIENTS + size)), np.ascontiguousarray(windows.at.T)
    scratch = np.zeros((3, size)), np.zeros(len(z)), np.zeros((len(z), 1)), np.zeros((size, size, 1))
    _fit_run(z, points.columns, metric, *source, at, windows.limit, windows.sharpness, np.ascontiguousarray(anchors.T),
             shape.inner, shape.outer, terms.recipe, terms.lowered, family.value, tolerance,
             _enough_for_firth(shape, terms), Window.empty(size, len(z), most), *scratch,
             np.full(most // ORDER + 1, -1), table)  # fmt: skip
    if not shape.compact:  # with the kernel's weight at the query itself, the leverage is smooth between the rows
        with np.errstate(over="ignore"):
            offsets = (windows.at - anchors) * windows.sharpness
            table[:, LEVERAGE] *= np.exp(np.minimum(metric @ offsets**2 / 2, 10))
    return table.T


def allowed_errors(table: Floats, eta: Floats, family: Family, accuracy: float, reaches: Floats) -> Floats:
    """In each value of a table, for that `accuracy` in the mean at `eta`. `reaches` are the sizes of the terms."""
    variance = terms_at(family, eta).variance.clip(1e-30)
    # Where the mean hardly moves with η, as near a probability of 0 or 1, η needs fewer digits. Large counts are noisy.
    in_eta = np.minimum(accuracy / np.minimum(variance, np.sqrt(variance)), 1e-5 * (1 + np.abs(eta)))
    allowed = np.tile(in_eta, (len(table), 1))
    with np.errstate(all="ignore"):
        allowed[[LEVERAGE, SPREAD]] = np.minimum(30 * in_eta, 1e-3) * table[[LEVERAGE, SPREAD]]
        allowed[COEFFICIENTS + 1 :] *= 10 / reaches[1:]
    allowed[[STRENGTH, FLAGS]] = np.minimum(allowed[[STRENGTH, FLAGS]], 1e-6)
    return allowed
