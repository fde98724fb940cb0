"""The matrix product of the kernels.

BLAS would start threads of its own inside ours, and its last digits depend on how many. On a busy machine those
threads wait for one another, and a small product can take a thousand times as long.
"""

import numpy as np

from nearfit.core.jit import helper, kernel
from nearfit.core.lanes import aligned_empty, load, registers, store
from nearfit.data.arrays import Floats

ROWS, COLUMNS = 4, 8  # of the piece of the result that is held in registers; results are padded to whole pieces
_DEPTH = 128  # lines of the right factor that stay in the cache


@helper
def multiply(left: Floats, right: Floats, result: Floats, rows: int, inner: int, add: bool, half: bool = False) -> None:
    """Write `left[:rows, :inner] @ right[:inner]` to `result`, or `add` it. The lower `half` may be enough."""
    for row in range(0, rows, ROWS):
        for column in range(0, row + ROWS if half else result.shape[1], COLUMNS):
            running = registers(ROWS, COLUMNS)
            for k in range(inner):
                for i in range(ROWS):
                    running[i] += load(left, (row + i, k), 1)[0] * load(right, (k, column), COLUMNS)
            for i in range(ROWS):
                place = row + i, column
                store(result, place, running[i] + load(result, place, COLUMNS) if add else running[i])


@kernel
def _add_product(left: Floats, right: Floats, result: Floats, symmetric: bool) -> None:
    for first in range(0, len(right), _DEPTH):
        multiply(left[:, first:], right[first:], result, len(left), min(_DEPTH, len(right) - first), True, symmetric)
    for row in range(len(result) if symmetric else 0):
        for column in range(row):
            result[np.uint64(column), np.uint64(row)] = result[np.uint64(row), np.uint64(column)]


def _padded(matrix: Floats, rows: int, columns: int) -> Floats:
    """With zeros, up to multiples of these numbers."""
    height, width = matrix.shape
    padded = aligned_empty(height + -height % rows, width + -width % columns)
    padded[:height, :width], padded[height:], padded[:, width:] = matrix, 0, 0
    return padded


def product(left: Floats, right: Floats, symmetric: bool = False) -> Floats:
    """`left @ right`, for work that is already spread over the cores. A `symmetric` result takes half the time."""
    height, width = len(left), right.shape[1]
    left, right = _padded(left, ROWS, 1), _padded(right, 1, COLUMNS)
    _add_product(left, right, result := np.zeros((len(left), right.shape[1])), symmetric)
    return result[:height, :width]
