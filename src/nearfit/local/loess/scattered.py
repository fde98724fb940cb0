"""The local fit on several predictors, computed at each query."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np

from nearfit.core.lazy import lazy
from nearfit.core.progress import progress
from nearfit.core.threads import blocks, in_parallel
from nearfit.data.arrays import Floats, Indices
from nearfit.local.bandwidth import Nearest
from nearfit.local.engines.neighbours import Balls, Monomials, balls, monomials, squared_distances, sum_balls
from nearfit.local.engines.sums import Flag, Sums, compact_weight
from nearfit.local.estimate import Estimates
from nearfit.local.smoother import Layout, Smoother
from nearfit.local.solve import Want, solve

MOST_DISTANCES = 2 * 10**10  # queries times rows
_BLOCK = 1 << 17  # distances held at once

Result = TypeVar("Result")


class Operators(NamedTuple):
    """The local fits of some queries, as functions of a row's position."""

    at: Floats  # [predictor, query]
    limit: Floats
    sharpness: Floats
    inverse: Floats  # [query, coefficient, term]: rows of the inverse of Σ K·W·mmᵀ, for the monomials m about the query
    terms: Monomials
    measured: list[int]

    def weights(self, queries: Indices | slice, z: Floats) -> Floats:
        """[query, row]: the kernel weights of rows at z."""
        distances = np.sqrt(squared_distances(z, self.at[:, queries], self.measured))
        inside = distances < self.limit[queries, None]
        return np.asarray(inside * compact_weight(inside * distances * self.sharpness[queries, None], 3, 3))

    def on(self, queries: Indices | slice, z: Floats) -> Floats:
        """[query, coefficient, row]: the weight of each coefficient on the y of a row at z, for each unit of its W."""
        weights = self.weights(queries, z)
        offsets, terms = (
            z[:, None] - self.at[:, queries, None],
            np.empty((len(weights), len(self.terms.recipe), z.shape[1])),
        )
        terms[:, 0] = weights
        for term, (parent, axis) in enumerate(self.terms.recipe[1:], 1):
            np.multiply(terms[:, parent], offsets[axis], out=terms[:, term])
        return self.inverse[queries] @ terms


@dataclass(frozen=True, eq=False)
class ScatteredSmoother(Smoother):
    """Queries are [predictor, query]. On one predictor it serves only to give `operators`."""

    @property
    def z(self) -> Floats:
        return np.atleast_2d(self.rows.ordering.x)

    @property
    def terms(self) -> Monomials:
        return monomials(len(self.z), self.model.degree, self.model.drop_square)

    @property
    def measured(self) -> list[int]:
        return [axis for axis in range(len(self.z)) if axis not in self.model.parametric]

    @lazy
    def _rejected(self) -> Indices:
        return np.empty(0, np.intp) if self.robustness is None else np.flatnonzero(self.robustness == 0)

    def lay_out(self, queries: Floats) -> None:
        return None

    def candidates(self, at: Floats) -> slice:
        """Rows that include all the windows of these queries."""
        x, window = self.z[0], cast(Nearest, self.bandwidth)
        if len(at) > 1 or self._rejected.size:
            return slice(0, x.size)
        low, high = np.clip(x.searchsorted([at.min(), at.max()]) + np.array([-window.k - 1, window.k]), 0, x.size - 1)
        return slice(int(x.searchsorted(x[low])), int(x.searchsorted(x[high], "right")))

    def _sum(self, queries: Floats, part: slice, columns: Floats) -> tuple[Sums, Balls]:
        at, window = queries[:, part], cast(Nearest, self.bandwidth)
        rows = self.candidates(at)
        squares = squared_distances(self.z[:, rows], at, self.measured)

        def radius(k: int) -> Floats:
            return np.asarray(np.sqrt(np.partition(squares, k - 1, axis=1)[:, k - 1]) * window.stretch)

        usual = radius(window.k)
        nearest_rejected = np.sqrt(squares[:, self._rejected].min(axis=1, initial=np.inf))
        squares[:, self._rejected] = np.inf
        windows = balls(squares, at, usual)
        sums = sum_balls(self.z, columns, rows.start, part, at, squares, windows, self.terms)
        starved = (cast(np.ndarray, sums.flags) > 0) & (nearest_rejected < usual * (1 - 1e-12))
        if starved.any():  # take the nearest rows among those that keep weight
            windows = balls(
                squares, at, np.where(starved, radius(min(window.k, self.z.shape[1] - self._rejected.size)), usual)
            )
            windows.flags[starved] |= np.uint8(Flag.WIDENED)
            sums = sum_balls(self.z, columns, rows.start, part, at, squares, windows, self.terms)
        return sums, windows

    def _each_block(self, queries: Floats, columns: Floats, use: Callable[[Sums, Balls], Result]) -> list[Result]:
        predictors, size = self.z.shape
        work = queries.shape[1] * (size if predictors > 1 else cast(Nearest, self.bandwidth).k)
        if work > MOST_DISTANCES:
            raise ValueError(
                f"{queries.shape[1]:,} local fits to {size:,} rows would take too long (the limit is "
                f'{MOST_DISTANCES:.0e} pairs); use surface="interpolate" with a larger span, or ask for fewer points'
            )
        parts = blocks(queries.shape[1], max(_BLOCK // size, 1))
        with progress("local fits", len(parts), work > 5e8) as advance:

            def run(part: slice) -> Result:
                advance()
                return use(*self._sum(queries, part, columns))

            return in_parallel(run, parts)

    def at(self, queries: Floats, want: Want, layout: Layout | None = None) -> Estimates:
        count = queries.shape[1]
        table, flags = np.empty((want.count(len(self.terms.exponents)), count)), np.zeros(count, np.uint8)

        def use(sums: Sums, _: Balls) -> None:
            solve(sums, want, np.inf, 1.0, table)
            flags[sums.queries] = sums.flags

        self._each_block(queries, self.estimator.points.columns, use)
        return Estimates(table, flags, np.empty(0, np.intp))

    def operators(self, queries: Floats, coefficients: int) -> Operators:
        """For the first so many coefficients of each query's polynomial. Those that it lacks are 0."""

        def use(sums: Sums, windows: Balls) -> tuple[Floats, Floats, Floats]:
            count = windows.limit.size
            norms, basis = sums.values[0, np.diag(sums.slots), :count], sums.basis[:, :, :count]
            scaled = basis / np.where(norms > 0, norms, np.inf)[:, None]  # the basis is orthogonal
            inverse = np.zeros((count, coefficients, len(basis)))
            inverse[:, : len(basis)] = np.einsum("ajq,akq->qjk", scaled[:, :coefficients], basis)
            return windows.limit, windows.sharpness, inverse

        columns = np.ones((2, self.z.shape[1]))
        columns[0] = 1 if self.weights is None else self.weights
        limit, sharpness, inverse = map(np.concatenate, zip(*self._each_block(queries, columns, use), strict=True))
        return Operators(queries, limit, sharpness, inverse, self.terms, self.measured)

    def weights_at(self, query: Floats) -> Floats:
        weights = self.operators(query, 1).weights(slice(1), self.z)[0]
        return np.asarray(weights if self.weights is None else weights * self.weights)


def recast(smoother: Smoother, kind: type[Smoother]) -> Any:
    """The same fit as another kind of smoother."""
    return kind(smoother.rows, smoother.bandwidth, smoother.model, None, smoother.robustness, smoother.noise)
