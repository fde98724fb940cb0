"""The surface engine: cubic blending of the fits at the vertices of a k-d tree.

The value at a query is a weighted sum of a few slots, each of which holds a vertex's value or one of its slopes.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from nearfit.core.jit import helper, kernel
from nearfit.core.lanes import join, registers
from nearfit.core.threads import blocks, in_parallel
from nearfit.data.arrays import Floats, Indices
from nearfit.local.engines.kdtree import LEAF, KdTree


@helper
def _leaf_of(splits: Indices, boxes: Floats, point: Floats, upward: Any) -> int:
    """A point on a cut belongs to the low child, except on the axis `upward`."""
    cell = 0
    while splits[np.uint64(cell), 0] != LEAF:
        axis, low_child = splits[np.uint64(cell), 0], splits[np.uint64(cell), 1]
        t, cut = point[np.uint64(axis)], boxes[np.uint64(low_child), 1, np.uint64(axis)]
        cell = low_child + ((t > cut) | ((t == cut) & (axis == upward)))
    return cell


def hermite(t: float, low: float, high: float) -> tuple[tuple[float, float], tuple[float, float]]:
    """The cubic factors on the value and on the slope, at each end of an interval."""
    u = (t - low) / (high - low)
    return ((1 - u) * (1 - u) * (1 + 2 * u), (t - low) * (1 - u) * (1 - u)), (
        u * u * (3 - 2 * u),
        (t - low) * u * (u - 1),
    )


_hermite = helper(hermite)


@helper
def _hermite_slopes(t: float, low: float, high: float) -> tuple[tuple[float, float], tuple[float, float]]:
    """The derivatives of those factors."""
    u = (t - low) / (high - low)
    rise = 6 * u * (1 - u) / (high - low)
    return (-rise, (1 - u) * (1 - 3 * u)), (rise, u * (3 * u - 2))


def _slot_count(predictors: int) -> int:
    """A value and slopes at each corner and, with two predictors, at both ends of four edges."""
    return (1 << predictors) * (predictors + 1) + 24 * (predictors == 2)


@functools.cache
def _blend_kernel(predictors: int, for_slopes: bool) -> Callable[..., None]:
    size = predictors + 1  # slots of a vertex
    corner_count, end_count, count = 2**predictors, 2 * predictors, _slot_count(predictors)

    @kernel
    def blend(splits: Indices, boxes: Floats, corners: Indices, at: Floats, start: int, point: Floats, beside: Indices,
              slope_axis: int, slots: Indices, weights: Floats, values: Floats, results: Floats) -> None:  # fmt: skip
        """Blend `values` at the queries from `start` on. Keep their slots and weights if there is a row for each."""
        factors = registers(end_count, 2)  # [2·axis + end]: on the value and on the slope
        cell = 0
        for i in range(results.size):
            row = np.uint64(min(i, len(slots) - 1))
            same = i > 0  # queries often come in order
            for axis in range(predictors):
                point[axis] = t = at[axis, np.uint64(start + i)]
                same &= (t > boxes[cell, 0, axis]) & (t <= boxes[cell, 1, axis])
            cell = cell if same else _leaf_of(splits, boxes, point, np.intp(-1))
            for axis in range(predictors):
                at_low, at_high = _hermite(point[axis], boxes[cell, 0, axis], boxes[cell, 1, axis])
                if for_slopes and axis == slope_axis:
                    at_low, at_high = _hermite_slopes(point[axis], boxes[cell, 0, axis], boxes[cell, 1, axis])
                factors[2 * axis], factors[2 * axis + 1] = join(at_low[0], at_low[1]), join(at_high[0], at_high[1])
            for corner in range(corner_count):
                first = corners[cell, corner] * size
                for j in range(size):
                    # With two predictors, the surface is the two joins of opposite edges less that of the corners.
                    weight = -1.0 if predictors == 2 else 1.0
                    for axis in range(predictors):
                        weight *= factors[2 * axis + (corner >> axis & 1)][int(j == axis + 1)]
                    slots[row, corner * size + j], weights[row, corner * size + j] = first + j, weight

            for edge in range(4 if predictors == 2 else 0):
                along, across, side = edge >> 1, 1 - (edge >> 1), edge & 1
                by_value, by_slope = factors[2 * across + side][0], factors[2 * across + side][1]
                other = beside[edge]  # the leaf across the edge; on the outer box, the cell itself
                if not (same and boxes[other, 0, along] < point[along] <= boxes[other, 1, along]):
                    point[across] = boxes[cell, side, across]
                    other = beside[edge] = _leaf_of(splits, boxes, point, across if side else -1)
                    point[across] = at[across, start + i]
                low = max(boxes[cell, 0, along], boxes[other, 0, along])
                high = min(boxes[cell, 1, along], boxes[other, 1, along])
                ends = _hermite(point[along], low, high)
                if for_slopes and along == slope_axis:
                    ends = _hermite_slopes(point[along], low, high)
                for end in range(2):
                    own = (high if end else low) == boxes[cell, end, along]
                    first = 3 * corners[cell if own else other, end << along | (side if own else 1 - side) << across]
                    (value, slope), k = ends[end], 12 + 6 * edge + 3 * end
                    slots[row, k], weights[row, k] = first, by_value * value
                    slots[row, k + 1], weights[row, k + 1] = first + 1 + along, by_value * slope
                    slots[row, k + 2], weights[row, k + 2] = first + 1 + across, by_slope * value

            result = 0.0
            for k in range(count):
                result += weights[row, k] * values[np.uint64(slots[row, k])]
            results[i] = result

    return blend


def blend(
    tree: KdTree, at: Floats, start: int, values: Floats, results: Floats, keep: bool, slope_axis: int = -1
) -> tuple[Indices, Floats]:
    """Blend the slots' `values` at the queries from `start` on. If asked, return their slots and weights [query, k].

    With a `slope_axis`, the results are the slopes of the surface along it.
    """
    shape = results.size if keep else 1, _slot_count(len(at))
    slots, weights = np.empty(shape, np.intp), np.empty(shape)
    room = np.empty(len(at)), np.zeros(4, np.intp)
    _blend_kernel(len(at), slope_axis >= 0)(*tree[:3], at, start, *room, slope_axis, slots, weights, values, results)
    return slots, weights


def gradients(tree: KdTree, at: Floats, values: Floats) -> Floats:
    """[predictor, query]: the slopes of the blend."""
    slopes = np.empty(at.shape)
    tasks = [(axis, part) for part in blocks(at.shape[1], 1 << 13) for axis in range(len(at))]
    in_parallel(lambda task: blend(tree, at, task[1].start, values, slopes[task], False, task[0]), tasks)
    return slopes


@kernel
def quadratic_forms(slots: Indices, weights: Floats, matrix: Floats, results: Floats) -> None:
    for i in range(len(slots)):
        result = 0.0
        for k in range(slots.shape[1]):
            row = 0.0
            for other in range(k):
                row += weights[i, other] * matrix[slots[i, k], np.uint64(slots[i, other])]
            result += weights[i, k] * (2 * row + weights[i, k] * matrix[slots[i, k], slots[i, k]])
        results[i] = max(result, 0.0)
