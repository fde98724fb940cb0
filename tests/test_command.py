"""The command, from the file to its outputs."""

import io
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import nearfit as nf

CO2 = Path(__file__).parents[1] / "examples" / "co2.csv"
TABLE = pd.DataFrame(
    {"date": pd.date_range("2021-03-01", periods=40), "sales": np.round(1500 + 900 * np.sin(np.arange(40)), 2)}
)
TEXT = TABLE.to_csv(index=False)
EXPECTED = nf.lwr(TABLE.date, TABLE.sales, tau=3).fitted


@pytest.fixture(autouse=True)
def table(run):
    TABLE.to_csv("in.csv", index=False)


def test_the_main_job(run):
    Path("co2.csv").write_bytes(CO2.read_bytes())
    out, err = run("lwr co2.csv -x date -y co2 --out fit.csv --plot fit.png")
    table, result = pd.read_csv(CO2), pd.read_csv("fit.csv")
    band = nf.lwr(table.date, table.co2, missing="drop").interval(table.date)
    assert list(result) == ["date", "fit", "se", "lower", "upper", "flags"]
    assert result.date.equals(table.date)
    np.testing.assert_allclose(result.iloc[:, 1:5].T, [band.fit, band.se, band.lower, band.upper], rtol=1e-12)
    assert out.startswith("lwr of co2 on date")
    assert "59 rows" in err
    assert Path("fit.png").read_bytes().startswith(b"\x89PNG")


def test_a_workbook_gives_the_result_of_a_clean_file(run):
    with pd.ExcelWriter("in.xlsx") as book:
        TABLE.assign(sales=0).to_excel(book, sheet_name="plan")
        TABLE.to_excel(book, sheet_name="actual", startrow=2)
    assert run("lwr in.xlsx -x date -y sales --sheet actual --out -") == run("lwr in.csv -x date -y sales --out -")


def test_zoned_times_are_written_in_their_zone(run):
    TABLE.assign(date=TABLE.date.dt.tz_localize("Europe/Paris")).to_parquet("in.parquet")
    out, _ = run("lwr in.parquet -x date -y sales --tau 3d --grid 2")
    assert pd.read_csv(io.StringIO(out)).date.tolist() == ["2021-03-01 00:00:00+01:00", "2021-04-09 00:00:00+02:00"]


@pytest.mark.parametrize("output", ["--out old.csv", "--out old.parquet", "--plot old.png"])
def test_a_full_disk_gives_one_message_and_changes_nothing(run, output):
    resource = pytest.importorskip("resource")
    line, target = f"lwr in.csv -x date -y sales --tau 3d {output}", Path(output.split()[1])
    run(line)  # compiles while there is room
    target.write_text("old")
    before, limits = {path: path.read_bytes() for path in Path().iterdir()}, resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        out, err = run(line, status=2)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (out, err) == ("", f"nearfit: error: {target}: File too large\n")
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_rows_with_empty_cells_keep_their_place(run):
    rows = "".join(f"{2**60 + x},{2 * x + x % 2}\n" for x in range(20, 0, -1))
    Path("in.csv").write_text(f"x,y\n{2**60 + 3},NA\n,5\n{rows}")
    out, err = run("lowess in.csv -x x -y y --out -")
    rows = [line.split(",") for line in out.splitlines()]
    assert rows[1] == rows[-3]
    assert rows[1][0] == str(2**60 + 3)
    assert rows[2] == [""] * 6
    assert "2 rows with empty cells" in err


def test_parquet_weights_and_new_points(run):
    table = TABLE.assign(w=np.arange(40) % 3)
    table.to_parquet("in[1].parquet")
    Path("new.csv").write_text("date\n2021-03-09 12:00\n2022-01-01\n")
    run(
        "lowess in[1].parquet -x date -y sales --span 0.4 --robust 1 --weights w --at new.csv "
        "--band prediction --out out.parquet"
    )
    result = pd.read_parquet("out.parquet")
    band = nf.lowess(table.date, table.sales, span=0.4, robust=1, weights=table.w).interval(
        result.date, kind="prediction"
    )
    np.testing.assert_allclose(result.upper, band.upper)
    assert result["flags"].fillna("").tolist() == ["", "outside"]


def test_a_grid_as_json(run):
    facts = json.loads(run("lwr in.csv -x date -y sales --degree 2 --kernel tricube --grid 3 --json")[0])
    fit = nf.lwr(TABLE.date, TABLE.sales, degree=2, kernel="tricube")
    assert (facts["tau"], facts["sigma"], facts["rows"]) == (fit.tau, fit.sigma, 40)
    assert facts["points"]["date"][1] == "2021-03-21T00:00:00"
    assert facts["points"]["fit"] == pytest.approx(fit.predict(facts["points"]["date"]))


def test_loess_on_two_predictors(run):
    table = TABLE.assign(price=np.cos(3 * np.arange(40)))
    table.to_csv("in.csv", index=False)
    options = "--parametric PRICE --drop-square price --robust 1 --statistics exact"
    out, _ = run(f"loess in.csv -x price -x date -y sales {options} --grid 3 --out fit.csv --plot fit.svg")
    result = pd.read_csv("fit.csv")
    fit = nf.loess(
        table[["price", "date"]], table.sales, parametric=0, drop_square="price", robust=1, statistics="exact"
    )
    assert len(result) == 9
    np.testing.assert_allclose(result.upper, fit.interval(result).upper)
    assert out == fit.summary() + "\n"
    assert "one predictor" in run("lowess in.csv -x price -x date -y sales", status=2)[1]


def test_a_name_like_a_formula_stays_text(run):
    Path("in.csv").write_text(TEXT.replace("date", "=A1'); --"))
    assert run("lwr in.csv -x =a1');_-- -y sales --grid 2")[0].startswith("'=A1'); --,fit")


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (TEXT, "-y sale", "there is no column 'sale'; the nearest names are 'sales'"),
        (TEXT, "--tau -1", "bandwidth tau must be a number above 0"),
        (TEXT, "--out in.csv", "is an input file"),
        (TEXT, "--out nowhere/fit.csv", "folder does not exist"),
        (TEXT, "--plot fit.txt", "--plot must end in .png"),
        (TEXT, "--grid 5 --at in.csv", "not both"),
        (TEXT, "--at absent.csv", "absent.csv: No such file"),
        (TEXT + "2021-05-01,many\n", "", "'many' in column 'sales', row 41, is not a number"),
        ("date,sales\n", "", "no observations"),
        (TEXT, "--out fit.png --plot ./fit.png", "--out and --plot name the same file"),
        ("date,sales,é\n1,2,3\n", "--encoding ascii", "--encoding"),
    ],
    ids=range(11),
)
def test_bad_input_gets_one_message_and_changes_nothing(run, content, options, message):
    Path("in.csv").write_text(content, encoding="utf-8")
    out, err = run(f"lwr in.csv -x date -y sales {options}", status=2)
    assert (out, err.count("\n")) == ("", 1)
    assert message in err
    assert [path.read_text(encoding="utf-8") for path in Path().iterdir()] == [content]


def test_options_settle_what_is_ambiguous(run):
    Path("in.csv").write_text("date;sales\n01/02/2024;1,250\n01/03/2024;2,500\n01/04/2024;2,750\n", encoding="utf-16")
    out, _ = run("lwr in.csv -x date -y sales --tau 1e9 --dates month-first --decimal , --encoding utf-16 --out -")
    assert out.splitlines()[2].startswith("2024-01-03,2.166666")


def test_standard_input_in_a_real_process():
    command = [sys.executable, "-m", "nearfit", "lwr", "-", "-x", "date", "-y", "sales", "--tau", "3d", "--out", "-"]
    out = subprocess.run(command, input=TEXT, capture_output=True, text=True, check=True).stdout
    np.testing.assert_allclose(pd.read_csv(io.StringIO(out)).fit, EXPECTED, rtol=1e-13)
