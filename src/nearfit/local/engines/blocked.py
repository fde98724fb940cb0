"""The fast direct engine for several predictors: a group of queries against the rows near them.

The queries share one basis, the monomials about their middle. So each row's products of terms are formed once, and
the sums are one matrix product of those with the kernel weights. A window that is narrow for its distance from
that middle loses digits, and is left to the engine in `neighbours.py`.
"""

import numpy as np

from nearfit.core.jit import kernel
from nearfit.core.lanes import aligned_empty, keep_loops_rolled, load, load_first, splat, store
from nearfit.data.arrays import Floats, Indices
from nearfit.local.engines.matrices import ROWS, multiply
from nearfit.local.engines.monomials import Monomials, recentre
from nearfit.local.engines.shapes import Kernel, ball_weight
from nearfit.local.engines.sums import LANES, Balls, Sums, padded

ROUNDING = 4e-15  # of a sum, as a share of the sum of its terms' sizes
_TILE = 32  # rows whose weights fit the first cache


@kernel
def _sum_block(z: Floats, columns: Floats, metric: Floats, at: Floats, limit: Floats, sharpness: Floats, inner: int,
               outer: int, middle: Floats, recipe: Indices, lowered: Indices, pairs: Indices, terms: Floats,
               products: Floats, weights: Floats, sums: Floats, basis: Floats) -> None:  # fmt: skip
    keep_loops_rolled()
    for i in range(at.shape[1]):
        recentre(recipe, lowered, at, middle, basis, i)
    for first in range(0, z.shape[1], _TILE):
        count = min(_TILE, z.shape[1] - first)
        for q in range(0, at.shape[1], LANES):
            for k in range(count):
                square = splat(0.0, LANES)
                for axis in range(len(z)):
                    offset = load(at, (axis, q), LANES) - load(z, (axis, first + k), 1)[0]
                    square += metric[axis] * offset * offset
                store(weights, (k, q), square)
            for k in range(count):
                window = load(limit, q, LANES), load(sharpness, q, LANES)
                store(weights, (k, q), ball_weight(load(weights, (k, q), LANES), *window, inner, outer))

        store(terms, (0, 0), splat(1.0, _TILE))
        for a in range(1, len(recipe)):
            offset_of_rows = load_first(z, (recipe[a, 1], first), _TILE, count) - middle[recipe[a, 1]]
            store(terms, (a, 0), load(terms, (recipe[a, 0], 0), _TILE) * offset_of_rows)
        for column in range(len(columns)):
            for k in range(count if column == 2 else 0):  # variances need K²
                for q in range(0, at.shape[1], LANES):
                    store(weights, (k, q), load(weights, (k, q), LANES) * load(weights, (k, q), LANES))
            slots, values = len(recipe if column == 1 else pairs), load_first(columns, (column, first), _TILE, count)
            for slot in range(slots):
                product = load(terms, (pairs[slot, 0], 0), _TILE) * load(terms, (pairs[slot, 1], 0), _TILE)
                store(products, (slot, 0), values * product)
            multiply(products, weights, sums[column], slots, count, True)


def sum_block(z: Floats, columns: Floats, metric: Floats, windows: Balls, shape: Kernel, terms: Monomials) -> Sums:
    """The sums of some queries over all the given rows. Gaussian weights are not scaled."""
    count, (pairs, slots) = windows.limit.size, terms.products
    size, room = padded(count), len(pairs) + ROWS
    at, limit, sharpness = (each.take(np.arange(size), axis=-1, mode="clip") for each in windows[:3])
    middle = (at.min(axis=1) + at.max(axis=1)) / 2
    products, sums = aligned_empty(room, _TILE), aligned_empty(len(columns), room, size)
    products[:], sums[:], basis = 0, 0, np.zeros((len(terms), len(terms), size))
    _sum_block(z, columns, metric, at, limit, sharpness, shape.inner, shape.outer, middle, terms.recipe,
               terms.lowered, pairs, aligned_empty(len(terms), _TILE), products, aligned_empty(_TILE, size), sums,
               basis)  # fmt: skip
    return Sums(slice(0, count), sums, slots, basis, None, np.ones(size), None)
