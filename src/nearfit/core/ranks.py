"""The k-th smallest of many values, without copying them all."""

import numpy as np

from nearfit.core.jit import kernel, routine
from nearfit.data.arrays import Floats
from nearfit.data.scale import subsample

_MANY = 20_000
_MARGIN = 48  # places in a subsample of 1,024: three standard deviations of a rank at least


@kernel
def _keep_between(values: Floats, low: float, high: float, kept: Floats) -> tuple[int, int]:
    """Return how many values lie below `low`, and how many from there to `high`, or 0 if `kept` has no room."""
    below, count = 0, np.uint64(0)
    for value in values:
        kept[count] = value
        below += value < low
        count += np.uint64((value >= low) & (value <= high))
        if count == kept.size:
            return below, 0
    return below, int(np.intp(count))


@routine
def median(values: Floats) -> float:
    """For kernels: Hoare's selection, which reorders the values. Its swaps need no branch."""
    half, low, high = values.size // 2, 0, values.size
    pivot, among_ties = 0.0, False
    while low <= half and high - low > 1:
        pivot = pivot if among_ties else values[(low + high) // 2]
        split = np.uint64(low)
        for i in range(np.uint64(low), np.uint64(high)):
            value = values[i]
            values[i], values[split] = values[split], value
            split += np.uint64((value < pivot) | (among_ties & (value == pivot)))
        below = int(np.intp(split))
        if among_ties or low < below <= half:
            low, among_ties = below, False
        elif below > half:
            high = below
        else:  # the pivot is the least, so the next round sets it aside, with its ties
            among_ties = True
    upper, lower = values[half], -np.inf
    for i in range(half):
        lower = max(lower, values[i])
    return float(upper if values.size % 2 else (lower + upper) / 2)


def kth_smallest(values: Floats, k: int) -> Floats:
    """Of each row, counting from 1. A subsample brackets it, so that only the values in between need ordering."""
    if values.shape[1] < _MANY:
        return np.partition(values, k - 1, axis=1)[:, k - 1]
    results, kept = np.empty(len(values)), np.empty(values.shape[1] // 6)
    for i, row in enumerate(values):
        some = np.sort(subsample(row))
        place = k * some.size // row.size
        below, count = _keep_between(
            row, some[max(place - _MARGIN, 0)], some[min(place + _MARGIN, some.size - 1)], kept
        )
        among, rank = (kept[:count], k - 1 - below) if below < k <= below + count else (row, k - 1)
        results[i] = np.partition(among, rank)[rank]
    return results
