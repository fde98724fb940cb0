"""Automatic smoothing."""

from functools import partial
from pathlib import Path

import naive
import numpy as np
import pandas as pd
import pytest
from problems import problem
from scipy.signal import lfilter

import nearfit as nf


def error(fit, truth):
    return np.mean((fit.fitted - truth) ** 2)


def best_error(x, y, truth, taus):
    return min(error(nf.lwr(x, y, tau=tau), truth) for tau in taus)


def autoregressive(size, rho, seed=0):
    return lfilter([np.sqrt(1 - rho**2)], [1, -rho], np.random.default_rng(seed).normal(size=size))


@pytest.mark.parametrize("design", ["uniform", "ties"])
def test_validation_error_is_that_of_leaving_out_each_row(design):
    x, y, *_ = problem(design, 60, seed=3)
    weights = 1 + (np.round(x * 10) % 3)
    fit = nf.lwr(x, y, weights=weights, neighbors=5)
    assert fit.selection.method == "leaving out one row"
    for place in 0, 3, -1:
        tau = fit.selection.candidates[place]
        left_out = [
            naive.operator(x, weights * (np.arange(60) != i), q, naive.tau_at(x, q, tau, 5))[0] for i, q in enumerate(x)
        ]
        whole = naive.lwr_operator(x, x, tau, neighbors=5, weights=weights)
        for got, operator in ((fit.selection.validation_error, left_out), (fit.selection.training_error, whole)):
            assert got[place] == pytest.approx(np.average((y - operator @ y) ** 2, weights=weights), rel=1e-5)
        assert fit.selection.trace[place] == pytest.approx(np.trace(whole), rel=1e-5)


def test_correlated_noise_is_validated_by_blocks():
    x, rows = np.linspace(-2, 2, 1000), np.arange(1000)
    y = np.sin(2 * x) + 0.3 * autoregressive(1000, 0.6)
    fit = nf.lwr(x, y)
    block = int(fit.selection.method.split()[2])
    assert "on each side" in fit.summary()
    assert fit.serial_correlation == pytest.approx(0.6, abs=0.08)
    for place, tolerance in (3, 1e-5), (-1, 1e-2):  # wide windows take the block as lying at the query
        roots = (abs(rows - rows[:, None]) > block) * np.exp(
            -(((x - x[:, None]) / fit.selection.candidates[place]) ** 2) / 4
        )
        left_out = [np.polyfit(x - x[i], y, 1, w=roots[i])[1] for i in rows]
        assert fit.selection.validation_error[place] == pytest.approx(np.mean((y - left_out) ** 2), rel=tolerance)


@pytest.mark.parametrize("size", [2000, 200_000])
@pytest.mark.parametrize("rho", [0, 0.5])
def test_the_choice_is_near_the_best(size, rho):
    x = np.linspace(-2, 2, size)
    y = np.sin(2 * x) + 0.3 * autoregressive(size, rho)
    fit = nf.lwr(x, y)
    assert error(fit, np.sin(2 * x)) < 1.3 * best_error(x, y, np.sin(2 * x), np.geomspace(0.01, 0.3, 15))
    assert fit.serial_correlation == pytest.approx(rho, abs=0.07)


@pytest.mark.parametrize("truth", [lambda x: np.sin(12_000 * x), lambda x: 30.0 * np.exp(-(((x - 0.4) / 4e-5) ** 2))])
def test_pooling_does_not_hide_fine_structure(truth):
    x = np.linspace(0, 1, 100_000)
    y = truth(x) + 0.2 * np.random.default_rng(0).normal(size=x.size)
    assert error(nf.lwr(x, y), truth(x)) < 1.3 * best_error(x, y, truth(x), np.geomspace(1e-5, 1e-4, 7))


@pytest.mark.parametrize("model", [nf.lwr, partial(nf.lowess, span="auto", robust=0), partial(nf.loess, span="auto")])
@pytest.mark.filterwarnings("ignore::nearfit.NearfitWarning")
def test_a_few_doses_are_not_blurred_together(model):
    x, means = np.repeat([1.0, 2, 3, 4, 5], 2000), np.array([0, 1, 4, 4.5, 5])
    fit = model(x, np.repeat(means, 2000) + np.random.default_rng(0).normal(size=x.size))
    band = fit.interval([1, 2, 3, 4, 5], level=0.999)
    np.testing.assert_allclose(band.fit, means, atol=0.07)
    assert ((band.lower < means) & (means < band.upper)).all()


def test_a_robust_choice_ignores_a_huge_outlier():
    x, y, *_ = problem("uniform", 1000, outlier=True)
    for fit in nf.lwr(x, y, robust=3), nf.lowess(x, y, span="auto"):
        assert error(fit, np.sin(2 * x)) < 0.006


@pytest.mark.parametrize("seed", range(10))
def test_the_curve_stays_in_range_between_sparse_points(seed):
    random = np.random.default_rng(seed)
    x = random.lognormal(size=400)
    y = np.sin(2 * x) + 0.3 * random.normal(size=400)
    fit = nf.lwr(x, y)
    curve = fit.predict(np.linspace(x.min(), x.max(), 1000))
    assert fit.neighbors >= 4
    assert y.min() <= curve.min() <= curve.max() <= y.max()


def test_the_default_follows_the_seasons_and_a_year_the_trend():
    table = pd.read_csv(Path(__file__).parents[1] / "examples" / "co2.csv").dropna()
    assert np.std(nf.lwr(table.date, table.co2).residuals) < 0.4
    assert (nf.lwr(table.date, table.co2, tau="365d").derivative() > 0).all()


@pytest.mark.parametrize("noise", [1e-2, 1e-4, 1e-8])
@pytest.mark.parametrize("copies", [1, 300])
def test_the_bias_of_a_pilot_on_precise_data_is_not_serial_correlation(noise, copies):
    x = np.repeat(np.linspace(-3, 3, 100), copies)
    y = np.sin(2 * x) + noise * np.sqrt(copies) * np.random.default_rng(0).normal(size=x.size)
    assert nf.lwr(x, y).serial_correlation == 0


WEEK = np.array([0.2, 0.4, 0.5, 0.6, 0.8, -1.1, -1.4])


def wave(period):
    return lambda t: np.sin(2 * np.pi * t / period)


@pytest.mark.parametrize(
    ("steps", "ties", "period", "shape", "noise", "rho"),
    [
        (730, 20, 7, lambda t: WEEK[t % 7], 1.0, 0),
        (120, 50, 7, wave(7), 0.3, 0),
        (730, 1, 7, wave(7), 0.3, 0),
        (5000, 1, 7, wave(7), 1.0, 0),  # shorter than the first stretches
        (144, 1, 12, lambda t: (1 + t / 70) * wave(12)(t) + 0.3 * wave(6)(t), 0.1, 0),
        (730, 1, 12, lambda t: 2 * wave(12)(t), 1.0, 0.9),
        (2000, 1, 24, wave(24), 0.5, 0.7),
    ],
)
def test_a_regular_cycle_is_followed_and_is_not_noise(steps, ties, period, shape, noise, rho):
    x = np.repeat(np.arange(steps), ties)
    truth = 2 * np.sin(5 * x / steps) + shape(x)
    y = truth + noise * autoregressive(x.size, rho)
    fit = nf.lwr(x, y)
    band, taus = fit.interval(), np.geomspace(1 if ties == 1 else 0.25, 60, 20)
    assert error(fit, truth) < 1.3 * best_error(x, y, truth, taus)
    assert fit.serial_correlation == pytest.approx(rho, abs=0.07)
    assert np.mean((band.lower < truth) & (truth < band.upper)) > 0.88
    assert f"a cycle that repeats {round((steps - 1) / period)} times" in fit.selection.method


@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_classes_and_counts_follow_a_cycle(family):
    random, x = np.random.default_rng(0), np.repeat(np.arange(364), 30 if family == "binomial" else 1)
    truth = 1 / (1 + np.exp(-WEEK[x % 7])) if family == "binomial" else 50 * np.exp(WEEK[x % 7] + x / 364)
    y = random.random(x.size) < truth if family == "binomial" else random.poisson(truth)
    fit = nf.lwr(x, y, family=family)
    assert error(fit, truth) < 0.4 * error(nf.lwr(x, y, tau=7, family=family), truth)
    assert fit.serial_correlation == 0


def test_a_cycle_is_followed_on_calendar_months_with_some_missing():
    random, month = np.random.default_rng(0), np.arange(240)
    dates, truth, kept = np.datetime64("2000-01") + month, wave(12)(month), random.random(240) < 0.85
    fit = nf.lwr(dates[kept], (truth + 0.3 * random.normal(size=240))[kept])
    assert error(fit, truth[kept]) < 0.06
    assert fit.serial_correlation == 0


def test_a_faint_cycle_is_smoothed_away_and_named():
    x = np.arange(2000)
    fit = nf.lwr(x, np.sin(x / 300) + 0.3 * wave(7)(x) + autoregressive(2000, 0.6))
    assert fit.tau > 30
    assert "cycle" in fit.summary()


@pytest.mark.parametrize("rho", [-0.5, 0, 0.6, 0.95])
def test_noise_is_not_taken_for_a_cycle(rho):
    x = np.linspace(-2, 2, 300)
    fits = (nf.lwr(x, np.sin(2 * x) + 0.3 * autoregressive(300, rho, seed)) for seed in range(20))
    assert not any("cycle" in fit.selection.method for fit in fits)


@pytest.mark.parametrize("size", [100, 10_000])
def test_a_curve_on_very_skewed_x_is_not_taken_for_correlated_noise(size):
    random = np.random.default_rng(0)
    x = random.lognormal(0, 2, size)
    truth = np.sin(np.log(x))
    fit = nf.lwr(x, truth + 0.3 * random.normal(size=size))
    assert fit.serial_correlation == 0
    assert np.std(fit.fitted - truth) < 0.2


def test_the_sparse_tail_does_not_decide_the_bandwidth_under_correlated_noise():
    random = np.random.default_rng(0)
    x, noise = np.sort(random.lognormal(0, 1.5, 2000)), lfilter([0.24], [1, -0.6], random.normal(size=2000))
    fit = nf.lwr(x, np.log1p(x) + noise)
    band = fit.interval()
    assert fit.serial_correlation == pytest.approx(0.6, abs=0.1)
    assert np.mean((band.lower < np.log1p(x)) & (np.log1p(x) < band.upper)) > 0.85
