"""`lwr` and `loess` for classes and counts, and how a local likelihood chooses its smoothing.

A candidate is scored by the deviance of each row after one Newton step towards the fit without that row.
"""

from collections.abc import Callable
from dataclasses import fields, replace
from typing import Any, TypeVar

import numpy as np

from nearfit.core.families import Family, left_out_eta, saturated, terms_at
from nearfit.core.lazy import fields_only
from nearfit.core.selection import Score, Selection, doublings, halfway, select
from nearfit.data.arrays import Floats
from nearfit.data.options import is_auto
from nearfit.data.sample import Sample
from nearfit.local import models
from nearfit.local.bandwidth import Bandwidth, Nearest
from nearfit.local.engines.sums import Points
from nearfit.local.fit import LocalFit
from nearfit.local.likelihood.counts import Counts
from nearfit.local.likelihood.fit import LikelihoodFit, LoessLikelihoodFit, LwrLikelihoodFit, LwrSurfaceLikelihoodFit
from nearfit.local.likelihood.smoother import LikelihoodSmoother
from nearfit.local.likelihood.study import PreparedCounts
from nearfit.local.loess.model import LoessWindows, fit_loess
from nearfit.local.ordering import Scatter
from nearfit.local.running import moving_sum
from nearfit.local.several.bends import likeliest_bend
from nearfit.local.several.tuning import bandwidth_ranges, evenly_spread, narrowed, narrowing
from nearfit.local.smoother import default_neighbors, width

_MOST_ROWS = 2000  # on which the smoothing of several predictors is chosen
_MOST_JUDGED = 4000  # points, on one predictor
_EVENTS = 2.0  # of the rarer class, for each term, in the narrowest window worth trying
_LEAST_LEFT = 0.2  # a row that all but decides its own fit would be predicted wildly, and outvote all the others

Fitted = TypeVar("Fitted", bound=LikelihoodFit)


def _score(family: Family, eta: Floats, leverage: Floats, y: Floats, weights: Floats, perfect: float, block: int = 0,
           noise: Floats | None = None) -> Score:  # fmt: skip
    """For rows or stretches, of which `block` are left out on each side. `perfect` is the saturated log-likelihood.

    `noise` is the part of the residuals that is left out, if not all of them.
    """
    eta, leverage = eta.clip(-1e100, 200 if family == Family.POISSON else 1e100), leverage.clip(max=1e100)
    fit = terms_at(family, eta, y)
    trace = float(np.sum(weights * fit.variance * leverage))
    # What is left out acts as one row, with the sums of its rows.
    sums = [weights * each for each in (y if noise is None else fit.mean + noise, fit.mean, fit.variance)]
    events, mean, variance = (moving_sum(each, block) for each in sums) if block else sums
    variance = variance.clip(1e-200)
    left_out = left_out_eta(eta, events, fit._replace(mean=mean, variance=variance), variance * leverage, _LEAST_LEFT)
    without = terms_at(family, left_out.clip(eta - 100, eta + 100), y)
    training, validation = (
        2 * (perfect - float(np.sum(weights * each.loglik))) / weights.sum() for each in (fit, without)
    )
    return Score(training, validation, trace, max(validation - training, 0) / (2 * trace + 1e-9))


def _perfect(fit: LikelihoodFit) -> float:
    y, weights = fit._sorted
    return float(np.sum(weights * saturated(fit._family, y)))


def _least_share(fit: LikelihoodFit) -> float:
    """Of the rows. Narrower windows would mostly hold one class, or no counts."""
    weight, events = fit._counts.points.columns.sum(axis=1)
    rarer = min(events, weight - events) if fit._family == Family.BINOMIAL else events
    return min(_EVENTS * fit._terms / max(rarer, 1e-9), 1.0)


def _choose_on_line(
    fit: LikelihoodFit, parameter: str, ladder: list[float], window: Callable[[float, Floats], Bandwidth]
) -> Selection:
    """On large data the rows are pooled into narrow stretches, as they are for Gaussian errors."""
    study, (y, weights), perfect = fit._data.study, fit._sorted, _perfect(fit)
    bins, block = study.bins, study.correlation.block
    pooled = np.add.reduceat([weights, weights * y], bins.starts, axis=1)
    counts, sizes = Counts(Points(bins.x, pooled), fit._family), np.diff(bins.starts, append=y.size)
    by_rows, judged = not (study.pooled or block) and bins.x.size <= _MOST_JUDGED, np.arange(bins.x.size)
    if judged.size > _MOST_JUDGED:  # runs of neighbours, for the sake of blocks
        judged = judged[judged // 100 % -(-judged.size // _MOST_JUDGED) == 0]
        perfect = float(np.add.reduceat(weights * saturated(fit._family, y), bins.starts)[judged].sum())
    share, queries, (weight, events) = judged.size / bins.x.size, bins.x[judged], pooled[:, judged]

    def score(value: float) -> Score:
        found = LikelihoodSmoother(counts, bandwidth := window(value, bins.x), fit._model).at(queries)
        eta, leverage, without = found.coefficients[0], found.leverage, study.without_cycle(bandwidth, fit._model)
        noise = bins.unit * without.residuals[judged] if without else None
        if by_rows:
            eta, leverage = np.repeat([eta, leverage], sizes, axis=1)
            noise = None if noise is None else y + np.repeat(noise - events / weight, sizes)
            return study.leaning(_score(fit._family, eta, leverage, y, weights, perfect, noise=noise))
        some = _score(fit._family, eta, leverage, events / weight, weight, perfect, block, noise)
        return study.leaning(some._replace(trace=some.trace / share, noise=some.noise * share))

    return select(parameter, ladder, score, study.method, 1.0, halfway)


def _thinned(fit: Fitted) -> tuple[Fitted, float]:
    """The fit to a few rows spread through the data, and the factor by which all call for a smaller bandwidth.

    Of two classes, as many are taken of one as of the other. That only shifts the log-odds, and keeps a rare class.
    """
    size, y = fit.sample.rows, fit.sample.y
    if size <= _MOST_ROWS:
        return fit, 1.0
    is_binary = fit._family == Family.BINOMIAL and not np.any(y * (1 - y))
    rarer, *others = sorted(map(np.flatnonzero, [y, 1 - y]), key=len) if is_binary else [np.arange(size)]
    few = min(rarer.size, _MOST_ROWS // (1 + is_binary))
    groups = list(zip([rarer, *others], [few, _MOST_ROWS - few], strict=False))
    chosen = np.concatenate([rows[evenly_spread(Scatter(fit._data.x[:, rows]), count)] for rows, count in groups])
    share = sum(1 / rows.size for rows, _ in groups) / sum(1 / count for _, count in groups)
    return fit._refitted(fit.sample.subset(chosen)), narrowing(share, fit.degree, len(fit.sample.axes))


def _choose_on_surface(
    fit: Fitted, parameter: str, ladder: list[float], candidate: Callable[[float], Fitted], finely: bool = True
) -> Selection:
    ordering, perfect = fit._data.rows.ordering, _perfect(fit)

    def score(value: float) -> Score:
        found = candidate(value)._with_errors(fit._counts, fit._model, ordering.points)
        eta, leverage = ordering.repeat(np.stack([found.coefficients[0], found.leverage]))
        return _score(fit._family, eta, leverage, *fit._sorted, perfect)

    return select(parameter, ladder, score, "leaving out one row", 1.0, halfway if finely else None)


def _scaled(selection: Selection, factor: float) -> Selection:
    return replace(selection, candidates=selection.candidates * factor, chosen=selection.chosen * factor)


def _fields(plain: LocalFit, sample: Sample, family: Family) -> dict[str, Any]:
    """Of a local likelihood with the windows and polynomial of a least-squares fit."""
    data = PreparedCounts(sample) if len(sample.axes) == 1 else replace(plain._data, sample=sample)
    return fields_only(plain) | {"sample": sample, "selection": None, "_data": data, "_distribution": family}


def lwr(sample: Sample, tau: Any, degree: Any, kernel: Any, neighbors: Any, distribution: Family) -> LwrLikelihoodFit:
    several = len(sample.axes) > 1
    # Least squares finds how the bandwidths of several predictors compare. The likelihood then sets their size.
    linear = replace(sample, y=np.log(sample.y + 0.5)) if distribution == Family.POISSON and is_auto(tau) else sample
    plain = models.lwr(linear, 1.0 if is_auto(tau) and not several else tau, degree, kernel, 0, neighbors)
    kind: Any = LwrSurfaceLikelihoodFit if several else LwrLikelihoodFit
    fit: LwrLikelihoodFit = kind(**_fields(plain, sample, distribution))
    if not is_auto(tau):
        return fit
    return _with_automatic_factor(fit) if isinstance(fit, LwrSurfaceLikelihoodFit) else with_automatic_tau(fit)


def _with_missed_bend(fit: LwrSurfaceLikelihoodFit) -> Floats:
    """The bandwidths, narrowed where the residuals show what least squares overlooked, as among many zeros."""
    x, scales, (y, weights) = fit._data.rows.ordering.x, fit._data.scales, fit._sorted
    narrowest, typical, _ = bandwidth_ranges(x, fit._model) * scales
    if not (is_wide := fit.tau > typical).any():
        return fit.tau
    scores, variances = weights * (y - fit._rows[0].clip(max=1e100)), fit._scatter[1]
    if not (axes := likeliest_bend(x, scores, variances * (scores @ scores / variances.sum()), is_wide)).any():
        return fit.tau
    leaps = narrowed(fit.tau, axes, narrowest, typical)
    return leaps[_choose_on_surface(fit, "tau", [*leaps], lambda key: replace(fit, tau=leaps[key]), False).chosen]


def _with_automatic_factor(fit: LwrSurfaceLikelihoodFit) -> LwrSurfaceLikelihoodFit:
    """On the bandwidths of several predictors."""
    if fit._counts.z.shape[1] < 2:
        return fit
    small, narrower = _thinned(fit)
    tau = _with_missed_bend(small)
    selection = _choose_on_surface(small, "tau factor", doublings(1 / 2, 16), lambda k: replace(small, tau=k * tau))
    return replace(fit, tau=tau * selection.chosen * narrower, selection=_scaled(selection, 1 / selection.chosen))


def with_automatic_tau(fit: LwrLikelihoodFit, fewest: int = 1) -> LwrLikelihoodFit:
    """On one predictor. Unless the fit has its own `neighbors`, it gets at least the `fewest`."""
    if (points := fit._counts.z.size) < 2:
        return fit
    # A window needs a few of the rarer class, not just a few rows. Ties may hold those by themselves.
    study, enough = fit._data.study, int(_least_share(fit) * points)
    k = fit.neighbors or max(fewest, enough, 1 if study.mostly_tied else default_neighbors(fit.degree))
    in_bins = max(round(k * study.bins.x.size / points), min(k, default_neighbors(fit.degree)))
    selection = _choose_on_line(
        fit, "tau", study.taus(in_bins, fit._model), lambda each, x: width(each, in_bins, fit._model, x)
    )
    return replace(fit, selection=selection, tau=selection.chosen, neighbors=k)


def loess(sample: Sample, span: Any, degree: Any, options: tuple[Any, ...], distribution: Family) -> LoessWindows:
    """`options` are the further ones of `fit_loess`."""
    plain = fit_loess(sample, 1.0 if is_auto(span) else span, degree, 0, *options)
    shared = _fields(plain, sample, distribution)
    fit = LoessLikelihoodFit(**{field.name: shared[field.name] for field in fields(LoessLikelihoodFit)})
    if not is_auto(span) or fit._data.rows.ordering.points.shape[-1] < 2:
        return fit
    least = min(max(2 * _least_share(fit), 3 * fit._terms / min(sample.rows, _MOST_ROWS)), 1.0)
    if len(sample.axes) > 1:
        (small, narrower), spans = _thinned(fit), doublings(max(least, 0.03), 4.0)
        selection = _choose_on_surface(small, "span", spans, lambda each: replace(small, span=each, surface="direct"))
        selection = _scaled(selection, narrower ** len(sample.axes) if selection.chosen < 1 else 1.0)
    else:
        x = fit._data.rows.ordering.x
        least = max(least, 3 * fit._terms / fit._data.study.bins.x.size * (not fit._data.study.mostly_tied))
        selection = _choose_on_line(
            fit, "span", doublings(min(least, 1.0), 1.0), lambda each, _: Nearest(max(int(each * x.size + 1e-5), 1), x)
        )
    return replace(fit, selection=selection, span=selection.chosen)
