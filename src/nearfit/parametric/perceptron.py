"""`perceptron`: h(x) = 1 if θᵀx ≥ 0, else 0, learnt by θ := θ + rate·w·(y - h(x))·x for one row after another."""

import operator
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Self, cast

import numpy as np

from nearfit.core.families import Family
from nearfit.core.fit import Fit, read_only
from nearfit.core.lanes import aligned_empty
from nearfit.core.lazy import lazy
from nearfit.core.progress import stepping
from nearfit.core.threads import blocks, in_parallel
from nearfit.core.warnings import warn
from nearfit.data.arrays import Floats, Indices, Mask
from nearfit.data.copying import Each
from nearfit.data.options import positive_number, true_or_false, whole_number
from nearfit.data.sample import Sample
from nearfit.data.scale import binary_unit, rough_median
from nearfit.data.words import count
from nearfit.parametric.basis import INTERCEPT
from nearfit.parametric.learning import (
    CENTRE,
    DELAYED,
    LINES,
    SCALE,
    WEIGHTS,
    activate,
    learn,
    padded,
    score,
    sum_moments,
)

_PIECE = 1 << 23  # values of x; Ctrl-C is heard between pieces
_CLASSES = (np.arange(16)[:, None] >> np.arange(4) & 1) == 0  # of four rows, from the bits of `score`
_WORTH_SCORING = 1 << 18  # rows times terms times the weights kept from a pass


class Rule(NamedTuple):
    rate: float
    epochs: int
    standardize: bool
    shuffle: bool
    average: bool
    seed: int


@dataclass(frozen=True, eq=False, repr=False)
class PerceptronFit(Fit):
    """A hyperplane between two classes. `predict` gives 0 or 1, and `classify` the label."""

    name = "perceptron"
    converged: bool  # whether the last pass made no mistake
    history: Indices  # the mistakes of each pass
    _rule: Rule
    _centre: Floats
    _weights: Floats

    _family = Family.BINOMIAL
    _leverages = None
    has_band = False

    @property
    def settings(self) -> dict[str, Any]:
        return self._rule._asdict()

    def _refitted(self, sample: Sample) -> Self:
        return cast(Self, _Learner(sample, self._rule).train())

    @property
    def terms(self) -> list[str]:
        """The name of each coefficient."""
        return [INTERCEPT, *(axis.name for axis in self.sample.axes)]

    @lazy
    def coef(self) -> Floats:
        """The intercept and then each predictor's weight, in the data's units. Dates count days from the first."""
        zeros = np.array([axis.zero for axis in self.sample.axes], np.float64)
        slopes = self._weights[: zeros.size]
        return read_only(np.append(self._weights[-1] - slopes @ (self._centre[: zeros.size] - zeros), slopes))

    @lazy
    def misclassified(self) -> int:
        """The number of training rows on the wrong side."""
        return int(np.count_nonzero(self.sample.counted(self.residuals)))

    def _linear(self, x: Floats) -> Floats:
        rows, results = np.ascontiguousarray(x.T), np.empty(x.shape[1])
        in_parallel(lambda part: activate(rows[part], self._centre, self._weights, results[part]), _pieces(rows, 16))
        return results

    @lazy
    def _own_classes(self) -> Mask:
        return self._linear(self.sample.x) >= 0

    @lazy
    def fitted(self) -> Floats:
        """0 or 1 at every input row, in input order. A dropped row has NaN."""
        return read_only(self.predict())

    def predict(self, new: Any = None) -> Floats:
        """h(x), which is 0 or 1, at new points or at every input row."""

        def classes(x: Floats) -> Floats:
            return (self._own_classes if x is self.sample.x else self._linear(x) >= 0).astype(np.float64)

        return self.sample.apply(classes, new)

    def linear_predictor(self, new: Any = None) -> Floats:
        """θᵀx."""
        return self.sample.apply(self._linear, new)


def _pieces(rows: Floats, finer: int = 1) -> list[slice]:
    return blocks(len(rows), 4 * (_PIECE // finer // (rows.shape[1] + 8) // 4 + 1))


def _standards(sample: Sample, rows: Floats) -> tuple[Floats, Floats]:
    """Each predictor's weighted mean, and the inverse of its standard deviation, or 0 if it is constant."""
    weights = np.empty(0) if sample.weights is None else sample.weights
    middle, units = rough_median(sample.x), np.array([binary_unit(high - low) for low, high in sample.limits])
    centre, scale = padded(middle), padded(1 / units)

    def moments(part: slice) -> Floats:
        sum_moments(rows[part], weights[part], centre, scale, sums := np.empty((2, centre.size)))
        return sums[:, : middle.size]

    first, second = np.sum(in_parallel(moments, _pieces(rows, 64)), axis=0) / (weights.sum() or len(rows))
    mean, deviation = middle + units * first, units * np.sqrt((second - first**2).clip(0))
    return mean, np.divide(1, deviation, out=np.zeros(mean.size), where=deviation > 0)


@dataclass(eq=False)
class _Learner:
    """While one core makes a pass, another shuffles the rows for the next, and scores the weights seen so far."""

    sample: Sample
    rule: Rule

    def __post_init__(self) -> None:
        sample, size = self.sample, len(self.sample.axes)
        self.rows, self.random = np.ascontiguousarray(sample.x.T), np.random.default_rng(self.rule.seed)
        self.weights = np.ones(1) if sample.weights is None else sample.weights
        self.steps = np.maximum(self.rule.rate * self.weights, 1e-300)  # a mistake shows as a change
        self.state = aligned_empty(LINES, padded(self.rows[0]).size)
        self.state[:] = 0
        standards = _standards(sample, self.rows) if self.rule.standardize else (0, 1)
        self.state[CENTRE, :size], self.state[SCALE, :size] = standards
        self.reach = 1.0 if self.rule.standardize else float(np.abs(sample.limits).max())
        self.history: list[int] = []
        self.unscored = [self.state[:0]]
        self.best, self.least_error = self.state[WEIGHTS], np.inf
        self.best_bits = np.empty(0, np.uint8)

    def _shuffled(self) -> Indices:
        return self.random.permutation(len(self.rows)) if self.rule.shuffle else np.empty(0, np.intp)

    def _pass(self, order: Indices) -> Floats:
        """Returns the longest-lived weights, which on small data are all of them."""
        rows, state = self.rows, self.state
        slots = min(max(_WORTH_SCORING // (rows.size + len(rows)), 1), len(rows))
        survivors, lifetimes = np.empty((slots, state.shape[1])), np.full(slots, -1)
        time, stretch = len(self.history) * len(rows) if self.rule.average else -1, -(-len(rows) // slots)
        arrays = rows, self.sample.y, self.steps, order
        mistakes = sum(
            learn(*arrays, part.start, part.stop, time, state, stretch, survivors, lifetimes) for part in _pieces(rows)
        )
        if not max(float(np.abs(state[WEIGHTS]).max()), self.reach) * self.reach < 1e300:
            raise ValueError("the perceptron's θᵀx overflows; use standardize=True or a smaller rate")
        self.history.append(mistakes)
        return survivors[lifetimes >= 0]

    def _score(self) -> None:
        """Keep the weights that misclassify the least weight of rows."""
        seen, self.unscored = np.concatenate(self.unscored), self.unscored[:1]
        arrays = self.rows, self.sample.y, self.weights
        below = np.empty((-(-len(self.rows) // 4), len(seen)), np.uint8)

        def errors_in(part: slice) -> Any:
            score(*arrays, part.start, part.stop, self.state[CENTRE], seen, below, errors := np.zeros((len(seen), 4)))
            return errors.sum(axis=1)

        if len(seen):
            errors = np.sum(in_parallel(errors_in, _pieces(self.rows, 16)), axis=0)
            if errors[best := errors.argmin()] <= self.least_error:
                self.best, self.least_error, self.best_bits = seen[best], errors[best], below[:, best].copy()

    def _prepare(self, passes_left: int) -> Indices:
        # Several weights cost little more than one, as the rows come from memory.
        if len(self.unscored) > 32 or not passes_left:
            self._score()
        return self._shuffled() if passes_left else np.empty(0, np.intp)

    def train(self) -> PerceptronFit:
        rule, state, order = self.rule, self.state, self._shuffled()
        each: Each = in_parallel if self.rows.size > _WORTH_SCORING else map
        for left in stepping("passes", range(rule.epochs)[::-1], self.rows.size * rule.epochs > 1e7):
            survivors, order = each(operator.call, [partial(self._pass, order), partial(self._prepare, left)])
            self.unscored += [survivors] * (not rule.average)
            if not self.history[-1]:
                break
        weights, converged = state[WEIGHTS], not self.history[-1]
        if rule.average:
            weights = weights - state[DELAYED] / (len(self.history) * len(self.rows))
        elif not converged:
            self.unscored.append(weights[None])
            self._score()
            weights = self.best
        history = read_only(np.array(self.history))
        fit = PerceptronFit(self.sample, None, converged, history, rule, state[CENTRE], weights.copy())
        if not (converged or rule.average):  # scoring has found them already
            vars(fit)["_own_classes"] = _CLASSES.take(self.best_bits, axis=0).ravel()[: len(self.rows)]
        return fit


def fit_perceptron(sample: Sample, rule: Rule) -> PerceptronFit:
    switches = (true_or_false(getattr(rule, name), name) for name in ("standardize", "shuffle", "average"))
    rule = Rule(
        positive_number(rule.rate, "rate"),
        whole_number(rule.epochs, "epochs", 1),
        *switches,
        whole_number(rule.seed, "seed", 0),
    )  # type: ignore[call-arg]
    fit = _Learner(sample, rule).train()
    if not fit.converged:
        remedy = "" if rule.standardize else " or standardize=True"
        warn(
            f"the perceptron has not converged: it made {count(fit.history[-1], 'mistake')} in its last pass of "
            f"{fit.history.size:,}, so the {'average' if rule.average else 'best'} weights seen are returned; the "
            f"classes may overlap, which suits logistic, or need more epochs{remedy}"
        )
    return fit
