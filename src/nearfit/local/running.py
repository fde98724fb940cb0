"""Sums over neighbouring rows."""

import numpy as np

from nearfit.data.arrays import Floats


def moving_sum(values: Floats, half: int) -> Floats:
    """Sums over `half` neighbours on each side. Nothing is subtracted, so an outlier spoils only its own sums."""
    half = min(half, values.size)
    size = 2 * half + 1
    tiles = np.zeros((values.size // size + 2, size))
    tiles.ravel()[half : half + values.size] = values
    sums = np.cumsum(tiles[:-1, ::-1], axis=1)[:, ::-1]  # the rest of this tile, and the start of the next
    sums[:, 1:] += np.cumsum(tiles[1:, :-1], axis=1)
    return sums.ravel()[: values.size]
