"""From any engine's sums to the local fit, its leverage and its variances.

With G = Σ K·w·φφᵀ and λ = G⁻¹φ(query), the fit's weight on row i is ℓᵢ = Kᵢ·wᵢ·λᵀφ(xᵢ). Everything follows from
one factorisation G = L·D·Lᵀ, in which a term that the engine has dropped has a pivot of 0 and is skipped.
"""

from enum import Enum

import numpy as np

from nearfit.core.jit import kernel
from nearfit.core.lanes import keep_loops_rolled, load, splat, store, total, where
from nearfit.data.arrays import Floats, Indices
from nearfit.local.engines.sums import LANES, Sums

_DOUBT, _VALUE, _LEVERAGE, _VARIANCES, _COEFFICIENTS = 0, 1, 2, 3, 5  # rows of the answers

RELATIVE = 5e-13  # of the fit's own size, allowed for rounding on top of the absolute tolerance
_LANE_NUMBERS = np.arange(float(LANES))
_NONE = np.empty(0, np.intp)


class Want(Enum):
    """Which rows to return."""

    VALUE = (_VALUE, _LEVERAGE)
    LEVERAGE = (_VALUE, _VARIANCES)  # the value; the leverage that a row of weight 1 would have
    VARIANCES = (_VALUE, _COEFFICIENTS)  # those two; Σ (ℓ/w)²·c for columns 2 and 3
    COEFFICIENTS = (_COEFFICIENTS, None)  # of the powers of x - query

    def count(self, degree: int) -> int:
        return len(range(_COEFFICIENTS + degree + 1)[slice(*self.value)])


@kernel
def _solve(sums: Floats, slots: Indices, basis: Floats, peak: Floats, count: int, tolerance: float, clear: float, coefficients: bool, work: Floats, answers: Floats) -> bool:  # fmt: skip
    """Fill in the answers, and return whether any is in doubt.

    A value may be off by `tolerance`. A pivot or a variance must be `clear` times its error.
    """
    keep_loops_rolled()
    terms, error = len(slots), sums.shape[1] - 1
    theta, lam = terms, terms + 1  # two more rows of G, which elimination turns into G⁻¹·Σ K·w·y·φ and λ
    doubts = False
    for q in range(0, count, LANES):
        for a in range(terms):
            for b in range(a + 1):
                store(work, (a, b, 0), load(sums, (0, slots[a, b], q), LANES))
            store(work, (theta, a, 0), load(sums, (1, a, q), LANES))
            store(work, (lam, a, 0), load(basis, (a, 0, q), LANES))

        gram_error, doubt = load(sums, (0, error, q), LANES), splat(0.0, LANES)
        for a in range(terms):
            pivot = load(work, (a, a, 0), LANES)
            doubt = where(pivot < clear * gram_error, 1.0, doubt)
            inverse = where(pivot > 0, 1 / pivot, 0.0)
            for row in range(terms + 1, a, -1):
                factor = load(work, (row, a, 0), LANES) * inverse
                for b in range(a + 1, min(row + 1, terms)):
                    store(
                        work,
                        (row, b, 0),
                        load(work, (row, b, 0), LANES) - factor * load(work, (b, a, 0), LANES),
                    )
                store(work, (row, a, 0), factor)

        value = leverage = gain = size = splat(0.0, LANES)
        for a in range(terms - 1, -1, -1):
            theta_a, lam_a = load(work, (theta, a, 0), LANES), load(work, (lam, a, 0), LANES)
            for b in range(a + 1, terms):
                theta_a -= load(work, (b, a, 0), LANES) * load(work, (theta, b, 0), LANES)
                lam_a -= load(work, (b, a, 0), LANES) * load(work, (lam, b, 0), LANES)
            store(work, (theta, a, 0), theta_a)
            store(work, (lam, a, 0), lam_a)
            value += theta_a * load(basis, (a, 0, q), LANES)
            leverage += lam_a * load(basis, (a, 0, q), LANES)
            gain, size = gain + abs(lam_a), size + abs(theta_a)
        store(answers, (_VALUE, q), value)
        store(answers, (_LEVERAGE, q), leverage * load(peak, q, LANES))
        # To first order, errors δ in the sums move the value by λᵀ(δb - δG·θ).
        value_error = gain * (load(sums, (1, error, q), LANES) + gram_error * size)
        doubt = where(value_error < tolerance + RELATIVE * abs(value), doubt, 1.0)
        doubt = where(gain > 0, doubt, 1.0)

        for column in range(2, len(sums)):
            variance = splat(0.0, LANES)
            for a in range(terms):
                for b in range(terms):
                    product = load(work, (lam, a, 0), LANES) * load(sums, (column, slots[a, b], q), LANES)
                    variance += product * load(work, (lam, b, 0), LANES)
            doubt = where(variance < clear * gain * gain * load(sums, (column, error, q), LANES), 1.0, doubt)
            store(answers, (_VARIANCES + column - 2, q), where(variance > 0, variance, 0.0))
        for j in range(terms if coefficients else 0):
            coefficient = splat(0.0, LANES)
            for a in range(terms):
                coefficient += load(work, (theta, a, 0), LANES) * load(basis, (a, j, q), LANES)
            store(answers, (_COEFFICIENTS + j, q), coefficient)
        store(answers, (_DOUBT, q), doubt)
        doubts |= total(where(load(_LANE_NUMBERS, 0, LANES) < count - q, doubt, 0.0)) > 0
    return doubts


def solve(sums: Sums, want: Want, tolerance: float, accuracy: float, table: Floats) -> Indices:
    """Write the block's answers to its columns of `table`. Return the queries that its engine cannot vouch for."""
    count, terms = sums.queries.stop - sums.queries.start, len(sums.slots)
    work, answers = (
        np.empty((terms + 2, terms, LANES)),
        np.empty((_COEFFICIENTS + terms, sums.values.shape[2])),
    )
    coefficients = want is Want.COEFFICIENTS
    doubts = _solve(
        sums.values, sums.slots, sums.basis, sums.peak, count, tolerance, 2e-3 / accuracy, coefficients, work, answers
    )
    table[:, sums.queries] = answers[slice(*want.value), :count]
    if coefficients:
        with np.errstate(all="ignore"):  # a window of no width is in doubt anyway
            for power in range(1, terms):
                table[power:, sums.queries] /= sums.unit
    return sums.queries.start + np.flatnonzero(answers[_DOUBT, :count]) if doubts else _NONE
