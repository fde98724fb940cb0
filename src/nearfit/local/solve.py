"""From any engine's sums to the local fit, its leverage and its variances.

With G = Σ K·w·φφᵀ and λ = G⁻¹φ(query), the fit's weight on row i is ℓᵢ = Kᵢ·wᵢ·λᵀφ(xᵢ). Everything follows from
one factorisation G = L·D·Lᵀ, in which a term that the engine has dropped has a pivot of 0 and is skipped.
"""

import functools
import math
from collections.abc import Callable
from enum import Enum

import numpy as np

from nearfit.core.jit import kernel
from nearfit.core.lanes import aligned_empty, in_memory, load, load_first, registers, splat, store, total, where
from nearfit.data.arrays import Floats, Indices
from nearfit.local.engines.sums import LANE_NUMBERS, LANES, Sums

DOUBT_ROW, VALUE_ROW, _LEVERAGE, _VARIANCES, _COEFFICIENTS = 0, 1, 2, 3, 5  # rows of the answers

RELATIVE = 5e-13  # of the fit's own size, allowed for rounding on top of the absolute tolerance
_NONE, _EMPTY = np.empty(0, np.intp), np.empty(0)
_MOST_FIXED = 6  # terms; more would not fit the registers, and each number of them would have to be compiled


class Want(Enum):
    """Which rows to return."""

    VALUE = (VALUE_ROW, _LEVERAGE)
    LEVERAGE = (VALUE_ROW, _VARIANCES)  # the value; the leverage that a row of weight 1 would have
    VARIANCES = (VALUE_ROW, _COEFFICIENTS)  # those two; Σ (ℓ/w)²·c for columns 2 and 3
    COEFFICIENTS = (_COEFFICIENTS, None)  # of the powers of x - query

    def __init__(self, first: int, stop: int | None) -> None:
        self.rows = slice(first, stop)

    def count(self, terms: int) -> int:
        return self.rows.stop - self.rows.start if self.rows.stop else terms


@functools.cache
def solve_kernel(fixed: int) -> Callable[..., bool]:
    """A fixed number of terms lets the factorisation live in registers. With 0, any number live in `room`."""
    entries = max(fixed * (fixed + 2), 1)

    @kernel
    def solve_block(sums: Floats, slots: Indices, basis: Floats, peak: Floats, count: int, tolerance: float,
                    clear: float, coefficients: bool, unit: Floats, answers: Floats, room: Floats) -> bool:  # fmt: skip
        """Fill in the answers, and return whether any is in doubt.

        A value may be off by `tolerance`. A pivot or a variance must be `clear` times its error. A `unit`, which only
        one predictor has, turns coefficients of the powers of (x - query)/unit into those of x - query.
        """
        terms, g = fixed, registers(entries, LANES)
        if not fixed:
            terms, g = len(slots), in_memory(room, g)
        theta, lam = terms * terms, terms * terms + terms  # two more rows of G, which become G⁻¹·Σ K·w·y·φ and λ
        error, doubts = sums.shape[1] - 1, splat(0.0, LANES)
        for q in range(0, count, LANES):
            for a in range(terms):
                for b in range(a + 1):
                    g[a * terms + b] = load(sums, (0, slots[a, b], q), LANES)
                g[theta + a], g[lam + a] = load(sums, (1, a, q), LANES), load(basis, (a, 0, q), LANES)

            gram_error, doubt = load(sums, (0, error, q), LANES), splat(0.0, LANES)
            for a in range(terms):
                pivot = g[a * terms + a]
                doubt = where(pivot < clear * gram_error, 1.0, doubt)
                inverse = where(pivot > 0, 1 / pivot, 0.0)
                for row in range(terms + 1, a, -1):
                    factor = g[row * terms + a] * inverse
                    for b in range(a + 1, min(row + 1, terms)):
                        g[row * terms + b] -= factor * g[b * terms + a]
                    g[row * terms + a] = factor

            value = leverage = gain = size = splat(0.0, LANES)
            for a in range(terms - 1, -1, -1):
                for b in range(a + 1, terms):
                    g[theta + a] -= g[b * terms + a] * g[theta + b]
                    g[lam + a] -= g[b * terms + a] * g[lam + b]
                value += g[theta + a] * load(basis, (a, 0, q), LANES)
                leverage += g[lam + a] * load(basis, (a, 0, q), LANES)
                gain, size = gain + abs(g[lam + a]), size + abs(g[theta + a])
            store(answers, (VALUE_ROW, q), value)
            store(answers, (_LEVERAGE, q), leverage * load(peak, q, LANES))
            # To first order, errors δ in the sums move the value by λᵀ(δb - δG·θ).
            value_error = gain * (load(sums, (1, error, q), LANES) + gram_error * size)
            doubt = where((value_error < tolerance + RELATIVE * abs(value)) & (gain > 0), doubt, 1.0)

            for column in range(2, len(sums)):
                variance = splat(0.0, LANES)
                for a in range(terms):
                    for b in range(terms):
                        variance += g[lam + a] * load(sums, (column, slots[a, b], q), LANES) * g[lam + b]
                doubt = where(variance < clear * gain * gain * load(sums, (column, error, q), LANES), 1.0, doubt)
                store(answers, (_VARIANCES + column - 2, q), where(variance > 0, variance, 0.0))
            for j in range(terms if coefficients else 0):
                coefficient = splat(0.0, LANES)
                for a in range(terms):
                    coefficient += g[theta + a] * load(basis, (a, j, q), LANES)
                for _ in range(j if unit.size else 0):
                    coefficient /= load_first(unit, q, LANES, count - q)
                store(answers, (_COEFFICIENTS + j, q), coefficient)
            store(answers, (DOUBT_ROW, q), doubt)
            doubts += where(load(LANE_NUMBERS, 0, LANES) < count - q, doubt, 0.0)
        return bool(total(doubts) > 0)

    return solve_block


def tolerance_of(spread: float, accuracy: float) -> float:
    return accuracy * spread + math.ulp(0)


def clearance(accuracy: float) -> float:
    """How many times its error a pivot or a variance must be."""
    return 2e-3 / accuracy


def new_answers(terms: int, room: int) -> Floats:
    return np.empty((_COEFFICIENTS + terms, room))


def solve(sums: Sums, want: Want, tolerance: float, accuracy: float, table: Floats) -> Indices:
    """Write the block's answers to its columns of `table`. Return the queries that its engine cannot vouch for."""
    count, terms = sums.queries.stop - sums.queries.start, len(sums.slots)
    answers, coefficients = new_answers(terms, sums.values.shape[2]), want is Want.COEFFICIENTS
    arrays = sums.values, sums.slots, sums.basis, sums.peak
    fixed, room = (terms, _EMPTY) if terms <= _MOST_FIXED else (0, aligned_empty(terms * (terms + 2) * LANES))
    unit = _EMPTY if sums.unit is None or not coefficients else sums.unit
    doubts = solve_kernel(fixed)(*arrays, count, tolerance, clearance(accuracy), coefficients, unit, answers, room)
    table[:, sums.queries] = answers[want.rows, :count]
    return sums.queries.start + answers[DOUBT_ROW, :count].nonzero()[0] if doubts else _NONE
