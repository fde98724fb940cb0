"""Checks of the options that models share."""

import math
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

import numpy as np

_WHOLE, _REAL = (int, Integral), (float, Real)  # the abstract classes are slow to test for


def as_float(value: Any) -> float:
    """NaN for text that is no number, and for an integer beyond all floats."""
    try:
        return float(value)
    except (ValueError, OverflowError):
        return math.nan


def whole_number(value: Any, name: str, least: int, most: float = math.inf) -> int:
    if not isinstance(value, _WHOLE) or isinstance(value, bool) or not least <= int(value) <= most:
        limits = f"of at least {least}" if most == math.inf else f"from {least} to {most}"
        raise ValueError(f"{name} must be a whole number {limits}, not {value!r}")
    return int(value)


def positive_number(value: Any, name: str, below: float = math.inf) -> float:
    if not isinstance(value, _REAL) or isinstance(value, bool) or not 0 < as_float(value) < below:
        raise ValueError(f"{name} must be a number above 0{f' and below {below}' * (below < math.inf)}, not {value!r}")
    return float(value)


def true_or_false(value: Any, name: str) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise ValueError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def one_of(value: Any, name: str, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")
    return value


def is_auto(value: Any) -> bool:
    return isinstance(value, str) and value == "auto"
