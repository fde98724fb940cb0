"""Between a predictor's own values and the float64 coordinates that models use."""

import datetime as dt
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, Literal

import numpy as np

from nearfit.data.arrays import Floats
from nearfit.data.columns import Column, Text
from nearfit.data.options import as_float

SMALL_INTEGERS = 2**32  # below this, they need no origin
_NANOSECONDS_A_DAY = 86_400e9
_DAYS_IN = {
    unit: days
    for names, days in {
        "ns": 1 / _NANOSECONDS_A_DAY,
        "us": 1e3 / _NANOSECONDS_A_DAY,
        "ms": 1e6 / _NANOSECONDS_A_DAY,
        "s sec secs second seconds": 1 / 86_400,
        "min mins minute minutes": 1 / 1440,
        "h hr hour hours": 1 / 24,
        "d day days": 1.0,
        "w wk week weeks": 7.0,
        "mo month months": 365.25 / 12,
        "y yr year years": 365.25,
    }.items()
    for unit in names.split()
}
_DURATION = re.compile(r"([-+]?[\d.]+(?:e[-+]?\d+)?)\s*([a-z]*)")
_TICKS_A_DAY = {"Y": 1 / 365.25, "M": 12 / 365.25, "W": 1 / 7, "D": 1, "h": 24, "m": 1440} | {
    unit: 86_400 * 1000**power for power, unit in enumerate(["s", "ms", "us", "ns", "ps", "fs", "as"])
}

Kind = Literal["numbers", "dates", "durations", "text"]


def _kind(values: np.ndarray) -> Kind:
    return "dates" if values.dtype.kind == "M" else "durations" if values.dtype.kind == "m" else "numbers"


def _seconds_and_nanoseconds(times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Exact for any unit and any year, which a single count of nanoseconds is not."""
    seconds = times.astype(f"{times.dtype.kind}8[s]")
    return seconds.view(np.int64), (times - seconds).astype("m8[ns]").view(np.int64)


def level_name(level: Any) -> str:
    return f"{level:g}" if isinstance(level, float) else repr(level)


def unseen_level(name: str, level: Any, levels: Sequence[Any]) -> ValueError:
    new, *known = map(level_name, [level, *levels[:8]])
    more = ", …" * (len(levels) > 8)
    return ValueError(f"{name} has the level {new}, which the fit has not seen; it knows {', '.join(known)}{more}")


@dataclass(frozen=True)
class Axis:
    """Numbers count from `origin`. Dates and durations count days from `origin` seconds and `nanoseconds`."""

    name: str
    kind: Kind = "numbers"
    origin: int = 0
    nanoseconds: int = 0
    zone: str | None = None
    labels: tuple[Any, ...] = ()  # of text, whose coordinates are places in this list

    @classmethod
    def of(cls, column: Column) -> "Axis":
        values, kind = column.values, _kind(column.values)
        if column.labels is not None:
            return cls(column.name, "text", labels=tuple(column.labels.tolist()))
        if values.dtype.kind in "fb":
            return cls(column.name)
        known = values if column.absent is None else values[~column.absent]
        if kind == "numbers":  # floats hold small integers as they are
            least = int(known.min()) if known.size else 0
            return cls(column.name, origin=0 if abs(least) < SMALL_INTEGERS else int(np.nextafter(float(least), 0)))
        known = known[~np.isnat(known)]
        origin = (int(part[0]) for part in _seconds_and_nanoseconds(known.min(keepdims=True))) if known.size else (0, 0)
        return cls(column.name, kind, *origin, zone=column.zone)  # type: ignore[misc]

    @property
    def zero(self) -> float:
        """The coordinate that coefficients count from: that of the number or duration 0, or of the first date."""
        if self.kind == "durations":
            return -(self.origin * 1e9 + self.nanoseconds) / _NANOSECONDS_A_DAY
        return -self.origin if self.kind == "numbers" else 0

    @property
    def is_time(self) -> bool:
        return self.kind in ("dates", "durations")

    @property
    def text(self) -> Text:
        """How to read strings among new points."""
        return "always" if self.kind == "text" else "never"

    def coordinates(self, column: Column, out: Floats | None = None) -> Floats:
        """In `out` or a new array, with NaN where a value is missing."""
        values, result = column.values, np.empty(column.values.size) if out is None else out
        if self.kind == "text":
            result[:] = self._places(column)
        elif column.labels is not None:
            raise ValueError(f"{column.name} holds text, such as {column.labels[0]!r}, where {self.kind} are needed")
        elif _kind(values) != self.kind:
            if not values.size:
                return result
            raise ValueError(f"{self.name} holds {self.kind}, but the new points are {_kind(values)}")
        elif self.kind != "numbers":
            seconds, nanoseconds = _seconds_and_nanoseconds(self._in_utc(column))
            result[:] = ((seconds - self.origin) * 1e9 + (nanoseconds - self.nanoseconds)) / _NANOSECONDS_A_DAY
            result[np.isnat(values)] = np.nan
        elif self.origin and values.dtype.kind in "iu":  # in halves, which neither wrap round nor round off
            whole = values if values.dtype == np.uint64 else values.astype(np.int64)
            high, low = divmod(self.origin, 2**32)
            result[:] = ((whole >> 32) - float(high)) * 2.0**32 + ((whole & (2**32 - 1)) - float(low))
        else:
            result[:] = values
            if self.origin:
                result -= self.origin
        if column.absent is not None:
            result[column.absent] = np.nan
        return result

    def _places(self, column: Column) -> Floats:
        """Numbers match labels too, as categories may be numbers, and a file cannot tell 7 from "7"."""
        if column.labels is None:
            labels, codes = np.unique(column.values, return_inverse=True)
        elif tuple(column.labels.tolist()) == self.labels:
            return column.values.astype(np.float64)
        else:
            labels, codes = column.labels, column.values
        known = {label: place for place, each in enumerate(self.labels) for label in (str(each), each)}
        places = [known.get(each, known.get(str(each), -1)) if each == each else np.nan for each in labels.tolist()]
        found = np.array(places or [np.nan], np.float64)[codes]
        if (unseen := np.flatnonzero((found < 0) & (True if column.absent is None else ~column.absent))).size:
            raise unseen_level(self.name, labels.tolist()[codes[unseen[0]]], self.labels)
        return found

    def _in_utc(self, column: Column) -> np.ndarray:
        """New dates without a time zone are read in the zone of the data."""
        if self.zone in (None, "UTC") or column.zone:
            return column.values
        zone = self.time_zone()
        clocks, back = np.unique(column.values.astype("M8[m]"), return_inverse=True)
        offsets = [zone.utcoffset(clock) if clock else None for clock in clocks.tolist()]
        return np.asarray(column.values - np.array(offsets, "m8[s]")[back])

    def time_zone(self) -> dt.tzinfo:
        import zoneinfo

        if offset := re.search(r"[-+]\d\d:\d\d", self.zone or ""):
            return dt.datetime.strptime(offset[0], "%z").tzinfo or dt.UTC
        try:
            return dt.UTC if self.zone in (None, "UTC") else zoneinfo.ZoneInfo(str(self.zone))
        except (KeyError, OSError, ValueError):
            raise ValueError(f"{self.name} is in the time zone {self.zone!r}, which is not known here") from None

    def values(self, coordinates: Floats) -> np.ndarray:
        """The reverse of `coordinates`, for display: dates are rounded to microseconds."""
        if self.kind in ("numbers", "text"):
            return coordinates + self.origin
        microseconds = np.round((coordinates * _NANOSECONDS_A_DAY + self.nanoseconds) / 1e3).astype("m8[us]")
        return np.asarray(np.array(self.origin, "M8[s]" if self.kind == "dates" else "m8[s]") + microseconds)

    def spelt(self, coordinates: Floats) -> list[str]:
        """Dates, by the clock of their zone, or durations."""
        times = self.values(coordinates).tolist()
        if self.zone:
            zone = self.time_zone()
            times = [each.replace(tzinfo=dt.UTC).astimezone(zone).replace(tzinfo=None) for each in times]
        return [str(each).removesuffix(" 00:00:00").removesuffix(", 0:00:00") for each in times]

    def length(self, value: Any, name: str) -> float:
        """A distance along the axis: a number (of days, for dates), or a duration such as "30d"."""
        amount, days_each = value, None
        if isinstance(value, str) and (match := _DURATION.fullmatch(value.strip().lower())):
            if match[2] and match[2] not in _DAYS_IN:
                raise ValueError(f"{name}={value!r} has an unknown unit; use ms, s, min, h, d, w, mo or y")
            amount, days_each = as_float(match[1]), _DAYS_IN.get(match[2])
        elif isinstance(value, dt.timedelta):
            amount, days_each = value / dt.timedelta(days=1), 1.0
        elif isinstance(value, np.timedelta64):
            amount, days_each = _days(value), 1.0
        elif isinstance(value, np.ndarray) and value.size == 1:
            return self.length(value.flat[0], name)
        elif isinstance(value, list | tuple) and len(value) == 1:
            return self.length(value[0], name)
        is_number = isinstance(amount, Real) and not isinstance(amount, bool)
        if not is_number or not math.isfinite(length := as_float(amount) * (days_each or 1.0)):
            raise ValueError(f"{name} must be a finite number or, for dates, a duration such as '30d', not {value!r}")
        if days_each and self.kind == "numbers":
            raise ValueError(f"{name}={value!r} is a duration, but {self.name} holds plain numbers, not dates")
        return length

    def describe(self, length: float) -> str:
        """A distance along the axis, in words."""
        if self.kind == "numbers":
            return f"{length:.4g}"
        unit = next((unit for unit in ("days", "hours", "minutes") if length >= _DAYS_IN[unit]), "seconds")
        return f"{length / _DAYS_IN[unit]:.4g} {unit}"


def _days(duration: np.timedelta64) -> float:
    """NumPy's own conversions wrap round, and know no months."""
    unit, multiple = np.datetime_data(duration.dtype)
    ticks = math.nan if np.isnat(duration) else int(duration.astype(np.int64)) * multiple
    return ticks / _TICKS_A_DAY.get(unit, math.nan)
