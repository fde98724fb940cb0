"""Puts several predictors on one scale, so that distances between rows mean something."""

import math
from dataclasses import dataclass

import numpy as np

from nearfit.core.lazy import lazy
from nearfit.core.threads import in_parallel
from nearfit.data.arrays import Floats
from nearfit.data.copying import Each
from nearfit.local.estimate import ACCURACY
from nearfit.local.ordering import Ordering, Scatter
from nearfit.local.prepared import Several

_WORTH_A_THREAD = 20_000  # rows


@dataclass(frozen=True, eq=False)
class Scaled(Several):
    """Predictors divided as in R, whose windows count tied rows one by one."""

    normalize: bool
    accuracy = ACCURACY

    @lazy
    def divisors(self) -> Floats:
        columns = list(self.sample.x)
        each: Each = in_parallel if self.sample.y.size > _WORTH_A_THREAD else map
        return np.array([*each(_trimmed_deviation, columns)]) if self.normalize else np.ones(len(columns))

    @lazy
    def scales(self) -> Floats:
        """The divisors times one power of two, which changes no digit but keeps squares of distances in range."""
        widest = max((high - low) / each for (low, high), each in zip(self.sample.limits, self.divisors, strict=True))
        return np.ldexp(self.divisors, math.frexp(widest)[1])

    def arrange(self, x: Floats) -> Ordering:
        return Scatter(x)


def _trimmed_deviation(values: Floats) -> float:
    """Without the tenth at each end, as in R; or, where R would divide by zero, with them."""
    trim, ordered = math.ceil(0.1 * values.size), np.sort(values)
    for kept in ordered[trim:-trim], ordered:
        if kept.size > 1 and (extent := float(kept[-1] - kept[0])):
            kept /= (unit := math.ldexp(1, math.frexp(extent)[1]))
            kept -= kept.sum() / kept.size
            return math.sqrt(np.square(kept, out=kept).sum() / (kept.size - 1)) * unit
    return 1.0
