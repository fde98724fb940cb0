"""What the commands do between reading and writing."""

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from nearfit import api
from nearfit.cli.compiling import watching_the_compiler
from nearfit.cli.options import Options
from nearfit.cli.reading import Reader
from nearfit.cli.results import Layout, grid, numbers_at, numbers_at_rows
from nearfit.cli.wording import note
from nearfit.cli.writing import Results, as_lists, finish, print_json, write_files
from nearfit.core.fit import Fit
from nearfit.core.partitions import Blocks
from nearfit.core.warnings import collected_warnings
from nearfit.data.columns import Column, read_column
from nearfit.data.words import count
from nearfit.report.summary import facts_of, group_facts, summarise, summarise_groups
from nearfit.report.words import Band
from nearfit.workflows.groups import Groups, fits_of


@contextlib.contextmanager
def _running(options: Options) -> Iterator[Reader]:
    options.check()
    with watching_the_compiler(note), collected_warnings() as caught, contextlib.ExitStack() as held:
        reader = Reader(options, held)
        if options.scheduler:
            reader.start_dask()
        yield reader
    for message in caught[:1]:
        note(message)


def _note_dropped(rows: int, out: str) -> None:
    if rows:
        note(f"left {count(rows, 'row')} with empty cells {out}")


def _results(
    fitted: Fit | Groups, band: Band, has_band: bool, points: Any, weights: Any = None, are_rows: bool = False
) -> Results:
    """The table of a fit at some points, which may be its own rows. `has_band` is whether every group has one."""
    layout = Layout.of(fitted, band)
    if layout.numbers > 1 and not has_band:
        note("the fit leaves no residual degrees of freedom, so se, lower and upper are left empty")
    if not isinstance(points, Blocks):
        return layout.table(points, (numbers_at_rows if are_rows else numbers_at)(fitted, points, band, weights))
    from nearfit.cli.stream import write_results

    return lambda target: write_results(target, fitted, points, weights, band, layout)


def _draw(fitted: Fit | Groups, band: Band, ax: Any) -> None:
    from nearfit.report.plots import plot_whole

    plot_whole(fitted, ax, band)


def fit(options: Options, model: str, settings: Mapping[str, Any]) -> None:
    two_classes = model in ("logistic", "perceptron") or settings.get("family") == "binomial"
    with _running(options) as reader:
        data, rows = reader.data("outcome" if two_classes else "number", model, settings)
        fitted, asked = getattr(api, model)(**data, **settings), (options.level, options.band, options.method)
        if isinstance(fitted, Groups):
            facts = group_facts(fitted, *asked)
            of_each, ungrouped, text = facts["groups"], fitted.ungrouped, partial(summarise_groups, fitted, facts)
        else:
            facts = facts_of(fitted, *asked)
            of_each, ungrouped, text = [facts], 0, partial(summarise, fitted, facts)
        _note_dropped(sum(each["dropped"] for each in of_each) + ungrouped, "out of the fit")
        results, table = partial(_results, fitted, options.interval, all(each["band"] for each in of_each)), None
        if options.at:
            table = results(reader.points(options.at, fitted))
        elif options.grid:
            table = results(grid(fitted, options.grid))
        elif options.out:
            table = results(rows, data["weights"], are_rows=True)
        finish(options, facts, text, table, partial(_draw, fitted, options.interval), fitted)


def predict(options: Options) -> None:
    from nearfit.workflows.saving import load

    with _running(options) as reader:
        fitted = load(str(options.model))._dropping_missing()
        points = reader.points(options.file, fitted)
        has_band = options.band != "none" and all(each.has_band for each in fits_of(fitted))
        table = _results(fitted, options.interval, has_band, points)
        if not options.as_json:
            write_files(options, table)
        elif callable(table):
            raise ValueError("--json would hold every prediction in memory; write them with --out alone")
        else:
            write_files(options, table if options.out else None)
            print_json(as_lists(table))


def calibration(options: Options, score: str, outcome: str, trials: str | None, points: int | None) -> None:
    from nearfit.report.calibration import calibration_facts
    from nearfit.workflows.calibration import calibration

    with _running(replace(options, x=[score], y=outcome, weights=trials)) as reader:
        data, (scores,) = reader.data("outcome", "calibration", {})
        result = calibration(scores, data["y"], weights=data["weights"], missing="drop")
        _note_dropped(result.sample.dropped, "out")
        facts, table = calibration_facts(result), None
        if points or options.out:
            at = Column(scores.name, np.linspace(*result.sample.limits[0], points)) if points else scores
            band = result.interval(at if points else None, options.level)
            table = [at, *(Column(name, getattr(band, name)) for name in ("fit", "se", "lower", "upper"))]
        finish(options, facts, result.summary, table, lambda ax: result.plot(ax, options.level))


def compare(options: Options) -> None:
    from nearfit.cli.contenders import contenders
    from nearfit.workflows.compare import compare

    with _running(options) as reader:
        fits = contenders(reader.data("outcome", "compare", {})[0])
        _note_dropped(fits[0].sample.dropped, "out of the fits")
        ranking = compare(*fits)
        table = [read_column(values, name, "always") for name, values in ranking.items()] if options.out else None
        facts = {"loss": ranking.loss, "method": ranking.method, **ranking}
        finish(options, facts, lambda: ranking, table, ranking.plot, ranking.best)
