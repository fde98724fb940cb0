"""What the summary says of a local fit."""

import numpy as np

from nearfit.data.words import count
from nearfit.local.engines.flags import Flag
from nearfit.local.fit import LocalFit
from nearfit.local.likelihood.fit import LikelihoodFit
from nearfit.local.loess.model import LoessFit
from nearfit.report.words import Facts, band_line, selection_line

FLAG_MEANINGS = {
    Flag.LOWER_DEGREE: "fitted with a lower degree",
    Flag.EMPTY_WINDOW: "fitted from the nearest rows, as the window was empty",
    Flag.WIDENED: "fitted in a wider window, as robust passes left too few rows",
    Flag.FIRTH: "fitted with Firth's penalty, as the window held too few of one outcome",
    Flag.OUTSIDE: "outside the data",
    Flag.FAR: "far from the rows that determine the fit",
    Flag.APPROXIMATE: "fitted approximately, as the summaries lack their neighbours",
}
_AT_ENDS = {"largest": "one polynomial fits about as well", "smallest": "narrower windows may fit better still"}


def local_facts(fit: LocalFit) -> Facts:
    rejected, flagged = fit._tally()
    facts: Facts = {
        "rejected": rejected,
        "trace": fit.trace,
        "df_residual": fit.df_residual,
        "sigma": fit.sigma if fit.has_band else None,
        "serial_correlation": fit.serial_correlation if fit.has_band else None,
        "flags": {str(flag.name).lower(): rows for flag, rows in flagged.items()},
    }
    if isinstance(fit, LikelihoodFit):
        facts["deviance"] = fit.deviance
    elif isinstance(fit, LoessFit):
        facts |= {"enp": fit.enp, "delta1": fit.delta1, "delta2": fit.delta2}
    return facts


def local_lines(fit: LocalFit, facts: Facts) -> dict[str, str]:
    axis, lines = fit.sample.axes[0], {"model": f"degree {fit.degree}, {fit.kernel} kernel"}
    if fit.family != "gaussian":
        lines["model"] += f", {'binomial log-odds' if fit.family == 'binomial' else 'Poisson log-mean'}"
    if fit.robust:
        lines["model"] += f", {fit.robust} robust pass{'es' * (fit.robust > 1)}"
        lines["model"] += "" if facts["brief"] else f", which left {count(facts['rejected'], 'row')} no weight"
    if "tau" in facts:
        pairs = zip(fit.sample.axes, np.ravel(facts["tau"]), strict=True)
        lines["tau"] = ", ".join(
            each.describe(tau) + f" for {each.name}" * (len(fit.sample.axes) > 1) for each, tau in pairs
        )
        lines["tau"] += f", widened to reach {facts['neighbors']} neighbours" * bool(facts["neighbors"])
    else:
        lines["span"] = f"{facts['span']:.4g}"
        if facts.get("delta"):
            lines["span"] += f", with delta {axis.describe(facts['delta'])}"
    for option in "parametric", "drop_square":
        if facts.get(option):
            lines["model"] += f", {option} {' and '.join(fit.sample.axes[place].name for place in facts[option])}"
    if "surface" in facts:
        lines["surface"] = facts["surface"] + f", with {facts['statistics']} statistics" * ("enp" in facts)
    if selection := facts["selection"]:
        is_all_but_global = facts["brief"] or facts["trace"] < 2 * fit._terms
        wider = {} if is_all_but_global else {"largest": "wider windows may fit better still"}
        lines["chosen by"] = selection_line(selection, _AT_ENDS | wider)
    if facts["brief"]:
        return lines
    lines["trace"] = f"{facts['trace']:,.1f} effective parameters"
    if "enp" in facts:
        lines["trace"] += f"; R's equivalent number is {facts['enp']:,.2f}"
    if band := facts["band"]:
        freedom = f"on {facts['df_residual']:,.1f} degrees of freedom"
        if "deviance" in facts:
            dispersion = f"; dispersion {facts['sigma'] ** 2:.3g}" * (facts["sigma"] != 1)
            lines["deviance"] = f"{facts['deviance']:,.2f} {freedom}{dispersion}"
        else:
            lines["sigma"] = f"{facts['sigma']:.4g}, {freedom}"
        rho = facts["serial_correlation"]
        if rho:
            lines["noise"] = f"serially correlated, {rho:.2f} between neighbours"
            lines["noise"] += ", so use the sandwich band" * (band["method"] == "classical")
        elif len(fit.sample.axes) == 1:
            lines["noise"] = "no serial correlation found"
    lines["band"] = band_line(facts)
    flagged = [(facts["flags"][str(flag.name).lower()], meaning) for flag, meaning in FLAG_MEANINGS.items()]
    lines["flagged"] = "; ".join(f"{count(number, 'row')} {meaning}" for number, meaning in flagged if number) or "none"
    return lines
