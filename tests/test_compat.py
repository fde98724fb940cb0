"""The drop-ins against the packages that they replace."""

import inspect
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from skmisc import loess as skmisc
from statsmodels.nonparametric.smoothers_lowess import lowess as statsmodels_lowess

import nearfit as nf
from nearfit import compat


def noisy(size, predictors=1, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(size, predictors)) * (1 + np.arange(predictors))
    y = np.sin(x).sum(axis=1) + 0.3 * rng.standard_t(3, size)
    return (x[:, 0] if predictors == 1 else x), y


def assert_same(found, expected, tolerance=1e-9):
    assert type(found) is type(expected)
    assert np.shape(found) == np.shape(expected)
    assert_allclose(found, expected, rtol=0, atol=tolerance * np.nanmax(np.abs(expected)))


def assert_same_lowess(*arguments, **options):
    found = compat.lowess(*arguments, **options)
    assert_same(found, statsmodels_lowess(*arguments, **options), 1e-10)
    assert found.flags.writeable


def test_lowess_has_the_signature_of_statsmodels():
    ours, theirs = (inspect.signature(each).parameters.values() for each in (compat.lowess, statsmodels_lowess))
    assert [(each.name, each.default) for each in ours] == [(each.name, each.default) for each in theirs]


@pytest.mark.parametrize("size", [60, 1500])
@pytest.mark.parametrize("it", [0, 3])
@pytest.mark.parametrize("delta", [0.0, 0.05, 0.7, 100.0])
@pytest.mark.parametrize("tied", [False, True])
def test_lowess_equals_statsmodels(size, it, delta, tied):
    x, y = noisy(size)
    assert_same_lowess(y, x.round(1) if tied else x, frac=0.3, it=it, delta=delta)


@pytest.mark.parametrize("frac", [0.29, 0.3 - 1e-10, 1])
def test_lowess_counts_neighbours_as_statsmodels_does(frac):
    x, y = noisy(100)
    assert_same_lowess(y, x, frac)


@pytest.mark.parametrize("is_sorted", [False, True])
@pytest.mark.parametrize("return_sorted", [False, True])
def test_lowess_drops_rows_and_orders_the_rest_as_statsmodels_does(is_sorted, return_sorted):
    x, y = noisy(80)
    x = np.sort(x) if is_sorted else x
    x[3], y[10], y[20] = np.nan, np.inf, np.nan
    assert_same_lowess(y, x, is_sorted=is_sorted, return_sorted=return_sorted)


@pytest.mark.parametrize("it", [0, 2])
def test_lowess_at_new_points(it):
    x, y = noisy(200)
    assert_same_lowess(y, x, it=it, xvals=[0.5, -4.0, np.nan, 0.5, 3.5, -1.0])


def test_lowess_takes_lists_and_series_of_integers():
    y = pd.Series(np.random.default_rng(0).poisson(20, 50), index=np.arange(50)[::-1])
    assert_same_lowess(y, list(range(1975, 2025)))


def test_lowess_of_no_rows_is_empty():
    assert compat.lowess([], []).shape == compat.lowess([np.nan], [1.0]).shape == (0, 2)
    assert np.isnan(compat.lowess([np.nan, 1.0], [1.0, np.nan], return_sorted=False)).tolist() == [True, True]


def test_lowess_averages_ties_that_fill_a_window():
    """statsmodels returns the y of whichever tied row comes first."""
    x, y = np.repeat([0.0, 1.0, 2.0], 10), np.arange(30.0)
    with pytest.warns(nf.NearfitWarning, match="larger frac"):
        found = compat.lowess(y, x, frac=0.2, it=0, return_sorted=False)
    assert_allclose(found, np.repeat([4.5, 14.5, 24.5], 10))


def test_lowess_takes_new_points_that_statsmodels_refuses():
    x, y = noisy(100)
    expected = statsmodels_lowess(y, x, xvals=[0.0, 1.0])
    assert_same(compat.lowess(y, x, xvals=[0.0, 1.0], missing="raise"), expected)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"frac": 1.5}, "frac"),
        ({"it": -1}, "it must"),
        ({"missing": "ignore"}, "missing"),
        ({"exog": np.ones((20, 1))}, "exog must be a vector"),
        ({"exog": np.arange(19)}, "exog has 19 rows but endog has 20"),
        ({"endog": [np.nan, *range(19)], "missing": "raise"}, "endog has 1 missing"),
        ({"endog": [np.nan, *range(19)], "missing": "none"}, "endog has 1 missing"),
    ],
)
def test_lowess_refuses_bad_input(change, message):
    with pytest.raises(ValueError, match=message):
        compat.lowess(**{"endog": np.arange(20), "exog": np.arange(20)} | change)


STATISTICS = "enp", "residual_scale", "one_delta", "two_delta", "trace_hat"


def fitted(package, *arguments, **options):
    model = package.loess(*arguments, **options)
    assert model.fit() is None
    return model


def assert_same_attributes(found, expected, *names):
    for name in names:
        assert_same(getattr(found, name), getattr(expected, name))


def unscrambled(x):
    """scikit-misc reads a matrix's rows as if they were its columns."""
    return x.ravel("F").reshape(x.shape)


@pytest.mark.parametrize(
    ("size", "options"),
    [
        (100, {}),
        (499, {}),
        (500, {}),
        (500, {"trace_hat": "exact"}),
        (500, {"surface": "direct"}),
        (100, {"trace_hat": "approximate"}),
        (100, {"trace_hat": "approximate", "statistics": "exact"}),
        (100, {"trace_hat": "approximate", "surface": "direct"}),
        (100, {"span": 0.3, "degree": 1, "cell": 0.1}),
        (100, {"degree": 0, "surface": "direct", "statistics": "exact"}),
        (100, {"family": "symmetric"}),
        (600, {"family": "symmetric", "iterations": 1}),
        (100, {"iterations": 2}),
    ],
    ids=str,
)
def test_loess_equals_skmisc(size, options):
    x, y = noisy(size)
    ours, theirs = fitted(compat, x, y, **options), fitted(skmisc, x, y, **options)
    assert_same_attributes(ours.outputs, theirs.outputs, "fitted_values", "fitted_residuals", "robust", *STATISTICS)
    for summary in "input_summary", "output_summary":
        assert getattr(ours, summary)().replace(" ", "") == getattr(theirs, summary)().replace(" ", "")
    if options.get("family") == "symmetric":
        assert_same_attributes(ours.outputs, theirs.outputs, "pseudovalues")
    if theirs.control.trace_hat == "exact":  # otherwise scikit-misc leaves it unset
        assert_same_attributes(ours.outputs, theirs.outputs, "diagonal")

    new = tuple(np.linspace(x.min(), x.max(), 7)[::-1])
    found, expected = ours.predict(new, stderror=True), theirs.predict(new, stderror=True)
    assert_same_attributes(found, expected, "values", "stderr", "df", "residual_scale", "m")
    assert_same_attributes(ours.predict(new), expected, "values")
    for alpha in 0.05, 0.95, 0.3:
        band, rough = found.confidence(alpha), expected.confidence(alpha)
        assert_same_attributes(band, rough, "fit", "m")
        margin = expected.stderr * stats.t.isf(min(alpha, 1 - alpha) / 2, expected.df)
        assert_same(np.array([band.lower, band.upper]), expected.values + np.array([-margin, margin]))
        assert_allclose(rough.upper - rough.fit, margin, rtol=1e-7)  # scikit-misc's own t quantile has seven digits


@pytest.mark.parametrize(
    ("predictors", "options"),
    [
        (2, {}),
        (2, {"normalize": False, "surface": "direct"}),
        (2, {"parametric": [False, True], "drop_square": [False, True]}),
        (2, {"drop_square": True}),
        (3, {"parametric": [True, False, False], "drop_square": [False, True, False]}),
        (3, {"degree": 1, "family": "symmetric"}),
    ],
    ids=str,
)
def test_loess_keeps_several_predictors_apart(predictors, options):
    x, y = noisy(150, predictors)
    ours, theirs = fitted(compat, x, y, **options), fitted(skmisc, unscrambled(x), y, **options)
    assert_same_attributes(ours.outputs, theirs.outputs, "fitted_values", *STATISTICS)
    assert_same(ours.outputs.divisor, theirs.outputs.divisor[:predictors])
    new = x[:5] / 2
    assert_same_attributes(ours.predict(new, True), theirs.predict(unscrambled(new), True), "values", "stderr")
    assert_same(ours.predict(new[0]).values, ours.predict(new).values[:1])


def test_loess_with_weights():
    x, y = noisy(100)
    weights = np.random.default_rng(1).uniform(0.5, 3, 100)
    ours, theirs = fitted(compat, x, y, weights), fitted(skmisc, x, y, weights)
    assert_same_attributes(ours.outputs, theirs.outputs, "fitted_values", "robust", "diagonal", *STATISTICS)
    # Unlike scikit-misc's, the standard errors do not depend on the unit of the weights.
    assert_same(ours.predict([0.0], True).stderr, fitted(compat, x, y, 7 * weights).predict([0.0], True).stderr)
    ours, theirs = (fitted(package, x, y, weights, family="symmetric") for package in (compat, skmisc))
    assert_same_attributes(ours.outputs, theirs.outputs, "fitted_values", "robust")


def test_loess_anova_equals_skmisc_in_either_order():
    x, y = noisy(120)
    expected = skmisc.loess_anova(fitted(skmisc, x, y, span=0.9), fitted(skmisc, x, y, span=0.3))
    small, large = fitted(compat, x, y, span=0.9), fitted(compat, x, y, span=0.3)
    for found in compat.loess_anova(small, large), compat.loess_anova(large, small):
        assert_same_attributes(found, expected, "F_value", "Pr_F", "dfn", "dfd")


def test_loess_has_the_attributes_of_skmisc():
    def parts(package):
        model = fitted(package, *noisy(50))
        prediction = model.predict([0.0], True)
        return model, model.inputs, model.model, model.control, model.outputs, prediction, prediction.confidence()

    assert set(skmisc.__all__) <= set(compat.__all__)
    for ours, theirs in zip(parts(compat), parts(skmisc), strict=True):
        assert {name for name in dir(theirs) if not name.startswith("_")} - set(dir(ours)) <= {"kd_tree"}


def test_loess_fits_again_in_place_after_its_options_change():
    x, y = noisy(100)
    model = fitted(compat, x, y)
    outputs = model.outputs
    outputs.fitted_values[:] = 0
    model.model.span, model.model.family, model.control.iterations = 0.4, "symmetric", 2
    model.fit()
    expected = fitted(skmisc, x, y, span=0.4, family="symmetric", iterations=2)
    assert_same_attributes(outputs, expected.outputs, "fitted_values", "pseudovalues")


def test_loess_predicts_without_being_told_to_fit_and_after_pickling():
    x, y = noisy(600)
    model, expected = compat.loess(x, y, span=0.5), skmisc.loess(x, y, span=0.5).predict([0.0], True)
    assert_same_attributes(model.predict([0.0], True), expected, "values", "stderr")
    assert_same_attributes(pickle.loads(pickle.dumps(model)).predict([0.0], True), expected, "values", "stderr")


def test_loess_answers_where_skmisc_refuses():
    x, y = noisy(100)
    assert_same(fitted(compat, x, y, span=2).outputs.fitted_values, np.array(nf.loess(x, y, span=2).fitted))
    assert np.isfinite(fitted(compat, x, y).predict([x.max() + 1]).values).all()
    assert np.isfinite(fitted(compat, x, y, degree=0).predict([0.0], True).stderr).all()


def test_loess_warns_of_an_option_that_it_ignores():
    with pytest.warns(nf.NearfitWarning, match="'spam'"):
        compat.loess(*noisy(50), spam=0.3)


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda x, y: compat.loess(x, y[1:]), "y must have shape"),
        (lambda x, y: compat.loess(x, y, y[1:]), "weights must have shape"),
        (lambda x, y: compat.loess(x, [*y[1:], np.nan]), "y has 1 missing or infinite value, the first at row 49$"),
        (lambda x, y: compat.loess(x, y).predict([0, np.inf]), "newdata has 1 missing"),
        (lambda x, y: compat.loess(x, y, family="t"), "family"),
        (lambda x, y: compat.loess(x, y, degree=3), "degree"),
        (lambda x, y: compat.loess(x, y, trace_hat="none"), "trace_hat"),
        (lambda x, y: compat.loess(x, y, parametric=[True, False]), "parametric"),
        (lambda x, y: setattr(compat.loess(x, y).control, "iterations", -1), "iterations"),
        (lambda x, y: compat.loess(x, y).outputs.fitted_values, r"fit\(\)"),
        (lambda x, y: fitted(compat, x, y).outputs.pseudovalues, "symmetric"),
        (lambda x, y: fitted(compat, x, y).predict(x).confidence(), "stderror=True"),
        (lambda x, y: fitted(compat, x, y).predict(x, True).confidence(1.5), "alpha"),
    ],
)
def test_loess_refuses_misuse(misuse, message):
    with pytest.raises(ValueError, match=message):
        misuse(*noisy(50))
