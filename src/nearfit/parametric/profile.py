"""Profile-likelihood intervals: the values of one coefficient that a likelihood-ratio test does not reject."""

import math

import numpy as np

from nearfit.core.newton import start_search
from nearfit.data.arrays import Floats
from nearfit.parametric.likelihood import Likelihood


def profile(
    likelihood: Likelihood, theta: Floats, whitener: Floats, combination: Floats, bound: float
) -> tuple[float, float, float]:
    """For the coefficient combinationᵀθ: the signed likelihood root at 0, and the two values where it is ±`bound`."""
    # In these coordinates the information is 1, and the last alone moves the coefficient, by one standard error.
    axes, stretch = np.linalg.qr((whitener @ combination)[:, None], "complete")
    turned = likelihood.turned(np.roll(axes.T * np.sign(stretch[0, 0]), -1, axis=0) @ whitener)
    best, se, estimate = turned.phi(theta), abs(float(stretch[0, 0])), float(combination @ theta)
    top = turned.at(best, False).objective

    def fall(offset: float, start: Floats) -> tuple[float, float, Floats]:
        """Of the objective, with its slope and the other coordinates at their best."""
        found = turned.maximise(start_search(np.append(start[:-1], best[-1] + offset)), 500, best.size - 1)
        return max(top - found.sums.objective, 0.0), -float(found.sums.gradient[-1]), found.phi

    def crossing(offset: float) -> float:
        start = best
        for _ in range(50):
            drop, slope, start = fall(offset, start)
            root = math.sqrt(2 * drop)  # nearly linear in the offset, so Newton's method needs few steps
            if abs(root - bound) < 1e-8:
                break
            change = (bound - root) * root / slope if slope * offset > 0 else offset
            offset *= min(max(1 + change / offset, 0.25), 4)
        return estimate + se * offset

    return math.copysign(math.sqrt(2 * fall(-estimate / se, best)[0]), estimate), crossing(-bound), crossing(bound)
