"""What engines are given, and what they return.

A local fit minimises Σ K·w·(y - θᵀφ(x))² around each query, for kernel weights K and a polynomial basis φ.
An engine never solves that problem. It takes points that carry columns of values, and returns for each query

    column 0, w:                Σ K·w·φₐ·φᵦ
    column 1, w·y:              Σ K·w·y·φₐ
    columns 2 and 3, if given:  Σ K²·c·φₐ·φᵦ      (for variances)

in any basis that it likes, with an estimate of its own error. These sums are linear in the columns, so rows may
be merged, summarised or gathered from chunks before an engine sees them, and nothing in `Sums` depends on the
number of predictors.
"""

import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np

from nearfit.core.lazy import lazy
from nearfit.core.threads import blocks, in_parallel
from nearfit.data.arrays import Bits, Floats, Indices

LANES = 8  # queries solved at once; arrays of sums are padded to a multiple of it
LANE_NUMBERS = np.arange(float(LANES))


@dataclass(frozen=True, eq=False)
class Points:
    """Rows at distinct, ascending x, or stand-ins for them. With several predictors, x is [predictor, point]."""

    x: Floats
    columns: Floats  # [column, point]
    grain: Floats | None = None  # for a stand-in, half the width of its cell; 0 for a real row
    known_magnitudes: Floats | None = None  # those of the rows, where stand-ins cannot tell them

    @lazy
    def magnitudes(self) -> Floats:
        """Σ|c| for each column."""
        if self.known_magnitudes is not None:
            return self.known_magnitudes
        parts = blocks(self.columns.shape[1], 1 << 14)
        return np.asarray(sum(in_parallel(lambda part: np.abs(self.columns[:, part]).sum(axis=1), parts)))

    @lazy
    def extremes(self) -> Floats:
        """[(low, high), predictor, 1], for several predictors."""
        return np.stack([self.x.min(axis=1), self.x.max(axis=1)])[:, :, None]


@dataclass(frozen=True, eq=False)
class Windows:
    """Where to fit: ascending queries, each with its bandwidth."""

    at: Floats
    bandwidth: Floats
    holes: Floats | None = None  # [query, 2]: the rows from one bound to the other are left out

    def __getitem__(self, chosen: Indices | slice) -> "Windows":
        at = self.at[chosen] if self.at.ndim == 1 else np.ascontiguousarray(self.at[:, chosen])
        return Windows(at, self.bandwidth[chosen], None if self.holes is None else self.holes[chosen])


class Balls(NamedTuple):
    """Windows among several predictors: a row at a distance below `limit` weighs K(distance·sharpness)."""

    at: Floats  # [predictor, query]
    limit: Floats
    sharpness: Floats

    def take(self, chosen: Indices) -> "Balls":
        return Balls(*(each.take(chosen, axis=-1) for each in self))


class Sums(NamedTuple):
    """The sums of a block of queries, which run along the last axis of every array."""

    queries: slice
    values: Floats  # [column, slot, query]; the last slot bounds the error of the others
    slots: Indices  # [a, b]: the slot of φₐ·φᵦ; in column 1, the slot of φₐ is a
    basis: Floats  # [a, j, query]: the coefficient in φₐ of the j-th monomial of (x - query)/unit
    unit: Floats | None  # None is 1
    peak: Floats  # K at the query itself: engines may scale the weights
    flags: Bits | None


# An engine returns a list of tasks that can run side by side. Each yields its sums block by block,
# and may overwrite a block once the next is asked for.
Task: TypeAlias = Iterator[Sums]


def padded(count: int) -> int:
    """Room for `count` queries in whole lanes. An odd number of them keeps rows from sharing cache sets."""
    return (count // LANES + 1 | 1) * LANES


@functools.cache
def pairs_of(terms: int) -> tuple[Indices, Indices]:
    """Each pair of terms, in the order of `packed_slots`."""
    first, second = np.triu_indices(terms)
    return first, second


@functools.cache
def packed_slots(terms: int) -> Indices:
    """One slot for each pair of terms."""
    slots = np.empty((terms, terms), np.intp)
    a, b = pairs_of(terms)
    slots[a, b] = slots[b, a] = np.arange(a.size)
    return slots
