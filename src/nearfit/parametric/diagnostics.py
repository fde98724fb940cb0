"""Whether the residuals of a least-squares fit contradict its assumptions: the right mean, and even Gaussian noise.

A finding needs both evidence and a size that matters, or large samples would always give one.
"""

import math
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from nearfit.core.families import Family
from nearfit.data.arrays import Floats
from nearfit.data.scale import subsample
from nearfit.parametric.candidates import swinging_degrees

if TYPE_CHECKING:
    from nearfit.parametric.least_squares import LinearFit

_FEWEST = 12  # residual degrees of freedom
_CHANCE = 0.002
_GROUPS = 4
_MOST_PREDICTORS, _MOST_ROWS = 50, 20_000


def standardised_residuals(fit: "LinearFit") -> Floats:
    """Of the rows that count. Under the model each has variance 1."""
    fit.sample.check_rows()
    retained = 1 - fit._leverages
    scaled = np.sqrt(fit._weights / retained.clip(1e-9)) * fit._errors / (fit._noise or 1.0)
    return np.asarray(scaled[retained > 1e-9])


def _p_value(explained: float, terms: int, left: float, freedom: float) -> float:
    from scipy.special import fdtrc

    return float(fdtrc(terms, freedom, explained / terms / (left / freedom))) if left > 0 else float(explained <= 0)


def _is_exact(fit: "LinearFit") -> bool:
    y = fit.sample.y
    return bool(fit._noise * fit._unit < max(1e-12 * np.ptp(y), 1e-15 * np.abs(y).max(), 1e-300))


def _explained_by_powers(fit: "LinearFit", along: Floats, degree: int) -> float:
    """The part of Σ w·e² that the two powers above `degree` would take away from a fit without a ridge."""
    if not np.ptp(along):
        return 0.0
    design, whitener, weights = fit._design(), fit._solution.whitener, fit.sample.weights
    along, columns = (along - along.mean()) / np.ptp(along), []
    for power in (lower := along ** (degree + 1)), lower * along:
        scores = design.sums(Family.GAUSSIAN, np.zeros(len(whitener)), power, weights, second=False).gradient
        left = power - design.times(whitener @ scores @ whitener)
        columns.append(np.sqrt(fit._weights) * left * (np.abs(left).max() > 1e-8 * np.abs(power).max()))
    added, residuals = np.array(columns).T, np.sqrt(fit._weights) * fit._errors
    return float(np.sum(np.square(added @ np.linalg.lstsq(added, residuals)[0])))


def _has_spare_rows(fit: "LinearFit") -> bool:
    """Whether the same terms would leave enough residuals to test without a ridge."""
    return fit.sample.rows - fit._solution.basis.size >= _FEWEST


def would_find_curves(fit: "LinearFit") -> bool:
    """Whether `findings` tests the curvature of every predictor."""
    return _has_spare_rows(fit) and len(fit.sample.axes) <= _MOST_PREDICTORS


def _is_curved(fit: "LinearFit") -> bool:
    """Ramsey's test: do two higher powers of a predictor, or of the fitted values, explain the residuals?"""
    if not _has_spare_rows(fit):
        return False
    sample, degree, rho = fit.sample, len(fit._terms[-1]), fit.serial_correlation
    several, plain = len(sample.axes) > 1, fit
    rows = np.unique(subsample(np.arange(sample.rows), _MOST_ROWS)) if several else np.arange(sample.rows)
    if fit.ridge or rows.size < sample.rows:  # shrinkage leaves a trend in the residuals, which is no curve
        plain = replace(fit, ridge=0.0)._refitted(sample.subset(rows))

    def matters(explained: float, terms: int, left: float, freedom: float, tests: int = 1) -> bool:
        evidence = _p_value(explained * (1 - rho) / (1 + rho), terms, left, freedom)
        return evidence * tests < _CHANCE and explained > 0.01 * (explained + left)

    def bends(along: Floats, degree: int, tests: int = 1) -> bool:
        explained = _explained_by_powers(plain, along, degree)
        return matters(explained, 2, plain._squares - explained, plain.df_residual - 2, tests)

    if fit.ridge and degree > 1:  # the ridge may have flattened a curve that the terms could follow
        solution, errors = plain._solution, fit._errors[rows] * (fit._unit / plain._unit)
        sums = plain._design().sums(Family.GAUSSIAN, 0 * solution.theta, errors, plain.sample.weights, second=False)
        lost = (solution.whitener @ sums.gradient)[solution.basis.size_up_to(1) :]
        if lost.size and matters(float(lost @ lost), lost.size, plain._squares, plain.df_residual):
            return True
    if fit.ridge and _is_exact(plain):
        return False
    predictors = plain.sample.x[:_MOST_PREDICTORS]
    return any(bends(x, degree, len(predictors)) for x in predictors) or (several and bends(plain._own_eta, 1))


def _unevenness(fit: "LinearFit") -> tuple[str, float] | None:
    """Levene's test over quarters of the fitted values and of each predictor: the clearest case, and its ratio."""
    sizes = subsample(np.sqrt(fit._weights) * np.abs(fit._errors), _MOST_ROWS)
    names = [axis.name for axis in fit.sample.axes[:_MOST_PREDICTORS]]
    candidates = [*zip(names, fit.sample.x, strict=False), ("the fitted values", fit._own_eta)]
    findings = []
    for name, values in candidates:
        some = subsample(values, sizes.size)
        ordered = np.sort(some)
        edges = set(ordered[np.arange(1, _GROUPS) * some.size // _GROUPS].tolist())
        is_past = np.greater_equal if min(edges) > ordered[0] else np.greater
        groups = np.add.reduce([is_past(some, edge) for edge in edges], dtype=np.uint8).astype(np.intp)
        counts = np.bincount(groups)
        means = np.bincount(groups, sizes) / counts.clip(1)
        between, filled = float(counts @ (means - sizes.mean()) ** 2), means[counts >= 3]
        if filled.size > 1 and filled.max() > 1.25 * filled.min():
            within = sizes.var() * sizes.size - between
            findings.append((_p_value(between, filled.size - 1, within, sizes.size - filled.size), name, filled))
    chance, name, means = min(findings, key=lambda each: each[0], default=(1.0, "", sizes))
    return (
        (name, means.max() / max(means.min(), 1e-3 * means.max())) if chance * len(candidates) < 2 * _CHANCE else None
    )


def _shape(residuals: Floats) -> str | None:
    """Jarque and Bera's test."""
    z = (residuals - residuals.mean()) / residuals.std()
    squares = z * z
    skewness, kurtosis = float(np.mean(squares * z)), float(np.mean(squares * squares)) - 3
    if z.size / 6 * (skewness**2 + kurtosis**2 / 4) < -2 * math.log(_CHANCE / 4):
        return None
    if abs(skewness) > 0.5 and kurtosis < 4 * skewness**2:
        return f"they are skewed (skewness {skewness:.2g})"
    return (
        f"their tails are {'heavy' if kurtosis > 0 else 'light'} (excess kurtosis {kurtosis:.2g})"
        if abs(kurtosis) > 1
        else None
    )


def findings(fit: "LinearFit") -> dict[str, str] | None:
    """What is amiss and what to use instead, by kind; or None if the residuals are too few or too small to tell."""
    y = fit.sample.y
    if fit.df_residual < _FEWEST or _is_exact(fit):
        return None
    if np.all((y == y.min()) | (y == y.max())):
        return {"two_values": "y has only two values, so its noise is not Gaussian: use logistic"}
    found = {}
    if _is_curved(fit):
        remedy = "lwr, or a log scale" if swinging_degrees(fit.selection) else "a higher degree, more terms, or lwr"
        remedy = "less ridge, " * bool(fit.ridge and len(fit._terms[-1]) > 1) + remedy
        found["curved"] = f"the residuals follow a curve, so the model underfits: use {remedy}"
    if rho := fit.serial_correlation:
        found["correlated"] = (
            f"neighbouring residuals are correlated ({rho:.2f}), so classical intervals are too narrow: use "
            'method="sandwich", or lwr if the fit misses a pattern'
        )
    if uneven := _unevenness(fit):
        found["uneven"] = (
            f"the variance is uneven, as the residuals' size changes {uneven[1]:.1f}-fold with {uneven[0]}: use "
            'method="sandwich", weights, or a transform of y'
        )
    if shape := _shape(standardised_residuals(fit)):
        found["not_gaussian"] = (
            f"the residuals are not Gaussian, as {shape}, so prediction intervals and the likelihood mislead: use a "
            "transform of y or, against outliers, lwr or loess with robust passes"
        )
    return found
