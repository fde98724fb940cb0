"""Chooses the degree and the ridge of a least-squares fit, with one factorisation and one pass for all candidates."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

import numpy as np

from nearfit.core.families import Family
from nearfit.core.selection import Score, Selection, select
from nearfit.core.validation import block_length, describe_folds, folds, folds_of_chunk
from nearfit.data.arrays import Floats, Indices
from nearfit.data.options import is_auto, positive_number
from nearfit.data.sample import Sample
from nearfit.data.scale import subsample
from nearfit.parametric.design import Design, Errors, Sums
from nearfit.parametric.factor import Factor
from nearfit.parametric.serial import Stretch, has_order, middle_of

# Validation charges a term twice the noise that it fits, and would add a useless one to a quarter of all fits.
_LEAN_ON_DEGREE = 3.5
_ROUNDING = 1e-13  # of y's unit; closer fits are equally exact
_CLEAR = 20  # times the noise that one term fits, which is beyond chance
_MOST_SWING = 0.25  # of the range of y
_GAPS, _PROBES = 16, 33  # for each predictor, and in each gap


def read_ridge(ridge: Any) -> float | None:
    """None stands for "auto"."""
    if is_auto(ridge):
        return None
    try:
        return (
            0.0 if ridge is not False and np.ndim(ridge) == 0 and ridge == 0 else positive_number(ridge, "ridge", 1e200)
        )
    except ValueError:
        raise ValueError(f'ridge must be 0, a positive number or "auto", not {ridge!r}') from None


def ridge_ladder(weight: float, rows: int, rungs_a_decade: int) -> list[float]:
    """A ridge equal to Σ w halves the coefficients of uncorrelated columns. The least is far below one row's weight."""
    low, high = -math.ceil(math.log10(rows)) - 4, 3
    return [weight * 10 ** (rung / rungs_a_decade) for rung in range(low * rungs_a_decade, high * rungs_a_decade + 1)]


def _held_out_error(held: Sums, base: Floats, scores: Floats, filters: Floats) -> Floats:
    """Each candidate's Σ w·e² on some rows, when it is fitted to the others. `held` are their sums at `base`."""
    gram = held.symmetric()
    others = scores - held.gradient - gram @ base
    thetas = np.linalg.solve(
        (1 + 1e-12) * np.eye(base.size) - filters[:, :, None] * gram, (filters * others)[..., None]
    )
    shifts = thetas[..., 0] - base
    return np.asarray(-2 * held.loglik - 2 * shifts @ held.gradient + np.sum(shifts @ gram * shifts, axis=1))


class _Gaps(NamedTuple):
    """Straight paths between the rows on either side of each predictor's widest gaps, where validation sees nothing."""

    probes: Floats  # [predictor, gap, step]
    distinct: Indices  # for each gap, the number of values of its predictor
    low: float  # of y
    high: float

    @classmethod
    def of(cls, pilot: Sample) -> "_Gaps":
        # The gaps between some of the rows contain those between all, as long as the extremes are among them.
        x = np.c_[subsample(pilot.x, 4096), pilot.x[:, np.r_[pilot.x.argmin(axis=1), pilot.x.argmax(axis=1)]]]
        x, paths, distinct = x[:, np.lexsort(x)], [], []
        for values in x:
            levels, rows = np.unique(values, return_index=True)
            widest = np.argsort(np.diff(levels))[-_GAPS:] if levels.size > 2 else rows[:0]  # a category has no between
            paths.append(np.linspace(x[:, rows[widest]], x[:, rows[widest + 1]], _PROBES, axis=-1))
            distinct += [levels.size] * widest.size
        return cls(np.hstack(paths), np.array(distinct), pilot.y.min(), pilot.y.max())

    def _curve(self, factor: Factor, ridge: float, noise: float) -> Floats:
        """Its values and standard errors, as [2, gap, step]."""
        theta, whitener = factor.solve(factor.penalty(ridge))
        design = Design(factor.basis, self.probes.reshape(len(self.probes), -1))
        se = np.sqrt(noise * factor.weight * design.squared_lengths(whitener))
        return np.stack([design.times(theta), se]).reshape(2, -1, _PROBES)

    def swings(self, factors: list[Factor], ridge: float, noise: float, underfits: bool) -> bool:
        """Whether the curve goes far outside the range of y, and the data do not bear that out.

        The `factors` are of its own degree, and then of the higher ones.
        """
        curve, degree = self._curve(factors[0], ridge, noise)[0], len(factors[0].basis.terms[-1])
        ends, span = curve[:, [0, -1]], self.high - self.low
        # A curve that is outside the range at the rows themselves is following a trend.
        low, high = np.minimum(ends.min(axis=1), self.low), np.maximum(ends.max(axis=1), self.high)
        swing = np.maximum(curve - high[:, None], low[:, None] - curve)
        if not (far := swing > _MOST_SWING * span).any():
            return False
        # A close fit is no evidence either where the predictor has so few values that any y would get one.
        if underfits or self.distinct[far.any(axis=1)].min() <= degree + 1:
            return True
        # Without a ridge, which would make the degrees agree by shrinking what sets them apart.
        (_, own_se), *higher = (self._curve(factor, 0.0, noise) for factor in factors[:3])
        # The next degree must agree. Symmetry can see to that, so the one after it must not clearly disagree.
        doubts = [np.abs(other - curve) + k * se for (other, se), k in zip(higher, (1, -2), strict=False)]
        doubt = np.max(doubts, axis=0) - _MOST_SWING * swing if doubts else 2 * own_se
        return bool(doubt[far].max() > _MOST_SWING * span)


def swinging_degrees(selection: Selection | None) -> list[int]:
    """Those that validation preferred, but that swing out between the rows."""
    if not selection or selection.parameter != "degree":
        return []
    barred = np.isinf(selection.validation_error)
    return [] if barred[0] else selection.candidates[barred].tolist()  # squares of a vast y overflow too


@dataclass(frozen=True, eq=False)
class Candidates:
    """Least-squares fits to a sample whose y is in `unit`s."""

    sample: Sample
    unit: float
    block: int  # the rows that validation leaves out together

    @classmethod
    def of(cls, sample: Sample, unit: float) -> "Candidates":
        if not has_order(sample):
            return cls(sample, unit, 1)
        middle = middle_of(sample)
        stretch = sample.total(lambda rows: Stretch.of(rows, rows.y, middle))
        return cls(sample, unit, block_length(stretch.correlation(), sample.rows))

    @property
    def _method(self) -> str:
        return describe_folds(self.block) if self.block > 1 else "leaving out one row"

    def _scores(self, factor: Factor, rotation: Floats, filters: Floats) -> tuple[list[Score], Floats]:
        """Also the number of rows that each candidate interpolates."""
        scores, block, size = rotation @ (factor.projection @ factor.triangle), self.block, self.sample.rows
        base = filters.max(axis=0) * scores  # near any good fit, so little cancels
        pilot = np.sort(self.sample.pilot.x[0]) if self.sample.chunks and block > 1 else None

        def on(rows: Sample) -> tuple[Errors, tuple[Sums, ...]]:
            parts = (
                []
                if block == 1
                else folds(rows, block)
                if pilot is None
                else folds_of_chunk(rows.x[0], pilot, size, block)
            )
            held = (
                Design(factor.basis, some.x).sums(Family.GAUSSIAN, base, some.y, some.weights, rotation)
                for some in map(rows.subset, parts)
            )
            return Design(factor.basis, rows.x).errors(rotation, scores, filters, rows.y, rows.weights), tuple(held)

        errors, held_out = self.sample.total(on)
        validation = errors.left_out
        if block > 1:
            validation = np.sum([_held_out_error(held, base, scores, filters) for held in held_out], axis=0)
        training, validation = (
            np.maximum(each / factor.weight, _ROUNDING**2) for each in (errors.training, validation)
        )
        noise = validation / size * max(block / 4, 1)  # a block is worth about four independent rows
        return [
            Score(*each) for each in zip(training, validation, errors.trace, noise, strict=True)
        ], errors.interpolated

    def _ridges(self, factor: Factor) -> tuple[Selection, Score]:
        """The terms are turned so that both the data's and the penalty's Hessian are diagonal."""
        ladder = ridge_ladder(factor.weight, self.sample.rows, 4)
        middle = ladder[len(ladder) // 2]
        penalty = cast(Floats, factor.penalty(middle))
        whitener = factor.whitener(penalty)
        data, prior = factor.triangle @ whitener.T, penalty @ whitener.T
        axes = np.linalg.eigh(data.T @ data)[1]
        curvature, shrinkage = (np.square(each @ axes).sum(axis=0) for each in (data, prior))
        filters = 1 / (curvature + np.outer(ladder, shrinkage / middle))
        scores, interpolated = self._scores(factor, axes.T @ whitener, filters)
        fair = {
            ridge: score
            for ridge, score, rows in zip(ladder, scores, interpolated, strict=True)
            if rows <= interpolated[-1]
        }
        selection = select("ridge", list(fair), fair.__getitem__, self._method, self.unit)
        return selection, fair[selection.chosen]

    def _capped(self, score: Score, factor: Factor, ridge: float) -> Score:
        """Validated by leaving out each of some rows, where none counts as wrong by more than the range of y."""
        pilot = self.sample.pilot
        some = pilot.subset(subsample(np.arange(pilot.y.size), 20_000))
        design, (theta, whitener) = Design(factor.basis, some.x), factor.solve(factor.penalty(ridge))
        retained = 1 - design.squared_lengths(whitener) * (1 if some.weights is None else some.weights)
        errors = np.minimum(np.abs(some.y - design.times(theta)) / retained.clip(1e-9), np.ptp(pilot.y))
        validation = float(np.average(np.square(errors * (retained > 1e-9)), weights=some.weights))
        return score._replace(validation=validation, noise=validation / self.sample.rows)

    def choose_ridge(self, factor: Factor) -> Selection:
        return self._ridges(factor)[0]

    def choose_degree(self, factor: Factor, ridge: float | None) -> Selection:
        """Lower degrees take the first terms, and so the first rotated terms too."""
        sizes = [factor.basis.size_up_to(degree) for degree in range(len(factor.basis.terms[-1]) + 1)]
        factors = [factor.only(list(range(size))) for size in sizes]
        if ridge is None:
            searches = [self._ridges(each) for each in factors]
            ridges, scores = [search.chosen for search, _ in searches], dict(enumerate(score for _, score in searches))
        else:
            ridges = [ridge] * len(sizes)
            filters = np.where(np.arange(sizes[-1]) < np.array(sizes)[:, None], 1.0, 0.0)
            found, interpolated = self._scores(factor, factor.whitener(factor.penalty(ridge)), filters)
            # No row can be validated by a fit that is bound to pass through it. Such rows may come with the
            # predictors, as a category of one does, but a higher degree must not add any.
            scores = {
                degree: score for degree, score in enumerate(found) if interpolated[degree] <= interpolated[:2].max()
            }
        noise = min(score.noise for score in scores.values())
        selection = self._best_degree(scores, factors, ridges, noise)
        closest = min(score.training + _LEAN_ON_DEGREE * noise * score.trace for score in scores.values())
        if selection.chosen or self.block > 1 or closest + _CLEAR * noise >= scores[0].training:
            return selection
        # The constant fits clearly worse, and may have won only by the others' vast errors at a few far rows.
        capped = {degree: self._capped(score, factors[degree], ridges[degree]) for degree, score in scores.items()}
        return self._best_degree(capped, factors, ridges, noise)

    def _best_degree(
        self, scores: dict[int, Score], factors: list[Factor], ridges: list[float], noise: float
    ) -> Selection:
        """A winner that swings out between the rows gets an infinite validation error, and the choice is made again."""
        scores = scores.copy()

        def best() -> Selection:
            return select("degree", list(scores), lambda degree: scores[int(degree)], self._method, self.unit,
                          lean=_LEAN_ON_DEGREE, ascending=True)  # fmt: skip

        if (selection := best()).chosen < 2:
            return selection
        gaps = _Gaps.of(self.sample.pilot)
        # Worse than the winner by more than chance, and by an amount that matters.
        close = scores[int(selection.chosen)].training + _CLEAR * noise + 1e-3 * scores[0].training
        while (degree := int(selection.chosen)) > 1:
            if not gaps.swings(factors[degree:], ridges[degree], noise, underfits=scores[degree].training > close):
                break
            scores[degree] = scores[degree]._replace(validation=math.inf)
            selection = best()
        return selection
