"""Weighted rows of classes or counts: each may be one observation, or a cell of a table that counts many."""

from dataclasses import replace

import numpy as np

from nearfit.data.arrays import Floats
from nearfit.data.sample import Sample
from nearfit.local.ordering import Scatter

_MOST_REPEATS = 8  # of an x and y in a table, which may also be split by columns that the model leaves out
_FEW_POINTS = 32  # too few to show a curve when each is predicted from the others
_MOST_PIECES = 20_000


def are_whole(values: Floats | None) -> bool:
    return values is None or not np.any(values % 1)


def for_validation(sample: Sample) -> Sample | None:
    """A table of frequencies in another form with the same likelihood, or None if the sample will serve as it is.

    To leave out a row of a table would take the events at an x, and keep the non-events. So the rows at each x are
    merged or, where there are few x, cut into pieces of about one trial.
    """
    weights = sample.weights
    if weights is None or not np.ptp(weights) or not are_whole(sample.y):
        return None
    points = Scatter(sample.x, merge_ties=True)
    if points.starts is None:
        return None
    if sample.rows > _MOST_REPEATS * Scatter(np.vstack([sample.x, sample.y]), merge_ties=True).points.shape[1]:
        return None
    pieces = int(min(weights.mean(), _MOST_PIECES / sample.rows))
    if points.starts.size <= _FEW_POINTS and pieces > _MOST_REPEATS and are_whole(weights):
        rows = np.arange(sample.rows).repeat(pieces)
        return replace(sample.subset(rows), weights=weights[rows] / pieces)
    trials, events = (points.merge(points.sort(each)) for each in (weights, weights * sample.y))
    return replace(sample.subset(points.rows[points.starts]), y=events / trials, weights=trials)
