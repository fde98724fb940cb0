"""Signs, in the residuals of a fit on several predictors, of a bend that its windows are too wide to follow.

A row's score is its weighted residual. Where the fit is right, the scores of any stretch of the data add up to noise.
"""

import itertools
import math

import numpy as np

from nearfit.core.threads import in_parallel
from nearfit.data.arrays import Floats, Indices, Mask
from nearfit.data.scale import subsample

_STRETCHES = 16  # of one predictor
_ROWS_A_TILE = 12  # of two


def _stretches(values: Floats, count: int) -> Indices:
    return np.asarray(np.quantile(subsample(values), np.arange(1, count) / count).searchsorted(values))


def _chi_squares(tiles: Indices, scores: Floats, variances: Floats) -> Floats:
    """For each tile that has rows."""
    sums, spreads = np.bincount(tiles, scores), np.bincount(tiles, variances)
    return np.asarray(sums[spreads > 0] ** 2 / spreads[spreads > 0])


def faint_bends(x: Floats, scores: Floats) -> Mask:
    """For each predictor: whether the mean residual changes along it by more than chance, once in thousands of fits."""
    evidence = in_parallel(lambda values: _chi_squares(_stretches(values, _STRETCHES), scores, scores**2).sum(), [*x])
    return np.array(evidence) > 2.7 * _STRETCHES


def likeliest_bend(x: Floats, scores: Floats, variances: Floats, is_wide: Mask) -> Mask:
    """The predictor, or the pair, along which the mean residual changes most plainly. One of them `is_wide`.

    An interaction may show along neither of its predictors alone. The bar is low, as validation has the last word.
    """
    side = int(np.clip(math.sqrt(scores.size / _ROWS_A_TILE), 2, 8))
    coarse, found = [_stretches(values, side) for values in x], np.zeros(len(x), np.bool_)

    def surprise(axes: tuple[int, ...]) -> float:
        """In standard deviations, by the cube root that makes a χ² nearly Gaussian (Wilson and Hilferty, 1931)."""
        tiles = _stretches(x[axes[0]], _STRETCHES) if len(axes) == 1 else side * coarse[axes[0]] + coarse[axes[1]]
        each = _chi_squares(tiles, scores, variances)
        return float(np.cbrt(each.mean()) - 1) * math.sqrt(4.5 * each.size) if each.size else 0.0

    sets = [axes for size in (1, 2) for axes in itertools.combinations(range(len(x)), size) if is_wide[[*axes]].any()]
    if sets and surprise(best := max(sets, key=surprise)) > math.sqrt(2 * math.log(4 * len(sets))):
        found[[*best]] = True
    return found
