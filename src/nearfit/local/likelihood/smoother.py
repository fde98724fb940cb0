"""A local likelihood with everything decided: the points, the family, the windows and the polynomial."""

from collections import deque
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from nearfit.core.lazy import lazy
from nearfit.data.arrays import Bits, Floats
from nearfit.data.scale import subsample
from nearfit.local.bandwidth import Bandwidth, Width
from nearfit.local.engines.flags import Flag
from nearfit.local.engines.sums import Windows
from nearfit.local.estimate import Polynomial
from nearfit.local.likelihood.counts import Counts
from nearfit.local.likelihood.direct import Direct
from nearfit.local.likelihood.engine import COEFFICIENTS, FLAGS, LEVERAGE, SPREAD, STRENGTH
from nearfit.local.likelihood.shortcuts import on_bridges, on_panels, on_patches
from nearfit.local.likelihood.window import LOOSE

_WILD = 4.0  # an excess that no precision excuses


class Found(NamedTuple):
    coefficients: Floats  # [term, query], of which the first is η
    leverage: Floats  # of a unit of weight and of variance at the query
    variance: Floats  # of η
    flags: Bits


@dataclass(frozen=True, eq=False)
class LikelihoodSmoother:
    counts: Counts
    bandwidth: Bandwidth
    model: Polynomial

    @lazy
    def _recent(self) -> deque[tuple[Floats, Found]]:
        return deque(maxlen=2)

    def at(self, queries: Floats) -> Found:
        """At distinct queries, which on one predictor are ascending.

        Values, flags, slopes and errors come from one search, and are mostly asked for in turn. So the latest answers
        are kept, and must not be changed.
        """
        for known, found in tuple(self._recent):
            if np.array_equal(known, queries):
                return found
        points = self.counts.points.x
        queries = points if np.array_equal(queries, points) else queries.copy()
        self._recent.append((queries, found := self.afresh(queries)))
        return found

    def afresh(self, queries: Floats) -> Found:
        """As `at`, for an answer that is wanted only once.

        Between the rows, a polynomial that few counts hold down can shoot up, and its exponential with it. Such a
        window does not determine its highest degree, and goes without.
        """
        found = self._as_defined(queries)
        eta = found.coefficients[0]
        excess = self.counts.excess(queries, eta)
        wild = ~(np.isfinite(eta) & np.isfinite(found.leverage) & np.isfinite(found.variance))
        wild |= (excess > _WILD) | (excess > 0) & (found.variance > 1)
        if wild.any() and self.model.degree:
            simpler = replace(self, model=replace(self.model, degree=self.model.degree - 1))
            lower = simpler.afresh(queries.compress(wild, axis=-1))
            found.coefficients[:, wild] = 0
            found.coefficients[: len(lower.coefficients), wild] = lower.coefficients
            found.leverage[wild], found.variance[wild] = lower.leverage, lower.variance
            found.flags[wild] = lower.flags | np.uint8(Flag.LOWER_DEGREE)
        return found

    def _as_defined(self, queries: Floats) -> Found:
        bandwidth, rest = self.bandwidth, np.arange(queries.shape[-1])
        direct = Direct(self.counts, bandwidth.metric, self.model, queries is self.counts.points.x)
        table = np.empty((COEFFICIENTS + len(direct.terms), rest.size))
        if isinstance(bandwidth, Width) and not self.model.kernel.compact and len(self.counts.z) <= 3:
            rest = (on_panels if queries.ndim == 1 else on_patches)(direct, bandwidth, queries, table)
        if queries.ndim == 1:
            rest = on_bridges(direct, bandwidth, queries, table, rest)
        if rest.size:
            left = queries if rest.size == table.shape[1] else queries.take(rest, axis=-1)
            if queries.ndim > 1:  # before the bandwidths of all the queries are sought, which may itself take long
                some = np.ascontiguousarray(subsample(left, 64))
                direct.refuse_if_hopeless(Windows(some, bandwidth.at(some)), rest.size)
            table[:, rest] = direct.in_windows(Windows(left, bandwidth.at(left)), LOOSE)
        flags = table[FLAGS].round().astype(np.uint8) | (table[STRENGTH] > 1e-6) * np.uint8(Flag.FIRTH)
        return Found(table[COEFFICIENTS:], table[LEVERAGE], table[SPREAD], flags)
