"""Formulas, data frames and groups."""

import pickle

import formulaic
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import statsmodels.formula.api as smf
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal

import nearfit as nf
from nearfit.data.formula import parse

RANDOM = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "x": RANDOM.uniform(0.5, 3, 120),
        "dose mg": RANDOM.normal(size=120),
        "site": RANDOM.choice(["west", "east", "north"], 120),
        "k": RANDOM.integers(3, size=120),
        "day": pd.date_range("2024-01-01", periods=120),
        "w": RANDOM.uniform(1, 2, 120),
        "sold": RANDOM.choice(["no", "yes"], 120),
    }
).assign(y=lambda frame: frame.x**3 + (frame.site == "west") + RANDOM.uniform(size=120))
LIBRARIES = [pd.DataFrame, pl.from_pandas, pa.table, lambda frame: frame.to_dict("list")]


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize(
    "formula",
    [
        "y ~ x + I(x**3) + np.sin(x) + C(site)",
        "np.log(y) ~ site * center(x) + C(k)",
        "y ~ 0 + site + Q('dose mg'):x",
        "y ~ x - 1",
    ],
)
def test_same_model_as_statsmodels(library, formula):
    fit, theirs = nf.linear(formula, library(FRAME), weights="w"), smf.wls(formula, FRAME, weights=FRAME.w).fit()
    assert_allclose(np.sort(fit.se), np.sort(theirs.bse))
    new = FRAME[FRAME.site == "west"][:3].iloc[:, ::-1].drop(columns="y")  # too few to learn levels or means from
    assert_allclose(fit.predict(library(new)), theirs.predict(new))


@pytest.mark.filterwarnings("ignore:the perceptron")
@pytest.mark.parametrize("model", [nf.lwr, nf.lowess, nf.loess, nf.linear, nf.polynomial, nf.logistic, nf.perceptron])
def test_every_model_takes_a_formula(model):
    y = "sold" if model in (nf.logistic, nf.perceptron) else "y"
    assert_array_equal(model(f"{y} ~ day", FRAME).predict(FRAME), model(FRAME.day, FRAME[y]).fitted)
    fit = pickle.loads(pickle.dumps(model(f"{y} ~ np.log(x)", FRAME)))
    assert_allclose(fit.predict([1, 2]), model(np.log(FRAME.x), FRAME[y]).predict(np.log([1, 2])))
    assert "np.log(x)" in fit.summary()


def test_summaries_name_columns_and_reference_levels():
    frame = FRAME.assign(size=pd.Categorical.from_codes(FRAME.k, ["small", "medium", "large"]))
    fit = nf.linear("y ~ `dose mg` + size + C(site, contr.treatment('north'))", frame)
    assert fit.terms[:4] == ["intercept", "dose mg", "size[T.medium]", "size[T.large]"]
    assert "size = 'small'; C(site, contr.treatment('north')) = 'north'" in fit.summary()


def test_dates_share_an_origin_and_durations_keep_their_zero():
    stay = pd.to_timedelta(30 + FRAME.k, "D")
    frame = FRAME.assign(stay=stay, left=FRAME.day + stay)
    assert_allclose(nf.linear("I(left - day) ~ k", frame).coef, [30, 1])
    assert_allclose(nf.linear("k ~ I(left - day)", frame).coef, [-30, 1])
    assert_allclose([nf.linear(f"k ~ {term}", frame).coef for term in ("stay", "I(stay)")], [[-30, 1]] * 2)


def test_long_identifiers_stay_apart():
    fit = nf.linear("y ~ C(id)", FRAME.assign(id=10**17 + 7 * FRAME.k))
    assert fit.terms[1:] == [f"C(id)[T.{10**17 + 7 * k}]" for k in (1, 2)]


def test_several_terms_of_one_column_keep_its_serial_correlation():
    frame = FRAME.assign(y=np.cumsum(FRAME["dose mg"]))
    one, other = nf.linear("y ~ day + I(day**2)", frame), nf.polynomial("y ~ day", frame, degree=2)
    assert one.serial_correlation > 0.5
    assert_allclose(one.coef_table(method="sandwich").se, other.coef_table(method="sandwich").se)


def test_a_dot_stands_for_the_other_columns():
    fits = nf.linear("y ~ .", FRAME[["y", "x", "k", "w", "site"]], weights="w", by="site")
    assert fits["west"].terms == ["intercept", "x", "k"]


def test_the_callers_functions_and_constants_are_taken_as_they_are_then():
    power, half = 3, lambda values: values / 2  # noqa: F841
    fit = nf.linear("y ~ half(x**power)", FRAME)
    power = 1  # noqa: F841
    assert_allclose(fit.predict(FRAME), nf.linear(FRAME.x**3, FRAME.y).fitted)


def test_absent_rows_teach_no_level_and_no_mean():
    frame = FRAME.assign(y=FRAME.y.where(FRAME.site != "north"), w=FRAME.w * (FRAME.k > 0))
    formula, kept = "y ~ center(x) + site + C(k)", (FRAME.site != "north") & (FRAME.k > 0)
    fit, clean = nf.linear(formula, frame, weights="w", missing="drop"), nf.linear(formula, FRAME[kept], weights="w")
    assert_allclose([*fit.coef, *fit.fitted[kept]], [*clean.coef, *clean.fitted])
    assert np.isnan(fit.fitted[~kept]).all()
    assert np.isnan(fit.predict({"x": [1, np.nan, 1], "site": [None, "west", "west"], "k": [1, 1, 1]})).tolist() == [
        1,
        1,
        0,
    ]


def test_absent_rows_set_no_origin():
    frame = FRAME.assign(y=FRAME.y.where(FRAME.index != 0), w=1.0 * (FRAME.index != 1))
    frame["id"] = (10**17 + FRAME.k) * (FRAME.index > 1)
    for right in "day", "day:site", "np.sqrt(day)", "C(id)":
        fit = nf.linear(f"y ~ {right}", frame, weights="w", missing="drop")
        assert_allclose(fit.coef, nf.linear(f"y ~ {right}", frame[2:]).coef)
    fit, clean = nf.linear(frame.day, frame.y, weights=frame.w, missing="drop"), nf.linear(frame.day[2:], frame.y[2:])
    assert_allclose([*fit.coef, *fit.fitted[1:]], [*clean.coef, *clean.predict(frame.day[1:])])


@pytest.mark.parametrize("left", ["scale(y)", "np.log(y)", "I(y - y.mean())", "np.sqrt(day)"])
def test_a_response_is_computed_from_the_rows_that_count(left):
    absent = FRAME.index < 2
    frame = FRAME.assign(y=FRAME.y.mask(absent, -1000), x=FRAME.x.where(FRAME.index != 0), w=1.0 * (FRAME.index != 1))
    fit, clean = nf.linear(f"{left} ~ x", frame, weights="w", missing="drop"), nf.linear(f"{left} ~ x", frame[2:])
    assert_allclose([*fit.coef, *fit.residuals[2:]], [*clean.coef, *clean.residuals])
    idle_y = (-1000 - frame.y[2:].mean()) / frame.y[2:].std() if left == "scale(y)" else np.nan
    assert_allclose([fit.fitted[1], fit.residuals[1]], [at := clean.predict(frame[1:2])[0], idle_y - at])


@pytest.mark.parametrize(("model", "left"), [(nf.linear, "scale(y)"), (nf.logistic, "I(center(w) > 0)")])
def test_a_response_is_computed_in_each_group(model, left):
    fits = model(f"{left} ~ x", FRAME, by="site")
    for label, part in FRAME.groupby("site"):
        assert_array_equal(fits[label].coef, model(f"{left} ~ x", part).coef)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ X", "no column 'X'; the nearest names are"),
        ("y ~ x + (", "cannot read the formula"),
        ("x + k", "one response"),
        ("y + x ~ k", "one response"),
        ("y ~ 1", "no predictors"),
        ("y ~ np.log(k)", r"np.log\(k\) is infinite or undefined in \d+ rows"),
        ("np.log(k) ~ x", "infinite or undefined"),
        ("y ~ np.log(site)", "cannot evaluate"),
        ("y ~ nothing(x)", "cannot evaluate"),
        ("y ~ C(day.dt.month)", "cannot evaluate"),
        ("y ~ I(x^2)", r"x\*\*2"),
        ("y ~ y + x", "response among its terms"),
        ("y ~ x + C(k > 5)", "only one level"),
        ("y ~ I(x - x.mean())", "depends on other rows"),
        ("y ~ w + I(w > np.median(w))", "depends on other rows"),
        ("y ~ I(x / np.max(x))", "depends on other rows"),
        ("site ~ x", "site holds text"),
    ],
)
def test_bad_formulas(formula, message):
    with pytest.raises(ValueError, match=message):
        nf.linear(formula, FRAME, missing="drop")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            {"site": ["south"]},
            "site has the level 'south', which the fit has not seen; it knows 'east', 'north', 'west'",
        ),
        ({"k": [7]}, r"C\(k\) has the level 7, which the fit has not seen"),
        ({"x": [np.nan]}, "new x has 1 missing"),
        ({"x": ["a"]}, "not a number"),
        ({"x": [1, 2]}, "x has 2 rows but site has 1"),
    ],
)
def test_bad_new_points(change, message):
    with pytest.raises(ValueError, match=message):
        nf.linear("y ~ x + site + C(k)", FRAME).predict({"x": [1], "site": ["west"], "k": [1]} | change)


@pytest.mark.parametrize("fit", [nf.linear(FRAME[["x", "w"]], FRAME.y), nf.linear("y ~ x:w", FRAME)])
def test_tables_are_matched_by_name_and_never_by_position(fit):
    assert_array_equal(fit.predict(FRAME[["site", "w", "x"]]), fit.fitted)
    assert_array_equal(fit.predict(FRAME.iloc[3, ::-1]), fit.fitted[3:4])
    with pytest.raises(ValueError, match="new points have no column 'w'"):
        fit.predict(FRAME[["x", "k"]])


def test_a_column_named_x_is_not_a_bare_array(tmp_path):
    def with_copies(fit):
        fit.save(tmp_path / "model")
        return fit, nf.load(tmp_path / "model"), pickle.loads(pickle.dumps(fit))

    for fit in *with_copies(nf.linear("y ~ x", FRAME)), nf.linear(FRAME.x, FRAME.y):
        with pytest.raises(ValueError, match="new points have no column 'x'"):
            fit.predict(FRAME[["w"]])
    for names in ["w"], ["w", "k"]:
        values = FRAME[names].to_numpy()
        for fit in *with_copies(nf.linear(values, FRAME.y)), nf.linear(values, FRAME.y, by=FRAME.site)["west"]:
            assert_array_equal(fit.predict(FRAME[names]), fit.predict(values))


def test_whole_numbers_as_labels_are_matched_too():
    table = pd.DataFrame(FRAME[["x", "w", "k"]].to_numpy())
    fit = nf.linear(table[[1, 0]], FRAME.y)
    assert fit.terms == ["intercept", "x[1]", "x[0]"]
    for new in table, table[[0, 1]], table[[1, 0]].to_numpy():
        assert_allclose(fit.predict(new), fit.fitted)
    with pytest.raises(ValueError, match=r"no column 'x\[1\]'"):
        fit.predict(table[[0, 2]])
    bare = nf.linear(table[[1, 0]].to_numpy(), FRAME.y)
    assert_allclose(bare.predict(table[[1, 0]]), bare.fitted)


def test_notebooks_show_names_as_text():
    fit = nf.linear({"<script>": FRAME.x}, FRAME.y)
    for shown in fit, fit.summary(), fit.coef_table():
        assert "&lt;script&gt;" in shown._repr_html_()
        assert "<script>" not in shown._repr_html_()
    assert pl.DataFrame(dict(fit.coef_table()))["coef"].to_list() == fit.coef.tolist()


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize("by", ["site", "k", ["site", "k"]])
def test_groups_are_their_own_fits(library, by):
    fits, parts = nf.linear("y ~ center(x)", library(FRAME), weights="w", by=by), FRAME.groupby(by)
    assert list(fits) == [label for label, _ in parts]
    band = fits.interval(library(FRAME))
    for label, part in parts:
        own = nf.linear("y ~ center(x)", part, weights="w")
        assert_array_equal(fits[label].coef, own.coef)
        assert_array_equal([fits.residuals[part.index], band.upper[part.index]], [own.residuals, own.interval().upper])


def test_groups_of_arrays():
    fits = nf.logistic(FRAME.x.to_numpy(), FRAME.sold, by=FRAME.site.tolist())
    west = FRAME.site == "west"
    assert fits.classify()[west].tolist() == nf.logistic(FRAME.x[west], FRAME.sold[west]).classify().tolist()


def test_a_group_that_fails_is_named_and_the_others_stay():
    frame = FRAME.assign(x=FRAME.x.where(FRAME.site != "east", 1))
    with pytest.warns(nf.NearfitWarning, match=r"1 group of 3 failed \('east'\): x is constant") as caught:
        fits = nf.linear("y ~ x", frame, by="site")
    assert (len(caught), caught[0].filename, list(fits), list(fits.failed)) == (
        1,
        __file__,
        ["north", "west"],
        ["east"],
    )
    assert_array_equal(np.isnan(fits.predict(frame)), frame.site == "east")
    assert "east: x is constant" in fits.summary()
    with pytest.raises(KeyError, match="x is constant"):
        fits["east"]
    with pytest.raises(ValueError, match="the group 'south', which was not fitted"):
        fits.predict({"x": [1], "site": ["south"]})


def test_faults_of_all_groups_are_errors():
    with pytest.raises(ValueError, match="no column 'kk'"):
        nf.lowess("y ~ x", FRAME, by=["site", "kk"])
    with pytest.raises(ValueError, match="two classes, but it has 3"):
        nf.logistic(
            "sold ~ x", FRAME.assign(sold=FRAME.sold.where((FRAME.k > 0) | (FRAME.sold == "no"), "zero")), by="k"
        )
    with pytest.raises(ValueError, match=r"no group could be fitted.*span"):
        nf.lowess("y ~ x", FRAME, span=-1, by="site")
    for name in "y", "site":
        frame = FRAME.assign(**{name: FRAME[name].where(FRAME.index != 100)})
        with pytest.raises(ValueError, match=f"{name} has 1 missing.*row 100"):
            nf.lowess("y ~ x", frame, by="site")
        assert np.flatnonzero(np.isnan(nf.lowess("y ~ x", frame, by="site", missing="drop").fitted)).tolist() == [100]


@pytest.mark.parametrize(
    "right",
    [
        "(a + b + c)**2 - a:b",
        "(c + b + a + d)^3 + b:a",
        "(a + b + c)**7",
        "a*b*c - 1",
        "0 + (a + b):(c + a) + 2:d",
        "(a + b)/(c + d) + c %in% d",
        ". - b + np.log(a):.",
        "-a + +b",
    ],
)
def test_terms_are_those_of_formulaic(right):
    theirs = formulaic.Formula(f"y ~ {right}", _context={"__formulaic_variables_available__": "aybcd"}).rhs
    ours = parse(f"y ~ {right}", tuple("aybcd")).terms
    assert [[factor.text for factor in term] for term in ours] == [[f.expr for f in term.factors] for term in theirs]


@pytest.mark.parametrize("library", LIBRARIES)
def test_true_and_false_serve_in_logic_and_count_in_sums(library, tmp_path):
    a, b = FRAME.x > 1.5, FRAME.w > 1.5
    table = library(FRAME.assign(a=a, b=b))
    for term, values in {"~a": ~a, "a & ~b": a & ~b, "(x > 2) | b": (FRAME.x > 2) | b, "a + b": 1 * a + b}.items():
        nf.linear(f"y ~ I({term})", table).save(tmp_path / "model")
        assert_allclose(nf.load(tmp_path / "model").predict(table), nf.linear(values, FRAME.y).fitted)
    with pytest.raises(ValueError, match="true or false"):
        nf.linear("y ~ I(~k)", table)


@pytest.mark.parametrize(
    "column",
    [
        list,
        lambda items: pd.Series(items, dtype="boolean"),
        pd.Series,
        pl.Series,
        lambda items: pa.chunked_array([items]),
    ],
)
def test_true_and_false_with_gaps_stay_the_labels(column):
    y = column([None, *(FRAME.sold[1:] == "yes").tolist()])
    for fit in nf.logistic(FRAME.x, y, missing="drop"), nf.logistic("y ~ x", {"x": FRAME.x, "y": y}, missing="drop"):
        assert (repr(fit.labels.tolist()), fit.classify([1]).dtype, fit.sample.dropped) == ("[False, True]", bool, 1)


def test_exp10_is_a_power_of_ten():
    assert_allclose(nf.linear("y ~ exp10(x)", FRAME).coef, nf.linear(10**FRAME.x, FRAME.y).coef)


@pytest.mark.parametrize(
    "names",
    [
        ("CD4+", "CD4-"),
        ("a.b", "a b"),
        ("price", "price index"),
        ("e", "class"),
        ("men's", 'a "b" \\ (c'),
        ("\N{MICRO SIGN}", "\N{GREEK SMALL LETTER MU}"),
        ("scale", "Q"),
    ],
)
@pytest.mark.parametrize(
    "right", ["scale({0}) + scale({1})", "poly({0}, 2) + poly({1}, 2)", "I({0} / {1} + {0}) + center({0}):center({1})"]
)
def test_any_name_serves_in_backticks(names, right, tmp_path):
    frame, quoted = FRAME.rename(columns=dict(zip("xw", names, strict=True))), [f"`{name}`" for name in names]
    fit, plain = nf.linear("y ~ " + right.format(*quoted), frame), nf.linear("y ~ " + right.format(*"xw"), FRAME)
    assert_array_equal(fit.coef, plain.coef)
    assert fit.terms[1].startswith(right.partition(") + ")[0].format(*quoted))
    fit.save(tmp_path / "model")
    assert_array_equal(nf.load(tmp_path / "model").predict(frame[:3]), plain.predict(FRAME[:3]))


def test_a_column_named_1_is_not_the_intercept():
    fit = nf.linear("y ~ `1` + site", FRAME.rename(columns={"x": "1"}))
    assert_array_equal(fit.coef, nf.linear("y ~ x + site", FRAME).coef)


def test_q_is_the_same_as_backticks():
    fit = nf.linear("""y ~ center(Q("men's") * Q("men's"))""", FRAME.rename(columns={"x": "men's"}))
    assert_array_equal(fit.coef, nf.linear("y ~ center(x * x)", FRAME).coef)


@pytest.mark.parametrize("right", ["`dose mg` x", "nothing(`dose mg`)", "I(`dose mg`.abs())"])
def test_errors_show_names_in_backticks(right, tmp_path):
    with pytest.raises(ValueError, match="`dose mg`"):
        nf.linear(f"y ~ {right}", FRAME).save(tmp_path / "model")


@pytest.mark.parametrize(
    ("start", "levels"),
    [
        (pd.Timedelta(0), ["7:00:00", "13:00:00", "1 day", "2 days, 2:00:00"]),
        (
            pd.Timestamp("2024-03-01", tz="Europe/Paris"),
            ["2024-03-01 07:00:00", "2024-03-01 13:00:00", "2024-03-02", "2024-03-03 02:00:00"],
        ),
    ],
)
def test_dates_and_durations_as_categories(start, levels, tmp_path):
    hours = np.tile([7, 13, 24, 50], 30)
    frame = FRAME.assign(t=start + pd.to_timedelta(hours, "h"), y=hours)
    fit = nf.linear("y ~ C(t) + day", frame)
    assert_allclose(fit.fitted, hours)
    assert fit.terms[1:4] == [f"C(t)[T.{level}]" for level in levels[1:]]
    assert f"C(t) = '{levels[0]}'" in fit.summary()
    fit.save(tmp_path / "model")
    loaded = nf.load(tmp_path / "model")
    assert_allclose(loaded.predict(frame[1:4].assign(t=frame.t.dt.as_unit("ns"))), hours[1:4])
    assert_allclose(loaded.plot(Figure().subplots())[0].lines[0].get_ydata(), hours[:4])
    with pytest.raises(ValueError, match=r"the level '.*17:00:00', which the fit has not seen"):
        loaded.predict(frame.assign(t=start + pd.Timedelta(hours=17)))


@pytest.mark.parametrize("zone", [None, "Asia/Tokyo"])
@pytest.mark.parametrize(
    "comparison", [*(f"t {sign} '2024-02-03 07:00'" for sign in ("==", "!=", "<", "<=", ">", ">=")), "'2024-02-03' < t"]
)
def test_dates_are_compared_with_text_as_dates(comparison, zone, tmp_path):
    frame = FRAME.assign(t=pd.date_range("2024-02-01 01:00", periods=120, freq="h", tz=zone))
    clean = nf.linear("y ~ day + term", frame.assign(term=frame.x * eval(comparison, {"t": frame.t})))
    nf.linear(f"y ~ day + I(x * ({comparison}))", frame).save(tmp_path / "model")
    assert_allclose(nf.load(tmp_path / "model").predict(frame[40:]), clean.fitted[40:])


def test_dates_are_compared_with_the_callers_dates():
    holiday, clean = FRAME.day[2], nf.linear(FRAME.index == 2, FRAME.y)  # noqa: F841
    for term in "day == holiday", "day.isin(['2024-01-03'])":
        assert_allclose(nf.linear(f"y ~ I({term})", FRAME).coef, clean.coef)


@pytest.mark.parametrize(
    "comparison",
    ["k != '1'", "'1' != np.abs(k - 1)", "k != site", "site != 1", "day + 1 != '2024-01-03'", "day != 'May'"],
)
def test_numbers_are_not_compared_with_text(comparison):
    with pytest.raises(ValueError, match=r"compares numbers with text|'May' is not one"):
        nf.linear(f"y ~ I(x * ({comparison}))", FRAME)


@pytest.mark.parametrize("coding", ["Treatment", "Sum", "Helmert", "Diff", "Poly"])
def test_a_coding_needs_no_call_and_a_column_may_have_its_name(coding, tmp_path):
    frame, called = FRAME.rename(columns={"k": coding}), nf.linear(f"y ~ C(site, {coding}()) + C(k)", FRAME)
    for option in coding, f"contrasts={coding}":
        nf.linear(f"y ~ C(site, {option}) + C({coding})", frame).save(tmp_path / "model")
        loaded = nf.load(tmp_path / "model")
        assert_allclose([*loaded.coef, *loaded.predict(frame)], [*called.coef, *called.fitted])


def test_backticks_tell_a_column_from_a_function_of_its_name():
    frame = FRAME.rename(columns={"site": "Treatment"})
    with pytest.raises(ValueError, match="write the column as `Treatment`"):
        nf.linear("y ~ C(Treatment, Treatment('north'))", frame)
    assert nf.linear("y ~ C(`Treatment`, Treatment('north'))", frame).terms[1].endswith("[T.east]")


@pytest.mark.parametrize(
    ("term", "expected"),
    [
        ("I((x > 1) + (x > 2))", "(x > 1) * 1 + (x > 2) * 1"),
        ("I((x > 1) - (k == 1))", "(x > 1) * 1 - (k == 1) * 1"),
        ("I(-(x > 1))", "(x > 1) * -1"),
        ("I(((x > 1) & (x < 2)) + ~(k == 1))", "(1 < x < 2) * 1 + (k != 1) * 1"),
        ("I((center(x) > 0) + (site == 'west'))", "(x > x.mean()) * 1 + (site == 'west') * 1"),
    ],
)
def test_comparisons_count_as_numbers_in_a_sum(term, expected, tmp_path):
    nf.linear(f"y ~ {term}", FRAME).save(tmp_path / "model")
    plain = nf.linear(FRAME.eval(expected, engine="python"), FRAME.y)
    assert_allclose((fit := nf.load(tmp_path / "model")).coef, plain.coef)
    assert_allclose(fit.predict(FRAME), plain.fitted)


def test_derived_labels_do_not_pass_for_the_column_whose_name_they_keep():
    fits = nf.linear("y ~ x", FRAME, by=2 - FRAME.k)
    with pytest.raises(ValueError, match="no column 'k_group'"):
        fits.predict(FRAME)
    assert_allclose(fits.predict(FRAME.assign(k_group=2 - FRAME.k)), fits.fitted)
    assert nf.linear("y ~ x", FRAME, by=FRAME.k).by == ("k",)
