"""Whether predicted probabilities can be taken at face value."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from nearfit.core.families import Family, terms_at
from nearfit.core.fit import Interval, Summary, read_only
from nearfit.core.frequencies import for_validation
from nearfit.core.intake import read
from nearfit.core.lazy import fields_only, lazy
from nearfit.core.partitions import is_lazy
from nearfit.core.warnings import collected_warnings
from nearfit.data.arrays import Floats
from nearfit.data.axis import Axis
from nearfit.data.columns import read_column
from nearfit.data.copying import Missing, limits_of, read_numbers
from nearfit.data.outcomes import read_classes
from nearfit.data.sample import Coordinates, Sample
from nearfit.data.words import count
from nearfit.local.likelihood.fit import LikelihoodFit
from nearfit.local.likelihood.models import lwr, with_automatic_tau
from nearfit.parametric.logistic import Solver, fit_logistic
from nearfit.workflows.chunked.support import check_chunkable

_NEAREST = 1e-15  # to 0 or 1, that a score counts as
_UNDERSMOOTHING = 0.6  # leaves a third of the bias of the most accurate curve; the measures average its noise away


def _check_scores(scores: Floats, name: str) -> None:
    if (wrong := np.flatnonzero((scores < 0) | (scores > 1))).size:
        raise ValueError(
            f"{name} must hold probabilities from 0 to 1, but has {count(wrong.size, 'value')} outside them, the first "
            f"{scores[wrong[0]]:g} at row {wrong[0]}"
        )


def _log_odds(scores: Floats, limits: tuple[float, float]) -> Floats:
    scores = scores.clip(*limits)
    return np.asarray(np.log(scores) - np.log1p(-scores))


def _limits(sample: Sample) -> tuple[float, float]:
    """0 and 1 have no log-odds. They count as half as far from the end as the nearest other score, or as 1/(2n)."""
    scores, least = sample.x[0], 0.5 / sample.rows
    low, high = scores[scores > 0].min(initial=1), scores[scores < 1].max(initial=0)
    return max(min(low / 2, least), _NEAREST), 1 - max(min((1 - high) / 2, least), _NEAREST)


def _curve(sample: Sample) -> LikelihoodFit:
    """The log-odds stretch the ends, where windows need many neighbours, or their noise would set the bandwidth."""
    start = lwr(for_validation(sample), 1.0, 1, "gaussian", None, Family.BINOMIAL)
    distinct = start._counts.z.size
    best = with_automatic_tau(start, int(min(distinct / 20, 3.5 * math.sqrt(distinct))))
    if start.sample is not sample:
        start = lwr(sample, 1.0, 1, "gaussian", None, Family.BINOMIAL)
    return replace(start, tau=_UNDERSMOOTHING * best.tau, neighbors=best.neighbors, selection=best.selection)


@dataclass(frozen=True, eq=False, repr=False)
class Calibration:
    """The share of events among rows with a given score, as a smooth curve, and how far that is from the score.

    The curve is a local logistic fit on the scores' log-odds. So it is a straight line there for a model that is
    calibrated, or merely too confident, and smoothing does not bias it.
    """

    sample: Sample  # of the outcomes on the scores
    curve: LikelihoodFit  # of the outcomes on their log-odds
    _limits: tuple[float, float]

    __getstate__ = fields_only

    def _points(self, scores: Any) -> Coordinates | None:
        if scores is None:
            return None
        values = read_numbers(scores, "the new scores")
        if np.isnan(values).any():
            raise ValueError("the new scores must not be missing")
        _check_scores(values, "the new scores")
        return Coordinates(_log_odds(values, self._limits))

    def predict(self, scores: Any = None) -> Floats:
        """The calibrated probability for each score, or for each input row."""
        with collected_warnings():  # few distinct scores lower the degree, which does no harm here
            return self.curve.predict(self._points(scores))

    def interval(
        self, scores: Any = None, level: float = 0.95, kind: str = "confidence", method: str | None = None
    ) -> Interval:
        """The curve with its band; see `interval` of a local fit."""
        with collected_warnings():
            return self.curve.interval(self._points(scores), level, kind, method or self.curve._plain_band)

    @lazy
    def fitted(self) -> Floats:
        """The calibrated probability of every input row, in input order."""
        return read_only(self.predict())

    @lazy
    def _gaps(self) -> Floats:
        return np.asarray(np.abs(self.sample.counted(self.fitted) - self.sample.x[0]))

    def _gap_below(self, share: float) -> float:
        return float(np.quantile(self._gaps, share, method="inverted_cdf", weights=self.sample.weights))

    @property
    def ici(self) -> float:
        """The integrated calibration index: the mean distance between the curve and the score, over the rows."""
        return float(np.average(self._gaps, weights=self.sample.weights))

    @property
    def e50(self) -> float:
        """The median of that distance."""
        return self._gap_below(0.5)

    @property
    def e90(self) -> float:
        """Its 90th percentile."""
        return self._gap_below(0.9)

    @property
    def emax(self) -> float:
        """Its maximum."""
        return float(self._gaps.max())

    @property
    def brier(self) -> float:
        """The mean squared difference between score and outcome, over the trials."""
        y, scores = self.sample.y, self.sample.x[0]
        return float(np.average(y * (1 - scores) ** 2 + (1 - y) * scores**2, weights=self.sample.weights))

    @lazy
    def slope(self) -> float:
        """Of the outcome's log-odds on the scores'. It is ideally 1, and less where the scores are too extreme.

        Scores of 0 and 1 have no log-odds, and take no part. It is Firth's estimate if the others separate the classes,
        and NaN if they are all equal or hold one class only.
        """
        rows = np.flatnonzero(self.sample.x[0] * (1 - self.sample.x[0]))
        if not 0 < self.sample.y[rows].sum() < rows.size:
            return math.nan
        line = fit_logistic(self.curve.sample.subset(rows), True, 0.0, "auto", "drop", Solver())
        return math.nan if line.dropped else float(line.coef[1])

    @lazy
    def intercept(self) -> float:
        """The shift of all log-odds that makes the mean score the share of events. It is ideally 0."""
        from scipy.optimize import brentq

        eta, weights = self.curve.sample.x[0], self.sample.weights
        share = np.average(self.sample.y, weights=weights)

        def excess(shift: float) -> float:
            return float(np.average(terms_at(Family.BINOMIAL, eta + shift).mean, weights=weights) - share)

        return float(brentq(excess, -80, 80))

    def summary(self) -> Summary:
        """The measures, with what they mean, as text."""
        from nearfit.report.calibration import summarise_calibration

        return summarise_calibration(self)

    def plot(self, ax: Any = None, level: float = 0.95) -> Any:
        """The curve and its band, against the diagonal, over the distribution of the scores."""
        from nearfit.report.calibration import plot_calibration

        return plot_calibration(self, ax, level)

    def __repr__(self) -> str:
        data = f"{self.sample.predictors} for {self.sample.response}"
        return f"<calibration of {data}, {count(self.sample.rows, 'row')}: ICI {self.ici:.3g}>"

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()


def calibration(probability: Any, outcome: Any, *, weights: Any = None, missing: Missing = "raise") -> Calibration:
    """How well predicted probabilities match what happened.

    Args:
        probability: Each row's predicted probability of the event, from 0 to 1.
        outcome: Two labels, of which the larger is the event, or shares of successes.
        weights: Each row's number of trials. A row of weight 0 is absent.
        missing: "raise" an error at a missing or infinite value, or "drop" its row.
    """
    if is_lazy(probability) or is_lazy(outcome):
        check_chunkable("calibration", {})
    scores = read_column(probability, "probability")
    _check_scores(np.nan_to_num(read_numbers(scores, "probability"), posinf=0, neginf=0), scores.name)
    sample = read_classes(read_column(outcome, "outcome", "always"), lambda y: read(scores, y, weights, missing))
    limits = _limits(sample)
    x, idle = _log_odds(sample.x, limits), _log_odds(sample.idle_x, limits)
    on_log_odds = replace(sample, x=x, idle_x=idle, limits=limits_of(x), axes=(Axis(f"log-odds of {scores.name}"),))
    return Calibration(sample, _curve(on_log_odds), limits)
