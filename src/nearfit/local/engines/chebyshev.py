"""Polynomials of degree 15 on a cell, the common tool of stand-in points and of tabulated curves."""

import math
from typing import NamedTuple

import numpy as np
from numpy.polynomial import chebyshev

from nearfit.core.jit import helper
from nearfit.core.lanes import Lanes, join, splat
from nearfit.data.arrays import Floats

ORDER = 16

# Chebyshev's nodes on [-1, 1], rounded to eight bits so that their places on a `Grid` are exact in floating point.
NODES = np.round(chebyshev.chebpts1(ORDER) * 256) / 256

# Row j, applied to a polynomial's values at the nodes, gives its coefficient of Tⱼ.
FROM_NODES = np.ascontiguousarray(np.linalg.inv(chebyshev.chebvander(NODES, ORDER - 1)))


@helper
def polynomials(t: float) -> Lanes:
    """T₀(t) to T₁₅(t), four at a time by Tⱼ₊₄ = 2·T₄·Tⱼ - Tⱼ₋₄."""
    t2 = 2 * t * t - 1
    t3 = 2 * t * t2 - t
    t4 = 2 * t2 * t2 - 1
    twice = splat(2 * t4, 4)
    first = join(join(1.0, t), join(t2, t3))
    second = twice * first - join(join(t4, t3), join(t2, t))
    third = twice * second - first
    return join(join(first, second), join(third, twice * third - second))


class Grid(NamedTuple):
    """Equal cells, whose edges and nodes are exact however far the data lie from zero."""

    low: float
    width: float
    cells: int

    @classmethod
    def over(cls, low: float, high: float, middle: float, width: float, most: int) -> "Grid | None":
        """Cells about `width` wide from `low` to `high`, or as many as allowed around `middle`."""
        mantissa, exponent = math.frexp(width)
        width = math.ldexp(math.floor(8 * mantissa), exponent - 3)
        if high - low > most * width:
            low = max(low, min(middle - most * width / 2, high - most * width))
            high = low + most * width
        if width < 2**12 * math.ulp(max(abs(low), abs(high))) or width < 1e-300:
            return None
        low = math.floor(low / width) * width
        return cls(low, width, int((high - low) / width) + 1)

    def nodes(self, cells: np.typing.ArrayLike) -> Floats:
        """[cell, node]"""
        return self.low + self.width * np.add.outer(cells, (NODES + 1) / 2)


@helper
def locate(x: float, low: float, width: float, cells: int) -> tuple[int, float]:
    """The cell of x and its place there, from -1 to 1. Everything off the grid is in cell number `cells`."""
    position = (x - low) * (1 / width)
    cell = int(position) if 0 <= position < cells else cells
    return cell, (x - (low + (cell + 0.5) * width)) * (2 / width)
