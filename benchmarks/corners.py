"""The search for slow corners: every model, method and way in, on many kinds of data. It prints Markdown.

    python benchmarks/corners.py [WORD ...]      only the rows whose names hold one of the words

A row is named "model: work, data". Its times include the fit, which is made afresh for each call, and are the best of
a few calls. It ends where the next size would take too long. The rankings at the end list the times that are behind
the best exact peer, and those that grow faster than the rows. Run it on an idle machine; it takes about eight minutes.
"""

import contextlib
import functools
import io
import itertools
import tempfile
import warnings
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple

import fastlowess
import numpy as np
import pandas as pd
import polars as pl
from matplotlib.figure import Figure
from measure import best_times, is_wanted, seconds, verdict
from peers import peers_of
from rows import DESIGNS, PLAIN
from scipy.special import expit

import nearfit as nf
from nearfit import compat, sklearn
from nearfit.cli.main import app

SIZES = 30, 10**3, 10**4, 10**5, 10**6, 10**7
LONGEST, PEERS_LONGEST = 3.0, 0.3  # seconds that a call is expected to take, past which it is not tried
BUDGET = 0.05  # seconds for repeating a call
NOTICED = 1e-3  # seconds, below which a gap to the peer does not count
MOST_GROWTH, MOST_ADDED, LEAST_GAIN_ON_GROUPS = 15, 0.2, 2

SCRATCH = tempfile.TemporaryDirectory()
FOLDER = Path(SCRATCH.name)
SHAPES = DESIGNS | {
    "sorted": lambda random, size: (x := random.normal(size=size))[x[:, 0].argsort()],
    "weighted": DESIGNS["normal"],
    "levels": lambda random, size: np.c_[random.integers(5, size=size[0]), random.normal(size=size)[:, 1:]],
}


@dataclass(frozen=True)
class Data:
    shape: str
    size: int
    predictors: int
    outcome: str

    @cached_property
    def _columns(self):
        random = np.random.default_rng(0)
        x = SHAPES[self.shape](random, (self.size, self.predictors)).astype(np.float64)
        signal = np.sin(2 * x).sum(axis=1)
        if self.outcome == "classes":
            y = random.random(self.size) < expit(signal)
        elif self.outcome == "counts":
            y = random.poisson(np.exp(signal))
        else:
            y = signal + 0.3 * random.standard_t(4, self.size)
        return x.squeeze(), y.astype(np.float64), random.lognormal(size=self.size) if self.shape == "weighted" else None

    x, y, weights = (property(lambda self, place=place: self._columns[place]) for place in range(3))

    @cached_property
    def new(self):
        """200 points across the middle of the data."""
        return np.linspace(*np.quantile(self.x[:1000], [0.05, 0.95], axis=0), 200)

    @property
    def names(self):
        return [f"x{j}" for j in range(self.predictors)]

    @property
    def formula(self):
        return "y ~ " + " + ".join(self.names)

    @cached_property
    def frame(self):
        return pd.DataFrame(self.x, columns=self.names).assign(y=self.y)

    @cached_property
    def file(self):
        pl.from_pandas(self.frame).write_csv(path := FOLDER / f"{self.size}-{self.predictors}-{self.outcome}.csv")
        return path


data_of = functools.lru_cache(3 * len(SIZES))(Data)


class Model(NamedTuple):
    function: str
    options: dict
    predictors: int = 1
    estimator: type | None = None

    @property
    def name(self):
        settings = [f"{option} {value}" for option, value in self.options.items()]
        return ", ".join([self.function, *settings, *[f"{self.predictors} predictors"] * (self.predictors > 1)])

    @property
    def outcome(self):
        if self.function in ("logistic", "perceptron"):
            return "classes"
        return {"binomial": "classes", "poisson": "counts"}.get(self.options.get("family"), "numbers")

    def fit(self, *data, **more):
        return getattr(nf, self.function)(*data, **self.options, **more)


# What is asked of a fit


def plot(fit, _):
    figure = Figure()
    fit.plot(figure.subplots())
    figure.savefig(io.BytesIO(), format="png")


METHODS = {
    "fitted": lambda fit, _: fit.fitted,
    "predict": lambda fit, data: fit.predict(data.new),
    "interval": lambda fit, _: fit.interval(),
    "derivative": lambda fit, _: fit.derivative(),
    "sigma": lambda fit, _: fit.sigma,
    "summary": lambda fit, _: fit.summary(),
    "plot": plot,
    "save": lambda fit, _: fit.save(FOLDER / "model.nearfit"),
    "report": lambda fit, _: fit.report(FOLDER / "report.html"),
}


def by_function(method, model, data):
    return METHODS[method](model.fit(data.x, data.y, weights=data.weights), data)


# The other ways in, each of which gives the fit at every row


def by_estimator(model, features, target):
    estimator = model.estimator(**model.options, **{"degree": 1} if model.function == "linear" else {})
    estimator.fit(features, target)
    return (estimator.fits_[0] if model.outcome == "classes" else estimator.fit_).fitted


def by_drop_in(model, data):
    if model.function == "lowess":
        return compat.lowess(data.y, data.x, model.options["span"], return_sorted=False)
    drop_in = compat.loess(data.x, data.y, **model.options)
    drop_in.fit()
    return drop_in.outputs.fitted_values


def by_command(model, data):
    """From a CSV file to another, with the band and the summary. It runs in this process, so start-up is left out."""
    options = [f"--{option}={value}" for option, value in model.options.items()] + [f"-x{name}" for name in data.names]
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        app([model.function, str(data.file), *options, "-yy", f"--out={FOLDER}/fit.csv"], standalone_mode=False)


WAYS = {
    "formula": lambda model, data: model.fit(data.formula, data.frame).fitted,
    "estimator": lambda model, data: by_estimator(model, data.x.reshape(data.size, -1), data.y),
    "drop-in": by_drop_in,
    "command": by_command,
}
WORKS = {method: partial(by_function, method) for method in METHODS} | WAYS

# The crossings

LWR = Model("lwr", {"tau": 0.1}, 1, sklearn.LocalRegressor)
LOWESS = Model("lowess", {"span": 0.3})
LOESS = Model("loess", {"span": 0.3}, 1, sklearn.LoessRegressor)
POLYNOMIAL = Model("polynomial", {"degree": 3}, 1, sklearn.PolynomialRegressor)
LINEAR = Model("linear", {}, 5, sklearn.PolynomialRegressor)
LOGISTIC = Model("logistic", {}, 5, sklearn.LogisticClassifier)
PERCEPTRON = Model("perceptron", {"epochs": 5}, 5, sklearn.PerceptronClassifier)
AUTOMATIC, ROBUST = Model("lwr", {}), Model("lwr", {"robust": 3})
LWR_SURFACE, LOESS_SURFACE = Model("lwr", {"tau": 0.1}, 2), Model("loess", {"span": 0.3}, 2)
LOCAL_LOGISTIC = Model("lwr", {"tau": 0.3, "family": "binomial"})

USUAL = [LWR, LOWESS, LOESS, LINEAR, POLYNOMIAL, LOGISTIC, PERCEPTRON]
LOCAL = [AUTOMATIC, LWR, LOWESS, LOESS, LWR_SURFACE, LOESS_SURFACE, LOCAL_LOGISTIC]
EXTREME = [
    *(Model("lwr", {"tau": tau}) for tau in (1e-5, 1e3)),
    *(Model("lowess", {"span": span}) for span in (0.001, 0.99)),
    *(Model("loess", {"span": span}) for span in (0.01, 10.0)),
    Model("lwr", {"tau": 1e3}, 2),
]
OTHERS = [
    ROBUST,
    Model("lwr", {"tau": 0.1, "kernel": "tricube"}),
    Model("lwr", {}, 2),
    Model("lowess", {"span": "auto"}),
    Model("loess", {"span": "auto"}),
    Model("loess", {"span": 0.3, "surface": "direct"}),
    Model("loess", {"span": 0.3, "family": "binomial"}),
    Model("loess", {"span": 0.3, "family": "binomial"}, 2),
    Model("lwr", {"tau": 0.3, "family": "binomial"}, 2),
    Model("lwr", {"family": "poisson"}),
    Model("polynomial", {}),
]
CROSSINGS = [  # models, works and shapes of data
    ([*USUAL, *LOCAL, *EXTREME, *OTHERS], ["fitted"], ["normal"]),
    (LOCAL, ["fitted"], SHAPES),
    (EXTREME, ["fitted"], ["lognormal", "clustered"]),
    ([LINEAR, POLYNOMIAL, LOGISTIC, PERCEPTRON], ["fitted"], ["lognormal", "weighted"]),
    ([*USUAL, *LOCAL], ["predict", "interval", "derivative", "summary", "save"], ["normal"]),
    ([LOESS, LOESS_SURFACE], ["sigma"], ["normal"]),
    ([AUTOMATIC, LOWESS, LOESS], ["interval"], ["lognormal", "clustered"]),
    ([*USUAL, LOESS_SURFACE], ["plot"], ["normal"]),
    ([ROBUST, LINEAR], ["report"], ["lognormal"]),
    (USUAL, WAYS, ["normal"]),
]


class Row(NamedTuple):
    model: Model
    work: str
    shape: str

    @property
    def name(self):
        return f"{self.model.name}: {self.work}, {self.shape}"

    @property
    def exists(self):
        function = self.model.function
        return {
            "derivative": function in ("lwr", "lowess", "loess"),
            "interval": function != "perceptron",
            "estimator": self.model.estimator is not None,
            "drop-in": function in ("lowess", "loess"),
        }.get(self.work, True)

    @property
    def sizes(self):
        if self.work == "report":
            return SIZES[-3:-1]
        return SIZES if (self.work, self.shape) == ("fitted", "normal") else SIZES[:-1]

    @property
    def peers(self):
        return peers_of(self.model.function, self.model.options).get(self.work, [])

    def times(self, call, longest, most=np.inf):
        """By size. A size that is refused, as 30 rows are for some models, is left out."""
        times, expected = {}, 0.0
        for size in self.sizes:
            if size > most or expected > longest:
                break
            once = partial(call, data_of(self.shape, size, self.model.predictors, self.model.outcome))
            with contextlib.suppress(ValueError):
                first = seconds(once)  # which may load or compile a kernel
                is_long = 0.3 < first < 15 * max(times.values(), default=0)
                times[size] = first if is_long else min(first, best_times([once], 1, BUDGET)[0])
                expected = 10 * (times[size] - min(times.values()))
        return times


def rows():
    crossed = (Row(*each) for crossing in CROSSINGS for each in itertools.product(*crossing))
    by_name = {row.name: row for row in crossed if row.exists and is_wanted(row.name)}
    return sorted(by_name.values(), key=lambda row: (row.model.name, [*WORKS].index(row.work)))


# The tables


class Gap(NamedTuple):
    factor: float
    cells: tuple


def line(*cells):
    print(f"| {' | '.join(cells)} |", flush=True)


def heading(title, *columns):
    print(f"\n### {title}\n")
    line(*columns)
    line(*["---"] * len(columns))


def ms(taken):
    return f"{1e3 * taken:,.0f}" if taken >= 0.01 else f"{1e3 * taken:.2g}"


def timing_table():
    """Returns the gaps to the peers, and to linear growth."""
    heading("Milliseconds, with the best exact peer's in brackets", "rows", *(f"{size:,}" for size in SIZES), "peers")
    behind, growth = [], []
    for row in rows():
        ours, best = row.times(partial(WORKS[row.work], row.model), LONGEST), {}
        for peer in row.peers:
            for size, taken in row.times(peer.call, PEERS_LONGEST, peer.most).items():
                best[size] = min(best.get(size, (np.inf,)), (taken, peer.name))
        cells = dict.fromkeys(SIZES, "") | {size: ms(taken) for size, taken in ours.items()}
        for size in ours.keys() & best.keys():
            theirs, peer = best[size]
            cells[size] += f" ({ms(theirs)})"
            if max(ours[size], theirs) > NOTICED:
                behind.append(Gap(ours[size] / theirs, (row.name, f"{size:,}", ms(ours[size]), ms(theirs), peer)))
        for size in ours.keys() & {10 * each for each in ours}:
            less, more = ours[size // 10], ours[size]
            growth.append(Gap(more / less, (row.name, f"{size:,}", ms(more), ms(less))))
        if not ours:
            raise ValueError(f"every size was refused in {row.name}")
        line(row.name, *cells.values(), ", ".join(sorted({peer for _, peer in best.values()})))
    return behind, growth


def ranking(title, columns, gaps, limit):
    """All the gaps past the limit, or else the five worst."""
    missed = sum(gap.factor > limit for gap in gaps)
    heading(f"{title}: {missed} of {len(gaps)} are past {limit}x", "work", "rows", *columns, "factor")
    for gap in sorted(gaps, reverse=True)[: max(missed, 5)]:
        line(*gap.cells, f"{gap.factor:.2f}")


def added_by_frames(model):
    data = data_of("normal", 10**6, model.predictors, model.outcome)
    calls = [partial(by_function, "fitted", model, data)]
    for frame in data.frame, pl.from_pandas(data.frame):
        calls.append(lambda frame=frame: model.fit(data.formula, frame).fitted)
        calls += [partial(by_estimator, model, frame[data.names], frame["y"])] * bool(model.estimator)
    plain, *others = best_times(calls, rounds=5)
    added = [taken / plain - 1 for taken in others]
    cells = [f"{share:+.0%}" for share in added]
    line(
        model.name,
        ms(plain),
        *cells if model.estimator else (cells[0], "", cells[1], ""),
        verdict(max(added) <= MOST_ADDED),
    )


def groups():
    frame = data_of("normal", 10**6, 1, "numbers").frame.assign(g=np.random.default_rng(0).permutation(10**6) % 1000)

    def loop():
        return [
            fastlowess.Lowess(0.3, iterations=3, **PLAIN).fit(part["x0"].to_numpy(), part["y"].to_numpy()).y
            for _, part in frame.groupby("g")
        ]

    ours, peer = best_times([lambda: LOWESS.fit("y ~ x0", frame, by="g").fitted, loop])
    heading("1,000 groups of 1,000 rows", "nearfit", "a pandas loop over fastlowess's approximation", "ratio", "target")
    met = verdict(peer >= LEAST_GAIN_ON_GROUPS * ours)
    line(f"{ms(ours)} ms", f"{ms(peer)} ms", f"{peer / ours:.1f}x", f"{LEAST_GAIN_ON_GROUPS}x, {met}")


def main():
    warnings.simplefilter("ignore")  # tiny bandwidths leave windows empty, and five passes do not converge
    behind, growth = timing_table()
    ranking("Gaps to the best exact peer, where either takes over 1 ms", ["ms", "peer's ms", "peer"], behind, 1)
    for kind, is_local in ("local", True), ("global", False):
        gaps = [gap for gap in growth if gap.cells[0].startswith(("lwr", "lowess", "loess")) == is_local]
        ranking(f"Growth of {kind} fits for ten times the rows", ["ms", "ms on a tenth"], gaps, MOST_GROWTH)
    if is_wanted("frames"):
        ways = (f"{way}, {library}" for library in ("pandas", "Polars") for way in ("formula", "estimator"))
        heading("What frames add to a fit of a million rows", "model", "ms on arrays", *ways, f"limit {MOST_ADDED:.0%}")
        for model in LWR, LOWESS, LOESS, POLYNOMIAL, LOGISTIC._replace(predictors=1):
            added_by_frames(model)
    if is_wanted("groups"):
        groups()


if __name__ == "__main__":
    with SCRATCH:
        main()
