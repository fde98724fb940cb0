"""The careful direct engine for several predictors: each query against the rows of its own window.

Its basis is the monomials about the nearest row. Where these are nearly dependent under the window's weights, they are
made orthogonal, lowest degree first, and summed again (repeated Cholesky QR). A monomial that the earlier ones
span to rounding is one that the window cannot determine.
"""

from typing import NamedTuple

import numpy as np

from nearfit.core.jit import helper, kernel
from nearfit.core.lanes import aligned_empty, keep_loops_rolled, load, load_first, splat, sqrt, store, total, where
from nearfit.data.arrays import Bits, Floats, Indices, Mask
from nearfit.local.engines.flags import Flag
from nearfit.local.engines.monomials import DEPENDENT, Monomials, recentre
from nearfit.local.engines.shapes import FAINTEST, RIM, Kernel, ball_weight, compiled_weight, magnitude, reach
from nearfit.local.engines.sums import Balls, Sums, Windows, packed_slots, padded

_WIDE = 16
_DISTINCT = 0.03  # if less than this share of a term's sum of squares is its own, the sums have lost too many digits
_TILE = 256  # rows whose terms fit the first cache
_LOWER_DEGREE = int(Flag.LOWER_DEGREE)


class Anchored(NamedTuple):
    """The basis in the form that can be evaluated at the rows without cancellation, however far away the query is."""

    basis: Floats  # [a, j, query]: the coefficient in φₐ of the j-th monomial of x - anchor
    anchors: Floats  # [query, predictor]


def balls(windows: Windows, metric: Floats, shape: Kernel, depth: float, nearest: Floats | float = 0.0) -> Balls:
    """Gaussian windows end where weights are e^-depth of that at the distance `nearest`."""
    at, bandwidth = windows.at, windows.bandwidth
    sharpness = 1 / np.maximum(bandwidth, 1e-150)
    if shape.compact:
        return Balls(at, np.maximum(reach(magnitude(at, metric), bandwidth, 1.0), 0), sharpness)
    return Balls(at, np.hypot(nearest, np.sqrt(2 * depth) * bandwidth) * (1 + RIM), sharpness)


def never_empty(windows: Balls, metric: Floats, nearest: Floats) -> tuple[Balls, Mask]:
    """A window that holds no row takes in the nearest rows, which weigh equally. Also returns which did."""
    if not np.count_nonzero(empty := nearest >= windows.limit):
        return windows, empty
    limit = np.where(empty, nearest + RIM * (magnitude(windows.at, metric) + nearest) + 1e-150, windows.limit)
    return Balls(windows.at, limit, np.where(empty, 0.0, windows.sharpness)), empty


@helper
def multiply_out(work: Floats, recipe: Indices, k: int) -> None:
    """Fill in the terms after the first, for the lanes at k. The offsets follow the terms in `work`."""
    for a in range(1, len(recipe)):
        parent, offset = load(work, (recipe[a, 0], k), _WIDE), load(work, (len(recipe) + recipe[a, 1], k), _WIDE)
        store(work, (a, k), parent * offset)


@helper
def _add_products(work: Floats, count: int, columns: int, slots: Indices, sums: Floats, i: int) -> None:
    terms, weights = len(slots), len(work) - columns
    for column in range(columns):
        for slot in range(sums.shape[1]):
            sums[column, slot, i] = 0.0
    for start in range(0, count, _TILE):
        for column in range(columns):
            for a in range(terms):
                for b in range(1 if column == 1 else a + 1):
                    running = splat(0.0, _WIDE)
                    for k in range(start, min(start + _TILE, count), _WIDE):
                        term = load(work, (weights + column, k), _WIDE) * load(work, (a, k), _WIDE)
                        running += term * load(work, (b, k), _WIDE)
                    sums[column, a if column == 1 else slots[a, b], i] += total(running)


@helper
def _factorise(sums: Floats, i: int, slots: Indices, factors: Floats, first_round: bool) -> bool:
    """Factor the sums as L·D·Lᵀ, and say if all terms are distinct. D is -1 if dropped, 0 if doubtful."""
    terms, distinct = len(slots), True
    for a in range(terms):
        pivot = whole = sums[0, slots[a, a], i]
        factors[terms, a] = whole if first_round else factors[terms, a]
        for b in range(a):
            shared = sums[0, slots[a, b], i]
            for c in range(b):
                shared -= factors[a, c] * factors[b, c] * factors[c, c]
            factors[a, b] = shared / factors[b, b] if factors[b, b] > 0 else 0.0
            pivot -= factors[a, b] * shared
        factors[a, a] = -1.0 if whole <= DEPENDENT * factors[terms, a] else pivot if pivot > _DISTINCT * whole else 0.0
        distinct &= factors[a, a] != 0
    return distinct


@kernel
def _sum_balls(z: Floats, columns: Floats, squares: Floats, at: Floats, limit: Floats, sharpness: Floats, inner: int,
               outer: int, recipe: Indices, lowered: Indices, slots: Indices, inside: Indices, work: Floats,
               factors: Floats, sums: Floats, basis: Floats, peak: Floats, anchored: Floats, anchors: Floats,
               flags: Bits) -> None:  # fmt: skip
    """The rows of `work` are the terms, the offsets and the columns."""
    terms, predictors = lowered.shape
    weights = terms + predictors
    for i in range(len(squares)):
        # Unsigned indices spare these loops, the longest, a test for counting from the end.
        found, bound, distances, anchor = np.uint64(0), limit[i] * limit[i], squares[i], 0 * i
        for row in range(distances.size):
            inside[found] = row
            found += np.uint64(distances[row] < bound)
        count, gathered, least = int(np.intp(found)), work[0], np.inf
        for k in range(count):
            gathered[k] = square = distances[np.uint64(inside[k])]
            if square < least:
                anchor, least = inside[k], square
        for source in range(predictors + len(columns)):
            values, gathered = z[source] if source < predictors else columns[source - predictors], work[terms + source]
            origin = values[anchor] if source < predictors else 0.0
            for k in range(count):
                gathered[k] = values[np.uint64(inside[k])] - origin
            store(gathered, count, splat(0.0, _WIDE))
        store(work, (0, count), splat(least, _WIDE))
        least = 0.0 if inner else least  # Gaussian weights are scaled so that the nearest row's is 1
        peak[i] = np.exp(min(least * sharpness[i] ** 2 / 2, FAINTEST))
        for k in range(0, count, _WIDE):
            weight = ball_weight(load(work, (0, k), _WIDE) - least, limit[i], sharpness[i], inner, outer)
            for column in range(len(columns)):
                weighted = weight * load(work, (weights + column, k), _WIDE)
                store(work, (weights + column, k), weighted * weight if column > 1 else weighted)
            store(work, (0, k), splat(1.0, _WIDE))
            multiply_out(work, recipe, k)

        for axis in range(predictors):
            anchors[i, axis] = z[axis, anchor]
        recentre(recipe, lowered, at, anchors[i], basis, i)
        for a in range(terms):
            anchored[a, a, i] = 1.0

        for attempt in range(terms + 1):  # each round settles at least one more term
            _add_products(work, count, len(columns), slots, sums, i)
            if _factorise(sums, i, slots, factors, attempt == 0):
                break
            for a in range(terms):
                for b in range(a):
                    for k in range(0, count, _WIDE):
                        store(work, (a, k), load(work, (a, k), _WIDE) - factors[a, b] * load(work, (b, k), _WIDE))
                    for j in range(terms):
                        basis[a, j, i] -= factors[a, b] * basis[b, j, i]
                        anchored[a, j, i] -= factors[a, b] * anchored[b, j, i]
        for a in range(terms):
            if factors[a, a] <= 0:
                flags[i] |= _LOWER_DEGREE
                for b in range(terms):
                    sums[0, slots[a, b], i] = 0.0


def sum_balls(
    z: Floats, columns: Floats, squares: Floats, windows: Balls, shape: Kernel, terms: Monomials
) -> tuple[Sums, Anchored]:
    """The sums of some queries, none of whose windows is empty. `squares` are their distances to the rows."""
    count, size, slots = len(squares), padded(len(squares)), packed_slots(len(terms))
    sums, basis = np.zeros((len(columns), slots[-1, -1] + 2, size)), np.zeros((len(terms), len(terms), size))
    anchored = Anchored(np.zeros(basis.shape), np.empty((count, len(z))))
    work = aligned_empty(len(terms) + len(z) + len(columns), padded(z.shape[1] + _WIDE))
    peak, flags = np.ones(size), np.zeros(count, np.uint8)
    _sum_balls(z, columns, squares, *windows, shape.inner, shape.outer, terms.recipe, terms.lowered, slots,
               np.empty(z.shape[1] + 1, np.intp), work, np.zeros((len(terms) + 1, len(terms))), sums, basis, peak,
               *anchored, flags)  # fmt: skip
    return Sums(slice(0, count), sums, slots, basis, None, peak, flags), anchored


@kernel
def _weigh_polynomials(z: Floats, metric: Floats, at: Floats, limit: Floats, sharpness: Floats, coefficients: Floats,
                       anchors: Floats, recipe: Indices, work: Floats, results: Floats) -> None:  # fmt: skip
    keep_loops_rolled()
    terms, count = len(recipe), z.shape[1]
    for i in range(len(at)):
        for k in range(0, count, _WIDE):
            square = splat(0.0, _WIDE)
            for axis in range(len(z)):
                x = load_first(z, (axis, k), _WIDE, count - k)
                square += metric[axis] * (x - at[i, axis]) * (x - at[i, axis])
                store(work, (terms + axis, 0), x - anchors[i, axis])
            weight = compiled_weight(sqrt(square) * sharpness[i], 3, 3)
            store(work, (0, 0), where(square < limit[i] * limit[i], weight, 0.0))
            multiply_out(work, recipe, 0 * k)
            for j in range(coefficients.shape[1]):
                value = splat(0.0, _WIDE)
                for a in range(terms):
                    value += coefficients[i, j, a] * load(work, (a, 0), _WIDE)
                store(results, (i, j, k), value)


def weigh_polynomials(
    z: Floats,
    metric: Floats,
    at: Floats,
    limit: Floats,
    sharpness: Floats,
    coefficients: Floats,
    anchors: Floats,
    terms: Monomials,
) -> Floats:
    """[query, polynomial, row]: tricube weights times polynomials about each query's anchor."""
    results = np.empty((*coefficients.shape[:2], -(-z.shape[1] // _WIDE) * _WIDE))
    work = aligned_empty(len(terms.recipe) + len(z), _WIDE)
    _weigh_polynomials(z, metric, at, limit, sharpness, coefficients, anchors, terms.recipe, work, results)
    return results[:, :, : z.shape[1]]
