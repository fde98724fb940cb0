"""Reads the named columns of a CSV or Parquet file."""

import contextlib
import csv
import difflib
import glob
import io
import itertools
import shutil
import sys
import tempfile
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, NamedTuple, cast

import duckdb

from nearfit.cli.cells import Conventions, Role, Table, read_cells

__all__ = ["Conventions", "Role", "Table", "read_table"]

_SEPARATORS = ",;\t|"
_HEADER_WITHIN = 100  # lines


def connect() -> duckdb.DuckDBPyConnection:
    connection = duckdb.connect(config={"autoinstall_known_extensions": False})
    connection.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
    return connection


def _plain(name: str) -> str:
    letters = unicodedata.normalize("NFKD", name.casefold().replace("_", " "))
    return " ".join("".join(letter for letter in letters if not unicodedata.combining(letter)).split())


def _position(name: str, header: Sequence[str]) -> int:
    """The column of that name, or else of that name in another case, spacing or accent."""
    found = [j for j, cell in enumerate(header) if cell == name]
    found = found or [j for j, cell in enumerate(header) if _plain(cell) == _plain(name)]
    if len(found) > 1:
        raise ValueError(f"{len(found)} columns are named {name!r}; rename all but one")
    if not found:
        nearest = difflib.get_close_matches(name, header, 12, 0)
        raise ValueError(f"there is no column {name!r}; the nearest names are {', '.join(map(repr, nearest))}")
    return found[0]


class _Header(NamedTuple):
    cells: list[str]
    separator: str
    lines: int  # up to its end


def _find_header(lines: list[str], names: Sequence[str]) -> _Header:
    """The first row that holds most of the names, under any separator. Titles above it do not."""
    wanted, rows = set(map(_plain, names)), []
    for separator in _SEPARATORS:
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
        with contextlib.suppress(csv.Error):
            rows += [
                _Header([cell.strip() for cell in cells], separator, reader.line_num) for cells in reader if any(cells)
            ]
    if not rows:
        raise ValueError("the file is empty")
    return max(
        rows,
        key=lambda row: (len(wanted & set(map(_plain, row.cells))), len(row.cells) > 1, -row.lines, len(row.cells)),
    )


def _load_text(
    connection: duckdb.DuckDBPyConnection, text: IO[str], names: Sequence[str], folder: Path
) -> tuple[list[str], str]:
    lines = list(itertools.islice(text, _HEADER_WITHIN))
    header = _find_header(lines, names)
    positions = [_position(name, header.cells) for name in names]
    with (folder / "rows").open("w", encoding="utf-8", newline="") as rows:
        rows.write("\n" * header.lines + "".join(lines[header.lines :]))  # keeps DuckDB's line numbers true
        shutil.copyfileobj(text, rows, 1 << 20)
    width = len(header.cells)
    fields = [f"f{j}" for j in range(width + 1)]  # one more, to notice rows that are too long
    chosen = ", ".join(f"f{position} AS c{j}" for j, position in enumerate(positions))
    connection.execute(
        f"""CREATE TABLE cells AS SELECT {chosen}, nullif(trim(f{width}), '') AS extra
        FROM read_csv($path, columns = {dict.fromkeys(fields, "VARCHAR")}, delim = $separator, header = false,
            quote = '"', escape = '"',
            auto_detect = false, null_padding = true, strict_mode = false, parallel = false)
        WHERE trim(concat({", ".join(fields)}), ' \t') <> ''""",
        {"path": glob.escape(str(folder / "rows")), "separator": header.separator},
    )
    if long := connection.sql("SELECT rowid + 1, extra FROM cells WHERE extra IS NOT NULL LIMIT 1").fetchall():
        raise ValueError(f"row {long[0][0]:,} has more cells than the header, such as {long[0][1]!r}")
    return [header.cells[position] for position in positions], header.separator


def _load_parquet(connection: duckdb.DuckDBPyConnection, path: Path, names: Sequence[str]) -> list[str]:
    source = connection.read_parquet(glob.escape(str(path.resolve())), hive_partitioning=False)
    positions = [_position(name, source.columns) for name in names]
    source.project(", ".join(f"#{position + 1} AS c{j}" for j, position in enumerate(positions))).create("cells")
    return [source.columns[position] for position in positions]


@contextlib.contextmanager
def _explained(path: Path, encoding: str) -> Iterator[None]:
    try:
        yield
    except UnicodeError:
        raise ValueError(f"{path} is not {encoding} text or Parquet; name its encoding with --encoding") from None
    except LookupError:
        raise ValueError(f"--encoding {encoding} is not a known encoding") from None
    except (ValueError, duckdb.Error) as problem:
        raise ValueError(f"{path}: {str(problem).splitlines()[0]}") from None


def read_table(
    path: Path, wanted: Mapping[str, Role], conventions: Conventions, encoding: str, sheet: str | None = None
) -> Table:
    """The columns of these names. The path `-` is CSV on standard input."""
    names, roles = list(wanted), list(wanted.values())
    with contextlib.ExitStack() as stack:
        raw = sys.stdin.buffer if str(path) == "-" else stack.enter_context(path.open("rb"))
        stack.enter_context(_explained(path, encoding))
        connection = stack.enter_context(connect())
        if path.is_file() and cast(io.BufferedReader, raw).peek(4).startswith(b"PAR1"):
            return read_cells(connection, _load_parquet(connection, path, names), roles, conventions, "")
        text = io.TextIOWrapper(raw, "utf-8-sig" if encoding.lower() == "utf-8" else encoding)
        found, separator = _load_text(connection, text, names, Path(stack.enter_context(tempfile.TemporaryDirectory())))
        return read_cells(connection, found, roles, conventions, separator)
