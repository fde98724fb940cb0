"""Maximises the likelihood of one window, whose points lie in the lines of a work array.

A point carries K·w and K·w·y. The likelihood is linear in both, so a point may be a row, tied rows or a stand-in.
The first lines are the polynomial's terms; the last are named below, counted from the end.
"""

import math
from typing import NamedTuple

import numpy as np

from nearfit.core.families import Family, firth_gains, row_terms
from nearfit.core.jit import helper, routine
from nearfit.core.lanes import aligned_empty, keep_loops_rolled, load, splat, store, total
from nearfit.core.newton import ACCEPTED, BEST, STEP, TRIAL, factor_rows, improves, step_on
from nearfit.data.arrays import Floats
from nearfit.local.engines.monomials import DEPENDENT

WIDE = 16
KERNEL, WEIGHT, EVENTS, NOISE, MEAN, VARIANCE, SLOPE, CURVATURE = range(1, 9)
LINES = 8
TIGHT = 1e-7  # a last step in η, of which Newton's method leaves the square
LOOSE = 5e-5  # the same, where the next digits matter less

_MOST_WARM_STEPS, _MOST_STEPS, _MOST_FIRTH_STEPS = 6, 80, 100


class Window(NamedTuple):
    """Room for the work on one window."""

    work: Floats  # [line, point]
    shares: Floats  # see `orthogonalise`
    search: Floats  # Newton's
    gradient: Floats
    information: Floats
    turned: Floats  # [term, lane]
    memory: Floats  # of `_learn`
    unpenalised: Floats  # the θ at which the search without a penalty ended
    query: Floats  # its value of each term

    @classmethod
    def empty(cls, terms: int, predictors: int, points: int) -> "Window":
        work, square = aligned_empty(terms + predictors + LINES, (points // WIDE + 2 | 1) * WIDE), (terms, terms)
        return cls(
            work,
            np.zeros(square),
            np.zeros((4, terms)),
            np.zeros(terms),
            np.zeros(square),
            aligned_empty(terms, WIDE),
            np.zeros((terms + 2, terms)),
            np.zeros(terms),
            np.zeros(terms),
        )


@routine
def product(work: Floats, count: int, a: int, b: int, weight: int) -> float:
    """Σ over the points of three lines."""
    keep_loops_rolled()
    running = splat(0, WIDE)
    for k in range(0, count, WIDE):
        running += load(work, (a, k), WIDE) * load(work, (b, k), WIDE) * load(work, (weight, k), WIDE)
    return float(total(running))


@routine
def orthogonalise(work: Floats, count: int, shares: Floats) -> bool:
    """Gram-Schmidt under K·w: term a loses shares[a, b] of term b. Says whether any term was left with nothing.

    The diagonal of `shares` is each term's sum of squares, or 0 for one that the window cannot determine.
    """
    keep_loops_rolled()
    weight, short = len(work) - WEIGHT, False
    for a in range(len(shares)):
        explained = 0.0
        for b in range(a):
            shares[a, b] = share = product(work, count, a, b, weight) / shares[b, b] if shares[b, b] else 0.0
            explained += share * share * shares[b, b]
            for k in range(0, count, WIDE):
                store(work, (a, k), load(work, (a, k), WIDE) - share * load(work, (b, k), WIDE))
        own = product(work, count, a, a, weight)
        shares[a, a] = own if own > DEPENDENT * explained else 0.0
        short |= not shares[a, a]
    return short


@routine
def _derivatives(window: Window, count: int) -> None:
    """From the points' slopes and curvatures. A term that is not determined stays at 0."""
    work, shares, _, gradient, information = window[:5]
    for a in range(len(shares)):
        gradient[a] = product(work, count, a, 0 * a, len(work) - SLOPE) if shares[a, a] else 0.0
        for b in range(a + 1):
            is_live = shares[a, a] and shares[b, b]
            information[a, b] = product(work, count, a, b, len(work) - CURVATURE) if is_live else 1.0 * (a == b)


@routine
def evaluate(window: Window, count: int, family: int, held: float) -> float:
    """The log-likelihood at the trial θ, with its gradient and information. The first term is 1.

    The points gain `held` times what Firth's penalty gives them at a constant θ, for which the terms are orthogonal.
    """
    keep_loops_rolled()
    work, shares, theta = window.work, window.shares, window.search[TRIAL]
    end, loglik = len(work), splat(0, WIDE)
    for k in range(0, count, WIDE):
        eta, weight, events = (
            splat(theta[0], WIDE),
            load(work, (end - WEIGHT, k), WIDE),
            load(work, (end - EVENTS, k), WIDE),
        )
        for a in range(1, theta.size):
            eta += theta[a] * load(work, (a, k), WIDE)
        if held:
            length = splat(0, WIDE)
            for a in range(theta.size):
                term = load(work, (a, k), WIDE)
                length += term * term * (held / shares[a, a] if shares[a, a] else 0.0)
            more_events, more_weight = firth_gains(family, weight * length)
            events, weight = events + more_events, weight + more_weight
        mean, without_events, _, variance = row_terms(family, eta, splat(0, WIDE))
        loglik += events * eta + weight * without_events
        store(work, (end - MEAN, k), mean)
        store(work, (end - VARIANCE, k), variance)
        store(work, (end - SLOPE, k), events - weight * mean)
        store(work, (end - CURVATURE, k), weight * variance)
    _derivatives(window, count)
    return float(total(loglik))


@routine
def _penalise(window: Window, count: int, family: int, strength: float) -> float:
    """After `evaluate`: Firth's penalty times `strength`. The derivatives become those with the penalty."""
    keep_loops_rolled()
    work, shares, _, _, information, turned = window[:6]
    end, terms, penalty = len(work), len(shares), 0.0
    factor_rows(information, 0 * terms, terms)
    for a in range(terms):
        penalty += strength * math.log(information[a, a])
    for k in range(0, count, WIDE):
        length = splat(0, WIDE)
        for a in range(terms):
            value = load(work, (a, k), WIDE) * (1.0 if shares[a, a] else 0.0)
            for b in range(a):
                value -= information[a, b] * load(turned, (b, 0), WIDE)
            store(turned, (a, 0), value * (1 / information[a, a]))
            length += load(turned, (a, 0), WIDE) * load(turned, (a, 0), WIDE)
        curvature, slope = load(work, (end - CURVATURE, k), WIDE), load(work, (end - SLOPE, k), WIDE)
        events, weight = firth_gains(family, strength * curvature * length)
        store(work, (end - SLOPE, k), slope + events - weight * load(work, (end - MEAN, k), WIDE))
        store(work, (end - CURVATURE, k), curvature + weight * load(work, (end - VARIANCE, k), WIDE))
    _derivatives(window, count)
    return penalty


@helper
def _learn(window: Window, has_history: bool) -> None:
    """Correct the penalty's rough curvature from the change of the gradient over the last step (BFGS)."""
    _, shares, search, gradient, information, _, memory = window[:7]
    terms, along, expected = len(shares), 0.0, 0.0
    change, pushed = memory[terms], memory[terms + 1]
    for a in range(terms):
        change[a], pushed[a] = change[a] - gradient[a], 0.0
        for b in range(terms):
            pushed[a] += memory[max(a, b), min(a, b)] * search[STEP, b]
        along, expected = along + change[a] * search[STEP, a], expected + pushed[a] * search[STEP, a]
    for a in range(terms):
        for b in range(a + 1):
            if has_history and along > 1e-6 * expected > 0:
                information[a, b] = memory[a, b] + change[a] * change[b] / along - pushed[a] * pushed[b] / expected
            memory[a, b] = information[a, b]
    for a in range(terms):
        change[a] = gradient[a]


@helper
def _largest_change(work: Floats, count: int, step: Floats) -> float:
    """In η. Below 1, it proves that the maximum exists, as it does for a global fit."""
    largest = 0.0
    for k in range(count):
        change = 0.0
        for a in range(step.size):
            change += step[a] * work[a, k]
        largest = max(largest, abs(change))
    return largest


@helper
def _is_singular(window: Window, mass: float) -> bool:
    """Whether the factored information has all but vanished in some direction, in which θ is then running off."""
    factor, shares = window.information, window.shares
    for a in range(1, len(shares)):
        whole = mass * shares[a, a] / shares[0, 0]
        for b in range(a):
            whole += factor[a, b] ** 2
        if factor[a, a] ** 2 < 1e-14 * whole:
            return True
    return False


@helper
def _has_peaked(window: Window, count: int, tolerance: float) -> bool:
    """After a small decrement. The step may yet be long where weights are faint, or the variance has vanished."""
    spread, at_query, step = 0.0, 0.0, window.search[STEP]
    for a in range(step.size):
        spread += step[a] ** 2 * window.shares[a, a] / window.shares[0, 0]
        at_query += step[a] * window.query[a]
    return abs(at_query) < 5 * LOOSE and (
        spread < 100 * tolerance**2 or _largest_change(window.work, count, step) < 0.1
    )


@routine
def maximise(window: Window, count: int, family: int, tolerance: float, is_warm: bool, enough: float) -> float:
    """Leaves θ in search[TRIAL], which holds the start if it `is_warm`. Returns the strength of the penalty.

    With I = Σ K·w·variance at the unpenalised maximum, or 0 where there is none, the strength is 1 - I if I < 1.
    The penalised likelihood can have several peaks, so its search starts afresh, and depends on this window alone.
    As the rarer class falls from `enough` to half of that, the penalty's leverages become those of a constant θ.
    """
    keep_loops_rolled()
    work, shares, search, gradient, information = window[:5]
    weight, zero = shares[0, 0], 0 * count
    events = max(product(work, count, zero, zero, len(work) - EVENTS), 0.0)
    others = max(weight - events, 0.0) if family == Family.BINOMIAL.value else math.inf
    rarer = math.inf if family == Family.GAUSSIAN.value else min(events, others)
    moving = min(max(2 * rarer / enough - 1, 0.0), 1.0) if enough else 1.0
    is_pure = rarer < 1e-8 + 1e-15 * weight  # I is no more than that
    strength, steps, is_warm = 1.0 * is_pure, 0, is_warm and not is_pure
    while True:
        if not steps:
            search[BEST, 0] = -math.inf
            gain = len(shares) / 2 if strength else 0.5
            constant = math.log((events + gain) / (others + gain if others < math.inf else weight))
            for a in range(0 if is_warm else len(shares)):
                search[TRIAL, a] = 0.0 if a else constant
        objective, steps = evaluate(window, count, family, strength * (1 - moving)), steps + 1
        mass = information[0, 0]
        if strength * moving:
            objective += _penalise(window, count, family, strength * moving)
            if improves(search, objective):
                _learn(window, steps > 3)
        factor_rows(information, zero, len(shares))
        decrement = step_on(search, len(shares), objective, gradient, information)
        for a in range(len(shares) if is_pure or not strength else 0):
            window.unpenalised[a] = search[ACCEPTED, a] + (search[STEP, a] if decrement < mass else 0.0)
        if family == Family.GAUSSIAN.value:  # one step is exact
            return 0.0
        if strength:
            if decrement <= (1e-16 if moving else 1e-11) * mass or steps == _MOST_FIRTH_STEPS:
                return float(strength)
            continue
        is_level = decrement <= (tolerance if mass > 1.1 else TIGHT) ** 2 * mass
        if is_level and _has_peaked(window, count, tolerance):
            mass = 0.0 if _is_singular(window, mass) else mass
            if mass >= 1:
                return 0.0
            strength, steps, is_warm = 1 - mass, 0, False
        elif max(decrement, mass) < 1e-9 or (not is_warm and steps == _MOST_STEPS):
            strength, steps, is_warm = 1.0, 0, False
        elif is_warm and steps == _MOST_WARM_STEPS:
            steps, is_warm = 0, False
