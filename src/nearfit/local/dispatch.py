"""Sends `lwr`, `lowess` and `loess` to least squares, to a likelihood, or to the summaries of chunks."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

from nearfit.core.families import Family
from nearfit.core.frequencies import for_validation, without_copies
from nearfit.core.warnings import collected_warnings
from nearfit.data.options import is_auto, one_of
from nearfit.data.sample import Sample
from nearfit.local import models
from nearfit.local.fit import LocalFit
from nearfit.local.likelihood import models as likelihood
from nearfit.local.loess.model import LoessWindows, fit_loess
from nearfit.local.summarised import model as summarised

_FAMILIES = {family.name.lower(): family for family in Family}
_POOLED = 20_000  # rows of one predictor, from which validation leaves out whole stretches, with any copies

Fitted = TypeVar("Fitted", bound=LocalFit)


def read_family(family: Any, robust: Any) -> Family:
    found = _FAMILIES[one_of(family, "family", _FAMILIES)]
    if found != Family.GAUSSIAN and robust not in (0, None):
        raise ValueError(f'robust passes need family="gaussian": in a {family} model a rare outcome is no outlier')
    return found


def _validated(fit: Callable[..., Fitted], sample: Sample, family: Family, **smoothing: Any) -> Fitted:
    """`fit(sample, **smoothing)`, with any automatic choice made on rows that can be left out."""
    recast = sample
    if any(map(is_auto, smoothing.values())):
        if family != Family.GAUSSIAN:
            recast = for_validation(sample)
        elif len(sample.axes) > 1 or sample.rows < _POOLED:
            recast = without_copies(sample)
    if recast is sample:
        return fit(sample, **smoothing)
    with collected_warnings():
        best = fit(recast, **smoothing)
    return replace(fit(sample, **{name: getattr(best, name) for name in smoothing}), selection=best.selection)


def lwr(
    sample: Sample, tau: Any, degree: Any, kernel: Any, robust: Any, neighbors: Any, family: Any = "gaussian"
) -> models.LwrFit:
    distribution = read_family(family, robust)

    def fit(rows: Sample, tau: Any, neighbors: Any) -> models.LwrFit:
        if distribution != Family.GAUSSIAN:
            return likelihood.lwr(rows, tau, degree, kernel, neighbors, distribution)
        if rows.chunks:
            return summarised.lwr(rows, tau, degree, robust, neighbors)
        return models.lwr(rows, tau, degree, kernel, robust, neighbors)

    return _validated(fit, sample, distribution, tau=tau, neighbors=neighbors)


def lowess(sample: Sample, span: Any, robust: Any, delta: Any) -> models.LowessFit:
    return _validated(lambda rows, span: models.lowess(rows, span, robust, delta), sample, Family.GAUSSIAN, span=span)


def loess(sample: Sample, span: Any, degree: Any, robust: Any, surface: Any, normalize: Any, parametric: Any,
          drop_square: Any, cell: Any, statistics: Any, family: Any = "gaussian") -> LoessWindows:  # fmt: skip
    options, distribution = (surface, normalize, parametric, drop_square, cell, statistics), read_family(family, robust)

    def fit(rows: Sample, span: Any) -> LoessWindows:
        if distribution != Family.GAUSSIAN:
            return likelihood.loess(rows, span, degree, options, distribution)
        return fit_loess(rows, span, degree, robust, *options)

    return _validated(fit, sample, distribution, span=span)
