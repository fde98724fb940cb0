"""The size of a column, for tolerances that do not depend on its units."""

import functools
import math

import numpy as np

from nearfit.data.arrays import Floats, Indices


@functools.lru_cache(maxsize=8)
def _scattered(count: int, size: int) -> Indices:
    """Steps of the golden ratio, which fall in with no period in the data."""
    return (np.arange(size) * 0.6180339887498949 % 1 * count).astype(np.intp)


def subsample(values: np.ndarray, size: int = 1024) -> np.ndarray:
    """Some of the values along the last axis, the same ones every time."""
    return values if values.shape[-1] <= size else values[..., _scattered(values.shape[-1], size)]


def rough_median(values: Floats) -> Floats:
    """Along the last axis: the middle one of a few of the values, which is near enough to centre on."""
    some = np.sort(subsample(values, 63))
    return some[..., some.shape[-1] // 2]


def binary_unit(magnitude: float) -> float:
    """A power of two above `magnitude`. Dividing by it keeps squares in range, and changes no digit."""
    return math.ldexp(1, max(math.frexp(magnitude)[1], -1000))


def _spread_of_sorted(y: Floats) -> float:
    def quantile(share: float) -> float:
        below, part = divmod(share * (y.size - 1), 1)
        value: float = y.item(int(below))
        return value + part * (y.item(int(below) + 1) - value) if part else value

    if (between := quantile(0.75) - quantile(0.25)) > 0:
        return between
    distances = np.abs(y[y != quantile(0.5)] - quantile(0.5))
    return float(np.median(distances)) if distances.size else 0.0


def spread(y: Floats) -> float:
    """The interquartile range or, if that is zero, the median of the non-zero distances from the median."""
    return _spread_of_sorted(np.sort(y))


def centre_and_spread(y: Floats) -> tuple[float, float]:
    """A middling value of y, and its spread to within sampling error."""
    some = np.sort(subsample(y))
    is_varied = some.item(int(0.7 * some.size)) > some.item(int(0.3 * some.size))
    return some.item(some.size // 2), _spread_of_sorted(some) if is_varied else spread(y)
