"""The commands for global models, formulas, groups and saved models."""

import io
import itertools
import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose
from saved import FRAME

import nearfit as nf

TABLE = FRAME.assign(day=FRAME.day.dt.tz_localize(None), site=FRAME.site.replace("east", "=1+1"))


@pytest.fixture(autouse=True)
def table(run):
    TABLE.to_csv("in.csv", index=False)


def read(text):
    return pd.read_csv(io.StringIO(text))


@pytest.mark.parametrize(
    ("line", "fit"),
    [
        (
            "linear -x x -x day -y y --ridge 2 --weights w",
            lambda: nf.linear("y ~ x + day", TABLE, ridge=2, weights="w"),
        ),
        ("linear --formula y~X+I(X**3)+site", lambda: nf.linear("y ~ x + I(x**3) + site", TABLE)),
        ("polynomial -x x -y y", lambda: nf.polynomial(TABLE.x, TABLE.y)),
        ("polynomial -x x -x z -y y --degree 2", lambda: nf.polynomial("y ~ x + z", TABLE, degree=2)),
        ("logistic -x x -y sold --firth yes", lambda: nf.logistic(TABLE.x, TABLE.sold, firth=True)),
        ("logistic -x x -x z -y k --solver gradient", lambda: nf.logistic("k ~ x + z", TABLE, solver="gradient")),
        ("lowess -x x -y y --by site", lambda: nf.lowess("y ~ x", TABLE, by="site")),
        ("linear --formula y~x*z --by site --by k", lambda: nf.linear("y ~ x * z", TABLE, by=["site", "k"])),
    ],
)
def test_commands_mirror_the_functions(run, line, fit):
    name, options = line.split(maxsplit=1)
    out, _ = run(f"{name} in.csv {options} --out - --plot fit.png --save model")
    band = fit().interval()
    assert_allclose(
        read(out)[["fit", "se", "lower", "upper"]].T, [band.fit, band.se, band.lower, band.upper], atol=1e-9
    )
    assert Path("fit.png").stat().st_size > 5000
    assert run("predict model in.csv")[0] == out
    assert json.loads(run(f"{name} in.csv {options} --json --grid 3")[0], parse_constant=pytest.fail)["points"]["fit"]


@pytest.mark.parametrize(("labels", "others"), [(["1", "01", "001"], ["01", "1"]), (["2", "10", "3"], ["3", "10"])])
def test_categories_keep_their_spelling_or_their_order(run, labels, others):
    TABLE.assign(g=labels * 16).to_csv("in.csv", index=False)
    terms = json.loads(run("linear in.csv --formula y~C(g) --json")[0])["coefficients"]["term"]
    assert terms[1:] == [f"C(g)[T.{label}]" for label in others]


def test_classes(run):
    out, err = run("perceptron in.csv -x x -x z -y sold --epochs 5 --average --out -")
    with pytest.warns(nf.NearfitWarning):
        expected = nf.perceptron("sold ~ x + z", TABLE, epochs=5, average=True).classify()
    assert list(read(out)) == ["x", "z", "fit", "class"]
    assert read(out)["class"].tolist() == expected.tolist()
    assert "has not converged" in err


def test_coefficients_as_json(run):
    facts = json.loads(run("logistic in.csv -x x -y sold --json --method profile")[0])
    assert facts["event"] == "yes"
    assert_allclose(facts["odds_ratios"]["upper"], nf.logistic(TABLE.x, TABLE.sold).odds_ratios(method="profile").upper)


def test_groups_have_a_column_of_text_and_their_own_grids(run):
    result = read(run("linear in.csv -x x -y y --by site --grid 2")[0])
    assert result.site.tolist() == ["'=1+1", "'=1+1", "north", "north", "west", "west"]
    assert_allclose(result.x, TABLE.groupby("site").x.agg(["min", "max"]).to_numpy().ravel())


def test_a_saved_model_gives_rows_without_x_no_prediction(run):
    nf.logistic("k ~ np.log(x)", TABLE).save("model")
    Path("new.csv").write_text("X,note\n1.5,a\n,b\n")
    result = read(run("predict model new.csv")[0])
    assert_allclose(result.fit, [*nf.load("model").predict(1.5), np.nan])
    assert result["class"].isna().tolist() == [False, True]


@pytest.mark.parametrize(
    ("y", "models"), [("y", {"linear", "polynomial", "lowess", "lwr", "loess"}), ("sold", {"logistic", "lwr", "loess"})]
)
def test_compare(run, y, models):
    out, _ = run(f"compare in.csv -x x -y {y} --out ranks.csv --plot ranks.png --save best")
    ranks = pd.read_csv("ranks.csv")
    assert {model.split(",")[0] for model in ranks.model} == models
    assert ranks.validation.is_monotonic_increasing
    assert ranks.model[0].startswith(nf.load("best").name)
    assert "best" in out


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("logistic in.csv -x x -y site", "must have two classes, but it has 3"),
        ("logistic in.csv -x k -x x -y k", "--firth yes"),
        ("linear in.csv --formula y~k+I(1-k)", "--collinear drop"),
        ("polynomial in.csv -x k -y y --degree 2", "needs 3 distinct values of k"),
        ("linear in.csv -x x", "-x and -y"),
        ("linear in.csv --formula y~open(x)", "uses 'open'"),
        ("linear in.csv -x x -y y --method corrected", "'classical', 'sandwich'"),
        ("linear in.csv -x x -y y --save in.csv", "is an input file"),
        ("predict in.csv in.csv", "is not a nearfit model"),
        ("predict absent in.csv", "absent: No such file"),
    ],
)
def test_bad_input(run, line, message):
    out, err = run(line, 2)
    assert (out, err.splitlines()[-1].count("nearfit: error")) == ("", 1)
    assert message in err


def test_no_file_changes_unless_all_can_be_written(run):
    Path("model").write_text("before")
    run("linear in.csv -x x -y y --save model --out /dev/full", 2)
    assert Path("model").read_text() == "before"


LEVELS = {"sold": ["yes", "no"], "size": ["9", "né;e", "10", "1"]}
DECLARED = TABLE.assign(size=[None, *["1", "10", "9"] * 15, "1", "9"]).astype(
    {name: pd.CategoricalDtype(levels) for name, levels in LEVELS.items()}
)


@pytest.mark.parametrize("stream", ["--stream", "--no-stream"])
@pytest.mark.parametrize("term", ["size", "C(size)"])
@pytest.mark.parametrize("writer", ["pandas", "polars"])
def test_parquet_keeps_the_order_of_categories(run, monkeypatch, writer, term, stream):
    DECLARED.to_parquet("in.parquet", row_group_size=20)
    formula = f"sold~x+{term}"
    fit = nf.logistic(formula, DECLARED, missing="drop")
    for arrow in pq.read_table("in.parquet"), pd.read_parquet("in.parquet", dtype_backend="pyarrow"):
        assert_allclose(nf.logistic(formula, arrow, missing="drop").coef, fit.coef)
    if writer == "polars":
        enums = {name: pl.Enum(levels) for name, levels in LEVELS.items()}
        pl.read_parquet("in.parquet").cast(enums).write_parquet("in.parquet")
        monkeypatch.setitem(sys.modules, "pyarrow.parquet", None)
    facts = json.loads(run(f"logistic in.parquet --formula {formula} --json {stream}")[0])
    assert (facts["event"], facts["coefficients"]["term"][2:]) == ("no", [f"{term}[T.10]", f"{term}[T.1]"])
    assert_allclose(facts["coefficients"]["coef"], fit.coef)


def test_an_order_that_cannot_be_read_gets_a_note(run, monkeypatch):
    DECLARED.to_parquet("in.parquet")
    monkeypatch.setitem(sys.modules, "pyarrow.parquet", None)
    _, err = run("logistic in.parquet --formula sold~size")
    assert "'yes' the event" in err
    assert "'1' the reference level" in err


@pytest.mark.parametrize("kind", [pl.String, pl.Categorical])
@pytest.mark.parametrize("formula", ["k~zip", "k~C(zip)", "k~zip+day"])
def test_parquet_text_in_a_formula_is_as_in_python(run, formula, kind):
    texts = {"zip": ["120", "007", "010"] * 16, "day": TABLE.day.astype(str), "k": np.where(TABLE.k, "10", "9")}
    (frame := pl.DataFrame(texts).cast(kind)).write_parquet("in.parquet")
    result = pd.read_csv(io.StringIO(run(f"logistic in.parquet --formula {formula} --out -")[0]), dtype={"zip": str})
    assert result.zip.tolist() == texts["zip"]
    assert_allclose(result.fit, nf.logistic(formula, frame).fitted)


KEYS = {
    "floats": [1.0, 2.5e-7],
    "truths": [True, False],
    "dates": pd.to_datetime(["2024-01-01", "2024-01-01 00:00:00.5"], format="ISO8601"),
    "zoned": pd.date_range("2024-01-01", periods=2, freq="h", tz="Europe/Paris"),
    "durations": pd.to_timedelta(["6h", "25:01:01.5"]),
    "days": pd.to_timedelta([-1, 5], "D"),
}


@pytest.mark.parametrize("keys", KEYS)
@pytest.mark.parametrize(("formula", "by"), [("y~x", ["g"]), ("y~x", ["k", "g"]), ("y~x+C(g)", [])])
def test_a_saved_model_takes_its_own_labels_from_any_format(run, keys, formula, by):
    frame = TABLE.assign(g=pd.Index(KEYS[keys]).repeat(24))
    frame.to_csv("in.csv", index=False)
    frame.to_parquet("in.parquet")
    (fit := nf.linear(formula, frame.astype({"g": "category"}), by=by or None)).save("python")
    for format in "csv", "parquet":
        run(f"linear in.{format} --formula {formula} --save {format}" + "".join(f" --by {name}" for name in by))
    for model, format in itertools.product(["python", "csv", "parquet"], ["csv", "parquet"]):
        assert_allclose(read(run(f"predict {model} in.{format}")[0]).fit, fit.fitted)
    if by or keys in ("floats", "truths"):
        assert_allclose([nf.load(model).predict(frame) for model in ("csv", "parquet")], [fit.fitted] * 2)


def test_groups_of_zoned_parquet_times_are_in_local_time(run):
    TABLE.assign(g=KEYS["zoned"].repeat(24)).to_parquet("in.parquet")
    TABLE.assign(g=KEYS["zoned"].tz_localize(None).repeat(24)).to_csv("new.csv")
    result = read(run("linear in.parquet -x x -y y --by g --out - --save model")[0])
    assert result.g[47] == "2024-01-01 01:00:00+01:00"
    assert_allclose(read(run("predict model new.csv")[0]).fit, result.fit)


@pytest.mark.parametrize("unit", ["ms", "us", "ns"])
@pytest.mark.parametrize("options", ["--formula y~C(g)", "-x x -y y --by g"])
def test_durations_as_labels_are_written_as_clocks(run, unit, options):
    TABLE.assign(g=KEYS["durations"].as_unit(unit).repeat(24)).to_parquet("in.parquet")
    assert read(run(f"linear in.parquet {options} --out -")[0]).g.unique().tolist() == ["06:00:00", "25:01:01.5"]


def test_a_model_of_numbers_reads_no_dates(run):
    (frame := TABLE.assign(x=202401 + np.arange(48) % 12)).to_csv("in.csv")
    (fit := nf.linear("y ~ x", frame)).save("model")
    assert_allclose(read(run("predict model in.csv")[0]).fit, fit.fitted)


def test_durations_as_levels_are_in_order(run):
    TABLE.assign(g=pd.to_timedelta([5, 1], "D").repeat(24)).to_parquet("in.parquet")
    assert "C(g)[T.120:00:00]" in run("linear in.parquet --formula y~C(g)")[0]


@pytest.mark.parametrize("levels", [pd.to_timedelta([6, 12, 48], "h"), pd.date_range("2024-03-01", periods=3)])
def test_a_grid_runs_over_the_levels_of_times(run, levels):
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"t": levels.repeat(10), "x": random.normal(size=30), "y": random.normal(size=30)})
    frame.to_parquet("times.parquet")
    run("linear times.parquet --formula y~C(t)+t:x --grid 2 --out grid.parquet")
    grid = pd.read_parquet("grid.parquet")
    assert len(grid) == 6
    assert_allclose(grid.fit, nf.linear("y ~ C(t) + t:x", frame).predict(grid))
