"""Parquet files.

Parquet has no durations and no time zones. pandas, Polars and Arrow keep them in an Arrow schema among the file's
metadata, which DuckDB neither reads nor writes.
"""

import base64
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import nanoarrow  # type: ignore[import-untyped]
import numpy as np
from duckdb import DuckDBPyConnection

from nearfit.cli.database import connect
from nearfit.cli.headers import position
from nearfit.cli.source import Field, Reading, Source, path_literal
from nearfit.data.columns import Column

SCHEMA_KEY = "ARROW:schema"
_UNITS = {"SECOND": "s", "MILLI": "ms", "MICRO": "us", "NANO": "ns"}


def _arrow_types(connection: DuckDBPyConnection, path: Path) -> dict[str, Any]:
    query = f"SELECT value FROM parquet_kv_metadata({path_literal(path)}) WHERE key = '{SCHEMA_KEY}'"
    for (encoded,) in connection.execute(query).fetchall():
        try:
            schema = nanoarrow.ArrayStream.from_readable(base64.b64decode(encoded)).schema
        except RuntimeError:  # a type newer than nanoarrow, in any column, must not bar the file
            break
        return {field.name: field for field in schema.fields}
    return {}


def _field(name: str, cell: str, kind: str, arrow: Any) -> Field:
    text = f"{cell}::VARCHAR"
    if arrow and arrow.type == nanoarrow.Type.DURATION:
        unit = _UNITS[arrow.unit.name]
        return Field(name, f"{text} || ' {unit}'", Reading("duration", cell, unit))
    if kind.startswith(("TIMESTAMP", "DATE")):
        unit, zoned = "ns" if "_NS" in kind else "us", "ZONE" in kind or "TZ" in kind
        zone = (arrow and arrow.timezone) or "UTC" if zoned else None
        return Field(name, f"replace({text}, ' 00:00:00', '')", Reading("date", f"epoch_{unit}({cell})", unit, zone))
    if kind in ("INTERVAL", "TIME"):
        return Field(name, text, Reading("duration", f"epoch_us({cell})"))
    if kind.startswith(("DOUBLE", "FLOAT", "DECIMAL")):  # pandas holds whole numbers so when some are missing
        return Field(name, rf"regexp_replace({text}, '\.0$', '')", Reading("number", f"{cell}::DOUBLE"))
    return Field(name, text, Reading("number", cell) if kind.endswith(("INT", "INTEGER", "BOOLEAN")) else None)


def open_parquet(path: Path, names: Sequence[str]) -> Source:
    scan = f"read_parquet({path_literal(path)}, hive_partitioning = false)"
    with connect() as connection:
        header, kinds, *_ = zip(*connection.execute(f"DESCRIBE FROM {scan}").fetchall(), strict=True)
        arrow = _arrow_types(connection, path)
    places = [position(name, header) for name in names]
    fields = [
        _field(header[place], f"c{j}", "" if kinds[place].endswith("]") else kinds[place], arrow.get(header[place]))
        for j, place in enumerate(places)
    ]
    return Source(f"SELECT {', '.join(f'#{place + 1} AS c{j}' for j, place in enumerate(places))} FROM {scan}", fields)


def time_unit(column: Column) -> str:
    """In which dates or durations are written: "D" for dates without a time, and "ns" only where it is needed."""
    times = column.values[~np.isnat(column.values)]
    units = ["D", "us"] if times.dtype.kind == "M" and not column.zone else ["us"]
    return next((unit for unit in units if (times == times.astype(f"{times.dtype.kind}8[{unit}]")).all()), "ns")


def _arrow_type(column: Column) -> Any:
    kind = column.values.dtype.kind
    if column.labels is not None:
        return nanoarrow.string()
    if kind not in "Mm":
        return nanoarrow.Type[column.values.dtype.name.upper().replace("FLOAT64", "DOUBLE").replace("FLOAT32", "FLOAT")]
    unit = time_unit(column)
    if kind == "m":
        return nanoarrow.duration(unit)
    zone = column.zone
    if zone and ":" in zone:  # Polars cannot open a file with an offset such as +05:30
        zone = zone.removeprefix("UTC") if zone.endswith(":00") else "UTC"
    return nanoarrow.date32() if unit == "D" else nanoarrow.timestamp(unit, zone)


def arrow_schema(columns: list[Column]) -> str:
    """What a file of these columns holds under `SCHEMA_KEY`."""
    fields = [nanoarrow.Schema(_arrow_type(column), name=column.name) for column in columns]
    return base64.b64encode(nanoarrow.struct(fields).serialize()).decode()
