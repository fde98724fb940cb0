"""`linear` and `polynomial`: the θ that minimises Σ w·e², and so maximises the likelihood of Gaussian errors."""

import contextlib
import math
from dataclasses import dataclass, replace
from typing import Any, Self, cast

import numpy as np

from nearfit.core.families import Family
from nearfit.core.frequencies import without_copies
from nearfit.core.lazy import lazy
from nearfit.core.selection import Selection
from nearfit.core.warnings import warn
from nearfit.data.arrays import Floats
from nearfit.data.options import is_auto, true_or_false, whole_number
from nearfit.data.sample import Sample
from nearfit.data.scale import binary_unit, rough_median
from nearfit.parametric.basis import Basis, linear_basis, monomials, polynomial_basis
from nearfit.parametric.candidates import Candidates, read_ridge
from nearfit.parametric.diagnostics import findings
from nearfit.parametric.exact import refined
from nearfit.parametric.factor import Factor, determined, factorise, may_drop
from nearfit.parametric.fit import GlobalFit, Solution

MOST_DEGREE = 100
_MOST_AUTOMATIC_DEGREE, _MOST_AUTOMATIC_TERMS = 10, 300
_MANY_ROWS = 50_000  # for each to have so little leverage that its copies cannot mislead validation
_CHEAP_TO_REFINE = 100_000  # rows times terms


@dataclass(frozen=True)
class _Variation:
    """Σ w·(y - mean)². Those of chunks add."""

    weight: float
    mean: float
    squares: float

    def __add__(self, other: "_Variation") -> "_Variation":
        weight, gap = self.weight + other.weight, other.mean - self.mean
        between = gap * gap * self.weight * (other.weight / weight)
        return _Variation(weight, self.mean + gap * other.weight / weight, self.squares + other.squares + between)


@dataclass(frozen=True, eq=False, repr=False)
class LinearFit(GlobalFit):
    """Least squares on the columns as they are given."""

    name = "linear"
    _family = Family.GAUSSIAN
    _ADDITIVE = *GlobalFit._ADDITIVE, "_squares", "_variation", "press", "_weight_sums"

    @property
    def settings(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("intercept", "ridge", "collinear")}

    def _refitted(self, sample: Sample) -> Self:
        return cast(Self, linear(sample, self.intercept, self.ridge, "drop"))

    def _weighted(self, values: Floats) -> Floats:
        return values if self.sample.weights is None else self.sample.weights * values

    @lazy
    def _squares(self) -> float:
        """Σ w·e², in `_unit`s."""
        return float(self._weighted(np.square(self._errors)).sum())

    @property
    def _freedom(self) -> float:
        return self.df_residual

    @property
    def _noise(self) -> float:
        if not self.has_band:
            raise ValueError(
                "the fit has as many terms as there are rows, so no residual degrees of freedom remain to measure the "
                "noise; use fewer terms or more rows"
            )
        return math.sqrt(self._squares / self.df_residual)

    @property
    def sigma(self) -> float:
        """The standard deviation of the noise, at weight 1."""
        return self._noise * self._unit

    @lazy
    def _weight_sums(self) -> tuple[float, float]:
        """Σ w and Σ log w."""
        weights = self.sample.weights
        return (self.sample.rows, 0.0) if weights is None else (float(weights.sum()), float(np.log(weights).sum()))

    @lazy
    def _variation(self) -> _Variation:
        y = self.sample.y / self._unit
        first = float(y[0]) * self.intercept
        y -= first
        y -= (shift := float(np.average(y, weights=self.sample.weights)) if self.intercept else 0.0)
        return _Variation(self._weight_sums[0], first + shift, float(self._weighted(np.square(y, out=y)).sum()))

    @lazy
    def r_squared(self) -> float:
        """The share of y's variance that the fit explains; without an intercept, of its mean square."""
        return 1 - self._squares / self._variation.squares if self._variation.squares else math.nan

    @lazy
    def press(self) -> float:
        """Σ w·e², where each row's e is its error in the fit to all the other rows."""
        if self._leverages.max() > 1 - 1e-9:
            return math.inf
        return float(self._weighted(np.square(self._errors / (1 - self._leverages))).sum()) * self._unit * self._unit

    @lazy
    def loglik(self) -> float:
        """The Gaussian log-likelihood, at the variance Σ w·e²/n that maximises it."""
        rows = self.sample.rows
        if not self._squares:
            return math.inf
        log_variance = math.log(self._squares / rows) + 2 * math.log(self._unit)
        return self._weight_sums[1] / 2 - rows / 2 * (math.log(2 * math.pi) + log_variance + 1)

    @lazy
    def findings(self) -> dict[str, str] | None:
        """Where the residuals contradict the model, and what to use then; None if they are too few or small to tell."""
        return findings(self)

    def _settled(self) -> Self:
        """Findings need a size that matters, which the random rows of the pilot show as well as all would."""
        if chunks := super()._settled().sample.chunks:
            with contextlib.suppress(ValueError):  # too few rows for any
                vars(self)["findings"] = None
                some = replace(self._refitted(chunks.random), selection=self.selection)
                vars(some)["serial_correlation"] = self.serial_correlation
                vars(self)["findings"] = some.findings
        return self

    @property
    def _parameters(self) -> float:
        return self.trace + 1  # sigma is one too

    @lazy
    def _scaled_coef(self) -> Floats:
        solution, sample = self._solution, self.sample
        coef = self._in_powers(solution.theta)
        if self.ridge or (sample.rows * coef.size > _CHEAP_TO_REFINE and self._is_accurate(coef)):
            return coef
        return refined(solution.basis, sample, self._unit, solution.theta, solution.whitener)

    def _is_accurate(self, coef: Floats) -> bool:
        """Whether rounding moves each coefficient by under 1e-11 of itself, or 1e-9 of its standard error."""
        solution, weight = self._solution, self._weight_sums[0]
        inflation = np.linalg.norm(solution.whitener * (lengths := 1 / solution.whitener.diagonal()))
        signal = np.linalg.norm((lengths * solution.theta)[int(self.intercept) :]) * inflation + math.sqrt(
            self._squares
        )
        sensitivity = self._scaled_se(solution.whitener)
        errors = 2e-16 * (inflation * signal + math.sqrt(weight) * abs(solution.theta[0])) * sensitivity
        se = sensitivity * math.sqrt(self._squares / self.sample.rows)
        return bool(np.all(errors <= np.maximum(1e-11 * np.abs(coef), 1e-9 * se)))


@dataclass(frozen=True, eq=False, repr=False)
class PolynomialFit(LinearFit):
    """Least squares on the powers and products of the predictors."""

    name = "polynomial"

    @property
    def degree(self) -> int:
        return len(self._terms[-1])

    @property
    def settings(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("degree", "ridge", "collinear")}

    def _refitted(self, sample: Sample) -> Self:
        return cast(Self, polynomial(sample, self.degree, self.ridge, "drop"))


@dataclass(frozen=True, eq=False)
class _Problem:
    """The sample's y is counted in `unit`s from `centre`, so that its size and origin cost no digits."""

    sample: Sample
    centre: float
    unit: float

    @classmethod
    def of(cls, sample: Sample, intercept: bool) -> "_Problem":
        some = sample.pilot.y
        centre = float(rough_median(some)) * intercept
        unit = binary_unit(max(some.max() - centre, centre - some.min()) or abs(centre))
        return cls(
            sample.with_y(lambda y: np.multiply(centred := y - centre, 1 / unit, out=centred)), centre / unit, unit
        )

    def factor(self, basis: Basis, ridge: float | None, may_drop_from: float) -> Factor:
        return determined(factorise(basis, self.sample), self.sample, ridge != 0, may_drop_from)

    @lazy
    def candidates(self) -> Candidates:
        return Candidates.of(without_copies(self.sample) if self.sample.rows < _MANY_ROWS else self.sample, self.unit)

    def solve(self, factor: Factor, ridge: float | None) -> tuple[Selection | None, float, Solution]:
        selection = None
        if ridge is None:
            selection = self.candidates.choose_ridge(factor)
            ridge = selection.chosen
        penalty = factor.penalty(ridge)
        theta, whitener = factor.solve(penalty)
        theta[0] += self.centre
        return selection, ridge, Solution.of(factor.basis, theta, whitener, penalty)


def linear(sample: Sample, intercept: Any, ridge: Any, collinear: Any) -> LinearFit:
    intercept, ridge = true_or_false(intercept, "intercept"), read_ridge(ridge)
    problem, basis = _Problem.of(sample, intercept), linear_basis(sample, intercept)
    selection, ridge, solution = problem.solve(
        problem.factor(basis, ridge, 0 if may_drop(collinear) else math.inf), ridge
    )
    return LinearFit(sample, selection, ridge, collinear, basis.terms, solution, problem.unit)._settled()


def _highest_degree(sample: Sample, ridge: float | None) -> int:
    """Of the candidates. Several predictors get twice as many rows as terms, and a few seconds for each 1e7 rows."""
    rows, predictors = sample.rows, len(sample.axes)
    most = rows - 1 if predictors == 1 else min(rows / 2, _MOST_AUTOMATIC_TERMS, math.sqrt(2e10 / min(rows, 10**7)))
    fitting = (degree for degree in range(_MOST_AUTOMATIC_DEGREE + 1) if math.comb(predictors + degree, degree) <= most)
    return max([*fitting, int(ridge != 0 or rows > predictors + 1)])


def _object_to_the_mean(sample: Sample, only_warn: bool) -> None:
    """Where it is the only candidate for lack of rows, whatever the predictors could explain."""
    if min(rows := sample.rows, predictors := len(sample.axes)) > 1:
        cause = f"{rows:,} rows are too few to validate any degree above 0 on {predictors:,} predictors"
        remedy = 'pass ridge="auto", or use fewer predictors'
        if not only_warn:
            raise ValueError(f"{cause}; {remedy}")
        warn(f"{cause}, so the fit is the mean of y; {remedy}")


def polynomial(sample: Sample, degree: Any, ridge: Any, collinear: Any) -> PolynomialFit:
    ridge, drop, problem, by_degree = read_ridge(ridge), may_drop(collinear), _Problem.of(sample, True), None
    if is_auto(degree):
        if not (highest := _highest_degree(problem.candidates.sample, ridge)):
            _object_to_the_mean(problem.candidates.sample, drop)
        factor = problem.factor(polynomial_basis(sample, highest)[0], ridge, 0 if drop or len(sample.axes) == 1 else 2)
        by_degree = problem.candidates.choose_degree(factor, ridge)
        degree = int(by_degree.chosen)
        factor = factor.only(list(range(factor.basis.size_up_to(degree))))
    else:
        degree = whole_number(degree, 'degree, unless it is "auto",', 0, MOST_DEGREE)
        basis, distinct = polynomial_basis(sample, degree)
        if min(distinct) <= degree and not drop:
            name = sample.axes[distinct.index(min(distinct))].name
            raise ValueError(
                f"degree {degree} needs {degree + 1} distinct values of {name}, found {min(distinct)}; use degree "
                f'{min(distinct) - 1} or less, or pass collinear="drop" to leave out its higher powers'
            )
        factor = problem.factor(basis, ridge, 0 if drop else math.inf)
    by_ridge, ridge, solution = problem.solve(factor, ridge)
    terms = monomials(len(sample.axes), degree)
    # The settings must give this fit again, also where the search left out terms of its own accord.
    collinear = "drop" if factor.basis.size < len(terms) else collinear
    return PolynomialFit(sample, by_degree or by_ridge, ridge, collinear, terms, solution, problem.unit)._settled()
