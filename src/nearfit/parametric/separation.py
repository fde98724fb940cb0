"""Whether a hyperplane separates the classes, in which case the likelihood has no maximum.

With s = ±1 for the two classes, they are separated if some β has s·bᵀβ ≥ 0 in every row, and above 0 in one.
By Stiemke's theorem there is no such β exactly when positive numbers u give Σ u·s·b = 0.
"""

import numpy as np

from nearfit.core.families import Family
from nearfit.data.arrays import Floats, Indices
from nearfit.data.outcomes import event
from nearfit.data.sample import Sample, count, listed
from nearfit.data.scale import subsample
from nearfit.parametric.basis import name_of
from nearfit.parametric.design import Design

_TIE = 1e-9  # of a margin's terms: rows so near the hyperplane are on it
_MOST_ROUNDS = 5


class SeparationError(ValueError):
    """Some terms predict one class perfectly, so their coefficients would be infinite."""


def overlap_is_proven(design: Design, step: Floats, whitener: Floats, weight: float) -> bool:
    """From a Newton step δ. Its equation is Σ w·(y - h - h·(1 - h)·bᵀδ)·b = 0, whose u are positive if all |bᵀδ| < 1.

    Terms lie within ±1, which bounds bᵀδ without a pass, and also the effect of rounding in the gradient.
    """
    rounding = 1e-15 * weight * float(np.square(whitener).sum())
    return rounding < 0.1 and bool(np.abs(step).sum() < 0.5 or np.abs(design.times(step)).max() < 0.5)


class _Program:
    """Finds the β of least ‖β‖₁, which involves few terms. Rows enter the linear program as they are violated."""

    def __init__(self, design: Design, y: Floats, eta: Floats) -> None:
        self.design, self.y = design, y
        # Columns are scaled by their typical size and rows by their length, so that an outlier hides no overlap.
        some = np.abs(Design(design.basis, subsample(design.x)).times(np.eye(design.basis.size)))
        self.scales = 1 / np.array([np.median(line[line > 0]) if line.any() else 1.0 for line in some])
        self.lengths = np.sqrt(design.squared_lengths(np.diag(self.scales))).clip(1e-300)
        self.signs = np.where(
            y == 1, 1.0, np.where(y == 0, -1.0, 0.0)
        )  # a row with both outcomes must lie on the plane
        self.batch = 200 + 4 * design.basis.size
        self.rows: Indices = np.argsort(self.signs * eta)[: self.batch]
        origin = np.zeros(design.basis.size)
        self.total = (
            self.scales * design.sums(Family.GAUSSIAN, origin, self.signs / self.lengths, None, second=False).gradient
        )

    def _solve(self, allowed: np.ndarray) -> Floats | None:
        from scipy.optimize import linprog

        basis, signs = self.design.basis, self.signs[self.rows]
        terms = (Design(basis, self.design.x[:, self.rows]).times(np.diag(self.scales)) / self.lengths[self.rows]).T
        # -s·bᵀβ ≤ 0 in each row, and the sum of all margins is held above 0. β is the difference of two positive parts.
        sided = np.r_[-signs[signs != 0, None] * terms[signs != 0], -self.total[None]][:, allowed]
        most = np.append(np.zeros(len(sided) - 1), -max(np.abs(self.total).max(), 1))
        level, costs = terms[signs == 0][:, allowed], (basis.recipe[allowed, 1] >= 0) * 1.0
        result = linprog(np.r_[costs, costs], np.c_[sided, -sided], most, np.c_[level, -level], np.zeros(len(level)),
                         options={"primal_feasibility_tolerance": _TIE / 10})  # fmt: skip
        if not result.success:
            return None
        beta = np.zeros(basis.size)
        beta[allowed] = np.subtract(*np.split(result.x, 2))
        return beta

    def direction(self, allowed: np.ndarray) -> tuple[Floats, np.ndarray] | None:
        """β, and which rows it leaves strictly on their own side."""
        while (beta := self._solve(allowed)) is not None:
            along = self.design.times(beta * self.scales) / self.lengths / np.abs(beta).max()
            margins = np.where(self.signs != 0, self.signs * along, -np.abs(along))
            wrong = np.setdiff1d(np.flatnonzero(margins < -_TIE), self.rows)
            if not wrong.size:
                return (beta, margins > _TIE) if margins.min() >= -_TIE and margins.max() > _TIE else None
            self.rows = np.append(self.rows, wrong[np.argsort(margins[wrong])[: self.batch]])
        return None


def check_overlap(design: Design, sample: Sample, theta: Floats) -> None:
    """Raise `SeparationError` if the classes are separated. θ is where Newton's method got to."""
    eta, terms = design.times(theta), design.basis.terms
    complete = bool(np.all(np.where(sample.y == 1, eta > 1, (sample.y == 0) & (eta < -1))))
    involved, perfect = np.zeros(len(terms), np.bool_), np.full(eta.size, complete)
    if complete and len(terms) > 30:  # proven already, and the program would be slow to name fewer terms
        involved[:] = True
    else:
        program, has_predictor = _Program(design, sample.y, eta), design.basis.recipe[:, 1] >= 0
        for _ in range(1 if complete else _MOST_ROUNDS):  # several categories may each hold one class only
            if not (has_predictor & ~involved).any() or not (found := program.direction(~involved)):
                break
            involved |= (np.abs(found[0]) > _TIE * np.abs(found[0]).max()) & has_predictor
            perfect |= found[1]
    if not perfect.any():
        return
    names = [
        name_of(term, sample)
        for term, is_involved in zip(terms, involved | ~involved.any(), strict=True)
        if is_involved and term
    ]
    rows = "every row" if perfect.all() else f"{count(int(perfect.sum()), 'row')} of {perfect.size:,}"
    raise SeparationError(
        f"{'complete' if perfect.all() else 'partial'} separation: in {rows}, whether {event(sample)} follows from "
        f"{listed(names)}, so the likelihood has no maximum and coefficients would be infinite; pass firth=True for "
        "Firth's estimate, or a ridge (L2) penalty, or leave out those terms"
    )
