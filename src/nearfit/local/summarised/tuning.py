"""Automatic bandwidths for rows in chunks: the usual choice, made on fine bins."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from nearfit.core.selection import Selection
from nearfit.core.warnings import warn
from nearfit.data.arrays import Floats
from nearfit.data.sample import Sample
from nearfit.data.scale import spread
from nearfit.local import models
from nearfit.local.ordering import Scatter
from nearfit.local.running import moving_sum
from nearfit.local.summarised.bins import Bins, Boxes
from nearfit.local.summarised.fit import FEW_BINS, as_rows
from nearfit.local.summarised.summary import MOST_POINTS, Plan

_IN_QUARTILES = {1: 1 << 13, 2: 32, 3: 8}  # bins between the quartiles of each predictor, at first
_MOST_BINS = 1 << 20
_COPIES = 16


def _evened(bins: Sample, counts: Floats) -> Sample:
    """Whether a bin has two rows or three is luck, which would make correlated noise look rough."""
    usual = moving_sum(counts, 8) / moving_sum(np.ones(counts.size), 8) / counts
    return replace(bins, weights=np.where((usual > 0.2) & (usual < 5), usual, 1) * np.asarray(bins.weights))


def _are_split(bins: Bins) -> bool:
    """Whether the rows of each tie validate one another, as they do in memory. So must those of very few bins."""
    return bins.rows.size <= FEW_BINS or bins.are_mostly_ties


def _as_rows(sample: Sample, bins: Bins, weight_unit: float) -> Sample:
    """A tie that is split becomes a few rows, which differ as the means of its parts would."""
    rows = as_rows(sample, bins, weight_unit)
    if not _are_split(bins):
        return rows if len(rows.x) > 1 else _evened(rows.subset(order := np.argsort(rows.x[0])), bins.rows[order])
    most = int(np.clip(_MOST_BINS // bins.rows.size, 2, _COPIES))
    copies = np.where(bins.are_ties, np.minimum(bins.rows, most) // 2 * 2, 1).clip(1).astype(np.intp)
    rows = rows.subset(which := np.repeat(np.arange(copies.size), copies))
    variance = bins.plain.scatter[-1, -1].clip(0) / (bins.rows - 1).clip(1)
    deviation = bins.unit * np.sqrt(variance * (copies - 1) / bins.plain.weight)
    y = rows.y + deviation[which] * (-1.0) ** np.arange(which.size)
    return replace(rows, y=y, weights=(weight_unit * bins.plain.weight / copies)[which])


def _points_kept(bins: Bins, plan: Plan) -> float:
    """About how many the summary would have under this plan: its bins and its stand-ins."""

    def in_cells(sides: Floats, most: int) -> float:
        cells = Scatter(np.floor(bins.x / sides[:, None]), merge_ties=True)
        distinct = cells.merge(cells.sort(np.where(bins.are_ties, 1, bins.rows)))
        return float(np.minimum(distinct, most * np.prod((bins.sides / sides).clip(1))).sum())

    return in_cells(plan.boxes.widest, 1) + in_cells(*plan.cells)


def _for_rows(fit: models.LwrFit, bins: Bins) -> Selection | None:
    """The selection of a fit to the bins, whose errors lack the scatter within them."""
    if not (selection := fit.selection) or _are_split(bins):
        return selection
    within = bins.plain.scatter[-1, -1].sum() / bins.plain.weight.sum() * bins.unit**2
    in_blocks = len(bins.x) == 1 and fit._study.correlation.block > 0
    method = "leaving out whole cells of rows" + ", with their neighbours" * in_blocks
    errors = {name: getattr(selection, name) + within for name in ("training_error", "validation_error")}
    return replace(selection, method=method, **errors)


def choose(sample: Sample, plan: Plan, y_of: Callable[[Sample], Floats]) -> tuple[Plan, Selection | None]:
    """The plan with its bandwidths and neighbours chosen, for the values `y_of` the rows."""
    assert sample.chunks
    predictors, units = len(sample.axes), plan.units
    extents = zip(map(spread, sample.chunks.random.x), sample.limits, strict=True)
    sides = np.array([middle or high - low or 1.0 for middle, (low, high) in extents])
    boxes = Boxes(sides / _IN_QUARTILES[predictors])

    def binned(rows: Sample) -> Bins:
        return Bins.of(rows.x, y_of(rows), units.weights(rows), np.array(rows.limits), boxes, units.y)

    while True:
        bins = sample.total(binned, Bins.merged)
        fit = models.lwr(_as_rows(sample, bins, units.weight), "auto", plan.degree, "gaussian", 0, plan.neighbors)
        tau, is_fine = np.atleast_1d(fit.tau), bins.are_ties.mean() > 0.5
        finer = math.floor(min(_MOST_BINS / bins.rows.size, 4096 if predictors > 1 else 16) ** (1 / predictors))
        if is_fine or finer < 2 or (tau > (4 if predictors == 1 else 0.7) * bins.sides).all():
            break
        boxes = Boxes(bins.sides / min(finer, 16 if predictors == 1 else 2))
    factor = 1.0
    while _points_kept(bins, plan._replace(tau=factor * tau)) > MOST_POINTS / 2:
        factor *= 1.1
    if factor > 1:
        warn(f"tau is {factor:.2g} times what validation chose, as a narrower one needs too large a summary")
    return plan._replace(tau=factor * tau, neighbors=fit.neighbors), _for_rows(fit, bins)
