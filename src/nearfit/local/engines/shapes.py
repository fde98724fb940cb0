"""The kernels: how the weight of a row falls with its distance, and where it ends."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from nearfit.core.jit import helper
from nearfit.core.lanes import Lanes, exp, sqrt, where
from nearfit.data.arrays import Floats

EPSILON = float(np.finfo(np.float64).eps)
RIM = 4 * EPSILON  # positions this close, relative to their size, differ by rounding only
FAINTEST = 300.0  # on several predictors, Gaussian weights are followed down to e⁻³⁰⁰, so that K² is still in range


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


def magnitude(at: Floats, metric: Floats | None) -> Floats:
    """The size of each query's coordinates, to which their rounding is in proportion."""
    return np.abs(at) if metric is None else np.maximum.reduce(np.sqrt(metric)[:, None] * np.abs(at))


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
