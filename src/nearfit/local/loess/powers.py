"""A short cut to the fits at the vertices of one predictor.

There are few vertices, and each row is in the windows of about ten. So plain sums of powers cost less than preparing
any engine. They serve the usual case only: if the solve doubts one vertex, the engines fit them all.
"""

import math
from typing import NamedTuple

import numpy as np

from nearfit.core.jit import kernel
from nearfit.core.lanes import load, load_first, registers, total, where
from nearfit.core.threads import blocks, in_parallel
from nearfit.data.arrays import Floats
from nearfit.local.engines.direct import count_below
from nearfit.local.engines.monomials import monomials
from nearfit.local.engines.shapes import EPSILON, compiled_reach, reach
from nearfit.local.engines.sums import LANE_NUMBERS, Sums, Windows, padded
from nearfit.local.engines.sweep import powers_of_u
from nearfit.local.loess.operators import Operators, polynomials_of
from nearfit.local.smoother import Smoother
from nearfit.local.solve import Want, solve, tolerance_of

_WIDTH, _TILE = 4, 512  # rows are added up tile by tile, so that rounding grows slowly
_MOST_WINDOWS = 40  # that hold the average row
_VISITS = 1 << 18  # that make a task worth a thread
_CAUTION = 10  # on the least pivot: the solve checks values, but the blend needs slopes too
_NONE, _ONES = np.empty(0), np.ones(_WIDTH)


@kernel
def _sum_powers(x: Floats, y: Floats, weights: Floats, at: Floats, bandwidth: Floats, first: int, last: int,
                frames: Floats, sums: Floats, basis: Floats) -> None:  # fmt: skip
    """Σ K·w·tʲ up to j = 4 and Σ K·w·y·tʲ up to j = 2, each followed by its error. No weights means weights of 1.

    t = (x - anchor)/unit, for the median and the interquartile range of the window. Both are left in `frames`.
    """
    for i in range(first, last):
        radius, sharpness = compiled_reach(at[i], bandwidth[i], 1.0), 1 / bandwidth[i]
        low, high = count_below(x, np.nextafter(at[i] - radius, np.inf)), count_below(x, at[i] + radius)
        if high <= low:
            continue
        anchor, unit = x[(low + high) // 2], x[high - 1 - (high - low) // 4] - x[low + (high - low) // 4]
        frames[0, i], frames[1, i], shift = anchor, unit, (at[i] - anchor) / unit
        basis[0, 0, i] = basis[1, 1, i] = basis[2, 2, i] = 1.0
        basis[1, 0, i], basis[2, 0, i], basis[2, 1, i] = shift, shift * shift, 2 * shift
        rounding = EPSILON * (8 + math.sqrt((high - low) / _TILE))
        for start in range(low, high, _TILE):
            one, other, stop = registers(6, _WIDTH), registers(6, _WIDTH), min(start + _TILE, high)
            for row in range(start, stop, _WIDTH):
                left = stop - row
                place = where(load(LANE_NUMBERS, 0, _WIDTH) < left, load_first(x, row, _WIDTH, left), anchor)
                w = load_first(weights, row, _WIDTH, left) if weights.size else load_first(_ONES, 0, _WIDTH, left)
                value, u, t = (
                    load_first(y, row, _WIDTH, left),
                    (place - at[i]) * sharpness,
                    (place - anchor) * (1 / unit),
                )
                base, largest = 1 - u * u * abs(u), 1 + t * t
                size = w * base * base  # to which the rounding of K·w is in proportion
                one[5], other[5] = one[5] + size * largest * largest, other[5] + size * largest * abs(value)
                term = size * base
                for j in range(5):
                    one[j] += term
                    if j < 3:
                        other[j] += term * value
                    term *= t
            for j in range(6):
                sums[0, j, i] += total(one[j]) * (rounding if j == 5 else 1.0)
                sums[1, j, i] += total(other[j]) * (rounding if j == 5 else 1.0)


class PlainFits(NamedTuple):
    coefficients: Floats  # [term, vertex]
    windows: Windows
    frames: Floats
    sums: Sums

    @classmethod
    def of(cls, smoother: Smoother, at: Floats, rows_in_window: int) -> "PlainFits | None":
        """None if the sums would take long, or cannot be vouched for."""
        rows, weights, terms = smoother.rows, smoother.weights, smoother.model.degree + 1
        if at.size * rows_in_window > _MOST_WINDOWS * rows.y.size:
            return None
        bandwidth, room = smoother.bandwidth.at(at), padded(at.size)
        frames, values, basis = np.zeros((2, at.size)), np.zeros((2, 6, room)), np.zeros((3, 3, room))
        arrays = rows.ordering.x, rows.y, _NONE if weights is None else weights, at, bandwidth
        parts = blocks(at.size, _VISITS // rows_in_window + 1)
        in_parallel(lambda part: _sum_powers(*arrays, part.start, part.stop, frames, values, basis), parts)
        sums = Sums(slice(0, at.size), values, powers_of_u(terms)[0], basis, frames[1], basis[0, 0], None)
        table, tolerance = np.empty((terms, at.size)), tolerance_of(rows.spread, rows.accuracy)
        doubtful = solve(sums, Want.COEFFICIENTS, tolerance, rows.accuracy / _CAUTION, table)
        return None if doubtful.size else cls(table, Windows(at, bandwidth), frames, sums)

    def operators(self, coefficients: int) -> Operators:
        at, bandwidth, terms = self.windows.at, self.windows.bandwidth, monomials(1, len(self.sums.slots) - 1)
        polynomials = polynomials_of(self.sums, powers_of_u(len(terms))[1], terms.of_slots[:coefficients])
        windows = at[:, None], reach(at, bandwidth, 1.0), 1 / bandwidth
        return Operators(*windows, polynomials, self.frames[0, :, None], terms, _ONES[:1])
