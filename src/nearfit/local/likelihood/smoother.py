"""A local likelihood with everything decided: the points, the family, the windows and the polynomial."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from nearfit.core.families import Family, terms_at
from nearfit.core.lazy import lazy
from nearfit.core.progress import progress
from nearfit.core.threads import blocks, in_parallel
from nearfit.data.arrays import Bits, Floats, Indices
from nearfit.data.scale import binary_unit, centre_and_spread, subsample
from nearfit.local.bandwidth import Bandwidth, Width, kth_distance
from nearfit.local.engines.cells import NO_TREE, Tree, grow_tree
from nearfit.local.engines.neighbours import balls, never_empty
from nearfit.local.engines.search import Neighbourhood, kth_distances, neighbourhoods, squared_distances, visit
from nearfit.local.engines.sums import FAINTEST, Balls, Flag, Points, Windows
from nearfit.local.estimate import Polynomial
from nearfit.local.likelihood.engine import COEFFICIENTS, LEVERAGE, SHORT, SPREAD, STRENGTH, fit_run
from nearfit.local.likelihood.window import LOOSE, TIGHT
from nearfit.local.panels import tabulate

_WILD = 4.0  # an excess that no precision excuses
_RUN = 256  # queries that follow one another's answers
_TABULATED, _SATURATED = 1e-8, 1e-4  # the errors allowed in the mean, and relatively in η
_BRIDGED = 2e-7  # the most that the mean may change between two queries, for a line to join them
_MOST_WORK, _LONG_WORK = 1e12, 5e9  # points in all windows, times the cost of one: about ten minutes, and three seconds


class Found(NamedTuple):
    coefficients: Floats  # [term, query], of which the first is η
    leverage: Floats  # of a unit of weight and of variance at the query
    variance: Floats  # of η
    flags: Bits


@dataclass(frozen=True, eq=False)
class Counts:
    """Points with the columns w and w·y, and perhaps w times the dispersion. They serve any windows."""

    points: Points
    family: Family

    @lazy
    def unit(self) -> float:
        """Of one predictor; a power of two that keeps the powers of distances in range. Several come scaled."""
        x = self.points.x
        return binary_unit(centre_and_spread(x)[1] or abs(x[0])) if x.ndim == 1 else 1.0

    @lazy
    def z(self) -> Floats:
        return np.atleast_2d(self.points.x / self.unit)

    @lazy
    def tree(self) -> Tree:
        return grow_tree(Points(self.z[0], self.points.columns))

    @lazy
    def _ceiling(self) -> float:
        weights, events = self.points.columns[:2]
        return math.log(2 * max((events / weights).max(), 1))

    def excess(self, queries: Floats, eta: Floats) -> Floats:
        """Within the range of the data: by how much a Poisson η is above that of twice the largest count."""
        if self.family != Family.POISSON:
            return np.zeros(eta.size)
        at, points = np.atleast_2d(queries), np.atleast_2d(self.points.x)
        inside = ((at >= points.min(axis=1, keepdims=True)) & (at <= points.max(axis=1, keepdims=True))).all(axis=0)
        return np.where(inside, eta - self._ceiling, 0)

    @lazy
    def depth(self) -> float:
        """Gaussian weights below e^-depth do not matter."""
        weights, events = self.points.columns[:2]
        return min(24 + math.log((weights.sum() + events.sum()) / weights.min()), FAINTEST)


@dataclass(frozen=True, eq=False)
class LikelihoodSmoother:
    counts: Counts
    bandwidth: Bandwidth
    model: Polynomial

    def _needed(self, at: Floats) -> Floats | float:
        """The distance to the last of the points that the terms need. Only weights faint beside its own can be cut."""
        z, metric = self.counts.z, self.bandwidth.metric
        return (
            0.0
            if self.model.kernel.compact
            else kth_distance(z[0] if metric is None else z, at, len(self.model.terms(len(z))) + 1, metric)
        )

    def _on_line(self, windows: Windows, depth: float, tolerance: float, errors: bool) -> tuple[Floats, Indices]:
        counts, shape, metric = self.counts, self.model.kernel, np.ones(1)
        x, at = counts.z[0], windows.at / counts.unit
        above = np.searchsorted(x, at).clip(1, x.size - 1) if x.size > 1 else np.zeros(at.size, np.intp)
        anchors = x[above - (np.abs(x[above - 1] - at) <= np.abs(x[above] - at))]
        nearest = np.abs(anchors - at)
        asked = balls(Windows(at[None], windows.bandwidth / counts.unit), metric, shape, depth, self._needed(at))
        reach, empty = never_empty(asked, metric, nearest)
        ranges = np.column_stack([np.searchsorted(x, at - reach.limit), np.searchsorted(x, at + reach.limit, "right")])
        terms, tree = self.model.terms(1), counts.tree

        def run(part: slice) -> Floats:
            source, some = (tree, ranges[part], np.empty((0, 0))), Balls(*(each[..., part] for each in reach))
            return fit_run(
                counts.z,
                counts.points.columns,
                metric,
                source,
                some,
                anchors[None, part],
                shape,
                terms,
                counts.family,
                tolerance,
                errors,
            )

        parts = blocks(at.size, _RUN if at.size > 4 * _RUN else _RUN // 8)
        with progress("local fits", len(parts), at.size > 20_000) as advance:
            table = np.concatenate(in_parallel(lambda part: (run(part), advance())[0], parts), axis=1)
        with np.errstate(over="ignore"):
            for power in range(1, len(terms)):
                table[COEFFICIENTS + power :] /= counts.unit
        return table, np.flatnonzero(empty)

    def _work(self, windows: Balls, metric: Floats) -> float:
        """Judged from a few queries and rows."""
        z, some = self.counts.z, windows.take(np.arange(0, windows.limit.size, windows.limit.size // 64 + 1))
        inside = squared_distances(np.ascontiguousarray(subsample(z)), metric, some.at) < some.limit[:, None] ** 2
        return float(inside.mean() * z.shape[1] * windows.limit.size * (len(self.model.terms(len(z))) ** 2 / 4 + 10))

    def _on_surface(self, windows: Windows, depth: float, tolerance: float, errors: bool) -> tuple[Floats, Indices]:
        counts, shape, metric = self.counts, self.model.kernel, np.asarray(self.bandwidth.metric)
        terms, nearest = self.model.terms(metric.size), kth_distances(counts.z, metric, windows.at, 1)
        reach, empty = never_empty(balls(windows, metric, shape, depth, self._needed(windows.at)), metric, nearest)
        table = np.empty((COEFFICIENTS + len(terms), nearest.size))

        def run(group: Neighbourhood) -> None:
            z, columns = group.gather(counts.z), group.gather(counts.points.columns)
            for chosen, squares in group.squares(z, metric, reach.at):
                source = NO_TREE, np.empty((0, 2), np.intp), squares
                anchors = z[:, squares.argmin(axis=1)]
                table[:, chosen] = fit_run(
                    z,
                    columns,
                    metric,
                    source,
                    reach.take(chosen),
                    anchors,
                    shape,
                    terms,
                    counts.family,
                    tolerance,
                    errors,
                )
            advance(group.queries.size)

        with progress("local fits", nearest.size, self._work(reach, metric) > _LONG_WORK) as advance:
            visit(
                run,
                neighbourhoods(counts.z, metric, reach.at, reach.limit, int(np.clip(2e6 / counts.z.shape[1], 2, 64))),
            )
        return table, np.flatnonzero(empty)

    def _refuse_if_hopeless(self, queries: Floats) -> None:
        some, metric = np.ascontiguousarray(subsample(queries, 64)), np.asarray(self.bandwidth.metric)
        reach = balls(Windows(some, self.bandwidth.at(some)), metric, self.model.kernel, self.counts.depth)
        if self._work(reach, metric) * queries.shape[1] / some.shape[1] > _MOST_WORK:
            raise ValueError(
                f"{queries.shape[1]:,} local likelihood fits to {self.counts.z.shape[1]:,} rows of several "
                'predictors would take too long; use loess with surface="interpolate" and a small cell, or '
                "predict at fewer points"
            )

    def _in_windows(self, windows: Windows, tolerance: float, errors: bool) -> tuple[Floats, Indices]:
        engine, depth = self._on_line if windows.at.ndim == 1 else self._on_surface, self.counts.depth
        table, empty = engine(windows, depth, tolerance, errors)
        if self.model.kernel.compact:
            return table, empty
        again = table[SHORT] > 0
        if self.counts.family == Family.POISSON:  # a mean that grows fast enough makes up for faint weights
            exponents, metric = self.model.terms(len(self.counts.z)).exponents, self.bandwidth.metric
            rim = math.sqrt(2 * depth) * windows.bandwidth / (1 if metric is None else np.sqrt(metric)[:, None])
            with np.errstate(all="ignore"):
                at_rim = np.prod(np.atleast_2d(rim) ** exponents[1:, :, None], axis=1)
                again |= ~(np.sum(np.abs(table[COEFFICIENTS + 1 :]) * at_rim, axis=0) < 8)
        if again.any():
            table[:, again] = engine(windows[np.flatnonzero(again)], FAINTEST, tolerance, errors)[0]
        return table, empty

    def _tabulated(self, at: Floats, width: Width, errors: bool, table: Floats) -> Indices:
        """Fills in the queries that a panel covers, and returns the others."""

        def on_panels(nodes: Floats) -> tuple[Floats, Floats]:
            values, usual = np.zeros((len(table), *nodes.shape)), width.is_usual_around(nodes)
            if usual.any():
                found = self._in_windows(
                    Windows(nodes[usual].ravel(), np.full(nodes[usual].size, width.tau)), TIGHT, errors
                )[0]
                values[:, usual] = found.reshape(len(table), -1, nodes.shape[1])
            # Where the mean hardly moves with η, as near a probability of 0 or 1, η needs fewer digits.
            variance = terms_at(self.counts.family, values[COEFFICIENTS].ravel()).variance.reshape(nodes.shape)
            slack = np.minimum(_TABULATED / variance.clip(1e-30, 1), _SATURATED * (1 + np.abs(values[COEFFICIENTS])))
            allowed = np.repeat(slack[None], len(table), axis=0)
            allowed[[LEVERAGE, SPREAD]] *= 10 * values[[LEVERAGE, SPREAD]]
            with np.errstate(over="ignore"):
                allowed[COEFFICIENTS + 1 :] *= 10 / width.tau ** np.arange(1, len(table) - COEFFICIENTS)[:, None, None]
            values[STRENGTH] = values[STRENGTH] > 0  # a panel on which this changes is not smooth
            allowed[:, ~usual | values[SHORT].any(axis=1)] = -1
            return values, allowed

        return tabulate(at, min(1.5 * width.tau, self.counts.unit), on_panels, table, 3)

    def _bridged(self, at: Floats, table: Floats, rest: Indices, stride: int, errors: bool) -> Indices:
        """Fit at every few of some queries, and join those between which the mean stays at 0 or 1. Returns the others.

        Penalised windows are the slowest, and separated classes make nearly all windows so.
        """
        piers = rest[::stride]
        table[:, piers] = found = self._in_windows(
            windows := Windows(at[piers], self.bandwidth.at(at[piers])), LOOSE, errors
        )[0]
        terms = terms_at(self.counts.family, found[COEFFICIENTS])
        is_level = (found[STRENGTH] > 0) & (found[SHORT] == 0) & (terms.variance < 1e-3)
        spans = (
            is_level[:-1]
            & is_level[1:]
            & (np.abs(np.diff(terms.mean)) < _BRIDGED)
            & (np.diff(windows.at) < windows.bandwidth[1:] / 20)
        )
        joined = np.append(spans, False).repeat(stride)[: rest.size]
        table[:, rest[joined]] = [np.interp(at[rest[joined]], windows.at, line) for line in found]
        return np.asarray(rest[~joined])

    def at(self, queries: Floats, errors: bool = False) -> Found:
        """At distinct queries, which on one predictor are ascending.

        Between the rows, a polynomial that few counts hold down can shoot up, and its exponential with it. Such a
        window does not determine its highest degree, and goes without.
        """
        found = self._as_defined(queries, errors)
        wild = np.asarray(~np.isfinite([found.coefficients[0], found.leverage, found.variance]).all(axis=0))
        if (high := np.flatnonzero(self.counts.excess(queries, found.coefficients[0]) > 0)).size and self.model.degree:
            some = queries.take(high, axis=-1)
            variance = found.variance[high] if errors else self._as_defined(some, True).variance
            wild[high] |= (variance > 1) | (self.counts.excess(some, found.coefficients[0, high]) > _WILD)
        if wild.any() and self.model.degree:
            lower = replace(self, model=replace(self.model, degree=self.model.degree - 1)).at(
                queries.compress(wild, axis=-1), errors
            )
            found.coefficients[:, wild] = 0
            found.coefficients[: len(lower.coefficients), wild] = lower.coefficients
            found.leverage[wild], found.variance[wild] = lower.leverage, lower.variance
            found.flags[wild] = lower.flags | np.uint8(Flag.LOWER_DEGREE)
        return found

    def _as_defined(self, queries: Floats, errors: bool) -> Found:
        table = np.empty((COEFFICIENTS + len(self.model.terms(len(self.counts.z))), queries.shape[-1]))
        flags, rest, is_smooth = (
            np.zeros(table.shape[1], np.uint8),
            np.arange(table.shape[1]),
            not self.model.kernel.compact,
        )
        if queries.ndim > 1 and rest.size:
            self._refuse_if_hopeless(queries)
        elif is_smooth and isinstance(self.bandwidth, Width):
            rest = self._tabulated(queries, self.bandwidth, errors, table)
        for stride in (512, 32) if queries.ndim == 1 else ():
            if rest.size > 16 * stride:
                rest = self._bridged(queries, table, rest, stride, errors)
        if rest.size:
            left = queries if rest.size == flags.size else queries[rest]
            table[:, rest], empty = self._in_windows(Windows(left, self.bandwidth.at(left)), LOOSE, errors)
            flags[rest[empty]] = Flag.EMPTY_WINDOW * self.model.kernel.compact
        flags |= (table[SHORT] > 0.5) * np.uint8(Flag.LOWER_DEGREE) | (table[STRENGTH] > 1e-9) * np.uint8(Flag.FIRTH)
        return Found(table[COEFFICIENTS:], table[LEVERAGE], table[SPREAD], flags)
