"""R's k-d tree, at whose vertices LOESS is fitted. It depends on x alone."""

import itertools
from typing import NamedTuple

import numpy as np

from nearfit.core.jit import helper, kernel
from nearfit.core.threads import in_parallel
from nearfit.data.arrays import Floats, Indices

LEAF = -1


class KdTree(NamedTuple):
    splits: Indices  # [cell, (the axis of its cut or LEAF, its low child)]; the high child follows the low one
    boxes: Floats  # [cell, (low, high), predictor]
    corners: Indices  # [cell, corner]: a leaf's vertices; bit a of the corner says which end of axis a it is at
    vertices: Floats  # [predictor, vertex]
    order: Indices | None  # the rows, leaf by leaf; those of one predictor are in order already


def _rows_below_cut(count: int, below: int, up_to: int) -> int:
    """The cut nearest the median that parts no ties, or else the median. Ties with it are rows `below` to `up_to`."""
    middle = (count + 1) // 2
    nearest = up_to if up_to - middle <= middle - below else below
    return nearest if 0 < nearest < count else middle


_compiled_rows_below_cut = helper(_rows_below_cut)


@kernel
def _cut_sorted(x: Floats, most: int, splits: Indices, boxes: Floats, rows: Indices) -> int:
    """Cut the first cell and all its children. Return the number of cells, or 0 if there is no room for them."""
    cell, count = 0, 1
    while cell < count:
        start, stop = rows[cell, 0], rows[cell, 1]
        splits[cell, 0] = LEAF
        if stop - start > most:
            below = up_to = start + (stop - start - 1) // 2
            while below > start and x[below - 1] == x[up_to]:
                below -= 1
            while up_to < stop and x[up_to] == x[below]:
                up_to += 1
            middle = start + _compiled_rows_below_cut(stop - start, below - start, up_to - start)
            if boxes[cell, 0, 0] < x[middle - 1] < boxes[cell, 1, 0]:
                if count + 2 > len(splits):
                    return 0
                splits[cell, 0], splits[cell, 1] = 0, count
                for side in range(2):
                    rows[count, side], rows[count, 1 - side] = rows[cell, side], middle
                    boxes[count, side, 0], boxes[count, 1 - side, 0] = boxes[cell, side, 0], x[middle - 1]
                    count += 1
        cell += 1
    return count


def _grow_sorted(x: Floats, box: Floats, most: int) -> KdTree:
    room, count = 4 * x.size // (most + 1), 0
    while not count:
        room = 2 * room + 1
        splits, rows, boxes = np.zeros((room, 2), np.intp), np.zeros((room, 2), np.intp), np.empty((room, 2, 1))
        rows[0, 1], boxes[0] = x.size, box
        count = _cut_sorted(x, most, splits, boxes, rows)
    vertices = np.concatenate([box[0], boxes[:count, 1, 0][splits[:count, 0] == LEAF]])
    vertices.sort()
    return KdTree(splits[:count], boxes[:count], vertices.searchsorted(boxes[:count, :, 0]), vertices[None], None)


def _cut(z: Floats, rows: Indices, measured: list[int]) -> tuple[int, float, Indices, Indices]:
    """The axis on which the rows range widest, the place of the cut, and the rows on each side."""
    candidates = [z[axis].take(rows) for axis in measured]
    widest = int(np.argmax([values.max() - values.min() for values in candidates]))
    values, middle = candidates[widest], (rows.size - 1) // 2
    cut = np.partition(values, middle)[middle]
    below, low = values < cut, values <= cut
    counts = int(np.count_nonzero(below)), int(np.count_nonzero(low))
    wanted = _rows_below_cut(rows.size, *counts)
    if wanted == counts[0]:
        cut, low = values[below].max(), below
    elif wanted < counts[1]:  # the cut parts ties; the other predictors decide which go low, so row order does not
        tied = np.flatnonzero(low & ~below)
        low[tied[np.lexsort(z[::-1, rows[tied]])[wanted - counts[0] :]]] = False
    return measured[widest], float(cut), rows.take(np.flatnonzero(low)), rows.take(np.flatnonzero(~low))


def _grow_scattered(z: Floats, box: Floats, measured: list[int], most: int) -> KdTree:
    cells, splits, leaves = [(np.arange(z.shape[1]), box)], list[tuple[int, int]](), []
    while level := cells[len(splits) :]:
        each = in_parallel if level[0][0].size > 5000 else map
        cuts = each(lambda cell: _cut(z, cell[0], measured) if cell[0].size > most else None, level)
        for (rows, box), found in zip(level, cuts, strict=True):
            if found is None or not box[0, found[0]] < found[1] < box[1, found[0]]:
                splits.append((LEAF, 0))
                leaves.append(rows)
                continue
            axis, cut, *halves = found
            splits.append((axis, len(cells)))
            for side, half in enumerate(halves):
                cells.append((half, box.copy()))
                cells[-1][1][1 - side, axis] = cut
    boxes, table = np.array([box for _, box in cells]), np.array(splits, np.intp)
    sides = np.array(list(itertools.product((0, 1), repeat=len(z))))[:, ::-1]
    places = boxes[table[:, 0] == LEAF][:, sides, np.arange(len(z))]  # [leaf, corner, predictor]
    vertices, numbers = np.unique(places.reshape(-1, len(z)), axis=0, return_inverse=True)
    corners = np.zeros((len(table), len(sides)), np.intp)
    corners[table[:, 0] == LEAF] = numbers.reshape(len(leaves), -1)
    return KdTree(table, boxes, corners, vertices.T.copy(), np.concatenate(leaves))


def grow(z: Floats, limits: Floats, measured: list[int], most: int) -> KdTree:
    """Cut until no cell has more than `most` rows. `limits` is [(low, high), predictor]. One predictor is sorted."""
    margins = [0.005 * (high - low or max(abs(low), 1.0) * 1e-10) for low, high in limits.T.tolist()]
    box = limits + np.array([[-margin for margin in margins], margins])
    return _grow_sorted(z[0], box, most) if len(z) == 1 else _grow_scattered(z, box, measured, most)
