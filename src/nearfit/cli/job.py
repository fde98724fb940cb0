"""What a model's command does: read, fit, and write what was asked for."""

import json
import sys
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numba.core import event

from nearfit.cli.output import check_targets, write_table
from nearfit.cli.tables import Conventions, Role, read_table
from nearfit.core.files import STANDARD_OUTPUT, replacing
from nearfit.core.fit import NearfitWarning
from nearfit.data.axis import Axis
from nearfit.data.columns import Column
from nearfit.data.options import positive_number
from nearfit.data.sample import count, read_numbers
from nearfit.local.engines.sums import Flag
from nearfit.local.fit import LocalFit
from nearfit.report.summary import local_facts, summarise

_PICTURES = "png", "svg", "pdf", "jpg", "jpeg", "webp"
_NOT_WRITTEN = ".xlsx", ".xls", ".ods", ".json", ".feather", ".arrow", ".gz", ".zip"
_MOST_POINTS = 10**8
_RESULTS = "fit", "se", "lower", "upper", "flags"
_FLAG_NAMES = np.array([str(Flag(bits).name).lower() if bits else None for bits in range(2 ** len(Flag))])


def note(message: str) -> None:
    print(f"nearfit: {message}", file=sys.stderr)


class _CompileNotice(event.Listener):  # type: ignore[misc]
    given = False

    def on_start(self, _: Any) -> None:
        if not self.given:
            self.given = True
            note("compiling for this machine, which takes a few seconds the first time")

    def on_end(self, _: Any) -> None:
        pass


@dataclass(frozen=True)
class Job:
    file: Path
    x: list[str]
    y: str
    weights: str | None
    grid: int | None
    at: Path | None
    out: Path | None
    plot: Path | None
    as_json: bool
    level: float
    band: str
    method: str | None
    decimal: str | None
    dates: str
    encoding: str
    sheet: str | None

    def run(self, model: Callable[..., LocalFit]) -> None:
        self._check()
        with event.install_listener("numba:compile", _CompileNotice()), warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", NearfitWarning)
            columns = self._read(self.file, [self.y, *filter(None, [self.weights])])
            x, (y, *weights) = columns[: len(self.x)], columns[len(self.x) :]
            new = self._read(self.at, []) if self.at else x
            if weights and (negative := read_numbers(weights[0], "weights") < 0).any():
                raise ValueError(f"column {weights[0].name!r} has a negative weight in row {negative.argmax() + 1:,}")
            fit = model(x, y, weights=weights[0] if weights else None, missing="drop")
            if fit.sample.dropped:
                note(f"left {count(fit.sample.dropped, 'row')} with empty cells out of the fit")
            self._write(fit, new, weights[0] if weights else None)
        for warning in caught[:1]:
            note(str(warning.message))

    def _check(self) -> None:
        if len({name.casefold() for name in self.x}) < len(self.x):
            raise ValueError("-x names the same column twice")
        if self.grid and self.grid ** len(self.x) > _MOST_POINTS:
            raise ValueError(f"--grid {self.grid} on each of {len(self.x)} predictors is over {_MOST_POINTS:,} points")
        if self.grid and self.at:
            raise ValueError("pass --grid or --at, not both")
        if self.as_json and self.out == STANDARD_OUTPUT:
            raise ValueError("--json and --out - would both write to standard output; give --out a file")
        if self.plot and self.plot.suffix.lower()[1:] not in _PICTURES:
            raise ValueError(f"--plot must end in .{', .'.join(_PICTURES)}, not be {self.plot}")
        if self.out and self.out.suffix.lower() in _NOT_WRITTEN:
            raise ValueError(f"--out writes CSV, TSV or Parquet, not {self.out.suffix}")
        positive_number(self.level, "--level", below=1)
        targets = {option: path for option, path in (("--out", self.out), ("--plot", self.plot)) if path}
        check_targets(targets, [path for path in (self.file, self.at) if path])

    def _read(self, path: Path, others: list[str]) -> list[Column]:
        wanted: dict[str, Role] = {name: "predictor" if name in self.x else "number" for name in [*self.x, *others]}
        sheet = self.sheet if path == self.file else None
        table = read_table(path, wanted, Conventions(self.decimal, self.dates), self.encoding, sheet)
        for message in table.notes:
            note(message)
        return [table.columns[list(wanted).index(name)] for name in [*self.x, *others]]

    def _write(self, fit: LocalFit, new: list[Column], weights: Column | None) -> None:
        facts = local_facts(fit, self.level, self.band, self.method)
        out = self.out or (STANDARD_OUTPUT if (self.grid or self.at) and not self.as_json else None)
        if out or self.grid or self.at:
            columns = self._columns(
                fit, _grid(fit, self.grid) if self.grid else new, None if self.grid or self.at else weights
            )
            if out:
                write_table(out, columns)
            else:
                facts["points"] = {column.name: _listed(column) for column in columns}
        if self.plot:
            self._draw(fit, self.plot)
        if self.as_json:
            print(json.dumps(facts, indent=2))
        else:
            print(summarise(fit, facts), file=sys.stderr if out == STANDARD_OUTPUT else sys.stdout)

    def _columns(self, fit: LocalFit, new: list[Column], weights: Column | None) -> list[Column]:
        if fit.has_band:
            own = None
            if weights and self.band == "prediction":
                given = read_numbers(weights, "weights")
                own = np.where(given > 0, given, 1.0)
            band = fit.interval(new, self.level, self.band, self.method, own)
            results = [band.fit, band.se, band.lower, band.upper]
        else:
            note("the fit leaves no residual degrees of freedom, so se, lower and upper are left empty")
            results = [fit.predict(new), *[np.full(new[0].values.size, np.nan)] * 3]
        predictors = [column._replace(name=column.name + "_x" * (column.name.lower() in _RESULTS)) for column in new]
        flags = fit.flags(new)
        return [*predictors, *map(Column, _RESULTS, results), Column("flags", flags, flags == 0, labels=_FLAG_NAMES)]

    def _draw(self, fit: LocalFit, target: Path) -> None:
        from matplotlib.figure import Figure

        from nearfit.report.plots import FIGURE, plot

        figure = Figure(**FIGURE)
        plot(fit, figure.subplots(), "fit", level=self.level, band=self.band, method=self.method)
        with replacing(target) as draft:
            figure.savefig(draft, format=target.suffix.lower()[1:], dpi=150)


def _grid(fit: LocalFit, size: int) -> list[Column]:
    """Every combination of evenly spaced values of the predictors."""
    lines = [_steps(axis, *limits, size) for axis, limits in zip(fit.sample.axes, fit.sample.limits, strict=True)]
    return [
        Column(axis.name, each.ravel(), zone=axis.zone)
        for axis, each in zip(fit.sample.axes, np.meshgrid(*lines, indexing="ij"), strict=True)
    ]


def _steps(axis: Axis, low: float, high: float, size: int) -> np.ndarray:
    """Dates are rounded to days or seconds where the steps are far longer."""
    values = axis.values(np.linspace(low, high, size))
    if axis.kind == "dates":
        step, ends = (high - low) / size, values[[0, -1]]
        for unit, days in ("D", 1.0), ("s", 1 / 86_400):
            if step >= 10 * days and (ends == ends.astype(f"M8[{unit}]")).all():
                values = (values + np.timedelta64(round(days * 43_200e6), "us")).astype(f"M8[{unit}]")
                break
    return values


def _listed(column: Column) -> list[Any]:
    values = column.values if column.labels is None else column.labels[column.values]
    if column.absent is not None:
        values = np.ma.array(values, mask=column.absent)
    return [item.isoformat() if hasattr(item, "isoformat") else item if item == item else None
            for item in (values.astype("M8[us]") if values.dtype.kind == "M" else values).tolist()]  # fmt: skip
