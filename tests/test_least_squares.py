"""`linear` and `polynomial`, against exact rational arithmetic, statsmodels and SciPy."""

from fractions import Fraction

import dask.array as da
import numpy as np
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, signal, stats

import nearfit as nf
from nearfit.core.newton import cholesky

ROWS = np.arange(40.0)
WAVE = np.sin(ROWS / 6) + 0.2 * np.cos(7 * ROWS)
CUBIC = [-0.05343463954, -0.1464083219, 0.3979100549]
SEEDS = st.integers(0, 10**6)


def correlated(rows, columns, seed=0):
    random = np.random.default_rng(seed)
    z = random.normal(size=(rows, columns)) + random.normal(size=(rows, 1))
    y = 1 + z @ random.normal(size=columns) + random.normal(size=rows)
    return 3 + z * np.geomspace(0.1, 100, columns), y, random.uniform(0.2, 3, rows)


X, Y, W = correlated(300, 4)


def cubic(rows, seed, noise=1.0):
    random = np.random.default_rng(seed)
    x = random.uniform(-2, 2, rows)
    return x, x**3 + noise * random.normal(size=rows)


def exactly(columns, y):
    """The normal equations, solved in fractions."""
    system = [[sum(map(Fraction.__mul__, a, b)) for b in [*columns, [*map(Fraction, y)]]] for a in columns]
    for i, pivot in enumerate(system):
        for row in system:
            if row is not pivot:
                row[:] = [a - row[i] / pivot[i] * b for a, b in zip(row, pivot, strict=True)]
    return [row[-1] / row[i] for i, row in enumerate(system)]


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("shape", [(300, 4), (7, 1), (9001, 37)])
def test_statistics_are_those_of_statsmodels(shape, intercept):
    x, y, w = correlated(*shape)
    fit, design = nf.linear(x, y, weights=w, intercept=intercept), sm.add_constant(x) if intercept else x
    theirs = sm.WLS(y, design, w).fit()
    ours = [fit.sigma**2, fit.r_squared, fit.loglik, fit.aic, fit.bic]
    assert_allclose(ours, [theirs.scale, theirs.rsquared, theirs.llf, theirs.aic + 2, theirs.bic + np.log(y.size)])
    for method, result in ("wald", theirs), ("sandwich", theirs.get_robustcov_results("HC3")):
        table = fit.coef_table(0.9, method)
        expected = result.params, result.bse, result.pvalues, *result.conf_int(0.1).T
        assert_allclose([table.coef, table.se, table.p_value, table.lower, table.upper], expected, 1e-7, 1e-200)
    frame = theirs.get_prediction(design[:3], weights=w[:3]).summary_frame()
    mean, future = fit.interval(x[:3]), fit.interval(x[:3], kind="prediction", weights=w[:3])
    assert_allclose([mean.fit, mean.se, mean.lower, mean.upper, future.lower, future.upper], frame.T, rtol=1e-9)
    assert_array_equal(fit.interval().fit, fit.fitted)


def test_press_is_the_error_of_leaving_out_each_row():
    x, y, w = X[:30], Y[:30], W[:30]
    without = [nf.linear(x, y, weights=w * (np.arange(30) != i)).residuals[i] for i in range(30)]
    assert_allclose(nf.linear(x, y, weights=w).press, w @ np.square(without))


def test_maximising_the_gaussian_likelihood_gives_least_squares():
    z, fit = sm.add_constant(stats.zscore(X)), nf.linear(stats.zscore(X), Y)
    found = optimize.minimize(
        lambda p: -stats.norm.logpdf(Y, z @ p[1:], np.exp(p[0])).sum(), np.zeros(6), jac="3-point"
    )
    assert_allclose([*found.x[1:], -found.fun], [*fit.coef, fit.loglik], atol=1e-6)


def test_the_simultaneous_band_of_a_line_is_working_and_hotellings():
    band = nf.linear(ROWS, np.cos(7 * ROWS)).interval([3, 50], kind="simultaneous")
    assert_allclose((band.upper - band.fit) / band.se, np.sqrt(2 * stats.f.ppf(0.95, 2, 38)))


@pytest.mark.parametrize(
    ("x", "degree"),
    [
        (ROWS / 7 - 9, 10),
        (1985 + ROWS, 6),
        (1.7e9 + 60 * ROWS, 5),
        (np.exp(ROWS / 4), 8),
        (np.r_[ROWS[1:], 1e6], 9),
        (ROWS, 25),
    ],
    ids=["offset", "years", "seconds", "skewed", "outlier", "high"],
)
def test_ill_conditioned_polynomials_keep_every_digit(x, degree):
    powers = [[Fraction(value) ** power for value in x] for power in range(degree + 1)]
    fit, coef = nf.polynomial(x, WAVE, degree=degree), exactly(powers, WAVE)
    assert_allclose(fit.coef, np.array(coef, float), rtol=1e-14)
    assert_allclose(
        fit.fitted, [float(sum(map(Fraction.__mul__, coef, row))) for row in zip(*powers, strict=True)], atol=1e-9
    )


@pytest.mark.parametrize("copies", [1, 1000])
def test_ill_conditioned_columns_keep_every_digit(copies):
    x = np.c_[1985 + ROWS, (1985 + ROWS) ** 2, (1985 + ROWS) ** 3, WAVE + 1e-7 * np.cos(ROWS), WAVE]
    coef = exactly([[*map(Fraction, column)] for column in sm.add_constant(x).T], np.cos(3 * ROWS))
    assert_allclose(
        nf.linear(np.tile(x, (copies, 1)), np.tile(np.cos(3 * ROWS), copies)).coef, np.array(coef, float), 1e-13
    )


@pytest.mark.parametrize(
    ("x", "degree", "expected"),
    [
        (ROWS / 40, 3, CUBIC),
        (1.7e9 + 60 * ROWS, 3, CUBIC),
        (1e-200 * ROWS, 3, CUBIC),
        (1_700_000_000 * 10**9 + np.arange(40), 3, CUBIC),
        (np.datetime64("2024-03-01") + np.arange(40), 3, CUBIC),
        (1985 + ROWS, 6, [0.1959799165, -0.1917687907, 0.06228135565]),
    ],
)
def test_origin_and_units_of_x_change_nothing(x, degree, expected):
    assert_allclose(nf.polynomial(x, WAVE, degree=degree).fitted[[0, 20, 39]], expected, atol=1e-9)


def test_single_precision():
    fit = nf.polynomial((2000 + ROWS).astype(np.float32), WAVE.astype(np.float32), degree=3)
    assert_allclose(fit.fitted[[0, 20, 39]], [-0.05343463745, -0.1464083265, 0.3979100538], atol=1e-9)


def test_coefficients_are_in_the_units_of_the_data():
    assert_allclose(nf.linear(np.datetime64("2024-03-01T00") + 12 * np.arange(40), 5 + ROWS).coef, [5, 2])
    assert_allclose(nf.linear(2**40 + np.arange(40), 3 * ROWS).coef, [-3 * 2**40, 3], rtol=1e-15)
    assert_allclose(nf.linear(1e150 * ROWS, 1e200 * WAVE).se / [1e200, 1e50], nf.linear(ROWS, WAVE).se)


def test_too_few_distinct_x():
    x, y = np.repeat([1.0, 2, 4], 3), [1, 2, 3, 5, 6, 7, 2, 3, 4]
    with pytest.raises(ValueError, match="degree 4 needs 5 distinct values of x, found 3; use degree 2"):
        nf.polynomial(x, y, degree=4)
    assert nf.polynomial(x, y).degree == 2
    assert_allclose(nf.polynomial(x, y, degree=4, collinear="drop").predict([1, 2, 4]), [2, 6, 3])


def test_missing_values(capfd):
    x = np.where(ROWS == 7, np.nan, ROWS)
    with pytest.raises(ValueError, match=r"x has 1 missing .* row 7"):
        nf.polynomial(x, WAVE, degree=2)
    fit = nf.polynomial(x, WAVE, degree=2, missing="drop")
    assert_allclose(fit.predict([5, np.nan, 20]), [0.6400557108, np.nan, -0.1092126923], atol=1e-9)
    assert np.flatnonzero(np.isnan(fit.interval().se)).tolist() == [7]
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("model", [nf.linear, nf.perceptron])
@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_a_missing_value_deep_in_a_large_matrix(model, value):
    x = np.zeros((60_000, 5))
    x[30_001, 3] = value
    with pytest.raises(ValueError, match=r"x\[3\] has 1 missing .* row 30001"):
        model(x, np.arange(60_000) % 2)


def test_weights_are_not_squared():
    fit = nf.polynomial(np.arange(5.0), [0, 2, 1, 5, 3], degree=1, weights=[1, 1, 4, 1, 9])
    assert_allclose(fit.coef, [19 / 104, 19 / 26], rtol=1e-15)


def test_several_predictors_take_all_products():
    a, b = X[:, 0], X[:, 1]
    fit = nf.polynomial({"a": a, "b": b}, Y, degree=3)
    assert fit.terms == ["intercept", "a", "b", "a^2", "a*b", "b^2", "a^3", "a^2*b", "a*b^2", "b^3"]
    columns = nf.linear(np.c_[a, b, a * a, a * b, b * b, a**3, a * a * b, a * b * b, b**3], Y)
    assert_allclose([fit.coef, fit.se], [columns.coef, columns.se], rtol=1e-7)


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        (X[:, 0] - 2 * X[:, 2], r"x\[0\], x\[2\], x\[4\] are linearly dependent.*leave out x\[4\]"),
        (7 - X[:, 1], r"x\[1\], x\[4\] and the intercept are linearly dependent"),
        (np.full(300, 0.3), r"x\[4\] is constant"),
        (np.where(Y > 0, 0.3, 0.1 + 0.2), r"x\[4\] is constant"),
        (X[:, 3] + 1e9, r"x\[3\], x\[4\] and the intercept"),
    ],
)
def test_dependent_columns(extra, message):
    with pytest.raises(ValueError, match=message):
        nf.linear(np.c_[X, extra], Y)
    fit, clean = nf.linear(np.c_[X, extra, Y > 1], Y, collinear="drop"), nf.linear(np.c_[X, Y > 1], Y)
    assert fit.dropped == ["x[4]"]
    assert_allclose([fit.coef, fit.se], [np.insert(clean.coef, 5, 0), np.insert(clean.se, 5, np.nan)], rtol=1e-8)


def test_as_many_terms_as_rows():
    with pytest.raises(ValueError, match="5 terms cannot be fitted to 3 rows"):
        nf.linear(X[:3], Y[:3])
    fit = nf.linear(X[:5], Y[:5])
    assert_allclose(fit.fitted, Y[:5])
    assert "no residual degrees of freedom" in fit.summary()
    with pytest.raises(ValueError, match="no residual degrees of freedom"):
        fit.interval()


@pytest.mark.parametrize("rows", [300, 4])
def test_ridge_acts_on_standardised_columns(rows):
    x, y, w = X[:rows], Y[:rows], W[:rows]
    centred = x - np.average(x, 0, w)
    z = np.c_[np.ones(rows), centred / (sd := np.sqrt(np.average(centred**2, 0, w)))]
    operator = np.linalg.solve(z.T * w @ z + np.diag([0, 7, 7, 7, 7]), z.T * w)
    fit, hat = nf.linear(x, y, weights=w, ridge=7), z @ operator
    assert_allclose([*fit.coef[1:] * sd, *fit.fitted, fit.trace], [*(operator @ y)[1:], *hat @ y, np.trace(hat)])
    assert_allclose(fit.se[1:] * sd, fit.sigma * np.sqrt(np.diag(operator / w @ operator.T))[1:])


def test_a_polynomials_ridge_acts_on_powers_of_the_centred_predictor():
    u = ROWS - ROWS.mean()
    expected = nf.linear(np.c_[u, u**2, u**3], WAVE, ridge=2).fitted
    assert_allclose(nf.polynomial(1e6 + 3 * ROWS, WAVE, degree=3, ridge=2).fitted, expected, atol=1e-10)


@pytest.mark.parametrize(
    "options", [{"degree": "auto"}, {"degree": "auto", "ridge": 0.5}, {"degree": 6, "ridge": "auto"}]
)
def test_each_candidate_is_scored_as_its_own_fit_would_be(options):
    (x, y), w = cubic(80, 0), W[:80]
    fit = nf.polynomial(x, y, weights=w, **options)
    selection = fit.selection
    assert getattr(fit, selection.parameter) == selection.chosen
    for k, value in enumerate(selection.candidates.tolist()):
        own = nf.polynomial(x, y, weights=w, **options | {selection.parameter: value})
        found = selection.training_error[k], selection.validation_error[k], selection.trace[k]
        assert_allclose(found, [w @ own.residuals**2 / w.sum(), own.press / w.sum(), own.trace], rtol=1e-7)


@pytest.mark.parametrize("rows", [30, 100, 2000])
def test_automatic_degree_finds_the_cubic(rows):
    assert np.mean([nf.polynomial(*cubic(rows, seed, 0.5)).degree == 3 for seed in range(200)]) >= 0.9


@pytest.mark.parametrize(("y", "degree"), [(0 * ROWS + 0.1, 0), (1e9 + ROWS / 3, 1), ((ROWS / 7) ** 3, 3)])
def test_automatic_degree_is_the_least_that_is_exact(y, degree):
    assert nf.polynomial(ROWS, y).degree == degree


def test_automatic_degree_with_categories():
    x, y = cubic(200, 1)
    fit = nf.polynomial(np.c_[x, np.arange(200) % 2, np.arange(200) == 4], y)
    assert fit.degree == 3
    assert "x[1]^2" in fit.dropped


DOSES = np.repeat([0, 1, 3, 10, 30, 100, 300.0], 10)


def saturating(x, seed, noise=0.5):
    return 10 * x / (x + 5) + noise * np.random.default_rng(seed).normal(size=x.size)


@pytest.mark.parametrize("noise", [0, 0.5])
@pytest.mark.parametrize("ridge", [0, 1e-6, "auto"])
@pytest.mark.parametrize(
    "x",
    [DOSES, np.repeat([0, 0.01, 0.1, 1, 10, 100], 6), np.r_[np.linspace(0, 8, 100), np.linspace(100, 108, 100)]],
    ids=["doses", "dilutions", "clusters"],
)
def test_automatic_degree_does_not_swing_out_between_the_rows(x, ridge, noise):
    for seed in range(10):
        y = saturating(x, seed, noise)
        curve = nf.polynomial(x, y, ridge=ridge).predict(np.linspace(0, x.max(), 500))
        assert np.abs(curve - curve.clip(y.min(), y.max())).max() < 0.5 * np.ptp(y)


def test_swings_are_also_ruled_out_on_several_predictors():
    other = np.random.default_rng(1).uniform(-1, 1, 700)
    fit = nf.polynomial(np.c_[other, np.tile(DOSES, 10)], saturating(np.tile(DOSES, 10), 0) + other)
    assert np.abs(fit.predict([[0, 50], [0, 200]]) - 9.5).max() < 5


@pytest.mark.parametrize("given_as", [np.asarray, lambda values: da.from_array(values, chunks=30)])
def test_the_summary_says_which_degrees_swing(given_as, tmp_path):
    nf.polynomial(given_as(DOSES), given_as(saturating(DOSES, 0))).save(tmp_path / "fit.nearfit")
    fit = nf.load(tmp_path / "fit.nearfit")
    assert fit.degree == 2
    assert "ruled out  degrees 3, 4, 5, 6, for swinging" in fit.summary()
    assert fit.findings["curved"].endswith("use lwr, or a log scale")


@pytest.mark.parametrize(
    ("coef", "noise"), [([1, 0, 0], 0), ([1, 0, 0], 0.3), ([1, 0, 0, 0], 0.3), ([1, 0, -9, 0], 0.1)]
)
def test_a_true_polynomial_keeps_its_degree_across_a_gap(coef, noise):
    x = np.r_[np.linspace(-3.2, -2.5, 50), np.linspace(2.5, 3.2, 50)]
    ys = np.polyval(coef, x) + noise * np.random.default_rng(0).normal(size=(50, x.size))
    assert np.mean([nf.polynomial(x, y).degree == len(coef) - 1 for y in ys]) >= 0.9


def test_automatic_ridge_with_more_columns_than_rows():
    x, y, _ = correlated(1040, 60)
    errors = [
        np.mean((nf.linear(x[:40], y[:40], ridge=ridge).predict(x[40:]) - y[40:]) ** 2)
        for ridge in ("auto", 0.1, 3, 100)
    ]
    assert errors[0] < 1.3 * min(errors)


@pytest.mark.parametrize("columns", [59, 100])
def test_automatic_degree_with_more_columns_than_rows(columns):
    x, y, _ = correlated(60, columns)
    y = x[:, -1] / 100 + 0.01 * y
    for ridge in "auto", 10:
        assert_allclose(nf.polynomial(x, y, ridge=ridge).fitted, nf.linear(x, y, ridge=ridge).fitted)
    with pytest.raises(ValueError, match=f'60 rows are too few .* {columns} predictors; pass ridge="auto"'):
        nf.polynomial(x, y)
    with pytest.warns(nf.NearfitWarning, match='the mean of y; pass ridge="auto"'):
        assert nf.polynomial(x, y, collinear="drop").degree == 0


@pytest.mark.parametrize(("skew", "noise"), [(1, 0.3), (1.5, 0.3), (1.5, 0.03), (2.5, 0.3)])
def test_skewed_x_gives_neither_a_constant_nor_correlated_noise(skew, noise):
    random = np.random.default_rng(0)
    xs = random.lognormal(0, skew, (20, 2000))
    fits = [nf.polynomial(x, np.log(x) + noise * random.normal(size=x.size)) for x in xs]
    assert np.mean([fit.degree == 0 or fit.serial_correlation > 0 for fit in fits]) <= 0.1


def test_skewed_x_keeps_real_correlation_and_a_real_constant():
    random = np.random.default_rng(0)
    x, noises = np.sort(random.lognormal(0, 1.5, 2000)), random.normal(size=(20, 2000))
    fit = nf.polynomial(x, np.log(x) + signal.lfilter([0.3], [1, -0.6], noises[0]))
    assert fit.serial_correlation == pytest.approx(0.6, abs=0.06)
    assert np.mean([nf.polynomial(x, y).degree == 0 for y in noises]) >= 0.9


def drifting(seed):
    x = np.linspace(0, 1, 400)
    return x, 3 * x + signal.lfilter([1], [1, -0.8], np.random.default_rng(seed).normal(0, 0.3, 400))


def test_serial_correlation_fools_neither_the_degree_nor_the_sandwich():
    fits = [nf.polynomial(*drifting(seed)) for seed in range(60)]
    assert all("blocks" in fit.selection.method for fit in fits)
    assert np.mean([fit.degree == 1 for fit in fits]) > 0.8
    tables = [nf.linear(*drifting(seed)).coef_table(method="sandwich") for seed in range(200)]
    assert np.mean([table.lower[1] < 3 < table.upper[1] for table in tables]) > 0.88


@pytest.mark.parametrize(
    ("noise", "finding", "remedy"),
    [
        (lambda x, e: x**2 + e, "curved", "higher degree"),
        (lambda x, e: e * (2.2 + x), "uneven", "sandwich"),
        (lambda x, e: e**3, "not_gaussian", "robust"),
        (lambda x, e: np.exp(e), "not_gaussian", "transform"),
        (lambda x, e: signal.lfilter([1], [1, -0.6], e), "correlated", "sandwich"),
        (lambda x, e: (e > 0) - x, "two_values", "logistic"),
    ],
)
def test_the_summary_says_what_the_residuals_contradict(noise, finding, remedy):
    x = np.arange(-256, 256) / 128
    fit = nf.linear(x, x + noise(x, np.random.default_rng(0).normal(size=x.size)))
    assert remedy in fit.findings[finding]
    assert remedy in " ".join(fit.summary().split())


@pytest.mark.parametrize("rows", [25, 400])
def test_sound_residuals_seldom_raise_a_finding(rows):
    assert np.mean([bool(nf.polynomial(*cubic(rows, seed), degree=3).findings) for seed in range(200)]) <= 0.04


@pytest.mark.parametrize("ridge", [0, 1e-9, "auto", 100])
@pytest.mark.parametrize("shape", [(200, 1), (200, 3), (200, 30), (30_000, 3)])
def test_a_curve_in_any_predictor_is_found(shape, ridge):
    random = np.random.default_rng(0)
    x = random.uniform(-1, 1, shape)
    y = 2 * x[:, 0] + 4 * x[:, -1] ** 2 + random.normal(size=len(x))
    assert "curved" in nf.linear(x, y, ridge=ridge).findings


def test_a_curve_that_the_ridge_flattens_is_found():
    assert "less ridge" in nf.polynomial(*cubic(200, 0), degree=3, ridge=1e3).findings["curved"]
    assert "curved" not in nf.polynomial(*cubic(200, 0), degree=3, ridge="auto").findings


@pytest.mark.parametrize("ridge", [0, "auto", 100])
def test_straight_predictors_seldom_seem_curved(ridge):
    fits = (nf.linear(*correlated(100, 10, seed)[:2], ridge=ridge) for seed in range(300))
    assert np.mean(["curved" in fit.findings for fit in fits]) <= 0.02


@pytest.mark.parametrize("shape", [(45, 40), (400, 60)])
def test_the_summary_claims_no_test_of_curvature_that_was_not_made(shape):
    summaries = " ".join(nf.linear(*correlated(*shape, seed)[:2], ridge=5).summary() for seed in range(5))
    assert "too many to rule out a curve" in " ".join(summaries.split())
    assert "no sign of a missed curve" not in summaries


@given(SEEDS, st.integers(1, 3), st.integers(0, 4), st.sampled_from([0, 0.3]), st.integers(-40, 40))
def test_shifting_scaling_and_reordering_change_nothing(seed, columns, degree, ridge, exponent):
    x, y, w = correlated(120, columns, seed)
    order, scale = np.random.default_rng(seed).permutation(120), 10.0**exponent
    fit = nf.polynomial(x, y, degree=degree, ridge=ridge, weights=w).interval()
    other = nf.polynomial(
        (50 - x[order]) * scale, (y[order] + 9) / scale, degree=degree, ridge=ridge, weights=w[order]
    ).interval()
    assert_allclose([other.fit * scale - 9, other.se * scale], [fit.fit[order], fit.se[order]], atol=1e-8)


@given(SEEDS)
def test_weight_0_is_the_same_as_no_row(seed):
    (x, y), kept = cubic(60, seed), np.random.default_rng(seed).random(60) < 0.8
    fit, fewer = nf.polynomial(x, np.where(kept, y, 1e9), weights=kept), nf.polynomial(x[kept], y[kept])
    assert_allclose([*fit.fitted, *fit.se, fit.aic], [*fewer.predict(x), *fewer.se, fewer.aic], atol=1e-9)


def test_threads_and_layout_change_no_bit(monkeypatch):
    x, y, w = correlated(70_001, 9)
    results = []
    for threads, order in ("1", "C"), ("3", "C"), ("2", "F"):
        monkeypatch.setenv("NEARFIT_THREADS", threads)
        columns = np.array(x, order=order)
        fits = nf.linear(columns, y, weights=w), nf.polynomial(columns[:, 0], y), nf.logistic(columns, y > 1)
        results.append(np.concatenate([each for fit in fits for each in (fit.coef, fit.se, fit.fitted)]))
    assert_array_equal(results[1:], [results[0]] * 2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"degree": -1}, "whole number from 0 to 100"),
        ({"degree": 2.5}, "whole number"),
        ({"degree": 60}, "635,376 terms, and at most 5,000"),
        ({"ridge": -1}, "ridge must be 0"),
        ({"ridge": "big"}, "ridge must be 0"),
        ({"collinear": "ignore"}, "collinear must be"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        nf.polynomial(X, Y, **options)


def test_a_large_matrix_is_factored_in_several_steps():
    terms = np.random.default_rng(0).normal(size=(600, 400))
    expected = np.linalg.cholesky(matrix := terms.T @ terms)
    cholesky(matrix, 400)
    np.testing.assert_allclose(np.tril(matrix), expected, atol=1e-11)
