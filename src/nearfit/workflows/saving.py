"""Fits to model files and back. The manual describes the format.

Kernels do not check their indices, and a fit trusts its own members, so everything from a file is checked here.
"""

import os
import zipfile
import zlib
from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, cast

import numpy as np

from nearfit.core.files import replacing
from nearfit.core.fit import Fit, read_only
from nearfit.core.monomials import Monomial
from nearfit.core.selection import Selection
from nearfit.core.warnings import collected_warnings
from nearfit.data.axis import Axis
from nearfit.data.columns import numbered
from nearfit.data.copying import Missing, limits_of
from nearfit.data.formula import Formula, Parsed
from nearfit.data.options import one_of, positive_number, true_or_false, whole_number
from nearfit.data.sample import Placeholder, Sample
from nearfit.data.terms import Factor, check_size
from nearfit.local.dispatch import loess, lwr
from nearfit.local.fit import LocalFit
from nearfit.local.models import lowess
from nearfit.local.summarised.fit import SummarisedFit
from nearfit.parametric.basis import Basis, monomials
from nearfit.parametric.fit import GlobalFit, Solution
from nearfit.parametric.learning import padded
from nearfit.parametric.least_squares import MOST_DEGREE, LinearFit, PolynomialFit
from nearfit.parametric.logistic import LogisticFit, Solver
from nearfit.parametric.perceptron import PerceptronFit, Rule
from nearfit.version import __version__
from nearfit.workflows.archive import read_archive, write_archive
from nearfit.workflows.groups import Groups
from nearfit.workflows.members import array, finite, floats, label, listing, number, state, text
from nearfit.workflows.saved_summary import read_summarised, summary_record

FORMAT = 1
_MOST_ROWS = 2**53  # that a model has seen

Record = dict[str, Any]

_LOCAL: dict[str, Callable[..., LocalFit]] = {"lwr": lwr, "lowess": lowess, "loess": loess}
# What a global fit knows only from its rows: the name in the file, and the fit's own.
_SHARED = {"coefficients": "_scaled_coef", "serial_correlation": "serial_correlation", "sandwich_root": "_sandwich"}
_LEAST_SQUARES = (
    _SHARED | {"squares": "_squares"} | {name: name for name in ("r_squared", "press", "loglik", "findings")}
)
_STATISTICS = {
    "linear": _LEAST_SQUARES,
    "polynomial": _LEAST_SQUARES,
    "logistic": _SHARED | {"orderings": "_orderings", "saturated": "_saturated", "null_deviance": "null_deviance"},
    "perceptron": {"misclassified": "misclassified"},
}
_MOST_DROPPED, _MOST_DROPPED_EACH = 10**7, 1000  # rows, and further rows for each that is held
_DAMAGE = (
    ValueError,
    KeyError,
    TypeError,
    IndexError,
    AttributeError,
    ArithmeticError,
    RuntimeError,
    EOFError,
    SyntaxError,
)


def _check_dropped(size: int, held: int) -> None:
    """`fitted` has a place for each dropped row too, and nothing else in a file stands for those."""
    if size > _MOST_DROPPED + _MOST_DROPPED_EACH * held:
        raise ValueError(f"a model file cannot hold {held:,} rows of {size:,}; fit the complete rows alone")


def _check_listed(parsed: Parsed, source: Sample) -> None:
    """The response is never computed again."""
    columns, texts = {axis.name for axis in source.axes}, {axis.name for axis in source.axes if axis.kind == "text"}
    parsed._replace(response=Factor("", "lookup")).check_listed(columns, texts)


def _members(holder: Any, *names: str) -> Record:
    return {name: getattr(holder, name) for name in names}


def _axis_record(axis: Axis) -> Record:
    return asdict(axis) | {"name": None if isinstance(axis.name, Placeholder) else axis.name}


def _sample_record(sample: Sample) -> Record:
    record = _members(sample, "response", "missing", "size", "rows", "idle_rows", "limits")
    record |= {"axes": [*map(_axis_record, sample.axes)], "classes": None, "data": None, "formula": None}
    if sample.labels is not None:
        record["classes"] = {"labels": sample.labels.tolist(), "type": sample.labels.dtype.name}
    if not sample.discarded:
        _check_dropped(sample.size, sample.rows + sample.idle_rows)
        record["data"] = _members(sample, "x", "y", "weights", "idle_x", "idle_y", "places")
    if formula := sample.formula:
        _check_listed(formula.parsed, formula.source)
        record["formula"] = formula.parsed._asdict() | _members(formula, "states", "levels", "references")
        record["formula"]["source"] = _sample_record(formula.source)
    return record


def _read_axis(record: Record, placeholder: str) -> Axis:
    kind = one_of(record["kind"], "an axis", ["numbers", "dates", "durations", "text"])
    zone, farthest = record["zone"] and text(record["zone"]), 2**64 if kind == "numbers" else 2**63 - 1
    origin = whole_number(record["origin"], "an origin", -farthest, farthest)
    nanoseconds = whole_number(record["nanoseconds"], "nanoseconds", 0, 10**9)
    labels = tuple(listing(record["labels"], label))
    if bool(labels) != (kind == "text"):
        raise ValueError("only text has labels, and all text has some")
    name = Placeholder(placeholder) if record["name"] is None else text(record["name"])
    return Axis(name, kind, origin, nanoseconds, zone or None, labels)  # type: ignore[arg-type]


def _read_factor(record: list[Any]) -> Factor:
    spelt, kind = text(record[0]), one_of(record[1], "a factor", ["lookup", "python", "literal"])
    return Factor(repr(float(spelt)).removesuffix(".0") if kind == "literal" else spelt, kind)


def _read_formula(record: Record, names: tuple[str, ...]) -> Formula:
    source = _read_sample(record["source"] | {"formula": None})
    terms = tuple(listing(record["terms"], lambda term: tuple(listing(term, _read_factor))))
    check_size(terms)
    parsed = Parsed(text(record["text"]), Factor(text(record["response"][0]), "lookup"), terms)
    _check_listed(parsed, source)
    levels = {factor: listing(each, label) for factor, each in record["levels"].items()}
    if not levels.keys() <= {each.text for term in terms for each in term} or not all(levels.values()):
        raise ValueError("its levels are not those of the formula")
    states = {text(call): state(each) for call, each in record["states"].items()}
    references = {text(factor): label(each) for factor, each in record["references"].items()}
    return Formula(parsed, source, {}, states, levels, references, names)


def _read_classes(record: Record | None) -> np.ndarray | None:
    if record is None:
        return None
    if not text(record["type"]).isalnum() or (kind := np.dtype(record["type"])).kind not in "biufO":
        raise ValueError("its classes are neither numbers nor text")
    first, second = listing(record["labels"], label)
    return np.array([first, second], kind)


def _read_places(values: Any, count: int, size: int) -> np.ndarray:
    places = array(values, np.int64, count)
    if places.min() < 0 or places.max() >= size:
        raise ValueError("its rows have no places in the input")
    return places


def _read_sample(record: Record) -> Sample:
    records = listing(record["axes"], dict)
    axes = tuple(map(_read_axis, records, numbered("x", len(records))))
    rows, idle = whole_number(record["rows"], "rows", 1), whole_number(record["idle_rows"], "idle_rows", 0)
    size = whole_number(record["size"], "size", rows + idle, _MOST_ROWS)
    limits = np.array(listing(record["limits"], lambda pair: listing(pair, number)))
    x, y, missing = np.empty((len(axes), 0)), np.empty(0), one_of(record["missing"], "missing", ["raise", "drop"])
    sample = Sample(
        x, y, None, axes, text(record["response"]), cast(Missing, missing), x, y,
        limits_of(finite(limits, len(axes), 2)), size, None, _read_classes(record["classes"]),
        None if record["formula"] is None else _read_formula(record["formula"], tuple(axis.name for axis in axes)),
        discarded=(rows, idle),
    )  # fmt: skip
    if (data := record["data"]) is None:
        return sample
    _check_dropped(size, rows + idle)
    x, weights = finite(data["x"], len(axes), rows), data["weights"]
    if weights is not None and finite(weights, rows).min() <= 0:
        raise ValueError("a weight is not positive")
    places = None if data["places"] is None and size == rows else _read_places(data["places"], rows + idle, size)
    return replace(
        sample, x=x, y=finite(data["y"], rows), weights=weights, limits=limits_of(x), places=places, discarded=None,
        idle_x=floats(data["idle_x"], len(axes), idle), idle_y=floats(data["idle_y"], idle),
    )  # fmt: skip


def _fit_record(fit: Fit) -> Record:
    record: Record = {"model": fit.name, "settings": fit.settings, "selection": fit.selection and asdict(fit.selection)}
    record["sample"] = _sample_record(fit.sample if isinstance(fit, LocalFit) else fit.sample.without_rows())
    if isinstance(fit, PerceptronFit):
        size = len(fit.sample.axes)
        record |= {
            "centre": fit._centre[:size],
            "slopes": fit._weights[:size],
            "offset": fit._weights[-1],
            "mistakes": fit.history,
        }
    if isinstance(fit, GlobalFit):
        solution, basis = fit._solution, fit._solution.basis
        record |= {"terms": basis.terms, "nodes": basis.nodes, "scales": basis.scales, "unit": fit._unit}
        record |= _members(solution, "theta", "whitener", "root", "trace", "overlap")
    if isinstance(fit, LogisticFit):
        logliks, thetas = zip(*fit._path, strict=True)
        record |= {"converged": fit.converged, "logliks": np.array(logliks), "thetas": np.array(thetas)}
    if isinstance(fit, SummarisedFit):
        record["summary"] = summary_record(fit._summary)
    return record | {"statistics": {key: getattr(fit, name) for key, name in _statistics_of(fit).items()}}


def _statistics_of(fit: Fit) -> dict[str, str]:
    return {key: name for key, name in _STATISTICS.get(fit.name, {}).items() if name != "_sandwich" or fit.has_band}


def without_rows(fit: Fit) -> Fit:
    """A global fit as a file would hold it."""
    bare = replace(fit, sample=fit.sample.without_rows())
    vars(bare).update({name: getattr(fit, name) for name in _statistics_of(fit).values()})
    return bare


def local_fit(model: str, settings: Record, selection: Selection | None, sample: Sample) -> LocalFit:
    """One that was made before, from what a file would hold. Nothing is chosen again, and no warning is repeated."""
    with collected_warnings():
        return replace(_LOCAL[model](sample, **settings), selection=selection)


def _read_perceptron(record: Record, sample: Sample) -> PerceptronFit:
    centre, weights = (padded(floats(record[name], len(sample.axes))) for name in ("centre", "slopes"))
    weights[-1], mistakes = number(record["offset"]), read_only(array(record["mistakes"], np.int64, -1))
    rule = Rule(**record["settings"])
    positive_number(rule.rate, "rate")
    listing([*rule], number)
    return PerceptronFit(sample, None, not mistakes[-1], mistakes, rule, centre, weights)


def _read_solution(record: Record, predictors: int, asked: tuple[Monomial, ...]) -> Solution:
    kept = set(map(tuple, record["terms"]))
    terms, levels = tuple(term for term in asked if term in kept), record["nodes"].shape[-1]
    if (
        not 0 < len(terms) == len(kept)
        or levels < max(len(asked[-1]), 1)
        or any(len(term) > 1 and term[:-1] not in kept for term in terms)
    ):
        raise ValueError("its terms do not make a polynomial")
    size, basis = len(terms), Basis(terms, *(floats(record[name], predictors, levels) for name in ("nodes", "scales")))
    whitener, root = (floats(record[name], size, size) for name in ("whitener", "root"))
    if not np.all(basis.scales > 0):
        raise ValueError("a scale is not positive")
    trace, overlap = number(record["trace"]), number(record["overlap"])
    return Solution(basis, floats(record["theta"], size), whitener, root, trace, overlap)


def _read_global(record: Record, sample: Sample, selection: Selection | None) -> GlobalFit:
    settings = record["settings"]
    degree = whole_number(settings["degree"], "degree", 0, MOST_DEGREE) if record["model"] == "polynomial" else 1
    asked = monomials(len(sample.axes), degree, true_or_false(settings.get("intercept", True), "intercept"))
    solution, unit = _read_solution(record, len(sample.axes), asked), positive_number(record["unit"], "unit")
    shared = sample, selection, number(settings["ridge"]), text(settings["collinear"]), asked, solution, unit
    if record["model"] != "logistic":
        return (LinearFit if record["model"] == "linear" else PolynomialFit)(*shared)
    logliks = floats(record["logliks"], -1)
    path = list(zip(logliks.tolist(), floats(record["thetas"], logliks.size, solution.basis.size), strict=True))
    solver = Solver(**{name: label(settings[name]) for name in Solver._fields if name in settings})
    one_of(solver.solver, "solver", ["newton", "gradient", "stochastic"])
    firth, converged = true_or_false(settings["firth"], "firth"), true_or_false(record["converged"], "converged")
    return LogisticFit(*shared, firth, converged, solver, None, path)


def _read_statistic(key: str, value: Any, size: int) -> Any:
    match key:
        case "coefficients":
            return floats(value, size)
        case "sandwich_root":
            return floats(value, size, size)
        case "findings":
            return None if value is None else {kind: text(remark) for kind, remark in value.items()}
        case "misclassified":
            return whole_number(value, key, 0, 2**31)
    return number(value)


def _read_selection(record: Record | None, model: str) -> Selection | None:
    if record is None:
        return None
    parameter = text(record["parameter"])
    if model not in _LOCAL:
        one_of(parameter, "the parameter that was chosen", ["degree", "ridge"])
    candidates = array(record["candidates"], np.int64 if parameter == "degree" else np.float64, -1)
    training, validation, trace = (
        floats(record[name], candidates.size) for name in ("training_error", "validation_error", "trace")
    )
    chosen = type(candidates[0].item())(number(record["chosen"]))
    return Selection(parameter, candidates, training, validation, trace, chosen, text(record["method"]))


def _read_fit(record: Record) -> Fit:
    model, sample = one_of(record["model"], "the model", [*_LOCAL, *_STATISTICS]), _read_sample(record["sample"])
    selection = _read_selection(record["selection"], model)
    fit: Fit
    if "summary" in record and model == "lwr":
        fit = replace(read_summarised(record["summary"], record["settings"], sample), selection=selection)
    elif model in _LOCAL:
        sample.source.check_rows()
        sample.check_rows()
        fit = local_fit(model, record["settings"], selection, sample)
    else:
        sample = sample.without_rows()
        fit = _read_perceptron(record, sample) if model == "perceptron" else _read_global(record, sample, selection)
        size = fit._solution.basis.size if isinstance(fit, GlobalFit) else 0
        for key, name in _statistics_of(fit).items():
            vars(fit)[name] = _read_statistic(key, record["statistics"][key], size)
    _check_consistent(fit)
    return fit


def _check_consistent(fit: Fit) -> None:
    sample, source = fit.sample, fit.sample.source
    lowest, highest = {"binomial": (0, 1), "poisson": (0, np.inf)}.get(fit.family, (-np.inf, np.inf))
    if (sample.labels is None) == (fit.family == "binomial") or np.any((sample.y < lowest) | (sample.y > highest)):
        raise ValueError(f"its response does not suit the {fit.family} family")
    if any(axis.kind == "text" for axis in sample.axes) or (source.rows, source.size) != (sample.rows, sample.size):
        raise ValueError("its predictors are not those of its formula")


def save(fitted: Fit | Groups, path: str | os.PathLike[str]) -> None:
    content: Record = {"format": FORMAT, "nearfit": __version__}
    if isinstance(fitted, Fit):
        content["fit"] = _fit_record(fitted)
    else:
        rows = fitted._rows if isinstance(fitted._first, LocalFit) else None
        if rows:
            _check_dropped(fitted._size, sum(rows[each].size for each in fitted))
        content |= {"by": fitted.by, "size": fitted._size, "failed": list(fitted.failed.items())}
        content["groups"] = [
            {"label": each, "places": rows and rows[each], "fit": _fit_record(fit)} for each, fit in fitted.items()
        ]
    with replacing(Path(path)) as draft:
        write_archive(draft, content)


def _read_groups(content: Record) -> Groups:
    by, size = tuple(listing(content["by"], text)), whole_number(content["size"], "size", 1, _MOST_ROWS)

    def key(value: Any) -> Any:
        if len(labels := listing([value] if len(by) == 1 else value, label)) != len(by) or not by:
            raise ValueError("a group's label does not suit its columns")
        return labels[0] if len(by) == 1 else tuple(labels)

    groups = {key(group["label"]): group for group in content["groups"]}
    fits, rows = {each: _read_fit(group["fit"]) for each, group in groups.items()}, None
    if len({(fit.name, fit.family, *(axis.name for axis in fit.sample.source.axes)) for fit in fits.values()}) != 1:
        raise ValueError("its groups do not share one model")
    if isinstance(next(iter(fits.values())), LocalFit) and content["groups"][0]["places"] is not None:
        rows = {each: _read_places(group["places"], fits[each].sample.size, size) for each, group in groups.items()}
        _check_dropped(size, sum(places.size for places in rows.values()))
    return Groups(by, fits, {key(each): text(reason) for each, reason in content["failed"]}, rows, size)


def load(path: str | os.PathLike[str]) -> Any:
    """The fit, or the groups of fits, that `save` wrote. No code in the file is run."""
    try:
        content = read_archive(Path(path))
        if whole_number(content["format"], "its format", 1) <= FORMAT:
            return _read_groups(content) if "groups" in content else _read_fit(content["fit"])
    except (zipfile.BadZipFile, zlib.error, OSError, *_DAMAGE) as problem:
        if isinstance(problem, OSError) and problem.filename:
            raise
        reason = f"it lacks {problem}" if isinstance(problem, KeyError) else problem
        raise ValueError(f"{path} is not a nearfit model, or is damaged: {str(reason)[:500]}") from None
    raise ValueError(
        f"{path} has model format {content['format']}, from a newer nearfit ({content.get('nearfit')}); this one reads "
        f"formats up to {FORMAT}, so upgrade it"
    )
