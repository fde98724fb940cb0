"""One fit of each kind, for model files. Run this to keep files of a new format; older folders stay as they are."""

import json
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd

import nearfit as nf
from nearfit.workflows.saving import FORMAT

FOLDER = Path(__file__).parent / "models"
ROW = np.arange(48)
FRAME = pd.DataFrame(
    {
        "x": 1 + ROW * 0.618 % 2,
        "z": np.cos(ROW**2),
        "day": pd.date_range("2024-03-01", periods=48, tz="Europe/Paris"),
        "site": np.array(["east", "west", "north"])[ROW % 3],
        "k": ROW % 2,
        "w": 1.0 * (ROW % 7),
        "y": np.sin(3 * (ROW * 0.618 % 2)) + ROW / 30 + 0.2 * np.cos(ROW**3),
        "visits": ROW * 7 % 5 + ROW // 12,
        "sold": np.where(np.cos(ROW**3) + ROW * 0.618 % 2 > 1, "yes", "no"),
    }
).assign(week=lambda frame: frame.day.array[ROW // 7 * 7])
NEW = FRAME[5:11].assign(x=lambda frame: frame.x + 0.01)
CHUNKS = dd.from_pandas(FRAME, npartitions=3)
CASES = {
    "lwr": lambda: nf.lwr(FRAME.x.to_numpy(), FRAME.y.where(ROW != 3), weights=FRAME.w, missing="drop"),
    "lwr_dates": lambda: nf.lwr("y ~ day", FRAME, tau="5d", robust=2, kernel="tricube"),
    "lwr_surface": lambda: nf.lwr(FRAME[["x", "day"]], FRAME.y),
    "lwr_binomial": lambda: nf.lwr("sold ~ x", FRAME, family="binomial"),
    "loess_poisson": lambda: nf.loess("visits ~ day", FRAME, family="poisson"),
    "lowess": lambda: nf.lowess("y ~ np.log(x)", FRAME, span="auto"),
    "loess": lambda: nf.loess("y ~ x + z", FRAME, parametric="z"),
    "linear": lambda: nf.linear(
        "y ~ bs(x, df=4, extrapolation='extend') + poly(z, 2) + C(site, contr.sum) + C(k):center(day)",
        FRAME,
        weights="w",
    ),
    "ridge": lambda: nf.linear(FRAME[["x", "z"]], FRAME.y, ridge="auto", intercept=False),
    "polynomial": lambda: nf.polynomial(FRAME[["x", "k"]], FRAME.y),
    "logistic": lambda: nf.logistic("sold ~ x + site", FRAME, firth=True, solver="gradient"),
    "perceptron": lambda: nf.perceptron(FRAME[["x", "day"]], FRAME.sold == "yes", epochs=9),
    "lwr_chunks": lambda: nf.lwr("y ~ x", CHUNKS, tau=0.3, neighbors=5, robust=1, weights="w"),
    "lwr_surface_chunks": lambda: nf.lwr("y ~ x + day", CHUNKS),
    "groups": lambda: nf.lowess("y ~ x", FRAME, by=["site"]),
    "linear_groups": lambda: nf.linear("y ~ day", FRAME, by=["site", "k"]),
    "nameless": lambda: nf.lowess(FRAME.x.to_numpy(), FRAME.y),
    "quoted": lambda: nf.linear("y ~ scale(`x`) + center((`z` > 0) + (day > '2024-03-08')) + C(week)", FRAME),
    "zoned_groups": lambda: nf.linear("y ~ x", FRAME, by="week"),
}


def results(fit):
    if "perceptron" in repr(fit):
        return np.r_[fit.predict(NEW), fit.classify(NEW), fit.coef]
    bands = [fit.interval(NEW, method=method) for method in (None, "sandwich")]
    return np.concatenate([fit.predict(NEW), *(band.upper for band in bands), getattr(fit, "coef", [])])


if __name__ == "__main__":
    (folder := FOLDER / f"format{FORMAT}").mkdir(parents=True, exist_ok=True)
    kept = json.loads(record.read_text()) if (record := folder / "results.json").exists() else {}
    for name in CASES.keys() - kept.keys():
        (fit := CASES[name]()).save(folder / f"{name}.nearfit")
        kept[name] = results(fit).tolist()
    record.write_text(json.dumps(kept, indent=1, sort_keys=True) + "\n")
