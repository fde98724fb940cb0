"""What every fit offers."""

import copy
import functools
import html
import os
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self, cast

import numpy as np

from nearfit.core.families import Family
from nearfit.core.lazy import fields_only, lazy
from nearfit.core.partitions import is_lazy
from nearfit.core.selection import Selection
from nearfit.data.arrays import Floats
from nearfit.data.options import one_of, positive_number
from nearfit.data.sample import Sample
from nearfit.data.words import count

KINDS = "confidence", "prediction", "simultaneous"


def read_only(values: np.ndarray) -> np.ndarray:
    if is_lazy(values):
        return values
    view = values.view()
    view.flags.writeable = False
    return view


def classes_of(predicted: Any, labels: np.ndarray) -> np.ndarray:
    """The second label where the prediction is at least ½, otherwise the first, and None where there is none."""
    if is_lazy(predicted):
        return cast(np.ndarray, predicted.map_blocks(functools.partial(classes_of, labels=labels), meta=labels[:0]))
    chosen = labels[(predicted >= 0.5).astype(np.intp)]
    return np.where(unknown, np.array(None), chosen) if (unknown := np.isnan(predicted)).any() else chosen


def _briefly(setting: Any) -> str:
    if isinstance(setting, tuple):
        return f"({', '.join(format(each, '.4g') for each in setting)})"
    return f"{setting:.4g}" if isinstance(setting, float) else repr(setting)


class Summary(str):
    """Text that shows as itself at a prompt or in a notebook."""

    __repr__ = str.__str__

    def _repr_html_(self) -> str:
        return f'<pre class="tex2jax_ignore mathjax_ignore">{html.escape(self)}</pre>'


@dataclass(frozen=True, eq=False)
class Interval:
    """A band around `fit`. `se` is the standard error of the curve, also in a prediction interval."""

    fit: Floats
    se: Floats
    lower: Floats
    upper: Floats
    level: float
    kind: str
    method: str


@dataclass(frozen=True, eq=False, repr=False)
class Fit(ABC):
    name: ClassVar[str]  # of the function that makes such fits
    _methods: ClassVar[tuple[str, ...]] = "classical", "sandwich", "corrected"  # of its bands
    sample: Sample
    selection: Selection | None

    def __getstate__(self) -> dict[str, Any]:
        """Without its rows, a fit could not compute its statistics again."""
        if not self.sample.discarded:
            return fields_only(self)
        return {name: value for name, value in vars(self).items() if not is_lazy(value)}

    @property
    def _is_chunked(self) -> bool:
        return self.sample.chunks is not None

    @property
    def _columns(self) -> list[str]:
        """Those that new points must have."""
        return [axis.name for axis in self.sample.source.axes]

    def _dropping_missing(self) -> Self:
        """The same fit, but a new point with a missing value gives NaN rather than an error."""
        sample, other = self.sample, copy.copy(self)
        formula = sample.formula and replace(sample.formula, source=replace(sample.source, missing="drop"))
        vars(other)["sample"] = replace(sample, missing="drop", formula=formula)
        return other

    @lazy
    @abstractmethod
    def fitted(self) -> Floats:
        """The fit at every input row, in input order. A dropped row has NaN."""

    @lazy
    def residuals(self) -> Floats:
        """y less `fitted`."""
        return read_only(self.sample.responses() - self.fitted)

    @abstractmethod
    def predict(self, new: Any = None) -> Floats:
        """The fit at new points."""

    @property
    def _family(self) -> Family:
        return Family.GAUSSIAN

    @property
    def family(self) -> str:
        """The distribution of y."""
        return self._family.name.lower()

    @property
    @abstractmethod
    def has_band(self) -> bool:
        """Whether `interval` can be used."""

    @property
    def band_method(self) -> str:
        """The method that `interval` uses unless told otherwise."""
        return "classical"

    def _band_options(self, level: Any, kind: Any, method: Any, weights: Any) -> tuple[float, str, str]:
        """The level, kind and method of `interval`, checked, and with the default method filled in."""
        level, kind = positive_number(level, "level", below=1), one_of(kind, "kind", KINDS)
        if kind == "prediction" and self._family != Family.GAUSSIAN:
            raise ValueError(f'a {self.family} fit has bands for its mean only, so there is no kind="prediction"')
        if weights is not None and kind != "prediction":
            raise ValueError('weights are those of new observations, so they need kind="prediction"')
        return level, kind, self.band_method if method is None else one_of(method, "method", self._methods)

    @property
    @abstractmethod
    def settings(self) -> dict[str, Any]:
        """The arguments that give this fit again."""

    @abstractmethod
    def _refitted(self, sample: Sample) -> Self:
        """The same model, with the same settings, on some of the rows."""

    @property
    @abstractmethod
    def _leverages(self) -> Floats | None:
        """How far the fit at each row that counts follows that row's y, where the model has such a measure."""

    @property
    def labels(self) -> np.ndarray:
        """Of a two-class fit: the other class, and then the event."""
        if self.sample.labels is None:
            raise AttributeError("only fits of two classes have labels")
        return read_only(self.sample.labels)

    def classify(self, new: Any = None) -> np.ndarray:
        """The event's label where `predict` is at least ½, otherwise the other label, and None at a missing point."""
        if self.sample.labels is None:
            raise ValueError('only fits of two classes can classify: logistic, perceptron, or family="binomial"')
        return classes_of(self.predict(new), self.sample.labels)

    def summary(self) -> Summary:
        """The model, its statistics, what its band covers and anything that deserves a look, as text."""
        from nearfit.report.summary import summarise

        return summarise(self)

    def plot(self, ax: Any = None, kind: str = "fit", *, at: Any = None) -> Any:
        """Draw on Matplotlib axes, or on new ones, and return them.

        Every fit has the kinds "fit" (data, curve and band; contours or a decision boundary on two predictors; slices
        on more), "residuals", "selection" (training and validation error of an automatic choice) and "learning" (the
        same against the number of rows). Local fits add "weights" (those of the query `at`), least squares "qq",
        polynomials "degrees" (several side by side), and `logistic` and `perceptron` "history".
        """
        from nearfit.report.plots import plot

        return plot(self, ax, kind, at)

    def report(self, path: str | os.PathLike[str]) -> None:
        """Write one HTML page, which needs no network, with the fit, its summary and its diagnostics."""
        from nearfit.report.page import write_page

        write_page(self, path)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a file for `nearfit.load`. That of a local fit holds its training rows."""
        from nearfit.workflows.saving import save

        save(self, path)

    def __repr__(self) -> str:
        settings = ", ".join(f"{name}={_briefly(value)}" for name, value in self.settings.items())
        return f"<{self.name} fit of {self.sample.described}, {count(self.sample.rows, 'row')}: {settings}>"

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()
