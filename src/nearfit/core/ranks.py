"""The k-th smallest of many values, without copying them all."""

import numpy as np

from nearfit.core.jit import kernel, routine
from nearfit.core.threads import blocks, in_parallel
from nearfit.data.arrays import Floats
from nearfit.data.scale import subsample

_MANY, _PIECE = 20_000, 1 << 17
_MARGIN = 48  # places in a subsample of 1,024: three standard deviations of a rank at least


@kernel
def _keep_between(values: Floats, low: float, high: float, kept: Floats) -> tuple[int, int]:
    """Return how many values lie below `low`, and how many from there to `high`. `kept` has one place to spare."""
    below, count = 0, np.uint64(0)
    for value in values:
        kept[count] = value
        below += value < low
        count += np.uint64((value >= low) & (value <= high))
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


def _around_rank(values: Floats, rank: int) -> tuple[Floats, int]:
    """Some values that include those of this rank and the one before, counting from 0, and its rank among them.

    A subsample brackets them, so that only the values in between need ordering.
    """
    if values.size < _MANY:
        return values, rank
    some = np.sort(subsample(values))
    place = rank * some.size // values.size
    low, high = some[max(place - _MARGIN, 0)], some[min(place + _MARGIN, some.size - 1)]

    def between(part: slice) -> tuple[int, Floats]:
        below, count = _keep_between(values[part], low, high, kept := np.empty(part.stop - part.start + 1))
        return below, kept[:count].copy()

    belows, kept = zip(*in_parallel(between, blocks(values.size, _PIECE)), strict=True)
    among, below = np.concatenate(kept), sum(belows)
    return (among, rank - below) if below < rank < below + among.size else (values, rank)


def kth_smallest(values: Floats, k: int) -> Floats:
    """Of each row, counting from 1."""
    if values.shape[1] < _MANY:
        return np.partition(values, k - 1, axis=1)[:, k - 1]
    return np.array([np.partition(among, rank)[rank] for among, rank in (_around_rank(row, k - 1) for row in values)])


def middle(values: Floats) -> float:
    """The median."""
    among, half = _around_rank(values, values.size // 2)
    split = np.partition(among, half)
    return float(split[half] if values.size % 2 else (split[:half].max() + split[half]) / 2)
