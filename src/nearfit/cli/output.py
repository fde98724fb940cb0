"""Writes the command's tables, and checks its targets."""

import contextlib
import datetime as dt
import errno
import os
import re
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

import duckdb
import numpy as np

from nearfit.cli.database import connect, literal
from nearfit.cli.parquet import SCHEMA_KEY, arrow_schema, time_unit
from nearfit.core.files import STANDARD_OUTPUT, replacing
from nearfit.data.axis import Axis
from nearfit.data.columns import Column

_DISK_FULL = errno.ENOSPC, errno.EDQUOT, errno.EFBIG
_HARMLESS = re.compile(r"[-+]+|[-+](\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")


def _identity(path: Path) -> tuple[int, int] | None:
    """The same for every name of a file. `-` is the file behind standard input, if there is one."""
    with contextlib.suppress(OSError):
        status = os.fstat(sys.stdin.fileno()) if str(path) == "-" else path.stat()
        return status.st_dev, status.st_ino
    return None


def check_targets(targets: Mapping[str, Path], inputs: Sequence[Path]) -> None:
    """Refuse, before any work, to write where it would fail or destroy something. The keys are the options' names."""
    options: dict[Path, str] = {}
    for option, target in targets.items():
        if (other := options.setdefault(target.resolve(), option)) != option:
            raise ValueError(f"{other} and {option} name the same file")
        if target == STANDARD_OUTPUT:
            continue
        if target.is_file() and _identity(target) in map(_identity, inputs):
            raise ValueError(f"{option} {target} is an input file, and will not be written over")
        if target.is_dir():
            raise ValueError(f"cannot write {option} {target}: it is a folder")
        if not target.parent.is_dir():
            raise ValueError(f"cannot write {option} {target}: its folder does not exist")
        if not os.access(target if target.exists() else target.parent, os.W_OK):
            raise ValueError(f"cannot write {option} {target}: it is read-only")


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

    def query(self, columns: list[Column]) -> str:
        values = []
        for column in columns:
            value = self._value(column)
            if column.absent is not None:
                value = f"if({self._add(column.absent)}, NULL, {value})"
            name = (column.name if self._parquet else as_text(column.name)).replace('"', '""')
            values.append(f'{value} AS "{name or " "}"')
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

    def _value(self, column: Column) -> str:
        values = column.values
        if column.labels is not None:
            return self._labelled(
                values, [str(each) if self._parquet else as_text(str(each)) for each in column.labels]
            )
        if values.dtype.kind not in "Mm":
            return self._add(values)
        unit = time_unit(column)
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


def write_table(target: Path, columns: list[Column]) -> None:
    """CSV, or TSV or Parquet if the name ends so."""
    parquet = target.suffix.lower() in (".parquet", ".pq")
    if parquet:
        options = f"FORMAT parquet, KV_METADATA {{'{SCHEMA_KEY}': '{arrow_schema(columns)}'}}"
    else:
        options = "FORMAT csv, COMPRESSION none" + ", DELIMITER '\t'" * (target.suffix.lower() == ".tsv")
    with replacing(target) as draft, connect() as connection:
        query = _Selection(connection, parquet).query(columns)
        try:
            connection.execute(f"COPY ({query}) TO {literal(draft)} ({options})")
        except duckdb.IOException as problem:
            code = next((code for code in _DISK_FULL if os.strerror(code) in str(problem)), None)
            raise OSError(code or errno.EIO, os.strerror(code) if code else str(problem)) from None
