"""The command on a CSV of ten million rows, beside DuckDB reading the same file into arrays.

    python benchmarks/files.py [WORD ...]      only the files whose names hold one of the words

"reading" is nearfit's reader alone. "command" is `nearfit lwr FILE -x x -y y --tau TAU --grid 200 --out FILE`, with its
band and summary, run in this process so that start-up does not count. Each time is the best of several.
"""

import contextlib
import io
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import duckdb
from measure import best_time

from nearfit.cli.main import app
from nearfit.cli.tables import Conventions, read_table

ROWS = 10**7
MOST = 2  # times DuckDB's
CURVE = f"""
    SELECT row, x, sin(2 * x) + random() - 0.5 AS y
    FROM (SELECT range AS row, sqrt(-2 * ln(1 - random())) * cos(2 * pi() * random()) AS x FROM range({ROWS}))"""


class File(NamedTuple):
    columns: str
    tau: str
    separator: str = ","
    peer_options: str = ""


FILES = {
    "full precision": File("x, y", "0.1"),
    "four decimals": File("round(x, 4) AS x, round(y, 4) AS y", "0.1"),
    "whole numbers": File("row AS x, y", "10000"),
    "timestamps": File("TIMESTAMP '2020-01-01' + to_seconds(10 * row) AS x, y", "7d"),
    "decimal commas": File("replace(COLUMNS('^[xy]$')::VARCHAR, '.', ',')", "0.1", ";", ", decimal_separator = ','"),
}


def compare(name, file, folder):
    path, connection = Path(folder, "table.csv"), duckdb.connect()
    connection.execute("SET enable_progress_bar = false; SELECT setseed(0)")
    connection.execute(f"COPY (SELECT {file.columns} FROM ({CURVE})) TO '{path}' (DELIMITER '{file.separator}')")

    def command():
        options = ["-x", "x", "-y", "y", "--tau", file.tau, "--grid", "200", "--out", f"{folder}/curve.csv"]
        with contextlib.redirect_stdout(io.StringIO()):
            app(["lwr", str(path), *options], standalone_mode=False)

    peer = best_time(lambda: connection.execute(f"FROM read_csv('{path}'{file.peer_options})").fetchnumpy())
    reading = best_time(lambda: read_table(path, {"x": "predictor", "y": "number"}, Conventions(), "utf-8"))
    whole = best_time(command)
    print(
        f"{name:<16}DuckDB {peer:.2f} s, reading {reading:.2f} s ({reading / peer:.1f}x), "
        f"command {whole:.2f} s ({whole / peer:.1f}x; limit {MOST}x: {'met' if whole <= MOST * peer else 'MISSED'})",
        flush=True,
    )


if __name__ == "__main__":
    for name, file in FILES.items():
        if not sys.argv[1:] or any(word in name for word in sys.argv[1:]):
            with tempfile.TemporaryDirectory() as folder:
                compare(name, file, folder)
