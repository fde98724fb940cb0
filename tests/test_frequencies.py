"""Tables of frequencies, shares and copied rows get the automatic choices that their observations would get."""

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
    assert for_validation(sample) is sample
    assert share_left_out(sample, are_counts=True) == 1


def test_a_few_shares_count_as_their_trials():
    x, events, trials = np.arange(1, 9) / 10, np.array([20, 70, 30, 110, 70, 150, 110, 160]), np.full(8, 200)
    shares = {"y": events / trials, "weights": trials}
    rows = x.repeat(200), (np.arange(200) < events[:, None]).ravel()
    assert nf.logistic(x, **shares, ridge="auto").coef == pytest.approx(nf.logistic(*rows, ridge="auto").coef)
    assert nf.lwr(x, **shares, family="binomial").fitted == pytest.approx(nf.lwr(*rows, family="binomial").predict(x))
    assert nf.calibration(x, events / trials, weights=trials).ici == pytest.approx(nf.calibration(*rows).ici)


@pytest.mark.parametrize("as_shares", [False, True])
def test_compare_on_three_doses(as_shares):
    x, y, weights = np.arange(3.0).repeat(2), [0, 1] * 3, [800, 200, 400, 600, 700, 300]
    if as_shares:
        x, y, weights = x[::2], [0.2, 0.6, 0.3], [1000] * 3
    line, parabola = (nf.logistic(each, y, weights=weights) for each in (x, np.c_[x, x * x]))
    ranking = nf.compare(line, parabola)
    assert ranking.best is parabola
    assert ranking.verdict[1] == "underfits"


def test_a_perceptron_is_validated_on_the_trials_of_a_table():
    table = {"x": [0, 0, 1, 1], "y": [0, 1, 0, 1], "weights": [900, 100, 100, 900]}
    with pytest.warns(nf.NearfitWarning, match="not converged"):
        perceptron = nf.perceptron(**table, epochs=20)
    assert nf.compare(nf.logistic(**table), perceptron).validation == pytest.approx([0.1, 0.1])


def test_relative_weights_choose_the_same_ridge():
    random = np.random.default_rng(0)
    x, weights = random.normal(size=(300, 3)), random.uniform(1, 3, 300)
    y = random.binomial(1, expit(x @ [2, 1, 0]))
    one, other = (nf.logistic(x, y, weights=weights / each, ridge="auto") for each in (weights.sum(), weights.mean()))
    assert one.coef == pytest.approx(other.coef, abs=0.05)


def test_shares_that_are_fitted_exactly_still_have_a_best_bandwidth():
    weights = np.array([494.5, 502.5])
    fit = nf.lwr([0, 1], [151, 353] / weights, weights=weights, family="binomial")
    assert fit.fitted == pytest.approx([151, 353] / weights)


@pytest.mark.parametrize(
    ("model", "predictors", "options"),
    [
        (nf.lwr, 1, {}),
        (nf.lwr, 2, {}),
        (nf.lowess, 1, {"span": "auto"}),
        (nf.loess, 2, {"span": "auto"}),
        (nf.lwr, 1, {"family": "poisson"}),
    ],
)
def test_copies_of_rows_do_not_narrow_the_windows(model, predictors, options):
    random = np.random.default_rng(0)
    x = random.uniform(-2, 2, (300, predictors))
    y = random.poisson(np.exp(1 + np.sin(2 * x[:, 0]))) + random.normal(size=300) * ("family" not in options)
    once = model(x, y, **options)
    doubled, resampled = (
        model(x[rows], y[rows], **options) for rows in (np.arange(600) % 300, random.integers(300, size=300))
    )
    assert doubled.trace == pytest.approx(once.trace, rel=0.2)
    assert resampled.trace < 1.5 * once.trace


def test_compare_leaves_copies_out_together():
    random = np.random.default_rng(0)
    x = random.uniform(-2, 2, 300)
    y = np.sin(2 * x) + random.normal(size=300)
    once, doubled = (
        nf.compare(*(nf.lwr(np.tile(x, times), np.tile(y, times), tau=tau) for tau in (0.04, 0.2))) for times in (1, 2)
    )
    assert doubled.validation == pytest.approx(once.validation)


@pytest.mark.parametrize("model", [nf.linear, nf.polynomial])
def test_copies_of_rows_do_not_make_a_ridge_interpolate(model):
    random = np.random.default_rng(0)
    common = random.normal(size=60)
    x, y = random.normal(size=(60, 100)) + common[:, None], 3 * common + random.normal(size=60)
    once, doubled = (model(np.tile(x, (times, 1)), np.tile(y, times), ridge="auto") for times in (1, 2))
    assert doubled.coef == pytest.approx(once.coef)


def test_the_order_of_the_fits_does_not_change_their_validation():
    shares = {"x": [0, 1, 2, 3], "y": [0.2, 0.6, 0.3, 0.7], "weights": [1000] * 4}
    fits = nf.linear(**shares), nf.logistic(**shares)
    assert nf.compare(*fits).validation == pytest.approx(nf.compare(*fits[::-1]).validation)
