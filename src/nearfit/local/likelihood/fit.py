"""The fits of `lwr` and `loess` with family="binomial" or "poisson". The polynomial is on the link scale."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from nearfit.core.families import Family, saturated, terms_at
from nearfit.core.fit import Interval, read_only
from nearfit.core.frequencies import are_whole, one_trial
from nearfit.core.lazy import lazy
from nearfit.core.pointwise import pointwise
from nearfit.core.quantiles import critical_value
from nearfit.data.arrays import Bits, Floats
from nearfit.local.engines.sums import Points
from nearfit.local.estimate import Polynomial
from nearfit.local.fit import LocalFit, corrected
from nearfit.local.likelihood.counts import Counts
from nearfit.local.likelihood.interpolated import InterpolatedLikelihood
from nearfit.local.likelihood.smoother import Found, LikelihoodSmoother
from nearfit.local.loess.interpolated import InterpolatedSmoother
from nearfit.local.loess.model import LoessWindows
from nearfit.local.models import LwrFit, LwrSurfaceFit
from nearfit.local.prepared import Several
from nearfit.local.serial import may_be_correlated
from nearfit.local.solve import Want

_POOL = 50  # the fewest rows on each side from which a dispersion is judged
_OVERDISPERSED = 1.2
_KNOWN = 1e7  # degrees of freedom, of a variance that the family gives


@dataclass(frozen=True, eq=False, repr=False)
class LikelihoodFit(LocalFit):
    """`predict` gives the probability or the mean count, and `local_coef` the log-odds or the log of that mean."""

    _distribution: Family = field(kw_only=True)

    @property
    def _family(self) -> Family:
        return self._distribution

    @property
    def settings(self) -> dict[str, Any]:
        return super().settings | {"family": self.family}  # type: ignore[safe-super]

    @lazy
    def _trial(self) -> float:
        """The weight that counts as one row, to the penalty and to a sandwich."""
        return one_trial(self.sample.weights)

    @lazy
    def _sorted(self) -> tuple[Floats, Floats]:
        """y and w of the sorted rows."""
        ordering, weights = self._data.rows.ordering, self.sample.weights
        trials = np.ones(self.sample.rows) if weights is None else ordering.sort(weights) / self._trial
        return ordering.sort(self.sample.y), trials

    @lazy
    def _counts(self) -> Counts:
        (y, weights), ordering = self._sorted, self._data.rows.ordering
        return Counts(Points(ordering.points, ordering.merge(np.stack([weights, weights * y]))), self._family)

    def _surface(self, counts: Counts, model: Polynomial) -> LikelihoodSmoother | InterpolatedLikelihood:
        direct, plain = LikelihoodSmoother(counts, self._plain.bandwidth, model), self._plain
        return (
            InterpolatedLikelihood(direct, plain.tree, plain.limits)
            if isinstance(plain, InterpolatedSmoother)
            else direct
        )

    @lazy
    def _curve(self) -> LikelihoodSmoother | InterpolatedLikelihood:
        return self._surface(self._counts, self._model)

    def _with_errors(self, counts: Counts, model: Polynomial, queries: Floats) -> Found:
        """A blend needs further fits for its errors, and so leaves them out unless asked."""
        curve = self._curve if counts is self._counts and model == self._model else self._surface(counts, model)
        return (curve.with_errors if isinstance(curve, InterpolatedLikelihood) else curve).at(queries)

    @lazy
    def _own(self) -> Found:
        return self._curve.at(self._data.rows.ordering.points)

    def _estimate(self, x: Floats, want: Want) -> tuple[Floats, Bits]:
        is_own, curve = x is self._data.x, self._curve
        ordering = self._ordering_of(x)
        if want is Want.COEFFICIENTS and isinstance(curve, InterpolatedLikelihood):
            found = curve.direct.at(ordering.points)
        else:
            found = self._own if is_own else curve.at(ordering.points)
        table = found.coefficients if want is Want.COEFFICIENTS else found.coefficients[:1]
        return ordering.to_input(table.copy()), ordering.to_input(found.flags)

    def _mean(self, eta: Floats) -> Floats:
        return terms_at(self._family, eta).mean.copy()

    @lazy
    def fitted(self) -> Floats:
        """The probability or mean at every input row, in input order. A dropped row has NaN."""
        return read_only(self._mean(self._announced(None, Want.VALUE)[0]))

    @pointwise
    def predict(self, new: Any = None) -> Floats:
        """The probability or mean at new points. `flags` says where the local polynomial was extended or penalised."""
        return self.fitted.copy() if new is None else self._mean(self._announced(new, Want.VALUE)[0])

    @pointwise
    def derivative(self, new: Any = None) -> Floats:
        """The slope of the probability or mean (per day, for dates), or [point, predictor] if there are several."""
        curve, data = self._curve, self._data
        if self.degree and isinstance(curve, InterpolatedLikelihood) and isinstance(data, Several):
            blend = self._for(new, lambda x: curve.at(x, slopes=True).coefficients)
            return np.asarray((blend[1:] * terms_at(self._family, blend[0]).variance).T / data.scales)
        eta = self._for(new, lambda x: self._estimate(x, Want.COEFFICIENTS)[0][0])
        return np.asarray((super().derivative(new).T * terms_at(self._family, eta).variance).T)

    # Statistics

    @lazy
    def _rows(self) -> tuple[Floats, Floats, Floats, Floats]:
        """The mean, variance, log-likelihood and leverage of each sorted row."""
        (y, weights), ordering = self._sorted, self._data.rows.ordering
        terms = terms_at(self._family, ordering.repeat(self._own.coefficients[0]), y)
        found = self._with_errors(self._counts, self._model, ordering.points)
        leverage = ordering.repeat(found.leverage) * weights * terms.variance
        return *terms, leverage.clip(max=1)

    @property
    def _leverages(self) -> Floats:
        return self._data.rows.ordering.unsort(self._rows[3])

    @property
    def trace(self) -> float:
        """The sum of the leverages: the effective number of parameters."""
        return float(self._rows[3].sum())

    @property
    def df_residual(self) -> float:
        """The rows less `trace`."""
        return self.sample.rows - self.trace

    @property
    def deviance(self) -> float:
        """Twice the log-likelihood's shortfall from that of a model that matches every row."""
        y, weights = self._sorted
        return 2 * self._trial * float(np.sum(weights * (saturated(self._family, y) - self._rows[2])))

    @lazy
    def _scatter(self) -> tuple[Floats, Floats]:
        """Each sorted row's squared residual, and what the family expects of it.

        With whole y and whole weights, a row stands for that many observations. Otherwise it is one, such as a share,
        a rate or a respondent to a survey, and its whole weight errs together. One trial can show no excess.
        """
        (y, weights), (mean, variance, _, leverage) = self._sorted, self._rows
        mean = mean.clip(max=1e100)
        expected = weights * variance.clip(max=1e100) * (1 - leverage) + 1e-300
        has_whole_y = are_whole(y)
        is_table = has_whole_y and are_whole(self.sample.weights)
        if has_whole_y and self._family == Family.BINOMIAL:
            return expected if is_table else weights * expected, expected
        return (weights if is_table else weights**2) * (y - mean) ** 2, expected

    @property
    def sigma(self) -> float:
        """The square root of the dispersion: 1 if y varies as much as its family says."""
        unit = 1.0 if self._trial == 1 or are_whole(self.sample.y) else self._trial  # a rate's weight counts as given
        return math.sqrt(unit * self._scatter[0].sum() / self._scatter[1].sum())

    @lazy
    def _inflation(self) -> float:
        on_a_line = len(self.sample.axes) == 1 and self._counts.z.size > 2
        return self._data.study.inflation if on_a_line and (self.selection or self._may_be_correlated) else 1.0

    @property
    def _may_be_correlated(self) -> bool:
        (y, weights), mean = self._sorted, self._rows[0].clip(max=1e100)
        return may_be_correlated(self._data.rows.ordering.merge(weights / weights.max() * (y - mean)), self.trace)

    @property
    def has_band(self) -> bool:
        """Always true, as the family gives the noise."""
        return True

    @property
    def band_method(self) -> str:
        """The method that `interval` uses unless told otherwise."""
        if self.selection and len(self.sample.axes) <= 3:
            return "corrected"
        return self._plain_band if self.name == "loess" else "sandwich"

    @property
    def _plain_band(self) -> str:
        """The classical method, unless the weights or the residuals show that the family's variance does not hold."""
        return "classical" if self._trial == 1 and self.sigma**2 < _OVERDISPERSED else "sandwich"

    @lazy
    def _dispersed(self) -> Counts:
        """With the dispersion around each point, which is never taken to be below the family's."""
        (squares, expected), ordering = self._scatter, self._data.rows.ordering
        if squares is expected:
            return self._counts
        pool = max(self.sample.rows / max(self.trace, 1), _POOL)
        dispersion = (ordering.nearby(squares, pool) / ordering.nearby(expected, pool).clip(1e-50)).clip(1, 1e50)
        columns = self._counts.points.columns
        return Counts(Points(ordering.points, np.concatenate([columns, dispersion * columns])), self._family)

    @pointwise
    def interval(self, new: Any = None, level: float = 0.95, kind: str = "confidence", method: str | None = None,
                 weights: Any = None) -> Interval:  # fmt: skip
        """A band at new points, or at every input row. It is built on the link scale, and so stays in range.

        `kind` is "confidence" or "simultaneous". `method` is "classical" (the family's own noise), "sandwich" (also
        overdispersion and serial correlation) or "corrected" (also smoothing bias, so that it covers the true curve).
        """
        level, kind, method = self._band_options(level, kind, method, weights)
        model = replace(self._model, degree=self.degree + (method == "corrected"))
        model.check_size(len(self.sample.axes), 'use method="sandwich"')
        counts, factor = (
            (self._counts, 1 / self._trial) if method == "classical" else (self._dispersed, self._inflation)
        )

        def errors(queries: Floats) -> Floats:
            found = self._with_errors(counts, model, queries)
            return np.stack([found.coefficients[0], np.sqrt(found.variance.clip(0)) * math.sqrt(factor)])

        eta, (centre, se) = self._announced(new, Want.VALUE)[0], self._for(new, lambda x: self._at(x, errors))
        margin = se * critical_value(level, _KNOWN, self._length(self.trace) if kind == "simultaneous" else 0.0)
        lower, upper = corrected(eta, centre, margin, kind) if method == "corrected" else (eta - margin, eta + margin)
        fit = terms_at(self._family, eta)
        with np.errstate(over="ignore"):
            se = se * fit.variance
        return Interval(fit.mean, se, self._mean(lower), self._mean(upper), level, kind, method)


@dataclass(frozen=True, eq=False, repr=False)
class LwrLikelihoodFit(LikelihoodFit, LwrFit):
    pass


@dataclass(frozen=True, eq=False, repr=False)
class LwrSurfaceLikelihoodFit(LikelihoodFit, LwrSurfaceFit):
    _data: Several


@dataclass(frozen=True, eq=False, repr=False)
class LoessLikelihoodFit(LikelihoodFit, LoessWindows):
    pass
