"""Robust passes: Cleveland's (1979) bisquare reweighting."""

from dataclasses import replace

import numpy as np

from nearfit.core.jit import kernel
from nearfit.core.ranks import middle
from nearfit.core.threads import blocks, in_parallel
from nearfit.data.arrays import Floats
from nearfit.data.options import whole_number
from nearfit.data.scale import spread, subsample
from nearfit.local.smoother import Layout, Smoother

MOST_PASSES = 100
MEDIANS = 6  # of the sizes of the residuals, in the cutoff
_FLOOR = 1e-9  # of the spread of y: the least cutoff, so that a spike on noise-free data is still removed
ROUNDING = 1e-12  # of the spread of y: residuals no larger are only that
FLAT_ENDS = 0.001  # of the cutoff, as in R


@kernel
def bisquare(sizes: Floats, cutoff: float, flat_ends: float) -> None:
    """Turn residuals' sizes into weights, which are 1 or 0 within `flat_ends` of either end."""
    for i in range(sizes.size):
        u = sizes[i] * (1 / cutoff)
        sizes[i] = 1.0 if u <= flat_ends else (1 - u * u) * (1 - u * u) if u <= 1 - flat_ends else 0.0


def slope_of_influence(robustness: Floats) -> Floats:
    """ψ', where ψ is a residual times its weight."""
    root = np.sqrt(robustness)
    return np.asarray(root * (5 * root - 4))


def least_usual_cutoff(rough_spread: float) -> float:
    """Above this, neither the floor on the cutoff nor rounding can matter."""
    return 1e3 * _FLOOR * rough_spread


def cutoff_from(median_size: float, y: Floats, rough_spread: float) -> float:
    """The size of residual at which a row loses all its weight."""
    scale = MEDIANS * median_size
    return scale if scale > least_usual_cutoff(rough_spread) else max(scale, _FLOOR * spread(y))


def cutoff(sizes: Floats, y: Floats, rough_spread: float) -> float:
    return cutoff_from(middle(sizes), y, rough_spread)


def is_rounding(largest_size: float, rough_spread: float) -> bool:
    return largest_size <= ROUNDING * rough_spread


def weighed(sizes: Floats, limit: float, flat_ends: float = FLAT_ENDS) -> Floats:
    """The robustness weights, in the place of the residuals' sizes."""
    in_parallel(lambda part: bisquare(sizes[part], limit, flat_ends), blocks(sizes.size, 1 << 16))
    return sizes


def _robustness(y: Floats, fitted: Floats, rough_spread: float, flat_ends: float = FLAT_ENDS) -> Floats | None:
    """New weights, in the place of `fitted`, or None if all residuals are rounding noise."""
    sizes = fitted
    in_parallel(lambda part: np.abs(y[part] - fitted[part], out=sizes[part]), blocks(y.size, 1 << 16))
    limit = cutoff(sizes, y, rough_spread)
    if limit <= least_usual_cutoff(rough_spread) and is_rounding(sizes.max(), rough_spread):
        return None
    return weighed(sizes, limit, flat_ends)


def reweighted(smoother: Smoother, passes: int, layout: Layout | None, flat_ends: float = FLAT_ENDS) -> Smoother:
    """The smoother after that many passes. `layout` is that of its own points."""
    rows = smoother.rows
    for _ in range(passes):
        fitted = replace(smoother).fitted(layout)  # a copy, which frees its sums
        robustness = _robustness(rows.y, fitted, rows.spread, flat_ends)
        if robustness is None:
            break
        smoother = replace(smoother, robustness=robustness)
    return smoother


def _default_passes(y: Floats) -> int:
    """3, or 0 where passes would flatten the fit: y has two values, or one value fills half the rows."""
    some = np.sort(subsample(y))
    run = max(int(0.3 * some.size), 1)
    if not (begins_run := some[: some.size - run + 1] == some[run - 1 :]).any():
        return 3
    if np.unique(some).size <= 2 and np.isin(y, [y.min(), y.max()]).all():
        return 0
    suspects = np.unique(some[: begins_run.size][begins_run])
    return 0 if any(2 * np.count_nonzero(y == value) >= y.size for value in suspects) else 3


def read_passes(robust: int | None, y: Floats) -> int:
    return _default_passes(y) if robust is None else whole_number(robust, "robust", 0, MOST_PASSES)
