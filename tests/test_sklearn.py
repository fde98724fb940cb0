"""The scikit-learn estimators."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks

import nearfit as nf
from nearfit import sklearn as estimators

RANDOM = np.random.default_rng(0)
X = pd.DataFrame(RANDOM.uniform(-2, 2, (150, 2)), columns=["a", "b"])
Y = np.sin(2 * X.a) + X.b + 0.3 * RANDOM.normal(size=150)
LABELS = np.where(Y > 0, "up", "down")
W = RANDOM.integers(1, 4, 150)

EQUIVALENCE = "check_sample_weight_equivalence_on_dense_data"
EXCEPTIONS = {
    "LocalRegressor": {EQUIVALENCE: "automatic smoothing leaves out a row, which a repeated row survives"},
    "LocalClassifier": {EQUIVALENCE: "automatic smoothing leaves out a row, which a repeated row survives"},
    "PolynomialRegressor": {EQUIVALENCE: "the automatic degree leaves out a row, which a repeated row survives"},
    "PerceptronClassifier": {EQUIVALENCE: "a weight scales one update, where a repeated row gets several chances"},
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", estimators.__all__)
def test_scikit_learns_checks(name):
    estimator = getattr(estimators, name)()
    results = estimator_checks.check_estimator(estimator, expected_failed_checks=EXCEPTIONS.get(name), on_fail=None)
    failed = {
        each["check_name"]: repr([each["exception"], each["exception"].__cause__])
        for each in results
        if each["status"] == "failed"
    }
    if name == "LoessRegressor":  # some checks have five or ten features
        failed = {check: problem for check, problem in failed.items() if "loess takes one to 4" not in problem}
    assert failed == {}
    if name != "LoessRegressor":
        estimator_checks.check_dataframe_column_names_consistency(name, estimator)


@pytest.mark.filterwarnings("ignore:the perceptron")
@pytest.mark.parametrize(
    ("estimator", "function"),
    [
        (estimators.LocalRegressor(tau=0.5), lambda: nf.lwr(X, Y, tau=0.5, weights=W)),
        (estimators.LoessRegressor(parametric="b"), lambda: nf.loess(X, Y, parametric="b", weights=W)),
        (estimators.PolynomialRegressor(), lambda: nf.polynomial(X, Y, weights=W)),
        (estimators.LocalClassifier(), lambda: nf.lwr(X, LABELS, family="binomial", weights=W)),
        (estimators.LogisticClassifier(), lambda: nf.logistic(X, LABELS, weights=W)),
        (estimators.PerceptronClassifier(), lambda: nf.perceptron(X, LABELS, weights=W)),
    ],
)
def test_same_answers_as_the_functions(estimator, function):
    fit = function()
    estimator.fit(X, Y if fit.family == "gaussian" else LABELS, sample_weight=W)
    assert_array_equal(estimator.predict(X), fit.predict(X) if fit.family == "gaussian" else fit.classify(X))
    if hasattr(estimator, "predict_proba"):
        assert_array_equal(estimator.predict_proba(X)[:, 1], fit.predict(X))
    if hasattr(estimator, "coef_"):
        assert_array_equal(np.append(estimator.intercept_, estimator.coef_), fit.coef)


def test_one_against_the_rest():
    classes = np.digitize(Y, [-1, 1])
    each = np.array([nf.logistic(X, classes == label).fitted for label in range(3)])
    assert_allclose(estimators.LogisticClassifier().fit(X, classes).predict_proba(X), (each / each.sum(axis=0)).T)


def test_dependent_columns_and_separation_give_one_warning():
    with pytest.warns(nf.NearfitWarning, match="left out c.*Firth") as caught:
        estimator = estimators.LogisticClassifier().fit(X.assign(c=X.a + X.b), X.a > 0)
    assert len(caught) == 1
    assert_allclose(estimator.coef_[0], [*nf.logistic(X, X.a > 0, firth=True).coef[1:], 0], atol=1e-7)


@pytest.mark.filterwarnings("ignore::nearfit.NearfitWarning")
@pytest.mark.parametrize(
    ("estimator", "y", "option", "worse", "better"),
    [
        (estimators.LocalRegressor(), Y, "tau", 9, 0.3),
        (estimators.LoessRegressor(), Y, "span", 9, 0.3),
        (estimators.PolynomialRegressor(), Y, "degree", 1, 3),
        (estimators.LocalClassifier(), LABELS, "tau", 9, 0.4),
        (estimators.LogisticClassifier(), Y > 1, "intercept", False, True),
        (estimators.PerceptronClassifier(shuffle=False), X.a + X.b > 1, "epochs", 1, 200),
    ],
)
def test_grid_search_of_a_pipeline_in_two_processes(estimator, y, option, worse, better):
    pipeline = make_pipeline(StandardScaler(), estimator)
    key = f"{pipeline.steps[1][0]}__{option}"
    search = GridSearchCV(pipeline, {key: [worse, better]}, n_jobs=2, cv=3, error_score="raise").fit(X, y)
    assert search.best_params_ == {key: better}


@pytest.mark.parametrize("library", [pd.DataFrame, pl.from_pandas])
@pytest.mark.parametrize("zone", [None, "Asia/Tokyo"])
def test_a_frame_with_dates(library, zone):
    frame = X.assign(a=pd.date_range("2024-01-01", periods=150, tz=zone))
    days = library(frame.assign(a=frame.a.dt.date))
    regressor = estimators.LocalRegressor(tau=[9, 1]).fit(library(frame), Y, sample_weight=W)
    assert_allclose(regressor.predict(days), nf.lwr(frame, Y, tau=["9d", 1], weights=W).fitted)
    classifier = estimators.LogisticClassifier().fit(library(frame), LABELS)
    assert_allclose(classifier.predict_proba(days)[:, 1], nf.logistic(frame, LABELS).fitted)
    with pytest.raises(ValueError, match="feature names should match"):
        classifier.predict(days[["b", "a"]])


@pytest.mark.parametrize("labels", [[7, -2], [-2.0, 7.0], [True, False]])
def test_the_larger_of_two_numbers_is_the_event(labels):
    estimator = estimators.LogisticClassifier().fit(X, y := np.where(Y > 0, *labels))
    assert estimator.classes_.tolist() == sorted(labels)
    assert_allclose(estimator.predict_proba(X)[:, 1], nf.logistic(X, y).fitted)
