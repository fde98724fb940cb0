"""LOESS against R, against its own smoother matrix, and against the definition."""

import itertools
from unittest import mock

import naive
import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from problems import problem, problems

import nearfit as nf
from nearfit.local.engines.kdtree import LEAF, grow
from nearfit.local.loess.powers import PlainFits

pytestmark = pytest.mark.filterwarnings("ignore::nearfit.NearfitWarning")

ROWS = np.arange(60)
FRAME = pd.DataFrame({"a": np.sin(ROWS * 1.7), "b": 5 * np.cos(ROWS * 0.37) + ROWS / 20})
Y = (FRAME.a * FRAME.b / 3 + 0.3 * np.cos(7 * ROWS)).to_numpy()
NEW = pd.DataFrame({"a": [-0.5, 0.3], "b": [0.7, 4]})

# From R 4.2.2: the two predictions, their standard errors, s, df and trace.hat.
IN_R = {
    "loess(y ~ a)": (
        {},
        [-0.225889903313, 0.103883696841, 0.218081793199, 0.237439493231, 0.911253630689, 55.6273631409, 4.31453527136],
    ),
    "loess(y ~ a + b, span = 0.5)": (
        {"span": 0.5},
        [
            -0.346196217909,
            0.38146970058,
            0.0870510877893,
            0.0661114325147,
            0.177980672014,
            44.1094620641,
            15.0815948683,
        ],
    ),
    "loess(y ~ a + b, weights = w, family = 'symmetric', statistics = 'exact')": (
        {"weights": 1 + ROWS % 3, "robust": 3, "statistics": "exact"},
        [
            -0.304778397654,
            0.423436699475,
            0.0609559252183,
            0.0559823249493,
            0.241373702717,
            48.9897709527,
            10.7158052323,
        ],
    ),
    "loess(y ~ a + b, span = 1.5, degree = 1, surface = 'direct', normalize = FALSE)": (
        {"span": 1.5, "degree": 1, "surface": "direct", "normalize": False},
        [-0.182261527684, 0.28871565661, 0.104230439877, 0.10390437463, 0.622692883045, 56.5453090253, 3.58072920195],
    ),
    "loess(y ~ a + b, parametric = 'a', drop.square = 'a', cell = 0.1)": (
        {"parametric": "a", "drop_square": [0], "cell": 0.1},
        [
            -0.347389082637,
            0.367847131534,
            0.0510380602485,
            0.0416123789185,
            0.168302449622,
            52.1361341195,
            7.71209910442,
        ],
    ),
}


@pytest.mark.parametrize("call", IN_R)
def test_numbers_from_r(call):
    options, expected = IN_R[call]
    fit = nf.loess(FRAME if "+ b" in call else FRAME.a, Y, **options)
    band = fit.interval(NEW)
    np.testing.assert_allclose([*band.fit, *band.se, fit.sigma, fit.df_residual, fit.trace], expected, rtol=1e-9)


def test_anova_equals_r():
    """anova(loess(y ~ a + b, degree = 1), loess(y ~ a + b, span = 0.5))"""
    small, large = nf.loess(FRAME, Y, degree=1), nf.loess(FRAME, Y, span=0.5)
    for test in nf.anova(small, large), nf.anova(large, small):
        assert [test.statistic, test.p_value] == pytest.approx([4.28082133126, 0.000362986591374], rel=1e-8)
    with pytest.raises(ValueError, match="same rows"):
        nf.anova(small, nf.loess(FRAME, -Y))
    with pytest.raises(ValueError, match="differ in their degrees of freedom"):
        nf.anova(small, small)


def scattered(size, predictors, seed=0, tied=False):
    random = np.random.default_rng(seed)
    x = random.normal(size=(size, predictors)) * [1, 30, 0.01, 2][:predictors]
    x[:, 0] = np.round(x[:, 0], 1) if tied else x[:, 0]
    return x, np.sin(x[:, 0]) + 0.3 * random.normal(size=size), random.uniform(0.5, 3, size)


@pytest.mark.parametrize("surface", ["interpolate", "direct"])
@pytest.mark.parametrize(
    ("predictors", "degree", "tied"), [(1, 0, False), (1, 2, True), (2, 2, True), (3, 1, False), (4, 2, False)]
)
def test_statistics_are_those_of_the_smoother_matrix(surface, predictors, degree, tied):
    x, y, w = scattered(70, predictors, tied=tied)
    options = {"span": 0.6, "degree": degree, "surface": surface, "weights": w, "statistics": "exact"}
    points = np.r_[x, x[:3] / 2, x[:1] + 9]
    operator = np.transpose([nf.loess(x, unit, **options).predict(points) for unit in np.eye(70)])
    rest = np.eye(70) - operator[:70]
    square = rest @ rest.T
    fit, sigma = nf.loess(x, y, **options), np.sqrt(w @ (rest @ y) ** 2 / np.trace(square))
    np.testing.assert_allclose(fit.leverages, np.diag(operator), atol=1e-10)
    expected = np.trace(square), np.sum(square**2), np.sum(operator[:70] ** 2), sigma
    assert (fit.delta1, fit.delta2, fit.enp, fit.sigma) == pytest.approx(expected, rel=1e-9)
    np.testing.assert_allclose(fit.interval(points).se, sigma * np.sqrt(operator**2 @ (1 / w)), rtol=1e-8)


@pytest.mark.parametrize("predictors", [1, 2])
def test_statistics_add_up_over_many_blocks_of_rows(predictors):
    x, y, w = scattered(2500 // predictors, predictors)
    fit = nf.loess(x, y, span=0.1, weights=w, surface="direct", statistics="exact", normalize=False)
    rest = np.eye(len(x)) - [definition(x, w, query, 0.1, 2)[0] for query in x]
    assert fit.delta2 == pytest.approx(np.sum((rest @ rest.T) ** 2), rel=1e-9)
    if predictors == 1:
        fit = nf.loess(x, y, span=0.1, weights=w, statistics="exact")
        rest = np.eye(len(x)) - np.transpose([nf.loess(x, unit, span=0.1, weights=w).fitted for unit in np.eye(len(x))])
        assert (fit.delta1, fit.delta2) == pytest.approx((np.sum(rest**2), np.sum((rest @ rest.T) ** 2)), rel=1e-9)


def definition(x, w, query, span, degree):
    """[term, row]: the weights on y of the local polynomial's coefficients."""
    distances = np.linalg.norm(x - query, axis=1)
    u = distances / np.sort(distances)[int(span * len(x) + 1e-5) - 1]
    used = u < 1
    roots = np.sqrt(w * np.maximum(1 - u**3, 0) ** 3)[used]
    terms = [
        each
        for order in range(degree + 1)
        for each in itertools.combinations_with_replacement(range(x.shape[1]), order)
    ]
    design = np.transpose([np.prod((x[used] - query)[:, list(term)], axis=1) * roots for term in terms])
    norms, operator = np.linalg.norm(design, axis=0), np.zeros((len(terms), len(x)))
    operator[:, used] = np.linalg.pinv(design / norms) / norms[:, None] * roots
    return operator


@given(st.integers(2, 4), st.integers(0, 2), st.integers(0, 999), st.sampled_from([0.0, 1e6]))
def test_several_predictors_equal_the_definition(predictors, degree, seed, offset):
    x, y, w = scattered(400, predictors, seed)
    x[:, 1] += 100 * x[:, 0] + offset
    fit = nf.loess(x, y, span=0.3, degree=degree, weights=w, surface="direct", normalize=False)
    queries = np.r_[x[:3], x.max(axis=0, keepdims=True)]
    expected = [definition(x, w, query, 0.3, degree) @ y for query in queries]
    np.testing.assert_allclose(fit.local_coef(queries), expected, rtol=1e-7, atol=1e-9)


@given(problems([60, 3000]), st.sampled_from([0.1, 0.4]), st.integers(0, 2))
def test_the_direct_surface_of_one_predictor_equals_the_definition(case, span, degree):
    fit = nf.loess(case.x, case.y, span=span, degree=degree, surface="direct", weights=case.weights)
    w, at = np.ones(case.x.size) if case.weights is None else case.weights, case.x[case.rows]
    operator = np.array(
        [naive.operator(case.x, w, q, naive.radius_at(case.x, q, span), "tricube", degree)[0] for q in at]
    )
    assert naive.excess_error(fit.fitted[case.rows], operator, case.y) <= 1


@pytest.mark.parametrize("predictors", range(1, 5))
def test_the_interpolated_surface_reproduces_a_plane_inside_and_outside_the_data(predictors):
    x, _, _ = scattered(3000, predictors)
    slopes = np.array([2, -0.1, 40, 1])[:predictors]
    fit, new = nf.loess(x, 5 + x @ slopes, span=0.2), 3 * x[:50]
    np.testing.assert_allclose(fit.predict(new), 5 + new @ slopes, atol=1e-7)
    np.testing.assert_allclose(fit.derivative(x[:5]).reshape(5, -1), np.tile(slopes, (5, 1)), rtol=1e-8)
    outside = ((new < x.min(axis=0)) | (new > x.max(axis=0))).any(axis=1)
    np.testing.assert_array_equal(fit.flags(new), outside * nf.Flag.OUTSIDE)


@pytest.mark.parametrize("surface", ["interpolate", "direct"])
@given(st.integers(0, 999), st.sampled_from([2.0**-600, 2.0**500]))
def test_order_units_and_idle_rows_change_nothing(surface, seed, unit):
    x, y, w = scattered(120, 2, seed, tied=True)
    order = np.random.default_rng(seed).permutation(120)
    plain = nf.loess(x, y, weights=w, robust=2, surface=surface).interval()
    other = nf.loess(
        np.r_[x[order] * [unit, 4], [[0, 0]]],
        np.r_[y[order] + 7, 99],
        weights=np.r_[w[order], 0],
        robust=2,
        surface=surface,
    )
    np.testing.assert_allclose(other.interval().upper[:-1] - 7, plain.upper[order], atol=1e-8)


@pytest.mark.parametrize("surface", ["interpolate", "direct"])
@pytest.mark.parametrize("other", [lambda x: 0 * x + 3, lambda x: 2 * x + 1], ids=["constant", "collinear"])
def test_a_predictor_that_adds_nothing_is_dropped_and_flagged(surface, other):
    x = np.linspace(0, 1, 50)
    fit = nf.loess(np.c_[x, other(x)], 1 + x, surface=surface)
    np.testing.assert_allclose(fit.fitted, 1 + x, atol=1e-9)
    assert (fit.flags() & nf.Flag.LOWER_DEGREE).all()


def test_one_distant_row_does_not_spoil_the_statistics():
    random = np.random.default_rng(0)
    x = random.uniform(0, 10, (100, 2))
    y = np.sin(x[:, 0]) + 0.3 * random.normal(size=100)
    x[-1, 0] = 99999
    for points in x, x[:, 0]:
        fit = nf.loess(points, y, statistics="exact")
        rest = np.eye(100) - np.transpose([nf.loess(points, unit).fitted for unit in np.eye(100)])
        assert (fit.trace, fit.delta1) == pytest.approx((100 - np.trace(rest), np.sum(rest**2)), rel=1e-6)


def test_exact_statistics_step_in_where_the_formula_fails():
    random = np.random.default_rng(9)
    for x, options in (
        (random.random((15, 3)), {}),
        ([[3.7, 3], [5.2, 3], [1.7, 3], [7.6, 3], [4.4, 3]], {"degree": 0, "surface": "direct"}),
    ):
        fit, exact = (
            nf.loess(x, np.cos(np.arange(len(x))), statistics=each, **options) for each in ("approximate", "exact")
        )
        assert fit.df_residual == pytest.approx(exact.df_residual)
        assert np.isfinite(fit.interval().upper).all()


def test_ties_and_rejected_rows_among_several_predictors():
    lattice = np.repeat(list(itertools.product(range(3), repeat=2)), 10, axis=0)
    means = lattice[:, 0] * 3 + lattice[:, 1] ** 2
    fit = nf.loess(lattice, means + np.tile(np.arange(10) - 4.5, 9), span=0.1, surface="direct")
    np.testing.assert_allclose(fit.fitted, means, atol=1e-12)
    assert (fit.flags() & nf.Flag.EMPTY_WINDOW).all()

    x = np.array(list(itertools.product(range(21), repeat=2)), float)
    y = x @ [1, 2] + 1e3 * (x == 10).all(axis=1)
    fit = nf.loess(x, y, span=0.03, degree=1, robust=1, surface="direct")
    np.testing.assert_allclose(fit.fitted, x @ [1, 2], atol=1e-9)
    assert fit.flags([10, 10]) == nf.Flag.WIDENED


@pytest.mark.parametrize("predictors", [1, 2])
@pytest.mark.parametrize("robust", [0, 3])
def test_the_automatic_span_is_near_the_best(predictors, robust):
    random, errors, covered = np.random.default_rng(0), [], []
    for _ in range(8):
        x = random.uniform(-2, 2, (1000, predictors))
        truth = np.sin(2 * x).sum(axis=1)
        y = truth + 0.3 * random.normal(size=1000) + 100 * (np.arange(1000) < robust)
        fits = [nf.loess(x, y, span=span, robust=robust) for span in ["auto", *np.geomspace(0.06, 0.7, 8)]]
        errors.append([np.mean((fit.fitted - truth) ** 2) for fit in fits])
        band = fits[0].interval()
        covered.append((band.lower < truth) & (truth < band.upper))
    assert np.mean(errors, axis=0)[0] < 1.3 * np.mean(errors, axis=0)[1:].min()
    assert band.method == "corrected"
    assert np.mean(covered) > 0.9


def test_the_sandwich_agrees_with_the_classical_band_under_even_noise():
    x, y, *_ = problem("uniform", 20_000)
    for points in x, np.c_[x, np.cos(99 * x)]:
        fit = nf.loess(points, y, span=0.3)
        np.testing.assert_allclose(
            fit.interval(points[:50], method="sandwich").se, fit.interval(points[:50]).se, rtol=0.2
        )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: nf.loess(np.ones((9, 5)), range(9)), "one to 4 predictors, but x has 5.*lwr"),
        (lambda: nf.loess(FRAME, Y, degree=3), "degree must be a whole number from 0 to 2"),
        (lambda: nf.loess(FRAME, Y, parametric=["a", "b"]), "at least one predictor must not be parametric"),
        (lambda: nf.loess(FRAME, Y, parametric="c"), "must be one of 'a', 'b'"),
        (lambda: nf.loess(FRAME, Y, drop_square=2), "from 0 to 1"),
        (lambda: nf.loess(FRAME, Y, drop_square=0, degree=1), "needs degree 2"),
        (lambda: nf.loess(FRAME, Y, family="symmetric"), "pass robust=3"),
        (lambda: nf.loess(FRAME, Y).predict([1, 2, 3]), "2 predictors, but the new points have 1"),
        (lambda: nf.loess(FRAME, Y).predict(NEW.rename(columns={"a": "c"})), "no column 'a'"),
        (lambda: nf.loess(*scattered(150_000, 2)[:2], surface="direct").fitted, 'too long.*surface="interpolate"'),
        (lambda: nf.loess(*scattered(50_000, 1)[:2], surface="direct", statistics="exact").delta2, "too long"),
    ],
)
def test_bad_input_is_explained(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@given(problems([12, 200, 3000]), st.sampled_from([0.1, 0.3, 1.0, 4.0]), st.integers(0, 2), st.integers(0, 1))
def test_plain_sums_at_the_vertices_agree_with_the_engines(case, span, degree, robust):
    def fit():
        return nf.loess(case.x, case.y, span=span, degree=degree, robust=robust, weights=case.weights)

    assume((quick := fit())._plain._vertices._by_powers())
    fitted, leverages = quick.fitted, quick.leverages
    with mock.patch.object(PlainFits, "of", return_value=None):
        np.testing.assert_allclose(fitted, fit().fitted, rtol=1e-11, atol=1e-9 * naive.spread(case.y))
        np.testing.assert_allclose(leverages, fit().leverages, rtol=1e-7, atol=1e-10)


@pytest.mark.parametrize("design", ["uniform", "normal", "regular"])
def test_plain_sums_serve_ordinary_data(design):
    x, y, *_ = problem(design, 1000)
    assert nf.loess(x, y, span=0.3)._plain._vertices._by_powers()


@given(st.integers(0, 999), st.integers(2, 4), st.sampled_from([0.03, 0.3, 2.0]), st.integers(0, 2), st.booleans())
def test_few_vertices_agree_with_the_engines(seed, predictors, span, degree, tied):
    x, y, weights = scattered(150, predictors, seed)
    x = np.round(2 * x / x.std(axis=0)) if tied else x

    def fit():
        return nf.loess(x, y, span=span, degree=degree, weights=weights, cell=0.2 / min(span, 1))

    assume((quick := fit())._plain._vertices._carefully())
    fitted, leverages, flags = quick.fitted, quick.leverages, quick.flags()
    with mock.patch("nearfit.local.loess.vertices._FEW_PAIRS", 0):
        np.testing.assert_allclose(fitted, fit().fitted, rtol=1e-7, atol=1e-7)
        np.testing.assert_allclose(leverages, fit().leverages, rtol=1e-7, atol=1e-10)
        np.testing.assert_array_equal(flags, fit().flags())


@pytest.mark.parametrize("degree", [1, 2])
def test_predictors_that_are_dependent_to_rounding(degree):
    x, y, _ = scattered(100, 1)
    fit, *units = (nf.loess(x * [1, 2] + 1e6, each, span=0.15, degree=degree) for each in (y, *np.eye(100)))
    np.testing.assert_allclose(fit.leverages, np.diag([each.fitted for each in units]), atol=1e-7)
    assert np.abs(fit.fitted).max() < 10
    assert (fit.flags() & nf.Flag.LOWER_DEGREE).all()


@pytest.mark.parametrize("predictors", [2, 3, 4])
@pytest.mark.parametrize("options", [{}, {"degree": 1, "robust": 1}])
def test_the_derivative_is_that_of_the_surface(predictors, options):
    x, y, _ = scattered(2000, predictors)
    fit, inside = nf.loess(x, y, span=0.3, **options), (x[:200] + x[200:400]) / 2
    steps = 1e-7 * np.diag(x.std(axis=0))
    differences = [(fit.predict(inside + step) - fit.predict(inside - step)) / 2e-7 for step in steps]
    np.testing.assert_allclose(fit.derivative(inside) * x.std(axis=0), np.transpose(differences), atol=1e-6)
    outside = x.max(axis=0) + x.std(axis=0)
    np.testing.assert_allclose(fit.derivative([outside]), fit.local_coef([outside])[:, 1 : 1 + predictors], rtol=1e-12)
    np.testing.assert_array_equal(fit.derivative(), fit.derivative(x))


def boxes_of_leaves(z, low, high, most):
    """R's tree by its definition, for rows that are sorted by each predictor in turn."""
    axis, size = np.ptp(z, axis=0).argmax(), len(z)
    if size <= most:
        return {(*low, *high)}
    z, middle = z[np.argsort(z[:, axis], kind="stable")], (size + 1) // 2
    ends = [np.searchsorted(z[:, axis], z[middle - 1, axis], side) for side in ("right", "left")]
    nearest = min(ends, key=lambda end: abs(end - middle))
    middle = nearest if 0 < nearest < size else middle
    if not low[axis] < (cut := z[middle - 1, axis]) < high[axis]:
        return {(*low, *high)}
    below, above = (np.where(np.arange(len(low)) == axis, cut, side) for side in (high, low))
    first, second = (half[np.lexsort(half.T[::-1])] for half in (z[:middle], z[middle:]))
    return boxes_of_leaves(first, low, below, most) | boxes_of_leaves(second, above, high, most)


@given(st.integers(0, 10**6), st.integers(2, 4), st.sampled_from([3, 40, 300]), st.integers(1, 20))
def test_the_tree_of_several_predictors(seed, predictors, size, most):
    random = np.random.default_rng(seed)
    z = np.round(random.normal(size=(size, predictors)) * random.choice([0.3, 1, 3, 1e6], predictors))
    tree = grow(z.T.copy(), np.stack([z.min(axis=0), z.max(axis=0)]), [*range(predictors)], most)
    leaves = {tuple(box.ravel()) for box in tree.boxes[tree.splits[:, 0] == LEAF]}
    assert leaves == boxes_of_leaves(z[np.lexsort(z.T[::-1])], *tree.boxes[0], most)
    np.testing.assert_array_equal(np.sort(tree.order), np.arange(size))
    leaf = tree.splits[:, 0] == LEAF
    for axis in range(predictors):
        ends = tree.boxes[leaf][:, np.arange(2**predictors) >> axis & 1, axis]
        np.testing.assert_array_equal(tree.vertices[axis, tree.corners[leaf]], ends)
    assert np.unique(tree.vertices, axis=1).shape == tree.vertices.shape


def test_large_cells_are_cut_alike_on_threads():
    z = np.round(np.random.default_rng(0).lognormal(size=(30_000, 2)) * [0.4, 5])
    tree = grow(z.T.copy(), np.stack([z.min(axis=0), z.max(axis=0)]), [0, 1], 700)
    leaves = {tuple(box.ravel()) for box in tree.boxes[tree.splits[:, 0] == LEAF]}
    assert leaves == boxes_of_leaves(z[np.lexsort(z.T[::-1])], *tree.boxes[0], 700)
