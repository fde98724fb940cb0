"""Finds equal points among many."""

import numpy as np
from numpy.typing import NDArray

from nearfit.data.arrays import Floats


def fingerprints(z: Floats) -> NDArray[np.uint64]:
    """Equal for equal points, and all but certainly unequal for others."""
    prints = np.zeros(z.shape[1], np.uint64)
    for values in z:
        prints ^= (values + 0.0).view(np.uint64)  # adding 0 turns -0 into it
        prints *= np.uint64(0x9E3779B97F4A7C15)
        prints ^= prints >> np.uint64(29)
    return prints
