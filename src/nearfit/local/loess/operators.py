"""Tricube fits as weights on the rows, from which the statistics of `loess` are made."""

from typing import NamedTuple, cast

import numpy as np

from nearfit.core.threads import blocks, in_parallel
from nearfit.data.arrays import Floats, Indices
from nearfit.local.bandwidth import Nearest
from nearfit.local.engines.monomials import Monomials
from nearfit.local.engines.neighbours import Anchored, balls, never_empty, sum_balls, weigh_polynomials
from nearfit.local.engines.search import squared_distances
from nearfit.local.engines.sums import Sums, Windows
from nearfit.local.ordering import Ordering
from nearfit.local.smoother import Smoother

_BLOCK = 1 << 17  # distances held at once


class Operators(NamedTuple):
    """The local fits of some queries, as functions of a row's position."""

    at: Floats  # [predictor, query]
    limit: Floats
    sharpness: Floats
    polynomials: Floats  # [query, coefficient, term]: ℓ/(K·W) of each coefficient, in the monomials about the anchor
    anchors: Floats
    terms: Monomials
    metric: Floats

    def on(self, queries: Indices | slice, z: Floats) -> Floats:
        """[query, coefficient, row]: the weight of each coefficient on the y of a row at z, for each unit of its W."""
        at, limit, sharpness, polynomials, anchors = (
            np.ascontiguousarray(each[queries]) for each in (self.at.T, *self[1:5])
        )
        return weigh_polynomials(
            np.ascontiguousarray(z), self.metric, at, limit, sharpness, polynomials, anchors, self.terms
        )


def candidates(z: Floats, at: Floats, k: int) -> slice:
    """Rows that include the k nearest of each of these queries. One predictor is sorted."""
    x = z[0]
    if len(z) > 1:
        return slice(0, x.size)
    low, high = np.clip(x.searchsorted([at.min(), at.max()]) + np.array([-k - 1, k]), 0, x.size - 1)
    return slice(int(x.searchsorted(x[low])), int(x.searchsorted(x[high], "right")))


def _polynomials(sums: Sums, anchored: Anchored, coefficients: int) -> Floats:
    count, terms = len(anchored.basis), len(sums.slots)
    gram, basis = (np.moveaxis(each[..., :count], -1, 0) for each in (sums.values[0, sums.slots], sums.basis))
    norms = np.sqrt(np.einsum("qaa->qa", gram))[:, :, None]
    divisor = np.where(norms > 0, norms, np.inf)  # takes the dropped terms out
    gram, basis = gram / divisor / divisor.mT + (norms == 0) * np.eye(terms), basis / divisor
    weights = np.zeros((count, coefficients, terms))
    weights[:, :terms] = basis.mT[:, :coefficients] @ np.linalg.solve(gram, anchored.basis / divisor)
    return weights


def operators(smoother: Smoother, at: Floats, coefficients: int) -> Operators:
    """For the first so many coefficients of each query's polynomial. Those that it lacks are 0."""
    z, shape, metric = np.atleast_2d(smoother.rows.ordering.x), smoother.model.kernel, smoother.bandwidth.metric
    if metric is None:
        line, metric = Ordering(at[0]), np.ones(1)
        radii = line.to_input(smoother.final_windows(line.points).bandwidth)
    else:
        radii = smoother.final_windows(at).bandwidth
    k = cast(Nearest, smoother.bandwidth).k
    terms, columns = smoother.model.terms(len(z)), np.ones((2, z.shape[1]))
    if smoother.weights is not None:
        columns[0] = smoother.weights
        z, columns = (each.compress(smoother.weights > 0, axis=1) for each in (z, columns))

    def of_block(part: slice) -> tuple[Floats, ...]:
        asked = Windows(at, radii)[part]
        rows = candidates(z, asked.at, k)
        near, values = (np.ascontiguousarray(each[:, rows]) for each in (z, columns))
        squares = squared_distances(near, metric, asked.at)
        windows = never_empty(balls(asked, metric, shape, 0), metric, np.sqrt(squares.min(axis=1)))[0]
        sums, anchored = sum_balls(near, values, squares, windows, shape, terms)
        return windows.limit, windows.sharpness, _polynomials(sums, anchored, coefficients), anchored.anchors

    count, size = at.shape[1], z.shape[1]
    rows_each = min(3 * k, size) if len(z) == 1 and count >= size else size
    found = in_parallel(of_block, blocks(count, max(_BLOCK // rows_each, 1)))
    limit, sharpness, polynomials, anchors = map(np.concatenate, zip(*found, strict=True))
    return Operators(at, limit, sharpness, polynomials, anchors, terms, metric)
