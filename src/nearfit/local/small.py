"""A small LOWESS, with all its robust passes, in one compiled call.

On a few thousand rows, the Python between the kernels takes longer than they do, and holds the interpreter's lock. So
one kernel calls the others in turn. It knows the usual case, and windows that hold a single x, as those of a few levels
do. At any other doubt it gives up, and the general path, which has the rules for hard input, starts again.
"""

from typing import NamedTuple

import numpy as np

from nearfit.core.jit import helper, kernel
from nearfit.core.ranks import median
from nearfit.core.threads import out_of_turn
from nearfit.data.arrays import Bits, Floats, Indices
from nearfit.local.engines import sweep
from nearfit.local.engines.flags import Flag
from nearfit.local.engines.shapes import RIM, compiled_reach
from nearfit.local.engines.sums import Windows, padded
from nearfit.local.robust import MEDIANS, ROUNDING, bisquare, least_usual_cutoff
from nearfit.local.smoother import Smoother
from nearfit.local.solve import DOUBT_ROW, VALUE_ROW, clearance, new_answers, solve_kernel, tolerance_of

_WIDTH = 12  # powers of t in a tricube-weighted line
_sum_cores, _sum_windows, _solve = sweep.core_kernel(_WIDTH), sweep.window_kernel(3, 3, 3, 2), solve_kernel(2)
_NONE, _GAVE_UP = np.empty(0), -1
_LOWER_DEGREE, _EMPTY_WINDOW = int(Flag.LOWER_DEGREE), int(Flag.EMPTY_WINDOW)


class Passes(NamedTuple):
    fitted: Floats  # at each point
    flags: Bits
    robustness: Floats | None


@helper
def _settle_lone_points(x: Floats, bandwidth: Floats, columns: Floats, answers: Floats, flags: Bits) -> bool:
    """A point that is alone in its window gets the mean of its rows. Return whether no doubt is left."""
    for point in range(x.size):
        if answers[DOUBT_ROW, point]:
            at = x[point]
            reach = compiled_reach(at, bandwidth[point], 1.0)
            radius = max(reach, RIM * abs(at))
            on_left = point > 0 and x[point - 1] > at - radius
            on_right = point + 1 < x.size and x[point + 1] < at + radius
            if on_left or on_right or not columns[0, point]:
                return False
            answers[VALUE_ROW, point] = columns[1, point] * (1 / columns[0, point])
            flags[point] = _LOWER_DEGREE if at - reach < at < at + reach else _LOWER_DEGREE | _EMPTY_WINDOW
    return True


@kernel
def _fit_lines(x: Floats, bandwidth: Floats, trim: float, edges: sweep.Edges, frames: Floats, leaf: int,
               leaf_frames: Floats, leaves: Floats, slots: Indices, basis: Floats, peak: Floats, tolerance: float,
               clear: float, counts: Indices, y: Floats, prior: Floats, passes: int, least_cutoff: float,
               rounding: float, flat_ends: float, robustness: Floats, sizes: Floats, columns: Floats, running: Floats,
               cores: Floats, sums: Floats, answers: Floats, flags: Bits, room: Floats) -> int:  # fmt: skip
    """Fill in the robustness weights, answers and flags, and return the passes made. No prior weights means 1."""
    for done in range(passes + 1):
        row = 0
        for point in range(x.size):
            w_sum = wy_sum = 0.0
            for _ in range(counts[point]):
                w = (prior[row] if prior.size else 1.0) * (robustness[row] if done else 1.0)
                w_sum, wy_sum, row = w_sum + w, wy_sum + w * y[row], row + 1
            columns[0, point], columns[1, point] = w_sum, wy_sum

        first_group, coefficients = 0 * done, done < 0  # as literals, 0 and False would compile the kernels again
        _sum_cores(x, columns, edges, frames, first_group, leaf, leaf_frames, leaves, running, cores)
        _sum_windows(x, columns, x, bandwidth, trim, edges, frames, cores, sums)
        has_doubts = _solve(sums, slots, basis, peak, x.size, tolerance, clear, coefficients, room, answers, room)
        if has_doubts and not _settle_lone_points(x, bandwidth, columns, answers, flags):
            return _GAVE_UP

        row, largest = 0, 0.0
        for point in range(x.size):
            for _ in range(counts[point]):
                sizes[row] = abs(y[row] - answers[VALUE_ROW, point])
                largest, row = max(largest, sizes[row]), row + 1
        if done == passes or largest <= rounding:
            break
        for row in range(y.size):
            robustness[row] = sizes[row]
        cutoff = MEDIANS * median(sizes)
        if not cutoff > least_cutoff:
            return _GAVE_UP
        bisquare(robustness, cutoff, flat_ends)
    return done


def in_one_call(plain: Smoother, passes: int, flat_ends: float) -> Passes | None:
    """Tricube-weighted lines at the smoother's own points, if they are few and nothing is in doubt."""
    rows, trim = plain.rows, plain.model.kernel.trim
    x, size = rows.ordering.points, rows.y.size
    if size > sweep.FEW_ROWS:
        return None
    windows = Windows(x, plain.bandwidth.at(x))
    edges, frames = sweep.groups_of(x, windows, trim)
    robustness, answers, prior = np.empty(size), new_answers(2, padded(x.size)), rows.weights
    flags = np.zeros(x.size, np.uint8)
    arguments = (
        x, windows.bandwidth, trim, edges, frames, *sweep.NO_LEAVES, *sweep.powers_of_u(2),
        tolerance_of(rows.spread, rows.accuracy), clearance(rows.accuracy),
        rows.ordering.counts, rows.y, _NONE if prior is None else prior,
        passes, least_usual_cutoff(rows.spread), ROUNDING * rows.spread, flat_ends, robustness, np.empty(size),
        np.empty((2, x.size)), sweep.new_state(_WIDTH), np.empty((len(edges), 2, 2, _WIDTH + 1)),
        np.empty((2, 4, padded(x.size))), answers, flags, _NONE,
    )  # fmt: skip
    with out_of_turn():
        made = _fit_lines(*arguments)
    return (
        None if made == _GAVE_UP else Passes(answers[VALUE_ROW, : x.size].copy(), flags, robustness if made else None)
    )
