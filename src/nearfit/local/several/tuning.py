"""Automatic smoothing on several predictors, by leaving out one row.

A bandwidth for each predictor is sought one at a time, on a few thousand points at most. A factor on them all is then
chosen on all the rows, at as many queries as is affordable.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import replace
from typing import cast

import numpy as np

from nearfit.core.progress import progress
from nearfit.core.selection import Score, Selection, doublings, halfway, select
from nearfit.data.arrays import Floats, Indices, Mask
from nearfit.data.scale import spread
from nearfit.local.estimate import Polynomial
from nearfit.local.ordering import Scatter
from nearfit.local.several.bends import faint_bends, likeliest_bend
from nearfit.local.several.direct import MOST_WORK, work_for_a_pair
from nearfit.local.smoother import Rows, Smoother
from nearfit.local.solve import Want

_METHOD, _FACTOR = "leaving out one row", "tau factor"
_ACCURACY = 1e-5  # enough to compare errors
_SWEEP_WORK = 4e9  # multiply-adds, for one candidate for each predictor
_CANDIDATE_WORK = 1e10  # for one factor, on all the rows
_MOST_QUERIES = 50_000
_LONGEST_WALK = 8  # steps of √2
_STEPS = 2.0, 2.0, 2.0, 2**0.5  # by which a bandwidth may move in each sweep
_MOST_LEAPS = 3
_WIDEST = 16  # standard deviations: the weights hardly vary along such a predictor

SmootherOf = Callable[[Rows, Floats], Smoother]  # from a bandwidth for each predictor


def _unit(rows: Rows) -> float:
    return max(rows.spread or 1.0, 1e-100 * max(-rows.y.min(), rows.y.max()))  # squares must not overflow


def leave_one_out(smoother: Smoother, judged: Rows) -> Score:
    """The errors at some or all of a smoother's own rows, from their leverages."""
    weights, ordering = np.ones(judged.y.size) if judged.weights is None else judged.weights, judged.ordering
    value, leverage = ordering.repeat(smoother.at(ordering.points, Want.LEVERAGE).table)
    squares, leverage = weights * ((judged.y - value) / _unit(judged)) ** 2, weights * leverage
    # At the fringe a row can all but decide its own fit, and its extrapolation would outvote all the others.
    # But a fit under which many rows do so is not excused, and one that passes through them predicts nothing.
    most = max(min(0.5 + leverage.mean(), 0.95), np.quantile(leverage, 0.9))
    retained = 1 - leverage.clip(max=most)
    losses = np.where(retained > 1e-6, squares / retained.clip(1e-6) ** 2, weights)
    total, share = weights.sum(), judged.y.size / smoother.rows.y.size
    return Score(squares.sum() / total, losses.sum() / total, leverage.sum() / share, share * losses.mean() / total)


def choose_by_leaving_out(
    parameter: str, ladder: list[float], smoother: Callable[[float], Smoother], judged: Rows
) -> Selection:
    return select(
        parameter, ladder, lambda each: leave_one_out(smoother(each), judged), _METHOD, _unit(judged), halfway
    )


def evenly_spread(scatter: Scatter, count: int) -> Indices:
    """So many of the points, from all over the data and whatever the order of the rows."""
    return np.asarray(scatter.along_curve[(2 * np.arange(count) + 1) * scatter.points.shape[1] // (2 * count)])


def narrowing(share: float, degree: int, predictors: int) -> float:
    """From the best bandwidth for a share of the rows to that for all. The power depends on the order of the bias."""
    return float(share ** (1 / (4 * (degree // 2 + 1) + predictors)))


def _thinned(rows: Rows, most: int) -> Rows:
    """The rows of at most so many points."""
    ordering = rows.ordering
    assert isinstance(ordering, Scatter)
    if (count := ordering.points.shape[1]) <= most:
        return rows
    chosen = np.zeros(count, np.bool_)
    chosen[evenly_spread(ordering, most)] = True
    kept: Indices = np.flatnonzero(ordering.repeat(chosen))
    fewer = Scatter(ordering.x.take(kept, axis=1), merge_ties=True)
    weights = None if rows.weights is None else fewer.sort(rows.weights[kept])
    return replace(rows, ordering=fewer, y=fewer.sort(rows.y[kept]), weights=weights)


def _is_linear_in_time(model: Polynomial, predictors: int) -> bool:
    return predictors <= 3 and not model.kernel.compact


def _judged(rows: Rows, model: Polynomial) -> Rows:
    """As many of the rows as a candidate can afford to be judged at, when it is fitted to them all."""
    predictors, points = rows.ordering.points.shape
    if _is_linear_in_time(model, predictors):
        return _thinned(rows, _MOST_QUERIES)
    return _thinned(rows, max(int(_CANDIDATE_WORK / (points * work_for_a_pair(model.terms(predictors)))), 1000))


def bandwidth_ranges(x: Floats, model: Polynomial) -> Floats:
    """[(narrowest, typical, widest), predictor]: bandwidths worth trying."""

    def of(values: Floats) -> tuple[float, float, float]:
        if not (typical := min(spread(values), float(np.std(values)))):
            return 1.0, 1.0, 1.0
        # Once tied values are each fitted alone, a narrower window would only take the slope's support away.
        gap = float(np.median(np.diff(np.unique(values))))
        narrowest = gap * (0.52 if model.kernel.compact else 0.2)
        return narrowest, max(typical, narrowest), max(_WIDEST * float(np.std(values)), narrowest)

    return np.asarray(np.array([of(values) for values in x]).T * (2 if model.kernel.compact else 1))


def _without_luck(smoother: Smoother, predictors: int) -> Score:
    """The score, less what the luckiest of many ways to bend the global fit would gain by chance."""
    score, terms = leave_one_out(smoother, smoother.rows), len(smoother.model.terms(predictors))
    # The noise that k further parameters take up has a standard deviation of √(2k) times that of one row.
    chance = math.sqrt(2 * max(score.trace - terms, 0)) / max(smoother.rows.y.size - terms, 1)
    return score._replace(validation=score.validation * (1 + math.sqrt(4 * math.log(2 * predictors)) * chance))


def narrowed(tau: Floats, axes: Mask, narrowest: Floats, typical: Floats) -> dict[float, Floats]:
    """Candidates in which those predictors get a multiple of their typical bandwidth. The last is `tau` itself."""
    leaps = {factor: np.clip(factor * typical, narrowest, tau) for factor in doublings(1 / 8, 1)}
    return {factor: np.where(axes, each, tau) for factor, each in leaps.items()} | {math.inf: tau}


def _scores(smoother: Smoother) -> Floats:
    rows = smoother.rows
    return np.asarray((rows.y - smoother.fitted()) / _unit(rows) * (1 if rows.weights is None else rows.weights))


def _search(rows: Rows, smoother: SmootherOf, narrowest: Floats, typical: Floats, widest: Floats, long: bool) -> Floats:
    """The best common multiple of the typical bandwidths, improved one predictor at a time.

    No such step finds an interaction that shows along neither predictor, so the residuals may call for a leap in two.
    """
    scores: dict[bytes, Score] = {}

    def best_of(candidates: dict[float, Floats]) -> Floats:
        def score(key: float) -> Score:
            tau = candidates[key]
            if tau.tobytes() not in scores:
                scores[tau.tobytes()] = _without_luck(smoother(rows, tau), tau.size)
            return scores[tau.tobytes()]

        return candidates[select("tau", list(candidates), score, _METHOD, 1.0).chosen]

    def swept(tau: Floats) -> Floats:
        steps = list(_STEPS)
        with progress("choosing tau", len(steps) * tau.size, long) as advance:
            while steps:
                step, before = steps.pop(0), tau
                for axis, (least, usual, most) in enumerate(zip(narrowest, typical, widest, strict=True)):
                    # Far above its typical value a bandwidth makes no difference, so steps alone would never leave.
                    leaps = [most, *([usual] if tau[axis] > 2 * usual else [])]
                    ladder = np.clip([tau[axis] / step, tau[axis], tau[axis] * step, *leaps], least, most)
                    tau = best_of({each: np.where(np.arange(tau.size) == axis, each, tau) for each in ladder})
                    advance()
                if (tau == before).all():
                    steps = [each for each in steps if each < step]
        return tau

    tau = swept(best_of({each: np.clip(each * typical, narrowest, widest) for each in doublings(1 / 16, _WIDEST)}))
    for _ in range(_MOST_LEAPS if (tau > typical / 2).any() else 0):
        left = _scores(smoother(rows, tau))
        axes = likeliest_bend(rows.ordering.x, left, left**2, tau > typical / 2)
        if ((leap := best_of(narrowed(tau, axes, narrowest, typical))) == tau).all():
            break
        tau = swept(leap)
    return tau


def _walk(smoother: Callable[[float], Smoother], judged: Rows, most_steps: int) -> Selection:
    """Each candidate is a pass over all the rows, so factors are tried outwards from 1 only while they gain."""
    score, low, high = functools.cache(lambda factor: leave_one_out(smoother(factor), judged)), -1, 1
    while True:
        selection = select(_FACTOR, [2 ** (step / 2) for step in range(low, high + 1)], score, _METHOD, _unit(judged))
        if not selection.at_end or max(-low, high) == most_steps:
            return selection
        low, high = (low - 1, high) if selection.at_end == "smallest" else (low, high + 1)


def choose_bandwidths(rows: Rows, model: Polynomial, smoother: SmootherOf) -> tuple[Floats, Selection]:
    """A bandwidth for each predictor, and the errors of their multiples."""
    predictors, rows = len(rows.ordering.x), replace(rows, accuracy=_ACCURACY)
    terms = model.terms(predictors)
    pair = work_for_a_pair(terms)
    few = _thinned(rows, max(math.isqrt(int(_SWEEP_WORK / (predictors * pair))), 4 * len(terms)))
    work = 3 * len(_STEPS) * predictors * few.ordering.points.shape[1] ** 2 * (pair + len(terms) ** 2)
    if work > MOST_WORK:
        raise ValueError(
            f"choosing tau for {predictors} predictors at degree {model.degree} would take too long; "
            "give tau, or use fewer predictors or a lower degree"
        )
    narrowest, typical, widest = bandwidth_ranges(few.ordering.x, model)
    tau = _search(few, smoother, narrowest, typical, widest, work > 1e12)

    def multiple(factor: float) -> Floats:
        return np.asarray(np.maximum(factor * tau, narrowest))

    if few is rows:
        selection = choose_by_leaving_out(
            _FACTOR, doublings(1 / 4, 8), lambda factor: smoother(rows, multiple(factor)), rows
        )
    else:
        judged, curved = _judged(rows, model), tau < widest / 2
        if not curved.all() and rows.y.size > 4 * few.y.size and _is_linear_in_time(model, predictors):
            missed = ~curved & faint_bends(rows.ordering.x, _scores(smoother(rows, tau)))
            tau, curved = np.where(missed, typical, tau), curved | missed
        narrowest = np.minimum(narrowest, bandwidth_ranges(judged.ordering.x, model)[0])
        tau = np.where(curved, tau * narrowing(few.y.size / rows.y.size, model.degree, int(curved.sum())), tau)
        selection = _walk(lambda factor: smoother(rows, multiple(factor)), judged, _LONGEST_WALK if curved.any() else 1)
    chosen = selection.chosen
    return multiple(chosen), replace(selection, candidates=selection.candidates / chosen, chosen=1.0)


def clearly_better(one: Smoother, other: Smoother) -> bool:
    """Whether the first of two fits to the same rows has the lower validation error, by more than chance.

    That error is taken at the rows alone, so the first must also not swing far beyond the range of y between them.
    """
    judged, y = _judged(one.rows, one.model), one.rows.y
    some = _thinned(judged, 300).ordering
    points = some.points[:, cast(Scatter, some).along_curve]
    between = np.hstack([(points + np.roll(points, shift, axis=1)) / 2 for shift in (1, 7, 61)])
    swings = [np.abs(each.at(between, Want.VALUE).table[0] - (y.max() + y.min()) / 2).max() for each in (one, other)]
    if swings[0] > max(np.ptp(y), swings[1]):
        return False
    first, second = leave_one_out(one, judged), leave_one_out(other, judged)
    return first.validation < second.validation - 3 * first.noise * math.sqrt(2 * first.trace)
