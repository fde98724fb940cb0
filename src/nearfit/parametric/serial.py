"""Whether the noise around a global fit on one predictor is serially correlated, as in most time series."""

from dataclasses import dataclass, replace

import numpy as np

from nearfit.core.validation import neighbours_correlation
from nearfit.data.arrays import Floats, Indices
from nearfit.data.copying import limits_of
from nearfit.data.sample import Sample
from nearfit.parametric.basis import Basis, polynomial_basis
from nearfit.parametric.design import Design
from nearfit.parametric.factor import determined, factorise

_STRETCH = 10_000  # rows
_FEWEST = 30  # distinct x
_UNEVEN = 0.25  # the farthest that x lies from where even steps would put it, as a share of its range


def _middle_rows(x: Floats) -> Indices:
    if (skip := (x.size - _STRETCH) // 2) <= 0:
        return np.arange(x.size)
    upper = np.partition(x, skip)[skip:]
    rows = np.flatnonzero((x >= upper[0]) & (x <= np.partition(upper, _STRETCH)[_STRETCH]))
    return rows if rows.size < 20 * _STRETCH else rows[:0]


def _nearest(x: Floats, middle: float) -> Indices:
    return np.argpartition(np.abs(x - middle), _STRETCH)[:_STRETCH] if x.size > _STRETCH else np.arange(x.size)


def _pilot(some: Sample, starts: Indices) -> tuple[Basis, Sample]:
    """Flexible terms and their predictors, for sorted rows whose distinct x have these `starts`."""
    levels, ranks = some.x[0, starts], (np.arange(starts.size) + 0.5) / starts.size
    if np.abs((levels - levels[0]) / np.ptp(levels) - ranks).max() < _UNEVEN:
        return polynomial_basis(some, min(starts.size // 8, 10))[0], some
    # Powers of a skewed x cannot bend where the rows crowd. Those of its ranks can, wherever that is, but are jagged.
    # Those of its logarithm, counted from just beyond either end, are smooth.
    near = starts.size // 100 + 1
    above, below = levels - levels[0], levels[-1] - levels
    logs = np.log(above + above[near]) - np.log(below + below[-1 - near])
    x = np.array([levels, ranks, logs]).repeat(np.diff(starts, append=some.rows), axis=1)
    some = replace(some, x=x, axes=some.axes[:1] * len(x), limits=limits_of(x))
    basis = polynomial_basis(some, min(starts.size // 30 + 1, 10))[0]
    return basis.only([place for place, term in enumerate(basis.terms) if len(set(term)) < 2]), some


def middle_of(sample: Sample) -> float | None:
    """What a `Stretch` of a chunk of this sample lies around, as no chunk knows which rows are the middle ones."""
    return float(np.median(sample.pilot.source.x[0])) if sample.chunks else None


@dataclass(frozen=True, eq=False)
class Stretch:
    """Consecutive rows along the only predictor, with their residuals as y. Those of chunks add."""

    rows: Sample | None
    middle: float | None

    @classmethod
    def of(cls, sample: Sample, residuals: Floats, middle: float | None = None) -> "Stretch":
        """The `residuals` count in y's binary unit."""
        source = sample.source
        if not has_order(sample):
            return cls(None, middle)
        chosen = _middle_rows(source.x[0]) if middle is None else _nearest(source.x[0], middle)
        return cls(replace(source, y=residuals).subset(chosen), middle)

    def __add__(self, other: "Stretch") -> "Stretch":
        a, b = self.rows, other.rows
        if a is None or b is None:
            return self
        x, weights = np.hstack([a.x, b.x]), None if a.weights is None else np.r_[a.weights, b.weights]
        return Stretch.of(replace(a, x=x, weights=weights, limits=limits_of(x)), np.r_[a.y, b.y], self.middle)

    def correlation(self) -> float:
        """Between neighbouring x, or 0 where chance explains it.

        A stiff model leaves correlated residuals whatever the noise. So they come from a flexible pilot through them.
        """
        if self.rows is None:
            return 0.0
        some = self.rows.subset(np.argsort(self.rows.x[0]))
        starts = np.flatnonzero(np.diff(some.x[0], prepend=-np.inf))
        if starts.size < _FEWEST:
            return 0.0
        basis, some = _pilot(some, starts)
        factor = determined(factorise(basis, some), some, False, 0)
        left = some.y - Design(factor.basis, some.x).times(factor.projection @ factor.whitener())
        if np.abs(left).max() < 1e-9:
            return 0.0
        scores = left if some.weights is None else np.sqrt(some.weights / some.weights.max()) * left
        return neighbours_correlation(np.add.reduceat(scores, starts), basis.size)


def has_order(sample: Sample) -> bool:
    """Whether the rows lie along one predictor, and so have neighbours."""
    axes = sample.source.axes
    return len(axes) == 1 and axes[0].kind != "text"
