"""Tables of frequencies, in which a row is a value of x and y, and its weight counts the observations that have it.

Validation must not leave out such a row. That would take the events at an x and keep the non-events, so that any
model which follows the data would seem to predict them badly.
"""

from dataclasses import replace

import numpy as np

from nearfit.data.arrays import Floats, Indices
from nearfit.data.sample import Sample
from nearfit.data.ties import fingerprints

_MOST_REPEATS = 8  # of an x and y in a table, which may also be split by columns that the model leaves out
_FEW_POINTS = 32  # too few to show a curve when each is predicted from the others
_MOST_PIECES = 20_000


def are_whole(values: Floats | None) -> bool:
    return values is None or not np.any(values % 1)


def _points(sample: Sample) -> Indices | None:
    """For each row of classes or counts, the number of its x; or None if they are no such table."""
    if sample.chunks or sample.weights is None or not np.ptp(sample.weights) or not are_whole(sample.y):
        return None
    distinct, points = np.unique(fingerprints(sample.x), return_inverse=True)
    cells = np.unique(fingerprints(np.stack([points, sample.y]))).size
    return points if distinct.size < sample.rows <= _MOST_REPEATS * cells else None


def share_left_out(sample: Sample) -> Floats | float:
    """Of each row's weight: all of it, but only one trial where a table has other rows at that x."""
    if sample.weights is None or (points := _points(sample)) is None:
        return 1.0
    return np.where(np.bincount(points)[points] > 1, min(sample.weights.min(), 1) / sample.weights, 1.0)


def for_validation(sample: Sample) -> Sample | None:
    """A table in a form that has the same likelihood and whose rows can be left out, or None if the sample will serve.

    The rows at each x are merged or, where there are few x, cut into pieces of about one trial.
    """
    if (weights := sample.weights) is None or (points := _points(sample)) is None:
        return None
    pieces = int(min(weights.mean(), _MOST_PIECES / sample.rows))
    if points.max() < _FEW_POINTS and pieces > _MOST_REPEATS and are_whole(weights):
        rows = np.arange(sample.rows).repeat(pieces)
        return replace(sample.subset(rows), weights=weights[rows] / pieces)
    trials, events = (np.bincount(points, each).astype(np.float64) for each in (weights, weights * sample.y))
    return replace(sample.subset(np.unique(points, return_index=True)[1]), y=events / trials, weights=trials)
