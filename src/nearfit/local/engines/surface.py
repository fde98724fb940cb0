"""The surface engine: R's k-d tree, and the cubic blending of the fits at its vertices.

The value at a query is a weighted sum of a few slots, each of which holds a vertex's value or one of its slopes.
"""

import functools
import itertools
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from nearfit.core.jit import helper, kernel
from nearfit.core.lanes import join, registers
from nearfit.data.arrays import Floats, Indices

_LEAF = -1


class KdTree(NamedTuple):
    splits: Indices  # [cell, (the axis of its cut or _LEAF, its low child)]; the high child follows the low one
    boxes: Floats  # [cell, (low, high), predictor]
    corners: Indices  # [cell, corner]: a leaf's vertices; bit a of the corner says which end of axis a it is at
    vertices: Floats  # [predictor, vertex]
    rows: list[Indices | range]  # of each leaf


def _rows_below_cut(count: int, below: int, up_to: int) -> int:
    """The cut nearest the median that parts no ties, or else the median. Ties with it are rows `below` to `up_to`."""
    middle = (count + 1) // 2
    nearest = up_to if up_to - middle <= middle - below else below
    return nearest if 0 < nearest < count else middle


def _cut_sorted(x: Floats, rows: range) -> tuple[int, float, range, range]:
    middle = rows.start + (len(rows) - 1) // 2
    low = middle + 1 - rows.start
    if middle + 1 < rows.stop and x[middle + 1] == x[middle]:
        own = x[rows.start : rows.stop]
        low = _rows_below_cut(len(rows), int(own.searchsorted(x[middle])), int(own.searchsorted(x[middle], "right")))
    return 0, x.item(rows.start + low - 1), rows[:low], rows[low:]


def _cut_scattered(z: Floats, rows: Indices, measured: list[int]) -> tuple[int, float, Indices, Indices]:
    candidates = [z[axis].take(rows) for axis in measured]
    widest = int(np.argmax([np.ptp(values) for values in candidates]))
    values, middle = candidates[widest], (rows.size - 1) // 2
    median = np.partition(values, middle)[middle]
    below, up_to = values < median, values <= median
    counts = int(np.count_nonzero(below)), int(np.count_nonzero(up_to))
    low = _rows_below_cut(rows.size, *counts)
    if low == counts[0]:
        return measured[widest], float(values[below].max()), rows.compress(below), rows.compress(~below)
    if low < counts[1]:  # the cut parts ties; the other predictors decide which go low, so that row order does not
        tied = np.flatnonzero(up_to & ~below)
        up_to[tied[np.lexsort(z[::-1, rows[tied]])[low - counts[0] :]]] = False
    return measured[widest], float(median), rows.compress(up_to), rows.compress(~up_to)


def grow(z: Floats, limits: list[tuple[float, float]], measured: list[int], most: int) -> KdTree:
    """Cut until no cell has more than `most` rows. One predictor must be sorted."""
    margins = [0.005 * (high - low or max(abs(low), 1.0) * 1e-10) for low, high in limits]
    box = [
        tuple(ends[side] + (2 * side - 1) * margin for ends, margin in zip(limits, margins, strict=True))
        for side in (0, 1)
    ]
    waiting: deque[Any] = deque([(range(z.shape[1]) if len(z) == 1 else np.arange(z.shape[1]), *box)])
    splits, boxes, leaves, corners = [], [], [], []
    while waiting:
        rows, low, high = waiting.popleft()
        boxes.append((low, high))
        if len(rows) > most:
            axis, cut, first, second = _cut_sorted(z[0], rows) if len(z) == 1 else _cut_scattered(z, rows, measured)
            if low[axis] < cut < high[axis]:
                splits.append((axis, len(boxes) + len(waiting)))
                waiting.append((first, low, (*high[:axis], cut, *high[axis + 1 :])))
                waiting.append((second, (*low[:axis], cut, *low[axis + 1 :]), high))
                continue
        splits.append((_LEAF, 0))
        leaves.append(rows)
        corners += [corner[::-1] for corner in itertools.product(*zip(low[::-1], high[::-1], strict=True))]
    vertices = sorted(set(corners))
    numbers, cells = dict(zip(vertices, itertools.count())), np.array(splits, np.intp)
    table = np.zeros((len(cells), 2 ** len(z)), np.intp)
    table[cells[:, 0] == _LEAF] = np.array([numbers[corner] for corner in corners]).reshape(len(leaves), -1)
    return KdTree(cells, np.array(boxes), table, np.array(vertices).T.copy(), leaves)


@helper
def _leaf_of(splits: Indices, boxes: Floats, point: Floats, upward: Any) -> int:
    """A point on a cut belongs to the low child, except on the axis `upward`."""
    cell = 0
    while splits[np.uint64(cell), 0] != _LEAF:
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


@functools.cache
def _blend_kernel(predictors: int) -> Callable[..., None]:
    size = predictors + 1  # slots of a vertex
    corner_count, end_count = 2**predictors, 2 * predictors

    @kernel
    def blend(splits: Indices, boxes: Floats, corners: Indices, at: Floats, start: int, point: Floats,
              slots: Indices, weights: Floats) -> None:  # fmt: skip
        """Fill in the slots and weights of the queries from `start` on."""
        factors = registers(end_count, 2)  # [2·axis + end]: on the value and on the slope
        cell = 0
        for i in range(len(slots)):
            same = i > 0  # queries often come in order
            for axis in range(predictors):
                point[axis] = t = at[axis, np.uint64(start + i)]
                same &= (t > boxes[cell, 0, axis]) & (t <= boxes[cell, 1, axis])
            cell = cell if same else _leaf_of(splits, boxes, point, np.intp(-1))
            for axis in range(predictors):
                at_low, at_high = _hermite(point[axis], boxes[cell, 0, axis], boxes[cell, 1, axis])
                factors[2 * axis], factors[2 * axis + 1] = join(at_low[0], at_low[1]), join(at_high[0], at_high[1])
            for corner in range(corner_count):
                first = corners[cell, corner] * size
                for j in range(size):
                    # With two predictors, the surface is the two joins of opposite edges less that of the corners.
                    weight = -1.0 if predictors == 2 else 1.0
                    for axis in range(predictors):
                        weight *= factors[2 * axis + (corner >> axis & 1)][int(j == axis + 1)]
                    slots[i, corner * size + j], weights[i, corner * size + j] = first + j, weight

            for edge in range(4 if predictors == 2 else 0):
                along, across, side = edge >> 1, 1 - (edge >> 1), edge & 1
                s, by_value, by_slope = point[across], factors[2 * across + side][0], factors[2 * across + side][1]
                point[across] = boxes[cell, side, across]
                other = _leaf_of(splits, boxes, point, across if side else -1)  # on the outer box, the cell itself
                point[across] = s
                low = max(boxes[cell, 0, along], boxes[other, 0, along])
                high = min(boxes[cell, 1, along], boxes[other, 1, along])
                ends = _hermite(point[along], low, high)
                for end in range(2):
                    own = (high if end else low) == boxes[cell, end, along]
                    first = 3 * corners[cell if own else other, end << along | (side if own else 1 - side) << across]
                    (value, slope), k = ends[end], 12 + 6 * edge + 3 * end
                    slots[i, k], weights[i, k] = first, by_value * value
                    slots[i, k + 1], weights[i, k + 1] = first + 1 + along, by_value * slope
                    slots[i, k + 2], weights[i, k + 2] = first + 1 + across, by_slope * value

    return blend


def blend(tree: KdTree, at: Floats, part: slice) -> tuple[Indices, Floats]:
    """[query, k]: the slots and the weights on them, for some of the queries `at`."""
    predictors = len(at)
    shape = part.stop - part.start, 2**predictors * (predictors + 1) + 24 * (predictors == 2)
    slots, weights = np.empty(shape, np.intp), np.empty(shape)
    _blend_kernel(predictors)(
        tree.splits, tree.boxes, tree.corners, at, part.start, np.empty(predictors), slots, weights
    )
    return slots, weights


@kernel
def weighted_sums(slots: Indices, weights: Floats, values: Floats, results: Floats) -> None:
    for i in range(len(slots)):
        result = 0.0
        for k in range(slots.shape[1]):
            result += weights[i, k] * values[np.uint64(slots[i, k])]
        results[i] = result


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
