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

Robust = Annotated[int | None, Option(metavar="PASSES", help="Passes that take weight from outliers.")]


def _shared_options(
    file: Annotated[Path, Argument(help="A CSV or Parquet file, or - for CSV on standard input.")],
    x: Annotated[list[str], Option("-x", metavar="COLUMN", help="The predictor: numbers or dates.")],
    y: Annotated[str, Option("-y", metavar="COLUMN", help="The response.")],
    weights: Annotated[str | None, Option(metavar="COLUMN", help="Each row's precision.")] = None,
    out: Annotated[Path | None, Option(help="Write fit and band as CSV or Parquet; - is standard output.")] = None,
    grid: Annotated[int | None, Option(min=2, max=10**8, metavar="N", help="Fit N evenly spaced points.")] = None,
    at: Annotated[Path | None, Option(help="Fit the points in this file's x column.")] = None,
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
    family: Annotated[Literal["gaussian"], Option(help="The errors' distribution.")] = "gaussian",
    robust: Robust = 0,
    neighbors: Annotated[int | None, Option(metavar="K", help="Widen sparse windows to reach K distinct x.")] = None,
) -> dict[str, Any]:
    """Locally weighted regression, with a bandwidth that it can choose."""
    return {
        "tau": _number_or_text(tau),
        "degree": degree,
        "kernel": kernel,
        "family": family,
        "robust": robust,
        "neighbors": neighbors,
    }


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
