"""The fit that `lwr`, `lowess` and `loess` return."""

import math
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from nearfit.core.fit import Fit, Interval, read_only
from nearfit.core.lazy import lazy
from nearfit.core.pointwise import pointwise
from nearfit.core.quantiles import critical_value
from nearfit.core.threads import blocks, in_parallel
from nearfit.core.warnings import warn
from nearfit.data.arrays import Bits, Floats, Mask
from nearfit.data.sample import Sample
from nearfit.data.words import count
from nearfit.local.bandwidth import Width, kth_distance
from nearfit.local.engines.flags import Flag
from nearfit.local.estimate import Estimator, Polynomial
from nearfit.local.inference import Inference
from nearfit.local.ordering import Ordering
from nearfit.local.prepared import Prepared
from nearfit.local.robust import reweighted
from nearfit.local.smoother import Layout, Smoother
from nearfit.local.solve import Want
from nearfit.local.sorting import Kind
from nearfit.local.study import Study
from nearfit.local.tuning import without_outliers

_SHORT, _APPROXIMATE = np.uint8(Flag.LOWER_DEGREE | Flag.EMPTY_WINDOW), np.uint8(Flag.APPROXIMATE)
_NEAR, _NEEDED = (3, 8)  # a query is far if its nearest point, or the last that it needs, is more bandwidths away


def corrected(fit: Floats, centre: Floats, margin: Floats, kind: str) -> tuple[Floats, Floats]:
    """The bounds around `centre`, the fit of one degree more, widened to contain `fit`."""
    lower, upper = centre - margin, centre + margin
    if kind == "simultaneous":
        # One kink breaks a band that must hold everywhere. There the higher degree removes only half of the
        # bias, so the band reaches as far again beyond it.
        lower, upper = lower + np.minimum(centre - fit, 0), upper + np.maximum(centre - fit, 0)
    return np.minimum(lower, fit), np.maximum(upper, fit)


@dataclass(frozen=True, eq=False, repr=False)
class LocalFit(Fit):
    """A polynomial fitted around each query. Values are computed on first use."""

    robust: int
    _model: Polynomial
    _data: Prepared

    @property
    def degree(self) -> int:
        return self._model.degree

    @property
    def kernel(self) -> str:
        return self._model.kernel.name

    @property
    def _terms(self) -> int:
        predictors = len(self.sample.axes)
        return self.degree + 1 if predictors == 1 else len(self._model.terms(predictors))

    @abstractmethod
    def _plain_smoother(self) -> Smoother:
        """The smoother before any robust pass."""

    @property
    def _remedy(self) -> str:
        """How to widen the windows."""
        return "use a larger span"

    @lazy
    def _unsorted(self) -> tuple[Estimator, Width] | None:
        """A way to the fit that spares sorting the rows."""
        return None

    @lazy
    def _plain(self) -> Smoother:
        return self._plain_smoother()

    @lazy
    def _layout(self) -> Layout | None:
        return self._plain.lay_out(self._data.rows.ordering.points)

    @lazy
    def _smoother(self) -> Smoother:
        return reweighted(self._plain, self.robust, self._layout) if self.robust else self._plain

    @lazy
    def _inference(self) -> Inference:
        return Inference(replace(self._smoother, anchors=None))  # `delta` only approximates this fit

    @lazy
    def _unbiased(self) -> Inference:
        """Of the fit one degree higher, whose bias is of a smaller order."""
        higher = replace(self._model, degree=self.degree + 1)
        higher.check_size(len(self.sample.axes), 'use method="sandwich"')
        return Inference(replace(self._smoother, model=higher, anchors=None))

    @lazy
    def _study(self) -> Study:
        return Study.of(without_outliers(self._smoother)) if self.robust else self._data.study

    @lazy
    def _inflation(self) -> float:
        on_a_line = len(self.sample.axes) == 1 and self._data.rows.ordering.points.size > 2
        if on_a_line and (self.selection or self._inference.may_be_correlated):
            return self._study.inflation
        return 1.0

    def _ordering_of(self, x: Floats) -> Ordering:
        return self._data.rows.ordering if x is self._data.x else self._data.arrange(x)

    def _at(self, x: Floats, compute: Callable[[Floats], NDArray[Kind]]) -> NDArray[Kind]:
        """Apply a function of distinct, ascending queries to queries in any order."""
        ordering = self._ordering_of(x)
        return ordering.to_input(compute(ordering.points))

    def _for(self, new: Any, compute: Callable[[Floats], NDArray[Kind]]) -> NDArray[Kind]:
        """Apply a function of coordinates to new points, or to every input row."""
        data = self._data
        return self.sample.apply(lambda x: compute(data.x if x is self.sample.x else data.coordinates(x)), new)

    def _estimate(self, x: Floats, want: Want) -> tuple[Floats, Bits]:
        if self._unsorted:
            estimator, width = self._unsorted
            table, flags, doubtful = estimator.tabulated(x, width, self._model, want)
            if doubtful.size:
                table[:, doubtful], flags[doubtful] = self._estimate_sorted(x[doubtful], want)
        else:
            table, flags = self._estimate_sorted(x, want)
        table[0] += self._data.centre
        return table, flags

    @lazy
    def _own_estimates(self) -> tuple[Floats, Bits]:
        table, flags = self._estimate(self._data.x, Want.VALUE)
        return read_only(table), read_only(flags)

    def _estimate_once(self, x: Floats, want: Want) -> tuple[Floats, Bits]:
        return self._own_estimates if x is self._data.x and want is Want.VALUE else self._estimate(x, want)

    def _estimate_sorted(self, x: Floats, want: Want) -> tuple[Floats, Bits]:
        ordering = self._ordering_of(x)
        table, flags = self._estimate_distinct(ordering.points, want)
        flags = ordering.to_input(flags) if np.count_nonzero(flags) else np.zeros(x.shape[-1], np.uint8)
        return ordering.to_input(table), flags

    def _estimate_distinct(self, queries: Floats, want: Want) -> tuple[Floats, Bits]:
        layout = self._layout if queries is self._data.rows.ordering.points else None
        return self._smoother.at(queries, want, layout)[:2]

    def _announced(self, new: Any, want: Want) -> Floats:
        """Estimates for the user, with one warning if any window fell short."""
        short, rough = [], []

        def compute(x: Floats) -> Floats:
            table, flags = self._estimate_once(x, want)
            if np.count_nonzero(flags):
                short.append(int(np.count_nonzero(flags & _SHORT)))
                rough.append(int(np.count_nonzero(flags & _APPROXIMATE)))
            return table

        table = self._for(new, compute)
        if sum(short) and not self._always_short:
            warn(
                f"at {count(sum(short), 'point')} of {table.shape[1]:,}, the window holds too few distinct values of "
                f"{self.sample.predictors} for degree {self.degree}, so a lower degree or the nearest rows were "
                f"used and flagged; to avoid that, {self._remedy}"
            )
        elif sum(rough):
            warn(
                f"at {count(sum(rough), 'point')} of {table.shape[1]:,}, the exact fit would need rows that the "
                "summaries cannot replace, as it does far from the data, so the value is approximate and flagged"
            )
        return table

    @property
    def _always_short(self) -> bool:
        """Whether the user was told at the outset that every window is too small."""
        return False

    @lazy
    def fitted(self) -> Floats:
        """The fit at every input row, in input order. A dropped row has NaN."""
        return read_only(self._announced(None, Want.VALUE)[0])

    @pointwise
    def predict(self, new: Any = None) -> Floats:
        """The fit at new points. Outside the data the local polynomial is extended; `flags` says where."""
        return self.fitted.copy() if new is None else self._announced(new, Want.VALUE)[0]

    @pointwise
    def local_coef(self, new: Any = None) -> Floats:
        """[point, term]: each point's polynomial, in powers of the distance from it (in days, for dates).

        With several predictors the terms are 1, the predictors, then x₁², x₁x₂, …, x₂², ….
        """
        return self._data.in_own_units(self._announced(new, Want.COEFFICIENTS).T, self._model)

    @pointwise
    def derivative(self, new: Any = None) -> Floats:
        """The slope of each point's polynomial (per day, for dates), or [point, predictor] if there are several."""
        if self.degree == 0:
            raise ValueError("a fit of degree 0 has no slope; use degree=1 or more")
        slopes = self.local_coef(new)[:, 1 : 1 + len(self.sample.axes)]
        return (slopes if slopes.shape[1] > 1 else slopes[:, 0]).copy()

    @pointwise
    def flags(self, new: Any = None) -> Bits:
        """The `Flag` bits of each point, 0 where there is nothing to note."""
        return self._for(new, lambda x: self._own_flags.copy() if x is self._data.x else self._flags_at(x))

    @lazy
    def _own_flags(self) -> Bits:
        return self._flags_at(self._data.x)

    def _flags_at(self, x: Floats) -> Bits:
        flags = self._estimate_once(x, Want.VALUE)[1].copy()
        if x is not self._data.x:
            flags[self._data.is_outside(x)] |= np.uint8(Flag.OUTSIDE)
        if not self._model.kernel.compact:
            flags[self._at(x, self._are_far)] |= np.uint8(Flag.FAR)
        return flags

    def _are_far(self, queries: Floats) -> Mask:
        points, window = self._data.rows.ordering.points, self._plain.bandwidth
        limits = [(self._terms, _NEEDED)] if queries is points else [(1, _NEAR), (self._terms, _NEEDED)]

        def are_far(some: Floats) -> Mask:
            bandwidth = window.at(some)
            return np.asarray(
                np.any([kth_distance(points, some, k, window.metric, most) > most * bandwidth for k, most in limits], 0)
            )

        if window.metric is not None or not queries.size:
            return are_far(queries)
        return np.concatenate(in_parallel(lambda part: are_far(queries[part]), blocks(queries.size, 1 << 15)))

    def weights_at(self, point: Any) -> Floats:
        """The weight of every input row in the fit at one point: kernel times prior times robustness weight.

        Gaussian kernel weights are scaled so that the nearest row's is 1.
        """
        query, absent = self.sample.read_points(point)
        if query.shape[1] != 1 or absent is not None:
            raise ValueError(f"weights_at takes one point, not {point!r}")
        weights = self._data.weight_unit * self._smoother.weights_at(self._data.coordinates(query))
        in_order = self._data.rows.ordering.unsort(weights)
        return np.asarray(np.nan_to_num(self.sample.in_input_order(in_order, np.zeros(self.sample.idle_y.size))))

    def _by_row(self, values: Floats, idle: Floats | float) -> Floats:
        filled = np.full(self.sample.idle_y.size, idle)
        return read_only(self.sample.in_input_order(self._data.rows.ordering.unsort(values), filled))

    @lazy
    def robustness_weights(self) -> Floats:
        """The factor on each row's weight in the last pass."""
        if self.robust and (robustness := self._smoother.robustness) is not None:
            return self._by_row(robustness, 1.0)
        return read_only(self.sample.in_input_order(np.ones(self.sample.y.size), np.ones(self.sample.idle_y.size)))

    def _tally(self) -> tuple[int, dict[Flag, int]]:
        """How many rows robust passes rejected, and how many have each flag."""
        flags, rejected = self.flags(), int(np.count_nonzero(self.robustness_weights == 0))
        return rejected, {flag: int(np.count_nonzero(flags & np.uint8(flag))) for flag in Flag}

    @property
    def trace(self) -> float:
        """The sum of the leverages: the effective number of parameters."""
        return self._inference.trace

    @property
    def df_residual(self) -> float:
        """The residual degrees of freedom: n - 2·tr L + tr LᵀL for the smoother matrix L."""
        return self._inference.freedom

    @property
    def sigma(self) -> float:
        """The standard deviation of the noise, at weight 1."""
        return self._checked(self._inference).sigma * math.sqrt(self._data.weight_unit)

    @property
    def serial_correlation(self) -> float:
        """The correlation found between the noise of neighbouring rows, or 0."""
        return (self._inflation - 1) / (self._inflation + 1)

    @property
    def has_band(self) -> bool:
        """False if the fit follows the rows so closely that the noise cannot be measured."""
        return self._inference.has_freedom

    @property
    def band_method(self) -> str:
        """The method that `interval` uses unless told otherwise."""
        automatic = self.selection and len(self.sample.axes) <= 3
        return "corrected" if automatic and self._unbiased.has_freedom else "sandwich"

    def _checked(self, inference: Inference, method: str = "classical") -> Inference:
        if not (inference.has_freedom if method == "classical" else inference.leaves_residuals):
            raise ValueError(
                "the fit follows the rows so closely that no residual degrees of freedom remain to measure the "
                f"noise; {self._remedy}"
            )
        return inference

    @pointwise
    def interval(
        self,
        new: Any = None,
        level: float = 0.95,
        kind: str = "confidence",
        method: str | None = None,
        weights: Any = None,
    ) -> Interval:
        """A band at new points, or at every input row.

        `kind` is "confidence" (the curve, point by point), "simultaneous" (the whole curve at once) or
        "prediction" (a new observation, of the given `weights`).

        `method` is "classical" (even, independent noise), "sandwich" (also uneven or serially correlated noise,
        and robust passes) or "corrected" (also smoothing bias, so that it covers the true curve).
        """
        level, kind, method = self._band_options(level, kind, method, weights)
        inference = self._checked(self._unbiased if method == "corrected" else self._inference, method)

        def errors(queries: Floats) -> Floats:
            noise: tuple[Floats | float, float]
            if method == "classical":
                found = inference.classical(queries)
                noise = inference.sigma, float(found.freedom)
            else:
                found = inference.sandwich(queries, self._inflation)
                noise = inference.local_sigma(queries, self._inflation) if kind == "prediction" else (0.0, 0.0)
            length = self._length(inference.trace) if kind == "simultaneous" else 0.0
            multiple = critical_value(level, noise[1] if kind == "prediction" else found.freedom, length)
            table = np.empty((3 + (kind == "prediction"), found.se.size))
            table[0], table[1], table[2], table[3:] = found.centre, found.se, multiple, noise[0]
            return table

        fit = self.predict(new)
        centre, se, multiple, *sigma = self._for(new, lambda x: self._at(x, errors))
        margin = multiple * se
        if sigma:
            precision = self.sample.new_weights(new, weights, fit.size) / self._data.weight_unit
            margin = multiple * np.hypot(se, sigma[0] / np.sqrt(precision))
        if method != "corrected":
            return Interval(fit, se, fit - margin, fit + margin, level, kind, method)
        return Interval(fit, se, *corrected(fit, centre + self._data.centre, margin, kind), level, kind, method)

    def _length(self, trace: float) -> float:
        """For the tube formula. On a surface, each further dimension multiplies the tail by about the bound, c ≈ 4."""
        return self._model.kernel.roughness * max(trace, 1) * 4.0 ** (len(self.sample.axes) - 1)

    def _refitted(self, sample: Sample) -> Self:
        return replace(self, sample=sample, selection=None, _data=replace(self._data, sample=sample))

    @property
    def _leverages(self) -> Floats:
        return self._data.rows.ordering.unsort(self._inference._leverage)
