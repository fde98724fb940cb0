"""Reads the wanted columns of a CSV, Parquet or Excel file."""

import codecs
import contextlib
import shutil
import sys
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import duckdb
import numpy as np

from nearfit.cli.cells import Cells, Choice, Conventions, Role
from nearfit.cli.database import connect
from nearfit.cli.delimited import Delimited
from nearfit.cli.source import Source
from nearfit.cli.spellings import is_empty
from nearfit.data.columns import Column

__all__ = ["Conventions", "Role", "Table", "read_table"]

_WORKBOOK_SIGNS = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
_REFUTED = "a cell refutes the plan"


class Table(NamedTuple):
    columns: list[Column]
    notes: list[str]


def read_table(
    path: Path, wanted: Mapping[str, Role], conventions: Conventions, encoding: str, sheet: str | None = None
) -> Table:
    """The wanted columns, in that order. The path `-` is standard input."""
    names, roles = list(wanted), list(wanted.values())

    def read(source: Source) -> Table:
        with connect() as connection:
            return _fetch(connection, Cells(connection, source, roles, conventions))

    with _explained(path, encoding), tempfile.TemporaryDirectory(prefix="nearfit") as scratch:
        folder = Path(scratch)
        file = _on_disk(path, folder)
        with file.open("rb") as raw:
            sign = raw.read(4)
        if sign == b"PAR1":
            from nearfit.cli.parquet import open_parquet

            return read(open_parquet(file, names))
        if sign in _WORKBOOK_SIGNS:
            from nearfit.cli.workbook import open_workbook

            return read(open_workbook(file, names, sheet, folder))
        text = Delimited(_in_utf8(file, encoding, folder), names)
        if text.looks_regular:
            with contextlib.suppress(duckdb.InvalidInputException, duckdb.NotImplementedException):
                return read(text.in_place())
        return read(text.repaired(folder))


@contextlib.contextmanager
def _explained(path: Path, encoding: str) -> Iterator[None]:
    name = "standard input" if str(path) == "-" else path
    try:
        yield
    except UnicodeError:
        raise ValueError(
            f"{name} is not {encoding} text, Parquet or Excel; name its encoding with --encoding"
        ) from None
    except (ValueError, duckdb.Error) as problem:
        raise ValueError(f"{name}: {str(problem).splitlines()[0]}") from None
    except OSError as problem:
        if problem.filename:
            raise
        raise OSError(problem.errno, problem.strerror, f"copying {name} to {tempfile.gettempdir()}") from None


def _on_disk(path: Path, folder: Path) -> Path:
    """A pipe can be read only once."""
    if str(path) != "-" and path.is_file():
        return path
    pipe = contextlib.nullcontext(sys.stdin.buffer) if str(path) == "-" else path.open("rb")
    with pipe as source, (folder / "piped").open("wb") as copy:
        shutil.copyfileobj(source, copy)
    return folder / "piped"


def _in_utf8(path: Path, encoding: str, folder: Path) -> Path:
    try:
        if codecs.lookup(encoding).name == "utf-8":
            return path
        with path.open(encoding=encoding) as text, (folder / "decoded").open("w", encoding="utf-8") as copy:
            shutil.copyfileobj(text, copy)
    except LookupError:
        raise ValueError(f"--encoding {encoding} is not a known encoding") from None
    return folder / "decoded"


def _fetch(connection: duckdb.DuckDBPyConnection, cells: Cells) -> Table:
    while True:
        plan = cells.plan()
        values = (
            f"coalesce({choice.value}, if({is_empty(choice.field.text)}, NULL, error('{_REFUTED}'))) AS v{j}"
            for j, choice in enumerate(plan)
        )
        try:
            arrays = connection.execute(f"SELECT {', '.join(values)} FROM cells").fetchnumpy()
            break
        except duckdb.InvalidInputException as problem:
            if _REFUTED not in str(problem) or not cells.learn(plan):
                raise
    cells.settle(plan)
    columns = [_column(choice, array) for choice, array in zip(plan, arrays.values(), strict=True)]
    for column in columns:
        if column.values.dtype.kind == "f" and (infinite := np.isinf(column.values)).any():
            raise ValueError(f"column {column.name!r} has an infinite value in {cells.place(int(infinite.argmax()))}")
    notes = [
        f"column {field.name!r} {note}"
        for field, reading, _, labels in plan
        for note in (labels.notes if labels else [reading.note])
        if note
    ]
    return Table(columns, notes)


def _column(choice: Choice, fetched: Any) -> Column:
    field, reading, _, labels = choice
    if labels:
        codes = labels.codes[fetched]
        return Column(field.name, codes.clip(0), codes < 0 if (codes < 0).any() else None, labels=labels.names)
    if reading.kind != "number":
        ticks = np.ma.filled(fetched, np.iinfo(np.int64).min)  # which is NaT
        return Column(
            field.name, ticks.view(f"{'M' if reading.kind == 'date' else 'm'}8[{reading.unit}]"), zone=reading.zone
        )
    if fetched.dtype.kind == "f" or not np.ma.is_masked(fetched):
        return Column(field.name, np.ma.filled(fetched, np.nan))
    return Column(field.name, fetched.filled(0), fetched.mask)
