"""The direct engine for several predictors: a block of queries against the rows, under the tricube kernel.

Its basis is the monomials about the nearest row, made orthogonal under the window's weights by Gram and Schmidt,
lowest degree first. A monomial that the earlier ones already span is one that the window cannot determine.
"""

import functools
import itertools
from typing import NamedTuple

import numpy as np

from nearfit.core.jit import helper, kernel
from nearfit.core.lanes import aligned_zeros, keep_loops_rolled, load, splat, sqrt, store, total
from nearfit.data.arrays import Bits, Floats, Indices
from nearfit.local.engines.sums import RIM, Flag, Sums, compiled_weight, packed_slots, padded, reach

_WIDTH = 8
_DEPENDENT = 1e-17  # a term is dropped if no more than this share of its sum of squares is its own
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


def squared_distances(z: Floats, at: Floats, measured: list[int]) -> Floats:
    """[query, row], over the predictors that are `measured`."""
    squares = (np.square(offsets := z[axis] - at[axis, :, None], out=offsets) for axis in measured)
    return functools.reduce(lambda one, other: np.add(one, other, out=one), squares)


def balls(squares: Floats, at: Floats, radius: Floats) -> Balls:
    """Windows of these radii. One that holds no row takes in the nearest rows, which weigh equally."""
    size, nearest = np.abs(at).max(axis=0), np.sqrt(squares.min(axis=1))
    limit = reach(size, radius, 1.0)
    empty = nearest >= limit
    limit[empty] = (nearest + RIM * (size + nearest) + 1e-150)[empty]
    return Balls(limit, np.where(empty, 0.0, 1 / np.where(empty, 1.0, radius)), empty * np.uint8(Flag.EMPTY_WINDOW))


@helper
def _dot(work: Floats, weight: int, a: int, b: int, count: int) -> float:
    running = splat(0.0, _WIDTH)
    for k in range(0, count, _WIDTH):
        running += load(work, (weight, k), _WIDTH) * load(work, (a, k), _WIDTH) * load(work, (b, k), _WIDTH)
    return float(total(running))


@kernel
def _sum_balls(z: Floats, columns: Floats, first: int, at: Floats, squares: Floats, limit: Floats, sharpness: Floats,
               recipe: Indices, lowered: Indices, slots: Indices, inside: Indices, work: Floats,
               sums: Floats, basis: Floats, flags: Bits) -> None:  # fmt: skip
    """`squares` runs over the rows from `first`. The rows of `work` are the terms, the offsets and the columns."""
    keep_loops_rolled()
    terms, predictors = lowered.shape
    weights = terms + predictors
    for i in range(len(squares)):
        count, anchor, least = 0 * i, first, np.inf
        for row in range(squares.shape[1]):
            inside[count] = row
            count += squares[i, row] < limit[i] * limit[i]
        for k in range(count):
            work[0, k] = squares[i, inside[k]]
            if work[0, k] < least:
                anchor, least = first + inside[k], work[0, k]
        for source in range(predictors + len(columns)):
            values = z[source] if source < predictors else columns[source - predictors]
            origin = values[anchor] if source < predictors else 0.0
            for k in range(count):
                work[terms + source, k] = values[np.uint64(first + inside[k])] - origin
            store(work, (terms + source, count), splat(0.0, _WIDTH))
        store(work, (0, count), splat(0.0, _WIDTH))
        for k in range(0, count, _WIDTH):
            weight = compiled_weight(sqrt(load(work, (0, k), _WIDTH)) * sharpness[i], 3, 3)
            for column in range(len(columns)):
                weighted = weight * load(work, (weights + column, k), _WIDTH)
                store(work, (weights + column, k), weighted * weight if column > 1 else weighted)
            store(work, (0, k), splat(1.0, _WIDTH))

        basis[0, 0, i] = 1.0
        for a in range(1, terms):
            parent, axis = recipe[a, 0], recipe[a, 1]
            for k in range(0, count, _WIDTH):
                store(work, (a, k), load(work, (parent, k), _WIDTH) * load(work, (terms + axis, k), _WIDTH))
            for j in range(terms):  # x - anchor = (x - query) + (query - anchor)
                raised = basis[parent, lowered[j, axis], i] if lowered[j, axis] >= 0 else 0.0
                basis[a, j, i] = raised + (at[axis, i] - z[axis, anchor]) * basis[parent, j, i]

        for a in range(terms):
            shared = 0.0
            for b in range(a):
                earlier = sums[0, slots[b, b], i]
                if earlier > 0:
                    share = _dot(work, weights, a, b, count) / earlier
                    shared += share * share * earlier
                    for k in range(0, count, _WIDTH):
                        store(work, (a, k), load(work, (a, k), _WIDTH) - share * load(work, (b, k), _WIDTH))
                    for j in range(terms):
                        basis[a, j, i] -= share * basis[b, j, i]
            norm = _dot(work, weights, a, a, count)
            if norm > _DEPENDENT * shared:
                sums[0, slots[a, a], i], sums[1, a, i] = norm, _dot(work, weights + 1, a, 0 * a, count)
                for column in range(2, len(columns)):
                    for b in range(a + 1):
                        sums[column, slots[a, b], i] = _dot(work, weights + column, a, b, count)
            else:
                flags[i] |= _LOWER_DEGREE


def sum_balls(
    z: Floats,
    columns: Floats,
    first: int,
    queries: slice,
    at: Floats,
    squares: Floats,
    windows: Balls,
    terms: Monomials,
) -> Sums:
    """The sums of a block of queries, whose distances to the rows from `first` on are in `squares`."""
    count, size = len(terms.exponents), padded(len(squares))
    slots, flags = packed_slots(count), windows.flags.copy()
    sums, basis = np.zeros((len(columns), slots[-1, -1] + 2, size)), np.zeros((count, count, size))
    room = int(np.count_nonzero(squares < windows.limit[:, None] ** 2, axis=1).max())
    work = aligned_zeros(count + len(z) + len(columns), padded(room + _WIDTH))
    _sum_balls(z, columns, first, np.ascontiguousarray(at), squares, windows.limit, windows.sharpness, terms.recipe,
               terms.lowered, slots, np.empty(room + 1, np.intp), work, sums, basis, flags)  # fmt: skip
    return Sums(queries, sums, slots, basis, None, np.ones(size), flags)
