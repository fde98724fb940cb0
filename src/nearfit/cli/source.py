"""What every file format hands on, a query for its cells, and the ways to read them."""

import csv
import glob
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from nearfit.cli.database import literal

LONGEST_LINE = 16_000_000  # characters

Kind = Literal["number", "date", "duration", "label"]


class Reading(NamedTuple):
    """One way to read a column."""

    kind: Kind
    value: str  # an SQL expression, which is NULL where it cannot read the cell
    unit: str = "us"  # dates and durations are whole numbers of these
    zone: str | None = None
    note: str = ""  # follows the column's name, if this reading is used
    remedy: str = ""  # follows the error for a cell that it cannot read


class Field(NamedTuple):
    """One wanted column."""

    name: str  # as the file spells it
    text: str  # an SQL expression for the cell as text
    stored: Reading | None = None  # where the file gives the whole column a type
    stored_number: str | None = None  # where it gives each cell one: the number in the cell, or NULL for text
    is_text: bool = False  # the file gives the whole column that type
    categories: tuple[str, ...] | None = ()  # in the order that it declares; None if that cannot be read


class Source(NamedTuple):
    query: str  # has a column c0, c1, … for each field
    fields: list[Field]
    separator: str = ""
    sheet_rows: Sequence[int] = ()  # the number that a spreadsheet shows beside each row
    parquet: tuple[list[Path], str] | None = None  # its files and the query's columns, if it can be read in pieces


def text_fields(names: list[str]) -> list[Field]:
    return [Field(name, f"c{j}") for j, name in enumerate(names)]


def path_literal(path: Path) -> str:
    """DuckDB would read brackets and stars in a name as a pattern."""
    return literal(glob.escape(str(path.resolve())))


def scan_text(path: Path, columns: list[str], separator: str, options: str) -> str:
    return f"""read_csv(
        {path_literal(path)}, columns = {dict.fromkeys(columns, "VARCHAR")}, delim = {literal(separator)}, {options},
        quote = '"', escape = '"', header = false, auto_detect = false, hive_partitioning = false, compression = 'none'
    )"""


def scan_rows(rows: Iterable[Sequence[object]], columns: list[str], folder: Path) -> str:
    """A query for rows that come from Python. They wait in a file, so that they need not fit in memory."""
    with (folder / "rows").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(rows)
    return "FROM " + scan_text(folder / "rows", columns, ",", rf"new_line = '\r\n', max_line_size = {LONGEST_LINE}")
