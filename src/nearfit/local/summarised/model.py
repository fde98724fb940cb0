"""The passes that `lwr` makes over chunks."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from nearfit.data.arrays import Floats
from nearfit.data.options import is_auto
from nearfit.data.sample import Sample
from nearfit.local import models
from nearfit.local.robust import cutoff_from, is_rounding, read_passes, slope_of_influence, weighed
from nearfit.local.summarised.fit import SummarisedFit
from nearfit.local.summarised.inference import Robust
from nearfit.local.summarised.median import median_and_largest
from nearfit.local.summarised.summary import Plan, Summary, Units
from nearfit.local.summarised.tuning import choose


def _sizes(fit: SummarisedFit, rows: Sample) -> Floats:
    return np.abs(rows.y - fit.values_at(rows.x))


def _cutoff(fit: SummarisedFit) -> float | None:
    """None if all residuals are rounding noise."""
    assert fit.sample.chunks
    some, spread = fit.sample.chunks.random, fit._summary.plan.units.spread
    median, largest = median_and_largest(fit.sample, partial(_sizes, fit), _sizes(fit, some))
    cutoff = cutoff_from(median, some.y, spread)
    return None if is_rounding(largest, spread) else cutoff


def _pulled_in(fit: SummarisedFit, cutoff: float, rows: Sample) -> Floats:
    fitted = fit.values_at(rows.x)
    return np.asarray(rows.y.clip(fitted - cutoff, fitted + cutoff))


def _reweighted(fit: SummarisedFit, cutoff: float, rows: Sample) -> Summary:
    plan, fitted = fit._summary.plan, fit.values_at(rows.x)
    robustness, y = weighed(np.abs(rows.y - fitted), cutoff), rows.y.clip(fitted - cutoff, fitted + cutoff)
    w, e = plan.units.weights(rows), (y - fitted) / fit._summary.bins.unit
    w = np.ones(y.size) if w is None else w
    sums = Robust(w * e * e, w * robustness**2, w * slope_of_influence(robustness), 1.0 * (robustness == 0))
    return Summary.of(plan, replace(rows, y=y), robustness, np.stack(sums))


def _fitted(sample: Sample, plan: Plan, passes: int, summary: Summary | None = None) -> SummarisedFit:
    fit = SummarisedFit.of(sample, summary or sample.total(partial(Summary.of, plan), Summary.merged), passes)
    for _ in range(passes):
        if not (cutoff := _cutoff(fit)):
            break
        summary = sample.total(partial(_reweighted, fit, cutoff), Summary.merged)
        fit = replace(SummarisedFit.of(sample, summary, passes), _last_pass=(replace(fit, _last_pass=None), cutoff))
    return fit


def lwr(glimpse: Sample, tau: Any, degree: Any, robust: Any, neighbors: Any) -> SummarisedFit:
    """With `tau` given, the pass that surveys the chunks also summarises them."""
    assert glimpse.chunks
    if len(glimpse.axes) > 3:
        raise ValueError(
            f"lwr on {len(glimpse.axes)} predictors needs all the rows at once, and these come in chunks; use at most "
            "three predictors, or polynomial"
        )
    options = models.lwr(glimpse.pilot, 1.0 if is_auto(tau) else tau, degree, "gaussian", robust, neighbors)
    plan = Plan(np.array(options.tau, ndmin=1), options.neighbors, options.degree, Units.of(glimpse.pilot))
    summarise: Any = (lambda _: None) if is_auto(tau) else partial(Summary.of, plan)
    summary: Summary
    sample, summary = glimpse.chunks.surveyed(summarise, lambda parts: parts[0] and Summary.merged(parts))
    assert sample.chunks
    passes, units = read_passes(robust, sample.chunks.random.y), Units.of(sample.pilot)
    if summary and plan.units.serve_for(units):
        summary = replace(summary, plan=plan._replace(units=plan.units._replace(spread=units.spread)))
        return _fitted(sample, summary.plan, passes, summary)
    plan = plan._replace(units=units)
    if not is_auto(tau):
        return _fitted(sample, plan, passes)
    chosen, selection = choose(sample, plan, lambda rows: rows.y)
    fit = _fitted(sample, chosen, passes)
    if passes and (cutoff := _cutoff(fit)):  # it chooses again once it knows its outliers
        chosen, selection = choose(sample, plan, partial(_pulled_in, fit, cutoff))
        fit = _fitted(sample, chosen, passes)
    return replace(fit, selection=selection)
