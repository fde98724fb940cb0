"""Chooses the engines for queries among several predictors, and hands down those that an engine cannot vouch for."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from nearfit.core.lazy import lazy
from nearfit.core.progress import progress
from nearfit.core.threads import in_parallel
from nearfit.data.arrays import Bits, Floats, Indices, Mask
from nearfit.data.scale import subsample
from nearfit.local.bandwidth import Bandwidth
from nearfit.local.engines.blocked import ROUNDING, sum_block
from nearfit.local.engines.errors import with_errors
from nearfit.local.engines.lattice import Lattice, Mesh, Placed
from nearfit.local.engines.monomials import Monomials
from nearfit.local.engines.neighbours import balls, never_empty, sum_balls
from nearfit.local.engines.search import Neighbourhood, kth_distances, neighbourhoods, squared_distances, visit
from nearfit.local.engines.stand_ins import condensed
from nearfit.local.engines.sums import FAINTEST, Balls, Flag, Points, Sums, Windows, padded
from nearfit.local.estimate import Estimates, Polynomial
from nearfit.local.solve import RELATIVE, Want, solve

# Work is counted in multiply-adds. These numbers affect only the time.
MOST_WORK = 3e13  # some ten minutes on two cores
_LONG_WORK, _BRIEF_WORK = 1e11, 2e9
_TO_CONDENSE = 20_000  # a row
_WORTH_BLOCKS, _WORTH_CELLS = 50_000, 1_000_000  # queries times rows
_FOR_A_WEIGHT = 40
_CROWDED = 1 / 16  # rows for each node of a block, with fewer of which the direct engine is as fast

_SPARE = 3  # nodes on each axis by which the stand-ins that answer outnumber those that check them


class _Job(NamedTuple):
    """What is asked for, and the answers so far."""

    windows: Windows
    model: Polynomial
    terms: Monomials  # those of the model that the rows determine
    want: Want
    table: Floats
    flags: Bits
    doubtful: Mask

    @classmethod
    def of(cls, windows: Windows, model: Polynomial, terms: Monomials, want: Want) -> "_Job":
        count = windows.bandwidth.size
        table, flags = np.empty((want.count(len(terms)), count)), np.zeros(count, np.uint8)
        return cls(windows, model, terms, want, table, flags, np.ones(count, np.bool_))


def work_for_a_pair(terms: Monomials) -> int:
    """Of a query and a row, in the blocked engine."""
    return len(terms.products[0]) + len(terms) + 3 * terms.predictors + _FOR_A_WEIGHT


class ScatteredEstimator:
    """Local fits to one set of points [predictor, point], under one metric."""

    def __init__(self, points: Points, spread: float, accuracy: float, metric: Floats) -> None:
        self.points, self.spread, self.accuracy, self.metric = points, spread, accuracy, metric
        self.tolerance = accuracy * spread + math.ulp(0)
        self._determined: dict[Monomials, Monomials] = {}
        self._lattices: dict[tuple[int, bool], tuple[Lattice, Placed]] = {}
        self._stand_ins: dict[int, ScatteredEstimator] = {}

    @lazy
    def live(self) -> Points:
        """The points that robust passes have left some weight."""
        points, kept = self.points, self.points.columns[0] != 0
        return points if kept.all() else Points(points.x.compress(kept, axis=1), points.columns.compress(kept, axis=1))

    def in_windows(self, windows: Windows, model: Polynomial, want: Want, sweep: object = None) -> Estimates:
        """Fit at every query."""
        count, every_term = windows.bandwidth.size, model.terms(self.metric.size)
        if every_term not in self._determined:
            self._determined[every_term] = every_term.determined_by(self.live.x, self.metric)
        terms = self._determined[every_term]
        job = _Job.of(windows, model, terms, want)
        self._work_through(job, self._attempts(job))
        table, flags = job.table, job.flags
        if len(terms) < len(every_term):
            flags |= np.uint8(Flag.LOWER_DEGREE)
            if want is Want.COEFFICIENTS:
                table = np.zeros((len(every_term), count))
                table[[every_term.places[factors] for factors in terms.factors]] = job.table
        return Estimates(table, flags, np.empty(0, np.intp))

    def _work_through(self, job: _Job, attempts: Iterator[Callable[[_Job], None]]) -> None:
        while job.doubtful.any() and (attempt := next(attempts, None)):
            attempt(job)

    def _attempts(self, job: _Job) -> Iterator[Callable[[_Job], None]]:
        """The engines that pay for what is left of this job, from the fastest to the most careful."""
        if self._has_cells(job.model) and self._pairs_left(job) > _WORTH_CELLS:
            if self._lattice_pays(job):
                yield self._on_lattice
            if self._stand_ins_pay(job):
                yield self._on_stand_ins
        yield from self._direct_attempts(job)

    def _direct_attempts(self, job: _Job) -> Iterator[Callable[[_Job], None]]:
        depth = self._usual_depth(job.model)
        if self._pairs_left(job) > _WORTH_BLOCKS:
            yield partial(self._in_blocks, depth=depth)
        if not job.model.kernel.compact:
            if self._pairs_left(job) > _WORTH_CELLS and self._work_left(job) > _BRIEF_WORK:
                yield partial(self._in_blocks, depth=FAINTEST)
            yield partial(self._one_by_one, depth=depth + 20)
        yield partial(self._one_by_one, depth=FAINTEST)

    def _usual_depth(self, model: Polynomial) -> float:
        """Gaussian weights below e^-depth seldom matter."""
        return 2 - math.log(self.accuracy) + 5 * model.degree + math.log(self.live.x.shape[1])

    def _solve(self, job: _Job, queries: Indices, sums: Sums, final: bool = False) -> None:
        table = np.empty((len(job.table), queries.size))
        doubtful = solve(sums, job.want, self.tolerance, self.accuracy, table)
        job.table[:, queries], job.flags[queries] = table, 0 if sums.flags is None else sums.flags
        job.doubtful[queries] = False
        job.doubtful[queries[doubtful]] = not final

    # The cost model

    def _direct_work(self, windows: Windows, model: Polynomial, terms: Monomials) -> float:
        """Of the blocked engine for the average of a few queries, judged from a few rows."""
        z = self.live.x
        squares = squared_distances(np.array([subsample(values)[1:] for values in z]), self.metric, windows.at)
        inside = squares < balls(windows, self.metric, model.kernel, self._usual_depth(model)).limit[:, None] ** 2
        return float(inside.sum() / max(inside.size, 1) * z.shape[1] * work_for_a_pair(terms))

    def _pairs_left(self, job: _Job) -> int:
        return int(np.count_nonzero(job.doubtful) * self.live.x.shape[1])

    def _work_left(self, job: _Job, among: Mask | bool = True) -> float:
        queries = np.flatnonzero(job.doubtful & among)
        return queries.size * self._direct_work(job.windows[queries[:: queries.size // 64 + 1]], job.model, job.terms)

    def _lattice_pays(self, job: _Job) -> bool:
        mesh, usual = self._mesh(job.terms.degree), job.windows.bandwidth == 1
        passes = 2 * self.live.x.shape[1] + (3 * job.terms.degree + 2) * int(usual.sum())  # over a patch
        return mesh.is_exact and 1.5 * passes * math.prod(mesh.patch) < self._work_left(job, usual)

    def _stand_ins_pay(self, job: _Job) -> bool:
        work = self._work_left(job)
        if work < _BRIEF_WORK + _TO_CONDENSE * self.live.x.shape[1]:
            return False
        return 3 * self._condensed(job.terms.degree, _SPARE)._work_left(job) < work

    def _refuse(self, work: float, queries: int) -> None:
        if work > MOST_WORK:
            raise ValueError(
                f"{queries:,} local fits to {self.points.x.shape[1]:,} rows would take too long ({work:.0e} "
                f"operations; the limit is {MOST_WORK:.0e}); predict at fewer points, use a smaller tau or a lower "
                'degree, or keep to kernel="gaussian" on two or three predictors that vary within each window'
            )

    def refuse_if_hopeless(self, queries: Floats, bandwidth: Bandwidth, model: Polynomial) -> None:
        """Before the bandwidths of all the queries are sought, which may itself take long."""
        count, terms = queries.shape[1], model.terms(self.metric.size)
        if count * self.points.x.shape[1] * work_for_a_pair(terms) > MOST_WORK and not self._has_cells(model):
            some = queries[:, :: count // 64 + 1].copy()
            self._refuse(count * self._direct_work(Windows(some, bandwidth.at(some)), model, terms), count)

    # The cells engines

    def _has_cells(self, model: Polynomial) -> bool:
        return not model.kernel.compact and self.metric.size <= 3

    @lazy
    def _middle(self) -> Floats:
        return np.array([np.median(subsample(values)) for values in self.live.x])

    def _mesh(self, degree: int, squared: bool = False) -> Mesh:
        """For K, or for K², which is a Gaussian √2 times narrower."""
        return Mesh.around(self._middle, (self.metric * (1 + squared)) ** -0.5, degree)

    def _lattice(self, degree: int, squared: bool) -> tuple[Lattice, Placed]:
        """Of the first two columns under K, or of the others under K²."""
        if (degree, squared) not in self._lattices:
            mesh, columns = self._mesh(degree, squared), self.live.columns[2:] if squared else self.live.columns[:2]
            rows, crowded = Placed.on(mesh, self.live.x), _CROWDED * math.prod(mesh.patch) / (8 if squared else 1)
            self._lattices[degree, squared] = Lattice.of(mesh, rows, columns, rows.crowded_blocks(mesh, crowded)), rows
        return self._lattices[degree, squared]

    def _on_lattice(self, job: _Job) -> None:
        """For the queries whose bandwidth is the metric's own."""
        terms, z, usual = job.terms, self.live.x, np.flatnonzero(job.windows.bandwidth == 1)
        lattice, rows = self._lattice(terms.degree, False)
        squared = self._lattice(terms.degree, True)[0] if len(self.live.columns) > 2 else None
        own = job.windows.at is z and usual.size == z.shape[1]
        at = z if own else job.windows.at.take(usual, axis=1)
        pairs, slots = terms.products
        exponents, highest = terms.exponents[pairs].sum(axis=1), 2 * terms.degree
        scales = np.eye(len(terms))[:, :, None] * terms.of(np.sqrt(self.metric)[:, None])

        def read(piece: Placed) -> None:
            count = piece.order.size
            values = np.zeros((len(self.live.columns), len(pairs) + 1, padded(count)))
            values[:, -1] = np.inf  # the error where nothing is read
            lattice.read(piece, exponents, [highest, terms.degree], 1.0, values[:2])
            if squared:
                again, variances = Placed.on(squared.mesh, at.take(piece.order, axis=1)), values[2:].copy()
                squared.read(again, exponents, [highest, highest], 0.5**0.5, variances)
                values[2:, :, again.order] = variances[:, :, :count]
            ones = np.ones(values.shape[2])
            self._solve(job, usual[piece.order], Sums(slice(0, count), values, slots, scales * ones, None, ones, None))

        if usual.size and lattice.keys.size:
            in_parallel(read, (rows if own else Placed.on(lattice.mesh, at)).pieces(4096 if len(z) == 2 else 1024))

    def _condensed(self, degree: int, spare: int) -> "ScatteredEstimator":
        squared = len(self.live.columns) > 2  # variances need K², which is narrower
        if (spare := spare + 2 * degree + 2 * squared) not in self._stand_ins:
            points = condensed(self.live, self.metric, spare)
            self._stand_ins[spare] = ScatteredEstimator(points, self.spread, self.accuracy, self.metric)
        return self._stand_ins[spare]

    def _on_stand_ins(self, job: _Job) -> None:
        """Their error depends on how the rows lie within each cell, so it is measured against a coarser set."""
        queries = np.flatnonzero(job.doubtful)
        fine, coarse = (_Job.of(job.windows[queries], job.model, job.terms, job.want) for _ in range(2))
        for each, spare in (fine, _SPARE), (coarse, 0):
            estimator = self._condensed(job.terms.degree, spare)
            estimator._work_through(each, estimator._direct_attempts(each))
        allowed = 500 * self.accuracy * np.abs(fine.table)
        if job.want is Want.COEFFICIENTS:
            allowed += self.tolerance * job.terms.of(np.sqrt(self.metric)[:, None])
        allowed[0] = self.tolerance + RELATIVE * np.abs(fine.table[0])
        job.table[:, queries], job.flags[queries] = fine.table, fine.flags
        job.doubtful[queries] = ~(np.abs(fine.table - coarse.table) <= allowed).all(axis=0) | (
            fine.flags != coarse.flags
        )

    # The direct engines

    def _each_group(self, job: _Job, queries: Indices, windows: Balls, slowness: float,
                    work: Callable[[Neighbourhood], None]) -> None:  # fmt: skip
        """Visit the neighbourhoods of some queries, with an engine that many times slower than the blocked one."""
        z = self.live.x
        may_be_long = slowness * self._pairs_left(job) * work_for_a_pair(job.terms) > _LONG_WORK
        self._refuse(cost := slowness * self._work_left(job) if may_be_long else 0, queries.size)
        # A group's sums must fit the cache, and its work must be short enough for Ctrl-C.
        most, done = int(np.clip(min(2**20 // len(job.terms) ** 2, 10**8 // z.shape[1]), 8, 512)), 0

        def with_progress(advance: Callable[[], None]) -> Iterator[Neighbourhood]:
            nonlocal done
            for group in neighbourhoods(z, self.metric, windows.at, windows.limit, most):
                yield group
                for _ in range(100 * done // queries.size, 100 * (done := done + group.queries.size) // queries.size):
                    advance()

        with progress("local fits", 100, cost > _LONG_WORK) as advance:
            visit(work, with_progress(advance))

    def _in_blocks(self, job: _Job, depth: float) -> None:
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

    def _one_by_one(self, job: _Job, depth: float) -> None:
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

        self._each_group(job, queries, windows, 4, work)
        if shape.compact:
            job.flags[queries[empty]] |= np.uint8(Flag.EMPTY_WINDOW)
