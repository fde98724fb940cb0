"""Robust passes, delta, weights and the invariances of whole fits."""

import naive
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from problems import problem
from statsmodels.nonparametric.kernel_regression import KernelReg
from statsmodels.nonparametric.smoothers_lowess import lowess as statsmodels_lowess

import nearfit as nf

pytestmark = pytest.mark.filterwarnings("ignore::nearfit.NearfitWarning")

MODELS = {
    "lwr": lambda x, y, **options: nf.lwr(x, y, **options),
    "robust lwr": lambda x, y, **options: nf.lwr(x, y, robust=2, kernel="tricube", degree=2, **options),
    "lowess": lambda x, y, **options: nf.lowess(x, y, span=0.3, **options),
    "automatic lowess": lambda x, y, **options: nf.lowess(x, y, span="auto", **options),
}


def test_lwr_equals_statsmodels():
    x, y, *_ = problem("uniform", 300)
    values, slopes = KernelReg(y, x, "c", bw=[0.2], rng=0).fit()
    fit = nf.lwr(x, y, tau=0.2)
    np.testing.assert_allclose(fit.fitted, values, atol=1e-12)
    np.testing.assert_allclose(fit.derivative(), slopes[:, 0], atol=1e-10)


@pytest.mark.parametrize("delta", [0, 0.05])
def test_lowess_equals_statsmodels_but_for_the_cutoffs_of_r(delta):
    """R rounds bisquare weights within 2e-6 of 0 or 1, and statsmodels does not."""
    x, y, *_ = problem("normal", 1500)
    expected = statsmodels_lowess(y, x, frac=0.3, it=3, delta=delta, return_sorted=False)
    fit = nf.lowess(x, y, span=0.3, delta=delta)
    np.testing.assert_allclose(fit.fitted, expected, atol=2e-7)
    np.testing.assert_allclose(fit.predict(x[:9]), fit.fitted[:9], atol=1e-11)


def test_delta_joins_the_anchors_by_straight_lines():
    x = np.array([0, 1, 2, 2, 3, 7, 8, 9, 9.5])
    anchors = np.array([0, 2, 3, 7, 9, 9.5])  # the last x within 2 of the anchor before, or else the next
    exact, rough = (nf.lowess(x, np.cos(x), span=0.7, robust=0, delta=delta) for delta in (0, 2))
    np.testing.assert_allclose(rough.fitted, np.interp(x, anchors, exact.predict(anchors)), atol=1e-14)
    np.testing.assert_allclose(rough.predict([-1, 11]), exact.predict([-1, 11]))


@pytest.mark.parametrize("design", ["normal", "ties"])
def test_robust_passes_follow_the_definition(design):
    x, y, *_ = problem(design, 120)
    prior = np.random.default_rng(0).uniform(0.5, 2, x.size)
    for fit, operator in [
        (nf.lowess(x, y, span=0.4, robust=2, weights=prior), lambda w: naive.lowess_operator(x, x, 0.4, w)),
        (nf.lwr(x, y, tau=0.4, robust=2, weights=prior), lambda w: naive.lwr_operator(x, x, 0.4, weights=w)),
    ]:
        weights = prior
        for _ in range(2):
            weights = prior * naive.bisquare(y - operator(weights) @ y, y)
        assert naive.excess_error(fit.fitted, operator(weights), y) <= 1


@pytest.mark.parametrize("model", MODELS)
def test_the_weights_of_a_query_give_its_polynomial(model):
    x, y, *_ = problem("normal", 200)
    fit = MODELS[model](x, y, weights=np.arange(200) % 4)
    coefficients = np.polyfit(x - 0.3, y, fit.degree, w=np.sqrt(fit.weights_at(0.3)))[::-1]
    np.testing.assert_allclose(fit.local_coef(0.3)[0], coefficients, rtol=1e-8)


@pytest.mark.parametrize("model", MODELS)
@given(st.sampled_from(["uniform", "lognormal", "ties"]), st.integers(0, 999), st.sampled_from([1e-180, 0.37, 1e170]))
def test_units_origin_order_and_idle_rows_change_nothing(model, design, seed, unit):
    x, y, *_ = problem(design, 150, seed)
    weights, order = np.arange(150) % 3 + 1.0, np.random.default_rng(seed).permutation(150)
    plain = MODELS[model](x, y, weights=weights).interval()
    other = MODELS[model](
        np.r_[(x[order] + 8) * unit, 0], np.r_[(y[order] - 50) * unit, 0], weights=np.r_[weights[order] / unit, 0]
    ).interval()
    for name in "fit", "lower", "upper":
        np.testing.assert_allclose(getattr(other, name)[:-1] / unit + 50, getattr(plain, name)[order], atol=1e-6)


def test_settings_give_the_fit_again():
    x, y, *_ = problem("lognormal", 500)
    for model, fit in (nf.lwr, nf.lwr(x, y)), (nf.lowess, nf.lowess(x, y, span="auto")):
        np.testing.assert_array_equal(model(x, y, **fit.settings).fitted, fit.fitted)
