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
from nearfit.cli.main import main

CO2 = Path(__file__).parents[1] / "examples" / "co2.csv"
TABLE = pd.DataFrame(
    {"date": pd.date_range("2021-03-01", periods=40), "sales": np.round(1500 + 900 * np.sin(np.arange(40)), 2)}
)
EXPECTED = nf.lwr(TABLE.date, TABLE.sales, tau=3).fitted


@pytest.fixture
def run(monkeypatch, capfd, tmp_path):
    monkeypatch.chdir(tmp_path)
    TABLE.to_csv("in.csv", index=False)

    def run(line, status=0):
        monkeypatch.setattr(sys, "argv", ["nearfit", *line.split()])
        with pytest.raises(SystemExit) as stop:
            main()
        out, err = capfd.readouterr()
        assert (stop.value.code or 0) == status, err
        return out, err

    return run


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


def text(date_format="%Y-%m-%d", number="{}", separator=",", marks=None):
    cells = ((f"{date:{date_format}}", number.format(sales).translate(marks or {})) for date, sales in TABLE.values)
    return "\n".join(separator.join(row) for row in [("date", "sales"), *cells]) + "\n"


CONTINENTAL = str.maketrans(",.", ".,")
FORMS = {
    "tabs": text(separator="\t"),
    "decimal commas": text("%d.%m.%Y", "{:,.2f}", ";", CONTINENTAL),
    "thousands": text(number='"{:,.2f}"'),
    "byte-order mark": "\ufeff" + text(),
    "windows": text().replace("\n", "\r\n"),
    "old mac": text().replace("\n", "\r"),
    "spaces": text(separator=" , "),
    "title": "Sales by date,\n,\n\n" + text(),
    "empty rows": text().replace("\n2021-03-2", "\n,\n\n2021-03-2") + ",\n",
    "trailing separator": text().replace("\n", ",\n"),
    "capitals": text().replace("date,sales", "Date,SALÉS"),
    "day first": text("%d/%m/%Y"),
    "month first": text("%m/%d/%y %I:%M %p"),
    "month names": text('"%B %d, %Y"'),
    "short month names": text("%d-%b-%Y"),
    "compact": text("%Y%m%d"),
    "time zone": text("%Y-%m-%dT02:00:00+02:00"),
}


@pytest.mark.parametrize("form", FORMS)
def test_files_as_people_save_them(run, form):
    Path("[odd].csv").write_bytes(FORMS[form].encode())
    out, err = run("lwr [odd].csv -x date -y sales --tau 3d --out -")
    result = pd.read_csv(io.StringIO(out))
    np.testing.assert_allclose(result.fit, EXPECTED, rtol=1e-13)
    assert result.iloc[0, 0] == "2021-03-01"
    assert "lwr of" in err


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
    Path("in.csv").write_text(text().replace("date", "=A1'); --"))
    assert run("lwr in.csv -x =a1');_-- -y sales --grid 2")[0].startswith("'=A1'); --,fit")


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (text(), "-y sale", "there is no column 'sale'; the nearest names are 'sales'"),
        (text(), "--tau -1", "bandwidth tau must be a number above 0"),
        (text(), "--out in.csv", "is an input file"),
        (text(), "--out nowhere/fit.csv", "folder does not exist"),
        (text(), "--plot fit.txt", "--plot must end in .png"),
        (text(), "--grid 5 --at in.csv", "not both"),
        (text(), "--at absent.csv", "absent.csv: No such file"),
        (text() + "2021-05-01,many\n", "", "'many' in column 'sales', row 41, is not a number"),
        (text() + "2021-05-01,1e999\n", "", "infinite value in row 41"),
        (text() + "2021-02-30,1\n", "", "'2021-02-30' in column 'date', row 41, is not a date"),
        (text() + "2021-05-01,1,5\n", "", "row 41 has more cells"),
        ("date,sales\n01/02/2024,1\n01/03/2024,2\n", "", "--dates day-first or month-first"),
        ("date,sales\n3/29/58,1\n4/5/58,2\n", "", "four digits"),
        ("date;sales\n1;1,234\n2;2,500\n", "", "pass --decimal"),
        ("date,sales,sales\n1,2,3\n", "", "2 columns are named 'sales'"),
        ("date,sales\n", "", "no observations"),
        ("", "", "the file is empty"),
        ("date,sales,é\n1,2,3\n", "--encoding ascii", "--encoding"),
    ],
    ids=range(18),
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
    out = subprocess.run(command, input=text(), capture_output=True, text=True, check=True).stdout
    np.testing.assert_allclose(pd.read_csv(io.StringIO(out)).fit, EXPECTED, rtol=1e-13)
