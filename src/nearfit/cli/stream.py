"""Tables that are too large to load: reads them as Dask partitions, and writes results a partition at a time."""

import contextlib
import importlib.util
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from nearfit.cli.output import join_tables, write_table
from nearfit.cli.parquet import time_unit
from nearfit.cli.results import NO_NUMBERS, Layout, numbers_at, numbers_at_rows
from nearfit.cli.tables import Stored
from nearfit.core.files import STANDARD_OUTPUT
from nearfit.core.fit import Fit
from nearfit.core.partitions import Blocks, Delayed, Partitions, consume, tasks
from nearfit.core.threads import thread_count
from nearfit.data.columns import Column
from nearfit.report.words import Band
from nearfit.workflows.chunked.groups import ChunkedGroups
from nearfit.workflows.groups import Groups

_PATIENCE = 5  # seconds
_UNITS = "D", "us", "ns"


@contextlib.contextmanager
def running_on(scheduler: str | None) -> Iterator[None]:
    """A running cluster, or else this process's threads, whatever Dask has been set to."""
    if not importlib.util.find_spec("distributed" if scheduler else "dask"):
        raise ValueError(
            "streaming a file needs Dask: install nearfit with its dask extra"
            + ", or pass --no-stream to load the file" * (not scheduler)
        )
    import dask

    if not scheduler:
        with dask.config.set(scheduler="threads", num_workers=thread_count()):
            yield
        return
    from distributed import Client

    try:
        client = Client(scheduler, timeout=_PATIENCE)
    except (OSError, ValueError):
        raise ValueError(f"no Dask scheduler answers at {scheduler}; start one with `dask scheduler`") from None
    with client:
        try:
            client.wait_for_workers(1, _PATIENCE)
        except TimeoutError:
            raise ValueError(f"the scheduler has no workers; start one with `dask worker {scheduler}`") from None
        yield


def blocks_of(stored: Stored, names: list[str], prepare: Callable[[dict[str, Column]], Any]) -> Blocks:
    read = tasks(lambda number: prepare(dict(zip(names, stored.pieces[number].read(stored.choices), strict=True))))
    parts = [*map(read, range(len(stored.pieces)))]
    return Blocks(parts, tuple(names), tuple(piece.rows for piece in stored.pieces))


def _time_units(points: Blocks) -> dict[str, str]:
    """In which each column of dates is written. All the partitions must agree."""

    def of(_: int, pieces: list[Any]) -> dict[str, str]:
        return {column.name: time_unit(column) for column in pieces[0] if column.values.dtype.kind in "Mm"}

    def finest(parts: list[dict[str, str]]) -> dict[str, str]:
        return {name: max((part[name] for part in parts), key=_UNITS.index) for name in parts[0]}

    partitions = Partitions.of(points)
    return dict(partitions.first(1).total(of, finest) and partitions.total(of, finest))


def _tables(fitted: Fit | Groups, points: Blocks, weights: Blocks | None, band: Band, layout: Layout) -> list[Delayed]:
    partitions = Partitions.of(points, weights)
    if isinstance(fitted, ChunkedGroups):  # whose fits are with their own rows
        numbers = fitted.at_rows(lambda fit, rows: numbers_at_rows(fit, rows.x, band, rows.weights), NO_NUMBERS)
        return partitions.each(lambda _, pieces, found: layout.table(pieces[0], found), numbers)
    return partitions.each(lambda _, pieces: layout.table(pieces[0], numbers_at(fitted, pieces[0], band, pieces[1])))


def write_results(
    target: Path, fitted: Fit | Groups, points: Blocks, weights: Blocks | None, band: Band, layout: Layout
) -> None:
    """The tables of the partitions wait in files beside the target, as they come in any order."""
    tables = _tables(fitted, points, weights, band, layout)
    units = {layout.name_of(name): unit for name, unit in _time_units(points).items()}
    beside = None if target == STANDARD_OUTPUT else target.parent
    with tempfile.TemporaryDirectory(prefix=".nearfit", dir=beside) as folder:
        files = [Path(folder, f"{number}{target.suffix}") for number in range(len(tables))]
        consume(tables, lambda number, columns: write_table(files[number], columns, units, header=not number))
        join_tables(target, files)
