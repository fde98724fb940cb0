"""Automatic smoothing on one predictor: the choice of tau, neighbours and span."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from nearfit.core.lazy import lazy
from nearfit.core.selection import Selection, doublings, halfway, select
from nearfit.local.bandwidth import Nearest
from nearfit.local.estimate import Polynomial
from nearfit.local.robust import cutoff
from nearfit.local.smoother import Rows, Smoother, default_neighbors, width
from nearfit.local.solve import Want
from nearfit.local.study import Study
from nearfit.local.validation import Trial

_MOST_NEIGHBORS = 100


@dataclass(frozen=True, eq=False)
class Search:
    study: Study
    also: tuple[float, ...] = ()  # candidates to score too, if the pooling of the rows can resolve them

    def _select(self, parameter: str, ladder: Sequence[float], fit: Callable[[float], Trial],
                between: Callable[[float, float], float]) -> Selection:  # fmt: skip
        ladder = [*ladder, *(value for value in self.also if min(ladder) <= value <= max(ladder))]
        return select(
            parameter,
            ladder,
            lambda value: self.study.score(fit(value)),
            self.study.method,
            self.study.bins.unit,
            between,
        )

    def choose_tau(self, neighbors: int, model: Polynomial) -> Selection:
        def fit(tau: float) -> Trial:
            return self.study.by_tau(tau, neighbors, model)

        return self._select("tau", self.study.taus(neighbors, model), fit, halfway)

    def _overshoot(self, tau: float, neighbors: int, model: Polynomial) -> float:
        """How far the curve leaves the range of y within the widest gaps."""
        x = self.study.bins.x
        widest = np.sort(np.argsort(np.diff(x))[-16:])
        widest = widest[x[widest + 1] - x[widest] > tau]
        if not widest.size:
            return 0.0
        probes, back = np.unique(np.linspace(x[widest], x[widest + 1], 49), return_inverse=True)
        smoother = self.study.bins.smoother(width(tau, neighbors, model, x), model)
        curve = smoother.at(probes, Want.VALUE).table[0][back].reshape(-1, widest.size)
        # A curve that is outside the range at the rows themselves is following a trend.
        low, high = (
            np.minimum(curve[[0, -1]].min(axis=0), self._range[0]),
            np.maximum(curve[[0, -1]].max(axis=0), self._range[1]),
        )
        return max(float(np.maximum(curve - high, low - curve).max()) - 1e-5, 0.0)

    @lazy
    def _range(self) -> tuple[float, float]:
        return self.study.rows.y.min() / self.study.bins.unit, self.study.rows.y.max() / self.study.bins.unit

    def choose_tau_and_neighbors(self, model: Polynomial) -> tuple[Selection, int]:
        """Neighbours guard sparse points. Ties are not sparse, and go without if that is clearly more accurate."""
        selection, neighbors = self._choose_guarded(model)
        if self.study.mostly_tied:
            bare = self.choose_tau(1, model)
            guarded, unguarded = (
                self.study.score(self.study.by_tau(tau, k, model))
                for tau, k in ((selection.chosen, neighbors), (bare.chosen, 1))
            )
            clearly_better = unguarded.validation < guarded.validation - 3 * unguarded.noise
            if clearly_better and not self._overshoot(bare.chosen, 1, model):
                return bare, 1
        return selection, neighbors

    def _choose_guarded(self, model: Polynomial) -> tuple[Selection, int]:
        """Take more neighbours where that stops the curve from swinging out between sparse points, at little cost."""
        least = neighbors = default_neighbors(model.degree)
        selection = self.choose_tau(least, model)
        if not (swing := self._overshoot(selection.chosen, least, model)):
            return selection, least

        def error(k: int) -> float:
            return self.study.score(self.study.by_tau(selection.chosen, k, model)).validation

        swings = {least: swing}
        while swings[neighbors] and neighbors < min(self.study.bins.x.size, _MOST_NEIGHBORS):
            neighbors += neighbors // 2
            swings[neighbors] = self._overshoot(selection.chosen, neighbors, model)
        enough = next(k for k, swing in swings.items() if swing <= 2 * min(swings.values()))
        return selection, enough if error(enough) <= 1.5 * error(least) else least

    def choose_span(self, model: Polynomial) -> Selection:
        x = self.study.rows.ordering.x

        def fit(span: float) -> Trial:
            return self.study.bins.fit(Nearest(round(span * x.size), x), model)

        def whole_rows(span: float) -> float:
            return round(span * x.size) / x.size

        enough = default_neighbors(model.degree) + 1
        least = min(max(enough / x.size, (1 if self.study.mostly_tied else enough) / self.study.bins.x.size), 1.0)
        ladder = [whole_rows(span) for span in doublings(least, 1.0)]
        return self._select("span", ladder, fit, lambda a, b: whole_rows(halfway(a, b)))


def without_outliers(smoother: Smoother) -> Rows:
    """The rows of a robust fit, with their residuals pulled in to the cutoff."""
    rows, fitted = smoother.rows, smoother.fitted()
    limit = cutoff(np.abs(rows.y - fitted), rows.y, rows.spread)
    return replace(rows, y=np.clip(rows.y, fitted - limit, fitted + limit))
