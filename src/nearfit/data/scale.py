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


def spread(y: Floats) -> float:
    """The interquartile range or, if that is zero, the median of the non-zero distances from the median."""
    ordered, last = np.sort(y), y.size - 1
    low, middle, high = (
        ordered[int(at)] + at % 1 * (ordered[min(int(at) + 1, last)] - ordered[int(at)])
        for at in (last / 4, last / 2, 3 * last / 4)
    )
    if high > low:
        return float(high - low)
    distances = np.abs(y[y != middle] - middle)
    return float(np.median(distances)) if distances.size else 0.0


def centre_and_spread(y: Floats) -> tuple[float, float]:
    """A middling value of y, and its spread to within sampling error."""
    some = np.sort(subsample(y))
    low, middle, high = (some[int(share * some.size)] for share in (0.3, 0.5, 0.7))
    return float(middle), spread(some if high > low else y)
