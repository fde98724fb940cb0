"""The models that `nearfit compare` tries."""

from collections.abc import Callable
from typing import Any

import numpy as np

from nearfit import api
from nearfit.cli.wording import note
from nearfit.core.fit import Fit
from nearfit.core.progress import stepping
from nearfit.core.warnings import collected_warnings
from nearfit.local.loess.model import MOST_PREDICTORS
from nearfit.workflows.inputs import Inputs

Contender = tuple[Callable[..., Fit], dict[str, Any]]


def _suited(data: dict[str, Any]) -> list[Contender]:
    inputs = Inputs.of(**data, intercept=True)
    is_text = inputs.y.labels is not None
    sample = inputs.sample("binomial" if is_text else "gaussian")
    y, predictors = sample.y, len(sample.axes)
    tried: list[Contender]
    if is_text or (y.min() < y.max() and np.all((y == y.min()) | (y == y.max()))):
        family = "binomial"
        tried = [(api.logistic, {"firth": "auto", "collinear": "drop"}), (api.logistic, {"ridge": "auto"})]
    else:
        tried, family = [(api.linear, {"collinear": "drop"}), (api.polynomial, {"collinear": "drop"})], "gaussian"
        tried += [(api.lowess, {"span": "auto"})] if predictors == 1 else [(api.linear, {"ridge": "auto"})]
        tried += [(api.lwr, {"family": "poisson"})] * bool(y.min() >= 0 and y.max() < 1000 and np.all(y == y.round()))
    tried.append((api.lwr, {"family": family}))
    return tried + [(api.loess, {"span": "auto", "family": family})] * (predictors <= MOST_PREDICTORS)


def contenders(data: dict[str, Any]) -> list[Fit]:
    """Each with its flexibility chosen by validation. One that cannot be fitted is named and left out."""
    fits, problems = [], []
    for model, options in stepping("fitting", _suited(data)):
        try:
            with collected_warnings():
                (fit := model(**data, **options)).predict()
        except ValueError as problem:
            problems.append((model.__name__, problem))
            continue
        if fit.name != "polynomial" or fit.settings["degree"] != 1:  # which linear has covered
            fits.append(fit)
    if not fits:
        raise problems[0][1]
    for name, reason in problems:
        note(f"left out {name}: {reason}")
    return fits
