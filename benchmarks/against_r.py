"""Compares `nf.loess` with R's on random problems, and fails if a difference above 1e-7 has no known cause.

    python3 run.py python benchmarks/against_r.py [--problems 400] [--first 0]

It needs `Rscript` (Debian's r-base-core). A difference is the largest absolute one over the largest absolute value
of R's output. A problem's number is its seed, so `--first N --problems 1` repeats it.

nearfit departs from R on purpose in some degenerate cases. Those are recognised from the problem and from what R
reports, never from nearfit's answer, and are counted apart.
"""

import argparse
import math
import shutil
import subprocess
import sys
import tempfile
import warnings
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import nearfit as nf

TOLERANCE = 1e-7
NEW_POINTS = 12
OUTPUTS = "fitted", "predicted", "se", "sigma", "df", "trace", "enp", "delta1", "delta2", "robustness"

SOLVER = r"""
emit <- function(seed, name, values) cat(seed, name, sprintf("%.17g", as.double(values)), "\n")

solve_one <- function(seed, x, y, w, new, predictors, ...) {
  frame <- function(values) as.data.frame(matrix(values, ncol = predictors))
  data <- frame(x)
  formula <- reformulate(names(data), "y")
  tryCatch(withCallingHandlers({
    fit <- loess(formula, data, weights = w, ...)
    band <- predict(fit, frame(new), se = TRUE)
    outputs <- list(
      fitted = fitted(fit), predicted = predict(fit, frame(new)), se = band$se.fit, sigma = fit$s, df = band$df,
      trace = fit$trace.hat, enp = fit$one.delta + 2 * fit$trace.hat - fit$n, delta1 = fit$one.delta,
      delta2 = fit$two.delta, robustness = fit$robust, repredicted = predict(fit, data))
    for (name in names(outputs)) emit(seed, name, outputs[[name]])
  }, warning = function(w) {
    cat(seed, "warning", gsub("\\s+", " ", conditionMessage(w)), "\n")
    invokeRestart("muffleWarning")
  }), error = function(e) message("R stopped in problem ", seed))
}
"""

WARNINGS_OF_R = {
    "k-d tree limited": "R caps the size of its tree",
    "pseudoinverse": "a singular window: R takes the minimum-norm solution",
    "zero-width": "a window of radius 0: R returns 0",
    "all weights zero": "a window without weight: R returns 0",
}


@dataclass
class Problem:
    seed: int
    x: np.ndarray  # [row, predictor]
    y: np.ndarray
    weights: np.ndarray
    new: np.ndarray
    options: dict


def draw(seed):
    rng = np.random.default_rng(seed)

    def sometimes(share):
        return bool(rng.random() < share)

    def some_predictors(share, most):
        number = rng.integers(1, most + 1) if most and sometimes(share) else 0
        return sorted(rng.choice(predictors, number, replace=False).tolist())

    predictors, degree = int(rng.choice([1, 1, 2, 2, 3, 4])), int(rng.choice([0, 1, 1, 2, 2]))
    size = int(rng.integers(30 * predictors, 400))
    x = rng.normal(size=(size, predictors)) if sometimes(0.5) else rng.uniform(-2, 2, (size, predictors))
    if sometimes(0.3):
        steps = rng.choice([2, 5, 20])
        x = np.round(x * steps) / steps
    y = np.sin(2 * x).sum(axis=1) + x.prod(axis=1) / 2 + 0.3 * rng.standard_t(3, size)
    x = (x + rng.uniform(-5, 5, predictors)) * 10 ** rng.uniform(-0.5, 0.5, predictors)
    weights = rng.uniform(0.2, 3, size) if sometimes(0.35) else np.ones(size)
    low, high = x.min(axis=0), x.max(axis=0)
    options = {
        "span": float(rng.uniform(1, 3) if sometimes(0.15) else rng.uniform(0.1 + 0.05 * predictors, 1)),
        "degree": degree,
        "robust": int(rng.integers(1, 5)) if sometimes(0.35) else 0,
        "surface": "direct" if sometimes(0.4) else "interpolate",
        "statistics": "exact" if sometimes(0.4) else "approximate",
        "normalize": sometimes(0.75),
        "parametric": some_predictors(0.3, predictors - 1),
        "drop_square": some_predictors(0.35, predictors if degree == 2 and predictors > 1 else 0),
        "cell": float(rng.uniform(0.08, 0.5)) if sometimes(0.3) else 0.2,
    }
    reach = 0.1 * (high - low) * (options["surface"] == "direct")  # R's other surface gives NA outside the data
    return Problem(seed, x, y, weights, rng.uniform(low - reach, high + reach, (NEW_POINTS, predictors)), options)


def call_in_r(problem):
    def exactly(values):
        return f"c({', '.join(map(float.hex, np.ravel(values, 'F').tolist()))})"

    def marks(name):
        return f"c({', '.join(str(j in options[name]).upper() for j in range(predictors))})"

    options, predictors = problem.options, problem.x.shape[1]
    data = ", ".join(map(exactly, (problem.x, problem.y, problem.weights, problem.new)))
    return (
        f"solve_one({problem.seed}, {data}, {predictors}, span = {exactly(options['span'])}, "
        f"degree = {options['degree']}, family = '{'symmetric' if options['robust'] else 'gaussian'}', "
        f"normalize = {str(options['normalize']).upper()}, parametric = {marks('parametric')}, "
        f"drop.square = {marks('drop_square')}, control = loess.control(surface = '{options['surface']}', "
        f"statistics = '{options['statistics']}', cell = {exactly(options['cell'])}, "
        f"iterations = {options['robust'] + 1}))"
    )


def solve_in_r(problems):
    """For each seed, R's outputs by name, and its warnings."""
    with tempfile.TemporaryDirectory() as folder:
        script = Path(folder, "problems.R")
        script.write_text("\n".join([SOLVER, *map(call_in_r, problems)]) + "\n")
        lines = subprocess.run(["Rscript", script], check=True, stdout=subprocess.PIPE, text=True).stdout.splitlines()
    outputs, warned = defaultdict(dict), defaultdict(str)
    for line in lines:
        seed, name, rest = line.split(" ", 2)
        if name == "warning":
            warned[int(seed)] += rest
        else:
            outputs[int(seed)][name] = np.array(rest.replace("NA", "nan").split(), float)
    return outputs, warned


def solve_in_nearfit(problem):
    with warnings.catch_warnings(action="ignore", category=nf.NearfitWarning):
        weights = None if (problem.weights == 1).all() else problem.weights
        fit = nf.loess(problem.x, problem.y, weights=weights, **problem.options)
        if not fit.has_band:
            return dict.fromkeys(OUTPUTS, np.nan) | {"fitted": fit.fitted}
        band = fit.interval(problem.new, method="classical")
        return {
            "fitted": fit.fitted,
            "predicted": band.fit,
            "se": band.se,
            "sigma": fit.sigma,
            "df": fit.df_residual,
            "trace": fit.trace,
            "enp": fit.enp,
            "delta1": fit.delta1,
            "delta2": fit.delta2,
            "robustness": fit.robustness_weights,
        }


def difference(found, expected):
    worst = np.abs(found - expected).max() / max(np.abs(expected).max(), np.finfo(float).tiny)
    return float(worst) if np.isfinite(worst) else math.inf


def departure(in_r, warned):
    """The cause for which nearfit may differ from R, and the outputs that it touches."""
    for words, cause in WARNINGS_OF_R.items():
        if words in warned:
            return cause, set(OUTPUTS)
    if not in_r:  # R stopped for no known cause, which nothing excuses
        return None, set()
    if in_r["delta1"][0] <= 0:
        return "no residual degrees of freedom: R gives NaN", set(OUTPUTS) - {"fitted"}
    if difference(in_r["repredicted"], in_r["fitted"]) > 1e-10:
        return "R's predictions contradict its fitted values", {"predicted", "se"}
    return None, set()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--problems", type=int, default=400, help="how many to draw")
    parser.add_argument("--first", type=int, default=0, help="the seed of the first")
    arguments = parser.parse_args()
    if not shutil.which("Rscript"):
        sys.exit("Rscript was not found; install R (r-base-core on Debian)")
    problems = [draw(arguments.first + i) for i in range(arguments.problems)]
    outputs, warned = solve_in_r(problems)

    compared, apart, unexplained = defaultdict(list), defaultdict(list), []
    for problem in problems:
        in_r = outputs[problem.seed]
        cause, excused = departure(in_r, warned[problem.seed])
        gaps = {name: difference(found, in_r.get(name, np.nan)) for name, found in solve_in_nearfit(problem).items()}
        if cause:
            apart[cause].append(max(gaps.values()) > TOLERANCE)
        gaps = {name: gap for name, gap in gaps.items() if name not in excused}
        for name, gap in gaps.items():
            compared[name].append((gap, problem.seed))
        if too_large := ", ".join(f"{name} {gap:.1e}" for name, gap in gaps.items() if gap > TOLERANCE):
            unexplained.append(f"problem {problem.seed}, x of shape {problem.x.shape}, {problem.options}: {too_large}")

    print(f"{'output':12}{'problems':>9}{'worst difference':>18}{'in problem':>12}")
    for name, gaps in compared.items():
        print(f"{name:12}{len(gaps):9}{max(gaps)[0]:18.1e}{max(gaps)[1]:12}")
    print(f"\n{'counted apart':60}{'problems':>9}{'that differ':>13}")
    for cause, differs in apart.items():
        print(f"{cause:60}{len(differs):9}{sum(differs):13}")
    print(f"\nUnexplained differences above {TOLERANCE:g}: {len(unexplained)}", *unexplained, sep="\n")
    sys.exit(bool(unexplained))


if __name__ == "__main__":
    main()
