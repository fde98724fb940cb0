"""A table of frequencies gets the automatic choices that its observations would get."""

import numpy as np
import pytest
from scipy.special import expit

import nearfit as nf
from nearfit.core.frequencies import for_validation, share_left_out

pytestmark = pytest.mark.filterwarnings("ignore:.* too few")


def as_table(x, y):
    cells, counts = np.unique(np.c_[x, y], axis=0, return_counts=True)
    return {"x": cells[:, :-1], "y": cells[:, -1], "weights": counts}


def waves(family, levels):
    random = np.random.default_rng(0)
    x = random.integers(0, levels, (20_000, len(levels))) * 1.0
    eta = np.sin(10 * x[:, 0] / levels[0]) + 0.3 * x[:, 1:].sum(axis=1) - 1
    mean = expit(eta) if family == "binomial" else np.exp(eta)
    return x, random.binomial(1, mean) if family == "binomial" else random.poisson(mean), mean


@pytest.mark.parametrize("family", ["binomial", "poisson"])
@pytest.mark.parametrize(("model", "options"), [(nf.lwr, {}), (nf.loess, {"span": "auto"})])
@pytest.mark.parametrize("levels", [(12,), (40,), (40, 4)])
def test_smoothing(family, model, options, levels):
    x, y, mean = waves(family, levels)
    fits = model(x, y, family=family, **options), model(**as_table(x, y), family=family, **options)
    of_rows, of_table = (np.std(fit.predict(x[:300]) - mean[:300]) for fit in fits)
    assert of_table < 1.5 * of_rows


@pytest.mark.parametrize("predictors", [1, 3, 5])
def test_ridge(predictors):
    random = np.random.default_rng(0)
    x = random.integers(0, 2, (2000, predictors))
    y = random.binomial(1, expit(x.sum(axis=1) - predictors / 2 - 1))
    assert nf.logistic(**as_table(x, y), ridge="auto").coef == pytest.approx(nf.logistic(x, y, ridge="auto").coef)


def test_compare():
    x, y, _ = waves("binomial", (40,))
    of_rows, of_table = (
        nf.compare(nf.logistic(**data), *(nf.lwr(**data, tau=tau, family="binomial") for tau in (1.2, 8)))
        for data in ({"x": x, "y": y}, as_table(x, y))
    )
    assert of_table.best.tau == 1.2
    assert of_table.validation == pytest.approx(of_rows.validation)


def test_calibration():
    random = np.random.default_rng(0)
    scores = random.beta(2, 5, 20_000).round(2).clip(0.01, 0.99)
    y = random.binomial(1, scores * (1 + 0.1 * np.sin(15 * scores)))
    table = as_table(scores, y)
    of_table = nf.calibration(table["x"], table["y"], weights=table["weights"])
    assert of_table.ici == pytest.approx(nf.calibration(scores, y).ici, rel=0.1)


@pytest.mark.parametrize("levels", [5, 10**9])
def test_a_survey_is_no_table(levels):
    random = np.random.default_rng(0)
    x, y, weights = random.integers(0, [levels, 2, 1000], (1000, 3)).T
    sample = nf.logistic(x, y, weights=weights + 500).sample
    assert for_validation(sample) is None
    assert share_left_out(sample) == 1
