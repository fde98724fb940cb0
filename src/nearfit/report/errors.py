"""Pictures of error: against flexibility, rows or passes, and of its distribution."""

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes

from nearfit.core.fit import Fit
from nearfit.data.arrays import Floats
from nearfit.parametric.diagnostics import standardised_residuals
from nearfit.parametric.least_squares import LinearFit
from nearfit.parametric.logistic import LogisticFit
from nearfit.parametric.perceptron import PerceptronFit
from nearfit.report.drawing import ACCENT, CURVE, DATA, add_legend
from nearfit.workflows.compare import Comparison, Loss, learning_curve

_MOST_DOTS = 2000


def _two_errors(ax: Axes, along: Floats, training: Floats, validation: Floats, method: str, loss: str) -> None:
    ax.plot(along, training, ".-", color=DATA, label="training")
    ax.plot(along, validation, ".-", color=CURVE, label=f"validation, {method}")
    if np.nanmax(validation) > 10 * np.nanmin(validation) > 0:
        ax.set_yscale("log")
    ax.set_ylabel(loss)


def _logarithmic(ax: Axes) -> None:
    ax.set_xscale("log")
    ax.xaxis.set_major_formatter(ticker.FormatStrFormatter("%g"))
    ax.xaxis.set_minor_formatter(ticker.NullFormatter())
    if (span := ax.get_xlim())[1] < 30 * span[0]:
        ax.xaxis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5)))


def draw_selection(fit: Fit, ax: Axes) -> None:
    selection = fit.selection
    assert selection is not None
    loss = Loss.common_to([fit]).name
    _two_errors(ax, selection.candidates, selection.training_error, selection.validation_error, selection.method, loss)
    ax.axvline(selection.chosen, color=ACCENT, linestyle="--", linewidth=1, label=f"chosen: {selection.chosen:.3g}")
    if selection.parameter == "degree":
        ax.xaxis.set_major_locator(ticker.MaxNLocator(integer=True))
        ax.set_xlabel("← underfits          degree          overfits →")
    else:
        _logarithmic(ax)
        in_days = selection.parameter == "tau" and fit.sample.axes[0].kind != "numbers"
        ax.set_xlabel(f"← overfits          {selection.parameter}{' (days)' * in_days}          underfits →")
    add_legend(ax)


def draw_learning(fit: Fit, ax: Axes) -> None:
    """Errors that stay apart call for more rows or a simpler model; errors that meet, for a more flexible one."""
    curve = learning_curve(fit)
    _two_errors(ax, curve.rows, curve.training, curve.validation, "on a fifth of the rows", curve.title)
    _logarithmic(ax)
    ax.set_xlabel("training rows")
    add_legend(ax)


def draw_history(fit: LogisticFit | PerceptronFit, ax: Axes) -> None:
    if isinstance(fit, PerceptronFit):
        first, values = 1, fit.history * 1.0
        ax.set(xlabel="pass", ylabel="mistakes")
    else:
        first, values = 0, fit.history.loglik
        ax.set(xlabel="step" if fit._solver.solver == "newton" else "pass", ylabel="log-likelihood")
    style, label = ".-" if values.size < 100 else "-", "converged" if fit.converged else "not converged"
    ax.plot(first + np.arange(values.size), values, style, color=CURVE, linewidth=1, label=label)
    ax.xaxis.set_major_locator(ticker.MaxNLocator(integer=True))
    add_legend(ax)


def draw_quantiles(fit: LinearFit, ax: Axes) -> None:
    """Against Gaussian quantiles, with the range that holds each ordered value in 95% of Gaussian samples."""
    from scipy.special import betaincinv, ndtri

    residuals = np.sort(standardised_residuals(fit))
    size, tail = residuals.size, np.arange(min(_MOST_DOTS // 4, residuals.size))
    ranks = np.unique(np.r_[tail, size - 1 - tail, np.linspace(0, size - 1, _MOST_DOTS // 2).astype(int)])
    low, middle, high = (ndtri(betaincinv(ranks + 1, size - ranks, share)) for share in (0.025, 0.5, 0.975))
    ax.fill_between(middle, low, high, color=CURVE, alpha=0.2, linewidth=0, label="95% range under Gaussian noise")
    ax.plot(middle, middle, color=CURVE, linewidth=1)
    ax.scatter(middle, residuals[ranks], s=12, c=DATA, linewidths=0, label="residuals", zorder=3)
    ax.set(xlabel="Gaussian quantile", ylabel="standardised residual")
    add_legend(ax)


def draw_ranking(comparison: Comparison, ax: Axes) -> None:
    places = np.arange(len(comparison.fits))
    ax.hlines(places, comparison.training, comparison.validation, color="#c9ced3")
    ax.plot(comparison.training, places, "o", color=DATA, label="training")
    ax.plot(comparison.validation, places, "o", color=CURVE, label=f"validation, {comparison.method}")
    names = [f"{model}\n{verdict}" for model, verdict in zip(comparison.model, comparison.verdict, strict=True)]
    ax.set_yticks(places, names, parse_math=False)
    if comparison.validation.max() > 10 * comparison.validation.min() and comparison.training.min() > 0:
        ax.set_xscale("log")
    ax.set(xlabel=comparison.loss, ylim=(places.size - 0.5, -0.5))
    add_legend(ax)
