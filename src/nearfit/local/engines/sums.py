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
from enum import IntFlag
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from nearfit.core.jit import helper
from nearfit.core.lanes import Lanes, exp, sqrt, where
from nearfit.core.lazy import lazy
from nearfit.core.threads import blocks, in_parallel
from nearfit.data.arrays import Bits, Floats, Indices

LANES = 8  # queries solved at once; arrays of sums are padded to a multiple of it
LANE_NUMBERS = np.arange(float(LANES))
EPSILON = float(np.finfo(np.float64).eps)
RIM = 4 * EPSILON  # positions this close, relative to their size, differ by rounding only
FAINTEST = 300.0  # on several predictors, Gaussian weights are followed down to e⁻³⁰⁰, so that K² is still in range


class Flag(IntFlag):
    """Why a fitted value deserves a second look."""

    LOWER_DEGREE = 1  # the window could not determine the polynomial
    EMPTY_WINDOW = 2  # no row had weight, so the nearest rows were used
    WIDENED = 4  # robust passes left too few rows, so the window grew
    OUTSIDE = 8  # beyond the range of the data
    FAR = 16  # many bandwidths from the rows that determine the value
    FIRTH = 32  # the window has too few of one class, or too few counts, so its likelihood was penalised
    APPROXIMATE = 64  # in a fit to chunks, the exact value would need rows that the summaries cannot replace


@dataclass(frozen=True)
class Kernel:
    """The weight of a row at u bandwidths from the query: exp(-u²/2), or (1 - |u|^inner)^outer for |u| < trim."""

    name: str
    inner: int = 0
    outer: int = 0
    trim: float = 1.0
    roughness: float = 1.8  # for simultaneous bands: the length of ℓ/‖ℓ‖ as the query moves, for each unit of trace

    @property
    def compact(self) -> bool:
        return self.inner > 0


def reach(at: Any, bandwidth: Any, trim: Any) -> Any:
    """Under a compact kernel, rows strictly between at - reach and at + reach have weight."""
    return trim * bandwidth - RIM * (abs(at) + bandwidth)


def compact_weight(u: Any, inner: int, outer: int) -> Any:
    """(1 - |u|^inner)^outer, for |u| < 1 and the exponents of a kernel or of its square."""
    base = 1 - (u * u * abs(u) if inner == 3 else u * u)
    weight = base * base * base if outer >= 3 else base if outer else 0 * base + 1
    return weight * weight if outer % 2 == 0 else weight


compiled_reach, compiled_weight = helper(reach), helper(compact_weight)  # the same formulas, on lanes


@helper
def ball_weight(square: Lanes, limit: Any, sharpness: Any, inner: int, outer: int) -> Lanes:
    """The kernel weight at a squared distance. The arguments are those of `Balls` and `Kernel`."""
    if inner:
        return where(square < limit * limit, compiled_weight(sqrt(square) * sharpness, inner, outer), 0.0)
    exponent = square * (-0.5 * sharpness * sharpness)
    return where(exponent > -FAINTEST, exp(exponent), 0.0)


KERNELS = {
    "gaussian": Kernel("gaussian"),
    "tricube": Kernel("tricube", 3, 3, roughness=2.1),
    "epanechnikov": Kernel("epanechnikov", 2, 1, roughness=2.2),
    "uniform": Kernel("uniform", 1, 0, roughness=8.0),  # has no length; this matches Pickands' tail at 3 errors
}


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


def magnitude(at: Floats, metric: Floats | None) -> Floats:
    """The size of each query's coordinates, to which their rounding is in proportion."""
    return np.abs(at) if metric is None else np.maximum.reduce(np.sqrt(metric)[:, None] * np.abs(at))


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
