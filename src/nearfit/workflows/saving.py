"""Fits to model files and back. The manual describes the format.

Kernels do not check their indices, so everything that they will read from a file is checked here.
"""

import os
import zipfile
import zlib
from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, cast

import numpy as np

import nearfit
from nearfit.core.files import replacing
from nearfit.core.fit import Fit, collected_warnings, read_only
from nearfit.core.selection import Selection
from nearfit.data.arrays import Floats
from nearfit.data.axis import Axis
from nearfit.data.formula import Factor, Formula, Parsed
from nearfit.data.options import one_of, whole_number
from nearfit.data.sample import LARGEST, Missing, Sample, limits_of
from nearfit.local.fit import LocalFit
from nearfit.local.likelihood.models import loess, lwr
from nearfit.local.models import lowess
from nearfit.parametric.basis import Basis, monomials
from nearfit.parametric.fit import GlobalFit, Solution
from nearfit.parametric.least_squares import MOST_DEGREE, LinearFit, PolynomialFit
from nearfit.parametric.logistic import LogisticFit, Solver
from nearfit.parametric.perceptron import PerceptronFit, Rule, padded
from nearfit.workflows.archive import read_archive, write_archive
from nearfit.workflows.groups import Groups

FORMAT = 1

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


def _floats(values: Any, *shape: int) -> Floats:
    if not isinstance(values, np.ndarray) or values.dtype != np.float64 or values.shape != shape:
        raise ValueError("an array has the wrong shape")
    return values


def _finite(values: Any, *shape: int) -> Floats:
    if not np.all(np.abs(_floats(values, *shape)) <= LARGEST):
        raise ValueError("an array holds values that no data have")
    return np.asarray(values)


def _sample_record(sample: Sample) -> Record:
    record: Record = {
        name: getattr(sample, name) for name in ("response", "missing", "size", "rows", "idle_rows", "limits")
    }
    record["axes"] = [asdict(axis) for axis in sample.axes]
    record["classes"] = (
        None if sample.labels is None else {"labels": sample.labels.tolist(), "type": sample.labels.dtype.name}
    )
    record["data"] = (
        None
        if sample.discarded
        else {name: getattr(sample, name) for name in ("x", "y", "weights", "idle_x", "idle_y", "places")}
    )
    record["formula"] = None
    if formula := sample.formula:
        formula.parsed._replace(response=Factor("", "lookup")).check_listed([axis.name for axis in formula.source.axes])
        record["formula"] = formula.parsed._asdict() | {
            name: getattr(formula, name) for name in ("states", "levels", "references")
        }
        record["formula"]["source"] = _sample_record(formula.source)
    return record


def _read_axis(record: Record) -> Axis:
    kind = one_of(record["kind"], "an axis", ["numbers", "dates", "durations", "text"])
    zone = None if record["zone"] is None else str(record["zone"])
    origin, nanoseconds = (whole_number(record[name], name, -(2**64), 2**64) for name in ("origin", "nanoseconds"))
    return Axis(str(record["name"]), kind, origin, nanoseconds, zone, tuple(record["labels"]))  # type: ignore[arg-type]


def _read_formula(record: Record, names: tuple[str, ...]) -> Formula:
    def factor(text: str, kind: str) -> Factor:
        return Factor(
            str(text) if kind != "literal" else repr(float(text)).removesuffix(".0"),
            one_of(kind, "a factor", ["lookup", "python", "literal"]),
        )

    source = _read_sample(record["source"] | {"formula": None})
    terms = tuple(tuple(factor(*each) for each in term) for term in record["terms"])
    parsed = Parsed(
        str(record["text"]), Factor(str(record["response"][0]), "lookup"), terms
    )  # y is never computed again
    parsed.check_listed([axis.name for axis in source.axes])
    if not set(record["levels"]) <= {each.text for term in terms for each in term}:
        raise ValueError("it has levels of a factor that the formula lacks")
    return Formula(
        parsed, source, {}, dict(record["states"]), dict(record["levels"]), dict(record["references"]), names
    )


def _read_sample(record: Record) -> Sample:
    axes = tuple(map(_read_axis, record["axes"]))
    rows, idle = whole_number(record["rows"], "rows", 1), whole_number(record["idle_rows"], "idle_rows", 0)
    size, classes = whole_number(record["size"], "size", rows + idle, 2**31), record["classes"]
    if classes and (len(classes["labels"]) != 2 or np.dtype(classes["type"]).kind not in "biufO"):
        raise ValueError("its classes are not two labels")
    x, y, limits = np.empty((len(axes), 0)), np.empty(0), np.array(record["limits"], np.float64)
    missing = cast(Missing, one_of(record["missing"], "missing", ["raise", "drop"]))
    sample = Sample(
        x,
        y,
        None,
        axes,
        str(record["response"]),
        missing,
        x,
        y,
        limits_of(_finite(limits, max(len(axes), 1), 2)),
        size,
        None,
        labels=classes and np.array(classes["labels"], classes["type"]),
        formula=record["formula"] and _read_formula(record["formula"], tuple(axis.name for axis in axes)),
        discarded=(rows, idle),
    )
    if (data := record["data"]) is None:
        return sample
    x, weights, places = _finite(data["x"], len(axes), rows), data["weights"], data["places"]
    if weights is not None and _finite(weights, rows).min() <= 0:
        raise ValueError("a weight is not positive")
    if (
        size > rows
        if places is None
        else places.dtype != np.intp or places.shape != (rows + idle,) or places.min() < 0 or places.max() >= size
    ):
        raise ValueError("its rows have no places in the input")
    return replace(
        sample, x=x, y=_finite(data["y"], rows), weights=weights, limits=limits_of(x), places=places, discarded=None,
        idle_x=_floats(data["idle_x"], len(axes), idle), idle_y=_floats(data["idle_y"], idle),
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
        record |= {name: getattr(solution, name) for name in ("theta", "whitener", "root", "trace", "overlap")}
    if isinstance(fit, LogisticFit):
        logliks, thetas = zip(*fit._path, strict=True)
        record |= {"converged": fit.converged, "logliks": np.array(logliks), "thetas": np.array(thetas)}
    statistics = _STATISTICS.get(fit.name, {})
    record["statistics"] = {
        key: getattr(fit, name) for key, name in statistics.items() if fit.has_band or name != "_sandwich"
    }
    return record


def _read_perceptron(record: Record, sample: Sample) -> PerceptronFit:
    centre, weights = (padded(_floats(record[name], len(sample.axes))) for name in ("centre", "slopes"))
    weights[-1], mistakes = record["offset"], read_only(record["mistakes"].astype(np.intp).ravel())
    return PerceptronFit(sample, None, not mistakes[-1], mistakes, Rule(**record["settings"]), centre, weights)


def _read_global(record: Record, sample: Sample, selection: Selection | None) -> GlobalFit:
    settings, predictors, kept = record["settings"], len(sample.axes), set(map(tuple, record["terms"]))
    degree = whole_number(settings.get("degree", 1), "degree", 0, MOST_DEGREE)
    asked = monomials(predictors, degree, bool(settings.get("intercept", True)))
    terms, levels = tuple(term for term in asked if term in kept), record["nodes"].shape[-1]
    if (
        not 0 < len(terms) == len(kept)
        or levels < max(degree, 1)
        or any(len(term) > 1 and term[:-1] not in kept for term in terms)
    ):
        raise ValueError("its terms do not make a polynomial")
    size, basis = len(terms), Basis(terms, *(_floats(record[name], predictors, levels) for name in ("nodes", "scales")))
    whitener, root = (_floats(record[name], size, size) for name in ("whitener", "root"))
    solution = Solution(
        basis, _floats(record["theta"], size), whitener, root, float(record["trace"]), float(record["overlap"])
    )
    (
        _floats(record["statistics"]["coefficients"], size),
        _floats(record["statistics"].get("sandwich_root", root), size, size),
    )
    shared = (
        sample,
        selection,
        float(settings["ridge"]),
        str(settings["collinear"]),
        asked,
        solution,
        float(record["unit"]),
    )
    if record["model"] != "logistic":
        return (LinearFit if record["model"] == "linear" else PolynomialFit)(*shared)
    path = list(
        zip(record["logliks"].tolist(), _floats(record["thetas"], max(len(record["logliks"]), 1), size), strict=True)
    )
    solver = Solver(**{name: settings[name] for name in Solver._fields if name in settings})
    return LogisticFit(*shared, bool(settings["firth"]), bool(record["converged"]), solver, None, path)


def _read_fit(record: Record) -> Fit:
    model, sample = one_of(record["model"], "the model", [*_LOCAL, *_STATISTICS]), _read_sample(record["sample"])
    selection = record["selection"] and Selection(**record["selection"])
    if model in _LOCAL:
        sample.check_rows()
        with collected_warnings():
            return replace(_LOCAL[model](sample, **record["settings"]), selection=selection)
    sample = sample.without_rows()
    fit = _read_perceptron(record, sample) if model == "perceptron" else _read_global(record, sample, selection)
    vars(fit).update(
        {
            name: record["statistics"][key]
            for key, name in _STATISTICS[model].items()
            if fit.has_band or name != "_sandwich"
        }
    )
    return fit


def save(fitted: Fit | Groups, path: str | os.PathLike[str]) -> None:
    content: Record = {"format": FORMAT, "nearfit": nearfit.__version__}
    if isinstance(fitted, Fit):
        content["fit"] = _fit_record(fitted)
    else:
        rows = fitted._rows if isinstance(fitted._first, LocalFit) else None
        content |= {"by": fitted.by, "size": fitted._size, "failed": list(fitted.failed.items())}
        content["groups"] = [
            {"label": label, "places": rows and rows[label], "fit": _fit_record(fit)} for label, fit in fitted.items()
        ]
    with replacing(Path(path)) as draft:
        write_archive(draft, content)


def _read_groups(content: Record) -> Groups:
    def label(value: Any) -> Any:
        return tuple(value) if isinstance(value, list) else value

    groups = {label(group["label"]): group for group in content["groups"]}
    fits = {key: _read_fit(group["fit"]) for key, group in groups.items()}
    rows = None if content["groups"][0]["places"] is None else {key: group["places"] for key, group in groups.items()}
    failed = {label(key): str(reason) for key, reason in content["failed"]}
    return Groups(tuple(map(str, content["by"])), fits, failed, rows, whole_number(content["size"], "size", 1, 2**31))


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
        raise ValueError(f"{path} is not a nearfit model, or is damaged: {reason}") from None
    raise ValueError(
        f"{path} has model format {content['format']}, from a newer nearfit ({content.get('nearfit')}); this one reads "
        f"formats up to {FORMAT}, so upgrade it"
    )
