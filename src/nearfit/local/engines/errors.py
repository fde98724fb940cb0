"""The error of a direct engine's sums on several predictors: its rounding, and the faint rows that it left out."""

import math

import numpy as np

from nearfit.data.arrays import Floats
from nearfit.local.engines.flags import Flag
from nearfit.local.engines.monomials import Monomials
from nearfit.local.engines.shapes import FAINTEST
from nearfit.local.engines.sums import Balls, Points, Sums, packed_slots, pairs_of


def with_errors(
    sums: Sums, terms: Monomials, points: Points, metric: Floats, windows: Balls, rounding: float, depth: float
) -> Sums:
    """The sums of the terms scaled to a norm of 1, so that one error serves them all, and with that error.

    Rows beyond the windows' limits may have been left out, with weights up to e^-depth. Where only the faintest
    were, a term that is 0 at all the others, as that of a locally constant predictor is, is dropped and flagged.
    """
    count, slots, (a, b) = windows.limit.size, packed_slots(len(terms)), pairs_of(len(terms))
    values, squares = (
        np.zeros((len(sums.values), a.size + 1, sums.values.shape[2])),
        sums.values[0, sums.slots.diagonal()],
    )
    absent = (squares == 0) & (squares[0] > 1e-20) & (depth == FAINTEST)
    with np.errstate(all="ignore"):  # an infinite or undefined error is a doubt like any other
        scales = np.where(absent, 0, 1 / np.sqrt(squares))
        basis, products = sums.basis * scales[:, None], scales[a] * scales[b]
        values[1, : len(terms)] = sums.values[1, : len(terms)] * scales
        for column in 0, *range(2, len(values)):
            np.multiply(sums.values[column, sums.slots[a, b]], products, out=values[column, :-1])
            values[column, -1] = rounding * values[column, slots.diagonal()].max(axis=0)
        if faint := math.exp(-depth):
            # Beyond the limit the weights fall faster than any term grows, so the worst rows would be on it.
            farthest = np.abs(points.extremes - windows.at).max(axis=0)
            on_limit = terms.of(np.minimum(windows.limit / np.sqrt(metric)[:, None], farthest))
            largest = np.einsum("ajq,jq->aq", np.abs(basis[:, :, :count]), on_limit).max(axis=0)
            missed = faint * largest * largest, faint * largest, *[(faint * largest) ** 2] * (len(values) - 2)
            values[:, -1, :count] += points.magnitudes[:, None] * missed
    values[0, slots.diagonal()] += absent  # a pivot that raises no doubt, for a term that is 0 everywhere
    flags = absent[:, :count].any(axis=0) * np.uint8(Flag.LOWER_DEGREE)
    return sums._replace(values=values, slots=slots, basis=basis, flags=flags)
