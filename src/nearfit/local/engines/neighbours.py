"""The direct engine for several predictors: a block of queries against the rows, under the tricube kernel.

Its basis is the monomials about the nearest row. Where these are nearly dependent under the window's weights, they are
made orthogonal, lowest degree first, and summed again (repeated Cholesky QR). A monomial that the earlier ones
span to rounding is one that the window cannot determine.
"""

import functools
import itertools
from typing import NamedTuple

import numpy as np

from nearfit.core.jit import helper, kernel
from nearfit.core.lanes import aligned_empty, keep_loops_rolled, load, load_first, splat, sqrt, store, total, where
from nearfit.data.arrays import Bits, Floats, Indices
from nearfit.local.engines.sums import RIM, Flag, Sums, compiled_weight, packed_slots, padded, reach

_WIDE = 16
_DEPENDENT = 1e-17  # a term is dropped if no more than this share of its sum of squares is its own
_DISTINCT = 1e-4  # and with less than this share, the sums have lost too many digits
_TILE = 256  # rows whose terms fit the first cache
_LOWER_DEGREE = int(Flag.LOWER_DEGREE)


class Monomials(NamedTuple):
    """1, the predictors, and then the higher terms, degree by degree."""

    exponents: Indices  # [term, predictor]
    recipe: Indices  # [term, (an earlier term, the predictor that multiplies it)]
    lowered: Indices  # [term, predictor]: the term with that exponent one less, or -1


@functools.cache
def monomials(predictors: int, degree: int, drop_square: tuple[int, ...]) -> Monomials:
    products = [
        factors
        for order in range(degree + 1)
        for factors in itertools.combinations_with_replacement(range(predictors), order)
        if all(factors.count(axis) < 2 for axis in drop_square)
    ]
    exponents = np.array([[factors.count(axis) for axis in range(predictors)] for factors in products], np.intp)
    recipe = [(products.index(factors[:-1]), factors[-1]) if factors else (0, 0) for factors in products]
    place = {tuple(row): term for term, row in enumerate(exponents)}
    lowered = [[place.get(tuple(row - step), -1) for step in np.eye(predictors, dtype=np.intp)] for row in exponents]
    return Monomials(exponents, np.array(recipe, np.intp), np.array(lowered, np.intp))


class Balls(NamedTuple):
    """The windows of a block of queries: a row at a distance below `limit` weighs tricube(distance·sharpness)."""

    limit: Floats
    sharpness: Floats
    flags: Bits


class Anchored(NamedTuple):
    """The basis in the form that can be evaluated at the rows without cancellation, however far away the query is."""

    basis: Floats  # [query, a, j]: the coefficient in φₐ of the j-th monomial of x - anchor
    anchors: Floats  # [query, predictor]


@kernel
def _measure(z: Floats, first: int, metric: Floats, at: Floats, squares: Floats) -> None:
    count = squares.shape[1]
    for i in range(len(squares)):
        for k in range(0, count, _WIDE):
            square = splat(0.0, _WIDE)
            for axis in range(len(z)):
                offset = load_first(z, (axis, first + k), _WIDE, count - k) - at[axis, i]
                square += metric[axis] * offset * offset
            store(squares, (i, k), square)  # the last lanes spill into the next row, which is written after


def squared_distances(z: Floats, rows: slice, at: Floats, metric: Floats) -> Floats:
    """[query, row]. `metric` is 1 for the predictors that count, and 0 for the others."""
    shape = at.shape[1], rows.stop - rows.start
    squares = np.empty(shape[0] * shape[1] + _WIDE)[:-_WIDE].reshape(shape)
    _measure(z, rows.start, metric, at, squares)
    return squares


def balls(nearest: Floats, at: Floats, radius: Floats) -> Balls:
    """Windows of these radii. One that holds no row takes in the nearest rows, which weigh equally."""
    size = np.abs(at).max(axis=0)
    limit = reach(size, radius, 1.0)
    empty = nearest >= limit
    limit[empty] = (nearest + RIM * (size + nearest) + 1e-150)[empty]
    return Balls(limit, np.where(empty, 0.0, 1 / np.where(empty, 1.0, radius)), empty * np.uint8(Flag.EMPTY_WINDOW))


@helper
def _multiply_out(work: Floats, recipe: Indices, k: int) -> None:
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
        factors[a, a] = -1.0 if whole <= _DEPENDENT * factors[terms, a] else pivot if pivot > _DISTINCT * whole else 0.0
        distinct &= factors[a, a] != 0
    return distinct


@kernel
def _sum_balls(z: Floats, columns: Floats, first: int, at: Floats, squares: Floats, limit: Floats, sharpness: Floats,
               recipe: Indices, lowered: Indices, slots: Indices, inside: Indices, work: Floats,
               factors: Floats, sums: Floats, basis: Floats, anchored: Floats, anchors: Floats,
               flags: Bits) -> None:  # fmt: skip
    """`squares` runs over the rows from `first`. The rows of `work` are the terms, the offsets and the columns."""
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
                anchor, least = first + inside[k], square
        for source in range(predictors + len(columns)):
            values, gathered = z[source] if source < predictors else columns[source - predictors], work[terms + source]
            origin = values[anchor] if source < predictors else 0.0
            for k in range(count):
                gathered[k] = values[np.uint64(first + inside[k])] - origin
            store(gathered, count, splat(0.0, _WIDE))
        store(work, (0, count), splat(0.0, _WIDE))
        for k in range(0, count, _WIDE):
            weight = compiled_weight(sqrt(load(work, (0, k), _WIDE)) * sharpness[i], 3, 3)
            for column in range(len(columns)):
                weighted = weight * load(work, (weights + column, k), _WIDE)
                store(work, (weights + column, k), weighted * weight if column > 1 else weighted)
            store(work, (0, k), splat(1.0, _WIDE))
            _multiply_out(work, recipe, k)

        for axis in range(predictors):
            anchors[i, axis] = z[axis, anchor]
        basis[0, 0, i] = 1.0
        for a in range(1, terms):
            parent, axis = recipe[a, 0], recipe[a, 1]
            for j in range(terms):  # x - anchor = (x - query) + (query - anchor)
                raised = basis[parent, lowered[j, axis], i] if lowered[j, axis] >= 0 else 0.0
                basis[a, j, i] = raised + (at[axis, i] - z[axis, anchor]) * basis[parent, j, i]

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
                        anchored[i, a, j] -= factors[a, b] * anchored[i, b, j]
        for a in range(terms):
            if factors[a, a] <= 0:
                flags[i] |= _LOWER_DEGREE
                for b in range(terms):
                    sums[0, slots[a, b], i] = 0.0


def sum_balls(
    z: Floats,
    columns: Floats,
    first: int,
    queries: slice,
    at: Floats,
    squares: Floats,
    windows: Balls,
    room: int,
    terms: Monomials,
) -> tuple[Sums, Anchored]:
    """The sums of a block of queries, whose distances to the rows from `first` on are in `squares`."""
    # A window holds `room` rows at most, unless it has taken in the nearest, which may be tied.
    room = squares.shape[1] if windows.flags.any() else room
    count, size = len(terms.exponents), padded(len(squares))
    slots, flags = packed_slots(count), windows.flags.copy()
    sums, basis = np.zeros((len(columns), slots[-1, -1] + 2, size)), np.zeros((count, count, size))
    anchored = Anchored(np.tile(np.eye(count), (len(squares), 1, 1)), np.empty((len(squares), len(z))))
    work = aligned_empty(count + len(z) + len(columns), padded(room + _WIDE))
    _sum_balls(z, columns, first, at, squares, windows.limit, windows.sharpness, terms.recipe, terms.lowered, slots,
               np.empty(room + 1, np.intp), work, np.zeros((count + 1, count)), sums, basis, *anchored,
               flags)  # fmt: skip
    return Sums(queries, sums, slots, basis, None, np.ones(size), flags), anchored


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
            _multiply_out(work, recipe, 0 * k)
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
    """[query, polynomial, row]: kernel weights times polynomials about each query's anchor."""
    results = np.empty((*coefficients.shape[:2], -(-z.shape[1] // _WIDE) * _WIDE))
    work = aligned_empty(len(terms.recipe) + len(z), _WIDE)
    _weigh_polynomials(z, metric, at, limit, sharpness, coefficients, anchors, terms.recipe, work, results)
    return results[:, :, : z.shape[1]]
