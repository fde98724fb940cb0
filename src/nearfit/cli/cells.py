"""Turns a table's cells into numbers and dates. Where they can be read in two ways, it asks rather than guesses.

The cells are in the DuckDB table `cells`, as columns c0, c1, …. Users' text never enters a query.
"""

import re
from typing import Any, Literal, NamedTuple

import numpy as np
from duckdb import DuckDBPyConnection

from nearfit.data.columns import Column, read_column

_MISSING = "('', 'na', 'n/a', '#n/a', 'nan', 'nat', 'null', 'none', 'nil', '<na>', '-', '--', '–', '—', '.', '?')"

_TIMES = "", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p"
_DATES = {  # after - / . and , between the parts have become spaces
    "year-first": ["%Y %m %d", "%Y %m"],
    "named": ["%d %b %Y", "%b %d %Y", "%d %B %Y", "%B %d %Y", "%b %Y", "%B %Y", "%a %d %b %Y", "%A %B %d %Y"],
    "day-first": ["%d %m %Y"],
    "month-first": ["%m %d %Y"],
}
_LIKE_A_DATE = re.compile(
    r"\d{4}([-/]\d|\.\d\d?\.)|\d+([-/.])\d+\2(\d\d|\d{4})\b"
    r"|(?i:.*\b(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec).*\d\d)"
)
_NUMBERS = {  # by decimal mark: what a number looks like, and how it becomes a plain one
    ".": (r"[-+]?(\d{1,3}((,\d{2,3})*,\d{3}|([ '’]\d{3})+)|\d*)(\.\d*)?([eE][-+]?\d+)?", "translate({}, ', ''’', '')"),
    ",": (r"[-+]?(\d{1,3}([. '’]\d{3})+|\d*)(,\d*)?([eE][-+]?\d+)?", "translate({}, ',. ''’', '.')"),
}


Role = Literal["number", "predictor", "outcome", "term", "group"]


class Conventions(NamedTuple):
    decimal: str | None = None  # "." or ","
    dates: str = "auto"  # or "day-first", "month-first", "never"


class Table(NamedTuple):
    columns: list[Column]
    notes: list[str]


class _Reading(NamedTuple):
    """One way to read a text column."""

    value: str  # an SQL expression
    unread: int  # how many cells it fails on


class _Text:
    """A column of text."""

    def __init__(self, connection: DuckDBPyConnection, column: str, name: str) -> None:
        self.connection, self.cell, self.name = connection, column, name

    def one(self, expression: str) -> Any:
        return self.connection.sql(f"SELECT {expression} FROM cells").fetchall()[0][0]

    def read(self, value: str) -> _Reading:
        return _Reading(value, self.one(f"count({self.cell}) - count({value})"))

    def tidy(self) -> None:
        """Trim the cells, and empty those that spell a missing value."""
        cell = f"trim(translate({self.cell}, '\u2212\u00a0\u202f\t', '-   '))"
        self.connection.execute(f"UPDATE cells SET {self.cell} = if(lower({cell}) IN {_MISSING}, NULL, {cell})")

    def first_where(self, condition: str) -> str:
        query = f"SELECT rowid + 1, {self.cell} FROM cells WHERE {self.cell} IS NOT NULL AND {condition} LIMIT 1"
        row, cell = self.connection.sql(query).fetchall()[0]
        return f"{cell!r} in column {self.name!r}, row {row:,},"

    def all_match(self, pattern: str) -> bool:
        query = f"SELECT 1 FROM cells WHERE NOT regexp_full_match({self.cell}, '{pattern}') LIMIT 1"
        return not self.connection.sql(query).fetchall()

    def as_number(self, decimal: str) -> _Reading:
        pattern, plain = _NUMBERS[decimal]
        matches = f"""regexp_full_match({self.cell}, '{pattern.replace("'", "''")}')"""
        return self.read(f"if({matches}, try_cast({plain.format(self.cell)} AS DOUBLE), NULL)")

    def as_date(self, order: str, year: str = "%Y") -> _Reading:
        spaced = (
            rf"regexp_replace(regexp_replace({self.cell}, '^([^:]*)\.([^:]*)\.', '\1 \2 '), '([-/,] *| +)', ' ', 'g')"
        )
        formats = [date.replace("%Y", year) + time for time in _TIMES for date in _DATES[order]]
        value = f"try_strptime({spaced}, {formats})"
        if order == "year-first":
            value = f"coalesce(try_cast({self.cell} AS TIMESTAMPTZ)::TIMESTAMP, {value})"
        return self.read(f"if(year({value}) >= 1000, {value}, NULL)")


def _dates(text: _Text, conventions: Conventions, notes: list[str]) -> _Reading | None:
    """The best reading as dates, which may still fail on some cells, or None if the cells look nothing like dates."""
    first = text.connection.sql(f"SELECT {text.cell} FROM cells WHERE {text.cell} IS NOT NULL LIMIT 1").fetchall()
    if conventions.dates == "never" or not first:
        return None
    if text.all_match(r"(1[6-9]|2[01])\d{6}"):
        compact = text.read(f"try_strptime({text.cell}, '%Y%m%d')")
        if not compact.unread:
            notes.append(f"{text.name} holds dates written as YYYYMMDD; pass --dates never if they are numbers")
            return compact
    if not _LIKE_A_DATE.match(first[0][0]):
        return None
    if first[0][0][:4].isdigit():
        return text.as_date("year-first")
    orders = ["named", *(order for order in ("day-first", "month-first") if conventions.dates in ("auto", order))]
    readings = {(order, year): text.as_date(order, year) for year in ("%Y", "%y") for order in orders}
    (order, year), best = min(readings.items(), key=lambda each: each[1].unread)
    rival = readings.get(("month-first", year), best)
    if order == "day-first" and not rival.unread and text.one(f"bool_or({best.value} <> {rival.value})"):
        where = text.first_where(f"{best.value} <> {rival.value}")
        raise ValueError(f"{where} can be read day first or month first; pass --dates day-first or month-first")
    # Two-digit years fall from 1969 to 2068. Those far ahead may as well lie a century back.
    if year == "%y" and text.one(f"bool_or({(ahead := f'{best.value} > current_date + INTERVAL 10 YEAR')})"):
        raise ValueError(f"{text.first_where(ahead)} could be in either century; save the years with four digits")
    return best


def _numbers(texts: list[_Text], conventions: Conventions, separator: str) -> list[_Reading]:
    """One decimal mark serves all the columns."""
    marks = [conventions.decimal] if conventions.decimal else list(_NUMBERS)
    readings = [[text.as_number(mark) for text in texts] for mark in marks]
    readings.sort(key=lambda each: sum(reading.unread for reading in each))
    if not any(reading.unread for reading in readings[-1]):
        for text, point, comma in zip(texts, readings[0], readings[-1], strict=True):
            # 1.234 is doubtful only in the files of places that write decimal commas.
            differs = f"{point.value} <> {comma.value} AND ({separator == ';'} OR contains({text.cell}, ','))"
            if text.one(f"bool_or({differs})"):
                raise ValueError(
                    f"{text.first_where(differs)} can be read in two ways; pass --decimal . or --decimal ,"
                )
    return readings[0]


def _filled(array: Any) -> Any:
    """DuckDB leaves anything at all behind a mask."""
    return array.filled(np.nan) if np.ma.isMaskedArray(array) and array.dtype.kind == "f" else array


def _labelled(cells: Any, name: str) -> Column:
    absent = np.ma.getmaskarray(cells)
    codes = np.zeros(cells.size, np.int32)
    labels, codes[~absent] = np.unique(np.ma.compressed(cells), return_inverse=True)
    return Column(name, codes, absent if absent.any() else None, labels=labels)


def read_cells(
    connection: DuckDBPyConnection, names: list[str], roles: list[Role], conventions: Conventions, separator: str
) -> Table:
    kinds = [str(kind) for kind in connection.table("cells").types]
    notes: list[str] = []
    numbers = []
    texts = {j: _Text(connection, f"c{j}", name) for j, name in enumerate(names) if kinds[j] == "VARCHAR"}
    readings: dict[int, _Reading] = {}
    for j, text in texts.items():
        if roles[j] == "group":
            continue
        text.tidy()
        if roles[j] in ("predictor", "term") and (dated := _dates(text, conventions, notes)):
            readings[j] = dated
        elif text.all_match(r"-?\d{1,19}") and not (whole := text.read(f"try_cast(c{j} AS BIGINT)")).unread:
            readings[j] = whole
        elif text.all_match("(?i)true|false"):
            readings[j] = text.read(f"c{j}::BOOLEAN")
        elif roles[j] in ("number", "predictor") or text.one(f"count(try_cast(c{j} AS DOUBLE)) * 2 > count(c{j})"):
            numbers.append(j)
    readings |= zip(numbers, _numbers([texts[j] for j in numbers], conventions, separator), strict=True)
    for j, reading in readings.items():
        if reading.unread:
            wanted = "a number" if j in numbers else "a date like the others"
            raise ValueError(f"{texts[j].first_where(f'{reading.value} IS NULL')} is not {wanted}")

    labelled = [j for j, role in enumerate(roles) if j not in readings and (role == "group" or j in texts)]
    values = [
        readings[j].value if j in readings else f"trim(c{j}::VARCHAR)" if j in labelled else f"c{j}"
        for j in range(len(names))
    ]
    arrays = connection.sql(
        f"SELECT {', '.join(f'{value} AS v{j}' for j, value in enumerate(values))} FROM cells"
    ).fetchnumpy()
    columns = [
        _labelled(array, names[j]) if j in labelled else read_column(_filled(array), names[j])
        for j, array in enumerate(arrays.values())
    ]
    for column in columns:
        if column.values.dtype.kind == "f" and (infinite := np.isinf(column.values)).any():
            raise ValueError(f"column {column.name!r} has an infinite value in row {infinite.argmax() + 1:,}")
    return Table(columns, notes)
