"""Chooses the engines for queries among several predictors, and hands down those that an engine cannot vouch for."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from nearfit.core.lazy import lazy
from nearfit.core.progress import progress
from nearfit.core.threads import in_parallel
from nearfit.data.arrays import Floats, Indices, Mask
from nearfit.data.scale import subsample
from nearfit.local.bandwidth import Bandwidth
from nearfit.local.engines.blocked import ROUNDING, sum_block
from nearfit.local.engines.lattice import Lattice, Mesh, Placed
from nearfit.local.engines.monomials import Monomials
from nearfit.local.engines.neighbours import balls, never_empty, sum_balls
from nearfit.local.engines.search import Neighbourhood, kth_distances, neighbourhoods, squared_distances, visit
from nearfit.local.engines.sums import FAINTEST, Balls, Flag, Points, Sums, Windows, packed_slots, padded
from nearfit.local.estimate import Estimates, Polynomial
from nearfit.local.solve import Want, solve

# Work is counted in multiply-adds. These numbers affect only the time.
MOST_WORK = 3e13  # some ten minutes on two cores
_LONG_WORK = 1e11
_WORTH_BLOCKS = 50_000  # queries times rows
_FOR_A_WEIGHT = 40
_CROWDED = 1 / 16  # rows for each node of a block, with fewer of which the direct engine is as fast


class _Job(NamedTuple):
    """What is asked for, and the answers so far."""

    windows: Windows
    model: Polynomial
    terms: Monomials  # those of the model that the rows determine
    want: Want
    table: Floats
    flags: np.ndarray
    doubtful: Mask


def work_for_a_pair(terms: Monomials) -> int:
    """Of a query and a row, in the blocked engine."""
    return len(terms.products[0]) + len(terms) + 3 * terms.predictors + _FOR_A_WEIGHT


class ScatteredEstimator:
    """Local fits to one set of points [predictor, point], under one metric."""

    def __init__(self, points: Points, spread: float, accuracy: float, metric: Floats) -> None:
        self.points, self.accuracy, self.metric = points, accuracy, metric
        self.tolerance = accuracy * spread + math.ulp(0)
        self._determined: dict[Monomials, Monomials] = {}
        self._lattices: dict[tuple[int, bool], tuple[Lattice, Placed]] = {}

    @lazy
    def live(self) -> Points:
        """The points that robust passes have left some weight."""
        points, kept = self.points, self.points.columns[0] != 0
        return points if kept.all() else Points(points.x.compress(kept, axis=1), points.columns.compress(kept, axis=1))

    def in_windows(self, windows: Windows, model: Polynomial, want: Want, sweep: None = None) -> Estimates:
        """Fit at every query."""
        count, every_term = windows.bandwidth.size, model.terms(self.metric.size)
        if every_term not in self._determined:
            self._determined[every_term] = every_term.determined_by(self.live.x, self.metric)
        terms = self._determined[every_term]
        table, flags = np.empty((want.count(len(terms)), count)), np.zeros(count, np.uint8)
        job = _Job(windows, model, terms, want, table, flags, np.ones(count, np.bool_))
        for attempt in self._attempts(job):
            if not job.doubtful.any():
                break
            attempt(job)
        if len(terms) < len(every_term):
            flags |= np.uint8(Flag.LOWER_DEGREE)
            if want is Want.COEFFICIENTS:
                table = np.zeros((len(every_term), count))
                table[[every_term.places[factors] for factors in terms.factors]] = job.table
        return Estimates(table, flags, np.empty(0, np.intp))

    def _attempts(self, job: _Job) -> Iterator[Callable[[_Job], None]]:
        """The engines that pay for this job, from the fastest to the most careful."""
        depth = self._usual_depth(job.model)
        if job.doubtful.size * self.live.x.shape[1] > _WORTH_BLOCKS:
            if self._has_lattice(job.model) and self._lattice_pays(job):
                yield self._on_lattice
            yield partial(self._in_blocks, depth=depth)
        if not job.model.kernel.compact:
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
        """Of the blocked engine for the average query, judged from a few queries and rows."""
        z, some = self.live.x, windows[:: windows.bandwidth.size // 64 + 1]
        squares = squared_distances(z.take(subsample(np.arange(z.shape[1]))[1:], axis=1), self.metric, some.at)
        inside = squares < balls(some, self.metric, model.kernel, self._usual_depth(model)).limit[:, None] ** 2
        return float(np.sum(inside)) / max(inside.size, 1) * z.shape[1] * work_for_a_pair(terms)

    def _lattice_pays(self, job: _Job) -> bool:
        mesh, usual = self._mesh(job.terms.degree), np.flatnonzero(job.windows.bandwidth == 1)
        work = math.prod(mesh.patch) * (2 * self.live.x.shape[1] + (3 * job.terms.degree + 2) * usual.size)
        return mesh.is_exact and 1.5 * work < usual.size * self._direct_work(
            job.windows[usual[:: usual.size // 64 + 1]], job.model, job.terms
        )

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
        if count * self.points.x.shape[1] * work_for_a_pair(terms) > MOST_WORK and not self._has_lattice(model):
            some = queries[:, :: count // 64 + 1].copy()
            self._refuse(count * self._direct_work(Windows(some, bandwidth.at(some)), model, terms), count)

    # The lattice

    def _has_lattice(self, model: Polynomial) -> bool:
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
        scales = np.diag(np.prod(self.metric ** (terms.exponents / 2), axis=1))[:, :, None]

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

    # The direct engines

    def _each_group(self, job: _Job, queries: Indices, windows: Balls, slowness: float,
                    work: Callable[[Neighbourhood], None]) -> None:  # fmt: skip
        """Visit the neighbourhoods of some queries, with an engine that many times slower than the blocked one."""
        z, cost = self.live.x, slowness * queries.size
        if cost * z.shape[1] * work_for_a_pair(job.terms) > _LONG_WORK:
            cost *= self._direct_work(job.windows[queries], job.model, job.terms)
            self._refuse(cost, queries.size)
        most, done = int(np.clip(2**20 // len(job.terms) ** 2, 8, 128)), 0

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
            whole = group.rows.size == self.live.x.shape[1]
            faint = 0.0 if shape.compact else math.exp(-FAINTEST if whole else -depth)
            self._solve(job, queries[group.queries], self._with_errors(sums, job.terms, some, ROUNDING, faint))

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
                sums = sums if final else self._with_errors(sums, job.terms, some, 0.0, math.exp(-depth))
                self._solve(job, queries[chosen], sums, final)

        self._each_group(job, queries, windows, 4, work)
        if shape.compact:
            job.flags[queries[empty]] |= np.uint8(Flag.EMPTY_WINDOW)

    @lazy
    def _extremes(self) -> Floats:
        """[(low, high), predictor, 1]"""
        return np.stack([self.live.x.min(axis=1), self.live.x.max(axis=1)])[:, :, None]

    def _with_errors(self, sums: Sums, terms: Monomials, windows: Balls, rounding: float, faint: float) -> Sums:
        """The sums of terms scaled to a norm of 1, so that one error serves them all, and with that error.

        It allows for `rounding`, and for rows beyond the windows' limits that were left out, with weights to `faint`.
        """
        size, slots, (a, b) = sums.values.shape[2], packed_slots(len(terms)), np.triu_indices(len(terms))
        values = np.zeros((len(sums.values), a.size + 1, size))
        with np.errstate(all="ignore"):  # an infinite or undefined error is a doubt like any other
            scales = sums.values[0, sums.slots.diagonal()] ** -0.5
            basis, products = sums.basis * scales[:, None], scales[a] * scales[b]
            values[1, : len(terms)] = sums.values[1, : len(terms)] * scales
            for column in 0, *range(2, len(values)):
                np.multiply(sums.values[column, sums.slots[a, b]], products, out=values[column, :-1])
                values[column, -1] = rounding * values[column, slots.diagonal()].max(axis=0)
            if faint:
                count, farthest = windows.limit.size, np.abs(self._extremes - windows.at).max(axis=0)
                on_rim = terms.of(np.minimum(windows.limit / np.sqrt(self.metric)[:, None], farthest))
                largest = np.einsum("ajq,jq->aq", np.abs(basis[:, :, :count]), on_rim).max(axis=0)
                missed = faint * largest * largest, faint * largest, *[(faint * largest) ** 2] * (len(values) - 2)
                values[:, -1, :count] += self.live.magnitudes[:, None] * missed
        return sums._replace(values=values, slots=slots, basis=basis)
