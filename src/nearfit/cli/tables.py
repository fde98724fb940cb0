"""Reads the wanted columns of a CSV, Parquet or Excel file, or of a folder, or prepares to read them in pieces."""

import codecs
import contextlib
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import duckdb
import numpy as np

from nearfit.cli.cells import Cells, Choice, Conventions, Role
from nearfit.cli.database import connect, literal, run_with_progress
from nearfit.cli.delimited import Delimited
from nearfit.cli.folders import PARQUET_SIGN, WORKBOOK_SIGNS, files_in, is_large, sign_of
from nearfit.cli.parquet import open_parquet, row_groups, scan
from nearfit.cli.source import Source
from nearfit.cli.spellings import is_empty
from nearfit.data.columns import Column

__all__ = ["Conventions", "Role", "Stored", "Table", "open_table", "read_table"]

PIECE_ROWS, _PIECE_VALUES = 1 << 20, 1 << 23

_REFUTED = "a cell refutes the plan"


class Piece(NamedTuple):
    """Consecutive rows of a Parquet file."""

    file: Path
    query: str
    rows: int

    def read(self, choices: list[Choice]) -> list[Column]:
        if not self.file.exists():
            raise ValueError(f"a worker cannot see {self.file}; the data, and TMPDIR, must be on a disk that all share")
        with _explained(self.file, "utf-8"), connect() as connection:
            return _columns(choices, connection.execute(self.query).fetchnumpy(), lambda _: "one of its rows")


class Stored(NamedTuple):
    pieces: list[Piece]
    choices: list[Choice]


class Table(NamedTuple):
    columns: list[Column]
    notes: list[str]
    stored: Stored | None = None  # in place of the columns


def read_table(
    path: Path, wanted: Mapping[str, Role], conventions: Conventions, encoding: str, sheet: str | None = None
) -> Table:
    """The wanted columns, in that order. The path `-` is standard input."""
    with open_table(path, wanted, conventions, encoding, sheet, False) as table:
        return table


@contextlib.contextmanager
def open_table(
    path: Path,
    wanted: Mapping[str, Role],
    conventions: Conventions,
    encoding: str,
    sheet: str | None,
    stream: bool | None,
    before_streaming: Callable[[], None] = lambda: None,
) -> Iterator[Table]:
    """As `read_table`, or in pieces if asked to `stream`. None leaves that to the size."""
    names, roles = list(wanted), list(wanted.values())

    def read(source: Source) -> Table:
        with connect(folder if stream else None) as connection:
            cells = Cells(connection, source, roles, conventions)
            if not stream:
                return _fetch(connection, cells)
            return _store(connection, cells, None if conventions.empty else source, folder)

    def opened(file: Path, own: Path) -> Delimited:
        own.mkdir()
        with _explained(file.relative_to(path), encoding) if path.is_dir() else contextlib.nullcontext():
            return Delimited(_in_utf8(file, encoding, own), names)

    def read_any() -> Table:
        if sign == PARQUET_SIGN:
            return read(open_parquet(files, names, path if path.is_dir() else None))
        if sign in WORKBOOK_SIGNS:
            from nearfit.cli.workbook import open_workbook

            return read(open_workbook(files[0], names, sheet, folder))
        texts = {folder / str(k): opened(file, folder / str(k)) for k, file in enumerate(files)}
        if all(text.looks_regular for text in texts.values()):
            with contextlib.suppress(duckdb.InvalidInputException, duckdb.NotImplementedException):
                return read(_stacked([text.in_place() for text in texts.values()]))
        return read(_stacked([text.repaired(own) for own, text in texts.items()]))

    with tempfile.TemporaryDirectory(prefix="nearfit") as scratch:
        with _explained(path, encoding):
            folder = Path(scratch)
            files = files_in(path) if path.is_dir() else [_on_disk(path, folder)]
            sign = sign_of(files[0])
            stream = is_large(files, sign, len(names)) if stream is None else stream
        if stream:
            before_streaming()
        with _explained(path, encoding):
            table = read_any()
        yield table


def _stacked(sources: list[Source]) -> Source:
    return sources[0]._replace(query=" UNION ALL ".join(f"({source.query})" for source in sources))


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


def _planned(cells: Cells, run: Callable[[list[Choice], str], Any]) -> tuple[list[Choice], Any]:
    """The plan that suits every cell, and what `run` makes of it and its query."""
    while True:
        plan = cells.plan()
        values = (
            f"coalesce({choice.value}, if({is_empty(choice.field.text)}, NULL, error('{_REFUTED}'))) AS v{j}"
            for j, choice in enumerate(plan)
        )
        try:
            result = run(plan, f"SELECT {', '.join(values)} FROM cells")
            break
        except duckdb.InvalidInputException as problem:
            if _REFUTED not in str(problem) or not cells.learn(plan):
                raise
    cells.settle(plan)
    return plan, result


def _notes(plan: list[Choice]) -> list[str]:
    notes = (
        (field, note) for field, reading, _, labels in plan for note in (labels.notes if labels else [reading.note])
    )
    return [f"column {field.name!r} {note}" for field, note in notes if note]


def _fetch(connection: duckdb.DuckDBPyConnection, cells: Cells) -> Table:
    plan, arrays = _planned(cells, lambda _, query: connection.execute(query).fetchnumpy())
    return Table(_columns(plan, arrays, cells.place), _notes(plan))


def _pieces(connection: duckdb.DuckDBPyConnection, file: Path, values: str, columns: str, most: int) -> Iterator[Piece]:
    """Runs of whole row groups, unless one is too long."""
    bounds, rows = [0], 0
    for size in row_groups(connection, file):
        if rows > bounds[-1] and rows + size > bounds[-1] + most:
            bounds.append(rows)
        rows += size
        bounds += range(bounds[-1] + most, rows - most // 2, most)
    for start, stop in zip(bounds, [*bounds[1:], rows], strict=True):
        source = f"{scan([file])} WHERE file_row_number >= {start} AND file_row_number < {stop}"
        yield Piece(file.resolve(), f"SELECT {values} FROM (SELECT {columns} FROM {source})", stop - start)


def _store(connection: duckdb.DuckDBPyConnection, cells: Cells, source: Source | None, folder: Path) -> Table:
    """Parquet's own numbers and dates are read where they lie. Anything else is read once, into a Parquet file."""

    def stored(plan: list[Choice], query: str) -> list[Piece]:
        most = min(PIECE_ROWS, _PIECE_VALUES // len(plan))
        if source and source.parquet and all(choice.reading == choice.field.stored for choice in plan):
            files, columns = source.parquet
            values = ", ".join(f"{choice.value} AS v{j}" for j, choice in enumerate(plan))
            return [piece for file in files for piece in _pieces(connection, file, values, columns, most)]
        run_with_progress(connection, f"COPY ({query}) TO {literal(folder / 'table')} (FORMAT parquet)")
        return list(_pieces(connection, folder / "table", "*", "*", most))

    plan, pieces = _planned(cells, stored)
    return Table([], _notes(plan), Stored(pieces, plan))


def _columns(plan: list[Choice], arrays: dict[str, Any], place: Callable[[int], str]) -> list[Column]:
    columns = [_column(choice, array) for choice, array in zip(plan, arrays.values(), strict=True)]
    for column in columns:
        if column.values.dtype.kind == "f" and (infinite := np.isinf(column.values)).any():
            raise ValueError(f"column {column.name!r} has an infinite value in {place(int(infinite.argmax()))}")
    return columns


def _column(choice: Choice, fetched: Any) -> Column:
    field, reading, _, labels = choice
    if labels:
        codes = labels.codes[fetched]
        places, absent = codes.clip(0), codes < 0 if (codes < 0).any() else None
        if labels.names.dtype == object:
            return Column(field.name, places, absent, labels=labels.names)
        return Column(field.name, labels.names[places], absent)
    if reading.kind != "number":
        ticks = np.ma.filled(fetched, np.iinfo(np.int64).min)  # which is NaT
        kind = "M" if reading.kind == "date" else "m"
        return Column(field.name, ticks.view(f"{kind}8[{reading.unit}]"), zone=reading.zone)
    if fetched.dtype.kind == "f" or not np.ma.is_masked(fetched):
        return Column(field.name, np.ma.filled(fetched, np.nan))
    return Column(field.name, fetched.filled(0), fetched.mask)
