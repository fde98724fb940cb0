"""The command on a CSV of ten million rows, beside DuckDB reading the same file into arrays.

    python benchmarks/files.py [WORD ...]      only the files whose names hold one of the words

"reading" is nearfit's reader alone, and "curve" adds the fit at 200 points. "command" is the whole of
`nearfit lwr FILE -x x -y y --tau TAU --grid 200 --out FILE`, whose band and summary need the fit at every row, and
"no band" is the same with `--band none`. They run in this process, so that start-up does not count. Each time is the
best of several.
"""

import contextlib
import io
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import duckdb
import numpy as np
from measure import best_time

import nearfit as nf
from nearfit.cli.main import app
from nearfit.cli.tables import Conventions, read_table

ROWS = 10**7
MOST = 2  # times DuckDB's
CURVE = f"""
    SELECT row, x, sin(2 * x) + random() - 0.5 AS y
    FROM (SELECT range AS row, sqrt(-2 * ln(1 - random())) * cos(2 * pi() * random()) AS x FROM range({ROWS}))"""


class File(NamedTuple):
    columns: str
    tau: float | str
    separator: str = ","
    decimal: str = "."


FILES = {
    "full precision": File("x, y", 0.1),
    "four decimals": File("round(x, 4) AS x, round(y, 4) AS y", 0.1),
    "whole numbers": File("row AS x, y", 10_000),
    "timestamps": File("TIMESTAMP '2020-01-01' + to_seconds(10 * row) AS x, y", "7d"),
    "decimal commas": File("replace(COLUMNS('^[xy]$')::VARCHAR, '.', ',')", 0.1, ";", ","),
}


def compare(name, file, folder):
    path, connection = Path(folder, "table.csv"), duckdb.connect()
    connection.execute("SET enable_progress_bar = false; SELECT setseed(0)")
    connection.execute(f"COPY (SELECT {file.columns} FROM ({CURVE})) TO '{path}' (DELIMITER '{file.separator}')")

    def read():
        return read_table(path, {"x": "predictor", "y": "number"}, Conventions(), "utf-8").columns

    def curve():
        x, y = read()
        low, high = x.values.min(), x.values.max()
        return nf.lwr(x, y, tau=file.tau).predict(low + (high - low) * np.linspace(0, 1, 200))

    def command(*more):
        options = ["-x", "x", "-y", "y", "--tau", str(file.tau), "--grid", "200", "--out", f"{folder}/curve.csv"]
        with contextlib.redirect_stdout(io.StringIO()):
            app(["lwr", str(path), *options, *more], standalone_mode=False)

    scan = f"FROM read_csv('{path}', delim = '{file.separator}', decimal_separator = '{file.decimal}')"
    peer = best_time(lambda: connection.execute(scan).fetchnumpy())
    calls = {"reading": read, "curve": curve, "no band": lambda: command("--band", "none"), "command": command}
    times = {part: best_time(call) for part, call in calls.items()}
    listed = ", ".join(f"{part} {taken:.2f} s ({taken / peer:.1f}x)" for part, taken in times.items())
    bare, whole = ("met" if times[part] <= MOST * peer else "MISSED" for part in ("no band", "command"))
    print(f"{name:<16}DuckDB {peer:.2f} s, {listed} (limit {MOST}x: {bare} without a band, {whole} with)", flush=True)


if __name__ == "__main__":
    for name, file in FILES.items():
        if not sys.argv[1:] or any(word in name for word in sys.argv[1:]):
            with tempfile.TemporaryDirectory() as folder:
                compare(name, file, folder)
