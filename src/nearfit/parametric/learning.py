"""The perceptron's passes over the rows: its rule, its errors, and the moments that standardise it.

Weights are held as [slopes, intercept] for x less its centre. The rule on standardised columns then adds
rate·w·error·(x - centre)/deviation² to the slopes, and no standardised copy of x is needed.
"""

from typing import Any, TypeAlias

import numpy as np
from numba.cpython.unsafe.numbers import leading_zeros, trailing_zeros

from nearfit.core.jit import helper, kernel
from nearfit.core.lanes import (
    Lanes,
    bits,
    fma,
    join,
    keep_loops_rolled,
    load,
    load_first,
    prefetch,
    registers,
    splat,
    store,
    total,
    totals,
    where,
)
from nearfit.data.arrays import Bits, Floats, Indices

Four: TypeAlias = tuple[int, int, int, int]

_WIDTH = 4
_LANES = np.arange(4.0)
_AHEAD = 32  # rows that are on their way from memory

# The lines of the learner's state. All are `padded`. The last four hold the standardised rows in hand.
WEIGHTS, CENTRE, SCALE, DELAYED, _IN_HAND = range(5)
LINES = _IN_HAND + 4


def padded(values: Floats) -> Floats:
    """To whole lanes, and one more set whose last place holds the intercept."""
    return np.concatenate([values, np.zeros(-values.size % _WIDTH + _WIDTH)])


@helper
def _centred(rows: Floats, i: int, j: int, centre: Floats) -> Lanes:
    return load_first(rows, (i, j), _WIDTH, rows.shape[1] - j) - load(centre, j, _WIDTH)


@helper
def _four_from(i: int, stop: int) -> Four:
    """Past the end, the last is repeated."""
    return i, min(i + 1, stop - 1), min(i + 2, stop - 1), min(i + 3, stop - 1)


@helper
def _visited(order: Indices, visit: int, stop: int) -> Four:
    a, b, c, d = _four_from(min(visit, stop - 1), stop)
    return (
        (order[np.uint64(a)], order[np.uint64(b)], order[np.uint64(c)], order[np.uint64(d)])
        if order.size
        else (a, b, c, d)
    )


@helper
def _gathered(values: Floats, four: Four) -> Lanes:
    a, b, c, d = np.uint64(four[0]), np.uint64(four[1]), np.uint64(four[2]), np.uint64(four[3])
    return join(join(values[a], values[b]), join(values[c], values[d]))


@helper
def _first(values: Floats, four: Four, count: int) -> Lanes:
    """Those of the first `count` rows, and 0 for the others. One value may stand for all."""
    return where(load(_LANES, 0, 4) < count, _gathered(values, four) if values.size > 1 else splat(values[0], 4), 0.0)


@helper
def _add_terms(rows: Floats, four: Four, j: int, centre: Floats, weights: Floats, z: Any, sums: Any) -> None:
    """Of θᵀx. Learning and prediction share them to the bit, so they agree on a row that lies on the boundary."""
    for k in range(4):
        z[k] = _centred(rows, four[k], j, centre)
        sums[k] = fma(z[k], load(weights, j, _WIDTH), sums[k])


@helper
def _with_intercept(sums: Any, weights: Floats) -> Lanes:
    return totals(sums[0], sums[1], sums[2], sums[3]) + weights[np.uint64(weights.size - 1)]


@helper
def _activations(rows: Floats, four: Four, centre: Floats, weights: Floats) -> Lanes:
    z, sums = registers(4, _WIDTH), registers(4, _WIDTH)
    for j in range(0, rows.shape[1], _WIDTH):
        _add_terms(rows, four, j, centre, weights, z, sums)
    return _with_intercept(sums, weights)


@helper
def _fetch(rows: Floats, y: Floats, steps: Floats, four: Four) -> None:
    """The labels, steps and ends of some shuffled rows."""
    for i in four:
        prefetch(rows, (i, rows.shape[1] - 1))
        prefetch(y, i)
        prefetch(steps, i if steps.size > 1 else 0)


@helper
def _combined(state: Floats, factors: Lanes, j: int) -> Lanes:
    """Of the rows in hand."""
    a, b = load(state, (_IN_HAND, j), _WIDTH), load(state, (_IN_HAND + 1, j), _WIDTH)
    c, d = load(state, (_IN_HAND + 2, j), _WIDTH), load(state, (_IN_HAND + 3, j), _WIDTH)
    return (factors[0] * a + factors[1] * b) + (factors[2] * c + factors[3] * d)


@kernel
def learn(rows: Floats, y: Floats, steps: Floats, order: Indices, start: int, stop: int, time: int, state: Floats,
          stretch: int, survivors: Floats, lifetimes: Indices) -> int:  # fmt: skip
    """Visit some rows, and return the number of mistakes.

    A step of c on row z changes the activation of row z' by c·(zᵀz' + 1). So four rows are settled at once from their
    activations and products, with no branch to mispredict and one change to the weights.

    For each `stretch` of the pass, `survivors` keeps the weights that went longest without a mistake. Where stretches
    are so short that the weights within a four may count, each four ends at its first mistake. If `time`, the count
    of earlier visits, is not negative, the state also sums each change times its time, which gives the average.
    """
    weights, centre, scale, delayed = state[WEIGHTS], state[CENTRE], state[SCALE], state[DELAYED]
    mistakes, born, visit, zero = splat(0.0, 4), start, start, splat(0.0, 4)
    while visit < stop:
        four, ahead = _visited(order, visit, stop), _visited(order, visit + _AHEAD, stop)
        if order.size:
            _fetch(rows, y, steps, ahead)
        z, sums = registers(4, _WIDTH), registers(4, _WIDTH)
        ab = ac = ad = bc = bd = cd = zero
        for j in range(0, rows.shape[1], _WIDTH):
            _add_terms(rows, four, j, centre, weights, z, sums)
            for k in range(4):
                prefetch(rows, (ahead[k], j))
                z[k] *= load(scale, j, _WIDTH)
            for k in range(4):
                store(state, (_IN_HAND + k, j), z[k])
            ab, ac, ad = fma(z[0], z[1], ab), fma(z[0], z[2], ac), fma(z[0], z[3], ad)
            bc, bd, cd = fma(z[1], z[2], bc), fma(z[1], z[3], bd), fma(z[2], z[3], cd)
        activations, labels = _with_intercept(sums, weights), _gathered(y, four)
        wrong = bits(activations < 0) ^ bits(labels < 1)
        if not wrong:
            visit += 4
            continue

        first = visit + trailing_zeros(wrong)
        slot = np.uint64(first) // np.uint64(stretch)
        if first - born > lifetimes[slot]:
            lifetimes[slot] = first - born
            for j in range(0, weights.size, _WIDTH):
                store(survivors, (np.intp(slot), j), load(weights, j, _WIDTH))

        products = totals(zero, ab, ac, ad), totals(zero, zero, bc, bd), totals(zero, zero, zero, cd)
        end = min(visit + 4, stop) if stretch > 4 else first + 1
        sizes = _first(steps, four, end - visit)
        up, down = sizes * labels, sizes * (labels - 1)
        for k in range(3):
            activations += where(activations < 0, up, down)[k] * where(load(_LANES, 0, 4) > k, products[k] + 1, 0.0)
        changes = where(activations < 0, up, down)

        for j in range(0, rows.shape[1], _WIDTH):
            store(weights, j, load(weights, j, _WIDTH) + _combined(state, changes, j) * load(scale, j, _WIDTH))
        weights[np.uint64(weights.size - 1)] += total(changes)
        if time >= 0:
            late = changes * (load(_LANES, 0, 4) + (time + visit))
            for j in range(0, rows.shape[1], _WIDTH):
                store(delayed, j, load(delayed, j, _WIDTH) + _combined(state, late, j) * load(scale, j, _WIDTH))
            delayed[np.uint64(delayed.size - 1)] += total(late)
        mistakes += where(abs(changes) > 0, 1.0, zero)
        born, visit = visit + 63 - leading_zeros(bits(abs(changes) > 0)), end
    return int(total(mistakes))


@kernel
def activate(rows: Floats, centre: Floats, weights: Floats, results: Floats) -> None:
    keep_loops_rolled()
    for i in range(0, len(rows), 4):
        four = _four_from(i, len(rows))
        activations = _activations(rows, four, centre, weights)
        for k in range(4):
            results[np.uint64(four[k])] = activations[k]


@kernel
def score(rows: Floats, y: Floats, weights: Floats, start: int, stop: int, centre: Floats, candidates: Floats,
          below: Bits, errors: Floats) -> None:  # fmt: skip
    """Add to each candidate's lanes of `errors` the weights of the rows that it gets wrong.

    `below` is [four, candidate]: a bit for each of four rows, which says that h(x) is 0.
    """
    for i in range(start, stop, 4):
        for j in range(0, 4 * rows.shape[1], 8):
            prefetch(rows, (i + _AHEAD, j))
        four = _four_from(i, stop)
        labels, sizes = _gathered(y, four), _first(weights, four, stop - i)
        for candidate in range(len(candidates)):
            is_below = _activations(rows, four, centre, candidates[candidate]) < 0
            below[np.uint64(i >> 2), candidate] = bits(is_below)
            store(errors, (candidate, 0), load(errors, (candidate, 0), 4) + sizes * where(is_below, labels, 1 - labels))


@kernel
def sum_moments(rows: Floats, weights: Floats, centre: Floats, scale: Floats, moments: Floats) -> None:
    """Σ w·z and Σ w·z², for z = (x - centre)·scale. No weights means weights of 1."""
    for j in range(0, rows.shape[1], _WIDTH):
        first = second = splat(0.0, _WIDTH)
        for i in range(len(rows)):
            z = _centred(rows, i, j, centre) * load(scale, j, _WIDTH)
            weighted = z * (weights[i] if weights.size else 1.0)
            first, second = first + weighted, second + weighted * z
        store(moments, (0, j), first)
        store(moments, (1, j), second)
