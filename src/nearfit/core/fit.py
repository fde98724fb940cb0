"""What every fit offers."""

import inspect
import warnings
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from nearfit.core.lazy import fields_only, lazy
from nearfit.core.selection import Selection
from nearfit.data.arrays import Floats
from nearfit.data.sample import Sample, count

KINDS = "confidence", "prediction", "simultaneous"


class NearfitWarning(UserWarning):
    """The result stands, but deserves a look."""


def warn(message: str) -> None:
    """Warn at the line that called nearfit."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").startswith("nearfit."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, NearfitWarning, stacklevel=level)


def read_only(values: np.ndarray) -> np.ndarray:
    view = values.view()
    view.flags.writeable = False
    return view


class Summary(str):
    """Text that shows as itself at a prompt or in a notebook."""

    __repr__ = str.__str__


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
    sample: Sample
    selection: Selection | None

    __getstate__ = fields_only

    @lazy
    @abstractmethod
    def fitted(self) -> Floats:
        """The fit at every input row, in input order. A dropped row has NaN."""

    @lazy
    def residuals(self) -> Floats:
        """y less `fitted`."""
        return read_only(self.sample.in_input_order(self.sample.y, self.sample.idle_y) - self.fitted)

    @abstractmethod
    def predict(self, new: Any = None) -> Floats:
        """The fit at new points."""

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

    def summary(self) -> Summary:
        """The model, its statistics, what its band covers and anything that deserves a look, as text."""
        from nearfit.report.summary import summarise

        return summarise(self)

    def plot(self, ax: Any = None, kind: str = "fit", *, at: Any = None) -> Any:
        """Draw on Matplotlib axes, or on new ones, and return them.

        `kind` is "fit" (data, curve and band), "selection" (training and validation error), "residuals", or
        "weights" (the weights of the query `at`, and its local polynomial).
        """
        from nearfit.report.plots import plot

        return plot(self, ax, kind, at)

    def __repr__(self) -> str:
        settings = ", ".join(
            f"{name}={value:.4g}" if isinstance(value, float) else f"{name}={value!r}"
            for name, value in self.settings.items()
        )
        data = f"{self.sample.response} on {self.sample.predictors}, {count(self.sample.y.size, 'row')}"
        return f"<{self.name} fit of {data}: {settings}>"
