"""What groups, formulas and estimators cost.

    python benchmarks/interfaces.py [WORD ...]      only the rows whose names hold one of the words

"groups" fits 1,000 groups of 1,000 shuffled rows, beside a pandas loop over fastlowess. The other rows fit a million
rows of one predictor and read the fit at every row, and say how much longer that takes from a frame than from arrays:
through a formula, and through an estimator. Each time is the best of several, taken in alternation.
"""

import sys
import time

import fastlowess
import numpy as np
import pandas as pd
import polars as pl
from rows import PLAIN, sample

import nearfit as nf
from nearfit import sklearn

ROWS, GROUPS = 10**6, 1000
LEAST_GAIN, MOST_ADDED = 2, 0.2
MODELS = {  # the options, and the estimator
    "lwr": ({"tau": 0.1}, sklearn.LocalRegressor),
    "lowess": ({"span": 0.3}, None),
    "loess": ({"span": 0.3}, sklearn.LoessRegressor),
    "polynomial": ({"degree": 3}, sklearn.PolynomialRegressor),
    "logistic": ({}, sklearn.LogisticClassifier),
}


def best_times(calls):
    """Of at least five rounds, so that a slow spell of the machine reaches every call alike."""
    rounds, began = [], time.perf_counter()
    while len(rounds) < 5 or time.perf_counter() - began < 3:
        marks = [time.perf_counter()]
        for call in calls:
            call()
            marks.append(time.perf_counter())
        rounds.append(np.diff(marks))
    return np.min(rounds, axis=0)


def verdict(met):
    return "met" if met else "MISSED"


def groups():
    x, y = sample(ROWS)
    frame = pd.DataFrame({"x": x, "y": y, "g": np.random.default_rng(0).permutation(ROWS) % GROUPS})

    def loop():
        return [
            fastlowess.Lowess(0.3, iterations=3, **PLAIN).fit(part["x"].to_numpy(), part["y"].to_numpy()).y
            for _, part in frame.groupby("g")
        ]

    ours, peer = best_times([lambda: nf.lowess("y ~ x", frame, by="g", span=0.3).fitted, loop])
    print(
        f"{'groups':<12}nearfit {1e3 * ours:.0f} ms, fastlowess {1e3 * peer:.0f} ms, {peer / ours:.1f}x "
        f"(target {LEAST_GAIN}x: {verdict(peer >= LEAST_GAIN * ours)})",
        flush=True,
    )


def overheads(name):
    (options, estimator), function, (x, y) = MODELS[name], getattr(nf, name), sample(ROWS)
    y = (y > 0).astype(float) if name == "logistic" else y

    def by_estimator(features, target):
        model = estimator(**options).fit(features, target)
        return (model.fits_[0] if name == "logistic" else model.fit_).fitted

    calls = {"arrays": lambda: function(x, y, **options).fitted}
    for library, make in ("pandas", pd.DataFrame), ("Polars", pl.DataFrame):
        frame = make({"x": x, "y": y})
        calls[f"formula, {library}"] = lambda frame=frame: function("y ~ x", frame, **options).fitted
        if estimator:
            columns = frame[["x"]], frame["y"]
            calls[f"estimator, {library}"] = lambda columns=columns: by_estimator(*columns)
    plain, *others = best_times(calls.values())
    added = dict(zip(list(calls)[1:], np.divide(others, plain) - 1, strict=True))
    listed = "; ".join(f"{way} {share:+.0%}" for way, share in sorted(added.items()))
    met = verdict(max(added.values()) <= MOST_ADDED)
    print(f"{name:<12}arrays {1e3 * plain:.1f} ms; {listed} (limit {MOST_ADDED:.0%}: {met})", flush=True)


if __name__ == "__main__":
    for name in "groups", *MODELS:
        if not sys.argv[1:] or any(word in name for word in sys.argv[1:]):
            groups() if name == "groups" else overheads(name)
