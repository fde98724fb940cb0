"""Every engine against the definition."""

import naive
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from problems import DESIGNS, problem, problems

import nearfit as nf
from nearfit.core.ranks import kth_smallest, middle
from nearfit.local import estimate, prepared, smoother
from nearfit.local.engines import direct
from nearfit.local.engines.cells import NO_TREE
from nearfit.local.ordering import Ordering
from nearfit.local.panels import tabulate

pytestmark = pytest.mark.filterwarnings("ignore::nearfit.NearfitWarning")

KERNELS = ["gaussian", "tricube", "epanechnikov", "uniform"]
TAUS = st.sampled_from([0.02, 0.1, 0.5, 3.0])


def without_fast_engines(patch):
    patch.setattr(smoother, "_WORTH_A_SWEEP", np.inf)
    patch.setattr(estimate, "_WORTH_A_TABLE", np.inf)
    patch.setattr(prepared, "_WORTH_A_GRID", np.inf)
    patch.setattr(estimate.Estimator, "_tree_for", lambda *_: NO_TREE)


def assert_matches_definition(fit, case, operator):
    got = np.r_[fit.fitted[case.rows], fit.predict(case.queries)]
    assert naive.excess_error(got, operator(np.r_[case.x[case.rows], case.queries]), case.y) <= 1


@pytest.mark.parametrize("kernel", KERNELS)
@given(problems([7, 60, 3000]), TAUS, st.integers(0, 3), st.sampled_from([None, 9]))
def test_lwr_equals_the_definition(kernel, case, tau, degree, neighbors):
    options = {"tau": tau, "kernel": kernel, "degree": degree, "neighbors": neighbors, "weights": case.weights}
    fit = nf.lwr(case.x, case.y, **options)
    assert_matches_definition(fit, case, lambda queries: naive.lwr_operator(case.x, queries, **options))


@given(problems([7, 60, 3000]), st.sampled_from([0.01, 0.15, 0.3, 1.0]))
def test_lowess_equals_the_definition(case, span):
    fit = nf.lowess(case.x, case.y, span=span, robust=0, weights=case.weights)
    assert_matches_definition(fit, case, lambda queries: naive.lowess_operator(case.x, queries, span, case.weights))


def assert_agrees_at_every_row(make, case, operator, bandwidth):
    """The direct engine, which the tests above hold to the definition, finds the worst rows for the definition."""
    fitted = make().fitted
    some = np.unique(np.r_[case.rows, np.argsort(case.x)[np.linspace(0, case.x.size - 1, 1500).astype(int)]])
    some = np.arange(case.x.size) if case.x.size <= 4000 else some
    with pytest.MonkeyPatch.context() as patch:
        without_fast_engines(patch)
        slow = make().predict(case.x[some])
    difference = np.abs(fitted[some] - slow) / (1e-9 * naive.spread(case.y) + 1e-12 * np.abs(slow))
    worst = some[np.argsort(difference)[-2:]]
    at, weights = case.x[worst], operator(case.x[worst])
    sizes = np.abs(weights)
    if case.y[0] > 1e12:
        # The search finds the rows where the outlier's ℓ passes through zero. Its rounding error does not, in any
        # float64 computation, so where ℓ changes sign within a hundredth of a bandwidth its size there counts.
        step = np.array([bandwidth(each) / 100 for each in at])
        before, after = operator(at - step)[:, 0], operator(at + step)[:, 0]
        sizes[:, 0] = np.where(before * after < 0, np.maximum(abs(before), abs(after)), sizes[:, 0])
    assert naive.excess_error(fitted[worst], weights, case.y, sizes) <= 1


@pytest.mark.parametrize("kernel", KERNELS[:3])
@given(problems([4000, 25_000]), TAUS, st.integers(0, 3))
def test_fast_lwr_is_right_at_every_row(kernel, case, tau, degree):
    options = {"tau": tau, "kernel": kernel, "degree": degree, "weights": case.weights}
    assert_agrees_at_every_row(
        lambda: nf.lwr(case.x, case.y, **options),
        case,
        lambda at: naive.lwr_operator(case.x, at, **options),
        lambda _: tau,
    )


@given(problems([4000, 25_000]), st.sampled_from([0.003, 0.05, 0.15, 0.3, 0.9]))
def test_fast_lowess_is_right_at_every_row(case, span):
    assert_agrees_at_every_row(
        lambda: nf.lowess(case.x, case.y, span=span, robust=0, weights=case.weights),
        case,
        lambda at: naive.lowess_operator(case.x, at, span, case.weights),
        lambda query: naive.radius_at(case.x, query, span),
    )


@pytest.mark.parametrize("design", DESIGNS)
@pytest.mark.parametrize("model", [lambda x, y: nf.lwr(x, y, tau=0.1), lambda x, y: nf.lowess(x, y, span=0.15)])
def test_the_direct_engine_never_visits_whole_windows_for_many_queries(design, model, monkeypatch):
    """That would be quadratic. Without a tree, the rows visited must stay in proportion to the input."""
    case, visited = problem(design, 100_000, outlier=True), []
    plan = direct.plan

    def counting(*arguments):
        def tree_for(visits):
            tree = arguments[-1](visits)
            visited.append(0 if tree.leaf else visits)
            return tree

        return plan(*arguments[:-1], tree_for)

    monkeypatch.setattr(direct, "plan", counting)
    assert np.isfinite(model(case.x, case.y).fitted).all()
    assert sum(visited) < 30 * case.x.size


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("degree", [1, 2, 3])
def test_local_coefficients(kernel, degree):
    x, y, _, rows, _ = problem("normal", 3000)
    options = {"tau": 0.6, "kernel": kernel, "degree": degree, "neighbors": 12}
    fit = nf.lwr(x, y, **options)
    expected = np.column_stack([naive.lwr_operator(x, x[rows], power=j, **options) @ y for j in range(degree + 1)])
    np.testing.assert_allclose(fit.local_coef()[rows], expected, rtol=1e-7, atol=1e-8)
    np.testing.assert_allclose(fit.derivative(x[rows]), expected[:, 1], rtol=1e-7, atol=1e-8)


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("degree", range(4))
def test_a_polynomial_of_the_degree_is_reproduced(kernel, degree):
    x = problem("uniform", 30_000).x
    y = np.polyval([0.3, -1, 2, 5][3 - degree :], x)
    np.testing.assert_allclose(nf.lwr(x, y, tau=0.2, kernel=kernel, degree=degree).fitted, y, rtol=0, atol=1e-10)


@given(problems([3, 1000, 140_000]), st.booleans())
def test_sorting_is_stable_and_exact(case, in_buckets):
    with pytest.MonkeyPatch.context() as patch:
        if in_buckets:
            patch.setattr("nearfit.local.sorting._MANY", 0)
            patch.setattr("nearfit.local.sorting._CHUNK", case.x.size // 20 + 1)
        ordering = Ordering(case.x)
    np.testing.assert_array_equal(ordering.rows, np.argsort(case.x, kind="stable"))
    np.testing.assert_array_equal(ordering.unsort(np.array([ordering.x, ordering.sort(case.y)])), [case.x, case.y])
    np.testing.assert_array_equal(ordering.sort(case.y), case.y[np.argsort(case.x, kind="stable")])
    np.testing.assert_array_equal(ordering.points, np.unique(case.x))
    np.testing.assert_array_equal(ordering.to_input(ordering.points), case.x)


@given(problems([9, 30_000, 300_000]), st.floats(0, 1))
def test_order_statistics(case, share):
    rows, k = np.array([case.x, case.y]), max(round(share * case.x.size), 1)
    np.testing.assert_array_equal(kth_smallest(rows, k), np.sort(rows)[:, k - 1])
    assert [middle(case.x), middle(case.y[1:])] == [np.median(case.x), np.median(case.y[1:])]


@pytest.mark.parametrize("origin", [0.0, -1e6])
def test_panels_reach_clusters_far_apart(origin):
    random = np.random.default_rng(0)
    at = origin + 1e3 * random.integers(8, size=8000) + 0.01 * random.normal(size=8000)

    def curve(x):
        return np.sin(50 * ((x - origin + 500) % 1e3 - 500))[None]

    table = np.empty((1, at.size))
    rest = tabulate(at, 0.01, lambda nodes: (curve(nodes), np.full((1, *nodes.shape), 1e-9)), table, 1)
    assert rest.size < at.size / 20
    np.testing.assert_allclose(np.delete(table, rest, 1), np.delete(curve(at), rest, 1), rtol=0, atol=1e-9)
