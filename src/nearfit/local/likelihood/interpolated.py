"""The interpolated surface of a local likelihood, blended on the link scale from the vertices of a k-d tree.

A vertex whose window holds little but one class can have steep slopes, and a cubic would carry them far across its
cells. So the blend is tried at a few rows of each cell, and a cell in which it fails takes the direct fit.
If it fails only where both put the mean at 0 or 1, it is kept for such means, but only deep within their class: a blend
that is off in η is also off in where it puts the boundary.
On several predictors, direct fits at many rows would take quadratic time, so a finer tree tries first, in those cells.
"""

from dataclasses import dataclass, replace

import numpy as np

from nearfit.core.families import terms_at
from nearfit.core.lazy import lazy
from nearfit.core.threads import blocks, in_parallel
from nearfit.data.arrays import Bits, Floats, Indices, Mask
from nearfit.local.engines.flags import Flag
from nearfit.local.engines.kdtree import LEAF, KdTree, grow
from nearfit.local.engines.surface import blend, gradients
from nearfit.local.likelihood.smoother import Found, LikelihoodSmoother
from nearfit.local.ordering import Scatter

_FAILURE = 0.5  # in η
_FAILED_ERROR, _WILD_ERROR = 1.0, 5.0  # in the logarithm of a leverage or a variance; the second shows at any mean
_LEVEL, _CERTAIN = 1e-3, 1e-9  # variances: of a window with one class, and of a mean that no data can tell from 0 or 1
_TRIALS = 4  # for each vertex
_PARTNERS, _GOLDEN = 24, 0.618034  # for each trial row: the others to look towards, and a step in how far
_STEEPER = 2.0  # than at any trial row of its cell, for a place between them to be tried too
_FINER = 8  # times as many cells
_TRIAL_WORK = 500_000  # trials times rows, up to which there may as well be more
_TRIALS_ON_A_LINE = 512  # where a window costs only the logarithm of its rows


@dataclass(frozen=True, eq=False)
class InterpolatedLikelihood:
    direct: LikelihoodSmoother
    tree: KdTree
    limits: Floats  # [(low, high), predictor, 1], of the data
    region: Floats | None = None  # [box, (low, high), predictor]: of a finer tree, all that is fitted
    has_errors: bool = False  # whether leverages and variances are blended and tried too, which takes further fits

    @lazy
    def with_errors(self) -> "InterpolatedLikelihood":
        twin = replace(self, has_errors=True)
        vars(twin).update(_at_vertices=self._at_vertices, _trials=self._trials, _at_trials=self._at_trials)
        return twin

    def _in_region(self, points: Floats) -> Mask:
        if self.region is None:
            return np.ones(points.shape[1], np.bool_)
        inside = np.zeros(points.shape[1], np.bool_)
        for low, high in self.region[..., None]:
            inside |= ((low <= points) & (points <= high)).all(axis=0)
        return inside

    @lazy
    def _fitted_vertices(self) -> Mask:
        return self._in_region(self.tree.vertices)

    @lazy
    def _leaves(self) -> Indices:
        """Those in the region."""
        leaves = np.flatnonzero(self.tree.splits[:, 0] == LEAF)
        return leaves[self._in_region(self.tree.boxes[leaves].mean(axis=1).T)]

    def _direct_at(self, points: Floats, once: bool = True) -> Found:
        """At points [predictor, point] in any order."""
        fit = self.direct.afresh if once else self.direct.at
        if len(points) > 1:
            return fit(np.ascontiguousarray(points))
        distinct, back = np.unique(points[0], return_inverse=True)
        return Found(*(each[..., back] for each in fit(distinct)))  # type: ignore[arg-type]

    @lazy
    def _at_vertices(self) -> tuple[Floats, Bits]:
        vertices, chosen = self.tree.vertices, self._fitted_vertices
        found = self._direct_at(vertices[:, chosen])
        slots, flags = np.zeros((chosen.size, len(vertices) + 1)), np.zeros(chosen.size, np.uint8)
        slots[chosen, : len(found.coefficients)], flags[chosen] = found.coefficients[: slots.shape[1]].T, found.flags
        return slots.ravel(), flags

    @lazy
    def _errors_at_vertices(self) -> Floats:
        """The logarithms of the leverage and the variance, with slopes from central differences."""
        vertices, predictors = self.tree.vertices.compress(self._fitted_vertices, axis=1), len(self.tree.vertices)
        steps = self.direct.bandwidth.at(vertices[0] if predictors == 1 else vertices) / 20
        steps = np.where(steps > 0, steps, np.ptp(vertices) / 1000 or 1.0)
        shifts = np.concatenate([np.zeros((1, predictors)), np.eye(predictors), -np.eye(predictors)])
        found = self._direct_at(np.concatenate(vertices + shifts[:, :, None] * steps, axis=1))
        logs = np.log(np.maximum([found.leverage, found.variance], 1e-300)).reshape(2, len(shifts), -1)
        slopes = (logs[:, 1 : 1 + predictors] - logs[:, 1 + predictors :]) / (2 * steps)
        slots = np.zeros((2, self._fitted_vertices.size, predictors + 1))
        slots[:, self._fitted_vertices] = np.concatenate([logs[:, :1], slopes], axis=1).swapaxes(1, 2)
        return slots.reshape(2, -1)

    def _blended(self, at: Floats) -> tuple[Floats, Bits, Indices]:
        """Also the cell of each point, by the number of its lowest vertex."""
        (values, vertex_flags), size = self._at_vertices, len(at) + 1
        sources = [values, *(self._errors_at_vertices if self.has_errors else ())]
        table, flags, cells = (
            np.zeros((3, at.shape[1])),
            np.zeros(at.shape[1], np.uint8),
            np.empty(at.shape[1], np.intp),
        )

        def interpolate(part: slice) -> None:
            for line, source in enumerate(sources):
                slots, weights = blend(self.tree, at, part.start, source, table[line, part], keep=True)
            cells[part] = slots[:, 0] // size
            if vertex_flags.any():
                flags[part] = np.bitwise_or.reduce(vertex_flags[slots // size] * (weights != 0), axis=1)

        in_parallel(interpolate, blocks(at.shape[1], 1 << 13))
        table[1:] = np.exp(table[1:].clip(max=700)) if self.has_errors else 0
        return table, flags, cells

    @lazy
    def _trial_rows(self) -> Floats:
        """Evenly spread over the region."""
        points, vertices = np.atleast_2d(self.direct.counts.points.x), self.tree.vertices.shape[1]
        size = points.shape[1]
        order = np.arange(size) if len(points) == 1 else Scatter(points).along_curve
        count = min(max(_TRIALS * vertices, _TRIALS_ON_A_LINE if len(points) == 1 else _TRIAL_WORK // size), size)
        spread = points[:, order[np.linspace(0, size - 1, count).astype(np.intp)]]
        return spread.compress(self._in_region(spread), axis=1)

    @lazy
    def _trials(self) -> Floats:
        """Those rows, and each cell's steepest place between them if they miss it, as they do a gap between classes."""
        rows = self._trial_rows
        shifts = range(1, min(_PARTNERS, rows.shape[1]) + 1)
        between = [rows + (shift * _GOLDEN % 1) * (np.roll(rows, shift, axis=1) - rows) for shift in shifts]
        places = np.hstack([rows, *between])
        is_row = np.arange(places.shape[1]) < rows.shape[1]
        (eta, *_), _, cells = self._blended(places)
        order = np.argsort(-self._variance(eta) * np.where(is_row, _STEEPER, self._in_region(places)), kind="stable")
        steepest = order[np.unique(cells[order], return_index=True)[1]]
        trials = places[:, np.union1d(np.flatnonzero(is_row), steepest[self._in_region(places[:, steepest])])]
        return np.sort(trials) if len(trials) == 1 else np.ascontiguousarray(trials)

    @lazy
    def _at_trials(self) -> Found:
        return self._direct_at(self._trials)

    @lazy
    def _failed(self) -> tuple[Mask, Mask]:
        """For each cell: whether the blend is off anywhere, and whether it is wrong even where it seems certain."""
        trials, found, vertices = self._trials, self._at_trials, self.tree.vertices.shape[1]
        (blended, *errors), _, cells = self._blended(trials)
        eta, is_penalised = found.coefficients[0], found.flags & np.uint8(Flag.FIRTH) > 0
        is_level = self._variance(eta) < np.where(is_penalised, _LEVEL, _CERTAIN)
        is_off, failed = np.abs(blended - eta) > _FAILURE, np.ones((2, vertices), np.bool_)
        is_hidden = is_level & ((blended > 0) == (eta > 0))
        if self.has_errors:
            logs = np.log(np.maximum([errors, [found.leverage, found.variance]], 1e-300))
            is_off |= (np.abs(logs[0] - logs[1]) > _FAILED_ERROR).any(axis=0)
            is_hidden &= (logs[0] - logs[1] < _WILD_ERROR).all(axis=0)
        shows = np.flatnonzero(is_off & ~is_hidden)
        failed[:, self.tree.corners[self._leaves, 0]] = False  # outside the region there is no blend
        anywhere, throughout = failed
        anywhere[cells[is_off]] = throughout[cells[shows[self._is_certain(trials[:, shows], blended[shows])]]] = True
        return anywhere, throughout

    def _variance(self, eta: Floats) -> Floats:
        return terms_at(self.direct.counts.family, eta).variance

    def _is_certain(self, at: Floats, eta: Floats) -> Mask:
        """Whether the blend puts the mean at 0 or 1, and the rows around bear that out."""
        certain, metric = self._variance(eta) < _LEVEL, self.direct.bandwidth.metric
        for of_events in False, True:
            chosen = certain & ((eta > 0) == of_events)
            queries = at[0, chosen] if metric is None else at[:, chosen]
            certain[chosen] = self.direct.counts.is_deep_in_class(queries, of_events, metric)
        return certain

    def _is_doubtful(self, at: Floats, cells: Indices, eta: Floats) -> Mask:
        anywhere, throughout = self._failed
        doubtful = anywhere[cells]
        if (open_to_question := np.flatnonzero(doubtful & ~throughout[cells])).size:
            doubtful[open_to_question] = ~self._is_certain(at[:, open_to_question], eta[open_to_question])
        return doubtful

    @lazy
    def _finer(self) -> "InterpolatedLikelihood | None":
        """If it needs fewer fits than the rows in doubt would."""
        points, metric, tree = self.direct.counts.points.x, self.direct.bandwidth.metric, self.tree
        if metric is None:
            return None
        (blended, *_), _, cells = self._blended(self._trial_rows)
        failed = self._leaves[self._failed[0][tree.corners[self._leaves, 0]]]
        share = np.count_nonzero(self._is_doubtful(self._trial_rows, cells, blended)) / max(
            np.isin(cells, tree.corners[failed, 0]).sum(), 1
        )
        if share * points.shape[1] < _FINER * (1 + _TRIALS) * tree.vertices.shape[1]:  # both are over all the leaves
            return None
        most = points.shape[1] // (_FINER * int(np.count_nonzero(tree.splits[:, 0] == LEAF))) + 1
        finer = grow(points, self.limits[:, :, 0], np.flatnonzero(metric).tolist(), most)
        is_worthwhile = finer.vertices.shape[1] > 2 * tree.vertices.shape[1]
        return replace(self, tree=finer, region=tree.boxes[failed]) if is_worthwhile else None

    def at(self, queries: Floats, slopes: bool = False) -> Found:
        """The coefficients are η and, if asked, its `slopes`. Outside the data this is the local fit itself."""
        at = np.ascontiguousarray(np.atleast_2d(queries))
        table, flags, cells = self._blended(at)
        outside = ((at < self.limits[0]) | (at > self.limits[1])).any(axis=0)
        is_wild = self.direct.counts.excess(at, table[0]) > 0
        coefficients = np.vstack([table[0], gradients(self.tree, at, self._at_vertices[0])]) if slopes else table[:1]
        if (rest := np.flatnonzero(outside | is_wild | self._is_doubtful(at, cells, table[0]))).size:
            found = self._finer.at(at[:, rest], slopes) if self._finer else self._direct_at(at[:, rest], False)
            coefficients[:, rest] = found.coefficients[: len(coefficients)]
            table[1:, rest], flags[rest] = [found.leverage, found.variance], found.flags
        return Found(coefficients, table[1], table[2], flags)
