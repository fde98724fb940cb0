"""R's k-d tree, at whose vertices LOESS is fitted. It depends on x alone."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from nearfit.core.jit import helper, kernel
from nearfit.core.ranks import median
from nearfit.core.threads import in_parallel
from nearfit.data.arrays import Floats, Indices

LEAF = -1
_START, _STOP, _MIDDLE = range(3)  # of a cell's rows; the middle, the first row of its high child, is 0 until it is cut
_WORTH_A_THREAD = 5000  # rows of a cell
_GOLDEN = 0.6180339887498949


class KdTree(NamedTuple):
    splits: Indices  # [cell, (the axis of its cut or LEAF, its low child)]; the high child follows the low one
    boxes: Floats  # [cell, (low, high), predictor]
    corners: Indices  # [cell, corner]: a leaf's vertices; bit a of the corner says which end of axis a it is at
    vertices: Floats  # [predictor, vertex]
    order: Indices | None  # the rows, leaf by leaf; those of one predictor are in order already


@helper
def _rows_below_cut(count: int, below: int, up_to: int) -> int:
    """The cut nearest the median that parts no ties, or else the median. Ties with it are rows `below` to `up_to`."""
    middle = (count + 1) // 2
    nearest = up_to if up_to - middle <= middle - below else below
    return nearest if 0 < nearest < count else middle


@helper
def _cut_sorted(x: Floats, start: int, stop: int) -> tuple[int, float, int]:
    """As `_cut_scattered`, for rows that need not move."""
    below = up_to = start + (stop - start - 1) // 2
    while below > start and x[below - 1] == x[up_to]:
        below -= 1
    while up_to < stop and x[up_to] == x[below]:
        up_to += 1
    middle = start + _rows_below_cut(stop - start, below - start, up_to - start)
    return 0, x[middle - 1], middle


@helper
def _widest(z: Floats, measured: Indices, start: int, stop: int) -> int:
    """The first of the axes on which some rows range widest."""
    widest, most = measured[0], 0.0
    for axis in measured:
        low = high = z[axis, start]
        for value in z[axis, start:stop]:
            low, high = min(low, value), max(high, value)
        if high - low > most:
            widest, most = axis, high - low
    return int(widest)


@kernel
def _cut_scattered(z: Floats, measured: Indices, spare: Floats, places: Indices, start: int, stop: int,
                   may_part_ties: bool) -> tuple[int, float, int]:  # fmt: skip
    """Move columns `start` to `stop` to their sides of a cut. Return its axis, its place, and the first high row.

    If it would part ties, the first of them go low. Unless it may, nothing moves, and no row is low.
    """
    axis = _widest(z, measured, start, stop)
    values, spare, places = z[axis, start:stop], spare[start:stop], places[start:stop]
    for i in range(values.size):  # shuffled, since selection is slow on some regular orders
        other = np.uint64((i * _GOLDEN - np.floor(i * _GOLDEN)) * i)
        spare[i], spare[other] = spare[other], values[i]
    cut, under, below, up_to = median(spare), -np.inf, 0, 0
    for value in values:
        below, up_to = below + (value < cut), up_to + (value <= cut)
        under = max(under, value if value < cut else -np.inf)
    wanted = _rows_below_cut(values.size, below, up_to)
    if below < wanted < up_to and not may_part_ties:
        return axis, cut, start

    low, high, ties = 0, wanted, wanted - below
    for i in range(values.size):
        goes_low = (values[i] < cut) | ((values[i] == cut) & (ties > 0))
        places[i] = low if goes_low else high
        low, high, ties = low + goes_low, high + 1 - goes_low, ties - (values[i] == cut)
    for line in range(len(z)):
        values = z[line, start:stop]
        for i in range(values.size):
            spare[np.uint64(places[i])] = values[i]
        for i in range(values.size):
            values[i] = spare[i]
    return axis, under if wanted == below else cut, start + wanted


@functools.cache
def _branch_kernel(is_sorted: bool) -> Callable[..., tuple[int, int]]:
    @kernel
    def branch(z: Floats, measured: Indices, spare: Floats, places: Indices, most: int, splits: Indices, boxes: Floats,
               rows: Indices, cuts: Floats, cell: int, count: int) -> tuple[int, int]:  # fmt: skip
        """Give children to the cells from `cell` on. Return the first that must wait, and the number of cells.

        A cell waits for room or, on several predictors, for its cut, if that is worth a thread or would part ties.
        """
        while cell < count <= len(splits) - 2:
            start, stop = rows[cell, _START], rows[cell, _STOP]
            axis, cut, middle = splits[cell, 0], cuts[cell], rows[cell, _MIDDLE]
            if stop - start > most and not middle:
                if is_sorted:
                    axis, cut, middle = _cut_sorted(z[0], start, stop)
                elif stop - start <= _WORTH_A_THREAD:
                    axis, cut, middle = _cut_scattered(z, measured, spare, places, start, stop, count < 0)
                if middle <= start:
                    break
            splits[cell, 0] = LEAF
            if middle and boxes[cell, 0, axis] < cut < boxes[cell, 1, axis]:
                splits[cell, 0], splits[cell, 1] = axis, count
                for side in range(2):
                    for each in range(boxes.shape[2]):
                        boxes[count, 0, each], boxes[count, 1, each] = boxes[cell, 0, each], boxes[cell, 1, each]
                    rows[count, side], rows[count, 1 - side] = rows[cell, side], middle
                    boxes[count, 1 - side, axis] = cut
                    count += 1
            cell += 1
        return cell, count

    return branch


def _cells(z: Floats, box: Floats, measured: Indices, most: int) -> tuple[Indices, Floats]:
    """The splits and the boxes. Unless the rows are sorted, they are moved, leaf by leaf."""
    is_sorted, size = len(z) == 1, z.shape[1]
    room, spare = 4 * size // (most + 1) + 3, 0 if is_sorted else size
    splits, rows = np.zeros((room, 2), np.intp), np.zeros((room, 3), np.intp)
    boxes, cuts = np.empty((room, *box.shape)), np.empty(room)
    rows[0, _STOP], boxes[0] = size, box
    arrays = z, measured, np.empty(spare), np.empty(spare, np.intp)

    def cut(cell: int) -> None:
        start, stop, middle = rows[cell].tolist()
        if stop - start > most and not middle and not is_sorted:
            found = _cut_scattered(*arrays, start, stop, False)
            if found[2] == start:  # the other predictors decide which ties go low, so that the input's order does not
                tied = z[:, start:stop]
                tied[:] = tied[:, np.lexsort(tied[::-1])]
                found = _cut_scattered(*arrays, start, stop, True)
            splits[cell, 0], cuts[cell], rows[cell, _MIDDLE] = found

    waiting, count = 0, 1
    while True:
        waiting, count = _branch_kernel(is_sorted)(*arrays, most, splits, boxes, rows, cuts, waiting, count)
        if waiting == count:
            return splits[:count], boxes[:count]
        if count > len(splits) - 2:
            splits, boxes, rows, cuts = (
                np.concatenate([each, np.zeros_like(each)]) for each in (splits, boxes, rows, cuts)
            )
        elif rows[waiting, _STOP] - rows[waiting, _START] > _WORTH_A_THREAD:
            in_parallel(cut, range(waiting, count))
        else:
            cut(waiting)


@functools.cache
def _ends_of_corners(predictors: int) -> Indices:
    """[predictor, corner]: its place in a flattened box."""
    axes = np.arange(predictors)[:, None]
    return (np.arange(1 << predictors) >> axes & 1) * predictors + axes


def _vertices(leaves: Floats) -> tuple[Floats, Indices]:
    """The distinct corners of some boxes, and [box, corner]: the number of each."""
    predictors = leaves.shape[2]
    corners = leaves.reshape(len(leaves), -1).T[_ends_of_corners(predictors)].reshape(predictors, -1)
    ordered = corners.take(order := np.lexsort(corners), axis=1)
    is_new, numbers = np.ones(order.size, np.bool_), np.empty(order.size, np.intp)
    np.logical_or.reduce(ordered[:, 1:] != ordered[:, :-1], out=is_new[1:])
    numbers[order] = is_new.cumsum() - 1
    return ordered.compress(is_new, axis=1), numbers.reshape(-1, len(leaves)).T


def grow(z: Floats, limits: Floats, measured: list[int], most: int) -> KdTree:
    """Cut until no cell has more than `most` rows. `limits` is [(low, high), predictor]. One predictor is sorted."""
    margins = [0.005 * (high - low or max(abs(low), 1.0) * 1e-10) for low, high in limits.T.tolist()]
    box = limits + np.array([[-margin for margin in margins], margins])
    numbered = z if len(z) == 1 else np.concatenate([z, np.arange(z.shape[1], dtype=np.float64)[None]])
    splits, boxes = _cells(numbered, box, np.array(measured, np.intp), most)
    is_leaf = splits[:, 0] == LEAF
    if len(z) == 1:
        line = np.concatenate([box[0], boxes[:, 1, 0][is_leaf]])
        line.sort()
        return KdTree(splits, boxes, line.searchsorted(boxes[:, :, 0]), line[None], None)
    corners = np.zeros((len(splits), 1 << len(z)), np.intp)
    vertices, corners[is_leaf] = _vertices(boxes[is_leaf])
    return KdTree(splits, boxes, corners, vertices, numbered[-1].astype(np.intp))
