"""What every fit offers."""

import inspect
import warnings
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np

from nearfit.core.lazy import fields_only, lazy
from nearfit.core.selection import Selection
from nearfit.data.arrays import Floats
from nearfit.data.sample import Sample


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

    @abstractmethod
    def summary(self) -> Summary:
        """The model, its statistics and anything that deserves a look, as text."""

    @abstractmethod
    def plot(self, ax: Any = None, kind: str = "fit") -> Any:
        """Draw on Matplotlib axes, and return them."""
