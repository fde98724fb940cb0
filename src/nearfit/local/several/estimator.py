"""Chooses the engines for queries among several predictors, and hands down those that an engine cannot vouch for."""

import math
from collections.abc import Callable, Iterator

import numpy as np

from nearfit.core.lazy import lazy
from nearfit.core.threads import in_parallel
from nearfit.data.arrays import Floats, Mask
from nearfit.data.scale import subsample
from nearfit.local.bandwidth import Bandwidth
from nearfit.local.engines.flags import Flag
from nearfit.local.engines.lattice import Lattice, Mesh, Placed
from nearfit.local.engines.monomials import Monomials
from nearfit.local.engines.stand_ins import Cell, Crowds
from nearfit.local.engines.sums import Points, Sums, Windows, padded
from nearfit.local.estimate import Estimates, Polynomial
from nearfit.local.several.direct import MANY_PAIRS, MOST_WORK, Attempt, DirectEstimator, Job, work_for_a_pair
from nearfit.local.solve import RELATIVE, Want

# These affect only the time.
_TO_START, _TO_CONDENSE, _TO_INTERPOLATE = 3e8, 4000, 4000  # multiply-adds: once, for each row, for each query
_CROWDED = 1 / 16  # rows for each node of a block, with fewer of which the direct engine is as fast

_SPARE = 3  # nodes on each axis by which the stand-ins that answer outnumber those that check them


def disagree(fine: Job | Estimates, coarse: Job | Estimates, allowed: Floats) -> Mask:
    """Where two sets of stand-ins give other flags, or differ by more than is `allowed` in the table's first lines."""
    gaps = np.abs(fine.table - coarse.table)[: len(allowed)]
    return np.asarray(~(gaps <= allowed).all(axis=0) | (fine.flags != coarse.flags))


class ScatteredEstimator(DirectEstimator):
    """Tries the cells engines before the direct ones, for the Gaussian kernel on two or three predictors."""

    def __init__(self, points: Points, spread: float, accuracy: float, metric: Floats) -> None:
        super().__init__(points, spread, accuracy, metric)
        self._determined: dict[Monomials, Monomials] = {}
        self._lattices: dict[tuple[int, bool], tuple[Lattice, Placed]] = {}
        self._stand_ins: dict[int, DirectEstimator] = {}

    def in_windows(self, windows: Windows, model: Polynomial, want: Want, sweep: object = None) -> Estimates:
        """Fit at every query. As `Estimator.in_windows`, but no sweep serves several predictors."""
        count, every_term = windows.bandwidth.size, model.terms(self.metric.size)
        if every_term not in self._determined:
            self._determined[every_term] = every_term.determined_by(self.live.x, self.metric)
        terms = self._determined[every_term]
        job = Job.of(windows, model, terms, want)
        self.answer(job)
        table, flags = job.table, job.flags
        if len(terms) < len(every_term):
            flags |= np.uint8(Flag.LOWER_DEGREE)
            if want is Want.COEFFICIENTS:
                table = np.zeros((len(every_term), count))
                table[[every_term.places[factors] for factors in terms.factors]] = job.table
        return Estimates(table, flags, np.empty(0, np.intp))

    def _attempts(self, job: Job) -> Iterator[Callable[[Job], None]]:
        """Stand-ins are tried once, ahead of the first direct engine that would cost more."""
        has_cells = self._has_cells(job.model)
        if has_cells and self._pairs_left(job) > MANY_PAIRS and self._lattice_pays(job):
            yield self._on_lattice
        untried = {self._on_stand_in_queries: self._interpolation_pays, self._on_stand_ins: self._stand_ins_pay}
        for attempt in self._direct_attempts(job):
            for engine, pays in list(untried.items()):
                if has_cells and self._pairs_left(job) > MANY_PAIRS and pays(job, attempt):
                    del untried[engine]
                    yield engine
            yield attempt.run

    def _lattice_pays(self, job: Job) -> bool:
        if job.terms.degree and self._level_gaps.any():  # a slope across them is lost in the lattice's rounding
            return False
        mesh, usual = self._mesh(job.terms.degree), job.windows.bandwidth == 1
        passes = 2 * self.live.x.shape[1] + (3 * job.terms.degree + 2) * int(usual.sum())  # over a patch
        return mesh.is_exact and 1.5 * passes * math.prod(mesh.patch) < self._work_left(job, usual)

    def _interpolation_pays(self, job: Job, instead: Attempt) -> bool:
        work = instead.slowness * self._work_left(job, job.windows.bandwidth == 1, instead.depth)
        return bool(work > _TO_START + _TO_INTERPOLATE * np.count_nonzero(job.doubtful))

    def _stand_ins_pay(self, job: Job, instead: Attempt) -> bool:
        work = self._work_left(job, depth=instead.depth)
        if not self._stand_ins and instead.slowness * work < _TO_START + _TO_CONDENSE * self.live.x.shape[1]:
            return False
        return 3 * self._condensed(job.terms.degree, _SPARE)._work_left(job, depth=instead.depth) < work

    def refuse_if_hopeless(self, queries: Floats, bandwidth: Bandwidth, model: Polynomial) -> None:
        """Before the bandwidths of all the queries are sought, which may itself take long."""
        count, terms = queries.shape[1], model.terms(self.metric.size)
        if count * self.points.x.shape[1] * work_for_a_pair(terms) > MOST_WORK and not self._has_cells(model):
            some = queries[:, :: count // 64 + 1].copy()
            self._refuse(count * self._direct_work(Windows(some, bandwidth.at(some)), model, terms), count)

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

    def _on_lattice(self, job: Job) -> None:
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

    @lazy
    def _crowds(self) -> Crowds:
        return Crowds(self.live.x, self.metric)

    def _on_stand_in_queries(self, job: Job) -> None:
        """Under one bandwidth the fit is analytic in the query, so a crowd of queries needs it at a few points only."""
        queries = np.flatnonzero(job.doubtful & (job.windows.bandwidth == 1))
        own = job.windows.at is self.live.x and queries.size == job.doubtful.size
        crowds = self._crowds if own else Crowds(job.windows.at.take(queries, axis=1), self.metric)
        if not (cells := crowds.cells(_SPARE)):
            return
        places = [cell.places for cell in cells]
        bounds = np.cumsum([0, *(each.shape[1] for each in places)]).tolist()
        few = Job.of(Windows(np.concatenate(places, axis=1), np.ones(bounds[-1])), job.model, job.terms, job.want)
        self.answer(few)
        allowed = self._allowed(few)

        def fill(share: tuple[Cell, slice]) -> None:
            cell, part = share
            values, flags, members = few.table[:, part], few.flags[part], queries[cell.members]
            if (flags == flags[0]).all() and (cell.interpolation_error(values) <= allowed[:, part].min(axis=1)).all():
                job.table[:, members], job.flags[members] = cell.interpolated(values), flags[0]
                job.doubtful[members] = False

        in_parallel(fill, list(zip(cells, map(slice, bounds, bounds[1:]), strict=True)))

    def _allowed(self, job: Job) -> Floats:
        """The error in each answer. Variances, leverages and slopes need as few digits as `solve` asks of them."""
        allowed = 500 * self.accuracy * np.abs(job.table)
        if job.want is Want.COEFFICIENTS:
            allowed += self.tolerance * job.terms.of(np.sqrt(self.metric)[:, None])
        allowed[0] = self.allowed_in(job.table[0])
        return allowed

    def allowed_in(self, values: Floats) -> Floats:
        """The error in some values of the fit."""
        return self.tolerance + RELATIVE * np.abs(values)

    def _condensed(self, degree: int, spare: int) -> DirectEstimator:
        squared = len(self.live.columns) > 2  # variances need K², which is narrower
        if (spare := spare + 2 * degree + 2 * squared) not in self._stand_ins:
            points = self._crowds.condensed(self.live, spare)
            self._stand_ins[spare] = DirectEstimator(points, self.spread, self.accuracy, self.metric)
        return self._stand_ins[spare]

    def _on_stand_ins(self, job: Job) -> None:
        """Their error depends on how the rows lie within each cell, so it is measured against a coarser set."""
        queries = np.flatnonzero(job.doubtful)
        fine, coarse = (Job.of(job.windows[queries], job.model, job.terms, job.want) for _ in range(2))
        for each, spare in (fine, _SPARE), (coarse, 0):
            self._condensed(job.terms.degree, spare).answer(each)
        job.table[:, queries], job.flags[queries] = fine.table, fine.flags
        job.doubtful[queries] = disagree(fine, coarse, self._allowed(fine))
