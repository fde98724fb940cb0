"""`perceptron`, against its rule worked out row by row."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import nearfit as nf

LITERAL = {"standardize": False, "shuffle": False}
YEARS = np.arange(2001.0, 2021)


def by_the_rule(x, y, weights, rate, epochs, random=None):
    """θ after each visit, and the mistakes of each pass."""
    rows, theta, path, mistakes = np.c_[np.ones(len(x)), x], np.zeros(x.shape[1] + 1), [], []
    while len(mistakes) < epochs and mistakes[-1:] != [0]:
        mistakes.append(0)
        for i in random.permutation(len(x)) if random else range(len(x)):
            error = y[i] - (rows[i] @ theta >= 0)
            theta = theta + rate * weights[i] * error * rows[i]
            mistakes[-1] += error != 0
            path.append(theta)
    return np.array(path), mistakes


@pytest.mark.filterwarnings("ignore:the perceptron has not converged")
@given(
    st.integers(0, 10**6), st.integers(1, 11), st.integers(5, 60), st.booleans(), st.booleans(), st.sampled_from([0, 3])
)
def test_follows_the_rule(seed, columns, rows, standardize, shuffle, noise):
    random = np.random.default_rng(seed)
    x = random.normal(1, 3, (rows, columns)) if standardize else random.integers(-3, 4, (rows, columns)) * 1.0
    y, w = np.r_[0, 1, x[2:, 0] + noise * random.normal(size=rows - 2) > 0], random.integers(1, 4, rows)
    centred = x - np.average(x, 0, w)
    z = centred / np.sqrt(np.average(centred**2, 0, w)) if standardize else x
    path, mistakes = by_the_rule(z, y, w, 0.5, 8, np.random.default_rng(7) if shuffle else None)
    options = {"rate": 0.5, "epochs": 8, "standardize": standardize, "shuffle": shuffle, "seed": 7, "weights": w}
    fit, averaged = nf.perceptron(x, y, **options), nf.perceptron(x, y, average=True, **options)
    activations = path[:, :1] + path[:, 1:] @ z.T
    assert fit.history.tolist() == mistakes
    assert_allclose(averaged.coef[0] + x @ averaged.coef[1:], activations.mean(axis=0), atol=1e-9)
    assert w @ (fit.fitted != y) == min(((activations >= 0) != y) @ w)
    if fit.converged:
        assert_allclose(fit.coef[0] + x @ fit.coef[1:], activations[-1], atol=1e-9)


@pytest.mark.filterwarnings("ignore:the perceptron has not converged")
@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize(("rows", "columns"), [(1203, 1), (1501, 4), (2002, 7)])
def test_four_rows_at_once_follow_the_rule(rows, columns, shuffle):
    random = np.random.default_rng(rows)
    x, w = random.normal(1, 3, (rows, columns)), random.integers(1, 4, rows)
    y, centred = 1 * (x[:, 0] + 3 * random.normal(size=rows) > 0), x - np.average(x, 0, w)
    z = centred / np.sqrt(np.average(centred**2, 0, w))
    path, mistakes = by_the_rule(z, y, w, 0.5, 3, np.random.default_rng(7) if shuffle else None)
    options = {"rate": 0.5, "epochs": 3, "shuffle": shuffle, "seed": 7, "weights": w}
    fit, averaged = nf.perceptron(x, y, **options), nf.perceptron(x, y, average=True, **options)
    assert fit.history.tolist() == mistakes
    assert_allclose(averaged.linear_predictor(), np.c_[np.ones(rows), z] @ path.mean(axis=0), atol=1e-9)
    best = np.linalg.lstsq(np.c_[np.ones(rows), z], fit.linear_predictor())[0]
    assert np.abs(path - best).max(axis=1).min() < 1e-9
    assert_array_equal(fit.fitted, fit.predict(x))


def test_four_points():
    fit = nf.perceptron([[-2, -1], [-1, -2], [1, 2], [2, 1]], ["no", "no", "yes", "yes"])
    assert fit.converged
    assert fit.fitted.tolist() == [0, 0, 1, 1]
    assert fit.classify([[-5, 0], [5, 0]]).tolist() == ["no", "yes"]
    assert "0 rows misclassified" in fit.summary()


def test_it_stops_only_after_a_clean_pass():
    x = np.arange(1.0, 11)
    fit = nf.perceptron(x, x > 7, **LITERAL)
    assert (fit.history.size, fit.history.sum(), fit.history[-1], fit.coef.tolist()) == (5, 14, 0, [-8, 1])
    assert_array_equal(fit.fitted, x > 7)


def test_an_offset_needs_standardising():
    assert not nf.perceptron(YEARS, YEARS > 2010).residuals.any()
    with pytest.warns(nf.NearfitWarning, match="not converged.*standardize=True"):
        assert not nf.perceptron(YEARS, YEARS > 2010, standardize=False).converged


def test_overlapping_classes_get_the_best_weights_seen():
    with pytest.warns(nf.NearfitWarning, match="best weights seen") as caught:
        fit = nf.perceptron(np.arange(6.0), [0, 0, 1, 1, 0, 0])
    assert (len(caught), fit.converged, fit.history.size, fit.misclassified) == (1, False, 1000, 2)


def test_on_large_data_the_best_weights_are_near_the_best_possible():
    random = np.random.default_rng(0)
    x = random.normal(size=(100_000, 3))
    with pytest.warns(nf.NearfitWarning):
        fit = nf.perceptron(x, (x[:, 0] > 0) ^ (random.random(100_000) < 0.1), epochs=40)
    assert fit.misclassified < 12_000


def test_separable_sets_with_a_small_margin():
    for seed in range(100):
        random = np.random.default_rng(seed)
        x = random.normal(size=(random.integers(20, 2000), columns := random.integers(1, 12))) * random.uniform(
            0.3, 3, columns
        )
        normal = random.normal(size=columns)
        distance = x @ normal / np.linalg.norm(normal)
        distance -= np.quantile(distance, random.uniform(0.2, 0.8))
        clear = np.abs(distance) >= 0.01 * np.linalg.norm(x, axis=1).max()
        fit = nf.perceptron(x[clear], distance[clear] > 0)
        assert fit.converged
        assert not fit.residuals.any()


def test_constant_and_huge_columns():
    x = np.c_[np.full(20, 0.1), YEARS * 1e200]
    assert not nf.perceptron(x, YEARS > 2010).residuals.any()
    with pytest.raises(ValueError, match="overflows; use standardize=True"):
        nf.perceptron(x, YEARS > 2010, **LITERAL)


def test_shares_are_refused():
    with pytest.raises(ValueError, match="two classes, but it has 3"):
        nf.perceptron([1, 2, 3], [0, 0.5, 1])
