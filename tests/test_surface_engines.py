"""Every engine for several predictors against the definition."""

from functools import partial
from typing import NamedTuple
from unittest import mock

import naive
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from problems import DESIGNS

import nearfit as nf
from nearfit.local.engines.lattice import Lattice, Mesh, Placed
from nearfit.local.engines.matrices import product
from nearfit.local.engines.search import kth_distances
from nearfit.local.engines.shapes import FAINTEST
from nearfit.local.engines.sums import Windows
from nearfit.local.several.direct import Job
from nearfit.local.several.estimator import ScatteredEstimator
from nearfit.local.solve import Want

pytestmark = pytest.mark.filterwarnings("ignore::nearfit.NearfitWarning")

EVERY_BLOCK = mock.patch("nearfit.local.several.estimator._CROWDED", 0)
KERNELS = "gaussian", "tricube", "epanechnikov", "uniform"
CLOUDS = {
    name: lambda r, n, d, draw=draw: r.permuted([draw(r, n) for _ in range(d)], axis=1).T
    for name, draw in DESIGNS.items()
} | {
    "correlated": lambda r, n, d: r.normal(size=(n, 1)) + 10 ** r.uniform(-4, -1) * r.normal(size=(n, d)),
    "blobs": lambda r, n, d: (
        r.uniform(-2, 2, (5, d))[r.integers(5, size=n)] + 10 ** r.uniform(-3, -1) * r.normal(size=(n, d))
    ),
    "ring": lambda r, n, d: (x := r.normal(size=(n, d))) / np.linalg.norm(x, axis=1)[:, None] + 0.01 * r.random((n, d)),
    "levels": lambda r, n, d: np.c_[r.integers(3, size=n), r.normal(size=(n, d - 1))],
}


class Problem(NamedTuple):
    x: np.ndarray
    y: np.ndarray
    weights: np.ndarray | None
    queries: np.ndarray  # rows at the edge and elsewhere, points beside them, and one beyond the data
    tau: np.ndarray


def problem(cloud, size, predictors, seed=0, tau=0.5, offset=0.0, outlier=False, weighted=False):
    r = np.random.default_rng(seed)
    x, units = CLOUDS[cloud](r, size, predictors), 10 ** r.uniform(-3, 3, predictors)
    y = np.sin(2 * x).sum(axis=1) + 0.3 * r.standard_t(4, size)
    y[0] += 1e13 * outlier
    rows = x[[0, x[:, 0].argmin(), x.sum(axis=1).argmax(), r.integers(size)]]
    queries = np.r_[rows, rows[2:] + tau * r.normal(size=(2, predictors)), [x.max(axis=0) + 0.3]]
    weights = 10 ** r.uniform(-6, 6, size) if weighted else None
    return Problem(
        (x + offset) * units, y, weights, (queries + offset) * units, tau * units * r.uniform(1, 2, predictors)
    )


def problems(size, predictors, outliers=(False, True)):
    return st.builds(
        problem, st.sampled_from(sorted(CLOUDS)), st.just(size), st.sampled_from(predictors), st.integers(0, 10**6),
        st.sampled_from([0.1, 0.4, 1.5, 30]), st.sampled_from([0.0, 1e7]), st.sampled_from(outliers), st.booleans(),
    )  # fmt: skip


def assert_exact(fit, case, values, chosen, most_gain=np.inf):
    options = {name: fit.settings[name] for name in ("kernel", "degree", "neighbors")}
    for query, value in zip(case.queries[chosen], values[chosen], strict=True):
        operator = naive.surface_operator(case.x, query, case.tau, weights=case.weights, **options)[:1]
        assert naive.excess_error(value, operator, case.y, share=1e-6) <= 1 or np.abs(operator).sum() > most_gain


def only(engine, **options):
    """Run one engine whatever it costs, and leave NaN where it is in doubt."""

    def run(estimator, job):
        getattr(estimator, engine)(job, **options)
        job.table[:, job.doubtful] = np.nan

    return mock.patch.multiple(ScatteredEstimator, _attempts=lambda self, job: iter([partial(run, self)]))


def vouched_for(fit, case, engine, **options):
    with only(engine, **options), EVERY_BLOCK:
        values = fit.predict(case.queries)
        return values, np.isfinite(values) & (fit.flags(case.queries) & nf.Flag.LOWER_DEGREE == 0)


@given(
    problems(150, [2, 3, 5], outliers=[False]), st.sampled_from(KERNELS), st.integers(0, 2), st.sampled_from([None, 25])
)
def test_any_answer_is_exact_or_flagged(case, kernel, degree, neighbors):
    degree = min(degree, 1) if case.tau.size > 3 else degree
    fit = nf.lwr(case.x, case.y, tau=case.tau, kernel=kernel, degree=degree, neighbors=neighbors, weights=case.weights)
    values = fit.predict(case.queries)
    assert np.isfinite(values).all()
    # The manual excepts fits that extrapolate so far that they multiply the noise by more than this gain.
    assert_exact(fit, case, values, fit.flags(case.queries) & nf.Flag.LOWER_DEGREE == 0, most_gain=1e5)


@pytest.mark.parametrize("cloud", ["uniform", "normal", "lognormal", "gap"])
@pytest.mark.parametrize("kernel", ["gaussian", "tricube"])
def test_a_huge_outlier_excuses_nothing(cloud, kernel):
    case = problem(cloud, 400, 2, tau=0.2, outlier=True)
    fit = nf.lwr(case.x, case.y, tau=case.tau, kernel=kernel, neighbors=10)
    assert_exact(fit, case, fit.predict(case.queries), slice(None))


@given(problems(200, [2, 3, 5]), st.sampled_from(KERNELS), st.integers(0, 2), st.sampled_from([15, 30]))
def test_blocked_engine_vouches_only_for_exact_answers(case, kernel, degree, depth):
    degree = min(degree, 1) if case.tau.size > 3 else degree
    fit = nf.lwr(case.x, case.y, tau=case.tau, kernel=kernel, degree=degree, weights=case.weights)
    alone = case._replace(queries=case.queries[2:3])  # so that distant rows are left out
    for each in case, alone:
        assert_exact(fit, each, *vouched_for(fit, each, "_in_blocks", depth=depth))


@given(problems(150, [2, 2, 3]), st.integers(0, 2))
def test_lattice_vouches_only_for_exact_answers(case, degree):
    fit = nf.lwr(case.x, case.y, tau=case.tau, degree=degree, weights=case.weights)
    assert_exact(fit, case, *vouched_for(fit, case, "_on_lattice"))


@given(problems(1500, [2]), st.integers(0, 1))
@settings(max_examples=settings().max_examples // 2)
def test_stand_ins_vouch_only_for_exact_answers(case, degree):
    case = case._replace(queries=case.queries[2:])
    fit = nf.lwr(case.x, case.y, tau=case.tau, degree=degree, weights=case.weights)
    assert_exact(fit, case, *vouched_for(fit, case, "_on_stand_ins"))


@pytest.mark.parametrize(("cloud", "tau"), [("levels", 0.1), ("clusters", 0.1), ("lognormal", 1e5)])
def test_stand_ins_serve_windows_that_are_too_flat_for_the_lattice(cloud, tau):
    case = problem(cloud, 30_000, 2, tau=tau)
    fit = nf.lwr(case.x, case.y, tau=case.tau)
    assert fit._smoother.estimator._condensed(1, 3).points.x.shape[1] < len(case.x) / 4
    with only("_on_stand_ins"):
        fast = fit.predict(case.x[:40])
    with only("_one_by_one", depth=FAINTEST):
        np.testing.assert_allclose(fast, fit.predict(case.x[:40]), rtol=0, atol=1e-6 * naive.spread(case.y))


@pytest.mark.parametrize(("engine", "options"), [("_on_lattice", {}), ("_in_blocks", {"depth": 40})])
@pytest.mark.parametrize(("predictors", "degree"), [(2, 0), (2, 1), (2, 2), (3, 1), (3, 2)])
def test_fast_engines_give_everything_on_ordinary_data(engine, options, predictors, degree):
    case = problem("uniform", 600, predictors)
    fit = nf.lwr(case.x, case.y, tau=case.tau, degree=degree)
    smoother, at = fit._inference._uneven, fit._data.coordinates(case.x[:50].T.copy())
    for want in Want.VARIANCES, Want.COEFFICIENTS:
        with only(engine, **options), EVERY_BLOCK:
            fast = smoother.at(at, want).table
        with only("_one_by_one", depth=FAINTEST):
            np.testing.assert_allclose(fast, smoother.at(at, want).table, rtol=1e-7, atol=1e-8)


@pytest.mark.parametrize("cloud", sorted(CLOUDS))
def test_large_samples_agree_with_the_careful_engine(cloud):
    case = problem(cloud, 20_000, 2, tau=0.1, weighted=cloud == "normal")
    fit = nf.lwr(case.x, case.y, tau=case.tau, weights=case.weights, neighbors=6 if cloud == "lognormal" else None)
    rows = np.r_[:100, np.argsort(case.x[:, 0])[[0, 1, 2, -3, -2, -1]], np.argsort(case.x[:, 1])[-20:]]
    fitted = fit.fitted[rows]
    with only("_one_by_one", depth=FAINTEST):
        np.testing.assert_allclose(fitted, fit.predict(case.x[rows]), rtol=0, atol=1e-6 * naive.spread(case.y))


@pytest.mark.parametrize(("cloud", "predictors"), [("normal", 2), ("cauchy", 2), ("ties", 3), ("blobs", 5)])
@pytest.mark.parametrize(("k", "least"), [(1, 0.0), (7, 0.0), (7, 0.3)])
def test_search_finds_the_kth_distance(cloud, predictors, k, least):
    r = np.random.default_rng(1)
    z, at = (CLOUDS[cloud](r, size, predictors).T.copy() for size in (6000, 1000))
    metric = r.uniform(0.5, 2, predictors)
    squares = sum(m * (x - q[:, None]) ** 2 for m, x, q in zip(metric, z, at, strict=True))
    expected = np.maximum(np.sqrt(np.partition(squares, k - 1)[:, k - 1]), least)
    np.testing.assert_allclose(kth_distances(z, metric, at, k, least), expected, rtol=1e-13)


def test_lattices_of_chunks_add_up_and_skip_empty_space():
    r = np.random.default_rng(2)
    z, columns = r.normal(size=(2, 900)) + 1e4 * r.integers(2, size=900), r.random((2, 900))
    mesh = Mesh.around(np.zeros(2), np.ones(2), 1)

    def lattice(rows):
        placed = Placed.on(mesh, z[:, rows])
        return Lattice.of(mesh, placed, columns[:, rows], placed.crowded_blocks(mesh, 0))

    whole, parts = lattice(slice(None)), [lattice(slice(start, None, 3)) for start in range(3)]
    added = Lattice.added(mesh, np.unique(np.concatenate([part.keys for part in parts])), 2, parts)
    np.testing.assert_allclose(added.values, whole.values, rtol=1e-12)
    assert whole.keys.size <= 18


@pytest.mark.parametrize(
    ("cloud", "predictors", "tau"),
    [("levels", 2, 0.1), ("levels", 2, 0.02), ("levels", 3, 3.0), ("blobs", 2, 0.3), ("lognormal", 2, 1e5)],
)
@pytest.mark.parametrize("want", [Want.VARIANCES, Want.COEFFICIENTS])
def test_crowds_of_queries_are_interpolated(cloud, predictors, tau, want):
    case = problem(cloud, 8000, predictors, tau=tau)
    smoother = nf.lwr(case.x, case.y, tau=case.tau)._inference._even
    estimator, points = smoother.estimator, smoother.rows.ordering.points
    job = Job.of(Windows(points, np.ones(8000)), smoother.model, smoother.model.terms(predictors), want)
    estimator._on_stand_in_queries(job)
    assert job.doubtful.mean() < 0.5
    some = np.flatnonzero(~job.doubtful)[::100]
    with only("_one_by_one", depth=FAINTEST):
        table, flags, _ = smoother.at(points[:, some], want)
    np.testing.assert_allclose(job.table[0, some], table[0], rtol=0, atol=1e-6 * naive.spread(case.y))
    np.testing.assert_allclose(job.table[:, some], table, rtol=1e-4, atol=1e-6 * (want is Want.COEFFICIENTS) + 1e-8)
    np.testing.assert_array_equal(job.flags[some], flags)


@pytest.mark.parametrize(("rows", "inner", "columns"), [(1, 1, 1), (5, 300, 11), (8, 128, 16)])
def test_the_matrix_product(rows, inner, columns):
    r = np.random.default_rng(3)
    left, right = r.integers(-9, 9, (rows, inner)), r.integers(-9, 9, (columns, inner)).T
    np.testing.assert_array_equal(product(left, right), left @ right)
