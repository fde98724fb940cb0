"""Tricube fits as weights on the rows, from which the statistics of `loess` are made."""

import math
from typing import NamedTuple, cast

import numpy as np

from nearfit.core.jit import kernel
from nearfit.core.lanes import keep_loops_rolled
from nearfit.core.threads import blocks, in_parallel
from nearfit.data.arrays import Floats, Indices, Mask
from nearfit.local.bandwidth import Nearest
from nearfit.local.engines.monomials import Monomials
from nearfit.local.engines.neighbours import Anchored, balls, never_empty, sum_balls, weigh_polynomials
from nearfit.local.engines.search import squared_distances
from nearfit.local.engines.shapes import KERNELS, compiled_weight
from nearfit.local.engines.sums import Balls, Points, Sums, Windows
from nearfit.local.smoother import Layout, Smoother
from nearfit.local.solve import Want, solve

_BLOCK = 1 << 17  # distances held at once
_TRICUBE = KERNELS["tricube"]
_FEW = 256  # rows, which are not worth narrowing down


@kernel
def _mix(z: Floats, slots: Indices, weights: Floats, at: Floats, limit: Floats, sharpness: Floats, polynomials: Floats,
         anchors: Floats, metric: Floats, recipe: Indices, shares: Floats, phi: Floats,
         results: Floats) -> None:  # fmt: skip
    keep_loops_rolled()
    size = polynomials.shape[1]
    for i in range(results.size):
        for k in range(slots.shape[1]):  # a query may come up several times, but is weighed once
            shares[np.uint64(slots[i, k])] += weights[i, k]
        result = 0.0
        for k in range(0, slots.shape[1], size):
            first, square, share = slots[i, k], 0.0, 0.0
            for j in range(size):
                share += abs(shares[first + j])
            if share == 0:
                continue
            query, phi[0] = first // size, 1.0
            for axis in range(len(z)):
                square += metric[axis] * (z[axis, i] - at[query, axis]) * (z[axis, i] - at[query, axis])
            if square < limit[query] * limit[query]:
                for a in range(1, len(recipe)):
                    axis = recipe[a, 1]
                    phi[a] = phi[np.uint64(recipe[a, 0])] * (z[np.uint64(axis), i] - anchors[query, np.uint64(axis)])
                weight = compiled_weight(math.sqrt(square) * sharpness[query], 3, 3)
                for j in range(size):
                    value = 0.0
                    for a in range(len(recipe)):
                        value += polynomials[query, j, a] * phi[a]
                    result += weight * shares[first + j] * value
            for j in range(size):
                shares[first + j] = 0.0
        results[i] = result


class Operators(NamedTuple):
    """The local fits of some queries, as functions of a row's position."""

    at: Floats  # [query, predictor]
    limit: Floats
    sharpness: Floats
    polynomials: Floats  # [query, coefficient, term]: ℓ/(K·W) of each coefficient, in the monomials about the anchor
    anchors: Floats
    terms: Monomials
    metric: Floats

    def on(self, queries: Indices | slice, z: Floats) -> Floats:
        """[query, coefficient, row]: the weight of each coefficient on the y of a row at z, for each unit of its W."""
        at, limit, sharpness, polynomials, anchors = [each[queries] for each in self[:5]]
        return weigh_polynomials(
            np.ascontiguousarray(z), self.metric, at, limit, sharpness, polynomials, anchors, self.terms
        )

    def mixed(self, z: Floats, slots: Indices, weights: Floats) -> Floats:
        """The same for one mix of coefficients at each row. Slots count through them all, a whole query at a time."""
        shares, results = np.zeros(self.polynomials[:, :, 0].size), np.empty(len(slots))
        _mix(z, slots, weights, *self[:5], self.metric, self.terms.recipe, shares, np.empty(len(self.terms)), results)
        return results

    def reach(self, z: Floats) -> Mask:
        """Which windows reach into the box of some rows."""
        gaps = self.at - np.minimum(np.maximum(self.at, z.min(axis=1)), z.max(axis=1))
        return np.asarray(np.sqrt((self.metric * gaps * gaps).sum(axis=1)) < self.limit)


def polynomials_of(sums: Sums, anchored: Floats, wanted: list[int | None]) -> Floats:
    """`Operators.polynomials`, from sums whose terms are `anchored` [a, j, query] in the monomials about the anchor.

    A coefficient is eᵀG⁻¹·Σ K·W·y·φ, so its polynomial is G⁻¹e: the solution for e in the place of the sums of y.
    """
    count, terms, room = sums.queries.stop, len(sums.slots), sums.values.shape[2]
    polynomials, table = np.zeros((count, len(wanted), terms)), np.empty((terms, count))
    system = sums._replace(values=sums.values.copy(), basis=anchored)
    for slot, j in enumerate(wanted):
        if j is not None:
            system.values[1, :terms] = sums.basis[:terms, j, :room]
            solve(system, Want.COEFFICIENTS, math.inf, math.inf, table)
            polynomials[:, slot] = table.T if sums.unit is None else (table / sums.unit**j).T
    return polynomials


class CarefulFits(NamedTuple):
    """Some queries against all of some rows, in the engine that needs no check."""

    sums: Sums
    anchored: Anchored
    windows: Balls
    is_empty: Mask
    terms: Monomials
    metric: Floats

    @classmethod
    def of(cls, points: Points, asked: Windows, terms: Monomials, metric: Floats) -> "CarefulFits":
        squares = squared_distances(points.x, metric, asked.at)
        windows, is_empty = never_empty(balls(asked, metric, _TRICUBE, 0), metric, np.sqrt(squares.min(axis=1)))
        sums, anchored = sum_balls(points.x, points.columns, squares, windows, _TRICUBE, terms)
        return cls(sums, anchored, windows, is_empty, terms, metric)

    @property
    def has_distinct_terms(self) -> bool:
        """Whether some window determined them all, and had no need to make them orthogonal."""
        entries = (self.anchored.basis[:, :, : self.is_empty.size] != 0).sum(axis=(0, 1))
        return bool(np.count_nonzero((entries == len(self.terms)) & (self.sums.flags == 0)))

    def operators(self, coefficients: int) -> Operators:
        (at, limit, sharpness), (basis, anchors) = self.windows, self.anchored
        polynomials = polynomials_of(self.sums, basis, self.terms.of_slots[:coefficients])
        return Operators(at.T.copy(), limit, sharpness, polynomials, anchors, self.terms, self.metric)


def candidates(z: Floats, at: Floats, k: int) -> slice:
    """Rows that include the k nearest of each of these queries. One predictor is sorted."""
    x = z[0]
    if len(z) > 1 or x.size <= _FEW:
        return slice(0, x.size)
    low, high = max(int(x.searchsorted(at.min())) - k - 1, 0), min(int(x.searchsorted(at.max())) + k, x.size - 1)
    return slice(int(x.searchsorted(x[low])), int(x.searchsorted(x[high], "right")))


def rows_with_weight(smoother: Smoother) -> Points:
    """One by one, even where they are tied."""
    z, y, weights = np.atleast_2d(smoother.rows.ordering.x), smoother.rows.y, smoother.weights
    if weights is None:
        return Points(z, np.array([np.ones(y.size), y]))
    return Points(*(each.compress(weights > 0, axis=1) for each in (z, np.array([weights, weights * y]))))


def operators(smoother: Smoother, at: Floats, coefficients: int, layout: Layout | None = None) -> Operators:
    """For the first so many coefficients at each query, with 0 for those that it lacks. One predictor is sorted."""
    rows, metric = rows_with_weight(smoother), smoother.bandwidth.metric
    radii = smoother.final_windows(at[0] if metric is None else at, layout).bandwidth
    terms = smoother.model.terms(len(at))
    terms, metric = (terms, np.ones(1)) if metric is None else (terms.determined_by(rows.x, metric), metric)
    k = cast(Nearest, smoother.bandwidth).k

    def of_block(part: slice) -> Operators:
        asked = Windows(at, radii)[part]
        near = candidates(rows.x, asked.at, k)
        points = Points(*(np.ascontiguousarray(each[:, near]) for each in (rows.x, rows.columns)))
        return CarefulFits.of(points, asked, terms, metric).operators(coefficients)

    count, size = at.shape[1], rows.x.shape[1]
    rows_each = min(3 * k, size) if len(at) == 1 and count >= size else size
    first, *others = in_parallel(of_block, blocks(count, max(_BLOCK // rows_each, 1)))
    if not others:
        return first
    return Operators._make(
        [*map(np.concatenate, zip(*(each[:5] for each in (first, *others)), strict=True)), *first[5:]]
    )
