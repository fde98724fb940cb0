"""Dask input against the same rows in memory."""

import contextlib
import pickle

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import lfilter

import nearfit as nf
from nearfit.core.partitions import Partitions
from nearfit.core.warnings import collected_warnings
from nearfit.local.summarised import median, summary
from nearfit.workflows.chunked import groups as chunked_groups

RANDOM, ROWS = np.random.default_rng(7), 30_000
X = RANDOM.normal(size=(ROWS, 3))
NOISE, W = 0.3 * RANDOM.standard_t(4, ROWS), RANDOM.lognormal(size=ROWS) * (RANDOM.random(ROWS) > 0.01)
Y = np.sin(2 * X[:, 0]) + NOISE
CUTS = 7000, 0, 1, 12_999, 10_000, 0
FRAME = pd.DataFrame(
    {
        "x": X[:, 0],
        "z": X[:, 1],
        "y": Y,
        "w": W,
        "day": pd.Timestamp("2024-01-01", tz="Europe/Paris") + pd.to_timedelta(np.arange(ROWS)[::-1], "h"),
        "site": np.where(np.arange(ROWS) == ROWS - 2, "rare", RANDOM.choice(["east", "west", "north"], ROWS)),
        "k": RANDOM.integers(4, size=ROWS),
        "sold": np.where(Y + RANDOM.logistic(size=ROWS) > 0, "yes", "no"),
    }
)
PREDICTORS = {
    "normal": X[:, 0],
    "sorted": np.sort(X[:, 0]),
    "skewed": np.exp(2 * X[:, 0]),
    "heavy tails": X[:, 0] / X[:, 1],
    "tied": X[:, 0].round(1),
    "clustered": X[:, 0].round() + 1e-7 * X[:, 1],
    "far from zero": 1e9 + X[:, 0],
    "one far row": np.append(X[1:, 0], 1e15),
}


def lazy(values, cuts=CUTS):
    return da.from_array(values, chunks=(cuts, *values.shape[1:]))


def frame(table=FRAME):
    return dd.from_pandas(table, npartitions=5, sort=False)


def assert_same_where_unflagged(fit, whole, queries, bound):
    with collected_warnings():
        for points in None, queries:
            flags, values = dask.compute(fit.flags(points), fit.predict(points))
            exact = flags & nf.Flag.APPROXIMATE == 0
            assert np.isfinite(values).all()
            assert exact.mean() > (0.99 if points is None else 0.3)
            assert_allclose(values[exact], whole.predict(points)[exact], rtol=1e-11, atol=bound)


@contextlib.contextmanager
def counting_passes():
    passes, total = [], Partitions.total
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Partitions, "total", lambda self, *rest: (passes.append(len(self.parts)), total(self, *rest))[1])
        yield passes


# lwr


@pytest.mark.parametrize("kind", PREDICTORS)
@pytest.mark.parametrize(
    "options", [{"tau": 0.1}, {"tau": 0.3, "degree": 2, "neighbors": 7}, {"tau": 1e4, "robust": 2}]
)
def test_lwr_on_any_x(kind, options):
    x = PREDICTORS[kind]
    fit, whole = nf.lwr(lazy(x), lazy(Y), weights=lazy(W), **options), nf.lwr(x, Y, weights=W, **options)
    assert_same_where_unflagged(fit, whole, np.median(x) + np.linspace(-6, 6, 61), 1e-8)
    assert fit._summary.x.size < ROWS / 2


@settings(max_examples=15)
@given(st.lists(st.integers(0, 3000), max_size=20), st.integers(0, 3), st.booleans(), st.integers(0, 2))
def test_lwr_for_any_chunking(edges, degree, in_order, robust):
    x, cuts = np.sort(X[:3000, 0]) if in_order else X[:3000, 0], tuple(np.diff([0, *sorted(edges), 3000]).tolist())
    y, options = np.sin(2 * x) + NOISE[:3000], {"tau": 0.4, "degree": degree, "robust": robust, "neighbors": 8}
    fit = nf.lwr(lazy(x, cuts), lazy(y, cuts), **options)
    assert_same_where_unflagged(fit, nf.lwr(x, y, **options), np.linspace(-5, 5, 21), 1e-8)


@pytest.mark.parametrize(
    ("x", "options"),
    [
        (X[:, :2], {"tau": 0.4}),
        (X[:, :2], {"tau": [0.5, 30], "degree": 2, "neighbors": 12}),
        (np.c_[X[:, 0], X[:, 1] > 0], {"tau": 0.4, "robust": 1}),
        (X + 2, {"tau": 2.0}),
    ],
)
def test_lwr_on_several_predictors(x, options):
    fit = nf.lwr(lazy(x), lazy(Y), **options)
    assert_same_where_unflagged(fit, nf.lwr(x, Y, **options), 2 * X[:50, ::-1][:, : x.shape[1]], 1e-6)
    assert fit._summary.x.shape[1] < ROWS


def test_a_query_that_needs_rows_is_flagged_and_announced():
    x = RANDOM.random(ROWS)
    fit = nf.lwr(lazy(x), lazy(3 * x + 0.01 * NOISE), tau=0.05)
    assert_array_equal(fit.flags([0.5, 9]) & nf.Flag.APPROXIMATE > 0, [False, True])
    with pytest.warns(nf.NearfitWarning, match="at 1 point of 2, the exact fit would need rows"):
        assert_allclose(fit.predict([0.5, 3])[0], 1.5, atol=1e-3)


def test_a_first_chunk_may_lack_a_level():
    table = FRAME.assign(half=np.where(FRAME.index < ROWS / 2, "early", "late"))
    fit, whole = (nf.lwr("y ~ x + half", each, tau=0.5) for each in (frame(table), table))
    assert_allclose(fit.predict(table[::999]), whole.predict(table[::999]), atol=1e-6)


def test_a_misleading_first_chunk_costs_no_digits():
    y = np.where(np.arange(ROWS) < 7000, 1e12, Y)
    x = np.where(np.arange(ROWS) < 7000, X[:, 0] - 100, X[:, 0])
    queries = np.linspace(-2, 2, 9)
    assert_allclose(
        nf.lwr(lazy(x), lazy(y), tau=0.2).predict(queries), nf.lwr(x, y, tau=0.2).predict(queries), atol=1e-8
    )


@pytest.mark.parametrize("options", [{}, {"robust": 2}, {"weights": W}])
def test_statistics_and_bands_are_those_in_memory(options):
    y, queries = np.sin(2 * X[:, 0]) + np.exp(X[:, 0] / 3) * 0.3 * X[:, 1], np.linspace(-1.5, 1.5, 13)
    fit, whole = (nf.lwr(x, y, tau=0.15, **options) for x in (lazy(X[:, 0]), X[:, 0]))
    assert_allclose([fit.sigma, fit.trace, fit.df_residual], [whole.sigma, whole.trace, whole.df_residual], rtol=5e-3)
    assert_allclose(fit.derivative(queries), whole.derivative(queries), atol=1e-8)
    for kind in "confidence", "simultaneous", "prediction":
        for method in "classical", "sandwich", "corrected":
            ours, theirs = (each.interval(queries, kind=kind, method=method) for each in (fit, whole))
            assert_allclose(ours.upper - ours.lower, theirs.upper - theirs.lower, rtol=0.12)
    assert_allclose(fit.robustness_weights, whole.robustness_weights, atol=1e-8)


@pytest.mark.parametrize(("rho", "tau"), [(0.0, 0.5), (0.5, 0.5), (0.9, 0.05), (0.99, 0.05)])
def test_bands_allow_for_serial_correlation_and_not_for_bias(rho, tau):
    t = np.linspace(0, 10, 200_000)
    noise = 0.01 * lfilter([1], [1, -rho], np.random.default_rng(1).normal(size=t.size))
    fit = nf.lwr(da.from_array(t, 30_000), da.from_array(np.sin(t / 10) + noise, 30_000), tau=tau)
    true_se = 0.01 / (1 - rho) / np.sqrt(2 * np.sqrt(np.pi) * tau * 20_000)
    assert_allclose(fit.interval([4, 5, 6]).se, true_se, rtol=0.2)
    assert_allclose(fit.serial_correlation, rho, atol=0.06)


def test_few_tied_values_are_each_fitted():
    dose = RANDOM.integers(5, size=ROWS)
    fit = nf.lwr(lazy(dose), lazy((dose == 2) + 0.3 * X[:, 0]))
    assert_allclose(fit.predict(np.arange(5)), [0, 0, 1, 0, 0], atol=0.02)
    assert_allclose(fit.interval([2], method="sandwich").se, 0.3 / np.sqrt(ROWS / 5), rtol=0.1)


def test_many_tied_values_are_each_fitted():
    day, effects = np.arange(ROWS) % 300, RANDOM.normal(size=300)
    band = nf.lwr(lazy(day), lazy(effects[day] + X[:, 0])).interval(np.arange(300))
    assert np.mean((band.fit - effects) ** 2) < 0.015
    assert np.median(band.se) == pytest.approx(0.1, rel=0.1)


@pytest.mark.parametrize(
    ("x", "y"),
    [
        (np.arange(ROWS) % 12, np.where(np.arange(ROWS) % 12 >= 9, 1, 0.1) * X[:, 0]),
        (X[:, 1] + 5, np.where(X[:, 1] > 0, 1, 0.01) * X[:, 0]),
        (X[:, 1] + 5, np.where(np.arange(ROWS) == X[:, 1].argmax(), 1e9, X[:, 0])),
    ],
)
def test_bands_follow_uneven_noise(x, y):
    queries = [3, 4, 6] if x.dtype.kind == "f" else [2, 10]
    ours, theirs = (
        nf.lwr(each, y, tau=0.3 + 0.2 * (x.dtype.kind != "f")).interval(queries).se for each in (lazy(x), x)
    )
    assert_allclose(ours, theirs, rtol=0.1)


def test_rejected_rows_take_their_fit_from_those_that_keep_weight():
    x, y = X[:300, 0], Y[:300]
    fit = nf.lwr(da.from_array(x, 70), da.from_array(y, 70), tau=0.001, robust=1)
    assert_same_where_unflagged(fit, nf.lwr(x, y, tau=0.001, robust=1), x + 1e-4, 1e-8)


def test_automatic_tau_with_outliers_and_on_a_surface():
    truth = np.sin(2 * X[:, 0])
    spiked = np.where(np.arange(ROWS) % 50, Y, 1e6)
    assert np.mean((nf.lwr(lazy(X[:, 0]), lazy(spiked), robust=3).fitted.compute() - truth) ** 2) < 1e-3
    errors = [np.mean((np.asarray(nf.lwr(x, Y).fitted) - truth) ** 2) for x in (lazy(X[:, :2]), X[:, :2])]
    assert errors[0] < 1.2 * errors[1]


@pytest.mark.parametrize(
    "values", [np.abs(NOISE), np.abs(NOISE[:-1]).round(1), np.r_[np.zeros(500), np.full(500, 1e300)]]
)
@pytest.mark.parametrize("pilot", [np.abs(NOISE[:400]), np.full(400, 7.0)])
def test_the_median_of_chunks_is_exact(values, pilot, monkeypatch):
    monkeypatch.setattr(median, "_FEW", 10)
    sample = nf.polynomial(da.arange(values.size, chunks=7000), np.arange(values.size), degree=0).sample
    found = median.median_and_largest(sample, lambda rows: values[rows.y.astype(int)], pilot)
    assert found == (np.median(values), values.max())


# Global models

GLOBAL = [
    (nf.linear, "y ~ x + z + day", {"weights": "w"}),
    (nf.linear, "np.exp(y / 9) ~ np.log(x + 9) * site + C(k)", {"collinear": "drop"}),
    (nf.linear, "y ~ 0 + x + I(x**3)", {"ridge": "auto"}),
    (nf.linear, "y ~ bs(x, knots=[-1, 0, 1])", {}),
    (nf.polynomial, "y ~ x", {}),
    (nf.polynomial, "y ~ x + k", {"degree": 3, "ridge": "auto", "weights": "w"}),
    (nf.logistic, "sold ~ x + z + C(k)", {"weights": "w"}),
    (nf.logistic, "sold ~ x + site", {"firth": "auto"}),
    (nf.logistic, "I(y > 0) ~ x + z", {"ridge": "auto"}),
]


@pytest.mark.parametrize(("model", "formula", "options"), GLOBAL)
def test_global_models(model, formula, options):
    table = FRAME.assign(x=FRAME.x.where(FRAME.index % 97 > 0))
    fit, whole = (model(formula, each, missing="drop", **options) for each in (frame(table), table))
    assert fit.settings == pytest.approx(whole.settings)
    assert_allclose(fit.coef, whole.coef, rtol=1e-8, atol=1e-11)
    for name in "fitted", "residuals", "se", "loglik", "aic", "press", "r_squared", "deviance", "null_deviance":
        assert_allclose(getattr(fit, name, 0), getattr(whole, name, 0), rtol=1e-8, atol=1e-8, err_msg=name)
    kind = "confidence" if model is nf.logistic else "prediction"
    assert_allclose(fit.interval(kind=kind).upper, whole.interval(kind=kind).upper, atol=1e-8)
    assert_allclose(fit.coef_table(method="sandwich").se, whole.coef_table(method="sandwich").se, rtol=1e-7)
    assert fit.summary().splitlines()[:4] == whole.summary().splitlines()[:4]


@pytest.mark.parametrize(
    ("model", "left", "by"),
    [(nf.linear, "np.log(w)", None), (nf.logistic, "I(2 + (w > 1))", None), (nf.linear, "scale(y)", "k")],
)
def test_a_response_is_computed_from_the_rows_that_count(model, left, by):
    fit, clean = (model(f"{left} ~ x", each, weights="w", by=by) for each in (frame(), FRAME[W > 0]))
    assert_allclose(np.asarray(fit.residuals)[W > 0], clean.residuals, atol=1e-8)


def test_absent_rows_set_no_origin():
    table = FRAME.assign(w=1.0 * (FRAME.index < ROWS - 500))
    fit = nf.linear("y ~ np.sqrt(day)", frame(table), weights="w")
    assert_allclose(fit.coef, nf.linear("y ~ np.sqrt(day)", table[:-500]).coef, rtol=1e-8)


def test_ill_conditioned_coefficients_keep_their_digits():
    x, y = 1000 + X[:, 0], Y
    assert_allclose(nf.polynomial(lazy(x), lazy(y), degree=8).coef, nf.polynomial(x, y, degree=8).coef, rtol=1e-9)


def test_the_degree_is_chosen_by_blocks_under_serial_correlation():
    t = np.linspace(-1, 1, ROWS)
    fit = nf.polynomial(lazy(t), lazy(3 * t**3 + lfilter([0.1], [1, -0.9], X[:, 0])))
    assert (fit.degree, fit.selection.method[:18]) == (3, "leaving out blocks")
    assert fit.serial_correlation == pytest.approx(0.9, abs=0.02)


@pytest.mark.parametrize(
    ("x", "y"),
    [(X[:, :2], X[:, 0] > 0.3), (np.c_[X[:, 0], np.arange(ROWS) % 9000 == 5], (Y > 0) | (np.arange(ROWS) % 9000 == 5))],
)
def test_separation_is_found_as_in_memory(x, y):
    with pytest.raises(nf.SeparationError) as whole:
        nf.logistic(x, y)
    with pytest.raises(nf.SeparationError) as chunked:
        nf.logistic(lazy(x), lazy(y))
    assert str(chunked.value) == str(whole.value)


def test_one_row_on_the_wrong_side_is_no_separation():
    y = X[:, 0] > 0
    y[np.abs(X[:, 0] - 0.01).argmin()] = False
    assert_allclose(nf.logistic(lazy(X[:, 0]), lazy(y)).coef, nf.logistic(X[:, 0], y).coef, rtol=1e-7)


def test_classes_and_profiles():
    fit, whole = (nf.logistic("sold ~ x", each) for each in (frame(), FRAME))
    assert_array_equal(fit.classify().compute(), whole.classify())
    assert_allclose(fit.coef_table(method="profile").lower, whole.coef_table(method="profile").lower, rtol=1e-7)


@pytest.mark.parametrize(
    ("fit", "passes"),
    [
        (lambda x, y: nf.lwr(x[:, 0], y, tau=0.1), 1),
        (lambda x, y: nf.lwr(x[:, 0], y), 3),
        (lambda x, y: nf.lwr(x[:, 0], y, tau=0.1, robust=3), 7),
        (lambda x, y: nf.linear(x, y), 3),
        (lambda x, y: nf.polynomial(x[:, 0], y, degree=3), 3),
    ],
)
def test_the_number_of_passes(fit, passes):
    x, y = (da.concatenate([lazy(each)] * 2) for each in (X, Y))
    with counting_passes() as found:
        fit(x, y).summary()
    assert found.count(x.numblocks[0]) == passes


# The small fit


@pytest.mark.parametrize(
    "make",
    [
        lambda data: nf.lwr("y ~ day", data, tau="20d", robust=1),
        lambda data: nf.lwr("y ~ np.tanh(x)", data),
        lambda data: nf.lwr("y ~ x + z", data, tau=1.0, neighbors=6),
        lambda data: nf.polynomial("y ~ x", data),
        lambda data: nf.logistic("sold ~ x + z", data),
        lambda data: nf.linear("y ~ x", data, by="k"),
    ],
)
def test_a_fit_works_without_dask(make, tmp_path):
    import matplotlib.pyplot as plt

    fit, new = make(frame()), FRAME[:9]
    with dask.config.set(scheduler=lambda *_, **__: pytest.fail("it used the cluster")):
        with collected_warnings():
            fit.plot()
        plt.close("all")
        fit.save(tmp_path / "model")
        fit.report(tmp_path / "page.html")
        for other in nf.load(tmp_path / "model"), pickle.loads(pickle.dumps(fit)):
            assert_array_equal(other.interval(new).upper, fit.interval(new).upper)
            assert other.summary() == fit.summary()
            with pytest.raises(ValueError, match="needs the training rows"):
                other.fitted  # noqa: B018


@pytest.mark.parametrize("predictors", [1, 2])
def test_a_summary_does_not_grow_with_the_rows(predictors):
    points = (da.random.default_rng(0).random((rows, predictors), chunks=50_000) for rows in (50_000, 400_000))
    small, large = (len(pickle.dumps(nf.lwr(x, x[:, 0], tau=0.2))) for x in points)
    assert large < 1.05 * small


def test_a_local_likelihood_takes_lazy_points():
    x = np.linspace(0, 3, 200)
    fit, points = nf.lwr(x, np.arange(200) % 3 == 0, tau=1, family="binomial"), da.from_array(x, chunks=70)
    for ask in fit.predict, fit.derivative, lambda new: fit.interval(new).upper:
        assert_allclose(ask(points).compute(), ask(x), atol=1e-6)


def test_lazy_points_give_lazy_results(tmp_path):
    for start in range(0, ROWS, 3000):
        FRAME[start : start + 3000].to_parquet(tmp_path / f"{start:05}.parquet", index=False)
    data = dd.read_parquet(tmp_path)
    fit, whole = nf.lwr(data.x, data.y, tau=0.2), nf.lwr(FRAME.x, FRAME.y, tau=0.2)
    for lazily in fit.fitted, fit.predict(data), whole.predict(data.x), whole.interval(lazy(X[:, 0])).fit:
        assert isinstance(lazily, da.Array)
        assert_allclose(lazily, whole.fitted, atol=1e-8)
    assert_allclose(fit.local_coef(), whole.local_coef(), atol=1e-7)
    assert_allclose(data.assign(fit=fit.fitted).compute().fit, whole.fitted, atol=1e-8)
    with pytest.raises(ValueError, match="level"):
        fit.interval(level=95)


@pytest.mark.parametrize("by", [None, "k"])
def test_lazy_points_take_their_own_weights(by):
    table = FRAME.assign(w=FRAME.w + 0.1)
    data, fit = frame(table), nf.linear("y ~ x", table, by=by)
    expected = fit.interval(table, kind="prediction", weights=table.w).upper
    assert_allclose(fit.interval(data, 0.95, "prediction", None, data.w).upper, expected)


@pytest.mark.parametrize(("model", "options"), [(nf.lwr, {"tau": "9d"}), (nf.linear, {}), (nf.linear, {"by": "k"})])
def test_a_partition_without_any_date(model, options):
    table = FRAME.assign(day=FRAME.day.dt.date.where(FRAME.index // 6000 != 2, None))
    with dask.config.set({"dataframe.convert-string": False}):
        fit, whole = (model("y ~ day", each, missing="drop", **options) for each in (frame(table), table))
        assert_allclose(fit.fitted, whole.fitted, atol=1e-8)


# Groups


def test_groups_keep_the_order_of_their_categories():
    table = FRAME.assign(size=pd.Categorical.from_codes(FRAME.k % 3, ["small", "medium", "large"]))
    assert list(nf.linear("y ~ x", frame(table), by="size")) == ["small", "medium", "large"]


@pytest.mark.parametrize("batch", [10**6, 9000])
@pytest.mark.parametrize(
    ("model", "formula"),
    [(nf.lowess, "y ~ day"), (nf.logistic, "sold ~ x"), (nf.perceptron, "I(x > 0) ~ np.sign(x) + z")],
)
def test_groups(model, formula, batch, monkeypatch):
    monkeypatch.setattr(chunked_groups, "BATCH_ROWS", batch)
    table = FRAME.assign(k=FRAME.k.where(FRAME.index != 4), z=FRAME.z.where(FRAME.index != 9))
    with collected_warnings() as remarks:
        fits, whole = (model(formula, each, by=["site", "k"], missing="drop") for each in (frame(table), table))
        assert remarks[: len(remarks) // 2] == remarks[len(remarks) // 2 :]
        assert (list(fits), fits.failed, fits.ungrouped) == (list(whole), whole.failed, 1)
        assert_allclose(fits.residuals.compute(), whole.residuals, atol=1e-10)
        assert_allclose(fits.predict(table[:99]), whole.predict(table[:99]), atol=1e-10)
        assert_allclose(fits["west", 2].predict(table[:5]), whole["west", 2].predict(table[:5]), atol=1e-10)
        assert fits.summary() == whole.summary()


@pytest.mark.parametrize(
    ("model", "formula", "options", "batch"),
    [
        (nf.lwr, "y ~ day", {"robust": 1}, 10**6),
        (nf.lwr, "y ~ x + z", {}, 600),
        (nf.loess, "y ~ x", {"span": "auto"}, 600),
        (nf.polynomial, "y ~ x", {}, 600),
    ],
)
def test_groups_choose_only_once(model, formula, options, batch, monkeypatch):
    monkeypatch.setattr(chunked_groups, "BATCH_ROWS", batch)
    table = FRAME[:1000]
    fits, whole = (model(formula, each, by="k", weights="w", **options) for each in (frame(table), table))
    expected, summaries = whole.interval(kind="prediction").upper, [fit.summary() for fit in whole.values()]
    monkeypatch.setattr("nearfit.core.selection._choose", None)
    assert_array_equal(fits.interval(kind="prediction").upper.compute(), expected)
    assert [fit.summary() for fit in fits.values()] == summaries


def test_groups_of_arrays_and_their_limits(monkeypatch, tmp_path):
    monkeypatch.setattr(chunked_groups, "BATCH_ROWS", 9000)
    k = FRAME.k.to_numpy()
    fits = nf.lwr(lazy(X[:, 0]), lazy(Y), tau=0.3, by=lazy(k))
    assert_allclose(fits.interval().upper, nf.lwr(X[:, 0], Y, tau=0.3, by=k).interval().upper, atol=1e-10)
    with pytest.raises(ValueError, match="too many rows to be saved together"):
        fits.save(tmp_path / "model")
    monkeypatch.setattr(chunked_groups, "MOST_IN_A_GROUP", 5000)
    with pytest.raises(ValueError, match=r"the group 0 has 7,\d+ rows"):
        nf.lowess(lazy(X[:, 0]), lazy(Y), by=lazy(k))


# Bad input


@pytest.mark.parametrize("model", [nf.lwr, nf.linear, nf.logistic])
@pytest.mark.parametrize("by", [None, "k"])
def test_a_missing_value_names_its_column_and_partition(model, by):
    with pytest.raises(ValueError, match="in partition 2, x has 1 missing or infinite value, the first at row 5;"):
        model("I(y > 0) ~ x", frame(FRAME.assign(x=FRAME.x.where(FRAME.index != 12_005))), by=by)


@pytest.mark.parametrize(
    ("model", "options", "instead"),
    [
        (nf.lowess, {}, "lwr with robust=3"),
        (nf.loess, {}, "lwr"),
        (nf.perceptron, {}, "logistic"),
        (nf.lwr, {"kernel": "tricube"}, "the Gaussian kernel"),
        (nf.lwr, {"family": "binomial"}, "logistic"),
        (nf.logistic, {"solver": "stochastic"}, 'solver="newton"'),
        (nf.calibration, {}, "lwr"),
    ],
)
def test_a_model_that_needs_all_rows_reads_none(model, options, instead):
    with (
        dask.config.set(scheduler=lambda *_, **__: pytest.fail("it read rows")),
        pytest.raises(ValueError, match=f"needs all the rows at once.*; use {instead}"),
    ):
        model(lazy(X[:, 0]), lazy(Y > 0), **options)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: nf.linear("y ~ center(x)", frame()), r"center\(x\) learns from all the rows"),
        (lambda: nf.linear("scale(y) ~ x", frame()), r"scale\(y\) depends on other rows"),
        (lambda: nf.linear("y ~ I(x - x.mean())", frame()), "depends on other rows"),
        (lambda: nf.linear("I(y - y.min()) ~ x", frame(FRAME.sort_values("y"))), "depends on other rows"),
        (lambda: nf.linear("np.cumsum(y) ~ x", frame()), "depends on other rows"),
        (lambda: nf.linear("y ~ np.log(x)", frame()), "undefined in some rows$"),
        (lambda: nf.linear([frame().x, frame().x ** 2], frame().y), "one matrix, frame or dictionary"),
        (lambda: nf.linear(FRAME[["x", "z"]], lazy(Y)), "Dask arrays throughout"),
        (lambda: nf.linear(lazy(X), np.ma.masked_greater(Y, 1)), "Dask arrays throughout"),
        (lambda: nf.linear("y ~ sight", frame()), "no column 'sight'"),
        (lambda: nf.logistic("site ~ x", frame()), "must have two classes, but it has 4"),
        (lambda: nf.linear(lazy(X), lazy(Y)[1:]), "30,000 rows but another has 29,999"),
        (lambda: nf.linear(frame().x, lazy(Y)), "Dask arrays throughout"),
        (lambda: nf.lwr(lazy(np.c_[X, Y]), lazy(Y)), "lwr on 4 predictors needs all the rows"),
        (lambda: nf.lwr(lazy(X)[:0], lazy(Y)[:0]), "no observations"),
        (lambda: nf.linear(lazy(X), lazy(Y), weights=0 * lazy(W)), "every row has a missing value or a weight of 0"),
        (lambda: nf.lwr(lazy(X[:, 0]), lazy(Y), tau=1).weights_at(0), "does not hold them"),
        (lambda: nf.compare(*(nf.polynomial(lazy(X[:, 0]), lazy(Y), degree=k) for k in (1, 2))), "training rows"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_a_summary_has_a_limit(monkeypatch):
    monkeypatch.setattr(summary, "MOST_POINTS", 20_000)
    with pytest.raises(ValueError, match="use a larger tau"):
        nf.lwr(lazy(X[:, 0]), lazy(Y), tau=1e-6)


@pytest.mark.parametrize("rows", [1, 2, 5, 40])
@pytest.mark.parametrize("model", [nf.lwr, nf.polynomial])
def test_few_rows(model, rows):
    with collected_warnings():
        fit = model(da.from_array(X[:rows, 0], 3), da.from_array(Y[:rows], 2))
        assert_allclose(fit.fitted, model(X[:rows, 0], Y[:rows], **fit.settings).fitted, atol=1e-8)
        assert f"rows       {rows}" in fit.summary()
