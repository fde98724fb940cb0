"""The parts of the page that need no script: its words, tables and pictures."""

import base64
import io
from collections.abc import Callable
from html import escape
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from nearfit.core.fit import Fit
from nearfit.data.outcomes import event
from nearfit.data.words import count
from nearfit.local.summarised.fit import SummarisedFit
from nearfit.parametric.least_squares import LinearFit
from nearfit.report.global_summary import global_tables
from nearfit.report.page.scene import Scene, domain_of
from nearfit.report.plots import dimensions_of, plot, plot_whole
from nearfit.report.summary import facts_of, model_lines, summarise_groups
from nearfit.report.words import Band
from nearfit.workflows.groups import Groups, first_of, fits_of

_SMALL, _DOTS_AN_INCH = (5.6, 3.6), 160
_MOST_TO_REFIT = 20_000  # rows, for the learning curve
_CAPTIONS = {
    "residuals": (
        "Residuals",
        "They should average 0 everywhere. A stretch that leans to one side is a pattern that the fit missed.",
    ),
    "qq": ("Shape of the noise", "If many residuals leave the shaded range, the noise is not Gaussian."),
    "selection": ("Automatic choice", "The error of each candidate, on the rows that it saw and on rows left out."),
    "history": ("Training", "The fit after each of the solver's rounds."),
    "learning": (
        "Learning curve",
        "Errors that stay apart call for more rows or a simpler model; errors that meet, for a more flexible one.",
    ),
}


def title(fitted: Fit | Groups) -> str:
    by = f", by {', '.join(fitted.by)}" if isinstance(fitted, Groups) else ""
    return first_of(fitted).sample.described + by


def subtitle(fitted: Fit | Groups) -> str:
    samples = [fit.sample for fit in fits_of(fitted)]
    parts = [f"{first_of(fitted).name} fit of {count(sum(sample.rows for sample in samples), 'row')}"]
    if isinstance(fitted, Groups):
        parts[0] += f" in {count(len(fitted), 'group')}"
        parts += [f"{count(len(fitted.failed), 'group')} failed"] * bool(fitted.failed)
    dropped = sum(sample.dropped for sample in samples) + getattr(fitted, "ungrouped", 0)
    idle = sum(sample.idle_rows for sample in samples)
    parts += [f"{count(dropped, 'row')} dropped for missing values"] * bool(dropped)
    return " · ".join(parts + [f"{count(idle, 'row')} of weight 0"] * bool(idle))


def disclosure(fitted: Fit | Groups) -> str:
    if isinstance(fitted, SummarisedFit):
        return "Its charts hold the means of cells of rows. Where the data are sparse, a cell is a single row."
    if first_of(fitted).sample.discarded:
        return "It holds the model and the range of each predictor, but no rows of the data."
    return "Its charts hold individual rows of the data: share it as you would share them."


def _image(draw: Callable[[Axes], Any], description: str, size: tuple[float, float]) -> str:
    figure, png = Figure(size, layout="constrained"), io.BytesIO()
    try:
        draw(figure.subplots())
    except ValueError as problem:  # too few rows for one picture, which is no reason to lose the page
        return f'<p class="note">Not drawn: {escape(str(problem))}.</p>'
    figure.savefig(png, format="png", dpi=_DOTS_AN_INCH, bbox_inches="tight", metadata={"Software": None})
    return f'<img alt="{escape(description)}" src="data:image/png;base64,{base64.b64encode(png.getvalue()).decode()}">'


def _scrolling(content: str) -> str:
    return f'<div class="scrolling" tabindex="0">{content}</div>'


def overview(fitted: Fit | Groups, band: Band, is_interactive: bool) -> str:
    """The picture of the fit. Where the script draws the same, it serves only readers that run no scripts."""
    first, is_grouped = first_of(fitted), isinstance(fitted, Groups)
    dimensions = dimensions_of(first)
    if isinstance(fitted, Groups):
        panels = 1 if dimensions == 1 else len(fitted)
    else:
        panels = 1 if dimensions <= 2 else len(first.sample.source.axes)
    size = (8, 4.4) if panels == 1 else (10, 4) if panels <= 3 else (10, 7.5)
    image = _image(lambda ax: plot_whole(fitted, ax, band), f"The fit of {title(fitted)}", size)
    heading = "All groups" if is_grouped else "The fit"
    section = f'<section><h2>{heading}</h2><div class="overview">{image}</div></section>'
    repeats = is_interactive and not is_grouped and domain_of(first) is first.sample.source
    return f"<noscript>{section}</noscript>" if repeats else section


def summary(fitted: Fit | Groups, band: Band) -> str:
    if isinstance(fitted, Groups):
        return _scrolling(f"<pre>{escape(summarise_groups(fitted))}</pre>")
    facts = facts_of(fitted, *band)
    lines = ({} if fitted.sample.labels is None else {"event": event(fitted.sample)}) | model_lines(fitted, facts)
    entries = "".join(
        f"<dt>{escape(label)}</dt>" * bool(label.strip()) + f"<dd>{escape(text)}</dd>" for label, text in lines.items()
    )
    return f"<dl>{entries}</dl>" + "".join(_scrolling(table._repr_html_()) for table in global_tables(facts))


def _diagnostic(fit: Fit, kind: str) -> str:
    name, advice = _CAPTIONS[kind]
    image = _image(lambda ax: plot(fit, ax, kind), name, _SMALL)
    return f"<figure><figcaption><b>{name}</b>{escape(advice)}</figcaption>{image}</figure>"


def diagnostics(fitted: Fit | Groups, scenes: list[Scene]) -> str:
    if isinstance(fitted, Groups):
        return ""
    has_rows = not fitted.sample.discarded
    on_slider = [each["errors"]["parameter"] for each in scenes if each["errors"]]
    wanted = {
        "residuals": has_rows and fitted.name != "perceptron",
        "qq": has_rows and isinstance(fitted, LinearFit) and fitted.has_band,
        "selection": fitted.selection and fitted.selection.parameter not in on_slider,
        "history": hasattr(fitted, "history"),
        "learning": has_rows and fitted.sample.rows <= _MOST_TO_REFIT,
    }
    figures = "".join(_diagnostic(fitted, kind) for kind, is_wanted in wanted.items() if is_wanted)
    return figures and f'<section><h2>Diagnostics</h2><div class="diagnostics">{figures}</div></section>'
