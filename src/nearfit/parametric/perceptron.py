"""`perceptron`: h(x) = 1 if θᵀx ≥ 0, else 0, learnt by θ := θ + rate·w·(y - h(x))·x for one row after another.

Weights are held as [slopes, intercept] for x less its centre. The rule on standardised columns then adds
rate·w·error·(x - centre)/deviation² to the slopes, and no standardised copy of x is needed.
"""

import operator
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Self, cast

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from nearfit.core.families import Family
from nearfit.core.fit import Fit, read_only
from nearfit.core.jit import helper, kernel
from nearfit.core.lanes import (
    Lanes,
    aligned_empty,
    keep_loops_rolled,
    load,
    load_first,
    prefetch,
    registers,
    store,
    total,
)
from nearfit.core.lazy import lazy
from nearfit.core.progress import stepping
from nearfit.core.threads import blocks, in_parallel
from nearfit.core.warnings import warn
from nearfit.data.arrays import Floats, Indices
from nearfit.data.copying import Each
from nearfit.data.options import positive_number, true_or_false, whole_number
from nearfit.data.sample import Sample
from nearfit.data.scale import binary_unit, rough_median
from nearfit.data.words import count
from nearfit.parametric.basis import INTERCEPT

_WIDTH = 4
_AHEAD = 16  # rows that are on their way from memory
_PIECE = 1 << 23  # values of x; Ctrl-C is heard between pieces
_WORTH_SCORING = 1 << 18  # rows times terms times the weights kept from a pass

# The lines of the learner's state. All are padded with zeros to whole lanes, and the intercept comes last.
_WEIGHTS, _CENTRE, _SCALE, _DELAYED = range(4)


@helper
def _activations(rows: Floats, four: tuple[int, int, int, int], centre: Floats, weights: Floats) -> tuple[float, ...]:
    """θᵀx of four rows. Learning and prediction share this sum, so they agree on a row that lies on the boundary."""
    size, sums = rows.shape[1], registers(4, _WIDTH)
    for j in range(0, size, _WIDTH):
        for k in range(4):
            sums[k] += (_part(rows, four[k], j) - load(centre, j, _WIDTH)) * load(weights, j, _WIDTH)
    intercept = weights[weights.size - 1]
    return (
        total(sums[0]) + intercept,
        total(sums[1]) + intercept,
        total(sums[2]) + intercept,
        total(sums[3]) + intercept,
    )


@helper
def _part(rows: Floats, i: int, j: int) -> Lanes:
    left = rows.shape[1] - j
    return load(rows, (i, j), _WIDTH) if left >= _WIDTH else load_first(rows, (i, j), _WIDTH, left)


@helper
def _next_four(order: Indices, visit: int, stop: int) -> tuple[int, int, int, int]:
    """Past the end, the last row is repeated."""
    a, b, c, d = visit, min(visit + 1, stop - 1), min(visit + 2, stop - 1), min(visit + 3, stop - 1)
    return (order[a], order[b], order[c], order[d]) if order.size else (a, b, c, d)


@kernel
def _learn(rows: Floats, y: Floats, steps: Floats, order: Indices, start: int, stop: int, time: int, state: Floats,
           stretch: int, survivors: Floats, lifetimes: Indices) -> int:  # fmt: skip
    """Visit some rows, and return the number of mistakes.

    Four rows are tested at once, and the first that is wrong is learnt from. A branch for each row would be
    mispredicted at every other mistake.

    For each `stretch` of the pass, `survivors` keeps the weights that went longest without a mistake. If `time`, the
    count of earlier visits, is not negative, the state also sums each change times its time, which gives the average.
    """
    weights, centre, scale, delayed = state[_WEIGHTS], state[_CENTRE], state[_SCALE], state[_DELAYED]
    mistakes, visit, born, fetched = 0, start, start, start
    while visit < stop:
        while fetched < min(visit + _AHEAD, stop):
            ahead = order[fetched] if order.size else fetched
            for j in range(0, rows.shape[1], 8):
                prefetch(rows, (ahead, j))
            if order.size:  # a row may end on one more line of the cache, and nothing foresees its label
                prefetch(rows, (ahead, rows.shape[1] - 1))
                prefetch(y, ahead)
                prefetch(steps, ahead if steps.size > 1 else 0)
            fetched += 1
        four, wrong = _next_four(order, visit, stop), 0
        activations = _activations(rows, four, centre, weights)
        for k in range(4):
            wrong |= ((activations[k] >= 0) != (y[np.uint64(four[k])] > 0)) << k
        if not wrong:
            visit += 4
            continue
        visit += trailing_zeros(wrong)
        slot = visit // stretch if stretch < len(rows) else 0
        if visit - born > lifetimes[slot]:
            lifetimes[slot] = visit - born
            for j in range(weights.size):
                survivors[slot, j] = weights[j]
        i = order[np.uint64(visit)] if order.size else visit
        step = (2 * y[np.uint64(i)] - 1) * steps[np.uint64(i) if steps.size > 1 else np.uint64(0)]
        for j in range(0, rows.shape[1], _WIDTH):
            change = (
                (_part(rows, i, j) - load(centre, j, _WIDTH)) * load(scale, j, _WIDTH) * (step * load(scale, j, _WIDTH))
            )
            store(weights, j, load(weights, j, _WIDTH) + change)
            if time >= 0:
                store(delayed, j, load(delayed, j, _WIDTH) + (time + visit) * change)
        weights[weights.size - 1] += step
        delayed[weights.size - 1] += (time + visit) * step
        mistakes, born, visit = mistakes + 1, visit, visit + 1
    return mistakes


@kernel
def _activate(rows: Floats, centre: Floats, candidates: Floats, results: Floats) -> None:
    """[candidate, row]"""
    keep_loops_rolled()
    for i in range(0, len(rows), 4):
        four = i, min(i + 1, len(rows) - 1), min(i + 2, len(rows) - 1), min(i + 3, len(rows) - 1)
        for candidate in range(len(candidates)):
            activations = _activations(rows, four, centre, candidates[candidate])
            for k in range(4):
                results[candidate, np.uint64(four[k])] = activations[k]


def _activated(rows: Floats, centre: Floats, candidates: Floats) -> Floats:
    _activate(rows, centre, candidates, results := np.empty((len(candidates), len(rows))))
    return results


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
        rows = np.ascontiguousarray(x.T)
        parts = in_parallel(
            lambda part: _activated(rows[part], self._centre, self._weights[None])[0], _pieces(rows, 16)
        )
        return np.concatenate([np.empty(0), *parts])

    @lazy
    def fitted(self) -> Floats:
        """0 or 1 at every input row, in input order. A dropped row has NaN."""
        return read_only(self.predict())

    def predict(self, new: Any = None) -> Floats:
        """h(x), which is 0 or 1, at new points or at every input row."""
        return self.sample.apply(lambda x: np.where(self._linear(x) >= 0, 1.0, 0.0), new)

    def linear_predictor(self, new: Any = None) -> Floats:
        """θᵀx."""
        return self.sample.apply(self._linear, new)


def padded(values: Floats) -> Floats:
    """To whole lanes, and one more set whose last place holds the intercept."""
    return np.append(values, np.zeros(-values.size % _WIDTH + _WIDTH))


def _pieces(rows: Floats, finer: int = 1) -> list[slice]:
    return blocks(len(rows), max(_PIECE // finer // (rows.shape[1] + 8), 1))


def _standards(sample: Sample, rows: Floats) -> tuple[Floats, Floats]:
    """Each predictor's weighted mean, and the inverse of its standard deviation, or 0 if it is constant."""
    weights = np.ones(len(rows)) if sample.weights is None else sample.weights
    middle, units = rough_median(sample.x), np.array([binary_unit(high - low) for low, high in sample.limits])

    def moments(part: slice) -> Floats:
        offsets = rows[part] - middle
        offsets *= 1 / units
        return np.array(
            [
                np.einsum("i,ij->j", weights[part], offsets),
                np.einsum("i,ij->j", weights[part], np.square(offsets, out=offsets)),
            ]
        )

    first, second = np.sum(in_parallel(moments, _pieces(rows, 128)), axis=0) / weights.sum()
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
        self.steps = self.rule.rate * (np.ones(1) if sample.weights is None else sample.weights)
        self.state = aligned_empty(4, padded(self.rows[0]).size)
        self.state[:] = 0
        standards = _standards(sample, self.rows) if self.rule.standardize else (0, 1)
        self.state[_CENTRE, :size], self.state[_SCALE, :size] = standards
        self.reach = 1.0 if self.rule.standardize else float(np.abs(sample.limits).max())
        self.history: list[int] = []
        self.unscored = [self.state[:0]]
        self.best, self.least_error = self.state[_WEIGHTS], np.inf

    def _shuffled(self) -> Indices:
        return self.random.permutation(len(self.rows)) if self.rule.shuffle else np.empty(0, np.intp)

    def _pass(self, order: Indices) -> Floats:
        """Returns the longest-lived weights, which on small data are all of them."""
        rows, state = self.rows, self.state
        slots = min(max(_WORTH_SCORING // (rows.size + len(rows)), 1), len(rows))
        survivors, lifetimes = np.empty((slots, state.shape[1])), np.full(slots, -1)
        time, stretch = len(self.history) * len(rows) if self.rule.average else -1, -(-len(rows) // slots)
        mistakes = 0
        for part in _pieces(rows):
            mistakes += _learn(
                rows,
                self.sample.y,
                self.steps,
                order,
                part.start,
                part.stop,
                time,
                state,
                stretch,
                survivors,
                lifetimes,
            )
        if not float(np.abs(state[_WEIGHTS]).max()) * self.reach < 1e300:
            raise ValueError("the perceptron's θᵀx overflows; use standardize=True or a smaller rate")
        self.history.append(mistakes)
        return survivors[lifetimes >= 0]

    def _score(self) -> None:
        """Keep the weights that misclassify the least weight of rows."""
        seen, steps, self.unscored = np.concatenate(self.unscored), self.steps, self.unscored[:1]

        def errors_in(part: slice) -> Any:
            wrong = (_activated(self.rows[part], self.state[_CENTRE], seen) >= 0) != (self.sample.y[part] > 0)
            return np.count_nonzero(wrong, axis=1) if steps.size == 1 else np.einsum("ci,i->c", wrong, steps[part])

        if len(seen):
            errors = np.sum(in_parallel(errors_in, _pieces(self.rows, 16)), axis=0)
            if errors.min() <= self.least_error:
                self.best, self.least_error = seen[errors.argmin()], errors.min()

    def _prepare(self, passes_left: int) -> Indices:
        if len(self.unscored) > 32:  # several weights cost little more than one, as the rows come from memory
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
        weights, converged = state[_WEIGHTS], not self.history[-1]
        if rule.average:
            weights = weights - state[_DELAYED] / (len(self.history) * len(self.rows))
        elif not converged:
            self.unscored.append(weights[None])
            self._score()
            weights = self.best
        history = read_only(np.array(self.history))
        return PerceptronFit(self.sample, None, converged, history, rule, state[_CENTRE], weights.copy())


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
        warn(
            f"the perceptron has not converged: it made {count(fit.history[-1], 'mistake')} in its last pass of "
            f"{fit.history.size:,}, so the {'average' if rule.average else 'best'} weights seen are returned; the "
            "classes may overlap, which suits logistic, or need more epochs"
            + " or standardize=True"
            * (not rule.standardize)
        )
    return fit
