"""The matrix product of the kernels.

BLAS would start threads of its own inside ours, and its last digits depend on how many.
"""

from nearfit.core.jit import helper
from nearfit.core.lanes import load, registers, store
from nearfit.data.arrays import Floats

ROWS, COLUMNS = 4, 8  # of the piece of the result that is held in registers; results are padded to whole pieces


@helper
def multiply(left: Floats, right: Floats, result: Floats, rows: int, inner: int, add: bool) -> None:
    """Write `left[:rows, :inner] @ right[:inner]` to `result`, or `add` it."""
    for row in range(0, rows, ROWS):
        for column in range(0, result.shape[1], COLUMNS):
            running = registers(ROWS, COLUMNS)
            for k in range(inner):
                for i in range(ROWS):
                    running[i] += load(left, (row + i, k), 1)[0] * load(right, (k, column), COLUMNS)
            for i in range(ROWS):
                place = row + i, column
                store(result, place, running[i] + load(result, place, COLUMNS) if add else running[i])
