"""The sweep engine: running power sums over sorted rows, for compact kernels.

On each side of a query such a kernel is a polynomial in the offset, so its sums are combinations of the power
sums Σ c·tᵖ (Seifert and others, 1994). Queries go in groups of eight, one to a lane:

    rows:   | fringe |   left core   | fringe |   right core   | fringe |
    edges:  0        1               2        3                4        5

A core lies inside the window, and on the same side, for the whole group. Its power sums are kept about a centre
near the queries, updated as the edges move, and shifted to each query. The few fringe rows are weighed one by one.
"""

import functools
import itertools
import math
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from nearfit.core.jit import helper, kernel
from nearfit.core.lanes import Lanes, join, keep_loops_rolled, load, load_first, registers, splat, store, where
from nearfit.core.threads import blocks, in_parallel
from nearfit.data.arrays import Floats, Indices
from nearfit.local.engines.shapes import EPSILON, Kernel, compiled_reach, compiled_weight
from nearfit.local.engines.sums import Points, Sums, Task, Windows, padded

Edges = NDArray[np.int32]  # [group, 6]

_GROUP = 8
_BLOCK = 1024  # groups whose sums are solved together, while they are in the cache
NO_LEAVES = 1 << 40, np.empty((0, 2)), np.empty((0, 2, 2, 1))
FEW_ROWS = 4096  # among so few, leaves save less than it takes to make them
_SMALL = 48  # a window of fewer rows is all fringe

# A segment is a run of groups that share a centre. A shift from the centre magnifies the rounding of the p-th
# power by up to stretchᵖ, where the stretch is (farthest row + shift)/bandwidth, so a segment ends at a limit.
_STRETCH = 1.65
_LEAD = 0.3  # the centre lies this many bandwidths past the segment's first query
_TYPICAL_STRETCH = 1.3  # over the rows of a window, for the error estimate

_BINOMIAL = np.array([[math.comb(n, k) for n in range(32)] for k in range(32)], np.float64)  # [k, n]


@kernel
def _plan(x: Floats, at: Floats, bandwidth: Floats, trim: float, edges: Edges, frames: Floats) -> None:
    """Find each group's edges, and its segment's centre and 1/unit. A group without cores has a centre of NaN."""
    keep_loops_rolled()
    centre = scale = farthest = np.nan
    for group in range(len(edges)):
        first, last = group * _GROUP, min(group * _GROUP + _GROUP, at.size) - 1
        left_least = right_least = narrowest = np.inf
        left_most = right_most = -np.inf
        for i in range(first, last + 1):
            radius = compiled_reach(at[i], bandwidth[i], trim)
            left_least, left_most = min(left_least, at[i] - radius), max(left_most, at[i] - radius)
            right_least, right_most = min(right_least, at[i] + radius), max(right_most, at[i] + radius)
            narrowest = min(narrowest, bandwidth[i])
        bounds = (left_least, min(left_most, at[first]), at[first], at[last], max(right_least, at[last]), right_most)
        for k in range(6):
            edge, bound = np.intp(edges[max(group - 1, 0), k]), bounds[k]
            while edge > 0 and x[edge - 1] >= bound:
                edge -= 1
            while edge + 64 < x.size and x[edge + 64] < bound:
                edge += 64
            while edge < x.size and x[edge] < bound:
                edge += 1
            on_left_rim = k == 1 and edge < x.size and x[edge] == bound < at[first]
            edges[group, k] = edge + on_left_rim

        for fresh in False, True:
            if fresh:
                centre, scale, farthest = at[first] + _LEAD * narrowest, 1 / narrowest, 0.0
            farthest = max(farthest, centre - bounds[1], bounds[4] - centre)
            if farthest + max(centre - at[first], at[last] - centre) <= _STRETCH * narrowest:
                break
        else:
            centre = np.nan
        if edges[group, 5] - edges[group, 0] < _SMALL:
            centre = np.nan
        frames[group, 0], frames[group, 1] = centre, scale


@helper
def _first_powers(t: float, factor: float) -> tuple[Lanes, float]:
    """factor·(1, t, t², t³), and t⁴, which steps on to the next four."""
    pair = join(factor, factor * t)
    return join(pair, pair * (t * t)), (t * t) * (t * t)


@functools.cache
def core_kernel(width: int) -> Callable[..., None]:
    """Fixed sizes let the sums live in registers, so each size has its own kernel."""
    quads, stride = width // 4, 2 * width + 4  # `running` has a stretch for each side and column,
    offsets = 4 * stride + width  # and then room for the powers of a leaf's offset, after as many zeros

    @kernel
    def sum_cores(x: Floats, columns: Floats, edges: Edges, frames: Floats, start: int, leaf: int,
                  leaf_frames: Floats, leaves: Floats, running: Floats, cores: Floats) -> None:  # fmt: skip
        """cores[group, side, column] = Σ c·tᵖ for p < width, and then Σ|c| over all rows added or removed.

        `running` carries these, and their rounding errors, from group to group. `leaves` holds them for every
        run of `leaf` rows, about its own centre, which makes long steps cheap.
        """
        one, other = registers(quads, 4), registers(quads, 4)  # the change in each column's sums
        for group in range(start, start + len(cores)):
            centre, scale = frames[group, 0], frames[group, 1]
            fresh = group == 0 or centre != frames[group - 1, 0]
            if fresh:
                for k in range(0, running.size, 4):
                    store(running, k, splat(0.0, 4))
            for side in range(2 if centre == centre else 0):
                low, high = edges[group, 2 * side + 1], edges[group, 2 * side + 2]
                old_low = low if fresh else edges[group - 1, 2 * side + 1]
                old_high = low if fresh else edges[group - 1, 2 * side + 2]
                handled = splat(0.0, 2)
                for k in range(quads):
                    one[k] = other[k] = splat(0.0, 4)
                for gained_from, gained_to in ((low, old_low), (old_high, high)):  # rows are lost if these are reversed
                    sign = 1.0 if gained_from <= gained_to else -1.0
                    i, end = min(gained_from, gained_to), max(gained_from, gained_to)
                    while i < end:
                        stop = min(end, (i | (leaf - 1)) + 1)
                        if stop - i == leaf:  # (offset + ratio·t)ᵖ by the binomial theorem
                            which, factor = i // leaf, sign
                            terms, step = _first_powers((leaf_frames[which, 0] - centre) * scale, 1.0)
                            for k in range(quads):
                                store(running, offsets + 4 * k, terms)
                                terms *= step
                            for j in range(width):
                                for k in range(quads):
                                    terms = load(_BINOMIAL, (j, 4 * k), 4) * load(running, offsets + 4 * k - j, 4)
                                    one[k] += factor * leaves[which, 0, 0, j] * terms
                                    other[k] += factor * leaves[which, 0, 1, j] * terms
                                factor *= scale / leaf_frames[which, 1]
                            handled += join(leaves[which, 0, 0, width], leaves[which, 0, 1, width])
                        else:
                            for row in range(np.uint64(i), np.uint64(stop)):
                                terms, step = _first_powers((x[row] - centre) * scale, sign)
                                for k in range(quads):
                                    one[k] += columns[0, row] * terms
                                    other[k] += columns[1, row] * terms
                                    terms *= step
                                handled += abs(join(columns[0, row], columns[1, row]))
                        i = stop
                for column in range(2):  # Kahan's addition keeps rounding from building up along the segment
                    at = (2 * side + column) * stride
                    for k in range(quads):
                        before = load(running, at + 4 * k, 4)
                        change = (other[k] if column else one[k]) + load(running, at + width + 4 * k, 4)
                        after = before + change
                        store(running, at + 4 * k, after)
                        store(running, at + width + 4 * k, change - (after - before))
                        store(cores, (group - start, side, column, 4 * k), after)
                    running[at + 2 * width] += handled[column]
                    cores[group - start, side, column, width] = running[at + 2 * width]

    return sum_cores


@functools.cache
def window_kernel(inner: int, outer: int, moments: int, other_moments: int) -> Callable[..., None]:
    width = _width(inner * outer + moments)
    rounding = (1 + _TYPICAL_STRETCH**inner) ** outer * _STRETCH ** (moments - 1)

    @kernel
    def sum_windows(x: Floats, columns: Floats, at: Floats, bandwidth: Floats, trim: float, edges: Edges,
                    frames: Floats, cores: Floats, sums: Floats) -> None:  # fmt: skip
        """sums[column, j] = Σ (1 - |u|^inner)^outer·c·uʲ, and then their error."""
        one, other = registers(moments, _GROUP), registers(moments, _GROUP)
        shifts, steps = registers(width, _GROUP), registers(width, _GROUP)
        for group in range(len(cores)):
            first, centre, scale = group * _GROUP, frames[group, 0], frames[group, 1]
            query = load_first(at, first, _GROUP, at.size - first)
            radius = load_first(bandwidth, first, _GROUP, at.size - first)
            sharpness, radius = 1 / radius, compiled_reach(query, radius, trim)
            error = splat(0.0, 2)
            for j in range(moments):
                one[j] = other[j] = splat(0.0, _GROUP)

            if centre == centre:
                shift, ratio = (centre - query) * scale, sharpness / scale  # u = ratio·(t + shift)
                step = -1 * ratio * ratio * ratio if inner == 3 else -1 * ratio * ratio
                shifts[0] = steps[0] = splat(1.0, _GROUP)
                for m in range(outer):
                    steps[m + 1] = steps[m] * step
                for p in range(inner * outer):
                    shifts[p + 1] = shifts[p] * shift
                for p in range(inner * outer + 1):
                    # The kernel's coefficient of tᵖ. On the left, odd powers of |u| change sign.
                    left = right = splat(0.0, _GROUP)
                    for m in range(outer, -1, -1):
                        if inner * m >= p:
                            term = _BINOMIAL[m, outer] * _BINOMIAL[p, inner * m] * shifts[inner * m - p] * steps[m]
                            left, right = left - term if inner * m % 2 else left + term, right + term
                    for j in range(moments):
                        one[j] = one[j] + left * cores[group, 0, 0, p + j] + right * cores[group, 1, 0, p + j]
                        if j < other_moments:
                            other[j] = other[j] + left * cores[group, 0, 1, p + j] + right * cores[group, 1, 1, p + j]
                for done in range(1, moments):  # from powers of t to powers of u
                    for j in range(moments - 1, 0, -1):
                        if j >= done:
                            one[j] += shift * one[j - 1]
                            other[j] += shift * other[j - 1]
                factor = ratio
                for j in range(1, moments):
                    one[j], other[j], factor = one[j] * factor, other[j] * factor, factor * ratio
                error += rounding * join(cores[group, 0, 0, width] + cores[group, 1, 0, width],
                                         cores[group, 0, 1, width] + cores[group, 1, 1, width])  # fmt: skip

            for fringe in range(3 if centre == centre else 1):
                low, high = edges[group, 2 * fringe], edges[group, 2 * fringe + 1 if centre == centre else 5]
                size = splat(0.0, 2)
                for row in range(np.uint64(low), np.uint64(high)):
                    u = (x[row] - query) * sharpness
                    inside = (x[row] > query - radius) & (x[row] < query + radius)
                    term = where(inside, compiled_weight(u, inner, outer), 0.0)
                    for j in range(moments):
                        one[j] += columns[0, row] * term
                        if j < other_moments:
                            other[j] += columns[1, row] * term
                        term *= u
                    size += abs(join(columns[0, row], columns[1, row]))
                error += size * (4 + math.sqrt(max(high - low, 0)) / 4)

            for j in range(moments):
                store(sums, (0, j, first), one[j])
                if j < other_moments:
                    store(sums, (1, j, first), other[j])
            store(sums, (0, moments, first), splat(EPSILON * error[0], _GROUP))
            store(sums, (1, moments, first), splat(EPSILON * error[1], _GROUP))

    return sum_windows


def _width(count: int) -> int:
    return -(-count // 4) * 4


@functools.cache
def powers_of_u(terms: int) -> tuple[Indices, Floats, Floats]:
    """The slots, basis and peak of plain powers of u."""
    size = padded(_BLOCK * _GROUP)
    return (np.add.outer(range(terms), range(terms)), np.repeat(np.eye(terms)[:, :, None], size, axis=2), np.ones(size))


def new_state(width: int) -> Floats:
    """The `running` of a core kernel."""
    return np.zeros(10 * width + 16)


class _Cores:
    """The power sums of two columns."""

    def __init__(self, x: Floats, columns: Floats, width: int, leaf: int) -> None:
        self.x, self.columns, self.width = x, columns, width
        self.leaves: tuple[int, Floats, Floats] = NO_LEAVES
        if leaf:
            starts = np.arange(0, x.size - leaf + 1, leaf, dtype=np.int32)
            edges = starts[:, None] + leaf * (np.arange(6, dtype=np.int32) > 1).astype(np.int32)
            half = (x[starts + leaf - 1] - x[starts]) / 2
            frames = np.column_stack([x[starts] + half, 1 / half])
            parts = blocks(starts.size, _BLOCK * 64 // leaf + 1)
            leaves = in_parallel(lambda part: self.of(edges, frames, part, new_state(width)), parts)
            self.leaves = leaf, frames, np.concatenate(leaves)

    def of(self, edges: Edges, frames: Floats, groups: slice, state: Floats) -> Floats:
        cores = np.empty((groups.stop - groups.start, 2, 2, self.width + 1))
        core_kernel(self.width)(self.x, self.columns, edges, frames, groups.start, *self.leaves, state, cores)
        return cores


def groups_of(x: Floats, windows: Windows, trim: float) -> tuple[Edges, Floats]:
    """The edges and the frame of each group of queries."""
    groups = -(-windows.at.size // _GROUP)
    edges, frames = np.zeros((groups, 6), np.int32), np.empty((groups, 2))

    def plan(part: slice) -> None:
        queries = slice(_GROUP * part.start, _GROUP * part.stop)
        if part.start:
            at, bandwidth = windows.at[queries.start], windows.bandwidth[queries.start]
            edges[part.start] = x.searchsorted(at + trim * bandwidth * np.repeat([-1, 0, 1], 2))
        _plan(x, windows.at[queries], windows.bandwidth[queries], trim, edges[part], frames[part])

    in_parallel(plan, blocks(groups, 6 * _BLOCK))
    return edges, frames


class Sweep:
    """The groups' edges and segments. They depend on x alone, so robust passes share them."""

    def __init__(self, x: Floats, windows: Windows, shape: Kernel) -> None:
        self.windows, self.shape = windows, shape
        self.edges, self.frames = groups_of(x, windows, shape.trim)
        groups, centres = len(self.edges), self.frames[:, 0]
        starts = np.flatnonzero(np.append(True, centres[1:] != centres[:-1]))
        rows = (self.edges[starts, 4] - self.edges[starts, 1])[np.isfinite(centres[starts])]
        # Leaves cost one pass over the rows. They pay where segments start afresh from many rows, many times.
        worthwhile = x.size > FEW_ROWS and rows.sum() > 2 * x.size and rows.mean() > 400
        self.leaf = 1 << round(math.log2(4 * rows.mean()) / 2) if worthwhile else 0
        # Tasks are whole segments, so that no number of threads costs a fresh start or changes a bit.
        starts = starts[np.flatnonzero(np.diff(starts // min(_BLOCK, max(groups // 2, 256)), prepend=-1))]
        self.parts = sorted(itertools.pairwise([*starts.tolist(), groups]), key=lambda part: part[0] - part[1])

    def plan(self, points: Points, degree: int) -> list[Task]:
        inner, outer, moments = self.shape.inner, self.shape.outer, 2 * degree + 1
        at, bandwidth = self.windows.at, self.windows.bandwidth
        slots, basis, peak = powers_of_u(degree + 1)
        pairs = [  # the second pair of columns takes the kernel squared
            (
                _Cores(points.x, points.columns[2 * m - 2 : 2 * m], _width(inner * outer * m + moments), self.leaf),
                window_kernel(inner, outer * m, moments, degree + 1 if m == 1 else moments),
            )
            for m in range(1, len(points.columns) // 2 + 1)
        ]

        def task(start: int, stop: int) -> Task:
            sums = np.zeros((len(points.columns), moments + 1, padded(_GROUP * min(_BLOCK, stop - start))))
            states = [new_state(cores.width) for cores, _ in pairs]
            for first in range(start, stop, _BLOCK):
                groups = slice(first, min(first + _BLOCK, stop))
                queries = slice(_GROUP * groups.start, min(_GROUP * groups.stop, at.size))
                for pair, (cores, sum_windows) in enumerate(pairs):
                    power_sums = cores.of(self.edges, self.frames, groups, states[pair])
                    sum_windows(points.x, cores.columns, at[queries], bandwidth[queries], self.shape.trim,
                                self.edges[groups], self.frames[groups], power_sums,
                                sums[2 * pair : 2 * pair + 2])  # fmt: skip
                yield Sums(queries, sums, slots, basis, bandwidth[queries], peak, None)

        return [task(*part) for part in self.parts]
