"""Runs the engine on each of some windows, and knows what that costs."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from nearfit.core.families import Family
from nearfit.core.lazy import lazy
from nearfit.core.progress import progress
from nearfit.core.threads import blocks, in_parallel
from nearfit.data.arrays import Floats, Indices, Mask
from nearfit.data.scale import subsample
from nearfit.local.bandwidth import kth_distance
from nearfit.local.engines.cells import NO_TREE, Tree
from nearfit.local.engines.flags import Flag
from nearfit.local.engines.monomials import Monomials
from nearfit.local.engines.neighbours import balls, never_empty
from nearfit.local.engines.search import Neighbourhood, kth_distances, neighbourhoods, squared_distances, visit
from nearfit.local.engines.shapes import FAINTEST
from nearfit.local.engines.sums import Balls, Points, Windows
from nearfit.local.estimate import Polynomial
from nearfit.local.likelihood.counts import Counts
from nearfit.local.likelihood.engine import COEFFICIENTS, FLAGS, ON_SURFACE, allowed_errors, fit_run

_RUN = 256  # queries that follow one another's answers
_LARGE = 1000  # points in a window
_LEVEL = 40.0  # an η beyond which rows of the likely class add nothing

# Work is the points in all windows, times the cost of one.
_MOST_WORK, _LONG_WORK = 1e12, 5e9  # about ten minutes, and three seconds
_TO_CONDENSE = 1000  # for each row

# Ever finer stand-ins: by how much their cells are narrower than the bandwidth asks, and their spare nodes. These
# always rise, or a tight cluster would get the same stand-ins twice, and agree with itself.
_STAND_INS = (1, -2), (1, 1), (1, 4), (2, 5), (4, 6), (8, 7)


class Stretches(NamedTuple):
    """Windows on one predictor."""

    windows: Balls
    anchors: Floats
    ranges: Indices  # [query, (its first point, the point after its last)]

    def take(self, chosen: Indices) -> "Stretches":
        return Stretches(self.windows.take(chosen), self.anchors[chosen], self.ranges[chosen])


@dataclass(frozen=True, eq=False)
class Direct:
    """Its results are tables [line, query], with the lines that the engine names.

    Gaussian weights are relative to the nearest row's. That makes a penalised fit rough between the rows, so fits that
    are to be interpolated `for_rows` take the weights as they are, as every row does.
    """

    counts: Counts
    metric: Floats | None
    model: Polynomial
    for_rows: bool

    @lazy
    def terms(self) -> Monomials:
        return self.model.terms(len(self.counts.z))

    def reaches(self, bandwidth: Floats | float) -> Floats:
        """[term, query]: the size of each term at one bandwidth from the query."""
        lengths = bandwidth / (1 if self.metric is None else np.sqrt(self.metric)[:, None])
        with np.errstate(over="ignore"):
            return self.terms.of(np.atleast_2d(lengths))

    def in_windows(self, windows: Windows, tolerance: float) -> Floats:
        engine, depth = self._on_line if self.metric is None else self._on_surface, self.counts.depth
        table = engine(windows, depth, tolerance)
        if self.model.kernel.compact:
            return table
        again = table[FLAGS] > 0
        if self.counts.family == Family.POISSON:  # a mean that grows fast enough makes up for faint weights
            at_rim = self.reaches(math.sqrt(2 * depth) * windows.bandwidth)
            with np.errstate(all="ignore"):
                again |= ~(np.sum(np.abs(table[COEFFICIENTS + 1 :]) * at_rim[1:], axis=0) < 8)
        if (chosen := np.flatnonzero(again)).size and (chosen := chosen[self._cuts_rows(windows[chosen])]).size:
            table[:, chosen] = engine(windows[chosen], FAINTEST, tolerance)
        return table

    def _cuts_rows(self, windows: Windows) -> Mask:
        """Whether a corner of the data is too faint for the usual depth."""
        with np.errstate(all="ignore"):
            to_corner = np.abs(self.counts.limits - windows.at).max(axis=0) / windows.bandwidth
            return np.asarray(self._metric @ to_corner**2 / 2 > self.counts.depth)

    def _balls(self, windows: Windows, depth: float) -> Balls:
        """Only weights that are faint beside that of the last point that the terms need can be cut."""
        z, shape, at = self.counts.z, self.model.kernel, windows.at / self.counts.unit
        points = z[0] if self.metric is None else z
        needed = 0.0 if shape.compact else kth_distance(points, at, len(self.terms) + 1, self.metric)
        scaled = Windows(np.atleast_2d(at), windows.bandwidth / self.counts.unit)
        return balls(scaled, self._metric, shape, depth, needed)

    @property
    def _metric(self) -> Floats:
        return np.ones(1) if self.metric is None else self.metric

    def _run(self, points: Points, source: tuple[Tree, Indices, Floats], windows: Balls, anchors: Floats,
             tolerance: float) -> Floats:  # fmt: skip
        shape, family = self.model.kernel, self.counts.family
        table = fit_run(points, self._metric, source, windows, anchors, shape, self.terms, family, tolerance)
        table[FLAGS, windows.sharpness == 0] += Flag.EMPTY_WINDOW * shape.compact
        return table

    # One predictor

    def _on_line(self, windows: Windows, depth: float, tolerance: float) -> Floats:
        counts, asked = self.counts, self._balls(windows, depth)
        x, anchors = counts.z[0], (at := asked.at[0])
        if not self.for_rows:
            above = np.searchsorted(x, at).clip(1, x.size - 1) if x.size > 1 else np.zeros(at.size, np.intp)
            anchors = x[above - (np.abs(x[above - 1] - at) <= np.abs(x[above] - at))]
        reach = never_empty(asked, self._metric, np.abs(anchors - at))[0]
        ranges = np.column_stack([np.searchsorted(x, at - reach.limit), np.searchsorted(x, at + reach.limit, "right")])
        stretches, table = Stretches(reach, anchors, ranges), np.zeros((COEFFICIENTS + len(self.terms), at.size))
        if (rest := self._at_edges(stretches, tolerance, table)).size:
            table[:, rest] = self._along(stretches.take(rest), tolerance)
        with np.errstate(over="ignore"):
            for power in range(1, len(self.terms)):
                table[COEFFICIENTS + power :] /= counts.unit
        return table

    def _along(self, stretches: Stretches, tolerance: float) -> Floats:
        counts, size = self.counts, stretches.anchors.size
        points, tree = Points(counts.z, counts.points.columns), counts.tree

        def run(part: slice) -> Floats:
            windows, anchors, ranges = stretches.take(np.arange(part.start, part.stop))
            return self._run(points, (tree, ranges, np.empty((0, 0))), windows, anchors[None], tolerance)

        parts = blocks(size, _RUN if size > 4 * _RUN else _RUN // 8)
        with progress("local fits", len(parts), size > 20_000) as advance:
            return np.concatenate(in_parallel(lambda part: (run(part), advance())[0], parts), axis=1)

    def _at_edges(self, stretches: Stretches, tolerance: float, table: Floats) -> Indices:
        """Fill in large windows whose classes are separated, and return the others.

        There the mean goes from 0 to 1 within a few rows of the nearest edge, and those rows alone decide it. They
        determine a line: the information on a higher term is lost in the rounding of that on the first two.
        """
        counts, (start, stop), at = self.counts, stretches.ranges.T, stretches.windows.at[0]
        if counts.family != Family.BINOMIAL or not self.model.degree or not (large := stop - start > _LARGE).any():
            return np.arange(at.size)
        x, edges, changes = counts.z[0], counts.edges, counts.edges_within(start, stop)
        tried, is_left = np.flatnonzero(large & (changes > 0) & (changes <= self.model.degree)), np.ones(at.size, bool)
        if not tried.size:
            return np.arange(at.size)
        # The nearest edge, and the points from the edge before it to the one after.
        nearest = np.searchsorted((x[edges[1:]] + x[edges[:-1]]) / 2, at)
        before, edge, after = np.r_[0, edges, x.size][nearest + np.arange(3)[:, None]]
        room = np.minimum(edge - np.maximum(before, start), np.minimum(after, stop) - edge)
        line, side = replace(self, model=replace(self.model, degree=1)), 128
        while (tried := tried[room[tried] >= side]).size:
            ranges = edge[tried, None] + [-side, side]
            found = line._along(stretches.take(tried)._replace(ranges=ranges), tolerance)
            at_ends = found[COEFFICIENTS] + found[COEFFICIENTS + 1] * (x[ranges - [0, 1]].T - at[tried])
            is_level = (np.abs(at_ends) > _LEVEL).all(axis=0) & (at_ends[0] * at_ends[1] < 0)
            table[: len(found), tried[is_level]], is_left[tried[is_level]] = found[:, is_level], False
            tried, side = tried[~is_level], 4 * side
        return np.flatnonzero(is_left)

    # Several predictors

    def _work(self, points: Points, windows: Balls) -> float:
        """Judged from a few queries and points."""
        some = windows.take(np.arange(0, windows.limit.size, windows.limit.size // 64 + 1))
        squares = squared_distances(np.ascontiguousarray(subsample(points.x)), self._metric, some.at)
        pairs = np.mean(squares < some.limit[:, None] ** 2) * points.x.shape[1] * windows.limit.size
        return float(pairs * (len(self.terms) ** 2 / 4 + 10))

    def _stand_ins(self) -> Iterator[Points]:
        """However wide the kernel, the mean can bend within the spread of the rows, which is about 1."""
        for narrower, spare in _STAND_INS if len(self.counts.z) <= 3 and not self.model.kernel.compact else ():
            yield self.counts.stand_ins(narrower**2 * np.maximum(self._metric, 1), spare + self.model.degree)

    def refuse_if_hopeless(self, some: Windows, queries: int) -> None:
        """For so many queries, of which `some` are a sample."""
        windows, points = balls(some, self._metric, self.model.kernel, self.counts.depth), self.counts.points
        times = queries / some.bandwidth.size
        if times * self._work(points, windows) > _MOST_WORK:
            self._refuse(3 * times * self._work(next(self._stand_ins(), points), windows), queries)

    def _refuse(self, work: float, queries: int) -> None:
        if work > _MOST_WORK:
            raise ValueError(
                f"{queries:,} local likelihood fits to {self.counts.z.shape[1]:,} rows of several "
                'predictors would take too long; use loess with surface="interpolate" and a small cell, or '
                "predict at fewer points"
            )

    def _on_surface(self, windows: Windows, depth: float, tolerance: float) -> Floats:
        """Each set of stand-ins is checked against the coarser one before. What they leave in doubt takes the rows."""
        rows, metric, left = self.counts.points, self._metric, np.arange(windows.bandwidth.size)
        nearest = np.zeros(left.size) if self.for_rows else kth_distances(rows.x, metric, windows.at, 1)
        reach = never_empty(self._balls(windows, depth), metric, nearest)[0]
        # Any point as far away as the nearest row gives the kernel's weights the same scale.
        anchors = windows.at + np.eye(metric.size, 1) * nearest / math.sqrt(metric[0] or 1)
        table, sets, gain = np.full((COEFFICIENTS + len(self.terms), left.size), np.nan), self._stand_ins(), 3
        while left.size and (work := self._work(rows, some := reach.take(left))) > _TO_CONDENSE * rows.x.shape[1]:
            if (points := next(sets, None)) is None or gain * self._work(points, some) > work:
                break
            coarse, fine = table[:, left], self._among(points, some, anchors[:, left], tolerance)
            reaches = self.reaches(windows.bandwidth[left])
            allowed = allowed_errors(fine, fine[COEFFICIENTS], self.counts.family, ON_SURFACE, reaches)
            table[:, left], gain = fine, 2  # the first set must also pay for the one that checks it
            with np.errstate(invalid="ignore"):
                agree = (np.abs(fine - coarse) <= allowed).all(axis=0)
            left = left[~agree | (fine[FLAGS] > 0) & (nearest[left] > 0)]  # a far anchor can itself cost a term
        if left.size:
            table[:, left] = self._among(rows, reach.take(left), anchors[:, left] if self.for_rows else None, tolerance)
        return table

    def _among(self, points: Points, windows: Balls, anchors: Floats | None, tolerance: float) -> Floats:
        """With every point of each window. Unless they are given, the anchors are the nearest points."""
        metric, work = self._metric, self._work(points, windows)
        table = np.empty((COEFFICIENTS + len(self.terms), windows.limit.size))
        self._refuse(work, windows.limit.size)

        def run(group: Neighbourhood) -> None:
            if not group.rows.size:  # stand-ins can lie farther off than their rows
                table[:, group.queries] = np.nan
                return
            near = Points(group.gather(points.x), group.gather(points.columns))
            for chosen, squares in group.squares(near.x, metric, windows.at):
                origins = near.x[:, squares.argmin(axis=1)] if anchors is None else anchors[:, chosen]
                source = NO_TREE, np.empty((0, 2), np.intp), squares
                table[:, chosen] = self._run(near, source, windows.take(chosen), origins, tolerance)
            advance(group.queries.size)

        most = int(np.clip(2e6 / points.x.shape[1], 2, 64))
        with progress("local fits", windows.limit.size, work > _LONG_WORK) as advance:
            visit(run, neighbourhoods(points.x, metric, windows.at, windows.limit, most))
        return table
