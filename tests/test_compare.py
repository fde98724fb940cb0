"""`compare`, and `anova` on global fits."""

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import signal, special, stats

import nearfit as nf

RANDOM = np.random.default_rng(3)
X, OTHER = RANDOM.uniform(-2, 2, (2, 60))
Y = X**3 + RANDOM.normal(size=60)
CLASSES = RANDOM.random(60) < special.expit(2 * X)


def test_verdicts():
    fits = [nf.polynomial(X, Y, degree=degree) for degree in (1, 3, 15)]
    ranking = nf.compare(*fits, nf.lwr(X, Y, tau=2), nf.lwr(X, Y, tau=0.08), nf.linear(X[:, None] ** [1, 2, 3], Y))
    assert ranking.best.trace == 4
    assert np.all(np.diff(ranking.validation) > -1e-12)
    verdicts = dict(zip(ranking.fits, ranking.verdict.tolist(), strict=True))
    assert [verdicts[fit] for fit in (fits[0], fits[2])] == ["underfits", "overfits"]
    assert sorted(verdicts.values()) == ["about as good", "best", "overfits", "overfits", "underfits", "underfits"]
    assert "lwr, tau 0.08" in str(ranking)


@pytest.mark.parametrize(("model", "options"), [(nf.polynomial, {"degree": 4}), (nf.lwr, {"tau": 0.4})])
def test_validation_leaves_out_each_row(model, options):
    w = 1 + np.arange(60) % 3
    fit = model(X, Y, weights=w, **options)
    without = [model(X, Y, weights=w * (np.arange(60) != i), **options).residuals[i] for i in range(60)]
    ranking = nf.compare(fit)
    assert_allclose([*ranking.training, *ranking.validation], np.average(np.square([fit.residuals, without]), 1, w))


def test_a_logistic_fit_takes_one_newton_step_away_from_each_row():
    fit, design, without = nf.logistic(X, CLASSES), sm.add_constant(X), []
    for i, others in enumerate(1 - np.eye(60)):
        information = design.T * (others * fit.fitted * (1 - fit.fitted)) @ design
        without.append(design[i] @ (fit.coef + np.linalg.solve(information, others * fit.residuals @ design)))
    expected = fit.deviance / 60, -2 * stats.bernoulli.logpmf(CLASSES, special.expit(without)).mean()
    assert_allclose([*nf.compare(fit).training, *nf.compare(fit).validation], expected)


def test_a_fit_through_every_row_is_not_flattered():
    x, y = X[:9], Y[:9]
    ranking = nf.compare(nf.polynomial(x, y, degree=8), nf.polynomial(x, y, degree=3))
    assert ranking.best.degree == 3
    assert ranking.verdict[1] == "overfits"


def test_serially_correlated_rows_are_left_out_in_blocks():
    x = np.linspace(0, 1, 600)
    y = 3 * x + signal.lfilter([1], [1, -0.8], np.random.default_rng(0).normal(0, 0.3, 600))
    ranking = nf.compare(nf.lwr(x, y, tau=0.003), nf.linear(x, y))
    assert "blocks" in ranking.method
    assert ranking.best.name == "linear"


@pytest.mark.filterwarnings("ignore:the perceptron has not converged")
def test_a_perceptron_is_compared_by_its_mistakes():
    fit = nf.perceptron(X, CLASSES, epochs=20)
    ranking = nf.compare(fit, nf.logistic(OTHER, CLASSES))
    assert ranking.best is fit
    assert (ranking.loss, ranking.training[0]) == ("share misclassified", fit.misclassified / 60)


def test_fits_of_other_data_are_refused():
    with pytest.raises(ValueError, match=r"same rows.*60 rows and another 59"):
        nf.compare(nf.linear(X, Y), nf.linear(X[1:], Y[1:]))
    with pytest.raises(ValueError, match="one or more fits"):
        nf.compare([nf.linear(X, Y)])


def test_anova_of_nested_least_squares():
    small, large = (sm.OLS(Y, np.vander(X, terms)).fit() for terms in (2, 4))
    test = nf.anova(nf.polynomial(X, Y, degree=3), nf.linear(5 - X, Y))
    assert_allclose(
        [test.statistic, test.p_value, test.df_numerator, test.df_denominator], [*large.compare_f_test(small), 56]
    )


def test_anova_of_nested_logistic_fits():
    small, large = nf.logistic(X, CLASSES), nf.logistic(np.c_[OTHER, X], CLASSES)
    assert nf.anova(small, large).p_value == pytest.approx(stats.chi2.sf(small.deviance - large.deviance, 1))


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (lambda: nf.polynomial(OTHER, Y, degree=3), "nested"),
        (lambda: nf.polynomial(X, Y, degree=3, ridge=1), "unpenalised"),
        (lambda: nf.linear(X, Y), "differ"),
        (lambda: nf.loess(X, Y), "compare takes any"),
    ],
)
def test_anova_refuses_what_it_cannot_test(other, message):
    with pytest.raises(ValueError, match=message):
        nf.anova(nf.linear(X, Y), other())
