"""The two ways to size a window: by a width, or by a number of rows."""

from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from nearfit.core.jit import helper, kernel
from nearfit.core.lazy import lazy
from nearfit.core.threads import blocks, in_parallel
from nearfit.data.arrays import Floats, Mask
from nearfit.local.engines.search import kth_distances

_CHUNK = 1 << 15
_NEAR = 64  # rows


@helper
def _is_past(x: Floats, query: float, k: int, first: int) -> bool:
    """Whether the row after the k from `first` is nearer than that one."""
    return bool(first + k < x.size and query - x[first] > x[first + k] - query)


@kernel
def _kth_distances(x: Floats, at: Floats, k: int, distances: Floats) -> None:
    """The k nearest rows are consecutive, and move right with the query: step by step, or by bisection if far."""
    first = 0
    for i in range(at.size):
        if i == 0 or _is_past(x, at[i], k, first + _NEAR):
            beyond = x.size - k
            while first < beyond:
                middle = (first + beyond) // 2
                first, beyond = (middle + 1, beyond) if _is_past(x, at[i], k, middle) else (first, middle)
        while _is_past(x, at[i], k, first):
            first += 1
        distances[i] = max(at[i] - x[first], x[first + k - 1] - at[i])


def kth_distance(x: Floats, at: Floats, k: int, metric: Floats | None = None, enough: float = 0.0) -> Floats:
    """The distance from each query to its k-th nearest x, or its farthest if there are fewer.

    One predictor is sorted. Several have a `metric`, and a distance below `enough` may be given as that.
    """
    k = min(k, x.shape[-1])
    if metric is not None:
        return kth_distances(np.ascontiguousarray(x), metric, np.ascontiguousarray(at), k, enough)
    distances = np.empty(at.size)
    in_parallel(lambda part: _kth_distances(x, at[part], k, distances[part]), blocks(at.size, _CHUNK))
    return distances


class Bandwidth(Protocol):
    @property
    def metric(self) -> Floats | None:
        """For several predictors: the factor on the square of each one's offset, in a squared distance."""

    def at(self, queries: Floats) -> Floats:
        """The bandwidth at each of some ascending queries."""

    def widened(self, queries: Floats, rows: Floats, points: Floats, terms: int) -> Floats:
        """The same where only these rows, at these distinct points, still have weight."""


@dataclass(frozen=True, eq=False)
class Width:
    """`tau`, or `share` of the distance to the k-th nearest of `points` where that is more."""

    tau: float
    neighbors: int | None = None
    share: float = 1.0
    points: Floats = field(default_factory=lambda: np.empty(0))
    metric: Floats | None = None

    def _least(self, queries: Floats) -> Floats:
        if self.neighbors is None:
            return np.zeros(queries.shape[-1])
        if self.metric is not None and queries is self.points:
            return self._at_points
        return self.share * kth_distance(self.points, queries, self.neighbors, self.metric, self.tau / self.share)

    @lazy
    def _at_points(self) -> Floats:
        """Kept, because among several predictors the search takes about as long as a fit."""
        return self._least(self.points.view())

    def at(self, queries: Floats) -> Floats:
        if self.neighbors is None:
            return np.full(queries.shape[-1], self.tau, np.float64)
        return np.maximum(self.tau, self._least(queries))

    def is_usual_around(self, nodes: Floats) -> Mask:
        """Whether the bandwidth is `tau` all along each row of ascending nodes. No distance outruns its query."""
        farthest_from_node = np.diff(nodes[0]).max() / 2
        least = self._least(nodes.ravel()).reshape(nodes.shape).max(axis=1)
        return np.asarray(least + self.share * farthest_from_node <= self.tau)

    def widened(self, queries: Floats, rows: Floats, points: Floats, terms: int) -> Floats:
        return np.maximum(self.tau, kth_distance(points, queries, max(self.neighbors or 0, 2 * terms), self.metric))


@dataclass(frozen=True, eq=False)
class Nearest:
    """The distance to the k-th nearest of `rows`, in which ties count."""

    k: int
    rows: Floats
    stretch: float = 1.0  # a factor on that distance
    metric: Floats | None = None

    def at(self, queries: Floats) -> Floats:
        distances = kth_distance(self.rows, queries, self.k, self.metric)
        return distances if self.stretch == 1 else np.multiply(distances, self.stretch, out=distances)

    def widened(self, queries: Floats, rows: Floats, points: Floats, terms: int) -> Floats:
        return self.stretch * kth_distance(rows, queries, self.k, self.metric)
