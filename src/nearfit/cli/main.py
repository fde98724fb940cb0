"""The commands and their options. Nothing heavy is imported until a command runs."""

import atexit
import functools
import gc
import inspect
import io
import os
import signal
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer import Argument, Option

import nearfit
from nearfit.cli.wording import in_options

app = typer.Typer(add_completion=False, no_args_is_help=True, rich_markup_mode=None, pretty_exceptions_enable=False)

Family = Annotated[Literal["gaussian", "binomial", "poisson"], Option(help="The distribution of y.")]
Robust = Annotated[int | None, Option(metavar="PASSES", help="Passes that take weight from outliers.")]
Intercept = Annotated[bool, Option(help="Add a constant term.")]
Ridge = Annotated[str, Option(help="The penalty on standardised coefficients: a number, or auto.")]
Collinear = Annotated[Literal["raise", "drop"], Option(help="What to do with a term that depends on others.")]
Standardize = Annotated[bool, Option(help="Apply the rule to standardised columns.")]
Seed = Annotated[int, Option(help="For the order of the rows.")]
Level = Annotated[float, Option(help="The band's coverage.")]
File = Annotated[
    Path, Argument(help="A CSV, Parquet or Excel file; a folder of CSV or Parquet files; or - for standard input.")
]

# Commands are put together from sets of options, each written as the signature of an empty function.


def _data(
    file: File,
    x: Annotated[
        list[str] | None, Option("-x", metavar="COLUMN", help="A predictor: numbers or dates. Repeat it for several.")
    ] = None,
    y: Annotated[str | None, Option("-y", metavar="COLUMN", help="The response.")] = None,
    formula: Annotated[str | None, Option(help='In place of -x and -y, as in "y ~ a + I(a**2) + C(site)".')] = None,
    weights: Annotated[
        str | None, Option(metavar="COLUMN", help="Each row's precision, or its number of trials.")
    ] = None,
) -> None: ...


def _file(file: File) -> None: ...


def _level(level: Level = 0.95) -> None: ...


def _saved(model: Annotated[Path, Argument(help="A file that --save wrote.")], file: File) -> None: ...


def _points(
    by: Annotated[list[str] | None, Option(metavar="COLUMN", help="Fit each group of rows apart.")] = None,
    grid: Annotated[
        int | None, Option(min=2, metavar="N", help="Fit N evenly spaced points on each predictor.")
    ] = None,
    at: Annotated[Path | None, Option(help="Fit the points in this file.")] = None,
) -> None: ...


def _table(
    out: Annotated[Path | None, Option(help="Write the results as CSV or Parquet; - is standard output.")] = None,
    as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
) -> None: ...


def _picture(plot: Annotated[Path | None, Option(help="Draw a picture as PNG, SVG or PDF.")] = None) -> None: ...


def _keeping(
    report: Annotated[Path | None, Option(help="Write an HTML page to share.")] = None,
    save: Annotated[Path | None, Option(help="Save the model, for nearfit predict.")] = None,
) -> None: ...


def _band(
    level: Level = 0.95,
    band: Annotated[
        Literal["confidence", "prediction", "simultaneous", "none"],
        Option(help="What the band covers. none is quickest, and shortens a local fit's summary."),
    ] = "confidence",
    method: Annotated[
        Literal["classical", "sandwich", "corrected", "profile"] | None,
        Option(help="What the band allows for. profile is for the coefficients of logistic."),
    ] = None,
) -> None: ...


def _reading(
    decimal: Annotated[Literal[".", ","] | None, Option(help="The file's decimal mark, if it is ambiguous.")] = None,
    dates: Annotated[
        Literal["auto", "day-first", "month-first", "year-first", "never"], Option(help="How the file writes dates.")
    ] = "auto",
    empty: Annotated[list[str] | None, Option(metavar="TEXT", help="Another spelling of an empty cell.")] = None,
    encoding: Annotated[str, Option(help="The file's text encoding.")] = "utf-8",
    sheet: Annotated[str | None, Option(metavar="NAME", help="The workbook's sheet, if several could serve.")] = None,
    stream: Annotated[
        bool | None, Option(help="Read a piece at a time.  [default: above 20 million rows]", show_default=False)
    ] = None,
) -> None: ...


def _cluster(
    scheduler: Annotated[
        str | None, Option(metavar="ADDRESS", help="Stream the file on this running Dask cluster.")
    ] = None,
) -> None: ...


def _add(own: Callable[..., Any], sets: list[Callable[..., None]], run: Callable[[Any, Any, Any], None]) -> None:
    """The command of the function `own`. `run` gets the module `job`, the shared options, and what `own` gives."""
    names = list(inspect.signature(own).parameters)

    @functools.wraps(own)
    def command(**options: Any) -> None:
        from nearfit.cli import job
        from nearfit.cli.options import Options

        arguments = own(**{name: options.pop(name) for name in names})
        run(job, Options(**options), arguments)

    parameters = [
        each for source in (sets[0], own, *sets[1:]) for each in inspect.signature(source).parameters.values()
    ]
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    command.__annotations__ = {each.name: each.annotation for each in parameters}
    app.command()(command)


def _model_command(settings: Callable[..., dict[str, Any]]) -> None:
    """Make a command from a function that takes a model's own options and returns the model's arguments."""
    name = settings.__name__
    band = [] if name == "perceptron" else [_band]
    sets: list[Any] = [_data, _points, _table, _picture, _keeping, *band, _cluster, _reading]
    _add(settings, sets, lambda job, options, arguments: job.fit(options, name, arguments))


def _command(*sets: Callable[..., None]) -> Callable[[Callable[..., Any]], None]:
    """Make a command that runs the job of the same name."""

    def add(own: Callable[..., Any]) -> None:
        _add(own, [*sets, _reading], lambda job, options, more: getattr(job, own.__name__)(options, **more or {}))

    return add


def _number_or_text(text: str) -> float | str:
    try:
        return float(text)
    except ValueError:
        return text


@_model_command
def lwr(
    tau: Annotated[
        str,
        Option(
            help="The bandwidth: a number, a duration such as 30d, one for each predictor with commas between, or auto."
        ),
    ] = "auto",
    degree: Annotated[int, Option(help="Of the local polynomial, from 0 to 3.")] = 1,
    kernel: Annotated[
        Literal["gaussian", "tricube", "epanechnikov", "uniform"], Option(help="The weights' shape.")
    ] = "gaussian",
    family: Family = "gaussian",
    robust: Robust = 0,
    neighbors: Annotated[int | None, Option(metavar="K", help="Widen sparse windows to reach K distinct x.")] = None,
) -> dict[str, Any]:
    """Locally weighted regression, with a bandwidth that it can choose."""
    return locals() | {"tau": [*map(_number_or_text, tau.split(","))] if "," in tau else _number_or_text(tau)}


@_model_command
def lowess(
    span: Annotated[
        str, Option(help="The share of the rows in each window, or auto.  [default: 2/3]", show_default=False)
    ] = str(2 / 3),
    robust: Robust = None,
    delta: Annotated[str, Option(help="Fit only points this far apart, as R does; 0 is exact.")] = "0",
) -> dict[str, Any]:
    """Cleveland's LOWESS, with R's numbers."""
    return {"span": _number_or_text(span), "robust": robust, "delta": _number_or_text(delta)}


@_model_command
def loess(
    span: Annotated[str, Option(help="The share of the rows in each window, or auto.")] = "0.75",
    degree: Annotated[int, Option(help="Of the local polynomial, from 0 to 2.")] = 2,
    family: Family = "gaussian",
    robust: Robust = 0,
    surface: Annotated[
        Literal["interpolate", "direct"], Option(help="Blend fits, or fit every point.")
    ] = "interpolate",
    normalize: Annotated[bool, Option(help="Put several predictors on one scale.")] = True,
    parametric: Annotated[list[str] | None, Option(metavar="COLUMN", help="Leave out of the distances.")] = None,
    drop_square: Annotated[list[str] | None, Option(metavar="COLUMN", help="Leave out this square.")] = None,
    cell: Annotated[float, Option(help="Cells hold at most span times this share of the rows.")] = 0.2,
    statistics: Annotated[Literal["approximate", "exact"], Option(help="The degrees of freedom.")] = "approximate",
) -> dict[str, Any]:
    """LOESS on one to four predictors, with R's numbers."""
    return locals() | {"span": _number_or_text(span), "parametric": parametric or (), "drop_square": drop_square or ()}


@_model_command
def linear(intercept: Intercept = True, ridge: Ridge = "0", collinear: Collinear = "raise") -> dict[str, Any]:
    """Least squares."""
    return locals() | {"ridge": _number_or_text(ridge)}


@_model_command
def polynomial(
    degree: Annotated[str, Option(help="A whole number, or auto.")] = "auto",
    ridge: Ridge = "0",
    collinear: Collinear = "raise",
) -> dict[str, Any]:
    """Least squares on powers and products, up to a degree that it can choose."""
    return locals() | {"degree": int(degree) if degree.isdecimal() else degree, "ridge": _number_or_text(ridge)}


@_model_command
def logistic(
    intercept: Intercept = True,
    ridge: Ridge = "0",
    firth: Annotated[
        Literal["no", "yes", "auto"], Option(help="Use Firth's estimate; auto only under separation.")
    ] = "no",
    collinear: Collinear = "raise",
    solver: Annotated[Literal["newton", "gradient", "stochastic"], Option(help="How to climb.")] = "newton",
    rate: Annotated[float | None, Option(help="An ascent's learning rate; by default it adapts.")] = None,
    epochs: Annotated[int | None, Option(help="The most passes of an ascent.")] = None,
    standardize: Standardize = True,
    seed: Seed = 0,
) -> dict[str, Any]:
    """Logistic regression, for two classes or for shares of successes."""
    return locals() | {"ridge": _number_or_text(ridge), "firth": firth if firth == "auto" else firth == "yes"}


@_model_command
def perceptron(
    rate: Annotated[float, Option(help="The size of an update.")] = 1.0,
    epochs: Annotated[int, Option(help="The most passes.")] = 1000,
    standardize: Standardize = True,
    shuffle: Annotated[bool, Option(help="Visit the rows in a new order in each pass.")] = True,
    average: Annotated[bool, Option(help="Average the weights over all visits.")] = False,
    seed: Seed = 0,
) -> dict[str, Any]:
    """The perceptron: a hyperplane between two classes."""
    return locals()


@_command(_data, _table, _picture, _keeping)
def compare() -> None:
    """Try the global and local models that suit y, and rank them. --save and --report take the best."""


@_command(_file, _table, _picture, _level)
def calibration(
    score: Annotated[str, Option("-x", metavar="COLUMN", help="The predicted probabilities.")],
    outcome: Annotated[str, Option("-y", metavar="COLUMN", help="Two labels, or shares of successes.")],
    trials: Annotated[str | None, Option("--weights", metavar="COLUMN", help="Each row's number of trials.")] = None,
    points: Annotated[
        int | None, Option("--grid", min=2, max=10**6, metavar="N", help="Give the curve at N scores.")
    ] = None,
) -> dict[str, Any]:
    """How well predicted probabilities match what happened."""
    return locals()


@_command(_saved, _table, _band, _cluster)
def predict() -> None:
    """Apply a saved model to the rows of a file."""


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"nearfit {nearfit.__version__}")
        raise typer.Exit


@app.callback()
def _top(
    version: Annotated[
        bool, Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Find the curve in a table, with a band that can be trusted."""


def main() -> None:
    # Imports make a great many objects and no garbage. Collecting among them, and at exit, would take a fifth of a run.
    gc.set_threshold(500_000)
    atexit.register(gc.freeze)
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # so that scratch files are removed
    # A stream that the caller closed is None, and `print` would then put the notes into the table on standard output.
    for name in "stdin", "stdout", "stderr":
        if getattr(sys, name) is None:
            setattr(sys, name, Path(os.devnull).open("r+"))  # noqa: SIM115
    if isinstance(sys.stdout, io.TextIOWrapper):  # a terminal may lack a name's letters, or R²
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app()
    except (ValueError, OSError) as problem:
        described = (
            f"{problem.filename}: {problem.strerror}" if isinstance(problem, OSError) and problem.filename else problem
        )
        print(f"nearfit: error: {in_options(str(described))}", file=sys.stderr)
        sys.exit(2)
