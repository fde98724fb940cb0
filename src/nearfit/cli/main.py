"""The commands and their options. Nothing heavy is imported until a command runs."""

import functools
import inspect
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer import Argument, Option

import nearfit

app = typer.Typer(add_completion=False, no_args_is_help=True, rich_markup_mode=None, pretty_exceptions_enable=False)

Family = Annotated[Literal["gaussian"], Option(help="The errors' distribution.")]
Robust = Annotated[int | None, Option(metavar="PASSES", help="Passes that take weight from outliers.")]


def _shared_options(
    file: Annotated[Path, Argument(help="A CSV, Parquet or Excel file, or - for CSV on standard input.")],
    x: Annotated[
        list[str], Option("-x", metavar="COLUMN", help="A predictor: numbers or dates. loess takes up to four.")
    ],
    y: Annotated[str, Option("-y", metavar="COLUMN", help="The response.")],
    weights: Annotated[str | None, Option(metavar="COLUMN", help="Each row's precision.")] = None,
    out: Annotated[Path | None, Option(help="Write fit and band as CSV or Parquet; - is standard output.")] = None,
    grid: Annotated[
        int | None, Option(min=2, metavar="N", help="Fit N evenly spaced points on each predictor.")
    ] = None,
    at: Annotated[Path | None, Option(help="Fit the points in this file's x columns.")] = None,
    plot: Annotated[Path | None, Option(help="Draw data, curve and band as PNG, SVG or PDF.")] = None,
    as_json: Annotated[bool, Option("--json", help="Print the summary as JSON.")] = False,
    level: Annotated[float, Option(help="The band's coverage.")] = 0.95,
    band: Annotated[
        Literal["confidence", "prediction", "simultaneous"], Option(help="What the band covers.")
    ] = "confidence",
    method: Annotated[
        Literal["classical", "sandwich", "corrected"] | None, Option(help="What the band allows for.")
    ] = None,
    decimal: Annotated[Literal[".", ","] | None, Option(help="The file's decimal mark, if it is ambiguous.")] = None,
    dates: Annotated[
        Literal["auto", "day-first", "month-first", "never"], Option(help="How the file writes dates.")
    ] = "auto",
    encoding: Annotated[str, Option(help="The file's text encoding.")] = "utf-8",
    sheet: Annotated[str | None, Option(metavar="NAME", help="The workbook's sheet, if several could serve.")] = None,
) -> None:
    """The options of every model's command."""


def _model_command(settings: Callable[..., dict[str, Any]]) -> None:
    """Make a command from a function that takes a model's own options and returns the model's arguments."""
    shared, own = (list(inspect.signature(each).parameters.values()) for each in (_shared_options, settings))

    @functools.wraps(settings)
    def command(**options: Any) -> None:
        from nearfit.cli.job import Job

        arguments = settings(**{option.name: options.pop(option.name) for option in own})
        Job(**options).run(functools.partial(getattr(nearfit, settings.__name__), **arguments))

    required = [option for option in shared if option.default is option.empty]
    command.__signature__ = inspect.Signature([*required, *own, *shared[len(required) :]])  # type: ignore[attr-defined]
    command.__annotations__ = _shared_options.__annotations__ | settings.__annotations__
    app.command()(command)


def _number_or_text(text: str) -> float | str:
    try:
        return float(text)
    except ValueError:
        return text


@_model_command
def lwr(
    tau: Annotated[str, Option(help="The bandwidth: a number, a duration such as 30d, or auto.")] = "auto",
    degree: Annotated[int, Option(help="Of the local polynomial, from 0 to 3.")] = 1,
    kernel: Annotated[
        Literal["gaussian", "tricube", "epanechnikov", "uniform"], Option(help="The weights' shape.")
    ] = "gaussian",
    family: Family = "gaussian",
    robust: Robust = 0,
    neighbors: Annotated[int | None, Option(metavar="K", help="Widen sparse windows to reach K distinct x.")] = None,
) -> dict[str, Any]:
    """Locally weighted regression, with a bandwidth that it can choose."""
    return locals() | {"tau": _number_or_text(tau)}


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
    try:
        app()
    except (ValueError, OSError) as problem:
        described = (
            f"{problem.filename}: {problem.strerror}" if isinstance(problem, OSError) and problem.filename else problem
        )
        print(f"nearfit: error: {described}", file=sys.stderr)
        sys.exit(2)
