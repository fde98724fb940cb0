"""Ranks fits of the same data by their error on rows that they have not seen."""

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from nearfit.core.families import Family, left_out_eta, link, saturated, terms_at
from nearfit.core.fit import Fit
from nearfit.core.frequencies import in_single_trials, needs_single_trials, share_left_out
from nearfit.core.progress import stepping
from nearfit.core.table import Table
from nearfit.core.validation import block_length, describe_folds, folds
from nearfit.core.warnings import collected_warnings
from nearfit.data.arrays import Floats, Indices
from nearfit.data.sample import Coordinates, Sample
from nearfit.data.ties import fingerprints
from nearfit.local.fit import LocalFit
from nearfit.parametric.perceptron import PerceptronFit

_SAME, _SAME_WITHIN_NOISE = 0.005, 0.05  # shares of the best validation error
_MOST_LEVERAGE = 0.999
_MISCLASSIFIED = "share misclassified"


def check_same_data(fits: Sequence[Fit], caller: str) -> None:
    for fit in fits:
        fit.sample.check_rows()
    first = fits[0].sample
    for sample in (fit.sample for fit in fits[1:]):
        one, other = (np.ones(each.y.size) if each.weights is None else each.weights for each in (first, sample))
        if not (np.array_equal(first.y, sample.y) and np.array_equal(one, other)):
            raise ValueError(
                f"{caller} needs fits of the same rows, with the same y and weights"
                + f", but one has {first.y.size:,} rows and another {sample.y.size:,}" * (first.y.size != sample.y.size)
            )


@dataclass(frozen=True)
class Loss:
    """A measure of error that is fair to all of some fits."""

    name: str
    family: Family = Family.GAUSSIAN

    @classmethod
    def common_to(cls, fits: Sequence[Fit]) -> "Loss":
        if any(isinstance(fit, PerceptronFit) for fit in fits):
            return cls(_MISCLASSIFIED)
        family, *others = {fit._family for fit in fits}
        return cls("mean squared error") if others or family == Family.GAUSSIAN else cls("mean deviance", family)

    def by_row(self, sample: Sample, predicted: Floats) -> Floats:
        """Weighted so that their mean is the loss."""
        y = sample.y
        if self.family != Family.GAUSSIAN:
            losses = 2 * (saturated(self.family, y) - terms_at(self.family, link(self.family, predicted), y).loglik)
        elif self.name == _MISCLASSIFIED:
            losses = np.where(predicted >= 0.5, 1 - y, y)
        else:
            losses = (y - predicted) ** 2
        return np.asarray(losses if sample.weights is None else losses * (sample.weights / sample.weights.mean()))


def _left_out(fit: Fit, share: Floats | float) -> Floats | None:
    """Each row's fit without that share of the row, where the leverages give it."""
    if fit._leverages is None or (leverages := share * fit._leverages).max() > _MOST_LEVERAGE:
        return None
    y, eta = fit.sample.y, link(fit._family, fit.sample.counted(fit.fitted))
    return terms_at(fit._family, left_out_eta(eta, y, terms_at(fit._family, eta), leverages)).mean


def _without(fit: Fit, training: Indices) -> Fit:
    sample = fit.sample.subset(training)
    if fit._family != Family.GAUSSIAN and not (sample.y.any() and (sample.labels is None or (1 - sample.y).any())):
        raise ValueError(f"one class of {sample.response} has too few rows to leave any out for validation")
    return fit._refitted(sample)


def _predicted_at(fit: Fit, whole: Sample, rows: Indices) -> Floats:
    return fit.predict(Coordinates(whole.x[:, rows]))


def _cross_validated(fit: Fit, parts: list[Indices]) -> Floats:
    predicted = np.empty(fit.sample.y.size)
    for rows in stepping(f"validating {fit.name}", parts):
        predicted[rows] = _predicted_at(_without(fit, np.delete(np.arange(predicted.size), rows)), fit.sample, rows)
    return predicted


def _validate(fits: Sequence[Fit], share: Floats | float) -> tuple[list[Floats], str]:
    """A local fit is the better judge of serial correlation, as a global one may take a missed pattern for it."""
    on_a_line = [fit for fit in fits if len(fit.sample.axes) == 1 and hasattr(fit, "serial_correlation")]
    judge: Any = min(on_a_line, key=lambda fit: (not isinstance(fit, LocalFit), fit.selection is None), default=None)
    length = block_length(judge.serial_correlation, judge.sample.y.size) if judge else 1
    if length == 1 and len(found := [each for fit in fits if (each := _left_out(fit, share)) is not None]) == len(fits):
        return found, "leaving out one row"
    parts = folds((judge or fits[0]).sample, length)
    if len(parts) < 2:
        raise ValueError("there are too few rows to leave any out for validation")
    return [_cross_validated(fit, parts) for fit in fits], describe_folds(length)


def _for_validation(fits: Sequence[Fit]) -> tuple[Sequence[Fit], Floats | float]:
    """The fits to rows that can be left out, and what share of each row to leave out. It is the same for all."""
    of_counts = [fit for fit in fits if fit._family != Family.GAUSSIAN]
    # Only ties matter, so one number can stand for all of a fit's predictors.
    ties = np.array([fingerprints(fit.sample.x) >> 11 for fit in fits], np.float64)
    joint = replace((of_counts or fits)[0].sample, x=ties)
    if of_counts and needs_single_trials(joint):
        return [fit._refitted(in_single_trials(fit.sample)) for fit in fits], 1.0
    return fits, share_left_out(joint, bool(of_counts))


def label(fit: Fit) -> str:
    """The model, with the settings that govern its flexibility."""
    shown = {
        name: value
        for name, value in fit.settings.items()
        if name in ("tau", "span", "ridge", "robust", "firth", "average") and value
    }
    if fit.name == "polynomial" or fit.settings.get("degree", 1) != 1 + (fit.name == "loess"):
        shown = {"degree": fit.settings.get("degree")} | shown
    parts = [
        name if value is True else f"{name} {'/'.join(f'{each:.3g}' for each in np.ravel(value)[:4])}"
        for name, value in shown.items()
        if value is not None
    ]
    return ", ".join([fit.name, *[fit.family] * (isinstance(fit, LocalFit) and fit.family != "gaussian"), *parts])


class Comparison(Table):
    """Fits in order of `validation` error, with their `training` error, `parameters` and `verdict`."""

    fits: tuple[Fit, ...]  # in that order
    loss: str
    method: str  # what validation left out

    @property
    def best(self) -> Fit:
        return self.fits[0]

    def plot(self, ax: Any = None, kind: str = "errors") -> Any:
        """`kind` is "errors" (training and validation error) or "fits" (the fits side by side)."""
        from nearfit.report.plots import plot_comparison

        return plot_comparison(self, ax, kind)


def verdict_of(
    losses: Floats, best: Floats, training: float, best_training: float, rounding: float, may_tie: bool = True
) -> str:
    relative = np.clip((losses - best) / (best.mean() or 1), -1e100, 1e100)  # so that their squares stay in range
    excess, chance = losses.mean() - best.mean(), np.std(relative) * best.mean() / np.sqrt(best.size)
    if may_tie and excess <= max(_SAME * best.mean(), min(chance, _SAME_WITHIN_NOISE * best.mean()), rounding):
        return "about as good"
    if training <= best_training + rounding:
        return "overfits"
    return "underfits and overfits" if training - best_training < excess / 2 else "underfits"


def compare(*fits: Fit) -> Comparison:
    """Rank any fits of the same rows by validation error.

    A fit that validates worse than the best overfits if its training error is lower, and underfits if it is higher. It
    does both if that explains under half of its shortfall.
    """
    if not fits or not all(isinstance(fit, Fit) for fit in fits):
        raise ValueError("compare takes one or more fits, as in compare(first, second) or compare(*fits)")
    check_same_data(fits, "compare")
    with collected_warnings():  # each fit has had its own
        judged, share = _for_validation(fits)
        loss, sample, (predictions, method) = Loss.common_to(fits), judged[0].sample, _validate(judged, share)
        training = np.array([loss.by_row(sample, fit.sample.counted(fit.fitted)).mean() for fit in judged])
    losses = [loss.by_row(sample, predicted) for predicted in predictions]
    sizes = np.array([getattr(fit, "trace", len(fit.sample.axes) + 1.0) for fit in fits])
    validation, rounding = np.array([each.mean() for each in losses]), float(np.square(1e-12 * np.ptp(sample.y)))
    best, *others = order = np.lexsort([sizes, validation.clip(rounding)]).tolist()
    verdicts = ["best"]
    for k in others:
        may_tie = "fits" not in verdicts[-1]  # not once a better fit underfits or overfits
        verdicts.append(verdict_of(losses[k], losses[best], training[k], training[best], rounding, may_tie))
    several = len({fit.sample.predictors for fit in fits}) > 1
    table = Comparison(
        f"fits of {sample.response} by {loss.name}, with validation {method}",
        model=[label(fits[k]) + f" of {textwrap.shorten(fits[k].sample.described, 50)}" * several for k in order],
        parameters=sizes[order].round(1),
        training=training[order],
        validation=validation[order],
        verdict=verdicts,
    )
    table.fits, table.loss, table.method = tuple(fits[k] for k in order), loss.name, method
    return table


def learning_curve(fit: Fit) -> Table:
    """The `training` and `validation` error of the same model on ever more `rows`: medians over random splits."""
    sample, loss, random = fit.sample, Loss.common_to([fit]), np.random.default_rng(0)
    sample.check_rows()
    most = sample.y.size * 4 // 5
    least = max(1.5 * getattr(fit, "trace", len(sample.axes) + 1), 5, most / 100)
    if least >= most:
        raise ValueError("there are too few rows for a learning curve of a model this flexible")
    sizes = np.unique(np.geomspace(least, most, 10).round().astype(int))
    errors = np.full((min(max(5000 // sample.y.size, 1), 15), sizes.size, 2), np.nan)
    with collected_warnings():
        for split in errors:
            order = random.permutation(sample.y.size)
            held_out = sample.subset(order[most:])
            for place, size in enumerate(stepping("learning curve", sizes.tolist())):
                if np.ptp(sample.y[order[:size]]):
                    small = _without(fit, order[:size])
                    split[place, 0] = loss.by_row(small.sample, small.fitted).mean()
                    split[place, 1] = loss.by_row(held_out, _predicted_at(small, sample, order[most:])).mean()
    reached = ~np.isnan(errors).all(axis=(0, 2))
    sizes, (training, validation) = sizes[reached], np.nanmedian(errors[:, reached], axis=0).T
    return Table(loss.name, rows=sizes, training=training, validation=validation)
