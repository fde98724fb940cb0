"""Chooses the engines for a set of queries, and hands down those that an engine cannot vouch for."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nearfit.core.lazy import lazy
from nearfit.core.threads import in_parallel
from nearfit.data.arrays import Bits, Floats, Indices
from nearfit.local.bandwidth import Width
from nearfit.local.engines import direct
from nearfit.local.engines.cells import NO_TREE, Tree, grow_tree
from nearfit.local.engines.monomials import Monomials, monomials
from nearfit.local.engines.shapes import Kernel
from nearfit.local.engines.sums import Points, Task, Windows
from nearfit.local.engines.sweep import Sweep
from nearfit.local.ordering import Ordering
from nearfit.local.panels import tabulate
from nearfit.local.solve import RELATIVE, Want, solve, tolerance_of

ACCURACY = 2e-10  # of the spread of y: what an error estimate may reach, a fifth of the promise to users
SURFACE_ACCURACY = 2e-7  # the same for `lwr` on several predictors
MOST_TERMS = 500
_WORTH_A_TABLE = 100_000  # queries times points
_PANEL = 1.75  # bandwidths


@dataclass(frozen=True)
class Polynomial:
    """What is fitted in each window."""

    kernel: Kernel
    degree: int
    parametric: tuple[int, ...] = ()  # predictors that distances leave out
    drop_square: tuple[int, ...] = ()  # predictors that enter no power above the first

    def terms(self, predictors: int) -> Monomials:
        return monomials(predictors, self.degree, self.drop_square)

    def check_size(self, predictors: int, remedy: str) -> None:
        if (terms := math.comb(predictors + self.degree, predictors)) > MOST_TERMS:
            raise ValueError(
                f"degree {self.degree} in {predictors} predictors has {terms:,} terms, but a local fit takes at most "
                f"{MOST_TERMS}; {remedy}"
            )


class Estimates(NamedTuple):
    table: Floats  # [the rows that were wanted, query]
    flags: Bits
    doubtful: Indices  # queries without an answer: only stand-ins leave any


class Estimator:
    """Local fits to one set of points, of any bandwidth, kernel and degree."""

    def __init__(self, points: Points, spread: float, accuracy: float = ACCURACY) -> None:
        self.points, self.spread, self.accuracy = points, spread, accuracy
        self.tolerance = tolerance_of(spread, accuracy)

    @lazy
    def _without_rejected(self) -> "Estimator | None":
        """The points that robust passes have left some weight, unless that is all of them."""
        kept = self.points.columns[0] != 0
        if kept.all() or self.points.grain is not None:
            return None
        return Estimator(
            Points(self.points.x[kept], self.points.columns.compress(kept, axis=1)), self.spread, self.accuracy
        )

    @lazy
    def _tree(self) -> Tree:
        return grow_tree(self.points)

    def _tree_for(self, visits: int) -> Tree:
        return self._tree if visits > self.points.x.size // 4 + 250_000 else NO_TREE

    def _attempts(self, model: Polynomial) -> Iterator[tuple["Estimator", float]]:
        """The points, and how deep Gaussian weights are followed, for ever more careful runs of the direct engine."""
        if model.kernel.compact:
            yield self, direct.DEEPEST
            yield self._without_rejected or self, direct.DEEPEST  # for windows in which nothing has weight
        else:
            usual = 2 - math.log(self.accuracy) + 6 * model.degree + math.log(self.points.x.size)
            for depth in usual, usual + 28, direct.DEEPEST:
                yield self._without_rejected or self, depth

    def in_windows(self, windows: Windows, model: Polynomial, want: Want, sweep: Sweep | None = None) -> Estimates:
        """Fit at every query. `sweep`, if given, was planned for these windows."""
        count, attempts = windows.at.size, self._attempts(model)
        table, flags = np.empty((want.count(model.degree + 1), count)), np.zeros(count, np.uint8)
        if not count:
            return Estimates(table, flags, np.empty(0, np.intp))

        def directly(chosen: Windows, source: Estimator, depth: float) -> list[Task]:
            return direct.plan(source.points, chosen, model.kernel, model.degree, depth, source._tree_for)

        tasks = sweep.plan(self.points, model.degree) if sweep else directly(windows, *next(attempts))
        doubtful = self._run(tasks, want, table, flags)
        while doubtful.size and (attempt := next(attempts, None)):
            some, some_flags = np.empty((len(table), doubtful.size)), np.zeros(doubtful.size, np.uint8)
            still = self._run(directly(windows[doubtful], *attempt), want, some, some_flags)
            table[:, doubtful], flags[doubtful] = some, some_flags
            doubtful = doubtful[still]
        return Estimates(table, flags, doubtful)

    def _run(self, tasks: list[Task], want: Want, table: Floats, flags: Bits) -> Indices:
        def run(task: Task) -> Indices:
            doubtful = []
            for sums in task:
                doubtful.append(solve(sums, want, self.tolerance, self.accuracy, table))
                if sums.flags is not None:
                    flags[sums.queries] = sums.flags
            return doubtful[0] if len(doubtful) == 1 else np.concatenate(doubtful)

        return run(tasks[0]) if len(tasks) == 1 else np.sort(np.concatenate(in_parallel(run, tasks)))

    def tabulated(self, at: Floats, width: Width, model: Polynomial, want: Want) -> Estimates:
        """A Gaussian fit at queries in any order, interpolated where many of them share the usual bandwidth."""
        rows, tau = want.count(model.degree + 1), width.tau

        def on_panels(nodes: Floats) -> tuple[Floats, Floats]:
            values, allowed = np.zeros((rows, *nodes.shape)), np.full((rows, *nodes.shape), -1.0)
            usual = np.flatnonzero(width.is_usual_around(nodes))
            found, flags, doubtful = self.in_windows(
                Windows(nodes[usual].ravel(), np.full(nodes[usual].size, tau)), model, want
            )
            found[:, doubtful] = 0
            with np.errstate(all="ignore"):
                if want is Want.COEFFICIENTS:
                    bound = self.tolerance / tau ** np.arange(rows)[:, None] + 1e3 * RELATIVE * np.abs(found)
                else:
                    bound = 50 * self.accuracy * np.abs(found)
                    bound[0] = self.tolerance + RELATIVE * np.abs(found[0])
            bound[:, doubtful] = bound[:, flags > 0] = -1
            values[:, usual], allowed[:, usual] = (each.reshape(rows, -1, nodes.shape[1]) for each in (found, bound))
            return values, allowed

        table, flags = np.empty((rows, at.size)), np.zeros(at.size, np.uint8)
        # The last terms of a series fall with the 14th power of the panel's width.
        panel = _PANEL * tau * (self.accuracy / ACCURACY) ** (1 / 14)
        rest = tabulate(at, panel, on_panels, table, 4 if at.size * self.points.x.size > _WORTH_A_TABLE else 0)
        if not rest.size:
            return Estimates(table, flags, rest)
        others = Ordering(at[rest])
        found = self.in_windows(Windows(others.points, width.at(others.points)), model, want)
        table[:, rest], flags[rest] = others.to_input(found.table), others.to_input(found.flags)
        unanswered = np.zeros(others.points.size, np.bool_)
        unanswered[found.doubtful] = True
        return Estimates(table, flags, rest[others.to_input(unanswered)])
