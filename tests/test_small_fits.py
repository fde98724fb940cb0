"""The short cuts for small fits and for groups, against the definitions and the general path."""

import signal
import threading

import naive
import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from problems import problem, problems

import nearfit as nf
from nearfit.core.jit import kernel
from nearfit.core.ranks import median
from nearfit.core.threads import elementwise, in_turns, out_of_turn
from nearfit.local import models
from nearfit.local.engines.flags import Flag
from nearfit.local.robust import read_passes
from nearfit.local.running import moving_sum

pytestmark = pytest.mark.filterwarnings("ignore::nearfit.NearfitWarning")

SPANS = st.sampled_from([0.02, 0.1, 0.3, 1.0])


@given(problems([5, 40, 300]), SPANS, st.integers(1, 3))
def test_each_pass_equals_the_definition(case, span, passes):
    before, fit = (nf.lowess(case.x, case.y, span=span, robust=n, weights=case.weights) for n in (passes - 1, passes))
    assume(fit._small and before._small)
    assert_allclose(fit.robustness_weights, naive.bisquare(before.residuals, case.y), rtol=0, atol=1e-6)
    weights = fit.robustness_weights * (1 if case.weights is None else case.weights)
    operator = naive.lowess_operator(case.x, case.x[case.rows], span, weights)
    assert naive.excess_error(fit.fitted[case.rows], operator, case.y) <= 1


@given(problems([60, 1200, 4096]), SPANS, st.integers(0, 4))
def test_one_call_gives_the_bits_of_the_sweep(case, span, passes):
    quick, general = (nf.lowess(case.x, case.y, span=span, robust=passes, weights=case.weights) for _ in range(2))
    assume(quick._small and np.unique(case.x).size == case.x.size)  # NumPy adds up ties in another order
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(models, "in_one_call", lambda *_: None)
        patch.setattr("nearfit.local.smoother._FEW", 0)
        patch.setattr("nearfit.local.smoother._WORTH_A_SWEEP", 0)
        assert_array_equal(quick.fitted, general.fitted)
        assert_array_equal(quick.robustness_weights, general.robustness_weights)
        assert_array_equal(quick.flags(), general.flags())


@pytest.mark.parametrize("design", ["uniform", "normal", "regular", "lognormal", "ties"])
@pytest.mark.parametrize("size", [100, 1000])
def test_ordinary_data_takes_one_call(design, size):
    x, y, *_ = problem(design, size)
    assert nf.lowess(x, y, span=0.3)._small


def test_hard_cases_are_handed_back():
    x = np.arange(50.0)
    spike = nf.lowess(x, x + 100 * (x == 20), span=0.3)
    assert spike._small is None
    assert_allclose(spike.fitted, x, atol=1e-9)


@pytest.mark.parametrize(("levels", "span"), [(5, 0.1), (5, 0.3), (1, 0.5), (12, 0.1), (10**6, 0.01)])
def test_points_that_are_alone_in_their_windows(levels, span, monkeypatch):
    random = np.random.default_rng(levels)
    x, y, weights = random.integers(levels, size=200) / 10, random.normal(size=200), random.lognormal(size=200)
    quick = nf.lowess(x, y, span=span, weights=weights)
    assert quick._small
    assert (quick.flags() & Flag.LOWER_DEGREE).any()
    monkeypatch.setattr(models, "in_one_call", lambda *_: None)
    general = nf.lowess(x, y, span=span, weights=weights)
    assert_allclose(quick.fitted, general.fitted, rtol=0, atol=1e-10)
    assert_allclose(quick.robustness_weights, general.robustness_weights, rtol=0, atol=1e-9)
    assert_array_equal(quick.flags(), general.flags())


@pytest.mark.parametrize("levels", [2, 3, 7])
def test_rounding_does_not_decide_which_levels_share_their_noise(levels):
    random = np.random.default_rng(levels)
    x, y = random.integers(levels, size=900), random.standard_t(2, 900)
    orders = [random.permutation(900) for _ in range(8)]
    errors = [nf.lowess(x[order], y[order], span=0.05).interval(range(levels)).se for order in orders]
    assert_allclose(errors, [errors[0]] * 8, rtol=1e-9)


@kernel
def compiled_median(values):
    return median(values)


@given(st.lists(st.integers(0, 4) | st.floats(0, 1e200), min_size=1, max_size=60), st.integers(1, 5))
def test_the_median(values, repeats):
    values = np.array(values * repeats, float)
    assert compiled_median(values.copy()) == np.median(values)


@given(st.lists(st.integers(0, 6), min_size=1, max_size=20), st.sampled_from([1, 300]))
def test_the_default_passes(values, repeats):
    y = np.array(values * repeats, float)
    counts = np.unique(y, return_counts=True)[1]
    assert read_passes(None, y) == (0 if counts.size <= 2 or 2 * counts.max() >= y.size else 3)


@pytest.mark.parametrize("half", [0, 3, 70_000, 10**6])
def test_long_moving_sums(half):
    values = np.random.default_rng(0).integers(100, size=300_001)
    before, rows = np.r_[0, np.cumsum(values)], np.arange(values.size)
    expected = before[np.minimum(rows + half + 1, values.size)] - before[np.maximum(rows - half, 0)]
    assert_array_equal(moving_sum(values, half), expected)


@pytest.mark.parametrize("size", [0, 5, 100_001])
def test_elementwise(size):
    a, b = np.random.default_rng(0).normal(size=(2, size))
    assert_array_equal(elementwise(np.hypot, a, b), np.hypot(a, b))


@pytest.mark.parametrize("design", ["cauchy", "ties"])
def test_far_rows_among_many(design):
    x, y, *_ = problem(design, 80_000)
    x[:2] = x.max() + 1
    gaps = np.diff(points := np.unique(x), prepend=-np.inf, append=np.inf)
    is_far = (np.minimum(gaps[:-1], gaps[1:]) > 8 * 0.1)[points.searchsorted(x)]
    assert is_far.any()
    assert_array_equal(nf.lwr(x, y, tau=0.1).flags() & Flag.FAR > 0, is_far)


COLUMNS = {
    "floats": lambda x, g: x,
    "integers": lambda x, g: (1000 * x).astype(int),
    "integers that are big in one group": lambda x, g: (1000 * x).astype(int) + 2**60 * (g == 1),
    "dates": lambda x, g: np.datetime64("2020-01-01") + (1e9 * x + 1e12 * g).astype("m8[us]"),
    "some missing": lambda x, g: np.where(x > 1.5, np.nan, x),
}


@pytest.mark.parametrize("kind", COLUMNS)
@pytest.mark.parametrize("model", [nf.lowess, nf.loess, nf.linear])
def test_a_group_has_the_bits_of_its_rows_alone(kind, model, monkeypatch):
    x, y, weights, *_ = problem("normal", 9000, weighted=True)
    g = np.minimum(np.random.default_rng(1).geometric(0.5, x.size), 7)
    frame = pd.DataFrame({"x": COLUMNS[kind](x, g), "y": y, "w": weights**0.1, "g": g})
    expected = np.empty(x.size)
    for _, part in frame.groupby("g"):
        expected[part.index] = model("y ~ x", part, weights="w", missing="drop").fitted
    for threads in "1", "3":
        monkeypatch.setenv("NEARFIT_THREADS", threads)
        groups = model("y ~ x", frame, by="g", weights="w", missing="drop")
        assert list(groups) == [*range(1, 8)]
        assert_array_equal(groups.fitted, expected)


def test_an_interrupt_leaves_no_thread_waiting_for_its_turn(monkeypatch):
    monkeypatch.setenv("NEARFIT_THREADS", "3")

    def work(task):
        with out_of_turn():
            if task > 50 and threading.current_thread() is threading.main_thread():
                signal.raise_signal(signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        in_turns(work, range(10**6))
    together = threading.Barrier(3, timeout=60)
    assert sorted(in_turns(lambda _: together.wait(), range(3))) == [0, 1, 2]
