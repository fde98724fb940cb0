"""Sums over neighbouring rows."""

import numpy as np

from nearfit.core.jit import kernel
from nearfit.core.lanes import keep_loops_rolled
from nearfit.core.threads import blocks, in_parallel
from nearfit.data.arrays import Floats

_CHUNK = 1 << 17


@kernel
def _sum_tiles(values: Floats, half: int, start: int, stop: int, sums: Floats) -> None:
    """Cut into tiles as long as a window, each window is the rest of one tile and the start of the next."""
    keep_loops_rolled()
    size = 2 * half + 1
    for first in range(start, stop, size):
        rest = ahead = 0.0
        for i in range(first + size - 1, first - 1, -1):
            rest += values[i - half] if half <= i < values.size + half else 0.0
            if i < stop:
                sums[i] = rest
        for i in range(first + 1, min(first + size, stop)):
            ahead += values[i + half] if i + half < values.size else 0.0
            sums[i] += ahead


def moving_sum(values: Floats, half: int) -> Floats:
    """Sums over `half` neighbours on each side. Nothing is subtracted, so an outlier spoils only its own sums."""
    values, half, sums = np.require(values, np.float64, ["C", "W"]), min(half, values.size), np.empty(values.size)
    whole_tiles = (2 * half + 1) * (_CHUNK // (2 * half + 1) + 1)
    in_parallel(lambda part: _sum_tiles(values, half, part.start, part.stop, sums), blocks(values.size, whole_tiles))
    return sums
