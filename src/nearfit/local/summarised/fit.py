"""The fit that `lwr` returns for rows in chunks. Values come from stand-ins, and statistics from bins."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from nearfit.core.fit import read_only
from nearfit.core.lazy import fields_only, lazy
from nearfit.data.arrays import Bits, Floats, Indices
from nearfit.data.copying import limits_of
from nearfit.data.sample import Coordinates, Sample
from nearfit.local.bandwidth import Width, kth_distance
from nearfit.local.engines.flags import Flag
from nearfit.local.engines.shapes import KERNELS
from nearfit.local.engines.sums import Points, Windows
from nearfit.local.estimate import Estimator, Polynomial
from nearfit.local.inference import Inference
from nearfit.local.models import LwrFit, LwrSurfaceFit
from nearfit.local.prepared import Prepared, Several
from nearfit.local.robust import weighed
from nearfit.local.several.estimator import ScatteredEstimator, disagree
from nearfit.local.smoother import Rows, Smoother, default_neighbors, width
from nearfit.local.solve import Want
from nearfit.local.study import Study
from nearfit.local.summarised.bins import Bins
from nearfit.local.summarised.inference import BinInference, Robust
from nearfit.local.summarised.summary import Summary
from nearfit.local.tuning import Search

FEW_BINS = 200  # so few say too little of the noise by themselves
_GAUSSIAN = KERNELS["gaussian"]


def as_rows(sample: Sample, bins: Bins, weight_unit: float) -> Sample:
    """Each bin as one row."""
    x, y, weights = bins.x, bins.plain.mean[-1].copy(), bins.plain.weight * weight_unit
    idle, limits = (x[:, :0], y[:0]), limits_of(bins.limits)
    return Sample(x, y, weights, sample.axes, sample.response, "raise", *idle, limits, y.size, None)


@dataclass(frozen=True, eq=False, repr=False)
class SummarisedFit(LwrFit):
    """`lwr` of rows that it does not hold. Its `_data` are the bins, on which the plain fit is all but the same."""

    _summary: Summary
    _last_pass: "tuple[SummarisedFit, float] | None" = None  # the fit and the cutoff that gave the robustness weights

    def __getstate__(self) -> dict[str, Any]:
        return fields_only(self) | {"_last_pass": None}

    @staticmethod
    def of(sample: Sample, summary: Summary, robust: int) -> "SummarisedFit":
        plan = summary.plan
        bins, model = as_rows(sample, summary.bins, plan.units.weight), Polynomial(_GAUSSIAN, plan.degree)
        shared = sample, None, robust, model
        if plan.tau.size == 1:
            return SummarisedFit(*shared, Prepared(bins), float(plan.tau[0]), plan.neighbors, summary)
        return SummarisedSurfaceFit(*shared, Several(bins), plan.tau.copy(), plan.neighbors, summary)

    # Values

    @lazy
    def _width(self) -> Width:
        return width(self.tau, self.neighbors, self._model, self._summary.outline[0])

    @lazy
    def _unsorted(self) -> None:
        return None

    def _plain_smoother(self) -> Smoother:
        return Smoother(self._data.rows, self._width, self._model)

    @lazy
    def _smoother(self) -> Smoother:
        return self._plain  # the bins carry the robustness weights

    @lazy
    def _estimator(self) -> Estimator:
        summary = self._summary
        points = Points(summary.x[0], summary.columns, summary.grain, summary.magnitudes)
        return Estimator(points, summary.plan.units.spread)

    def _from_stand_ins(self, x: Floats, want: Want) -> tuple[Floats, Bits, Indices]:
        """Also the queries for which they will not do."""
        return self._estimator.tabulated(x, self._width, self._model, want)

    def _estimate(self, x: Floats, want: Want) -> tuple[Floats, Bits]:
        table, flags, doubtful = self._from_stand_ins(x, want)
        table[0] += self._summary.plan.units.centre
        if doubtful.size:
            table[:, doubtful], rough = super()._estimate(x[..., doubtful], want)
            flags[doubtful] = rough | np.uint8(Flag.APPROXIMATE)
        return table, flags

    def values_at(self, x: Floats) -> Floats:
        """At coordinates [predictor, point] of the sample."""
        return np.asarray(self._estimate(self._data.coordinates(x), Want.VALUE)[0][0])

    @lazy
    def fitted(self) -> Floats:
        """The fit at every input row, as a Dask array."""
        if not self.sample.chunks:
            self.sample.check_rows()
        return read_only(self.predict())

    @lazy
    def robustness_weights(self) -> Floats:
        """The factor on each row's weight in the last pass, as a Dask array."""
        if not (chunks := self.sample.chunks):
            self.sample.check_rows()
        last = self._last_pass

        def of(rows: Sample) -> Floats:
            factors = weighed(np.abs(rows.y - last[0].values_at(rows.x)), last[1]) if last else np.ones(rows.rows)
            return rows.in_input_order(factors, np.ones(rows.idle_rows))

        return chunks.lazily(of, np.empty(0))  # type: ignore[union-attr, no-any-return]

    def weights_at(self, point: Any) -> Floats:
        raise ValueError("a fit to rows in chunks does not hold them, so it has no weight for each")

    def _refitted(self, sample: Sample) -> Self:
        raise ValueError("a fit to rows in chunks does not hold them, so it cannot be fitted to some of them")

    # Statistics

    def _inference_of(self, model: Polynomial) -> BinInference:
        data, bins, smoother = self._data, self._summary.bins, replace(self._plain, model=model)
        ordering, sloped = data.rows.ordering, replace(model, degree=max(model.degree, 1))
        found = smoother.with_windows(self._width, sloped).at(ordering.points, Want.COEFFICIENTS)
        table = ordering.to_input(found.table)
        slopes = data.in_own_units(table.T, sloped).T[1 : 1 + len(bins.x)]
        values = data.centre + (table[0] if model.degree else ordering.unsort(smoother.fitted()))
        # From the bins' units to the smoother's.
        weight, size = self._summary.plan.units.weight / data.weight_unit, (bins.unit / (data.rows.spread or 1.0)) ** 2
        squares, scores = (
            ordering.sort(bins.squares(bins.moments[k], values, slopes)) * weight * size for k in (0, -1)
        )
        rows, *others = map(ordering.sort, bins.totals)
        robust = Robust(*(others * np.c_[weight * size, weight, weight, 1].T)) if others else None
        return BinInference(smoother, rows, robust.squares if robust else squares, scores * weight, robust)

    @lazy
    def _inference(self) -> BinInference:
        return self._inference_of(self._model)

    @lazy
    def _unbiased(self) -> Inference:
        return self._inference_of(replace(self._model, degree=self.degree + 1))

    def _flexible(self, rows: Rows) -> Smoother:
        """A fit to the bins that leaves nothing but their noise."""
        cubic, neighbors = Polynomial(_GAUSSIAN, 3), default_neighbors(3)
        tau = Search(Study.of(rows)).choose_tau(neighbors, cubic).chosen / 2  # biased 16 times less
        return Smoother(rows, width(tau, neighbors, cubic, rows.ordering.points), cubic)

    @lazy
    def _inflation(self) -> float:
        if self._summary.bins.rows.size <= FEW_BINS:
            return 1.0
        flexible = self._flexible(self._inference.standardised())
        return self._inference.inflation(flexible, self._summary.bins.are_mostly_ties)

    def _tally(self) -> tuple[int, dict[Flag, int]]:
        """Rows are counted by the flags at the middle of their bin."""
        bins, flags = self._summary.bins, self.flags(Coordinates(self._data.sample.x))
        rejected = int(Robust(*bins.totals[1:]).rejected.sum()) if len(bins.totals) > 1 else 0
        return rejected, {flag: int(bins.rows[flags & np.uint8(flag) > 0].sum()) for flag in Flag}


@dataclass(frozen=True, eq=False, repr=False)
class SummarisedSurfaceFit(SummarisedFit, LwrSurfaceFit):
    """The same on two or three predictors."""

    tau: Floats  # type: ignore[assignment]
    _data: Several

    @lazy
    def _width(self) -> Width:
        data = self._data
        return width(1.0, self.neighbors, self._model, data.coordinates(self._summary.outline), data.metric(self.tau))

    @lazy
    def _estimators(self) -> list[ScatteredEstimator]:
        """On the stand-ins, and on a coarser set, by which their error is measured."""
        data, summary, plan = self._data, self._summary, self._summary.plan
        both = Points(summary.x, summary.columns), plan.condensed(summary.x, summary.columns, plan.spare - 2, gain=1)
        points = (Points(data.coordinates(each.x), each.columns, None, summary.magnitudes) for each in both)
        return [ScatteredEstimator(each, plan.units.spread, data.accuracy, data.metric(self.tau)) for each in points]

    def _flexible(self, rows: Rows) -> Smoother:
        data, quadratic = self._data, Polynomial(_GAUSSIAN, 2)
        neighbors, metric = default_neighbors(2, self.tau.size), data.metric(1.25 * self._summary.bins.sides)
        return Smoother(rows, width(1.0, neighbors, quadratic, rows.ordering.points, metric), quadratic)

    def _lack_neighbours(self, windows: Windows) -> np.ndarray:
        """Which widened windows reach a cell of the outline that was thinned."""
        lacking, window = windows.bandwidth > 1, self._width
        if lacking.any():
            thinned = window.points[:, self._summary.plan.are_thinned(self._summary.outline)]
            widened = windows[np.flatnonzero(lacking)]
            reach = widened.bandwidth / window.share
            lacking[lacking] = thinned.size and kth_distance(thinned, widened.at, 1, window.metric) - 2 < reach
        return lacking

    def _from_stand_ins(self, x: Floats, want: Want) -> tuple[Floats, Bits, Indices]:
        windows = Windows(x := np.ascontiguousarray(x), self._width.at(x))
        fine, coarse = (each.in_windows(windows, self._model, want) for each in self._estimators)
        doubtful = disagree(fine, coarse, self._estimators[0].allowed_in(fine.table[:1]))
        return fine.table, fine.flags, np.flatnonzero(doubtful | self._lack_neighbours(windows))
