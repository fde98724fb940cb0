"""Samples whose rows are not the observations, so that validation must not leave them out one by one.

- A table of frequencies has a row for each x and y. To leave one out would take the events at an x and keep the
  non-events, so that any model which follows the data would seem to predict them badly.
- A few shares of many trials each cannot predict one another, however well they are known.
- A copy of a row, as in a bootstrap sample, would predict its twin, so that following the noise would seem best.
"""

from dataclasses import replace

import numpy as np

from nearfit.data.arrays import Floats, Indices
from nearfit.data.sample import Sample
from nearfit.data.ties import fingerprints

_MOST_REPEATS = 8  # of an x and y in a table, which may also be split by columns that the model leaves out
_FEW_POINTS = 32  # too few to show a curve when each is predicted from the others
_FEW_SHARES = 16  # more can show their overdispersion, which single trials would take for a curve
_MOST_PIECES = 20_000


def are_whole(values: Floats | None) -> bool:
    return values is None or not np.any(values % 1)


def one_trial(weights: Floats | None) -> float:
    """The weight that counts as one observation.

    Weights that are all below 1 can only be relative. In this unit they add up to Kish's effective number of rows.
    """
    if weights is None or (largest := float(weights.max())) >= 1:
        return 1.0
    return largest * float(np.average(weights / largest, weights=weights / largest))


def _numbered(points: Floats) -> Indices:
    """From 0, with the same number for equal points."""
    return np.unique(fingerprints(points), return_inverse=True)[1]


def _cells(points: Indices, y: Floats) -> int:
    return int(_numbered(np.stack([points, y])).max()) + 1


def _points_of_table(sample: Sample) -> Indices | None:
    """For each row of classes or counts, the number of its x; or None if they are no table."""
    if sample.chunks or sample.weights is None or not np.ptp(sample.weights) or not are_whole(sample.y):
        return None
    points = _numbered(sample.x)
    return points if points.max() + 1 < sample.rows <= _MOST_REPEATS * _cells(points, sample.y) else None


def _points_of_copies(sample: Sample) -> Indices | None:
    """The same, if there are many x and rows that share one nearly always share their y too."""
    if sample.chunks or np.diff(np.sort(prints := fingerprints(sample.x))).all():
        return None
    _, points, sizes = np.unique(prints, return_inverse=True, return_counts=True)
    differing = _cells(points, sample.y) - sizes.size
    return points if sizes.size > _FEW_POINTS and differing <= 0.1 * np.count_nonzero(sizes > 1) else None


def _merged(sample: Sample, points: Indices) -> Sample:
    weights = np.ones(sample.rows) if sample.weights is None else sample.weights
    total, sums = (np.bincount(points, each).astype(np.float64) for each in (weights, weights * sample.y))
    return replace(sample.subset(np.unique(points, return_index=True)[1]), y=sums / total, weights=total)


def share_left_out(sample: Sample, are_counts: bool) -> Floats | float:
    """Of each row's weight: all of it, more if it has copies, or one trial where a table has other rows at its x."""
    weights = np.ones(sample.y.size) if sample.weights is None else sample.weights
    if are_counts and (points := _points_of_table(sample)) is not None:
        return np.where(np.bincount(points)[points] > 1, min(weights.min(), 1) / weights, 1.0)
    if (points := _points_of_copies(sample)) is not None:
        return np.asarray(np.bincount(points, weights)[points] / weights)
    return 1.0


def needs_single_trials(sample: Sample) -> bool:
    """Whether classes or counts are a table, or shares, at only a few x."""
    if sample.chunks or sample.weights is None or not are_whole(sample.weights):
        return False
    if sample.labels is not None and not are_whole(sample.y):
        return sample.rows <= _FEW_SHARES and _numbered(sample.x).max() + 1 == sample.rows
    return (points := _points_of_table(sample)) is not None and bool(points.max() < _FEW_POINTS)


def in_single_trials(sample: Sample) -> Sample:
    """With the same likelihood, and a row for each trial, or for each few if they are many."""
    assert sample.weights is not None
    rows, y, weights = np.arange(sample.rows), sample.y, sample.weights
    if not are_whole(y):
        rows, y, weights = np.tile(rows, 2), np.repeat([1.0, 0.0], y.size), np.r_[weights * y, weights * (1 - y)]
    pieces = np.ceil((1 - 1e-9) * weights * min(_MOST_PIECES / weights.sum(), 1)).astype(np.intp)
    each = (weights / pieces.clip(1)).repeat(pieces)
    return replace(sample.subset(rows.repeat(pieces)), y=y.repeat(pieces), weights=each)


def without_copies(sample: Sample) -> Sample:
    """With the copies merged, or the sample itself if it has none."""
    return sample if (points := _points_of_copies(sample)) is None else _merged(sample, points)


def for_validation(sample: Sample) -> Sample:
    """Classes or counts in a form that has the same likelihood, and whose rows can be left out."""
    if needs_single_trials(sample):
        return in_single_trials(sample)
    if (points := _points_of_table(sample)) is not None:
        return _merged(sample, points)
    return without_copies(sample)
