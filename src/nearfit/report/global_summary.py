"""What the summary says of a global fit."""

import numpy as np

from nearfit.core.fit import Fit
from nearfit.core.table import Table
from nearfit.data.words import count, listed
from nearfit.parametric.candidates import swinging_degrees
from nearfit.parametric.diagnostics import would_find_curves
from nearfit.parametric.fit import GlobalFit
from nearfit.parametric.least_squares import LinearFit
from nearfit.parametric.logistic import LogisticFit
from nearfit.parametric.perceptron import PerceptronFit
from nearfit.report.words import Facts, band_line, selection_line

_MOST_SHOWN = 100  # coefficients
_AT_ENDS = {
    "degree": {"largest": "a local fit may do better"},
    "ridge": {"largest": "the predictors explain little", "smallest": "no ridge does about as well"},
}
_SOLVERS = {"newton": "Newton's method", "gradient": "gradient ascent", "stochastic": "stochastic gradient ascent"}


def _as_facts(table: Table) -> Facts:
    return {"title": table.title} | {name: values.tolist() for name, values in table.items()}


def global_facts(fit: Fit, level: float, method: str | None) -> Facts:
    by_errors = method if method in ("sandwich", "profile") else "wald"
    facts: Facts = {}
    if isinstance(fit, PerceptronFit):
        facts |= {
            "converged": fit.converged,
            "passes": fit.history.size,
            "updates": int(fit.history.sum()),
            "misclassified": fit.misclassified,
        }
    if isinstance(fit, GlobalFit):
        facts |= {
            name: getattr(fit, name) for name in ("trace", "df_residual", "loglik", "aic", "bic", "serial_correlation")
        }
        facts["dropped_terms"] = fit.dropped
    if isinstance(fit, LinearFit):
        facts |= {
            "sigma": fit.sigma if fit.has_band else None,
            "r_squared": fit.r_squared,
            "press": fit.press,
            "findings": fit.findings,
        }
    if isinstance(fit, LogisticFit):
        facts |= {name: getattr(fit, name) for name in ("converged", "deviance", "null_deviance")}
        facts |= {
            "solver": fit._solver.solver,
            "steps": fit.history.loglik.size - 1,
            "odds_ratios": _as_facts(fit.odds_ratios(level, by_errors)),
        }
    assert isinstance(fit, GlobalFit | PerceptronFit)
    if isinstance(fit, GlobalFit) and fit.has_band:
        table = fit.coef_table(level, by_errors)
    else:
        table = Table("coefficients", term=fit.terms, coef=fit.coef)
    return facts | {"coefficients": _as_facts(table)}


def _perceptron_lines(facts: Facts) -> dict[str, str]:
    switches = {"standardize": "standardised columns", "shuffle": "shuffled rows", "average": "averaged weights"}
    ending = "the last had no mistakes" if facts["converged"] else "not converged"
    return {
        "rule": ", ".join([f"rate {facts['rate']:g}", *(words for name, words in switches.items() if facts[name])]),
        "training": f"{count(facts['updates'], 'update')} in {count(facts['passes'], 'pass')}; {ending}",
        "errors": f"{count(wrong := facts['misclassified'], 'row')} misclassified ({wrong / facts['rows']:.1%})",
    }


def global_lines(fit: Fit, facts: Facts) -> dict[str, str]:
    firsts = {axis.name: axis.values(np.zeros(1))[0].item() for axis in fit.sample.source.axes if axis.kind == "dates"}
    firsts = dict.fromkeys(firsts, min(firsts.values(), default=None)) if fit.sample.formula else firsts
    lines = {"dates": "; ".join(f"{name} counts days from {first}" for name, first in firsts.items())} if firsts else {}
    if not isinstance(fit, GlobalFit):
        return lines | _perceptron_lines(facts)
    intercept = "with an intercept" if fit.intercept else "no intercept"
    model = [f"degree {facts['degree']}" if "degree" in facts else intercept]
    model += [f"ridge {fit.ridge:.4g}, leaving {fit.trace:.1f} effective parameters"] * bool(fit.ridge)
    model += ["Firth's estimate"] * facts.get("firth", False)
    lines["model"] = ", ".join(model if fit.ridge or facts.get("firth") else [*model, "no penalty"])
    if fit.dropped:
        lines["dropped"] = f"{listed(fit.dropped)}, as dependent on earlier terms"
    if selection := facts["selection"]:
        lines["chosen by"] = selection_line(selection, _AT_ENDS[selection["parameter"]])
    if swinging := swinging_degrees(fit.selection):
        lines["ruled out"] = (
            f"degree{'s' * (len(swinging) > 1)} {listed([*map(str, swinging)])}, for swinging far outside the range of "
            "y between the rows, despite a closer fit at them: use lwr, or a log scale for a skewed predictor"
        )
    freedom = f"{round(fit.df_residual, 1):,.10g} degrees of freedom"
    if isinstance(fit, LogisticFit):
        steps = count(facts["steps"], "step" if facts["solver"] == "newton" else "pass")
        ending = "converged in" if fit.converged else "NOT converged after"
        lines["solver"] = f"{_SOLVERS[facts['solver']]}, {ending} {steps}"
        lines["deviance"] = f"{fit.deviance:,.2f} on {freedom}; null {fit.null_deviance:,.2f}"
    elif fit.has_band:
        lines["sigma"] = f"{facts['sigma']:.4g}, on {freedom}"
        lines["fit"] = f"R² {facts['r_squared']:.4g}, PRESS {facts['press']:.5g}"
    lines["likelihood"] = f"log {fit.loglik:,.2f}, AIC {fit.aic:,.2f}, BIC {fit.bic:,.2f}"
    lines["band"] = band_line(facts)
    if isinstance(fit, LogisticFit) and fit.serial_correlation:
        rho = fit.serial_correlation
        lines["noise"] = f'serially correlated, {rho:.2f} between neighbours, so use method="sandwich"'
    if isinstance(fit, LinearFit) and (found := facts["findings"]) is not None:
        noise = "uneven, correlated or non-Gaussian noise"
        remarks = found.values() or [
            f"no sign of a missed curve, or of {noise}"
            if would_find_curves(fit)
            else f"no sign of {noise}; the terms are too many to rule out a curve"
        ]
        lines |= {" " * k or "residuals": remark for k, remark in enumerate(remarks)}
    return lines


def global_tables(facts: Facts) -> list[Table]:
    tables = []
    for columns in (dict(facts[name]) for name in ("coefficients", "odds_ratios") if name in facts):
        title = columns.pop("title") + f", the first {_MOST_SHOWN}" * (len(columns["term"]) > _MOST_SHOWN)
        tables.append(Table(title, **{name: values[:_MOST_SHOWN] for name, values in columns.items()}))
    return tables
