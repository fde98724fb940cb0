"""How well `nf.lwr(x, y)` does with its defaults, on curves that are known.

    python benchmarks/simulation.py [--samples 500]

Each sample draws x and the noise afresh from a seeded generator. Errors and coverage are taken at the rows. The best
fixed bandwidth of a setting is the one, on a ladder with steps of 2^(1/4), with the least mean error over its samples.
"""

import argparse
import os
import sys
import zlib
from concurrent.futures import ProcessPoolExecutor
from typing import NamedTuple

import numpy as np
from scipy.signal import lfilter

import nearfit as nf

CURVES = {
    "line": lambda x: 0.5 * x,
    "sin 2x": lambda x: np.sin(2 * x),
    "bump": lambda x: 0.5 * x + 2 * np.exp(-16 * x**2),
    "chirp": lambda x: np.sin((x + 2) ** 2),
    "kink": lambda x: np.abs(x),
}
NOISE = 0.3


class Setting(NamedTuple):
    curve: str
    rows: int
    noise: str = "even"  # or "uneven", or "AR"
    rho: float = 0.0


def draw(setting, index):
    """x uniform on [-2, 2], or evenly spaced under AR(1) noise. Uneven noise grows fivefold from left to right."""
    random = np.random.default_rng([zlib.crc32(repr(tuple(setting)).encode()), index])
    if setting.rho:
        x, shocks = np.linspace(-2, 2, setting.rows), random.normal(size=setting.rows + 100)
        noise = lfilter([np.sqrt(1 - setting.rho**2)], [1, -setting.rho], shocks)[100:]
    else:
        x = random.uniform(-2, 2, setting.rows)
        noise = random.normal(size=setting.rows) * (1 + x / 3 if setting.noise == "uneven" else 1)
    truth = CURVES[setting.curve](x)
    return x, truth + NOISE * noise, truth


def best_fixed_error(samples, start):
    """Walk the ladder downhill from `start`. A line's error falls until the fit is global."""
    errors = {}

    def error(step):
        if step not in errors:
            tau = 2 ** (step / 4)
            errors[step] = np.mean([np.mean((nf.lwr(x, y, tau=tau).fitted - truth) ** 2) for x, y, truth in samples])
        return errors[step]

    step = round(4 * np.log2(start))
    while (best := min((step, step - 1, min(step + 1, 20)), key=error)) != step:
        step = best
    return errors[step]


def run(setting, count):
    samples, results = [draw(setting, index) for index in range(count)], []
    for x, y, truth in samples:
        fit = nf.lwr(x, y)
        band, whole = fit.interval(), fit.interval(kind="simultaneous")
        covered = np.mean((band.lower <= truth) & (truth <= band.upper))
        all_covered = np.all((whole.lower <= truth) & (truth <= whole.upper))
        results.append((np.mean((fit.fitted - truth) ** 2), covered, all_covered, fit.serial_correlation > 0, fit.tau))
    error, covered, all_covered, serial, _ = np.mean(results, axis=0)
    return (error / best_fixed_error(samples, np.median(np.array(results)[:, -1])), covered, all_covered, serial)


def overshoot(rows, count):
    """The share of lognormal samples whose curve leaves the range of y between the rows, and by how much at worst."""
    excess = []
    for index in range(count):
        random = np.random.default_rng([rows, index])
        x = random.lognormal(size=rows)
        y = np.sin(2 * x) + NOISE * random.normal(size=rows)
        curve = nf.lwr(x, y).predict(np.linspace(x.min(), x.max(), 1000))
        excess.append(max(curve.max() - y.max(), y.min() - curve.min(), 0) / np.ptp(y))
    return np.mean(np.array(excess) > 0), max(excess)


def line(label, ratio, covered, all_covered, serial):
    return f"{label:<28}{ratio:>8.2f}{covered:>11.1%}{all_covered:>14.1%}{serial:>13.1%}"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--samples", type=int, default=500)
    count = parser.parse_args().samples
    groups = {
        curve: [Setting(curve, rows, noise) for rows in (200, 2000) for noise in ("even", "uneven")] for curve in CURVES
    }
    groups["AR(1)"] = [Setting("sin 2x", rows, "AR", rho) for rows in (200, 2000) for rho in (0.3, 0.45, 0.6)]
    os.environ["NEARFIT_THREADS"] = "1"
    met = True
    print(f"{count} samples a setting\n{'':<28}{'error':>8}{'pointwise':>11}{'simultaneous':>14}{'found serial':>13}")
    with ProcessPoolExecutor() as pool:
        futures = {setting: pool.submit(run, setting, count) for settings in groups.values() for setting in settings}
        skewed = {rows: pool.submit(overshoot, rows, count) for rows in (200, 2000)}
        for name, settings in groups.items():
            for setting in settings:
                label = f"{setting.curve}, {setting.rows}, {setting.noise} {setting.rho or ''}"
                print(line(label, *futures[setting].result()), flush=True)
            means = ratio, covered, all_covered, _ = np.mean([futures[each].result() for each in settings], axis=0)
            if name == "AR(1)":
                passed = ratio <= 1.5 and covered >= 0.88
            else:
                passed = ratio <= (1.6 if name == "line" else 1.2) and 0.93 <= covered <= 0.97 and all_covered >= 0.9
            print(line(f"MEAN of {name}", *means), "  met\n" if passed else "  MISSED\n")
            met &= passed
        for rows, future in skewed.items():
            share, worst = future.result()
            print(f"lognormal x, {rows} rows: {share:.1%} of curves leave the range of y, by at most {worst:.1%} of it")
            met &= share == 0
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
