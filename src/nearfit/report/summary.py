"""A fit's summary: first as plain facts, which `--json` prints, and then as text."""

import math
import textwrap
from typing import Any

from nearfit.core.fit import Fit, Summary
from nearfit.core.table import Table
from nearfit.data.options import one_of
from nearfit.data.outcomes import event
from nearfit.data.words import count
from nearfit.local.fit import LocalFit
from nearfit.report.global_summary import global_facts, global_lines, global_tables
from nearfit.report.local_summary import local_facts, local_lines
from nearfit.report.words import Facts, coverage, group_name, laid_out, references_line, rows_line
from nearfit.workflows.groups import Groups

_MOST_GROUPS_SHOWN, _MOST_TERMS_SHOWN = 50, 6
_BY_GROUP = "rows", "tau", "span", "degree", "ridge", "trace", "sigma", "r_squared", "deviance", "misclassified"


def facts_of(fit: Fit, level: float = 0.95, kind: str = "confidence", method: str | None = None) -> Facts:
    """Where the `kind` of band is "none", a local fit also leaves out what needs the fit at every row."""
    sample, selection = fit.sample, fit.selection
    facts: Facts = {
        "model": fit.name,
        "x": sample.axes[0].name if len(sample.axes) == 1 else [axis.name for axis in sample.axes],
        "y": sample.response,
        "formula": sample.formula and sample.formula.parsed.text,
        "references": dict(sample.formula.references) if sample.formula else {},
        "family": fit.family,
        "event": None if sample.labels is None else sample.labels.tolist()[1],
        "rows": sample.rows,
        "dropped": sample.dropped,
        "zero_weight": sample.idle_rows,
        **fit.settings,
        "unit": None if all(axis.kind == "numbers" for axis in sample.axes) else "days",
        "brief": kind == "none",
        "band": None,
        "selection": None,
    }
    if kind != "none" and fit.has_band:
        allows = one_of(fit.band_method if method in (None, "profile") else method, "method", fit._methods)
        facts["band"] = {"level": level, "kind": kind, "method": allows, "covers": coverage(fit, level, kind, allows)}
    if selection:
        columns = "candidates", "trace", "training_error", "validation_error"
        facts["selection"] = {"parameter": selection.parameter, "method": selection.method, "at_end": selection.at_end}
        facts["selection"] |= {name: getattr(selection, name).tolist() for name in columns}
    if not isinstance(fit, LocalFit):
        return facts | global_facts(fit, level, method)
    return facts if kind == "none" else facts | local_facts(fit)


def model_lines(fit: Fit, facts: Facts) -> dict[str, str]:
    """What the text and the page both say."""
    lines = {"reference": references_line(facts)} if facts["references"] else {}
    return lines | (local_lines(fit, facts) if isinstance(fit, LocalFit) else global_lines(fit, facts))


def summarise(fit: Fit, facts: Facts | None = None) -> Summary:
    facts = facts or facts_of(fit)
    lines = {"rows": rows_line(fit.sample)}
    if fit.sample.labels is not None:
        lines["event"] = f"{event(fit.sample)}, against {fit.sample.labels.tolist()[0]!r}"
    lines |= model_lines(fit, facts)
    tables = ["\n" + textwrap.indent(str(table), "  ") for table in global_tables(facts)]
    return Summary("\n".join([f"{fit.name} of {fit.sample.described}", *laid_out(lines), *tables]))


def group_facts(groups: Groups, level: float = 0.95, kind: str = "confidence", method: str | None = None) -> Facts:
    each = groups.each(lambda label, fit: {"group": label} | facts_of(fit, level, kind, method), list(groups))
    failed = [{"group": label, "reason": reason} for label, reason in groups.failed.items()]
    return {"by": groups.by, "groups": list(each.values()), "failed": failed}


def _cell(fact: Any) -> Any:
    if isinstance(fact, tuple):
        return ", ".join(f"{part:.3g}" for part in fact)
    return math.nan if fact is None else fact


def _group_columns(shown: list[Facts]) -> dict[str, list[Any]]:
    """What tells some groups apart."""
    names = (name for name in _BY_GROUP if any(each.get(name) for each in shown))
    columns = {name: [_cell(each[name]) for each in shown] for name in names}
    if len(set(events := [repr(each["event"]) for each in shown])) > 1:
        columns["event"] = events
    if any(references := [references_line(each) for each in shown]):
        columns["reference"] = references
    if "coefficients" in shown[0]:
        by_term = [dict(zip(each["coefficients"]["term"], each["coefficients"]["coef"], strict=True)) for each in shown]
        for term in list(dict.fromkeys(term for each in by_term for term in each))[:_MOST_TERMS_SHOWN]:
            columns[f"coef {term}"] = [each.get(term, math.nan) for each in by_term]
    return columns


def summarise_groups(groups: Groups, facts: Facts | None = None) -> Summary:
    labels, first = list(groups)[:_MOST_GROUPS_SHOWN], groups._first
    known = facts["groups"] if facts else list(groups.each(lambda _, fit: facts_of(fit), labels).values())
    columns = {"group": [group_name(label) for label in labels]} | _group_columns(known[: len(labels)])
    title = f"{first.name} of {first.sample.described}, by {', '.join(groups.by)}: {count(len(groups), 'group')}"
    title += f", for {event(first.sample)}" if first.sample.labels is not None and "event" not in columns else ""
    lines = [str(Table(title + f", the first {len(labels)}" * (len(labels) < len(groups)), **columns))]
    failures = list(groups.failed.items())[:_MOST_GROUPS_SHOWN]
    lines += [line for label, reason in failures for line in laid_out({"failed": f"{group_name(label)}: {reason}"})]
    if unshown := len(groups.failed) - len(failures):
        lines.append(f"  and {unshown:,} more")
    return Summary("\n".join(lines))
