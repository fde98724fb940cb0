"""Writes the command's tables."""

import datetime as dt
import errno
import os
import re
import shutil
from collections.abc import Mapping
from pathlib import Path

import duckdb
import numpy as np

from nearfit.cli.database import connect, identifier, literal
from nearfit.cli.parquet import SCHEMA_KEY, arrow_schema, scan, stored_schema, time_unit
from nearfit.core.files import replacing
from nearfit.data.axis import Axis
from nearfit.data.columns import Column

_DISK_FULL = errno.ENOSPC, errno.EDQUOT, errno.EFBIG
_HARMLESS = re.compile(r"[-+]+|[-+](\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")


def as_text(text: str) -> str:
    """A spreadsheet would run a cell that starts like a formula. A signed number or a lone sign is none."""
    runs = text.lstrip().startswith(("=", "+", "-", "@")) and not _HARMLESS.fullmatch(text)
    return f"'{text}" if runs else text


def _offsets(column: Column) -> np.ndarray:
    """Seconds ahead of UTC at each time. Zones change on a quarter of an hour, so one look at each quarter serves."""
    zone = Axis(column.name, zone=column.zone).time_zone()
    quarters, back = np.unique(column.values.astype("M8[15m]"), return_inverse=True)
    moments = quarters.astype("M8[s]").tolist()
    shifts = [moment and zone.fromutc(moment.replace(tzinfo=zone)).utcoffset() for moment in moments]
    return np.array([shift or 0 for shift in shifts], "m8[s]").view(np.int64)[back]


class _Selection:
    """Builds a query on arrays."""

    def __init__(self, connection: duckdb.DuckDBPyConnection, parquet: bool) -> None:
        self._connection, self._parquet = connection, parquet
        self._arrays: dict[str, np.ndarray] = {}

    def query(self, columns: list[Column], units: list[str]) -> str:
        values = []
        for column, unit in zip(columns, units, strict=True):
            value = self._value(column, unit)
            if column.absent is not None:
                value = f"if({self._add(column.absent)}, NULL, {value})"
            values.append(f"{value} AS {identifier(column.name if self._parquet else as_text(column.name))}")
        self._connection.register("arrays", self._arrays)
        return f"SELECT {', '.join(values)} FROM arrays"

    def _add(self, values: np.ndarray) -> str:
        """DuckDB reads NaN and NaT as NULL."""
        name = f"a{len(self._arrays)}"
        self._arrays[name] = np.ascontiguousarray(values)
        return name

    def _labelled(self, codes: np.ndarray, labels: list[str]) -> str:
        name = self._add(codes.astype(np.int64))
        self._connection.execute(f"SET VARIABLE labels_{name} = $1::VARCHAR[]", [labels])
        return f"getvariable('labels_{name}')[{name} + 1]"

    def _value(self, column: Column, unit: str) -> str:
        values = column.values
        if column.labels is not None:
            return self._labelled(
                values, [str(each) if self._parquet else as_text(str(each)) for each in column.labels]
            )
        if values.dtype.kind not in "Mm":
            return self._add(values)
        times = values.astype(f"{values.dtype.kind}8[{'us' if unit == 'D' else unit}]")
        if values.dtype.kind == "m":
            ticks = f"nullif({self._add(times.view(np.int64))}, {np.iinfo(np.int64).min})"
            return ticks if self._parquet else f"to_microseconds({ticks} // {1000 if unit == 'ns' else 1})"
        if not column.zone:
            return self._add(times) + "::DATE" * (unit == "D")
        if self._parquet:
            return self._add(times) + ("::TIMESTAMPTZ_NS" if unit == "ns" else "::TIMESTAMPTZ")
        offsets = _offsets(column)
        distinct, codes = np.unique(offsets, return_inverse=True)
        suffixes = [
            dt.time(tzinfo=dt.timezone(dt.timedelta(seconds=each))).isoformat()[8:] for each in distinct.tolist()
        ]
        return f"{self._add(times + offsets.view('m8[s]'))}::VARCHAR || {self._labelled(codes, suffixes)}"


def _is_parquet(target: Path) -> bool:
    return target.suffix.lower() in (".parquet", ".pq")


def _copy(connection: duckdb.DuckDBPyConnection, query: str, file: Path, options: str) -> None:
    try:
        connection.execute(f"COPY ({query}) TO {literal(file)} ({options})")
    except duckdb.IOException as problem:
        code = next((code for code in _DISK_FULL if os.strerror(code) in str(problem)), None)
        raise OSError(code or errno.EIO, os.strerror(code) if code else str(problem)) from None


def _as_parquet(schema: str) -> str:
    return f"FORMAT parquet, KV_METADATA {{'{SCHEMA_KEY}': '{schema}'}}"


def write_table(
    target: Path, columns: list[Column], units: Mapping[str, str] | None = None, header: bool = True
) -> None:
    """CSV, or TSV or Parquet if the name ends so. Dates are in the `units` given, or the coarsest that serve."""
    each = [
        "" if column.values.dtype.kind not in "Mm" else units[column.name] if units else time_unit(column)
        for column in columns
    ]
    if parquet := _is_parquet(target):
        options = _as_parquet(arrow_schema(columns, each))
    else:
        delimiter = "\t" if target.suffix.lower() == ".tsv" else ","
        options = f"FORMAT csv, COMPRESSION none, HEADER {header}, DELIMITER '{delimiter}'"
    with replacing(target) as draft, connect() as connection:
        _copy(connection, _Selection(connection, parquet).query(columns, each), draft, options)


def join_tables(target: Path, files: list[Path]) -> None:
    """Files that `write_table` wrote, of which only the first has a header."""
    with replacing(target) as draft:
        if _is_parquet(target):
            with connect(spilling_to=files[0].parent) as connection:
                schema = stored_schema(connection, files[0]) or b""
                _copy(connection, f"FROM {scan(files)}", draft, _as_parquet(schema.decode()))
            return
        with draft.open("wb") as whole:
            for file in files:
                with file.open("rb") as part:
                    shutil.copyfileobj(part, whole)
                file.unlink()
