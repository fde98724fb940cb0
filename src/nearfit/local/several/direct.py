"""Runs the direct engines for several predictors, and knows what they cost."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from nearfit.core.lazy import lazy
from nearfit.core.progress import progress
from nearfit.data.arrays import Bits, Floats, Indices, Mask
from nearfit.data.scale import subsample
from nearfit.local.engines.blocked import ROUNDING, sum_block
from nearfit.local.engines.errors import with_errors
from nearfit.local.engines.flags import Flag
from nearfit.local.engines.monomials import Monomials
from nearfit.local.engines.neighbours import balls, never_empty, sum_balls
from nearfit.local.engines.search import Neighbourhood, kth_distances, neighbourhoods, squared_distances, visit
from nearfit.local.engines.shapes import FAINTEST
from nearfit.local.engines.sums import Balls, Points, Sums, Windows
from nearfit.local.estimate import Polynomial
from nearfit.local.ordering import Scatter
from nearfit.local.solve import Want, solve, tolerance_of

# Work is counted in multiply-adds. These numbers affect only the time.
MOST_WORK = 3e13  # some ten minutes on two cores
_LONG_WORK, _BRIEF_WORK = 1e11, 2e9
_FEW_PAIRS, MANY_PAIRS = 50_000, 1_000_000  # queries times rows
_FOR_A_WEIGHT = 40
_FEW_QUERIES = 16  # on a level
_DISTANT = 7.0  # bandwidths
_CAREFUL = 4  # how many times slower than the blocked engine the careful one is


class Job(NamedTuple):
    """What is asked for, and the answers so far."""

    windows: Windows
    model: Polynomial
    terms: Monomials  # those of the model that the rows determine
    want: Want
    table: Floats
    flags: Bits
    doubtful: Mask

    @classmethod
    def of(cls, windows: Windows, model: Polynomial, terms: Monomials, want: Want) -> "Job":
        count = windows.bandwidth.size
        table, flags = np.empty((want.count(len(terms)), count)), np.zeros(count, np.uint8)
        return cls(windows, model, terms, want, table, flags, np.ones(count, np.bool_))


class Attempt(NamedTuple):
    """One run of a direct engine, which follows Gaussian weights down to e^-depth."""

    engine: Callable[[Job, float], None]
    depth: float
    slowness: float  # beside the blocked engine

    def run(self, job: Job) -> None:
        self.engine(job, self.depth)


def work_for_a_pair(terms: Monomials) -> int:
    """Of a query and a row, in the blocked engine."""
    return len(terms.products[0]) + len(terms) + 3 * terms.predictors + _FOR_A_WEIGHT


class DirectEstimator:
    """Local fits to one set of points [predictor, point], under one metric."""

    def __init__(self, points: Points, spread: float, accuracy: float, metric: Floats) -> None:
        self.points, self.spread, self.accuracy, self.metric = points, spread, accuracy, metric
        self.tolerance = tolerance_of(spread, accuracy)

    @lazy
    def live(self) -> Points:
        """The points that robust passes have left some weight."""
        points, kept = self.points, self.points.columns[0] != 0
        return points if kept.all() else Points(points.x.compress(kept, axis=1), points.columns.compress(kept, axis=1))

    def answer(self, job: Job) -> None:
        attempts = self._attempts(job)
        while job.doubtful.any() and (attempt := next(attempts, None)):
            attempt(job)

    def _attempts(self, job: Job) -> Iterator[Callable[[Job], None]]:
        return (attempt.run for attempt in self._direct_attempts(job))

    def _direct_attempts(self, job: Job) -> Iterator[Attempt]:
        """The engines that pay for what is left of this job, from the fastest to the most careful."""
        depth = self._usual_depth(job.model)
        if self._pairs_left(job) > _FEW_PAIRS:
            yield Attempt(self._in_blocks, depth, 1)
        if not job.model.kernel.compact:
            # Doubt at most of the queries points to levels far apart, whose slopes need the faintest rows.
            if (
                depth < FAINTEST
                and self._pairs_left(job) > _FEW_PAIRS
                and (job.doubtful.mean() > 0.5 or self._work_left(job) > _BRIEF_WORK)
            ):
                yield Attempt(self._in_blocks, FAINTEST, 1)
            if depth + 20 < FAINTEST:
                yield Attempt(self._one_by_one, depth + 20, _CAREFUL)
        yield Attempt(self._one_by_one, FAINTEST, _CAREFUL)

    def _usual_depth(self, model: Polynomial) -> float:
        """Gaussian weights below e^-depth seldom matter."""
        depth = 2 - math.log(self.accuracy) + 5 * model.degree + math.log(self.live.x.shape[1])
        if model.degree and not model.kernel.compact:  # a slope across levels needs the rows of the next one
            return min(depth + self._level_gaps.max() ** 2 / 2, FAINTEST)
        return depth

    @lazy
    def _level_gaps(self) -> Floats:
        """For each predictor whose values are all many bandwidths apart, the widest such gap; for the others, 0."""
        gaps = np.diff(np.sort(subsample(self.live.x))) * np.sqrt(self.metric)[:, None]
        return np.asarray(gaps.max(axis=1, initial=0) * ((gaps == 0) | (gaps > _DISTANT)).all(axis=1))

    def _by_level(self, at: Floats) -> list[Indices]:
        """Queries on distant levels cannot share a basis, as the faint rows' terms would drown in their own rows'."""
        if self._level_gaps.any():
            levels = Scatter(at[self._level_gaps > 0], merge_ties=True)
            if levels.counts.size * _FEW_QUERIES <= at.shape[1]:
                return np.split(levels.rows, levels.counts.cumsum()[:-1])
        return [np.arange(at.shape[1])]

    def _solve(self, job: Job, queries: Indices, sums: Sums, final: bool = False) -> None:
        table = np.empty((len(job.table), queries.size))
        doubtful = solve(sums, job.want, self.tolerance, self.accuracy, table)
        job.table[:, queries], job.flags[queries] = table, 0 if sums.flags is None else sums.flags
        job.doubtful[queries] = False
        job.doubtful[queries[doubtful]] = not final

    # The cost model

    def _direct_work(self, windows: Windows, model: Polynomial, terms: Monomials, depth: float = 0) -> float:
        """Of the blocked engine for the average of a few queries, judged from a few rows."""
        z = self.live.x
        squares = squared_distances(np.array([subsample(values)[1:] for values in z]), self.metric, windows.at)
        limit = balls(windows, self.metric, model.kernel, depth or self._usual_depth(model)).limit
        inside = squares < limit[:, None] ** 2
        return float(inside.sum() / max(inside.size, 1) * z.shape[1] * work_for_a_pair(terms))

    def _pairs_left(self, job: Job) -> int:
        return int(np.count_nonzero(job.doubtful) * self.live.x.shape[1])

    def _work_left(self, job: Job, among: Mask | bool = True, depth: float = 0) -> float:
        queries = np.flatnonzero(job.doubtful & among)
        some = job.windows[queries[:: queries.size // 64 + 1]]
        return queries.size * self._direct_work(some, job.model, job.terms, depth)

    def _refuse(self, work: float, queries: int) -> None:
        if work > MOST_WORK:
            raise ValueError(
                f"{queries:,} local fits to {self.points.x.shape[1]:,} rows would take too long ({work:.0e} "
                f"operations; the limit is {MOST_WORK:.0e}); predict at fewer points, use a smaller tau or a lower "
                'degree, or keep to kernel="gaussian" on two or three predictors that vary within each window'
            )

    # The engines

    def _each_group(self, job: Job, queries: Indices, windows: Balls, slowness: float,
                    work: Callable[[Neighbourhood], None]) -> None:  # fmt: skip
        """Visit the neighbourhoods of some queries, with an engine that many times slower than the blocked one."""
        z = self.live.x
        may_be_long = slowness * self._pairs_left(job) * work_for_a_pair(job.terms) > _LONG_WORK
        self._refuse(cost := slowness * self._work_left(job) if may_be_long else 0, queries.size)
        # A group's sums must fit the cache, and its work must be short enough for Ctrl-C.
        most = int(np.clip(min(2**20 // len(job.terms) ** 2, 10**8 // z.shape[1]), 8, 512))
        groups = neighbourhoods(z, self.metric, windows.at, windows.limit, most, self._by_level(windows.at))
        with progress("local fits", queries.size, cost > _LONG_WORK) as advance:

            def reported(group: Neighbourhood) -> None:
                work(group)
                for _ in group.queries if cost > _LONG_WORK else ():
                    advance()

            visit(reported, groups)

    def _in_blocks(self, job: Job, depth: float) -> None:
        queries, shape = np.flatnonzero(job.doubtful), job.model.kernel
        windows = balls(job.windows[queries], self.metric, shape, depth)

        def work(group: Neighbourhood) -> None:
            if not group.rows.size:
                return
            z, columns, some = group.gather(self.live.x), group.gather(self.live.columns), windows.take(group.queries)
            sums = sum_block(z, columns, self.metric, some, shape, job.terms)
            reached = math.inf if shape.compact else FAINTEST if group.rows.size == self.live.x.shape[1] else depth
            sums = with_errors(sums, job.terms, self.live, self.metric, some, ROUNDING, reached)
            self._solve(job, queries[group.queries], sums)

        self._each_group(job, queries, windows, 1, work)

    def _one_by_one(self, job: Job, depth: float) -> None:
        queries, shape, final = np.flatnonzero(job.doubtful), job.model.kernel, depth == FAINTEST
        asked = job.windows[queries]
        nearest = kth_distances(self.live.x, self.metric, asked.at, 1)
        windows, empty = never_empty(balls(asked, self.metric, shape, depth, nearest), self.metric, nearest)

        def work(group: Neighbourhood) -> None:
            z, columns = group.gather(self.live.x), group.gather(self.live.columns)
            for chosen, squares in group.squares(z, self.metric, windows.at):
                some = windows.take(chosen)
                sums = sum_balls(z, columns, squares, some, shape, job.terms)[0]
                sums = sums if final else with_errors(sums, job.terms, self.live, self.metric, some, 0.0, depth)
                self._solve(job, queries[chosen], sums, final)

        self._each_group(job, queries, windows, _CAREFUL, work)
        if shape.compact:
            job.flags[queries[empty]] |= np.uint8(Flag.EMPTY_WINDOW)
