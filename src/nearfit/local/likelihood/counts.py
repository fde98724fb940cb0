"""The points of a local likelihood, in the forms that its engine takes. Each form is made when first needed."""

import math
from dataclasses import dataclass, field

import numpy as np

from nearfit.core.families import Family
from nearfit.core.lazy import lazy
from nearfit.data.arrays import Floats, Indices, Mask
from nearfit.data.scale import binary_unit, centre_and_spread
from nearfit.local.bandwidth import kth_distance
from nearfit.local.engines.cells import Tree, grow_tree
from nearfit.local.engines.shapes import FAINTEST
from nearfit.local.engines.stand_ins import Crowds
from nearfit.local.engines.sums import Points

_AROUND, _CLEAR = 4, 3.0  # the rows around a query, and how many times farther off any of another class must be


@dataclass(frozen=True, eq=False)
class Counts:
    """Points with the columns w and w·y, and perhaps w times the dispersion. They serve any windows."""

    points: Points
    family: Family
    _crowds: dict[bytes, Crowds] = field(default_factory=dict)
    _stand_ins: dict[tuple[bytes, int], Points] = field(default_factory=dict)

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

    def stand_ins(self, metric: Floats, spare: int) -> Points:
        """On several predictors."""
        if (key := metric.tobytes()) not in self._crowds:
            self._crowds[key] = Crowds(self.points.x, metric)
        if (key, spare) not in self._stand_ins:
            self._stand_ins[key, spare] = self._crowds[key].condensed(self.points, spare)
        return self._stand_ins[key, spare]

    @lazy
    def limits(self) -> Floats:
        """[(low, high), predictor, 1]"""
        return Points(np.atleast_2d(self.points.x), self.points.columns).extremes

    @lazy
    def depth(self) -> float:
        """Gaussian weights below e^-depth do not matter."""
        return min(24 + math.log(self.points.magnitudes[:2].sum() / self.points.columns[0].min()), FAINTEST)

    @lazy
    def _ceiling(self) -> float:
        weights, events = self.points.columns[:2]
        return math.log(2 * max((events / weights).max(), 1))

    def excess(self, queries: Floats, eta: Floats) -> Floats:
        """Within the range of the data: by how much a Poisson η is above that of twice the largest count."""
        if self.family != Family.POISSON:
            return np.zeros(eta.size)
        inside = ((queries >= self.limits[0]) & (queries <= self.limits[1])).all(axis=0)
        return np.where(inside, eta - self._ceiling, 0)

    def is_deep_in_class(self, queries: Floats, of_events: bool, metric: Floats | None) -> Mask:
        """Whether the rows around each query hold only events, or none, and all others lie well beyond them."""
        x, (weights, events) = self.points.x, self.points.columns[:2]
        others = x.compress(events < weights if of_events else events > 0, axis=-1)
        if not (others.size and queries.size):
            return np.ones(queries.shape[-1], np.bool_)
        return kth_distance(others, queries, 1, metric) > _CLEAR * kth_distance(x, queries, _AROUND, metric)

    # Classes along one predictor

    @lazy
    def _classes(self) -> tuple[Indices, Indices]:
        weights, events = self.points.columns[:2]
        some = events != 0
        mixed = some & (events < weights) if self.family == Family.BINOMIAL else some
        return np.flatnonzero(some[1:] != some[:-1]) + 1, np.flatnonzero(mixed)

    @property
    def edges(self) -> Indices:
        """The points at which the class changes."""
        return self._classes[0]

    def edges_within(self, start: Indices, stop: Indices) -> Floats:
        """How many there are in some ranges of points; infinity if a point has both classes, or any counts."""
        edges, mixed = self._classes
        changes = edges.searchsorted(stop) - edges.searchsorted(start, "right")
        return np.where(mixed.searchsorted(stop) > mixed.searchsorted(start), np.inf, changes)
