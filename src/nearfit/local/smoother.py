"""A local fit with everything decided: the rows, their weights, the windows and the polynomial."""

import math
from dataclasses import dataclass, field, replace
from typing import Any, cast

import numpy as np

from nearfit.core.lazy import lazy
from nearfit.core.threads import blocks, in_parallel
from nearfit.data.arrays import Floats
from nearfit.local.bandwidth import Bandwidth, Width, kth_distance
from nearfit.local.engines.flags import Flag
from nearfit.local.engines.shapes import RIM, compact_weight, magnitude, reach
from nearfit.local.engines.sums import Points, Windows
from nearfit.local.engines.sweep import Sweep
from nearfit.local.estimate import ACCURACY, Estimates, Estimator, Polynomial
from nearfit.local.ordering import Ordering
from nearfit.local.several.estimator import ScatteredEstimator
from nearfit.local.solve import Want

_FEW = 128  # so few queries are too far apart to share sums
_WORTH_A_SWEEP = 40_000  # queries times rows


@dataclass(frozen=True, eq=False)
class Rows:
    """A sample in the order of x. y is less its centre, and weights are at most 1."""

    ordering: Ordering
    y: Floats
    weights: Floats | None
    spread: float
    accuracy: float = ACCURACY


@dataclass(frozen=True, eq=False)
class Layout:
    """The windows of some queries, and the sweep through them if the kernel allows one."""

    windows: Windows
    sweep: Sweep | None


@dataclass(frozen=True, eq=False)
class Smoother:
    rows: Rows
    bandwidth: Bandwidth
    model: Polynomial
    anchors: Floats | None = None  # if given, only these points are fitted, and straight lines join them
    robustness: Floats | None = None  # a factor on each row's weight
    noise: tuple[Floats, ...] = field(default=(), repr=False)  # the two columns of `Want.VARIANCES`, at each point

    @property
    def weights(self) -> Floats | None:
        """Prior times robustness weights, or None if all are 1."""
        prior, robust = self.rows.weights, self.robustness
        return robust if prior is None else prior if robust is None else prior * robust

    @lazy
    def estimator(self) -> Estimator | ScatteredEstimator:
        rows, weights = self.rows, self.weights
        has_ties = rows.ordering.starts is not None
        columns = np.empty((2 if has_ties else 2 + len(self.noise), rows.y.size))

        def fill(part: slice) -> None:
            columns[0, part] = 1 if weights is None else weights[part]
            np.multiply(columns[0, part], rows.y[part], out=columns[1, part])
            for row in range(2, len(columns)):
                columns[row, part] = self.noise[row - 2][part]

        in_parallel(fill, blocks(rows.y.size, 1 << 16))
        if has_ties:
            columns = np.vstack([rows.ordering.merge(columns), *self.noise])
        points, metric = Points(rows.ordering.points, columns), self.bandwidth.metric
        if metric is None:
            return Estimator(points, rows.spread, rows.accuracy)
        return ScatteredEstimator(points, rows.spread, rows.accuracy, metric)

    def with_windows(self, bandwidth: Bandwidth, model: Polynomial) -> "Smoother":
        """The same rows and weights, whose summaries are shared, under other windows or another polynomial."""
        other = replace(self, bandwidth=bandwidth, model=model)
        vars(other)["estimator"] = self.estimator
        return other

    def with_noise(self, *columns: Floats) -> "Smoother":
        return replace(self, noise=columns)

    def lay_out(self, queries: Floats) -> Layout | None:
        """Prepare a compact kernel, or several predictors, for queries. The result serves any weights and degree."""
        if self.bandwidth.metric is not None:
            cast(ScatteredEstimator, self.estimator).refuse_if_hopeless(queries, self.bandwidth, self.model)
            return Layout(Windows(queries, self.bandwidth.at(queries)), None)
        if not self.model.kernel.compact:
            return None
        if self.anchors is not None:
            queries = np.union1d(self.anchors, queries[(queries < self.anchors[0]) | (queries > self.anchors[-1])])
        windows, points = Windows(queries, self.bandwidth.at(queries)), self.rows.ordering.points
        sweeps = queries.size > _FEW and queries.size * points.size > _WORTH_A_SWEEP
        return Layout(windows, Sweep(points, windows, self.model.kernel) if sweeps else None)

    def at(self, queries: Floats, want: Want, layout: Layout | None = None) -> Estimates:
        """The fit at distinct, ascending queries."""
        layout = layout or self.lay_out(queries)
        if layout is None:
            return cast(Estimator, self.estimator).tabulated(queries, cast(Width, self.bandwidth), self.model, want)
        found = self.estimator.in_windows(layout.windows, self.model, want, layout.sweep)
        if self.model.kernel.compact:
            self._refit_starved(layout.windows, found, want)
        if self.anchors is None:
            return found
        fitted_at = layout.windows.at
        table = np.stack([np.interp(queries, fitted_at, row) for row in found.table])
        before, after = np.searchsorted(fitted_at, queries, "right") - 1, np.searchsorted(fitted_at, queries)
        return Estimates(table, found.flags[before] | found.flags[after], found.doubtful)

    def fitted(self, layout: Layout | None = None) -> Floats:
        """The fit at each sorted row, in a new array."""
        ordering = self.rows.ordering
        return np.asarray(ordering.repeat(self.at(ordering.points, Want.VALUE, layout).table[0]))

    def _widened(self, windows: Windows) -> Windows:
        """Grow those of some starved windows in which robust passes have rejected rows."""
        if self.robustness is None:
            return windows
        at, bandwidth, points = windows.at, windows.bandwidth.copy(), self.estimator.points
        alive, metric = points.columns[0] > 0, self.bandwidth.metric
        if np.count_nonzero(alive) == alive.size:
            return windows
        lost = kth_distance(points.x[..., ~alive], at, 1, metric) < reach(magnitude(at, metric), bandwidth, 1.0)
        if lost.any():
            rows = self.rows.ordering.x[..., self.robustness > 0]
            terms = len(self.model.terms(1 if metric is None else metric.size))
            bandwidth[lost] = self.bandwidth.widened(at[..., lost], rows, points.x[..., alive], terms)
        return Windows(at, bandwidth)

    def final_windows(self, queries: Floats, layout: Layout | None = None) -> Windows:
        """The windows that the fits at these queries end up with."""
        windows = Windows(queries, layout.windows.bandwidth.copy() if layout else self.bandwidth.at(queries))
        if self.robustness is not None and self.model.kernel.compact:
            starved = np.flatnonzero(self.estimator.in_windows(windows, self.model, Want.VALUE).flags)
            windows.bandwidth[starved] = self._widened(windows[starved]).bandwidth
        return windows

    def _refit_starved(self, windows: Windows, found: Estimates, want: Want) -> None:
        """Fit the flagged queries again, in windows that are widened and no longer trimmed."""
        if (self.robustness is None and self.model.kernel.trim == 1) or not np.count_nonzero(found.flags):
            return
        starved = found.flags.nonzero()[0]
        wider = self._widened(narrow := windows[starved])
        has_grown = wider.bandwidth > narrow.bandwidth
        if not np.count_nonzero(has_grown) and not self._trims_any(narrow):
            return
        whole = replace(self.model, kernel=replace(self.model.kernel, trim=1.0))
        found.table[:, starved], flags, _ = self.estimator.in_windows(wider, whole, want)
        found.flags[starved] = flags | has_grown * np.uint8(Flag.WIDENED)

    def _trims_any(self, windows: Windows) -> bool:
        """Whether some point has no weight only because its window is trimmed."""
        if (trim := self.model.kernel.trim) == 1:
            return False
        x, radii = self.rows.ordering.points, reach(windows.at, windows.bandwidth, np.array([[trim], [1.0]]))
        trimmed, whole = x.searchsorted(windows.at + radii) - x.searchsorted(windows.at - radii, "right")
        return bool(np.count_nonzero(trimmed != whole))

    def weights_at(self, query: Floats) -> Floats:
        """Kernel times total weight, for each sorted row."""
        weights, metric = np.ones(self.rows.y.size) if self.weights is None else self.weights, self.bandwidth.metric
        offsets = self.rows.ordering.x - query
        distance = np.abs(offsets) if metric is None else np.sqrt(np.einsum("a,ai,ai->i", metric, offsets, offsets))
        return np.asarray(weights * self._kernel_at(query, np.where(weights > 0, distance, np.inf)))

    def _kernel_at(self, query: Floats, distance: Floats) -> Any:
        windows, shape, nearest = self.final_windows(query), self.model.kernel, distance.min()
        bandwidth, size = windows.bandwidth[0], magnitude(query, self.bandwidth.metric)[0]
        if not shape.compact:
            with np.errstate(over="ignore"):
                return np.exp(-((distance - nearest) / bandwidth * (distance + nearest) / bandwidth) / 2)
        starved = self.estimator.in_windows(Windows(query, self.bandwidth.at(query)), self.model, Want.VALUE).flags[0]
        inside = distance < reach(size, bandwidth, 1.0 if starved else shape.trim)
        if not inside.any():
            return distance <= nearest + RIM * (size + nearest)
        return inside * compact_weight(np.where(inside, distance, 0) / bandwidth, shape.inner, shape.outer)


def default_neighbors(degree: int, predictors: int = 1) -> int:
    """Twice the number of terms."""
    return 2 * math.comb(predictors + degree, degree)


def width(tau: float, neighbors: int | None, model: Polynomial, points: Floats, metric: Floats | None = None) -> Width:
    return Width(tau, neighbors, 1.0 if model.kernel.compact else 0.5, points, metric)
