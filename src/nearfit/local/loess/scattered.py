"""The local fit on several predictors, computed at each query."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np

from nearfit.core.lazy import lazy
from nearfit.core.progress import progress
from nearfit.core.ranks import kth_smallest
from nearfit.core.threads import blocks, in_parallel
from nearfit.data.arrays import Floats, Indices
from nearfit.local.bandwidth import Nearest
from nearfit.local.engines.neighbours import (
    Anchored,
    Balls,
    Monomials,
    balls,
    monomials,
    squared_distances,
    sum_balls,
    weigh_polynomials,
)
from nearfit.local.engines.sums import Flag, Sums, reach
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


@dataclass(frozen=True, eq=False)
class ScatteredSmoother(Smoother):
    """Queries are [predictor, query]. On one predictor it serves only to give `operators`."""

    @property
    def z(self) -> Floats:
        return np.atleast_2d(self.rows.ordering.x)

    @property
    def terms(self) -> Monomials:
        return monomials(len(self.z), self.model.degree, self.model.drop_square)

    @lazy
    def metric(self) -> Floats:
        return np.array([axis not in self.model.parametric for axis in range(len(self.z))], np.float64)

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

    def _sum(self, queries: Floats, part: slice, columns: Floats) -> tuple[Sums, Anchored, Balls]:
        at, window = np.ascontiguousarray(queries[:, part]), cast(Nearest, self.bandwidth)
        rows = self.candidates(at)
        squares = squared_distances(self.z, rows, at, self.metric)

        def radius(k: int) -> Floats:
            return np.asarray(np.sqrt(kth_smallest(squares, k)) * window.stretch)

        def summed(windows: Balls) -> tuple[Sums, Anchored, Balls]:
            return *sum_balls(self.z, columns, rows.start, part, at, squares, windows, window.k, self.terms), windows

        usual = radius(window.k)
        nearest_rejected = np.sqrt(squares[:, self._rejected].min(axis=1, initial=np.inf))
        squares[:, self._rejected] = np.inf
        nearest = np.sqrt(squares.min(axis=1))
        sums, anchored, windows = summed(balls(nearest, at, usual))
        starved = (cast(np.ndarray, sums.flags) > 0) & (nearest_rejected < reach(np.abs(at).max(axis=0), usual, 1.0))
        if not starved.any():
            return sums, anchored, windows
        wider = radius(min(window.k, self.z.shape[1] - self._rejected.size))  # among the rows that keep weight
        windows = balls(nearest, at, np.where(starved, wider, usual))
        windows.flags[starved] |= np.uint8(Flag.WIDENED)
        return summed(windows)

    def _each_block(
        self, queries: Floats, columns: Floats, use: Callable[[Sums, Anchored, Balls], Result]
    ) -> list[Result]:
        predictors, size = self.z.shape
        rows_each = size if predictors > 1 else min(3 * cast(Nearest, self.bandwidth).k, size)
        work = queries.shape[1] * rows_each
        if work > MOST_DISTANCES:
            raise ValueError(
                f"{queries.shape[1]:,} local fits to {size:,} rows would take too long (the limit is "
                f'{MOST_DISTANCES:.0e} pairs); use surface="interpolate" with a larger span, or ask for fewer points'
            )
        parts = blocks(queries.shape[1], max(_BLOCK // (rows_each if queries.shape[1] >= size else size), 1))
        with progress("local fits", len(parts), work > 5e8) as advance:

            def run(part: slice) -> Result:
                advance()
                return use(*self._sum(queries, part, columns))

            return in_parallel(run, parts)

    def at(self, queries: Floats, want: Want, layout: Layout | None = None) -> Estimates:
        count = queries.shape[1]
        table, flags = np.empty((want.count(len(self.terms.exponents)), count)), np.zeros(count, np.uint8)

        def use(sums: Sums, *_: object) -> None:
            solve(sums, want, np.inf, 1.0, table)
            flags[sums.queries] = cast(np.ndarray, sums.flags)

        self._each_block(queries, self.estimator.points.columns, use)
        return Estimates(table, flags, np.empty(0, np.intp))

    def operators(self, queries: Floats, coefficients: int) -> Operators:
        """For the first so many coefficients of each query's polynomial. Those that it lacks are 0."""

        def use(sums: Sums, anchored: Anchored, windows: Balls) -> tuple[Floats, ...]:
            count = windows.limit.size
            gram, basis = (np.moveaxis(each[..., :count], -1, 0) for each in (sums.values[0, sums.slots], sums.basis))
            norms = np.sqrt(np.einsum("qaa->qa", gram))[:, :, None]
            divisor = np.where(norms > 0, norms, np.inf)  # takes the dropped terms out
            gram, basis = gram / divisor / divisor.mT + (norms == 0) * np.eye(len(sums.slots)), basis / divisor
            weights = np.zeros((count, coefficients, len(sums.slots)))
            weights[:, : len(sums.slots)] = basis.mT[:, :coefficients] @ np.linalg.solve(gram, anchored.basis / divisor)
            return windows.limit, windows.sharpness, weights, anchored.anchors

        columns = np.ones((2, self.z.shape[1]))
        columns[0] = 1 if self.weights is None else self.weights
        limit, sharpness, polynomials, anchors = map(
            np.concatenate, zip(*self._each_block(queries, columns, use), strict=True)
        )
        return Operators(queries, limit, sharpness, polynomials, anchors, self.terms, self.metric)

    def weights_at(self, query: Floats) -> Floats:
        only_one = np.eye(1, len(self.terms.exponents))[None]
        weights = self.operators(query, 1)._replace(polynomials=only_one).on(slice(1), self.z)[0, 0]
        return np.asarray(weights if self.weights is None else weights * self.weights)


def recast(smoother: Smoother, kind: type[Smoother]) -> Any:
    """The same fit as another kind of smoother."""
    return kind(smoother.rows, smoother.bandwidth, smoother.model, None, smoother.robustness, smoother.noise)
