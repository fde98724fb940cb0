"""The direct engine: the definition, one query at a time.

It visits every row that carries weight, or the stand-ins of a tree's cells where those are as good. Its basis is
Lagrange's, on knots that it picks one by one: each at the point that weighs most in Σ K·w·Π(x - knot)² over the
knots before. That is Gauss-Jordan elimination with row pivoting (after Peters and Wilkinson, 1970): the sums stay
well conditioned across gaps, tight clusters and weights of any size, an outlier on one knot cannot leak to another,
and a term that the window cannot determine vanishes exactly.
"""

import math
from collections.abc import Callable

import numpy as np

from nearfit.core.jit import helper, kernel
from nearfit.core.lanes import aligned_empty, exp, keep_loops_rolled, load, load_first, splat, store, total, where
from nearfit.core.threads import blocks, in_parallel
from nearfit.data.arrays import Bits, Floats, Indices
from nearfit.local.engines.cells import Tree
from nearfit.local.engines.chebyshev import NODES, ORDER
from nearfit.local.engines.flags import Flag
from nearfit.local.engines.shapes import RIM, Kernel, compiled_reach, compiled_weight
from nearfit.local.engines.sums import Points, Sums, Task, Windows, packed_slots, padded

_WIDTH = 8
_BLOCK, _VISITS = 512, 150_000  # the most queries in a task, and the rows that make one worth a thread

# Gaussian weights are taken relative to the anchor, the farthest of the degree + 1 nearest points. Nearer points
# that outweigh it by e¹⁴⁰ are interpolated whatever their weight, and points e³⁰⁰ times lighter decide nothing.
_HEAVIEST = 140.0
DEEPEST = 300.0

_LOW, _HOLE_LOW, _HOLE_HIGH, _HIGH = range(4)  # a window is the points from low to high, less its hole
_ANCHOR, _SHIFT, _SHARPNESS, _RADIUS = range(4)  # shift = anchor - query; sharpness = 1/bandwidth
_OFFSET, _WEIGHT, _COLUMNS = range(3)  # rows of the work array; the basis follows the columns
_EMPTY_WINDOW, _LOWER_DEGREE = int(Flag.EMPTY_WINDOW), int(Flag.LOWER_DEGREE)


@helper
def count_below(x: Floats, bound: float) -> int:
    low, high = 0, x.size
    while low < high:
        middle = (low + high) // 2
        below = x[middle] < bound
        low, high = (middle + 1 if below else low), (high if below else middle)
    return low


@kernel
def _frame(x: Floats, at: Floats, bandwidth: Floats, trim: float, holes: Floats, degree: int, depth: float,
           bounds: Indices, frames: Floats, flags: Bits) -> None:  # fmt: skip
    """Find each query's points and anchor. The Gaussian kernel has a `trim` of 0: it ends e^depth below the anchor."""
    keep_loops_rolled()
    for i in range(at.size):
        query, sharpness = at[i], 1 / bandwidth[i]
        hole_low = count_below(x, holes[i, 0] if holes.size else query)
        hole_high = count_below(x, np.nextafter(holes[i, 1], np.inf)) if holes.size else hole_low
        low, high, anchor = hole_low, hole_high, query
        for _ in range(1 if trim else degree + 1):
            if low > 0 and (high == x.size or query - x[low - 1] <= x[high] - query):
                low, anchor = low - 1, x[low - 1]
            elif high < x.size:
                high, anchor = high + 1, x[high]
        distance, radius = abs(anchor - query), compiled_reach(query, bandwidth[i], trim)
        if not trim:
            radius = math.hypot(distance, bandwidth[i] * math.sqrt(2 * depth))
        elif not query - radius < anchor < query + radius:  # no point has weight, so the nearest ones weigh equally
            radius, sharpness, flags[i] = distance + RIM * (abs(query) + distance), 0.0, _EMPTY_WINDOW
        bounds[i, _LOW] = min(low, count_below(x, np.nextafter(query - radius, np.inf)))
        bounds[i, _HIGH] = max(high, count_below(x, query + radius))
        bounds[i, _HOLE_LOW], bounds[i, _HOLE_HIGH] = hole_low, hole_high
        frames[i, _ANCHOR], frames[i, _SHIFT] = anchor, anchor - query
        frames[i, _SHARPNESS], frames[i, _RADIUS] = sharpness, radius


@helper
def _stands_in(distance: float, half: float, anchor: float, compact: bool, depth: float) -> bool:
    """Whether the kernel is a polynomial on a cell, to 1e-15 or to e^-depth. Lengths are in bandwidths."""
    if compact:  # near the rim, rounding at one end of the cell would drown the weights at the other
        return half <= 1 / 8 and distance + 3 * half <= 1
    near = max(distance - half, 0.0)
    slack = max((near * near - anchor * anchor) / 2 - depth + 34, 0.0) / ORDER
    # The relative error of interpolating the Gaussian is about (half·√(distance² + 9)/13)¹⁶.
    return half * math.sqrt(distance * distance + 9) <= 1.5 * (1 + slack + slack * slack / 2)


@helper
def _gather(x: Floats, columns: Floats, leaf: int, cells: Floats, stand_ins: Floats, start: int, stop: int,
            anchor: float, shift: float, sharpness: float, compact: bool, depth: float,
            work: Floats, count: int) -> int:  # fmt: skip
    """Append points `start` to `stop` to `work`, as the largest cells that may stand in. Return the new count."""
    while start < stop:
        size = 0
        if leaf and start % leaf == 0:
            first = start // leaf
            size = first & -first if first else 1 << 30
            while size:
                if start + size * leaf <= stop:
                    cell = 2 * first + size - 1
                    offset, half = cells[cell, 0] - anchor, cells[cell, 1]
                    distance = abs(offset + shift) * sharpness
                    if half < np.inf and _stands_in(distance, half * sharpness, shift * sharpness, compact, depth):
                        break
                size //= 2
        end = start + size * leaf if size else min(stop, start - start % leaf + leaf) if leaf else stop
        added = ORDER if size else end - start
        if count + added + _WIDTH <= work.shape[1]:
            if size:
                store(work, (_OFFSET, count), offset + half * load(NODES, 0, ORDER))
                for column in range(columns.shape[0]):
                    store(work, (_COLUMNS + column, count), load(stand_ins, (cell, column, 0), ORDER))
            else:
                for k in range(0, added, _WIDTH):
                    left = added - k
                    store(work, (_OFFSET, count + k), load_first(x, start + k, _WIDTH, left) - anchor)
                    for column in range(columns.shape[0]):
                        values = load_first(columns, (column, start + k), _WIDTH, left)
                        store(work, (_COLUMNS + column, count + k), values)
        start, count = end, count + added
    return count


@helper
def _weigh(work: Floats, count: int, shift: float, sharpness: float, inner: int, outer: int) -> float:
    """Fill in the kernel weights, and return the weight at the query itself."""
    for k in range(0, count, _WIDTH):
        offset = load(work, (_OFFSET, k), _WIDTH)
        if inner:
            weight = compiled_weight((offset + shift) * sharpness, inner, outer)
        else:  # (anchor's distance² - distance²)/2, factored so that nothing cancels far from the data
            exponent = offset * sharpness * ((offset + 2 * shift) * (-sharpness / 2))
            exponent = where(exponent > -2 * DEEPEST, exponent, where(abs(offset) > 0, -2 * DEEPEST, 0.0))
            weight = exp(where(exponent < _HEAVIEST, exponent, _HEAVIEST))
        store(work, (_WEIGHT, k), weight)
    return 1.0 if inner else math.exp(min((shift * sharpness) * (shift * sharpness) / 2, _HEAVIEST))


@helper
def _heaviest(work: Floats, count: int, term: int) -> float:
    """The offset of the point with the largest K·w·φ², or NaN if φ vanishes at them all."""
    largest, place = splat(0.0, _WIDTH), splat(np.nan, _WIDTH)
    for k in range(0, count, _WIDTH):
        phi = load(work, (term, k), _WIDTH)
        mass = load(work, (_WEIGHT, k), _WIDTH) * load(work, (_COLUMNS, k), _WIDTH) * phi * phi
        place = where(mass > largest, load(work, (_OFFSET, k), _WIDTH), place)
        largest = where(mass > largest, mass, largest)
    best = 0
    for lane in range(_WIDTH):
        best = lane if largest[lane] > largest[best] else best
    return float(place[best])


@kernel
def _sum_windows(x: Floats, columns: Floats, leaf: int, cells: Floats, stand_ins: Floats, bounds: Indices,
                 frames: Floats, unit: Floats, inner: int, outer: int, depth: float, slots: Indices, work: Floats,
                 sums: Floats, basis: Floats, peak: Floats, flags: Bits) -> int:  # fmt: skip
    """Fill in the sums and return 0, or return the room that `work` would need."""
    keep_loops_rolled()
    terms, phi = len(slots), _COLUMNS + columns.shape[0]
    knots = phi + terms
    for i in range(len(bounds)):
        anchor, shift, sharpness = frames[i, _ANCHOR], frames[i, _SHIFT], frames[i, _SHARPNESS]
        count = 0 * i  # a literal would make Numba compile the helpers twice
        for side in range(2):
            count = _gather(x, columns, leaf, cells, stand_ins, bounds[i, 2 * side], bounds[i, 2 * side + 1],
                            anchor, shift, sharpness, inner > 0, depth, work, count)  # fmt: skip
        if count + _WIDTH > work.shape[1]:
            return count + _WIDTH
        for row in range(phi):
            store(work, (row, count), splat(0.0, _WIDTH))
        peak[i] = _weigh(work, count, shift, sharpness, inner, outer)

        scale, rank = 1 / unit[i], 0
        for k in range(0, count, _WIDTH):
            store(work, (phi, k), splat(1.0, _WIDTH))
        for j in range(terms):
            basis[0, j, i] = j == 0
        while rank < terms:
            knot = _heaviest(work, count, phi + rank)
            for a in range(rank):
                if abs(knot - work[knots, a]) <= RIM * abs(anchor + knot):
                    knot = np.nan
            if knot != knot:
                flags[i] |= _LOWER_DEGREE
                break
            work[knots, rank] = knot
            for a in range(min(rank + 2, terms)):  # the earlier terms gain a zero at this knot, and the next one too
                if a != rank:
                    source = min(a, rank)
                    for k in range(0, count, _WIDTH):
                        factor = (load(work, (_OFFSET, k), _WIDTH) - knot) * scale
                        store(work, (phi + a, k), load(work, (phi + source, k), _WIDTH) * factor)
                    for j in range(terms - 1, -1, -1):
                        lower = basis[source, j - 1, i] if j else 0.0
                        basis[a, j, i] = lower - (knot + shift) * scale * basis[source, j, i]
            rank += 1

        for column in range(columns.shape[0]):
            for a in range(rank):
                for b in range(a, a + 1 if column == 1 else rank):
                    running = splat(0.0, _WIDTH)
                    for k in range(0, count, _WIDTH):
                        weight = load(work, (_WEIGHT, k), _WIDTH)
                        term = weight * load(work, (_COLUMNS + column, k), _WIDTH) * load(work, (phi + a, k), _WIDTH)
                        if column != 1:
                            term *= load(work, (phi + b, k), _WIDTH)
                        running += term * weight if column > 1 else term
                    sums[column, a if column == 1 else slots[a, b], i] = total(running)
    return 0


def plan(points: Points, windows: Windows, shape: Kernel, degree: int, depth: float,
         tree_for: Callable[[int], Tree]) -> list[Task]:  # fmt: skip
    """`tree_for` is told how many rows the windows hold in all.

    Gaussian weights below e^-depth of the anchor's are left out, and counted as error unless `depth` is DEEPEST.
    """
    count, terms, x = windows.at.size, degree + 1, points.x
    bounds, frames, flags = np.empty((count, 4), np.intp), np.empty((count, 4)), np.zeros(count, np.uint8)
    trim = shape.trim if shape.compact else 0.0
    holes = np.empty((0, 2)) if windows.holes is None else windows.holes

    def frame(part: slice) -> None:
        _frame(x, windows.at[part], windows.bandwidth[part], trim, holes[part], degree, depth,
               bounds[part], frames[part], flags[part])  # fmt: skip

    in_parallel(frame, blocks(count, 64 * _BLOCK))
    low, high = bounds[:, _LOW], bounds[:, _HIGH]
    lengths = high - low
    visits = int(lengths.sum())
    tree, slots = tree_for(visits), packed_slots(terms)
    extent = x[high - 1] - x[low]
    unit = np.where(extent > 0, extent, 1.0)
    error = None if shape.compact else _gaussian_error(points, bounds, frames, unit, degree, depth)

    def task(part: slice) -> Task:
        lanes = padded(size := part.stop - part.start)
        sums = np.zeros((len(points.columns), terms * (terms + 1) // 2 + 1, lanes))
        basis, peak = np.zeros((terms, terms, lanes)), np.ones(lanes)
        room = min(int(lengths[part].max()), 2048 if tree.leaf else x.size)
        while room:
            work = aligned_empty(_COLUMNS + len(points.columns) + terms + 1, padded(room + room // 4 + ORDER))
            room = _sum_windows(x, points.columns, *tree, bounds[part], frames[part], unit[part], shape.inner,
                                shape.outer, depth, slots, work, sums, basis, peak, flags[part])  # fmt: skip
        if error is not None:
            sums[:, -1, :size] = np.multiply.outer(points.magnitudes, error[part])
        yield Sums(part, sums, slots, basis, unit[part], peak, flags[part])

    return [task(part) for part in blocks(count, min(_BLOCK, max(16, count * _VISITS // max(visits, 1), count // 64)))]


def _gaussian_error(points: Points, bounds: Indices, frames: Floats, unit: Floats, degree: int, depth: float) -> Floats:
    """A bound on what each window omits, as a share of the magnitude of a whole column."""
    radius = frames[:, _RADIUS]
    largest_factor = np.clip(np.minimum(2 * radius, points.x[-1] - points.x[0]) / unit, 1, 1e20)
    error: Floats = largest_factor ** (2 * degree) * (math.exp(-depth) if depth < DEEPEST else 0)
    if points.grain is not None:  # far out, the kernel is too steep for stand-ins that cannot be opened
        steepness = radius * frames[:, _SHARPNESS] * frames[:, _SHARPNESS]
        before = np.append(0, np.cumsum(points.grain > 0))
        error[(steepness * points.grain.max() > 2.4) & (before[bounds[:, _HIGH]] > before[bounds[:, _LOW]])] = 1e200
    return error
