"""`lwr` and `loess` with binomial and Poisson families, against the definition."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, special

import nearfit as nf
from nearfit.local.likelihood.smoother import LikelihoodSmoother

pytestmark = pytest.mark.filterwarnings("ignore:.* too few")

ROWS = np.arange(60.0)
KERNELS = {
    "gaussian": lambda u: np.exp(-(u**2 - u.min() ** 2) / 2),
    "tricube": lambda u: (1 - u**3).clip(0) ** 3,
    "epanechnikov": lambda u: (1 - u**2).clip(0),
}
DESIGNS = {
    "normal": lambda random, shape: random.normal(size=shape),
    "skewed": lambda random, shape: random.lognormal(0, 0.7, shape),
    "clustered": lambda random, shape: random.integers(-4, 5, shape) / 2 + 0.05 * random.normal(size=shape),
    "tied": lambda random, shape: random.normal(size=shape).round(1),
    "correlated": lambda random, shape: random.normal(size=(shape[0], 1)) + 0.3 * random.normal(size=shape),
}


def mean_and_variance(family, eta):
    return (
        (special.expit(eta), special.expit(eta) * special.expit(-eta)) if family == "binomial" else (np.exp(eta),) * 2
    )


def by_definition(x, y, w, query, kernel, degree, family, held=False):
    """θ about the query, the variance of its intercept, and the strength of Firth's penalty.

    If the penalty's leverages are `held`, they are those of a constant θ.
    """
    offsets, used = x - query, kernel > 1e-40
    powers = [
        each
        for order in range(degree + 1)
        for each in itertools.combinations_with_replacement(range(query.size), order)
    ]
    design, y, kernel = np.array([offsets[used][:, each].prod(axis=1) for each in powers]).T, y[used], kernel[used]
    weights = kernel * w[used]

    def at(theta, strength):
        eta = (design @ theta).clip(-700, 300)
        mean, variance = mean_and_variance(family, eta)
        information = design.T * (weights * variance) @ design
        objective = weights @ (y * eta - (np.logaddexp(0, eta) if family == "binomial" else mean))
        slope = weights * (y - mean)
        if strength and held:
            gains = strength * weights * np.sum(design @ np.linalg.inv(design.T * weights @ design) * design, axis=1)
            trials = gains * (family == "binomial")
            objective += gains @ eta / 2 - trials @ np.logaddexp(0, eta)
            slope += gains / 2 - trials * mean
        elif strength:
            leverages = weights * variance * np.sum(design @ np.linalg.pinv(information) * design, axis=1)
            objective += strength * np.linalg.slogdet(information)[1] / 2
            slope += strength * leverages * (0.5 - mean * (family == "binomial"))
        return objective, slope @ design, information, variance

    def climb(strength):
        theta = np.zeros(len(powers))
        for _ in range(300):
            objective, gradient, information, _ = at(theta, strength)
            step = np.linalg.lstsq(information, gradient, rcond=1e-15)[0]
            while not at(theta + step, strength)[0] >= objective - 1e-13 * abs(objective):
                step /= 2
            theta += step / (2 if strength else 1)  # the plain information understates the penalised curvature
            if np.abs(step).max() < 1e-7:
                break
        polished = optimize.root(lambda each: at(each, strength)[1], theta, tol=1e-14).x
        return polished if abs(polished[0] - theta[0]) < 1e-3 else theta

    theta = climb(0)
    information = at(theta, 0)[2]
    exists = (
        np.linalg.eigvals(np.linalg.solve(design.T * weights @ design, information)).real.min()
        > 1e-12 * information[0, 0]
    )
    if strength := max(1 - information[0, 0] * exists, 0):
        theta = climb(strength)
    _, _, information, variance = at(theta, 0)
    return theta, np.sum(kernel * weights * variance * (design @ np.linalg.inv(information)[0]) ** 2), strength


def draw(family, eta, random, trials=1):
    mean = mean_and_variance(family, eta)[0]
    return random.binomial(trials, mean) / trials if family == "binomial" else random.poisson(mean) * 1.0


def test_ordinary_windows():
    y = np.arange(60) * 7 % 10 < 2 + ROWS / 10
    fit = nf.loess(ROWS, y, family="binomial", degree=1, surface="direct", span=0.5)
    assert_allclose(fit.fitted[[0, 30, 59]], [0.3330852193, 0.5491059732, 0.8185313838], atol=5e-9)
    assert fit.classify([0, 59]).tolist() == [False, True]


def test_windows_of_one_class():
    y = (ROWS >= 30) ^ np.isin(ROWS, [27, 32])
    fit = nf.loess(ROWS, y, family="binomial", degree=1, surface="direct", span=0.25)
    assert_allclose(fit.fitted[[29, 30, 5, 55]], [0.446209399, 0.553790601, 0.083077692, 0.920609150], atol=1e-8)
    assert_allclose(fit.fitted[21:24], [0.1026, 0.0965, 0.0809], atol=5e-5)
    assert (fit.flags()[[5, 29, 30, 55]] & nf.Flag.FIRTH).tolist() == [32, 0, 0, 32]
    assert np.abs(np.diff(fit.predict(np.linspace(15, 45, 3001)))).max() < 0.005
    assert "Firth's penalty" in fit.summary()


@given(
    st.integers(0, 10**6),
    st.sampled_from(list(DESIGNS)),
    st.sampled_from(list(KERNELS)),
    st.sampled_from(["binomial", "poisson"]),
    st.sampled_from([(300, 1), (6000, 1), (900, 2), (900, 3)]),
    st.integers(0, 2),
    st.sampled_from([1, 4]),
)
def test_every_window_is_as_defined(seed, design, kernel, family, shape, degree, slope):
    random = np.random.default_rng(seed)
    x, w = DESIGNS[design](random, shape), random.integers(1, 4, shape[0])
    y, tau = draw(family, slope * np.sin(2 * x[:, 0]) - 1, random, w), random.uniform(0.3, 1, shape[1]) * shape[1]
    tau *= 0.5 if kernel == "gaussian" else 1.5
    fit = nf.lwr(x, y, tau=tau, degree=degree, kernel=kernel, family=family, weights=w)
    rows = np.argsort(x[:, 0])[np.linspace(0, shape[0] - 1, 7).astype(int)]
    coefficients, band, flags = fit.local_coef(x[rows]), fit.interval(x[rows], method="classical"), fit.flags(x[rows])
    for k in np.flatnonzero(~flags & nf.Flag.LOWER_DEGREE):
        weights = KERNELS[kernel](np.linalg.norm((x - x[rows[k]]) / tau, axis=1))
        theta, variance, strength = by_definition(x, y, w, x[rows[k]], weights, degree, family)
        mean, slope = mean_and_variance(family, theta[0])
        assert bool(flags[k] & nf.Flag.FIRTH) == bool(strength)
        if not strength:  # with the penalty there can be several peaks, of which another search may find another
            assert_allclose([band.fit[k], fit.fitted[rows[k]]], mean, rtol=1e-7, atol=1e-7)
            assert_allclose([band.se[k], *coefficients[k]], [slope * np.sqrt(variance), *theta], rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("family", ["binomial", "poisson"])
@pytest.mark.parametrize(
    ("kernel", "tau", "degree"), [("gaussian", 0.05, 0), *(("tricube", 0.15, each) for each in range(3))]
)
def test_the_penalty_fades_in_as_information_runs_out(family, kernel, tau, degree):
    x = np.linspace(0, 1, 4000)
    y = draw(family, 2 - 20 * x, np.random.default_rng(0))
    fit, strengths = nf.lwr(x, y, tau=tau, kernel=kernel, family=family, degree=degree), []
    for row in range(1100, 4000, 150):
        weights = KERNELS[kernel](np.abs(x - x[row]) / tau)
        theta, _, strength = by_definition(x[:, None], y, np.ones(4000), x[row, None], weights, degree, family)
        assert fit.fitted[row] == pytest.approx(mean_and_variance(family, theta[0])[0], abs=2e-8)
        strengths.append(strength)
    assert min(strengths) == 0
    assert max(strengths) > 0.99


@pytest.mark.parametrize("family", ["binomial", "poisson"])
@pytest.mark.parametrize("degree", [1, 2])
def test_gaussian_windows_of_one_class_give_one_continuous_curve(family, degree):
    x = np.sort(np.random.default_rng(0).uniform(-2, 2, 2000))
    y = (x > 1.5) * 1.0
    fit = nf.lwr(x, y, tau=0.03, degree=degree, family=family)
    for row in range(0, 1500, 150):
        weights = KERNELS["gaussian"](np.abs(x - x[row]) / 0.03)
        theta = by_definition(x[:, None], y, np.ones(2000), x[row, None], weights, degree, family, held=True)[0]
        assert fit.fitted[row] == pytest.approx(mean_and_variance(family, theta[0])[0], abs=1e-7)
    curve = fit.predict(np.linspace(-1.9, 1, 30_000))
    assert np.abs(np.diff(curve)).max() < 0.01 * curve.mean()


@pytest.mark.parametrize(("kernel", "tau"), [("gaussian", 0.3), ("tricube", 1.0)])
def test_large_separated_windows_are_decided_at_their_edge(kernel, tau):
    x = np.sort(np.random.default_rng(0).uniform(-2, 2, 6000))
    y, edge = (x > 0.3) * 1.0, np.searchsorted(x, 0.3)
    line, parabola = (nf.lwr(x, y, tau=tau, kernel=kernel, family="binomial", degree=each) for each in (1, 2))
    for row in edge + np.array([-300, -5, -1, 0, 2, 300]):
        weights = KERNELS[kernel](np.abs(x - x[row]) / tau)
        theta = by_definition(x[:, None], y, np.ones(6000), x[row, None], weights, 1, "binomial")[0]
        assert_allclose([line.fitted[row], parabola.fitted[row]], special.expit(theta[0]), atol=1e-7)
    assert_array_equal(line.classify(), y)


def test_a_narrow_island_of_one_class_is_not_passed_over():
    x = np.linspace(0, 1, 20_000)
    y = np.abs(x - 0.4) < 0.004
    assert_array_equal(nf.loess(x, y, family="binomial", surface="direct").classify(), y)


@pytest.mark.parametrize(
    ("design", "family", "predictors", "tau", "degree", "slope"),
    [
        ("normal", "binomial", 2, 1.5, 1, 1),
        ("tied", "poisson", 2, 20, 2, 1),
        ("clustered", "binomial", 2, 3, 1, 6),
        ("skewed", "poisson", 3, 30, 1, 1),
    ],
)
def test_crowds_of_rows_and_of_queries_are_as_defined(design, family, predictors, tau, degree, slope):
    random = np.random.default_rng(0)
    x, w = DESIGNS[design](random, (12_000, predictors)), random.integers(1, 4, 12_000)
    y = draw(family, slope * np.sin(x[:, 0]) + np.cos(x[:, 1]), random, w)
    fit = nf.lwr(x, y, tau=tau, degree=degree, family=family, weights=w)
    for queries in x, x[:1000] + 0.01:
        band, coefficients = fit.interval(queries, method="classical"), fit.local_coef(queries)
        for k in range(5):
            weights = KERNELS["gaussian"](np.linalg.norm((x - queries[k]) / tau, axis=1))
            theta, variance, _ = by_definition(x, y, w, queries[k], weights, degree, family)
            mean, gain = mean_and_variance(family, theta[0])
            assert_allclose(band.fit[k], mean, rtol=1e-7, atol=1e-7)
            assert_allclose([band.se[k], *coefficients[k]], [gain * np.sqrt(variance), *theta], rtol=1e-5, atol=1e-6)
    assert fit._counts._stand_ins


@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_the_derivative_is_that_of_the_interpolated_surface(family):
    x = np.random.default_rng(0).normal(size=(3000, 2)) * [1, 50]
    y = draw(family, np.sin(2 * x[:, 0]) + x[:, 1] / 100, np.random.default_rng(1))
    fit, inside = nf.loess(x, y, span=0.3, family=family), x[:200] / 2
    differences = [(fit.predict(inside + step) - fit.predict(inside - step)) / 2e-6 for step in 1e-6 * np.eye(2)]
    direct = nf.loess(x, y, span=0.3, family=family, surface="direct")
    is_direct = np.abs(fit.predict(inside) - direct.predict(inside)) < 1e-6  # in cells where the blend fails
    expected = np.where(is_direct[:, None], direct.derivative(inside), np.transpose(differences))
    assert is_direct.mean() < 0.1
    assert_allclose(fit.derivative(inside), expected, rtol=1e-5, atol=1e-8)


def test_the_rows_are_searched_once(monkeypatch):
    searches, search = [], LikelihoodSmoother._as_defined
    monkeypatch.setattr(LikelihoodSmoother, "_as_defined", lambda *given: searches.append(given[0]) or search(*given))
    fit = nf.lwr(ROWS[::-1], ROWS % 3 == 0, tau=8, family="binomial")
    fit.summary(), fit.fitted, fit.interval(), fit.derivative(), fit.classify(ROWS[::-1])
    assert sum(each.counts.family.name == "BINOMIAL" for each in searches) == 1


def test_serial_correlation_is_found_as_in_least_squares():
    random = np.random.default_rng(0)
    x, y = np.arange(1500.0), np.cumsum(random.random(1500) < 0.25) % 2
    found = nf.lwr(x, y, tau=100, family="binomial").serial_correlation
    assert found == pytest.approx(nf.lwr(x, y, tau=100).serial_correlation, abs=1e-5)
    assert found == pytest.approx(0.5, abs=0.07)


@pytest.mark.parametrize("family", ["binomial", "poisson"])
@pytest.mark.parametrize(
    "model",
    [
        lambda *data, **options: nf.lwr(*data, tau=1e6, **options),
        lambda *data, **options: nf.loess(*data, span=1e9, degree=1, **options),
    ],
)
def test_a_vast_window_is_the_global_fit(family, model):
    sm = pytest.importorskip("statsmodels.api")
    x = np.random.default_rng(0).normal(size=(500, 2))
    y = draw(family, x @ [1, -0.5], np.random.default_rng(1))
    theirs = sm.GLM(y, sm.add_constant(x), getattr(sm.families, family.title())()).fit(tol=1e-12)
    fit = model(x, y, family=family)
    assert_allclose([*fit.fitted, fit.deviance], [*theirs.mu, theirs.deviance], rtol=1e-6)
    assert_allclose(
        fit.derivative(x[:3]), np.outer(theirs.family.variance(theirs.mu[:3]), theirs.params[1:]), rtol=1e-6
    )
    if fit.name == "lwr":
        band, frame = fit.interval(method="classical"), theirs.get_prediction().summary_frame()
        assert_allclose([band.se, band.lower, band.upper], frame.iloc[:, 1:].T, rtol=1e-5)
        assert fit.trace == pytest.approx(3)


@pytest.mark.parametrize("predictors", [1, 2])
def test_the_interpolated_surface_follows_the_direct_one(predictors):
    x = np.random.default_rng(0).uniform(-2, 2, (2000, predictors))
    y = draw("binomial", np.sin(2 * x).sum(axis=1), np.random.default_rng(1))
    one, other = (
        nf.loess(x, y, span=0.4, family="binomial", surface=each).interval(x[:300])
        for each in ("interpolate", "direct")
    )
    assert np.mean(np.abs(one.fit - other.fit)) < np.mean(other.se) / 2
    assert np.mean(np.abs(one.se / other.se - 1)) < 0.05 * predictors


def test_a_steep_surface_is_blended_from_a_finer_tree():
    random = np.random.default_rng(0)
    x = random.normal(size=(4000, 2))
    y = draw("binomial", 12 * x.sum(axis=1), random)
    blended, direct = (nf.loess(x, y, family="binomial", surface=each) for each in ("interpolate", "direct"))
    gaps = np.abs(blended.interval(x[:200]).fit - direct.predict(x[:200]))
    assert blended._curve._finer
    assert gaps.mean() < 0.005
    assert gaps.max() < 0.125  # half a unit of η, where the mean is steepest


def test_a_blend_that_is_off_does_not_move_the_boundary_between_separated_classes():
    x = np.random.default_rng(0).normal(size=(10_000, 2))
    classes = x.sum(axis=1) > 0
    near = np.flatnonzero((x[:, 1] > 0.7) & (np.abs(x.sum(axis=1) - 0.1) < 0.04))
    assert near.size > 20
    assert nf.loess(x, classes, family="binomial").predict(x[near]).min() > 0.99


def test_a_blend_is_tried_in_the_gap_between_two_classes():
    random = np.random.default_rng(0)
    classes = np.arange(1000) % 2
    x = random.normal(size=(1000, 2)) + np.outer(classes, [2, -8])
    gap = random.normal(size=(200, 2)) + np.array([1, -4])
    blended, direct = (nf.loess(x, classes, family="binomial", surface=each) for each in ("interpolate", "direct"))
    assert_allclose(blended.predict(gap), direct.predict(gap), atol=0.125)


def test_a_blend_on_a_line_is_tried_in_its_sparse_tail():
    random = np.random.default_rng(17)
    x = random.normal(size=15_000)
    y, near = random.poisson(3 * (x > 1)), np.linspace(1.2, 3.5, 200)
    blended, direct = (nf.loess(x, y, family="poisson", surface=each) for each in ("interpolate", "direct"))
    assert_allclose(np.log(blended.predict(near)), np.log(direct.predict(near)), atol=0.5)


@pytest.mark.parametrize("design", ["counts", "clusters"])
def test_blended_errors_follow_the_direct_ones(design):
    random = np.random.default_rng(1 if design == "counts" else 0)
    if design == "counts":
        x = np.c_[random.normal(size=800), random.poisson(0.7, 800)]
        y = random.poisson(np.exp(x @ [0.7, 0.3]))
    else:
        x = 0.3 * random.normal(size=(800, 2)) + random.uniform(-10, 10, (5, 2))[random.integers(5, size=800)]
        y = random.poisson(np.exp(np.sin(x[:, 0])))
    blended, direct = (nf.loess(x, y, family="poisson", surface=each) for each in ("interpolate", "direct"))
    assert blended.trace == pytest.approx(direct.trace, rel=0.2)
    assert blended.sigma == pytest.approx(direct.sigma, rel=0.02)
    assert np.quantile(np.abs(np.log(blended.interval().se / direct.interval().se)), 0.99) < 0.5


def test_a_finer_tree_is_fitted_only_where_the_first_fails():
    random = np.random.default_rng(0)
    x = random.normal(size=(5000, 2))
    fit = nf.loess(x, draw("binomial", np.sin(2 * x).sum(axis=1), random), span=0.3, family="binomial")
    finer, points = fit._curve._finer, fit._data.x
    inside, outside = (points.compress(finer._in_region(points) == side, axis=1) for side in (True, False))
    assert 0 < inside.shape[1] < outside.shape[1]
    assert_allclose(
        finer.with_errors._blended(inside)[0], replace(finer, region=None).with_errors._blended(inside)[0], atol=1e-6
    )
    some = outside[:, :50].copy()
    assert_allclose(finer.at(some).coefficients[0], finer.direct.afresh(some).coefficients[0], atol=1e-6)


def test_the_default_band_covers_the_true_probability():
    covered = []
    for seed in range(20):
        random = np.random.default_rng(seed)
        x = random.uniform(-2, 2, 2000)
        band, truth = (
            nf.lwr(x, draw("binomial", 2 * np.sin(2 * x), random), family="binomial").interval(),
            special.expit(2 * np.sin(2 * x)),
        )
        assert np.all((band.lower > 0) & (band.lower <= band.fit) & (band.fit <= band.upper) & (band.upper < 1))
        covered.append(np.mean((band.lower < truth) & (truth < band.upper)))
    assert 0.92 < np.mean(covered) < 0.98


def test_the_sandwich_allows_for_overdispersed_counts():
    random = np.random.default_rng(0)
    fit = nf.lwr(random.uniform(size=3000), random.negative_binomial(2, 1 / 9, 3000), tau=0.2, family="poisson")
    assert_allclose([fit.sigma, *fit.interval([0.5]).se / fit.interval([0.5], method="classical").se], 3, rtol=0.07)


@pytest.mark.parametrize("family", ["binomial", "poisson"])
@pytest.mark.parametrize(
    ("model", "parameter", "given"), [(nf.lwr, "tau", [0.1, 0.2, 0.4, 0.8]), (nf.loess, "span", [0.1, 0.2, 0.4, 0.8])]
)
@pytest.mark.parametrize("shape", [(1500, 1), (20_000, 1), (600, 2)])
def test_automatic_smoothing_is_near_the_best(family, model, parameter, given, shape):
    errors = []
    for random in map(np.random.default_rng, range(6 if shape == (1500, 1) else 1)):  # small samples vary the most
        x = random.uniform(-2, 2, shape)
        eta = 1.5 * np.sin(2 * x[:, 0]) - 0.5
        y, truth = draw(family, eta, random), mean_and_variance(family, eta[:500])[0]
        fits = [model(x, y, family=family, **{parameter: each}) for each in ("auto", *given)]
        errors.append([np.mean((fit.predict(x[:500]) - truth) ** 2) for fit in fits])
    assert np.mean(errors, axis=0)[0] < 1.6 * np.mean(errors, axis=0).min()


def test_a_rare_class_sets_the_smoothing_of_a_surface():
    random = np.random.default_rng(1)
    x = random.uniform(-2, 2, (60_000, 2))
    eta = 1.2 * np.sin(2 * x[:, 0]) - 5.5
    fit = nf.lwr(x, draw("binomial", eta, random), family="binomial")
    assert np.mean(np.abs(fit.local_coef(x[:100])[:, 0] - eta[:100])) < 0.3  # a plane is off by 0.8


@pytest.mark.parametrize("seed", [0, 1])
def test_a_bend_is_found_among_many_zeros(seed):
    random = np.random.default_rng(seed)
    x = random.uniform(-2, 2, (1000, 2))
    mean = np.exp(2 + 1.5 * np.sin(2 * x[:, 0]) + 0.3 * x[:, 1])
    fit = nf.lwr(x, random.poisson(mean) * (random.random(1000) < 0.2), family="poisson")
    assert np.std(fit.fitted - 0.2 * mean) < 0.6 * np.std(0.2 * mean)  # a plane leaves 0.9


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_an_interaction_is_found_among_idle_predictors(family):
    random = np.random.default_rng(1)
    x = random.uniform(-2, 2, (500 if family == "gaussian" else 1000, 4))
    eta = 2 * np.sin(2 * x[:, 0]) * np.sin(2 * x[:, 1])
    y = eta + random.normal(size=len(x)) if family == "gaussian" else draw(family, eta, random)
    tau = nf.lwr(x, y, family=family).tau
    assert tau[:2].max() < 0.6 < tau[2:].min()


def test_rates_have_the_dispersion_of_their_counts():
    random = np.random.default_rng(0)
    x, exposure = random.uniform(size=2000), random.integers(2000, 8000, 2000)
    counts = random.poisson(0.01 * np.exp(x) * exposure * random.gamma(4, 1 / 4, 2000))
    for unit in 1, 10_000:
        fit = nf.lwr(x, counts / (exposure / unit), weights=exposure / unit, tau=100, family="poisson")
        expected = fit.fitted * exposure / unit
        assert fit.sigma**2 == pytest.approx(np.sum((counts - expected) ** 2) / expected.sum(), rel=0.01)
        assert fit.interval([0.5]).se / fit.interval([0.5], method="classical").se == pytest.approx(fit.sigma, rel=0.05)


@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_weights_that_are_not_whole_add_no_precision_to_the_default_band(family):
    random = np.random.default_rng(0)
    x, weights = random.uniform(size=2000), random.uniform(900, 1100, 2000)
    y = draw(family, x, random)
    weighted, plain = (nf.lwr(x, y, weights=each, tau=0.2, family=family).interval([0.5]) for each in (weights, None))
    assert weighted.se == pytest.approx(plain.se, rel=0.05)


def test_stretches_of_one_class_are_not_serial_correlation():
    x, noise = np.random.default_rng(0).normal(size=(2, 20_000))
    assert nf.lwr(x, np.sin(2 * x) > 0.3 * noise, family="binomial").serial_correlation == 0


def test_doses_with_many_trials_keep_their_own_shares():
    dose = np.repeat([0.0, 1, 2, 4, 8], 400)
    y = np.arange(2000) % 400 < np.repeat([20, 300, 80, 380, 200], 400)
    assert_allclose(
        nf.lwr(dose, y, family="binomial").predict([0, 1, 2, 4, 8]), [0.05, 0.75, 0.2, 0.95, 0.5], atol=0.03
    )


@pytest.mark.parametrize("model", [nf.lwr, nf.loess])
@pytest.mark.parametrize(
    ("x", "y"),
    [
        (ROWS, ROWS > 30),
        (ROWS, ROWS == 7),
        (0 * ROWS, ROWS % 3 == 0),
        (ROWS // 30, ROWS % 3 == 0),
        (np.c_[ROWS, 0 * ROWS], ROWS % 7 < 3),
        (np.r_[ROWS[1:], 1e9], ROWS % 7 < 3),
        (ROWS[:2], ROWS[:2]),
    ],
)
@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_hard_data_give_finite_answers(model, x, y, family):
    fit = model(x, y, family=family)
    band = fit.interval()
    assert np.isfinite([band.fit, band.se, band.lower, band.upper]).all()
    assert np.all((band.fit >= 0) & (band.fit <= (1 if family == "binomial" else 2)))
    assert np.isfinite(fit.predict(x + 1e6)).all()
    assert (fit.flags(x + 1e10) & nf.Flag.OUTSIDE).all()
    assert family in fit.summary().lower()


@pytest.mark.parametrize("seed", [38, 55])
def test_an_answer_does_not_depend_on_the_other_queries(seed):
    random = np.random.default_rng(seed)
    x = np.exp(random.normal(size=(200, 2)))
    fit = nf.lwr(x, random.poisson(np.exp(2 * random.normal(size=200))), family="poisson", tau=0.5)
    sparse = x[np.argsort(-x.sum(axis=1))[:10]] * 0.9
    assert_allclose(fit.predict(sparse), [fit.predict([each])[0] for each in sparse], rtol=1e-6, atol=1e-9)
    assert seed != 38 or fit.predict(sparse)[3] == pytest.approx(8.2165, abs=1e-4)  # from 60-digit arithmetic


@pytest.mark.parametrize("surface", ["interpolate", "direct"])
def test_sparse_counts_do_not_run_away_between_the_rows(surface):
    random = np.random.default_rng(7)
    x, y = random.normal(size=(300, 2)), random.poisson(0.1, 300)
    grid = np.reshape(np.meshgrid(*np.linspace(x.min(axis=0), x.max(axis=0), 40).T), (2, -1)).T
    assert nf.loess(x, y, family="poisson", span=0.3, surface=surface).predict(grid).max() <= 2 * y.max()


def test_weights_that_add_up_to_1_are_relative():
    y = ROWS % 5 == 0
    assert_allclose(*(nf.lwr(ROWS, y, family="binomial", weights=each).fitted for each in (None, np.full(60, 1 / 60))))


def test_one_large_share_of_the_weight_does_not_penalise_the_rest():
    weights = np.where(np.arange(3000) == 0, 30.0, 1.0)
    x, y = np.arange(3000.0), np.arange(3000) % 10 == 0
    given, relative = (nf.lwr(x, y, tau=40, family="binomial", weights=each) for each in (weights, weights / 3029))
    assert not relative.flags().any()
    assert_allclose(relative.fitted, given.fitted, atol=1e-7)


def test_weights_below_1_are_trials_to_the_classical_band_as_in_logistic():
    y, weights = ROWS % 5 < ROWS / 20, 0.1 + ROWS / 200
    local, whole = nf.lwr(ROWS, y, tau=1e9, family="binomial", weights=weights), nf.logistic(ROWS, y, weights=weights)
    assert_allclose(
        [local.deviance, *local.interval(method="classical").se], [whole.deviance, *whole.interval().se], rtol=1e-6
    )
    assert nf.loess(ROWS, y, family="binomial", weights=weights).band_method == "sandwich"


def test_vast_weights_leave_no_nan():
    random = np.random.default_rng(8)
    x, y = np.exp(random.normal(size=(200, 2))), random.random(200) < 0.3
    assert np.isfinite(
        nf.lwr(x, y, family="binomial", tau=0.5, weights=10 ** random.uniform(0, 6, 200)).interval().se
    ).all()


def test_the_statistics_of_least_squares_are_absent():
    names = {"enp", "delta1", "delta2", "leverages", "pseudovalues", "with_approximate_trace"}
    assert names <= set(dir(nf.loess(ROWS, ROWS)))
    assert not names & set(dir(nf.loess(ROWS, ROWS, family="poisson")))


def test_all_counts_zero():
    fit = nf.lwr(ROWS, 0 * ROWS, tau=10, family="poisson")
    assert np.all((fit.fitted > 0) & (fit.fitted < 0.2) & (fit.flags() == nf.Flag.FIRTH))


@given(st.integers(0, 10**6), st.integers(-150, 150), st.sampled_from(["binomial", "poisson"]))
def test_units_order_and_grouping_change_nothing(seed, exponent, family):
    random = np.random.default_rng(seed)
    x, counts = random.normal(size=80), random.integers(0, 4, 80)
    y, order, scale = draw(family, x, random), random.permutation(np.repeat(np.arange(80), counts)), 10.0**exponent
    repeated = nf.lwr((9 - x[order]) * scale, y[order], tau=0.8 * scale, family=family)
    assert_allclose(repeated.fitted, nf.lwr(x, y, tau=0.8, weights=counts, family=family).fitted[order], atol=1e-6)


def test_threads_change_no_bit(monkeypatch):
    x = np.random.default_rng(0).normal(size=(3000, 2))
    y, results = draw("binomial", x[:, 0], np.random.default_rng(1)), []
    for threads in "13":
        monkeypatch.setenv("NEARFIT_THREADS", threads)
        fits = (
            nf.lwr(x[:, 0], y, family="binomial"),
            nf.loess(x[:, 0], y, family="binomial", surface="direct"),
            nf.loess(x, y, family="binomial"),
        )
        results.append([fit.interval().upper for fit in fits])
    assert_array_equal(*results)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda: nf.lwr(ROWS, ROWS - 2, family="poisson"),
            "y must hold counts, but has 2 negative values, the first at row 0",
        ),
        (lambda: nf.loess(ROWS, ROWS, family="binomial"), "two classes"),
        (lambda: nf.loess(ROWS, ROWS, family="poisson", robust=3), "robust passes need"),
        (lambda: nf.lwr(ROWS, ROWS, family="gamma"), "family must be one of"),
        (lambda: nf.lwr(ROWS, ROWS, family="poisson").interval(kind="prediction"), "for its mean only"),
        (
            lambda: (
                nf.lwr(
                    np.random.default_rng(0).normal(size=(400_000, 2)),
                    np.arange(400_000) % 2,
                    tau=2,
                    family="binomial",
                    kernel="tricube",
                ).fitted
            ),
            "too long; use loess",
        ),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()
