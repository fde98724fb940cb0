"""What the commands do: read, fit, and write what was asked for."""

import contextlib
import datetime as dt
import json
import math
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from nearfit import api
from nearfit.cli.compiling import watching_the_compiler
from nearfit.cli.output import check_targets, write_table
from nearfit.cli.results import Layout, as_list, grid, numbers_at
from nearfit.cli.tables import Conventions, Role, open_table
from nearfit.cli.wording import in_options
from nearfit.core.files import STANDARD_OUTPUT, replacing
from nearfit.core.fit import Fit
from nearfit.core.partitions import Blocks
from nearfit.core.warnings import collected_warnings
from nearfit.data.columns import Column, read_column
from nearfit.data.copying import read_numbers
from nearfit.data.formula import parse
from nearfit.data.options import positive_number
from nearfit.data.words import count
from nearfit.report.summary import facts_of, group_facts, summarise, summarise_groups
from nearfit.report.words import Band
from nearfit.workflows.chunked.support import check_chunkable
from nearfit.workflows.groups import Groups

Columns = dict[str, Column]
Results = list[Column] | Callable[[Path], None]  # a table, or what streams one to a file
_PICTURES = "png", "svg", "pdf", "jpg", "jpeg", "webp"
_NOT_WRITTEN = ".xlsx", ".xls", ".ods", ".json", ".feather", ".arrow", ".gz", ".zip"


def note(message: str) -> None:
    print(f"nearfit: {in_options(message)}", file=sys.stderr)


def _for_json(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _for_json(each) for key, each in value.items()}
    if isinstance(value, np.ndarray | np.generic):
        return _for_json(value.tolist())
    if isinstance(value, list | tuple):
        return [_for_json(each) for each in value]
    if isinstance(value, dt.date | dt.timedelta):
        return value.isoformat() if isinstance(value, dt.date) else value / dt.timedelta(days=1)
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _as_numbers_if_distinct(column: Column) -> Column:
    """So that the levels 2 and 10 are in order, but 1 and 01 stay apart."""
    with contextlib.suppress(ValueError):
        numbers = np.asarray(column.labels).astype(np.float64)
        if np.unique(numbers).size == numbers.size and np.all(np.abs(numbers) < 2**53):
            return column._replace(values=numbers[column.values], labels=None)
    return column


def _take(table: Columns | Blocks, names: str | Sequence[str]) -> Any:
    """One column or a list of them, now or from each partition."""

    def pick(columns: Columns) -> Any:
        return columns[names] if isinstance(names, str) else [columns[name] for name in names]

    return replace(table, pick=pick) if isinstance(table, Blocks) else pick(table)


@dataclass(frozen=True)
class Job:
    """The options that are not a model's own. Each command has some of them."""

    file: Path
    model: Path | None = None
    x: Sequence[str] | None = None
    y: str | None = None
    formula: str | None = None
    weights: str | None = None
    by: Sequence[str] | None = None
    grid: int | None = None
    at: Path | None = None
    out: Path | None = None
    plot: Path | None = None
    report: Path | None = None
    save: Path | None = None
    as_json: bool = False
    level: float = 0.95
    band: str = "confidence"
    method: str | None = None
    decimal: str | None = None
    dates: str = "auto"
    empty: Sequence[str] | None = None
    encoding: str = "utf-8"
    sheet: str | None = None
    stream: bool | None = None
    scheduler: str | None = None
    _held: contextlib.ExitStack = field(default_factory=contextlib.ExitStack)  # what a stream needs until the end

    @contextlib.contextmanager
    def _running(self) -> Iterator[None]:
        if self.grid and self.at:
            raise ValueError("pass --grid or --at, not both")
        if self.as_json and self.out == STANDARD_OUTPUT:
            raise ValueError("--json and --out - would both write to standard output; give --out a file")
        if self.plot and self.plot.suffix.lower()[1:] not in _PICTURES:
            raise ValueError(f"--plot must end in .{', .'.join(_PICTURES)}, not be {self.plot}")
        if self.out and self.out.suffix.lower() in _NOT_WRITTEN:
            raise ValueError(f"--out writes CSV, TSV or Parquet, not {self.out.suffix}")
        if STANDARD_OUTPUT in (self.save, self.report):
            raise ValueError("--save and --report need the name of a file")
        if self.scheduler and self.stream is False:
            raise ValueError("--scheduler streams the file, so it cannot go with --no-stream")
        positive_number(self.level, "--level", below=1)
        check_targets(self._targets, [path for path in (self.file, self.at, self.model) if path])
        with watching_the_compiler(note), collected_warnings() as caught, self._held:
            if self.scheduler:
                self._start_dask()
            yield
        for message in caught[:1]:
            note(message)

    @property
    def _targets(self) -> dict[str, Path]:
        return {f"--{name}": path for name in ("out", "plot", "report", "save") if (path := getattr(self, name))}

    # Reading

    def _start_dask(self) -> None:
        from nearfit.cli.stream import running_on

        self._held.enter_context(running_on(self.scheduler))

    def _read(
        self,
        path: Path,
        wanted: Mapping[str, Role],
        prepare: Callable[[Columns], Columns],
        check: Callable[[], None] = lambda: None,
    ) -> Columns | Blocks:
        """The `check` comes before a file is streamed."""

        def before_streaming() -> None:
            check()
            if not self.scheduler:
                self._start_dask()

        conventions, is_main = Conventions(self.decimal, self.dates, tuple(self.empty or ())), path == self.file
        sheet, stream = (self.sheet, True if self.scheduler else self.stream) if is_main else (None, False)
        table = self._held.enter_context(
            open_table(path, wanted, conventions, self.encoding, sheet, stream, before_streaming)
        )
        for message in table.notes:
            note(message)
        if not table.stored:
            return prepare(dict(zip(wanted, table.columns, strict=True)))
        from nearfit.cli.stream import blocks_of

        return blocks_of(table.stored, list(wanted), prepare)

    def _variables(self) -> tuple[list[str], list[str]]:
        """The columns behind the predictors, and those behind the response."""
        if bool(self.formula) == bool(self.x or self.y) or not (self.formula or (self.x and self.y)):
            raise ValueError('name the columns with -x and -y, or else with --formula "y ~ a + b"')
        if self.x and self.y:
            if len({name.casefold() for name in self.x}) < len(self.x):
                raise ValueError("-x names the same column twice")
            return list(self.x), [self.y]
        parsed = parse(str(self.formula))
        x, y = (
            [name for name, is_value in names.items() if is_value] for names in (parsed.names, parsed.response.names)
        )
        parsed.check_listed(x + y)
        return x, y

    def _data(self, response: Role, model: str, options: Mapping[str, Any] | None = None) -> tuple[dict[str, Any], Any]:
        """The arguments that give a model its data, and the columns that say where each row is."""
        (x, y), by = self._variables(), self.by or []
        wanted: dict[str, Role] = dict.fromkeys(by, "group")
        wanted |= dict.fromkeys(x, "term" if self.formula else "predictor")
        wanted |= {name: response for name in y if name not in x}
        wanted |= {self.weights: "number"} if self.weights and self.weights not in wanted else {}
        coded = parse(self.formula).coded if self.formula else set()
        formula, weights = self.formula, self.weights

        def prepare(table: Columns) -> Columns:
            table |= {name: _as_numbers_if_distinct(table[name]) for name in coded}
            return table | {name: table[name]._replace(name=name) for name in x if formula}  # its own spelling

        def check() -> None:
            if not by:
                check_chunkable(model, options or {})

        table = self._read(self.file, wanted | dict.fromkeys(coded, "group"), prepare, check)
        if weights and isinstance(table, dict) and (negative := read_numbers(table[weights], "weights") < 0).any():
            raise ValueError(f"column {table[weights].name!r} has a negative weight in row {negative.argmax() + 1:,}")
        data: dict[str, Any] = (
            {"x": formula, "y": table} if formula else {"x": _take(table, x), "y": _take(table, y[0])}
        )
        data |= {
            "weights": weights and _take(table, weights),
            "missing": "drop",
            "by": _take(table, by) if by else None,
        }
        return data, _take(table, [*dict.fromkeys([*by, *x])])

    def _points_in(self, path: Path, fitted: Fit | Groups) -> Any:
        by, first = (fitted.by, fitted._first) if isinstance(fitted, Groups) else ((), fitted)
        wanted: dict[str, Role] = dict.fromkeys(by, "group")
        wanted |= {axis.name: "group" if axis.kind == "text" else "predictor" for axis in first.sample.source.axes}
        table = self._read(path, wanted, lambda found: {name: each._replace(name=name) for name, each in found.items()})
        return _take(table, list(wanted))

    # Writing

    def _write(self, table: Results | None, draw: Callable[[Any], Any], fitted: Any = None) -> None:
        """No file changes until all are complete."""
        # What goes to a device or a pipe can fail even then, so it is sent first, by being entered last.
        targets = sorted(self._targets.items(), key=lambda pair: pair[1].exists() and not pair[1].is_file())
        with contextlib.ExitStack() as stack:
            drafts = {
                option: stack.enter_context(replacing(path)) for option, path in targets if path != STANDARD_OUTPUT
            }
            if self.save:
                fitted.save(drafts["--save"])
            if self.report:
                from nearfit.report.page import write_page

                write_page(fitted, drafts["--report"], Band(self.level) if self.band == "none" else self._band)
            if self.plot:
                from matplotlib.figure import Figure

                from nearfit.report.drawing import FIGURE

                figure = Figure(**FIGURE)
                draw(figure.subplots())
                figure.savefig(drafts["--plot"], format=self.plot.suffix.lower()[1:], dpi=150)
            if callable(table):
                table(drafts.get("--out", STANDARD_OUTPUT))
            elif table is not None:
                write_table(drafts.get("--out", STANDARD_OUTPUT), table)

    def _print(self, facts: Any, text: Callable[[], Any], output_is_taken: bool) -> None:
        if self.as_json:
            print(json.dumps(_for_json(facts), indent=2))
        else:
            print(in_options(str(text())), file=sys.stderr if output_is_taken else sys.stdout)

    def _finish(
        self, facts: Any, text: Callable[[], Any], table: Results | None, draw: Callable[[Any], Any], fitted: Any = None
    ) -> None:
        """Without --out, the table goes into the JSON or to standard output."""
        if isinstance(table, list) and self.as_json and not self.out:
            facts["points"], table = {column.name: as_list(column) for column in table}, None
        self._write(table, draw, fitted)
        self._print(facts, text, table is not None and self.out in (None, STANDARD_OUTPUT))

    @property
    def _band(self) -> Band:
        return Band(self.level, self.band, None if self.method == "profile" else self.method)

    def _draw(self, fitted: Fit | Groups, ax: Any) -> None:
        from nearfit.report.plots import plot, plot_groups

        plot_groups(fitted, ax) if isinstance(fitted, Groups) else plot(fitted, ax, "fit", band=self._band)

    def _results(self, fitted: Fit | Groups, points: Any, weights: Any = None) -> Results:
        band, layout = self._band, Layout.of(fitted, self._band)
        if layout.numbers > 1 and not (
            all(fitted.each(lambda _, fit: fit.has_band, list(fitted)).values())
            if isinstance(fitted, Groups)
            else fitted.has_band
        ):
            note("the fit leaves no residual degrees of freedom, so se, lower and upper are left empty")
        if not isinstance(points, Blocks):
            return layout.table(points, numbers_at(fitted, points, band, weights))
        from nearfit.cli.stream import write_results

        return lambda target: write_results(target, fitted, points, weights, band, layout)

    # The commands

    def fit(self, model: str, options: Mapping[str, Any]) -> None:
        two_classes = model in ("logistic", "perceptron") or options.get("family") == "binomial"
        with self._running():
            data, rows = self._data("outcome" if two_classes else "number", model, options)
            fitted = getattr(api, model)(**data, **options)
            band = self.level, self.band, self.method
            facts = group_facts(fitted, *band) if isinstance(fitted, Groups) else facts_of(fitted, *band)
            if dropped := sum(each["dropped"] for each in facts.get("groups", [facts])) + getattr(
                fitted, "ungrouped", 0
            ):
                note(f"left {count(dropped, 'row')} with empty cells out of the fit")
            table = None
            if self.grid or self.at:
                table = self._results(
                    fitted, self._points_in(self.at, fitted) if self.at else grid(fitted, self.grid or 0)
                )
            elif self.out:
                table = self._results(fitted, rows, data["weights"])
            summary: Any = summarise_groups if isinstance(fitted, Groups) else summarise
            self._finish(facts, lambda: summary(fitted, facts), table, lambda ax: self._draw(fitted, ax), fitted)

    def predict(self) -> None:
        from nearfit.workflows.saving import load

        with self._running():
            fitted = load(str(self.model))._dropping_missing()
            table = self._results(fitted, self._points_in(self.file, fitted))
            if self.as_json and callable(table):
                raise ValueError("--json would hold every prediction in memory; write them with --out alone")
            self._write(None if self.as_json and not self.out else table, lambda ax: None)
            if self.as_json and not callable(table):
                self._print({column.name: as_list(column) for column in table}, str, False)

    def calibration(self, score: str, outcome: str, trials: str | None, points: int | None) -> None:
        from nearfit.report.calibration import calibration_facts
        from nearfit.workflows.calibration import calibration

        with self._running():
            data, (scores,) = replace(self, x=[score], y=outcome, weights=trials)._data("outcome", "calibration")
            result = calibration(scores, data["y"], weights=data["weights"], missing="drop")
            if result.sample.dropped:
                note(f"left {count(result.sample.dropped, 'row')} with empty cells out")
            facts, table = calibration_facts(result), None
            if points or self.out:
                at = Column(scores.name, np.linspace(*result.sample.limits[0], points)) if points else scores
                band = result.interval(at if points else None, self.level)
                table = [at, *(Column(name, getattr(band, name)) for name in ("fit", "se", "lower", "upper"))]
            self._finish(facts, result.summary, table, lambda ax: result.plot(ax, self.level))

    def compare(self) -> None:
        from nearfit.cli.contenders import contenders
        from nearfit.workflows.compare import compare

        with self._running():
            fits = contenders(self._data("outcome", "compare")[0], note)
            if dropped := fits[0].sample.dropped:
                note(f"left {count(dropped, 'row')} with empty cells out of the fits")
            ranking = compare(*fits)
            table = [read_column(values, name, "always") for name, values in ranking.items()] if self.out else None
            self._finish(
                {"loss": ranking.loss, "method": ranking.method, **ranking},
                lambda: ranking,
                table,
                ranking.plot,
                ranking.best,
            )
