"""Has formulaic compute a formula's terms, once it is sure that they are not too many. Importing this takes a while."""

import contextlib
import copy
import datetime as dt
import functools
import inspect
import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sized
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from formulaic import ModelSpec, SimpleFormula
from formulaic.parser import types
from formulaic.transforms import TRANSFORMS
from formulaic.transforms.contrasts import TreatmentContrasts
from formulaic.utils.sentinels import UNSET
from formulaic.utils.stateful_transforms import stateful_eval

from nearfit.data.expressions import code_of, values_in
from nearfit.data.terms import MOST_TERMS, Factor, Terms, plain_words, too_many_terms

MOST_KNOTS, _MOST_DEGREE = 1000, 100
_MOST_CATEGORIES = 8  # in one term; formulaic's work for each grows fourfold
_MOST_CELLS = 4_000_000_000  # rows times terms


def _truth(values: Any) -> Any:
    if not np.all((values == 0) | (values == 1)):
        raise ValueError("~, & and | need values that are true or false, or 0 or 1; put comparisons in brackets")
    return values == 1


def _holds_numbers(values: Any) -> bool:
    return isinstance(values, int | float) or getattr(getattr(values, "dtype", None), "kind", "O") in "biuf"


def _holds_text(values: Any) -> bool:
    """Or times, which no number equals either."""
    if isinstance(getattr(values, "dtype", None), pd.CategoricalDtype):
        return bool(values.dtype.categories.inferred_type == "string")
    return isinstance(values, str | dt.date | dt.timedelta | np.datetime64 | np.timedelta64)


def _comparison(name: str) -> Callable[..., Any]:
    """Its result is a plain series, on whose logic `_truth` rests."""
    return lambda column, other: getattr(pd.Series(column), name)(column._comparable(other))


class _Numbers(pd.Series):  # type: ignore[misc]
    """A column. Its truths are held as 1 and 0, and still serve in logic."""

    _days_of: Callable[[Any], float] | None = None  # of a date, if this is a column of dates

    @property
    def _constructor(self) -> type["_Numbers"]:
        return _Numbers

    def _comparable(self, other: Any) -> Any:
        """pandas would say that text differs from every number, and so from every date, which is a number here."""
        if self._days_of and isinstance(other, str | dt.date | np.datetime64):
            return self._days_of(other)
        if (_holds_numbers(self) and _holds_text(other)) or (_holds_text(self) and _holds_numbers(other)):
            raise ValueError(
                "it compares numbers with text or a time; put quotes around text but not around a number, give a "
                "duration in days, and compare a date only with a column of dates as it is"
            )
        return other

    __eq__, __ne__, __lt__, __le__, __gt__, __ge__ = (
        _comparison(f"__{name}__") for name in ("eq", "ne", "lt", "le", "gt", "ge")
    )

    def isin(self, values: Any) -> Any:
        return super().isin([*map(self._comparable, values)] if _holds_numbers(self) else values)

    def __invert__(self) -> Any:
        return ~_truth(self)

    def __and__(self, other: Any) -> Any:
        return _truth(self) & _truth(other)

    def __or__(self, other: Any) -> Any:
        return _truth(self) | _truth(other)

    __rand__, __ror__ = __and__, __or__


class Frame(pd.DataFrame):  # type: ignore[misc]
    _constructor_sliced = _Numbers


def _bounded(name: str, **limits: int) -> Callable[..., Any]:
    """That transform, but it refuses options that are larger or longer than their `limits`."""
    transform = TRANSFORMS[name]
    order = list(inspect.signature(transform).parameters)[1:]

    @functools.wraps(transform)
    def bounded(data: Any, *arguments: Any, **options: Any) -> Any:
        given = dict(zip(order, arguments, strict=False)) | options
        for option, most in limits.items():
            value: Any = given.get(option)
            if (size := len(value) if isinstance(value, Sized) else value or 0) > most:
                raise ValueError(f"the {option} of {name} may be at most {most:,}, not {size:,}")
        if isinstance(data, dict) or np.shape(data)[1:] not in ((), (1,)):
            raise ValueError(f"{name} takes one column")
        return transform(data, *arguments, **options)

    return bounded


class _Treatment(TreatmentContrasts):  # type: ignore[misc]
    """A class, as the other codings are. formulaic's own is a function, which C does not take without a call."""

    def __init__(self, reference: Any = UNSET) -> None:
        super().__init__(base=reference)


_FUNCTIONS = {
    "Treatment": _Treatment,
    "exp10": lambda x: 10.0**x,  # formulaic's own gives x**10
    **{name: _bounded(name, df=MOST_KNOTS, knots=MOST_KNOTS, degree=_MOST_DEGREE) for name in ("bs", "cr", "cc", "cs")},
    **{name: _bounded(name, levels=MOST_TERMS) for name in ("C", "hashed")},
    "poly": _bounded("poly", degree=_MOST_DEGREE),
}


@contextlib.contextmanager
def _explained(what: str = "the formula") -> Iterator[None]:
    try:
        with np.errstate(all="ignore"):
            yield
    except Exception as problem:  # the user's expression may raise anything
        hint = "; write a power as x**2" * ("xor" in str(problem))
        raise ValueError(f"cannot evaluate {what}: {plain_words(problem)}{hint}") from None


def _for_formulaic(factor: Factor) -> Any:
    """It only looks up values, under their text as written. The tab keeps the constant 1 apart from a column `1`."""
    if factor.kind == "literal":
        return types.Factor("\t" + factor.text, eval_method="literal")
    return types.Factor(factor.text, eval_method="lookup")


class Evaluation(NamedTuple):
    """Of formulas on the rows of a frame. The last three members are those of `Formula`, and are empty before a fit."""

    frame: Frame
    days_of: Mapping[str, Callable[[Any], float]]  # for each column of dates, the value that a date would have in it
    context: Mapping[str, Any]
    states: Mapping[str, Any] = {}
    levels: Mapping[str, list[Any]] = {}

    def _named(self, name: str) -> Any:
        if name not in self.frame:
            return self.context[name]
        column = self.frame[name]
        column._days_of = self.days_of.get(name)
        return column

    def _value(self, factor: Factor, states: dict[str, Any]) -> Any:
        """Transforms add what they learn to the `states`. No other place runs a formula's code."""
        with _explained(f"{factor.text[:80]} in the formula"):
            if factor.kind == "lookup":
                return self._named(factor.text)
            values = {each: self._named(name) for each, name in values_in(factor.text, self.frame).items()}
            return stateful_eval(
                code_of(factor.text), {**TRANSFORMS, **self.context, **_FUNCTIONS, **values}, {}, states, None
            )

    def _own_states(self) -> dict[str, Any]:
        return copy.deepcopy(dict(self.states))

    def values(self, expression: str) -> np.ndarray:
        found = self._value(Factor(expression, "python"), self._own_states())
        return np.asarray(getattr(found, "__wrapped__", found))

    def _width(self, factor: Factor, texts: set[str]) -> tuple[int, bool]:
        """The number of its columns or levels, and whether it is categorical."""
        if factor.text in self.levels:
            return len(self.levels[factor.text]), True
        if not any(name in texts or name in _FUNCTIONS for name in factor.names):
            return 1, False
        found = self._value(factor, self._own_states())
        values, metadata = getattr(found, "__wrapped__", found), getattr(found, "__formulaic_metadata__", None)
        if not (metadata.kind.value == "categorical" if metadata else getattr(values, "dtype", None) == "category"):
            return len(values) if isinstance(values, dict) else math.prod(np.shape(values)[1:]), False
        with _explained():
            size = len(pd.Series(values).unique())
        if size > MOST_TERMS:
            raise ValueError(f"{factor.text} has {size:,} levels, and at most {MOST_TERMS:,} can be fitted")
        return size, True

    def _check_size(self, terms: Terms) -> None:
        """A term with categories also spans what it would be without any of them, each less its reference level."""
        texts = {name for name, kind in self.frame.dtypes.items() if isinstance(kind, pd.CategoricalDtype)}
        width = functools.cache(lambda factor: self._width(factor, texts))
        spanned: set[frozenset[Factor]] = set()
        total = 0
        for term in terms:
            if sum(width(factor)[1] for factor in term) > _MOST_CATEGORIES:
                raise ValueError(f"a term of a formula may cross at most {_MOST_CATEGORIES} categories")
            choices = ([(each,), ()] if width(each)[1] else [(each,)] for each in term if each.kind != "literal")
            parts = {frozenset(itertools.chain(*choice)) for choice in itertools.product(*choices)} - spanned
            total += sum(math.prod(max(size - coded, 1) for size, coded in map(width, part)) for part in parts)
            spanned |= parts
            if total > MOST_TERMS:
                raise too_many_terms()
        if total * len(self.frame) > _MOST_CELLS:
            raise ValueError(
                f"the formula's {total:,} terms on {len(self.frame):,} rows would take "
                f"{8e-9 * total * len(self.frame):,.0f} GB, and the most is {8e-9 * _MOST_CELLS:.0f}; use fewer levels "
                "or rows, or fit each level apart with by"
            )

    def matrix(self, terms: Terms) -> Any:
        """[row, column], with the `model_spec` that holds the columns' names and what was learnt from the rows."""
        self._check_size(terms)
        states, factors = self._own_states(), dict.fromkeys(itertools.chain(*terms))
        values = {factor.text: self._value(factor, states) for factor in factors if factor.kind != "literal"}
        formula = SimpleFormula([types.Term(map(_for_formulaic, term)) for term in terms])
        spec = ModelSpec(
            formula,
            materializer="pandas",
            output="numpy",
            na_action="ignore",
            transform_state=states,
            encoder_state={
                text: (types.Factor.Kind.CATEGORICAL, {"categories": list(each)}) for text, each in self.levels.items()
            },
        )
        with _explained():
            return spec.get_model_matrix(pd.DataFrame(index=self.frame.index), context=values)

    def of_rows(self, rows: np.ndarray) -> "Evaluation":
        return self._replace(frame=Frame(self.frame[rows].reset_index(drop=True)))
