"""Parquet files.

Parquet has no durations, time zones or categories. pandas, Polars and Arrow keep them in an Arrow schema among the
file's metadata, which DuckDB neither reads nor writes.
"""

import base64
import contextlib
import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import nanoarrow  # type: ignore[import-untyped]
import numpy as np
from duckdb import DuckDBPyConnection

from nearfit.cli.database import connect, identifier, literal
from nearfit.cli.headers import position
from nearfit.cli.source import Field, Reading, Source, path_literal
from nearfit.data.columns import Column

SCHEMA_KEY = "ARROW:schema"
_FILE = "the file's own path"
_UNITS = {"SECOND": "s", "MILLI": "ms", "MICRO": "us", "NANO": "ns"}


def _arrow_types(connection: DuckDBPyConnection, path: Path) -> dict[str, Any]:
    with contextlib.suppress(RuntimeError):  # a type newer than nanoarrow, in any column, must not bar the file
        if encoded := stored_schema(connection, path):
            return {
                field.name: field
                for field in nanoarrow.ArrayStream.from_readable(base64.b64decode(encoded)).schema.fields
            }
    return {}


def _enum_values(packed: bytes) -> Iterator[str]:
    """Polars writes each as its length in bytes, a semicolon and itself."""
    stop = 0
    while start := packed.find(b";", stop) + 1:
        stop = start + int(packed[stop : start - 1])
        yield packed[start:stop].decode()


def _categories(files: list[Path], arrow: Any) -> tuple[str, ...] | None:
    if not arrow or arrow.type != nanoarrow.Type.DICTIONARY:
        return ()
    metadata = dict(arrow.metadata.items())
    if packed := metadata.get(b"_PL_ENUM_VALUES2") or metadata.get(b"_PL_ENUM_VALUES"):
        return tuple(_enum_values(packed))
    if any(key.startswith(b"_PL_CATEGORICAL") for key in metadata):  # whose order is only that of the rows
        return ()
    # Other writers keep the order in the dictionary of each row group alone, which DuckDB does not show.
    try:
        from pyarrow.parquet import ParquetFile  # type: ignore[import-untyped]
    except ImportError:
        return None
    found: dict[str, None] = {}
    for path in files:
        with ParquetFile(path, read_dictionary=[arrow.name]) as file:
            for group in range(file.num_row_groups):
                for first_row in itertools.islice(file.iter_batches(1, [group], [arrow.name]), 1):
                    found |= dict.fromkeys(first_row[0].dictionary.to_pylist())
    return tuple(found)


def _duration_text(ticks: str, unit: str) -> str:
    """Such as 25:01:01.5. DuckDB's intervals stop at microseconds, and finer labels must stay apart."""
    if unit == "ns":
        return f"if({ticks} % 1000 = 0, {_duration_text(f'{ticks} // 1000', 'us')}, {ticks} || ' ns')"
    return f"to_microseconds({ticks} * {np.array(1, f'm8[{unit}]').astype('m8[us]').view(np.int64)})::VARCHAR"


def _field(name: str, cell: str, kind: str, arrow: Any) -> Field:
    text = f"{cell}::VARCHAR"
    if arrow and arrow.type == nanoarrow.Type.DURATION:
        unit = _UNITS[arrow.unit.name]
        return Field(name, _duration_text(cell, unit), Reading("duration", cell, unit))
    if kind.startswith(("TIMESTAMP", "DATE")):
        unit, zoned = "ns" if "_NS" in kind else "us", "ZONE" in kind or "TZ" in kind
        zone = (arrow and arrow.timezone) or "UTC" if zoned else None
        return Field(
            name, f"regexp_replace({text}, ' 00:00:00$', '')", Reading("date", f"epoch_{unit}({cell})", unit, zone)
        )
    if kind in ("INTERVAL", "TIME"):
        return Field(name, text, Reading("duration", f"epoch_us({cell})"))
    if kind.startswith(("DOUBLE", "FLOAT", "DECIMAL")):  # pandas holds whole numbers so when some are missing
        return Field(name, rf"regexp_replace({text}, '\.0$', '')", Reading("number", f"{cell}::DOUBLE"))
    return Field(name, text, Reading("number", cell) if kind.endswith(("INT", "INTEGER", "BOOLEAN")) else None)


def scan(files: Sequence[Path], options: str = "") -> str:
    paths = ", ".join(map(path_literal, files))
    return f"read_parquet([{paths}], hive_partitioning = false, union_by_name = true{options})"


def _kinds(connection: DuckDBPyConnection, files: list[Path]) -> dict[str, str]:
    return {name: kind for name, kind, *_ in connection.execute(f"DESCRIBE FROM {scan(files)}").fetchall()}


def _check_alike(connection: DuckDBPyConnection, files: list[Path], fields: list[Field]) -> None:
    """DuckDB would fill a lacking column with empty cells, and knows nothing of the units of durations."""
    for file in files:
        kinds, arrow = _kinds(connection, [file]), _arrow_types(connection, file)
        for field in fields:
            if field.name not in kinds:
                raise ValueError(f"{file.name} has no column {field.name!r}")
            readings = field.stored, _field(field.name, "", kinds[field.name], arrow.get(field.name)).stored
            if len({each.unit if each and each.kind == "duration" else None for each in readings}) > 1:
                raise ValueError(f"{files[0].name} and {file.name} hold {field.name!r} in different units")


def _in_path(key: str, folder: Path) -> str:
    """DuckDB's own reading of such paths would take in the folders above this one."""
    below = f"substr(replace({identifier(_FILE)}, '\\', '/'), {len(str(folder.resolve())) + 1})"
    found = f"url_decode(split_part(split_part({below}, {literal(f'/{key}=')}, 2), '/', 1))"
    return f"nullif({found}, '__HIVE_DEFAULT_PARTITION__')"


def open_parquet(files: list[Path], names: Sequence[str], folder: Path | None = None) -> Source:
    """In a `folder`, a path such as site=north/ gives a column of text."""
    parts = (part for file in files for part in (file.relative_to(folder).parent.parts if folder else ()))
    with connect() as connection:
        stored, arrow = _kinds(connection, files), _arrow_types(connection, files[0])
        kinds = {part.partition("=")[0]: "VARCHAR" for part in parts if "=" in part} | stored
        found = [list(kinds)[position(name, list(kinds))] for name in names]
        fields = [
            _field(name, f"c{j}", "" if kinds[name].endswith("]") else kinds[name], arrow.get(name))
            for j, name in enumerate(found)
        ]
        _check_alike(connection, files if folder else [], [each for each in fields if each.name in stored])
    fields = [
        each._replace(is_text=True, categories=_categories(files, arrow.get(each.name)))
        if stored.get(each.name) == "VARCHAR"
        else each
        for each in fields
    ]
    cells = (
        f"{identifier(name)}::{kinds[name]}" if name in stored or not folder else _in_path(name, folder)
        for name in found
    )
    columns = ", ".join(f"{cell} AS c{j}" for j, cell in enumerate(cells))
    can_be_cut = "file_row_number" not in map(str.lower, kinds)  # which would hide DuckDB's own
    query = f"SELECT {columns} FROM {scan(files, f', filename = {literal(_FILE)}')}"
    return Source(query, fields, parquet=(files, columns) if can_be_cut else None)


def row_groups(connection: DuckDBPyConnection, file: Path) -> list[int]:
    """The number of rows in each."""
    groups = f"parquet_metadata({path_literal(file)}) WHERE column_id = 0"
    query = f"SELECT row_group_num_rows FROM {groups} ORDER BY row_group_id"
    return [rows for (rows,) in connection.execute(query).fetchall()]


def stored_schema(connection: DuckDBPyConnection, path: Path) -> bytes | None:
    query = f"SELECT value FROM parquet_kv_metadata({path_literal(path)}) WHERE key = '{SCHEMA_KEY}'"
    return next((encoded for (encoded,) in connection.execute(query).fetchall()), None)


def time_unit(column: Column) -> str:
    """In which dates or durations are written: "D" for dates without a time, and "ns" only where it is needed."""
    times = column.values[~np.isnat(column.values)]
    units = ["D", "us"] if times.dtype.kind == "M" and not column.zone else ["us"]
    return next((unit for unit in units if (times == times.astype(f"{times.dtype.kind}8[{unit}]")).all()), "ns")


def _arrow_type(column: Column, unit: str) -> Any:
    kind = column.values.dtype.kind
    if column.labels is not None:
        return nanoarrow.string()
    if kind not in "Mm":
        return nanoarrow.Type[column.values.dtype.name.upper().replace("FLOAT64", "DOUBLE").replace("FLOAT32", "FLOAT")]
    if kind == "m":
        return nanoarrow.duration(unit)
    zone = column.zone
    if zone and ":" in zone:  # Polars cannot open a file with an offset such as +05:30
        zone = zone.removeprefix("UTC") if zone.endswith(":00") else "UTC"
    return nanoarrow.date32() if unit == "D" else nanoarrow.timestamp(unit, zone)


def arrow_schema(columns: list[Column], units: list[str]) -> str:
    """What a file of these columns holds under `SCHEMA_KEY`."""
    fields = [
        nanoarrow.Schema(_arrow_type(column, unit), name=column.name)
        for column, unit in zip(columns, units, strict=True)
    ]
    return base64.b64encode(nanoarrow.struct(fields).serialize()).decode()
