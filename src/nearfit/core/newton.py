"""Newton's method for a concave objective, guarded by step halving. Global and local likelihoods both use it."""

import math

import numpy as np

from nearfit.core.jit import helper, kernel
from nearfit.core.lanes import load_first, splat, total
from nearfit.core.threads import blocks, in_parallel
from nearfit.data.arrays import Floats

TRIAL, ACCEPTED, STEP, BEST = range(4)  # the rows of a search; BEST holds the objective at ACCEPTED
_ROUNDING = 1e-12  # of the objective, which near its top cannot tell better from worse


@helper
def _dot(one: Floats, row: int, other: Floats, other_row: int, count: int) -> float:
    products = splat(0, 8)
    for k in range(0, count, 8):
        products += load_first(one, (row, k), 8, count - k) * load_first(other, (other_row, k), 8, count - k)
    return float(total(products))


@kernel
def factor_rows(matrix: Floats, first: int, last: int) -> None:
    """Some rows of `cholesky`, once the earlier ones are done. A pivot that is lost in rounding is kept positive."""
    for i in range(first, last):
        for j in range(i):
            matrix[i, j] = (matrix[i, j] - _dot(matrix, i, matrix, j, j)) / matrix[j, j]
        matrix[i, i] = math.sqrt(max(matrix[i, i] - _dot(matrix, i, matrix, i, i), 1e-15 * matrix[i, i], 1e-300))


@kernel
def forward(lower: Floats, size: int, vectors: Floats, first: int, last: int) -> None:
    """Replace some rows v of `vectors` by L⁻¹v."""
    for row in range(first, last):
        for i in range(size):
            vectors[row, i] = (vectors[row, i] - _dot(lower, i, vectors, row, i)) / lower[i, i]


@helper
def backward(lower: Floats, size: int, vector: Floats) -> None:
    """Replace v by L⁻ᵀv."""
    for i in range(size - 1, -1, -1):
        vector[i] /= lower[i, i]
        for k in range(i):
            vector[k] -= lower[i, k] * vector[i]


def _short_tasks(size: int) -> list[slice]:
    """Over the lines of a triangle. Thousands of them take seconds, and Ctrl-C is heard only between kernels."""
    return blocks(size, max(10**7 // max(size * size, 1), 1))


def cholesky(matrix: Floats, size: int) -> None:
    """Replace the lower triangle by L, where LLᵀ is the matrix."""
    for part in _short_tasks(size):
        factor_rows(matrix, part.start, part.stop)


def inverse_of(lower: Floats) -> Floats:
    """Of a lower triangle."""
    size, lower, transposed = len(lower), np.ascontiguousarray(lower), np.eye(len(lower))
    in_parallel(lambda part: forward(lower, size, transposed, part.start, part.stop), _short_tasks(size))
    return transposed.T


def start_search(theta: Floats) -> Floats:
    search = np.zeros((4, theta.size))
    search[TRIAL], search[BEST] = theta, -np.inf
    return search


@helper
def improves(search: Floats, objective: float) -> bool:
    return bool(objective >= search[BEST, 0] - _ROUNDING * abs(search[BEST, 0]))


@kernel
def step_on(search: Floats, size: int, objective: float, gradient: Floats, factor: Floats) -> float:
    """Move to the next trial, given the objective at this one, its gradient and the Cholesky factor of its information.

    Returns Newton's decrement gᵀI⁻¹g, which is twice the gain in sight, or infinity if the step had to be halved.
    """
    decrement = math.inf
    if improves(search, objective):
        search[BEST, 0] = objective
        for i in range(size):
            search[ACCEPTED, i], search[STEP, i] = search[TRIAL, i], gradient[i]
        forward(factor, size, search, STEP + 0 * size, STEP + 1 + 0 * size)
        decrement = _dot(search, STEP + 0 * size, search, STEP + 0 * size, size)
        backward(factor, size, search[STEP])
    for i in range(size):
        search[STEP, i] *= 1.0 if decrement < math.inf else 0.5
        search[TRIAL, i] = search[ACCEPTED, i] + search[STEP, i]
    return decrement


def advance(
    search: Floats, size: int, objective: float, gradient: Floats, information: Floats, factored: bool
) -> float:
    """As `step_on`. `information` becomes its Cholesky factor, unless it is `factored` already."""
    if not factored:
        cholesky(information, size)
    return step_on(search, size, objective, gradient, information)
