"""The command on folders, and on files that it reads a piece at a time."""

import io
import json
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest

from nearfit.workflows.chunked import groups as chunked_groups

RANDOM, ROWS = np.random.default_rng(5), 5000
TABLE = pd.DataFrame(
    {
        "x": RANDOM.normal(size=ROWS).round(6),
        "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(np.arange(ROWS) * 24 + (np.arange(ROWS) == 4000), "h"),
        "site": np.sort(RANDOM.choice(["east", "north", "west"], ROWS)),
        "w": RANDOM.integers(4, size=ROWS),
    }
).assign(y=lambda table: (np.sin(2 * table.x) + 0.3 * RANDOM.normal(size=ROWS)).round(6).where(table.index % 701 > 0))
TABLE["sold"] = np.where(TABLE.x + RANDOM.logistic(size=ROWS) > 0, "yes", "no")


@pytest.fixture(autouse=True)
def files(run, monkeypatch):
    monkeypatch.setattr("nearfit.cli.tables.PIECE_ROWS", 1200)
    TABLE.to_parquet("data.parquet", row_group_size=500)
    Path("data.csv").write_text("Sales\n\n" + TABLE.to_csv(sep=";", decimal=",", index=False))
    TABLE.to_parquet("by_site", partition_cols=["site"], index=False)
    for kind in "parquet", "csv":
        Path(kind).mkdir()
        Path(kind, "_SUCCESS").touch()
        for number in range(12):
            part = TABLE[number * 450 : (number + 1) * 450]
            part = part.astype({"w": float})[part.columns[::-1]] if number == 3 else part
            getattr(part, f"to_{kind}")(f"{kind}/part.{number}.{kind}", index=False)


def read(file):
    return pd.read_parquet(file) if file.endswith("parquet") else pd.read_csv(file)


@pytest.mark.parametrize("file", ["data.parquet", "data.csv", "parquet", "csv", "by_site"])
@pytest.mark.parametrize("stream", ["--stream", "--no-stream"])
def test_every_layout_gives_the_same_table(run, file, stream):
    options = "--formula y~x+day+site --weights w --band prediction"
    expected = run(f"linear data.parquet {options} --out whole.csv")
    out, err = run(f"linear {file} {options} {stream} --out parts.csv")
    assert out.split("residuals")[0] == expected[0].split("residuals")[0]
    assert "left 8 rows with empty cells out" in err
    pd.testing.assert_frame_equal(read("parts.csv"), read("whole.csv"), rtol=1e-9)


@pytest.mark.parametrize("out", ["out.csv", "out.parquet"])
@pytest.mark.parametrize(
    "options",
    [
        "lwr -x day -y y --tau 90d --band none",
        "lwr -x x -y y --tau 0.2 --robust 1 --band none --grid 9",
        "logistic -x x -y sold",
        "loess -x x -y y --by site",
        "polynomial -x x -y y --by site --grid 4",
    ],
)
def test_streamed_results(run, options, out):
    run(f"{options} data.parquet --out whole{out}")
    run(f"{options} data.parquet --stream --out {out}")
    pd.testing.assert_frame_equal(read(out), read(f"whole{out}"), rtol=0, atol=1e-8)
    assert not list(Path().glob(".nearfit*"))


def test_groups_of_many_rows_are_shuffled_for_the_fits_the_facts_and_the_table(run, monkeypatch):
    monkeypatch.setattr(chunked_groups, "BATCH_ROWS", 2000)
    monkeypatch.setattr(chunked_groups, "regrouped", shuffles := Mock(wraps=chunked_groups.regrouped))
    command = "lwr data.parquet -x x -y y --by site --weights w --band prediction"
    assert run(f"{command} --stream --out parts.csv") == run(f"{command} --out whole.csv")
    assert shuffles.call_count == 4  # the last takes the table back to the order of the input
    pd.testing.assert_frame_equal(read("parts.csv"), read("whole.csv"), rtol=0, atol=1e-8)


@pytest.mark.parametrize(
    "options",
    [
        "lwr -x x -y y --weights w",
        "lwr -x x -x day -y y --tau 0.5,900d --band none",
        "lowess -x day -y y --by site --band simultaneous",
        "loess --formula y~np.exp(x) --weights w",
        "lwr -x x -y y --tau 0.0005 --kernel tricube",
    ],
)
def test_the_rows_of_a_fit_get_what_they_would_as_new_points(run, options):
    assert run(f"{options} data.parquet --out own.csv") == run(f"{options} data.csv --at data.parquet --out new.csv")
    assert read("own.csv").fit.notna().all()
    pd.testing.assert_frame_equal(read("own.csv"), read("new.csv"), rtol=0, atol=1e-8)


def test_a_large_file_streams_unasked(run, monkeypatch):
    monkeypatch.setattr("nearfit.cli.folders.LARGE_ROWS", 4000)
    for file in "data.csv", "data.parquet", "csv":
        out, _ = run(f"lwr {file} -x x -y y --json --save model --plot fit.png --report page.html")
        assert json.loads(out)["selection"]["method"].startswith("leaving out whole cells")
        assert (
            "use lwr with --robust 3, fit each group with --by, or load the rows with --no-stream"
            in run(f"lowess {file} -x x -y y", 2)[1]
        )
    run("lowess data.csv -x x -y y --no-stream")
    assert "compare needs all the rows at once" in run("compare data.csv -x x -y y", 2)[1]
    streamed, whole = (io.StringIO(run(f"predict model data.csv {option}")[0]) for option in ("", "--no-stream"))
    pd.testing.assert_frame_equal(pd.read_csv(streamed), pd.read_csv(whole), rtol=0, atol=1e-8)


def test_a_late_odd_cell_is_named(run):
    Path("odd.csv").write_text(TABLE.to_csv(index=False) + "soon,2020-01-01,east,1,1,no\n")
    assert "'soon' in column 'x', row 5,001, is not a number" in run("lwr odd.csv -x x -y y --stream", 2)[1]


@pytest.mark.parametrize("stream", ["--stream", "--no-stream"])
def test_names_that_duckdb_would_misread(run, stream):
    Path("y=2020/data").mkdir(parents=True)
    TABLE.assign(file_row_number=TABLE.index + 100).to_parquet("y=2020/data/part.parquet")
    run("linear data.parquet -x x -y y --out whole.csv")
    run(f"linear y=2020/data -x x -y y --out parts.csv {stream}")
    pd.testing.assert_frame_equal(read("parts.csv"), read("whole.csv"), rtol=1e-9)


def test_files_of_a_folder_that_disagree(run):
    TABLE.drop(columns="y").to_parquet("parquet/part.5.parquet")
    TABLE.drop(columns="y").to_csv("csv/part.5.csv")
    assert "part.5.parquet has no column 'y'" in run("lwr parquet -x x -y y", 2)[1]
    assert "part.5.csv: there is no column 'y'" in run("lwr csv -x x -y y", 2)[1]
    Path("times").mkdir()
    for unit in "ms", "ns":
        TABLE.assign(x=TABLE.w.astype(f"m8[{unit}]")).to_parquet(f"times/{unit}.parquet")
    assert "hold 'x' in different units" in run("lwr times -x x -y y", 2)[1]


def test_folders_that_will_not_do(run):
    Path("empty").mkdir()
    Path("parquet/README.md").write_text("notes")
    assert "holds no files" in run("lwr empty -x x -y y", 2)[1]
    assert "only Parquet files or only CSV files, unlike README.md" in run("lwr parquet -x x -y y", 2)[1]
    assert "is in the input folder" in run("lwr csv -x x -y y --out csv/fit.csv", 2)[1]


def test_streaming_without_dask_names_the_extra(run, monkeypatch):
    monkeypatch.setattr("importlib.util.find_spec", lambda _: None)
    assert "install nearfit with its dask extra, or pass --no-stream" in run("lwr data.csv -x x -y y --stream", 2)[1]
