"""What a command leaves behind: its files, and its summary as text or JSON."""

import contextlib
import datetime as dt
import json
import math
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from nearfit.cli.options import Options
from nearfit.cli.output import write_table
from nearfit.cli.wording import in_options
from nearfit.core.files import STANDARD_OUTPUT, replacing
from nearfit.data.columns import Column
from nearfit.report.words import Band

Results = list[Column] | Callable[[Path], None]  # a table, or what streams one to a file
Draw = Callable[[Any], Any]  # on Matplotlib axes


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


def _as_list(column: Column) -> list[Any]:
    values = column.values if column.labels is None else column.labels[column.values]
    values = values.astype(f"{values.dtype.kind}8[us]") if values.dtype.kind in "Mm" else values
    return list((values if column.absent is None else np.ma.array(values, mask=column.absent)).tolist())


def as_lists(table: list[Column]) -> dict[str, list[Any]]:
    return {column.name: _as_list(column) for column in table}


def print_json(facts: Any) -> None:
    print(json.dumps(_for_json(facts), indent=2))


def _save_picture(draw: Draw, draft: Path, suffix: str) -> None:
    from matplotlib.figure import Figure

    from nearfit.report.drawing import FIGURE

    figure = Figure(**FIGURE)
    draw(figure.subplots())
    figure.savefig(draft, format=suffix.lower()[1:], dpi=150)


def write_files(options: Options, table: Results | None, draw: Draw | None = None, fitted: Any = None) -> None:
    """No file changes until all are complete. Without --out, a table goes to standard output."""
    # What goes to a device or a pipe can fail even then, so it is sent first, by being entered last.
    targets = sorted(options.targets.items(), key=lambda pair: pair[1].exists() and not pair[1].is_file())
    with contextlib.ExitStack() as stack:
        drafts = {option: stack.enter_context(replacing(path)) for option, path in targets if path != STANDARD_OUTPUT}
        if options.save:
            fitted.save(drafts["--save"])
        if options.report:
            from nearfit.report.page import write_page

            write_page(fitted, drafts["--report"], Band(options.level) if options.band == "none" else options.interval)
        if options.plot and draw:
            _save_picture(draw, drafts["--plot"], options.plot.suffix)
        if callable(table):
            table(drafts.get("--out", STANDARD_OUTPUT))
        elif table is not None:
            write_table(drafts.get("--out", STANDARD_OUTPUT), table)


def finish(
    options: Options, facts: Any, text: Callable[[], Any], table: Results | None, draw: Draw, fitted: Any = None
) -> None:
    """Write the files, and print the `facts` or their `text`. Without --out, JSON takes in the table."""
    if isinstance(table, list) and options.as_json and not options.out:
        facts["points"], table = as_lists(table), None
    write_files(options, table, draw, fitted)
    if options.as_json:
        print_json(facts)
    else:
        output_is_taken = table is not None and options.out in (None, STANDARD_OUTPUT)
        print(in_options(str(text())), file=sys.stderr if output_is_taken else sys.stdout)
