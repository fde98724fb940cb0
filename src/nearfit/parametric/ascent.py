"""Gradient ascent on the logistic likelihood: θ := θ + rate·Σ w·(y - h(x))·x, over all rows or a row at a time."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nearfit.core.families import Family, row_terms, terms_at
from nearfit.core.jit import kernel
from nearfit.core.lanes import splat
from nearfit.core.progress import stepping
from nearfit.core.threads import blocks
from nearfit.data.arrays import Floats, Indices
from nearfit.parametric.design import Sums
from nearfit.parametric.likelihood import Likelihood

_CLOSE = 1e-16  # the weighted mean square of the distance left in the log-odds
_ROUNDING = 1e-13  # of the objective

Step = Callable[[Floats, Sums, float], Floats]  # from φ, the sums there and the rate, to φ after one pass


class Ascent(NamedTuple):
    path: list[tuple[float, Floats]]  # the log-likelihood and θ, at the start and after each pass
    converged: bool
    diverged: bool
    distance: float  # from the maximum, in standard errors


@kernel
def _row_by_row(rows: Floats, targets: Floats, weights: Floats, order: Indices, rate: float, shrinkage: Floats,
                drift: Floats, phi: Floats) -> None:  # fmt: skip
    for i in order:
        eta = 0.0
        for j in range(phi.size):
            eta += phi[j] * rows[i, j]
        error = row_terms(Family.BINOMIAL.value, splat(eta, 2), splat(targets[i], 2))[2][0]
        for j in range(phi.size):
            phi[j] += rate * (weights[i] * error * rows[i, j] - shrinkage[j] * phi[j] + drift[j])


@dataclass(frozen=True, eq=False)
class Climber:
    """`likelihood` is turned to the columns that the rule works on, and `whitener` is that of Newton's answer."""

    likelihood: Likelihood
    whitener: Floats
    mass: float  # Σ w·variance there

    def _stochastic(self, exact: bool, seed: int | None) -> tuple[Step, float]:
        """The step, and a rate that no single row can overshoot with.

        A constant rate leaves θ hovering around the maximum. To be `exact`, each row's term at the start of the pass
        is swapped for the mean of all such terms, which removes that noise (Johnson and Zhang, 2013).
        """
        likelihood, random = self.likelihood, np.random.default_rng(seed)
        assert likelihood.rotation is not None
        y, size = likelihood.y, likelihood.y.size
        rows = np.ascontiguousarray(likelihood.design.times(likelihood.rotation).T)
        weights = np.ones(size) if likelihood.weights is None else likelihood.weights
        ridge = np.zeros(rows.shape[1]) if likelihood.curvature is None else likelihood.curvature.diagonal()

        def step(phi: Floats, sums: Sums, rate: float) -> Floats:
            order, moved = np.arange(size) if seed is None else random.permutation(size), phi.copy()
            targets = terms_at(Family.BINOMIAL, likelihood.design.times(likelihood.theta(phi))).mean if exact else y
            drift = (sums.gradient + ridge * phi) / size * exact
            for part in blocks(size, 1 << 17):
                _row_by_row(rows, targets, weights, order[part], rate, ridge / size, drift, moved)
            return moved

        return step, 1 / (np.max(weights * np.einsum("ij,ij->i", rows, rows)) + 4 * ridge.max() / size)

    def climb(self, stochastic: bool, rate: float | None, epochs: int, seed: int | None) -> Ascent:
        """Without a `rate`, a pass that loses ground is taken back, and the rate adapts."""
        likelihood, given = self.likelihood, rate is not None
        step, safe = (
            self._stochastic(not given, seed) if stochastic else (lambda at, sums, r: at + r * sums.gradient, 1.0)
        )
        to_errors = likelihood.phi(self.whitener.T).T

        def distance(sums: Sums) -> float:
            return float(np.linalg.norm(to_errors @ sums.gradient))

        phi, rate = np.zeros(len(to_errors)), rate or safe
        sums = likelihood.at(phi, False)
        path, objectives = [(sums.loglik, likelihood.theta(phi))], [sums.objective]
        for _ in stepping("passes", range(epochs if given else 3 * epochs + 60)):
            if len(path) > epochs or distance(sums) ** 2 <= _CLOSE * self.mass:
                break
            with np.errstate(all="ignore"):
                moved = step(phi, sums, rate)
            if not np.abs(moved).max() < 1e100:
                return Ascent(path, False, True, math.inf)
            there = likelihood.at(moved, False)
            if not given:
                gain, rounding = there.objective - sums.objective, _ROUNDING * abs(sums.objective)
                if gain < -rounding or (stochastic and gain < rounding and distance(there) > distance(sums)):
                    rate /= 2
                    continue
                change = sums.gradient - there.gradient
                # Barzilai and Borwein's rate is the inverse of the curvature along the last step.
                bend = float(change @ (moved - phi))
                rate = 1.2 * rate if stochastic or bend <= 0 else bend / float(change @ change)
            phi, sums = moved, there
            path.append((sums.loglik, likelihood.theta(phi)))
            objectives.append(sums.objective)
        converged = distance(sums) ** 2 <= _CLOSE * self.mass
        late = np.array(objectives[(len(objectives) - 1) // 2 :])
        falls = late[-1] < objectives[0] if stochastic else np.any(np.diff(late) < -1e-9 * np.abs(late[1:]))
        return Ascent(path, converged, bool(falls) and not converged, distance(sums))
