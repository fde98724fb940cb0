"""Data of the kinds on which running and cached sums lose digits."""

from typing import NamedTuple

import numpy as np
from hypothesis import strategies as st

DESIGNS = {
    "uniform": lambda r, n: r.uniform(-2, 2, n),
    "normal": lambda r, n: r.normal(size=n),
    "regular": lambda r, n: np.linspace(-2, 2, n),
    "lognormal": lambda r, n: r.lognormal(sigma=1.5, size=n),
    "cauchy": lambda r, n: r.standard_cauchy(n),
    "gap": lambda r, n: r.uniform(0, 1, n) + 9 * (r.random(n) < 0.4),
    "clusters": lambda r, n: r.uniform(-2, 2, 8)[r.integers(8, size=n)] + 1e-4 * r.normal(size=n),
    "ties": lambda r, n: np.round(r.normal(size=n), 1),
    "one large tie": lambda r, n: r.exponential(size=n) * (r.random(n) < 0.5),
}


class Problem(NamedTuple):
    x: np.ndarray
    y: np.ndarray
    weights: np.ndarray | None
    rows: np.ndarray  # to check: the ends, the outlier and some others
    queries: np.ndarray  # between and beyond the rows


def problem(design, size, seed=0, offset=0.0, outlier=False, weighted=False):
    r = np.random.default_rng(seed)
    x = DESIGNS[design](r, size)
    y = np.sin(2 * x) + 0.3 * r.standard_t(4, size)
    y[0] += 1e13 * outlier
    weights = 10 ** r.uniform(-6, 6, size) if weighted else None
    rows = np.r_[0, x.argmin(), x.argmax(), r.integers(size, size=3)]
    queries = np.r_[r.uniform(x.min(), x.max(), 2), x.max() + 0.3]
    return Problem(x + offset, y, weights, rows, queries + offset)


def problems(sizes):
    return st.builds(
        problem,
        st.sampled_from(sorted(DESIGNS)),
        st.sampled_from(sizes),
        st.integers(0, 10**6),
        st.sampled_from([0.0, 1e9]),
        st.booleans(),
        st.booleans(),
    )
