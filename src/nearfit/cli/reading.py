"""What a command reads: the data of a model, and the points at which to give a fit."""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from nearfit.cli.options import Options
from nearfit.cli.tables import Conventions, Role, open_table, read_table
from nearfit.cli.wording import note
from nearfit.core.fit import Fit
from nearfit.core.partitions import Blocks
from nearfit.data.columns import Column
from nearfit.data.copying import read_numbers
from nearfit.data.formula import parse
from nearfit.workflows.chunked.support import check_chunkable
from nearfit.workflows.groups import Groups, counterparts, first_of, fits_of, keys_of

Columns = dict[str, Column]
_ROLES: dict[str, Role] = {"text": "group", "numbers": "number"}  # of new points, by what the model's axis holds


def _take(table: Columns | Blocks, names: str | Sequence[str]) -> Any:
    """One column or a list of them, now or from each partition."""

    def pick(columns: Columns) -> Any:
        return columns[names] if isinstance(names, str) else [columns[name] for name in names]

    return replace(table, pick=pick) if isinstance(table, Blocks) else pick(table)


def _variables(options: Options) -> tuple[list[str], list[str]]:
    """The columns behind the predictors, and those behind the response."""
    x, y, formula = options.x, options.y, options.formula
    if x and y and not formula:
        if len({name.casefold() for name in x}) < len(x):
            raise ValueError("-x names the same column twice")
        return list(x), [y]
    if x or y or not formula:
        raise ValueError('name the columns with -x and -y, or else with --formula "y ~ a + b"')
    parsed = parse(formula)
    sides = parsed.names, parsed.response.names
    predictors, responses = ([name for name, is_value in names.items() if is_value] for names in sides)
    parsed.check_listed(predictors + responses)
    return predictors, responses


def _levels(fitted: Fit | Groups) -> dict[str, set[str]]:
    """Of each predictor that has labels, in any group."""
    levels: dict[str, set[str]] = {axis.name: set() for axis in first_of(fitted).sample.source.axes if axis.labels}
    for fit in fits_of(fitted) if levels else ():
        for axis in fit.sample.source.axes:
            if axis.name in levels:
                levels[axis.name].update(map(str, axis.labels))
    return levels


def _respelt(column: Column, known: set[str]) -> Column:
    labels = np.asarray(column.labels).tolist()
    found = counterparts(labels, known)
    return column._replace(labels=np.array([found.get(label, label) for label in labels], object))


@dataclass(frozen=True)
class Reader:
    options: Options
    held: contextlib.ExitStack  # what a stream needs until the command ends

    def start_dask(self) -> None:
        from nearfit.cli.stream import running_on

        self.held.enter_context(running_on(self.options.scheduler))

    def _read(
        self,
        path: Path,
        wanted: Mapping[str, Role],
        prepare: Callable[[Columns], Columns],
        check: Callable[[], None] = lambda: None,
    ) -> Columns | Blocks:
        """Only the command's main file is streamed, and the `check` comes before that."""
        options = self.options

        def before_streaming() -> None:
            check()
            if not options.scheduler:
                self.start_dask()

        conventions = Conventions(options.decimal, options.dates, tuple(options.empty or ()))
        request = path, wanted, conventions, options.encoding
        if path == options.file:
            stream = True if options.scheduler else options.stream
            table = self.held.enter_context(open_table(*request, options.sheet, stream, before_streaming))
        else:
            table = read_table(*request)
        for message in table.notes:
            note(message)
        if not table.stored:
            return prepare(dict(zip(wanted, table.columns, strict=True)))
        from nearfit.cli.stream import blocks_of

        return blocks_of(table.stored, list(wanted), prepare)

    def data(self, response: Role, model: str, settings: Mapping[str, Any]) -> tuple[dict[str, Any], Any]:
        """The arguments that give a model its data, and the columns that say where each row is."""
        formula, weights, by = self.options.formula, self.options.weights, self.options.by or []
        (x, y), coded = _variables(self.options), parse(formula).coded if formula else set()
        wanted: dict[str, Role] = dict.fromkeys(by, "group")
        wanted |= dict.fromkeys(x, "term" if formula else "predictor")
        wanted |= {name: response for name in y if name not in x}
        wanted |= {weights: "number"} if weights and weights not in wanted else {}

        def prepare(table: Columns) -> Columns:
            return table | {name: table[name]._replace(name=name) for name in x if formula}  # its own spelling

        def check() -> None:
            if not by:
                check_chunkable(model, settings)

        table = self._read(self.options.file, wanted | dict.fromkeys(coded, "category"), prepare, check)
        if weights and isinstance(table, dict) and (negative := read_numbers(table[weights], "weights") < 0).any():
            raise ValueError(f"column {table[weights].name!r} has a negative weight in row {negative.argmax() + 1:,}")
        data: dict[str, Any] = {
            "x": formula or _take(table, x),
            "y": table if formula else _take(table, y[0]),
            "weights": weights and _take(table, weights),
            "missing": "drop",
            "by": _take(table, by) if by else None,
        }
        return data, _take(table, [*dict.fromkeys([*by, *x])])

    def points(self, path: Path, fitted: Fit | Groups) -> Any:
        """The columns of a file that a fit needs to predict."""
        axes = first_of(fitted).sample.source.axes
        wanted: dict[str, Role] = dict.fromkeys(keys_of(fitted), "group")
        wanted |= {axis.name: _ROLES.get(axis.kind, "predictor") for axis in axes}
        levels = _levels(fitted)

        def prepare(table: Columns) -> Columns:
            table |= {name: _respelt(table[name], known) for name, known in levels.items()}
            return {name: column._replace(name=name) for name, column in table.items()}

        return _take(self._read(path, wanted, prepare), list(wanted))
