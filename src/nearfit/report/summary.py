"""A fit's summary: first as plain facts, which `--json` prints, and then as text."""

import textwrap
from typing import Any

import numpy as np

from nearfit.core.fit import Summary
from nearfit.data.sample import count
from nearfit.local.engines.sums import Flag
from nearfit.local.fit import LocalFit
from nearfit.local.loess.model import LoessFit

FLAG_MEANINGS = {
    Flag.LOWER_DEGREE: "fitted with a lower degree",
    Flag.EMPTY_WINDOW: "fitted from the nearest rows, as the window was empty",
    Flag.WIDENED: "fitted in a wider window, as robust passes left too few rows",
    Flag.OUTSIDE: "outside the data",
    Flag.FAR: "far from the rows that determine the fit",
}
_ALLOWS_FOR = {
    "classical": "even, independent noise",
    "sandwich": "uneven and correlated noise",
    "corrected": "uneven and correlated noise, and smoothing bias",
}


def coverage(level: float, kind: str, method: str) -> str:
    """What a band covers, in words."""
    curve = "the true curve" if method == "corrected" else "the curve at this smoothness"
    what = {"confidence": curve, "simultaneous": f"all of {curve}", "prediction": "a new observation"}[kind]
    return f"{100 * level:g}% band for {what}"


def local_facts(
    fit: LocalFit, level: float = 0.95, kind: str = "confidence", method: str | None = None
) -> dict[str, Any]:
    sample, selection, flags = fit.sample, fit.selection, fit.flags()
    method = method or fit.band_method
    facts: dict[str, Any] = {
        "model": fit.name,
        "x": sample.axes[0].name if len(sample.axes) == 1 else [axis.name for axis in sample.axes],
        "y": sample.response,
        "rows": sample.y.size,
        "dropped": sample.dropped,
        "zero_weight": sample.idle_y.size,
        **fit.settings,
        "unit": None if all(axis.kind == "numbers" for axis in sample.axes) else "days",
        "rejected": int(np.count_nonzero(fit.robustness_weights == 0)),
        "trace": fit.trace,
        "df_residual": fit.df_residual,
        "sigma": None,
        "serial_correlation": None,
        "band": None,
        "flags": {str(flag.name).lower(): int(np.count_nonzero(flags & np.uint8(flag))) for flag in Flag},
        "selection": None,
    }
    if isinstance(fit, LoessFit):
        facts |= {"enp": fit.enp, "delta1": fit.delta1, "delta2": fit.delta2}
    if fit.has_band:
        band = {"level": level, "kind": kind, "method": method, "covers": coverage(level, kind, method)}
        facts |= {"sigma": fit.sigma, "serial_correlation": fit.serial_correlation, "band": band}
    if selection:
        columns = "candidates", "trace", "training_error", "validation_error"
        facts["selection"] = {"parameter": selection.parameter, "method": selection.method, "at_end": selection.at_end}
        facts["selection"] |= {name: getattr(selection, name).tolist() for name in columns}
    return facts


def summarise(fit: Any, facts: dict[str, Any] | None = None) -> Summary:
    facts, axis = facts or local_facts(fit), fit.sample.axes[0]
    rows = [f"{facts['rows']:,}"]
    rows += [f"{facts['dropped']:,} more dropped for missing values"] * bool(facts["dropped"])
    rows += [f"{facts['zero_weight']:,} more of weight 0"] * bool(facts["zero_weight"])
    lines = {"rows": ", ".join(rows), "model": f"degree {fit.degree}, {fit.kernel} kernel"}
    if fit.robust:
        lines["model"] += f", {fit.robust} robust pass{'es' * (fit.robust > 1)}"
        lines["model"] += f", which left {count(facts['rejected'], 'row')} no weight"
    if "tau" in facts:
        lines["tau"] = axis.describe(facts["tau"])
        lines["tau"] += f", widened to reach {facts['neighbors']} neighbours" * bool(facts["neighbors"])
    else:
        lines["span"] = f"{facts['span']:.4g}"
        if facts.get("delta"):
            lines["span"] += f", with delta {axis.describe(facts['delta'])}"
    for option in "parametric", "drop_square":
        if facts.get(option):
            lines["model"] += f", {option} {' and '.join(fit.sample.axes[place].name for place in facts[option])}"
    if "surface" in facts:
        lines["surface"] = f"{facts['surface']}, with {facts['statistics']} statistics"
    if selection := facts["selection"]:
        lines["chosen by"] = (
            f"validation among {count(len(selection['candidates']), 'candidate')}, {selection['method']}"
        )
        if selection["at_end"]:
            meaning = {
                "largest": "one polynomial fits about as well",
                "smallest": "narrower windows may fit better still",
            }
            lines["chosen by"] += f"; it is the {selection['at_end']}, at the end of the search range: "
            lines["chosen by"] += meaning[selection["at_end"]]
    lines["trace"] = f"{facts['trace']:,.1f} effective parameters"
    if "enp" in facts:
        lines["trace"] += f"; R's equivalent number is {facts['enp']:,.2f}"
    if band := facts["band"]:
        lines["sigma"] = f"{facts['sigma']:.4g}, on {facts['df_residual']:,.1f} degrees of freedom"
        rho = facts["serial_correlation"]
        if rho:
            lines["noise"] = f"serially correlated, {rho:.2f} between neighbours"
            lines["noise"] += ", so use the sandwich band" * (band["method"] == "classical")
        elif len(fit.sample.axes) == 1:
            lines["noise"] = "no serial correlation found"
        lines["band"] = f"{band['covers']} ({band['method']}: allows for {_ALLOWS_FOR[band['method']]})"
    else:
        lines["band"] = "none: the fit leaves no residual degrees of freedom, so the noise cannot be measured"
    flagged = [(facts["flags"][str(flag.name).lower()], meaning) for flag, meaning in FLAG_MEANINGS.items()]
    lines["flagged"] = "; ".join(f"{count(number, 'row')} {meaning}" for number, meaning in flagged if number) or "none"
    body = (
        textwrap.fill(text, 100, initial_indent=f"  {label:<11}", subsequent_indent=" " * 13)
        for label, text in lines.items()
    )
    return Summary("\n".join([f"{fit.name} of {facts['y']} on {fit.sample.predictors}", *body]))
