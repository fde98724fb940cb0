"""`lwr` on several predictors, as users meet it."""

import pickle

import naive
import numpy as np
import pandas as pd
import pytest

import nearfit as nf

KERNELS = "gaussian", "tricube", "epanechnikov", "uniform"


def truth(x):
    return np.sin(2 * x[:, 0]) + 0.5 * x[:, 1] ** 2


def sample(size, predictors=2, seed=0, noise=0.3):
    r = np.random.default_rng(seed)
    x = r.uniform(-1.5, 1.5, (size, predictors))
    return x, truth(x) + noise * r.normal(size=size)


X, Y = sample(120)
TAU = np.array([0.9, 1.3])
FRAME = pd.DataFrame({"day": pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(120), "D"), "price": X[:, 1]})


@pytest.mark.parametrize("kernel", KERNELS)
def test_coefficients_weights_and_classical_errors_are_the_definition(kernel):
    w = np.random.default_rng(1).uniform(0.5, 3, len(X))
    fit = nf.lwr(X, Y, tau=TAU, degree=2, kernel=kernel, neighbors=30, weights=w)
    operators = np.array([naive.surface_operator(X, q, TAU, kernel, 2, 30, w) for q in X])
    np.testing.assert_allclose(fit.local_coef(), operators @ Y, atol=1e-8)
    np.testing.assert_allclose(fit.derivative(X[:5]), (operators @ Y)[:5, 1:3], atol=1e-8)
    np.testing.assert_allclose(
        fit.weights_at([0.2, 1]), w * naive.surface_weights(X, np.array([0.2, 1]), TAU, kernel, 30), atol=1e-12
    )
    hat = operators[:, 0]
    np.testing.assert_allclose(fit._leverages, hat.diagonal(), rtol=1e-8)
    np.testing.assert_allclose(fit.interval(method="classical").se, fit.sigma * np.sqrt(hat**2 @ (1 / w)), rtol=1e-7)


@pytest.mark.parametrize("kernel", ["gaussian", "tricube"])
def test_robust_passes_are_the_definition(kernel):
    y, robustness = Y + 30 * (np.arange(len(Y)) == 7), np.ones(len(Y))
    for _ in range(2):
        fitted = np.array([naive.surface_operator(X, q, 1.2 * TAU, kernel, weights=robustness)[0] @ y for q in X])
        robustness = naive.bisquare(y - fitted, y)
    fit = nf.lwr(X, y, tau=1.2 * TAU, kernel=kernel, robust=1)
    kept = fit.flags() == 0
    assert kept.mean() > 0.9
    np.testing.assert_allclose(fit.fitted[kept], fitted[kept], atol=1e-8)


@pytest.mark.filterwarnings("ignore::nearfit.NearfitWarning")
def test_a_window_that_robust_passes_empty_is_widened():
    x = np.indices((15, 15)).reshape(2, -1).T * 1.0
    y = x @ [0.1, 0.2] + 0.01 * np.cos(7 * np.arange(225))
    fit = nf.lwr(x, y + 50 * (np.arange(225) == 112), tau=1.6, kernel="tricube", robust=1)
    assert fit.flags()[112] == nf.Flag.WIDENED
    assert abs(fit.fitted[112] - y[112]) < 0.05
    assert np.count_nonzero(fit.weights_at(x[112])) >= 3


def test_tau_is_one_value_or_one_for_each_predictor():
    fit = nf.lwr(FRAME, Y, tau=["2w", 0.5])
    assert fit.settings["tau"] == (14.0, 0.5)
    np.testing.assert_array_equal(fit.fitted, nf.lwr(FRAME, Y, tau={"price": 0.5, "day": 14}).fitted)
    plain = nf.lwr(np.c_[np.arange(120), X[:, 1]], Y, **fit.settings)
    np.testing.assert_allclose(fit.derivative(FRAME[["price", "day"]]), plain.derivative(), atol=1e-12)
    assert nf.lwr(X, Y, tau=2).tau.tolist() == [2, 2]
    for each in fit, pickle.loads(pickle.dumps(fit)), fit._refitted(fit.sample):
        np.testing.assert_array_equal(each.fitted, fit.fitted)
        assert not each.tau.flags.writeable


@pytest.mark.parametrize("size", [150, 7000])
def test_units_origins_and_row_order_change_nothing(size):
    x, y = sample(size)
    x[::3] = x[::3].round(1)  # some ties
    units, order = np.array([3e-90, 7e120]), np.random.default_rng(0).permutation(size)
    fit, other = nf.lwr(x, y), nf.lwr(((x + 1000) * units)[order], 1e150 * y[order])
    np.testing.assert_allclose(other.tau, fit.tau * units, rtol=1e-9)
    for kind in "confidence", "prediction":
        np.testing.assert_allclose(
            other.interval(kind=kind).upper / 1e150, fit.interval(kind=kind).upper[order], atol=1e-6
        )


@pytest.mark.parametrize(("size", "predictors"), [(40_000, 2), (3000, 5)])
def test_threads_change_no_bit(size, predictors, monkeypatch):
    x, y = sample(size, predictors)
    results = []
    for threads in "1", "3":
        monkeypatch.setenv("NEARFIT_THREADS", threads)
        results.append(nf.lwr(x, y, tau=0.4, neighbors=12).interval().upper)
    np.testing.assert_array_equal(*results)


def test_missing_rows_and_rows_of_no_weight_are_absent():
    x, w = np.r_[X, [[np.nan, 0], [0.1, 0.2]]], np.r_[np.ones(len(X) + 1), 0]
    fit, plain = nf.lwr(x, np.r_[Y, 0, 99], weights=w, missing="drop"), nf.lwr(X, Y)
    np.testing.assert_allclose(fit.fitted, np.r_[plain.fitted, np.nan, plain.predict([0.1, 0.2])], atol=1e-10)


@pytest.mark.parametrize("tau", [0.5, "auto"])
@pytest.mark.parametrize("extra", [np.full(len(X), 7.0), np.zeros(len(X))], ids=["constant", "zero"])
def test_a_constant_column_is_dropped_and_flagged(extra, tau):
    fit = nf.lwr(np.c_[extra, X], Y, tau=tau)
    with pytest.warns(nf.NearfitWarning, match="at 120 points of 120"):
        coefficients = fit.local_coef()
    expected = nf.lwr(X, Y, tau=fit.tau[1:], neighbors=fit.neighbors).local_coef()
    np.testing.assert_allclose(coefficients, np.insert(expected, 1, 0, axis=1), atol=1e-9)
    assert (fit.flags() == nf.Flag.LOWER_DEGREE).all()


@pytest.mark.parametrize("kernel", ["gaussian", "tricube"])
def test_a_locally_constant_column_is_dropped_and_flagged(kernel):
    level = 100.0 * (X[:, 1] > 0)
    fit = nf.lwr(np.c_[X[:, 0], level], Y, tau=1, kernel=kernel)
    with pytest.warns(nf.NearfitWarning):
        fitted = fit.fitted
    np.testing.assert_allclose(
        fitted[level > 0], nf.lwr(X[level > 0, 0], Y[level > 0], tau=1, kernel=kernel).fitted, atol=1e-9
    )
    assert (fit.flags() == nf.Flag.LOWER_DEGREE).all()


@pytest.mark.parametrize("tau", [1.0, "auto"])
@pytest.mark.parametrize("rows", [[0], [0, 0, 0], [0, 1], [0, 1, 2, 3]])
def test_more_terms_than_rows_give_a_flagged_answer(rows, tau):
    fit = nf.lwr(X[rows], Y[rows], tau=tau, degree=2)
    with pytest.warns(nf.NearfitWarning):
        np.testing.assert_allclose(fit.fitted, Y[rows], atol=1e-9)
    assert (fit.flags() & nf.Flag.LOWER_DEGREE).all()
    with pytest.raises(ValueError, match="no residual degrees"):
        nf.lwr(X[:3], Y[:3], tau=tau).interval()


@pytest.mark.filterwarnings("ignore::nearfit.NearfitWarning")
@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("neighbors", [None, 8])
def test_a_distant_query_gets_a_finite_flagged_answer(kernel, neighbors):
    fit, far = nf.lwr(X, Y, tau=0.7, kernel=kernel, neighbors=neighbors), [[40, 3], [-1e9, 1e9], [1e200, 0]]
    band = fit.interval(far)
    assert np.isfinite([band.lower, band.upper]).all()
    assert (fit.flags(far) & nf.Flag.OUTSIDE).all()
    if not neighbors:
        assert (fit.flags(far) & (nf.Flag.FAR if kernel == "gaussian" else nf.Flag.EMPTY_WINDOW)).all()


def test_friedmans_first_problem():
    r = np.random.default_rng(0)
    x = r.random((4000, 10))
    y = 10 * np.sin(np.pi * x[:, 0] * x[:, 1]) + 20 * (x[:, 2] - 0.5) ** 2 + 10 * x[:, 3] + 5 * x[:, 4]
    y += r.normal(size=len(x))
    fit = nf.lwr(x[:1000], y[:1000])
    assert 1 - np.mean((fit.predict(x[1000:]) - y[1000:]) ** 2) / y[1000:].var() >= 0.93
    assert fit.tau[5:].min() > 5 * fit.tau[:3].max()
    assert (fit.neighbors, fit.selection.chosen, fit.band_method) == (22, 1, "sandwich")


def test_many_predictors_and_few_rows_tend_to_the_global_fit():
    r = np.random.default_rng(0)
    x = r.normal(size=(60, 10))
    y, design = x @ r.normal(size=10) + r.normal(size=60), np.c_[np.ones(60), x]
    np.testing.assert_allclose(nf.lwr(x, y).fitted, design @ np.linalg.lstsq(design, y)[0], atol=0.05)


@pytest.mark.parametrize(("size", "kernel"), [(800, "gaussian"), (800, "tricube"), (20_000, "gaussian")])
def test_automatic_tau_is_near_the_best_multiple_and_ignores_a_useless_predictor(size, kernel):
    x, y = sample(size, 3)
    fit, new = nf.lwr(x, y, kernel=kernel), sample(500, 3, seed=1)[0]

    def error(factor):
        other = nf.lwr(x, y, **fit.settings | {"tau": factor * fit.tau})
        return np.mean((other.predict(new) - truth(new)) ** 2)

    assert error(1) < 1.3 * min(map(error, [0.5, 0.7, 1.4, 2]))
    assert fit.tau[2] > 5 * fit.tau[0]


def test_automatic_tau_does_not_interpolate_when_few_neighbours_are_asked_for():
    assert nf.lwr(X, Y, neighbors=1).trace < len(X) / 3


def test_a_quadratic_in_many_predictors_is_reproduced():
    x = sample(300, 15)[0]
    y = x[:, 0] * x[:, 14] - x[:, 7] ** 2
    np.testing.assert_allclose(nf.lwr(x, y, tau=3, degree=2).predict(x[:20] / 2), y[:20] / 4, atol=1e-9)


@pytest.mark.filterwarnings("ignore::nearfit.NearfitWarning")  # a compact window between doses may hold only two
@pytest.mark.parametrize("kernel", ["gaussian", "tricube"])
def test_a_grid_of_tied_doses_is_not_smoothed_away(kernel):
    r = np.random.default_rng(0)
    x = r.integers(5, size=(5000, 2))
    means = np.sin(2 * x[:, 0] + x[:, 1])
    fit = nf.lwr(x, means + 0.3 * r.normal(size=5000), kernel=kernel)
    assert np.abs(fit.fitted - means).max() < 0.1
    assert np.abs(fit.predict(r.uniform(0, 4, (500, 2)))).max() < 1.5


def test_automatic_tau_looks_past_outliers():
    x, y = sample(400)
    y[::20] += 40
    assert np.abs(nf.lwr(x, y, robust=3).fitted - truth(x)).mean() < 0.12


def test_the_default_band_covers_the_true_surface_under_uneven_noise():
    covered = []
    for seed in range(6):
        x, y = sample(700, seed=seed)
        band = nf.lwr(x, truth(x) + (y - truth(x)) * (1.6 + x[:, 0])).interval()
        covered.append((band.lower < truth(x)) & (truth(x) < band.upper))
    assert band.method == "corrected"
    assert 0.92 < np.mean(covered) < 0.985


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: nf.lwr(X, Y, tau=[1, 2, 3]), "tau has 3 values, but x has 2 predictors"),
        (lambda: nf.lwr(X, Y, tau=[1]), "tau has 1 value, but"),
        (lambda: nf.lwr(FRAME, Y, tau=[1, 0]), "tau of price must be a number above 0"),
        (lambda: nf.lwr(FRAME, Y, tau=[np.nan, 1]), "tau of day must be a finite number"),
        (lambda: nf.lwr(FRAME, Y, tau="30d"), "price holds plain numbers"),
        (lambda: nf.lwr(FRAME, Y, tau={"day": 3}), "tau names day, but the predictors are day, price"),
        (lambda: nf.lwr(X, Y, degree=3), "degree on several predictors must be .* from 0 to 2"),
        (lambda: nf.lwr(*sample(50, 40), degree=2), "861 terms.*lower degree"),
        (lambda: nf.lwr(*sample(3000, 300)), "choosing tau .* too long; give tau"),
        (lambda: nf.lwr(*sample(600_000, 6), tau=1, neighbors=20).fitted, "too long.*fewer points"),
    ],
)
def test_bad_input_is_explained(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_the_gradient_of_an_automatic_fit_follows_an_interaction():
    random = np.random.default_rng(0)
    x = random.uniform(-2, 2, (3000, 2))
    fit = nf.lwr(x, np.sin(2 * x[:, 0]) * x[:, 1] + 0.1 * random.normal(size=3000))
    np.testing.assert_allclose(fit.derivative([[0, 1.5], [0, -1]]), [[3, 0], [-2, 0]], atol=0.4)
