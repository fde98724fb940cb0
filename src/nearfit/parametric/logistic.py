"""`logistic`: the θ that makes the classes most likely, where the event has probability h(x) = 1/(1 + exp(-θᵀx))."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Self, cast

import numpy as np

from nearfit.core.families import Family, left_out_eta, saturated, terms_at
from nearfit.core.fit import read_only
from nearfit.core.frequencies import in_single_trials, needs_single_trials, one_trial, share_left_out
from nearfit.core.lazy import lazy
from nearfit.core.newton import ACCEPTED, BEST, STEP, start_search
from nearfit.core.progress import stepping
from nearfit.core.quantiles import student
from nearfit.core.selection import Score, Selection, halfway, select
from nearfit.core.table import Table
from nearfit.core.warnings import warn
from nearfit.data.arrays import Floats
from nearfit.data.options import is_auto, one_of, positive_number, true_or_false, whole_number
from nearfit.data.outcomes import event
from nearfit.data.sample import Sample
from nearfit.data.words import count
from nearfit.parametric.ascent import Ascent, Climber
from nearfit.parametric.basis import Basis, linear_basis
from nearfit.parametric.candidates import read_ridge, ridge_ladder
from nearfit.parametric.design import Design
from nearfit.parametric.factor import Factor, determined, factorise, may_drop
from nearfit.parametric.fit import GlobalFit, Solution
from nearfit.parametric.likelihood import Likelihood, Maximum
from nearfit.parametric.profile import profile
from nearfit.parametric.separation import SeparationError, check_overlap, overlap_is_proven

_USUAL_STEPS, _MOST_STEPS = 16, 500  # of Newton's method
_EPOCHS = {"newton": _MOST_STEPS, "gradient": 10_000, "stochastic": 1000}

Path = list[tuple[float, Floats]]


class History(NamedTuple):
    """At the start, and after each step of Newton's method or each pass of an ascent."""

    loglik: Floats
    theta: Floats  # [step, term], in the data's units


class Solver(NamedTuple):
    solver: str = "newton"
    rate: float | None = None
    epochs: int | None = None
    standardize: bool = True
    seed: int = 0


@dataclass(frozen=True, eq=False, repr=False)
class LogisticFit(GlobalFit):
    """The probability of an event. `predict` gives it, and `classify` the more probable label."""

    name = "logistic"
    _family = Family.BINOMIAL
    _ADDITIVE = *GlobalFit._ADDITIVE, "_orderings", "_saturated", "_trials"
    firth: bool
    converged: bool
    _solver: Solver
    _penalty: Floats | None
    _path: Path  # ends at the fit; its log-likelihoods lack the binomial coefficients

    @property
    def settings(self) -> dict[str, Any]:
        own = {name: getattr(self, name) for name in ("intercept", "ridge", "firth", "collinear")}
        return own | (self._solver._asdict() if self._solver != Solver() else {})

    def _refitted(self, sample: Sample) -> Self:
        return cast(Self, fit_logistic(sample, self.intercept, self.ridge, self.firth or "auto", "drop", Solver()))

    @lazy
    def _orderings(self) -> float:
        """The log of the number of ways in which each row's trials could give its share."""
        mixed = (self.sample.y > 0) & (self.sample.y < 1)
        if not mixed.any():
            return 0.0
        from scipy.special import gammaln

        trials, share = np.broadcast_to(self._weights, mixed.shape)[mixed], self.sample.y[mixed]
        return float(np.sum(gammaln(trials + 1) - gammaln(trials * share + 1) - gammaln(trials * (1 - share) + 1)))

    @property
    def loglik(self) -> float:
        """The binomial log-likelihood at the fit, without any penalty."""
        return self._path[-1][0] + self._orderings

    @lazy
    def _saturated(self) -> float:
        return float(np.sum(self._weights * saturated(self._family, self.sample.y)))

    @property
    def deviance(self) -> float:
        """Twice the log-likelihood's shortfall from that of a model that matches every row."""
        return 2 * (self._saturated - self._path[-1][0])

    @lazy
    def _trials(self) -> tuple[float, float]:
        return _trials_and_events(self.sample)

    @lazy
    def null_deviance(self) -> float:
        """The deviance of the intercept alone or, without one, of even odds."""
        return 2 * (self._saturated - _null(*self._trials, self.intercept).loglik)

    @lazy
    def history(self) -> History:
        """The `loglik` and `theta` of each step."""
        logliks, thetas = zip(*self._path, strict=True)
        steps = [self._for_all_terms(theta, 0.0) for theta in self._in_powers(np.array(thetas).T).T]
        return History(read_only(np.array(logliks) + self._orderings), read_only(np.array(steps)))

    def _profile(self, level: float) -> tuple[Floats, Floats, Floats]:
        if not self.converged:
            raise ValueError("profile intervals start from the maximum, which this fit has not reached")
        solution, bound = self._solution, student(level, math.inf)
        likelihood = Likelihood(solution.basis, self.sample, self._penalty, self.firth)
        combinations = self._in_powers(np.eye(solution.basis.size))
        roots, lower, upper = np.array(
            [
                profile(likelihood, solution.theta, solution.whitener, each, bound)
                for each in stepping("profiles", list(combinations))
            ]
        ).T
        return roots, lower, upper

    def odds_ratios(self, level: float = 0.95, method: str = "wald") -> Table:
        """For each `term`: the factor `odds_ratio` on the event's odds when it rises by 1, with its bounds."""
        table, first = self.coef_table(level, method), int(self.intercept)
        with np.errstate(over="ignore"):
            ratio, lower, upper = (np.exp(table[name][first:]) for name in ("coef", "lower", "upper"))
        title = table.title.replace("coefficients", f"odds ratios for {event(self.sample)}")
        return Table(
            title, term=table.term[first:], odds_ratio=ratio, lower=lower, upper=upper, p_value=table.p_value[first:]
        )


class _Null(NamedTuple):
    share: float
    loglik: float


def _trials_and_events(rows: Sample) -> tuple[float, float]:
    y, weights = rows.y, rows.weights
    return (y.size, float(y.sum())) if weights is None else (float(weights.sum()), float((weights * y).sum()))


def _null(total: float, events: float, intercept: bool) -> _Null:
    share = min(events / total, 1 - 1e-16) if intercept else 0.5
    return _Null(share, events * math.log(share) + (total - events) * math.log1p(-share))


def _deviances(basis: Basis, theta: Floats, whitener: Floats, share: Floats | float, rows: Sample) -> tuple[float, ...]:
    """At θ, and after each row's step towards the fit without a `share` of it; and the sum of the leverages."""
    design, y, weights = Design(basis, rows.x), rows.y, 1.0 if rows.weights is None else rows.weights
    fit = terms_at(Family.BINOMIAL, eta := design.times(theta), y)
    leverages, perfect = weights * fit.variance * design.squared_lengths(whitener), saturated(Family.BINOMIAL, y)
    without = terms_at(Family.BINOMIAL, left_out_eta(eta, y, fit, share * leverages), y)
    return *(2 * float(np.sum(weights * (perfect - each.loglik))) for each in (fit, without)), float(leverages.sum())


@dataclass(frozen=True, eq=False)
class _Problem:
    sample: Sample
    factor: Factor  # of y less the null model's share
    null: _Null

    def likelihood(self, ridge: float, firth: bool) -> Likelihood:
        penalty = self.factor.penalty(ridge)
        rotation = None if self.factor.is_well_conditioned else self.factor.whitener(penalty)
        return Likelihood(self.factor.basis, self.sample, penalty, firth, rotation)

    def first_step(self, likelihood: Likelihood) -> tuple[Floats, Path]:
        """A search under way. In the null model all rows have one variance, so Newton's step from it needs no pass."""
        factor, variance = self.factor, self.null.share * (1 - self.null.share)
        origin = np.zeros(factor.basis.size)
        origin[0] = math.log(self.null.share / (1 - self.null.share))
        if likelihood.penalty is not None or likelihood.firth:
            return start_search(likelihood.phi(origin)), []
        # Discriminant analysis divides that step by 1 - R², which is nearer the mark for most predictors.
        explained = float(factor.projection @ factor.projection) / (factor.weight * variance)
        step = factor.projection @ factor.whitener() / (variance * max(1 - explained, 0.3))
        search = start_search(likelihood.phi(origin + step))
        search[ACCEPTED], search[STEP], search[BEST] = likelihood.phi(origin), likelihood.phi(step), self.null.loglik
        return search, [(self.null.loglik, origin)]

    def newton(self, likelihood: Likelihood) -> tuple[Maximum, Floats, Path]:
        """Also the whitener. Raises `SeparationError` where there is no maximum."""
        search, path = self.first_step(likelihood)
        if likelihood.penalty is None and not likelihood.firth:
            found = likelihood.maximise(search, _USUAL_STEPS, path=path)
            whitener = likelihood.whitener(found.sums)
            if not (
                found.converged
                and overlap_is_proven(
                    self.factor.basis, self.sample, likelihood.theta(found.step), whitener, self.factor.weight
                )
            ):
                check_overlap(self.factor.basis, self.sample, likelihood.theta(found.phi))
            if found.converged:
                return found, whitener, path
        found = likelihood.maximise(search, _MOST_STEPS, path=path)
        return found, likelihood.whitener(likelihood.factored(found.phi) if likelihood.firth else found.sums), path

    def choose_ridge(self, firth: bool) -> Selection:
        """By the deviance of each row, one Newton step towards the fit without it (Rad and Maleki, 2020)."""
        scores, share = {}, share_left_out(self.sample, are_counts=True)
        noise = one_trial(self.sample.pilot.weights) / self.factor.weight
        thetas: dict[float, Floats] = {}

        def score(ridge: float) -> Score:
            likelihood = self.likelihood(ridge, firth)
            # Each fit starts from the next rung above it, so that threads cannot change the result.
            above = min((each for each in rungs if each > ridge and each in thetas), default=None)
            search = start_search(likelihood.phi(thetas[above])) if above else self.first_step(likelihood)[0]
            found = likelihood.maximise(search, _MOST_STEPS)
            thetas[ridge] = likelihood.theta(found.phi)
            sums = self.sample.total(
                partial(_deviances, self.factor.basis, thetas[ridge], likelihood.whitener(found.sums), share)
            )
            return Score(sums[0] / self.factor.weight, sums[1] / self.factor.weight, sums[2], noise)

        rungs = ridge_ladder(self.factor.weight * self.null.share * (1 - self.null.share), self.sample.rows, 1)[2:]
        for ridge in stepping("choosing the ridge", rungs[::-1]):
            scores[ridge] = score(ridge)
        return select(
            "ridge", rungs, lambda ridge: scores.get(ridge) or score(ridge), "leaving out one row", 1.0, halfway
        )

    def columns(self, likelihood: Likelihood, solver: Solver) -> Floats:
        """The rotation from the terms to the columns that an ascent works on."""
        factor, basis = self.factor, self.factor.basis
        if solver.rate is None:  # uncorrelated columns, in which any ridge is diagonal, need the fewest passes
            penalty = likelihood.penalty
            whitener = 2 * factor.whitener(None if penalty is None else 2 * penalty)
            turned = likelihood.turned(whitener).curvature
            return whitener if turned is None else np.linalg.eigh(turned)[1].T @ whitener
        raw = basis.unscaled(basis.to_powers(np.eye(basis.size), [axis.zero for axis in self.sample.axes]).T).T
        return np.asarray(np.linalg.inv(factor.standardiser() if solver.standardize else raw).T, np.float64)


def _warn_of(ascent: Ascent, solver: Solver) -> None:
    passes = count(len(ascent.path) - 1, "pass")
    if ascent.diverged:
        warn(
            f"{solver.solver} ascent diverges at rate={solver.rate:g}: the log-likelihood was falling after {passes}; "
            "use a smaller rate, or rate=None"
        )
    elif not ascent.converged:
        remedy = (
            "a smaller rate, as a constant one leaves it hovering"
            if solver.solver == "stochastic" and solver.rate
            else "more epochs"
        )
        warn(
            f"{solver.solver} ascent has not converged after {passes}, and is about {ascent.distance:.2g} standard "
            f"errors from the maximum; use {remedy}, or {'rate=None' if solver.rate else 'the default solver'}"
        )


def _read_solver(solver: Solver, firth: bool) -> Solver:
    name = one_of(solver.solver, "solver", _EPOCHS)
    if name == "newton" and (solver.rate is not None or solver.epochs is not None):
        raise ValueError(
            'rate and epochs belong to solver="gradient" or "stochastic"; Newton\'s method sets its own steps'
        )
    if name == "stochastic" and firth:
        raise ValueError('Firth\'s penalty is not a sum over rows, so it needs solver="newton" or "gradient"')
    return Solver(
        name,
        None if solver.rate is None else positive_number(solver.rate, "rate"),
        None if solver.epochs is None else whole_number(solver.epochs, "epochs", 1),
        true_or_false(solver.standardize, "standardize"),
        whole_number(solver.seed, "seed", 0),
    )


def fit_logistic(sample: Sample, intercept: Any, ridge: Any, firth: Any, collinear: Any, solver: Solver) -> LogisticFit:
    intercept, ridge, fall_back = true_or_false(intercept, "intercept"), read_ridge(ridge), is_auto(firth)
    firth = not fall_back and true_or_false(firth, 'firth, unless it is "auto",')
    solver, basis, null = (
        _read_solver(solver, firth or fall_back),
        linear_basis(sample, intercept),
        _null(*sample.total(_trials_and_events), intercept),
    )
    factor = factorise(basis, sample.with_y(lambda y: y - null.share))
    problem = _Problem(sample, determined(factor, sample, ridge != 0, 0 if may_drop(collinear) else math.inf), null)
    selection = None
    if ridge is None:
        # The factor and the null model depend on the likelihood alone, and so suit any form of the sample.
        recast = in_single_trials(sample) if needs_single_trials(sample) else sample
        selection = replace(problem, sample=recast).choose_ridge(firth)
    ridge = selection.chosen if selection else ridge
    likelihood = problem.likelihood(ridge, firth)
    try:
        found, whitener, path = problem.newton(likelihood)
    except SeparationError:
        if not fall_back:
            raise
        likelihood = replace(likelihood, firth=True)
        found, whitener, path = problem.newton(likelihood)
    path[-1], converged = (found.sums.loglik, likelihood.theta(found.phi)), found.converged
    if solver.solver != "newton":
        climber = Climber(likelihood.turned(problem.columns(likelihood, solver)), whitener, found.sums.mass)
        seed = None if solver.rate and not solver.standardize else solver.seed
        ascent = climber.climb(
            solver.solver == "stochastic", solver.rate, solver.epochs or _EPOCHS[solver.solver], seed
        )
        path, converged = ascent.path, ascent.converged
        whitener = likelihood.whitener(likelihood.factored(likelihood.phi(path[-1][1])))
        _warn_of(ascent, solver)
    elif not converged:
        warn(f"Newton's method has not converged in {_MOST_STEPS} steps, as the classes barely overlap; use more ridge")
    solution = Solution.of(problem.factor.basis, path[-1][1], whitener, likelihood.penalty)
    return LogisticFit(
        sample,
        selection,
        ridge,
        collinear,
        basis.terms,
        solution,
        1.0,
        likelihood.firth,
        converged,
        solver,
        likelihood.penalty,
        path,
    )._settled()
