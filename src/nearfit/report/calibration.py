"""The summary and the picture of a calibration."""

from typing import Any

import numpy as np

from nearfit.core.fit import Summary
from nearfit.data.outcomes import event
from nearfit.report.words import Facts, laid_out, rows_line
from nearfit.workflows.calibration import Calibration

MEASURES = "ici", "e50", "e90", "emax", "slope", "intercept", "brier"


def calibration_facts(result: Calibration) -> Facts:
    sample = result.sample
    facts = {
        "x": sample.predictors,
        "y": sample.response,
        "event": np.asarray(sample.labels).tolist()[1],
        "rows": sample.rows,
    }
    means = {
        name: float(np.average(values, weights=sample.weights))
        for name, values in (("observed", sample.y), ("expected", sample.x[0]))
    }
    return facts | means | {name: getattr(result, name) for name in MEASURES}


def summarise_calibration(result: Calibration) -> Summary:
    facts = calibration_facts(result)
    lines = {
        "rows": rows_line(result.sample),
        "events": f"{facts['observed']:.2%} observed, {facts['expected']:.2%} expected",
        "ICI": f"{result.ici:.4f}, the mean distance between a score and the smoothed share of events",
        "distances": f"E50 {result.e50:.4f}, E90 {result.e90:.4f}, Emax {result.emax:.4f}",
        "slope": f"{result.slope:.3f} on the log-odds; ideally 1, and less if the scores are too extreme",
        "intercept": f"{result.intercept:.3f} with the slope held at 1; ideally 0, and less if the scores are too high",
        "Brier": f"{result.brier:.4f}",
    }
    return Summary("\n".join([f"calibration of {facts['x']} for {event(result.sample)}", *laid_out(lines)]))


def plot_calibration(result: Calibration, ax: Any, level: float) -> Any:
    from nearfit.report.drawing import ACCENT, CURVE, DATA, add_legend, as_written, new_axes

    ax, sample = ax or new_axes(), result.sample
    scores, (low, high) = sample.x[0], sample.limits[0]
    grid = np.union1d(np.linspace(low, high, 200), np.quantile(scores, np.linspace(0, 1, 200)))
    band = result.interval(grid, level)
    top = min(1.05 * max(high, band.fit.max()), 1.0)
    ax.plot([0, top], [0, top], "--", color=DATA, linewidth=1, label="perfect calibration")
    style = "-" if high > low else "o"
    ax.plot(grid, band.fit, style, color=CURVE, linewidth=1.8, label=f"observed, ICI {result.ici:.3f}")
    ax.fill_between(grid, band.lower, band.upper, color=CURVE, alpha=0.25, linewidth=0, label=f"{100 * level:g}% band")
    # Below the curve, the scores of the events point up and those of the others down.
    edges, weights = np.linspace(0, top, 61), 1.0 if sample.weights is None else sample.weights
    counts = np.array([np.histogram(scores, edges, weights=weights * each)[0] for each in (sample.y, 1 - sample.y)])
    bars = 0.08 * top * np.sqrt(counts / counts.max()) * [[1], [-1]]
    for heights, colour, label in zip(bars, (ACCENT, DATA), ("scores of events", "of the others"), strict=True):
        ax.stairs(heights - 0.1 * top, edges, baseline=-0.1 * top, fill=True, color=colour, alpha=0.7, label=label)
    ax.set(xlim=(-0.01 * top, 1.01 * top), ylim=(-0.2 * top, 1.01 * top))
    ax.set_yticks([tick for tick in ax.get_yticks() if 0 <= tick <= top])
    as_written(ax.set_xlabel(sample.predictors))
    as_written(ax.set_ylabel(f"share with {event(sample)}"))
    add_legend(ax, 5)
    return ax
