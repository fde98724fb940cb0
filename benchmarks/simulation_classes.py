"""How well the defaults do on choosing a degree, on local logistic bands and on calibration.

python benchmarks/simulation_classes.py
"""

import numpy as np
from measure import verdict
from scipy.special import expit

import nearfit as nf


def degree(random, rows):
    x = random.uniform(-2, 2, rows)
    return nf.polynomial(x, x**3 + random.normal(size=rows)).degree == 3


def coverage(random, draw):
    x = draw(random)
    truth = expit(2 * np.sin(2 * x))
    band = nf.lwr(x, random.random(x.size) < truth, family="binomial").interval()
    return np.mean((band.lower < truth) & (truth < band.upper))


def index(random, stretch):
    """The ICI and its true value, with about 10% events."""
    eta = random.normal(-2.6, 1, 5000)
    scores = expit(stretch * eta)
    return nf.calibration(scores, random.random(5000) < expit(eta)).ici, np.abs(scores - expit(eta)).mean()


def samples(count, function, argument):
    return np.array([function(np.random.default_rng(seed), argument) for seed in range(count)])


for rows in 30, 100, 1000:
    share = samples(1000, degree, rows).mean()
    print(f"x³ + noise, {rows} rows, 1,000 samples: degree 3 in {share:.1%} (at least 90%: {verdict(share >= 0.9)})")
for name, draw in {
    "uniform": lambda random: random.uniform(-2, 2, 2000),
    "normal": lambda random: random.normal(size=2000),
}.items():
    share = samples(100, coverage, draw).mean()
    print(
        f"log-odds 2·sin 2x, 2,000 {name} x, 100 samples: the band covers {share:.1%} "
        f"(92-97%: {verdict(0.92 <= share <= 0.97)})"
    )
middle = np.median(samples(50, index, 1)[:, 0])
print(f"calibrated scores, 5,000 rows, 50 samples: median ICI {middle:.4f} (below 0.01: {verdict(middle < 0.01)})")
worst = np.abs(np.divide(*samples(50, index, 2).T) - 1).max()
print(f"their log-odds doubled: ICI at worst {worst:.1%} from its true value (15%: {verdict(worst <= 0.15)})")
