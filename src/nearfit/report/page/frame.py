"""Axes for the script's charts. Matplotlib finds their limits and ticks, so that they match the pictures."""

import math
from dataclasses import dataclass
from typing import Any

import matplotlib.axis
import numpy as np
from matplotlib import ticker

from nearfit.data.arrays import Floats
from nearfit.data.axis import Axis
from nearfit.report.drawing import place

STEPS = 1_000_000  # across a chart; the page holds places on its charts, not the values themselves
_DAYS_IN = {"D": 1.0, "m": 1 / 1440, "s": 1 / 86_400, "ms": 1e-3 / 86_400, "us": 1e-6 / 86_400}


@dataclass(frozen=True)
class Side:
    """One axis of a chart, once everything has been drawn on it."""

    drawn: matplotlib.axis.Axis

    def places(self, values: Any) -> Any:
        """In `STEPS`, as lists for JSON, with None where a value is missing."""
        scale = self.drawn.get_transform().transform
        low, high = scale(self.drawn.get_view_interval())
        numbers = np.asarray(self.drawn.convert_units(values), np.float64)  # type: ignore[no-untyped-call]
        shares = (scale(numbers.ravel()).reshape(numbers.shape) - low) / (high - low)
        steps = np.nan_to_num(shares).clip(-100, 100) * STEPS  # browsers misdraw lines that reach very far
        return np.where(np.isnan(numbers), np.array(None), steps.round().astype(np.int64)).tolist()

    @property
    def extent(self) -> float:
        return float(np.ptp(self.drawn.get_view_interval()))

    def described(self) -> dict[str, Any]:
        formatter, ticks = self.drawn.get_major_formatter(), self.drawn.get_majorticklocs()
        labelled = zip(self.places(ticks), formatter.format_ticks(list(ticks)), strict=True)
        offset = formatter.get_offset()
        return {
            "title": self.drawn.get_label_text() + f" ({offset})" * bool(offset),
            "ticks": [[at, label] for at, label in labelled if 0 <= at <= STEPS],
        }

    def make_logarithmic(self) -> None:
        self.drawn.axes.set(**{f"{self.drawn.axis_name}scale": "log"})  # type: ignore[attr-defined]
        low, high = self.drawn.get_view_interval()
        self.drawn.set_major_locator(ticker.LogLocator(subs=(1, 2, 5) if high < 300 * low else (1,), numticks=9))
        self.drawn.set_major_formatter(ticker.FormatStrFormatter("%g"))


def _decimals(extent: float) -> int:
    return 3 - math.floor(math.log10(extent))


def spelt(values: Floats, extent: float) -> list[str]:
    """With the digits that tell apart a thousandth of `extent`."""
    decimals = _decimals(extent)
    form = f"z,.{max(decimals, 0)}f" if abs(decimals) < 9 else ".6g"
    return [format(value, form) for value in values.tolist()]


def round_points(axis: Axis, low: float, high: float, number: int) -> tuple[Floats, list[str]]:
    """Evenly spread coordinates that have short names, and those names."""
    unit = next((unit for unit, days in _DAYS_IN.items() if days * number <= high - low), "us")
    grain = _DAYS_IN[unit] if axis.kind == "dates" else 10.0 ** -_decimals(high - low)
    points = np.unique(np.linspace(math.ceil(low / grain), math.floor(high / grain), number).round()) * grain
    if axis.kind != "dates":
        return points, spelt(place(axis, points), high - low)
    zone: Any = axis.time_zone() if axis.zone else "naive"
    names = np.datetime_as_string(axis.values(points), unit, zone, "unsafe")  # type: ignore[call-overload]
    return points, [name.replace("T", " ") for name in names.tolist()]
